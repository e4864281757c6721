"""NRRD and MetaImage, through SimpleITK."""

from pathlib import Path
from typing import Any

import numpy as np

from limner.core.image import Image, Sequence
from limner.core.interop import as_labels, from_simpleitk
from limner.core.limits import check_size
from limner.io import slicer_segments
from limner.io.files import has_suffix

#: Formats that keep header and voxels in one file, which can be written in one atomic step.
WRITE_SUFFIXES = (".nrrd", ".mha")
SUFFIXES = (*WRITE_SUFFIXES, ".nhdr", ".mhd")


def _backend(path: Path) -> str:
    return "NrrdImageIO" if has_suffix(path, ".nrrd", ".nhdr") else "MetaImageIO"


def read(path: Path) -> Image | Sequence:
    import SimpleITK as sitk

    reader = sitk.ImageFileReader()
    reader.SetImageIO(_backend(path))
    reader.SetFileName(str(path))
    reader.ReadImageInformation()
    component = sitk.Image([1, 1], reader.GetPixelID()).GetSizeOfPixelComponent()
    check_size((*reader.GetSize(), reader.GetNumberOfComponents()), 2 * component)
    fields = {key: reader.GetMetaData(key) for key in reader.GetMetaDataKeys()}
    data = from_simpleitk(reader.Execute())
    return slicer_segments.from_fields(data, fields) if "Segment0_ID" in fields else data


def to_simpleitk(image: Image) -> Any:
    import SimpleITK as sitk

    result = sitk.GetImageFromArray(image.array, isVector=image.array.ndim > image.grid.ndim)
    result.SetSpacing(image.grid.spacing.tolist())
    result.SetOrigin(image.grid.origin.tolist())
    result.SetDirection(image.grid.direction.ravel().tolist())
    return result


def write(path: Path, data: Image | Sequence) -> None:
    import SimpleITK as sitk

    if has_suffix(path, slicer_segments.SUFFIX):
        layers, fields = slicer_segments.to_fields(as_labels(data))
        image = to_simpleitk(layers)
        for key, value in fields.items():
            image.SetMetaData(key, value)
    elif isinstance(data, Sequence):
        grid = data.grid.as_volume()
        frames = data.array.reshape(len(data), *grid.shape, *np.shape(data.array)[1 + data.grid.ndim :])
        image = sitk.JoinSeries([to_simpleitk(Image(f, grid)) for f in frames], 0.0, data.frame_time or 1.0)
    else:
        image = to_simpleitk(data)
    plain = path.with_suffix(path.suffix.lower())  # ITK takes any other spelling for a detached header
    try:
        sitk.WriteImage(image, str(plain), useCompression=True, compressionLevel=1, imageIO=_backend(path))
    except RuntimeError as error:
        raise OSError(str(error).strip().splitlines()[-1]) from error
    if has_suffix(path, slicer_segments.SUFFIX) and image.GetNumberOfComponentsPerPixel() > 1:
        # Slicer's layers are a list, which ITK cannot say.
        plain.write_bytes(plain.read_bytes().replace(b"\nkinds: vector", b"\nkinds: list", 1))
    plain.rename(path)
