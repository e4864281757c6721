"""Gaussian mixtures over one or more channels, by expectation-maximisation."""

from dataclasses import dataclass
from functools import cache

import numpy as np

from limner.core.arrays import Floats

_channel_pairs = cache(np.triu_indices)


def _monomials(samples: Floats) -> Floats:
    """1, each channel, and each product of two, as rows: both EM steps are then one matrix product."""
    first, second = _channel_pairs(len(samples))
    result = np.empty((1 + len(samples) + len(first), samples.shape[1]), samples.dtype)
    result[0], result[1 : 1 + len(samples)] = 1, samples
    for row, a, b in zip(result[1 + len(samples) :], first, second, strict=True):
        np.multiply(samples[a], samples[b], out=row)
    return result


def normalise(logs: Floats) -> Floats:
    """Turn ``logs[component, sample]`` into probabilities in place; returns the log of their former sum."""
    largest = logs.max(axis=0)
    logs -= largest
    total = np.exp(np.maximum(logs, -80, out=logs), out=logs).sum(axis=0)  # smaller ones are slow subnormals
    logs /= total
    return np.asarray(largest + np.log(total))


@dataclass(frozen=True, eq=False)
class Mixture:
    """Samples are ``[channel, sample]``, and should be standardised: `floor` is an absolute variance."""

    weights: Floats
    means: Floats
    covariances: Floats

    @classmethod
    def from_memberships(cls, samples: Floats, memberships: Floats, floor: float) -> Mixture:
        """The M-step. ``floor`` is added to every variance, so that a flat region has a finite density."""
        channels = len(samples)
        moments = (memberships @ _monomials(samples).T).astype(np.float64)
        mass = np.maximum(moments[:, :1], 1e-12)
        means, products = moments[:, 1 : 1 + channels] / mass, np.empty((len(mass), channels, channels))
        first, second = _channel_pairs(channels)
        products[:, first, second] = products[:, second, first] = moments[:, 1 + channels :] / mass
        values, axes = np.linalg.eigh(products - means[:, :, None] * means[:, None])
        covariances = axes * (np.maximum(values, 0) + floor)[:, None] @ axes.transpose(0, 2, 1)
        return cls(mass[:, 0] / mass.sum(), means, covariances)

    @classmethod
    def fit(cls, samples: Floats, components: int, floor: float = 1e-4, iterations: int = 100) -> Mixture:
        """EM, started without random numbers by halving the most scattered group along its main axis."""
        groups = np.zeros(samples.shape[1], np.intp)
        for count in range(1, components + 1):
            mixture = cls.from_memberships(
                samples, (groups == np.arange(count)[:, None]).astype(samples.dtype), floor
            )
            values, axes = np.linalg.eigh(mixture.covariances)
            widest = int(np.argmax(mixture.weights * (values[:, -1] - floor)))
            groups[
                (groups == widest) & (axes[widest, :, -1] @ (samples - mixture.means[widest, :, None]) > 0)
            ] = count
        return mixture.refined(samples, floor, iterations)

    def refined(self, samples: Floats, floor: float, iterations: int) -> Mixture:
        """Up to so many more steps of EM."""
        mixture, before = self, -np.inf
        for _ in range(iterations):
            memberships = mixture.log_joint(samples)
            likelihood = float(normalise(memberships).mean())
            if likelihood - before < 1e-6:
                break
            mixture, before = self.from_memberships(samples, memberships, floor), likelihood
        return mixture

    def log_joint(self, samples: Floats) -> Floats:
        """The log of each component's weight times its density, as ``[component, sample]``."""
        precisions = np.linalg.inv(self.covariances)
        linear = np.einsum("kab,kb->ka", precisions, self.means)
        volume = np.linalg.slogdet(2 * np.pi * self.covariances)[1]
        constant = np.log(self.weights) - 0.5 * (volume + np.sum(linear * self.means, axis=1))
        first, second = _channel_pairs(len(samples))
        quadratic = precisions[:, first, second] * np.where(first == second, -0.5, -1.0)
        return np.asarray(
            np.column_stack([constant, linear, quadratic]).astype(samples.dtype) @ _monomials(samples)
        )

    def log_density(self, samples: Floats) -> Floats:
        return normalise(self.log_joint(samples))
