"""Fast marching (Sethian, 1996), and the minimal paths that it gives."""

import math

import numpy as np
from numpy.typing import ArrayLike

from limner.core.arrays import Array, Bools, Floats, Ints
from limner.core.jit import kernel, kernel_inline
from limner.core.limits import check_size
from limner.numerics.vectors import Vector


def bordered(array: Array, value: float, kind: type[np.generic] = np.float32) -> Array:
    """A contiguous copy with a rim of one voxel, so that kernels can step by offsets unchecked."""
    result: Array = np.full([side + 2 for side in array.shape], value, kind)
    result[(slice(1, -1),) * array.ndim] = array
    return result


def stencil(shape: tuple[int, ...], spacing: ArrayLike) -> tuple[tuple[int, int, int], Vector]:
    """The offset and 1 / side of each axis of a flattened array, x first. In 2D the third pair is zero."""
    x, y, z = (*(1 / np.broadcast_to(np.asarray(spacing, np.float64), len(shape))).tolist(), 0.0)[:3]
    return (1, shape[-1], shape[-1] * shape[-2] if len(shape) == 3 else 0), (x, y, z)


def travel_time(speed: Floats, sources: Bools, spacing: ArrayLike = 1.0, limit: float = np.inf) -> Floats:
    """When a front that leaves ``sources`` at ``speed`` reaches each voxel, to first order.

    Infinite where it never does, or only after ``limit``. A speed of 0 is a wall.
    """
    if speed.shape != sources.shape or not speed.min() >= 0:
        raise ValueError("speed must have the sources' shape, and be neither negative nor NaN")
    check_size([side + 2 for side in speed.shape], 20)
    waiting = bordered(speed, 0)
    times = np.full(waiting.shape, np.inf, np.float32)
    seeds = np.flatnonzero(bordered(sources, 0, np.bool_))
    heap = np.zeros(len(seeds) + 2 * speed.ndim * speed.size + 4, np.int64)  # only its top is ever touched
    _march(waiting.ravel(), times.ravel(), seeds, *stencil(times.shape, spacing), float(limit), heap)
    return times[(slice(1, -1),) * speed.ndim]


@kernel_inline
def upwind_arrival(a: float, b: float, c: float, inverse: Vector, slowness: float) -> float:
    """The time at a voxel whose earlier neighbours along the three axes have times ``a``, ``b``, ``c``."""
    u, v, w = inverse[0] ** 2, inverse[1] ** 2, inverse[2] ** 2
    if w == 0.0:
        c = math.inf
    if a > b:
        a, b, u, v = b, a, v, u
    if b > c:
        b, c, v, w = c, b, w, v
    if a > b:
        a, b, u, v = b, a, v, u
    b, c, target = b - a, c - a, slowness * slowness
    if not u * b * b < target:
        return a + math.sqrt(target / u)
    total, linear, square = u + v, v * b, v * b * b
    if u * c * c + v * (c - b) ** 2 < target:
        total, linear, square = total + w, linear + w * c, square + w * c * c
    return a + (linear + math.sqrt(max(linear * linear - total * (square - target), 0.0))) / total


@kernel
def _march(
    speed: Floats,
    times: Floats,
    seeds: Ints,
    offsets: tuple[int, int, int],
    inverse: Vector,
    limit: float,
    heap: Ints,
) -> None:
    """The heap holds a time's bits above a voxel's index, which sort as the time does. A voxel may
    be in it several times; its speed is set to 0 when it first comes out."""
    count = len(seeds)
    for n in range(count):
        heap[n] = seeds[n]
    while count:
        top, count = heap[0], count - 1
        moved, hole = heap[count], 0
        while 2 * hole + 1 < count:  # sink the hole without branching on the times, then refill it
            child = 2 * hole + 1
            child += heap[np.uint64(child + 1)] < heap[np.uint64(child)]
            heap[np.uint64(hole)], hole = heap[np.uint64(child)], child
        _rise(heap, hole, moved)
        voxel, time = top & 0xFFFFFFFF, np.int32(top >> 32).view(np.float32)
        if time > limit:
            return
        if times[np.uint64(voxel)] < math.inf:
            continue
        times[np.uint64(voxel)], speed[np.uint64(voxel)] = time, 0.0
        for way in range(6):
            at = voxel + offsets[way >> 1] * (1 - 2 * (way & 1))
            if speed[np.uint64(at)] > 0.0:
                a = min(times[np.uint64(at - 1)], times[np.uint64(at + 1)])
                b = min(times[np.uint64(at - offsets[1])], times[np.uint64(at + offsets[1])])
                c = min(times[np.uint64(at - offsets[2])], times[np.uint64(at + offsets[2])])
                arrival = np.float32(upwind_arrival(a, b, c, inverse, 1.0 / speed[np.uint64(at)]))
                if arrival < math.inf:
                    _rise(heap, count, np.int64(arrival.view(np.int32)) << 32 | at)
                    count += 1


@kernel_inline
def _rise(heap: Ints, hole: int, entry: int) -> None:
    while hole and heap[np.uint64((hole - 1) >> 1)] > entry:
        heap[np.uint64(hole)], hole = heap[np.uint64((hole - 1) >> 1)], (hole - 1) >> 1
    heap[np.uint64(hole)] = entry


def minimal_path(times: Floats, end: ArrayLike, spacing: ArrayLike = 1.0) -> Floats:
    """Indices, x first, along the quickest way from the sources of a `travel_time` to the voxel ``end``."""
    padded = bordered(times, np.inf)
    place = np.rint(np.asarray(end, np.float64))[::-1] + 1
    if not ((place >= 1) & (place <= times.shape)).all() or not np.isfinite(padded[tuple(place.astype(int))]):
        raise ValueError("the front never reached that voxel")
    sides, axes = (
        np.broadcast_to(np.asarray(spacing, np.float64), times.ndim)[::-1],
        np.eye(times.ndim, dtype=int),
    )
    path, voxel = [place], place.astype(int)
    while (time := padded[tuple(voxel)]) > 0:
        behind, ahead = padded[tuple((voxel - axes).T)], padded[tuple((voxel + axes).T)]
        fall = np.maximum(time - np.minimum(behind, ahead), 0) * np.where(ahead < behind, 1, -1) / sides**2
        if not fall.any():
            raise ValueError("the times are too close to tell apart: narrow the range of speeds")
        # Go straight down this voxel's slope to its first face. The voxel behind that face is earlier.
        to_face = np.divide(
            voxel + np.sign(fall) / 2 - place, fall, out=np.full(len(fall), np.inf), where=fall != 0
        )
        place = place + to_face.min() * fall
        voxel = voxel + axes[to_face.argmin()] * int(np.sign(fall[to_face.argmin()]))
        path.append(place)
    return np.asarray(np.array([voxel, *path[::-1]])[:, ::-1] - 1.0)
