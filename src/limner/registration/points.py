"""Fit transforms to pairs of points (lecture 4.2)."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal, get_args

import numpy as np
from numpy.typing import ArrayLike

from limner.core.arrays import Floats
from limner.core.errors import InputError
from limner.registration.transforms import Affine, Transform

PointKind = Literal["rigid", "similarity", "affine", "thin-plate", "gaussian"]

MAX_CENTRES = 5000


@dataclass(frozen=True, eq=False)
class RadialBasis(Transform):
    """An affine map, plus a radial function about each fitted point."""

    function: Callable[[Floats], Floats]
    dimensions: int

    @property
    def ndim(self) -> int:
        return self.dimensions

    def move(self, columns: Floats) -> Floats:
        return self.function(columns.T).T.astype(columns.dtype)


def align_points(
    fixed: ArrayLike,
    moving: ArrayLike,
    kind: PointKind = "rigid",
    *,
    smoothing: float = 0.0,
    width: float | None = None,
) -> Transform:
    """The transform that takes each row of ``fixed`` nearest to the same row of ``moving``.

    Args:
        kind: ``rigid``, ``similarity`` and ``affine`` are least-squares fits; the first two never mirror.
            ``thin-plate`` and ``gaussian`` pass through the points.
        smoothing: Above 0, the radial kinds pass near the points and bend less.
        width: The Gaussians' standard deviation in mm. By default, the typical distance between neighbours.
    """
    source, target = np.asarray(fixed, np.float64), np.asarray(moving, np.float64)
    if kind not in get_args(PointKind):
        raise InputError(f"there is no kind {kind!r}: choose from {', '.join(get_args(PointKind))}")
    if (
        source.shape != target.shape
        or source.shape[1:] not in ((2,), (3,))
        or not np.isfinite(source + target).all()
    ):
        raise InputError("give two equally long lists of finite 2D or 3D points")
    ndim = source.shape[1]
    needed = ndim - (kind in ("rigid", "similarity"))
    if len(source) <= needed or np.linalg.matrix_rank(source - source.mean(axis=0), rtol=1e-9) < needed:
        raise InputError(f"these points do not fix a {kind} transform: give more, spread in all directions")
    if kind == "affine":
        fitted = np.linalg.lstsq(np.c_[source, np.ones(len(source))], target, rcond=None)[0].T
        return Affine.of(fitted[:, :-1], fitted[:, -1])
    if kind in ("rigid", "similarity"):
        return procrustes(source, target, scaling=kind == "similarity")
    return _radial(source, target, kind, smoothing, width)


def procrustes(
    source: Floats, target: Floats, weights: Floats | None = None, *, scaling: bool = True
) -> Affine:
    """The closed form of Umeyama (1991)."""
    shares = np.full(len(source), 1 / len(source)) if weights is None else weights / weights.sum()
    start, end = shares @ source, shares @ target
    centred = source - start
    left, strengths, right = np.linalg.svd((target - end).T * shares @ centred)
    signs = np.r_[np.ones(len(left) - 1), np.sign(np.linalg.det(left @ right))]
    linear = (
        left * signs @ right * (strengths @ signs / (shares @ np.square(centred)).sum() if scaling else 1)
    )
    return Affine.of(linear, end - linear @ start)


def _radial(source: Floats, target: Floats, kind: str, smoothing: float, width: float | None) -> RadialBasis:
    from scipy.interpolate import RBFInterpolator
    from scipy.spatial import KDTree

    if len(source) > MAX_CENTRES:
        raise InputError(f"a radial transform takes up to {MAX_CENTRES} points: give fewer")
    apart = KDTree(source).query(source, 2)[0][:, 1]
    if not apart.all() and not smoothing:
        raise InputError("two fixed points coincide: remove one, or give some smoothing")
    if smoothing < 0 or (width is not None and not width > 0):
        raise InputError("the smoothing cannot be negative, and the width must be over 0")
    # What bends least is r^2 log r in the plane, but r itself in space.
    shape = "gaussian" if kind == "gaussian" else "thin_plate_spline" if source.shape[1] == 2 else "linear"
    sharpness = 1 / (np.sqrt(2) * (width or apart.mean() or 1)) if kind == "gaussian" else 1
    spline = RBFInterpolator(source, target, smoothing=smoothing, kernel=shape, epsilon=sharpness, degree=1)
    return RadialBasis(spline, source.shape[1])
