"""Radius estimation for thin lumens by a joint fit of blurred discs to all cross-sections of a vessel.

Near the PSF width, a smaller radius lowers the peak intensity and leaves the apparent width unchanged. The
peak also depends on the lumen intensity, the PSF and the surrounding plaque, so these are propagated from
sections where they are observable.
"""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from limner.core.arrays import Bools, Floats
from limner.core.image import Image
from limner.core.tree import arc_length
from limner.methods.vessels.lumen.cross_section_model import (
    BLUR_SIGMA,
    CALCIFICATIONS,
    LUMEN_INTENSITY,
    RADIUS,
    WALL_INTENSITY,
    WALL_RADIUS,
)
from limner.methods.vessels.lumen.section_fit import SAMPLE_POSITIONS, TYPICAL_WALL_THICKNESS, SectionFit
from limner.numerics.channels import grey_values
from limner.numerics.curves import frames, smooth, tangents
from limner.numerics.sampling import Lattice, as_volume, sample

_SAMPLING_MARGIN = 2.2  # sampled distance outside the wall, in PSF sigmas


@dataclass(frozen=True)
class ImagingPrior:
    """Prior values for the fit of one vessel. ``relative_std`` is their relative standard deviation."""

    lumen_intensity: float
    contrast: float
    blur_sigma: float
    relative_std: float


@dataclass(frozen=True, eq=False)
class RadiusEstimate:
    points: Floats
    radii: Floats
    #: Calcium area of each section, in mm².
    calcium: Floats
    lumen_intensity: Floats
    blur_sigma: Floats


def estimate_radii(
    image: Image, points: Floats, radii: Floats, valid: Bools, prior: ImagingPrior, dark: bool
) -> RadiusEstimate:
    """Refine the initial centres ``points`` and ``radii``. Sections that are not ``valid`` are ignored."""
    length_unit, arc = prior.blur_sigma, arc_length(points)
    steps = np.gradient(arc).clip(1e-3 * length_unit) / length_unit
    reference_radii = ndimage.grey_closing(radii, 2 * int(10 / np.median(steps)) + 1, mode="nearest").clip(
        0.5 * length_unit
    )
    extents = smooth(reference_radii, 4.0, order=1) / length_unit + TYPICAL_WALL_THICKNESS + _SAMPLING_MARGIN
    roi_slices = image.grid.window(points, (extents.max() + 4) * length_unit)
    volume, lattice = as_volume(grey_values(image, roi_slices)), Lattice.of(image.grid.cropped(roi_slices))

    def sample_sections(centres: Floats) -> tuple[Floats, Floats]:
        axes = np.stack(frames(tangents(smooth(centres, 2.0))), axis=1)
        values = sample(
            volume,
            lattice,
            centres[:, None] + (length_unit * extents)[:, None, None] * (SAMPLE_POSITIONS @ axes),
        )
        values = 1 + ((-values if dark else values) - prior.lumen_intensity) / prior.contrast
        return axes, values.clip(-0.5).astype(np.float32)

    # Tracked centres are biased toward calcium and toward the residual lumen of a stenosis.
    calcium_free = ~ndimage.binary_dilation(sample_sections(points)[1].max(axis=1) > 1.45, iterations=2)
    axis = smooth(points, 2.0, (radii / reference_radii).clip(0, 1) ** 8 * calcium_free + 1e-3)
    axes, values = sample_sections(axis)
    fit = SectionFit(
        values, extents, steps, valid, radii / length_unit, reference_radii / length_unit, prior.relative_std
    ).run()
    areas = smooth(np.square(fit[:, RADIUS]), 0.45 / np.median(steps), valid + 1e-3)
    if len(areas) > 4:  # correct for the blur along the vessel axis
        second_differences = np.gradient(
            np.gradient(smooth(areas, 1.2 / np.median(steps)), np.cumsum(steps)), np.cumsum(steps)
        )
        areas -= fit[:, BLUR_SIGMA] ** 2 / 2 * second_differences
    calcifications = fit[:, CALCIFICATIONS:].reshape(len(fit), -1, 4)
    is_near_wall = (
        np.hypot(calcifications[..., 0], calcifications[..., 1]) - calcifications[..., 2]
        < fit[:, WALL_RADIUS, None]
    )
    is_calcified = calcifications[..., 3] + fit[:, WALL_INTENSITY, None] > 1.3 * fit[:, LUMEN_INTENSITY, None]
    fitted_radii = np.sqrt(areas.clip(0))
    # MR-like: no negative values, and a background nearer to zero than to the lumen intensity.
    is_mr_like = not dark and volume.min() >= 0 and prior.contrast > 0.4 * prior.lumen_intensity
    low_signal_weight = is_mr_like * _compute_low_signal_weight(
        values, extents, radii / length_unit, fitted_radii, fit, steps
    )
    centres = axis + length_unit * np.einsum("pa,pax->px", fit[:, :2], axes)
    return RadiusEstimate(
        centres + low_signal_weight[:, None] * (points - centres),
        length_unit * fitted_radii + low_signal_weight * (radii - length_unit * fitted_radii),
        np.pi
        * length_unit**2
        * (np.square(calcifications[..., 2]) * (is_near_wall & is_calcified)).sum(axis=1)
        * valid
        * (low_signal_weight < 0.5),
        prior.lumen_intensity + (fit[:, LUMEN_INTENSITY] - 1) * prior.contrast,
        length_unit * fit[:, BLUR_SIGMA],
    )


def _compute_low_signal_weight(
    values: Floats, extents: Floats, contour_radii: Floats, fitted_radii: Floats, fit: Floats, steps: Floats
) -> Floats:
    """Return a weight in [0, 1] that a section fitted as narrow is a wide lumen with low signal.

    In MR, slow or turbulent flow lowers the signal. The lumen then fills its contour, at a higher intensity
    than plaque.
    """
    core = np.linalg.norm(SAMPLE_POSITIONS, axis=1) * extents[:, None] < 0.7 * contour_radii[:, None]
    core[:, :3] = True
    sorted_values, counts = np.sort(np.where(core, values, np.inf), axis=1), core.sum(axis=1)
    background = np.quantile(values[:, -len(SAMPLE_POSITIONS) // 4 :], 0.4, axis=1)
    low, high = (
        (sorted_values[np.arange(len(core)), (quantile * counts).astype(int)] - background)
        / (fit[:, LUMEN_INTENSITY] - background).clip(0.1)
        for quantile in (0.25, 0.9)
    )
    fill_weight = np.interp(low, (0.3, 0.42), (0, 1)) * np.interp(high, (1.1, 1.25), (1, 0))
    width_weight = np.interp(contour_radii / fit[:, BLUR_SIGMA], (2.3, 2.9), (0, 1))
    filter_size = 2 * int(1.5 / np.median(steps)) + 1
    return np.asarray(
        ndimage.median_filter(fill_weight * width_weight, filter_size, mode="nearest")
        * np.interp(fitted_radii / contour_radii.clip(0.1), (0.75, 0.9), (1, 0))
    )
