"""Stenoses of known severity, painted into the vessels that experts labelled in a real scan."""

from typing import NamedTuple

import numpy as np
from scipy import ndimage
from scipy.spatial import KDTree

import limner
from benchmarks.real_vessel_cases import RealCase
from limner.metrics.centrelines import skeleton

#: In mm, and in voxels: only vessels of over this diameter are painted.
MIN_DIAMETER, MIN_DIAMETER_VOXELS = 2.0, 3.5
#: The plaque keeps this fraction of the lumen's contrast.
PLAQUE_CONTRAST = 0.2
#: In voxels: the scanner's blur, which is applied to the plaque.
BLUR_SIGMA = 1.0


class PaintedLesion(NamedTuple):
    point: np.ndarray
    stenosis: float
    radius: float


def _fit_straight_tube(
    case: RealCase, point: np.ndarray, radius: float
) -> tuple[np.ndarray, np.ndarray, float] | None:
    """Return the centre, direction and radius of the label at ``point``, if it is straight and unbranched."""
    grid = case.image.grid
    box = grid.window(point, 5 * radius)
    components = ndimage.label(case.truth.array[box] > 0)[0]
    voxels = np.argwhere(components)
    positions = grid.cropped(box).to_world(voxels[:, ::-1])
    distances, labels = np.linalg.norm(positions - point, axis=1), components[tuple(voxels.T)]
    positions = positions[(labels == labels[distances.argmin()]) & (distances < 4.5 * radius)]
    direction = np.linalg.svd(positions - positions.mean(axis=0), full_matrices=False)[2][0]
    along = (positions - point) @ direction
    slabs = [positions[np.abs(along - offset * radius) < radius] for offset in (-2.5, 0, 2.5)]
    radii = np.sqrt([len(slab) * grid.voxel_volume / (2 * radius * np.pi) for slab in slabs])
    center = slabs[1].mean(axis=0)
    is_tube = np.linalg.norm(np.cross(positions - center, direction), axis=1).max() < 2.1 * radii[1]
    return (center, direction, float(radii[1])) if is_tube and radii.min() > 0.85 * radii.max() else None


def paint_lesions(case: RealCase, seed: int, count: int = 6) -> tuple[limner.Image, list[PaintedLesion]]:
    """Paint up to ``count`` concentric lesions of 50 to 80%, away from the clicks."""
    rng, grid = np.random.default_rng(seed), case.image.grid
    array, medial, lesions = case.image.array.astype(np.float32), skeleton(case.truth), list[PaintedLesion]()
    min_radius = max(MIN_DIAMETER, MIN_DIAMETER_VOXELS * grid.spacing.max()) / 2
    for *position, depth in rng.permutation(medial[medial[:, 3] > 0.8 * min_radius]):
        others = np.array([*case.clicks, *(lesion.point for lesion in lesions)])
        if len(lesions) == count or KDTree(others).query(position)[0] < 8 * depth + 5:
            continue
        tube = _fit_straight_tube(case, np.array(position), max(depth, min_radius))
        if tube is None or tube[2] < min_radius:
            continue
        center, direction, radius = tube
        lesions.append(PaintedLesion(center, rng.uniform(50, 80), radius))
        box = grid.window(center, 3.5 * radius + 4 * grid.spacing.max())
        array[box] -= _render_plaque(case, box, lesions[-1], direction)
    return limner.Image(array, grid), lesions


def _render_plaque(
    case: RealCase, box: tuple[slice, ...], lesion: PaintedLesion, direction: np.ndarray
) -> np.ndarray:
    """Return the intensity to subtract in ``box``, so that plaque surrounds the residual lumen."""
    grid, values = case.image.grid.cropped(box), case.image.array[box].astype(np.float32)
    offsets = grid.to_world(np.indices(grid.shape).reshape(3, -1).T[:, ::-1]) - lesion.point
    along = (offsets @ direction).reshape(grid.shape) / lesion.radius
    across = np.linalg.norm(np.cross(offsets, direction), axis=1).reshape(grid.shape) / lesion.radius
    lumen = np.median(values[(np.abs(along) < 2) & (across < 0.5)])
    background = np.median(values[(np.abs(along) < 2) & (across > 1.8) & (across < 2.5)])
    bump = np.cos(np.pi / 2 * ((np.abs(along) - 0.5) / 2).clip(0, 1)) ** 2
    voxel = float(np.median(grid.spacing)) / lesion.radius

    def render_tube(radii: np.ndarray | float) -> np.ndarray:
        return ndimage.gaussian_filter(
            ((radii - across) / voxel + 0.5).clip(0, 1),
            BLUR_SIGMA * np.median(grid.spacing) / grid.spacing[::-1],
        )

    # The radius whose blurred tube best matches the scan; the label's may be generous.
    is_core = (np.abs(along) < 2) & (across < 1.6)
    scale = min(
        np.linspace(0.6, 1.2, 25),
        key=lambda scale: -np.corrcoef(render_tube(scale)[is_core], values[is_core])[0, 1],
    )
    healthy, narrowed = render_tube(scale), render_tube(scale * (1 - lesion.stenosis / 100 * bump))
    contrast = (lumen - background) / np.median(healthy[(np.abs(along) < 2) & (across < 0.5)])
    return (1 - PLAQUE_CONTRAST) * contrast * (healthy - narrowed)
