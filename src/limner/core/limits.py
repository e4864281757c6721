"""The largest input that limner takes."""

import math
from collections.abc import Iterable
from contextlib import suppress
from functools import cache
from pathlib import Path

import psutil

from limner.core.errors import InputError

MAX_VOXELS = 2**31 - 1
MAX_TEXT_BYTES = 256 * 2**20


@cache
def memory_bytes() -> int:
    """This computer's, or less where a container or a ``ulimit`` says so."""
    limits = [psutil.virtual_memory().total]
    with suppress(AttributeError):  # only Linux and FreeBSD have it
        limits.append(psutil.Process().rlimit(psutil.RLIMIT_AS)[0])
    with suppress(OSError, ValueError):
        limits.append(int(Path("/sys/fs/cgroup/memory.max").read_text()))
    return int(min(limit for limit in limits if limit > 0))


def check_file_size(path: Path, limit: int, kind: str) -> None:
    if path.stat().st_size > limit:
        raise InputError(f"larger than the limit of {limit >> 20} MB for {kind}: split it")


def check_size(shape: Iterable[int], bytes_per_voxel: float) -> None:
    """Refuse, before allocating, work that is past the limit or that memory cannot hold."""
    voxels = math.prod(int(side) for side in shape)
    if voxels > MAX_VOXELS:
        raise InputError(f"{voxels:,} voxels are more than the limit of {MAX_VOXELS:,}: crop the image")
    needed, memory = voxels * bytes_per_voxel, memory_bytes()
    if needed > memory:
        raise InputError(
            f"{voxels:,} voxels need {needed / 1e9:.1f} GB and the memory here is {memory / 1e9:.1f} GB: "
            "crop the image"
        )
