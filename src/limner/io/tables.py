"""Columns of numbers from CSV as spreadsheets and people write it; and limner's own tables."""

import csv
import itertools
import math
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path

import numpy as np

from limner.core.arrays import Floats
from limner.core.errors import InputError

_DELIMITERS = "\t;|, "
_Row = tuple[int, list[str]]  # the line number and the cells


def read_columns(text: str, required: tuple[str, ...], optional: tuple[str, ...] = ()) -> dict[str, Floats]:
    """The named columns of a table. A table of bare numbers holds them in the order given.

    Title rows, empty rows, comments and other columns are passed over. Any other row that does not
    parse is an error that names its line.
    """
    names = required + optional
    if found := _under_header(text, required, _heading):
        header, rows = found
        _check_unique(header, names)
        columns = {name: header.index(name) for name in names if name in header}
        return _parse(list(filter(_is_data, rows)), columns, len(header))
    for delimiter in _DELIMITERS:
        body = list(filter(_is_data, _rows(text, delimiter)))
        first = [cell for cell in body[0][1] if cell] if body else []
        if len(required) <= len(first) <= len(names) and all(_number(cell) is not None for cell in first):
            return _parse(body, {name: i for i, name in enumerate(names[: len(first)])}, len(first))
    raise _no_header(required)


def read_records(
    text: str, required: tuple[str, ...], heading: Callable[[str], str]
) -> list[tuple[int, dict[str, str]]]:
    """Each row's line number and its cells as text, by the names that ``heading`` makes of the header's."""
    if not (found := _under_header(text, required, heading)):
        raise _no_header(required)
    header, rows = found
    _check_unique(header, filter(None, header))
    records = []
    for line, cells in filter(_is_data, rows):
        pairs = list(itertools.zip_longest(header, cells, fillvalue=""))
        if any(cells[len(header) :]) or any(cell and not name for name, cell in pairs[1:]):
            raise InputError(
                f"line {line} has a cell under no heading: put a value that has commas in quotes"
            )
        records.append((line, {name: cell for name, cell in pairs if name}))
    if not records:
        raise InputError("the table has no rows")
    return records


def _under_header(
    text: str, required: tuple[str, ...], heading: Callable[[str], str]
) -> tuple[list[str], list[_Row]] | None:
    for delimiter in _DELIMITERS:
        rows = _rows(text, delimiter)
        for _, cells in itertools.islice(rows, 50):
            header = [heading(cell.strip("# \ufeff")) for cell in cells]
            if set(required) <= set(header):
                return header, [row for row in rows if row[1] != cells]
    return None


def _check_unique(header: list[str], names: Iterable[str]) -> None:
    if repeated := [name for name in names if header.count(name) > 1]:
        raise InputError(f"two columns are named {repeated[0]}: keep one")


def _no_header(required: tuple[str, ...]) -> InputError:
    return InputError(f"found no columns named {', '.join(required)}: add a header row with those names")


def read_words(text: str, name: str) -> list[str] | None:
    """A column of text from a table that limner wrote, or None if it is not there."""
    rows = csv.DictReader(text.splitlines())
    return [row[name] or "" for row in rows] if name in (rows.fieldnames or ()) else None


def write_table(path: Path, header: Iterable[str], rows: Iterable[Iterable[object]]) -> None:
    """None leaves a cell empty. Text that a spreadsheet would run as a formula gets an apostrophe."""

    def spelled(cell: object) -> object:
        if isinstance(cell, float | np.floating):
            return f"{cell:.4f}"
        return f"'{cell}" if isinstance(cell, str) and cell.startswith(tuple("=+-@\t\r'")) else cell

    with path.open("w", newline="", encoding="utf-8") as stream:
        csv.writer(stream, lineterminator="\n").writerows(map(spelled, row) for row in (header, *rows))


def _rows(text: str, delimiter: str) -> Iterator[_Row]:
    reader = csv.reader(text.rstrip("\x1a").splitlines(), delimiter=delimiter, skipinitialspace=True)
    for row in reader:
        cells = [cell.strip() for cell in row if cell or delimiter != " "]
        if any(cells):
            yield reader.line_num, cells


def _is_data(row: _Row) -> bool:
    line, cells = row
    if re.fullmatch(r"(?i)(grand )?(total|sum|mean|average)s?:?", cells[0]):
        raise InputError(f"line {line} is a {cells[0]!r} row: remove it")
    # "#1" names a point; "# 1" and "#note" begin a comment.
    return not re.match(r"#(?!\d|DIV|N/A|NAME|NULL|NUM|REF|VALUE)", cells[0])


def _heading(cell: str) -> str:
    return re.sub(r"[\s_]*[(\[]?(mm|px)[)\]]?$", "", cell.lower())


def _number(cell: str) -> float | None:
    try:
        number = float(cell.lstrip("'").replace("\N{MINUS SIGN}", "-").replace(",", "."))
    except ValueError:
        return None
    return number if math.isfinite(number) else None


def _parse(rows: list[_Row], columns: Mapping[str, int], width: int) -> dict[str, Floats]:
    if not rows:
        raise InputError("the table has no rows")
    table = np.empty((len(rows), len(columns)))
    marks: dict[str, int] = {}
    for values, (line, cells) in zip(table, rows, strict=True):
        if any(cells[width:]):
            raise InputError(
                f"line {line} has more than {width} cells: with decimal commas, separate cells by semicolons"
            )
        for place, (name, column) in enumerate(columns.items()):
            cell = cells[column] if column < len(cells) else ""
            number = _number(cell)
            if number is None:
                raise InputError(
                    f"line {line}: {name} is {cell[:30]!r}, not a number: mend or remove the row"
                )
            values[place] = number
            marks.update({mark: line for mark in ".," if mark in cell})
    if len(marks) > 1:
        raise InputError(
            f"line {marks[',']} has a comma in a number and line {marks['.']} a point: "
            "use one decimal mark, and no thousands separators"
        )
    return dict(zip(columns, table.T, strict=True))
