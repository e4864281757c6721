"""Read an array at points given in millimetres."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from limner.core.arrays import Array, Floats
from limner.core.grid import Grid
from limner.core.jit import kernel, kernel_inline
from limner.numerics.vectors import Vector, along, as_vector, dot, load

type Matrix = tuple[Vector, Vector, Vector]


class Lattice(NamedTuple):
    """A `Grid` in the form that kernels take. A 2D grid is one slice."""

    origin: Vector
    #: One voxel's three edges.
    edges: Matrix
    #: The rows that turn an offset in mm into an offset in voxels.
    inverse: Matrix

    @classmethod
    def of(cls, grid: Grid) -> Lattice:
        volume = grid.as_volume()
        (a, b, c), (x, y, z) = map(as_vector, volume.axes.T), map(as_vector, volume.inverse[:3])
        return cls(as_vector(volume.origin), (a, b, c), (x, y, z))

    def grid(self, shape: tuple[int, ...]) -> Grid:
        return Grid(shape, np.vstack([np.transpose([*self.edges, self.origin]), [0, 0, 0, 1]]))


def as_volume(array: Array) -> Floats:
    """``array`` in the one layout that kernels are compiled for: 3D, contiguous, writable float32."""
    return np.require(array.reshape(-1, *array.shape[-2:]), np.float32, ["C", "W", "A", "E"])


def in_space(points: ArrayLike) -> Floats:
    """Rows of 2D or 3D points as contiguous rows of three."""
    rows = np.atleast_2d(np.asarray(points, dtype=np.float64))
    return np.ascontiguousarray(np.pad(rows, ((0, 0), (0, 3 - rows.shape[1]))))


@kernel_inline
def in_voxels(lattice: Lattice, offset: Vector) -> Vector:
    rows = lattice.inverse
    return dot(rows[0], offset), dot(rows[1], offset), dot(rows[2], offset)


@kernel_inline
def index_of(lattice: Lattice, point: Vector) -> Vector:
    return in_voxels(lattice, along(point, lattice.origin, -1.0))


@kernel_inline
def point_at(lattice: Lattice, x: float, y: float, z: float) -> Vector:
    edges = lattice.edges
    return along(along(along(lattice.origin, edges[0], x), edges[1], y), edges[2], z)


@kernel_inline
def voxel_width(lattice: Lattice, direction: Vector) -> float:
    """The resolution along a unit ``direction``: a voxel's side when that runs along an axis."""
    edges = lattice.edges
    return math.sqrt(
        dot(edges[0], direction) ** 2 + dot(edges[1], direction) ** 2 + dot(edges[2], direction) ** 2
    )


@kernel_inline
def is_inside(volume: Array, index: Vector) -> bool:
    depth, height, width = volume.shape
    inside: bool = (
        -0.5 < index[0] < width - 0.5 and -0.5 < index[1] < height - 0.5 and -0.5 < index[2] < depth - 0.5
    )
    return inside


@kernel_inline
def span(lattice: Lattice, axis: int, a: Vector, b: Vector, margin: float, size: int) -> tuple[int, int]:
    """The range of indices on ``axis`` (0 for x) that holds all within ``margin`` mm of two points."""
    row = lattice.inverse[axis]
    reach = margin * math.sqrt(dot(row, row))
    first, second = index_of(lattice, a)[axis], index_of(lattice, b)[axis]
    return max(math.ceil(min(first, second) - reach), 0), min(
        math.floor(max(first, second) + reach) + 1, size
    )


@kernel_inline
def cell(position: float, size: int) -> tuple[np.uint64, np.uint64, float]:
    # Written so that NaN, too, lands inside. Unsigned indices skip the test for negative ones.
    clamped = min(position, size - 1.0) if position > 0.0 else 0.0
    low = int(clamped)
    return np.uint64(low), np.uint64(min(low + 1, size - 1)), clamped - low


@kernel
def interpolate(volume: Floats, index: Vector) -> float:
    """The trilinear value at an (x, y, z) index. Beyond the border, the border's value."""
    x0, x1, fx = cell(index[0], volume.shape[2])
    y0, y1, fy = cell(index[1], volume.shape[1])
    z0, z1, fz = cell(index[2], volume.shape[0]) if len(volume) > 1 else (np.uint64(0), np.uint64(0), 0.0)
    a = volume[z0, y0, x0] + fx * (volume[z0, y0, x1] - volume[z0, y0, x0])
    b = volume[z0, y1, x0] + fx * (volume[z0, y1, x1] - volume[z0, y1, x0])
    near: float = a + fy * (b - a)
    if len(volume) == 1:
        return near
    c = volume[z1, y0, x0] + fx * (volume[z1, y0, x1] - volume[z1, y0, x0])
    d = volume[z1, y1, x0] + fx * (volume[z1, y1, x1] - volume[z1, y1, x0])
    value: float = near + fz * (c + fy * (d - c) - near)
    return value


@kernel
def _sample(volume: Floats, lattice: Lattice, points: Floats, values: Floats) -> None:
    for n in range(len(points)):
        values[n] = interpolate(volume, index_of(lattice, load(points[n], 0)))


def sample(volume: Floats, lattice: Lattice, points: Floats) -> Floats:
    """Trilinear values of an `as_volume` array at points of shape (..., 3)."""
    rows = np.ascontiguousarray(points, dtype=np.float64).reshape(-1, 3)
    values = np.empty(len(rows))
    _sample(volume, lattice, rows, values)
    return values.reshape(points.shape[:-1])


def thinned(array: Array, most: int) -> Array:
    """About ``most`` entries of the last axis, evenly spread yet out of step with an image's rows."""
    count = array.shape[-1]
    if count <= most:
        return array
    places = (np.arange(most) + np.arange(most) * 0.618034 % 1) * (count / most)
    return np.asarray(np.take(array, places.astype(np.intp), axis=-1))
