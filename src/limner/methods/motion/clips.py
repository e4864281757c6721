"""A sequence and its labels, in whichever form they come, as frames on a plain grid."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import ArrayLike

from limner.core.arrays import Ints
from limner.core.errors import InputError, notices
from limner.core.grid import Grid
from limner.core.image import Image, Labels, Sequence, label_type
from limner.core.interop import ImageLike, as_data, as_frames
from limner.methods.motion.frames import on_plain, plain_grid
from limner.numerics.alignment import NO_OVERLAP, aligned


@dataclass(frozen=True, eq=False)
class Clip:
    #: As it was given. A volume stands for 2D frames along its last index, z.
    source: Image | Sequence
    #: Of one frame, as the source has it.
    grid: Grid
    plain: Grid
    #: The part of each frame that is tracked.
    part: tuple[slice, ...] = ()

    @classmethod
    def of(cls, sequence: ImageLike, spacing: ArrayLike | None = None) -> Clip:
        data = as_frames(sequence, spacing)
        if isinstance(data, Sequence):
            return cls(data, data.grid, plain_grid(data.grid))
        if data.grid.ndim == 2 or data.grid.shape[0] == 1:
            raise InputError("this is a single picture: give a sequence of frames")
        grid = Grid((1, *data.grid.shape[1:]), data.grid.affine)
        return cls(Image(data.array, data.grid), grid, plain_grid(grid))

    def __len__(self) -> int:
        return len(self.source.array)

    def __getitem__(self, frame: int) -> Image:
        array = self.source.array[frame]
        array = array[self.part] if isinstance(self.source, Sequence) else array[None]
        return on_plain(Image(array, self.grid.cropped(self.part) if self.part else self.grid), self.plain)

    @property
    def frame_time(self) -> float | None:
        return self.source.frame_time if isinstance(self.source, Sequence) else None

    def drawn(self, labels: ImageLike | Mapping[int, ImageLike]) -> dict[int, Ints]:
        """The frames that hold labels, on the plain grid."""
        if not isinstance(labels, Mapping):
            labels = self._by_frame(labels)
        for frame in labels:
            if not (isinstance(frame, int | np.integer) and 0 <= frame < len(self)):
                raise InputError(f"there is no frame {frame}: frames run from 0 to {len(self) - 1}")
        drawn = {int(frame): self._one(labels[frame]) for frame in sorted(labels)}
        return {frame: array for frame, array in drawn.items() if array.any()}

    def narrowed(self, drawn: dict[int, Ints]) -> tuple[Clip, dict[int, Ints]]:
        """To the one slice of a volume that everything is drawn on, if that is so: it is no thin solid."""
        if self.plain.ndim == 3 and drawn:
            bounds = Labels(np.any(list(drawn.values()), axis=0), self.plain).bounds()
            for axis, span in enumerate(bounds):
                if span.stop == span.start + 1:
                    notices.warning(
                        "only %s index %d is drawn, so only that slice is tracked", "zyx"[axis], span.start
                    )
                    part = tuple(
                        span if n == axis else slice(0, size) for n, size in enumerate(self.grid.shape)
                    )
                    clip = replace(self, plain=plain_grid(self.grid.cropped(part)), part=part)
                    return clip, {
                        frame: array[part].reshape(clip.plain.shape) for frame, array in drawn.items()
                    }
        return self, drawn

    def blank(self, drawn: dict[int, Ints]) -> Ints:
        """Room for the labels of every frame, holding the drawn ones."""
        kind = label_type(
            min(int(a.min()) for a in drawn.values()), max(int(a.max()) for a in drawn.values())
        )
        array = np.zeros((len(self), *self.plain.shape), kind)
        array[list(drawn)] = list(drawn.values())
        return array

    def labels(self, array: Ints) -> Labels | Sequence:
        """In the source's own form, and on its grid."""
        if self.part:
            whole = np.zeros((len(self), *self.grid.shape), array.dtype)
            whole[:, *self.part] = array.reshape(len(self), *self.grid.cropped(self.part).shape)
            array = whole
        if isinstance(self.source, Sequence):
            return Sequence(array.reshape(len(self), *self.grid.shape), self.grid, self.frame_time)
        return Labels(array, self.source.grid)

    def _by_frame(self, labels: ImageLike) -> dict[int, ImageLike]:
        if isinstance(labels, np.ndarray):
            frames = (
                list(labels) if labels.ndim > self.plain.ndim and labels.shape != self.grid.shape else None
            )
        elif isinstance(data := as_data(labels), Sequence):
            frames = [data[n] for n in range(len(data))]
        elif isinstance(self.source, Image) and data.grid.ndim == 3:
            frames = list(aligned(Labels.from_image(data), self.source.grid).array)
        elif self.plain.ndim == 2 and data.grid.ndim == 3 and data.grid.shape[0] > 1:
            first = Grid((1, *data.grid.shape[1:]), data.grid.affine).simplified()
            frames = [Image(plane.reshape(*first.shape, *plane.shape[2:]), first) for plane in data.array]
        else:
            frames = None
        if frames is None:
            raise InputError("the labels are of one frame: say which with --frame, counting from 0")
        if len(frames) != len(self):
            raise InputError(
                f"the labels have {len(frames)} frames and the sequence {len(self)}: "
                "give labels for every frame, empty where nothing is drawn"
            )
        return dict(enumerate(frames))

    def _shares_space(self, grid: Grid) -> bool:
        """A picture has no geometry to align by, and an ultrasound has a scale but no position."""
        if grid.ndim != self.grid.ndim or grid.in_pixels or self.grid.simplified().in_pixels:
            return False
        unplaced = grid.ndim == 2 and not self.grid.origin.any() and grid.shape == self.grid.shape
        return not unplaced or np.allclose(
            grid.corners().mean(0), self.grid.corners().mean(0), atol=grid.spacing.max()
        )

    def _one(self, given: ImageLike) -> Ints:
        data = given if isinstance(given, np.ndarray) else as_data(given)
        if isinstance(data, np.ndarray):
            array = data
        elif isinstance(data, Sequence):
            raise InputError(f"the labels have {len(data)} frames of their own: leave out --frame")
        else:
            labels = Labels.from_image(data)
            array = (aligned(labels, self.grid) if self._shares_space(labels.grid) else labels).array
            if labels.array.any() and not array.any():
                raise InputError(NO_OVERLAP)
        if array.squeeze().shape != np.empty(self.plain.shape, bool).squeeze().shape:
            raise InputError(
                f"a frame of the labels is {array.shape[::-1]} pixels and one of the sequence "
                f"{self.plain.size}: draw at the sequence's size"
            )
        return Labels(array.reshape(self.plain.shape), self.plain).array
