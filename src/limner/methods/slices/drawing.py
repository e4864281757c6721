"""Work out which slices of a label file were drawn."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from limner.core.arrays import Array, Bools, Floats, Ints
from limner.core.errors import InputError, notices
from limner.core.grid import Grid
from limner.core.image import Labels

MAX_LABELS = 255
AXES = "zyx"


@dataclass(frozen=True, eq=False)
class Drawing:
    """One label: its voxels, and for each array axis the slices on which it is known, even as absent."""

    mask: Bools
    grid: Grid
    planes: dict[int, Ints]

    def cropped(self, window: tuple[slice, ...]) -> Drawing:
        """The part in ``window``, which may reach past this one's edges."""
        mask = np.zeros([part.stop - part.start for part in window], bool)
        mine = tuple(
            slice(max(part.start, 0), min(part.stop, size))
            for part, size in zip(window, self.mask.shape, strict=True)
        )
        mask[shifted(mine, [-part.start for part in window])] = self.mask[mine]
        planes = {axis: found - window[axis].start for axis, found in self.planes.items()}
        planes = {axis: found[(found >= 0) & (found < mask.shape[axis])] for axis, found in planes.items()}
        return Drawing(mask, self.grid.cropped(window), planes)

    def same_as(self, other: Drawing) -> bool:
        return (
            self.grid.matches(other.grid)
            and np.array_equal(self.mask, other.mask)
            and self.planes.keys() == other.planes.keys()
            and all(np.array_equal(keys, other.planes[axis]) for axis, keys in self.planes.items())
        )

    def window_of(self, grid: Grid, window: tuple[slice, ...]) -> tuple[slice, ...]:
        """A ``window`` of the whole ``grid`` from which this drawing was cut, in this drawing's indices."""
        start = np.rint(grid.to_index(self.grid.origin)[::-1]).astype(int)
        return shifted(window, (-start).tolist())

    def span(self) -> tuple[slice, ...]:
        """From the first drawn slice to the last; everything, if slices cross."""
        window = [slice(0, size) for size in self.mask.shape]
        if len(self.planes) == 1:
            window[self.axis] = slice(int(self.planes[self.axis][0]), int(self.planes[self.axis][-1]) + 1)
        return tuple(window)

    @property
    def axis(self) -> int:
        """The axis with the most drawn slices."""
        return max(self.planes, key=lambda axis: len(self.planes[axis]))

    @cached_property
    def remoteness(self) -> Floats:
        """How far, in mm, each voxel is from being drawn. It broadcasts to the mask's shape."""
        nearest = np.full((1, 1, 1), np.inf, np.float32)
        for axis, found in self.planes.items():
            profile = remoteness(found, self.mask.shape[axis]) * self.grid.spacing[2 - axis]
            nearest = np.minimum(nearest, along(profile, axis), dtype=np.float32)
        return nearest


def remoteness(keys: Ints, count: int) -> Floats:
    """For each of ``count`` slices, ab / (a + b), where a and b are the steps to the keys on either side.

    A Brownian bridge's variance has that form.
    """
    at, ends = np.arange(count), np.r_[-np.inf, keys, np.inf]
    after = np.searchsorted(ends, at)
    with np.errstate(divide="ignore"):
        return np.asarray(1 / (1 / (at - ends[after - 1]) + 1 / (ends[after] - at)))


def array_axis_named(name: str) -> int:
    if name not in tuple(AXES):
        raise InputError(f"there is no axis {name!r}: choose from x, y and z")
    return AXES.index(name)


def along(profile: Array, axis: int) -> Array:
    """One value a slice, shaped to broadcast over a volume."""
    return profile.reshape([-1 if other == axis else 1 for other in range(3)])


def occupied(mask: Bools, axis: int) -> Ints:
    return np.flatnonzero(mask.any(axis=_others(axis)))


def only_slices(mask: Bools, axis: int, keys: Ints) -> Bools:
    return np.asarray(mask & along(np.isin(np.arange(mask.shape[axis]), keys), axis))


def evenly_drawn(mask: Bools, axis: int, count: int = 5) -> Bools:
    """What would be drawn of ``mask`` on evenly spaced slices, its first and last among them."""
    span = occupied(mask, axis)
    return only_slices(mask, axis, np.rint(np.linspace(span[0], span[-1], count)).astype(int))


def shifted(window: tuple[slice, ...], by: list[int]) -> tuple[slice, ...]:
    return tuple(slice(part.start + step, part.stop + step) for part, step in zip(window, by, strict=True))


def find_drawings(labels: Labels, axis: str | None = None) -> dict[int, Drawing]:
    """Each label that was drawn on separate slices. Labels that are already solid are left out."""
    if labels.grid.ndim != 3:
        raise InputError("the labels are one 2D picture: draw on slices of a volume")
    window = labels.bounds()
    part = labels.cropped(window)
    values = part.values()
    if not 0 < len(values) <= MAX_LABELS:
        raise InputError(
            f"{len(values)} labels are drawn: there must be 1 to {MAX_LABELS}"
            + ("; is this the scan, and not its labels?" if values else "")
        )
    planes, boxes = {}, {}
    for value in values:
        mask = part.mask(value)
        boxes[value] = box = Labels(mask.view(np.uint8), part.grid).bounds()
        found = {(a := array_axis_named(axis)): occupied(mask[box], a)} if axis else _planes(mask[box])
        if axis and np.ptp(found[a]) + 1 == len(found[a]) and a not in (seen := _planes(mask[box])) and seen:
            raise InputError(
                f"label {value} is drawn on slices along {AXES[next(iter(seen))]}, and has no gaps along "
                f"{axis}: leave out --axis"
            )
        if found:
            planes[value] = {a: indices + box[a].start for a, indices in found.items()}
    drawings = {}
    for value, found in planes.items():
        spans = list(boxes[value])
        if len(found) == 1:
            (a,) = found
            found = {
                a: _with_absences(value, {v: p[a] for v, p in planes.items() if a in p}, window[a].start)
            }
            spans[a] = slice(int(found[a][0]), int(found[a][-1]) + 1)
        cut = tuple(spans)
        drawings[value] = Drawing(
            part.cropped(cut).mask(value),
            part.grid.cropped(cut),
            {a: at - cut[a].start for a, at in found.items()},
        )
    return drawings


def _others(axis: int) -> tuple[int, ...]:
    return tuple(other for other in range(3) if other != axis)


def _planes(mask: Bools) -> dict[int, Ints]:
    padded = np.pad(mask, 1)
    faces, sheets, sliced = [], {}, []
    for axis in range(3):
        stack = np.moveaxis(padded, axis, 0)[:, 1:-1, 1:-1]
        tops = stack[1:-1] & ~stack[2:]
        thin = tops & ~stack[:-2]
        counts, thin_counts = (np.count_nonzero(each, axis=(1, 2)) for each in (stack[1:-1], thin))
        faces.append(float(np.count_nonzero(tops)))
        mostly_thin = np.flatnonzero(2 * thin_counts > counts)
        sheets[axis] = np.array([at for at in mostly_thin if _has_patch(thin[at])], int)
        runs = np.diff(np.flatnonzero(np.diff(counts > 0, prepend=False, append=False)))[::2]
        faces[axis] += 0.5 * (len(runs) > 1)  # in a tie, the axis with gaps
        sliced.append(np.median(runs) <= (3 if len(runs) > 1 else 1))
    crossing = {axis: found for axis, found in sheets.items() if len(found)}
    if len(crossing) > 1:
        main, rest = max(crossing, key=lambda axis: len(crossing[axis])), mask.copy()
        for axis in crossing.keys() - {main}:
            np.moveaxis(rest, axis, 0)[crossing[axis]] = False
        return crossing | {main: occupied(rest, main)}
    choices = [axis for axis in range(3) if sliced[axis] or 2 * faces[axis] > 1.3 * sum(faces)]
    best = max(choices, key=lambda axis: faces[axis], default=None)
    return {} if best is None else {best: occupied(mask, best)}


def _has_patch(plane: Bools) -> bool:
    """Whether there is more here than the lines in which other slices cross this one."""
    rows = plane[2:] & plane[1:-1] & plane[:-2]
    return bool((rows[:, 2:] & rows[:, 1:-1] & rows[:, :-2]).any())


def _with_absences(value: int, planes: dict[int, Ints], first: int) -> Ints:
    """A label's slices, and those on which leaving it out says that it is not there.

    That is so on the slices of a label that it is drawn along with. Labels that each have slices of
    their own say nothing about each other.
    """
    own = known = planes[value]
    for other in (keys for label, keys in planes.items() if label != value):
        shared = np.count_nonzero(np.isin(own, other))
        if shared < 0.75 * np.count_nonzero((own >= other[0]) & (own <= other[-1])):
            continue
        after = np.searchsorted(own, other)
        before, behind = own[(after - 1).clip(0)], own[after.clip(max=len(own) - 1)]
        between = (before < other) & (other < behind) & np.isin(before, other) & np.isin(behind, other)
        step = np.diff(own if len(own) > 1 else other).max(initial=0)
        beyond = (before == behind) & (np.abs(other - before) <= 1.5 * step)
        known = np.union1d(known, other[between | beyond])
    low, high = np.searchsorted(known, own[[0, -1]])
    if len(gaps := np.setdiff1d(known[low:high], own)):
        notices.warning(
            "label %d is missing from drawn slice %d, so it breaks off there: draw it if it is there",
            value,
            gaps[0] + first,
        )
    return known[max(low - 1, 0) : high + 2]
