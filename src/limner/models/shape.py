"""What ``train shape`` learns."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.sparse import csr_array

from limner.core.arrays import Floats, Ints
from limner.core.grid import Grid
from limner.core.image import Labels, label_type
from limner.models.cascade import Cascade
from limner.models.point_model import BOUND, PointModel
from limner.models.profiles import Profiles
from limner.numerics.meshes import averaging, enclosed, normals
from limner.registration.points import procrustes


@dataclass(frozen=True, eq=False)
class Surfaces:
    """How a shape's points are joined: a closed surface for each label."""

    cells: Ints
    #: Each point's label.
    owners: Ints

    def __post_init__(self) -> None:
        if self.cells.dtype.kind != "i" or not 0 <= self.cells.min() <= self.cells.max() < len(self.owners):
            raise ValueError("a surface names points that it does not have")

    @property
    def values(self) -> list[int]:
        return [int(value) for value in np.unique(self.owners)]

    @cached_property
    def averaging(self) -> csr_array:
        return averaging(self.cells, len(self.owners))

    def normals(self, points: Floats) -> Floats:
        return normals(points, self.cells)

    def cells_of(self, value: int) -> Ints:
        return np.asarray(self.cells[self.owners[self.cells[:, 0]] == value])

    def labels(self, points: Floats, grid: Grid) -> Labels:
        """Where surfaces overlap, the smaller one holds the voxel."""
        array = np.zeros(grid.shape, label_type(min(0, *self.values), max(self.values)))
        window = grid.window(points, 0)
        masks = {value: enclosed(points, self.cells_of(value), grid.cropped(window)) for value in self.values}
        for value in sorted(masks, key=lambda value: -np.count_nonzero(masks[value])):
            array[window][masks[value]] = value
        return Labels(array, grid)


@dataclass(frozen=True, eq=False)
class ShapeModel:
    """The shape and appearance of one or more labels, for `segment` and as a prior for `contour`."""

    points: PointModel
    surfaces: Surfaces
    #: The side of a cube, or a square, as large as all labels typically are.
    size: float
    #: Coarse to fine.
    profiles: list[Profiles]
    #: For each label, in rising order, one or more whose opinions are pooled.
    cascades: list[list[Cascade]]

    def toward(
        self, points: Floats, directions: Floats, moves: Floats, weights: Floats, stiffness: float
    ) -> Floats:
        """The allowed shape that best moves each point so far along its direction, and freely across it.

        ``stiffness`` is the variance, in mm^2, that a move of weight 1 is trusted to.
        """
        ndim, space = self.points.ndim, self.points.space
        pose = procrustes(self.points.mean, points + (weights * moves)[:, None] * directions)
        linear = pose.matrix[:-1, :-1]
        mean, turned = pose(self.points.mean), directions @ linear
        modes = space.modes.reshape(len(space.modes), -1, ndim) * np.sqrt(space.variances)[:, None, None]
        arms = mean - mean.mean(axis=0)
        # The pose may change with the shape, or the two would take turns for many rounds.
        pairs = [(a, b) for a in range(ndim) for b in range(a)]
        turns = np.zeros((len(pairs), ndim, ndim))
        for turn, (a, b) in zip(turns, pairs, strict=True):
            turn[a, b], turn[b, a] = 0.15, -0.15
        motions = np.concatenate(
            [
                np.broadcast_to(self.size * np.eye(ndim)[:, None], (ndim, *arms.shape)),
                arms @ turns,
                0.2 * arms[None],
            ]
        )
        design = np.vstack(
            [np.einsum("mpa,pa->mp", modes, turned), np.einsum("mpa,pa->mp", motions, directions)]
        )
        wanted = moves + ((points - mean) * directions).sum(axis=1)
        weighted = design * (weights / stiffness)
        found = np.linalg.solve(weighted @ design.T + np.eye(len(design)), weighted @ wanted)
        shape = np.tensordot(found[: len(modes)].clip(-BOUND, BOUND), modes, 1) @ linear.T
        return np.asarray(mean + shape + np.tensordot(found[len(modes) :], motions, 1))
