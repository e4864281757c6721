"""Turn NumPy arrays and SimpleITK or nibabel images into limner's types, importing neither library."""

from typing import Any

import numpy as np
from numpy.lib.recfunctions import structured_to_unstructured
from numpy.typing import ArrayLike

from limner.core.errors import InputError, notices
from limner.core.grid import RAS_TO_LPS, Grid
from limner.core.image import Image, Labels, Sequence

#: An `Image`, `Labels`, a NumPy array, or a SimpleITK or nibabel image.
type ImageLike = Any

_MM_PER_UNIT = {"meter": 1000.0, "micron": 0.001}
_SECONDS_PER_UNIT = {"sec": 1.0, "msec": 1e-3, "usec": 1e-6}


def from_simpleitk(image: Any) -> Image | Sequence:
    import SimpleITK as sitk

    array, ndim = sitk.GetArrayFromImage(image), image.GetDimension()
    space = min(ndim, 3)
    grid = Grid.regular(
        image.GetSize()[:space][::-1],
        image.GetSpacing()[:space],
        image.GetOrigin()[:space],
        np.reshape(image.GetDirection(), (ndim, ndim))[:space, :space],
    ).simplified()
    frames = int(np.prod(image.GetSize()[3:]))
    array = array.reshape(frames, *grid.shape, *array.shape[ndim:])
    if frames == 1:
        return Image(array[0], grid)
    return Sequence(
        array, grid, None if image.GetSpacing()[3] == 1 else image.GetSpacing()[3]
    )  # 1 is ITK's default


def from_nibabel(image: Any) -> Image | Sequence:
    header = image.header
    length_unit, time_unit = header.get_xyzt_units() if hasattr(header, "get_xyzt_units") else ("mm", "")
    if hasattr(header, "get_sform") and header["sform_code"] and header["qform_code"]:
        agree = np.allclose(header.get_sform(), header.get_qform(), atol=0.05)
        if not agree:
            notices.warning("the NIfTI header's qform and sform disagree: using the sform")
    affine = np.array(header.get_best_affine() if image.affine is None else image.affine, dtype=np.float64)
    affine[:3] *= RAS_TO_LPS[:, None] * _MM_PER_UNIT.get(length_unit, 1.0)

    array = np.asanyarray(image.dataobj).T
    size = (*image.shape, 1, 1, 1, 1)
    grid = Grid(size[:3][::-1], affine).simplified()
    array = array.reshape(-1, size[3], *grid.shape)  # NIfTI's fifth axis holds channels
    if array.dtype.names:
        array = structured_to_unstructured(array[0])
    else:
        array = array[0] if len(array) == 1 else np.moveaxis(array, 0, -1)
    array = array.astype(array.dtype.newbyteorder("="), copy=False)
    if len(array) == 1:
        return Image(array[0], grid)
    frame_time = float(header.get_zooms()[3]) * _SECONDS_PER_UNIT.get(time_unit, 0.0)
    return Sequence(array, grid, frame_time or None)


def as_data(source: ImageLike, spacing: ArrayLike | None = None) -> Image | Sequence:
    """``source`` as one of limner's types. ``spacing``, x first, is for bare arrays."""
    if isinstance(source, np.ndarray):
        sides = 1.0 if spacing is None else spacing
        colour = source.ndim == 3 and source.shape[-1] in (3, 4) and np.size(np.asarray(sides)) != 3
        return Image(source, Grid.regular(source.shape[:-1] if colour else source.shape, sides))
    if spacing is not None:
        raise InputError("spacing is only for NumPy arrays: this image carries its own")
    if isinstance(source, Image | Sequence):
        return source
    if hasattr(source, "GetDirection"):
        return from_simpleitk(source)
    if hasattr(source, "dataobj"):
        return from_nibabel(source)
    raise InputError(
        f"a {type(source).__name__} is no image: give a limner, NumPy, SimpleITK or nibabel one "
        "(limner.read opens a file)"
    )


def as_frames(source: ImageLike, spacing: ArrayLike | None = None) -> Image | Sequence:
    """`as_data`, but a bare array's first axis counts frames."""
    if not isinstance(source, np.ndarray):
        return as_data(source, spacing)
    if source.ndim not in (3, 4) or not len(source):
        raise InputError(
            f"an array of shape {source.shape} is no sequence: index it [frame, y, x] or [frame, z, y, x]"
        )
    return Sequence(source, as_data(source[0], spacing).grid)


def as_image(source: ImageLike, spacing: ArrayLike | None = None) -> Image:
    data = as_data(source, spacing)
    if isinstance(data, Sequence):
        raise InputError(f"this is a sequence of {len(data)} frames: pick one with --frame")
    return data


def labels_beside(source: ImageLike, grid: Grid) -> Labels:
    """Labels that go with an image on ``grid``. A bare array is taken to lie on that grid."""
    return Labels(source, grid) if isinstance(source, np.ndarray) else as_labels(source)


def as_labels(source: ImageLike, spacing: ArrayLike | None = None) -> Labels:
    return Labels.from_image(as_image(source, spacing))
