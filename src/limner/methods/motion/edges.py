"""Find a drawn edge again, by the intensities that lay across it."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from limner.core.arrays import Floats
from limner.core.grid import Grid
from limner.methods.motion.markers import at
from limner.methods.motion.skin import Skin

_SEARCH = 3  # voxels to either side of a marker
_DEPTH = 0.12  # of the size, to either side


class Edges:
    """A profile holds both regions and the step between. Averaging along the edge quells speckle."""

    def __init__(self, skin: Skin, view: Floats, window: Grid) -> None:
        self._skin, self._side = skin, float(window.spacing.min())
        reach = max(int(_DEPTH * skin.size / self._side), 3)
        #: Along a normal, in mm.
        self.steps = np.arange(-reach - _SEARCH, reach + _SEARCH + 1) * self._side
        self._taper = np.exp(-2 * np.square(np.arange(-reach, reach + 1) / reach))
        self._taper /= self._taper.sum()
        self._drawn = self._profiles(view, window, skin.start, skin.normals)[:, _SEARCH]

    def found(
        self, view: Floats, window: Grid, points: Floats, normals: Floats
    ) -> tuple[Floats, Floats, list[float]]:
        """How far out from each marker the edge lies, the variance of that, and each label's `agreement`."""
        trials, drawn, taper = self._profiles(view, window, points, normals), self._drawn, self._taper
        gains = np.sqrt((np.square(drawn) @ taper)[:, None] / (np.square(trials) @ taper + 1e-9))
        costs = np.square(trials * gains[..., None] - drawn[:, None]) @ taper
        rows, best = np.arange(len(costs)), costs[:, 1:-1].argmin(axis=1) + 1
        before, lowest, after = (costs[rows, best + n] for n in (-1, 0, 1))
        bend = np.maximum(before + after - 2 * lowest, 1e-9)
        offsets = best - _SEARCH + ((before - after) / (2 * bend)).clip(-1, 1)
        agreements = [agreement(trials[part, _SEARCH], drawn[part], taper) for part in self._skin.parts]
        return offsets * self._side, ((2 * lowest + 1e-6) / bend + 1e-3) * self._side**2, agreements

    def _profiles(self, view: Floats, window: Grid, points: Floats, normals: Floats) -> Floats:
        """``[marker, offset, step]``: the intensities, less their mean, at each trial offset."""
        values = self._skin.averaged(
            at(view, window, points[:, None] + normals[:, None] * self.steps[:, None])
        )
        trials = sliding_window_view(values, len(self._taper), axis=1)
        return np.asarray(trials - (trials @ self._taper)[..., None])


def agreement(first: Floats, second: Floats, weights: Floats) -> float:
    """Like a correlation of two sets of rows, but lower too where one has much less contrast."""
    energies = [float((np.square(each) @ weights).sum()) for each in (first, second)]
    scale = max(np.sqrt(energies[0] * energies[1]), 0.5 * max(energies))
    return float(((first * second) @ weights).sum() / (scale + 1e-12))
