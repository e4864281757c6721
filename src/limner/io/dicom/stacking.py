"""Put slices in their true places."""

from collections import Counter

import numpy as np

from limner.core.arrays import Array, Floats
from limner.core.errors import InputError, notices
from limner.core.grid import Grid
from limner.core.image import Image, Sequence
from limner.core.limits import check_size
from limner.io.dicom.pixels import decode
from limner.io.dicom.slices import Slice, frame_time
from limner.io.dicom.tags import value_of

_SAME_PLACE = 0.01  # mm
_SAME_COSINE = 1e-3
# Positions are often rounded to 0.01 mm or worse: below this share of a voxel a stack is regular.
_REGULAR = 0.1


def stack(slices: list[Slice], *, labels: bool) -> Image | Sequence:
    """One image from the slices of a series, or a sequence where they repeat the same positions."""
    slices = largest_stack(slices)
    if slices[0].orientation is None:
        return _unplaced(slices, labels)
    places = by_place(slices, labels)
    frames = len(places[0])
    array = decode([place[frame] for frame in range(frames) for place in places], labels=labels)
    array = array.reshape(frames, len(places), *array.shape[1:])
    array, grid = placed(array, np.array([place[0].position for place in places]), slices[0], labels)
    return Image(array[0], grid) if frames == 1 else Sequence(array, grid, frame_time(places[0]))


def placed(array: Array, positions: Floats, first: Slice, labels: bool) -> tuple[Array, Grid]:
    """Put ``[frame, slice, row, column]``, of slices like ``first`` at rising ``positions``, on a grid."""
    axes, count = first.axes, len(positions)
    offsets = (positions - positions[0]) @ axes.T
    step = offsets[-1, 2] / (count - 1) if count > 1 else first.thickness
    corner: Floats = np.zeros(3)
    tilted = bool((np.abs(offsets[:, :2]) > _REGULAR * np.array(first.spacing)).any())
    uneven = bool((np.abs(offsets[:, 2] - step * np.arange(count)) > _REGULAR * step).any())
    if tilted or uneven:
        array, corner, step = _regularised(array, offsets, first.spacing, labels)
        causes = ["gantry tilt"] * tilted + ["uneven or missing slices"] * uneven
        notices.warning(
            "%s: resampled %d slices to %d upright ones, %.4g mm apart",
            *(" and ".join(causes), count, array.shape[1], step),
        )
    grid = Grid.regular(array.shape[1:4], (*first.spacing, step), positions[0] + corner @ axes, axes.T)
    grid = grid.simplified()
    return array.reshape(len(array), *grid.shape, *array.shape[4:]), grid


def _alike(one: Slice, other: Slice) -> bool:
    if one.shape != other.shape or np.abs(np.subtract(one.spacing, other.spacing)).max() > 1e-3:
        return False
    if one.orientation is None or other.orientation is None:
        return one.orientation is other.orientation
    return bool(np.abs(one.orientation - other.orientation).max() < _SAME_COSINE)


def largest_stack(slices: list[Slice]) -> list[Slice]:
    """The slices that share a size and orientation, without the odd localiser."""
    slices = [part for part in slices if "LOCALIZER" not in value_of(part.file, "ImageType", ())] or slices
    stacks: list[list[Slice]] = []
    for part in slices:
        home = next((members for members in stacks if _alike(members[0], part)), None)
        if home is None:
            stacks.append([part])
        else:
            home.append(part)
    largest = max(stacks, key=len)
    others = len(slices) - len(largest)
    if others >= len(largest) or any(len(members) > 3 for members in stacks if members is not largest):
        raise InputError(
            f"the series mixes {len(stacks)} sizes or orientations: put one stack in a folder of its own"
        )
    if others:
        notices.warning("left out %d image(s) of another size or orientation", others)
    return largest


def _unplaced(slices: list[Slice], labels: bool) -> Image | Sequence:
    slices = sorted(slices, key=lambda part: part.time)
    array, grid = decode(slices, labels=labels), Grid.regular(slices[0].shape, slices[0].spacing)
    return Image(array[0], grid) if len(slices) == 1 else Sequence(array, grid, frame_time(slices))


def by_height(slices: list[Slice]) -> list[list[Slice]]:
    """The slices at each position along their normal."""
    heights = np.array([part.position for part in slices]) @ slices[0].axes[2]
    order = np.argsort(heights, kind="stable")
    groups = np.split(order, np.flatnonzero(np.diff(heights[order]) > _SAME_PLACE) + 1)
    return [[slices[i] for i in group] for group in groups]


def by_place(slices: list[Slice], labels: bool) -> list[list[Slice]]:
    """`by_height`, in time order and equally many at each."""
    places = [sorted(group, key=lambda part: part.time) for group in by_height(slices)]
    usual = Counter(map(len, places)).most_common(1)[0][0]
    for place in places:
        if usual == 1 and len(place) > 1:  # a slice copied under a new UID is harmless
            copies = decode(place, labels=labels)
            if (copies == copies[0]).all():
                del place[1:]
        if len(place) != usual:
            raise InputError(
                f"most positions have {usual} image(s) but one has {len(place)}: "
                "a phase is incomplete or two scans are mixed; put one whole scan in a folder of its own"
            )
    return places


def _regularised(
    array: Array, offsets: Floats, spacing: tuple[float, float], labels: bool
) -> tuple[Array, Floats, float]:
    """Resample ``[frame, slice, row, column]`` onto upright, evenly spaced slices.

    Returns the array, its first voxel's offset from the first slice's, and the slice spacing.
    """
    from scipy import ndimage

    heights = offsets[:, 2]
    # The lower quartile keeps the detail of a finely sliced part, yet ignores one stray gap.
    count = round(heights[-1] / np.quantile(np.diff(heights), 0.25, method="lower")) + 1
    step = float(heights[-1] / (count - 1))
    shifts = offsets[:, :2] / spacing
    low, high = np.floor(shifts.min(axis=0) + _REGULAR), np.ceil(shifts.max(axis=0) - _REGULAR)
    columns, rows = (high - low).astype(int)
    shape = (len(array), count, array.shape[2] + rows, array.shape[3] + columns, *array.shape[4:])
    check_size(shape, 4)
    outside = 0 if labels else array.min()
    padding = [(0, 0), (0, rows), (0, columns)] + [(0, 0)] * (array.ndim - 4)

    def upright(index: int) -> Array:
        plane = np.pad(array[:, index], padding, constant_values=outside)
        shift = [0, *(shifts[index] - low)[::-1]] + [0] * (array.ndim - 4)
        kind, order = (array.dtype, 0) if labels else (np.dtype(np.float32), 1)
        return np.asarray(ndimage.shift(plane, shift, kind, order, mode="grid-constant", cval=outside))

    result = np.empty(shape, array.dtype if labels else np.float32)
    for index, place in enumerate(np.interp(step * np.arange(count), heights, np.arange(len(heights)))):
        below, share = int(place), place % 1
        if labels or min(share, 1 - share) < 1e-3:
            result[:, index] = upright(round(place))
        else:
            result[:, index] = (1 - share) * upright(below) + share * upright(below + 1)
    return result, np.append(low * spacing, 0.0), step
