"""``limner score``."""

from dataclasses import astuple, dataclass

import numpy as np
from numpy.typing import ArrayLike

from limner.core.errors import InputError
from limner.core.image import Labels, Sequence
from limner.core.interop import ImageLike, as_labels
from limner.core.surface import Surface
from limner.core.threads import thread_map
from limner.core.tree import VesselTree
from limner.metrics.centrelines import CentrelineScore, score_centrelines
from limner.metrics.regions import RegionScore, score_regions
from limner.numerics.alignment import NO_OVERLAP, aligned, covering
from limner.numerics.meshes import labels_within
from limner.numerics.sampling import in_space

MAX_LABELS = 1000
_TREE_TOLERANCE = 0.5  # mm


@dataclass(frozen=True)
class Score:
    """Masks are scored label by label; a tree on either side is scored by centreline overlap."""

    labels: dict[int, RegionScore]
    centreline: CentrelineScore | None = None

    @property
    def dice(self) -> float | None:
        """The mean over all labels, missed and spurious ones included."""
        return float(np.mean([score.dice for score in self.labels.values()])) if self.labels else None


def score(
    result: ImageLike | VesselTree,
    truth: ImageLike | VesselTree,
    *,
    label: int | None = None,
    tolerance: float | None = None,
    spacing: ArrayLike | None = None,
) -> Score:
    """Compare ``result`` with ``truth``, each labels, a tree or a surface, through patient space.

    Two masks with one label each are compared whatever their values, such as 1 and 255. ``label``
    scores that one alone, against a result of the same label or a mask of 1 or 255.

    Sequences are scored on each frame that the truth has labels on, and the scores averaged.

    A centreline point counts within the true radius or ``tolerance`` mm,
    by default a mask's largest voxel side, or 0.5 between two trees.
    """
    if isinstance(result, Sequence) or isinstance(truth, Sequence):
        return Score(_over_frames(result, truth, label))
    found, true = _comparable(result, truth, spacing), _comparable(truth, result, spacing)
    if isinstance(found, Labels) and isinstance(true, Labels):
        return Score(_by_label(found, true, label))
    if tolerance is None:
        tolerance = max(
            (x.grid.spacing.max() for x in (found, true) if isinstance(x, Labels)), default=_TREE_TOLERANCE
        )
    if not tolerance > 0:
        raise InputError("the tolerance must be over 0")
    if label is not None:
        found, true = (Labels(x.mask(label), x.grid) if isinstance(x, Labels) else x for x in (found, true))
    _check_comparable(found, true)
    return Score({}, score_centrelines(found, true, tolerance))


def _comparable(one: ImageLike, other: ImageLike, spacing: ArrayLike | None) -> Labels | VesselTree:
    if isinstance(one, VesselTree):
        return one
    if not isinstance(one, Surface):
        return as_labels(one, spacing)
    if isinstance(other, Surface | VesselTree):
        raise InputError("a surface is scored against labels: convert one of the two, with --reference")
    grid = as_labels(other, spacing).grid
    return labels_within(one, covering(grid, one.extent()))


def _over_frames(result: ImageLike, truth: ImageLike, label: int | None) -> dict[int, RegionScore]:
    if not (isinstance(result, Sequence) and isinstance(truth, Sequence) and len(result) == len(truth)):
        raise InputError("a sequence is scored against another of as many frames")
    pairs = [(as_labels(result[n]), as_labels(truth[n])) for n in range(len(truth))]
    drawn = [pair for pair in pairs if pair[1].array.any() and label in (None, *pair[1].values())]
    frames = [_by_label(*pair, label) for pair in drawn or pairs[:1]]
    return {
        value: RegionScore(*np.mean([astuple(one[value]) for one in frames if value in one], axis=0).tolist())
        for value in sorted({value for one in frames for value in one})
    }


def _check_comparable(result: Labels | VesselTree, truth: Labels | VesselTree) -> None:
    if not (truth.array.any() if isinstance(truth, Labels) else len(truth)):
        raise InputError(
            "the truth is empty, or lacks that label: check the order, which is result, then truth"
        )
    ours, theirs = (
        in_space(x.grid.corners()) if isinstance(x, Labels) else x.points for x in (result, truth)
    )
    if not len(ours):
        return
    gap = np.maximum(ours.min(axis=0) - theirs.max(axis=0), theirs.min(axis=0) - ours.max(axis=0)).max()
    if gap > 0.1 * np.ptp(theirs, axis=0).max() or any(
        isinstance(x, Labels) and x.grid.ndim == 2 and other[:, 2].any()
        for x, other in ((result, theirs), (truth, ours))
    ):
        raise InputError(NO_OVERLAP)


def _by_label(result: Labels, truth: Labels, label: int | None) -> dict[int, RegionScore]:
    # A result that reaches beyond a cropped truth must still count against it.
    grid = covering(truth.grid, result.grid)
    found, true = result.values(), truth.values()
    if not true:
        raise InputError("the truth holds no label: check the order, which is result, then truth")
    if label is not None and label not in found + true:
        raise InputError(f"neither holds label {label}: the truth has {', '.join(map(str, true[:20]))}")
    pairs = [(value, value) for value in sorted({*found, *true}) if label in (None, value)]
    wanted = true if label is None else [label]
    if len(found) == len(wanted) == 1 and {found[0], true[0] if len(true) == 1 else 0} & {1, 255}:
        pairs = [(found[0], wanted[0])]
    if len(pairs) > MAX_LABELS:
        raise InputError(
            f"{len(pairs)} labels are more than the limit of {MAX_LABELS}: is one of these an image?"
        )
    ours, theirs = aligned(result, grid), aligned(truth, grid)
    box = Labels((ours.array != 0) | (theirs.array != 0), grid).bounds()
    ours, theirs = ours.cropped(box), theirs.cropped(box)
    scores = thread_map(
        lambda pair: score_regions(ours.mask(pair[0]), theirs.mask(pair[1]), ours.grid), pairs
    )
    return {value: one for (_, value), one in zip(pairs, scores, strict=True)}
