"""Find an organ and outline it, coarse to fine. Each stage reads the image and the stage before it.

This is auto-context (Tu and Bai, 2010), with small perceptrons as its classifiers.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np
from scipy import ndimage
from scipy.special import expit

from limner.core.arrays import Bools, Floats, Ints
from limner.core.grid import Grid
from limner.core.image import Image, Labels
from limner.models.context import Context
from limner.models.network import Network
from limner.numerics.filters import gaussian
from limner.numerics.resampling import resampled, upright
from limner.numerics.sampling import thinned

#: A scan's intensities on any grid.
type View = Callable[[Grid], Floats]
#: The log odds at which a voxel is taken as certain.
SURE = 8.0


@dataclass(frozen=True, eq=False)
class Question:
    """The voxels of a grid that a stage is to judge, and the log odds that the rest keep."""

    grid: Grid
    context: Context
    voxels: Ints
    odds: Floats

    def answered(self, network: Network) -> Image:
        odds = self.odds.copy()
        odds.ravel()[self.voxels] = self.context.odds(network, self.voxels).clip(-SURE, SURE)
        return Image(odds, self.grid)


def where_is_it(intensities: Floats, grid: Grid) -> Question:
    """The first question, about a whole scan whose intensities are windowed to run from 0 to 1."""
    context = Context(grid.shape)
    context.read(intensities, axes=(1,))
    soft = context.read(gaussian(intensities, 0.7), axes=(2,), corners=(2,))
    context.read(gaussian(intensities, 1.3), axes=(4, 7), corners=(4,))
    context.read(gaussian(intensities, 2.5), axes=(11, 16, 24), corners=(7, 12))
    context.read(gaussian(np.abs(intensities - soft), 1), axes=(3, 7), corners=(4,))
    context.read(gaussian((intensities - 0.65).clip(0), 2), axes=(5, 12), corners=(7,))
    voxels = np.arange(intensities.size)
    return Question(grid, context, voxels, np.full(grid.shape, -SURE, np.float32))


def where_is_its_edge(view: View, estimate: Image, spacing: Floats, reach: float) -> Question:
    """A question about what lies within some ``reach`` voxels of the ``estimate``'s surface."""
    found = Labels(estimate.array > 0, estimate.grid)
    grid = upright(found.corners(), spacing, (reach + 2) * spacing)
    odds, values = resampled(estimate.array, estimate.grid, grid), view(grid)
    chance = expit(odds)
    inside = odds >= min(0, float(odds.max()))
    spread = gaussian(inside, reach / 2)
    voxels = np.flatnonzero((spread > 0.02 * spread.max()) & ((spread < 0.98) | (odds < 3)))
    contrast = relative(values, inside, (spread > 0.02 * spread.max()) & ~inside)
    wide, narrow = np.tanh(contrast / 2), np.tanh(2 * contrast)
    context = Context(grid.shape)
    context.read(wide, axes=(1,))
    context.read(narrow, axes=(1, 2))
    soft = context.read(gaussian(narrow, 0.8), axes=(3,), corners=(2,))
    context.read(gaussian(wide, 1.5), axes=(3, 6))
    context.read(gaussian(wide, 3), axes=(11,), corners=(5,))
    context.read(gaussian(np.abs(soft), 1.5), axes=(4,))
    context.read(gaussian(np.abs(narrow - soft), 1))
    context.read(chance)
    context.read(gaussian(chance, 1.2), axes=(3,))
    broad = context.read(gaussian(chance, 3), axes=(7, 16))
    context.read(soft - gaussian(narrow * chance, 3) / (broad + np.float32(0.01)))
    context.read_across(wide, broad, (-4, -2, -1, 1, 2, 3, 4, 6))
    context.read_across(chance, broad, (-3, 3, 6))
    places = np.array(np.unravel_index(thinned(np.flatnonzero(inside), 8192), grid.shape))[::-1]
    context.read_place(places.mean(axis=1), places.std(axis=1) + 1)
    return Question(grid, context, voxels, odds)


def relative(values: Floats, inside: Bools, around: Bools) -> Floats:
    """Intensities less the organ's own, in units of how much its surroundings differ from that.

    Medians make this the same whatever the scanner's scale, and nearly so whatever its window.
    """
    own = np.median(values.ravel()[thinned(np.flatnonzero(inside), 8192)])
    change = values - own
    sizes = np.abs(change.ravel()[thinned(np.flatnonzero(around if around.any() else inside), 8192)])
    return np.asarray(change / np.float32(np.median(sizes) or sizes.mean() or 1))


def main_parts(estimate: Image, count: int) -> Image:
    """``estimate`` with only its ``count`` heaviest separate parts."""
    parts, found = ndimage.label(estimate.array > 0)
    if found <= count:
        return estimate
    at = np.flatnonzero(parts)
    weights = np.bincount(parts.ravel()[at], estimate.array.ravel()[at])
    odds = estimate.array.copy()
    odds.ravel()[at[(weights < np.sort(weights)[-count])[parts.ravel()[at]]]] = -1
    return Image(odds, estimate.grid)


@dataclass(frozen=True, eq=False)
class Stage:
    network: Network
    spacing: Floats
    #: How far from the last estimate's surface it looks, in voxels.
    reach: float


@dataclass(frozen=True, eq=False)
class Cascade:
    #: The intensities that the locator takes as black and white; and the shares of a scan below each.
    window: Floats
    window_shares: Floats
    locator: Stage
    refiners: list[Stage]
    #: How many separate pieces the organ has.
    parts: int

    def candidates(self, view: View, grid: Grid, box: Grid | None = None) -> Iterator[Image]:
        """Log odds over ``grid``, or just in a ``box``, for each likely reading of the scan's intensities.

        The scan may be in the training cases' units, or in others, and cut to another window or none.
        """
        coarse = upright(grid.corners(), self.locator.spacing)
        values = view(coarse)
        some = thinned(values.ravel(), 1 << 16)
        tissue = some[some >= some.mean()] if 2 * some.mean() < some.min() + some.max() else some
        windows = [self.window, np.quantile(some, self.window_shares), np.quantile(some, [0.005, 0.995])]
        tried: list[Floats] = []
        for window in (*windows, np.quantile(tissue, [0.07, 0.975])):
            if np.ptp(window) > 0 and all(
                np.abs(window - other).max() > 0.1 * np.ptp(other) for other in tried
            ):
                tried.append(window)
                question = where_is_it(windowed(values, window), coarse)
                if box:
                    voxels = question.voxels.reshape(coarse.shape)[coarse.window(box.corners(), 0)]
                    question = replace(question, voxels=voxels.ravel())
                yield main_parts(question.answered(self.locator.network), self.parts)

    def refined(self, view: View, estimate: Image, guide: Image | None = None) -> Image:
        """``estimate`` after the refining stages. The log odds ``guide`` are added between them."""
        for stage in self.refiners:
            if guide and stage is not self.refiners[0]:
                estimate = Image(
                    estimate.array + resampled(guide.array, guide.grid, estimate.grid), estimate.grid
                )
            if not (estimate.array > 0).any():
                break
            estimate = where_is_its_edge(view, estimate, stage.spacing, stage.reach).answered(stage.network)
            if guide is None:
                estimate = main_parts(estimate, self.parts)
        return estimate


def windowed(values: Floats, window: Floats) -> Floats:
    return np.asarray(((values - float(window[0])) / (float(np.ptp(window)) or 1.0)).clip(0, 1))
