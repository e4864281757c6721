"""Commands about drawn slices: fill and suggest."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any, cast

import typer

import limner
from limner.commands.options import Box, Force, Frame, Json, Output, Report, Seed, Series, Voxel, parse_box
from limner.workflows.outcome import Outcome

Model = Annotated[Path | None, typer.Option(help="A model from `train`.")]
Axis = Annotated[str | None, typer.Option(help="x, y or z: the index that counts the slices.")]


def fill(
    labels: Path,
    output: Output,
    image: Annotated[Path | None, typer.Option(help="The scan, to snap the outlines to.")] = None,
    model: Model = None,
    uncertainty: Annotated[Path | None, typer.Option(help="Also write a map of doubt, from 0 to 1.")] = None,
    axis: Axis = None,
    seed: Seed = 0,
    report: Report = None,
    series: Series = None,
    frame: Frame = None,
    force: Force = False,
) -> Outcome:
    """Fill in whole organs from a few drawn slices."""
    from limner.workflows.label_files import LabelFiles

    files = LabelFiles(
        image or labels,
        output,
        report,
        [labels, model],
        force=force,
        series=series,
        frame=frame,
        extra=uncertainty,
        image_is_labels=image is None,
    )
    result = limner.fill(
        limner.read_labels(labels) if image else files.image,
        image=files.image if image else None,
        model=cast(Any, limner.read_model(model)) if model else None,
        axis=axis,
        seed=seed,
    )
    return files.save(result.labels, "Filled slices", extra=result.uncertainty if uncertainty else None)


def suggest(
    image: Path,
    labels: Annotated[Path | None, typer.Option(help="What is drawn so far.")] = None,
    model: Model = None,
    count: Annotated[int | None, typer.Option(help="How many to name.")] = None,
    axis: Annotated[
        str | None, typer.Option(help="x, y or z; or t, if a volume's slices are frames.")
    ] = None,
    box: Box = None,
    voxel: Voxel = False,
    seed: Seed = 0,
    series: Series = None,
    frame: Frame = None,
    json: Json = False,
) -> Outcome:
    """Name the slices or frames to draw first or, with --labels, the one that would help most."""
    from limner.io.cases import read_drawn_frames

    corners, trained = parse_box(box), cast(Any, limner.read_model(model)) if model else None
    scan, drawn = limner.read(image, series=series), read_drawn_frames(labels, image) if labels else None
    if frame is not None:
        in_time = (
            axis == "t" or isinstance(trained, limner.MotionModel) or min(scan.grid.as_volume().shape) == 1
        )
        if in_time and drawn is not None:
            drawn = {frame: drawn}
        elif not in_time:
            scan = limner.read_image(image, series=series, frame=frame)
    suggestions = limner.suggest(
        scan,
        labels=drawn,
        model=trained,
        count=count,
        axis=axis,
        box=corners,
        voxel=voxel,
        seed=seed,
    )
    if json:
        return Outcome({"suggestions": [asdict(one) for one in suggestions]}, as_json=True)
    return Outcome(
        {f"label {one.label}, {one.axis} index": one.slices or "none is left" for one in suggestions}
    )
