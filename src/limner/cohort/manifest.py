"""From a manifest's rows to command lines."""

import difflib
import re
import sys
import typing
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any
from urllib.parse import quote

import typer

from limner.commands import COMMANDS, parser
from limner.core.errors import InputError, notices
from limner.io.files import read_text, reading
from limner.io.tables import read_records

MAX_CASES = 100_000
TABLE, REPORT = "summary.csv", "report.html"
#: Options that name a file to write, and its name where the cell only says yes.
_WRITTEN = {
    "report": "report.html",
    "table": "table.csv",
    "overlay": "overlay.png",
    **{name: f"{name}.nii.gz" for name in ("uncertainty", "memberships", "probabilities")},
}
_OUTPUTS = {
    **dict.fromkeys(("vessels", "centerlines", "demo"), "."),
    "register": "pose.json",
    "train": "model.limner",
    "convert": "image.nii.gz",
}
_YES, _NO = ("yes", "y", "true", "1", "x", "on"), ("no", "n", "false", "0", "off")
_NOT_IN_NAMES = r'[\x00-\x1f/\\<>:"|?*]|^\.|[. ]$' if sys.platform == "win32" else r"[\x00-\x1f/\\]|^\."


@dataclass(frozen=True)
class Word:
    """One word of a command line: a ``flag`` such as ``--seed=``, if any, and then the ``text``."""

    flag: str
    text: str = ""
    #: Whether the text is a path that is ``read``, or a name that is ``written`` in the case's folder.
    role: str = ""


@dataclass(frozen=True)
class Case:
    name: str
    command: str
    folder: Path
    words: list[Word] = field(default_factory=list)
    #: Why it cannot run, if so.
    mistake: str = ""

    @property
    def inputs(self) -> list[Path]:
        return [Path(word.text) for word in self.words if word.role == "read"]

    def arguments(self, folder: Path) -> list[str]:
        return [w.flag + str(folder / w.text if w.role == "written" else w.text) for w in self.words]


@cache
def command_named(name: str) -> Any:
    known = {command.__name__: command for command in COMMANDS}
    if name not in known:
        raise InputError(f"there is no command {name!r}: choose from {', '.join(known)}")
    return typer.main.get_command(parser([known[name]]))


@cache
def _parameters(command: str) -> dict[str, tuple[Any, str]]:
    """By column: the parameter, and its type as text."""
    parameters = command_named(command).params
    hints = typing.get_type_hints(next(one for one in COMMANDS if one.__name__ == command))
    return {_column(one.opts[0]): (one, str(hints[one.name])) for one in parameters}


def _column(heading: str) -> str:
    name = re.sub(r"[\s_-]+", "_", heading.strip("- ").lower())
    return "output" if name == "o" else name


def read_manifest(path: Path, output: Path) -> list[Case]:
    """A row that is wrong becomes a case with a mistake. A table that is wrong is refused."""
    with reading(path) as source:
        records = read_records(read_text(source), ("case", "command"), _column)
        if len(records) > MAX_CASES:
            raise InputError(f"more than the limit of {MAX_CASES:,} cases: split it")
        known = {name for one in COMMANDS for name in _parameters(one.__name__)}
        others = sorted(set(records[0][1]) - known - {"case", "command"})
        for name in others:
            if close := difflib.get_close_matches(name, known, 1, 0.85):
                raise InputError(f"no command has the option {name!r}: if it is not {close[0]!r}, rename it")
        if others:
            notices.warning(
                "no command has these options, so their columns are passed over: %s", ", ".join(others)
            )
        cases, lines = [], {TABLE: 0, REPORT: 0}
        for line, cells in records:
            name, command = cells["case"], cells["command"].lower().removeprefix("limner ")
            folder = re.sub(_NOT_IN_NAMES, lambda found: quote(found[0], "").replace(".", "%2E"), name)
            if not name or lines.setdefault(folder.casefold(), line) != line:
                raise InputError(f"line {line}: the case's name {name!r} is empty or taken: give it its own")
            try:
                given = {column: cell for column, cell in cells.items() if cell and column in known}
                cases.append(
                    Case(name, command, output / folder, _words(command, given, source.absolute().parent))
                )
            except InputError as error:
                cases.append(Case(name, command, output / folder, mistake=f"line {line}: {error}"))
        return cases


def _words(command: str, cells: dict[str, str], base: Path) -> list[Word]:
    parameters = _parameters(command)
    positional = [name for name, (one, _) in parameters.items() if not one.opts[0].startswith("-")]
    if "image" in cells and "image" not in parameters and positional and positional[0] not in cells:
        cells[positional[0]] = cells.pop("image")
    if "output" in parameters:
        cells.setdefault("output", _OUTPUTS.get(command, "labels.nii.gz"))
    for column in [
        column for column in cells if column not in parameters and cells[column].lower() not in _NO
    ]:
        raise InputError(f"{command} has no option {column!r}: leave that cell empty")
    for column in [column for column in positional if column not in cells]:
        raise InputError(f"{command} needs a column named {column!r}: add it, or fill it in")
    if "force" in cells:
        raise InputError("force is for the whole batch: give --force to that")
    options, arguments = list[Word](), list[Word]()
    for column, (one, kind) in parameters.items():
        if column in cells:
            (arguments if column in positional else options).extend(
                _spelled(column, cells[column], one, kind, base)
            )
    return [*options, Word("--"), *arguments]


def _spelled(column: str, cell: str, parameter: Any, kind: str, base: Path) -> list[Word]:
    flag, answer = f"{parameter.opts[0]}=" if parameter.opts[0].startswith("-") else "", cell.lower()
    if "bool" in kind:
        if answer not in _YES + _NO:
            raise InputError(f"{column} is {cell!r}: write yes or no")
        return [Word(name) for name in (parameter.opts if answer in _YES else parameter.secondary_opts)[:1]]
    if column == "output" or column in _WRITTEN:
        if column in _WRITTEN and answer in _YES + _NO:
            return [Word(flag, _WRITTEN[column], "written")] * (answer in _YES)
        if cell != _OUTPUTS["vessels"] and re.search(_NOT_IN_NAMES, cell):
            raise InputError(f"{column} is {cell!r}: give a plain file name, for the case's own folder")
        return [Word(flag, cell, "written")]
    parts = [part.strip() for part in cell.split(";") if part.strip()] if "list" in kind else [cell]
    if "Path" in kind:
        return [Word(flag, str(_path(part, base)), "read") for part in parts]
    if "int" in kind or "float" in kind:  # as spreadsheets write numbers: 3.0 and 1,5
        parts = [re.sub(r"\.0+$", "", part.replace(",", ".") if "float" in kind else part) for part in parts]
    return [Word(flag, part) for part in parts]


def _path(cell: str, base: Path) -> Path:
    path = base / Path(cell).expanduser()
    return path if path.exists() else base / Path(cell.replace("\\", "/")).expanduser()  # saved on Windows
