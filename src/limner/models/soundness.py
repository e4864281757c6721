"""Whether a model's parts fit together. Kernels check no bounds, and a file may come from anyone."""

import math

import numpy as np

from limner.core.arrays import Array
from limner.models.cascade import Cascade
from limner.models.histograms import histogram
from limner.models.motion import PHASES, Habit, MotionModel
from limner.models.organ import Organ, SliceModel
from limner.models.profiles import HALF
from limner.models.shape import ShapeModel
from limner.models.sparse import SparseModel
from limner.models.stack import SHAPE
from limner.numerics.pca import PCA

_MOST_STAGES, _LARGEST = 8, 1e15


def check_soundness(model: SliceModel | ShapeModel | MotionModel) -> None:
    """Raises `ValueError`, naming the part that training cannot have made."""
    if isinstance(model, SliceModel):
        _need("organs", len({organ.label for organ in model.organs}) == len(model.organs) > 0)
        for organ in model.organs:
            _organ(organ)
    elif isinstance(model, ShapeModel):
        _shape(model)
    else:
        _need("habits", len({len(habit.space.reach) for habit in model.habits}) == 1)
        for habit in model.habits:
            _habit(habit)


def _need(part: str, *conditions: object) -> None:
    if not all(conditions):
        raise ValueError(f"the model's {part} cannot be right")


def _holds(
    array: Array | float, shape: tuple[int, ...], least: float = -_LARGEST, most: float = _LARGEST
) -> bool:
    values = np.asarray(array)
    inside = not values.size or least <= values.min() <= values.max() <= most
    return values.shape == shape and values.dtype.kind == "f" and bool(inside)


def _pca(space: PCA, entries: int, extent: float) -> None:
    """``extent`` bounds the entries."""
    count = len(space.variances)
    _need(
        "modes",
        _holds(space.mean, (entries,), -extent, extent),
        _holds(space.modes, (count, entries), -2, 2),
        _holds(space.variances, (count,), 1e-30, entries * extent**2),
        _holds(space.noise, (), 0, extent**2),
    )


def _sparse(model: SparseModel, shape: tuple[int, ...]) -> None:
    length = shape[0]
    _need(
        "sparse model",
        _holds(model.mean, shape, -1e5, 1e5),
        _holds(model.covariance, (length, length), -1e10, 1e10),
        _holds(model.obscurity, (length,), 0),
        _holds(model.steepness, (length,), 0),
    )
    _need("covariance", np.linalg.eigvalsh(model.covariance)[0] >= -1e-6 * np.abs(model.covariance).max())


def _cascade(cascade: Cascade, ndim: int, size: float) -> None:
    _need(
        "cascade",
        _holds(cascade.window, (2,)),
        _holds(cascade.window_shares, (2,), 0, 1),
        0 < len(cascade.refiners) <= _MOST_STAGES,
        cascade.parts >= 1,
        all(1 <= stage.reach <= 32 for stage in cascade.refiners),
    )
    for stage in (cascade.locator, *cascade.refiners):
        weights, biases = stage.network.weights, stage.network.biases
        _need("stages", _holds(stage.spacing, (ndim,), size / 1000, 1000 * size))
        _need("network", 0 < len(weights) == len(biases) <= _MOST_STAGES)
        sizes = [weights[0].shape[-1], *map(len, biases[:-1]), 1]
        for layer, bias, inputs, outputs in zip(weights, biases, sizes[:-1], sizes[1:], strict=True):
            _need("network", outputs <= 1024, _holds(layer, (outputs, inputs)), _holds(bias, (outputs,)))


def _organ(organ: Organ) -> None:
    spaces = organ.spaces
    _need(
        "organ",
        0 < abs(organ.label) < 2**32,
        1e-6 < organ.size < 1e6,
        organ.axis in range(3),
        [stack.axis for stack in organ.stacks] == [0, 1, 2],
        _holds(organ.histogram_cost, histogram(np.zeros(1)).shape, -100, 100),
        0 < organ.usual_overlap <= 2,
        _holds(spaces.examples, (max(len(spaces.examples), 1), len(spaces.volumes.variances)), -1e5, 1e5),
    )
    _cascade(organ.cascade, 3, organ.size)
    _pca(spaces.volumes, math.prod(SHAPE), 100)
    _pca(spaces.slices, math.prod(SHAPE[1:]), 100)
    for law in (spaces.upward, spaces.downward):
        entries = len(spaces.slices.variances)
        columns = 1 + entries * max((law.weights.shape[-1] - 1) // max(entries, 1), 1)
        _need("laws", _holds(law.weights, (entries, columns), -1e5, 1e5), _holds(law.noise, (entries,) * 2))
    for stack in organ.stacks:
        _sparse(stack.sparse, SHAPE)
        _need(
            "stack",
            _holds(stack.reach, (2,), 1e-3, 1e3),
            _holds(stack.profile, (SHAPE[0], 3), -1e3, 1e3),
            _holds(stack.profile_variance, (SHAPE[0], 3), 1e-9, 1e6),
            _holds(stack.log_sizes, (2, 2)),
        )
        means, spreads = stack.log_sizes
        _need("sizes", _holds(means - math.log(organ.size), (2,), -7, 7), _holds(spreads, (2,), 0.01, 10))


def _shape(model: ShapeModel) -> None:
    ndim, count, cells = model.points.ndim, len(model.surfaces.owners), model.surfaces.cells
    _need(
        "surfaces",
        ndim in (2, 3),
        1e-6 < model.size < 1e6,
        cells.shape[1:] == (ndim,),
        model.surfaces.owners.shape == (count,),
        model.surfaces.owners.dtype.kind in "iu",
        len(model.cascades) == len(model.surfaces.values),
        0 < len(model.profiles) <= _MOST_STAGES,
        all(0 < len(pooled) <= _MOST_STAGES for pooled in model.cascades),
    )
    _pca(model.points.space, count * ndim, 1000 * model.size)
    _need("mean shape", np.ptp(model.points.mean, axis=0).max() > model.size / 10)
    for profiles in model.profiles:
        length = 2 * HALF + 1
        _need(
            "profiles",
            model.size / 1000 < profiles.step < 1000 * model.size,
            _holds(profiles.means, (count, length)),
            _holds(profiles.whiteners, (count, length, length)),
        )
    for pooled in model.cascades:
        for cascade in pooled:
            _cascade(cascade, ndim, model.size)


def _habit(habit: Habit) -> None:
    space, ndim = habit.space, len(habit.space.reach)
    _need("space", ndim in (2, 3), _holds(space.reach, (ndim,), 0.1, 1e3), 1e-4 < space.side < 100)
    _pca(space.basis, math.prod(space.shape), 1)
    entries = ndim + 1 + len(space.basis.variances)
    _sparse(habit.sparse, (PHASES, entries))
    _need(
        "series",
        0 < len(habit.series) == len(habit.frame_times),
        all(len(one) > 1 and _holds(one, (len(one), entries), -1e4, 1e4) for one in habit.series),
        all(seconds >= 0 for seconds in habit.frame_times),
    )
