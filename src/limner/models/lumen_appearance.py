"""What a vessel's inside looks like: one Gaussian for blood and one for calcium or metal."""

import math
from typing import NamedTuple

from limner.core.arrays import Floats
from limner.core.jit import kernel, kernel_inline


class Appearance(NamedTuple):
    blood_mean: float
    blood_variance: float
    calcium_share: float
    calcium_mean: float
    calcium_variance: float


@kernel_inline
def load_appearance(row: Floats, start: int) -> Appearance:
    return Appearance(row[start], row[start + 1], row[start + 2], row[start + 3], row[start + 4])


@kernel_inline
def store_appearance(row: Floats, start: int, appearance: Appearance) -> None:
    row[start], row[start + 1], row[start + 2], row[start + 3], row[start + 4] = appearance


@kernel
def observe(values: Floats, ceiling: float, least_variance: float, prior: Appearance) -> Appearance:
    """Fit both Gaussians to a few samples, of which those over ``ceiling`` are calcium.

    A component without samples keeps the ``prior``'s; its share stays clear of 0 and 1.
    """
    low = low_sum = low_squares = high_sum = high_squares = 0.0
    for value in values:
        excess = value - ceiling
        if excess <= 0.0:
            low, low_sum, low_squares = low + 1.0, low_sum + excess, low_squares + excess * excess
        else:
            high_sum, high_squares = high_sum + excess, high_squares + excess * excess
    high = len(values) - low
    blood, blood_variance, _, calcium, calcium_variance = prior
    if low > 0.0:
        blood = ceiling + low_sum / low
        blood_variance = low_squares / low - (low_sum / low) ** 2 + least_variance
    if high > 0.0:
        calcium = ceiling + high_sum / high
        calcium_variance = high_squares / high - (high_sum / high) ** 2 + 16.0 * least_variance
    return Appearance(blood, blood_variance, (high + 0.5) / (len(values) + 1.0), calcium, calcium_variance)


@kernel_inline
def _between_gaussians(mean: float, variance: float, other_mean: float, other_variance: float) -> float:
    gap = (mean - other_mean) ** 2
    return 0.5 * ((variance + gap) / other_variance + (other_variance + gap) / variance) - 1.0


@kernel
def divergence(p: Appearance, q: Appearance) -> float:
    """The symmetrised Kullback-Leibler divergence, matching blood with blood and calcium with calcium.

    It is exact when the components do not overlap and the shares are equal.
    """
    share = 0.5 * (p.calcium_share + q.calcium_share)
    odds = p.calcium_share * (1.0 - q.calcium_share) / (q.calcium_share * (1.0 - p.calcium_share))
    return (
        (p.calcium_share - q.calcium_share) * math.log(odds)
        + (1.0 - share) * _between_gaussians(p.blood_mean, p.blood_variance, q.blood_mean, q.blood_variance)
        + share * _between_gaussians(p.calcium_mean, p.calcium_variance, q.calcium_mean, q.calcium_variance)
    )


@kernel
def adapted(model: Appearance, seen: Appearance, rate: float) -> Appearance:
    """``model`` moved toward what was ``seen``. Calcium comes and goes, so its part moves faster."""
    quick = min(4.0 * rate, 1.0)
    return Appearance(
        model[0] + rate * (seen[0] - model[0]),
        model[1] + rate * (seen[1] - model[1]),
        model[2] + quick * (seen[2] - model[2]),
        model[3] + quick * (seen[3] - model[3]),
        model[4] + quick * (seen[4] - model[4]),
    )
