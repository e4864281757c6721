"""Histograms of `cascade.relative` intensities, on bins that are the same for every scan."""

import numpy as np

from limner.core.arrays import Floats
from limner.numerics.filters import gaussian

_EDGES = np.linspace(-3, 3, 61)


def histogram(values: Floats) -> Floats:
    """Smoothed, nowhere zero, and summing to 1."""
    counts = np.histogram(values.clip(_EDGES[0], _EDGES[-1]), _EDGES)[0]
    smooth = gaussian(counts[None] / max(values.size, 1), (1, 0))[0] + 1e-4
    return np.asarray(smooth / smooth.sum())


def looked_up(table: Floats, values: Floats) -> Floats:
    """The entry of a ``table``, with one for each bin, at each of ``values``."""
    return np.interp(values, (_EDGES[1:] + _EDGES[:-1]) / 2, table).astype(np.float32)
