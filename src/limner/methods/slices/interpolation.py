"""Smooth shapes through drawn outlines, with no image and no model."""

import math
from functools import partial
from itertools import pairwise

import numpy as np
from scipy import ndimage
from scipy.interpolate import PchipInterpolator
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from limner.core.arrays import Bools, Floats, Ints
from limner.core.jit import kernel, kernel_inline
from limner.core.threads import thread_map
from limner.methods.slices.drawing import Drawing
from limner.numerics.distance import signed_distance
from limner.numerics.kriging import kriging
from limner.numerics.sampling import cell

FAR = np.float32(1e4)
_WORTH_THREADS = 5000  # pixels in a slice


def interpolated(drawing: Drawing) -> Floats:
    """A field that is negative inside the shape, and near its surface is about the distance in mm."""
    if len(drawing.planes) > 1:
        from limner.methods.slices.crossing import through_crossing_slices

        return through_crossing_slices(drawing)
    axis = drawing.axis
    keys, sides = drawing.planes[axis], drawing.grid.spacing[::-1]
    outlines, spacing = np.moveaxis(drawing.mask, axis, 0)[keys], np.delete(sides, axis)
    depth = drawing.mask.shape[axis]
    # A thin wall would vanish between slices whose walls miss each other, so holes move on their own.
    filled = np.stack([_without_holes(outline) for outline in outlines])
    field = _field(filled, keys, depth, spacing, sides[axis])
    if (holes := filled & ~outlines).any():
        np.maximum(field, -_field(holes, keys, depth, spacing, sides[axis]), out=field)
    return np.ascontiguousarray(np.moveaxis(field, 0, axis))


def _without_holes(outline: Bools) -> Bools:
    parts = ndimage.label(np.pad(~outline, 1, constant_values=True))[0]
    return np.asarray(parts[1:-1, 1:-1] != parts[0, 0])


def _field(outlines: Bools, keys: Ints, depth: int, spacing: Floats, thickness: float) -> Floats:
    in_plane = np.zeros((3, 3, 3), bool)
    in_plane[1] = True
    parts, count = ndimage.label(outlines, in_plane)
    at = np.nonzero(parts)
    owners = parts[at]
    areas = np.bincount(owners, minlength=count + 1)
    centres = np.column_stack([np.bincount(owners, row, count + 1) for row in at]) / areas.clip(1)[:, None]
    touching, apart = _links(parts, areas, centres[:, 1:] * spacing, np.diff(keys) * thickness, spacing)
    links = np.vstack([touching, apart])
    graph = coo_array((np.ones(len(links)), tuple(links.T)), shape=(count + 1,) * 2)
    strands = np.asarray(connected_components(graph, directed=False)[1])
    field = np.full((depth, *outlines.shape[1:]), FAR)
    numbered = np.where(parts > 0, strands[parts] + 1, 0)
    for number, box in enumerate(ndimage.find_objects(numbered), 1):
        if box:
            _add_strand(field, numbered, [number], box, keys, spacing, capped=True)
    boxes = ndimage.find_objects(parts)
    for pair in apart[np.bincount(strands)[strands[apart[:, 0]]] > 2].tolist():
        # In a fork, one path for the whole strand does not carry each arm.
        spans = zip(*(boxes[part - 1] for part in pair), strict=True)
        box = tuple(slice(min(a.start, b.start), max(a.stop, b.stop)) for a, b in spans)
        _add_strand(field, parts, pair, box, keys, spacing, capped=False)
    return field


def _links(parts: Ints, areas: Ints, centres: Floats, gaps: Floats, spacing: Floats) -> tuple[Ints, Ints]:
    """Pairs of outlines on successive slices that are one thing: those that overlap, and others."""
    both = (parts[:-1] > 0) & (parts[1:] > 0)
    codes = np.unique(parts[:-1][both].astype(np.int64) * len(areas) + parts[1:][both])
    touching = np.column_stack(np.divmod(codes, len(areas)))
    radii = np.sqrt(areas * spacing.prod() / np.pi)
    members = [np.unique(plane[plane > 0]) for plane in parts]
    unlinked = np.array([np.bincount(ends, minlength=len(areas)) == 0 for ends in touching.T])
    apart: set[tuple[int, ...]] = set()
    for (lower, upper), gap in zip(pairwise(members), gaps, strict=True):
        for side, (these, those) in enumerate([(lower, upper), (upper, lower)]):
            free = unlinked[1 - side, those]
            for part in these[unlinked[side, these]] if len(those) else ():
                clear = np.linalg.norm(centres[those] - centres[part], axis=1) - radii[those] - radii[part]
                alike = (areas[those] < 4 * areas[part]) & (4 * areas[those] > areas[part])
                fits = (free | alike) & (clear < np.where(free, 2, 1) * gap) | (len(these) == len(those) == 1)
                if fits.any():
                    partner = those[fits][np.argmin((clear + gap * ~free)[fits])]
                    apart.add(tuple(sorted((int(part), int(partner)))))
    return touching, np.array(sorted(apart), int).reshape(-1, 2)


def _add_strand(
    field: Floats,
    numbered: Ints,
    numbers: list[int],
    box: tuple[slice, ...],
    keys: Ints,
    spacing: Floats,
    *,
    capped: bool,
) -> None:
    """Carry one chain of outlines across its gaps. Where the next slice lacks it, it ends in a dome."""
    margin = 3 + max(part.stop - part.start for part in box[1:]) // 6
    window = tuple(slice(max(part.start - margin, 0), part.stop + margin) for part in box[1:])
    owners, own = numbered[box[0], *window], keys[box[0]]
    outlines = np.logical_or.reduce([owners == number for number in numbers])
    each = partial(thread_map, small=outlines[0].size < _WORTH_THREADS)
    padded = np.pad(outlines, ((0, 0), (1, 1), (1, 1)))
    distances = np.stack(each(lambda outline: signed_distance(outline, spacing[::-1]), padded))
    path = _path(outlines, own)

    def carry(gap: int) -> None:
        near = _well_spaced(own, gap)
        slices = np.arange(own[gap] + 1, own[gap + 1])
        weights = np.ascontiguousarray(_spline_weights(own[near], slices))
        shifts = path[own[near] - own[0]] - path[slices - own[0], None] + 1
        planes, rows = field[own[gap] + 1 : own[gap + 1]], np.empty((2, padded.shape[2]))
        _blend(planes, window[0].start, window[1].start, distances, near, weights, shifts, rows)

    each(carry, np.flatnonzero(np.diff(own) > 1).tolist())
    inner = distances[:, 1:-1, 1:-1]
    field[:, *window][own] = np.minimum(field[:, *window][own], inner)
    for end, beyond in ((0, box[0].start - 1), (-1, box[0].stop)):
        if capped and 0 <= beyond < len(keys):
            gap = keys[beyond] - own[end]
            for step in range(np.sign(gap), gap, np.sign(gap)):
                plane = field[own[end] + step][window]
                np.minimum(plane, inner[end] - inner[end].min() * (2 * step / gap) ** 2, out=plane)


def _path(outlines: Bools, keys: Ints) -> Floats:
    """How far the outlines are slid, on every slice, before they are blended.

    An outline that lies within the next has as likely grown as moved, so it is slid part of the way
    between their centres; one that misses the next is slid all the way.
    """
    centres = np.array([[row.mean() for row in np.nonzero(outline)] for outline in outlines])
    areas = np.count_nonzero(outlines, axis=(1, 2))
    overlap = np.count_nonzero(outlines[1:] & outlines[:-1], axis=(1, 2)) / np.minimum(areas[1:], areas[:-1])
    moves = np.diff(centres, axis=0) * (1 - 0.6 * overlap)[:, None]
    places = np.vstack([np.zeros(2), np.cumsum(moves, axis=0)])
    return PchipInterpolator(keys, places)(np.arange(keys[0], keys[-1] + 1)) if len(keys) > 1 else places


def _well_spaced(keys: Ints, gap: int) -> Ints:
    """The keys at a gap's ends, and two more on each side. The slope between two that are close is noise."""
    near, least = [gap, gap + 1], (keys[gap + 1] - keys[gap]) / 3
    for _ in range(2):
        before, after = (
            np.flatnonzero(keys <= keys[near[0]] - least),
            np.flatnonzero(keys >= keys[near[-1]] + least),
        )
        near = [*before[-1:], *near, *after[:1]]
    return np.array(near)


def _spline_weights(keys: Ints, slices: Ints) -> Floats:
    """Kriging under a long Matern covariance: like a cubic spline that stays curved at its ends."""
    places = np.r_[keys, slices] / (8 * np.diff(keys).max())
    apart = np.abs(places[:, None] - places)
    covariance = (1 + apart + apart**2 / 3) * np.exp(-apart) - 5e-6 * apart + 100
    return kriging(covariance, np.arange(len(keys)))[0][len(keys) :]


@kernel
def _blend(
    planes: Floats,
    top: int,
    left: int,
    distances: Floats,
    keys: Ints,
    weights: Floats,
    shifts: Floats,
    rows: Floats,
) -> None:
    """Lower each plane to the sum of the ``keys``' slid ``distances``, with ``weights[plane, key]``."""
    height, width = distances.shape[1:]
    total, between = rows[0, : width - 2], rows[1]
    for z in range(len(planes)):
        for y in range(height - 2):
            for x in range(len(total)):
                total[x] = 0
            for key in range(len(keys)):
                y0, y1, down = cell(y + shifts[z, key, 0], height)
                above, below = distances[keys[key], y0], distances[keys[key], y1]
                for x in range(width):
                    between[x] = weights[z, key] * (above[x] + down * (below[x] - above[x]))
                _add_slid(between, shifts[z, key, 1], total)
            out = planes[z, top + y, left:]
            for x in range(len(total)):
                out[x] = min(out[x], total[x])


@kernel_inline
def _add_slid(row: Floats, shift: float, total: Floats) -> None:
    """Beyond its ends, ``row`` keeps its last values."""
    whole = math.floor(shift)
    first = min(max(-whole, 0), len(total))
    last = max(min(len(row) - 1 - whole, len(total)), first)
    for x in range(first):
        total[x] += row[0]
    source, middle = row[max(first + whole, 0) :], total[first:last]
    for x in range(len(middle)):
        middle[x] += source[x] + (shift - whole) * (source[x + 1] - source[x])
    for x in range(last, len(total)):
        total[x] += row[-1]
