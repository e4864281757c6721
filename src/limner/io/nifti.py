"""NIfTI, through nibabel."""

from pathlib import Path
from typing import Any

import nibabel
import numpy as np
from isal import igzip
from numpy.lib.recfunctions import unstructured_to_structured

from limner.core.grid import RAS_TO_LPS
from limner.core.image import Image, Sequence
from limner.core.interop import from_nibabel
from limner.core.limits import check_size
from limner.io.files import has_suffix

SUFFIXES = (".nii", ".nii.gz")


def read(path: Path) -> Image | Sequence:
    # ISA-L inflates about three times faster than zlib, and inflating is most of a read.
    with igzip.open(path) if has_suffix(path, ".gz") else path.open("rb") as stream:
        second_version = nibabel.Nifti2Header.may_contain_header(stream.read(540))
        kind = nibabel.Nifti2Image if second_version else nibabel.Nifti1Image
        image = kind.from_file_map(kind.make_file_map({"image": stream}), mmap=False)
        check_size(image.shape, image.get_data_dtype().itemsize)
        return from_nibabel(image)


def write(path: Path, data: Image | Sequence) -> None:
    grid = data.grid.as_volume()
    frames = data.array if isinstance(data, Sequence) else data.array[None]
    array = frames.reshape(len(frames), *grid.shape, -1)
    if array.shape[-1] == 3 and array.dtype == np.uint8:
        array = unstructured_to_structured(array, names=["R", "G", "B"])[..., None]
    array = np.moveaxis(array, -1, 0).T
    while array.ndim > data.grid.ndim and array.shape[-1] == 1:
        array = array[..., 0]
    affine = grid.affine * np.append(RAS_TO_LPS, 1.0)[:, None]
    save_as: Any = nibabel.Nifti1Image if max(array.shape) < 2**15 else nibabel.Nifti2Image
    image = save_as(array, affine, dtype=array.dtype)
    image.set_sform(affine, "scanner")
    if np.allclose(grid.direction.T @ grid.direction, np.eye(3), atol=1e-4):  # a qform holds no shear
        image.set_qform(affine, "scanner")
    frame_time = data.frame_time if isinstance(data, Sequence) else None
    image.header.set_xyzt_units("mm", "sec" if frame_time else None)
    image.header["pixdim"][4] = frame_time or 1.0
    if array.ndim == 5:
        image.header.set_intent("vector")
    with igzip.IGzipFile(path, "wb", 1, mtime=0) if has_suffix(path, ".gz") else path.open("wb") as stream:
        image.to_stream(stream)
