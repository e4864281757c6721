"""Dense registration: at each level a smooth field is fitted, and composed with what came before."""

import itertools
import math
from functools import partial

import numpy as np

from limner.core.arrays import Floats
from limner.core.grid import Grid
from limner.core.jit import kernel
from limner.core.threads import thread_map
from limner.numerics.filters import correlate, gaussian, gaussian_taps
from limner.registration.levels import Level, Pyramid
from limner.registration.transforms import Affine, Field

_BLUR, _TENSION = 1.5, 0.5
#: No cell shrinks to less than this share of its volume.
_LEAST_VOLUME = 0.02


def deformed(
    fixed: Pyramid, moving: Pyramid, affine: Affine, field: Field | None, grid: Grid, steps: int
) -> Field:
    """A field on ``grid`` that, followed by ``affine``, matches the images better than ``field`` did."""
    level = Level.of(fixed, moving, field.then(affine) if field else affine, grid)
    change = descend(level, steps)
    return change.then(field).on(grid) if field else change


def unfolded(field: Field) -> Field:
    """``field``, smoothed wherever it folds or nearly does, until it does so nowhere."""
    field = Field(field.shifts.copy(), field.grid)
    for done in itertools.count():
        folded = np.pad(field.jacobians() < _LEAST_VOLUME, (0, 1))
        if not folded.any():
            break
        share = (gaussian(folded, 1.5 + done / 8) * 40 * (1 + done)).clip(0, 1)
        for shift in field.shifts:
            shift += share * (gaussian(shift, 1 + done / 4) - shift)
    return field


def descend(level: Level, steps: int) -> Field:
    """Adam, on blurred gradients of the mismatch plus the field's squared slope."""
    grid, shape = level.grid, level.weights.shape
    shifts, momentum = np.zeros((2, 3, *shape), np.float32)
    power, taps = np.zeros(shape, np.float32), [gaussian_taps(_BLUR)] * grid.ndim

    def smooth(slopes: Floats, axis: int) -> None:
        _add_tension(shifts[axis], _TENSION, slopes[axis])
        slopes[axis] = correlate(slopes[axis], taps)

    for step in range(1, steps + 1):
        slopes = level.mismatch(shifts, 4, step)[1]  # the blur fills in the voxels that are skipped
        thread_map(partial(smooth, slopes), range(grid.ndim))
        rate = min(1.0, 2.5 * (1 - (step - 1) / steps))
        _adam(
            slopes.reshape(3, -1), momentum.reshape(3, -1), power.ravel(), shifts.reshape(3, -1), rate, step
        )
    return Field(shifts[: grid.ndim].reshape(grid.ndim, *grid.shape) * np.float32(grid.spacing[0]), grid)


@kernel
def _add_tension(shift: Floats, weight: float, slope: Floats) -> None:
    depth, height, width = shift.shape
    pull = np.float32(weight)
    for z in range(depth):
        for y in range(height):
            row, out = shift[z, y], slope[z, y]
            above, below = shift[max(z - 1, 0), y], shift[min(z + 1, depth - 1), y]
            before, after = shift[z, max(y - 1, 0)], shift[z, min(y + 1, height - 1)]
            for x in range(width):
                out[x] += pull * (np.float32(4) * row[x] - above[x] - below[x] - before[x] - after[x])
            for x in range(width - 1):
                out[x] += pull * (row[x] - row[x + 1])
            for x in range(width - 1):
                out[x + 1] += pull * (row[x + 1] - row[x])


@kernel
def _adam(slopes: Floats, momentum: Floats, power: Floats, shifts: Floats, rate: float, step: int) -> None:
    """The three axes share one scale, so that no direction is favoured."""
    keep, memory = np.float32(0.8), np.float32(0.95)
    stride = np.float32(rate * math.sqrt(1 - 0.95**step) / (1 - 0.8**step))
    for n in range(len(power)):
        square = slopes[0, n] * slopes[0, n] + slopes[1, n] * slopes[1, n] + slopes[2, n] * slopes[2, n]
        power[n] = square + memory * (power[n] - square)
    for axis in range(3):
        slope, speed, value = slopes[axis], momentum[axis], shifts[axis]
        for n in range(len(power)):
            speed[n] = slope[n] + keep * (speed[n] - slope[n])
            value[n] -= stride * speed[n] / (np.sqrt(power[n]) + np.float32(1e-4))
