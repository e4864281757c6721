"""Vector autoregression: each state is a linear function of the last few, plus noise."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from limner.core.arrays import Floats


def schwarz(squared_error: float, observations: float, parameters: float) -> float:
    """The Schwarz criterion of a least-squares fit. Lower is better."""
    return float(
        observations * np.log(max(squared_error / observations, 1e-300)) + parameters * np.log(observations)
    )


@dataclass(frozen=True, eq=False)
class Autoregression:
    #: ``[entry, 1 + order * entries]``: the constant, then the weights of the latest state, and so back.
    weights: Floats
    #: The covariance of a prediction's error.
    noise: Floats

    @classmethod
    def fit(
        cls, series: Sequence[Floats], order: int, ridge: float = 1e-9, trust: Sequence[Floats] | None = None
    ) -> Autoregression:
        """Least squares over several ``series[time, entry]``. ``ridge`` pulls toward "no change".

        ``trust`` weighs each state. A prediction counts as much as the least trusted state in it.
        """
        pasts, nexts = lagged(series, order)
        size, counts = nexts.shape[1], _counts(series, order, trust)[:, None]
        unchanged = np.eye(size, pasts.shape[1], 1)
        moments, changes = pasts.T @ (counts * pasts), counts * (nexts - pasts @ unchanged.T)
        pull = np.diag(ridge * np.r_[0, np.diag(moments)[1:]])
        change = np.linalg.lstsq(moments + pull, pasts.T @ changes, rcond=None)[0].T
        errors = nexts - pasts @ (unchanged + change).T
        return cls(unchanged + change, errors.T @ (counts * errors) / counts.sum())

    @classmethod
    def best(
        cls, series: Sequence[Floats], most: int, ridge: float = 1e-9, trust: Sequence[Floats] | None = None
    ) -> Autoregression:
        """The fit whose order, up to ``most``, the Schwarz criterion prefers."""
        count = max(float(_counts(series, most, trust).sum()), 1.0)

        def criterion(order: int) -> float:
            # Every order predicts the same states, or their errors could not be compared.
            later = np.s_[most - order :]
            model = cls.fit([one[later] for one in series], order, ridge, trust and [t[later] for t in trust])
            return schwarz(count * np.trace(model.noise), count * len(model.noise), model.weights.size)

        return cls.fit(series, min(range(1, most + 1), key=criterion), ridge, trust)

    @classmethod
    def steady(cls, size: int) -> Autoregression:
        """Every entry keeps its speed. Interpolating under this law gives a cubic spline."""
        return cls(np.hstack([np.zeros((size, 1)), 2 * np.eye(size), -np.eye(size)]), np.eye(size))

    @property
    def order(self) -> int:
        return int((self.weights.shape[1] - 1) // len(self.weights))

    def predict(self, history: Floats) -> Floats:
        """The state after ``history[time, entry]``. One that is too short is taken to have stood still."""
        latest = history[(len(history) - 1 - np.arange(self.order)).clip(0)]
        return np.asarray(self.weights @ np.r_[1, latest.ravel()])

    def interpolate(self, known: dict[int, Floats], length: int, *, cycle: bool = False) -> Floats:
        """The likeliest series ``[time, entry]`` through the ``known`` states, by one sparse solve."""
        from scipy import sparse
        from scipy.sparse.linalg import spsolve

        size, times = len(self.weights), np.arange(0 if cycle else min(self.order, length), length)
        floor = 1e-6 * np.trace(self.noise) / size + 1e-12
        whiten = np.linalg.inv(np.linalg.cholesky(self.noise + floor * np.eye(size)))
        blocks = [np.eye(size), *np.hsplit(-self.weights[:, 1:], self.order)]
        pick = sparse.eye_array(length, format="csr")
        errors = sum(sparse.kron(pick[(times - lag) % length], whiten @ b) for lag, b in enumerate(blocks))
        # Where too few states are known to settle the series, it moves as little as it can.
        moves = sparse.kron(pick[1:] - pick[:-1], 1e-3 * whiten)
        system = sparse.vstack([errors, moves], format="csc")
        wanted = np.r_[np.tile(whiten @ self.weights[:, 0], len(times)), np.zeros(moves.shape[0])]
        series, free = np.zeros((length, size)), np.ones((length, size), bool)
        series[list(known)], free[list(known)] = list(known.values()), False
        if free.any():
            unknown = system[:, free.ravel()]
            left = wanted - system @ series.ravel()
            series[free] = spsolve((unknown.T @ unknown).tocsc(), unknown.T @ left)
        return series


def lagged(series: Sequence[Floats], order: int) -> tuple[Floats, Floats]:
    """Rows of a 1 and ``order`` past states, the latest first; and the state that followed each."""
    pasts = [
        np.hstack([np.ones((len(one) - order, 1)), *(one[order - lag : -lag] for lag in range(1, order + 1))])
        for one in series
        if len(one) > order
    ]
    return np.vstack(pasts), np.vstack([one[order:] for one in series])


def retimed(series: Floats, times: Floats) -> Floats:
    """``series[time, ...]`` at other ``times``, by a cubic spline: the way to another frame rate."""
    from scipy.interpolate import CubicSpline

    return np.asarray(CubicSpline(np.arange(len(series)), series)(times))


def _counts(series: Sequence[Floats], order: int, trust: Sequence[Floats] | None) -> Floats:
    pasts, nexts = lagged([one[:, None] for one in trust or [np.ones(len(one)) for one in series]], order)
    return np.asarray(np.hstack([pasts[:, 1:], nexts]).min(axis=1))
