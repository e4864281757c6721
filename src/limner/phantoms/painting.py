"""Paint shapes into a volume, with partial volume at their edges."""

import math

import numpy as np

from limner.core.arrays import Array, Floats
from limner.core.grid import Grid
from limner.core.jit import kernel
from limner.core.threads import in_chunks
from limner.numerics.sampling import Lattice, point_at, span
from limner.numerics.vectors import along, dot, load, nearest_on_segment

_FULL = 2**27 - 1  # one bit for each of a voxel's 3 x 3 x 3 samples
_CENTRE_BIT = 1 << 13


def paint_ellipsoid(volume: Floats, grid: Grid, centre: Floats, semi_axes: Floats, value: float) -> None:
    """``semi_axes`` holds the three of them as rows."""
    extent = np.linalg.norm(semi_axes, axis=0)
    window = grid.window([centre - extent, centre + extent], 1.0)
    to_ball = np.linalg.inv(semi_axes.T)
    z0, y0, x0 = (part.start for part in window)
    start = to_ball @ (grid.to_world([x0, y0, z0]) - centre)
    steps = np.ascontiguousarray((to_ball @ grid.axes).T)
    sharpness = np.linalg.norm(semi_axes, axis=1).mean() / grid.spacing.mean()
    block = volume[window]
    in_chunks(
        lambda a, b: _ellipsoid(block[a:b], start + a * steps[2], steps, sharpness, float(value)),
        len(block),
        16,
    )


@kernel
def _ellipsoid(block: Floats, start: Floats, steps: Floats, sharpness: float, value: float) -> None:
    for z in range(block.shape[0]):
        for y in range(block.shape[1]):
            row = along(along(load(start, 0), load(steps[2], 0), float(z)), load(steps[1], 0), float(y))
            for x in range(block.shape[2]):
                place = along(row, load(steps[0], 0), float(x))
                cover = min(0.5 + 0.5 * sharpness * (1.0 - dot(place, place)), 1.0)
                if cover > 0.0:
                    block[z, y, x] += cover * (value - block[z, y, x])


def tube_samples(grid: Grid, points: Floats, radii: Floats) -> tuple[tuple[slice, ...], Array]:
    """A window around a tube with rounded ends, and which of each voxel's 27 samples lie inside it."""
    window = grid.window(points, float(radii.max() + grid.spacing.max()))
    part = grid.cropped(window)
    bits = np.zeros(part.shape, np.int32)
    _tube(bits, Lattice.of(part), np.ascontiguousarray(points), np.ascontiguousarray(radii, np.float64))
    return window, bits


def paint_tube(volume: Floats, grid: Grid, points: Floats, radii: Floats, value: float) -> None:
    window, bits = tube_samples(grid, points, radii)
    touched = np.unravel_index(np.flatnonzero(bits != 0), bits.shape)
    block = volume[window]
    block[touched] += np.bitwise_count(bits[touched]) / 27 * (value - block[touched])


def mark_tube(mask: Array, grid: Grid, points: Floats, radii: Floats, value: int) -> None:
    """Set the voxels whose centres lie in the tube."""
    window, bits = tube_samples(grid, points, radii)
    mask[window][bits & _CENTRE_BIT != 0] = value


@kernel
def _tube(bits: Array, lattice: Lattice, points: Floats, radii: Floats) -> None:
    edges = lattice.edges
    slack = math.sqrt(dot(edges[0], edges[0]) + dot(edges[1], edges[1]) + dot(edges[2], edges[2])) / 3
    for n in range(len(points) - 1):
        a, b = load(points[n], 0), load(points[n + 1], 0)
        widest, narrowest = max(radii[n], radii[n + 1]), min(radii[n], radii[n + 1])
        for z in range(*span(lattice, 2, a, b, widest + slack, bits.shape[0])):
            for y in range(*span(lattice, 1, a, b, widest + slack, bits.shape[1])):
                for x in range(*span(lattice, 0, a, b, widest + slack, bits.shape[2])):
                    offset = nearest_on_segment(point_at(lattice, x + 0.0, y + 0.0, z + 0.0), a, b)[1]
                    distance = math.sqrt(dot(offset, offset))
                    if distance < narrowest - slack:
                        bits[z, y, x] = _FULL
                    if distance > widest + slack or bits[z, y, x] == _FULL:
                        continue
                    for k in range(27):
                        place = point_at(
                            lattice, x + (k % 3 - 1) / 3, y + (k // 3 % 3 - 1) / 3, z + (k // 9 - 1) / 3
                        )
                        share, offset = nearest_on_segment(place, a, b)
                        if dot(offset, offset) < (radii[n] + share * (radii[n + 1] - radii[n])) ** 2:
                            bits[z, y, x] |= 1 << k
