"""Points on a drawn outline, and the smooth deformation that they agree on."""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage
from scipy.spatial.distance import cdist

from limner.core.arrays import Array, Floats
from limner.core.grid import Grid
from limner.models.outline import Outline
from limner.numerics.filters import gaussian
from limner.numerics.warping import warped

#: In sizes: how far an outline usually bends out of an affine map, and over what length.
_BEND, _LENGTH = 0.025, 0.5
#: In sizes: how much a wall usually thickens, and how far along the edge a marker's neighbours reach.
_THICKENING, _NEIGHBOURHOOD = 0.03, 0.1
_COUNT = {2: 80, 3: 400}


def at(array: Array, grid: Grid, points: Floats) -> Floats:
    """The values at ``points[..., axis]``."""
    return warped(array, np.moveaxis(grid.to_index(points), -1, 0))


def slopes_at(field: Floats, grid: Grid, points: Floats) -> Floats:
    """Unit vectors up ``field``, by differences over three voxels."""
    steps = 1.5 * grid.spacing.min() * np.eye(grid.ndim)
    ahead, behind = at(field, grid, np.stack([points[:, None] + steps, points[:, None] - steps]))
    return np.asarray((ahead - behind) / (np.linalg.norm(ahead - behind, axis=1, keepdims=True) + 1e-9))


def covariance(first: Floats, second: Floats, ndim: int, bend: float) -> Floats:
    """Of displacements: any shift, most affine maps, and a little bending (Matern 3/2).

    Points are about their centre, in units of the outline's size. Further columns only add distance.
    """
    apart = cdist(first, second) * (np.sqrt(3) / _LENGTH)
    return np.asarray(1 + 0.1 * first[:, :ndim] @ second[:, :ndim].T + bend**2 * (1 + apart) * np.exp(-apart))


@dataclass(frozen=True, eq=False)
class Markers:
    """Evenly spread on the edge of one outline, as it was drawn."""

    points: Floats
    normals: Floats
    #: Between the markers' displacements along any axis, in mm^2.
    covariance: Floats
    #: Rows that average a marker with its neighbours along the edge.
    neighbours: Floats

    @classmethod
    def on(cls, outline: Outline) -> Markers:
        grid, size = outline.grid, outline.size
        inside = outline.field <= outline.field.min().clip(0)
        edge = np.argwhere(inside & ~ndimage.binary_erosion(inside))
        points = grid.to_world(edge[:, ::-1])
        smooth = gaussian(outline.field, 1.0)
        points -= slopes_at(smooth, grid, points) * at(outline.field, grid, points)[:, None]
        chosen = _spread(points, _COUNT[grid.ndim])
        points = points[chosen]
        normals = slopes_at(smooth, grid, points)
        # The two faces of a wall are near each other, yet move apart as it thickens.
        places = np.hstack([(points - outline.centre) / size, 0.3 * normals])
        pieces = ndimage.label(inside, np.ones((3,) * grid.ndim))[0][*edge[chosen].T]
        joint = covariance(places, places, grid.ndim, _BEND)
        joint += (4 * _BEND) ** 2 * (pieces[:, None] == pieces)
        joint += _THICKENING**2 * normals @ normals.T
        near = np.exp(-0.5 * cdist(points, points, "sqeuclidean") / (_NEIGHBOURHOOD * size) ** 2)
        near *= (normals @ normals.T).clip(1e-6)
        return cls(points, normals, size**2 * joint, near / near.sum(axis=1, keepdims=True))

    def normals_at(self, points: Floats, before: Floats) -> Floats:
        """The way in which neighbouring markers spread least, on the side of the normals ``before``."""
        offsets = points - self.points.mean(axis=0)
        means, ndim = self.neighbours @ offsets, points.shape[1]
        spreads = (self.neighbours @ _outer(offsets).reshape(len(points), -1)).reshape(-1, ndim, ndim)
        spreads -= _outer(means) + 1e-4 * self.covariance[0, 0] * _outer(before)
        normals = np.linalg.eigh(spreads)[1][..., 0]
        return np.asarray(normals * np.where((normals * before).sum(axis=1) < 0, -1, 1)[:, None])

    def agreed(self, points: Floats, variances: Floats, normals: Floats) -> Floats:
        """Where the markers are, given where each was tracked to and how surely. Strays count less."""
        noise = variances
        for _ in range(2):
            weights = np.linalg.solve(self.covariance + np.diag(noise), points - self.points)
            fitted = self.points + self.covariance @ weights
            errors = np.square(((fitted - points) * normals).sum(axis=1))
            noise = variances * (1 + errors / (4 * np.median(errors) + 1e-12))
        return np.asarray(fitted)


def _outer(rows: Floats) -> Floats:
    return rows[:, :, None] * rows[:, None]


def _spread(points: Floats, count: int) -> list[int]:
    """Each next point is the farthest from those before."""
    chosen, gaps = [], np.square(points - points.mean(axis=0)).sum(axis=1)
    for number in range(min(count, len(points))):
        chosen.append(int(gaps.argmax()))
        apart = np.square(points - points[chosen[-1]]).sum(axis=1)
        gaps = np.minimum(gaps, apart) if number else apart
    return chosen
