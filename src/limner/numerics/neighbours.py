"""Which voxels count as neighbours, and how much boundary each pair stands for."""

import itertools
import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from limner.core.arrays import Floats, Ints
from limner.core.errors import InputError

_MOST_AXES = {2: {4: 1, 8: 2}, 3: {6: 1, 18: 2, 26: 3}}


@dataclass(frozen=True, eq=False)
class Neighbourhood:
    """One of each opposite pair of steps, as rows of (z, y, x), on an array of ``shape`` (z, y, x)."""

    shape: tuple[int, int, int]
    steps: Ints
    ndim: int

    @classmethod
    def of(cls, shape: tuple[int, ...], count: int | None = None) -> Neighbourhood:
        """4 or 8 neighbours in 2D, and 6, 18 or 26 in 3D. The default is 8 or 6."""
        choices = _MOST_AXES[len(shape)]
        most = choices.get(count or {2: 8, 3: 6}[len(shape)])
        if most is None:
            raise InputError(
                f"in {len(shape)}D a voxel has {' or '.join(map(str, choices))} neighbours, not {count}"
            )
        depth, height, width = (1, *shape)[-3:]
        steps = [
            step
            for step in itertools.product((-1, 0, 1), repeat=3)
            if step > (0, 0, 0)
            and np.count_nonzero(step) <= most
            and all(abs(move) < side for move, side in zip(step, (depth, height, width), strict=True))
        ]
        return cls((depth, height, width), np.array(steps, np.int64).reshape(-1, 3), len(shape))

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def offsets(self) -> Ints:
        """The steps in the flattened array. All are positive."""
        return np.asarray(self.steps @ np.array([self.shape[1] * self.shape[2], self.shape[2], 1]))

    def lengths(self, spacing: ArrayLike) -> Floats:
        """In mm; ``spacing`` is x first."""
        sides = np.broadcast_to(np.asarray(spacing, np.float64), self.ndim)[::-1]
        return np.asarray(np.linalg.norm(self.steps[:, -self.ndim :] * sides, axis=1))

    def areas(self, spacing: ArrayLike) -> Floats:
        """Weights under which a cut costs about its area in mm^2 (its length in 2D), by Cauchy and Crofton.

        Each step stands for the directions that lie nearest to it.
        """
        sides = np.broadcast_to(np.asarray(spacing, np.float64), self.ndim)[::-1]
        if not len(self.steps):
            return np.empty(0)
        turns = np.arange(720) + 0.5
        if self.ndim == 2:
            rays = np.column_stack([np.cos(turns * np.pi / 720), np.sin(turns * np.pi / 720)])
        else:
            ring, angle = np.sqrt(1 - (turns / 720) ** 2), turns * np.pi * (3 - math.sqrt(5))
            rays = np.column_stack([turns / 720, ring * np.cos(angle), ring * np.sin(angle)])
        lengths = self.lengths(spacing)
        nearest = np.abs(rays @ (self.steps[:, -self.ndim :] * sides).T / lengths).argmax(axis=1)
        shares = np.bincount(nearest, minlength=len(lengths)) / len(rays)
        return np.asarray(shares * (np.pi / 2 if self.ndim == 2 else 2) * sides.prod() / lengths)
