"""Where voxels lie in the patient."""

import itertools
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike, NDArray

from limner.core.arrays import Bools, Floats
from limner.core.errors import InputError

#: Multiplies RAS coordinates into LPS, and back.
RAS_TO_LPS = np.array([-1.0, -1.0, 1.0])


@dataclass(frozen=True, eq=False)
class Grid:
    """A 2D or 3D lattice in LPS millimetres (pixels for plain pictures).

    ``shape`` is in array order, (z, y, x). Points, indices and spacings are x first.
    ``affine`` is the homogeneous matrix from an index to its voxel's centre.
    """

    shape: tuple[int, ...]
    affine: Floats

    def __post_init__(self) -> None:
        object.__setattr__(self, "shape", tuple(int(n) for n in self.shape))
        object.__setattr__(self, "affine", np.array(self.affine, dtype=np.float64))
        if self.ndim not in (2, 3) or min(self.shape) < 1:
            raise InputError(f"an image has 2 or 3 axes, none empty; this one's shape is {self.shape}")
        if self.affine.shape != (self.ndim + 1,) * 2:
            raise InputError(f"a {self.ndim}D grid needs a square affine of side {self.ndim + 1}")
        usable = np.isfinite(self.affine).all() and self.spacing.min() > 0
        if not usable or abs(np.linalg.det(self.direction)) < 1e-3:
            raise InputError("the voxel size is zero or not a number, or two axes coincide: mend the header")
        self.affine.flags.writeable = False

    @classmethod
    def regular(
        cls,
        shape: tuple[int, ...],
        spacing: ArrayLike = 1.0,
        origin: ArrayLike = 0.0,
        direction: ArrayLike | None = None,
    ) -> Grid:
        """A grid from its spacing, its first voxel's centre, and its axes as matrix columns."""
        ndim = len(shape)
        sides = np.asarray(spacing, dtype=np.float64)
        if sides.shape not in ((), (ndim,)) or not (sides > 0).all():
            raise InputError(f"spacing must be one or {ndim} positive numbers, x first; got {sides}")
        affine = np.eye(ndim + 1)
        axes = np.eye(ndim) if direction is None else np.reshape(np.asarray(direction), (ndim, ndim))
        affine[:ndim, :ndim] = axes * sides
        affine[:ndim, ndim] = origin
        return cls(shape, affine)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> tuple[int, ...]:
        """Voxels along each axis, x first."""
        return self.shape[::-1]

    @property
    def axes(self) -> Floats:
        """One voxel's edges, as columns."""
        return self.affine[:-1, :-1]

    @cached_property
    def spacing(self) -> NDArray[np.float64]:
        return np.asarray(np.linalg.norm(self.axes, axis=0))

    @property
    def origin(self) -> Floats:
        return self.affine[:-1, -1]

    @property
    def direction(self) -> Floats:
        return self.axes / self.spacing

    @property
    def voxel_volume(self) -> float:
        """In mm^3, or mm^2 in 2D."""
        return abs(float(np.linalg.det(self.axes)))

    @property
    def typical_side(self) -> float:
        """The side of a cube, or a square in 2D, as large as one voxel."""
        return float(self.voxel_volume ** (1 / self.ndim))

    @cached_property
    def inverse(self) -> Floats:
        """The homogeneous matrix from a point to its index."""
        return np.linalg.inv(self.affine)

    @property
    def in_pixels(self) -> bool:
        """Whether this is a plain picture's grid, with no size or position of its own."""
        return self.ndim == 2 and np.allclose(self.affine, np.eye(3))

    def nearest_axes(self) -> list[tuple[int, int]]:
        """For each index, x first, the patient's axis that it runs most along, and which way: 1 or -1."""
        turn = self.direction
        best = max(
            itertools.permutations(range(self.ndim)), key=lambda to: np.abs(turn[to, range(self.ndim)]).prod()
        )
        return [(axis, 1 if turn[axis, index] > 0 else -1) for index, axis in enumerate(best)]

    def squared(self) -> Grid:
        """Turned about its first voxel onto the nearest of the patient's axes."""
        turn = np.column_stack([way * np.eye(self.ndim)[axis] for axis, way in self.nearest_axes()])
        return Grid.regular(self.shape, self.spacing, self.origin, turn)

    def to_world(self, indices: ArrayLike) -> Floats:
        return np.asarray(indices, dtype=np.float64) @ self.axes.T + self.origin

    def to_index(self, points: ArrayLike) -> Floats:
        return (np.asarray(points, dtype=np.float64) - self.origin) @ self.inverse[:-1, :-1].T

    def contains(self, points: ArrayLike) -> Bools:
        indices = self.to_index(points)
        return np.asarray(((indices >= -0.5) & (indices <= np.array(self.size) - 0.5)).all(axis=-1))

    def corners(self) -> Floats:
        """The centres of the corner voxels."""
        return self.to_world(list(itertools.product(*((0, n - 1) for n in self.size))))

    def matches(self, other: Grid) -> bool:
        """Whether both grids put every voxel in the same place, within a hundredth of a voxel."""
        return self.shape == other.shape and bool(
            np.abs(self.corners() - other.corners()).max() < 0.01 * self.spacing.min()
        )

    def window(self, points: ArrayLike, margin: float) -> tuple[slice, ...]:
        """Array slices, never empty, that hold everything within ``margin`` mm of ``points``."""
        indices = np.atleast_2d(self.to_index(points))
        reach = margin * np.linalg.norm(self.inverse[:-1, :-1], axis=1)
        last = np.array(self.size) - 1
        low = np.clip(np.floor(indices.min(axis=0) - reach), 0, last)
        high = np.clip(np.ceil(indices.max(axis=0) + reach), 0, last)
        return tuple(slice(int(a), int(b) + 1) for a, b in zip(low[::-1], high[::-1], strict=True))

    def cropped(self, window: tuple[slice, ...]) -> Grid:
        """The grid of ``array[window]``, for slices with a start and a stop."""
        affine = self.affine.copy()
        affine[:-1, -1] = self.to_world([part.start for part in window[::-1]])
        return Grid(tuple(part.stop - part.start for part in window), affine)

    def as_volume(self) -> Grid:
        """This grid in 3D: a 2D one becomes a single slice at z = 0."""
        if self.ndim == 3:
            return self
        affine = np.diag([1.0, 1.0, self.spacing.min(), 1.0])
        affine[:2, :2], affine[:2, 3] = self.axes, self.origin
        return Grid((1, *self.shape), affine)

    def simplified(self) -> Grid:
        """The 2D grid of a single slice at z = 0; any other grid unchanged."""
        if self.ndim == 3 and self.shape[0] == 1 and np.allclose(self.affine[2, [0, 1, 3]], 0):
            return Grid(self.shape[1:], self.affine[np.ix_([0, 1, 3], [0, 1, 3])])
        return self

    def locate(self, points: ArrayLike, *, voxel: bool = False) -> Floats:
        """A user's points, or indices if ``voxel``, as rows of LPS mm that are known to lie inside."""
        try:
            given = np.atleast_2d(np.asarray(points, dtype=np.float64))
        except TypeError, ValueError:
            raise InputError(f"give each point as {self.ndim} finite numbers") from None
        if self.ndim == 2 and given.shape[1] == 3 and not given[:, 2].any():
            given = given[:, :2]
        if given.ndim != 2 or given.shape[1] != self.ndim or not given.size or not np.isfinite(given).all():
            raise InputError(f"the image is {self.ndim}D, so give each point as {self.ndim} finite numbers")
        located = self.to_world(given) if voxel else given
        for point in given[~self.contains(located)]:
            raise InputError(self._why_outside(point, voxel))
        return located

    def box(self, corners: ArrayLike, *, voxel: bool = False) -> tuple[slice, ...]:
        """Array slices for a user's box: two opposite corners, inclusive, clipped to the image."""
        given = np.asarray(corners, dtype=np.float64).ravel()
        if len(given) != 2 * self.ndim or not np.isfinite(given).all():
            raise InputError(f"the image is {self.ndim}D, so give the box as {2 * self.ndim} finite numbers")
        every = np.array(list(itertools.product(*given.reshape(2, -1).T)))
        indices, last = np.rint(every if voxel else self.to_index(every)), np.array(self.size) - 1
        if (indices.max(axis=0) < 0).any() or (indices.min(axis=0) > last).any():
            raise InputError(f"the box misses the image: {self._why_outside(every.mean(axis=0), voxel)}")
        indices = indices.clip(0, last)[:, ::-1]
        return tuple(slice(int(column.min()), int(column.max()) + 1) for column in indices.T)

    def _why_outside(self, point: Floats, voxel: bool) -> str:
        def spell(numbers: Floats) -> str:
            return ",".join(f"{number + 0:.6g}" for number in numbers)

        if voxel:
            hint = "; it would fit in mm, without --voxel" if self.contains(point) else ""
            return f"index {spell(point)} is outside the image of {' x '.join(map(str, self.size))}{hint}"
        corners, flipped = self.corners(), point * RAS_TO_LPS[: self.ndim]
        message = (
            f"point {spell(point)} is outside the image, which spans "
            f"{spell(corners.min(axis=0).round(1))} to {spell(corners.max(axis=0).round(1))} in LPS"
        )
        if self.contains(flipped):
            message += f"; if it is RAS, give {spell(flipped)}"
        if self.contains(self.to_world(point)):
            message += "; if it is an index, add --voxel"
        return message
