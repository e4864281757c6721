"""Tracking one frame at a time, for streams and for clips that are too long to hold."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from limner.core.errors import InputError
from limner.core.image import Image, Labels
from limner.core.interop import ImageLike, as_image, labels_beside
from limner.core.threads import serial_algebra
from limner.methods.motion.drawing import groups_of, paint
from limner.methods.motion.follower import TRACKING, Follower, Plan, status_of
from limner.methods.motion.frames import on_plain, plain_grid
from limner.models.motion import MotionModel
from limner.numerics.alignment import aligned


@dataclass(frozen=True, eq=False)
class TrackedFrame:
    labels: Labels
    #: By label, from 0 to 1.
    confidence: dict[int, float]
    #: By label: ``tracked``, ``doubtful``, ``hidden`` or ``lost``. A hidden label's outline is a prediction.
    status: dict[int, str]


class Tracker:
    """`track`, forward only. Its memory does not grow with the number of frames.

    Args:
        frame: The first frame.
        labels: What is drawn on it.
        frame_time: Seconds from frame to frame, to convert a ``model`` from another rate.
        spacing: The voxel size of NumPy arrays, x first.
    """

    def __init__(
        self,
        frame: ImageLike,
        labels: ImageLike,
        *,
        model: MotionModel | None = None,
        method: str = "auto",
        frame_time: float | None = None,
        spacing: ArrayLike | None = None,
    ) -> None:
        if method not in TRACKING:
            raise InputError(f"there is no method {method!r}: choose {', '.join(TRACKING)}")
        first = as_image(frame, spacing)
        self._shape, self._grid, self._plain = first.array.shape, first.grid, plain_grid(first.grid)
        drawn = aligned(labels_beside(labels, first.grid), first.grid).array.reshape(self._plain.shape)
        self._kind = drawn.dtype
        with serial_algebra():
            groups = groups_of({0: drawn}, self._plain)
            plan = Plan.of(method, model, frame_time, None, groups)
            self._labels = [label for group in groups for label in group.outlines]
            self._followers = [
                Follower(self._own(first), {label: [each[0]] for label, each in group.outlines.items()}, plan)
                for group in groups
            ]

    def step(self, frame: ImageLike) -> TrackedFrame:
        """Label the next frame."""
        own, array = self._own(frame), np.zeros(self._plain.shape, self._kind)
        with serial_algebra():
            sightings = [one for follower in self._followers for one in follower.step(own)[-1]]
            found = dict(zip(self._labels, sightings, strict=True))
            paint(array, self._plain, {label: one.make() for label, one in found.items() if one})
        found = {label: found[label] if (array == label).any() else None for label in sorted(found)}
        return TrackedFrame(
            Labels(array.reshape(self._grid.shape), self._grid),
            {label: one.support if one else 0.0 for label, one in found.items()},
            {label: status_of(one) for label, one in found.items()},
        )

    def _own(self, frame: ImageLike) -> Image:
        """A copy, since a camera may use its buffer again."""
        array = np.array(frame if isinstance(frame, np.ndarray) else as_image(frame).array)
        if array.shape != self._shape:
            raise InputError(f"this frame's shape is {array.shape} and the first one's was {self._shape}")
        return on_plain(Image(array, self._grid), self._plain)
