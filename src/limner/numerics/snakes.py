"""Snakes (Kass, Witkin and Terzopoulos, 1988), open or closed, by semi-implicit steps."""

import math
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from numpy.typing import ArrayLike

from limner.core.arrays import Floats
from limner.core.jit import kernel
from limner.numerics.curves import resample
from limner.numerics.sampling import as_volume, in_space, interpolate

_MOST_POINTS, _LEAST_POINTS = 1000, 8
_ROUND = 25  # steps between resamplings


@dataclass(frozen=True, eq=False)
class Snake:
    #: Rows of x, y in mm from the first pixel's centre.
    points: Floats
    steps: int
    converged: bool


def snake(
    energy: Floats,
    points: ArrayLike,
    spacing: ArrayLike = 1.0,
    *,
    closed: bool = True,
    stretching: float = 0.02,
    bending: float = 0.2,
    balloon: float = 0.0,
    steps: int = 3000,
) -> Snake:
    """Slide ``points`` down a 2D ``energy``, resampling them as they go. An open snake's ends stay put.

    The forces are relative to the energy's steepest slope. ``balloon`` pushes outward, or to the
    right of an open snake's direction with y down. ``stretching`` and ``bending`` are for points
    two pixels apart, which they are on snakes of up to 2,000 pixels.
    """
    sides = np.broadcast_to(np.asarray(spacing, np.float64), 2)
    pixel, line = float(sides.min()), in_space(points)
    if (
        energy.ndim != 2
        or len(line) < 2 + closed
        or not (np.isfinite(energy).all() and np.isfinite(line).all())
    ):
        raise ValueError("a snake needs a finite 2D energy, and two finite points, or three if closed")
    down, across = np.gradient(np.asarray(energy, np.float32), *sides[::-1])
    steepest = max(float(np.sqrt((across**2 + down**2).max())), 1e-30)
    force = as_volume(np.stack([across, down]) / -steepest)
    if closed and np.cross(line, np.roll(line, -1, axis=0))[:, 2].sum() > 0:
        balloon = -balloon
    line, converged, done = line / pixel, False, 0
    while done < steps and not converged:
        loop = np.vstack([line, line[:1]]) if closed else line
        length = float(np.linalg.norm(np.diff(loop, axis=0), axis=1).sum())
        if length < 2:  # it has collapsed
            return Snake(line[:, :2] * pixel, done, True)
        count = int(np.clip(_LEAST_POINTS * round(length / 2 / _LEAST_POINTS), _LEAST_POINTS, _MOST_POINTS))
        line = resample(loop, length / count)[: count if closed else None]
        inverse = _relaxation(len(line), closed, stretching, bending)
        xy = np.ascontiguousarray(line[:, :2].T)
        moved = _slide(
            force,
            (pixel / sides[0], pixel / sides[1]),
            inverse,
            float(balloon),
            closed,
            xy,
            np.empty((2, *xy.shape)),
        )
        line, converged, done = in_space(xy.T), moved < 0.003, done + _ROUND
    return Snake(line[:, :2] * pixel, done, converged)


@lru_cache(maxsize=16)
def _relaxation(count: int, closed: bool, stretching: float, bending: float) -> Floats:
    """The transposed inverse of identity plus stiffness."""
    identity = np.eye(count)
    ring = np.vstack([identity, identity[:2]]) if closed else identity
    first, second = np.diff(ring, axis=0)[:count], np.diff(ring, 2, axis=0)
    matrix = identity + stretching * first.T @ first + bending * second.T @ second
    if not closed:
        matrix[[0, -1]] = identity[[0, -1]]
    inverse = np.linalg.inv(matrix).T
    return np.where(np.abs(inverse) > 1e-14, inverse, 0.0).copy(order="C")


@kernel
def _slide(
    force: Floats,
    to_index: tuple[float, float],
    inverse: Floats,
    balloon: float,
    closed: bool,
    xy: Floats,
    scratch: Floats,
) -> float:
    """Take a round of steps. Returns the largest move across the snake in the last one."""
    count, moved, pushed, relaxed = xy.shape[1], 0.0, scratch[0], scratch[1]
    for _ in range(_ROUND):
        for n in range(count):
            pushed[0, n], pushed[1, n] = xy[0, n], xy[1, n]
            if closed or 0 < n < count - 1:
                x, y = xy[0, n] * to_index[0], xy[1, n] * to_index[1]
                dx, dy = xy[0, (n + 1) % count] - xy[0, n - 1], xy[1, (n + 1) % count] - xy[1, n - 1]
                length = math.sqrt(dx * dx + dy * dy) + 1e-12
                # Only the force across the snake counts; along it, points would just bunch up.
                push = (
                    balloon
                    + (dx * interpolate(force, (x, y, 1.0)) - dy * interpolate(force, (x, y, 0.0))) / length
                )
                pushed[0, n] = min(
                    max(xy[0, n] - push * dy / length, 0.0), (force.shape[2] - 1) / to_index[0]
                )
                pushed[1, n] = min(
                    max(xy[1, n] + push * dx / length, 0.0), (force.shape[1] - 1) / to_index[1]
                )
        for axis in range(2):
            for n in range(count):
                relaxed[axis, n] = 0.0
            for other in range(count):
                weights, value, row = inverse[other], pushed[axis, other], relaxed[axis]
                for n in range(count):
                    row[n] += weights[n] * value
        moved = 0.0
        for n in range(count):
            dx, dy = pushed[0, n] - pushed[0, n - 1], pushed[1, n] - pushed[1, n - 1]
            across = dx * (relaxed[1, n] - xy[1, n]) - dy * (relaxed[0, n] - xy[0, n])
            moved = max(moved, abs(across) / (math.sqrt(dx * dx + dy * dy) + 1e-12))
            xy[0, n], xy[1, n] = relaxed[0, n], relaxed[1, n]
    return moved
