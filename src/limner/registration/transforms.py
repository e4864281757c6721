"""Maps of LPS space. As in ITK, one that aligns two images takes fixed points to moving ones."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from limner.core.arrays import Array, Floats
from limner.core.errors import InputError
from limner.core.grid import Grid
from limner.core.image import Image, Labels
from limner.numerics.warping import as_label_volume, warped, warped_labels
from limner.registration.volumes import least_volumes

_SLAB = 1 << 20  # voxels resampled at a time


class Transform(ABC):
    @property
    @abstractmethod
    def ndim(self) -> int: ...

    @abstractmethod
    def move(self, columns: Floats) -> Floats:
        """Points as ``[axis, point]``."""

    def __call__(self, points: ArrayLike) -> Floats:
        """Where the rows of ``points`` go."""
        rows = np.asarray(points, np.float64)
        if rows.shape[-1:] != (self.ndim,):
            raise InputError(f"this transform takes points of {self.ndim} numbers")
        return self.move(rows.reshape(-1, self.ndim).T).T.reshape(rows.shape)

    def inverse(self) -> Transform:
        return Inverse(self)

    def then(self, other: Transform) -> Transform:
        """The transform that applies this one, and ``other`` to the result."""
        if other.ndim != self.ndim:
            raise InputError("a 2D and a 3D transform cannot be composed")
        return Chain(self, other)

    def places(self, grid: Grid) -> Floats:
        """Where each voxel of ``grid`` goes: ``[axis, ...]``."""
        return self.move(voxel_places(grid).reshape(grid.ndim, -1)).reshape(grid.ndim, *grid.shape)

    def on(self, grid: Grid) -> Field:
        """This transform, sampled at the voxels of ``grid``."""
        return Field((self.places(grid) - voxel_places(grid)).astype(np.float32), grid)

    def resample[Data: (Image, Labels)](self, moving: Data, grid: Grid, outside: float | None = 0.0) -> Data:
        """An image or labels, pulled onto the fixed ``grid``. Labels keep their values.

        Where an image does not reach, the result is ``outside`` or, with None, its border's value.
        """
        if not moving.grid.ndim == grid.ndim == self.ndim:
            raise InputError(f"this transform is for {self.ndim}D images")
        step, slabs = max(_SLAB // int(np.prod(grid.shape[1:])), 1), list[Array]()
        if isinstance(moving, Labels):
            volume = as_label_volume(moving.array)
        else:
            channels = np.moveaxis(moving.array.reshape(*moving.grid.shape, -1), -1, 0).astype(
                np.float32, "C", copy=False
            )
        for start in range(0, grid.shape[0], step):
            slab = grid.cropped(
                (slice(start, min(start + step, grid.shape[0])), *(slice(0, n) for n in grid.shape[1:]))
            )
            indices = through(moving.grid.inverse, self.places(slab))
            if isinstance(moving, Labels):
                slabs.append(warped_labels(volume, indices).astype(moving.array.dtype))
            else:
                values = np.stack([warped(channel, indices, outside) for channel in channels], axis=-1)
                slabs.append(values.reshape(slab.shape + moving.array.shape[grid.ndim :]))
        return type(moving)(np.concatenate(slabs), grid)


def through(matrix: Floats, columns: Floats) -> Floats:
    """A homogeneous ``matrix`` applied to ``columns[axis, ...]``, in their own precision."""
    entries = matrix.astype(columns.dtype)
    moved = np.einsum("ij,j...->i...", entries[:-1, :-1], columns)
    moved += entries[:-1, -1].reshape(-1, *[1] * (columns.ndim - 1))
    return np.asarray(moved)


def voxel_places(grid: Grid) -> Floats:
    """The centre of each voxel: float32 ``[axis, ...]``."""
    steps = np.indices(grid.shape, np.float32, sparse=True)[::-1]
    rows = grid.affine[:-1].tolist()
    return np.stack(
        [sum((weight * step for weight, step in zip(row, steps, strict=False)), row[-1]) for row in rows]
    )


@dataclass(frozen=True, eq=False)
class Affine(Transform):
    """Rigid and similarity transforms are among these. ``matrix`` is homogeneous."""

    matrix: Floats

    def __post_init__(self) -> None:
        object.__setattr__(self, "matrix", np.array(self.matrix, np.float64))
        if self.matrix.shape not in ((3, 3), (4, 4)) or not np.isfinite(self.matrix).all():
            raise InputError("an affine transform is a matrix of 3 x 3 or 4 x 4 finite numbers")

    @classmethod
    def of(cls, linear: Floats, shift: ArrayLike) -> Affine:
        matrix = np.eye(len(linear) + 1)
        matrix[:-1, :-1], matrix[:-1, -1] = linear, shift
        return cls(matrix)

    @property
    def ndim(self) -> int:
        return len(self.matrix) - 1

    def move(self, columns: Floats) -> Floats:
        return through(self.matrix, columns)

    def inverse(self) -> Affine:
        if np.linalg.cond(self.matrix[:-1, :-1]) > 1e12:
            raise InputError("this transform flattens space, and has no inverse")
        return Affine(np.linalg.inv(self.matrix))

    def then(self, other: Transform) -> Transform:
        alike = isinstance(other, Affine) and other.ndim == self.ndim
        return (
            Affine(other.matrix @ self.matrix) if alike and isinstance(other, Affine) else super().then(other)
        )


@dataclass(frozen=True, eq=False)
class Field(Transform):
    """A dense transform: ``shifts[axis, ...]`` in mm, linear between voxels, and the border's beyond them."""

    shifts: Floats
    grid: Grid

    @property
    def ndim(self) -> int:
        return self.grid.ndim

    def move(self, columns: Floats) -> Floats:
        indices = through(self.grid.inverse, columns)
        return columns + np.stack([warped(shift, indices) for shift in self.shifts])

    def places(self, grid: Grid) -> Floats:
        steps = self.grid.inverse @ grid.affine
        if np.abs(steps[:-1, :-1] - np.diag(np.diag(steps)[:-1])).max() > 1e-9:
            return super().places(grid)
        shifts = self.shifts  # with parallel axes, each is interpolated on its own
        for axis, (old, new) in enumerate(zip(self.grid.size, grid.size, strict=True)):
            at = (steps[axis, -1] + steps[axis, axis] * np.arange(new)).clip(0, old - 1)
            weights = (1 - np.abs(at[:, None] - np.arange(old))).clip(0).astype(np.float32)
            shape = (*shifts.shape[: self.ndim - axis], new, *shifts.shape[self.ndim - axis + 1 :])
            moved = (
                weights @ shifts.reshape(-1, old, np.prod(shape[-axis:]))
                if axis
                else shifts.reshape(-1, old) @ weights.T
            )
            shifts = moved.reshape(shape)
        return voxel_places(grid) + shifts

    def jacobians(self) -> Floats:
        """For each cell between voxels, the least growth of volume at its corners. Below 0 it is folded."""
        return least_volumes(voxel_places(self.grid) + self.shifts, np.linalg.det(self.grid.axes))


@dataclass(frozen=True, eq=False)
class Chain(Transform):
    first: Transform
    second: Transform

    @property
    def ndim(self) -> int:
        return self.first.ndim

    def move(self, columns: Floats) -> Floats:
        return self.second.move(self.first.move(columns))

    def places(self, grid: Grid) -> Floats:
        return self.second.move(self.first.places(grid).reshape(grid.ndim, -1)).reshape(
            grid.ndim, *grid.shape
        )

    def inverse(self) -> Transform:
        return self.second.inverse().then(self.first.inverse())


@dataclass(frozen=True, eq=False)
class Inverse(Transform):
    """Found point by point, by Newton's method, to a thousandth of a millimetre where it exists."""

    forward: Transform

    @property
    def ndim(self) -> int:
        return self.forward.ndim

    def inverse(self) -> Transform:
        return self.forward

    def move(self, columns: Floats) -> Floats:
        wanted = columns.astype(np.float64)
        found, strides = wanted.copy(), np.ones(wanted.shape[1])
        errors = self.forward.move(found) - wanted
        for _ in range(60):
            sizes = np.linalg.norm(errors, axis=0)
            if not len(left := np.flatnonzero(sizes > 1e-3)):
                break
            here, there = found[:, left], errors[:, left] + wanted[:, left]
            slopes = np.array(
                [self.forward.move(here + 0.02 * way[:, None]) - there for way in np.eye(self.ndim)]
            )
            steps = np.linalg.solve(slopes.T / 0.02 + 1e-6 * np.eye(self.ndim), errors[:, left].T[..., None])[
                ..., 0
            ].T
            tried = here - strides[left] * steps
            missed = self.forward.move(tried) - wanted[:, left]
            better = np.linalg.norm(missed, axis=0) < sizes[left]
            found[:, left[better]], errors[:, left[better]] = tried[:, better], missed[:, better]
            strides[left] = np.where(better, np.minimum(2 * strides[left], 1), strides[left] / 2)
        return found.astype(columns.dtype)
