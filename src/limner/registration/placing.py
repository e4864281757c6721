"""The shift that first lays one image over another, found by trying them all."""

import numpy as np
from scipy import fft

from limner.core.arrays import Floats
from limner.core.grid import Grid
from limner.registration.levels import Pyramid, level_grid
from limner.registration.transforms import Affine

#: How much is taken off of what is the same from head to foot. A body's outline would match at any height.
_SAMENESS = 0.7


def overlaid(fixed: Pyramid, moving: Pyramid, side: float) -> Affine:
    """The shift with the best correlation in the overlap (Padfield, 2012). A large overlap is favoured."""
    grids = [level_grid(image.grid, side) for image in (fixed, moving)]
    correlation, overlap = _correlations(_telling(fixed, grids[0]), _telling(moving, grids[1]))
    overlap /= overlap.max()
    best = np.where(overlap > 0.5, correlation * np.sqrt(overlap), -np.inf).argmax()
    steps = np.array(np.unravel_index(best, overlap.shape))
    steps = np.where(steps < grids[1].shape, steps, steps - overlap.shape)
    return Affine.of(np.eye(len(steps)), grids[1].origin - grids[0].origin + side * steps[::-1])


def _telling(image: Pyramid, grid: Grid) -> Floats:
    """Channels first, each of mean 0."""
    channels = np.moveaxis(image.described_on(grid), -1, 0).reshape(-1, *grid.shape)
    if grid.ndim == 3:
        channels = channels - _SAMENESS * channels.mean(axis=1, keepdims=True)
    return np.asarray(channels - channels.mean(axis=tuple(range(-grid.ndim, 0)), keepdims=True))


def _correlations(fixed: Floats, moving: Floats) -> tuple[Floats, Floats]:
    """For every shift, negative ones last: the correlation of all channels, and the voxels in common."""
    shape = [
        fft.next_fast_len(a + b - 1, True) for a, b in zip(fixed.shape[1:], moving.shape[1:], strict=True)
    ]

    def spectra(channels: Floats) -> list[Floats]:
        return [
            fft.rfftn(part, shape)
            for part in (channels, np.square(channels).sum(axis=0), np.ones_like(channels[0]))
        ]

    def summed(one: Floats, other: Floats) -> Floats:
        return np.asarray(fft.irfftn(one.conj() * other, shape))

    (a, a_squared, a_reach), (b, b_squared, b_reach) = spectra(fixed), spectra(moving)
    count = summed(a_reach, b_reach).clip(1)
    a_sums, b_sums = summed(a, b_reach), summed(a_reach, b)
    together = fft.irfftn((a.conj() * b).sum(axis=0), shape) - (a_sums * b_sums).sum(axis=0) / count
    a_spread = summed(a_squared, b_reach) - np.square(a_sums).sum(axis=0) / count
    b_spread = summed(a_reach, b_squared) - np.square(b_sums).sum(axis=0) / count
    return together / np.sqrt((a_spread * b_spread).clip(1e-6)), count
