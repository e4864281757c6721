"""One label on one frame, as a distance map on a small upright grid of its own."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from limner.core.arrays import Array, Bools, Floats
from limner.core.grid import Grid
from limner.core.image import Labels
from limner.numerics.distance import signed_distance
from limner.numerics.resampling import resampled

#: Voxels along the side of a square, or a cube, as large as the target. More cost time and gain little.
DETAIL = {2: 72, 3: 32}


def voxel_sides(frame: Grid, size: float) -> Floats:
    """The voxel, along the patient's axes, at which to follow a target of ``size`` mm."""
    own = np.abs(frame.axes).max(axis=1)
    wanted = size / DETAIL[frame.ndim]
    return np.where(wanted < 1.2 * own, own, wanted)


def window_on(points: Floats, sides: Floats, margin: float) -> Grid:
    """An upright grid around ``points``. Grids with the same ``sides`` share their voxels' centres."""
    low = np.floor((points.min(axis=0) - margin) / sides + 1e-6)
    high = np.ceil((points.max(axis=0) + margin) / sides - 1e-6)
    return Grid.regular(tuple((high - low + 1)[::-1]), sides, low * sides)


@dataclass(frozen=True, eq=False)
class Outline:
    #: In mm, negative inside. It is a true distance only near its zero.
    field: Floats
    grid: Grid

    @classmethod
    def of_mask(cls, mask: Bools, grid: Grid) -> Outline:
        """Of a mask that is not empty. Its edge along the border of the grid is an edge too."""
        labels = Labels(mask, grid)
        size, bounds = labels.size(), labels.bounds()
        margins = (0.25 * size / grid.spacing[::-1]).astype(int) + 2
        padded = np.pad(mask[bounds], [(n, n) for n in margins])
        around = grid.cropped(
            tuple(slice(b.start - n, b.stop + n) for b, n in zip(bounds, margins, strict=True))
        )
        own = cls(signed_distance(padded, grid.spacing), around)
        window = window_on(around.corners(), voxel_sides(grid, size), 0.0)
        small = cls(own.on(window), window)
        if small.size > 0.9 * size:
            return small
        window = window_on(around.corners(), voxel_sides(grid, 0), 0.0)  # it is too thin to be coarsened
        return cls(own.on(window), window)

    def on(self, grid: Grid) -> Floats:
        return resampled(self.field, self.grid, grid)

    def posed(self, centre: Floats, size: float) -> Outline:
        scale = size / (self.size or size or 1)
        origin = centre + scale * (self.grid.origin - self.centre)
        return Outline(
            np.float32(scale) * self.field, Grid.regular(self.grid.shape, scale * self.grid.spacing, origin)
        )

    def blended(self, other: Outline, share: float) -> Outline:
        """That ``share`` of the way to ``other``. Both slide to a common centre first."""
        if not (self.size and other.size):
            return self if self.size else other
        centre = self.centre + share * (other.centre - self.centre)
        first, second = self.posed(centre, self.size), other.posed(centre, other.size)
        window = window_on(
            np.vstack([first.box, second.box]),
            self.grid.spacing,
            0.1 * self.size + 2 * self.grid.spacing.min(),
        )
        return Outline(
            np.float32(1 - share) * first.on(window) + np.float32(share) * second.on(window), window
        )

    @cached_property
    def _profiles(self) -> list[Array]:
        """The volume inside on each plane across x, y and z, counted in parts of voxels."""
        cover = (0.5 - self.field / np.float32(self.grid.spacing.min())).clip(0, 1)
        axes = range(self.grid.ndim)
        return [cover.sum(tuple(a for a in axes if a != axis)).astype(np.float64) for axis in axes][::-1]

    @cached_property
    def size(self) -> float:
        """The side of a square, or a cube, as large."""
        return float((self._profiles[0].sum() * self.grid.spacing.prod()) ** (1 / self.grid.ndim))

    @cached_property
    def plumpness(self) -> float:
        """The radius of the largest ball inside, over the size."""
        return float(-self.field.min() / self.size)

    @cached_property
    def centre(self) -> Floats:
        means = [
            row @ np.arange(len(row)) / row.sum() if row.any() else len(row) / 2 for row in self._profiles
        ]
        return self.grid.to_world(means)

    @cached_property
    def box(self) -> Floats:
        """The lowest and the highest corner of what is inside."""
        if not self.size:
            return np.array([self.centre] * 2)
        return self.grid.to_world(np.transpose([np.flatnonzero(row)[[0, -1]] for row in self._profiles]))
