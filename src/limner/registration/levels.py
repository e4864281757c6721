"""Two images on one grid, ready to be compared, for one level of a registration."""

from dataclasses import dataclass, replace

import numpy as np

from limner.core.arrays import Bools, Floats
from limner.core.grid import Grid
from limner.core.image import Image
from limner.core.threads import in_chunks
from limner.numerics.filters import gaussian
from limner.numerics.resampling import coarsened, resampled, upright
from limner.numerics.sampling import as_volume
from limner.numerics.warping import warped
from limner.registration.features import described, mismatch
from limner.registration.transforms import Transform, through


class Pyramid:
    """An image at whatever resolution is asked for, each made once."""

    def __init__(self, image: Image) -> None:
        self.grid = image.grid
        self._images, self._described = {image.grid.shape: image}, dict[bytes, Floats]()

    def at(self, side: float) -> Image:
        grid = coarsened(self.grid, 0.75 * side)
        if grid.shape not in self._images:
            finer = [
                one for one in list(self._images.values()) if (one.grid.spacing < 0.51 * grid.spacing).all()
            ]
            source = min(finer, key=lambda one: one.array.size, default=self._images[self.grid.shape])
            self._images.setdefault(grid.shape, Image(resampled(source.array, source.grid, grid), grid))
        return self._images[grid.shape]

    def described_on(self, grid: Grid) -> Floats:
        key = grid.affine.tobytes() + bytes(str(grid.shape), "ascii")
        if key not in self._described:
            source = self.at(float(grid.spacing.min()))
            self._described[key] = described(resampled(source.array, source.grid, grid))
        return self._described[key]


def level_grid(region: Grid, side: float) -> Grid:
    """Cubes of ``side`` mm, along the patient's axes, over ``region``."""
    corners = region.corners()
    return upright(corners, side, np.where(np.ptp(corners, axis=0) < side, side / 2, 0))


@dataclass(frozen=True, eq=False)
class Level:
    grid: Grid
    fixed: Floats
    moving: Floats
    #: 1 where both images reach.
    weights: Floats

    @classmethod
    def of(cls, fixed: Pyramid, moving: Pyramid, transform: Transform, grid: Grid) -> Level:
        source = moving.at(float(grid.spacing.min()))
        indices = through(source.grid.inverse, transform.places(grid))
        reached = _within(indices, source.grid)
        reached &= _within(
            through(fixed.grid.inverse @ grid.affine, np.indices(grid.shape, np.float32)[::-1]), fixed.grid
        )
        return cls(
            grid, fixed.described_on(grid), described(warped(source.array, indices)), as_volume(reached)
        )

    def mismatch(self, shifts: Floats, every: int = 1, turn: int = 0) -> tuple[float, Floats]:
        """The summed cost with ``shifts[xyz, z, y, x]``, in voxels; and its gradient."""
        slopes, (depth, height, width) = np.zeros_like(shifts), self.weights.shape
        costs = in_chunks(
            lambda first, last: mismatch(
                self.fixed, self.moving, self.weights, shifts, slopes, first, last, every, turn
            ),
            depth * height,
            16384 * every // width + 1,
        )
        return sum(costs), slopes

    def blurred(self) -> Level:
        """Interpolation smooths noise, and so would draw a fit to shifts of half a voxel, but for this."""
        fixed, moving = (
            np.stack([gaussian(channel, 1.2) for channel in np.moveaxis(each, -1, 0)], axis=-1)
            for each in (self.fixed, self.moving)
        )
        return replace(self, fixed=fixed, moving=moving)

    def mean_mismatch(self) -> float:
        return self.mismatch(np.zeros((3, *self.weights.shape), np.float32))[0] / max(
            float(self.weights.sum()), 1
        )


def _within(indices: Floats, grid: Grid) -> Bools:
    inside = [(row > -0.75) & (row < n - 0.25) for row, n in zip(indices, grid.size, strict=True)]
    return np.asarray(np.all(inside, axis=0))
