"""The report on a vessel tree: projections, and each branch straightened beside its diameter."""

from collections import Counter
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from scipy.spatial import KDTree

from limner.core.arrays import Floats
from limner.core.findings import Dilation, Lesion, UnassessableInterval
from limner.core.image import Image
from limner.core.threads import thread_map
from limner.core.tree import Branch, VesselTree, arc_length
from limner.numerics.curves import frames, resample, tangents
from limner.numerics.sampling import Lattice, as_volume, sample
from limner.reports.lesions import lesion_views
from limner.reports.page import colour, grey_window, inline_picture, polyline, ticks, write_page

_Sampler = Callable[[Floats], Floats]
_Window = tuple[float, float]

_SIDE = 480  # of a projection, in pixels
_STRIP = (520, 110)  # the room for a straightened branch
_PLOT = (420, 90)
# Each view's name, the LPS directions of its right and its down, and its letters from the left, clockwise.
_VIEWS = (
    ("From the front", (1, 0, 0), (0, 0, -1), "RSLI"),
    ("From the left", (0, 1, 0), (0, 0, -1), "ASPI"),
    ("From the feet", (1, 0, 0), (0, 1, 0), "RALP"),
)


def write_vessel_report(
    path: Path,
    image: Image,
    tree: VesselTree,
    lesions: list[Lesion],
    dilations: list[Dilation],
    unassessable: list[UnassessableInterval],
    *,
    dark: bool,
    facts: Mapping[str, str] | None = None,
) -> None:
    """One offline HTML file. It names no file and no patient; ``facts`` are listed under its title."""
    grid = image.grid.as_volume()
    flat = min(grid.shape) == 1
    box = grid.window(
        grid.corners() if flat else tree.points, 4 * float(tree.radii.max()) + 30 * grid.spacing.min()
    )
    volume = as_volume(image.grey().reshape(grid.shape)[box])
    read = partial(sample, volume, Lattice.of(grid.cropped(box)))
    if flat:
        right, down = grid.direction.T[np.array(grid.size) > 1]
        window, normal = grey_window(volume[:, ::2, ::2], 0.005, 0.995), np.cross(right, down)
        views = [_view(read, tree, grid.corners(), window, dark, ("The image", right, down, ""), 1)]
    else:
        window, normal = _vessel_window(read, tree, grid.spacing.max()), None
        views = thread_map(lambda view: _view(read, tree, tree.points, window, dark, view, 7), _VIEWS)
    unit = "px" if image.grid.in_pixels else "mm"
    write_page(
        path,
        "vessels.html",
        views=views,
        side=_SIDE,
        plot=_PLOT,
        unit=unit,
        facts={
            "Branches": len(tree),
            "Length": f"{tree.length:.0f} {unit}",
            "Lesions": len(lesions),
            "Dilations": len(dilations),
            "Not assessable": f"{sum(one.end - one.start for one in unassessable):.0f} {unit}",
            **(facts or {}),
        },
        branches=[
            _straightened(read, b, lesions, window, normal, grid.spacing.min())
            | _describe_limitations(b, unassessable)
            for b in tree
        ],
        dilations=dilations,
        lesions=lesion_views(read, tree, lesions, window, normal),
    )


def _vessel_window(read: _Sampler, tree: VesselTree, voxel: float) -> _Window:
    """From the tissue around the vessels to a little over their blood, so that calcium stands out."""
    offsets = np.vstack([np.zeros((3, 3)), np.eye(3), -np.eye(3)])
    low, high = grey_window(
        read(tree.points[:, None] + (2 * tree.radii + 2 * voxel)[:, None, None] * offsets), 0.05, 0.97
    )
    return low - 0.1 * (high - low), high + 0.25 * (high - low)


def _view(
    read: _Sampler,
    tree: VesselTree,
    shown: Floats,
    window: _Window,
    dark: bool,
    view: tuple[Any, ...],
    layers: int,
) -> dict[str, Any]:
    """A projection through a thin slab that follows the nearest vessel, so that no chamber hides it."""
    name, right, down, letters = view
    axes = np.array([right, down, np.cross(right, down)], dtype=np.float64)
    points, extent = tree.points @ axes.T, shown @ axes[:2].T
    scale = _SIDE / (np.ptp(extent, axis=0).max() + (layers > 1) * 6 * tree.radii.max() + 1e-6)
    corner = (extent.min(axis=0) + extent.max(axis=0) - _SIDE / scale) / 2
    pixels = corner + (np.indices((_SIDE, _SIDE))[::-1].transpose(1, 2, 0) + 0.5) / scale
    distance, nearest = (
        found.repeat(3, axis=0).repeat(3, axis=1) for found in KDTree(points[:, :2]).query(pixels[1::3, 1::3])
    )
    plane, radii = pixels @ axes[:2], tree.radii[nearest]
    slabs = [
        read(plane + (points[nearest, 2] + (layers > 1) * share * radii)[..., None] * axes[2])
        for share in np.linspace(-0.9, 0.9, layers)
    ]
    values = np.min(slabs, axis=0) if dark else np.max(slabs, axis=0)
    if layers > 1:  # far from any vessel the slab shows nothing in particular
        paper = window[1] if dark else window[0]
        values = paper + (values - paper) * np.clip(1.5 - (distance - radii) * scale / 24, 0, 1)
    lines = [(branch, ((branch.points @ axes[:2].T) - corner) * scale) for branch in tree]
    bar = ticks(_SIDE / scale, 5)[1]
    return {
        "name": name,
        "letters": letters,
        "picture": inline_picture(values, window),
        "bar": (bar, bar * scale),
        "lines": [
            {"id": b.id, "name": b.name, "colour": colour(b.id), "points": polyline(p), "tip": p[-1]}
            for b, p in lines
        ],
    }


def _describe_limitations(branch: Branch, unassessable: list[UnassessableInterval]) -> dict[str, Any]:
    intervals = [interval for interval in unassessable if interval.branch == branch.id]
    scale, lengths = _PLOT[0] / max(branch.length, 1e-9), Counter[str]()
    for interval in intervals:
        lengths.update({interval.reason: round(interval.end - interval.start)})
    return {
        "quality": branch.quality,
        "limitations": (+lengths).most_common(),
        "unassessable": [(scale * one.start, scale * one.end, one.reason) for one in intervals],
    }


def _straightened(
    read: _Sampler,
    branch: Branch,
    lesions: list[Lesion],
    window: _Window,
    normal: Floats | None,
    voxel: float,
) -> dict[str, Any]:
    half, length = 2 * float(branch.radii.max()) + 4 * voxel, max(branch.length, voxel)
    scale = min(_STRIP[0] / length, _STRIP[1] / (2 * half))
    centres = resample(branch.points, 1 / scale)
    across = np.linspace(-half, half, max(round(2 * half * scale), 2))
    strip = read(centres + across[:, None, None] * frames(tangents(centres), normal)[0])
    arc, top = arc_length(branch.points), max(2.2 * float(branch.radii.max()), voxel)
    bridged = np.zeros(len(arc), bool) if branch.bridged is None else branch.bridged
    gaps = np.flatnonzero(np.diff(bridged, prepend=False, append=False)).reshape(-1, 2) - np.arange(2)
    return {
        "id": branch.id,
        "name": branch.name,
        "parent": branch.parent,
        "tortuosity": branch.tortuosity,
        "calcium": branch.calcium_volume,
        "lesions": [
            np.array([one.start, one.end]) / length * _PLOT[0] for one in lesions if one.branch == branch.id
        ],
        "colour": colour(branch.id),
        "length": branch.length,
        "diameter": 2 * float(np.median(branch.radii)),
        "beginning": branch.beginning,
        "ending": branch.ending,
        "confidence": branch.confidence,
        "picture": inline_picture(strip, window),
        "size": strip.shape[::-1],
        "walls": [polyline(np.column_stack([arc, half + side * branch.radii]) * scale) for side in (-1, 1)],
        "curve": polyline(np.column_stack([arc / length, 1 - 2 * branch.radii / top]) * _PLOT),
        "gaps": (arc[gaps] / length * _PLOT[0]).tolist(),
        "x_ticks": [(value, value / length * _PLOT[0]) for value in ticks(length, 8)],
        "y_ticks": [(value, (1 - value / top) * _PLOT[1]) for value in ticks(top, 4)],
    }
