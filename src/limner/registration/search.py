"""Large displacements, by trying them all and agreeing on a smooth choice (Heinrich and others, 2014)."""

import itertools

import numpy as np

from limner.core.arrays import Floats
from limner.core.grid import Grid
from limner.core.jit import kernel
from limner.core.threads import thread_map
from limner.numerics.filters import gaussian
from limner.registration.levels import Level
from limner.registration.transforms import Field


def searched(level: Level) -> Field:
    """Organs lie too far apart in two patients for a gradient to bring them together."""
    grid, reach = level.grid, 4 if level.grid.ndim == 3 else 8
    fixed, moving = (np.moveaxis(each, -1, 0).copy() for each in (level.fixed, level.moving))
    moving = np.pad(moving, [(0, 0)] * (4 - grid.ndim) + [(reach, reach)] * grid.ndim, mode="edge")
    moves, knots = (
        np.array(list(itertools.product(range(2 * reach + 1), repeat=grid.ndim))),
        (np.s_[::2],) * grid.ndim,
    )

    def cost(move: list[int]) -> Floats:
        squares = np.zeros(fixed.shape[1:], np.float32)
        _add_squares(fixed, moving, (0, *move)[-3:], squares)
        return gaussian((squares * level.weights).reshape(grid.shape), 1.2)[knots].copy()

    costs = np.stack(thread_map(cost, moves.tolist()), axis=-1)
    steps = (moves - reach).astype(np.float32)
    shifts = np.zeros((*costs.shape[:-1], grid.ndim), np.float32)
    for coupling in np.geomspace(0.002, 0.15, 6).tolist():
        chosen = steps[
            (costs + coupling * (np.square(steps).sum(axis=1) - 2 * shifts @ steps.T)).argmin(axis=-1)
        ]
        shifts = np.stack([gaussian(chosen[..., axis], 1) for axis in range(grid.ndim)], axis=-1)
    coarse = Grid.regular(shifts.shape[:-1], 2 * grid.spacing, grid.origin)
    return Field(np.moveaxis(shifts, -1, 0)[::-1] * np.float32(grid.spacing[0]), coarse)


@kernel
def _add_squares(fixed: Floats, moving: Floats, move: tuple[int, ...], squares: Floats) -> None:
    for channel in range(len(fixed)):
        for z in range(squares.shape[0]):
            for y in range(squares.shape[1]):
                row, own = squares[z, y], fixed[channel, z, y]
                other = moving[channel, z + move[0], y + move[1], move[2] :]
                for x in range(len(row)):
                    row[x] += (own[x] - other[x]) * (own[x] - other[x])
