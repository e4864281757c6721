"""From an X-ray as it is given to a `View` of its vessels."""

from typing import Any

import numpy as np

from limner.core.arrays import Floats
from limner.core.errors import InputError
from limner.core.image import Image, Sequence
from limner.core.interop import ImageLike, as_data, as_image
from limner.core.projection import Projection
from limner.methods.xray.fitness import View, Wire
from limner.methods.xray.ridges import best_filled, find_ridges


def frames_of(xray: ImageLike) -> list[Image]:
    """A picture is one frame, and a volume's slices are a run."""
    data = as_data(xray)
    if isinstance(data, Sequence):
        return [data[n] for n in range(len(data))]
    image = Image(data.array, data.grid)
    return [as_image(plane) for plane in image.grey()] if min(data.grid.as_volume().shape) > 1 else [image]


def view_of(xray: ImageLike, geometry: Any, wire: Wire, tolerance: float) -> View:
    frames = frames_of(xray)
    turning = isinstance(geometry, list | tuple) and all(isinstance(one, Projection) for one in geometry)
    projections = [
        one if isinstance(one, Projection) else Projection(one)
        for one in (geometry if turning else [geometry])
    ]
    shape = frames[0].grey().squeeze().shape
    if len(shape) != 2 or min(shape) < 32 or len(projections) not in (1, len(frames)):
        raise InputError("an X-ray is 2D and 32 pixels across or more, with one projection or one a frame")
    place = wire.centre if is_in_sight(projections[0], shape, wire.centre) else np.zeros(3)
    if not is_in_sight(projections[0], shape, place):
        raise InputError("neither the tree nor the origin is in the X-ray's field: check the geometry")
    magnification = projections[0].magnification(place)
    frame = best_filled(frames, magnification) if len(frames) > 1 else 0
    ridges = find_ridges(frames[frame], magnification, wire.radii)
    if len(ridges.points) < 10:
        raise InputError("no pose fits: an X-ray shows no vessels")
    return View(
        projections[frame if len(projections) > 1 else 0], shape, frame, ridges, magnification, tolerance
    )


def is_in_sight(projection: Projection, shape: tuple[int, ...], point: Floats) -> bool:
    """Near the field, and neither at the source nor far beyond any detector."""
    distance = np.linalg.norm(point - projection.source)
    return bool(50 < distance < 3000 and (np.abs(projection(point) / shape[::-1] - 0.5) < 0.7).all())
