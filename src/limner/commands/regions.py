"""Commands about regions and contours: cut, tissues and contour."""

from pathlib import Path
from typing import Annotated, Any, cast

import typer

import limner
from limner.commands.options import Box, Force, Frame, Output, Report, Series, Voxel, parse_box
from limner.workflows.outcome import Outcome


def cut(
    image: Path,
    output: Output,
    box: Box = None,
    scribbles: Annotated[Path | None, typer.Option(help="Labels drawn on a few voxels.")] = None,
    background: Annotated[int | None, typer.Option(help="The scribble label that is background.")] = None,
    voxel: Voxel = False,
    neighbours: Annotated[int | None, typer.Option(help="4 or 8 in 2D; 6, 18 or 26 in 3D.")] = None,
    report: Report = None,
    series: Series = None,
    frame: Frame = None,
    force: Force = False,
) -> Outcome:
    """Outline what is in a box, or grow scribbles into regions, by graph cuts."""
    from limner.workflows.label_files import LabelFiles

    corners = parse_box(box)
    files = LabelFiles(image, output, report, [scribbles], force=force, series=series, frame=frame)
    result = limner.cut(
        files.image,
        box=corners,
        scribbles=files.labels(scribbles),
        background=background,
        voxel=voxel,
        neighbours=neighbours,
    )
    return files.save(result.labels, "Graph cut")


def tissues(
    image: Path,
    output: Output,
    classes: Annotated[int, typer.Option(help="How many tissues to tell apart.")],
    mask: Annotated[Path | None, typer.Option(help="Sort only its non-zero voxels.")] = None,
    bias: Annotated[bool, typer.Option(help="Estimate the smooth gain that MR has.")] = True,
    memberships: Annotated[
        Path | None, typer.Option(help="Also write soft memberships, a frame a class.")
    ] = None,
    report: Report = None,
    series: Series = None,
    frame: Frame = None,
    force: Force = False,
) -> Outcome:
    """Sort voxels into tissues, numbered from 1 by rising intensity."""
    import numpy as np

    from limner.workflows.label_files import LabelFiles

    files = LabelFiles(
        image, output, report, [mask], force=force, series=series, frame=frame, extra=memberships
    )
    result = limner.tissues(files.image, classes, mask=files.labels(mask), bias=bias)
    soft = limner.Sequence(np.moveaxis(result.memberships.array, -1, 0), result.labels.grid)
    return files.save(result.labels, "Tissues", converged=result.converged, extra=soft)


def contour(
    image: Path,
    output: Output,
    init: Annotated[Path, typer.Option(help="A rough mask, of one or more labels.")],
    method: Annotated[
        str | None,
        typer.Option(
            help="cut, histogram, chan-vese, geodesic, propagation, curvature, snake or snake-distance."
        ),
    ] = None,
    model: Annotated[
        Path | None, typer.Option(help="A model from `train shape`, as a prior for the level sets.")
    ] = None,
    reach: Annotated[float | None, typer.Option(help="How far, in mm, an outline may grow.")] = None,
    report: Report = None,
    series: Series = None,
    frame: Frame = None,
    force: Force = False,
) -> Outcome:
    """Move a rough mask's outline onto the anatomy, by graph cuts, a level set or a snake."""
    from limner.workflows.label_files import LabelFiles

    files = LabelFiles(image, output, report, [init, model], force=force, series=series, frame=frame)
    prior = limner.ShapePrior(cast(Any, limner.read_model(model))) if model else None
    result = limner.contour(
        files.image, files.labels(init), method=cast(Any, method), reach=reach, prior=prior
    )
    return files.save(result.labels, "Contour", converged=result.converged)
