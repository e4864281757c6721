"""Guess the hidden part of a figure from the shapes that it has had.

Something straight-edged is taken to be in the way: a pole, a rib's shadow, the border of the frame.
Whatever lies in a strip that holds nothing of the figure may be behind it.
"""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from limner.core.arrays import Bools
from limner.core.grid import Grid
from limner.models.dynamics import Prediction
from limner.models.outline import Outline
from limner.numerics.resampling import resampled

#: What a hidden pixel of a shape costs, where one on plain background costs 1.
_HIDING = 0.2
#: The share of the area by which a shape may fit worse, to be e times less likely.
_TEMPERATURE = 0.025
#: In sizes: how far the figure is usually from its predicted place, and how far it is looked for.
_STRAY, _REACH = 0.15, 0.35
_DIRECTIONS = 4


def is_familiar(visible: Outline, predicted: Prediction) -> bool:
    """Whether this is one of the figure's own shapes, only smaller. Then nothing is hidden."""
    # The latest shapes may have been partly hidden already.
    older = predicted.familiar[1 : max(len(predicted.familiar) - 12, 4)]
    shapes, seen = predicted.space.basis.reconstruct(older) < 0, predicted.space.map(visible) < 0
    return bool((2 * (shapes & seen).sum(axis=1) > 0.88 * (shapes.sum(axis=1) + seen.sum())).any())


def completed(visible: Bools, grid: Grid, predicted: Prediction, size: float, slack: float) -> Bools:
    """``visible``, and the likeliest hidden part. The predicted place may be ``slack`` times more astray."""
    space, pose = predicted.space, np.append(predicted.pose[:-1], np.log(size))
    shapes = space.basis.reconstruct(predicted.familiar).reshape(-1, *space.shape)
    inside = (0.5 - shapes / np.float32(space.side)).clip(0, 1).reshape(len(shapes), -1)
    reach = int(min(_REACH * slack, 1) / space.side)
    stride = reach // 8 + 1
    around = space.grid(pose).cropped(tuple(slice(-reach, n + reach) for n in space.shape))
    shifts = np.indices((2 * reach // stride + 1,) * 2).reshape(2, -1).T * stride - reach
    surprise = np.square(predicted.familiar - predicted.familiar[0]).sum(axis=1) / (
        space.basis.variances.sum() + 1e-9
    )
    prior = 0.4 * surprise[:, None] + np.square(shifts * space.side / (_STRAY * slack)).sum(axis=1) / 2
    best = (np.inf, visible, prior)
    for hidden in _shadowless(visible, grid):
        costs = resampled(np.where(visible, -1, np.where(hidden, _HIDING, 1)), grid, around, _HIDING)
        placed = sliding_window_view(costs, space.shape)[::stride, ::stride].reshape(len(shifts), -1)
        energies = inside @ placed.T * (space.side**2 / _TEMPERATURE) + prior
        best = min(best, (energies.min(), hidden, energies), key=lambda tried: tried[0])
    lowest, hidden, energies = best
    chance, weights = np.zeros(around.shape, np.float32), np.exp(lowest - energies)
    for number in np.argsort(energies, axis=None)[:30]:
        shape, shift = np.unravel_index(number, energies.shape)
        window = tuple(slice(low, low + n) for low, n in zip(shifts[shift] + reach, space.shape, strict=True))
        chance[window] += weights[shape, shift] * inside[shape].reshape(space.shape)
    chance /= np.sort(weights, axis=None)[-30:].sum()
    return np.asarray(visible | (hidden & (resampled(chance, around, grid, 0.0) > 0.45)))


def _shadowless(visible: Bools, grid: Grid) -> list[Bools]:
    """For each of several directions, the pixels whose whole line that way misses the figure."""
    rows, columns = np.indices(grid.shape) * (grid.spacing[::-1] / grid.spacing.min())[:, None, None]
    strips = []
    for angle in np.arange(_DIRECTIONS) * np.pi / _DIRECTIONS:
        lines = np.rint(rows * np.cos(angle) + columns * np.sin(angle)).astype(int)
        lines -= lines.min()
        strips.append((np.bincount(lines[visible], minlength=lines.max() + 1) == 0)[lines])
    return strips
