"""Each level-set method as speeds for the one solver."""

from collections.abc import Callable

import numpy as np

from limner.core.arrays import Array, Floats
from limner.core.image import Labels
from limner.core.progress import announce
from limner.methods.contours.terms import Competition, Histograms, Means, edge_stopping, edge_strength
from limner.numerics.distance import distance_to
from limner.numerics.filters import gaussian
from limner.numerics.levelset import Front, evolve

#: Given a label, points as rows of LPS mm, and the label's signed distance there, an outward speed at each.
type Prior = Callable[[int, Floats, Floats], Floats]
#: Of curvature, and of the attraction to edges, in voxels.
_WEIGHTS = {
    "histogram": (1.0, 3.0),
    "chan-vese": (0.5, 0.0),
    "geodesic": (1.0, 3.0),
    "propagation": (0.5, 0.0),
    "curvature": (1.0, 0.0),
}


def level_sets(
    intensities: Floats,
    start: Labels,
    values: list[int],
    reaches: list[float],
    method: str,
    prior: Prior | None,
) -> tuple[Array, bool]:
    sides, voxel = start.grid.spacing, start.grid.typical_side
    masks = [start.array == value for value in values]
    strayed = [
        distance_to(mask, sides) / np.float32(reach) for mask, reach in zip(masks, reaches, strict=True)
    ]
    around = np.min(strayed, axis=0) < 1
    edges = None
    if method in ("histogram", "geodesic", "propagation"):
        edges = edge_stopping(edge_strength(intensities, voxel, sides), around)
    fronts = [Front(gaussian(0.5 - mask.astype(np.float32), 0.5, 1), sides, edges) for mask in masks]
    regions = None
    if method in ("histogram", "chan-vese"):
        blurred = np.stack([gaussian(channel, 0.5 * voxel, sides) for channel in intensities])
        regions = Competition(blurred, around, Histograms() if method == "histogram" else Means())

    def speeds(fronts: list[Front]) -> list[Floats]:
        announce("Moving the contour")
        bands = [front.band for front in fronts]
        if regions:
            fields = regions(fronts)
        else:
            fields = [
                np.zeros(len(band)) if edges is None else _inflation(edges.ravel()[band], method)
                for band in bands
            ]
        for value, front, band, field, way in zip(values, fronts, bands, fields, strayed, strict=True):
            share = way.ravel()[band]
            if method == "histogram":
                field -= 2 * share**2
            field[share > 1] = -1
            if prior:
                indices = np.column_stack(np.unravel_index(band, way.shape)[::-1])
                field += prior(value, start.grid.to_world(indices), front.at(band))
        return [np.clip(field, -1 - bool(prior), 1 + bool(prior)) for field in fields]

    curvature, attraction = _WEIGHTS[method]
    evolution = evolve(
        fronts,
        speeds,
        curvature=curvature * voxel,
        attraction=attraction * voxel,
        time=3 * voxel if method == "curvature" else np.inf,
        rounds=int(40 + 5 * max(reaches) / sides.min()),
        tolerance=0.04,
    )
    labels, nearest = np.zeros_like(start.array), np.zeros(start.grid.shape, np.float32)
    for value, front in zip(values, fronts, strict=True):
        labels[front.phi < nearest] = value
        nearest = np.minimum(nearest, front.phi)
    return labels, evolution.converged or method == "curvature"


def _inflation(edges: Floats, method: str) -> Floats:
    """A front that keeps any speed at an edge leaks in the end. The geodesic one can give up early,
    since attraction takes it the rest of the way."""
    return (
        np.maximum(4 * (edges - 0.8), -0.15) if method == "geodesic" else np.maximum(1.33 * (edges - 0.25), 0)
    )
