"""Guards around every read and write."""

import shutil
import tempfile
from collections.abc import Iterable, Iterator
from concurrent.futures import CancelledError
from contextlib import contextmanager
from os import PathLike
from pathlib import Path

from limner.core.errors import InputError
from limner.core.limits import MAX_TEXT_BYTES, check_file_size

type PathName = str | PathLike[str]
SCRATCH = ".limner-"


def has_suffix(path: Path, *suffixes: str) -> bool:
    return path.name.lower().endswith(suffixes)


@contextmanager
def reading(name: PathName) -> Iterator[Path]:
    """Turn whatever goes wrong in a read into one line that names the file."""
    path = Path(name)
    try:
        if not path.exists():
            raise InputError("no such file or folder")
        yield path
    except CancelledError, MemoryError:
        raise
    except InputError as error:
        raise InputError(f"{path}: {error}") from error.__cause__
    except UnicodeDecodeError as error:
        raise InputError(f"{path}: not UTF-8 text: save it with the UTF-8 encoding") from error
    except PermissionError as error:
        raise InputError(f"{path}: no permission to read it") from error
    except Exception as error:  # each format's library has its own ways to fail on a damaged file
        cause = (str(error).strip().splitlines() or [type(error).__name__])[-1][:160]
        raise InputError(f"{path}: damaged or cut short ({cause}): copy or export it again") from error


def read_text(path: Path) -> str:
    check_file_size(path, MAX_TEXT_BYTES, "text")
    return path.read_text(encoding="utf-8-sig")


def check_output(name: PathName, *, force: bool, inputs: Iterable[PathName] = ()) -> Path:
    """Refuse an output that is an input, or that exists without ``force``. Call before the work."""
    path = Path(name)
    nearest = next(folder for folder in path.absolute().parents if folder.exists())
    if not nearest.is_dir():
        raise InputError(f"{nearest} is a file, so nothing can be written in it: choose another output")
    if not path.exists():
        return path
    for source in map(Path, inputs):
        within = source.is_dir() and path.resolve().is_relative_to(source.resolve())
        if (within and _is_part_of(source, path)) or (source.exists() and path.samefile(source)):
            raise InputError(f"{path} is an input: choose another output")
    if path.is_dir():
        raise InputError(f"{path} is a folder: name a file")
    if not force:
        raise InputError(f"{path} exists: choose another output, or add --force to replace it")
    return path


def _is_part_of(folder: Path, path: Path) -> bool:
    """Whether reading ``folder`` reads ``path``: as DICOM, or as one of its frames."""
    from pydicom.misc import is_dicom

    if not path.is_file():
        return False
    return is_dicom(path) or not (holds_dicom(folder) or has_suffix(path, ".html", ".htm", ".csv", ".json"))


def holds_dicom(folder: Path) -> bool:
    from pydicom.misc import is_dicom

    return any(path.is_file() and (has_suffix(path, ".dcm") or is_dicom(path)) for path in folder.rglob("*"))


@contextmanager
def staging(folder: Path) -> Iterator[Path]:
    """A scratch folder whose files move into ``folder`` only once all are written whole."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        scratch = Path(tempfile.mkdtemp(prefix=SCRATCH, dir=folder))
        try:
            yield scratch
            for written in sorted(scratch.iterdir()):
                written.replace(folder / written.name)
        finally:
            shutil.rmtree(scratch, ignore_errors=True)
    except OSError as error:
        raise InputError(f"cannot write in {folder}: {error.strerror or error}") from error
