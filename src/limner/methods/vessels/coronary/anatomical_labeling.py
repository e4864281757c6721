"""Anatomical labeling of the coronary arteries by their course, with a plausibility check."""

from dataclasses import replace

import numpy as np

from limner.core.arrays import Floats
from limner.core.errors import InputError, notices
from limner.core.tree import Branch, VesselTree, arc_length, nearest_row
from limner.methods.vessels.coronary.ostia import AorticRoot, BloodPools

#: In mm: maximum length of the left main artery, and the length over which a direction is measured.
_MAX_LEFT_MAIN_LENGTH, _DIRECTION_LENGTH = 38.0, 45.0
_MIN_LAD_LCX_ANGLE = np.radians(45)


def label_coronary_arteries(tree: VesselTree, root: AorticRoot, pools: BloodPools) -> VesselTree:
    """Label the RCA, LAD and LCX. The left main artery takes the label of its continuation."""
    roots = [branch for branch in tree if branch.parent < 0]
    left, right = (
        min(roots, key=lambda b: np.linalg.norm(b.points - seed_point, axis=1).min())
        for seed_point in root.seed_points
    )
    if left is right or not _surrounds_chamber(np.vstack([left.points, right.points]), tree, root, pools):
        raise InputError("found two vessels leaving a wide one, but no heart between them: give --point")
    names = {right.id: "RCA", **_label_left_branches(left, tree, root)}
    for name in sorted({"LAD", "LCX"} - set(names.values())):
        notices.warning(
            "the %s was not found, and may be blocked: a click in it with --extend adds it, unnamed", name
        )
    return VesselTree(tuple(replace(branch, name=names.get(branch.id, "")) for branch in tree))


def _surrounds_chamber(
    main_branch_points: Floats, tree: VesselTree, root: AorticRoot, pools: BloodPools
) -> bool:
    """Return whether the arteries descend from their ostia toward a pool wider than any aortic branch."""
    wide = pools.depth > 8
    positions, centroid = pools.get_coordinates(wide), tree.points.mean(axis=0)
    near = (np.linalg.norm(positions - centroid, axis=1) < 55) & (
        np.linalg.norm(positions - root.centre, axis=1) > 1.5 * root.radius
    )
    return bool(
        near.any()
        and np.linalg.norm(centroid - root.centre) > 1.2 * root.radius
        and main_branch_points[:, 2].mean() < root.centre[2] + 5
    )


def _label_left_branches(left: Branch, tree: VesselTree, root: AorticRoot) -> dict[int, str]:
    """Label the most anterior long branch of the left main as LAD, and the most posterior as LCX."""
    arc = arc_length(left.points)
    paths = {left.id: left.points}
    for child in tree:
        bifurcation_index = nearest_row(left.points, child.points[0])
        is_wide = np.median(child.radii[: len(child.radii) // 2 + 1]) > 0.4 * np.median(left.radii[arc < 15])
        if (
            child.parent == left.id
            and arc[bifurcation_index] < _MAX_LEFT_MAIN_LENGTH
            and child.length > 25
            and is_wide
        ):
            paths[child.id] = np.vstack([left.points[:bifurcation_index], child.points])
    directions = {branch_id: _compute_direction(points) for branch_id, points in paths.items()}
    anterior_id, posterior_id = (
        extreme(directions, key=lambda branch_id: directions[branch_id][1]) for extreme in (min, max)
    )
    if directions[anterior_id] @ directions[posterior_id] < np.cos(_MIN_LAD_LCX_ANGLE):
        return {anterior_id: "LAD", posterior_id: "LCX"}
    return (
        {left.id: "LAD"}
        if directions[left.id][1] < -0.3
        else {left.id: "LCX"}
        if directions[left.id][1] > 0.3
        else {}
    )


def _compute_direction(points: Floats) -> Floats:
    arc = arc_length(points)
    chord = (
        points[min(int(np.searchsorted(arc, 15 + _DIRECTION_LENGTH)), len(arc) - 1)]
        - points[np.searchsorted(arc, min(15, arc[-1] / 3))]
    )
    return np.asarray(chord / (np.linalg.norm(chord) + 1e-9))
