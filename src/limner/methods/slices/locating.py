"""Where in a scan an organ lies."""

import numpy as np

from limner.core.grid import Grid
from limner.core.image import Image
from limner.models.cascade import SURE, View
from limner.models.organ import Organ
from limner.numerics.resampling import resampled, upright


def located(view: View, grid: Grid, organ: Organ, box: Grid | None) -> tuple[Image | None, float]:
    """Rough log odds, and their likeness, under the reading of the scan's intensities that suits best."""
    best: tuple[Image | None, float] = (None, 0.0)
    for found in organ.cascade.candidates(view, grid, box):
        if (score := organ.likeness(found)) > best[1]:
            best = (found, score)
        if score > 0.92:
            break
    return best


def filling(box: Grid, organ: Organ) -> Image:
    """Log odds of the mean shape, stretched to fill most of a box."""
    mean, corners = organ.mean_shape(), box.corners()
    held = mean.grid.to_world(np.argwhere(mean.array < 0)[:, ::-1])
    stretch = np.eye(4)
    stretch[:3, :3] *= 0.85 * (np.ptp(corners, axis=0) + box.spacing.min()) / (np.ptp(held, axis=0) + 1)
    stretch[:3, 3] = corners.mean(axis=0) - stretch[:3, :3] @ (held.min(axis=0) + held.max(axis=0)) / 2
    grid = upright(corners, organ.cascade.refiners[0].spacing, 0.1 * organ.size)
    shape = resampled(mean.array, Grid(mean.grid.shape, stretch @ mean.grid.affine), grid, outside=0.2)
    return Image((-30 * shape).clip(-SURE, SURE), grid)
