"""Read images in the format that their name says."""

from pathlib import Path

from limner.core.errors import InputError
from limner.core.image import Image, Labels, Sequence
from limner.core.interop import as_image, as_labels
from limner.core.progress import announce
from limner.io import frame_folders, itk, nifti, pictures, videos
from limner.io.files import PathName, has_suffix, reading

FRAME_SUFFIXES = (*nifti.SUFFIXES, *itk.SUFFIXES, *pictures.SUFFIXES)


def _read(path: Path, series: str | None, frame: int | None, *, labels: bool) -> Image | Sequence:
    announce(f"Reading {path.name}")
    is_file = path.is_file()
    frames = [] if is_file else frame_folders.frame_files(path, FRAME_SUFFIXES)
    if series is not None and (frames or (is_file and has_suffix(path, *FRAME_SUFFIXES, *videos.SUFFIXES))):
        raise InputError("only DICOM has series: leave out --series")
    if is_file and has_suffix(path, *nifti.SUFFIXES):
        data = nifti.read(path)
    elif is_file and has_suffix(path, *itk.SUFFIXES):
        data = itk.read(path)
    elif is_file and has_suffix(path, *pictures.SUFFIXES):
        data = pictures.read(path, labels=labels)
    elif is_file and has_suffix(path, *videos.SUFFIXES):
        data = videos.read(path)
    elif frames:
        data = frame_folders.read(frames, lambda file: as_image(read(file, labels=labels)))
    else:
        from limner.io import dicom  # pydicom is slow to import

        data = dicom.read(path, series, labels=labels)
    if frame is None:
        return data
    count = len(data) if isinstance(data, Sequence) else 1
    if not 0 <= frame < count:
        raise InputError(f"there is no frame {frame}: frames run from 0 to {count - 1}")
    return data[frame] if isinstance(data, Sequence) else data


def read(
    path: PathName, *, series: str | None = None, frame: int | None = None, labels: bool = False
) -> Image | Sequence:
    """Open NIfTI, NRRD, MetaImage, DICOM, a picture, a video, or a folder of DICOM or of frames.

    ``series`` picks from a folder by series number, description or UID; ``frame`` picks from a
    sequence, counting from 0. The values of ``labels`` are never interpolated, nor looked up in a palette.
    """
    with reading(path) as source:
        return _read(source, series, frame, labels=labels)


def read_image(path: PathName, *, series: str | None = None, frame: int | None = None) -> Image:
    """`read`, for one image and no sequence."""
    with reading(path) as source:
        return as_image(_read(source, series, frame, labels=False))


def read_labels(path: PathName, *, series: str | None = None, frame: int | None = None) -> Labels:
    """`read`, for labels: their values are kept and never interpolated."""
    with reading(path) as source:
        return as_labels(_read(source, series, frame, labels=True))
