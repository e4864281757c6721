"""Three-vectors as tuples, which compiled code keeps in registers."""

import math

from limner.core.arrays import Floats
from limner.core.jit import kernel_inline

type Vector = tuple[float, float, float]


def as_vector(values: Floats) -> Vector:
    return float(values[0]), float(values[1]), float(values[2])


@kernel_inline
def load(row: Floats, start: int) -> Vector:
    return row[start], row[start + 1], row[start + 2]


@kernel_inline
def store(row: Floats, start: int, vector: Vector) -> None:
    row[start], row[start + 1], row[start + 2] = vector


@kernel_inline
def dot(a: Vector, b: Vector) -> float:
    return a[0] * b[0] + a[1] * b[1] + a[2] * b[2]


@kernel_inline
def cross(a: Vector, b: Vector) -> Vector:
    return a[1] * b[2] - a[2] * b[1], a[2] * b[0] - a[0] * b[2], a[0] * b[1] - a[1] * b[0]


@kernel_inline
def along(start: Vector, direction: Vector, distance: float) -> Vector:
    """``start + distance * direction``."""
    return (
        start[0] + distance * direction[0],
        start[1] + distance * direction[1],
        start[2] + distance * direction[2],
    )


@kernel_inline
def scaled(vector: Vector, factor: float) -> Vector:
    return vector[0] * factor, vector[1] * factor, vector[2] * factor


@kernel_inline
def unit(vector: Vector) -> Vector:
    return scaled(vector, 1.0 / math.sqrt(dot(vector, vector) + 1e-300))


@kernel_inline
def squared_distance(a: Vector, b: Vector) -> float:
    offset = along(a, b, -1.0)
    return dot(offset, offset)


@kernel_inline
def nearest_on_segment(point: Vector, start: Vector, end: Vector) -> tuple[float, Vector]:
    """How far along the segment (0 to 1) its nearest point lies, and the offset from there to ``point``."""
    edge, offset = along(end, start, -1.0), along(point, start, -1.0)
    share = min(max(dot(offset, edge) / (dot(edge, edge) + 1e-300), 0.0), 1.0)
    return share, along(offset, edge, -share)
