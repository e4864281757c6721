"""Seed point errors, and the seed-dependent preprocessing of projection images."""

import numpy as np

from limner.core.arrays import Floats
from limner.core.errors import InputError
from limner.methods.vessels.preprocessing import (
    PreprocessedImage,
    compute_local_skewness,
    subtract_background,
)
from limner.methods.vessels.tracking.parameters import TrackerParameters
from limner.methods.vessels.tracking.seeds import Seed, find_seeds
from limner.methods.vessels.tube_response import RADIUS, TUBE_RESPONSE, compute_roundness

#: A seed of this roundness around the point settles its polarity.
MIN_CLEAR_ROUNDNESS = 0.6


def make_no_vessel_error(point_index: int, point_count: int, dark: bool, advice: str) -> InputError:
    polarity, polarity_advice = ("dark", "leave out --dark") if dark else ("bright", "add --dark")
    location = f"point {point_index + 1}" if point_count > 1 else "the point"
    return InputError(f"no {polarity} vessel at {location}: {advice}{polarity_advice}")


def preprocess_projection(
    image: PreprocessedImage, seed_points: Floats, parameters: TrackerParameters
) -> PreprocessedImage:
    """Subtract the background of a projection at a scale that preserves the seeded vessels."""
    radii = [seed[1].radius for point in seed_points for seed in find_seeds(image, point, parameters)[:1]]
    return subtract_background(image, max(20 * image.mean_spacing, 5 * max(radii, default=0.0)))


def check_polarity(
    image: PreprocessedImage, seed_points: Floats, dark: bool, parameters: TrackerParameters
) -> None:
    """Raise `InputError` if a seed point of a projection clearly lies on a vessel of the opposite polarity.

    The gap between two vessels resembles such a vessel to the tube filter.
    """
    inverted_image = image._replace(volume=-image.volume)
    for point_index, seed_point in enumerate(seed_points):
        seeds, inverted_seeds = (
            find_seeds(candidate_image, seed_point, parameters) for candidate_image in (image, inverted_image)
        )
        comparable_seeds = [
            seed for seed in seeds if inverted_seeds and seed[1].radius < 3 * inverted_seeds[0][1].radius
        ]
        round_seeds = [seed for seed in seeds[:1] if compute_roundness(seed[0]) > MIN_CLEAR_ROUNDNESS]
        if (
            not _get_max_response_at(round_seeds, seed_point)
            and _get_max_response_at(inverted_seeds, seed_point)
            > _get_max_response_at(comparable_seeds, seed_point)
            and compute_local_skewness(image, seed_point) < -0.3
        ):
            raise make_no_vessel_error(point_index, len(seed_points), dark, "")


def _get_max_response_at(seeds: list[Seed], seed_point: Floats) -> float:
    """Return the maximum response of the ``seeds`` whose axis is within 0.7 radii of ``seed_point``."""
    axis_distances = [
        np.linalg.norm(np.cross(seed_point - tube[:3], tube[3:6])) / tube[RADIUS] for tube, _ in seeds
    ]
    return max(
        (
            tube[TUBE_RESPONSE]
            for (tube, _), axis_distance in zip(seeds, axis_distances, strict=True)
            if axis_distance < 0.7
        ),
        default=0.0,
    )
