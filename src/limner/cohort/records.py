"""What each case's folder remembers, so that a rerun knows what is done, and what is not its to replace."""

import hashlib
import json
from collections.abc import Iterable, Iterator
from dataclasses import asdict, dataclass, field
from functools import cache, lru_cache
from importlib.metadata import version
from pathlib import Path

from limner.cohort.manifest import Case
from limner.io.files import has_suffix

RECORD, THUMBNAIL = ".case.json", "thumbnail.jpg"


@dataclass
class CaseResult:
    name: str
    command: str
    #: ``ok`` or ``failed``.
    status: str
    #: Why it failed.
    message: str = ""
    seconds: float | None = None
    measures: dict[str, float | str] = field(default_factory=dict)
    #: Reasons to look at it: the command's notices, and how it differs from the other cases.
    doubts: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Fingerprint:
    """Of some files. The ``stamp`` is quick to take, and the ``content`` decides where stamps differ."""

    stamp: str
    content: str

    @classmethod
    def of(cls, paths: list[Path]) -> Fingerprint:
        return cls(_stamp(paths), _content(paths))

    def fits(self, paths: list[Path]) -> bool:
        return self.stamp == _stamp(paths) or self.content == _content(paths)


@dataclass(frozen=True)
class Record:
    recipe: str
    inputs: Fingerprint
    #: The content of each file that was written, by name.
    outputs: dict[str, str]
    result: CaseResult

    @classmethod
    def load(cls, folder: Path) -> Record | None:
        try:
            stored = json.loads((folder / RECORD).read_bytes())
            return cls(
                stored["recipe"],
                Fingerprint(**stored["inputs"]),
                dict(stored["outputs"]),
                CaseResult(**stored["result"]),
            )
        except OSError, ValueError, KeyError, TypeError:
            return None

    def save(self, folder: Path) -> None:
        (folder / RECORD).write_text(json.dumps({"format": 1, **asdict(self)}))

    def edited(self, folder: Path) -> list[str]:
        """Only an output that is newer than this record is read."""
        written = (folder / RECORD).stat().st_mtime_ns
        newer = (name for name in self.outputs if (folder / name).stat().st_ctime_ns > written + 10**7)
        return [name for name in newer if content_of(folder / name) != self.outputs[name]]

    def is_current(self, case: Case) -> bool:
        there = all((case.folder / name).exists() for name in self.outputs)
        try:
            return there and self.recipe == recipe_of(case) and self.inputs.fits(case.inputs)
        except OSError:
            return False


def recipe_of(case: Case) -> str:
    """Where the inputs lie is no part of it, so a cohort can be moved."""
    return _digest([_version(), case.command, *(w.flag + w.text * (w.role != "read") for w in case.words)])


def content_of(path: Path) -> str:
    facts = path.stat()
    return _read(path, facts.st_size, facts.st_mtime_ns, facts.st_ctime_ns)


@lru_cache(maxsize=2048)  # a model or an atlas serves many cases
def _read(path: Path, *stamp: int) -> str:
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


@cache
def _version() -> str:
    return version("limner")


def _files(paths: list[Path]) -> Iterator[tuple[str, Path]]:
    """Each file that is read, under a name that does not depend on where the input lies."""
    for number, path in enumerate(paths):
        if path.is_dir():
            inside = (
                (file.relative_to(path), file)
                for file in sorted(path.glob("*/**/*")) + sorted(path.iterdir())
            )
            for name, file in inside:
                if file.is_file() and not any(part.startswith(".") for part in name.parts):
                    yield f"{number}/{name.as_posix()}", file
        elif path.exists():
            detached = has_suffix(path, ".mhd", ".nhdr")  # the voxels lie beside the header
            beside = (
                sorted(p for p in path.parent.iterdir() if p.name.startswith(f"{path.stem}."))
                if detached
                else [path]
            )
            yield from ((f"{number}{''.join(file.suffixes[-1:])}", file) for file in beside if file.is_file())


def _stamp(paths: list[Path]) -> str:
    facts = ((name, file.stat()) for name, file in _files(paths))
    return _digest(f"{name} {s.st_ino} {s.st_size} {s.st_mtime_ns} {s.st_ctime_ns}" for name, s in facts)


def _content(paths: list[Path]) -> str:
    return _digest(f"{name} {content_of(file)}" for name, file in _files(paths))


def _digest(parts: Iterable[str]) -> str:
    return hashlib.sha256(json.dumps(list(parts)).encode()).hexdigest()
