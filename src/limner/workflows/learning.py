"""What learns from labelled cases: ``limner train``, ``limner segment`` and ``limner atlas``."""

from collections.abc import Iterable, Mapping
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from numpy.typing import ArrayLike

from limner.core.errors import InputError
from limner.core.image import Image, Labels
from limner.core.interop import ImageLike, as_frames, as_image, labels_beside
from limner.core.threads import serial_algebra
from limner.io.cases import Cases, LandmarkCases, SequenceCases, holds_landmarks
from limner.io.files import PathName, check_output, staging
from limner.methods.shapes.search import segment_shape
from limner.methods.slices.segment import segment_slices
from limner.models.organ import check_model
from limner.models.segmentation import SegmentResult
from limner.models.shape import ShapeModel
from limner.models.storage import Model, check_model_name, write_model
from limner.numerics.alignment import aligned
from limner.workflows.label_files import check_report

# These are slow to import. Public signatures quote them, so that `inspect.signature` still works.
if TYPE_CHECKING:
    from limner.methods.atlas.atlas import AtlasResult
    from limner.methods.motion.training import MotionTraining
    from limner.methods.shapes.training import ShapeTraining
    from limner.methods.slices.training import SliceTraining

    type Training = SliceTraining | ShapeTraining | MotionTraining


def train(
    kind: Literal["slices", "shape", "motion"],
    images: PathName | Iterable[ImageLike],
    labels: PathName | Iterable[ImageLike],
    *,
    label: int | Iterable[int] | None = None,
    validate: bool = True,
    effort: float = 1.0,
    seed: int = 0,
    spacing: ArrayLike | None = None,
) -> "Training":  # noqa: UP037
    """Learn a model from labelled cases. The result holds the ``model``, and measures of how good it is.

    Args:
        kind: ``slices``, for `fill`, `suggest` and `segment`; ``shape``, for `segment` and `contour`;
            or ``motion``, for `track` and `suggest`.
        images: A folder of scans, or the scans.
        labels: A folder of label files that are named like the scans, or the labels in the scans' order.
            For ``shape``, the files may hold landmarks instead. For ``motion``, some frames are enough.
        label: The label or labels to learn. By default, all.
        validate: Whether to score a slice model by cross-validation, which takes about as long again.
        effort: Scales the time spent on learning appearance, from 0.05 to 4.
        spacing: The voxel size of NumPy arrays, x first.
    """
    from limner.methods.motion.training import train_motion
    from limner.methods.shapes.training import train_landmarks, train_shape
    from limner.methods.slices.training import train_slices

    if kind not in ("slices", "shape", "motion"):
        raise InputError(f"there is no kind of model {kind!r}: choose slices, shape or motion")
    if not 0.05 <= effort <= 4:
        raise InputError("the effort must be from 0.05 to 4")
    wanted = None if label is None else [int(n) for n in (label if isinstance(label, Iterable) else [label])]
    if kind == "motion":
        return train_motion(_sequences(images, labels, spacing), wanted)
    if kind == "shape":
        if (
            isinstance(images, str | PathLike)
            and isinstance(labels, str | PathLike)
            and holds_landmarks(labels)
        ):
            return train_landmarks(LandmarkCases(images, labels), seed=seed, effort=effort)
        return train_shape(paired(images, labels, spacing), wanted, seed=seed, effort=effort)
    return train_slices(paired(images, labels, spacing), wanted, seed=seed, validate=validate, effort=effort)


def segment(
    image: ImageLike,
    model: Model,
    *,
    box: ArrayLike | None = None,
    voxel: bool = False,
    method: str | None = None,
    refine: bool = False,
    spacing: ArrayLike | None = None,
) -> SegmentResult:
    """Find each of a model's organs in a scan, and outline it. Raises `InputError` if none is there.

    Args:
        box: Two corners around the organ, in LPS mm, or in indices if ``voxel``. It guides the search.
        method: ``context``, the default, or one of the thesis's: ``sparse``, ``mean``, ``pca``,
            ``kernel`` and ``autoregressive``. With a shape model: ``context``, ``profiles`` or ``mean``.
        refine: Pass the result of one of the thesis's methods through the default's refining stages.
        spacing: The voxel size of a NumPy ``image``, x first.
    """
    scan = as_image(image, spacing)
    with serial_algebra():
        if not isinstance(model, ShapeModel):
            return segment_slices(scan, check_model(model), box, voxel=voxel, method=method, refine=refine)
        if refine:
            raise InputError("only a slice model's methods can be refined")
        return segment_shape(scan, model, box, voxel=voxel, method=method)


def atlas(
    image: ImageLike,
    images: PathName | Iterable[ImageLike],
    labels: PathName | Iterable[ImageLike],
    *,
    method: str = "learned",
    count: int | None = None,
    probabilities: bool = False,
    seed: int = 0,
    spacing: ArrayLike | None = None,
) -> "AtlasResult":  # noqa: UP037
    """Label a scan by registering labelled cases to it, and fusing their labels. 2D or 3D.

    Args:
        images: A folder of the cases' scans, or the scans.
        labels: A folder of label files that are named like the scans, or the labels in the scans' order.
        method: ``learned``, ``joint``, ``patch``, ``local``, ``global``, ``majority`` or ``staple``.
        count: How many cases to fuse, of those that match best. By default, up to 30.
        probabilities: Also return each label's probability.
        spacing: The voxel size of NumPy arrays, x first.
    """
    from limner.methods.atlas.atlas import atlas_labels

    cases = paired(images, labels, spacing)
    return atlas_labels(
        as_image(image, spacing), cases, method=method, count=count, probabilities=probabilities, seed=seed
    )


def paired(
    images: PathName | Iterable[ImageLike], labels: PathName | Iterable[ImageLike], spacing: ArrayLike | None
) -> Mapping[str, tuple[Image, Labels]]:
    """Cases from two folders, or from two collections of images."""
    if isinstance(images, str | PathLike) and isinstance(labels, str | PathLike):
        return Cases(images, labels)
    pairs = {name: (as_image(image, spacing), one) for name, (image, one) in _zipped(images, labels).items()}
    return {
        name: (scan, aligned(labels_beside(one, scan.grid), scan.grid)) for name, (scan, one) in pairs.items()
    }


def _sequences(
    images: PathName | Iterable[ImageLike], labels: PathName | Iterable[ImageLike], spacing: ArrayLike | None
) -> Iterable[tuple[str, ImageLike, ImageLike]]:
    if isinstance(images, str | PathLike) and isinstance(labels, str | PathLike):
        return ((name, *pair) for name, pair in SequenceCases(images, labels).items())
    return ((name, as_frames(one, spacing), drawn) for name, (one, drawn) in _zipped(images, labels).items())


def _zipped(
    images: PathName | Iterable[ImageLike], labels: PathName | Iterable[ImageLike]
) -> dict[str, tuple[ImageLike, ImageLike]]:
    if isinstance(images, str | PathLike) or isinstance(labels, str | PathLike):
        raise InputError("give two folders, or two lists of images")
    scans, drawn = list(images), list(labels)
    if len(scans) != len(drawn):
        raise InputError(f"there are {len(scans)} images and {len(drawn)} label maps: give one for each")
    return {str(n): pair for n, pair in enumerate(zip(scans, drawn, strict=True))}


def check_training_outputs(output: Path, report: Path | None, *, force: bool) -> None:
    check_model_name(check_output(output, force=force))
    if report:
        check_report(check_output(report, force=force))


def save_training(result: Training, output: Path, report: Path | None, *, force: bool) -> None:
    write_model(output, result.model, force=force)
    if report:
        from limner.methods.motion.training import MotionTraining
        from limner.methods.shapes.training import ShapeTraining
        from limner.reports.motion import write_motion_training
        from limner.reports.shapes import write_shape_training
        from limner.reports.slices import write_slice_training

        with staging(report.parent) as scratch:
            if isinstance(result, ShapeTraining):
                write_shape_training(scratch / report.name, result)
            elif isinstance(result, MotionTraining):
                write_motion_training(scratch / report.name, result)
            else:
                write_slice_training(scratch / report.name, result)
