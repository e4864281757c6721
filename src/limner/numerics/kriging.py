"""The best linear prediction of some quantities from others, given how they all vary together."""

import numpy as np

from limner.core.arrays import Floats, Ints


def kriging(covariance: Floats, known: Ints, noise: float = 0.0) -> tuple[Floats, Floats]:
    """The weights ``[all, known]`` that predict every entry from the known ones, and the variance left.

    ``noise`` is the variance of the errors in the known entries.
    """
    cross = covariance[:, known]
    weights = np.linalg.lstsq(cross[known] + noise * np.eye(len(known)), cross.T, rcond=1e-13)[0].T
    return weights, np.maximum(np.diag(covariance) - (weights * cross).sum(axis=1), 0)
