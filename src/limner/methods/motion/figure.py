"""Follow a figure that moves across its background and changes its shape freely, as a walker does.

The last outline is carried on by the flow, or predicted by the law of motion, and then cut afresh from
the frame. Where much of the figure is missing it is taken to be hidden, and the shape model fills in.
"""

from collections import deque
from dataclasses import replace

import numpy as np
from scipy import ndimage

from limner.core.arrays import Bools, Floats
from limner.core.grid import Grid
from limner.core.image import Image, Labels
from limner.methods.motion.appearance import Appearance
from limner.methods.motion.carrying import Carrier
from limner.methods.motion.fitting import fitted
from limner.methods.motion.frames import Lens, Sighting
from limner.methods.motion.occlusion import completed, is_familiar
from limner.models.dynamics import Prediction
from limner.models.outline import Outline, voxel_sides, window_on
from limner.models.potts import contrast_weights
from limner.numerics.distance import signed_distance
from limner.numerics.filters import gaussian
from limner.numerics.maxflow import GridCut
from limner.numerics.neighbours import Neighbourhood

#: Shares of the usual area: under the first a figure may be partly hidden, and under the second it is unseen.
_WHOLE, _UNSEEN = 0.83, 0.05
_CRUMB = 0.008
#: In sizes: how far around the figure is looked at, and how far a limb may stray from where it is expected.
_MARGIN, _STRAY = 0.5, 0.25

_SMOOTHNESS = 3.0


class Figure:
    def __init__(self, frame: Image, drawn: Outline, *, flow: bool) -> None:
        self._frame, self._outline, self._visible = frame, drawn, drawn
        #: ``_size`` is the usual one, and ``_shown`` the share of that area which was last seen.
        self._size, self._shown, self._unseen = drawn.size, 1.0, 0
        self._sides: Floats = drawn.grid.spacing
        self._sizes = deque([drawn.size] * 5, maxlen=40)
        window = window_on(drawn.box, self._sides, _MARGIN * drawn.size)
        field = _distances(drawn.on(window) <= 0, window)
        self._lens = Lens.of(frame, window, field < 0).denoising(frame, window)
        view = self._lens.view(frame, window)
        self._appearance = Appearance(view, field / drawn.size)
        self._carrier = Carrier(len(view), window) if flow else None

    def step(self, frame: Image, predicted: Prediction) -> Sighting | None:
        """The outline on the next frame, or None if the frame does not show it."""
        expected, sides = predicted.outline(), voxel_sides(frame.grid, self._size)
        if not 0.7 < sides.min() / self._sides.min() < 1.4:
            self._sides = sides
        slack = min(0.1 * self._unseen, 1.5)
        window = window_on(
            np.vstack([self._outline.box, expected.box]), self._sides, (_MARGIN + slack) * self._size
        )
        view, framed = self._lens.view(frame, window), _within(frame.grid, window)
        odds, prior = self._evidence(view, framed, window, predicted, slack)
        visible = self._cut(view, np.where(framed, odds, -np.inf), prior, window)
        self._shown = float(np.count_nonzero(visible) * window.voxel_volume / self._size**window.ndim)
        field = _distances(visible, window)
        support = self._support(view, odds, field) if self._shown > _UNSEEN else 0.0
        if not support:
            self._outline, self._unseen = expected if expected.size else self._outline, self._unseen + 1
            return None
        coarse = self._sides.min() > frame.grid.spacing.min()
        self._visible = self._outline = Outline(gaussian(field, 0.5) if coarse else field, window)
        hidden = self._shown < _WHOLE and window.ndim == 2 and not is_familiar(self._visible, predicted)
        if hidden:
            whole = completed(visible, window, predicted, self._size, 1 + 3 * slack)
            self._outline = Outline(_distances(whole, window), window)
        support *= min(self._shown / 0.9 if hidden else max(self._shown / 0.93, 0.85), 1.3 / self._shown, 1)
        self._resize(self._size * min(self._shown, 1.3) ** (1 / window.ndim), hidden)
        self._appearance.learn(view, field / self._size, support)
        self._frame, self._unseen = frame, 0
        return replace(Sighting.of(self._outline, support), coloured=self._lens.colour)

    def _resize(self, size: float, hidden: bool) -> None:
        """The usual size is slow to follow a small loss, which may be the first of a larger one."""
        if hidden:
            size = self._size * (size / self._size) ** 0.1
        elif self._shown < _WHOLE or self._shown > 1.25:  # it has plainly come nearer, or gone away
            self._sizes.extend([size] * 6)
        self._sizes.append(size)
        self._size = float(np.median(self._sizes))

    def _evidence(
        self, view: Floats, framed: Bools, window: Grid, predicted: Prediction, slack: float
    ) -> tuple[Floats, Floats]:
        """The log odds of each pixel by its looks, and its distance from where the figure is expected."""
        odds: Floats
        if self._carrier and not self._unseen:
            before, field = (
                self._lens.view(self._frame, window),
                _distances(self._visible.on(window) <= 0, window),
            )
            guess = predicted.pose[:-1] - self._outline.centre
            carried = self._carrier.carried(before, view, field, framed, window, guess)
            odds, prior = (
                np.asarray(self._appearance.odds(view, carried) - 2 * carried.stillness),
                carried.field,
            )
            if self._shown > _WHOLE:
                return odds, prior
        else:
            odds, prior = self._appearance.odds(view), np.full(window.shape, np.inf, np.float32)
        shape = fitted(predicted, gaussian(framed & (odds > 0), 1.0), window, 0.4 + slack)
        return odds, np.minimum(prior, _distances(shape.on(window) < 0, window))

    def _cut(self, view: Floats, odds: Floats, prior: Floats, window: Grid) -> Bools:
        """By region, edges and the ``prior``'s distances; less crumbs, and pieces far from the prior."""
        side, stray = self._sides.min(), _STRAY * self._size
        crop = Labels(prior < 2 * stray, window).bounds()
        cost = np.tanh(prior[crop] / (2 * side)) + 2 * np.square(prior[crop].clip(0) / stray) - odds[crop]
        pairs, inside = Neighbourhood.of(cost.shape), np.zeros(window.shape, bool)
        edges = contrast_weights(pairs, view[:, *crop].reshape(len(view), -1), self._sides, _SMOOTHNESS)
        inside[crop] = GridCut(pairs, *edges).solve(cost)
        pieces, count = ndimage.label(inside, np.ones((3,) * window.ndim))
        near = np.bincount(pieces[prior < side], minlength=count + 1) > 0
        large = np.bincount(pieces.ravel()) * window.voxel_volume > _CRUMB * self._size**window.ndim
        return np.asarray(inside & (near & large)[pieces])

    def _support(self, view: Floats, odds: Floats, field: Floats) -> float:
        """By how well it stands out, and how like the drawn figure it looks. 0 if it is something else."""
        rim = (field > 0) & (field < 0.15 * self._size + self._sides.max())
        contrast = odds[field < 0].clip(-2, 2).mean() - odds[rim].clip(-2, 2).sum() / (rim.sum() + 1)
        resemblance = self._appearance.resemblance(view, field < 0)
        return float(min(np.interp(contrast, (0, 1), (0.05, 1)), np.interp(resemblance, (0.4, 0.75), (0, 1))))


def _distances(mask: Bools, grid: Grid) -> Floats:
    return signed_distance(mask, grid.spacing).clip(-1e6, 1e6)


def _within(frame: Grid, window: Grid) -> Bools:
    inside, corners = np.zeros(window.shape, bool), window.to_index(frame.corners())
    spans = zip(np.ceil(corners.min(0) - 0.5).clip(0), np.floor(corners.max(0) + 1.5).clip(0), strict=True)
    inside[*[slice(int(low), int(high)) for low, high in spans][::-1]] = True
    return inside
