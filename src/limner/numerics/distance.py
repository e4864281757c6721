"""Exact Euclidean distances, by lower envelopes of parabolas (Felzenszwalb and Huttenlocher, 2012)."""

import math

import numpy as np
from numpy.typing import ArrayLike

from limner.core.arrays import Bools, Floats, Ints
from limner.core.jit import kernel
from limner.core.threads import in_chunks


def distance_to(mask: Bools, spacing: ArrayLike = 1.0) -> Floats:
    """From each voxel's centre to the nearest centre in ``mask``, in mm. ``spacing`` is x first."""
    squared = np.where(mask, np.float32(0), np.float32(np.inf)).ravel()
    for axis, side in enumerate(np.broadcast_to(np.asarray(spacing, np.float64), mask.ndim)[::-1].tolist()):
        _sweep(squared, mask.shape[axis], math.prod(mask.shape[axis + 1 :]), side)
    return np.asarray(np.sqrt(squared, out=squared).reshape(mask.shape))


def signed_distance(mask: Bools, spacing: ArrayLike = 1.0) -> Floats:
    """To the nearest voxel of the other kind, less half the smallest side: negative inside ``mask``."""
    half = np.float32(np.min(np.asarray(spacing)) / 2)
    return np.where(mask, half - distance_to(~mask, spacing), distance_to(mask, spacing) - half)


def _sweep(squared: Floats, length: int, stride: int, side: float) -> None:
    def some(start: int, stop: int) -> None:
        _envelopes(
            squared, length, stride, side, start, stop, np.empty((length, 2)), np.empty(length, np.int64)
        )

    in_chunks(some, len(squared) // length, 2048)


@kernel
def _envelopes(
    squared: Floats, length: int, stride: int, side: float, start: int, stop: int, hull: Floats, tips: Ints
) -> None:
    """``hull`` holds each kept parabola's height, and the place from which it is the lowest."""
    for line in range(start, stop):
        first, count = line // stride * stride * length + line % stride, 0
        for at in range(length):
            height = squared[first + at * stride] / side**2
            if height < math.inf:
                crossing = -math.inf
                while count:
                    tip = tips[count - 1]
                    crossing = (height - hull[count - 1, 0] + at * at - tip * tip) / (2 * (at - tip))
                    if crossing > hull[count - 1, 1]:
                        break
                    count -= 1
                tips[count], hull[count, 0], hull[count, 1] = at, height, crossing
                count += 1
        for at in range(length - 1 if count else -1, -1, -1):
            while hull[count - 1, 1] > at:
                count -= 1
            squared[first + at * stride] = (hull[count - 1, 0] + (at - tips[count - 1]) ** 2) * side**2
