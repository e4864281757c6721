"""The files of a command that turns one image into labels."""

from collections.abc import Iterable
from pathlib import Path

from limner.core.errors import InputError, notices
from limner.core.image import Image, Labels, Sequence
from limner.core.interop import as_image
from limner.io import images
from limner.io.cases import read_labels_for
from limner.io.files import check_output, has_suffix, staging
from limner.io.writing import Source, check_format, write
from limner.workflows.outcome import Outcome


def check_report(path: Path) -> None:
    if not has_suffix(path, ".html", ".htm"):
        raise InputError(f"{path}: a report's name ends in .html")


def check_outputs(
    outputs: Iterable[Path | None], report: Path | None, inputs: Iterable[Path | None], *, force: bool
) -> None:
    targets, sources = [path for path in (*outputs, report) if path], list(filter(None, inputs))
    if len({path.resolve() for path in targets}) < len(targets):
        raise InputError("two outputs have the same name: give each its own")
    for target in targets:
        check_output(target, force=force, inputs=sources)
    if report:
        check_report(report)


class LabelFiles:
    """Checks every output before reading the image, so that no work is lost to a wrong name."""

    def __init__(
        self,
        image: Path,
        output: Path,
        report: Path | None,
        inputs: Iterable[Path | None],
        *,
        force: bool,
        series: str | None = None,
        frame: int | None = None,
        extra: Path | None = None,
        image_is_labels: bool = False,
    ) -> None:
        self._output, self._report, self._extra, self._force = output, report, extra, force
        check_outputs([output, extra], report, [image, *inputs], force=force)
        read = images.read_labels if image_is_labels else images.read_image
        self.image = as_image(read(image, series=series, frame=frame))
        self._source = None if image_is_labels else Source(image, series, frame)
        check_format(output, self.image.grid, labels=True, source=self._source)
        if extra:
            check_format(extra, self.image.grid, labels=False)
        if extra and has_suffix(extra, ".png"):
            raise InputError(f"{extra}: PNG holds one frame of whole numbers: use .tif or .nii.gz")

    def labels(self, path: Path | None) -> Labels | None:
        """The labels at ``path``, on the image's grid."""
        return None if path is None else read_labels_for(path, self.image)

    def save(
        self, labels: Labels, title: str, *, converged: bool = True, extra: Image | Sequence | None = None
    ) -> Outcome:
        if not labels.array.any():
            raise InputError(
                "nothing stood out from its surroundings, so nothing was written: start nearer the outline"
            )
        write(self._output, labels, source=self._source, force=self._force)
        if self._extra:
            write(self._extra, extra, force=self._force)
        if self._report:
            from limner.reports.labels import write_label_report

            with staging(self._report.parent) as scratch:
                write_label_report(scratch / self._report.name, self.image, labels, title)
        if not converged:
            notices.warning("it was still changing when its steps ran out: check the result")
        return Outcome(scene=lambda: (self.image, labels))
