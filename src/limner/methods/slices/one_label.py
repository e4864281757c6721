"""Fill one label: its expected shape first, then what the image makes of that."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from limner.core.arrays import Floats
from limner.core.grid import Grid
from limner.core.image import Image, Labels
from limner.core.limits import check_size
from limner.methods.slices.drawing import Drawing, occupied, only_slices
from limner.methods.slices.interpolation import interpolated
from limner.methods.slices.locating import located
from limner.methods.slices.snapping import expected_odds, snapped
from limner.metrics.regions import dice
from limner.models.organ import Organ
from limner.models.stack import patient_axis, slice_places
from limner.numerics.channels import grey_values
from limner.numerics.distance import signed_distance
from limner.numerics.resampling import resampled


@dataclass(frozen=True, eq=False)
class Filled:
    """One label: its drawing and its log odds, both in a ``window`` of the whole grid."""

    window: tuple[slice, ...]
    drawing: Drawing
    odds: Floats

    @property
    def doubt(self) -> Floats:
        """Twice the chance that a voxel is on the wrong side."""
        doubt = 1 - np.tanh(np.abs(self.odds) / 2)
        return np.asarray(doubt * (self.drawing.remoteness > 0))


def fill_one(drawing: Drawing, grid: Grid, scan: Image | None, organ: Organ | None, seed: int) -> Filled:
    """``drawing`` is cut from ``grid``, on which ``scan`` lies."""
    window, part, shape = _with_anatomy(drawing, grid, organ, scan) if organ else _smooth(drawing, grid)
    if scan is None:
        return Filled(window, part, expected_odds(part, shape))
    cascade = organ.cascade if organ else None
    return Filled(window, part, snapped(grey_values(scan, window), part, shape, cascade, seed))


def _smooth(drawing: Drawing, grid: Grid) -> tuple[tuple[slice, ...], Drawing, Floats]:
    extent = float(np.mean(drawing.grid.spacing * drawing.grid.size))
    window = grid.window(drawing.grid.corners(), 0.15 * extent + 4 * grid.spacing.min())
    if len(drawing.planes) == 1:  # nothing says how it goes on beyond the outermost slices
        axis = drawing.axis
        first = round(grid.to_index(drawing.grid.origin)[2 - axis])
        window = (*window[:axis], slice(first, first + drawing.grid.shape[axis]), *window[axis + 1 :])
    part = _in_window(drawing, grid, window)
    return window, part, interpolated(part)


def _with_anatomy(
    drawing: Drawing, grid: Grid, organ: Organ, scan: Image | None
) -> tuple[tuple[slice, ...], Drawing, Floats]:
    axis, keys, flat = drawing.axis, drawing.planes[drawing.axis], drawing.grid.squared()
    stack, outlines = organ.stacks[patient_axis(grid, axis)], only_slices(drawing.mask, axis, keys)
    absent = slice_places(flat, axis)[np.setdiff1d(keys, occupied(outlines, axis))]
    pose = stack.likely_pose(outlines, flat, absent)
    typical = Labels(stack.sparse.mean < 0, pose.grid(stack.reach))
    reached = drawing.grid.to_world(flat.to_index(typical.corners()))
    ends_drawn = np.ptp(slice_places(flat, axis)[keys]) > 0.9 * pose.length
    if sighted := _sighted(scan, organ, drawing) if scan and not ends_drawn else None:
        reached = Labels(sighted.array > 0, sighted.grid).corners()
    margin = 0.15 * organ.size + 2 * grid.spacing.min()
    window = grid.window(np.vstack([drawing.grid.corners(), reached]), margin)
    part = _in_window(drawing, grid, window)
    shape = stack.reconstruct(
        part.mask, flat.cropped(drawing.window_of(grid, window)), part.planes[axis], pose
    )
    # The learned operator and the smooth shape err differently, and their mean less than either.
    span = part.span()
    shape[span] += np.minimum(interpolated(part.cropped(span)), np.float32(pose.width / 3))
    shape[span] /= 2
    if sighted:
        seen = signed_distance(resampled(sighted.array, sighted.grid, part.grid) > 0, grid.spacing)
        seen[span] = shape[span] if len(keys) > 3 else (seen[span] + shape[span]) / 2
        shape = seen
    return window, part, shape


def _sighted(scan: Image, organ: Organ, drawing: Drawing) -> Image | None:
    """The organ as the model finds it unaided, if that is what was drawn. It tells where the ends are."""
    found = located(partial(resampled, grey_values(scan), scan.grid), scan.grid, organ, None)[0]
    if found is None:
        return None
    there = (resampled(found.array, found.grid, drawing.grid) > 0) & (drawing.remoteness == 0)
    return found if dice(there, drawing.mask) > 0.6 else None


def _in_window(drawing: Drawing, grid: Grid, window: tuple[slice, ...]) -> Drawing:
    check_size([part.stop - part.start for part in window], 40)
    return drawing.cropped(drawing.window_of(grid, window))
