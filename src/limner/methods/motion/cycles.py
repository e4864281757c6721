"""What a sequence's pictures alone say about its course in time."""

import numpy as np

from limner.core.arrays import Floats, Ints
from limner.core.image import Image
from limner.methods.motion.frames import Lens
from limner.models.outline import window_on
from limner.numerics.filters import gaussian

_MOST_FRAMES = 60  # whose steps are measured


def thumbnails(frames: list[Image], box: Floats) -> Floats:
    """``[frame, pixel]``: what lies in and around ``box``, too coarse to show noise."""
    grid = frames[0].grid
    extent = float(np.ptp(box, axis=0).max())
    sides = np.maximum(np.abs(grid.axes).max(axis=1), extent / (40 if grid.ndim == 2 else 20))
    corners = grid.corners()  # beyond the frame, its border's noise would be drawn out into streaks
    around = np.array([box.min(axis=0) - 0.15 * extent, box.max(axis=0) + 0.15 * extent])
    window = window_on(around.clip(corners.min(axis=0), corners.max(axis=0)), sides, 0.0)
    lens = Lens.of(frames[0], window)
    return np.array([gaussian(lens.view(frame, window)[0], 1.5).ravel() for frame in frames])


def closes(frames: list[Image], box: Floats) -> bool:
    """Whether the last of ``frames`` leads into the first, much as each leads into the next."""
    if len(frames) < 6:
        return False
    probes = thumbnails([frames[n] for n in np.linspace(0, len(frames) - 1, 6).astype(int)], box)
    away = np.square(probes - probes[0]).mean(axis=1)
    if away[-1] >= 0.6 * away.max():  # so too a scene that never changes is no cycle
        return False
    small = thumbnails(frames[:_MOST_FRAMES], box)
    return bool(away[-1] < 1.3 * np.square(np.diff(small, axis=0)).mean(axis=1).max())


def frames_apart(length: int, keys: Ints, cycle: bool) -> Ints:
    """``[frame, key]``, by the shorter way round if the sequence is a cycle."""
    gaps = np.abs(np.arange(length)[:, None] - keys)
    return np.asarray(np.minimum(gaps, length - gaps) if cycle else gaps)
