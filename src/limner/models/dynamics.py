"""A law of motion that learns as it watches (Florin, 2007, sections 3.2.1 and 3.2.3)."""

from collections import deque
from dataclasses import dataclass, replace

import numpy as np

from limner.core.arrays import Floats
from limner.models.outline import Outline
from limner.models.shape_space import MOST_MODES, ShapeSpace, pose_of
from limner.numerics.autoregression import Autoregression

#: A frame's lesson fades by a factor of e over so many frames.
_MEMORY = 15
#: A trained model counts as so many frames, for good.
_TAUGHT_WEIGHT = 20.0
_RIDGE, _MOST_ORDER = 0.02, 3
#: The modes whose coefficients are predicted. The others stay as they are.
_MOVING_MODES = 8


@dataclass(frozen=True)
class Learning:
    """What goes on changing once tracking has begun. The thesis's stationary model changes neither."""

    law: bool = True
    basis: bool = True
    #: The autoregression's order. By default, the Schwarz criterion's choice.
    order: int | None = None


@dataclass(frozen=True, eq=False)
class Prediction:
    pose: Floats
    distances: Floats
    space: ShapeSpace
    #: Rows of coefficients: the prediction's own, then those of the shapes that were seen well, in order.
    familiar: Floats

    def outline(self) -> Outline:
        return self.space.outline(self.pose, self.distances)


@dataclass(frozen=True, eq=False)
class _Seen:
    pose: Floats
    distances: Floats
    support: float


class Dynamics:
    """Predicts an outline from the last few. It remembers a fixed number of frames."""

    def __init__(
        self, drawn: list[Outline], learning: Learning, space: ShapeSpace | None, taught: list[Floats]
    ) -> None:
        """``drawn`` are on successive frames. ``taught`` are a trained model's series, in its ``space``."""
        self._learning, self._trained, self._taught = learning, space, taught
        self._space = space or ShapeSpace.of(drawn[-1:])
        self._weight = _TAUGHT_WEIGHT if space else 0.0
        self._seen: deque[_Seen] = deque(maxlen=4 * _MEMORY)
        for outline in drawn:
            self._add(outline, 1.0, learn=True)
        self._lessons = self._seen if learning.law else self._seen.copy()

    def observe(self, outline: Outline, support: float) -> None:
        """Take in the next frame's outline. It teaches in proportion to a power of its ``support``."""
        if outline.size:
            self._add(outline, support**4, learn=self._learning.basis)

    def _add(self, outline: Outline, trust: float, *, learn: bool) -> None:
        seen = _Seen(pose_of(outline), self._space.map(outline), max(trust, 1e-3))
        self._seen.append(seen)
        if learn and trust > 0.01:
            self._weight = min(self._weight + trust, 2 * _MEMORY)
            basis = self._space.basis.updated(seen.distances, trust / self._weight, MOST_MODES)
            self._space = replace(self._space, basis=basis)

    def predict(self) -> Prediction:
        """The next frame's outline. What the modes cannot express stays as it was last seen."""
        basis, last, metric = self._space.basis, self._seen[-1], self._space.pose_metric()
        states = self._states(self._seen, metric)[0]
        series, counts = self._lessons_in_space(metric)
        change = np.zeros(states.shape[1])
        if most := min(self._learning.order or _MOST_ORDER, max(map(len, series)) // 4):
            fit = Autoregression.fit if self._learning.order else Autoregression.best
            change = fit(series, most, _RIDGE, counts).predict(states) - states[-1]
        step, growth, modes = np.split(change, [len(metric) - 1, len(metric)])
        step = (step + states[-1, : len(step)]) / metric[:-1] * np.exp(last.pose[-1])
        pose = last.pose + np.r_[step, (growth / metric[-1]).clip(-0.2, 0.2)]
        known = basis.project(last.distances)
        expected = known + np.pad(modes, (0, len(known) - len(modes)))
        expected = expected.clip(-2.5 * np.sqrt(basis.variances), 2.5 * np.sqrt(basis.variances))
        distances = basis.reconstruct(expected) + last.support * (last.distances - basis.reconstruct(known))
        return Prediction(pose, distances, self._space, np.vstack([expected, *self._familiar()]))

    def _familiar(self) -> list[Floats]:
        basis = self._space.basis
        shapes = [basis.project(one.distances) for one in self._lessons if one.support > 0.5]
        if self._trained:
            taught = np.vstack(self._taught)[:, len(self._trained.reach) + 1 :]
            taught = taught[:: len(taught) // 200 + 1]
            shapes.insert(
                0,
                taught @ (self._trained.basis.modes @ basis.modes.T)
                + basis.project(self._trained.basis.mean),
            )
        return shapes

    def _lessons_in_space(self, metric: Floats) -> tuple[list[Floats], list[Floats]]:
        """The series to fit, in today's basis, and the trust in each state."""
        states, trust = self._states(self._lessons, metric)
        ages = np.arange(len(trust))[::-1] * self._learning.law
        series, counts, basis = [states[1:]], [(trust * np.exp(-ages / _MEMORY))[1:]], self._space.basis
        if self._trained:
            old, modes, split = self._trained.basis, basis.modes[:_MOVING_MODES], len(metric)
            turn, offset = old.modes @ modes.T, modes @ (old.mean - basis.mean)
            for one in self._taught:
                series.append(_states(one[:, :split], one[:, split:] @ turn + offset, metric, 0.0)[1:])
                series[-1][:, split - 1] -= series[-1][:, split - 1].mean() - states[:, split - 1].mean()
                counts.append(np.full(len(one) - 1, _TAUGHT_WEIGHT / sum(map(len, self._taught))))
        return series, counts

    def _states(self, seen: deque[_Seen], metric: Floats) -> tuple[Floats, Floats]:
        poses, maps = np.array([one.pose for one in seen]), np.array([one.distances for one in seen])
        coefficients = self._space.basis.project(maps)[:, :_MOVING_MODES]
        return _states(poses, coefficients, metric, self._seen[-1].pose[-1]), np.array(
            [s.support for s in seen]
        )


def _states(poses: Floats, coefficients: Floats, metric: Floats, usual: float) -> Floats:
    """Velocity in place of position, so that a law holds anywhere; the size; and the coefficients."""
    steps = np.diff(poses[:, :-1], axis=0, prepend=poses[:1, :-1]) / np.exp(poses[:, -1:])
    return np.hstack([np.column_stack([steps, poses[:, -1] - usual]) * metric, coefficients])
