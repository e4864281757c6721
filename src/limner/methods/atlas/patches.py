"""Fusion that weighs each atlas by how like the target it is, patch by patch."""

import itertools
from dataclasses import dataclass

import numpy as np
from scipy import ndimage
from scipy.special import softmax

from limner.core.arrays import Bools, Floats, Ints
from limner.core.jit import kernel
from limner.numerics.filters import gaussian

_POTTS = 0.35

#: The `comparable` value where an atlas does not reach.
UNLIKE = 6.0


@dataclass(frozen=True, eq=False)
class Patches:
    """In voxels along z, y and x: a patch's radius, how far a match is sought, and the patches' spacing."""

    radius: Ints
    search: Ints
    stride: Ints

    @classmethod
    def of(cls, spacing: Floats, *, searching: bool) -> Patches:
        thin = np.zeros(3)
        thin[-len(spacing) :] = (spacing.min() / spacing)[::-1]
        radius, search = (np.where(thin > 0, np.rint(n * thin).clip(1), 0).astype(int) for n in (1, 2))
        if len(spacing) == 2:
            radius, search = 2 * radius, 2 * search
        return cls(radius, search * searching, (radius + 1).clip(1, 2))

    @property
    def halo(self) -> Ints:
        return 2 * self.radius + self.search


def comparable(values: Floats, spacing: Floats) -> Floats:
    """`equalised` values with their local contrast brought out, which a gain across the scan leaves alone."""
    sigma = 2 * spacing.min()
    detail = values - gaussian(values, sigma, spacing)
    spread = gaussian(np.square(detail), sigma, spacing)
    floor = np.float32(0.3 * spread.mean() + 1e-12)
    return np.asarray(0.4 * detail / np.sqrt(spread + floor) + 0.6 * values / (values.std() or 1))


def tile_votes(
    target: Floats, images: Floats, labels: Ints, count: int, patches: Patches, method: str
) -> Floats:
    """``[z, y, x, label]`` for a tile less its halo. ``images`` and ``labels`` are ``[z, y, x, atlas]``."""
    shape, atlases = target.shape, images.shape[-1]
    core = tuple(slice(n, size - n) for n, size in zip(patches.halo, shape, strict=True))
    edge = patches.radius + patches.search
    lattice = tuple(
        slice(n, size - n, step) for n, size, step in zip(edge, shape, patches.stride, strict=True)
    )
    disputed = np.zeros(shape, bool)
    disputed[core] = labels[core].min(axis=-1) != labels[core].max(axis=-1)
    active = ndimage.maximum_filter(disputed, 2 * patches.radius + 1)[lattice]
    centres = np.arange(target.size).reshape(shape)[lattice][active]
    patch, moves = (_offsets(radius, shape) for radius in (patches.radius, patches.search))
    flat = target.ravel(), images.reshape(-1, atlases)
    best, distances = (
        np.zeros((len(centres), atlases), np.int64),
        np.full((len(centres), atlases), np.inf, np.float32),
    )
    # Among matches that are about as good, the nearest is the likeliest.
    handicaps = 1 + 0.02 * np.square(_steps(patches.search)).sum(axis=1, dtype=np.float32)
    _search(*flat, centres, patch, moves, handicaps, best, distances, np.empty(atlases, np.float32))
    distances += 1e-6 * len(patch)
    if method == "joint":
        weights = _joint_weights(*flat, centres, patch, best)
    elif method == "patch":
        weights = _memberships(distances, active)
    else:
        weights = softmax(-4 * np.log(distances), axis=1)
    votes = np.zeros((*shape, count), np.float32)
    _vote(
        labels.reshape(-1, atlases),
        centres,
        patch,
        best,
        weights.astype(np.float32),
        votes.reshape(-1, count),
    )
    votes, agreed = votes[core], ~disputed[core]
    votes[agreed] = np.eye(count, dtype=np.float32)[labels[core][agreed, 0]]
    return np.asarray(votes / votes.sum(axis=-1, keepdims=True))


def _steps(radius: Ints) -> Ints:
    return np.array(list(itertools.product(*(range(-n, n + 1) for n in radius))))


def _offsets(radius: Ints, shape: tuple[int, ...]) -> Ints:
    return np.asarray(_steps(radius) @ np.array([shape[1] * shape[2], shape[2], 1]))


def _joint_weights(target: Floats, images: Floats, centres: Ints, patch: Ints, best: Ints) -> Floats:
    """Atlases that err alike share one weight between them (Wang and others, 2013)."""
    weights, atlases = np.empty(best.shape), best.shape[1]
    for start in range(0, len(centres), 256):
        some = np.s_[start : start + 256]
        errors = np.empty((len(best[some]), atlases, len(patch)), np.float32)
        _errors(target, images, centres[some], patch, best[some], errors)
        together = np.square(errors @ errors.transpose(0, 2, 1) / len(patch), dtype=np.float64)
        usual = np.median(np.diagonal(together, axis1=1, axis2=2), axis=1)[:, None, None]
        together += (0.4 * usual + 1e-12) * np.eye(atlases)
        weights[some] = np.linalg.solve(together, np.ones(atlases)).clip(0)
    return np.asarray(weights / weights.sum(axis=1, keepdims=True))


def _memberships(distances: Floats, active: Bools) -> Floats:
    """The lecture's model, by mean fields: a patch comes from one atlas, and likely its neighbours' one."""
    evidence = -distances / (0.3 * distances.min(axis=1, keepdims=True))
    chances, (z, y, x) = (
        np.zeros((*(n + 2 for n in active.shape), distances.shape[1]), np.float32),
        np.nonzero(active),
    )
    chances[z + 1, y + 1, x + 1] = softmax(evidence, axis=1)
    ways = np.vstack([np.eye(3, dtype=int), -np.eye(3, dtype=int)]) + 1
    for sweep in range(6):
        turn = (z + y + x) % 2 == sweep % 2  # neighbours updated at once could oscillate
        a, b, c = z[turn], y[turn], x[turn]
        agreement = sum(chances[a + i, b + j, c + k] for i, j, k in ways)
        chances[a + 1, b + 1, c + 1] = softmax(evidence[turn] + _POTTS * agreement, axis=1)
    return chances[z + 1, y + 1, x + 1]


@kernel
def _search(
    target: Floats,
    images: Floats,
    centres: Ints,
    patch: Ints,
    moves: Ints,
    handicaps: Floats,
    best: Ints,
    distances: Floats,
    sums: Floats,
) -> None:
    """Atlases lie side by side in memory, so that the processor compares many at once."""
    for n in range(len(centres)):
        for move in range(len(moves)):
            for atlas in range(len(sums)):
                sums[atlas] = 0
            for offset in patch:
                wanted, found = (
                    target[np.uint64(centres[n] + offset)],
                    images[np.uint64(centres[n] + offset + moves[move])],
                )
                for atlas in range(len(sums)):
                    sums[atlas] += (found[atlas] - wanted) * (found[atlas] - wanted)
            for atlas in range(len(sums)):
                if sums[atlas] * handicaps[move] < distances[n, atlas]:
                    distances[n, atlas], best[n, atlas] = sums[atlas] * handicaps[move], moves[move]


@kernel
def _errors(target: Floats, images: Floats, centres: Ints, patch: Ints, best: Ints, errors: Floats) -> None:
    for n in range(len(centres)):
        for atlas in range(best.shape[1]):
            for place in range(len(patch)):
                at = centres[n] + patch[place]
                errors[n, atlas, place] = abs(
                    images[np.uint64(at + best[n, atlas]), atlas] - target[np.uint64(at)]
                )


@kernel
def _vote(labels: Ints, centres: Ints, patch: Ints, best: Ints, weights: Floats, votes: Floats) -> None:
    for n in range(len(centres)):
        for atlas in range(best.shape[1]):
            if weights[n, atlas] > 1e-4:
                for offset in patch:
                    at = centres[n] + offset
                    votes[np.uint64(at), labels[np.uint64(at + best[n, atlas]), atlas]] += weights[n, atlas]
