"""Between label arrays and outlines: what the user drew, and what is painted back."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from scipy import ndimage
from scipy.sparse.csgraph import connected_components

from limner.core.arrays import Ints
from limner.core.errors import InputError
from limner.core.grid import Grid
from limner.core.image import Labels
from limner.core.threads import thread_map
from limner.models.outline import Outline

MAX_LABELS = 64


@dataclass(frozen=True, eq=False)
class Group:
    """Labels that touch and are drawn on the same frames."""

    #: By label, then by frame.
    outlines: dict[int, dict[int, Outline]]

    @property
    def keys(self) -> list[int]:
        return sorted(next(iter(self.outlines.values())))


def groups_of(drawn: Mapping[int, Ints], grid: Grid) -> list[Group]:
    """Of label arrays by frame."""
    present = {frame: Labels(array, grid).values() for frame, array in drawn.items()}
    values = sorted({value for some in present.values() for value in some})
    if not values:
        raise InputError("nothing is drawn: outline the target on at least one frame")
    if len(values) > 8 and _is_soft(next(iter(drawn.values()))):
        raise InputError(
            f"the {len(values)} labels are mostly specks, as in a JPEG or at soft edges: threshold them"
        )
    if len(values) > MAX_LABELS:
        raise InputError(
            f"{len(values)} labels are more than the limit of {MAX_LABELS}: track them in groups"
        )
    pairs = [(value, frame) for frame, some in present.items() for value in some]
    made = thread_map(lambda pair: Outline.of_mask(drawn[pair[1]] == pair[0], grid), pairs)
    outlines: dict[int, dict[int, Outline]] = {value: {} for value in values}
    for (value, frame), outline in zip(pairs, made, strict=True):
        outlines[value][frame] = outline
    links = [[a < b and _together(outlines[a], outlines[b]) for b in values] for a in values]
    count, owners = connected_components(np.array(links), directed=False)
    return [
        Group({v: outlines[v] for v, owner in zip(values, owners, strict=True) if owner == n})
        for n in range(count)
    ]


def _is_soft(labels: Ints) -> bool:
    """Whether most labels have no inside."""
    inner = labels[ndimage.minimum_filter(labels, 3) == ndimage.maximum_filter(labels, 3)]
    return 2 * len(np.unique(inner)) < len(np.unique(labels))


def _together(first: dict[int, Outline], second: dict[int, Outline]) -> bool:
    if first.keys() != second.keys():
        return False
    one, other = first[min(first)], second[min(first)]
    near = 1.5 * one.grid.spacing.max()
    if (one.box[0] > other.box[1] + 2 * near).any() or (other.box[0] > one.box[1] + 2 * near).any():
        return False
    return bool((np.maximum(one.field, other.on(one.grid)) < near).any())


def paint(target: Ints, grid: Grid, outlines: Mapping[int, Outline]) -> None:
    """Label the background of ``target``. Where outlines overlap, the one that a voxel is deepest in wins."""
    best, seam = np.where(target == 0, np.float32(np.inf), np.float32(np.nan)), 0.7 * grid.spacing.min()
    for value, outline in outlines.items():
        if outline.size and _meets(grid, outline):
            crop = grid.window(outline.box, outline.grid.spacing.max())
            field, others = outline.on(grid.cropped(crop)), best[crop]
            between = (others >= 0) & (field + others < seam)  # neighbours leave no crack between them
            np.putmask(target[crop], between | (field < np.minimum(others, 0)), value)
            np.minimum(others, field, out=others)


def _meets(grid: Grid, outline: Outline) -> bool:
    corners = grid.corners()
    return bool(
        (outline.box[1] >= corners.min(axis=0)).all() and (outline.box[0] <= corners.max(axis=0)).all()
    )
