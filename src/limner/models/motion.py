"""What `train motion` learns of each label: its shapes, and how they follow one another."""

from dataclasses import dataclass

import numpy as np

from limner.core.arrays import Floats, Ints
from limner.core.errors import InputError, notices
from limner.models.segmentation import wrong_model
from limner.models.shape_space import FAR, ShapeSpace
from limner.models.sparse import SparseModel
from limner.numerics.autoregression import Autoregression, retimed

#: Every training sequence is stretched to this many steps for the sparse model.
PHASES = 32
MAIN_MODES, _MOST_ORDER, _RIDGE = 4, 4, 1e-4


@dataclass(frozen=True, eq=False)
class Habit:
    label: int
    space: ShapeSpace
    #: For each training sequence, ``[frame, entry]``: the pose relative to the first frame's, with
    #: lengths in units of its size; then the coefficients. A law at any frame rate follows from them.
    series: list[Floats]
    #: Each sequence's seconds from frame to frame, or 0 where that is unknown.
    frame_times: list[float]
    #: Over `PHASES` steps, of each sequence's departures from its own mean, in the maps' metric.
    sparse: SparseModel

    def at_rate(self, frame_time: float | None, *, backward: bool = False) -> list[Floats]:
        """The series as they would be at another frame rate, or played ``backward``."""
        converted = []
        for one, own in zip(self.series, self.frame_times, strict=True):
            step = max(frame_time / own, 0.05) if frame_time and own else 1.0
            converted.append(retimed(one, np.arange(0, len(one) - 1 + 1e-6, step))[:: -1 if backward else 1])
        return converted

    def law(self, frame_time: float | None = None, order: int | None = None) -> Autoregression:
        """Of the `scaled` pose and main modes. By default the Schwarz criterion picks its order."""
        entries = len(self.space.reach) + 1 + MAIN_MODES
        taught = [scaled(one, self.space)[:, :entries] for one in self.at_rate(frame_time)]
        most = max(min(order or _MOST_ORDER, max(map(len, taught)) // 3), 1)
        return (Autoregression.fit if order else Autoregression.best)(taught, most, _RIDGE)

    def sparse_over(self, length: int, *, cycle: bool) -> SparseModel:
        """The sparse model, stretched to ``length`` frames. Any level may be added to a whole series."""
        stretch = retimed(np.eye(PHASES), np.arange(length) * (PHASES - 1) / max(length - (not cycle), 1))
        own = self.sparse
        covariance = stretch @ own.covariance @ stretch.T
        spread = np.trace(covariance) / length + 1e-12
        covariance += spread * (100 + 1e-4 * np.eye(length))
        steepness = (stretch @ own.steepness).clip(0) * min(PHASES / length, 1) ** 2
        return SparseModel(stretch @ own.mean, covariance, stretch @ own.obscurity, steepness)

    def key_frames(self, length: int, count: int | None, *, cycle: bool) -> Ints:
        """The best ``count`` frames to draw; by default, as many as the Schwarz criterion prefers."""
        steps = min(length, 2 * PHASES)
        # A drawn outline is itself off by about a hundredth of its size.
        noise = 1e-4 * np.count_nonzero(np.abs(self.space.basis.mean) < 0.8 * FAR) / self.sparse.mean.shape[1]
        keys = self.sparse_over(steps, cycle=cycle).keys(count, noise)
        return np.rint(keys * (length - (not cycle)) / (steps - (not cycle))).astype(int)


@dataclass(frozen=True, eq=False)
class MotionModel:
    habits: list[Habit]
    #: 1 if most training sequences were whole cycles, else 0.
    cycle: int

    def habits_of(self, labels: list[int]) -> dict[int, Habit]:
        """By label. A model of one label serves one drawn label of another value, if either is 1 or 255."""
        known = {habit.label: habit for habit in self.habits}
        if len(known) == len(labels) == 1 and {*known, *labels} & {1, 255}:
            return {labels[0]: self.habits[0]}
        listed = ", ".join(map(str, known))
        if not known.keys() & labels:
            raise InputError(f"the model knows none of the drawn labels, only {listed}: number them alike")
        for label in sorted(set(labels) - known.keys()):
            notices.warning("label %d is tracked without the model, which knows only %s", label, listed)
        return known


def check_model(model: object, ndim: int) -> MotionModel:
    if not isinstance(model, MotionModel):
        raise wrong_model(model, "motion")
    if len(model.habits[0].space.reach) != ndim:
        raise InputError(f"the frames are {ndim}D and the model's were not: train one on such frames")
    return model


def scaled(series: Floats, space: ShapeSpace) -> Floats:
    """One of a habit's series about its own mean, with the pose in the distance maps' metric."""
    metric = space.pose_metric()
    return np.asarray(
        (series - series.mean(axis=0)) * np.pad(metric, (0, series.shape[1] - len(metric)), constant_values=1)
    )
