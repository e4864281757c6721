"""``limner info`` and ``limner convert``."""

from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from limner.core.errors import InputError, notices
from limner.core.image import Image, Labels, Sequence
from limner.core.interop import ImageLike, as_data, as_labels
from limner.core.surface import Surface
from limner.core.tree import VesselTree
from limner.io import images, meshes, pictures
from limner.io.anything import read_anything
from limner.io.files import PathName, check_output, has_suffix, reading
from limner.io.writing import (
    IMAGE_SUFFIXES,
    SEGMENTATIONS,
    TREE_SUFFIXES,
    Source,
    check_suffix,
    write,
    write_points,
)


def info(source: PathName | ImageLike, *, series: str | None = None) -> dict[str, Any]:
    """The size, geometry and values of an image, tree, surface or points. Nothing names the patient."""
    data = read_anything(source, series=series) if isinstance(source, str | PathLike) else source
    if isinstance(data, VesselTree):
        roots = sum(branch.parent < 0 for branch in data)
        facts = {"branches": len(data), "roots": roots, "points": len(data.points), "length": data.length}
        return {"kind": "tree", **facts}
    if isinstance(data, Surface):
        facts = {"vertices": len(data.vertices), "triangles": len(data.triangles), "closed": data.is_closed()}
        return {"kind": "surface", **facts, "labels": list(data.parts())}
    if isinstance(data, np.ndarray) and data is not source:
        return {"kind": "points", "count": len(data), "points": data.tolist()}
    return _image_facts(as_data(data))


def _image_facts(data: Image | Sequence) -> dict[str, Any]:
    grid, array = data.grid, data.array
    values = array[np.isfinite(array)] if array.dtype.kind == "f" else array
    facts: dict[str, Any] = {
        "kind": type(data).__name__.lower(),
        "size": list(grid.size),
        "spacing": grid.spacing.tolist(),
        "origin": (grid.origin + 0).tolist(),
        "direction": (grid.direction + 0).tolist(),
        "orientation": "".join(("RAI", "LPS")[int(sign > 0)][axis] for axis, sign in grid.nearest_axes()),
        "channels": array.shape[-1] if array.ndim > grid.ndim + isinstance(data, Sequence) else 1,
        "type": array.dtype.name,
        "range": [values.min().item(), values.max().item()] if values.size else None,
    }
    if isinstance(data, Sequence):
        facts |= {"frames": len(data), "frame_time": data.frame_time}
    if isinstance(data, Labels) and data.segments:
        facts["segments"] = {str(value): data.segments[value].name for value in sorted(data.segments)}
    return facts


def convert(
    source: PathName,
    output: PathName,
    *,
    series: str | None = None,
    frame: int | None = None,
    labels: bool = False,
    label: int | None = None,
    reference: PathName | None = None,
    force: bool = False,
) -> None:
    """Save an image, labels, a surface, a tree or points in the format that ``output``'s suffix names.

    Args:
        labels: Never interpolate the values. A format for labels implies it.
        label: Keep only this label.
        reference: The scan that labels or a surface are of: they are put on its grid. A DICOM SEG needs it.
            ``series`` and ``frame`` then pick from this scan.
    """
    target = check_output(output, force=force, inputs=filter(None, (source, reference)))
    check_suffix(target, (*IMAGE_SUFFIXES, *SEGMENTATIONS, *TREE_SUFFIXES))
    labels = labels or label is not None or has_suffix(target, *SEGMENTATIONS)
    if reference is None:
        data = read_anything(source, series=series, frame=frame, labels=labels)
    else:
        from limner.io.cases import read_labels_for

        data = read_labels_for(Path(source), images.read_image(reference, series=series, frame=frame))
    if isinstance(data, np.ndarray):
        write_points(target, data, force=force)
        return
    with reading(source):
        if isinstance(data, Surface) and not has_suffix(target, *meshes.SUFFIXES):
            raise InputError("a surface has no voxels: name the scan to take them from with --reference")
        if label is not None:
            data = as_labels(data).only(label)
        elif labels and isinstance(data, Image):
            data = as_labels(data)
    write(target, data, source=Source(reference, series, frame) if reference else None, force=force)
    if (
        isinstance(data, Image | Sequence)
        and has_suffix(target, *pictures.WRITE_SUFFIXES)
        and not data.grid.in_pixels
    ):
        notices.warning("%s holds pixels only: the spacing and position are not in it", target.name)
