"""Aligned atlases wait in a nameless scratch file, so that memory does not grow with their number."""

import mmap
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import IO

import numpy as np

from limner.core.arrays import Floats, Ints
from limner.core.errors import InputError

_VOXEL = np.dtype([("value", np.float16), ("label", np.uint8)])


@dataclass(frozen=True, eq=False)
class Shelf:
    file: IO[bytes]
    #: Atlases, and then z, y and x.
    shape: tuple[int, ...]

    def __len__(self) -> int:
        return self.shape[0]

    def read(self, window: tuple[slice, ...], which: int | slice = slice(None)) -> tuple[Floats, Ints]:
        """The values and label numbers in ``window``."""
        # Mapped anew each time, or every page that was ever read would stay in this process.
        with mmap.mmap(self.file.fileno(), 0, access=mmap.ACCESS_READ) as pages:
            part = np.frombuffer(pages, _VOXEL).reshape(self.shape)[which, *window].copy()
        return part["value"], part["label"]


@contextmanager
def shelved(atlases: Iterable[tuple[Floats, Ints]], shape: tuple[int, ...]) -> Iterator[Shelf]:
    with tempfile.TemporaryFile() as file:
        record, count = np.empty(shape, _VOXEL), 0
        for values, numbers in atlases:
            record["value"], record["label"] = values.reshape(shape), numbers.reshape(shape)
            try:
                record.tofile(file)
            except OSError as error:
                raise InputError(
                    f"no room in {tempfile.gettempdir()}: set TMPDIR to a larger disk"
                ) from error
            count += 1
        yield Shelf(file, (count, *shape))
