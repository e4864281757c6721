"""Write labels as a DICOM SEG on the very slices of their scan, through highdicom."""

import warnings
from importlib.metadata import version
from pathlib import Path

import highdicom
import numpy as np
import pydicom
from highdicom.sr.coding import CodedConcept
from pydicom.uid import generate_uid

from limner.core.arrays import Array
from limner.core.errors import InputError
from limner.core.grid import Grid
from limner.core.image import Labels
from limner.core.limits import check_size
from limner.core.segments import distinct_colour, listed
from limner.io.dicom.segments import VALUE_NOTE
from limner.io.dicom.series import choose_series, is_segmentation
from limner.io.dicom.slices import Slice, slices_of
from limner.io.dicom.stacking import by_place, largest_stack
from limner.io.files import has_suffix
from limner.numerics.alignment import NO_OVERLAP, aligned

_TISSUE = ("SCT", "85756007", "Tissue")
#: A SEG must have these, if only empty. Anonymisers often remove them.
_MAY_BE_EMPTY = (
    *("PatientID", "PatientName", "PatientBirthDate", "PatientSex", "AccessionNumber"),
    *("StudyID", "StudyDate", "StudyTime"),
)


def source_slices(scan: Path, series: str | None, frame: int | None) -> list[Slice]:
    """One slice for each position of a DICOM scan, in rising order."""
    if scan.is_file() and has_suffix(scan, ".nii", ".gz", ".nrrd", ".nhdr", ".mha", ".mhd", ".png", ".tif"):
        raise InputError("a DICOM SEG needs the scan as DICOM: give that, or write .seg.nrrd")
    try:
        files = choose_series(scan, series)
    except InputError as error:
        raise InputError(f"a DICOM SEG belongs to one DICOM scan, and here: {error}") from error
    if is_segmentation(files[0]):
        raise InputError("this is a segmentation: a DICOM SEG is written on its scan")
    places = by_place(largest_stack([part for file in files for part in slices_of(file)]), labels=False)
    if not (len(places[0]) == 1 if frame is None else 0 <= frame < len(places[0])):
        raise InputError(f"a DICOM SEG is of one of the scan's {len(places[0])} frames: pick it with --frame")
    return [place[frame or 0] for place in places]


def write_segments(path: Path, labels: Labels, sources: list[Slice]) -> None:
    values, files = listed(labels), list({id(part.file): part.file for part in sources}.values())
    heights = np.array([part.position for part in sources]) @ sources[0].axes[2]
    even = len(sources) > 1 and np.ptp(np.diff(heights)) < 0.1 * np.diff(heights).min()
    pixels = _on_sources(labels, values, sources, files)
    if not pixels.any():
        raise InputError(NO_OVERLAP)
    spacing = abs(heights[-1] - heights[0]) / max(len(heights) - 1, 1)
    measures = highdicom.PixelMeasuresSequence(
        sources[0].spacing[::-1], sources[0].thickness, spacing if even else None
    )
    shared = {
        name: files[0].get(name) or generate_uid() for name in ("StudyInstanceUID", "FrameOfReferenceUID")
    }
    for file in files:
        for name in (*_MAY_BE_EMPTY, *shared):
            setattr(file, name, shared.get(name, file.get(name)))
    with warnings.catch_warnings(action="ignore"):  # about the scan's own header
        try:
            result = highdicom.seg.Segmentation(
                files,
                pixels,
                "BINARY",
                [_description(labels, value, number) for number, value in enumerate(values, 1)],
                series_instance_uid=generate_uid(),
                series_number=900,
                sop_instance_uid=generate_uid(),
                instance_number=1,
                manufacturer="limner",
                manufacturer_model_name="limner",
                software_versions=version("limner"),
                device_serial_number="0",
                series_description="limner, for research",
                pixel_measures=measures,
                omit_empty_frames=bool(even),  # otherwise a reader could not tell where the gaps are
                specific_character_set="ISO_IR 192",
            )
        except (AttributeError, ValueError, TypeError) as error:
            raise InputError(
                f"the scan's header cannot carry a DICOM SEG ({error}): use .seg.nrrd"
            ) from error
        result.save_as(path)


def _on_sources(
    labels: Labels, values: list[int], sources: list[Slice], files: list[pydicom.FileDataset]
) -> Array:
    """``[frame, row, column]`` of segment numbers; with overlaps, a last axis of masks instead."""
    count = int(files[0].get("NumberOfFrames") or 1) if len(files) == 1 else len(files)
    shape = (count, *sources[0].shape, *([len(values)] if labels.beneath else []))
    check_size(shape, 4)
    pixels = np.zeros(shape, np.min_scalar_type(len(values)))
    grid = labels.grid.as_volume()
    volume = Labels(
        labels.array.reshape(grid.shape),
        grid,
        {},
        tuple(layer.reshape(grid.shape) for layer in labels.beneath),
    )
    for number, part in enumerate(sources):
        plane = Grid.regular((1, *part.shape), (*part.spacing, 1), np.asarray(part.position), part.axes.T)
        try:
            there = aligned(volume, plane)
        except InputError:  # cropped labels do not reach every slice
            continue
        pixels[part.frame if len(files) == 1 else number] = (
            np.stack([there.mask(value)[0] for value in values], axis=-1)
            if labels.beneath
            else np.searchsorted([0, *values], there.array[0])
        )
    return pixels


def _description(labels: Labels, value: int, number: int) -> highdicom.seg.SegmentDescription:
    segment = labels.segment(value)
    category, kind = (
        CodedConcept(code, scheme, name) for scheme, code, name in segment.codes or [_TISSUE] * 2
    )
    red, green, blue = (round(255 * share) for share in segment.colour or distinct_colour(number - 1))
    description = highdicom.seg.SegmentDescription(
        number,
        "".join(c if c.isprintable() and c != "\\" else " " for c in segment.name)[:64],  # DICOM's LO
        category,
        kind,
        "SEMIAUTOMATIC",
        highdicom.AlgorithmIdentificationSequence(
            "limner", CodedConcept("123110", "DCM", "Artificial Intelligence"), version("limner")
        ),
        display_color=highdicom.color.CIELabColor.from_rgb(red, green, blue),
    )
    description.SegmentDescription = VALUE_NOTE.format(value)
    return description
