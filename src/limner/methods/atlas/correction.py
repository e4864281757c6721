"""Learn, from the aligned atlases, how each label departs from where the other atlases put it."""

from collections.abc import Callable, Iterator

import numpy as np
from scipy import ndimage
from scipy.special import expit, logit

from limner.core.arrays import Bools, Floats
from limner.core.threads import thread_map
from limner.methods.atlas.patches import UNLIKE
from limner.methods.atlas.shelf import Shelf
from limner.methods.atlas.tiles import Verdict
from limner.models.context import Context
from limner.models.network import Network
from limner.numerics.distance import distance_to
from limner.numerics.filters import gaussian

_SAMPLES = 90_000
#: The network's share in the pooled log odds; and the chance that even all atlases together are wrong.
_TRUST, _SLIP = 0.5, 0.02
#: An atlas counts as this power of its Dice with the result so far.
_CHOOSY = 8
#: With fewer atlases there is nothing to learn from.
LEAST_ATLASES = 4


def corrected(target: Floats, shelf: Shelf, verdict: Verdict, seed: int) -> Verdict:
    """Each label gets a network of its own, whose opinion is pooled with the ``verdict``'s."""
    boxes = ndimage.find_objects(verdict.leaders[0])

    def reconsidered(number: int) -> tuple[tuple[slice, ...], Floats]:
        window = tuple(slice(max(part.start - 6, 0), part.stop + 6) for part in boxes[number - 1])
        share = ((verdict.leaders[:, *window] == number) * verdict.shares[:, *window]).sum(
            axis=0, dtype=np.float32
        )
        return window, _pooled(target[window], shelf, window, number, share, seed)

    numbers = [number for number, box in enumerate(boxes, 1) if box]
    best, highest = np.zeros(target.shape, np.uint8), np.zeros(target.shape, np.float32)
    total, chances = (
        np.zeros_like(highest),
        None if verdict.chances is None else np.zeros_like(verdict.chances),
    )
    for number, (window, chance) in zip(numbers, thread_map(reconsidered, numbers), strict=True):
        best[window][chance > highest[window]] = number
        np.maximum(highest[window], chance, out=highest[window])
        total[window] += chance
        if chances is not None:
            chances[number][window] = chance
    best[highest <= 1 - total] = 0
    if chances is not None:
        chances[0] = (1 - total).clip(0)
        chances /= np.maximum(total, 1)
    return Verdict(best[None], highest[None], chances)


def _pooled(
    target: Floats, shelf: Shelf, window: tuple[slice, ...], number: int, share: Floats, seed: int
) -> Floats:
    def masks() -> Iterator[Bools]:
        return (shelf.read(window, atlas)[1] == number for atlas in range(len(shelf)))

    votes = np.zeros(target.shape, np.float32)
    for mask in masks():
        votes += mask
    soft = gaussian(votes / len(shelf) + share, 1.5) / 2
    band, random = np.flatnonzero((soft > 0.01) & (soft < 0.99)), np.random.default_rng([seed, number])
    features, inside = [], []
    each = min(_SAMPLES // len(shelf), 2 * len(band))
    for atlas in range(len(shelf) if len(band) else 0):
        values, labels = shelf.read(window, atlas)
        own, chosen = labels == number, np.sort(random.choice(band, each))
        chosen = chosen[values.ravel()[chosen] < UNLIKE]
        features.append(_context(values.astype(np.float32), (votes - own) / (len(shelf) - 1)).at(chosen).T)
        inside.append(own.ravel()[chosen])
    if not inside or not 20 < np.count_nonzero(answers := np.concatenate(inside)) < len(answers) - 20:
        return share
    table = np.concatenate(features, out=np.empty((len(answers), features[0].shape[1]), np.float32))
    network = Network.fit(table, answers, (64, 32), [(4e-3, 3), (6e-4, 1)], seed=seed)
    odds = _odds(share)
    learned = _context(target, votes / len(shelf)).odds(network, band).clip(-6, 6)
    odds.ravel()[band] += _TRUST * (learned - odds.ravel()[band])
    return _without_strays(_by_the_closest(_chance(odds), votes / len(shelf), masks), votes)


def _odds(chance: Floats) -> Floats:
    return np.asarray(logit(_SLIP + (1 - 2 * _SLIP) * chance.clip(0, 1)))


def _chance(odds: Floats) -> Floats:
    return np.asarray((expit(odds) - _SLIP) / (1 - 2 * _SLIP)).clip(0, 1)


def _by_the_closest(chance: Floats, plain: Floats, masks: Callable[[], Iterator[Bools]]) -> Floats:
    """Replace the ``plain`` vote's part in ``chance`` by that of the atlases that agree with the result.

    Atlases that miss an organ miss it each in their own way, yet together outvote those that found it.
    """
    possible, rest = chance > 0, _odds(chance) - _odds(gaussian(plain, 1))
    for _ in range(2):
        vote, total, size = np.zeros_like(plain), 1e-30, chance.sum()
        for mask in masks():
            weight = float(2 * chance.sum(where=mask) / (np.count_nonzero(mask) + size + 1)) ** _CHOOSY
            vote[mask] += weight
            total += weight
        chance = possible * _chance(rest + _odds(gaussian(vote / total, 1)))
    return chance


def _without_strays(chance: Floats, votes: Floats) -> Floats:
    """Drop lesser pieces that few atlases voted for: look-alikes, such as bright bowel beside a kidney.

    A piece that hangs on by a thin neck counts as a separate one.
    """
    for sigma, level in ((1.5, 0.7), (0, 0.5)):
        pieces, count = ndimage.label(gaussian(chance, sigma) > level)
        if count > 1:
            sizes, support = (np.bincount(pieces.ravel(), weights)[1:] for weights in (None, votes.ravel()))
            main = support.argmax()
            stray = (support < 0.6 * support[main]) & (support / sizes < 0.75 * support[main] / sizes[main])
            if stray.any() and sizes[main] > 0.25 * chance.sum():  # a thin organ has no main piece
                to_stray, to_kept = (distance_to(np.r_[False, which][pieces]) for which in (stray, ~stray))
                chance = np.where(to_stray < to_kept, 0, chance)
    return chance


def _context(values: Floats, prior: Floats) -> Context:
    context, prior = Context(values.shape), gaussian(prior, 1)
    contrast = values - np.float32(np.median(values[prior >= 0.7 * prior.max()]))
    skip = 0 if len(values) == 1 else None
    context.read(contrast, axes=(1, 2), corners=(1,), skip=skip)
    soft = context.read(gaussian(contrast, 1), axes=(3,), corners=(2,), skip=skip)
    context.read(gaussian(np.abs(soft), 2), axes=(5,), skip=skip)
    context.read(prior, axes=(2,), skip=skip)
    context.read_across(contrast, context.read(gaussian(prior, 2)), (-3, -2, -1, 1, 2, 3))
    context.read_place(np.zeros(3), np.array(values.shape[::-1]))
    return context
