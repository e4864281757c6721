"""Options that several commands share."""

from pathlib import Path
from typing import Annotated

import typer

from limner.core.errors import InputError

Force = Annotated[bool, typer.Option("--force", help="Replace outputs that exist.")]
Json = Annotated[bool, typer.Option("--json", help="Print JSON.")]
Seed = Annotated[int, typer.Option(min=0, help="Seed of the random numbers.")]
Series = Annotated[str | None, typer.Option(help="The DICOM series to read: its number, description or UID.")]
Frame = Annotated[int | None, typer.Option(help="The frame of a sequence to use, counted from 0.")]
Output = Annotated[Path, typer.Option("--output", "-o", help="The label file to write.")]
Folder = Annotated[Path, typer.Option("--output", "-o", help="The folder to write in.")]
Report = Annotated[Path | None, typer.Option(help="Also write this HTML report.")]
Box = Annotated[str | None, typer.Option(metavar="X0,Y0[,Z0],X1,Y1[,Z1]", help="Two corners, in LPS mm.")]
Voxel = Annotated[bool, typer.Option("--voxel", help="The box is in indices, column first.")]


def parse_box(text: str | None) -> list[float] | None:
    return (
        None if text is None else parse_numbers(text, (4, 6), "a box: write X0,Y0,X1,Y1 or X0,Y0,Z0,X1,Y1,Z1")
    )


def parse_numbers(text: str, counts: tuple[int, ...], wanted: str) -> list[float]:
    """Numbers between commas, also as pasted from a viewer, with brackets or spaces."""
    cleaned = text.strip(" ()[]").replace("\N{MINUS SIGN}", "-")
    try:
        numbers = [float(part) for part in (cleaned.split(",") if "," in cleaned else cleaned.split())]
    except ValueError:
        numbers = []
    if len(numbers) not in counts:
        raise InputError(f"{text!r} is not {wanted}, with decimal points")
    return numbers
