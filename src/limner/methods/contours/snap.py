"""The default contour: the best outline near a rough one, found exactly by graph cuts."""

import numpy as np
from scipy import ndimage

from limner.core.arrays import Bools, Floats
from limner.core.progress import announce
from limner.methods.contours.terms import SAMPLES, Histograms
from limner.models.potts import contrast_weights
from limner.numerics.distance import signed_distance
from limner.numerics.filters import gaussian
from limner.numerics.maxflow import GridCut
from limner.numerics.neighbours import Neighbourhood
from limner.numerics.sampling import thinned

_ROUNDS, _STRENGTH = 4, 3.5


def snap(intensities: Floats, rough: Bools, spacing: Floats, reach: float) -> tuple[Bools, Floats]:
    """The outline, and each voxel's cost of lying inside it.

    A rough mask errs in a habitual way: too small all round, say. So after each cut, the prior is
    centred on how far the outline typically moved, and narrowed to how much that varied.
    """
    voxel = float(spacing.prod() ** (1 / len(spacing)))
    samples = np.stack([gaussian(channel, 0.3 * voxel, spacing).ravel() for channel in intensities])
    distance, pairs = signed_distance(rough, spacing).ravel(), Neighbourhood.of(rough.shape)
    graph = GridCut(pairs, *contrast_weights(pairs, samples, spacing, _STRENGTH))
    near = np.flatnonzero(distance <= reach)
    samples, distance, cost = samples[:, near], distance[near], np.full(rough.size, np.inf, np.float32)
    # At first only the mask's core and the far surroundings can be trusted as examples.
    inside, outside = distance <= 0.4 * distance.min(), distance >= 0.5 * distance.max()
    offset, spread, result = 0.0, reach / 2, rough
    heart = near[distance <= 0.6 * distance.min()]
    for done in range(_ROUNDS):
        announce("Moving the contour", done, _ROUNDS)
        costs = Histograms().costs(
            [samples[:, thinned(np.flatnonzero(examples), SAMPLES)] for examples in (outside, inside)],
            samples,
        )
        beyond = (distance - offset) / spread
        cost[near] = np.clip(costs[1] - costs[0], -1, 2) + np.where(
            beyond > 0, beyond, np.maximum(0.4 * beyond, -3)
        )
        cost[heart] -= 2 * _STRENGTH  # or a small object would be cheaper gone than outlined
        result = graph.solve(cost).reshape(rough.shape)
        inside = result.ravel()[near]
        if inside.all() or not inside.any():
            break
        border = result ^ np.roll(result, 1, axis=-1) | result ^ np.roll(result, 1, axis=-2)
        low, offset, high = np.quantile(distance[border.ravel()[near]], [0.25, 0.5, 0.75]).tolist()
        spread, outside = max(2 * (high - low), 3 * voxel), ~inside
    parts, count = ndimage.label(result)
    touching = np.bincount(parts[rough], minlength=count + 1) > 0
    return touching[parts] & result, cost.reshape(rough.shape)
