"""Motion between two frames: dense, by local least squares from coarse to fine, or as one shift.

Frames are float32 ``[channel, ...]``. Shifts are in voxels, x first.
"""

import math
from dataclasses import dataclass

import numpy as np

from limner.core.arrays import Array, Floats
from limner.core.jit import kernel
from limner.numerics.filters import gaussian
from limner.numerics.resampling import transformed
from limner.numerics.sampling import as_volume, interpolate
from limner.numerics.warping import warped

#: How strongly a level keeps to the coarser one's answer, as a share of the mean squared gradient.
_DAMPING = 0.05
_PRECISE_REACH = 32  # voxels; a wider search is made on a coarser grid
_SMALLEST = 12  # voxels along an axis that may still be halved


@dataclass(frozen=True, eq=False)
class Flow:
    #: ``[axis, ...]``: the source, read this far from each voxel, looks like the target there.
    shifts: Floats
    #: Local means of xx, xy, yy, xr, yr and rr, and in 3D of xz, yz, zz and zr. Here x, y and z are
    #: the image's slopes, and r the difference between the frames.
    moments: Floats

    def at(self, indices: Floats) -> tuple[Floats, Floats]:
        """At rows of indices: the mean products of slopes ``[point, axis, axis]``, and the squared misfit."""
        values, ndim = np.stack([warped(moment, indices.T) for moment in self.moments], -1), len(self.shifts)
        return values[:, np.array([[0, 1, 6], [1, 2, 7], [6, 7, 8]])[:ndim, :ndim]], values[:, 5]


def dense_flow(
    target: Floats,
    source: Floats,
    spacing: Floats,
    start: Floats,
    *,
    window: float,
    weights: Floats | None = None,
    tolerance: float = math.inf,
    levels: int = 3,
    rounds: int = 1,
) -> Flow:
    """Lucas and Kanade's method, from the shift ``start``, in a Gaussian ``window`` of so many voxels.

    ``weights`` says how much each of the source's voxels counts. Differences beyond ``tolerance``
    count less. The finest level takes ``rounds`` steps, and the coarser ones two.
    """
    ndim, shape = len(spacing), target.shape[1:]
    fine = (spacing < 1.5 * spacing.min()) & (np.array(shape[::-1]) >= _SMALLEST)
    if levels > 1 and fine.any():
        factors = 1.0 + fine
        coarse = dense_flow(
            _halved(target, factors),
            _halved(source, factors),
            spacing * factors,
            start / factors,
            window=window,
            weights=None if weights is None else _halved(weights[None], factors)[0],
            tolerance=tolerance,
            levels=levels - 1,
            rounds=2,
        )
        steps, pairs = np.diag([*(1 / factors), 1]), zip(coarse.shifts, factors.tolist(), strict=True)
        before = np.stack([transformed(shift * factor, steps, shape) for shift, factor in pairs])
    else:
        before = np.zeros((ndim, *shape), np.float32) + np.float32(start).reshape(-1, *[1] * ndim)
    if not rounds:
        return Flow(before, np.empty(0))
    fixed, moving, before = _volumes(target), _volumes(source), _volumes(before)
    counted = as_volume(np.ones((1, 1)) if weights is None else weights)
    shifts, moved, share = before.copy(), np.empty_like(fixed), np.empty(fixed.shape[1:], np.float32)
    for _ in range(rounds):
        moments = np.zeros((4 * ndim - 2, *share.shape), np.float32)
        _move(moving, counted, shifts, fixed, tolerance, moved, share)
        _add_moments(fixed, moved, share, shifts - before, moments)
        moments = _blurred(moments.reshape(-1, *shape), window * spacing.min() / spacing)
        energy = sum(float(moments[n].sum()) for n in (0, 2, 8)[:ndim]) / (float(share.sum()) + 1e-6)
        damping = _DAMPING * energy + 1e-9
        _solve(moments.reshape(len(moments), -1), before.reshape(ndim, -1), shifts.reshape(ndim, -1), damping)
    return Flow(shifts.reshape(ndim, *shape), moments)


def best_shift(
    target: Floats, source: Floats, weights: Array, guess: Floats, reach: float
) -> tuple[Floats, float]:
    """Where, within ``reach`` of ``guess``, the weighted part of ``source`` has gone in ``target``.

    Also returns the mean squared difference there, over that at the guess. Nearer places are preferred.
    """
    from scipy import fft

    weights = weights.astype(np.float32)
    if reach > _PRECISE_REACH:
        twice = np.full(weights.ndim, 2)
        target, source, (weights,) = (_halved(each, twice) for each in (target, source, weights[None]))
        shift, ratio = best_shift(target, source, weights, guess / 2, reach / 2)
        return 2 * shift, ratio
    sizes = [fft.next_fast_len(n + int(reach + np.abs(guess).max()) + 2, True) for n in weights.shape]
    ahead = fft.rfftn(np.stack([np.ones_like(weights), np.square(target).sum(axis=0), *target]), sizes)
    behind = np.stack([weights, np.square(source).sum(axis=0) * weights, *(source * weights)])
    behind = fft.rfftn(behind, sizes).conj()
    squares = ahead[1] * behind[0] + ahead[0] * behind[1] - 2 * (ahead[2:] * behind[2:]).sum(axis=0)
    squares, overlap = fft.irfftn(np.stack([squares, ahead[0] * behind[0]]), sizes)
    offsets = np.meshgrid(*(fft.fftfreq(n, 1 / n) for n in sizes), indexing="ij", sparse=True)[::-1]
    far = sum(np.square((offset - at) / reach) for offset, at in zip(offsets, guess, strict=True))
    costs = squares.clip(0) / overlap.clip(1e-3) + 1e-3
    allowed = (far < 1) & (overlap > 0.3 * weights.sum())
    if not allowed.any():
        return guess, 1.0
    best = np.where(allowed, costs * (1 + far), np.inf).argmin()
    shift = np.array([np.broadcast_to(offset, costs.shape).flat[best] for offset in offsets])
    return shift, float(costs.flat[best] / costs.flat[np.argmin(far)])


def _volumes(channels: Floats) -> Floats:
    return np.ascontiguousarray(channels, np.float32).reshape(len(channels), -1, *channels.shape[-2:])


def _blurred(channels: Floats, sigmas: Floats) -> Floats:
    if len(sigmas) == 2:
        return gaussian(channels, (*sigmas, 0))
    return np.stack([gaussian(channel, sigmas) for channel in channels])


def _halved(channels: Floats, factors: Floats) -> Floats:
    return _blurred(channels, factors - 1.0)[:, *(slice(None, None, int(n)) for n in factors[::-1])]


@kernel
def _move(
    source: Floats,
    weights: Floats,
    shifts: Floats,
    target: Floats,
    tolerance: float,
    moved: Floats,
    share: Floats,
) -> None:
    depth, height, width = share.shape
    for z in range(depth):
        for y in range(height):
            for x in range(width):
                through = shifts[2, z, y, x] if len(shifts) > 2 else 0.0
                index, square = (x + shifts[0, z, y, x], y + shifts[1, z, y, x], z + through), 0.0
                for channel in range(len(source)):
                    moved[channel, z, y, x] = value = interpolate(source[channel], index)
                    square += (value - target[channel, z, y, x]) ** 2
                weight = interpolate(weights, index) if weights.size > 1 else 1.0
                share[z, y, x] = (
                    weight / math.sqrt(1 + square / tolerance**2) if tolerance < math.inf else weight
                )


@kernel
def _add_moments(fixed: Floats, moved: Floats, share: Floats, change: Floats, moments: Floats) -> None:
    """The difference is taken back to where the level began, so that the window smooths the whole change."""
    depth, height, width = share.shape
    quarter = np.float32(0.25)
    for channel in range(len(fixed)):
        a, b = fixed[channel], moved[channel]
        for z in range(depth):
            above, below = max(z - 1, 0), min(z + 1, depth - 1)
            for y in range(1, height - 1):
                for x in range(1, width - 1):
                    gx = quarter * (a[z, y, x + 1] - a[z, y, x - 1] + b[z, y, x + 1] - b[z, y, x - 1])
                    gy = quarter * (a[z, y + 1, x] - a[z, y - 1, x] + b[z, y + 1, x] - b[z, y - 1, x])
                    r = b[z, y, x] - a[z, y, x] - gx * change[0, z, y, x] - gy * change[1, z, y, x]
                    weight = share[z, y, x]
                    if len(change) > 2:
                        gz = quarter * (a[below, y, x] - a[above, y, x] + b[below, y, x] - b[above, y, x])
                        r -= gz * change[2, z, y, x]
                        moments[6, z, y, x] += weight * gx * gz
                        moments[7, z, y, x] += weight * gy * gz
                        moments[8, z, y, x] += weight * gz * gz
                        moments[9, z, y, x] += weight * gz * r
                    moments[0, z, y, x] += weight * gx * gx
                    moments[1, z, y, x] += weight * gx * gy
                    moments[2, z, y, x] += weight * gy * gy
                    moments[3, z, y, x] += weight * gx * r
                    moments[4, z, y, x] += weight * gy * r
                    moments[5, z, y, x] += weight * r * r


@kernel
def _solve(moments: Floats, before: Floats, shifts: Floats, damping: float) -> None:
    """Cramer's rule at each voxel. The mean squared difference becomes what the motion leaves of it."""
    for n in range(moments.shape[1]):
        xx, xy, yy = moments[0, n] + damping, moments[1, n], moments[2, n] + damping
        xr, yr = moments[3, n], moments[4, n]
        xz, yz, zz, zr = 0.0, 0.0, 1.0, 0.0
        if len(shifts) > 2:
            xz, yz, zz, zr = moments[6, n], moments[7, n], moments[8, n] + damping, moments[9, n]
        a, b, c = yy * zz - yz * yz, xz * yz - xy * zz, xy * yz - xz * yy
        d, e, f = xx * zz - xz * xz, xy * xz - xx * yz, xx * yy - xy * xy
        scale = -1 / (xx * a + xy * b + xz * c)
        u, v = scale * (a * xr + b * yr + c * zr), scale * (b * xr + d * yr + e * zr)
        w = scale * (c * xr + e * yr + f * zr)
        shifts[0, n], shifts[1, n] = before[0, n] + u, before[1, n] + v
        if len(shifts) > 2:
            shifts[2, n] = before[2, n] + w
        left = moments[5, n] + u * xr + v * yr + w * zr - damping * (u * u + v * v + w * w)
        moments[5, n] = max(left, 0.0)
