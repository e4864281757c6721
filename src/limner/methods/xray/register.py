"""``limner register``."""

from collections.abc import Sequence as Many
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from limner.core.arrays import Floats
from limner.core.errors import InputError, notices
from limner.core.interop import ImageLike
from limner.core.progress import announce
from limner.core.projection import Projection
from limner.core.threads import serial_algebra
from limner.core.tree import VesselTree
from limner.methods.xray.fitness import View, Wire
from limner.methods.xray.polish import Fit
from limner.methods.xray.search import BELIEVABLE, Search, belief
from limner.methods.xray.views import view_of

MAX_VIEWS = 8


@dataclass(frozen=True, eq=False)
class RegisterResult:
    #: 4 x 4, applied to the tree before projecting.
    matrix: Floats
    #: Of small turns about the posed centroid, in radians, and of its place, in mm; along L, P and S.
    covariance: Floats
    #: Standard deviations: of the place along the first view's beam and across it, and of the turn.
    depth_mm: float
    across_mm: float
    rotation_degrees: float
    #: For each view: the frame used, its projection, and the share of the tree that lies on vessels.
    frames: list[int]
    projections: list[Projection]
    matched: list[float]


def register(
    tree: VesselTree,
    xrays: ImageLike | Many[ImageLike],
    geometries: Any,
    *,
    method: str = "condensation",
    angle: float = 25.0,
    tolerance: float = 1.2,
    seed: int = 0,
) -> RegisterResult:
    """The rigid pose that lays a 3D tree on its vessels in one or more X-ray views.

    Args:
        xrays: An angiogram, a run of them or a vessel mask; or a list, with one for each view.
        geometries: For each view, a `Projection` or its 3 x 4 matrix; for a run, also a list of those.
        method: ``condensation``, or the thesis's rival ``levenberg-marquardt``, which needs a close start.
        angle: How far the tree may be turned about each axis, in degrees. 180 tries every way round.
        tolerance: How far, in mm, a vessel may be from where the rigid tree puts it.
        seed: Of the particle filter's random numbers.

    Raises:
        InputError: No pose fits.
    """
    pictures, given = (xrays, geometries) if isinstance(xrays, list | tuple) else ([xrays], [geometries])
    if method not in ("condensation", "levenberg-marquardt"):
        raise InputError(f"there is no method {method!r}: choose condensation or levenberg-marquardt")
    if not 0 < len(pictures) == len(given) <= MAX_VIEWS:
        raise InputError(f"give from 1 to {MAX_VIEWS} views, and one geometry for each")
    if not (0 < angle <= 180 and 0.2 <= tolerance <= 5 and seed >= 0):
        raise InputError("the angle must be from 0 to 180, the tolerance from 0.2 to 5, the seed from 0")
    if not tree.length or not np.ptp(tree.points[:, 2]):
        raise InputError("the tree is empty or flat: give one that was tracked in 3D")
    with serial_algebra():
        announce("Finding the vessels")
        search = Search(Wire.of(tree, 64), Wire.of(tree, 400), method, np.radians(angle), seed)
        views = [view_of(*pair, search.fine, tolerance) for pair in zip(pictures, given, strict=True)]
        fits = search.fits(views)
        if (best := belief(views, search.fine, fits[0].pose)) >= BELIEVABLE:
            return _result(views, search.fine, fits)
        if len(views) > 1 and (result := _if_the_table_moved(views, search)):
            return result
    raise InputError(
        f"no pose fits: the best scores {max(best, 0):.2f}, and {BELIEVABLE} is needed. "
        "Check the geometry and that the views show this tree, or raise --angle or --tolerance"
    )


def _if_the_table_moved(views: list[View], search: Search) -> RegisterResult | None:
    """The first view's pose, if each view fits alone and all agree on the turn."""
    results = []
    for view in views:
        fits = search.fits([view])
        if belief([view], search.fine, fits[0].pose) < BELIEVABLE:
            return None
        results.append(_result([view], search.fine, fits))
    changes = [result.matrix @ np.linalg.inv(results[0].matrix) for result in results]
    if min(np.trace(change[:3, :3]) for change in changes) < 1 + 2 * np.cos(np.radians(6)):
        return None
    places = np.array([result.matrix @ np.r_[search.fine.centre, 1] for result in results])
    notices.warning(
        "the views disagree by %.0f mm, as if the table moved: the pose rests on the first alone",
        np.linalg.norm(places - places[0], axis=1).max(),
    )
    return replace(
        results[0],
        frames=[view.frame for view in views],
        projections=[
            Projection(v.projection.matrix @ change) for v, change in zip(views, changes, strict=True)
        ],
        matched=[result.matched[0] for result in results],
    )


def _result(views: list[View], wire: Wire, fits: list[Fit]) -> RegisterResult:
    best, (points, ways) = fits[0], wire.posed(fits[0].pose)
    # Other poses that fit nearly as well widen the uncertainty.
    offsets = np.array([fit.pose - best.pose for fit in fits])
    weights = np.exp([(fit.merit / (best.merit + 1e-9) - 1) / 0.04 for fit in fits])
    covariance = best.covariance + offsets.T * (weights / weights.sum()) @ offsets
    gaps = np.array([np.linalg.norm(wire.posed(fit.pose)[0] - points, axis=1).mean() for fit in fits])
    if (gap := gaps[weights > 0.3 * weights[0]].max()) > 8:
        notices.warning("another pose, %.0f mm away, fits about as well: add a second view", gap)
    beam = points.mean(axis=0) - views[0].projection.source
    depth = float(beam @ covariance[3:, 3:] @ beam / (beam @ beam))
    return RegisterResult(
        wire.matrix(best.pose),
        covariance,
        depth**0.5,
        float(np.sqrt(max(np.trace(covariance[3:, 3:]) - depth, 0) / 2)),
        float(np.degrees(np.sqrt(np.linalg.eigvalsh(covariance[:3, :3])[-1]))),
        [view.frame for view in views],
        [view.projection for view in views],
        [float(view.matched(points, ways).mean()) for view in views],
    )
