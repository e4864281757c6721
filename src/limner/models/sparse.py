"""The sparse information model: a whole from a few of its elements (Florin, 2007, chapter 2).

An exemplar is an array ``[element, ...]`` in a reference space. Its elements may be slices, frames or
the rows of a scan.
"""

from dataclasses import dataclass

import numpy as np

from limner.core.arrays import Floats, Ints
from limner.numerics.autoregression import schwarz
from limner.numerics.kriging import kriging

#: The weights of image support and of robustness, as shares of the reconstruction error.
_SUPPORT, _ROBUSTNESS = 0.1, 0.25


@dataclass(frozen=True, eq=False)
class SparseModel:
    mean: Floats
    #: Between elements: the mean product of their departures from the mean. The operator for any
    #: set of key elements follows from it.
    covariance: Floats
    #: For each element, how badly images show it: 0 at best, 1 on average.
    obscurity: Floats
    #: For each element, the mean square of its change over half a step along the axis.
    steepness: Floats

    @classmethod
    def fit(cls, exemplars: Floats, obscurity: Floats | None = None) -> SparseModel:
        count, length = exemplars.shape[:2]
        mean = exemplars.mean(axis=0)
        covariance, steepness = np.zeros((length, length)), np.zeros(length)
        for exemplar in exemplars:
            rows = (exemplar - mean).reshape(length, -1).astype(np.float64)
            covariance += rows @ rows.T / (rows.shape[1] * max(count - 1, 1))
            steepness += np.square(np.gradient(exemplar, axis=0) / 2).reshape(length, -1).mean(axis=1) / count
        shown = np.ones(length) if obscurity is None or not obscurity.any() else obscurity / obscurity.mean()
        return cls(mean, covariance, shown, steepness)

    def operator(self, keys: Ints, noise: float = 0.0) -> tuple[Floats, Floats]:
        """The generalised linear operator ``[element, key]``, and each element's expected squared error.

        ``noise``, the variance of errors in the keys, is the ridge of the thesis's equation 2.12.
        """
        return kriging(self.covariance, keys, noise)

    def reconstruct(self, keys: Ints, elements: Floats, noise: float = 0.0) -> Floats:
        """The whole exemplar, from its ``elements`` at any ``keys``."""
        weights = self.operator(keys, noise)[0].astype(self.mean.dtype)
        return np.asarray(self.mean + np.tensordot(weights, elements - self.mean[keys], 1))

    def energy(self, keys: Ints) -> float:
        """Reconstruction error, plus what poorly shown keys and keys a little out of place would add."""
        weights, errors = self.operator(keys)
        slips = np.square(weights).sum(axis=0) @ self.steepness[keys]
        return float(errors.sum() * (1 + _SUPPORT * self.obscurity[keys].mean()) + _ROBUSTNESS * slips)

    def keys(self, count: int | None = None, noise: float = 0.0) -> Ints:
        """The best ``count`` key elements; by default, as many as the Schwarz criterion prefers.

        ``noise`` is the variance with which any element can be known: more keys gain little below it.
        """
        length = len(self.mean)
        if count is not None:
            return self._improved(
                np.linspace(0, length - 1, 2 * min(count, length) + 1)[1::2].round().astype(int)
            )
        best = (np.inf, np.zeros(0, int))
        for tried in range(1, length // 2 + 1):
            keys = self.keys(tried)
            score = schwarz(self.energy(keys) + length * noise, length, tried)
            if score < best[0]:
                best = (score, keys)
            elif tried > len(best[1]) + 1:
                break
        return best[1]

    def _improved(self, keys: Ints) -> Ints:
        """Move one key at a time to its best place, until none moves. A gradient would stop sooner."""
        energy, moved = self.energy(keys), True
        while moved:
            moved = False
            for n in range(len(keys)):
                bounds = np.r_[-1, keys, len(self.mean)]
                for place in range(bounds[n] + 1, bounds[n + 2]):
                    tried = np.r_[keys[:n], place, keys[n + 1 :]]
                    if (lower := self.energy(tried)) < energy * (1 - 1e-9):
                        keys, energy, moved = tried, lower, True
        return keys
