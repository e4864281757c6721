"""The command about sequences: track."""

from pathlib import Path
from typing import Annotated, Any, cast

import typer

import limner
from limner.commands.options import Force, Json, Output, Report, Series
from limner.workflows.outcome import Outcome


def track(
    sequence: Annotated[
        Path, typer.Argument(help="DICOM, NIfTI, a TIFF stack, a folder of frames, or a video.")
    ],
    labels: Annotated[Path, typer.Option(help="Outlines on one or more of the frames.")],
    output: Output,
    frame: Annotated[int | None, typer.Option(help="The frame, from 0, that a single outline is on.")] = None,
    model: Annotated[Path | None, typer.Option(help="A model from `train motion`.")] = None,
    table: Annotated[
        Path | None, typer.Option(help="Also write each frame's size and confidence, as CSV.")
    ] = None,
    method: Annotated[
        str, typer.Option(help="auto, tissue or figure; or adaptive, stationary, interpolate or sparse.")
    ] = "auto",
    cycle: Annotated[
        bool | None,
        typer.Option(help="Whether the last frame leads into the first. By default, the images decide."),
    ] = None,
    report: Report = None,
    series: Series = None,
    json: Json = False,
    force: Force = False,
) -> Outcome:
    """Label every frame of a sequence from outlines on one or a few."""
    from limner.workflows.tracking import TrackFiles, summary

    files = TrackFiles(
        sequence, labels, (output, table, report), model, force=force, series=series, frame=frame
    )
    trained = cast(Any, limner.read_model(model)) if model else None
    result = limner.track(files.clip.source, files.drawn, model=trained, method=method, cycle=cycle)
    files.save(result)
    return Outcome(summary(result), json, scene=lambda: files.least_sure(result))
