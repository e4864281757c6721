"""The markers of labels that touch, and the outlines that they carry."""

from collections.abc import Callable
from itertools import pairwise

import numpy as np

from limner.core.arrays import Floats
from limner.core.grid import Grid
from limner.methods.motion.markers import Markers, at, covariance
from limner.models.outline import Outline, window_on
from limner.numerics.resampling import resampled
from limner.numerics.warping import warped


class Skin:
    """Arrays have a row for each marker, label after label."""

    def __init__(self, drawn: list[Outline]) -> None:
        self._drawn, self._markers = drawn, [Markers.on(outline) for outline in drawn]
        self.size = max(outline.size for outline in drawn)
        ends = np.cumsum([0, *(len(markers.points) for markers in self._markers)])
        self.parts = [slice(start, stop) for start, stop in pairwise(ends)]
        self._each = list(zip(self._markers, self.parts, strict=True))
        self.start = np.vstack([markers.points for markers in self._markers])
        self.normals = self.normals_at(self.start, np.vstack([markers.normals for markers in self._markers]))
        # On an edge that two labels share, the plumper one's markers lead: a cavity's, not its wall's.
        self._leading = np.ones(len(self.start), bool)
        for own, part in zip(drawn, self.parts, strict=True):
            for other in drawn:
                if other.plumpness > own.plumpness:
                    clearance = at(other.field, other.grid, self.start[part])
                    self._leading[part] &= clearance > 1.5 * other.grid.spacing.min()

    def agreed(self, points: Floats, variances: Floats, normals: Floats) -> Floats:
        noise = 2 * variances + (1e-4 * self.size) ** 2
        return np.vstack([markers.agreed(points[n], noise[n], normals[n]) for markers, n in self._each])

    def normals_at(self, points: Floats, before: Floats) -> Floats:
        return np.vstack([markers.normals_at(points[n], before[n]) for markers, n in self._each])

    def averaged(self, values: Floats) -> Floats:
        """Each marker's row with its neighbours'."""
        return np.vstack([markers.neighbours @ values[n] for markers, n in self._each])

    def way_back(self, points: Floats) -> tuple[Grid, Floats]:
        """Knots around ``points``, and each one's place under a smooth map that returns the markers."""
        knots = window_on(points, np.full(points.shape[1], self.size / 8), 0.2 * self.size)
        nodes = knots.to_world(np.indices(knots.shape).reshape(knots.ndim, -1)[::-1].T)
        leading, centre = points[self._leading], points.mean(axis=0)
        places, everywhere = (leading - centre) / self.size, (nodes - centre) / self.size
        joint = covariance(places, places, knots.ndim, 0.1) + 1e-4 * np.eye(len(places))
        weights = np.linalg.solve(joint, self.start[self._leading] - leading)
        return knots, nodes + covariance(everywhere, places, knots.ndim, 0.1) @ weights

    def outline(self, number: int, points: Floats, way_back: Callable[[], tuple[Grid, Floats]]) -> Outline:
        """One label's drawn outline, carried to where the markers are."""
        drawn, (knots, back) = self._drawn[number], way_back()
        sides = drawn.grid.spacing
        grid = window_on(points[self.parts[number]], sides, 0.1 * drawn.size + 2 * float(sides.min()))
        indices = drawn.grid.to_index(back).T.reshape(-1, *knots.shape)
        return Outline(warped(drawn.field, np.stack([resampled(row, knots, grid) for row in indices])), grid)
