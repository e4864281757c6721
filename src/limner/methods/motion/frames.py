"""Frames as the followers see them: on a plain grid, and through a small window."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from limner.core.arrays import Array, Bools, Floats
from limner.core.errors import InputError
from limner.core.grid import Grid
from limner.core.image import Image
from limner.models.outline import Outline
from limner.numerics.filters import gaussian
from limner.numerics.resampling import resampled

#: RGB into brightness and two opponent colours. These count double, since light and shade leave them be.
_OPPONENT = np.array([[1 / 3, 1 / 3, 1 / 3], [1, -1, 0], [4 / 7, 4 / 7, -8 / 7]], np.float32)


@dataclass(frozen=True, eq=False)
class Sighting:
    """What a follower found of one label on one frame."""

    #: Makes the outline. That is a good part of the work, and can be left to other threads.
    make: Callable[[], Outline]
    #: From 0 to 1: how well the image bears the outline out. At 0 the target was not seen at all.
    support: float
    #: Whether it was told by its colours, as no ventricle is.
    coloured: bool = False

    @classmethod
    def of(cls, outline: Outline, support: float) -> Sighting:
        return cls(lambda: outline, support)


def plain_grid(grid: Grid) -> Grid:
    """``grid`` at the origin, turned to the nearest of the patient's axes. A single slice becomes 2D."""
    if grid.ndim == 3 and 1 in grid.shape:
        kept = np.delete(np.arange(3), 2 - grid.shape.index(1))
        return Grid.regular(tuple(np.array(grid.size)[kept][::-1]), grid.spacing[kept])
    return Grid.regular(grid.shape, grid.spacing, 0.0, grid.squared().direction)


def on_plain(frame: Image, plain: Grid) -> Image:
    if frame.channels not in (1, 3, 4):
        raise InputError(f"the frames have {frame.channels} channels: give grey or RGB ones")
    return Image(frame.array.reshape(*plain.shape, *[frame.channels] * (frame.channels > 1)), plain)


@dataclass(frozen=True, eq=False)
class Lens:
    """Shows every frame on the intensity scale of the drawn one."""

    colour: bool
    mean: Floats
    spread: float
    #: In voxels.
    blur: float = 0.0

    @classmethod
    def of(cls, frame: Image, window: Grid, target: Bools | None = None) -> Lens:
        """Colour counts only if most of the ``target``, or of the rest, has some apart from its brightness.

        A tinted ultrasound has not, nor one with a Doppler jet.
        """
        values = cls(frame.channels > 1, np.zeros(1, np.float32), 1.0).view(frame, window)
        values = values.reshape(len(values), -1).astype(np.float64)
        colour = False
        if len(values) > 1 and target is not None and target.any() and not target.all():
            chroma, hues = np.linalg.norm(values[1:], axis=0), _untinted(values)
            parts = (target.ravel(), ~target.ravel())
            coloured = max(np.median(chroma[part]) for part in parts) > 0.1 * values[0].std()
            colour = coloured and hues > 0.02 * values[0].var()
        values = values if colour else values[:1]
        return cls(bool(colour), values.mean(axis=1).astype(np.float32), np.sqrt(values.var(1).sum()) or 1.0)

    def denoising(self, frame: Image, window: Grid) -> Lens:
        """With a blur, if most of what varies in ``frame`` is noise."""
        view = self.view(frame, window)
        noise = np.square(np.median(np.abs(np.diff(view)).reshape(len(view), -1), axis=1) / 0.954).sum()
        smoothed = replace(self, blur=float(np.interp(noise, (0.4, 0.85), (0, 1.2))))
        return replace(
            smoothed,
            spread=self.spread
            * (float(np.sqrt(np.square(smoothed.view(frame, window)).mean() * len(view))) or 1),
        )

    def view(self, frame: Image, window: Grid) -> Floats:
        """``[channel, ...]`` on ``window``. Beyond the frame its border is repeated, and NaN is the mean."""
        crop = frame.grid.window(window.corners(), window.spacing.max())
        part, grid = frame.array[crop], frame.grid.cropped(crop)
        channels = [part] if frame.channels == 1 else [part[..., n] for n in range(3)]
        values = np.stack([resampled(channel, grid, window) for channel in channels])
        if len(values) > 1:
            values = np.einsum("ab,b...->a...", _OPPONENT[: 3 if self.colour else 1], values)
        values -= self.mean.reshape(-1, *[1] * window.ndim)
        values /= np.float32(self.spread)
        values = np.nan_to_num(values, copy=False, posinf=0, neginf=0) if part.dtype.kind == "f" else values
        return np.stack([gaussian(channel, self.blur) for channel in values]) if self.blur else values


def _untinted(values: Array) -> float:
    """The variance of the colours that brightness does not explain."""
    basis = np.vander((values[0] - values[0].mean()) / (values[0].std() or 1), 4)
    return float((values[1:].T - basis @ np.linalg.lstsq(basis, values[1:].T)[0]).var(axis=0).sum())
