"""The thesis's 2D tests (4.4.3): a 4-pixel tube of 1200 +- 50 on a background of 1000 +- 100."""

import numpy as np

from limner.core.arrays import Floats
from limner.core.grid import Grid
from limner.core.image import Image, Labels
from limner.core.tree import Branch, VesselTree
from limner.numerics.curves import resample
from limner.numerics.sampling import in_space
from limner.phantoms.painting import mark_tube
from limner.phantoms.phantom import VesselPhantom

_RADIUS = 2.0
_GRID = Grid.regular((80, 128))


def bent_tube(radius_of_curvature: float, seed: int = 0) -> VesselPhantom:
    """Two straight legs joined by a quarter circle whose radius is given in pixels."""
    angles = np.linspace(-np.pi / 2, 0, 40)
    centre = np.array([80.5 - radius_of_curvature, 20.5 + radius_of_curvature])
    arc = centre + radius_of_curvature * np.column_stack([np.cos(angles), np.sin(angles)])
    return _render(np.vstack([[-3, 20.5], arc, [80.5, 83]]), slice(0), seed)


def blocked_tube(gap: int, seed: int = 0) -> VesselPhantom:
    """A straight tube with ``gap`` pixels of background in it. Its truth runs through the gap."""
    return _render(np.array([[-3, 39.5], [131, 39.5]]), slice(64 - gap // 2, 64 - gap // 2 + gap), seed)


def _render(corners: Floats, gap: slice, seed: int) -> VesselPhantom:
    points = resample(in_space(corners), 0.25)
    lumen = np.zeros(_GRID.shape, np.uint8)
    mark_tube(lumen[None], _GRID.as_volume(), points, np.full(len(points), _RADIUS), 1)
    bright = lumen > 0
    bright[:, gap] = False
    noise = np.random.default_rng(seed).standard_normal(_GRID.shape)
    image = np.where(bright, 1200 + 50 * noise, 1000 + 100 * noise).astype(np.float32)
    points = points[_GRID.contains(points[:, :2])]
    tree = VesselTree((Branch(0, -1, points, np.full(len(points), _RADIUS)),))
    return VesselPhantom(Image(image, _GRID), tree, Labels(lumen, _GRID), points[None, 60, :2])
