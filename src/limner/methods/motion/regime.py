"""Tell a figure, which moves across its background, from tissue, which takes its surroundings along."""

import numpy as np

from limner.core.arrays import Bools, Floats
from limner.core.grid import Grid
from limner.core.image import Image
from limner.methods.motion.appearance import Appearance
from limner.methods.motion.frames import Lens, Sighting
from limner.models.outline import Outline, window_on
from limner.numerics.filters import gaussian
from limner.numerics.flow import best_shift


class Regime:
    """A target is tissue until its colours, a changed shape or its travel show it to be a figure."""

    def __init__(self, frame: Image, drawn: list[Outline]) -> None:
        self._size = max(outline.size for outline in drawn)
        self._sides = 1.5 * np.max([outline.grid.spacing for outline in drawn], axis=0)
        window, field = self._placed(drawn, 0.5)
        self._lens = Lens.of(frame, window, field < 0).denoising(frame, window)
        view = self._lens.view(frame, window)
        self._appearance = Appearance(view, field / self._size)
        self._error = sum(self._misfits(view, field < 0))
        self.colourful = self._lens.colour

    def changed_shape(self, frame: Image, found: list[Sighting]) -> bool:
        """Whether a target that intensity alone picks out has left part of its outline, and outgrown part."""
        if self._error > 0.3:
            return False
        window, field = self._placed([one.make() for one in found], 0.3)
        return min(self._misfits(self._lens.view(frame, window), field < 0)) > 0.04 + self._error / 2

    def travelled(self, earlier: Image, outlines: list[Outline], frame: Image) -> bool:
        """Whether what lay in the ``outlines`` has gone one way, and what lay around them another."""
        window, field = self._placed(outlines, 0.7)
        before, view = self._lens.view(earlier, window), self._lens.view(frame, window)
        reach = 0.6 * self._size / self._sides.min()
        pan = best_shift(view, before, field > 0.1 * self._size, np.zeros(2), reach)[0]
        shift, ratio = best_shift(view, before, field < 0, pan, reach)
        return bool(np.linalg.norm(shift - pan) > 0.05 * reach and ratio < 0.5)

    def _placed(self, outlines: list[Outline], margin: float) -> tuple[Grid, Floats]:
        window = window_on(np.vstack([one.box for one in outlines]), self._sides, margin * self._size)
        return window, np.stack([one.on(window) for one in outlines]).min(axis=0)

    def _misfits(self, view: Floats, inside: Bools) -> list[float]:
        """The shares of the outline that do not look like the target, and of the target that it misses."""
        looks = gaussian(self._appearance.odds(view), 0.7) > 0
        return [np.count_nonzero(part) / (inside.sum() + 1e-9) for part in (inside & ~looks, looks & ~inside)]
