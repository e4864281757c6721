"""Decode slices into their true values."""

import warnings
from collections import defaultdict
from pathlib import Path

import numpy as np
import pydicom
from pydicom import uid
from pydicom.dataelem import RawDataElement
from pydicom.encaps import generate_frames
from pydicom.pixels.processing import apply_color_lut
from pydicom.pixels.utils import pixel_array

from limner.core.arrays import Array
from limner.core.errors import InputError
from limner.core.limits import check_size
from limner.core.progress import announce
from limner.core.threads import thread_map
from limner.io.dicom.slices import Slice
from limner.io.dicom.tags import value_of

_CODECS = {
    uid.JPEGLossless: "jpeg8_decode",
    uid.JPEGLosslessSV1: "jpeg8_decode",
    uid.JPEG2000Lossless: "jpeg2k_decode",
    uid.JPEGLSLossless: "jpegls_decode",
}


def decode(slices: list[Slice], *, labels: bool) -> Array:
    """The slices' rescaled values, stacked in the order given, in the smallest type that holds them."""
    check_size((len(slices), *slices[0].shape, value_of(slices[0].file, "SamplesPerPixel", 1)), 4)
    by_file: dict[int, list[int]] = defaultdict(list)
    for index, part in enumerate(slices):
        by_file[id(part.file)].append(index)

    def values_of(indices: list[int]) -> dict[int, Array]:
        frames = frames_of(slices[indices[0]].file, labels=labels)
        return {index: _rescaled(frames[slices[index].frame], slices[index]) for index in indices}

    def store(found: dict[int, Array]) -> dict[int, Array]:
        """Returns the slices that need a wider type."""
        announce("Decoding DICOM", min(found), len(slices))
        for index in [index for index in found if np.can_cast(found[index].dtype, stack.dtype)]:
            stack[index] = found.pop(index)
        return found

    with warnings.catch_warnings(action="ignore"):
        first, *others = by_file.values()
        found = values_of(first)
        stack = np.empty((len(slices), *found[0].shape), found[0].dtype)
        left = [store(found), *thread_map(lambda indices: store(values_of(indices)), others)]
    wider = {index: values for found in left for index, values in found.items()}
    stack = stack.astype(np.result_type(stack, *{values.dtype for values in wider.values()}), copy=False)
    for index, values in wider.items():
        stack[index] = values
    return stack


def frames_of(file: pydicom.FileDataset, *, labels: bool) -> Array:
    try:
        array = _plain(file)
        if array is None:
            # The pixels are read on first use. A copy takes them, so that they do not stay with the header.
            loaded = pydicom.FileDataset(str(file.filename), dict(file.items()), file_meta=file.file_meta)
            implicit, little_endian = file.original_encoding
            loaded.set_original_encoding(implicit, little_endian, file.original_character_set)
            array = pixel_array(loaded)
    except (ValueError, RuntimeError, AttributeError, EOFError) as error:
        raise InputError(
            f"{Path(str(file.filename)).name} is cut short or cannot be decoded "
            f"({file.file_meta.TransferSyntaxUID.name}): copy it again, or export it uncompressed"
        ) from error
    if int(value_of(file, "NumberOfFrames") or 1) == 1:
        array = array[None]
    shown_as = None if labels else value_of(file, "PhotometricInterpretation")
    if shown_as == "PALETTE COLOR":
        return np.asarray(apply_color_lut(array, file))
    if shown_as == "MONOCHROME1":
        # Mirror the stored range, so that bright means high as it does everywhere else.
        return np.asarray((-1 if file.PixelRepresentation else 2**file.BitsStored - 1) - array)
    return np.asarray(array)


def _plain(file: pydicom.FileDataset) -> Array | None:
    """The usual slice of CT or MR, read free of the GIL. None for any other."""
    element = file.get_item("PixelData", keep_deferred=True)
    rows, columns, bits, used, signed, samples, frames = (
        value_of(file, name, 1)
        for name in (
            *("Rows", "Columns", "BitsAllocated", "BitsStored", "PixelRepresentation"),
            *("SamplesPerPixel", "NumberOfFrames"),
        )
    )
    syntax, kind = file.file_meta.TransferSyntaxUID, "<i2" if signed else "<u2"
    if not (isinstance(element, RawDataElement) and (bits, samples, frames) == (16, 1, 1) and 1 < used <= 16):
        return None
    if (
        syntax in (uid.ExplicitVRLittleEndian, uid.ImplicitVRLittleEndian)
        and element.length == 2 * rows * columns
    ):
        array = np.fromfile(str(file.filename), kind, rows * columns, offset=element.value_tell)
    elif syntax in _CODECS:
        import imagecodecs

        with Path(str(file.filename)).open("rb") as stream:
            stream.seek(element.value_tell)
            coded = next(generate_frames(stream, number_of_frames=1))
        room = np.empty(
            (rows, columns), kind if syntax == uid.JPEG2000Lossless else "<u2"
        )  # JPEG has no sign
        try:
            array = getattr(imagecodecs, _CODECS[syntax])(coded, out=room).view(kind)
        except ValueError, RuntimeError:
            return None
    else:
        return None
    if used < bits:  # the other bits may hold an overlay
        array <<= bits - used
        array >>= bits - used
    return array.reshape(rows, columns)


def _rescaled(stored: Array, part: Slice) -> Array:
    if (part.slope, part.intercept) == (1, 0):
        return stored
    if stored.dtype.kind == "f" or not (part.slope.is_integer() and part.intercept.is_integer()):
        return (stored * part.slope + part.intercept).astype(np.float32)
    slope, intercept = int(part.slope), int(part.intercept)
    ends = [int(end) * slope + intercept for end in (stored.min(), stored.max())]
    kind = np.promote_types(np.int16, np.min_scalar_type(min(*ends, -1 - max(ends))))
    # Whatever wraps round on the way wraps back, since the result fits.
    values = stored.astype(kind)
    values *= np.array(slope).astype(kind)
    values += np.array(intercept).astype(kind)
    return values
