"""Checks of a narrowing against the image. ``references`` holds the indices of each side's healthy points."""

import numpy as np

from limner.core.arrays import Floats, Ints
from limner.core.tree import Branch, arc_length
from limner.methods.vessels.measurement.parameters import AssessmentParameters
from limner.methods.vessels.measurement.reference import ReferenceProfile
from limner.methods.vessels.measurement.section_quality import Sections, measure_bright_radii
from limner.methods.vessels.measurement.stenoses import Narrowing
from limner.numerics.curves import interpolate_rows

#: In units of the lumen's contrast: calcium that blooms into the lumen, and calcium that hides the wall.
MIN_CALCIUM_LEVEL, DENSE_CALCIUM_LEVEL = 1.15, 1.4


def is_same_vessel(
    profile: ReferenceProfile,
    sections: Sections,
    narrowing: Narrowing,
    references: list[Ints],
    parameters: AssessmentParameters,
) -> bool:
    """Return whether the references are alike, and a short, smooth path joins them."""
    branch, reference_radius = profile.branch, profile.radii[narrowing.peak_index]
    intensities, backgrounds, radii = (
        _compute_medians(values, references)
        for values in (sections.lumen_intensities, sections.backgrounds, branch.radii)
    )
    return bool(
        branch.select_rows(narrowing.extent).length < parameters.max_lesion_length * 2 * reference_radius
        and _measure_bend(branch, narrowing.peak_index, 3 * reference_radius) < parameters.max_bend
        and np.ptp(intensities) < parameters.max_intensity_difference * np.mean(intensities - backgrounds)
        and radii.max() < parameters.max_radius_ratio * radii.min()
        and narrowing.ripple < parameters.max_ripple
    )


def is_visible(
    profile: ReferenceProfile,
    sections: Sections,
    narrowing: Narrowing,
    references: list[Ints],
    parameters: AssessmentParameters,
) -> bool:
    """Return whether the bright area narrows too, within a wall.

    Neither test applies where calcium hides what it looks for, and an occlusion has no wall to show.
    """
    intensity, background = (
        float(_compute_medians(values, references).mean())
        for values in (sections.lumen_intensities, sections.backgrounds)
    )
    bright_radii = measure_bright_radii(sections, intensity, background)
    bright_reference = _compute_medians(bright_radii, references).min()
    ratio = profile.branch.radii[narrowing.peak_index] / profile.radii[narrowing.peak_index]
    max_bright_ratio = 1 - parameters.min_confirmed_fraction * (1 - ratio)
    is_narrower = bright_radii[narrowing.extent].min() < max_bright_ratio * bright_reference
    has_wall = sections.wall_fractions[narrowing.peak_index] >= parameters.min_wall_fraction or not ratio
    calcium_level = 0.0
    if profile.branch.select_rows(narrowing.extent).calcium_volume:
        calcium_level = (float(sections.values[narrowing.extent].max()) - background) / (
            intensity - background
        )
    return bool(
        (is_narrower or calcium_level > MIN_CALCIUM_LEVEL)
        and (has_wall or calcium_level > DENSE_CALCIUM_LEVEL)
    )


def _compute_medians(values: Floats, references: list[Ints]) -> Floats:
    return np.array([np.median(values[indices]) for indices in references])


def _measure_bend(branch: Branch, index: int, length: float) -> float:
    """Return the angle in degrees between the chords of ``length`` mm before and after point ``index``."""
    distances = arc_length(branch.points)
    points = interpolate_rows(distances[index] + length * np.arange(-1, 2), distances, branch.points)
    before, after = np.diff(points, axis=0)
    return float(np.degrees(np.arctan2(np.linalg.norm(np.cross(before, after)), before @ after)))
