"""The files of ``limner track``."""

from pathlib import Path
from typing import Any

import numpy as np

from limner.core.errors import InputError
from limner.core.image import Image, Labels
from limner.io import images
from limner.io.cases import read_drawn_frames
from limner.io.files import has_suffix, reading, staging
from limner.io.tables import write_table
from limner.io.writing import check_format, write
from limner.methods.motion.clips import Clip
from limner.methods.motion.track import TrackResult
from limner.workflows.label_files import check_outputs


class TrackFiles:
    """Checks every output before reading the sequence, so that no work is lost to a wrong name."""

    def __init__(
        self,
        sequence: Path,
        labels: Path,
        outputs: tuple[Path, Path | None, Path | None],
        model: Path | None,
        *,
        force: bool,
        series: str | None = None,
        frame: int | None = None,
    ) -> None:
        (self._output, self._table, self._report), self._force = outputs, force
        check_outputs([self._output, self._table], self._report, [sequence, labels, model], force=force)
        if self._table and not has_suffix(self._table, ".csv"):
            raise InputError(f"{self._table}: a table's name ends in .csv")
        if has_suffix(self._output, ".png"):
            raise InputError(f"{self._output}: PNG holds one frame: use .tif or .nii.gz")
        data = images.read(sequence, series=series)
        with reading(sequence):
            self.clip = Clip.of(data)
        check_format(self._output, data.grid, labels=False)
        given = (
            read_drawn_frames(labels, sequence)
            if frame is None
            else {frame: images.read(labels, labels=True)}
        )
        with reading(labels):
            self.drawn = self.clip.drawn(given)

    def save(self, result: TrackResult) -> None:
        write(self._output, result.labels, force=self._force)
        if self._table:
            with staging(self._table.parent) as scratch:
                _write_table(scratch / self._table.name, result)
        if self._report:
            from limner.reports.motion import write_motion_report

            with staging(self._report.parent) as scratch:
                write_motion_report(scratch / self._report.name, self.clip, result)

    def least_sure(self, result: TrackResult) -> tuple[Image, Labels]:
        frame = int(np.min([curve.confidence for curve in result.curves.values()], axis=0).argmin())
        return self.clip[frame], Labels(
            result.labels.array[frame].reshape(self.clip.plain.shape), self.clip.plain
        )


def summary(result: TrackResult) -> dict[str, Any]:
    facts: dict[str, Any] = {"frames": len(result.labels.array), "closed_cycle": result.cycle}
    for label, curve in result.curves.items():
        facts[f"label {label}"] = {
            f"frames_{name}": curve.status.count(name) for name in dict.fromkeys(curve.status)
        }
        if beat := curve.beat:
            in_ml = result.unit != "px"
            facts[f"label {label}"]["if a ventricle"] = {
                "end_diastole": beat.end_diastole,
                "end_systole": beat.end_systole,
                "end_diastolic_ml": beat.end_diastolic_volume / 1000 if in_ml else None,
                "end_systolic_ml": beat.end_systolic_volume / 1000 if in_ml else None,
                "ejection_fraction_percent": round(100 * beat.ejection_fraction, 1),
                "method": beat.method,
                "median_of_beats": beat.beats,
            }
    return facts


def _write_table(path: Path, result: TrackResult) -> None:
    size = ("volume_" if result.unit == "mm3" else "area_") + result.unit
    rows = [
        (
            frame,
            frame * result.frame_time if result.frame_time else None,
            label,
            None if curve.status[frame] == "lost" else curve.sizes[frame],
            curve.confidence[frame],
            curve.status[frame],
        )
        for frame in range(len(result.labels.array))
        for label, curve in result.curves.items()
    ]
    write_table(path, ("frame", "time_s", "label", size, "confidence", "status"), rows)
