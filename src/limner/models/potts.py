"""The contrast-sensitive Potts prior: a boundary is cheap where the image has an edge."""

import numpy as np
from numpy.typing import ArrayLike

from limner.core.arrays import Floats
from limner.numerics.maxflow import Weights
from limner.numerics.neighbours import Neighbourhood
from limner.numerics.sampling import thinned

_AT_AN_EDGE = 0.02  # of the full weight, so that even a strong edge is not free to wander along


def contrast_weights(
    pairs: Neighbourhood, samples: Floats, spacing: ArrayLike, strength: float
) -> tuple[Weights, float]:
    """Weights for ``samples[channel, voxel]``, and the largest of them.

    Through a flat region, a boundary costs about ``strength`` for each voxel that it passes.
    """
    sides = np.broadcast_to(np.asarray(spacing, np.float64), pairs.ndim)
    full = (strength * pairs.areas(sides / np.exp(np.log(sides).mean()))).tolist()
    offsets, sharpness = pairs.offsets.tolist(), []
    for offset in offsets:
        steps = thinned(samples[:, offset:], 8192) - thinned(samples[:, :-offset], 8192)
        sharpness.append(-0.5 / max(float(np.square(steps).sum(axis=0).mean()), 1e-6))

    def weights(step: int, start: int, stop: int) -> Floats:
        change = samples[:, start + offsets[step] : stop + offsets[step]] - samples[:, start:stop]
        result: Floats = np.square(change, out=change).sum(axis=0)
        np.exp(np.maximum(result * sharpness[step], -30, out=result), out=result)
        result *= (1 - _AT_AN_EDGE) * full[step]
        result += _AT_AN_EDGE * full[step]
        return result

    return weights, max(full, default=0.0)
