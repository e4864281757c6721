"""The report on a shape model: its modes, and how compact, general and specific it is."""

from pathlib import Path
from typing import Any

import numpy as np

from limner.core.arrays import Floats
from limner.core.grid import Grid
from limner.methods.shapes.training import ShapeTraining
from limner.models.shape import ShapeModel
from limner.numerics.filters import gaussian
from limner.numerics.resampling import upright
from limner.reports.page import curve, polyline, write_page

_MODES, _SIDE = 4, 220
_DEVIATIONS = ((-2, "#5fb4f5"), (0, "#dfe3e8"), (2, "#f5925f"))
#: For each array axis that is looked along: its name, and whether the picture's rows run upward.
_VIEWS: dict[int, dict[tuple[int, ...], tuple[str, bool]]] = {
    2: {(): ("", False)},
    3: {(0,): ("from below", False), (1,): ("from the front", True), (2,): ("from the left", True)},
}


def write_shape_training(path: Path, training: ShapeTraining) -> None:
    """One offline HTML file. It names no file and no patient."""
    model, quality, summary = training.model, training.quality, training.summary()
    variances = model.points.space.variances
    shapes = [
        [model.points.shape(deviation * np.eye(len(variances))[mode]) for deviation, _ in _DEVIATIONS]
        for mode in range(min(_MODES, len(variances)))
    ]
    grid = upright(
        np.vstack([model.points.mean, *(one for trio in shapes for one in trio)]),
        model.size / 50,
        model.size / 20,
    )
    shares = np.diff(quality.compactness, prepend=0)
    facts = {name.capitalize(): summary[name] for name in ("cases", "points", "modes")}
    if lengths := training.description_lengths:
        facts["Description length"] = f"{lengths[1]:.1f} nats, from {lengths[0]:.1f}"
    write_page(
        path,
        "shape_training.html",
        facts=facts,
        modes=[(100 * share, _views(model, trio, grid)) for share, trio in zip(shares, shapes, strict=False)],
        compactness=curve(100 * quality.compactness),
        generalisation=curve(quality.generalisation),
        specificity=curve(quality.specificity),
    )


def _views(model: ShapeModel, shapes: list[Floats], grid: Grid) -> list[dict[str, Any]]:
    from skimage.measure import find_contours

    labels, scale, views = (
        [model.surfaces.labels(shape, grid).array for shape in shapes],
        _SIDE / max(grid.shape),
        [],
    )
    for axis, (name, upward) in _VIEWS[grid.ndim].items():
        lines = [
            (colour, polyline(line[:, ::-1] * scale))
            for array, (_, colour) in zip(labels, _DEVIATIONS, strict=True)
            for value in model.surfaces.values
            for line in find_contours(
                gaussian((array == value).any(axis=axis)[:: -1 if upward else 1], 0.8), 0.5
            )
        ]
        views.append(
            {
                "name": name,
                "size": (scale * np.array(labels[0].any(axis=axis).shape[::-1])).round().tolist(),
                "lines": lines,
            }
        )
    return views
