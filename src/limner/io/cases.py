"""Folders of images and of labels, paired by name."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from limner.core.arrays import Floats
from limner.core.errors import InputError, notices
from limner.core.image import Image, Labels
from limner.core.interop import ImageLike
from limner.io import images, itk, meshes, nifti, pictures, videos
from limner.io.files import PathName, has_suffix, reading
from limner.io.frame_folders import frame_files, numbers_in
from limner.io.points import read_points
from limner.numerics.alignment import NO_OVERLAP, aligned

_SUFFIXES: tuple[str, ...] = (*nifti.SUFFIXES, *itk.SUFFIXES, *pictures.SUFFIXES, ".dcm", ".seg.nrrd")
_LANDMARKS = (".csv", ".tsv", ".txt", ".fcsv", ".json", ".mrk.json")


class _Pairs[Scan, Drawn](Mapping[str, tuple[Scan, Drawn]]):
    """An image and what was drawn on it, by name. Each pair is read when it is asked for, and not kept."""

    suffixes = image_suffixes = _SUFFIXES

    def __init__(self, image_folder: PathName, label_folder: PathName) -> None:
        scans, labels = _by_name(image_folder, self.image_suffixes), _by_name(label_folder, self.suffixes)
        if scans == labels:
            raise InputError(f"{image_folder} is given twice: keep images and labels in two folders")
        for name in sorted(labels.keys() - scans.keys()):
            raise InputError(f"{labels[name]} has no image of that name in {image_folder}: name both alike")
        if unlabelled := sorted(scans.keys() - labels.keys()):
            notices.warning(
                "%d images have no labels and are left out, such as %s", len(unlabelled), unlabelled[0]
            )
        self.paths = {name: (scans[name], labels[name]) for name in sorted(labels)}

    def __len__(self) -> int:
        return len(self.paths)

    def __iter__(self) -> Iterator[str]:
        return iter(self.paths)


class Cases(_Pairs[Image, Labels]):
    def __getitem__(self, name: str) -> tuple[Image, Labels]:
        image = images.read_image(self.paths[name][0])
        return image, read_labels_for(self.paths[name][1], image)


class LandmarkCases(_Pairs[Image, Floats]):
    suffixes = _LANDMARKS

    def __getitem__(self, name: str) -> tuple[Image, Floats]:
        return images.read_image(self.paths[name][0]), read_points(self.paths[name][1])


class SequenceCases(_Pairs[ImageLike, ImageLike]):
    image_suffixes = (*_SUFFIXES, *videos.SUFFIXES)

    def __getitem__(self, name: str) -> tuple[ImageLike, ImageLike]:
        sequence, labels = self.paths[name]
        return images.read(sequence), read_drawn_frames(labels, sequence)


def read_drawn_frames(path: Path, sequence: Path) -> ImageLike:
    """Labels for a sequence. In a folder, each belongs to the frame whose file has the same number."""
    if path.is_dir() and sequence.is_dir():
        drawn, frames = (frame_files(folder, images.FRAME_SUFFIXES) for folder in (path, sequence))
        places = {tuple(numbers_in(file)[-1:]): place for place, file in enumerate(frames)}
        files = {places.get(tuple(numbers_in(file)[-1:])): file for file in drawn}
        if drawn and len(places) == len(frames) and len(files) == len(drawn) and None not in files:
            return {place: images.read_labels(file) for place, file in files.items()}
    return images.read(path, labels=True)


def holds_landmarks(folder: PathName) -> bool:
    """Whether there are files of points, and none of labels."""
    return bool(_listed(folder, _LANDMARKS)) and not _listed(folder, _SUFFIXES)


def files_in(folder: PathName) -> list[Path]:
    return [path for _, path in _listed(folder, _SUFFIXES)]


def read_labels_for(path: Path, image: Image) -> Labels:
    """The labels at ``path``, on the image's grid."""
    grid = image.grid
    if has_suffix(path, *meshes.SUFFIXES):
        from limner.numerics.meshes import labels_within

        shells = meshes.read_surface(path)
        with reading(path):
            return labels_within(shells, grid)
    found = images.read_labels(path)
    with reading(path):
        if has_suffix(path, *pictures.SUFFIXES):  # a picture has no geometry to align by
            if grid.shape != found.grid.shape:
                raise InputError(
                    f"it is {found.grid.size} pixels and the image {grid.size}: draw at the image's size"
                )
            return Labels(found.array, grid)
        placed = aligned(found, grid)
        if found.array.any() and not placed.array.any():
            raise InputError(NO_OVERLAP)
        return placed


def _listed(folder: PathName, suffixes: Sequence[str]) -> list[tuple[str, Path]]:
    """Files, and for images also folders of DICOM. Hidden files, notes and the like are passed over."""
    found = []
    with reading(folder) as source:
        if not source.is_dir():
            raise InputError("not a folder: give one with a file, or a folder of DICOM, for each case")
        for path in sorted(source.iterdir()):
            endings = (
                [end for end in suffixes if has_suffix(path, end)]
                if path.is_file()
                else [""] * (".dcm" in suffixes)
            )
            if endings and not path.name.startswith((".", "__MACOSX")):
                found.append((path.name[: len(path.name) - len(max(endings, key=len))], path))
    return found


def _by_name(folder: PathName, suffixes: Sequence[str]) -> dict[str, Path]:
    found: dict[str, Path] = {}
    for name, path in _listed(folder, suffixes):
        if found.setdefault(name, path) != path:
            raise InputError(f"{found[name]} and {path.name} are both case {name}: keep one")
    if not found:
        raise InputError(f"{folder}: it holds no images")
    return found
