"""Local fits of a pose, and how sure they are."""

from dataclasses import dataclass

import numpy as np
from scipy.spatial.transform import Rotation

from limner.core.arrays import Floats
from limner.methods.xray.condensation import Range
from limner.methods.xray.fitness import View, Wire

#: Errors are alike over this length of vessel, in mm.
_ALIKE = 25.0


@dataclass(frozen=True, eq=False)
class Fit:
    pose: Floats
    #: How well the points lie on vessels, times the squared share of the vessels that they cover.
    merit: float
    #: Of small turns about the centroid, and of shifts.
    covariance: Floats


def polished(views: list[View], wire: Wire, pose: Floats, tolerances: Floats, within: Range) -> Fit:
    """Gauss-Newton on each point's distance across its nearest vessel, under a falling robust tolerance.

    Where the views do not settle the shift, it stays near the middle of the range.
    """
    prior = np.diag(np.repeat([1.0, (0.6 * within.distance) ** -2], 3))
    for tolerance in tolerances:
        points, ways = wire.posed(pose)
        arms, rows, errors, weights = points - wire.centre - pose[3:], [], [], []
        for view in views:
            distances, found = view.nearest(points, ways)
            normals = view.ridges.normals[found] / view.magnification
            across = np.einsum("pi,pij->pj", normals, view.projection.slopes(points))
            rows.append(np.hstack([np.cross(arms, across), across]))
            errors.append(((view.projection(points) - view.ridges.points[found]) * normals).sum(axis=1))
            weights.append(view.shows(points) / np.square(1 + np.square(distances / tolerance)))
        design, error, weight = np.vstack(rows), np.concatenate(errors), np.concatenate(weights)
        variance = (weight @ np.square(error) / (weight.sum() + 1e-9) + 0.05**2) * max(
            _ALIKE * len(points) / wire.length, 1
        )
        information = design.T * weight @ design / variance + prior
        step = -np.linalg.solve(
            information,
            design.T @ (weight * error) / variance + prior @ np.r_[0, 0, 0, pose[3:] - within.shift],
        )
        turn = Rotation.from_rotvec(step[:3]) * Rotation.from_rotvec(pose[:3])
        pose = np.r_[turn.as_rotvec(), pose[3:] + step[3:]]
    return Fit(
        pose,
        float(weight.mean() * np.mean([view.covered(points) for view in views]) ** 2),
        np.linalg.inv(information),
    )


def levenberg_marquardt(views: list[View], wire: Wire, pose: Floats) -> Floats:
    """The thesis's rival: least squares on the plain distances to the vessels."""
    from scipy.optimize import least_squares
    from scipy.spatial import KDTree

    finders = [KDTree(view.ridges.points) for view in views]

    def distances(trial: Floats) -> Floats:
        points = wire.posed(trial)[0]
        return np.concatenate(
            [f.query(v.projection(points))[0] / v.magnification for v, f in zip(views, finders, strict=True)]
        )

    scales = np.repeat([1 / wire.reach, 1], 3)
    return np.asarray(least_squares(distances, pose, method="lm", x_scale=scales, max_nfev=400).x)
