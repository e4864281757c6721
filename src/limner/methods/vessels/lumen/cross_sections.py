"""Lumen contours in the cross-sections of a track, and recentring of the centreline."""

from dataclasses import dataclass
from functools import cache

import numpy as np
from scipy import ndimage, special

from limner.core.arrays import Bools, Floats
from limner.core.tree import Ending, starts_inside
from limner.methods.vessels.preprocessing import PreprocessedImage
from limner.methods.vessels.track import Track
from limner.methods.vessels.tracking.particle_model import BRIDGED, POSITION_STD
from limner.methods.vessels.tube_response import BACKGROUND, INTENSITY, RADIUS, REFERENCE_INTENSITY
from limner.numerics.circular_path import circular_shortest_paths
from limner.numerics.curves import fan, frames, resample, smooth, tangents
from limner.numerics.sampling import sample

_RAY_COUNT, _RING_COUNT, _PASS_COUNT = 16, 20, 3
_ANNULUS_RADIUS = 2.3  # distance from the axis, in PSF sigmas


@dataclass(frozen=True, eq=False)
class Lumen:
    """One branch's cross-sections."""

    points: Floats
    #: Distance from each point to the wall along the rays of `fan`, as [point, ray].
    wall_distances: Floats
    uncertainty: Floats
    bridged: Bools
    #: Calcium area of each section in mm², or None if it was not estimated.
    calcium: Floats | None = None

    @classmethod
    def from_radii(cls, points: Floats, radii: Floats) -> Lumen:
        return cls(points, np.repeat(radii[:, None], 2, axis=1), 0 * radii, radii < 0)

    @property
    def inscribed(self) -> Floats:
        """Inscribed radius of each section: half its minimum width through the centre."""
        first, opposite = np.split(self.wall_distances, 2, axis=1)
        return np.asarray((first + opposite).min(axis=1) / 2)

    @property
    def radii(self) -> Floats:
        """Area-equivalent radius of each section; in a single slice, half the width."""
        return np.asarray(np.sqrt(np.mean(self.wall_distances**2, axis=1)))


@dataclass(frozen=True, eq=False)
class _SectionMeasurements:
    """Measurements of one pass. The first three fields are indexed [point, ray]."""

    wall_distances: Floats
    #: In [0, 1]; 0 where a ray meets a junction or calcium instead of a wall.
    confidence: Floats
    outside: Floats
    inside: Floats
    #: Intensity at `_ANNULUS_RADIUS`, just outside the PSF of a very thin lumen.
    annulus_intensity: Floats


def segment_cross_sections(image: PreprocessedImage, track: Track) -> Lumen:
    samples = smooth(track.states[:, [0, 1, 2, RADIUS]], 1.0)
    samples = np.column_stack([samples, track.states[:, [POSITION_STD, REFERENCE_INTENSITY, BRIDGED]]])
    samples = _extend_endpoints(image, track, samples)
    samples = resample(samples, np.maximum(0.8 * image.mean_spacing, 0.2 * samples[:, 3]))
    points = samples[:, :3]
    radii = samples[:, 3]
    position_std = samples[:, 4]
    reference_intensity = samples[:, 5]
    bridged = samples[:, 6] > 0.5
    if not image.planar:
        points, radii = _correct_aneurysms(image, track, points, radii)
    expected_radii = smooth(radii, 3.0, order=1)
    valid = ~bridged & ~mask_points_inside_parent(track, points)
    count = 2 if image.planar else _RAY_COUNT
    for _ in range(_PASS_COUNT):
        rays = fan(*frames(tangents(points), image.plane_normal), count)
        sections = _measure_sections(image, track, points, rays, expected_radii)
        confidence = sections.confidence * valid[:, None]
        radii, shift, error = _fit_circles(
            sections.wall_distances, confidence, rays, expected_radii, image.mean_spacing
        )
        weights = np.minimum((0.12 * image.mean_spacing + 0.02 * expected_radii) / error, 1) ** 2
        recentred_points = smooth(points + shift, 2.2, weights + 0.02)
        wall_distances = sections.wall_distances - np.einsum("prx,px->pr", rays, recentred_points - points)
        points, radii = recentred_points, smooth(radii, 1.2, confidence.mean(axis=1) ** 2 + 1e-4, order=1)
        expected_radii = np.maximum(smooth(radii, 3.0, order=1), image.mean_spacing)

    radial_deviation = np.zeros(wall_distances.shape)
    if not image.planar:
        # Keep deviations from the circle only where the wall is detected and they persist axially.
        radial_deviation = np.clip(wall_distances / radii[:, None] - 1, -0.4, 0.4) * confidence
        radial_deviation = ndimage.gaussian_filter(radial_deviation, (1.5, 0.8), mode=("nearest", "wrap"))
        outside = np.median(sections.outside, axis=1)
        contrast_fraction = (sections.inside - outside) / np.maximum(
            reference_intensity - outside, track.statistics.min_response
        )
        local_contrast_fraction = (sections.inside - sections.annulus_intensity) / np.maximum(
            reference_intensity - sections.annulus_intensity, track.statistics.min_response
        )
        radii = _deblur_radii(radii, contrast_fraction, local_contrast_fraction, track.statistics.blur_sigma)
        radii = smooth(radii, 1.0, ~mask_points_inside_parent(track, points) * 1.0, order=1)
        bridged &= local_contrast_fraction < 0.3
        radii[bridged & (local_contrast_fraction < 0.12)] = 0.0
    uncertainty = np.hypot(np.minimum(error, position_std), 0.4 * position_std)
    return Lumen(points, radii[:, None] * (1 + radial_deviation), uncertainty, bridged)


def mask_points_inside_parent(track: Track, points: Floats) -> Bools:
    """Mark the initial ``points`` of a side branch, whose cross-sections intersect the parent."""
    if track.parent is None:
        return np.zeros(len(points), bool)
    return starts_inside(points, track.parent.states[:, :3], 1.2 * track.parent.states[:, RADIUS])


def _extend_endpoints(image: PreprocessedImage, track: Track, samples: Floats) -> Floats:
    """Extend both ends while the intensity stays at lumen level.

    The tube response vanishes about one radius before a blunt end or the image border.
    """
    grid = image.lattice.grid(image.volume.shape)
    for end, ending in ((-1, track.ending), (0, track.beginning)):
        if ending in (Ending.FADED, Ending.BORDER):
            tube, extension = track.states[end], np.tile(samples[end], (12, 1))
            tangent_direction = tangents(samples[:, :3])[end] * (1 if end else -1)
            extension[:, :3] += np.linspace(0.125, 1.5, 12)[:, None] * samples[end, 3] * tangent_direction
            bright = (
                sample(image.volume, image.lattice, extension[:, :3])
                > 0.6 * tube[INTENSITY] + 0.4 * tube[BACKGROUND]
            )
            extension = extension[np.logical_and.accumulate(bright & grid.contains(extension[:, :3]))]
            samples = np.vstack([samples, extension] if end else [extension[::-1], samples])
    return samples


def _sample_rays(image: PreprocessedImage, points: Floats, rays: Floats, distances: Floats) -> Floats:
    """Sample intensities at per-point ``distances`` along ``rays``, as [point, ray, distance]."""
    positions = points[:, None, None] + distances[:, None, :, None] * rays[:, :, None]
    return sample(image.volume, image.lattice, positions)


def _correct_aneurysms(
    image: PreprocessedImage, track: Track, points: Floats, radii: Floats
) -> tuple[Floats, Floats]:
    """Correct the centres and radii in abrupt dilations, where the filter's radius adapts too slowly.

    Long rays measure the dilation. Next to a chamber or at a bifurcation some rays meet no wall, and the
    section is left unchanged.
    """
    rays = fan(*frames(tangents(smooth(points, 6.0))), _RAY_COUNT)
    distances = radii[:, None] * np.linspace(0.1, 6, 30)
    values = _sample_rays(image, points, rays, distances)
    intensity, background = np.median(track.states[:, [INTENSITY, BACKGROUND]], axis=0)
    dark = values < 0.65 * intensity + 0.35 * background
    wall_distances = np.take_along_axis(distances, dark.argmax(axis=2), axis=1)
    is_dilated = dark.any(axis=2).all(axis=1) & (
        np.median(wall_distances, axis=1) > 1.12 * radii + 0.7 * image.mean_spacing
    )
    is_dilated = ndimage.binary_opening(is_dilated & (radii > 2.5 * track.statistics.blur_sigma), np.ones(4))
    centres = (
        2
        / 3
        * np.einsum("pr,prx->px", wall_distances**3, rays)
        / np.sum(wall_distances**2, axis=1, keepdims=True)
    )
    return points + is_dilated[:, None] * centres, np.where(
        is_dilated, np.sqrt(np.mean(wall_distances**2, axis=1)), radii
    )


def _measure_sections(
    image: PreprocessedImage, track: Track, points: Floats, rays: Floats, expected_radii: Floats
) -> _SectionMeasurements:
    spacing = (1.45 * expected_radii + 2.0 * track.statistics.blur_sigma) / (_RING_COUNT - 1)
    distances = spacing[:, None] * np.arange(_RING_COUNT)
    values = _sample_rays(image, points, rays, distances)
    values = ndimage.gaussian_filter1d(
        np.maximum(values, track.statistics.min_intensity), 0.8, axis=0, mode="nearest"
    )
    core = np.clip((0.45 * expected_radii - 0.5 * track.statistics.blur_sigma) / spacing, 0, None)[
        :, None
    ] >= np.arange(_RING_COUNT)
    profile = np.median(values, axis=1)
    inside = (profile * core).sum(axis=1) / core.sum(axis=1)
    outside = values[..., _RING_COUNT // 2 :].min(axis=2)

    calcium = np.zeros(values.shape, bool)
    if not image.planar:
        # The threshold follows the running median of the lumen intensity, to tolerate intensity drift.
        median_intensity = ndimage.median_filter(inside, 81, mode="reflect")
        contrast = np.maximum(median_intensity - np.median(outside), track.statistics.min_response)
        limit = (
            np.maximum(median_intensity + 0.25 * contrast, track.statistics.lumen_intensity)
            + 2.5 * track.statistics.noise_std
        )
        calcium = np.maximum.accumulate(values > limit[:, None, None], axis=2)
        inside = np.where(
            calcium[..., _RING_COUNT // 2].any(axis=1), np.minimum(inside, median_intensity), inside
        )
    drop = inside[:, None] - outside
    typical_drop = np.maximum(np.quantile(drop, 0.6, axis=1, keepdims=True), track.statistics.min_response)
    edge_intensity = inside[:, None] - (0.4 if image.planar else 0.5) * np.maximum(drop, 0.6 * typical_drop)
    edge_deficit = np.clip((edge_intensity[..., None] - values) / typical_drop[..., None], -0.5, 0.5)

    # The cumulative deficit along a ray is minimal where the ray crosses ``edge_intensity``.
    costs = np.cumsum(np.where(calcium, 0.15, edge_deficit), axis=2)
    costs += 3.0 * np.maximum(distances / expected_radii[:, None] - 1, 0)[:, None] ** 2 * (_RING_COUNT / 4)
    ring = np.clip(
        circular_shortest_paths(costs, 0.0 if image.planar else 0.06, _RING_COUNT if image.planar else 2),
        1,
        _RING_COUNT - 2,
    )
    before, after = (np.take_along_axis(edge_deficit, ring[..., None] + k, axis=2)[..., 0] for k in (0, 1))
    subring_offset = -before / np.maximum(after - before, 1e-3)
    confidence = (
        np.clip(2.5 * drop / typical_drop - 1, 0, 1)
        * (np.abs(subring_offset - 0.5) < 2.5)
        * ~calcium[..., -_RING_COUNT // 4]
    )
    annulus_intensity = ndimage.map_coordinates(
        profile,
        [np.arange(len(points)), _ANNULUS_RADIUS * track.statistics.blur_sigma / spacing],
        order=1,
        mode="nearest",
    )
    return _SectionMeasurements(
        (ring + np.clip(subring_offset, -1.5, 2.5)) * spacing[:, None],
        confidence,
        outside,
        inside,
        annulus_intensity,
    )


def _fit_circles(
    wall_distances: Floats, confidence: Floats, rays: Floats, expected_radii: Floats, mean_spacing: float
) -> tuple[Floats, Floats, Floats]:
    """Return each section's radius, centre offset, and the standard error of that offset."""
    design = np.concatenate([np.ones((*wall_distances.shape, 1)), rays], axis=2)
    excess = wall_distances - expected_radii[:, None]
    scale = (0.25 * mean_spacing + 0.08 * expected_radii)[:, None]
    prior = np.diag([0.04, 0.01, 0.01, 0.01]) * wall_distances.shape[1]
    weights = confidence
    for _ in range(3):  # reweighting keeps a branch ostium from biasing the centre
        weighted = (design * weights[..., None]).transpose(0, 2, 1)
        fit = np.linalg.solve(weighted @ design + prior, weighted @ excess[..., None])
        residual = excess - (design @ fit)[..., 0]
        weights = confidence / (1 + (residual / scale) ** 2)
    support = weights.mean(axis=1) + 0.01
    variance = ((weights * residual**2).mean(axis=1) + 0.01 * expected_radii**2) / support
    return expected_radii + fit[:, 0, 0], fit[:, 1:, 0], np.sqrt(variance / 4) / support


@cache
def _build_deblurring_table() -> tuple[Floats, Floats]:
    """Tabulate, for Gaussian-blurred discs, the peak contrast fraction and radius over half-width."""
    radii, distances = np.linspace(0.02, 2.2, 40), np.linspace(0, 4, 200)
    profiles = special.chndtr(radii[:, None] ** 2, 2, distances**2)
    half_widths = [np.interp(-profile[0] / 2, -profile, distances) for profile in profiles]
    return profiles[:, 0], radii / half_widths


def _deblur_radii(
    half_widths: Floats, contrast_fraction: Floats, local_contrast_fraction: Floats, blur_sigma: float
) -> Floats:
    """Correct ``half_widths`` for blur, which narrows a wide vessel and lowers the peak of a thin one.

    ``contrast_fraction`` and ``local_contrast_fraction`` are the centre's contrast to the background and to
    the annulus, relative to full lumen contrast. They differ in a stenosis, where soft plaque is brighter
    than fat.
    """
    by_width = np.minimum(half_widths, 1.8 * blur_sigma) * np.minimum(
        np.interp(contrast_fraction, *_build_deblurring_table()), 1.0
    )
    thin = np.minimum(
        by_width, blur_sigma * np.sqrt(-2 * np.log1p(-np.clip(local_contrast_fraction / 0.9, 0, 0.99)))
    )
    resolved = np.clip((half_widths / blur_sigma - 1.6) / 0.5, 0, 1) * np.clip(
        (contrast_fraction - 0.35) / 0.2, 0, 1
    )
    return np.asarray(thin + resolved * (np.hypot(half_widths, 0.7 * blur_sigma) - thin))
