"""Save anything in the format that its name says, whole or not at all."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from limner.core.errors import InputError, notices
from limner.core.grid import Grid
from limner.core.image import Image, Labels, Sequence
from limner.core.interop import ImageLike, as_data, as_labels
from limner.core.surface import Surface
from limner.core.tree import VesselTree
from limner.io import itk, meshes, nifti, pictures, slicer_segments
from limner.io.files import PathName, check_output, has_suffix, reading, staging
from limner.io.points import write_markups
from limner.io.polydata import write_polydata
from limner.io.tables import write_table
from limner.io.trees import write_profile

_SEG, _MARKUPS = ".dcm", ".mrk.json"
#: These hold the labels of one frame, and no other image.
SEGMENTATIONS = (slicer_segments.SUFFIX, _SEG, *meshes.SUFFIXES)
_VOXELS = {
    nifti.SUFFIXES: nifti.write,
    itk.WRITE_SUFFIXES: itk.write,
    pictures.WRITE_SUFFIXES: pictures.write,
}
IMAGE_SUFFIXES = tuple(suffix for suffixes in _VOXELS for suffix in suffixes)
TREE_SUFFIXES, POINT_SUFFIXES = (".vtp", ".csv", _MARKUPS), (_MARKUPS, ".csv")


@dataclass(frozen=True)
class Source:
    """The scan that labels are of, which a DICOM SEG refers to."""

    path: PathName
    series: str | None = None
    frame: int | None = None


def check_suffix(path: Path, known: tuple[str, ...]) -> None:
    if not has_suffix(path, *known):
        raise InputError(f"{path}: cannot write it in this format: end the name in {', '.join(known)}")


def check_format(path: Path, grid: Grid, *, labels: bool, source: Source | None = None) -> None:
    """Refuse, before the work, a format that cannot hold one frame of ``labels``, or another image."""
    check_suffix(path, IMAGE_SUFFIXES + SEGMENTATIONS * labels)
    if not labels and has_suffix(path, *SEGMENTATIONS):
        raise InputError(f"{path}: this format holds the labels of one frame: use .nii.gz or .nrrd")
    if grid.ndim == 3 and has_suffix(path, *pictures.WRITE_SUFFIXES):
        raise InputError(f"{path}: a picture cannot hold a volume's geometry: use .nii.gz or .nrrd")
    if grid.ndim == 2 and has_suffix(path, *meshes.SUFFIXES):
        raise InputError(f"{path}: a 2D image has no surface: use .nii.gz or .png")
    if has_suffix(path, _SEG):
        _segment_writer(path, source)


def write(
    path: PathName,
    data: ImageLike | VesselTree | Surface,
    *,
    source: Source | None = None,
    force: bool = False,
) -> None:
    """Save an image, labels, a sequence, a tree or a surface. ``force`` replaces an existing file.

    Labels can also be a surface, a ``.seg.nrrd``, or with their DICOM ``source`` a DICOM SEG, ``.dcm``.
    """
    target = check_output(path, force=force)
    with staging(target.parent) as scratch:
        if isinstance(data, VesselTree):
            check_suffix(target, TREE_SUFFIXES)
            _write_tree(scratch / target.name, data)
        elif isinstance(data, Surface):
            check_suffix(target, meshes.SUFFIXES)
            meshes.write(scratch / target.name, data)
        elif has_suffix(target, _SEG) and not isinstance(content := as_data(data), Sequence):
            _segment_writer(target, source)(scratch / target.name, as_labels(content))
        else:
            content = as_data(data)
            check_format(target, content.grid, labels=isinstance(content, Image))
            _write_image(scratch / target.name, content)


def write_points(path: PathName, points: ArrayLike, *, force: bool = False) -> None:
    """Save rows of LPS mm as 3D Slicer's ``.mrk.json``, or as CSV."""
    target, rows = check_output(path, force=force), np.atleast_2d(np.asarray(points, np.float64))
    check_suffix(target, POINT_SUFFIXES)
    if rows.ndim != 2 or rows.shape[1] not in (2, 3) or not np.isfinite(rows).all():
        raise InputError("give each point as 2 or 3 finite numbers")
    with staging(target.parent) as scratch:
        if has_suffix(target, _MARKUPS):
            write_markups(scratch / target.name, "Fiducial", {"F": rows})
        else:
            write_table(scratch / target.name, "xyz"[: rows.shape[1]], rows)


def _write_tree(path: Path, tree: VesselTree) -> None:
    if has_suffix(path, _MARKUPS):
        write_markups(path, "Curve", {f"{b.name or 'Branch'} {b.id}": b.points for b in tree})
    else:
        (write_polydata if has_suffix(path, ".vtp") else write_profile)(path, tree)


def _write_image(path: Path, data: Image | Sequence) -> None:
    if has_suffix(path, *meshes.SUFFIXES):
        from limner.numerics.meshes import surface_of  # Numba is slow to import

        meshes.write(path, surface_of(as_labels(data)))
        return
    if isinstance(data, Labels) and data.beneath and not has_suffix(path, slicer_segments.SUFFIX):
        notices.warning("%s holds the smaller segment where two overlap: .seg.nrrd keeps both", path.name)
    if isinstance(data, Image) and data.array.dtype == np.bool_:
        data = Image(data.array.astype(np.uint8), data.grid)
    next(writer for suffixes, writer in _VOXELS.items() if has_suffix(path, *suffixes))(path, data)


def _segment_writer(target: Path, source: Source | None) -> Callable[[Path, Labels], None]:
    from limner.io.dicom.segment_writer import source_slices, write_segments

    if source is None:
        raise InputError(f"{target}: a DICOM SEG needs its DICOM scan: name that, or use .seg.nrrd")
    with reading(source.path) as scan:
        slices = source_slices(scan, source.series, source.frame)
    return lambda path, labels: write_segments(path, labels, slices)
