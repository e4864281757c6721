"""Read images and labels at places that are given for every voxel, as x-first indices ``[axis, ...]``."""

import numpy as np

from limner.core.arrays import Array, Floats, Ints
from limner.core.jit import kernel
from limner.core.threads import in_chunks
from limner.numerics.sampling import as_volume, cell, interpolate, is_inside

_CHUNK = 1 << 15


def warped(array: Array, indices: Floats, outside: float | None = None) -> Floats:
    """Trilinear values, as float32. Beyond the border they are ``outside``, or the border's."""
    volume, rows, result = as_volume(array), _rows(indices), np.empty(indices[0].size, np.float32)
    clamp, fill = outside is None, float(outside or 0)
    in_chunks(lambda start, stop: _warp(volume, rows, clamp, fill, result, start, stop), len(result), _CHUNK)
    return result.reshape(indices.shape[1:])


def as_label_volume(array: Ints) -> Ints:
    """Labels in one of the two layouts that `warped_labels` is compiled for."""
    kind = np.uint8 if array.dtype == np.uint8 else np.int64
    return np.require(array.reshape(-1, *array.shape[-2:]), kind, ["C", "W"])


def warped_labels(volume: Ints, indices: Floats) -> Ints:
    """Of an `as_label_volume`, the label with the most trilinear weight. 0 beyond the border."""
    rows, result = _rows(indices), np.zeros(indices[0].size, volume.dtype)

    def some(start: int, stop: int) -> None:
        _warp_labels(volume, rows, np.empty(8, volume.dtype), np.empty(8), result, start, stop)

    in_chunks(some, len(result), _CHUNK)
    return result.reshape(indices.shape[1:])


def _rows(indices: Floats) -> Floats:
    if len(indices) == 3:
        return np.require(indices.reshape(3, -1), np.float32, ["C", "W"])
    rows = np.zeros((3, *indices.shape[1:]), np.float32)
    rows[:2] = indices
    return rows.reshape(3, -1)


@kernel
def _warp(
    volume: Floats, rows: Floats, clamp: bool, fill: float, result: Floats, start: int, stop: int
) -> None:
    for n in range(start, stop):
        index = (float(rows[0, n]), float(rows[1, n]), float(rows[2, n]))
        result[n] = interpolate(volume, index) if clamp or is_inside(volume, index) else fill


@kernel
def _warp_labels(
    volume: Ints, rows: Floats, labels: Ints, weights: Floats, result: Ints, start: int, stop: int
) -> None:
    for n in range(start, stop):
        index = (float(rows[0, n]), float(rows[1, n]), float(rows[2, n]))
        if is_inside(volume, index):
            x0, x1, fx = cell(index[0], volume.shape[2])
            y0, y1, fy = cell(index[1], volume.shape[1])
            z0, z1, fz = cell(index[2], volume.shape[0])
            mixed = False
            for corner in range(8):
                labels[corner] = volume[
                    z1 if corner & 4 else z0, y1 if corner & 2 else y0, x1 if corner & 1 else x0
                ]
                mixed |= labels[corner] != labels[0]
            result[n], most = labels[0], 0.0
            for corner in range(8 if mixed else 0):
                weights[corner] = (
                    (fz if corner & 4 else 1 - fz)
                    * (fy if corner & 2 else 1 - fy)
                    * (fx if corner & 1 else 1 - fx)
                )
                total = 0.0
                for other in range(corner + 1):
                    total += weights[other] if labels[other] == labels[corner] else 0.0
                if total > most:
                    result[n], most = labels[corner], total
