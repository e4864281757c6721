"""``limner contour``: refine a rough mask with a level set or a snake."""

from dataclasses import dataclass
from typing import Literal, get_args

import numpy as np
from numpy.typing import ArrayLike

from limner.core.arrays import Array, Floats
from limner.core.errors import InputError
from limner.core.image import Labels
from limner.core.interop import ImageLike, as_image, labels_beside
from limner.core.limits import check_size
from limner.core.threads import serial_algebra
from limner.methods.contours.level_sets import Prior, level_sets
from limner.methods.contours.outlines import snake_outlines
from limner.methods.contours.snap import snap
from limner.numerics.alignment import aligned
from limner.numerics.channels import standardised

Method = Literal[
    "cut", "histogram", "chan-vese", "geodesic", "propagation", "curvature", "snake", "snake-distance"
]

MAX_LABELS = 64


@dataclass(frozen=True, eq=False)
class ContourResult:
    labels: Labels
    #: Whether it came to rest, and did not just run out of steps.
    converged: bool


@serial_algebra()
def contour(
    image: ImageLike,
    init: ImageLike,
    *,
    method: Method | None = None,
    reach: float | None = None,
    prior: Prior | None = None,
    spacing: ArrayLike | None = None,
) -> ContourResult:
    """Move the outline of each label of ``init`` onto what the image shows. Grey or colour, 2D or 3D.

    Args:
        method: ``cut``, the default, finds the best outline by graph cuts. Of the level sets,
            ``histogram`` (the default with a ``prior``) lets the regions' intensities compete, and
            ``chan-vese`` their means; ``geodesic`` and ``propagation`` inflate until edges stop them;
            ``curvature`` only smooths. The snakes, for 2D, climb the gradient or seek edge points.
        reach: How far, in mm, an outline may grow. By default this follows from each label's size.
        prior: A shape prior for the level sets: its speed is added to the image's, from -1 to 1.
        spacing: The voxel size of a NumPy ``image``, x first.
    """
    scan = as_image(image, spacing)
    start = aligned(labels_beside(init, scan.grid), scan.grid)
    values, grid = start.values(), scan.grid
    method = method or ("histogram" if prior else "cut")
    if method not in get_args(Method):
        raise InputError(f"there is no method {method!r}: choose from {', '.join(get_args(Method))}")
    if not 0 < len(values) <= MAX_LABELS or start.array.all():
        raise InputError(
            f"the rough mask needs 1 to {MAX_LABELS} labels and some background; it has {len(values)} labels"
        )
    if reach is not None and not 0 < reach < np.inf:
        raise InputError("the reach must be over 0")
    if method.startswith("snake") and (grid.ndim == 3 or min(grid.shape) < 2):
        raise InputError("snakes are for 2D images: use another method")
    if prior and method.startswith(("cut", "snake")):
        raise InputError("only the level sets take a prior: use another method")
    voxel = grid.typical_side
    sizes = [(np.count_nonzero(start.array == value) / np.pi) ** (1 / grid.ndim) * voxel for value in values]
    reaches = [reach or 0.5 * size + 6 * voxel for size in sizes]
    window = start.around(max(reaches) + 2 * voxel)
    part = start.cropped(window)
    check_size(part.grid.shape, 40 + 30 * len(values))
    intensities = standardised(scan, window)
    array = np.zeros_like(start.array)
    if method == "cut":
        array[window], converged = _snapped(intensities, part, values, reaches), True
    elif method.startswith("snake"):
        array[window], converged = snake_outlines(
            intensities, part, to_edge_points=method == "snake-distance"
        )
    else:
        array[window], converged = level_sets(intensities, part, values, reaches, method, prior)
    return ContourResult(Labels(array, grid, start.segments), converged)


def _snapped(intensities: Floats, start: Labels, values: list[int], reaches: list[float]) -> Array:
    """Each label is cut on its own; where two claim a voxel, the one it costs less takes it."""
    labels, cheapest = np.zeros_like(start.array), np.full(start.grid.shape, np.inf, np.float32)
    for value, reach in zip(values, reaches, strict=True):
        rough = Labels(start.array == value, start.grid)
        window = rough.around(reach + start.grid.spacing.max())
        inside, cost = snap(intensities[:, *window], rough.array[window] > 0, start.grid.spacing, reach)
        inside &= cost < cheapest[window]
        labels[window][inside], cheapest[window][inside] = value, cost[inside]
    return labels
