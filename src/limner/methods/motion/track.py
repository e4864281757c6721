"""``limner track``: from outlines on some frames to labels on all."""

import itertools
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from limner.core.arrays import Floats, Ints
from limner.core.errors import InputError, notices
from limner.core.image import Labels, Sequence
from limner.core.interop import ImageLike
from limner.core.progress import announce
from limner.core.threads import serial_algebra, thread_map
from limner.methods.motion.clips import Clip
from limner.methods.motion.cycles import closes
from limner.methods.motion.drawing import Group, groups_of, paint
from limner.methods.motion.follower import TRACKING, Plan, status_of
from limner.methods.motion.interpolation import between
from limner.methods.motion.measures import Curve, beat_of
from limner.methods.motion.passes import Sightings, followed
from limner.models.dynamics import Learning
from limner.models.motion import MotionModel

_INTERPOLATING = ("interpolate", "sparse")


@dataclass(frozen=True, eq=False)
class TrackResult:
    #: On the input's grid: a `Sequence`, or `Labels` where the frames came as the slices of a volume.
    labels: Labels | Sequence
    curves: dict[int, Curve]
    #: Whether the last frame was taken to lead into the first.
    cycle: bool
    frame_time: float | None
    #: Of the sizes: ``mm3``, ``mm2`` or ``px``.
    unit: str


def track(
    sequence: ImageLike,
    labels: ImageLike | Mapping[int, ImageLike],
    *,
    model: MotionModel | None = None,
    method: str = "auto",
    cycle: bool | None = None,
    learning: Learning | None = None,
    spacing: ArrayLike | None = None,
) -> TrackResult:
    """Label every frame of a sequence, from outlines on any one or more. What is drawn never changes.

    Args:
        sequence: A `Sequence`, an array ``[frame, ...]``, or a volume whose slices are the frames.
        labels: Like ``sequence``, empty where nothing is drawn; or a dict of the drawn frames by number.
        model: From `train`. It helps most where the target is hidden.
        method: ``auto`` chooses between ``tissue`` and ``figure``. The thesis's trackers are ``adaptive``
            and ``stationary``. Its ``interpolate`` and ``sparse`` do not look at the images.
        cycle: Whether the last frame leads into the first. By default, the images decide.
        learning: For experiments: what the shape model goes on learning, and its order.
        spacing: The voxel size of NumPy arrays, x first.
    """
    if method not in (*TRACKING, *_INTERPOLATING):
        raise InputError(f"there is no method {method!r}: choose {', '.join((*TRACKING, *_INTERPOLATING))}")
    if method == "sparse" and model is None:
        raise InputError("the sparse method needs a --model from `train motion`")
    clip = Clip.of(sequence, spacing)
    clip, drawn = clip.narrowed(clip.drawn(labels))
    if not all(np.isfinite(clip[frame].array).any() for frame in drawn):
        raise InputError("no voxel of a drawn frame is a number")
    with serial_algebra():
        groups = groups_of(drawn, clip.plain)
        plan = Plan.of(method, model, clip.frame_time, learning, groups)
        if cycle is None:
            boxes = [o.box for group in groups for each in group.outlines.values() for o in each.values()]
            cycle = closes([clip[n] for n in range(len(clip))], np.vstack(boxes))
        sightings = _sightings(clip, groups, plan, cycle)
        array = clip.blank(drawn)
        curves = _painted(array, clip, groups, sightings, method in _INTERPOLATING, cycle)
    for label, curve in curves.items():
        for status in ("doubtful", "hidden", "lost"):
            if frames := [n for n, one in enumerate(curve.status) if one == status]:
                notices.warning(
                    "label %d is %s on %d frame(s), from frame %d", label, status, len(frames), frames[0]
                )
    unit = "px" if clip.grid.in_pixels else f"mm{clip.plain.ndim}"
    return TrackResult(clip.labels(array), curves, cycle, clip.frame_time, unit)


def _sightings(clip: Clip, groups: list[Group], plan: Plan, cycle: bool) -> Sightings:
    sightings: Sightings = {}
    done = itertools.count(1)
    for group in groups:
        if plan.method in _INTERPOLATING:
            for label, keys in group.outlines.items():
                habit = plan.habits.get(label)
                sparse, order = plan.method == "sparse", plan.learning.order
                sightings[label] = [
                    *between(
                        keys,
                        len(clip),
                        cycle=cycle,
                        habit=habit,
                        frame_time=clip.frame_time,
                        sparse=sparse,
                        order=order,
                    )
                ]
        else:
            sightings |= followed(
                clip.__getitem__,
                len(clip),
                group,
                plan,
                cycle,
                lambda: announce("Tracking", next(done), len(clip) * len(groups)),
            )
    return dict(sorted(sightings.items()))


def _painted(
    array: Ints, clip: Clip, groups: list[Group], sightings: Sightings, blind: bool, cycle: bool
) -> dict[int, Curve]:
    """Fill in ``array``, and measure it."""
    keys, grid = {label: drawn for group in groups for label, drawn in group.outlines.items()}, clip.plain

    def one_frame(frame: int) -> Floats:
        outlines = {label: one.make() for label, each in sightings.items() if (one := each[frame])}
        paint(array[frame], grid, {label: o for label, o in outlines.items() if frame not in keys[label]})
        rows = np.full((len(sightings), 1 + grid.ndim), np.nan)
        for row, label in zip(rows, sightings, strict=True):
            if label in outlines:
                row[:] = np.count_nonzero(array[frame] == label) * grid.voxel_volume, *outlines[label].centre
        return rows

    announce("Painting the labels")
    measured, curves = np.array(thread_map(one_frame, range(len(clip)))), {}
    for number, (label, each) in enumerate(sightings.items()):
        sizes, centres = measured[:, number, 0], measured[:, number, 1:]
        found = [one if size > 0 else None for one, size in zip(each, sizes, strict=True)]
        status = [
            "drawn" if n in keys[label] else "interpolated" if blind and one else status_of(one)
            for n, one in enumerate(found)
        ]
        confidence = np.array([one.support if one else 0.0 for one in found])
        wall = max(outline.plumpness for outline in keys[label].values()) < 0.22
        no_cavity = wall or any(one.coloured for one in found if one)
        beat = None if no_cavity else beat_of(array, label, grid, sizes, status, centres, cycle)
        curves[label] = Curve(np.where(sizes > 0, sizes, np.nan), confidence, status, beat)
    return curves
