"""The decorators that compile hot loops, and their on-disk cache."""

import hashlib
import os
import tempfile
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, cast

import numba
import platformdirs
from numba.core import event

from limner.core.progress import announce


class _Announcer(event.Listener):  # type: ignore[misc]
    def on_start(self, _: object) -> None:
        announce("Compiling, this once")

    def on_end(self, _: object) -> None:
        pass


event.register("numba:compile", _Announcer())


def is_compiled(function: Callable[..., Any]) -> bool:
    """Whether an earlier run has left this kernel in the cache."""
    folder = cache_folder()
    return folder is not None and any(folder.rglob(f"*.{function.__name__}-*.nbi"))


@cache
def cache_folder() -> Path | None:
    """Where compiled kernels are kept, or None where nothing can be written.

    Numba notices a change only in a kernel's own file, not in the helpers it calls, so the folder
    is named after every file that holds kernels.
    """
    digest = hashlib.sha256(os.environ.get("NUMBA_BOUNDSCHECK", "").encode())
    for path in sorted(Path(__file__).parents[1].rglob("*.py")):
        source = path.read_bytes()
        if b"@kernel" in source:
            digest.update(source)
    root = os.environ.get("LIMNER_CACHE") or platformdirs.user_cache_dir("limner")
    folder = Path(root) / "kernels" / digest.hexdigest()[:16]
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError:
        return None
    return folder


def _compile[Function: Callable[..., Any]](function: Function, **options: Any) -> Function:
    folder = cache_folder()
    users_folder = numba.config.CACHE_DIR
    numba.config.CACHE_DIR = str(folder)  # read once, while decorating
    try:
        decorate = numba.njit(
            cache=folder is not None,
            nogil=True,
            error_model="numpy",
            no_cfunc_wrapper=True,
            _nrt=False,
            **options,
        )
        return cast(Function, decorate(function))
    finally:
        numba.config.CACHE_DIR = users_folder


def kernel[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile ``function`` on first use. It releases the GIL and checks no bounds.

    A kernel cannot allocate or return an array: its caller passes outputs and scratch space. That
    spares it reference counting, whose atomic updates make threads wait on a shared image.
    Arithmetic is strict: with fast-math, fresh and cached code round differently.
    """
    return _compile(function)


def kernel_inline[Function: Callable[..., Any]](function: Function) -> Function:
    """A small `kernel` that is merged into the kernels that call it."""
    return _compile(function, forceinline=True)
