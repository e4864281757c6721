"""Move a figure and its background from one frame to the next, each by its own flow."""

from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy import ndimage

from limner.core.arrays import Bools, Floats
from limner.core.grid import Grid
from limner.core.threads import thread_map
from limner.numerics.filters import gaussian
from limner.numerics.flow import best_shift, dense_flow
from limner.numerics.resampling import resampled
from limner.numerics.warping import warped

_PATIENCE = 0.25  # the share of its evidence that stillness gains in one frame
_TOLERANCE = 0.2  # of the lens's spread: a larger difference is taken for something else in the way


@dataclass(frozen=True, eq=False)
class Carried:
    """Layers are the channels of a view, and last how much each pixel counts."""

    #: The figure's distances.
    field: Floats
    figure: Floats
    ground: Floats
    #: The log odds, of late, of each pixel moving with the ground. Never negative.
    stillness: Floats


class Carrier:
    """Remembers the background that the figure has covered, for when it moves on."""

    def __init__(self, channels: int, window: Grid) -> None:
        self._ground, self._grid = np.zeros((channels + 2, *window.shape), np.float32), window
        self._pan: Floats = np.zeros(window.ndim)

    def carried(
        self, before: Floats, view: Floats, field: Floats, framed: Bools, window: Grid, guess: Floats
    ) -> Carried:
        """From ``before``, where the figure's distances are ``field``, to ``view``. ``guess`` is in mm."""
        side = window.spacing.min()
        reach = 0.6 * np.sqrt(np.count_nonzero(field < 0)) + 2
        *known, stillness = (resampled(layer, self._grid, window) for layer in self._ground)
        known = list(np.where(field > side / 2, np.stack([*before, np.ones_like(field)]), known))

        def moved(layers: Floats, weights: Floats, start: Floats, width: float) -> tuple[Floats, Floats]:
            shift = best_shift(view, before, weights, start, reach)[0]
            flow = dense_flow(
                view,
                before,
                window.spacing,
                -shift,
                window=width,
                weights=weights,
                tolerance=_TOLERANCE,
                rounds=0,  # the cut mends what the finest level would
            )
            places = np.indices(window.shape, np.float32)[::-1] + flow.shifts
            usual = (
                np.median(flow.shifts[:, weights > 0.5][:, ::7], axis=1) if (weights > 0.5).any() else -shift
            )
            return np.stack([warped(layer, places) for layer in layers]), -usual

        outside = ((field > 2 * side) & framed).astype(np.float32)
        (figure, travel), (ground, self._pan) = thread_map(
            lambda work: work(),
            [
                partial(
                    moved, np.stack([*before, field]), gaussian(field < 0, 1.0), guess / window.spacing, 3.0
                ),
                partial(moved, np.stack([*known, before[0], stillness]), outside, self._pan, 6.0),
            ],
        )
        # What has long gone with the ground and not with the figure is no part of it, whatever its colour.
        along = ndimage.shift(before[0], travel[::-1], order=1, mode="nearest")
        if_ground, if_figure = (gaussian(np.square(view[0] - other), 2.5) for other in (ground[-2], along))
        floor = np.float32(np.median(if_ground[::3, ::3]) + 1e-4)
        evidence = np.log((if_figure + floor) / (if_ground + floor)).clip(0, 2) * (if_ground < 4 * floor)
        stillness = np.minimum(ground[-1] + _PATIENCE * evidence, evidence)
        self._ground, self._grid = np.stack([*ground[:-3], 0.95 * ground[-3], stillness]), window
        return Carried(figure[-1], np.stack([*figure[:-1], figure[-1] < 0]), ground[:-2], stillness)
