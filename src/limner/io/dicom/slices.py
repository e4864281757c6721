"""What a DICOM header says about each of its frames."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pydicom

from limner.core.arrays import Floats
from limner.core.errors import InputError
from limner.io.dicom.tags import value_of

_CENTIMETRES = 3  # an ultrasound region's code for its unit (PS3.3 C.8.5.5.1.15)
_TIME_TAGS = ("TemporalPositionIdentifier", "TriggerTime", "AcquisitionTime", "InstanceNumber")


@dataclass(frozen=True, eq=False)
class Slice:
    """One frame of one file. Projections and ultrasound have no position or orientation."""

    file: pydicom.FileDataset
    frame: int
    shape: tuple[int, int]
    position: Floats | None
    #: The directions of rising column and row index, as two rows.
    orientation: Floats | None
    #: Between columns, then between rows, in mm.
    spacing: tuple[float, float]
    thickness: float
    slope: float
    intercept: float
    #: Orders the frames that share a position.
    time: tuple[float, ...]

    @property
    def axes(self) -> Floats:
        """Unit rows: along rising columns, along rising rows, and the normal."""
        if self.orientation is None:
            raise InputError("its images have no position in the patient, which a DICOM SEG needs here")
        axes = np.vstack([self.orientation, np.cross(*self.orientation)])
        return np.asarray(axes / np.linalg.norm(axes, axis=1, keepdims=True))


def slices_of(file: pydicom.FileDataset) -> list[Slice]:
    if "MOSAIC" in value_of(file, "ImageType", ()):
        raise InputError("this is a mosaic of slices, which limner does not unpack: convert it to NIfTI")
    return [_slice(file, frame) for frame in range(int(value_of(file, "NumberOfFrames") or 1))]


def attribute(file: pydicom.FileDataset, frame: int, macro: str, name: str, default: Any = None) -> Any:
    """From an enhanced file's functional groups, or from a plain header."""
    groups = [
        *value_of(file, "PerFrameFunctionalGroupsSequence", [])[frame : frame + 1],
        *value_of(file, "SharedFunctionalGroupsSequence", []),
    ]
    for holder in (*(group[macro][0] for group in groups if group.get(macro)), file):
        if (value := value_of(holder, name)) is not None:
            return value
    return default


def _slice(file: pydicom.FileDataset, frame: int) -> Slice:
    value = partial(attribute, file, frame)
    position = value("PlanePositionSequence", "ImagePositionPatient")
    cosines = value("PlaneOrientationSequence", "ImageOrientationPatient")
    placed = position is not None and cosines is not None
    orientation = np.array(cosines, dtype=np.float64).reshape(2, 3) if placed else None
    if orientation is not None and value_of(file, "GridFrameOffsetVector"):  # a dose grid
        offsets = np.atleast_1d(np.array(file.GridFrameOffsetVector, dtype=np.float64))
        position = np.array(position, dtype=np.float64) + np.cross(*orientation) * (
            offsets[frame] - offsets[0]
        )
    between_rows, between_columns = (
        value("PixelMeasuresSequence", "PixelSpacing")
        or value("FramePixelDataPropertiesSequence", "ImagerPixelSpacing")
        or _ultrasound_spacing(file)
        or (1.0, 1.0)
    )
    rescale = "PixelValueTransformationSequence"
    return Slice(
        file=file,
        frame=frame,
        shape=(int(value_of(file, "Rows")), int(value_of(file, "Columns"))),
        position=np.array(position, dtype=np.float64) if placed else None,
        orientation=orientation,
        spacing=(float(between_columns), float(between_rows)),
        thickness=float(value("PixelMeasuresSequence", "SliceThickness") or 1.0),
        slope=float(value(rescale, "RescaleSlope") or value_of(file, "DoseGridScaling") or 1.0),
        intercept=float(value(rescale, "RescaleIntercept", 0.0)),
        time=(
            float(value("FrameContentSequence", "TemporalPositionIndex", 0)),
            *(float(str(value_of(file, name, 0)).replace(":", "")) for name in _TIME_TAGS),
            frame,
        ),
    )


def _ultrasound_spacing(file: pydicom.Dataset) -> tuple[float, float] | None:
    for region in file.get("SequenceOfUltrasoundRegions", []):
        if region.get("PhysicalUnitsXDirection") == region.get("PhysicalUnitsYDirection") == _CENTIMETRES:
            return 10 * abs(region.PhysicalDeltaY), 10 * abs(region.PhysicalDeltaX)
    return None


def frame_time(frames: list[Slice]) -> float | None:
    """Seconds between the successive ``frames`` of one position, where the header says."""
    file = frames[0].file
    if file.get("FrameTime"):
        return float(file.FrameTime) / 1000
    if file.get("FrameTimeVector"):
        return float(np.mean(np.array(file.FrameTimeVector[1:], dtype=np.float64))) / 1000
    if file.get("CineRate"):
        return 1 / float(file.CineRate)
    triggers = [float(frame.file.get("TriggerTime") or 0) for frame in frames]
    return float(np.ptp(triggers)) / (len(frames) - 1) / 1000 or None
