"""The output directory of ``limner vessels`` and ``limner centerlines``."""

import hashlib
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path

import numpy as np

from limner.core.arrays import Floats
from limner.core.errors import InputError, notices
from limner.core.findings import Dilation, Lesion, UnassessableInterval, VesselSegment
from limner.core.image import Image, Labels
from limner.core.interop import ImageLike, as_image
from limner.core.progress import announce
from limner.core.threads import thread_map
from limner.core.tree import VesselTree
from limner.core.tree_editing import reroot_tree
from limner.io.files import PathName, check_output, staging
from limner.io.images import read_labels
from limner.io.polydata import write_polydata
from limner.io.trees import (
    PROFILE,
    read_lesions,
    read_tree,
    write_branches,
    write_findings,
    write_lesions,
    write_profile,
)
from limner.io.writing import write
from limner.methods.vessels.editing import remeasure_mask, restore_result, restrict_result
from limner.methods.vessels.result import VesselResult
from limner.reports.vessels import write_vessel_report

_LINES, _REPORT, _MESH, _VOLUME, _PICTURE = (
    "centerlines.vtp",
    "report.html",
    "lumen.stl",
    "lumen.nii.gz",
    "lumen.png",
)
_BRANCHES, _LESIONS, _CHECKSUM = "branches.csv", "lesions.csv", "lumen.checksum"
_SEGMENTS, _DILATIONS, _UNASSESSABLE = "segments.csv", "dilations.csv", "unassessable.csv"
_TABLES = (PROFILE, _BRANCHES, _LESIONS, _SEGMENTS, _DILATIONS, _UNASSESSABLE)
_NAMES = (*_TABLES, _LINES, _REPORT, _MESH, _VOLUME, _PICTURE, _CHECKSUM)


def check_vessel_folder(folder: PathName, *, force: bool, inputs: Iterable[PathName] = ()) -> None:
    """Refuse, before the work, a folder whose files may not be replaced."""
    sources = list(inputs)
    for name in _NAMES:
        check_output(Path(folder) / name, force=force, inputs=sources)


def save_vessels(
    folder: PathName,
    result: VesselResult,
    image: ImageLike,
    *,
    dark: bool = False,
    force: bool = False,
    facts: Mapping[str, str] | None = None,
) -> None:
    """Write the tables, centrelines, lumen mask, mesh (in 3D) and report. ``facts`` head the report."""
    check_vessel_folder(folder, force=force)
    announce("Writing the results")
    grid = result.lumen.grid
    scan = Image(as_image(image).array, grid)  # a bare array takes the spacing it was tracked with
    dilations = result.dilations
    writers: dict[str, Callable[[Path], object]] = {
        _REPORT: lambda path: write_vessel_report(
            path, scan, result.tree, result.lesions, dilations, result.unassessable, dark=dark, facts=facts
        ),
        PROFILE: lambda path: write_profile(path, result.tree),
        _BRANCHES: lambda path: write_branches(path, result.tree),
        _LESIONS: lambda path: write_lesions(path, result.lesions, result.tree),
        _SEGMENTS: lambda path: write_findings(path, VesselSegment, result.segments),
        _DILATIONS: lambda path: write_findings(path, Dilation, dilations),
        _UNASSESSABLE: lambda path: write_findings(path, UnassessableInterval, result.unassessable),
        _CHECKSUM: lambda path: path.write_text(_compute_checksum(result.lumen), encoding="ascii"),
        _LINES: lambda path: write_polydata(path, result.tree),
    }
    if grid.ndim == 2:
        writers[_PICTURE] = lambda path: write(path, Image(255 * result.lumen.array, grid))
    else:
        writers[_MESH] = lambda path: write(path, result.surface())
    if not grid.in_pixels:
        writers[_VOLUME] = lambda path: write(path, result.lumen)
    with staging(Path(folder)) as scratch:
        thread_map(lambda name: writers[name](scratch / name), writers)
    for stale in set(_NAMES) - set(writers):
        (Path(folder) / stale).unlink(missing_ok=True)


def read_vessels(directory: PathName) -> VesselResult:
    """Read what `save_vessels` wrote. A mask that was edited since is measured again."""
    return _read_result(Path(directory), read_tree(directory), read_lesions(Path(directory) / _LESIONS))


def _read_result(directory: Path, tree: VesselTree, lesions: list[Lesion]) -> VesselResult:
    paths = [path for name in (_VOLUME, _PICTURE) if (path := directory / name).is_file()]
    masks = [read_labels(path) for path in paths]
    if not masks:
        raise InputError(f"{directory} holds neither {_VOLUME} nor {_PICTURE}: give its {PROFILE}")
    if len(masks) > 1:  # a picture has no grid of its own
        masks[1] = Labels(masks[1].array, masks[0].grid)
    # Version 0.1 wrote no checksum; its masks are kept as they are.
    if (checksum_path := directory / _CHECKSUM).is_file():
        checksum = checksum_path.read_text(encoding="ascii").strip()
        edited = [mask for mask in masks if _compute_checksum(mask) != checksum]
        if len(set(map(_compute_checksum, edited))) > 1:
            raise InputError(f"{_VOLUME} and {_PICTURE} were both edited, differently: remove one")
        if edited:
            notices.warning("the mask in %s was edited, so its branches are measured again", directory)
            return remeasure_mask(edited[0], tree)
    return restore_result(masks[0], tree, lesions)


def read_edited_vessels(
    path: Path, dropped_ids: list[int], roots: list[Floats], cut_points: list[Floats]
) -> VesselResult | VesselTree:
    """Read an output directory, or a tree alone; then drop branches, move its root, and cut it."""
    stored_tree = read_tree(path)
    has_mask = any((path / name).is_file() for name in (_VOLUME, _PICTURE))
    result = _read_result(path, stored_tree, []) if has_mask else None
    if result and dropped_ids and not np.array_equal(result.tree.points, stored_tree.points):
        raise InputError("the mask was edited, which renumbers the branches: use --exclude, not --drop")
    tree = (result.tree if result else stored_tree).without(*dropped_ids)
    for root in roots:
        tree = reroot_tree(tree, root)
    for point in cut_points:
        tree = tree.cut_at(point)
    return restrict_result(result, tree) if result else tree


def _compute_checksum(mask: Labels) -> str:
    return hashlib.sha256(np.packbits(mask.array != 0).tobytes()).hexdigest()
