"""Arrays that carry their geometry."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from limner.core.arrays import Array, Bools, Floats
from limner.core.errors import InputError
from limner.core.grid import Grid

_LUMA = np.array([0.299, 0.587, 0.114], dtype=np.float32)  # ITU-R BT.601


def _check_fit(shape: tuple[int, ...], grid: Grid, *, colour: bool) -> None:
    if shape != grid.shape and not (colour and shape[:-1] == grid.shape):
        raise InputError(f"an array of shape {shape} does not fit a grid of shape {grid.shape}")


@dataclass(frozen=True, eq=False)
class Image:
    """Intensities indexed ``[z, y, x]`` or ``[y, x]``, with a last axis of channels if in colour."""

    array: Array
    grid: Grid

    def __post_init__(self) -> None:
        _check_fit(self.array.shape, self.grid, colour=True)
        if self.array.dtype.kind not in "biuf":
            raise InputError(f"voxels of type {self.array.dtype} are not intensities: use real numbers")

    @property
    def channels(self) -> int:
        return 1 if self.array.ndim == self.grid.ndim else int(self.array.shape[-1])

    def grey(self) -> Array:
        """One value a voxel: the array itself, or the luminance of its colours."""
        if self.channels == 1:
            return self.array.reshape(self.grid.shape)
        if self.channels in (3, 4):
            return np.asarray(self.array[..., :3] @ _LUMA)
        raise InputError(f"the image has {self.channels} channels: give one grey or RGB image")


@dataclass(frozen=True)
class Segment:
    """What a segmentation file says about one label."""

    name: str
    #: Red, green and blue, from 0 to 1.
    colour: tuple[float, ...] | None = None
    #: Its coded category and type, each a scheme, a value and a meaning.
    codes: tuple[tuple[str, ...], ...] = ()


@dataclass(frozen=True, eq=False)
class Labels(Image):
    """Whole-number labels on a grid; 0 is the background."""

    segments: Mapping[int, Segment] = field(default_factory=dict)
    #: Where segments overlap, ``array`` holds the smallest, and these arrays the others.
    beneath: tuple[Array, ...] = ()

    def __post_init__(self) -> None:
        _check_fit(self.array.shape, self.grid, colour=False)
        object.__setattr__(self, "array", _whole_numbers(self.array))

    @classmethod
    def from_image(cls, image: Image) -> Labels:
        """Read an image's values as labels. A true colour becomes the label 0xRRGGBB."""
        if isinstance(image, Labels):
            return image
        if image.channels == 1:
            return cls(image.grey(), image.grid)
        colours = image.array[..., :3]
        if (colours == colours[..., :1]).all():
            return cls(colours[..., 0], image.grid)
        if image.channels == 2 or colours.dtype != np.uint8:
            raise InputError("labels with several channels must be 8-bit RGB: save one label a voxel")
        return cls(colours @ np.array([1 << 16, 1 << 8, 1], dtype=np.int32), image.grid)

    def cropped(self, window: tuple[slice, ...]) -> Labels:
        beneath = tuple(layer[window] for layer in self.beneath)
        return Labels(self.array[window], self.grid.cropped(window), self.segments, beneath)

    def bounds(self) -> tuple[slice, ...]:
        """The smallest slices that hold every labelled voxel; the first voxel if there is none."""
        marked, axes = self.array != 0, range(self.grid.ndim)
        spans = [np.flatnonzero(marked.any(axis=tuple(a for a in axes if a != axis))) for axis in axes]
        return tuple(slice(int(span[0]), int(span[-1]) + 1) if len(span) else slice(0, 1) for span in spans)

    def corners(self) -> Floats:
        """The corners of `bounds`, in LPS mm."""
        return self.grid.cropped(self.bounds()).corners()

    def around(self, margin: float) -> tuple[slice, ...]:
        """Slices that hold everything within ``margin`` mm of a labelled voxel."""
        return self.grid.window(self.corners(), margin)

    def size(self) -> float:
        """The side, in mm, of a cube or a square as large as all that is labelled."""
        return float((np.count_nonzero(self.array) * self.grid.voxel_volume) ** (1 / self.grid.ndim))

    def values(self) -> list[int]:
        """The labels present, in rising order, without the background."""
        return sorted({int(v) for layer in (self.array, *self.beneath) for v in np.unique(layer[layer != 0])})

    def mask(self, value: int) -> Bools:
        """The whole of one label, also where another lies on it."""
        found = self.array == value
        for layer in self.beneath:
            found |= layer == value
        return np.asarray(found)

    def only(self, value: int) -> Labels:
        if value not in self.values():
            raise InputError(
                f"there is no label {value}: choose from {', '.join(map(str, self.values()[:20]))}"
            )
        return Labels(self.mask(value) * self.array.dtype.type(value), self.grid, self.segments)

    def segment(self, value: int) -> Segment:
        return self.segments.get(value) or Segment(f"Label {value}")


@dataclass(frozen=True, eq=False)
class Sequence:
    """Frames on one grid, indexed ``[frame, ...]``; ``frame_time`` is in seconds where known."""

    array: Array
    grid: Grid
    frame_time: float | None = None

    def __post_init__(self) -> None:
        _check_fit(self.array.shape[1:], self.grid, colour=True)

    def __len__(self) -> int:
        return len(self.array)

    def __getitem__(self, frame: int) -> Image:
        return Image(self.array[frame], self.grid)


def label_type(low: int, high: int) -> np.dtype[Any]:
    """A small integer type that holds all labels from ``low`` to ``high``."""
    return np.promote_types(np.min_scalar_type(low), np.min_scalar_type(high))


def _whole_numbers(array: Array) -> Array:
    if array.dtype.kind in "iu":
        return array
    if array.dtype.kind == "b":
        return array.astype(np.uint8)
    rounded = np.rint(np.nan_to_num(array, nan=0.0, posinf=0.0, neginf=0.0))
    wrong = np.abs(array - rounded) > 0.01  # NaN, which some tools use for background, is not wrong
    if wrong.any():
        raise InputError(
            f"labels must be whole numbers, but {array[wrong][0]:g} is among them: "
            "if this is no scan given by mistake, threshold them, or resample them by nearest neighbour"
        )
    low, high = int(rounded.min()), int(rounded.max())
    if max(-low, high) >= 2**31:
        raise InputError("labels must be smaller than 2^31: renumber them")
    return np.asarray(rounded, label_type(low, high))
