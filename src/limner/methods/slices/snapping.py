"""Move a shape that was expected between drawn slices onto what the image shows."""

from functools import partial

import numpy as np
from scipy import ndimage

from limner.core.arrays import Bools, Floats
from limner.core.errors import notices
from limner.core.grid import Grid
from limner.core.image import Image, Labels
from limner.methods.slices.appearance import drawn_odds
from limner.methods.slices.drawing import Drawing
from limner.metrics.regions import dice
from limner.models.cascade import SURE, Cascade
from limner.models.potts import contrast_weights
from limner.numerics.distance import signed_distance
from limner.numerics.filters import gaussian
from limner.numerics.maxflow import GridCut
from limner.numerics.neighbours import Neighbourhood
from limner.numerics.resampling import coarsened, resampled


def snapped(values: Floats, drawing: Drawing, field: Floats, cascade: Cascade | None, seed: int) -> Floats:
    """Log odds on the drawing's grid, from intensities there and a ``field`` that is negative inside."""
    size = Labels(field < 0, drawing.grid).size()
    grid = coarsened(drawing.grid, size / 80)  # finer voxels cost much and add nothing
    coarse = _coarse_drawing(drawing, grid)
    shown, known = resampled(values, drawing.grid, grid), np.broadcast_to(coarse.remoteness == 0, grid.shape)
    expected = np.where(known, coarse.mask, resampled(field, drawing.grid, grid) < 0)
    if not coarse.mask.any() or expected.all():
        return expected_odds(drawing, field)
    distance, side = signed_distance(expected, grid.spacing), float(grid.spacing.min())
    farthest = float(np.broadcast_to(coarse.remoteness, grid.shape)[expected].max())
    prior = -distance / (0.5 * coarse.remoteness + np.float32(0.4 * side))
    own = drawn_odds(
        shown, grid, distance, known, drawing.axis, max(8 * side, min(3 * farthest, 0.3 * size)), seed
    )
    learned = _learned_odds(cascade, Image(shown, grid), prior, own) if cascade else None
    if learned is not None and dice(learned[known] > 0, coarse.mask[known]) > 0.7:
        odds, strength = learned + 0.5 * own + 0.3 * prior, 2.0
    else:
        if cascade:
            notices.warning("the drawn slices do not look as the model expects: only its shape is used")
        odds, strength = prior + own + 0.7, 5.0  # the constant offsets the shrinking that a cut brings
    odds[known] = np.where(coarse.mask[known], 1e3, -1e3)
    pairs = Neighbourhood.of(grid.shape)
    edges = gaussian(shown, 0.3 * grid.typical_side, grid.spacing).reshape(1, -1)
    inside = GridCut(
        pairs, *contrast_weights(pairs, edges / (edges.std() or 1), grid.spacing, strength)
    ).solve(-odds)
    inside = _joined_to(inside, coarse.mask)
    # How sure a voxel is depends on its own evidence and on its neighbours; its side is the cut's.
    signs = np.where(inside, np.float32(1), np.float32(-1))
    sureness = signs * (0.4 * odds.clip(-SURE, SURE) + 1.6 * gaussian(signs, 1))
    return resampled(signs * sureness.clip(0.1), grid, drawing.grid)


def _learned_odds(cascade: Cascade, scan: Image, prior: Floats, own: Floats) -> Floats:
    grid = scan.grid
    start = Image(gaussian(prior + own, grid.spacing.min(), grid.spacing).clip(-SURE, SURE), grid)
    guide = Image(0.75 * prior.clip(-20, 20) + 0.25 * own, grid)
    learned = cascade.refined(partial(resampled, scan.array, grid), start, guide)
    return resampled(learned.array, learned.grid, grid, outside=-SURE)


def expected_odds(drawing: Drawing, field: Floats) -> Floats:
    """Log odds from a shape alone: its errors grow with the distance from what was drawn."""
    return np.asarray(field / -(0.25 * drawing.remoteness + np.float32(0.3 * drawing.grid.spacing.min())))


def _coarse_drawing(drawing: Drawing, grid: Grid) -> Drawing:
    """Each drawn slice stands for the block of slices that holds it."""
    factors = np.rint(grid.spacing / drawing.grid.spacing).astype(int)[::-1]
    if (factors == 1).all():
        return drawing
    mask = np.zeros(grid.shape, bool)
    for axis, keys in drawing.planes.items():
        within = [
            ((np.arange(n) * f + f // 2).clip(max=m - 1))
            for n, f, m in zip(grid.shape, factors, drawing.mask.shape, strict=True)
        ]
        within[axis] = keys
        np.moveaxis(mask, axis, 0)[keys // factors[axis]] = np.moveaxis(
            drawing.mask[np.ix_(*within)], axis, 0
        )
    return Drawing(
        mask, grid, {axis: np.unique(keys // factors[axis]) for axis, keys in drawing.planes.items()}
    )


def _joined_to(inside: Bools, drawn: Bools) -> Bools:
    parts, count = ndimage.label(inside, np.ones((3, 3, 3)))
    return np.asarray((np.bincount(parts[drawn], minlength=count + 1) > 0)[parts] & inside)
