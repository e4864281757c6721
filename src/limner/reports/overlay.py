"""A posed tree, drawn over its X-rays."""

from pathlib import Path

import numpy as np
import PIL.Image
import PIL.ImageDraw

from limner.core.image import Image
from limner.core.projection import Projection
from limner.core.tree import VesselTree
from limner.numerics.channels import grey_values
from limner.reports.page import colour, grey_window, windowed

_HEIGHT, _FINER = 768, 2  # pixels; lines are drawn larger and shrunk, to smooth them


def write_overlay(path: Path, tree: VesselTree, views: list[tuple[Image, Projection]]) -> None:
    """The views side by side. Each projection takes the tree as it is given, so it includes the pose."""
    panels = []
    for frame, projection in views:
        values = grey_values(frame).squeeze()
        scale = _FINER * _HEIGHT / max(values.shape)
        size = round(scale * values.shape[1]), round(scale * values.shape[0])
        picture = (
            windowed(values, grey_window(values, 0.001, 0.999))
            .resize(size, PIL.Image.Resampling.BILINEAR)
            .convert("RGB")
        )
        for branch in tree:
            line = (projection(branch.points) + 0.5) * scale
            PIL.ImageDraw.Draw(picture).line(line.ravel().tolist(), colour(branch.id), 3)
        panels.append(np.pad(np.asarray(picture), ((0, _FINER * _HEIGHT - size[1]), (0, 0), (0, 0))))
    PIL.Image.fromarray(np.hstack(panels)).reduce(_FINER).save(path, "PNG", compress_level=1)
