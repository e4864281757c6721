"""The reference radius: what each branch's radius would be without its lesions."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy import ndimage

from limner.core.arrays import Bools, Floats
from limner.core.tree import Branch, VesselTree, arc_length, nearest_row, starts_inside

#: A reference is fitted to at least so many points.
MIN_POINT_COUNT = 8


class ReferenceProfile(NamedTuple):
    branch: Branch
    radii: Floats
    #: False where the branch is inside its parent, or far wider than elsewhere, as in the aorta.
    is_valid: Bools


def fit_reference_profiles(tree: VesselTree) -> Iterator[ReferenceProfile]:
    """Yield each branch's profile. One that is too short to fit has no valid point."""
    branches = {branch.id: branch for branch in tree}
    for branch in tree:
        is_valid = branch.radii < 2.5 * np.quantile(branch.radii, 0.7)
        if parent := branches.get(branch.parent):
            is_valid &= ~starts_inside(branch.points, parent.points, 1.25 * parent.radii)
        if is_valid.sum() < MIN_POINT_COUNT or not branch.radii[is_valid].any():
            yield ReferenceProfile(branch, branch.radii, np.zeros(len(is_valid), bool))
        else:
            children = [child for child in tree if child.parent == branch.id]
            yield ReferenceProfile(branch, _fit_reference_radii(branch, is_valid, children), is_valid)


def _fit_reference_radii(branch: Branch, valid: Bools, children: list[Branch]) -> Floats:
    """Fit a smooth taper to the healthy ``valid`` sections, with a step at each of ``children``."""
    arc = arc_length(branch.points)
    typical_radius = float(np.quantile(branch.radii[valid], 0.75)) or branch.radii.max()
    log_radii = np.log(branch.radii.clip(0.02 * typical_radius) / typical_radius)
    weights = valid * np.gradient(arc) / typical_radius
    knots = np.linspace(0, arc[-1], int(np.clip(arc[-1] / (6 * typical_radius), 2, 200)))
    columns = [np.interp(arc, knots, unit) for unit in np.eye(len(knots))]
    step_stds = []
    for child in children:
        bifurcation_index = nearest_row(branch.points, child.points[0])
        width = (
            float(np.quantile(branch.radii[np.abs(arc - arc[bifurcation_index]) < 4 * typical_radius], 0.8))
            + 1e-9
        )
        weights = weights * np.where(np.abs(arc - arc[bifurcation_index]) < 1.5 * width, 0.1, 1)
        columns.append(np.interp(arc - arc[bifurcation_index], (-0.3 * width, 1.2 * width), (0, 1)))
        # Murray's law: the cubed radii are conserved at a bifurcation.
        radius_ratio = min(float(np.median(child.radii[: len(child.radii) // 2 + 1])) / width, 0.9)
        step_stds.append(0.02 - 0.6 * np.log1p(-(radius_ratio**3)) / 3)
    design = np.transpose(columns)
    penalty = np.diag(np.r_[np.full(len(knots), 1e-6), np.power(step_stds, -2.0)])
    second_differences = np.diff(np.eye(len(knots), len(columns)), 2, axis=0) / 0.04
    bending = second_differences.T @ second_differences
    robust_weights = np.ones(len(arc))
    for iteration in range(14):
        # Early iterations are a stiff L1 fit, which is robust to lesions and dilations.
        weighted, stiffness = design.T * (weights * robust_weights / 0.1**2), 30 if iteration < 6 else 1
        fit = design @ np.linalg.solve(
            weighted @ design + penalty + stiffness * bending, weighted @ log_radii
        )
        # Dilate the deficit, so that the margins of a lesion are downweighted too.
        deficit = ndimage.maximum_filter1d(
            (fit - log_radii).clip(0), 2 * int(typical_radius / np.median(np.gradient(arc))) + 1
        )
        outlier_weights = 1 / (1 + (deficit / 0.06) ** 4 + ((log_radii - fit).clip(0) / 0.12) ** 4) + 1e-4
        robust_weights = 0.04 / np.hypot(log_radii - fit, 0.04) if iteration < 5 else outlier_weights
    max_log_radius = log_radii[valid & (robust_weights > 0.2)].max(initial=log_radii[valid].min())
    return np.asarray(typical_radius * np.exp(fit.clip(None, max_log_radius + 0.1)))
