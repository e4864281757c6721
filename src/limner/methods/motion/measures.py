"""Sizes through time, and what they mean for a ventricle."""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from limner.core.arrays import Bools, Floats, Ints
from limner.core.grid import Grid
from limner.core.image import Labels


@dataclass(frozen=True)
class Beat:
    """Holds if the label is a ventricle's cavity. Volumes are in mm^3, or in cubic pixels."""

    end_diastole: int
    end_systole: int
    end_diastolic_volume: float
    end_systolic_volume: float
    #: From 0 to 1.
    ejection_fraction: float
    method: str
    #: How many beats this is the median of.
    beats: int


@dataclass(frozen=True, eq=False)
class Curve:
    """One label, frame by frame."""

    #: In mm^2, mm^3 or pixels. NaN where the target is lost.
    sizes: Floats
    #: From 0 to 1.
    confidence: Floats
    #: ``drawn``, ``tracked``, ``doubtful``, ``hidden``, ``lost`` or ``interpolated``.
    status: list[str]
    #: None unless the label could be a cavity: it is plump, stays in one place and changes its size.
    beat: Beat | None


def beat_of(
    labels: Ints, value: int, grid: Grid, sizes: Floats, status: list[str], centres: Floats, cycle: bool
) -> Beat | None:
    """The beat of median ejection fraction, among those that were seen at their fullest and emptiest."""
    drawn = np.isin(status, "drawn")
    sure = drawn | np.isin(status, ("tracked", "interpolated" if drawn.sum() > 2 else "tracked"))
    if sure.sum() < max(0.7 * len(sizes), 2) or sizes[sure].min() > 0.97 * sizes[sure].max():
        return None
    if np.linalg.norm(np.ptp(centres[sure], axis=0)) > 0.5 * sizes[sure].max() ** (1 / grid.ndim):
        return None
    fullest, emptiest = (_turns(sign * np.where(sure, sizes, np.nan), drawn, cycle) for sign in (1, -1))
    if not (fullest and emptiest):
        return None
    pairs = [(max((n for n in fullest if n < empty), default=fullest[-cycle]), empty) for empty in emptiest]
    full, empty = sorted(pairs, key=lambda pair: sizes[pair[1]] / sizes[pair[0]])[len(pairs) // 2]
    if grid.ndim == 3:
        volumes, method = [float(sizes[full]), float(sizes[empty])], "voxel count"
    else:
        volumes, method = [disc_volume(labels[n] == value, grid) for n in (full, empty)], "single-plane discs"
    return Beat(full, empty, volumes[0], volumes[1], 1 - volumes[1] / volumes[0], method, len(pairs))


def _turns(values: Floats, drawn: Bools, cycle: bool) -> list[int]:
    """The top of each high stretch, unless the curve was still rising where it ends or went unseen."""
    low, high = np.nanmin(values), np.nanmax(values)
    start = int(np.nanargmin(values)) * cycle
    values, steepest = np.roll(values, -start), np.nanmax(np.abs(np.diff(values)), initial=0)
    padded = np.r_[np.nan, values, values[0] if cycle else np.nan]
    tops = []
    for (part,) in ndimage.find_objects(ndimage.label(~(values < low + 0.4 * (high - low)))[0]):
        if np.nanmax(values[part], initial=low) > low + 0.7 * (high - low):
            top = part.start + int(np.nanargmax(values[part]))
            sides = values[top] - padded[[top, top + 2]]
            frame = (top + start) % len(values)
            if drawn[frame] or not np.isnan(sides).any() or np.nanmax(sides, initial=0) < 0.25 * steepest:
                tops.append(frame)
    return sorted(tops)


def disc_volume(mask: Bools, grid: Grid) -> float:
    """Simpson's method: twenty discs across the longest axis, each as wide as the outline is there."""
    points = grid.to_world(np.argwhere(mask[Labels(mask, grid).bounds()])[:, ::-1])
    points -= points.mean(axis=0)
    axis = np.linalg.eigh(points.T @ points)[1][:, -1]
    along, half = np.sort(points @ axis), np.abs(axis @ grid.axes).max() / 2
    edges, thickness = np.linspace(along[0] - half, along[-1] + half, 21, retstep=True)
    # Each pixel is spread along the axis, so that the discs' widths do not alias with the lattice.
    before = np.searchsorted(along, edges[:, None] + half * np.linspace(-0.9, 0.9, 10)).mean(axis=1)
    return float(np.pi / 4 * np.square(np.diff(before) * grid.voxel_volume).sum() / thickness)
