"""Lumen intensity statistics, and the intensity test that separates arteries from veins."""

import math
from typing import NamedTuple

from limner.core.jit import kernel


class LumenStatistics(NamedTuple):
    """Statistics estimated at the seed point, in preprocessed intensities and mm."""

    lumen_intensity: float
    contrast: float
    noise_std: float
    #: Lower bound of the tube response threshold, independent of the local noise.
    min_response: float
    #: Samples above ``calcium_threshold`` are calcium, metal or bone. Tubes above ``bone_threshold`` are
    #: rejected.
    calcium_threshold: float
    bone_threshold: float
    #: See `PreprocessedImage.min_intensity`.
    min_intensity: float
    #: Standard deviation of the point spread function (PSF) of the preprocessed image.
    blur_sigma: float
    radius: float
    #: Upper background intensity along the root vessel. Tubes at or below it are not tracked.
    background_intensity: float = -math.inf


@kernel
def compute_intensity_deficit(
    statistics: LumenStatistics,
    min_contrast_fraction: float,
    max_intensity_drop: float,
    radius: float,
    intensity: float,
    background: float,
    reference_intensity: float,
) -> float:
    """Return the contrast deficit that blur does not explain, as a fraction of full contrast.

    The value is negative if there is no deficit. Blur lowers the intensity only if ``radius`` is close to the
    PSF width, so a wide tube below ``reference_intensity`` belongs to another vessel tree. The two limits are
    the `TrackerParameters` fields of the same names.
    """
    relative_radius = radius / statistics.blur_sigma
    contrast_fraction = (intensity - background) / max(
        reference_intensity - background, statistics.min_response
    )
    intensity_drop = (reference_intensity - intensity) / statistics.contrast
    return max(
        min(0.42 * (relative_radius - 1.0), min_contrast_fraction) - contrast_fraction,
        intensity_drop - max_intensity_drop - 0.5 * max(2.9 - relative_radius, 0.0),
    )
