"""Open a file whose kind is not known beforehand."""

from pathlib import Path

from limner.core.arrays import Floats
from limner.core.image import Image, Sequence
from limner.core.surface import Surface
from limner.core.tree import VesselTree
from limner.io import images, meshes
from limner.io.files import PathName, has_suffix
from limner.io.points import read_points
from limner.io.trees import is_tree, read_tree

#: A bare array is rows of points.
type Content = Image | Sequence | VesselTree | Surface | Floats


def read_anything(
    path: PathName, *, series: str | None = None, frame: int | None = None, labels: bool = False
) -> Content:
    source = Path(path)
    if is_tree(source):
        return read_tree(source)
    if has_suffix(source, *meshes.SUFFIXES):
        return meshes.read_surface(source)
    if has_suffix(source, ".json", ".fcsv", ".csv", ".tsv"):
        return read_points(source)
    return images.read(source, series=series, frame=frame, labels=labels)
