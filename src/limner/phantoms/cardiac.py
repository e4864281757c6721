"""A simulated coronary CT angiogram, in Hounsfield units."""

from dataclasses import replace

import numpy as np
from scipy.spatial import KDTree
from scipy.spatial.distance import cdist

from limner.core.arrays import Floats
from limner.core.grid import Grid
from limner.core.image import Image, Labels
from limner.core.progress import announce
from limner.core.threads import thread_map
from limner.core.tree import VesselTree
from limner.numerics.curves import resample, smooth
from limner.numerics.filters import gaussian, gaussian_taps
from limner.phantoms.coronaries import Heart, companion_vein, heart_around, random_arteries, random_heart
from limner.phantoms.disease import diseased
from limner.phantoms.painting import mark_tube, paint_ellipsoid, paint_tube
from limner.phantoms.phantom import VesselPhantom

_LUNG, _FAT, _MUSCLE, _BONE = -820.0, -85.0, 95.0, 900.0
_FIELD = np.array([179.2, 179.2, 150.0])  # mm
_STAGE = "Simulating a cardiac CT"


def cardiac_ct(
    seed: int = 0,
    *,
    shape: tuple[int, int, int] = (300, 512, 512),
    arteries: VesselTree | None = None,
    stenoses: tuple[float, float] | None = (0.35, 0.75),
) -> VesselPhantom:
    """A heart with diseased coronaries among chambers, veins, fat, lung and bone, and a click per ostium.

    ``seed`` draws the anatomy, the enhancement, the blur and the noise. ``shape`` is the array's; the
    field of view is fixed. ``arteries`` replaces the random ones: each of its roots starts in the
    middle of the aortic root, and its first radius is the aorta's. ``stenoses`` is the range of their
    loss of diameter; with None, the arteries are healthy.
    """
    rng = np.random.default_rng(seed)
    announce(_STAGE, 0, 4)
    heart = random_heart(rng) if arteries is None else heart_around(arteries)
    healthy = _outside_aorta(random_arteries(heart, rng) if arteries is None else arteries, heart)
    tree, deposits = diseased(healthy, stenoses, rng) if stenoses else (healthy, [])
    spacing = _FIELD / shape[::-1]
    middle = (tree.points.min(axis=0) + tree.points.max(axis=0)) / 2
    grid = Grid.regular(shape, spacing, middle - _FIELD / 2)
    blood = rng.uniform(330, 520)

    volume = np.full(shape, _LUNG, np.float32)
    _paint_chest(volume, grid, heart, blood, rng)
    announce(_STAGE, 1, 4)
    _paint_heart(volume, grid, heart, healthy, blood, rng)
    announce(_STAGE, 2, 4)
    for points, radii, value in deposits:
        paint_tube(volume, grid, points, radii, value)
    lumen = np.zeros(shape, np.uint8)
    for branch in tree:
        paint_tube(volume, grid, branch.points, branch.radii, blood * rng.uniform(0.92, 1.0))
        mark_tube(lumen, grid, branch.points, branch.radii, 1)
    paint_tube(volume, grid, *_aorta(heart), blood)
    mark_tube(lumen, grid, *_aorta(heart), 0)
    announce(_STAGE, 3, 4)
    clicks = np.array([b.points[8] + rng.normal(0, 0.4, 3) for b in tree if b.parent < 0])
    return VesselPhantom(Image(_scan(volume, grid, rng), grid), tree, Labels(lumen, grid), clicks, healthy)


def _aorta(heart: Heart) -> tuple[Floats, Floats]:
    """Its centreline and radii, from the outflow tract over the bulging root to the arch."""
    up = heart.semi_axes[2] / np.linalg.norm(heart.semi_axes[2])
    points = heart.root + np.array([-18 * up, 0 * up, 8 * up, 22 * up, 22 * up + [0, 8, 50]])
    rows = resample(np.column_stack([points, heart.root_radius * np.array([0.6, 1, 0.86, 0.86, 0.9])]), 4.0)
    return rows[:, :3], rows[:, 3]


def _outside_aorta(arteries: VesselTree, heart: Heart) -> VesselTree:
    aorta = resample(np.column_stack(_aorta(heart)), 0.5)
    branches = []
    for branch in arteries:
        first = int(np.argmax((cdist(branch.points, aorta[:, :3]) > aorta[:, 3]).all(axis=1)))
        branches.append(replace(branch, points=branch.points[first:], radii=branch.radii[first:]))
    return VesselTree(tuple(branches))


def _paint_chest(volume: Floats, grid: Grid, heart: Heart, blood: float, rng: np.random.Generator) -> None:
    def blob(offset: list[float], semi_axes: list[float], value: float) -> None:
        paint_ellipsoid(volume, grid, heart.centre + offset, np.diag(semi_axes), value)

    for side in rng.choice([-1, 1], 24):  # pulmonary vessels
        course = np.cumsum(
            smooth(rng.normal(0, 3, (30, 3)), 3.0) + np.array([1.5 * side, 0, 0]) + rng.normal(0, 1, 3),
            axis=0,
        )
        start = heart.centre + np.array([35 * side, rng.uniform(0, 60), rng.uniform(-40, 60)])
        paint_tube(volume, grid, start + course, np.linspace(rng.uniform(1, 3), 0.5, 30), 0.8 * blood)
    blob([-5, 30, 30], [38, 75, 130], _FAT)  # mediastinum
    blob([0, -82, 0], [130, 24, 160], 45)  # chest wall
    blob([-10, 10, -108], [110, 90, 52], 70)  # liver
    blob([-8, -72, 0], [15, 7, 120], _BONE)  # sternum and its marrow
    blob([-8, -72, 0], [13, 5, 118], 220)
    blob([22, 72, 0], [12, 12, 200], blood)  # descending aorta
    for height in range(-60, 61, 30):
        blob([-8, 88, height], [18, 16, 13], 0.45 * _BONE)
        blob([50, -68, height], [35, 4, 6], _BONE)


def _paint_heart(
    volume: Floats, grid: Grid, heart: Heart, arteries: VesselTree, blood: float, rng: np.random.Generator
) -> None:
    axes = heart.semi_axes / np.linalg.norm(heart.semi_axes, axis=1, keepdims=True)
    vessels = KDTree(arteries.points)

    def blob(place: list[float], size: list[float], value: float) -> None:
        centre = heart.centre + np.array(place) @ heart.semi_axes
        paint_ellipsoid(volume, grid, centre, heart.semi_axes * np.array(size)[:, None], value)

    def atrium(polar: float, azimuth: float, value: float) -> None:
        """A ball that comes within a millimetre of the nearest artery."""
        centre = heart.surface(polar, azimuth, 8.0)
        distance, nearest = vessels.query(centre)
        radius = min(distance - arteries.radii[nearest] - rng.uniform(0.3, 1.0), 24.0)
        paint_ellipsoid(volume, grid, centre, max(radius, 1.0) * np.eye(3), value)

    fat, right = rng.uniform(6, 10), blood * rng.uniform(0.35, 0.85)
    paint_ellipsoid(volume, grid, heart.centre, heart.semi_axes + (fat + 1.2) * axes, 40)  # pericardium
    paint_ellipsoid(volume, grid, heart.centre, heart.semi_axes + fat * axes, _FAT)
    blob([0, 0, 0], [1, 1, 1], _MUSCLE)
    blob([0.1, -0.42, 0.02], [0.66, 0.5, 0.72], right)
    blob([-0.05, 0.2, 0], [0.72, 0.7, 0.92], _MUSCLE)
    blob([-0.05, 0.2, 0.08], [0.53, 0.52, 0.76], blood)
    blob([0.2, 0.45, -0.1], [0.1, 0.1, 0.3], _MUSCLE)  # papillary muscle
    for branch in arteries:  # a vessel is never in direct contact with a chamber's blood
        paint_tube(volume, grid, branch.points, branch.radii + 0.5, 10.0)
    atrium(34, 135, blood)
    atrium(36, -128, right)
    atrium(42, -8, right)
    for artery in sorted(arteries, key=lambda branch: -branch.radii.sum())[:3]:
        vein = companion_vein(heart, artery, arteries, rng)
        paint_tube(volume, grid, vein.points, vein.radii, blood * rng.uniform(0.4, 0.65))


def _scan(volume: Floats, grid: Grid, rng: np.random.Generator) -> Floats:
    """Blur, correlated noise, and enhancement that steps from one heartbeat's slab to the next."""
    blur, noise = rng.uniform(0.36, 0.52) * np.array([1, 1, 1.15]), rng.uniform(20, 42)
    grain = 0.62 * blur  # the share of the blur that acts on the noise too
    gain = np.prod([np.linalg.norm(gaussian_taps(sigma)) for sigma in grain / grid.spacing])
    volume = gaussian(volume, np.sqrt(blur**2 - grain**2), grid.spacing)
    slabs = rng.uniform(0.93, 1.07, 5)
    streams = rng.spawn(len(volume))

    def expose(z: int) -> None:
        volume[z] += float(slabs[z * len(slabs) // len(volume)] - 1) * np.maximum(volume[z] - _MUSCLE, 0)
        volume[z] += float(noise / gain) * streams[z].standard_normal(volume[z].shape, np.float32)

    thread_map(expose, range(len(volume)))
    volume = gaussian(volume, grain, grid.spacing)
    return np.rint(volume, out=volume).astype(np.int16)
