"""What an image tells a contour: where its edges are, and which region each voxel looks like."""

from typing import Protocol

import numpy as np

from limner.core.arrays import Bools, Floats
from limner.numerics.filters import gaussian, gaussian_derivative
from limner.numerics.levelset import Front
from limner.numerics.sampling import thinned

_BINS, SAMPLES = 128, 30_000


def edge_strength(values: Floats, sigma: float, spacing: Floats) -> Floats:
    """The length of the gradient of ``values[channel, ...]`` at scale ``sigma``."""
    along = np.eye(values.ndim - 1, dtype=int).tolist()
    squares = sum(
        np.square(gaussian_derivative(channel, sigma, axis, spacing)) for channel in values for axis in along
    )
    return np.asarray(np.sqrt(squares))


def edge_stopping(strength: Floats, near: Bools) -> Floats:
    """From 1 in flat places toward 0 on edges that stand out among the voxels ``near`` the contour."""
    noise, edge = np.quantile(thinned(strength[near], SAMPLES), [0.7, 0.98])
    typical = max(noise, 0.3 * edge, 1e-30)
    return np.asarray(1 / (1 + np.square(strength / np.float32(typical))))


def edge_points(values: Floats, sigma: float, spacing: Floats) -> Bools:
    """Canny's edges of a 2D image: the ridges of its gradient that are well above the rest."""
    from skimage.feature import canny

    return np.asarray(
        canny(values.mean(axis=0), sigma / spacing.min(), 0.8, 0.93, use_quantiles=True, mode="nearest")
    )


class Appearance(Protocol):
    def costs(self, members: list[Floats], samples: Floats) -> Floats:
        """How badly each of ``samples[channel, n]`` fits each region, of which ``members`` are examples."""


class Means:
    """Chan and Vese (2001): the squared distance to each region's mean, in units of their contrast."""

    def costs(self, members: list[Floats], samples: Floats) -> Floats:
        means = np.array([part.mean(axis=1) for part in members])
        contrast = np.square(means[1:] - means[0]).sum(axis=1).min() + np.float32(1e-6)
        return np.asarray(np.square(samples - means[..., None]).sum(axis=1) / contrast)


class Histograms:
    """The negative log of each region's smoothed histogram, channel by channel."""

    def costs(self, members: list[Floats], samples: Floats) -> Floats:
        costs = np.zeros((len(members), samples.shape[1]), np.float32)
        for channel, values in enumerate(samples):
            # The bins are laid over the objects' range: all else need only be known to be outside it.
            low, high = np.quantile(np.concatenate([part[channel] for part in members[1:]]), [0.01, 0.99])
            spread = max(high - low, 0.05)
            low, scale = np.float32(low - spread), np.float32(_BINS / (3 * spread))
            bins = ((values - low) * scale).clip(0, _BINS - 1).astype(np.intp)
            for cost, part in zip(costs, members, strict=True):
                counts = np.bincount(
                    ((part[channel] - low) * scale).clip(0, _BINS - 1).astype(np.intp), minlength=_BINS
                )
                cost -= np.log(gaussian(counts[None] / counts.sum(), (1.5, 0))[0] + 1e-4)[bins]
        return np.asarray(costs / (2 * len(samples) ** 0.5))


class Competition:
    """Speeds for `evolve`: each front advances where its region fits better than any other.

    The background is learned from the voxels of ``around`` that no front holds.
    """

    def __init__(self, values: Floats, around: Bools, appearance: Appearance) -> None:
        self._samples, self._appearance = values.reshape(len(values), -1), appearance
        self._chosen = thinned(np.flatnonzero(around), SAMPLES)
        self._members: list[Floats] = []

    def __call__(self, fronts: list[Front]) -> list[Floats]:
        held = [front.at(self._chosen) < 0 for front in fronts]
        members = [self._samples[:, self._chosen[mask]] for mask in (~np.any(held, axis=0), *held)]
        # A region with no samples left keeps its last ones.
        self._members = [
            new if new.size else old
            for new, old in zip(
                members, self._members or [self._samples[:, self._chosen]] * len(members), strict=True
            )
        ]
        speeds = []
        for own, front in enumerate(fronts, 1):
            band = front.band
            costs = self._appearance.costs(self._members, self._samples[:, band])
            rival = costs[0]
            for number, other in enumerate(fronts, 1):
                if other is not front:  # another object is a rival only where it is at hand
                    rival = np.where(
                        other.at(band) < 2 * other.sides.max(), np.minimum(rival, costs[number]), rival
                    )
            speeds.append(np.clip(rival - costs[own], -1, 1))
        return speeds
