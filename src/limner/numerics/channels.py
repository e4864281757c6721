"""Intensities in the form that appearance models take."""

import numpy as np

from limner.core.arrays import Floats
from limner.core.errors import InputError
from limner.core.image import Image
from limner.numerics.sampling import thinned


def standardised(image: Image, window: tuple[slice, ...]) -> Floats:
    """``image[window]`` as float32 ``[channel, ...]`` of about zero mean and unit variance.

    Channels share one scale, so that colours keep their proportions. NaN becomes the darkest value.
    """
    part = image.array[window]
    channels = part[None] if part.ndim == image.grid.ndim else np.moveaxis(part, -1, 0)
    values = np.array(channels, np.float32, order="C")
    if part.dtype.kind == "f":
        values = _finite(values)
    flat = values.reshape(len(values), -1)
    flat -= thinned(flat, 1 << 16).mean(axis=1, keepdims=True, dtype=np.float64).astype(np.float32)
    flat /= float(thinned(flat, 1 << 16).std(dtype=np.float64)) or 1.0
    return values


def grey_values(image: Image, window: tuple[slice, ...] | None = None) -> Floats:
    """The luminance of ``image[window]`` in its own units, as float32. NaN becomes the darkest value."""
    part = image if window is None else Image(image.array[window], image.grid.cropped(window))
    values = np.ascontiguousarray(part.grey(), np.float32)
    return _finite(values) if image.array.dtype.kind == "f" else values


def _finite(values: Floats) -> Floats:
    known = np.isfinite(values)
    if not known.any():
        raise InputError("no voxel there is a number")
    return values if known.all() else np.where(known, values, values[known].min())
