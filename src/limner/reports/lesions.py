"""Pictures of lesions: a curved reformation, and cross-sections."""

from collections.abc import Callable
from typing import Any

import numpy as np

from limner.core.arrays import Floats
from limner.core.findings import Lesion
from limner.core.tree import Branch, VesselTree, arc_length, nearest_row
from limner.numerics.curves import frames, interpolate_rows, smooth, tangents
from limner.reports.page import colour, inline_picture

_MOST, _WIDTH, _SECTION = 40, 520, 64  # lesions; pixels


def lesion_views(
    read: Callable[[Floats], Floats],
    tree: VesselTree,
    lesions: list[Lesion],
    window: tuple[float, float],
    normal: Floats | None,
) -> list[dict[str, Any]]:
    """The worst first. A single slice, whose ``normal`` is given, has no cross-sections."""
    branches, views = {branch.id: branch for branch in tree}, []
    for lesion in sorted(lesions, key=lambda one: -one.stenosis)[:_MOST]:
        branch, aside = branches[lesion.branch], lesion.reference_diameter
        values, mark = _curved(read, branch, lesion, normal)
        places = {"before": lesion.start - aside, "narrowest": lesion.distance, "after": lesion.end + aside}
        views.append(
            {
                "lesion": lesion,
                "name": branch.name,
                "colour": colour(branch.id),
                "picture": inline_picture(values, window),
                "size": values.shape[::-1],
                "mark": mark.round(1).tolist(),
                "sections": [
                    {"name": name, **_across(read, branch, lesion, at, window)}
                    for name, at in places.items()
                    if normal is None
                ],
            }
        )
    return views


def _curved(
    read: Callable[[Floats], Floats], branch: Branch, lesion: Lesion, normal: Floats | None
) -> tuple[Floats, Floats]:
    """The surface that a line sweeps along the vessel, unrolled; and a pixel above the lesion."""
    arc, width = arc_length(branch.points), lesion.reference_diameter
    points = branch.points[np.abs(arc - lesion.distance) < lesion.length / 2 + 7 * width]
    axes = np.linalg.svd(points - points.mean(axis=0), full_matrices=len(points) < 3)[2]
    down = axes[1] if normal is None else np.cross(normal, axes[0])
    heights = points @ down
    floor = points - heights[:, None] * down
    along = arc_length(floor)
    top, bottom = heights.min() - 1.5 * width, heights.max() + 1.5 * width
    scale = min(_WIDTH / (along[-1] + 1e-9), 170 / (bottom - top))
    line = interpolate_rows(np.arange(0, along[-1] + 1e-9, 1 / scale), along, floor)
    at = nearest_row(points, lesion.point)
    values = read(line + np.arange(top, bottom, 1 / scale)[:, None, None] * down)
    return values, scale * np.array([along[at], heights[at] - top - 0.8 * width])


def _across(
    read: Callable[[Floats], Floats], branch: Branch, lesion: Lesion, at: float, window: tuple[float, float]
) -> dict[str, Any]:
    row, half = int(np.abs(arc_length(branch.points) - at).argmin()), 1.5 * lesion.reference_diameter
    first, second = (axis[row] for axis in frames(tangents(smooth(branch.points, 3.0))))
    steps = np.linspace(-half, half, _SECTION)[:, None]
    return {
        "picture": inline_picture(read(branch.points[row] + steps * first + steps[:, None] * second), window),
        "radius": round(float(branch.radii[row]) / half, 3),
        "reference": round(1 / 3, 3) if at == lesion.distance else None,
    }
