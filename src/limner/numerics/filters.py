"""Separable filters, threaded, with the border repeated outward."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from limner.core.arrays import Array, Floats, Ints
from limner.core.jit import kernel, kernel_inline
from limner.core.threads import in_chunks, thread_count

_DIFFERENCES = ([1.0], [-0.5, 0.0, 0.5], [1.0, -2.0, 1.0])
_BATCH = 1 << 16  # voxels


def gaussian_taps(sigma: float) -> Floats:
    """A Gaussian of ``sigma`` voxels. A narrow one gets three taps with exactly that variance."""
    if sigma == 0:
        return np.ones(1)
    if sigma**2 <= 0.5:
        return np.array([sigma**2 / 2, 1 - sigma**2, sigma**2 / 2])
    reach = int(3.5 * sigma + 0.5)
    taps = np.exp(-0.5 * (np.arange(-reach, reach + 1) / sigma) ** 2)
    return np.asarray(taps / taps.sum())


def gaussian(array: Array, sigma: ArrayLike, spacing: ArrayLike = 1.0) -> Floats:
    """Blur by ``sigma`` mm, into float32. ``sigma`` and ``spacing`` are numbers, or one an axis, x first."""
    sigmas = np.broadcast_to(np.asarray(sigma) / np.asarray(spacing), array.ndim)
    return correlate(array, [gaussian_taps(float(value)) for value in sigmas])


def gaussian_derivative(
    array: Array, sigma: float, orders: Sequence[int], spacing: ArrayLike = 1.0
) -> Floats:
    """The derivative, per mm, of the blurred array: of order 0, 1 or 2 along each axis, x first."""
    sides = np.broadcast_to(np.asarray(spacing), array.ndim)
    pairs = zip(orders, sides, strict=True)
    return correlate(
        array, [np.convolve(gaussian_taps(sigma / side), _DIFFERENCES[n]) / side**n for n, side in pairs]
    )


def correlate(array: Array, taps: Sequence[Floats]) -> Floats:
    """Correlate a 2D or 3D array of any real type with odd-length ``taps`` for each axis, x first."""
    across, down, through = (np.asarray(t, np.float32) for t in (*taps, np.ones(1))[:3])
    volume = array.reshape(-1, *array.shape[-2:])
    result = np.empty(volume.shape, np.float32)
    depth, height, width = volume.shape
    reach, most, pitch = len(through) // 2, max(_BATCH // (height * width), 1), width + len(across) - 1

    def filter_slab(start: int, stop: int) -> None:
        # Slices pass through a ring that stays in the processor's cache, converted a few at a time.
        ring = np.empty(len(through) * height * width, np.float32)
        scratch = np.empty((2, (height + len(down)) * pitch), np.float32)
        starts = np.empty(max(len(across), len(down), len(through)), np.int64)
        for first in range(start - reach, stop + reach, most):
            last = min(first + most, stop + reach)
            low, high = min(max(first, 0), depth - 1), min(max(last, 1), depth)
            planes = np.require(volume[low:high], np.float32, ["C", "W", "A", "E"])
            span = (low, first, last, start)
            _filter_planes(
                planes, span, (across, down, through), scratch, starts, ring, result.reshape(depth, -1)
            )

    in_chunks(filter_slab, depth, max(-(-depth // thread_count()), 2 * most))
    return result.reshape(array.shape)


@kernel
def _weighted_sum(source: Floats, starts: Ints, taps: Floats, result: Floats) -> None:
    """Over whole planes as one long row, since short rows would not fill the processor's vectors."""
    for low in range(0, len(result), 2048):
        total = result[low : low + 2048]
        values, weight = source[starts[0] + low :], taps[0]
        for x in range(len(total)):
            total[x] = weight * values[x]
        for tap in range(1, len(taps), 2):
            a, b = source[starts[tap] + low :], source[starts[tap + 1] + low :]
            first, second = taps[tap], taps[tap + 1]
            for x in range(len(total)):
                total[x] = total[x] + first * a[x] + second * b[x]


@kernel_inline
def _copy(source: Floats, target: Floats) -> None:
    for x in range(len(target)):
        target[x] = source[x]


@kernel
def _filter_plane(
    plane: Floats, across: Floats, down: Floats, scratch: Floats, starts: Ints, result: Floats
) -> None:
    height, width = plane.shape
    pad, pitch = len(across) // 2, width + len(across) - 1
    padded, between = scratch[0], scratch[1]
    for y in range(height + len(down) - 1):
        source, row = plane[min(max(y - len(down) // 2, 0), height - 1)], padded[y * pitch :]
        _copy(source, row[pad : pad + width])
        for x in range(pad):
            row[x], row[pad + width + x] = source[0], source[width - 1]
    for tap in range(len(down)):
        starts[tap] = tap * pitch
    _weighted_sum(padded, starts, down, between[: height * pitch])
    for tap in range(len(across)):
        starts[tap] = tap
    _weighted_sum(between, starts, across, padded[: height * pitch - 2 * pad])
    for y in range(height):
        _copy(padded[y * pitch :], result[y * width : (y + 1) * width])


@kernel
def _filter_planes(
    planes: Floats,
    span: tuple[int, int, int, int],
    taps: tuple[Floats, Floats, Floats],
    scratch: Floats,
    starts: Ints,
    ring: Floats,
    result: Floats,
) -> None:
    """Feed slices ``first`` to ``last`` to the ring. ``planes`` begin at ``low``, the slab at ``start``."""
    (low, first, last, start), count, size = span, len(taps[2]), result.shape[1]
    for z in range(first, last):
        plane = planes[min(max(z - low, 0), len(planes) - 1)]
        _filter_plane(plane, taps[0], taps[1], scratch, starts, ring[z % count * size :])
        if z >= start + count // 2:
            for tap in range(count):
                starts[tap] = (z + 1 + tap) % count * size
            _weighted_sum(ring, starts, taps[2], result[z - count // 2])
