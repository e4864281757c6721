"""Detection of branch candidates around a track, and of continuations beyond a gap at its end."""

import numpy as np
from scipy import ndimage
from scipy.spatial import KDTree

from limner.core.arrays import Array, Floats
from limner.methods.vessels.lumen.statistics import LumenStatistics
from limner.methods.vessels.preprocessing import PreprocessedImage
from limner.methods.vessels.tracking.occupancy_map import FREE, get_tube_occupancy
from limner.methods.vessels.tracking.parameters import TrackerParameters
from limner.methods.vessels.tracking.seeds import fit_best_direction
from limner.methods.vessels.tube_response import (
    BACKGROUND,
    INTENSITY,
    MIN_RADIUS,
    RADIUS,
    REFERENCE_INTENSITY,
    RESPONSE_THRESHOLD,
    TUBE_COLUMNS,
    TUBE_RESPONSE,
    fit_tubes,
)
from limner.numerics.curves import fan, frames, resample, smooth, tangents
from limner.numerics.sampling import sample

# Distance of each shell from the centreline, as (multiple of the radius, margin in voxels).
_SHELLS = ((1.3, 2.4), (1.7, 4.8), (2.2, 7.2))
_LENGTH_FACTOR = 1.3
_INHERITED_COLUMNS = [REFERENCE_INTENSITY, RESPONSE_THRESHOLD]


def find_branch_candidates(
    image: PreprocessedImage,
    occupancy: Array,
    statistics: LumenStatistics,
    parameters: TrackerParameters,
    track: Floats,
) -> Floats:
    """Return outward-pointing tubes that cross the shells around ``track`` and appear connected to it."""
    line = resample(smooth(track[:, [0, 1, 2, RADIUS, *_INHERITED_COLUMNS]], 1.5), image.mean_spacing)
    tangent = tangents(line[:, :3])
    normals = frames(tangent, image.plane_normal)
    maxima = np.concatenate(
        [_find_shell_maxima(image, statistics, line, tangent, normals, *shell) for shell in _SHELLS]
    )
    maxima = maxima[get_tube_occupancy(image, occupancy, maxima) == FREE]
    if not len(maxima):
        return np.empty((0, TUBE_COLUMNS))
    sizes = np.maximum(np.outer((0.0, 0.45, 0.85), maxima[:, RADIUS]), 1.4 * MIN_RADIUS * image.mean_spacing)
    tubes = fit_best_direction(
        image, np.tile(maxima[:, :3], (3, 1)), sizes.ravel(), statistics.calcium_threshold, _LENGTH_FACTOR
    )
    tubes = tubes[
        tubes[:, TUBE_RESPONSE].reshape(3, -1).argmax(axis=0) * len(maxima) + np.arange(len(maxima))
    ]
    tubes[:, _INHERITED_COLUMNS] = maxima[:, -2:]
    tubes[:, 3:6] *= np.where(np.sum(tubes[:, 3:6] * maxima[:, 3:6], axis=1) < 0, -1, 1)[:, None]
    tubes = fit_tubes(
        image,
        tubes[tubes[:, TUBE_RESPONSE] > 0.4 * tubes[:, RESPONSE_THRESHOLD]],
        statistics.calcium_threshold,
        _LENGTH_FACTOR,
    )
    tubes = tubes[tubes[:, TUBE_RESPONSE] > parameters.min_candidate_response * tubes[:, RESPONSE_THRESHOLD]]
    return tubes[compute_intensity_dip(image, tubes, track)[0] < parameters.max_candidate_dip]


def _find_shell_maxima(
    image: PreprocessedImage,
    statistics: LumenStatistics,
    line: Floats,
    tangent: Floats,
    normals: tuple[Floats, Floats],
    radius_factor: float,
    voxel_margin: float,
) -> Floats:
    """Return intensity maxima on a shell around ``line``: position, normal, and the other line columns."""
    distance = radius_factor * line[:, 3] + voxel_margin * image.mean_spacing
    count = (
        2 if image.planar else int(np.clip(2 * np.pi * distance.max() / (1.4 * image.mean_spacing), 16, 160))
    )
    caps = [
        np.linspace(0, np.pi / 2, 2 + int(1.3 * distance[end] / image.mean_spacing))[1:] for end in (0, -1)
    ]
    indices = np.concatenate([np.zeros(len(caps[0]), int), np.arange(len(line)), np.full(len(caps[1]), -1)])
    latitude = np.concatenate([-caps[0][::-1], np.zeros(len(line)), caps[1]])[:, None]
    # In a single slice the shell is one closed curve, whose two sides meet at the caps.
    outward = fan(np.cos(latitude) * normals[0][indices], np.cos(latitude) * normals[1][indices], count)
    outward += (np.sin(latitude) * tangent[indices])[:, None]
    points = line[indices, None, :3] + distance[indices, None, None] * outward
    values = np.minimum(sample(image.volume, image.lattice, points), statistics.calcium_threshold)
    modes, filter_size = ("nearest", "wrap"), int(7 + 3 * np.median(line[:, 3]) / image.mean_spacing)
    peaks = values == ndimage.maximum_filter(values, (3, 1 if image.planar else 3), mode=modes)
    peaks &= (
        values
        > ndimage.uniform_filter(values, (filter_size, 1 if image.planar else 9), mode=modes)
        + 0.4 * line[indices, -1:]
    )
    return np.column_stack([points[peaks], outward[peaks], line[indices[np.nonzero(peaks)[0]], 3:]])


def compute_intensity_dip(image: PreprocessedImage, tubes: Floats, track: Floats) -> tuple[Floats, Floats]:
    """Return the intensity dip on each tube's best straight path to ``track``, and that path's end state.

    The dip is a fraction of the tube's contrast.
    """
    nearest = KDTree(track[:, :3]).query(tubes[:, :3])[1]
    steps = np.array(sorted(range(-12, 13, 2), key=abs))
    ends = track[np.clip(nearest[:, None] + steps, 0, len(track) - 1)]
    path_points = (
        tubes[:, None, None, :3]
        + np.linspace(0.1, 0.9, 9)[:, None] * (ends[..., :3] - tubes[:, None, :3])[:, :, None]
    )
    drops = tubes[:, INTENSITY, None] - sample(image.volume, image.lattice, path_points).min(axis=2)
    dips = np.maximum(drops / np.maximum(tubes[:, INTENSITY] - tubes[:, BACKGROUND], 1e-30)[:, None], 0)
    return dips.min(axis=1), ends[np.arange(len(tubes)), dips.argmin(axis=1)]


def find_gap_candidates(
    image: PreprocessedImage, occupancy: Array, statistics: LumenStatistics, track: Floats
) -> Floats:
    """Return tubes beyond the end of ``track`` that match its direction and appearance, best first."""
    median_state, end = np.median(track[-24:], axis=0), track[-3, :3]
    radius = median_state[RADIUS]
    contrast = median_state[INTENSITY] - median_state[BACKGROUND]
    length_scale = median_state[RADIUS] + image.mean_spacing
    tangent_direction = tangents(np.array([np.zeros(3), track[-10:-1, 3:6].sum(axis=0)]))[0]
    first, second = (normal[0] for normal in frames(tangent_direction[None], image.plane_normal))
    slopes = np.linspace(-0.6, 0.6, 11)
    first_slopes, second_slopes = (
        s.reshape(-1, 1) for s in np.meshgrid(slopes, [0] if image.planar else slopes)
    )
    lateral_offsets = (first_slopes * first + second_slopes * second)[
        np.hypot(first_slopes, second_slopes)[:, 0] < 0.62
    ]
    # A faint distal branch has probably ended, so only well-enhanced vessels get the long search range.
    is_well_enhanced = (
        contrast
        / max(median_state[REFERENCE_INTENSITY] - median_state[BACKGROUND], median_state[RESPONSE_THRESHOLD])
        > 0.6
    )
    distances = length_scale * np.arange(2, 10 if is_well_enhanced else 6)
    directions = np.tile(tangent_direction + 1.5 * lateral_offsets, (len(distances), 1))
    initial_tubes = np.tile(median_state[:TUBE_COLUMNS], (len(directions), 1))
    initial_tubes[:, :3] = (end + distances[:, None, None] * (tangent_direction + lateral_offsets)).reshape(
        -1, 3
    )
    initial_tubes[:, 3:6] = directions / np.linalg.norm(directions, axis=1, keepdims=True)
    min_response = max(1.5 * median_state[RESPONSE_THRESHOLD], 0.35 * contrast)
    tubes = fit_tubes(image, initial_tubes, statistics.calcium_threshold, 1.7, 0.5 * min_response)

    chord = tubes[:, :3] - end
    gap = np.maximum(np.linalg.norm(chord, axis=1), image.mean_spacing)
    # On an arc, the directions at both ends mirror each other about the chord.
    mirrored = 2 * (chord @ tangent_direction / gap**2)[:, None] * chord - tangent_direction
    alignment = np.minimum(
        np.sum(tubes[:, 3:6] * mirrored, axis=1), np.sum(tubes[:, 3:6] * chord, axis=1) / gap
    )
    gap_intensities = sample(
        image.volume, image.lattice, end + np.linspace(0.1, 0.9, 16)[:, None] * chord[:, None]
    )
    crosses_pool = (gap > 5 * length_scale) & (
        np.quantile(gap_intensities, 0.2, axis=1) > median_state[INTENSITY] - 0.3 * contrast
    )
    accepted = (
        (tubes[:, TUBE_RESPONSE] > min_response)
        & (alignment > 0.8)
        & (tubes[:, RADIUS] < 1.3 * radius + 0.3 * image.mean_spacing)
    )
    accepted &= ~crosses_pool & (get_tube_occupancy(image, occupancy, tubes) == FREE)
    intensity_mismatch = np.abs(tubes[:, INTENSITY] - median_state[INTENSITY]) / contrast
    cost = (
        3 * (1 - alignment)
        + 2 * (1 - chord @ tangent_direction / gap)
        + 0.05 * gap / length_scale
        + intensity_mismatch
    )
    return np.asarray(tubes[accepted][np.argsort(cost[accepted], kind="stable")])
