"""How far a posed tree lies from the vessels of each view (Florin, 2007, equation 4.18).

A pose is a rotation vector about the tree's centroid, then a shift in mm.
"""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.spatial import KDTree
from scipy.spatial.transform import Rotation

from limner.core.arrays import Bools, Floats, Ints
from limner.core.jit import kernel
from limner.core.projection import Projection
from limner.core.tree import VesselTree
from limner.methods.xray.ridges import Ridges
from limner.numerics.curves import resample, smooth, tangents
from limner.numerics.distance import distance_to
from limner.numerics.vectors import Vector, along, cross, dot, load, scaled

_DIRECTIONS = 8
#: In mm at the tree: a distance map's pixel, and what a radian between two directions counts as.
_PIXEL, _TURN = 0.7, 4.0


@dataclass(frozen=True, eq=False)
class Wire:
    """Evenly spaced points of a tree, about its centroid."""

    centre: Floats
    points: Floats
    tangents: Floats
    radii: Floats
    #: The branch that each is on, and the root that this hangs from.
    branches: Ints
    roots: Ints
    length: float

    @classmethod
    def of(cls, tree: VesselTree, count: int) -> Wire:
        parents, rows = {branch.id: branch.parent for branch in tree}, []
        for branch in tree:
            line, root = (
                resample(np.column_stack([branch.points, branch.radii]), tree.length / count / 4),
                branch.id,
            )
            for _ in tree:
                root = parents[root] if parents[root] in parents else root
            rows.append(
                np.column_stack(
                    [line, tangents(smooth(line[:, :3], 1.0)), np.tile((branch.id, root), (len(line), 1))]
                )
            )
        every = np.vstack(rows)
        centre, some = (np.mean(every[:, :3], axis=0), every[2::4])
        ways, numbers = np.ascontiguousarray(some[:, 4:7]), some[:, 7:].astype(int)
        return cls(centre, some[:, :3] - centre, ways, some[:, 3], numbers[:, 0], numbers[:, 1], tree.length)

    def parts(self) -> list[Wire]:
        """What a view may show of the tree: all of it or one root's share, each less any one long branch."""
        wholes = [np.ones(len(self.points), bool), *(self.roots == root for root in np.unique(self.roots))]
        wholes = [whole for n, whole in enumerate(wholes) if whole.mean() > 0.25 and not (n and whole.all())]
        numbers, counts = np.unique(self.branches, return_counts=True)
        lacking = [
            w & (self.branches != n)
            for n in numbers[np.argsort(-counts, kind="stable")]
            for w in wholes
            if (w & (self.branches == n) & (self.roots != n)).any()
        ]
        masks = [*wholes, *wholes, *lacking[:10]]
        return [
            replace(self, points=self.points[m], tangents=self.tangents[m]) for m in masks if m.sum() > 10
        ] or [self]

    @cached_property
    def reach(self) -> float:
        return float(np.sqrt(np.square(self.points).sum(axis=1).mean()))

    def posed(self, pose: Floats) -> tuple[Floats, Floats]:
        """The points and their tangents."""
        turn = Rotation.from_rotvec(pose[:3]).as_matrix()
        return self.points @ turn.T + self.centre + pose[3:], self.tangents @ turn.T

    def matrix(self, pose: Floats) -> Floats:
        matrix = np.eye(4)
        matrix[:3, :3] = Rotation.from_rotvec(pose[:3]).as_matrix()
        matrix[:3, 3] = self.centre + pose[3:] - matrix[:3, :3] @ self.centre
        return matrix


@dataclass(frozen=True, eq=False)
class View:
    projection: Projection
    shape: tuple[int, ...]
    frame: int
    ridges: Ridges
    #: Pixels for each mm at the tree.
    magnification: float
    #: In mm: a point this near a vessel that runs its way is matched.
    tolerance: float

    @cached_property
    def maps(self) -> Floats:
        """``[direction, row, column]``: the distance, in mm, to a vessel that runs about that way."""
        side, normals = _PIXEL * self.magnification, self.ridges.normals
        shape = tuple(int(n / side) + 2 for n in self.shape)
        columns, rows = np.rint(self.ridges.points / side).astype(int).clip(0, np.array(shape[::-1]) - 1).T
        ways = np.arctan2(normals[:, 0], -normals[:, 1]) / np.pi * _DIRECTIONS
        marks = np.zeros((_DIRECTIONS, *shape), bool)
        for slack in (-0.3, 0.3):
            marks[np.floor(ways + slack).astype(int) % _DIRECTIONS, rows, columns] = True
        maps = np.array([distance_to(mark, _PIXEL) for mark in marks]).clip(0, 1e3)
        for _ in range(_DIRECTIONS // 2):
            beside = np.minimum(np.roll(maps, 1, axis=0), np.roll(maps, -1, axis=0))
            np.minimum(maps, beside + np.float32(1.5 * _TURN * np.pi / _DIRECTIONS), out=maps)
        return maps

    @cached_property
    def _finder(self) -> KDTree:
        return KDTree(self._places(self.ridges.points, self.ridges.normals))

    def _places(self, pixels: Floats, normals: Floats) -> Floats:
        x, y = normals.T
        return np.column_stack([pixels / self.magnification, _TURN / 2 * (x * x - y * y), _TURN * x * y])

    def nearest(self, points: Floats, ways: Floats) -> tuple[Floats, Ints]:
        """For points with tangents: how far, in mm, the likest ridge point is, and which that is."""
        flat = np.einsum("pij,pj->pi", self.projection.slopes(points), ways)
        normals = flat[:, ::-1] * (1, -1) / (np.linalg.norm(flat, axis=1, keepdims=True) + 1e-12)
        distances, found = self._finder.query(self._places(self.projection(points), normals))
        return distances, found

    def matched(self, points: Floats, ways: Floats) -> Bools:
        return self.nearest(points, ways)[0] < self.tolerance

    def covered(self, points: Floats) -> float:
        """The share of the view's vessels, by their strength, that ``points`` lie on."""
        apart = KDTree(self.projection(points)).query(self.ridges.points)[0] / self.magnification
        return float(self.ridges.shares @ (1 / (1 + (apart / (1.5 * self.tolerance)) ** 4)))

    def shows(self, points: Floats) -> Bools:
        pixels = self.projection(points)
        return np.asarray(((pixels >= 0) & (pixels <= np.array(self.shape[::-1]) - 1)).all(axis=1))

    def costs(self, wire: Wire, poses: Floats, limit: float) -> Floats:
        """For each pose, the mean distance as a share of ``limit``, and no point's more than 1."""
        matrix = self.projection.matrix / np.array([_PIXEL * self.magnification] * 2 + [1])[:, None]
        matrix[:, 3] += matrix[:, :3] @ wire.centre
        costs = np.empty(len(poses))
        _costs(self.maps, matrix, wire.points, wire.tangents, np.ascontiguousarray(poses), limit, costs)
        return costs


@kernel
def _turned_back(row: Vector, axis: Vector, cosine: float, sine: float) -> Vector:
    """By Rodrigues's formula. A projection's row, turned back, acts on the points as they are."""
    return along(along(scaled(row, cosine), cross(axis, row), -sine), axis, (1 - cosine) * dot(axis, row))


@kernel
def _costs(
    maps: Floats, matrix: Floats, points: Floats, ways: Floats, poses: Floats, limit: float, costs: Floats
) -> None:
    for n in range(len(poses)):
        turn, shift = load(poses[n], 0), load(poses[n], 3)
        angle = math.sqrt(dot(turn, turn)) + 1e-12
        axis, cosine, sine = scaled(turn, 1 / angle), math.cos(angle), math.sin(angle)
        a, b, c = load(matrix[0], 0), load(matrix[1], 0), load(matrix[2], 0)
        a0, b0, c0 = matrix[0, 3] + dot(a, shift), matrix[1, 3] + dot(b, shift), matrix[2, 3] + dot(c, shift)
        a, b, c = (
            _turned_back(a, axis, cosine, sine),
            _turned_back(b, axis, cosine, sine),
            _turned_back(c, axis, cosine, sine),
        )
        total = 0.0
        for k in range(len(points)):
            point, way = load(points[k], 0), load(ways[k], 0)
            nearness = 1 / (dot(c, point) + c0)
            x, y = (dot(a, point) + a0) * nearness, (dot(b, point) + b0) * nearness
            if not (0 <= x < maps.shape[2] - 1 and 0 <= y < maps.shape[1] - 1):
                total += 0.8 * limit  # unseen, which is not as bad as seen to be absent
                continue
            dx, dy = dot(a, way) - x * dot(c, way), dot(b, way) - y * dot(c, way)
            # The doubled angle's octant is the direction's number, without an arctangent.
            u, v = dx * dx - dy * dy, 2 * dx * dy
            octant = (abs(v) > abs(u)) ^ (u < 0) ^ (v < 0)
            direction = 4 * (v < 0) + 2 * ((u < 0) ^ (v < 0)) + octant
            total += min(maps[direction, int(y + 0.5), int(x + 0.5)], limit)
        costs[n] = total / (limit * len(points))
