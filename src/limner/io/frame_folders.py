"""Folders with a picture, or a volume, for each frame."""

import re
from collections.abc import Callable
from collections.abc import Sequence as Many
from pathlib import Path

import numpy as np

from limner.core.errors import InputError
from limner.core.image import Image, Sequence
from limner.core.limits import check_size
from limner.core.threads import thread_map
from limner.io.files import has_suffix, holds_dicom


def frame_files(folder: Path, suffixes: Many[str]) -> list[Path]:
    """In natural order, where 2 comes before 10. There are none if the folder holds DICOM instead."""
    visible = (path for path in folder.iterdir() if not path.name.startswith("."))
    files = [path for path in visible if path.is_file() and has_suffix(path, *suffixes)]
    if files and holds_dicom(folder):
        return []
    return sorted(files, key=lambda path: (numbers_in(path), path.name))


def numbers_in(path: Path) -> list[int]:
    return [int(digits) for digits in re.findall(r"\d+", path.name)]


def read(files: list[Path], read_one: Callable[[Path], Image]) -> Image | Sequence:
    """The frames must be named alike but for their numbers: anything else among them would shift the rest."""
    names = {re.sub(r"\d+", "#", path.name.lower()): path.name for path in files}
    if len(names) > 1:
        first, second = list(names.values())[:2]
        raise InputError(
            f"{first} and {second} are not frames of one series: keep the frames alone in a folder"
        )
    first_frame = read_one(files[0])
    check_size((len(files), *first_frame.grid.shape), 6 * first_frame.array.itemsize)
    frames = [first_frame, *thread_map(read_one, files[1:])]
    for path, frame in zip(files, frames, strict=True):
        if not frame.grid.matches(first_frame.grid):
            raise InputError(
                f"{path.name} differs from {files[0].name} in size or position: frames share one grid"
            )
    if len(frames) == 1:
        return first_frame
    # A black frame of a colour clip reads as grey.
    colour = any(frame.channels > 1 for frame in frames)
    arrays = [f.array[..., None] if colour and f.channels == 1 else f.array for f in frames]
    return Sequence(np.stack(np.broadcast_arrays(*arrays)), first_frame.grid)
