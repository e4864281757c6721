"""Principal components, and the probabilistic model that goes with them (Tipping and Bishop, 1999)."""

from dataclasses import dataclass

import numpy as np

from limner.core.arrays import Bools, Floats


@dataclass(frozen=True, eq=False)
class PCA:
    mean: Floats
    #: Orthonormal rows, the strongest first.
    modes: Floats
    variances: Floats
    #: The variance, in each remaining direction, that the modes leave out.
    noise: float

    @classmethod
    def fit(cls, samples: Floats, *, most: int | None = None, share: float = 1.0) -> PCA:
        """The modes of ``samples[sample, entry]``: at ``most`` so many, and only enough for ``share``."""
        mean = samples.mean(axis=0)
        centred = samples - mean
        wide = len(centred) < centred.shape[1]  # then the smaller eigenproblem is that of the samples
        products = (centred @ centred.T if wide else centred.T @ centred).astype(np.float64)
        squares, vectors = (each[..., ::-1] for each in np.linalg.eigh(products))
        rank = np.count_nonzero(squares > squares[0] * max(30 * np.finfo(centred.dtype).eps, 1e-12))
        enough = np.searchsorted(np.cumsum(squares[:rank]), share * squares[:rank].sum()) + 1
        kept = min(rank, int(enough), rank if most is None else most)
        modes = vectors[:, :kept].T
        if wide:
            modes = (modes / np.sqrt(squares[:kept, None])).astype(centred.dtype) @ centred
        modes *= np.sign(modes[np.arange(kept), np.abs(modes).argmax(axis=1)])[:, None]
        variances = squares[:rank] / max(len(centred) - 1, 1)
        noise = float(variances[kept:].sum()) / max(centred.shape[1] - kept, 1)
        return cls(mean, np.ascontiguousarray(modes, centred.dtype), variances[:kept], noise)

    def updated(self, sample: Floats, share: float, most: int) -> PCA:
        """With one more ``sample``, which takes this ``share`` of all the weight (Hall and others, 1998)."""
        offset = sample - self.mean
        along = self.modes @ offset
        rest = offset - along @ self.modes
        rest -= (self.modes @ rest) @ self.modes  # twice, or rounding would slowly skew the modes
        modes, variances, length = self.modes, self.variances, np.linalg.norm(rest)
        if length > 1e-4 * np.linalg.norm(offset):
            modes, variances = np.vstack([modes, rest / length]), np.r_[variances, 0]
            along = np.r_[along, length]
        squares, turn = np.linalg.eigh((1 - share) * (np.diag(variances) + share * np.outer(along, along)))
        kept = np.flatnonzero(squares > 1e-9 * squares.max(initial=0))[::-1][:most]
        turned = turn[:, kept].T.astype(modes.dtype) @ modes
        return PCA(self.mean + offset * share, turned, squares[kept], self.noise)

    def project(self, samples: Floats, bound: float = np.inf) -> Floats:
        """Coefficients, each kept within ``bound`` standard deviations."""
        limit = bound * np.sqrt(self.variances)
        return np.asarray(((samples - self.mean) @ self.modes.T).clip(-limit, limit))

    def reconstruct(self, coefficients: Floats) -> Floats:
        return np.asarray(self.mean + coefficients.astype(self.modes.dtype) @ self.modes)

    def given(self, known: Bools, values: Floats, noise: float) -> PCA:
        """What remains possible once some entries are seen, with errors of variance ``noise``."""
        factors = self.modes.T * np.sqrt(self.variances)
        seen = factors[known] / np.sqrt(noise + self.noise)
        strengths, turn = np.linalg.eigh(seen.T @ seen)
        root = turn / np.sqrt(1 + strengths.clip(0))
        expected = root @ root.T @ seen.T @ (values - self.mean[known]) / np.sqrt(noise + self.noise)
        axes, spreads, _ = np.linalg.svd(np.sqrt(self.variances)[:, None] * root)
        return PCA(self.mean + factors @ expected, axes.T @ self.modes, spreads**2, self.noise)
