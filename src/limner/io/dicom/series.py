"""Find the files of one series."""

import warnings
from collections import defaultdict
from functools import partial
from pathlib import Path

import pydicom
from pydicom.errors import InvalidDicomError

from limner.core.errors import InputError
from limner.core.progress import announce
from limner.io.dicom.tags import value_of

MAX_FILES = 100_000
_PLACE = ("ImagePositionPatient", "InstanceNumber")
# A file without the preamble starts with a tag of group 2 or 8, little-endian.
_BARE_STARTS = (b"\x02\x00", b"\x08\x00")


def choose_series(path: Path, wanted: str | None, *, labels: bool = False) -> list[pydicom.FileDataset]:
    """The headers of the only series at ``path``, or of the one that ``wanted`` names.

    Where a folder holds a scan and its segmentations, those are the ``labels``.
    """
    found: dict[str, dict[str, pydicom.FileDataset]] = defaultdict(dict)
    paths = _files(path)
    for done, file in enumerate(paths):
        announce("Reading DICOM headers", done, len(paths))
        header = _header(file)
        if header is not None:
            # Keyed by instance and place, so that a copied file counts once.
            key = [value_of(header, "SOPInstanceUID", file), *map(partial(value_of, header), _PLACE)]
            found[str(value_of(header, "SeriesInstanceUID", ""))].setdefault(str(key), header)
    if not found:
        raise InputError("no image that limner reads: give NIfTI, NRRD, MetaImage, DICOM, PNG, JPEG or TIFF")
    everything = [list(files.values()) for files in found.values()]
    chosen = [files for files in everything if wanted is None or wanted in _names(files[0])]
    chosen = [files for files in chosen if is_segmentation(files[0]) == labels] or chosen
    if len(chosen) == 1:
        return chosen[0]
    listed = chosen or everything
    numbers = [_names(files[0])[0] for files in listed]
    by_number = all(numbers) and len(set(numbers)) == len(numbers)
    listing = "; ".join(sorted(_describe(files, by_number) for files in listed))
    problem = f"{len(chosen)} series" if chosen else f"no series {wanted!r}"
    raise InputError(f"{problem} here: pick one with --series, from {listing}")


def is_segmentation(file: pydicom.Dataset) -> bool:
    return "SegmentSequence" in file


def _files(path: Path) -> list[Path]:
    if not path.is_dir():
        return [path]
    files = []
    for file in path.rglob("*"):
        if file.is_file():
            files.append(file)
        if len(files) > MAX_FILES:
            raise InputError(f"more than {MAX_FILES:,} files: name the folder of one scan")
    return sorted(files)


def _header(path: Path) -> pydicom.FileDataset | None:
    """The header of an image, or None for any other file."""
    with path.open("rb") as stream:
        start = stream.read(132)
    marked = start[128:] == b"DICM"
    if not marked and not start.startswith(_BARE_STARTS):
        return None
    try:
        with warnings.catch_warnings(action="ignore"):
            header = pydicom.dcmread(path, defer_size=4096, force=True)
    except InvalidDicomError, EOFError, ValueError, OSError, NotImplementedError:
        if marked:
            raise InputError(f"{path.name} is damaged or cut short: copy it again") from None
        return None
    if any(name in header for name in ("PixelData", "FloatPixelData", "DoubleFloatPixelData")):
        if "TransferSyntaxUID" not in header.file_meta:
            implicit = header.original_encoding[0]
            header.file_meta.TransferSyntaxUID = (
                pydicom.uid.ImplicitVRLittleEndian if implicit else pydicom.uid.ExplicitVRLittleEndian
            )
        return header
    kind = header.file_meta.get("MediaStorageSOPClassUID")
    if marked and (not header or (kind and "Image Storage" in kind.name)):
        raise InputError(f"{path.name} is cut short, before its pixels: copy it again")
    return None


def _names(header: pydicom.Dataset) -> list[str]:
    values = (header.get(name) for name in ("SeriesNumber", "SeriesDescription", "SeriesInstanceUID"))
    return ["" if value is None else str(value) for value in values]


def _describe(files: list[pydicom.FileDataset], by_number: bool) -> str:
    number, description, uid = _names(files[0])
    details = [str(files[0].get("Modality", "")), description, f"{len(files)} files"]
    details += [] if by_number else [f"in {Path(str(files[0].filename)).parent.name}"]
    return f"{number if by_number else uid} ({', '.join(filter(None, details))})"
