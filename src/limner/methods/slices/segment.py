"""``limner segment`` with a slice model: find each organ in a whole scan, and outline it."""

from functools import partial
from typing import Literal, get_args

import numpy as np
from numpy.typing import ArrayLike

from limner.core.errors import InputError, notices
from limner.core.grid import Grid
from limner.core.image import Image, Labels, label_type
from limner.core.progress import announce
from limner.methods.slices import rivals
from limner.methods.slices.locating import filling, located
from limner.models.cascade import SURE, View, relative
from limner.models.histograms import looked_up
from limner.models.organ import Organ, SliceModel, check_model
from limner.models.segmentation import SegmentResult, not_found
from limner.models.stack import Pose
from limner.numerics.channels import grey_values
from limner.numerics.filters import gaussian
from limner.numerics.resampling import coarsened, resampled, upright

Method = Literal["context", "sparse", "mean", "pca", "kernel", "autoregressive"]

#: The likeness under which a find is rejected, and that under which it is doubtful.
_LEAST, _DOUBTFUL = 0.55, 0.72


def segment_slices(
    scan: Image,
    model: SliceModel,
    box: ArrayLike | None = None,
    *,
    voxel: bool = False,
    method: str | None = None,
    refine: bool = False,
) -> SegmentResult:
    grid, method = scan.grid, method or "context"
    if method not in get_args(Method):
        raise InputError(f"this model has no method {method!r}: choose from {', '.join(get_args(Method))}")
    check_model(model)
    if grid.ndim != 3:
        raise InputError("the image is 2D and the model is of volumes: give a volume")
    hint = None if box is None else grid.cropped(grid.box(box, voxel=voxel))
    view, values = partial(resampled, grey_values(scan), grid), [organ.label for organ in model.organs]
    array = np.zeros(grid.shape, label_type(min(0, *values), max(values)))
    surest, scores = np.zeros(grid.shape, np.float32), {}
    for done, organ in enumerate(model.organs):
        announce("Segmenting", done, len(values))
        if found := _found(view, grid, organ, hint, method, refine):
            estimate, scores[organ.label] = found
            window = grid.window(estimate.grid.corners(), 0)
            odds = resampled(estimate.array, estimate.grid, grid.cropped(window), outside=-SURE)
            array[window][odds > surest[window]] = organ.label
            np.maximum(surest[window], odds, out=surest[window])
    missing = [value for value in values if value not in scores]
    if not scores:
        raise not_found(boxed=hint is not None)
    if missing:
        notices.warning("not found: label %s", ", ".join(map(str, missing)))
    return SegmentResult(Labels(array, grid), scores, missing)


def _found(
    view: View, grid: Grid, organ: Organ, box: Grid | None, method: str, refine: bool
) -> tuple[Image, float] | None:
    start, score = located(view, grid, organ, box)
    if box and score < _DOUBTFUL:
        start = filling(box, organ)
    elif start is None or score < 0.6 * _LEAST:
        return None
    estimate = start if method == "context" else _published(view, start, organ, method)
    if refine or method == "context":
        estimate = organ.cascade.refined(view, estimate)
    # Stages see the scan's last slices repeated beyond its ends, and what they find there does not count.
    seen = coarsened(grid.cropped(grid.window(estimate.grid.corners(), 0)), organ.size / 25)
    score = organ.likeness(Image(resampled(estimate.array, estimate.grid, seen, outside=-SURE), seen))
    if score < _LEAST * (0.7 if box else 1):
        return None
    if score < _DOUBTFUL:
        notices.warning("label %d has an unusual shape or size: check the result", organ.label)
    return estimate, min(score, 1.0)


def _published(view: View, start: Image, organ: Organ, method: str) -> Image:
    pose, size = Pose.of(start.array > 0, start.grid, organ.axis), organ.size
    grid = upright(pose.grid(organ.stack.reach).corners(), organ.cascade.refiners[-1].spacing, 0.2 * size)
    inside = resampled(start.array, start.grid, grid) > 0
    around = (gaussian(inside, 0.08 * size, grid.spacing) > 0.02) & ~inside
    cost = Image(looked_up(organ.histogram_cost, relative(view(grid), inside, around)), grid)
    spaces = organ.spaces
    if method == "sparse":
        shape = rivals.key_contours(cost, pose, organ, organ.stack.keys())
    elif method == "mean":
        shape = rivals.mean_shape(cost, pose, organ)
    elif method == "autoregressive":
        shape = rivals.slice_by_slice(cost, pose, organ)
    else:
        spread = np.diag(spaces.volumes.variances)
        normal = rivals.gaussian_prior(np.zeros(len(spread)), spread)
        shape = rivals.pca_shape(
            cost, pose, organ, normal if method == "pca" else rivals.kernel_prior(spaces.examples)
        )
    return Image((shape.array / np.float32(-0.02 * size)).clip(-SURE, SURE), grid)
