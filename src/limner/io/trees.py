"""Vessel trees and their measurements as tables."""

import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import fields
from pathlib import Path
from typing import Any

import numpy as np

from limner.core.errors import InputError
from limner.core.findings import Lesion
from limner.core.tree import Branch, Ending, Limitation, VesselTree, arc_length
from limner.io.files import PathName, has_suffix, read_text, reading
from limner.io.polydata import read_polydata
from limner.io.tables import read_columns, read_words, write_table

PROFILE = "profile.csv"
_COLUMNS = ("branch", "parent", "x", "y", "z", "radius")
_MEASURES = (
    *("distance", "uncertainty", "bridged", "ending", "area", "diameter", "inscribed_diameter"),
    *("curvature", "calcium_area", "beginning", "name", "confidence", "limitation"),
)
_EXTRAS: dict[str, tuple[str, Callable[[list[str]], Any]]] = {
    "ending": ("ending", lambda words: [Ending(word) for word in words]),
    "beginning": ("beginning", lambda words: [Ending(word) for word in words]),
    "name": ("name", lambda words: [word.removeprefix("'") for word in words]),
    "confidence": ("confidence", lambda words: [float(word) if word else None for word in words]),
    "limitation": ("limitations", lambda words: np.array([w and Limitation(w).value for w in words], object)),
    "uncertainty": ("uncertainty", lambda words: np.array(words, float)),
    "bridged": ("bridged", lambda words: np.array(words, float) > 0),
    "inscribed_diameter": ("inscribed", lambda words: np.array(words, float) / 2),
    "calcium_area": ("calcium", lambda words: np.array(words, float)),
}


def is_tree(path: Path) -> bool:
    """A table is one if it has branches. Otherwise it is of points."""
    if has_suffix(path, ".csv") and path.is_file():
        with reading(path):
            return bool(
                re.search(r"(?i)\bbranch\b.*\bparent\b|\bparent\b.*\bbranch\b", read_text(path)[:9999])
            )
    return has_suffix(path, ".vtp") or (path / PROFILE).is_file()


def read_tree(path: PathName) -> VesselTree:
    """A tree from a ``vessels`` folder, a CSV like its ``profile.csv``, or a ``.vtp`` of lines."""
    with reading(Path(path) / PROFILE if Path(path).is_dir() else path) as source:
        if has_suffix(source, ".vtp"):
            return read_polydata(source)
        text = read_text(source)
        table = read_columns(text, _COLUMNS)
        if (table["branch"] % 1).any() or (table["parent"] % 1).any() or (table["radius"] < 0).any():
            raise InputError("branch and parent must be whole numbers, and no radius negative")
        points, order = (
            np.column_stack([table[axis] for axis in "xyz"]),
            np.argsort(table["branch"], kind="stable"),
        )
        extras, branches = _extras(text, len(points)), []
        for rows in np.split(order, np.flatnonzero(np.diff(table["branch"][order])) + 1):
            number, parent = int(table["branch"][rows[0]]), int(table["parent"][rows[0]])
            own: dict[str, Any] = {
                name: v[rows] if isinstance(v, np.ndarray) else v[rows[0]] for name, v in extras.items()
            }
            branches.append(Branch(number, parent, points[rows], table["radius"][rows], **own))
        return VesselTree(tuple(branches))


def _extras(text: str, count: int) -> dict[str, Any]:
    """The other columns that limner writes, by `Branch`'s names for them, where they are whole."""
    extras: dict[str, Any] = {}
    for column, (name, convert) in _EXTRAS.items():
        if (words := read_words(text, column)) and len(words) == count:
            with suppress(ValueError):
                extras[name] = convert(words)
    return extras


def write_profile(path: Path, tree: VesselTree) -> None:
    from limner.numerics.curves import curvatures  # Numba is slow to import

    def rows(branch: Branch) -> Iterator[tuple[object, ...]]:
        unknown = [None] * len(branch.points)
        columns = (
            *branch.points.T,
            branch.radii,
            arc_length(branch.points),
            unknown if branch.uncertainty is None else branch.uncertainty,
            unknown if branch.bridged is None else branch.bridged.astype(int),
            [branch.ending] * len(unknown),
            np.pi * branch.radii**2,
            2 * branch.radii,
            unknown if branch.inscribed is None else 2 * branch.inscribed,
            curvatures(branch.points, 1.5 * float(np.median(branch.radii)) + branch.length / len(unknown)),
            unknown if branch.calcium is None else branch.calcium,
        )
        limitations = unknown if branch.limitations is None else branch.limitations
        for *cells, limitation in zip(*columns, limitations, strict=True):
            yield (
                branch.id,
                branch.parent,
                *cells,
                branch.beginning,
                branch.name,
                branch.confidence,
                limitation,
            )

    write_table(path, (*_COLUMNS, *_MEASURES), (row for branch in tree for row in rows(branch)))


def write_branches(path: Path, tree: VesselTree) -> None:
    header = "branch,parent,name,length,median_diameter,tortuosity,calcium_volume,beginning,ending,confidence"
    write_table(
        path,
        (*header.split(","), "quality"),
        (
            (
                b.id,
                b.parent,
                b.name,
                b.length,
                2 * np.median(b.radii),
                b.tortuosity,
                b.calcium_volume,
                b.beginning,
                b.ending,
                b.confidence,
                b.quality,
            )
            for b in tree
        ),
    )


def write_lesions(path: Path, lesions: list[Lesion], tree: VesselTree) -> None:
    names = {branch.id: branch.name for branch in tree}
    measures = (
        "distance",
        "start",
        "end",
        "length",
        "minimal_diameter",
        "reference_diameter",
        "stenosis",
        "calcium",
    )
    write_table(
        path,
        (
            "branch",
            "name",
            "x",
            "y",
            "z",
            *measures[:-2],
            "percent_stenosis",
            "calcium_volume",
            "percent_stenosis_low",
            "percent_stenosis_high",
        ),
        (
            (
                one.branch,
                names[one.branch],
                *one.point,
                *(getattr(one, name) for name in measures),
                *one.interval,
            )
            for one in lesions
        ),
    )


def read_lesions(path: Path) -> list[Lesion]:
    """Read what `write_lesions` wrote. Version 0.1 wrote no interval, which then spans every value."""
    names = ("distance", "start", "end", "minimal_diameter", "reference_diameter", "calcium_volume")
    with reading(path):
        text = read_text(path)
        if len(text.strip().splitlines()) < 2:
            return []
        table = read_columns(text, ("branch", "x", "y", "z", *names))
        intervals = [
            map(float, read_words(text, name) or [default] * len(table["x"]))
            for name, default in (("percent_stenosis_low", "0"), ("percent_stenosis_high", "100"))
        ]
        rows = np.column_stack([table[name] for name in ("branch", "x", "y", "z", *names)]).tolist()
        return [
            Lesion(int(row[0]), np.array(row[1:4]), row[4], row[5], row[6], row[7], row[8], row[9], interval)
            for row, interval in zip(rows, zip(*intervals, strict=True), strict=True)
        ]


def write_findings(path: Path, finding_type: type[Any], findings: Iterable[Any]) -> None:
    """Write a row for each dataclass instance in ``findings``. A ``point`` becomes columns x, y and z."""
    names = [field.name for field in fields(finding_type)]
    write_table(
        path,
        (column for name in names for column in ("xyz" if name == "point" else [name])),
        (
            [
                cell
                for name in names
                for cell in (finding.point if name == "point" else [getattr(finding, name)])
            ]
            for finding in findings
        ),
    )
