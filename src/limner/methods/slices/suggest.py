"""``limner suggest``: which slices are worth drawing."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from limner.core.arrays import Bools, Floats
from limner.core.errors import InputError
from limner.core.grid import Grid
from limner.core.image import Image, Labels
from limner.core.interop import ImageLike, labels_beside
from limner.methods.slices.drawing import AXES, array_axis_named, occupied, remoteness
from limner.methods.slices.fill import FillResult, fill
from limner.methods.slices.segment import segment_slices
from limner.models.organ import SliceModel
from limner.models.stack import SHAPE, array_axis_of, patient_axis


@dataclass(frozen=True)
class Suggestion:
    label: int
    #: ``x``, ``y`` or ``z``: the index that counts the slices; or ``t``, for frames.
    axis: str
    #: Counted from 0. First slices come in order along the axis; further ones, the most useful first.
    slices: list[int]
    #: For each slice, a point on it near the organ, in LPS mm. Frames have none.
    points: list[list[float]]


def key_slices(
    scan: Image,
    labels: ImageLike | None,
    model: SliceModel | None,
    count: int | None,
    *,
    axis: str | None,
    box: ArrayLike | None,
    voxel: bool,
    seed: int,
) -> list[Suggestion]:
    drawn = None if labels is None else labels_beside(labels, scan.grid)
    if drawn and drawn.array.any():
        return _further(fill(drawn, image=scan, model=model, axis=axis, seed=seed), count or 1)
    if model is None:
        raise InputError(
            "give a --model, or draw the organ's first and last slices and give them as --labels"
        )
    return _first(scan, segment_slices(scan, model, box, voxel=voxel).labels, model, count, axis)


def _first(
    scan: Image, found: Labels, model: SliceModel, count: int | None, axis: str | None
) -> list[Suggestion]:
    suggestions, grid = [], scan.grid
    for organ in model.organs:
        along = array_axis_named(axis) if axis else array_axis_of(grid, organ.axis)
        if len(span := occupied(found.array == organ.label, along)):
            stack = organ.stacks[patient_axis(grid, along)]
            ends = span[[0, -1]][:: 1 if grid.direction[stack.axis, 2 - along] > 0 else -1]
            slices = np.unique(np.rint(np.interp(stack.keys(count), [0, SHAPE[0] - 1], ends)).astype(int))
            suggestions.append(_suggestion(organ.label, found, along, slices.tolist()))
    return suggestions


def _further(result: FillResult, count: int) -> list[Suggestion]:
    """A slice's worth is the doubt that it would lift: its own, and a share of its neighbours'."""
    suggestions = []
    for value, part in zip(result.slices, result.parts, strict=True):
        axis, keys = part.drawing.axis, part.drawing.planes[part.drawing.axis]
        doubt: Floats = np.moveaxis(part.doubt, axis, 0).sum(axis=(1, 2), dtype=np.float64)
        chosen: list[int] = []
        while len(chosen) < count and len(free := np.setdiff1d(occupied(part.odds > 0, axis), keys)):
            before = remoteness(keys, len(doubt)).clip(1e-9)
            left = np.array([doubt * remoteness(np.union1d(keys, [n]), len(doubt)) / before for n in free])
            best = left.sum(axis=1).argmin()
            keys, doubt = np.union1d(keys, [free[best]]), left[best]
            chosen.append(int(free[best]) + part.window[axis].start)
        suggestions.append(_suggestion(value, result.labels, axis, chosen))
    return suggestions


def _suggestion(value: int, labels: Labels, axis: int, slices: list[int]) -> Suggestion:
    points = [_middle(np.take(labels.array, n, axis) == value, labels.grid, axis, n) for n in slices]
    return Suggestion(value, AXES[axis], slices, points)


def _middle(plane: Bools, grid: Grid, axis: int, index: int) -> list[float]:
    within = np.argwhere(plane if plane.any() else ~plane).mean(axis=0)
    return [round(number, 2) for number in grid.to_world(np.insert(within, axis, index)[::-1]).tolist()]
