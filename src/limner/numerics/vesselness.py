"""How much each voxel looks like a bright line, from the Hessian at several scales."""

import math
from collections.abc import Iterable

import numpy as np
from numpy.typing import ArrayLike

from limner.core.arrays import Array, Floats
from limner.core.jit import kernel, kernel_inline
from limner.core.threads import in_chunks
from limner.numerics.filters import gaussian
from limner.numerics.vectors import Vector


def frangi(
    array: Array, scales: Iterable[float], spacing: ArrayLike = 1.0, contrast: float | None = None
) -> Floats:
    """Frangi's measure (1998), from 0 to 1, at its best over ``scales`` in mm. For dark lines, negate.

    Derivatives are multiplied by the scale squared, so equal contrast scores alike at every width.
    ``contrast`` is the Hessian norm that counts as structure: by default half the array's standard deviation.
    """
    strength = 0.5 * float(array[..., ::3].std()) if contrast is None else contrast
    return _best(array, scales, spacing, max(strength, 1e-30))


def sato(array: Array, scales: Iterable[float], spacing: ArrayLike = 1.0) -> Floats:
    """Sato's measure (1998) with alpha 0.25, normalised like `frangi`. It grows with contrast."""
    return _best(array, scales, spacing, 0.0)


def _best(array: Array, scales: Iterable[float], spacing: ArrayLike, contrast: float) -> Floats:
    sides = np.broadcast_to(np.asarray(spacing, np.float64), array.ndim)
    best = np.zeros(array.shape, np.float32).reshape(-1, *array.shape[-2:])
    for scale in scales:
        x, y, z = (*(scale / sides).tolist(), 0.0)[:3]
        _keep_best(gaussian(array, scale, sides).reshape(best.shape), (x, y, z), contrast, best)
    return best.reshape(array.shape)


def _keep_best(volume: Floats, gain: Vector, contrast: float, best: Floats) -> None:
    in_chunks(
        lambda start, stop: _rows(volume, gain, contrast, start, stop, best), len(best) * best.shape[1], 256
    )


@kernel_inline
def _eigenvalues(xx: float, yy: float, zz: float, xy: float, xz: float, yz: float) -> Vector:
    """Of a symmetric 3 x 3 matrix, rising, in closed form."""
    mean = (xx + yy + zz) / 3.0
    xx, yy, zz = xx - mean, yy - mean, zz - mean
    spread = math.sqrt((xx * xx + yy * yy + zz * zz + 2.0 * (xy * xy + xz * xz + yz * yz)) / 6.0)
    determinant = xx * (yy * zz - yz * yz) - xy * (xy * zz - yz * xz) + xz * (xy * yz - yy * xz)
    cosine = math.cos(math.acos(min(max(determinant / (2.0 * spread**3 + 1e-300), -1.0), 1.0)) / 3.0)
    apart = spread * math.sqrt(max(3.0 - 3.0 * cosine * cosine, 0.0))
    return mean - spread * cosine - apart, mean - spread * cosine + apart, mean + 2.0 * spread * cosine


@kernel
def _rows(volume: Floats, gain: Vector, contrast: float, start: int, stop: int, best: Floats) -> None:
    """``contrast`` 0 asks for Sato's measure."""
    depth, height, width = volume.shape
    for row in range(start, stop):
        z, y = row // height, row % height
        below, here, above = volume[max(z - 1, 0)], volume[z], volume[min(z + 1, depth - 1)]
        up, down = max(y - 1, 0), min(y + 1, height - 1)
        for x in range(width):
            left, right, twice = max(x - 1, 0), min(x + 1, width - 1), 2.0 * here[y, x]
            xx = (here[y, left] + here[y, right] - twice) * gain[0] ** 2
            yy = (here[up, x] + here[down, x] - twice) * gain[1] ** 2
            zz = (below[y, x] + above[y, x] - twice) * gain[2] ** 2
            if not xx + yy + zz < 0.0:  # on a bright line the strong curvatures are negative
                continue
            xy = (
                (here[down, right] - here[down, left] - here[up, right] + here[up, left])
                * gain[0]
                * gain[1]
                / 4
            )
            if gain[2] == 0.0:
                apart = math.sqrt(0.25 * (xx - yy) ** 2 + xy * xy)
                strong = middle = 0.5 * (xx + yy) - apart
                weak = 0.5 * (xx + yy) + apart
            else:
                xz = (
                    (above[y, right] - above[y, left] - below[y, right] + below[y, left])
                    * gain[0]
                    * gain[2]
                    / 4
                )
                yz = (above[down, x] - above[up, x] - below[down, x] + below[up, x]) * gain[1] * gain[2] / 4
                strong, middle, weak = _eigenvalues(xx, yy, zz, xy, xz, yz)
            if weak >= -middle or middle >= 0.0:
                continue
            if contrast == 0.0:
                value = (weak - middle if weak < 0.0 else -middle - 0.25 * weak) * math.sqrt(middle / strong)
            else:
                norm = strong * strong + weak * weak + (middle * middle if gain[2] else 0.0)
                value = math.exp(-2.0 * weak * weak / (strong * middle)) * -math.expm1(
                    -0.5 * norm / contrast**2
                )
                if gain[2]:
                    value *= -math.expm1(-2.0 * (middle / strong) ** 2)
            best[z, y, x] = max(best[z, y, x], value)
