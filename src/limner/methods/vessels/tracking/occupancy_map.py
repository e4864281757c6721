"""Occupancy map of visited voxels, which prevents tracking a vessel twice."""

import math

import numpy as np

from limner.core.arrays import Array, Floats
from limner.core.jit import kernel
from limner.methods.vessels.preprocessing import PreprocessedImage
from limner.methods.vessels.tube_response import CENTRE, RADIUS
from limner.numerics.sampling import index_of, is_inside, point_at, span
from limner.numerics.vectors import Vector, along, dot, load

#: Occupancy codes. `EXCLUDED` voxels belong to another tree, or are outside the image.
FREE, ADJACENT, EXCLUDED, VISITED = range(4)


def create_occupancy_map(image: PreprocessedImage) -> Array:
    return np.zeros(image.volume.shape, np.uint8)


@kernel
def mark_visited(image: PreprocessedImage, occupancy: Array, tubes: Floats, code: int) -> None:
    """Mark the interior of ``tubes`` with ``code`` and, for `VISITED`, a thin shell as `ADJACENT`."""
    step = along(point_at(image.lattice, 1.0, 0.0, 0.0), point_at(image.lattice, 0.0, 0.0, 0.0), -1.0)
    for tube in tubes:
        centre, inner = load(tube, CENTRE), max(tube[RADIUS], 1.2 * image.mean_spacing)
        outer = 1.15 * inner + 1.5 * image.mean_spacing if code == VISITED else inner
        for z in range(*span(image.lattice, 2, centre, centre, outer, occupancy.shape[0])):
            for y in range(*span(image.lattice, 1, centre, centre, outer, occupancy.shape[1])):
                first, row = point_at(image.lattice, 0.0, y + 0.0, z + 0.0), occupancy[z, y]
                offset = along(centre, first, -1.0)
                _fill_chord(row, offset, step, outer, ADJACENT)
                _fill_chord(row, offset, step, inner, code)


@kernel
def _fill_chord(row: Array, offset: Vector, step: Vector, radius: float, code: int) -> None:
    """Raise to ``code`` the voxels within ``radius`` of the point at ``offset`` from the row's origin."""
    middle = dot(offset, step) / dot(step, step)
    squared_half_length = middle * middle + (radius * radius - dot(offset, offset)) / dot(step, step)
    if squared_half_length > 0.0:
        half_chord = math.sqrt(squared_half_length)
        for x in range(
            max(math.floor(middle - half_chord) + 1, 0), min(math.ceil(middle + half_chord), len(row))
        ):
            row[np.uint64(x)] = max(row[np.uint64(x)], np.uint8(code))


@kernel
def get_point_occupancy(image: PreprocessedImage, occupancy: Array, point: Vector) -> int:
    index = index_of(image.lattice, point)
    if not is_inside(occupancy, index):
        return EXCLUDED
    return int(occupancy[int(index[2] + 0.5), int(index[1] + 0.5), int(index[0] + 0.5)])


@kernel
def _read_occupancy(image: PreprocessedImage, occupancy: Array, tubes: Floats, codes: Array) -> None:
    for n in range(len(tubes)):
        codes[n] = get_point_occupancy(image, occupancy, load(tubes[n], CENTRE))


def get_tube_occupancy(image: PreprocessedImage, occupancy: Array, tubes: Floats) -> Array:
    """Return the occupancy code at the centre of each tube."""
    codes = np.empty(len(tubes), np.uint8)
    _read_occupancy(image, occupancy, np.ascontiguousarray(tubes), codes)
    return codes
