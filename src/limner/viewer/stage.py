"""A scan's own grid, turned to the nearest patient axes but never resampled.

napari's world is (z, y, x) in mm along those axes, after a frame number if there is one. For a scan that is
not oblique, that is LPS.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from limner.core.arrays import Array, Floats
from limner.core.grid import Grid


@dataclass(frozen=True, eq=False)
class Stage:
    grid: Grid

    @cached_property
    def _turns(self) -> list[tuple[int, int]]:
        """For each shown axis, z first, the stored array's axis, and whether it runs the same way."""
        ndim = self.grid.ndim
        nearest = self.grid.nearest_axes() if ndim == 3 else [(0, 1), (1, 1)]  # a picture stays as it is
        indices = sorted(range(ndim), key=lambda index: -nearest[index][0])
        return [(ndim - 1 - index, nearest[index][1]) for index in indices]

    @cached_property
    def upright(self) -> Grid:
        """The grid of `shown` arrays."""
        columns = [way * self.grid.axes[:, -1 - axis] for axis, way in self._turns[::-1]]
        first = np.zeros(self.grid.ndim)
        for axis, way in self._turns:
            first[-1 - axis] = (way < 0) * (self.grid.shape[axis] - 1)
        affine = np.eye(self.grid.ndim + 1)
        affine[:-1] = np.column_stack([*columns, self.grid.to_world(first)])
        return Grid(tuple(self.grid.shape[axis] for axis, _ in self._turns), affine)

    def shown(self, array: Array, lead: int = 0) -> Array:
        """A view of a stored array, which has ``lead`` axes before the grid's."""
        moved = np.moveaxis(
            array, [lead + axis for axis, _ in self._turns], range(lead, lead + self.grid.ndim)
        )
        return moved[self._flips(lead)]

    def stored(self, array: Array, lead: int = 0) -> Array:
        """A copy of a shown array, as the grid has it."""
        places = range(lead, lead + self.grid.ndim)
        return np.moveaxis(array[self._flips(lead)], places, [lead + axis for axis, _ in self._turns]).copy()

    def _flips(self, lead: int) -> tuple[slice, ...]:
        return (*[slice(None)] * lead, *(slice(None, None, way) for _, way in self._turns))

    def placement(self, lead: int = 0) -> dict[str, Any]:
        """For a layer of a `shown` array."""
        return {
            "scale": [1.0] * lead + self.upright.spacing[::-1].tolist(),
            "translate": [0.0] * lead + self.to_view(self.upright.origin).tolist(),
        }

    def to_view(self, points: ArrayLike) -> Floats:
        """From LPS mm."""
        places = np.asarray(points)[..., : self.grid.ndim]
        return np.asarray(places @ np.linalg.inv(self.upright.direction).T)[..., ::-1]

    def to_patient(self, positions: ArrayLike) -> Floats:
        return np.asarray(np.asarray(positions)[..., ::-1][..., : self.grid.ndim] @ self.upright.direction.T)

    def shown_axis(self, index: str) -> int:
        """Where the index ``x``, ``y`` or ``z`` is among the shown axes, counted from the end."""
        stored = self.grid.ndim - 1 - "xyz".index(index)
        return [axis for axis, _ in self._turns].index(stored) - self.grid.ndim

    def letters(self, heading: ArrayLike) -> str:
        """The patient's side that a direction of the view points to; two, if it is well between them."""
        way = self.to_patient(heading)
        strong = [axis for axis in np.argsort(-np.abs(way)) if abs(way[axis]) > 0.4 * np.abs(way).max()]
        return "".join(("RL", "AP", "IS")[axis][int(way[axis] > 0)] for axis in strong)
