"""Commands about trained models: train, segment and atlas."""

from pathlib import Path
from typing import Annotated, Any, cast

import typer

import limner
from limner.commands.options import Box, Force, Frame, Json, Output, Report, Seed, Series, Voxel, parse_box
from limner.workflows.outcome import Outcome


def train(
    kind: Annotated[
        str,
        typer.Argument(
            help="slices, for fill and segment; shape, for segment and contour; motion, for track."
        ),
    ],
    images: Annotated[Path, typer.Argument(help="A folder of scans.")],
    labels: Annotated[Path, typer.Argument(help="A folder of their labels or landmarks, named alike.")],
    output: Annotated[Path, typer.Option("--output", "-o", help="The .limner file to write.")],
    label: Annotated[list[int] | None, typer.Option(help="Learn only this label. May be repeated.")] = None,
    validate: Annotated[bool, typer.Option(help="Score a slice model by cross-validation.")] = True,
    effort: Annotated[float, typer.Option(help="Scales the time spent learning, from 0.05 to 4.")] = 1.0,
    report: Report = None,
    seed: Seed = 0,
    json: Json = False,
    force: Force = False,
) -> Outcome:
    """Learn a model from a few labelled cases."""
    from limner.workflows.learning import check_training_outputs, save_training

    check_training_outputs(output, report, force=force)
    result = limner.train(
        cast(Any, kind), images, labels, label=label, validate=validate, effort=effort, seed=seed
    )
    save_training(result, output, report, force=force)
    return Outcome(result.summary(), json)


def segment(
    image: Path,
    output: Output,
    model: Annotated[Path, typer.Option(help="A model from `train`.")],
    box: Box = None,
    voxel: Voxel = False,
    method: Annotated[
        str | None,
        typer.Option(
            help="context, mean, sparse, pca, kernel or autoregressive; or profiles, for a shape model."
        ),
    ] = None,
    refine: Annotated[
        bool, typer.Option("--refine", help="Refine another method's result, as context does.")
    ] = False,
    report: Report = None,
    series: Series = None,
    frame: Frame = None,
    force: Force = False,
) -> Outcome:
    """Find a model's organs in a scan, and outline them."""
    from limner.workflows.label_files import LabelFiles

    corners = parse_box(box)
    files = LabelFiles(image, output, report, [model], force=force, series=series, frame=frame)
    result = limner.segment(
        files.image, limner.read_model(model), box=corners, voxel=voxel, method=method, refine=refine
    )
    return files.save(result.labels, "Segmentation")


def atlas(
    image: Path,
    images: Annotated[Path, typer.Argument(help="A folder of other patients' scans.")],
    labels: Annotated[Path, typer.Argument(help="A folder of their labels, named alike.")],
    output: Output,
    method: Annotated[
        str, typer.Option(help="learned, joint, patch, local, global, majority or staple.")
    ] = "learned",
    count: Annotated[
        int | None, typer.Option(help="How many of the best matches to fuse; 30 at most by default.")
    ] = None,
    probabilities: Annotated[
        Path | None, typer.Option(help="Also write them: a frame for each label, 0 included.")
    ] = None,
    seed: Seed = 0,
    report: Report = None,
    series: Series = None,
    frame: Frame = None,
    force: Force = False,
) -> Outcome:
    """Label a scan by registering labelled cases to it, and fusing their labels."""
    from limner.io.cases import files_in
    from limner.workflows.label_files import LabelFiles

    inputs = [*files_in(images), *files_in(labels)]
    files = LabelFiles(
        image, output, report, inputs, force=force, series=series, frame=frame, extra=probabilities
    )
    result = limner.atlas(
        files.image, images, labels, method=method, count=count, probabilities=bool(probabilities), seed=seed
    )
    return files.save(result.labels, "Multi-atlas labels", extra=result.probabilities)
