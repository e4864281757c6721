"""An X-ray's projection, from a JSON file or from its own DICOM header."""

import json
from functools import partial

import numpy as np

from limner.core.errors import InputError
from limner.core.projection import Projection
from limner.io.files import PathName, read_text, reading


def read_geometry(path: PathName) -> Projection:
    """From ``{"projection": 3x4}``."""
    with reading(path) as source:
        try:
            document = json.loads(read_text(source), object_pairs_hook=_without_repeats)
        except json.JSONDecodeError as error:
            raise InputError(f"line {error.lineno} is not valid JSON ({error.msg}): mend it") from error
        if not isinstance(document, dict) or "projection" not in document:
            raise InputError('it has no "projection": give 3 rows of 4 numbers under that name')
        return Projection(document["projection"])


def _without_repeats(pairs: list[tuple[str, object]]) -> dict[str, object]:
    named = {name.strip().lower(): value for name, value in pairs}
    if sum(name.strip().lower() == "projection" for name, _ in pairs) > 1:
        raise InputError('it has two of "projection": give each view a file of its own')
    return named


def read_c_arm(path: PathName) -> list[Projection]:
    """For each frame of a DICOM angiogram."""
    from limner.io.dicom.series import choose_series
    from limner.io.dicom.slices import attribute

    with reading(path) as source:
        try:
            (file,) = choose_series(source, None)
        except InputError, ValueError:
            raise InputError("only a single DICOM file holds a C-arm's geometry: give --geometry") from None
        frames, projections = int(file.get("NumberOfFrames") or 1), []
        for frame in range(frames):
            value = partial(attribute, file, frame)
            facts = {
                "primary angle": value("PositionerPositionSequence", "PositionerPrimaryAngle"),
                "secondary angle": value("PositionerPositionSequence", "PositionerSecondaryAngle"),
                "distance to the patient": value("XRayGeometrySequence", "DistanceSourceToIsocenter")
                or file.get("DistanceSourceToPatient")
                or None,
                "distance to the detector": value("XRayGeometrySequence", "DistanceSourceToDetector") or None,
                "pixel size": value("FramePixelDataPropertiesSequence", "ImagerPixelSpacing"),
            }
            if missing := [name for name, fact in facts.items() if fact is None]:
                raise InputError(f"its header lacks the C-arm's {' and '.join(missing)}: give --geometry")
            primary, secondary, near, far, pixel = facts.values()
            turns = (
                _turn(file.get(f"Positioner{name}AngleIncrement"), frame) for name in ("Primary", "Secondary")
            )
            angles = [float(angle) + turn for angle, turn in zip((primary, secondary), turns, strict=True)]
            projections.append(
                Projection.c_arm(
                    angles[0],
                    angles[1],
                    float(near),
                    float(far),
                    list(pixel)[::-1],
                    (file.Rows, file.Columns),
                )
            )
        return projections


def _turn(increments: object, frame: int) -> float:
    """One value is the change from frame to frame; several are each frame's offset (PS3.3, C.8.7.5.1.3)."""
    values = np.atleast_1d(np.array(increments or 0, dtype=np.float64))
    return float(values[0] * frame if len(values) == 1 else values[frame])
