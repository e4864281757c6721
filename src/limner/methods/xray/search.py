"""Search ever wider for a pose, until one is believable."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from limner.core.arrays import Floats
from limner.core.progress import announce
from limner.core.threads import thread_map
from limner.methods.xray.condensation import Range, condensed
from limner.methods.xray.fitness import View, Wire
from limner.methods.xray.polish import Fit, levenberg_marquardt, polished
from limner.methods.xray.views import is_in_sight

#: Of `belief`. Another patient's coronary tree reaches about 0.5 in one view.
BELIEVABLE, _SURE = 0.55, 0.6


@dataclass(frozen=True, eq=False)
class Search:
    #: The tree with few points, for the swarms, and with many.
    coarse: Wire
    fine: Wire
    method: str
    #: In radians.
    angle: float
    seed: int

    def fits(self, views: list[View]) -> list[Fit]:
        """The best first."""
        fits: list[Fit] = []
        for within, effort in self._ranges(views):
            announce("Searching for the pose")
            if self.method != "condensation":
                pose = levenberg_marquardt(views, self.fine, np.r_[0, 0, 0, within.shift])
                return [Fit(pose, 0.0, polished(views, self.fine, pose, np.ones(1), within).covariance)]
            fits = sorted([*fits, *self._polished(views, within, effort)], key=lambda fit: -fit.merit)
            if belief(views, self.fine, fits[0].pose) > _SURE:
                break
        return fits

    def _ranges(self, views: list[View]) -> Iterator[tuple[Range, int]]:
        """Near where the tree is; then anywhere in the field, since a scanner's origin is not the C-arm's."""
        effort, centre = int(np.clip(round((self.angle / 0.5) ** 2), 1, 12)), self.fine.centre
        if placed := all(is_in_sight(view.projection, view.shape, centre) for view in views):
            yield Range(np.zeros(3), self.angle, 25.0), effort
        middles = [view.projection(np.zeros(3)) / view.shape[::-1] for view in views]
        shift = -centre * (not placed or np.abs(np.subtract(middles, 0.5)).max() < 0.1)
        field = max(views[0].shape) / views[0].magnification
        yield Range(shift, max(self.angle, 0.6), max(0.35 * field, 40)), 3 * effort

    def _polished(self, views: list[View], within: Range, effort: int) -> list[Fit]:
        poses, distinct = condensed(views, self.coarse, within, effort, self.seed), list[Floats]()
        fits = sum(1 - view.costs(self.fine, poses, 2.5) for view in views)
        covers = [sum(view.covered(self.fine.posed(pose)[0]) for view in views) for pose in poses]
        for pose in poses[np.argsort(-fits * np.square(covers))]:
            if len(distinct) < 5 + effort and all(
                self._apart(views, pose, other) > 1.5 for other in distinct
            ):
                distinct.append(pose)
        tolerances = views[0].tolerance * np.geomspace(1.2, 0.7, 8)
        return thread_map(lambda pose: polished(views, self.fine, pose, tolerances, within), distinct)

    def _apart(self, views: list[View], one: Floats, other: Floats) -> float:
        """The mean distance between two poses as the views show it, in mm at the tree."""
        a, b = self.coarse.posed(one)[0], self.coarse.posed(other)[0]
        return max(
            float(np.linalg.norm(v.projection(a) - v.projection(b), axis=1).mean()) / v.magnification
            for v in views
        )


def belief(views: list[View], wire: Wire, pose: Floats) -> float:
    """The share of the tree in sight that is matched, beyond what poses beside it get, in the worst view.

    An injection fills one artery, so any root with a quarter of the tree may stand for all. Most of it
    must be in sight, and it must account for a fair share of the view's vessels.
    """
    (points, ways), beliefs = wire.posed(pose), []
    for view in views:
        across = 6 * view.tolerance * np.linalg.svd(view.projection.slopes(points[:1])[0])[2][:2]
        chance = np.mean([view.matched(points + aside, ways) for aside in (*across, *-across)], axis=0)
        matched, shown = view.matched(points, ways), view.shows(points)
        wholes = [np.ones_like(shown), *(wire.roots == root for root in np.unique(wire.roots))]
        parts = [shown & whole for whole in wholes if whole.mean() > 0.25 and shown[whole].mean() > 0.6]
        shares = [
            (matched[part].mean() - chance[part].mean()) / (1.001 - chance[part].mean()) for part in parts
        ]
        beliefs.append(max(shares, default=0.0) * min(view.covered(points) / 0.45, 1))
    return float(min(beliefs))
