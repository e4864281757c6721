"""Carry intensities from one grid to another through patient space."""

import numpy as np
from numpy.typing import ArrayLike

from limner.core.arrays import Array, Floats, Ints
from limner.core.grid import Grid
from limner.core.jit import kernel
from limner.core.limits import check_size
from limner.core.threads import in_chunks
from limner.numerics.sampling import Lattice, as_volume, cell, interpolate, point_at
from limner.numerics.vectors import as_vector


def upright(points: Floats, spacing: ArrayLike, margin: ArrayLike = 0.0) -> Grid:
    """A grid along the patient's axes, centred on the box that holds ``points`` and a ``margin`` in mm."""
    low, high = points.min(axis=0), points.max(axis=0)
    size = np.ceil((high - low + 2 * np.asarray(margin)) / spacing - 1e-6).astype(int) + 1
    check_size(size, 64)
    return Grid.regular(tuple(size[::-1]), spacing, (low + high - (size - 1) * np.asarray(spacing)) / 2)


def coarsened(grid: Grid, side: ArrayLike) -> Grid:
    """``grid`` with whole blocks of voxels merged, into voxels of about ``side`` mm and no more."""
    factors = np.floor(np.asarray(side) / grid.spacing + 0.25).clip(1)
    size = np.ceil(grid.size / factors).astype(int)
    return Grid.regular(
        tuple(size[::-1]), grid.spacing * factors, grid.to_world((factors - 1) / 2), grid.direction
    )


def resampled(array: Array, grid: Grid, target: Grid, outside: float | None = None) -> Floats:
    """``array`` on ``target``, as float32. Beyond the border it is ``outside``, or the border's value.

    Values are trilinear, and averaged over several places in a voxel that is larger than the source's.
    """
    if grid.matches(target):
        return np.array(array, np.float32)
    if outside is not None:
        array = np.pad(array, 1, constant_values=outside)
        grid = grid.cropped(tuple(slice(-1, n + 1) for n in grid.shape))
    if grid.ndim != target.ndim:
        return transformed(array, grid.as_volume().inverse @ target.as_volume().affine, target.shape)
    return transformed(array, grid.inverse @ target.affine, target.shape)


def transformed(array: Array, matrix: Floats, shape: tuple[int, ...]) -> Floats:
    """`resampled`, by the homogeneous ``matrix`` from an index of the result to one of ``array``."""
    steps = matrix
    if len(matrix) == 3:
        steps = np.eye(4)
        steps[:2, :2], steps[:2, 3] = matrix[:2, :2], matrix[:2, 2]
    counts = np.ceil(np.abs(steps[:3, :3]).max(axis=0) / 2.1).clip(1, 4).astype(int)  # each place blends two
    counts[array.ndim :] = 1
    places = ((np.indices(counts).reshape(3, -1).T + 0.5) / counts - 0.5) @ steps[:3, :3].T
    x, y, z = map(as_vector, steps[:3, :3].T)
    lattice, volume = Lattice(as_vector(steps[:3, 3]), (x, y, z), (x, y, z)), as_volume(array)
    result = as_volume(np.empty(shape, np.float32))
    rows = result.shape[0] * result.shape[1]

    def some(start: int, stop: int) -> None:
        if steps[1:3, 0].any() or steps[0, 1:3].any():
            _resample(volume, lattice, places, result, start, stop)
        else:
            scratch = np.empty(volume.shape[2] + 1, np.float32)
            _resample_rows(
                volume, lattice, places[: counts[1] * counts[2]], lefts, shares, scratch, result, start, stop
            )

    across = (steps[0, 3] + places[:: counts[1] * counts[2], :1] + steps[0, 0] * np.arange(shape[-1])).clip(
        0, volume.shape[2] - 1
    )
    lefts, shares = across.astype(np.uint32), (across % 1).astype(np.float32)
    in_chunks(some, rows, 512)
    return result.reshape(shape)


@kernel
def _resample(
    volume: Floats, lattice: Lattice, places: Floats, result: Floats, start: int, stop: int
) -> None:
    for row in range(start, stop):
        z, y = divmod(row, result.shape[1])
        for x in range(result.shape[2]):
            at, total = point_at(lattice, float(x), float(y), float(z)), 0.0
            for n in range(len(places)):
                total += interpolate(
                    volume, (at[0] + places[n, 0], at[1] + places[n, 1], at[2] + places[n, 2])
                )
            result[z, y, x] = total / len(places)


@kernel
def _resample_rows(
    volume: Floats,
    lattice: Lattice,
    places: Floats,
    lefts: Ints,
    shares: Floats,
    blend: Floats,
    result: Floats,
    start: int,
    stop: int,
) -> None:
    """Where rows map to rows, whole rows are blended first, and that is several times faster."""
    ends = int(lefts[0, 0]), int(lefts[-1, -1])
    low, high = min(ends), min(max(ends) + 2, volume.shape[2])
    weight, part = 1 / (len(places) * len(lefts)), blend[low:high]
    for row in range(start, stop):
        z, y = divmod(row, result.shape[1])
        at, out = point_at(lattice, 0.0, float(y), float(z)), result[z, y]
        for x in range(low, high + 1):
            blend[x] = 0
        for n in range(len(places)):
            y0, y1, fy = cell(at[1] + places[n, 1], volume.shape[1])
            z0, z1, fz = cell(at[2] + places[n, 2], volume.shape[0])
            for plane, share in ((z0, weight * (1 - fz)), (z1, weight * fz)):
                if share > 0:
                    upper, lower = volume[plane, y0, low:high], volume[plane, y1, low:high]
                    for x in range(len(part)):
                        part[x] += np.float32(share) * (upper[x] + np.float32(fy) * (lower[x] - upper[x]))
        for x in range(len(out)):
            out[x] = 0
        for n in range(len(lefts)):
            for x in range(len(out)):
                left = blend[lefts[n, x]]
                out[x] += left + shares[n, x] * (blend[lefts[n, x] + np.uint32(1)] - left)
