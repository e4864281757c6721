"""What the image shows in each cross-section of a branch, measured without the lumen's model."""

from typing import NamedTuple

import numpy as np

from limner.core.arrays import Floats
from limner.methods.vessels.measurement.reference import ReferenceProfile
from limner.methods.vessels.preprocessing import PreprocessedImage
from limner.numerics.curves import fan, frames, smooth, tangents
from limner.numerics.sampling import sample

RAY_COUNT, RING_COUNT = 12, 18
#: Rays extend so many reference radii, plus so many voxels.
RAY_RADII, RAY_MARGIN = 1.6, 3.0
#: A section that is this many times as long as it is wide is smeared, or holds two vessels.
MAX_ELONGATION = 1.9


class Sections(NamedTuple):
    """One entry for each point of a branch. Intensities are those of the preprocessed image."""

    #: Intensities as [point, ray, ring], and each point's distance between rings in mm.
    values: Floats
    ring_spacings: Floats
    lumen_intensities: Floats
    #: The median over the rays of their least intensity.
    backgrounds: Floats
    #: The fraction of the rays that meet a wall at about the same distance.
    wall_fractions: Floats
    #: In mm: the standard deviation of a Gaussian blur that would give the wall's slope.
    blur_sigmas: Floats


def measure_sections(image: PreprocessedImage, profile: ReferenceProfile) -> Sections:
    branch = profile.branch
    ring_spacings = (
        RAY_RADII * np.maximum(profile.radii, branch.radii) + RAY_MARGIN * image.mean_spacing
    ) / (RING_COUNT - 1)
    distances = ring_spacings[:, None] * np.arange(RING_COUNT)
    directions = tangents(smooth(branch.points, 2.0))
    rays = fan(*frames(directions, image.plane_normal), 2 if image.planar else RAY_COUNT)
    positions = branch.points[:, None, None] + distances[:, None, :, None] * rays[:, :, None]
    values = sample(image.volume, image.lattice, positions)

    is_core = distances <= 0.5 * branch.radii[:, None]
    intensities = (np.median(values, axis=1) * is_core).sum(axis=1) / is_core.sum(axis=1)
    minima = values.min(axis=2)
    backgrounds = np.median(minima, axis=1)
    contrasts = np.maximum(intensities - backgrounds, 1e-30)
    # Beside brighter tissue the wall is still seen, at a higher level.
    levels = (intensities[:, None] + np.maximum(minima, backgrounds[:, None])) / 2
    crossings = (values < levels[..., None]).argmax(axis=2) * ring_spacings[:, None]
    typical = np.median(crossings, axis=1, keepdims=True)
    is_wall = (intensities[:, None] - minima > 0.3 * contrasts[:, None]) & (
        np.abs(crossings - typical) < 0.35 * typical + ring_spacings[:, None]
    )
    has_drop = np.logical_and(*np.split(intensities[:, None] - minima > 0.3 * contrasts[:, None], 2, axis=1))
    diameters = np.add(*np.split(crossings, 2, axis=1))
    is_wall &= (
        diameters.max(axis=1, where=has_drop, initial=0)
        < MAX_ELONGATION * diameters.min(axis=1, where=has_drop, initial=np.inf) + ring_spacings
    )[:, None]
    slopes = np.maximum(-np.diff(values, axis=2).min(axis=2) / ring_spacings[:, None], 1e-30)
    blur_sigmas = np.median((intensities[:, None] - minima) / slopes, axis=1) / np.sqrt(2 * np.pi)
    return Sections(values, ring_spacings, intensities, backgrounds, is_wall.mean(axis=1), blur_sigmas)


def measure_bright_radii(sections: Sections, lumen_intensity: float, background: float) -> Floats:
    """Return for each section the radius of a disc with the area that has about the lumen's intensity.

    The area is counted outward from the centre, up to the first sample that is too dim, or that is calcium.
    """
    fractions = (sections.values - background) / max(lumen_intensity - background, 1e-30)
    is_lumen = (fractions > 0.55) & (fractions < 1.4)
    counts = np.logical_and.accumulate(is_lumen, axis=2).sum(axis=2)
    return np.asarray(np.sqrt(np.mean((counts - 0.5).clip(0) ** 2, axis=1)) * sections.ring_spacings)
