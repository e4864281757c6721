"""A smooth shape through outlines drawn along more than one axis (Turk and O'Brien, 1999)."""

import numpy as np
from scipy.interpolate import RBFInterpolator

from limner.core.arrays import Floats
from limner.methods.slices.drawing import Drawing
from limner.numerics.distance import signed_distance
from limner.numerics.resampling import coarsened, resampled
from limner.numerics.sampling import thinned

_POINTS = 500


def through_crossing_slices(drawing: Drawing) -> Floats:
    """The least curved field that matches the slices' distance maps just inside and outside the outlines."""
    grid, near, far = drawing.grid, list[Floats](), list[Floats]()
    for axis, keys in drawing.planes.items():
        spacing = np.delete(grid.spacing, 2 - axis)
        for key in keys:
            plane = np.pad(np.take(drawing.mask, key, axis), 3)
            if plane.any():
                distance = signed_distance(plane, spacing)
                for rows, wanted in ((near, np.abs(distance) < 1.2 * spacing.max()), (far, distance != 0)):
                    indices = np.insert(np.argwhere(wanted) - 3, axis, key, axis=1)
                    rows.append(np.column_stack([grid.to_world(indices[:, ::-1]), distance[wanted]]))
    known = np.hstack([thinned(np.vstack(near).T, _POINTS), thinned(np.vstack(far).T, _POINTS // 10)]).T
    # Slices disagree a little where they cross, and far from an outline a slice's distance is too large.
    slack = grid.typical_side * (grid.typical_side + 3 * np.abs(known[:, 3])) ** 2
    field = RBFInterpolator(known[:, :3], known[:, 3], kernel="cubic", degree=1, smoothing=3 * slack)
    coarse = coarsened(grid, (np.prod(grid.spacing * grid.size) / 20_000) ** (1 / 3))
    points = coarse.to_world(np.indices(coarse.shape).reshape(3, -1).T[:, ::-1])
    return resampled(field(points).reshape(coarse.shape), coarse, grid)
