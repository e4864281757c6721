"""Seed detection near a point, and estimation of the lumen statistics."""

import itertools

import numpy as np

from limner.core.arrays import Floats
from limner.methods.vessels.lumen.statistics import LumenStatistics
from limner.methods.vessels.preprocessing import PreprocessedImage, estimate_local_noise
from limner.methods.vessels.tracking.parameters import TrackerParameters
from limner.methods.vessels.tube_response import (
    BACKGROUND,
    INTENSITY,
    MIN_RADIUS,
    RADIUS,
    REFERENCE_INTENSITY,
    RESPONSE_THRESHOLD,
    TUBE_RESPONSE,
    fit_tubes,
)
from limner.numerics.curves import fan, frames
from limner.numerics.sampling import sample

_MAX_RADIUS_VOXELS = 64  # upper limit of the seed search
_LENGTH_FACTOR = 1.7  # a long tube gives a reliable direction
_CUBE = np.array(list(itertools.product((-1.0, 0.0, 1.0), repeat=3)))
#: Unit vectors to the 26 neighbours of a voxel. The second half is opposite to the first.
NEIGHBOR_DIRECTIONS = np.delete(_CUBE, 13, axis=0) / np.linalg.norm(
    np.delete(_CUBE, 13, axis=0), axis=1, keepdims=True
)


#: An initial tube and its lumen statistics.
type Seed = tuple[Floats, LumenStatistics]


def _get_search_directions(image: PreprocessedImage) -> Floats:
    """Return unit vectors over a hemisphere, or over a semicircle in a single slice."""
    return fan(*frames(np.array([image.normal])), 16)[0, :8] if image.planar else NEIGHBOR_DIRECTIONS[:13]


def fit_best_direction(
    image: PreprocessedImage, centres: Floats, radii: Floats, calcium_threshold: float, reach: float
) -> Floats:
    """Return an evaluated tube at each of ``centres``, in the search direction with the best response."""
    directions = _get_search_directions(image)
    initial_tubes = np.empty((len(centres), len(directions), RADIUS + 1))
    initial_tubes[..., :3] = centres[:, None]
    initial_tubes[..., 3:6] = directions
    initial_tubes[..., RADIUS] = radii[:, None]
    tubes = fit_tubes(image, initial_tubes.reshape(-1, RADIUS + 1), calcium_threshold, reach, np.inf)
    best = tubes[:, TUBE_RESPONSE].reshape(-1, len(directions)).argmax(axis=1)
    return np.asarray(tubes[np.arange(len(centres)) * len(directions) + best])


def find_seeds(image: PreprocessedImage, seed_point: Floats, parameters: TrackerParameters) -> list[Seed]:
    """Return up to 6 distinct seeds near ``seed_point`` with a response above the noise, best first."""
    noise_std = estimate_local_noise(image, seed_point)
    tubes, scores = _find_nearby_tubes(image, seed_point, noise_std)
    above_noise = tubes[:, TUBE_RESPONSE] > np.maximum(
        parameters.noise_threshold_factor * noise_std, 1e-5 * np.abs(tubes[:, INTENSITY])
    )
    distinct_tubes: list[Floats] = []
    for tube in tubes[above_noise & (scores > 0.2 * scores[0])]:
        if not any(
            abs(tube[3:6] @ other[3:6]) > 0.85 and 0.6 < tube[RADIUS] / other[RADIUS] < 1.7
            for other in distinct_tubes
        ):
            distinct_tubes.append(tube)
    return [estimate_lumen_statistics(image, tube, noise_std, parameters) for tube in distinct_tubes[:6]]


def _find_nearby_tubes(
    image: PreprocessedImage, seed_point: Floats, noise_std: float
) -> tuple[Floats, Floats]:
    """Return tubes of all radii at or next to ``seed_point``, and their scores, in descending order."""
    directions = _get_search_directions(image)
    offsets = np.vstack(
        [np.zeros(3), *(factor * directions for factor in (0.45, -0.45, 0.9, -0.9, 1.5, -1.5))]
    )
    radii: Floats = image.mean_spacing * np.geomspace(1.2 * MIN_RADIUS, _MAX_RADIUS_VOXELS / 1.3, 14)
    centres = seed_point + (radii[:, None, None] + 2 * image.mean_spacing) * offsets
    tubes = fit_best_direction(
        image, centres.reshape(-1, 3), np.repeat(radii, len(offsets)), np.inf, _LENGTH_FACTOR
    )
    best = np.argsort(-tubes[:, TUBE_RESPONSE].reshape(len(radii), -1), axis=1, kind="stable")[:, :8]
    tubes = fit_tubes(
        image, tubes[(best + len(offsets) * np.arange(len(radii))[:, None]).ravel()], np.inf, _LENGTH_FACTOR
    )

    # A lumen is homogeneous and at least as bright as the seed point, unlike a round organ.
    radii, response = tubes[:, RADIUS], tubes[:, TUBE_RESPONSE]
    ball = offsets[: 1 + 4 * len(directions)]
    inside = sample(image.volume, image.lattice, tubes[:, None, :3] + 0.75 * radii[:, None, None] * ball)
    nearby = sample(image.volume, image.lattice, seed_point + 1.2 * image.mean_spacing * ball)
    heterogeneity = np.maximum(
        inside.std(axis=1) - 0.25 * response * np.minimum(3 * image.mean_spacing / radii, 1), 0
    )
    intensity_deficit = np.maximum(np.median(nearby) - tubes[:, INTENSITY], 0)
    # Discount the axial offset: at an ostium, the first tubular section is slightly distal.
    offset = tubes[:, :3] - seed_point
    offset -= 0.6 * np.sum(offset * tubes[:, 3:6], axis=1, keepdims=True) * tubes[:, 3:6]
    # A seed point for a wide vessel is expected well inside its lumen.
    relative_distance = np.linalg.norm(offset, axis=1) / np.minimum(
        radii + 2.5 * image.mean_spacing, 0.6 * radii + 5.5 * image.mean_spacing
    )
    response = np.maximum(response - 1.5 * heterogeneity - 2 * intensity_deficit, 0)
    # The score saturates above the noise; otherwise the body outline in air would outscore any vessel.
    half_saturation = 7 * noise_std + 0.1 * response[radii < 16 * image.mean_spacing].max() + 1e-30
    scores = (
        response
        / (response + half_saturation)
        * np.sqrt(response / (np.abs(tubes[:, INTENSITY] - tubes[:, BACKGROUND]) + 1e-30))
    )
    hollow = np.median(inside, axis=1) < tubes[:, BACKGROUND] + 0.3 * (
        tubes[:, INTENSITY] - tubes[:, BACKGROUND]
    )
    scores[(relative_distance > 1.3) | (hollow & (radii > 3 * image.mean_spacing))] = 0
    scores *= radii**-0.3 * np.exp(-(relative_distance**2) - relative_distance**6)
    order = np.argsort(-scores, kind="stable")
    return tubes[order], scores[order]


def estimate_lumen_statistics(
    image: PreprocessedImage, tube: Floats, noise_std: float, parameters: TrackerParameters
) -> Seed:
    intensity = float(tube[INTENSITY])
    radius = float(tube[RADIUS])
    contrast = float(tube[INTENSITY] - tube[BACKGROUND])
    min_response = parameters.contrast_threshold_fraction * contrast
    tube[REFERENCE_INTENSITY] = intensity
    tube[RESPONSE_THRESHOLD] = max(parameters.noise_threshold_factor * noise_std, min_response)

    distances = np.linspace(0, 1.5 * radius + 3 * image.mean_spacing, 64)
    rays = fan(*frames(tube[None, 3:6], image.plane_normal), 2 if image.planar else 24)[0]
    profiles = sample(image.volume, image.lattice, tube[:3] + distances[:, None] * rays[:, None])
    profile_minima = profiles.min(axis=1)
    max_gradients = np.maximum(-np.diff(profiles, axis=1).min(axis=1) / distances[1], 1e-30)
    blur_sigma = float(
        np.clip(
            np.median((intensity - profile_minima) / max_gradients) / np.sqrt(2 * np.pi),
            0.6 * image.mean_spacing,
            4 * image.mean_spacing,
        )
    )

    # Blur lowers the intensity of a thin vessel, so wider vessels of its tree may be much brighter.
    headroom = 0.3 + min((2.0 * image.mean_spacing / radius) ** 4, 2.0)
    calcium_threshold = intensity + (1e3 if image.planar else headroom) * contrast + 2 * noise_std
    bone_threshold = calcium_threshold + 0.3 * contrast
    # Saturation limits bone intensity.
    if radius > 3 * blur_sigma and image.saturation_value > intensity + 4 * noise_std:
        bone_threshold = min(
            bone_threshold, intensity + max(0.45 * (image.saturation_value - intensity), 3 * noise_std)
        )
    min_intensity = -np.inf if image.planar else float(np.quantile(profile_minima, 0.3))
    return tube, LumenStatistics(
        intensity,
        contrast,
        noise_std,
        min_response,
        min(calcium_threshold, bone_threshold),
        bone_threshold,
        min_intensity,
        blur_sigma,
        radius,
    )
