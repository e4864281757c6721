"""Commands about files: info, convert and score."""

from dataclasses import asdict, replace
from pathlib import Path
from typing import Annotated, Any

import typer

import limner
from limner.commands.options import Force, Frame, Json, Series
from limner.core.errors import InputError
from limner.workflows.outcome import Outcome


def info(file: Path, series: Series = None, as_json: Json = False) -> Outcome:
    """Show an image's size, geometry and range of values."""
    return Outcome(limner.info(file, series=series), as_json, scene=lambda: _picture_of(file, series))


def convert(
    source: Path,
    output: Path,
    series: Series = None,
    frame: Frame = None,
    labels: Annotated[bool, typer.Option("--labels", help="It holds labels: never interpolate.")] = False,
    label: Annotated[int | None, typer.Option(help="Keep only this label.")] = None,
    reference: Annotated[
        Path | None,
        typer.Option(help="The scan on whose grid to put labels or a surface. DICOM SEG needs it."),
    ] = None,
    force: Force = False,
) -> Outcome:
    """Save an image, labels, a surface, a tree or points in the format that OUTPUT's suffix names."""
    limner.convert(
        source,
        output,
        series=series,
        frame=frame,
        labels=labels,
        label=label,
        reference=reference,
        force=force,
    )
    return Outcome(scene=lambda: _picture_of(output))


def _picture_of(path: Path, series: str | None = None) -> tuple[limner.Image, None] | None:
    from limner.io.anything import read_anything

    data = read_anything(path, series=series)
    data = data[0] if isinstance(data, limner.Sequence) else data
    return (data, None) if isinstance(data, limner.Image) and data.channels in (1, 3, 4) else None


def score(
    result: Path,
    truth: Path,
    label: Annotated[list[int] | None, typer.Option(help="Score only this label. May be repeated.")] = None,
    tolerance: Annotated[
        float | None, typer.Option(help="Least distance, in mm, at which centrelines match.")
    ] = None,
    as_json: Json = False,
) -> Outcome:
    """Compare labels or a vessel tree with the truth."""
    from limner.io.anything import read_anything

    found, true = (
        limner.read_tree(path) if path.suffix.lower() == ".csv" else read_anything(path, labels=True)
        for path in (result, truth)
    )
    wanted: list[int | None] = [*label] if label else [None]
    scored, *others = (limner.score(found, true, label=one, tolerance=tolerance) for one in wanted)
    if others and scored.centreline:
        raise InputError("a tree is scored against one --label")
    scored = replace(scored, labels={k: v for one in (scored, *others) for k, v in one.labels.items()})
    facts: dict[str, Any] = {
        "dice": scored.dice,
        "labels": {str(n): asdict(s) for n, s in scored.labels.items()},
    }
    return Outcome(facts if scored.centreline is None else asdict(scored.centreline), as_json)
