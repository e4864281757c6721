"""What ``train slices`` learns."""

from dataclasses import dataclass

import numpy as np
from scipy.special import expit

from limner.core.arrays import Floats
from limner.core.image import Image
from limner.models.cascade import Cascade
from limner.models.segmentation import wrong_model
from limner.models.stack import SHAPE, Pose, Stack
from limner.numerics.autoregression import Autoregression
from limner.numerics.pca import PCA
from limner.numerics.sampling import Lattice, as_volume, sample


@dataclass(frozen=True, eq=False)
class ShapeSpaces:
    """The thesis's rivals to the sparse model, in the reference space of an organ's `Stack`."""

    #: Of 3D distance maps, with the training shapes' coefficients.
    volumes: PCA
    examples: Floats
    #: Of slices' distance maps; and how their coefficients follow each other, up the stack and down.
    slices: PCA
    upward: Autoregression
    downward: Autoregression


@dataclass(frozen=True, eq=False)
class Organ:
    label: int
    #: The cube root of its typical volume, in mm.
    size: float
    #: The patient's axis along which the training scans were sliced.
    axis: int
    #: One for each of the patient's axes.
    stacks: list[Stack]
    cascade: Cascade
    #: For each bin of a `histogram`, the log of how much likelier such a voxel is outside than inside.
    histogram_cost: Floats
    spaces: ShapeSpaces
    #: How well the training shapes typically overlap the mean one.
    usual_overlap: float

    @property
    def stack(self) -> Stack:
        return self.stacks[self.axis]

    def mean_shape(self) -> Image:
        """Its distance map, in widths, at its typical size about the origin."""
        mean, (length, width) = self.spaces.volumes.mean.reshape(SHAPE), np.exp(self.stack.log_sizes[0])
        # Thin organs overlap so little that their mean has a smaller inside than any of them, or none.
        grid = Pose(self.axis, np.zeros(3), length, width).grid(self.stack.reach)
        return Image(mean - np.quantile(mean, min(self.size**3 / (mean.size * grid.voxel_volume), 0.9)), grid)

    def likeness(self, estimate: Image) -> float:
        """How well log odds overlap the mean shape, at their centre and a likely size. Usually about 1."""
        inside, mean = estimate.array > 0, self.mean_shape()
        if not inside.any():
            return 0.0
        grid, chance = estimate.grid, expit(estimate.array) * inside
        points, volume = (
            mean.grid.to_world(np.argwhere(mean.array < 0)[:, ::-1]),
            chance.sum() * grid.voxel_volume,
        )
        leeway = np.exp(max(0.5, 1.5 * np.hypot(*self.stack.log_sizes[1] * [1, 2])))
        each = np.clip(volume, self.size**3 / leeway, self.size**3 * leeway) / len(points)
        points = (points - points.mean(axis=0)) * (each / mean.grid.voxel_volume) ** (1 / 3)
        points += grid.to_world(np.argwhere(inside).mean(axis=0)[::-1])
        shared = sample(as_volume(chance), Lattice.of(grid), points[grid.contains(points)]).sum()
        return float(2 * shared * each / (len(points) * each + volume) / self.usual_overlap)


@dataclass(frozen=True, eq=False)
class SliceModel:
    """Organs' anatomy and appearance, for `fill`, `suggest` and `segment`."""

    organs: list[Organ]


def check_model(model: object) -> SliceModel:
    if not isinstance(model, SliceModel):
        raise wrong_model(model, "slices")
    return model
