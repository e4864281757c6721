"""Move labels from one grid to another through patient space."""

from dataclasses import replace

import numpy as np
from scipy import ndimage

from limner.core.arrays import Array, Floats
from limner.core.errors import InputError
from limner.core.grid import Grid
from limner.core.image import Labels
from limner.core.limits import check_size

NO_OVERLAP = (
    "the two do not overlap in patient space: check that they are of the same scan, "
    "and that neither lost its origin or was saved as RAS in place of LPS"
)


def aligned(labels: Labels, grid: Grid) -> Labels:
    """``labels`` on ``grid``, by nearest neighbour; background where they do not reach."""
    if labels.grid.matches(grid):
        return replace(labels, grid=grid)
    _overlap(labels.grid, grid)
    mapping = labels.grid.inverse @ grid.affine
    matrix, offset = mapping[-2::-1, -2::-1], mapping[-2::-1, -1]  # SciPy counts z first
    array, *beneath = (_pulled(one, matrix, offset, grid.shape) for one in (labels.array, *labels.beneath))
    return Labels(array, grid, labels.segments, tuple(beneath))


def _pulled(array: Array, matrix: Floats, offset: Floats, shape: tuple[int, ...]) -> Array:
    if np.count_nonzero(np.abs(matrix) * shape > 1e-3) > array.ndim:
        return np.asarray(
            ndimage.affine_transform(array, matrix, offset, shape, order=0, mode="grid-constant")
        )
    # The axes are parallel, as after a crop or a flip, so whole rows can be taken at once.
    sources, part, window = np.abs(matrix).argmax(axis=0), array, []
    for axis, source in enumerate(sources):
        indices = np.floor(matrix[source, axis] * np.arange(shape[axis]) + offset[source] + 0.5).astype(int)
        held = np.flatnonzero((indices >= 0) & (indices < array.shape[source]))
        part = part.take(indices[held], source)
        window.append(slice(held[0], held[-1] + 1) if len(held) else slice(0))
    result = np.zeros(shape, array.dtype)
    result[tuple(window)] = part.transpose(sources)
    return result


def covering(grid: Grid, other: Grid) -> Grid:
    """``grid``, extended by whole voxels until it holds all of ``other`` too."""
    low, high = _overlap(other, grid)
    start, stop = np.minimum(np.rint(low), 0), np.maximum(np.rint(high) + 1, grid.size)
    check_size(stop - start, 8)
    return grid.cropped(tuple(slice(int(a), int(b)) for a, b in zip(start[::-1], stop[::-1], strict=True)))


def _overlap(source: Grid, target: Grid) -> tuple[Floats, Floats]:
    """The range of ``target``'s indices that ``source`` spans. Refuses grids that do not meet."""
    if source.ndim != target.ndim:
        raise InputError(f"one is {source.ndim}D and the other {target.ndim}D: give labels of the same scan")
    corners = target.to_index(source.corners())
    low, high = corners.min(axis=0), corners.max(axis=0)
    if (high < -0.5).any() or (low > np.array(target.size) - 0.5).any():
        raise InputError(NO_OVERLAP)
    return low, high
