"""Triangle meshes."""

from dataclasses import dataclass

import numpy as np

from limner.core.arrays import Floats, Ints
from limner.core.errors import InputError
from limner.core.grid import Grid


@dataclass(frozen=True, eq=False)
class Surface:
    """``vertices`` in LPS mm, and ``triangles`` of their numbers that run anticlockwise seen from outside."""

    vertices: Floats
    triangles: Ints
    #: The label of each vertex, where the surface is of several.
    labels: Ints | None = None

    def __post_init__(self) -> None:
        whole = self.triangles.min(initial=0) >= 0 and self.triangles.max(initial=-1) < len(self.vertices)
        if not (whole and np.isfinite(self.vertices).all()):
            raise InputError("a triangle's corner is missing or not a number: export the surface again")

    def parts(self) -> dict[int, Ints]:
        """The triangles of each label."""
        if self.labels is None:
            return {1: self.triangles}
        owners = self.labels[self.triangles[:, 0]]
        return {int(value): self.triangles[owners == value] for value in np.unique(owners)}

    def is_closed(self) -> bool:
        """Whether each edge is run along as often one way as the other, wherever its ends are stored."""
        places = np.unique(self.vertices, axis=0, return_inverse=True)[1].ravel()[self.triangles]
        start, end, count = places.ravel(), np.roll(places, 1, axis=1).ravel(), len(self.vertices)
        return np.array_equal(np.sort(start * count + end), np.sort(end * count + start))

    def extent(self) -> Grid:
        """The grid whose eight voxels are the corners of the surface's box."""
        return Grid.regular((2, 2, 2), np.ptp(self.vertices, axis=0) + 1e-6, self.vertices.min(axis=0))
