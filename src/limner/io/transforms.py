"""Transforms in ITK's files, through SimpleITK. ITK, too, works in LPS and maps fixed points to moving."""

from typing import Any

import numpy as np

from limner.core.arrays import Floats
from limner.core.errors import InputError
from limner.core.image import Image
from limner.core.interop import from_simpleitk
from limner.io.files import PathName, check_output, has_suffix, reading, staging
from limner.io.itk import to_simpleitk

#: A homogeneous matrix, or an image of shifts in mm.
Step = Floats | Image

SUFFIXES = (".h5", ".tfm", ".txt", ".mat")


def write_steps(path: PathName, steps: list[Step], *, force: bool) -> None:
    """``steps`` are in the order in which they move a point."""
    import SimpleITK as sitk

    target = check_output(path, force=force)
    if target.suffix not in SUFFIXES:
        raise InputError(f"{target}: a transform's name ends in {', '.join(SUFFIXES)}")
    if not has_suffix(target, ".h5") and any(isinstance(step, Image) for step in steps):
        raise InputError(f"{target}: a dense transform is saved as .h5")
    parts = [
        sitk.DisplacementFieldTransform(to_simpleitk(Image(step.array.astype(np.float64), step.grid)))
        if isinstance(step, Image)
        else sitk.AffineTransform(step[:-1, :-1].ravel().tolist(), step[:-1, -1].tolist())
        for step in steps
    ]
    with staging(target.parent) as scratch:
        whole = parts[0] if len(parts) == 1 else sitk.CompositeTransform(parts[::-1])  # the last acts first
        try:
            sitk.WriteTransform(whole, str(scratch / target.name))
        except RuntimeError as error:
            raise OSError(str(error).strip().splitlines()[-1]) from error


def read_steps(path: PathName) -> list[Step]:
    import SimpleITK as sitk

    with reading(path) as source:
        return _steps(sitk.ReadTransform(str(source)))


def _steps(transform: Any) -> list[Step]:
    own, ndim = transform.Downcast(), transform.GetDimension()
    if own.GetName() == "CompositeTransform":
        return [
            step
            for n in reversed(range(own.GetNumberOfTransforms()))
            for step in _steps(own.GetNthTransform(n))
        ]
    if own.GetName() == "DisplacementFieldTransform":
        field = from_simpleitk(own.GetDisplacementField())
        return [Image(field.array, field.grid)]
    if not own.IsLinear():
        raise InputError(f"it holds a {own.GetName()}: save it as a displacement field")
    origin, *ends = (np.array(own.TransformPoint(point.tolist())) for point in np.eye(ndim + 1, ndim, -1))
    return [np.vstack([np.column_stack([*(end - origin for end in ends), origin]), np.eye(ndim + 1)[-1]])]
