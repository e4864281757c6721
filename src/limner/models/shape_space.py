"""Shapes as a pose and the principal components of their distance maps (Florin, 2007, section 3.2.2).

A pose is a centre and the logarithm of a size. A map is the outline's distances with the pose taken
out, in units of its size.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from limner.core.arrays import Floats
from limner.core.grid import Grid
from limner.models.outline import Outline
from limner.numerics.pca import PCA

#: Distances beyond this share of the size say nothing more about a shape.
FAR = 0.25
MOST_MODES = 16
_SAMPLES = {2: 3000, 3: 16000}


@dataclass(frozen=True, eq=False)
class ShapeSpace:
    #: How far a map reaches from the centre along each axis, and its voxel's side; both in sizes.
    reach: Floats
    side: float
    basis: PCA

    @classmethod
    def of(cls, outlines: list[Outline], *, most: int = MOST_MODES, detail: float = 1.0) -> ShapeSpace:
        reach = 1.15 * np.max([np.abs(one.box - one.centre).max(axis=0) / one.size for one in outlines], 0)
        reach = np.maximum(reach, 0.55 * reach.max()) + FAR  # what is slim now may spread its limbs
        side = float((np.prod(2 * reach) / _SAMPLES[len(reach)]) ** (1 / len(reach))) / detail
        empty = cls(reach, side, PCA(np.zeros(0), np.zeros((0, 0)), np.zeros(0), 0.0))
        return replace(empty, basis=PCA.fit(np.array([empty.map(one) for one in outlines]), most=most))

    @cached_property
    def shape(self) -> tuple[int, ...]:
        return tuple(2 * round(extent / self.side) + 1 for extent in self.reach[::-1].tolist())

    def grid(self, pose: Floats) -> Grid:
        """Where a map lies under ``pose``."""
        side = self.side * np.exp(pose[-1])
        return Grid.regular(self.shape, side, pose[:-1] - side * (np.array(self.shape[::-1]) - 1) / 2)

    def map(self, outline: Outline) -> Floats:
        return (outline.on(self.grid(pose_of(outline))).ravel() / np.float32(outline.size)).clip(-FAR, FAR)

    def outline(self, pose: Floats, distances: Floats) -> Outline:
        field = (distances * np.exp(pose[-1])).astype(np.float32).reshape(self.shape)
        return Outline(field, self.grid(pose))

    def pose_metric(self) -> Floats:
        """How much a map changes when the shape moves by its size along each axis, and grows e times.

        Poses scaled by this, beside the modes' coefficients, are as far apart as their distance maps.
        """
        mean = self.basis.mean.reshape(self.shape)
        slopes = np.array(np.gradient(mean, self.side)[::-1])
        places = (np.indices(self.shape).T - (np.array(self.shape) - 1) / 2).T[::-1] * self.side
        changes = np.array([*slopes, (slopes * places).sum(axis=0)]).reshape(len(slopes) + 1, -1)
        return np.asarray(np.linalg.norm(changes, axis=1) + 1e-6)


def pose_of(outline: Outline) -> Floats:
    return np.append(outline.centre, np.log(outline.size))
