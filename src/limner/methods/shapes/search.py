"""``limner segment`` with a shape model: the active shape search (lecture 4.5)."""

from collections.abc import Callable
from functools import partial

import numpy as np
from numpy.typing import ArrayLike

from limner.core.arrays import Array, Floats
from limner.core.errors import InputError, notices
from limner.core.grid import Grid
from limner.core.image import Image, Labels
from limner.core.threads import thread_map
from limner.metrics.regions import dice
from limner.models.cascade import SURE, Cascade, View, relative
from limner.models.profiles import Profiles, across
from limner.models.segmentation import SegmentResult, not_found
from limner.models.shape import ShapeModel, Surfaces
from limner.numerics.channels import grey_values
from limner.numerics.filters import gaussian
from limner.numerics.resampling import resampled, upright
from limner.registration.points import procrustes

METHODS = ("context", "profiles", "mean")
#: Given points and normals, the cost of each place from -`_REACH` to `_REACH` steps along the normals.
type Costs = Callable[[Floats, Floats], Floats]

_REACH = 4


def segment_shape(
    scan: Image, model: ShapeModel, box: ArrayLike | None, *, voxel: bool, method: str | None
) -> SegmentResult:
    grid, method = scan.grid, method or "context"
    if method not in METHODS:
        raise InputError(f"this model has no method {method!r}: choose from {', '.join(METHODS)}")
    if grid.ndim != model.points.ndim:
        raise InputError(f"the image is {grid.ndim}D and the model {model.points.ndim}D")
    hint = None if box is None else grid.cropped(grid.box(box, voxel=voxel))
    view, values = partial(resampled, grey_values(scan), grid), model.surfaces.values
    members = [(value, cascade) for value, own in zip(values, model.cascades, strict=True) for cascade in own]
    rough = thread_map(lambda member: _located(view, grid, model, *member, hint), members)
    points = _posed(
        model, [(value, one) for (value, _), one in zip(members, rough, strict=True) if one], hint
    )
    if points is None:
        raise not_found(boxed=False)
    near = upright(points, model.profiles[-1].step, 0.4 * model.size)
    start, opinions = model.surfaces.labels(points, near), list[tuple[int, Floats]]()

    def pooled(starts: list[Image | None], shape: Labels) -> list[Image]:
        """For each label, the mean log odds of all refinements so far. One with no start gets ``shape``."""

        def refine(n: int) -> tuple[int, Floats]:
            value, cascade = members[n]
            found = cascade.refined(view, starts[n] or _as_odds(shape, value))
            return value, resampled(found.array, found.grid, near, outside=-SURE)

        opinions.extend(thread_map(refine, range(len(members))))
        return [
            Image(np.mean([one for label, one in opinions if label == value], axis=0), near)
            for value in values
        ]

    def searched(points: Floats, costs: Callable[[Profiles], Costs]) -> Floats:
        for profiles in model.profiles:
            points = _searched(model, points, costs(profiles), profiles.step)
        return points

    odds = pooled(rough, start)
    if method == "profiles":
        looks = contrast(view, start)
        points = searched(points, lambda scale: partial(_profile_costs, scale, blurred(looks, scale.step)))
    elif method == "context":
        points = searched(points, lambda scale: partial(_region_costs, model.surfaces, odds, scale.step))
        if len(members) == len(values):  # a second opinion, from the shape that has shed the first's leaks
            odds = pooled([None] * len(members), model.surfaces.labels(points, near))
            points = searched(points, lambda scale: partial(_region_costs, model.surfaces, odds, scale.step))
    return _result(model, points, odds, grid, relax=method == "context", boxed=hint is not None)


def _result(
    model: ShapeModel, points: Floats, odds: list[Image], grid: Grid, *, relax: bool, boxed: bool
) -> SegmentResult:
    """Refused unless the allowed shape agrees with each label's ``odds``, at a likely size."""
    allowed = model.surfaces.labels(points, odds[0].grid).array
    likeness = {
        value: float(dice(allowed == value, one.array > 0))
        for value, one in zip(model.surfaces.values, odds, strict=True)
    }
    if relax:
        step = model.profiles[-1].step
        points = _relaxed(model.surfaces, points, partial(_region_costs, model.surfaces, odds, step), step)
    labels = model.surfaces.labels(points, grid)
    if len(odds) > 1:
        _close_seams(labels.array[labels.bounds()])
    if np.mean(list(likeness.values())) < 0.5 or not 0.55 < labels.size() / model.size < 1.8:
        raise not_found(boxed=boxed)
    if relax and min(likeness.values()) < 0.72:
        notices.warning("the image fits the model's shape poorly: check the result")
    return SegmentResult(labels, likeness, points=points)


def contrast(view: View, labels: Labels) -> Image:
    """The image on the labels' grid, in the form that profiles are taken from."""
    inside = labels.array != 0
    return Image(np.tanh(relative(view(labels.grid), inside, ~inside) / 2), labels.grid)


def blurred(image: Image, step: float) -> Image:
    return Image(gaussian(image.array, 0.6 * step, image.grid.spacing), image.grid)


def _close_seams(array: Array) -> None:
    """Surfaces that meet are fitted apart, and would leave single voxels between their labels."""
    for axis in range(array.ndim):
        stack = np.moveaxis(array, axis, 0)
        before, after = stack[:-2], stack[2:]
        seam = (stack[1:-1] == 0) & (before != 0) & (after != 0) & (before != after)
        stack[1:-1][seam] = np.maximum(before, after)[seam]


def _as_odds(labels: Labels, value: int) -> Image:
    return Image(SURE * (2 * gaussian(labels.array == value, 1) - 1), labels.grid)


def _located(
    view: View, grid: Grid, model: ShapeModel, value: int, cascade: Cascade, box: Grid | None
) -> Image | None:
    """The locator's find for one label, under the reading of the intensities that makes it surest."""
    best, most, cells = None, 0.3, model.surfaces.cells_of(value)
    usual = np.linalg.det(model.points.mean[cells]).sum() / (2 if grid.ndim == 2 else 6)
    for found in cascade.candidates(view, grid, box):
        odds = found.array[found.array > 0]
        share = len(odds) * found.grid.voxel_volume / usual
        if len(odds) and (score := min(share, 1 / share) ** 0.5 * float(np.tanh(odds / 2).mean())) > most:
            best, most = found, score
        if most > 0.7:
            break
    return best


def _posed(model: ShapeModel, rough: list[tuple[int, Image]], box: Grid | None) -> Floats | None:
    """The mean shape, with its labels' centroids and sizes laid on those that were found, or in the box."""
    mean, own, seen, scales = model.points.mean, list[Floats](), list[Floats](), []
    typical = model.surfaces.labels(mean, upright(mean, model.size / 20))
    for value, found in rough:
        if (typical.array == value).any():
            pair = Labels(typical.array == value, typical.grid), Labels(found.array > 0, found.grid)
            for centres, one in zip((own, seen), pair, strict=True):
                centres.append(one.grid.to_world(np.argwhere(one.array).mean(axis=0)[::-1]))
            scales.append(pair[1].size() / pair[0].size())
    if len(np.unique(own, axis=0)) > mean.shape[1] + 1:
        return procrustes(np.array(own), np.array(seen))(mean)
    if own:
        return np.asarray((mean - np.mean(own, axis=0)) * np.mean(scales) + np.mean(seen, axis=0))
    if box is None:
        return None
    corners, middle = box.corners(), (mean.min(axis=0) + mean.max(axis=0)) / 2
    return np.asarray(
        (mean - middle) * 0.85 * np.mean(np.ptp(corners, axis=0) / np.ptp(mean, axis=0))
        + corners.mean(axis=0)
    )


def _profile_costs(profiles: Profiles, looks: Image, points: Floats, normals: Floats) -> Floats:
    return 0.1 * profiles.costs(
        looks, points, normals, _REACH
    )  # a profile's samples are far from independent


def _region_costs(
    surfaces: Surfaces, odds: list[Image], step: float, points: Floats, normals: Floats
) -> Floats:
    """Moving out past a place gains its log odds of lying inside."""
    gains, between = np.empty((len(points), 2 * _REACH)), (np.arange(2 * _REACH) - _REACH + 0.5) * step
    for value, one in zip(surfaces.values, odds, strict=True):
        own = surfaces.owners == value
        gains[own] = across(one, points[own], normals[own], between).clip(-4, 4)
    return -np.cumsum(np.pad(gains, ((0, 0), (1, 0))), axis=1)


def _best_moves(costs: Floats, step: float) -> Floats:
    """The cheapest place on each normal, between samples by a parabola."""
    costs = costs + 0.05 * np.square(np.arange(-_REACH, _REACH + 1))
    best = costs.argmin(axis=1)
    middle = best.clip(1, 2 * _REACH - 1)
    before, at, after = (costs[np.arange(len(costs)), middle + n] for n in (-1, 0, 1))
    between = ((before - after) / (2 * (before - 2 * at + after).clip(1e-9))).clip(-1, 1)
    return np.asarray((np.where(best == middle, middle + between, best) - _REACH) * step)


def _searched(model: ShapeModel, points: Floats, costs: Costs, step: float) -> Floats:
    """Each point proposes a move; those that the shape cannot follow count for less (Cauchy's weights)."""
    stiffness = len(points) * (0.19 * step) ** 2
    for _ in range(4):
        normals = model.surfaces.normals(points)
        moves = _best_moves(costs(points, normals), step)
        left = moves - (
            (model.toward(points, normals, moves, np.ones(len(points)), stiffness) - points) * normals
        ).sum(axis=1)
        weights = 1 / (1 + np.square(left / (3 * np.median(np.abs(left)) + 0.5 * step)))
        points = model.toward(points, normals, moves, weights, stiffness)
    return points


def _relaxed(surfaces: Surfaces, points: Floats, costs: Costs, step: float) -> Floats:
    """A few cases' modes do not span a new patient, so the surface may at last depart from them smoothly."""
    for _ in range(5):
        normals = surfaces.normals(points)
        moves = _best_moves(costs(points, normals), step)[:, None] * normals
        for _ in range(10):
            moves = surfaces.averaging @ moves
        points = points + moves
    return points
