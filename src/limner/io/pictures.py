"""PNG, JPEG, BMP and TIFF. Their coordinates are pixels: dpi is not spacing."""

from pathlib import Path

import numpy as np
import PIL.Image
import PIL.ImageOps
import tifffile

from limner.core.arrays import Array
from limner.core.errors import InputError
from limner.core.grid import Grid
from limner.core.image import Image, Sequence
from limner.core.limits import check_size
from limner.io.files import has_suffix

_TIFF = (".tif", ".tiff")
#: JPEG is left out because it would change the values.
WRITE_SUFFIXES = (".png", *_TIFF)
SUFFIXES = (*WRITE_SUFFIXES, ".jpg", ".jpeg", ".bmp")


def read(path: Path, *, labels: bool) -> Image | Sequence:
    """A picture as it is displayed. For ``labels``, a palette's indices are kept, not its colours."""
    if has_suffix(path, *_TIFF):
        with tifffile.TiffFile(path) as tiff:
            if len(tiff.pages) > 1 or len(tiff.series[0].axes.replace("S", "")) > 2:
                return _read_stack(tiff)
            if tiff.series[0].dtype not in (np.uint8, np.uint16, np.bool_):  # Pillow would narrow it
                return _read_stack(tiff)[0]
    try:
        with PIL.Image.open(path) as opened:
            array = _pixels(PIL.ImageOps.exif_transpose(opened), labels)
    except PIL.Image.DecompressionBombError as error:
        raise InputError(
            f"more pixels than the limit of {2 * (PIL.Image.MAX_IMAGE_PIXELS or 0):,}"
        ) from error
    return Image(array, Grid.regular(array.shape[:2]))


def _pixels(picture: PIL.Image.Image, labels: bool) -> Array:
    if picture.mode in ("1", "L", "F") or picture.mode.startswith("I") or (labels and picture.mode == "P"):
        array = np.asarray(picture)
        return array.astype(np.uint8 if picture.mode == "1" else array.dtype.newbyteorder("="))
    array = np.array(picture.convert("RGBA"))
    if labels:
        painted = array[..., 3] > 0
        if not painted.all() and not array[painted, :3].any():  # black on transparent
            return painted.astype(np.uint8)
        array[~painted] = 0
    grey = (array[..., 1:3] == array[..., :1]).all()
    return np.ascontiguousarray(array[..., 0] if grey else array[..., :3])


def _read_stack(tiff: tifffile.TiffFile) -> Sequence:
    first = tiff.series[0]
    if any(series.shape != first.shape for series in tiff.series):
        raise InputError("its pages differ in size: save the frames alone")
    check_size((len(tiff.series), *first.shape), first.dtype.itemsize)
    array = np.stack([series.asarray() for series in tiff.series])
    if "S" in first.axes:
        array = np.moveaxis(array, 1 + first.axes.index("S"), -1)
    frame_shape = array.shape[-3:] if "S" in first.axes else array.shape[-2:]
    return Sequence(array.reshape(-1, *frame_shape), Grid.regular(frame_shape[:2]))


def write(path: Path, data: Image | Sequence) -> None:
    array = data.array
    colour = array.ndim > 2 + isinstance(data, Sequence)
    if has_suffix(path, *_TIFF):
        tifffile.imwrite(path, array, photometric="rgb" if colour else "minisblack", compression="zlib")
        return
    kind = np.uint8 if colour or array.max() < 256 else np.uint16
    fits = (
        bool(array.min() >= 0 and array.max() <= np.iinfo(kind).max) and (array.astype(kind) == array).all()
    )
    if isinstance(data, Sequence) or not fits:
        raise InputError(
            f"{path.name}: PNG holds one frame of whole numbers from 0 to 65535: use .tif or .nii"
        )
    PIL.Image.fromarray(array.astype(kind)).save(path, format="PNG")
