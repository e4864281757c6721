"""Learn what an object looks like from nothing but a box around it."""

import numpy as np

from limner.core.arrays import Bools, Floats, Ints
from limner.methods.regions.grabcut import UNKNOWN, GrabCut, fit_mixture
from limner.models.mixture import Mixture

_ROUNDS = 4
_COARSE_VOXELS = {2: 12_000, 3: 60_000}


def off_centre(shape: tuple[int, ...], box: tuple[slice, ...]) -> Floats:
    """From 0 in the middle of ``box`` to 1 in its corners."""
    result = np.zeros(shape, np.float32)
    for index, part in zip(np.indices(shape, np.float32, sparse=True), box, strict=True):
        result += ((2 * index - (part.start + part.stop - 1)) / (part.stop - part.start)) ** 2 / len(shape)
    return result


def centre_prior(distance: Floats) -> Floats:
    """Costs for background and object: a box's corners are seldom what it was drawn around."""
    return np.stack([np.zeros(distance.size, np.float32), 2 * (distance.ravel() - 0.35)])


def filling(engine: GrabCut, fixed: Ints, prior: Floats) -> Ints:
    """Cut, and favour the object more in ``prior`` until it is of some size: a box is drawn around
    something, yet the cheapest boundary is none."""
    for _ in range(5):
        labels = engine.solve(fixed, prior)
        if np.count_nonzero(labels) > 0.04 * np.count_nonzero(fixed):
            break
        prior[1] -= 0.4
    return labels


def mixtures_from_box(
    values: Floats, spacing: Floats, inside: Bools, distance: Floats, strength: float
) -> list[Mixture]:
    """Background and object, by GrabCut's alternation on a thinned image.

    It starts from the voxels that look least like the box's surroundings (Lempitsky et al., 2009),
    because starting from the whole box teaches the object's mixture the background.
    """
    side = (inside.size * spacing.prod() / _COARSE_VOXELS[inside.ndim]) ** (1 / inside.ndim)
    held = np.argwhere(inside)
    strides = np.clip(np.rint(side / spacing), 1, np.ptp(held, axis=0)[::-1] // 8 + 1).astype(int)
    # In step with one voxel of the box, so that however thin it is, it is not missed.
    thin = tuple(slice(at % stride, None, stride) for at, stride in zip(held[0], strides[::-1], strict=True))
    coarse = GrabCut(
        np.ascontiguousarray(values[:, *thin]),
        spacing * strides,
        2,
        strength / strides.prod() ** (1 / inside.ndim),
    )
    surroundings = fit_mixture(values.reshape(len(values), -1)[:, ~inside.ravel()])
    inside, distance = inside[thin], distance[thin]
    oddness = -surroundings.log_density(coarse.samples).reshape(inside.shape) - 2 * distance
    if len(values) == 1:  # in grey, the oddest thing is bone or air; the box's middle is the better guide
        middle = inside & (distance <= np.quantile(distance[inside], 0.12))
        oddness += (
            fit_mixture(coarse.samples[:, middle.ravel()]).log_density(coarse.samples).reshape(inside.shape)
        )
    plain, odd = np.quantile(oddness[inside], [0.33, 0.7])
    labels = np.select([inside & (oddness >= odd), inside & (oddness > plain)], [1, UNKNOWN], 0)
    fixed, prior = np.where(inside, UNKNOWN, 0), centre_prior(distance)
    if labels.all():  # the thinning has missed a narrow rim of background
        return [surroundings, fit_mixture(coarse.samples)]
    for _ in range(_ROUNDS):
        coarse.learn(labels)
        before, labels = labels, filling(coarse, fixed, prior)
        if not labels.any() or np.array_equal(before, labels):
            break
    return coarse.mixtures
