"""Closed surfaces: points with triangles in 3D, or with edges in 2D. Cells turn so that normals point out."""

import math

import numpy as np
from scipy import ndimage
from scipy.sparse import coo_array, csr_array

from limner.core.arrays import Bools, Floats, Ints
from limner.core.errors import InputError
from limner.core.grid import Grid
from limner.core.image import Labels
from limner.core.jit import kernel
from limner.core.segments import MAX_SEGMENTS, overlaid, packed
from limner.core.surface import Surface
from limner.numerics.alignment import NO_OVERLAP
from limner.numerics.sampling import in_space


def surface(field: Floats, grid: Grid, beyond: float | None = None) -> tuple[Floats, Ints]:
    """Where ``field``, negative inside, crosses zero. Its value ``beyond`` the border closes it there."""
    from skimage.measure import find_contours, marching_cubes

    padded = np.pad(field, 1, constant_values=beyond or np.abs(field).max())
    if grid.ndim == 3:
        indices, cells = marching_cubes(padded, 0.0, allow_degenerate=False)[:2]
    else:
        loops = [loop[:-1] for loop in find_contours(padded, 0.0)]
        starts = np.cumsum([0, *map(len, loops)])
        indices, cells = (
            np.vstack(loops),
            np.vstack([ring(len(loop)) + start for loop, start in zip(loops, starts, strict=False)]),
        )
    points = grid.to_world(indices[:, ::-1] - 1)
    return points, outward(points, cells.astype(np.int64))


def surface_of(labels: Labels) -> Surface:
    """A smooth, closed shell for each label, which holds the centres of its voxels and of no others."""
    if labels.grid.ndim != 3 or not (values := labels.values()):
        raise InputError("only a volume with labels in it has a surface")
    some = labels.array[len(labels.array) // 2]
    if len(values) > MAX_SEGMENTS or (len(values) > 30 and np.mean(some[1:] != some[:-1]) > 0.5):
        raise InputError(f"these {len(values)} values look like a scan, not labels: outline something first")
    vertices, triangles, owners, count = [], [], [], 0
    for value in values:
        whole = Labels(labels.mask(value).view(np.uint8), labels.grid)
        window = whole.bounds()
        mask = np.pad(whole.array[window], 1) > 0
        field = 0.5 - ndimage.gaussian_filter(mask, 0.8, output=np.float32, mode="constant")
        field = np.where(mask, np.minimum(field, -0.05), np.maximum(field, 0.05))
        padded = labels.grid.cropped(tuple(slice(part.start - 1, part.stop + 1) for part in window))
        points, cells = surface(field, padded)
        vertices.append(points)
        triangles.append(cells + count)
        owners.append(np.full(len(points), value))
        count += len(points)
    return Surface(np.vstack(vertices), np.vstack(triangles), np.concatenate(owners))


def labels_within(shells: Surface, grid: Grid) -> Labels:
    """The voxels whose centres lie inside each label's shell."""
    if grid.ndim != 3 or not grid.contains(shells.vertices).any():
        raise InputError(NO_OVERLAP)
    if not shells.is_closed():
        raise InputError("the surface has holes, so it has no inside: close them")
    parts = shells.parts()
    masks = (
        (n, enclosed(shells.vertices, outward(shells.vertices, cells), grid)) for n, cells in parts.items()
    )
    return overlaid(packed(masks, list(parts)), grid, {})


def ring(count: int) -> Ints:
    return np.column_stack([np.arange(count), (np.arange(count) + 1) % count])


def outward(points: Floats, cells: Ints) -> Ints:
    """``cells``, all turned round if they enclose a negative volume."""
    return cells if np.linalg.det((points - points.mean(axis=0))[cells]).sum() > 0 else cells[:, ::-1].copy()


def normals(points: Floats, cells: Ints) -> Floats:
    edges = points[cells[:, 1:]] - points[cells[:, :1]]
    own = np.cross(edges[:, 0], edges[:, 1]) if points.shape[1] == 3 else edges[:, 0, ::-1] * [1, -1]
    sums = np.column_stack(
        [np.bincount(cells.ravel(), np.repeat(row, cells.shape[1]), len(points)) for row in own.T]
    )
    return np.asarray(sums / (np.linalg.norm(sums, axis=1, keepdims=True) + 1e-300))


def averaging(cells: Ints, count: int) -> csr_array:
    """The matrix that moves each point's value halfway to the mean of its neighbours'."""
    pairs = cells.ravel(), np.roll(cells, 1, axis=1).ravel()
    links = coo_array((np.ones(cells.size), pairs), shape=(count, count))
    links = (links + links.T).tocsr()
    own = coo_array((np.full(count, 0.5), (np.arange(count),) * 2))
    return (links.multiply(0.5 / links.sum(axis=1).clip(1)[:, None]) + own).tocsr()


def enclosed(points: Floats, cells: Ints, grid: Grid) -> Bools:
    """The voxels whose centres the surface winds round."""
    indices = in_space(grid.to_index(points))
    if grid.ndim == 2:  # each edge stands up as a triangle through the picture's plane
        corners = np.stack([indices[cells[:, 0]], indices[cells[:, 1]], indices[cells[:, 1]]], axis=1)
        corners[:, 1, 2], corners[:, 2, 2] = -1, 1
    else:
        corners = indices[cells]
    crossings = np.zeros((*grid.as_volume().shape[:2], grid.shape[-1] + 1), np.int8)
    # A nudge keeps the rays off edges and corners, where they would count twice or not at all.
    _cross(corners + np.array([0, 1.3e-6, 2.9e-6 * (grid.ndim == 3)]), crossings)
    winding = np.cumsum(crossings[..., :-1], axis=-1, dtype=np.int8).reshape(grid.shape)
    return np.asarray(winding > 0 if np.linalg.det(grid.axes) > 0 else winding < 0)


@kernel
def _cross(corners: Floats, crossings: Ints) -> None:
    """Mark where rays along x enter, with 1, and leave, with -1."""
    depth, height, width = crossings.shape
    for n in range(len(corners)):
        a, b, c = corners[n, 0], corners[n, 1], corners[n, 2]
        area = (b[1] - a[1]) * (c[2] - a[2]) - (b[2] - a[2]) * (c[1] - a[1])
        for z in range(
            max(math.ceil(min(a[2], b[2], c[2])), 0), min(math.floor(max(a[2], b[2], c[2])) + 1, depth)
        ):
            for y in range(
                max(math.ceil(min(a[1], b[1], c[1])), 0), min(math.floor(max(a[1], b[1], c[1])) + 1, height)
            ):
                u = ((y - a[1]) * (c[2] - a[2]) - (z - a[2]) * (c[1] - a[1])) / area
                v = ((b[1] - a[1]) * (z - a[2]) - (b[2] - a[2]) * (y - a[1])) / area
                if u >= 0 and v >= 0 and u + v <= 1:
                    x = math.ceil(a[0] + u * (b[0] - a[0]) + v * (c[0] - a[0]))
                    crossings[z, y, min(max(x, 0), width - 1)] += 1 if area < 0 else -1
