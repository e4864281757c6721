"""DICOM files and folders: pydicom decodes them, limner checks their geometry."""

from pathlib import Path

from limner.core.image import Image, Sequence
from limner.io.dicom.series import choose_series, is_segmentation
from limner.io.dicom.slices import slices_of
from limner.io.dicom.stacking import stack


def read(path: Path, series: str | None, *, labels: bool) -> Image | Sequence:
    files = choose_series(path, series, labels=labels)
    if is_segmentation(files[0]):
        from limner.io.dicom.segments import read_segments

        return read_segments(files)
    return stack([part for file in files for part in slices_of(file)], labels=labels)
