"""The report on a slice model: how it scores on cases that it has not seen, and what it learned."""

from pathlib import Path
from typing import Any

import numpy as np

from limner.methods.slices.training import SliceTraining
from limner.models.organ import Organ
from limner.reports.page import curve, polyline, write_page

_AXES = ("right to left", "front to back", "feet to head")


def write_slice_training(path: Path, training: SliceTraining) -> None:
    """One offline HTML file. It names the cases as their files are named."""
    organs = [_organ(organ, training) for organ in training.model.organs]
    write_page(
        path, "slice_training.html", facts={"Cases": training.cases, "Labels": len(organs)}, organs=organs
    )


def _organ(organ: Organ, training: SliceTraining) -> dict[str, Any]:
    from skimage.measure import find_contours

    stack, width = organ.stack, float(np.exp(organ.stack.log_sizes[0, 1]))
    keys, mean = stack.keys(), stack.sparse.mean
    scale = 150 * stack.reach / stack.reach.max() / (np.array(mean.shape[:0:-1]) - 1)
    flip = np.s_[:: 1 if stack.axis == 2 else -1]  # the head is up
    errors = [np.sqrt(stack.sparse.operator(stack.keys(count))[1].mean()) * width for count in range(1, 11)]
    return {
        "label": organ.label,
        "volume": organ.size**3 / 1000,
        "direction": _AXES[stack.axis],
        "medians": training.medians(organ.label),
        "scores": sorted((s for s in training.scores if s.label == organ.label), key=lambda s: s.segment),
        "size": (150 * stack.reach / stack.reach.max()).round(1).tolist(),
        "keys": [
            (
                key / (len(mean) - 1),
                [polyline(line[:, ::-1] * scale) for line in find_contours(mean[key][flip], 0)],
            )
            for key in keys
        ],
        "errors": curve(np.array(errors)),
    }
