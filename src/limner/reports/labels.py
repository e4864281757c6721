"""The report on a label map: outlines over slices, and each label's size."""

from pathlib import Path
from typing import Any

import numpy as np

from limner.core.arrays import Array
from limner.core.grid import Grid
from limner.core.image import Image, Labels
from limner.reports.page import colour, grey_window, inline_picture, outline_points, write_page

_SLICES = 4  # along each axis of a volume
_LETTERS = ("RL", "AP", "IS")


def write_label_report(path: Path, image: Image, labels: Labels, title: str) -> None:
    """One offline HTML file. It names no file and no patient."""
    grid, values = image.grid, labels.values()
    grey, bounds = image.grey(), labels.bounds()
    window = grey_window(grey[labels.around(10 * grid.spacing.min())][..., ::2], 0.02, 0.99)
    if grid.ndim == 2:
        views = [_view(grey, labels.array, values, window, grid.spacing, "", "The image")]
    else:
        views = [
            _slice(grey, labels.array, values, window, grid, axis, int(index))
            for axis, part in enumerate(bounds)
            if min(np.delete(grid.shape, axis)) > 1
            for index in np.unique(np.linspace(part.start, part.stop, 2 * _SLICES + 1)[1::2].astype(int))
        ]
    unit, sizes = label_sizes(labels)
    rows = [(value, labels.segments.get(value), colour(n), sizes[value]) for n, value in enumerate(values)]
    write_page(
        path, "labels.html", heading=title, facts={"Labels": len(values)}, views=views, rows=rows, unit=unit
    )


def label_sizes(labels: Labels) -> tuple[str, dict[int, float]]:
    """The unit, and each label's volume or area."""
    grid, part = labels.grid, labels.cropped(labels.bounds())
    unit, scale = ("mL", 1e-3) if grid.ndim == 3 else ("px" if grid.in_pixels else "mm²", 1)
    return unit, {v: np.count_nonzero(part.mask(v)) * grid.voxel_volume * scale for v in part.values()}


def _slice(
    grey: Array,
    labels: Array,
    values: list[int],
    window: tuple[float, float],
    grid: Grid,
    axis: int,
    index: int,
) -> dict[str, Any]:
    planes, spacing, letters = upright([np.take(array, index, axis) for array in (grey, labels)], grid, axis)
    return _view(planes[0], planes[1], values, window, spacing, letters, f"{'zyx'[axis]} index {index}")


def upright(planes: list[Array], grid: Grid, axis: int) -> tuple[list[Array], Array, str]:
    """Slices turned the radiological way: left or back to the right, back or feet down.

    Also returns their pixels' width and height, and the patient's sides from the left, clockwise.
    """
    down, across = np.delete(grid.axes.T[::-1], axis, axis=0)
    if abs(across).argmax() > abs(down).argmax():
        planes, down, across = [plane.T for plane in planes], across, down
    right, below = abs(across).argmax(), abs(down).argmax()
    turn = np.s_[:: 1 if (down[below] > 0) != (below == 2) else -1, :: 1 if across[right] > 0 else -1]
    top, bottom = tuple(_LETTERS[below])[:: -1 if below == 2 else 1]
    letters = _LETTERS[right][0] + top + _LETTERS[right][1] + bottom
    return [plane[turn] for plane in planes], np.linalg.norm([across, down], axis=1), letters


def _view(
    grey: Array,
    labels: Array,
    values: list[int],
    window: tuple[float, float],
    spacing: Array,
    letters: str,
    name: str,
) -> dict[str, Any]:
    scale = spacing * 360 / (spacing * grey.shape[::-1]).max()
    lines = [
        (colour(number), points)
        for number, value in enumerate(values)
        for points in outline_points(labels == value, scale)
    ]
    size = (scale * grey.shape[::-1]).round(1).tolist()
    return {
        "name": name,
        "letters": letters,
        "picture": inline_picture(grey, window),
        "size": size,
        "lines": lines,
    }
