"""Correct a predicted shape by the image, within its shape space (Florin, 2007, equations 3.13 to 3.15)."""

import numpy as np
from scipy.special import expit

from limner.core.arrays import Floats
from limner.core.grid import Grid
from limner.models.dynamics import Prediction
from limner.models.outline import Outline
from limner.numerics.flow import best_shift
from limner.numerics.resampling import resampled

#: In sizes: how blurred a shape's edge is taken to be, and how far it may slip after the search.
_SOFTNESS, _SLIP = 0.03, 0.1
#: What a voxel counts against the prediction; and the share of that for one that may only be hidden.
_EVIDENCE, _ABSENCE = 0.1, 0.15


def fitted(predicted: Prediction, inside: Floats, grid: Grid, reach: float) -> Outline:
    """The shape that best trades each voxel's chance of being ``inside`` against staying as predicted.

    Its place is searched for, within ``reach`` sizes. The rest is a logistic regression on the modes.
    """
    space, weights = predicted.space, _ABSENCE + (1 - _ABSENCE) * inside
    expected = (predicted.outline().on(grid) < 0).astype(np.float32)
    wanted, voxels = 0.5 + weights * (inside - 0.5), reach * np.exp(predicted.pose[-1]) / grid.spacing.min()
    shift = best_shift(wanted[None], expected[None], expected, np.zeros(grid.ndim), voxels)[0]
    pose = predicted.pose + np.append(shift * grid.spacing, 0)
    chances, counts = (
        resampled(each, grid, space.grid(pose)).ravel() for each in (inside, _EVIDENCE * weights)
    )
    slopes = np.reshape(np.gradient(predicted.distances.reshape(space.shape), space.side), (grid.ndim, -1))
    modes = np.vstack([_SLIP * slopes, space.basis.modes * np.sqrt(space.basis.variances / 2)[:, None]])
    amounts, distances = np.zeros(len(modes)), predicted.distances
    for _ in range(5):
        found = expit(-distances / _SOFTNESS)
        curvature = (modes * (counts * found * (1 - found))) @ modes.T / _SOFTNESS**2
        slope = modes @ (counts * (chances - found)) / _SOFTNESS + amounts
        step = np.linalg.solve(curvature + np.eye(len(modes)), slope)
        amounts -= step / max(1.0, float(np.abs(step).max()))
        distances = predicted.distances + amounts @ modes
    return space.outline(pose, distances)
