"""One small picture of a result."""

from pathlib import Path

import numpy as np
import PIL.Image

from limner.core.arrays import Array
from limner.core.image import Image, Labels
from limner.core.segments import distinct_colour
from limner.reports.labels import upright
from limner.reports.page import grey_window, windowed

_SIDE = 240
_THIN = 0.03  # of its box: what fills less, as vessels do, shows little on any one slice


def write_thumbnail(path: Path, image: Image, labels: Labels | None) -> None:
    """The slice with the most labelled on it, upright and outlined; or all of a thin structure, projected."""
    grid, grey = image.grid, image.grey()
    marks = np.zeros(grid.shape, np.uint8) if labels is None else labels.array
    spacing = grid.spacing
    if grid.ndim == 3:
        bounds = Labels(marks, grid).bounds()
        lengths = [part.stop - part.start for part in bounds] * grid.spacing[::-1]
        thin = marks.any() and np.count_nonzero(marks[bounds]) < _THIN * marks[bounds].size
        axis = int(np.argmin(lengths if thin else np.array(grid.shape) > 1))
        if thin:
            slab = (slice(None),) * axis + (bounds[axis],)
            planes = [grey[slab].max(axis), marks[slab].max(axis)]
        else:
            counts = np.count_nonzero(np.moveaxis(marks, axis, 0), axis=(1, 2))
            fullest = np.flatnonzero(counts == counts.max())
            planes = [np.take(array, fullest[len(fullest) // 2], axis) for array in (grey, marks)]
        (grey, marks), spacing, _ = upright(planes, grid, axis)
    extent = spacing * grey.shape[::-1]
    width, height = np.maximum(np.rint(extent * _SIDE / extent.max()), 1).astype(int).tolist()
    shown = windowed(grey, grey_window(np.nan_to_num(grey[::2, ::2]), 0.01, 0.995))
    picture = np.array(shown.resize((width, height)).convert("RGB"))
    _outline(picture, np.asarray(PIL.Image.fromarray(marks.astype(np.int32)).resize((width, height), 0)))
    PIL.Image.fromarray(picture).save(path, quality=80, subsampling=0)


def _outline(picture: Array, marks: Array) -> None:
    around = np.pad(marks, 1)
    edge = (marks != 0) & np.any(
        [
            marks != around[y : y + len(marks), x : x + marks.shape[1]]
            for y, x in ((0, 1), (2, 1), (1, 0), (1, 2))
        ],
        axis=0,
    )
    values, numbers = np.unique(marks[edge], return_inverse=True)
    picture[edge] = 255 * np.array([distinct_colour(value - 1) for value in values]).reshape(-1, 3)[numbers]
