"""Read a DICOM SEG, which holds a frame for each segment on each slice that it touches."""

import re
from collections.abc import Iterator

import numpy as np
import pydicom

from limner.core.arrays import Array, Bools, Floats
from limner.core.errors import InputError
from limner.core.image import Labels, Segment
from limner.core.limits import check_size
from limner.core.segments import MAX_SEGMENTS, overlaid, packed
from limner.io.dicom.pixels import frames_of
from limner.io.dicom.slices import Slice, attribute, slices_of
from limner.io.dicom.stacking import by_height, placed

#: Segments must count from 1, so a label's own value goes in its description.
VALUE_NOTE = "Label value {}"


def read_segments(files: list[pydicom.FileDataset]) -> Labels:
    if len(files) > 1:
        raise InputError(f"the series holds {len(files)} segmentations: name the file of one")
    (file,) = files
    if not 0 < len(file.SegmentSequence) <= MAX_SEGMENTS:
        raise InputError(f"a segmentation holds 1 to {MAX_SEGMENTS} segments: export it again")
    items = {int(item.SegmentNumber): item for item in file.SegmentSequence if item.SegmentNumber}
    notes = [
        re.fullmatch(VALUE_NOTE.format(r"(\d{1,9})"), i.get("SegmentDescription") or "")
        for i in items.values()
    ]
    noted = [int(note[1]) for note in notes if note]
    values = dict(zip(items, noted if len(set(noted) - {0}) == len(items) else items, strict=True))

    check_size((file.get("NumberOfFrames") or 1, file.Rows, file.Columns), 2)
    slices = slices_of(file)
    places = by_height(slices)
    positions, rows = _with_empty_slices(places)
    shape = (len(positions), *slices[0].shape)
    check_size(shape, 4)
    masks = _masks(file, dict(zip(rows, places, strict=True)), shape, list(items))
    layers = packed(((values[number], mask) for number, mask in masks), list(values.values()))
    array, grid = placed(np.array(layers), positions, slices[0], labels=True)
    return overlaid(list(array), grid, {values[number]: _segment(item) for number, item in items.items()})


def _with_empty_slices(places: list[list[Slice]]) -> tuple[Floats, list[int]]:
    """The position of every slice, also of those left out for being empty; and where ``places`` come."""
    first, positions = places[0][0], np.array([place[0].position for place in places])
    heights = (positions - positions[0]) @ first.axes[2]
    stated = attribute(first.file, 0, "PixelMeasuresSequence", "SpacingBetweenSlices", 0)
    for step in (abs(float(stated)), first.thickness, np.diff(heights).min(initial=np.inf)):
        counts = np.diff(heights) / max(step, 1e-3)
        if len(counts) and step and (np.abs(counts - np.rint(counts)) < 0.1).all() and counts.min() > 0.5:
            rows = np.r_[0, np.cumsum(np.rint(counts))]
            check_size((rows[-1] + 1, *first.shape), 4)
            every = np.arange(rows[-1] + 1)
            return np.column_stack([np.interp(every, rows, x) for x in positions.T]), rows.astype(
                int
            ).tolist()
    return positions, list(range(len(places)))


def _masks(
    file: pydicom.FileDataset, places: dict[int, list[Slice]], shape: tuple[int, ...], numbers: list[int]
) -> Iterator[tuple[int, Bools]]:
    frames, label_map = frames_of(file, labels=True), file.SegmentationType == "LABELMAP"
    if file.SegmentationType == "FRACTIONAL" and not np.isin(frames, (0, frames.max())).all():
        raise InputError("its segments are probabilities, not labels: threshold them")
    planes: dict[int | None, list[tuple[int, Array]]] = {}
    for row, place in places.items():
        owners = [
            attribute(file, p.frame, "SegmentIdentificationSequence", "ReferencedSegmentNumber")
            for p in place
        ]
        if len(set(owners)) < len(owners):
            raise InputError("it outlines a segment twice on one slice, as over time: export one phase")
        for owner, part in zip(owners, place, strict=True):
            planes.setdefault(None if label_map else int(owner), []).append((row, frames[part.frame]))
    for number in numbers:
        mask = np.zeros(shape, bool)
        for row, plane in planes.get(None if label_map else number, []):
            mask[row] = plane == number if label_map else plane
        yield number, mask


def _segment(item: pydicom.Dataset) -> Segment:
    from skimage.color import lab2rgb

    codes = [
        tuple(str(code.get(name) or "") for name in ("CodingSchemeDesignator", "CodeValue", "CodeMeaning"))
        for kind in ("Category", "Type")
        for code in item.get(f"SegmentedProperty{kind}CodeSequence", [])[:1]
    ]
    stored = item.get("RecommendedDisplayCIELabValue")
    lab = np.array(stored) / 65535 * [100, 255, 255] - [0, 128, 128] if stored else None  # PS3.3, C.10.7.1.1
    return Segment(
        str(item.get("SegmentLabel") or f"Label {item.SegmentNumber}"),
        None if lab is None else tuple(lab2rgb(lab).round(3).tolist()),
        tuple(codes) if len(codes) == 2 and all(map(all, codes)) else (),
    )
