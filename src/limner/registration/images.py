"""Register two images: a search for the shift, then linear and dense stages from coarse to fine."""

from dataclasses import dataclass
from typing import Literal, get_args

import numpy as np
from numpy.typing import ArrayLike

from limner.core.errors import InputError
from limner.core.grid import Grid
from limner.core.image import Image
from limner.core.interop import ImageLike, as_image
from limner.core.threads import serial_algebra
from limner.numerics.channels import grey_values
from limner.registration.deformable import deformed, unfolded
from limner.registration.features import equalised
from limner.registration.levels import Level, Pyramid, level_grid
from limner.registration.linear import improved
from limner.registration.placing import overlaid
from limner.registration.points import align_points
from limner.registration.search import searched
from limner.registration.transforms import Affine, Field, Transform

ImageKind = Literal["rigid", "similarity", "affine", "thin-plate", "gaussian", "dense"]

#: The voxels in a volume for the linear stage, for the search, and for the first and last dense levels.
_LINEAR, _SEARCHED, _COARSEST, _FINEST = 20_000, 55_000, 160_000, 1_000_000
_STEPS = 24


@dataclass(frozen=True, eq=False)
class Alignment:
    """A registration under way: a point is moved by the field, and then by the affine."""

    field: Field
    affine: Affine

    @property
    def transform(self) -> Transform:
        return unfolded(self.field).then(self.affine)


def align_images(
    fixed: ImageLike, moving: ImageLike, kind: ImageKind = "dense", *, spacing: ArrayLike | None = None
) -> Transform:
    """The transform that takes each point of ``fixed`` to the same anatomy in ``moving``.

    The two may differ in grid, position and intensity scale. They must be turned alike within about
    20 degrees. A ``dense`` transform never folds.

    Args:
        spacing: The voxel size of NumPy arrays, x first.
    """
    if kind not in get_args(ImageKind):
        raise InputError(f"there is no kind {kind!r}: choose from {', '.join(get_args(ImageKind))}")
    target, source = (pyramid(as_image(image, spacing)) for image in (fixed, moving))
    grid = target.grid
    with serial_algebra():
        if kind in ("rigid", "similarity", "affine"):
            affine = _linearly(target, source, kind)
            for voxels in (_LINEAR, _LINEAR, _COARSEST, _COARSEST):
                affine = improved(target, source, affine, level_grid(grid, side_for(grid, voxels)), kind, 0)
            return affine
        dense = finely(target, source, roughly(target, source), grid).transform
    if kind == "dense":
        return dense
    knots = level_grid(grid, side_for(grid, 1000))
    points = knots.to_world(np.argwhere(np.ones(knots.shape))[:, ::-1])
    return align_points(points, dense(points), kind)


def pyramid(image: Image) -> Pyramid:
    values = grey_values(image)
    if min(image.grid.shape) < 2 or values.min() == values.max():
        raise InputError("an image that is blank, or one voxel thin, cannot be registered")
    return Pyramid(Image(equalised(values), image.grid))


def side_for(region: Grid, voxels: float, finest: float = 1.0) -> float:
    """The side of which so many ``voxels`` fill a volume. A picture gets about twice as many across.

    It is at least ``finest`` times the region's own voxel.
    """
    across = voxels ** (1 / 3 if region.ndim == 3 else 0.4)
    extent = float(np.prod(region.spacing * region.size) ** (1 / region.ndim))
    return float(max(extent / across, finest * region.typical_side))


def roughly(fixed: Pyramid, moving: Pyramid) -> Alignment:
    """All of the two images, coarsely."""
    affine, grid = _linearly(fixed, moving, "affine"), fixed.grid
    side = side_for(grid, _SEARCHED)
    if side > 2 * grid.typical_side:
        return Alignment(searched(Level.of(fixed, moving, affine, level_grid(grid, side))), affine)
    return Alignment(
        deformed(fixed, moving, affine, None, level_grid(grid, 2 * grid.typical_side), _STEPS), affine
    )


def finely(fixed: Pyramid, moving: Pyramid, start: Alignment, region: Grid) -> Alignment:
    coarsest, finest, field = side_for(region, _COARSEST, 1.5), side_for(region, _FINEST), start.field
    if (side := side_for(region, _SEARCHED)) > 2 * region.typical_side:
        grid = level_grid(region, side)
        field = searched(Level.of(fixed, moving, field.then(start.affine), grid)).then(field).on(grid)
    for side in np.geomspace(coarsest, finest, 1 + round(np.log(coarsest / finest) / np.log(1.5))):
        field = deformed(fixed, moving, start.affine, field, level_grid(region, float(side)), _STEPS)
    return Alignment(field, start.affine)


def _linearly(fixed: Pyramid, moving: Pyramid, kind: str) -> Affine:
    if fixed.grid.ndim != moving.grid.ndim:
        raise InputError(f"one image is {fixed.grid.ndim}D and the other {moving.grid.ndim}D")
    side = side_for(fixed.grid, _LINEAR, 2.5)
    affine = overlaid(fixed, moving, 1.2 * side)
    for times in (1.2, 0.8) if fixed.grid.ndim == 3 else (2, 1.2, 0.8):
        affine = improved(fixed, moving, affine, level_grid(fixed.grid, times * side), kind, 0.05)
    return affine
