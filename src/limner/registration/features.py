"""Describe each voxel so that two scans agree, whatever their intensity scales, and compare descriptions."""

import numpy as np

from limner.core.arrays import Floats
from limner.core.jit import kernel
from limner.numerics.filters import gaussian
from limner.numerics.sampling import cell, thinned

#: Contrast under this share of the usual is taken for noise.
_FLAT = 0.3


def equalised(values: Floats) -> Floats:
    """From 0 to 1: partly by rank, and partly in proportion, so that neither air nor bone takes the range."""
    levels = np.unique(np.quantile(thinned(values.ravel(), 1 << 15), np.linspace(0.005, 0.995, 33)))
    if len(levels) < 2:
        levels = np.array([values.min(), max(values.max(), values.min() + 1)])
    steps = np.minimum(np.diff(levels), 3 * np.median(np.diff(levels)))
    knots = np.r_[0, np.cumsum(steps)] / steps.sum()
    scale = np.float32(1023 / np.ptp(levels))
    table = np.interp(levels[0] + np.arange(1024) / scale, levels, knots).astype(np.float32)
    return np.asarray(table[((values - np.float32(levels[0])) * scale).clip(0, 1023).astype(np.int16)])


def described(values: Floats) -> Floats:
    """``[z, y, x, channel]`` for `equalised` values.

    Six channels say how like its neighbours a patch is (MIND: Heinrich and others, 2012). The other two
    are the intensity against its surroundings, and the intensity itself.
    """
    volume = values.reshape(-1, *values.shape[-2:])
    ways = ((0, 0, 1), (0, 1, 0), (1, 0, 0) if values.ndim == 3 else (0, 1, 1))
    padded, sizes = np.pad(volume, 1, mode="edge"), volume.shape
    changes = []
    for way in ways:
        pairs = list(zip(sizes, way, strict=True))
        behind, ahead = (
            padded[*(slice(1 - move + side * move, 1 + n + side * move) for n, move in pairs)]
            for side in (0, 1)
        )
        change = gaussian(np.square(ahead - behind), 0.8)  # one array serves both directions
        changes += [change[*(slice(side * move, n + side * move) for n, move in pairs)] for side in (0, 1)]
    stack = np.stack(changes)
    usual = stack.mean(axis=0)
    stack -= stack.min(axis=0)
    stack /= -(usual + np.float32(_FLAT * usual.mean() + 1e-12))
    detail = volume - gaussian(volume, 2)
    spread = gaussian(np.square(detail), 2)
    detail *= 0.3 / np.sqrt(spread + np.float32(_FLAT * spread.mean() + 1e-12))
    return np.stack([*np.exp(stack, out=stack), detail, np.float32(1.6) * volume], axis=-1)


@kernel
def mismatch(
    fixed: Floats,
    moving: Floats,
    weights: Floats,
    shifts: Floats,
    slopes: Floats,
    first: int,
    last: int,
    every: int,
    turn: int,
) -> float:
    """The weighted squared difference of ``fixed`` and ``moving`` shifted by ``[xyz, z, y, x]`` voxels.

    Its gradient with respect to the shifts goes into ``slopes``. Only rows ``first`` to ``last`` count,
    and in them only one voxel in ``every``, by ``turn``.
    """
    depth, height, width = weights.shape
    total = 0.0
    for row in range(first, last):
        z, y = divmod(row, height)
        for x in range((turn + y + 2 * z) % every, width, every):
            gx = gy = gz = cost = np.float32(0)
            if weights[z, y, x] > 0:
                x0, x1, tx = cell(x + shifts[0, z, y, x], width)
                y0, y1, ty = cell(y + shifts[1, z, y, x], height)
                z0, z1, tz = cell(z + shifts[2, z, y, x], depth)
                fx, fy, fz = np.float32(tx), np.float32(ty), np.float32(tz)
                for c in range(fixed.shape[3]):
                    da, db = (
                        moving[z0, y0, x1, c] - moving[z0, y0, x0, c],
                        moving[z0, y1, x1, c] - moving[z0, y1, x0, c],
                    )
                    dc, dd = (
                        moving[z1, y0, x1, c] - moving[z1, y0, x0, c],
                        moving[z1, y1, x1, c] - moving[z1, y1, x0, c],
                    )
                    a, e = moving[z0, y0, x0, c] + fx * da, moving[z1, y0, x0, c] + fx * dc
                    ab, ef = moving[z0, y1, x0, c] + fx * db - a, moving[z1, y1, x0, c] + fx * dd - e
                    near, along_near = a + fy * ab, da + fy * (db - da)
                    through = e + fy * ef - near
                    error = near + fz * through - fixed[z, y, x, c]
                    cost += error * error
                    gx += error * (along_near + fz * (dc + fy * (dd - dc) - along_near))
                    gy += error * (ab + fz * (ef - ab))
                    gz += error * through
            weight = weights[z, y, x] * every
            slopes[0, z, y, x], slopes[1, z, y, x], slopes[2, z, y, x] = (
                2 * weight * gx,
                2 * weight * gy,
                2 * weight * gz,
            )
            total += weight * cost
    return total
