"""What a figure and its background look like: everywhere, and near each pixel on the last frame."""

import math

import numpy as np

from limner.core.arrays import Array, Bools, Floats, Ints
from limner.core.jit import kernel
from limner.core.threads import thread_map
from limner.methods.motion.carrying import Carried
from limner.numerics.filters import gaussian

_BANDWIDTH = 0.2  # of the lens's spread
#: The ground counts less by a factor of e with each such share of the size away from the figure.
_NEAR = 0.4
_BINS, _RANGE = 40, 3.0
_SUREST = 4.0  # log odds


class Appearance:
    """Views are `Lens.view`'s, and ``depth`` is the signed distance to the outline, in units of its size."""

    def __init__(self, view: Floats, depth: Floats) -> None:
        self._channels = len(view)
        self._drawn, self._ground = self._densities(view, depth, 0.0)
        self._figure = self._drawn

    def learn(self, view: Floats, depth: Floats, support: float) -> None:
        """The drawn frame keeps half of the say on the figure, so that mistakes cannot take over."""
        figure, ground = self._densities(view, depth, 0.015)
        self._figure = self._figure + 0.1 * support**2 * ((figure + self._drawn) / 2 - self._figure)
        self._ground = self._ground + 0.3 * support**2 * (ground - self._ground)

    def resemblance(self, view: Floats, inside: Bools) -> float:
        """From 0 to 1: how like the drawn figure's the colours ``inside`` are, after Bhattacharyya."""
        found = self._density(view, inside)
        return float(np.sqrt(found * self._drawn).sum() / (np.sqrt(found.sum() * self._drawn.sum()) + 1e-9))

    def odds(self, view: Floats, carried: Carried | None = None) -> Floats:
        """The log odds of each pixel being the figure's."""
        bins = self._bins(view)
        densities = [self._figure[bins], self._ground[bins]]
        if carried:
            # Limbs stray further from their flow than the ground does.
            searches = [(densities[0], carried.figure, 3, 2), (densities[1], carried.ground, 2, 1)]
            densities = thread_map(lambda search: _with_neighbours(view, *search), searches)
        return np.asarray(np.log((densities[0] + 1e-3) / (densities[1] + 1e-3)).clip(-_SUREST, _SUREST))

    def _bins(self, view: Floats) -> Ints:
        bins = ((view + _RANGE) * (_BINS / 2 / _RANGE)).clip(0, _BINS - 1).astype(np.int32)
        return np.asarray(np.ravel_multi_index(tuple(bins), (_BINS,) * self._channels))

    def _densities(self, view: Floats, depth: Floats, gap: float) -> tuple[Floats, Floats]:
        nearness = (depth > gap) * np.exp(-depth.clip(0) / _NEAR)
        return self._density(view, depth < -gap), self._density(view, nearness)

    def _density(self, view: Floats, weights: Array) -> Floats:
        shape, counted = (1, 1, *(_BINS,) * self._channels)[-3:], weights > 0
        counts = np.bincount(self._bins(view[:, counted]), weights[counted], math.prod(shape)).reshape(shape)
        smooth = gaussian(counts, (np.array(shape) > 1)[::-1]).ravel()
        return np.asarray(smooth * np.float32((_BINS / 2 / _RANGE) ** self._channels / (counts.sum() + 1e-9)))


def _with_neighbours(view: Floats, usual: Floats, layers: Floats, reach: int, stride: int) -> Floats:
    (total, weight), scratch = np.zeros((2, *usual.shape), np.float32), np.empty(usual.shape[1], np.float32)
    _add_neighbours(view, layers[:-1], layers[-1], reach, stride, _BANDWIDTH, scratch, total, weight)
    volume = (math.pi / 2 if len(view) == 1 else math.pi**2) * _BANDWIDTH ** len(view)
    return np.asarray(0.3 * usual + 0.7 * (total / volume + usual / 2) / (weight + 0.5))


@kernel
def _add_neighbours(
    view: Floats,
    earlier: Floats,
    counts: Floats,
    reach: int,
    stride: int,
    width: float,
    scratch: Floats,
    total: Floats,
    weight: Floats,
) -> None:
    """A kernel density, with heavy tails, over the earlier view's pixels around each one."""
    rows, columns = counts.shape
    sharpness, far = np.float32(1 / width**2), reach * stride
    for y in range(rows):
        for dy in range(-far, far + 1, stride):
            for dx in range(-far, far + 1, stride) if 0 <= y + dy < rows else range(0):
                near = np.float32(math.exp(-2 * (dx * dx + dy * dy) / far**2))
                low, high = max(0, -dx), max(min(columns, columns - dx), -dx, 0)
                apart, there = scratch[: high - low], counts[y + dy, low + dx : high + dx]
                for x in range(len(apart)):
                    apart[x] = 1
                for channel in range(len(view)):
                    ours, theirs = view[channel, y, low:high], earlier[channel, y + dy, low + dx : high + dx]
                    for x in range(len(theirs)):
                        apart[x] += sharpness * (ours[x] - theirs[x]) * (ours[x] - theirs[x])
                sums, weights = total[y, low:high], weight[y, low:high]
                for x in range(len(there)):
                    sums[x] += near * there[x] / (apart[x] * apart[x])
                    weights[x] += near * there[x]
