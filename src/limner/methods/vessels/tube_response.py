"""Tube filter response and local tube fitting.

A tube is an array that starts with its centre, unit direction and radius. It is sampled on pairs of opposite
rays in three cross-sections, just inside and just outside the wall.
"""

import math

import numpy as np

from limner.core.arrays import Floats
from limner.core.jit import kernel, kernel_inline
from limner.core.threads import in_chunks
from limner.methods.vessels.preprocessing import PreprocessedImage
from limner.numerics.sampling import in_voxels, index_of, interpolate, voxel_width
from limner.numerics.vectors import Vector, along, cross, load, squared_distance, store, unit

CENTRE, DIRECTION, RADIUS = 0, 3, 6
#: Columns set by `evaluate_tube`: the response, and the intensity inside and outside.
TUBE_RESPONSE, INTENSITY, BACKGROUND = 7, 8, 9
#: Local lumen intensity of a vessel that is wide enough to be unaffected by blur.
REFERENCE_INTENSITY = 10
#: Local minimum of the tube response for a vessel.
RESPONSE_THRESHOLD = 11
TUBE_COLUMNS = 12
#: In voxels. A thinner vessel has this apparent radius and a lower intensity.
MIN_RADIUS = 0.9

# Sample layout: three centres, then each ray's inner sample; its outer sample is `_OUTER_OFFSET` later.
_OUTER_OFFSET = 12
SAMPLE_COUNT = 3 + 2 * _OUTER_OFFSET
_COSINES, _SINES = np.cos(np.arange(6) * np.pi / 6), np.sin(np.arange(6) * np.pi / 6)


def compute_roundness(tube: Floats) -> float:
    """Return the response of ``tube`` over its contrast: about 1 for a round vessel, and 0 at a flat edge."""
    return float(tube[TUBE_RESPONSE] / max(tube[INTENSITY] - tube[BACKGROUND], 1e-30))


@kernel_inline
def get_ray_count(image: PreprocessedImage) -> int:
    return 6 if image.planar else 12


@kernel
def compute_normals(image: PreprocessedImage, direction: Vector) -> tuple[Vector, Vector]:
    """Return two unit normals of ``direction``. In a single slice the second is the zero vector."""
    if image.planar:
        return cross(image.normal, direction), (0.0, 0.0, 0.0)
    first = unit(cross(direction, (0.0, 0.0, 1.0) if abs(direction[2]) < 0.8 else (1.0, 0.0, 0.0)))
    return first, cross(direction, first)


@kernel
def sample_tube(
    image: PreprocessedImage,
    centre: Vector,
    direction: Vector,
    radius: float,
    half_length: float,
    samples: Floats,
) -> None:
    """Sample a tube whose outer cross-sections are ``half_length`` mm before and after its centre."""
    lattice, volume = image.lattice, image.volume
    first, second = compute_normals(image, direction)
    middle, forward = index_of(lattice, centre), in_voxels(lattice, direction)
    for pair in range(get_ray_count(image) // 2):
        section_centre = along(middle, forward, (pair % 3 - 1) * half_length)
        if pair < 3:
            samples[pair] = max(interpolate(volume, section_centre), image.min_intensity)
        ray = (
            first
            if image.planar
            else along(along((0.0, 0.0, 0.0), first, _COSINES[pair]), second, _SINES[pair])
        )
        edge_offset = image.edge_offset[0] * voxel_width(lattice, ray) + image.edge_offset[1] * radius
        inner = max(radius - edge_offset, 0.2 * radius)
        outer = radius + edge_offset
        outward = in_voxels(lattice, ray)
        for side in range(2):
            sign = 1.0 - 2.0 * side
            samples[3 + 2 * pair + side] = max(
                interpolate(volume, along(section_centre, outward, sign * inner)), image.min_intensity
            )
            samples[3 + _OUTER_OFFSET + 2 * pair + side] = max(
                interpolate(volume, along(section_centre, outward, sign * outer)), image.min_intensity
            )


@kernel_inline
def compute_pair_contrasts(samples: Floats, pair: int, calcium_threshold: float) -> tuple[float, float]:
    """Return inner minus outer intensity on two opposite rays, clipped at ``calcium_threshold``."""
    centre, ray = min(samples[pair % 3], calcium_threshold), 3 + 2 * pair
    return (
        0.5 * (centre + min(samples[ray], centre)) - min(samples[ray + _OUTER_OFFSET], calcium_threshold),
        0.5 * (centre + min(samples[ray + 1], centre))
        - min(samples[ray + 1 + _OUTER_OFFSET], calcium_threshold),
    )


@kernel
def compute_ribbon_contrast(
    samples: Floats, ray_count: int, calcium_threshold: float, expected_contrast: float
) -> float:
    """Return the ribbon contrast relative to ``expected_contrast``, saturated to limit single edges.

    The weaker ray of each pair has the larger weight, because an edge has contrast on one side only.
    """
    total = 0.0
    for pair in range(ray_count // 2):
        first_contrast, second_contrast = compute_pair_contrasts(samples, pair, calcium_threshold)
        contrast = (
            0.8 * min(first_contrast, second_contrast) + 0.2 * max(first_contrast, second_contrast)
        ) / expected_contrast
        total += contrast / (1.0 + 0.5 * abs(contrast))
    return 3.0 * total / ray_count


@kernel
def compute_tube_response(samples: Floats, ray_count: int, calcium_threshold: float) -> float:
    """Return the tube response, a contrast that is near zero on edges, sheets and blobs."""
    pairs = ray_count // 2
    mean_min_contrast, min_sector_contrast = 0.0, math.inf
    rear_contrast = front_contrast = 0.0
    for pair in range(pairs):
        first_contrast, second_contrast = compute_pair_contrasts(samples, pair, calcium_threshold)
        mean_min_contrast += min(first_contrast, second_contrast) / pairs
        if pair % 3 == 0:
            rear_contrast += (first_contrast + second_contrast) * 1.5 / pairs
        if pair % 3 == 2:
            front_contrast += (first_contrast + second_contrast) * 1.5 / pairs
        if pairs > 3:
            third_contrast, fourth_contrast = compute_pair_contrasts(
                samples, (pair + 1) % pairs, calcium_threshold
            )
            min_sector_contrast = min(
                min_sector_contrast,
                0.25 * (first_contrast + second_contrast + third_contrast + fourth_contrast),
            )
    return min(mean_min_contrast, 1.5 * min_sector_contrast, 1.5 * rear_contrast, 1.5 * front_contrast)


@kernel
def evaluate_tube(
    image: PreprocessedImage, tube: Floats, length_factor: float, calcium_threshold: float, samples: Floats
) -> None:
    """Set the response, intensity and background of ``tube``. ``length_factor`` scales its half length."""
    radius, ray_count = tube[RADIUS], get_ray_count(image)
    sample_tube(
        image,
        load(tube, CENTRE),
        load(tube, DIRECTION),
        radius,
        length_factor * compute_half_length(image, radius),
        samples,
    )
    tube[TUBE_RESPONSE] = compute_tube_response(samples, ray_count, calcium_threshold)
    tube[INTENSITY], tube[BACKGROUND] = compute_mean_intensities(samples, ray_count)


@kernel_inline
def compute_mean_intensities(samples: Floats, ray_count: int) -> tuple[float, float]:
    """Return the mean intensity on the axis, and outside the wall."""
    outside = 0.0
    for ray in range(ray_count):
        outside += samples[3 + _OUTER_OFFSET + ray]
    return (samples[0] + samples[1] + samples[2]) / 3.0, outside / ray_count


@kernel_inline
def compute_half_length(image: PreprocessedImage, radius: float) -> float:
    return 0.6 * radius + 1.2 * image.mean_spacing


def fit_tubes(
    image: PreprocessedImage,
    initial_tubes: Floats,
    calcium_threshold: float,
    length_factor: float,
    min_response: float = -np.inf,
) -> Floats:
    """Optimize each of ``initial_tubes`` (centre, direction, radius) locally, and evaluate it.

    Tubes with an initial response below ``min_response`` are evaluated without optimization.
    """
    tubes = np.zeros((len(initial_tubes), TUBE_COLUMNS))
    tubes[:, : initial_tubes.shape[1]] = initial_tubes
    in_chunks(
        lambda a, b: _optimize_tubes(
            image,
            tubes[a:b],
            float(calcium_threshold),
            float(length_factor),
            float(min_response),
            np.empty(SAMPLE_COUNT),
        ),
        len(tubes),
        256,
    )
    return tubes


@kernel
def _score_tube(
    image: PreprocessedImage,
    centre: Vector,
    direction: Vector,
    radius: float,
    length_factor: float,
    calcium_threshold: float,
    samples: Floats,
) -> float:
    sample_tube(image, centre, direction, radius, length_factor * compute_half_length(image, radius), samples)
    ray_count, total = get_ray_count(image), 0.0
    for pair in range(ray_count // 2):
        first_contrast, second_contrast = compute_pair_contrasts(samples, pair, calcium_threshold)
        total += min(first_contrast, second_contrast)
    return 2.0 * total / ray_count + compute_tube_response(samples, ray_count, calcium_threshold)


@kernel
def _optimize_tubes(
    image: PreprocessedImage,
    tubes: Floats,
    calcium_threshold: float,
    length_factor: float,
    min_response: float,
    samples: Floats,
) -> None:
    for tube in tubes:
        evaluate_tube(image, tube, length_factor, calcium_threshold, samples)
        if tube[TUBE_RESPONSE] < min_response:
            continue
        start, direction, initial_radius = load(tube, CENTRE), load(tube, DIRECTION), tube[RADIUS]
        centre, radius, step_size = start, initial_radius, 0.4
        best = _score_tube(image, centre, direction, radius, length_factor, calcium_threshold, samples)
        for _ in range(8):  # pattern search over position, direction and radius
            previous_best = best
            for move_index in range(10):
                if image.planar and 4 <= move_index < 8:
                    continue
                normal = compute_normals(image, direction)[move_index // 4 % 2]
                amount = step_size * (1 - 2 * (move_index % 2))
                trial_centre, trial_direction, trial_radius = centre, direction, radius
                if move_index >= 8:
                    trial_radius = min(
                        max(radius * (1 + 0.6 * amount), MIN_RADIUS * image.mean_spacing),
                        1.6 * initial_radius,
                    )
                elif move_index % 4 < 2:
                    trial_centre = along(centre, normal, amount * radius)
                else:
                    trial_direction = unit(along(direction, normal, amount))
                if squared_distance(trial_centre, start) > (initial_radius + image.mean_spacing) ** 2:
                    continue
                score = _score_tube(
                    image,
                    trial_centre,
                    trial_direction,
                    trial_radius,
                    length_factor,
                    calcium_threshold,
                    samples,
                )
                if score > best:
                    best, centre, direction, radius = score, trial_centre, trial_direction, trial_radius
            if best == previous_best:
                step_size *= 0.5
                if step_size < 0.09:
                    break
        store(tube, CENTRE, centre)
        store(tube, DIRECTION, direction)
        tube[RADIUS] = radius
        evaluate_tube(image, tube, length_factor, calcium_threshold, samples)
