"""Follow outlines that deform smoothly and take their surroundings with them, as a heart's do.

Markers on the edge ride on the dense flow, and each gathers uncertainty where the frames match badly,
as they do in blood. The drawn frame's intensities across the edge pull them back from drifting. The
outline is the drawn one under the smooth deformation that the sure markers agree on.
"""

from functools import cache, partial

import numpy as np

from limner.core.arrays import Floats
from limner.core.grid import Grid
from limner.core.image import Image
from limner.methods.motion.edges import Edges, agreement
from limner.methods.motion.frames import Lens, Sighting
from limner.methods.motion.markers import at
from limner.methods.motion.skin import Skin
from limner.models.outline import Outline, window_on
from limner.numerics.filters import gaussian
from limner.numerics.flow import Flow, best_shift, dense_flow

_MARGIN = 0.25  # of the size
_FLOW_WINDOW = 3.2  # voxels
#: In sizes: the most strain from the drawn frame that one flow is trusted with.
_NEAR_DRAWN = 0.04
_MOST_SKIPPED = 4  # frames in a row that match poorly


class Tissue:
    """Follows labels that touch each other, with one deformation, so that they stay in touch."""

    def __init__(self, frame: Image, drawn: list[Outline]) -> None:
        self._skin, sides = Skin(drawn), [outline.grid.spacing for outline in drawn]
        self._sides = np.maximum(np.min(sides, axis=0), np.max(sides, axis=0) / 1.15)
        #: Where each marker was tracked to, and where the deformation puts it.
        self._tracked = self._points = self._skin.start
        self._normals = self._skin.normals
        self._variances: Floats = np.zeros(len(self._points))
        self._speed = np.zeros(frame.grid.ndim)
        self._window = self._around()
        self._lens = Lens.of(frame, self._window)
        self._frame, self._view = frame, self._look(frame)
        self._edges = Edges(self._skin, self._view[0], self._window)
        self._continuity = _Continuity()
        #: The drawn frame; then the most strain, and the steps, since the markers last came from it.
        self._drawn, self._strain, self._steps = frame, 0.0, 0

    def step(self, frame: Image) -> list[Sighting] | None:
        """The outlines on the next frame; or None, with nothing learned, if it does not show them."""
        room = 0.5 * _MARGIN * self._skin.size + np.abs(self._speed)
        if not self._window.contains([self._points.min(0) - room, self._points.max(0) + room]).all():
            self._window = self._around()
            self._view = self._look(self._frame)
        view, normals = self._look(frame), self._normals
        flow_from = partial(self._flow, self._view, view, self._points, normals)
        flow, likeness = flow_from(self._speed)
        if likeness < max(0.5, 0.85 * self._continuity.usual[0]):
            flow, likeness = max((flow, likeness), flow_from(self._jump(view)), key=lambda f: f[1])
        tracked, variances = (
            self._tracked + self._moves(flow, self._tracked),
            self._variances + self._doubts(flow, self._tracked),
        )
        points = self._skin.agreed(tracked, variances, normals)
        offsets, doubts, agreements = self._edges.found(view[0], self._window, points, normals)
        if not (ceiling := self._continuity.trust(likeness, max(agreements))):
            return None
        gains = variances / (variances + 3 * doubts)
        across = ((points - tracked) * normals).sum(axis=1) + offsets
        self._tracked, self._variances = (
            tracked + normals * (gains * across)[:, None],
            variances * (1 - gains),
        )
        points = self._skin.agreed(self._tracked, self._variances, normals)
        if self._returned(view, points):
            points = self._skin.agreed(self._tracked, self._variances, normals)
        self._speed, self._points = 0.8 * (points - self._points).mean(axis=0), points
        self._frame, self._view, self._normals = frame, view, self._skin.normals_at(points, self._normals)
        way_back = cache(partial(self._skin.way_back, points))
        supports = np.interp(agreements, (0.1, 0.7, 1), (0.05, 0.85, 1)).clip(0, ceiling).tolist()
        return [Sighting(partial(self._skin.outline, n, points, way_back), s) for n, s in enumerate(supports)]

    def _returned(self, view: Floats, points: Floats) -> bool:
        """Start afresh from the drawn frame if this one is much like it, or errors add up beat on beat."""
        start, size = self._skin.start, self._skin.size
        strain, shift = _strain(points - start) / size, (points - start).mean(axis=0)
        self._strain, self._steps = max(self._strain, strain), self._steps + 1
        if self._steps < 5 or not (strain < 0.6 * self._strain or self._steps % 20 == 0):
            return False
        shifted = Grid.regular(self._window.shape, self._sides, self._window.origin - shift)
        drawn = self._look(self._drawn, shifted)
        flow, likeness = self._flow(drawn, view, start + shift, self._skin.normals, 0 * shift)
        moves = self._moves(flow, start + shift)
        if _strain(moves) > _NEAR_DRAWN * size or likeness < max(0.5, self._continuity.usual[0] - 0.2):
            return False
        self._tracked, self._variances = start + shift + moves, self._doubts(flow, start + shift)
        self._normals, self._strain, self._steps = self._skin.normals, 0.0, 0
        return True

    def _around(self) -> Grid:
        margin = _MARGIN * self._skin.size + 4 * self._sides.min() + 2 * np.abs(self._speed).max()
        return window_on(self._points, self._sides, margin)

    def _look(self, frame: Image, window: Grid | None = None) -> Floats:
        return gaussian(
            self._lens.view(frame, window or self._window)[0], 0.6 * self._sides.min(), self._sides
        )[None]

    def _jump(self, view: Floats) -> Floats:
        near, size = np.zeros(self._window.shape, bool), self._skin.size
        near[self._window.window(self._points, 0.1 * size)] = True
        shift = best_shift(view, self._view, near, 0 * self._speed, 0.5 * size / self._sides.min())[0]
        return np.asarray(shift * self._sides)

    def _flow(
        self, earlier: Floats, view: Floats, points: Floats, normals: Floats, shift: Floats
    ) -> tuple[Flow, float]:
        """Also the correlation that it leaves between the two frames, across the edge."""
        flow = dense_flow(earlier, view, self._sides, shift / self._sides, window=_FLOW_WINDOW)
        places = points[:, None] + normals[:, None] * self._edges.steps[::3, None]
        before = at(earlier[0], self._window, places)
        after = at(view[0], self._window, places + self._moves(flow, places))
        before, after = before - before.mean(axis=1, keepdims=True), after - after.mean(axis=1, keepdims=True)
        return flow, agreement(before, after, np.ones(before.shape[1]))

    def _moves(self, flow: Flow, points: Floats) -> Floats:
        pairs = zip(flow.shifts, self._sides.tolist(), strict=True)
        return np.stack([side * at(shift, self._window, points) for shift, side in pairs], axis=-1)

    def _doubts(self, flow: Flow, points: Floats) -> Floats:
        """The variance of each marker's move: what the flow leaves unexplained, over the slope across."""
        squares, residuals = flow.at(self._window.to_index(points))
        squares /= np.outer(self._sides, self._sides)
        across = np.einsum("na,nab,nb->n", self._normals, squares, self._normals)
        slopes = 1.6 * across + 0.2 * np.trace(squares, axis1=1, axis2=2)
        beyond = ~self._frame.grid.contains(points) * (0.1 * self._skin.size) ** 2
        return np.asarray((residuals + 1e-6) / (slopes + 1e-3 * slopes.mean() + 1e-9) + beyond)


def _strain(moves: Floats) -> float:
    """How far markers move, apart from all together."""
    return float(np.sqrt(moves.var(axis=0).sum()))


class _Continuity:
    """Notices a frame that does not follow from the last: a dropout, a cut, a probe that slipped."""

    def __init__(self) -> None:
        #: How well frames have lately matched the one before, and the drawn one.
        self.usual, self._skipped, self._astray = np.zeros(2), 0, False

    def trust(self, likeness: float, agreement: float) -> float:
        """The most support that a frame with these two matches deserves. 0 if it is to be skipped."""
        matches = np.array([likeness, agreement])
        broken = (matches < (0.8, 0.85) * self.usual).all() or agreement < 0.6 * self.usual[1] - 0.1
        if (matches < (0.4, 0.3)).all() or (broken and self._skipped < _MOST_SKIPPED):
            self._skipped += 1
            return 0.0
        # After a break this may be something else, until it matches the drawing as well as before.
        self._astray = (self._astray or self._skipped > 0) and agreement < 0.8 * self.usual[1]
        if not self._astray:
            self.usual += (0.3 if self.usual.any() else 1) * (matches - self.usual)
            self._skipped = 0
        return 0.4 if self._astray else 1.0
