"""Learn from the drawn slices what the organ looks like in this very scan."""

import numpy as np
from scipy.special import expit

from limner.core.arrays import Bools, Floats
from limner.core.grid import Grid
from limner.models.cascade import relative
from limner.models.context import Context
from limner.models.network import Network
from limner.numerics.filters import gaussian

_SAMPLES = 12_000


def drawn_odds(
    values: Floats, grid: Grid, distance: Floats, known: Bools, axis: int, reach: float, seed: int
) -> Floats:
    """The log odds, from appearance alone, that each voxel within ``reach`` mm of the surface is inside.

    ``distance`` is to the expected surface; its sign is the truth where ``known``.
    """
    odds, drawn = np.zeros(grid.shape, np.float32), np.flatnonzero(known)
    inside = distance.ravel()[drawn] < 0
    if inside.all() or not inside.any():
        return odds
    side, sides = np.delete(grid.spacing, 2 - axis).max(), grid.spacing
    contrast = np.tanh(
        relative(values, known & (distance < 0), known & (distance > 0) & (distance < 2 * reach)) / 2
    )
    context = Context(grid.shape)
    context.read(contrast)
    soft = context.read(gaussian(contrast, 0.8 * side, sides), axes=(2,), skip=axis)
    softer = context.read(gaussian(contrast, 1.6 * side, sides), axes=(5,), skip=axis)
    context.read(gaussian(contrast, 3.5 * side, sides))
    context.read(gaussian(np.abs(soft - softer), 1.5 * side, sides))
    context.read(gaussian(np.abs(soft), 3 * side, sides))
    context.read(gaussian(np.abs(contrast - soft), side, sides))
    # Each neighbour of the organ has its own look. One slice tells nothing of how that changes across it.
    varied = np.ptp(np.unravel_index(drawn, grid.shape), axis=1)[::-1] > 0
    context.read_place(np.zeros(3), np.where(varied, grid.size, np.inf))
    weights = np.exp(-2 * np.abs(distance.ravel()[drawn].astype(np.float64)).clip(max=10 * reach) / reach)
    weights /= 2 * np.where(inside, weights[inside].sum(), weights[~inside].sum())
    chosen = np.random.default_rng(seed).choice(len(drawn), _SAMPLES, p=weights)
    features = np.ascontiguousarray(context.at(drawn[chosen]).T)
    network = Network.fit(
        features,
        inside[chosen],
        (48, 24),
        [(0.01, 7), (0.002, 1)],
        seed=seed,
        batch=256,
        decay=0.03,
        shuffle=False,
    )
    band = np.flatnonzero(np.abs(distance) < 1.3 * reach)
    chance = expit(context.odds(network, band))
    odds.ravel()[band] = np.log((chance + 0.01) / (1.01 - chance))  # it has seen too little to be surer
    return odds
