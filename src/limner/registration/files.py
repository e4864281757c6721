"""Save and open transforms in ITK's formats."""

from functools import reduce

import numpy as np

from limner.core.errors import InputError
from limner.core.grid import Grid
from limner.core.image import Image
from limner.io.files import PathName
from limner.io.transforms import Step, read_steps, write_steps
from limner.registration.transforms import Affine, Chain, Field, Transform


def write_transform(
    path: PathName, transform: Transform, *, grid: Grid | None = None, force: bool = False
) -> None:
    """Save for ITK, ANTs or 3D Slicer: as ``.tfm``, ``.txt`` or ``.mat`` if affine, and always as ``.h5``.

    Radial and inverted transforms have no form there: give the fixed ``grid`` to sample them on.
    """
    write_steps(path, _steps(transform.on(grid) if grid else transform), force=force)


def read_transform(path: PathName) -> Transform:
    """Open an ITK file of linear transforms and displacement fields."""
    parts: list[Transform] = [
        Field(np.moveaxis(step.array, -1, 0).astype(np.float32, "C"), step.grid)
        if isinstance(step, Image)
        else Affine(step)
        for step in read_steps(path)
    ]
    if not parts:
        raise InputError(f"{path}: it holds no transform")
    return reduce(lambda first, second: first.then(second), parts)


def _steps(transform: Transform) -> list[Step]:
    if isinstance(transform, Chain):
        return _steps(transform.first) + _steps(transform.second)
    if isinstance(transform, Affine):
        return [transform.matrix]
    if not isinstance(transform, Field):
        raise InputError("ITK has no form for this transform: give the grid to sample it on")
    # ITK moves nothing beyond a field's edge, where limner moves as at the edge: a margin hides that.
    wider = transform.on(transform.grid.cropped(tuple(slice(-2, n + 2) for n in transform.grid.shape)))
    return [Image(np.moveaxis(wider.shifts, 0, -1), wider.grid)]
