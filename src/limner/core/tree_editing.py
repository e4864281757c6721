"""Edits that change a vessel tree's topology: a new root, and the removal of a structure."""

import itertools
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from limner.core.arrays import Floats
from limner.core.errors import InputError
from limner.core.tree import Branch, Ending, VesselTree, arc_length, nearest_row

#: A piece of a branch needs so many points to remain a branch.
MIN_POINT_COUNT = 4
#: A path has a waist where it is under this fraction of its width both before and after.
MAX_WAIST_RATIO = 0.75

#: A branch, and the index of one of its points.
type Location = tuple[Branch, int]


def reroot_tree(tree: VesselTree, point: ArrayLike) -> VesselTree:
    """Return ``tree`` with the part that holds ``point``, in LPS mm, starting there.

    Branches off the path from the old root keep their numbers and points. At ``point`` and at each
    bifurcation on that path, the way of the larger volume continues the branch.
    """
    branch, index = tree.locate_point(point, "the root")
    distances, margin = arc_length(branch.points), 2 * branch.radii[index]
    beginning = Ending.CHOSEN
    if index < MIN_POINT_COUNT or distances[index] < margin:
        if branch.parent < 0:
            return tree
        branch, index = _get_path_to_root(tree, (branch, index))[:2][-1]
    elif len(distances) - index <= MIN_POINT_COUNT or distances[-1] - distances[index] < margin:
        index, beginning = len(distances) - 1, branch.ending
    path = _get_path_to_root(tree, (branch, index))
    path_ids = [branch.id for branch, _ in path]
    new_ids = itertools.chain(path_ids[::-1], itertools.count(max(branch.id for branch in tree) + 1))
    pieces: dict[int, Branch] = {}
    current_id = next(new_ids)  # of the piece that ends where the path enters the next branch
    for branch, index in path:
        upstream = branch.select_rows(slice(index, None, -1), ending=branch.beginning)
        main, side = sorted([upstream, branch.select_rows(slice(index, None))], key=_compute_volume)[::-1]
        if current_id in pieces:
            pieces[current_id] = _concatenate_branches(pieces[current_id], main)
        else:
            pieces[current_id] = replace(main, id=current_id, parent=-1, beginning=beginning)
        if len(side.points) >= MIN_POINT_COUNT or (side is upstream and branch.id != path_ids[-1]):
            side_id = next(new_ids)
            pieces[side_id] = replace(side, id=side_id, parent=current_id, beginning=Ending.JOINED)
            current_id = side_id if side is upstream else current_id
    others = [
        replace(branch, parent=_find_nearest_branch(list(pieces.values()), branch.points[0]).id)
        if branch.parent in path_ids
        else branch
        for branch in tree
        if branch.id not in path_ids
    ]
    return _sort_parents_first([*pieces.values(), *others])


def exclude_structure(tree: VesselTree, point: ArrayLike, anchors: Floats | None = None) -> VesselTree:
    """Return ``tree`` without the structure at ``point``, in LPS mm.

    The path from the part to keep to ``point`` is cut at its deepest waist, where a leak begins, or
    otherwise at its last bifurcation. The part to keep is at the first of ``anchors`` in the same tree; by
    default, at the root, or at the end of the root branch if ``point`` is on its first half.
    """
    branch, index = tree.locate_point(point, "the point to exclude")
    root = _get_path_to_root(tree, (branch, index))[-1][0]
    anchor = root.points[-1 if branch is root and index < len(root.points) // 2 else 0]
    for candidate in () if anchors is None else anchors:
        nearest = _find_nearest_branch(list(tree), candidate)
        if _get_path_to_root(tree, (nearest, 0))[-1][0] is root:
            anchor = nearest.points[nearest_row(nearest.points, candidate)]
            break
    if np.linalg.norm(anchor - branch.points[index]) < 2 * branch.radii[index]:
        raise InputError("the point to exclude is where the tree starts: give one in the structure to remove")
    rerooted = reroot_tree(tree, anchor)
    cut_branch, cut_index = _find_cut(rerooted, rerooted.locate_point(point, "the point to exclude"))
    cut_point = cut_branch.points[min(max(cut_index, 1), len(cut_branch.points) - 1)]
    # The original tree is cut, so that its branches keep their numbers and their direction.
    if (rerooted.cut_at_index(cut_branch, cut_index).points == root.points[0]).all(axis=1).any():
        return tree.cut_at(cut_point)
    kept = reroot_tree(tree, _find_nearest_branch(list(tree), anchor).points[-1]).cut_at(cut_point)
    return reroot_tree(kept, kept.points[nearest_row(kept.points, cut_point)]) if len(kept) else kept


def separate_trees(tree: VesselTree, first: Floats, second: Floats) -> VesselTree:
    """Return ``tree`` with the points ``first`` and ``second`` in different trees, cut apart at a waist."""
    first_root, second_root = (
        _get_path_to_root(tree, tree.locate_point(point, "the ostium"))[-1][0] for point in (first, second)
    )
    if first_root is not second_root:
        return tree
    first_tree, second_tree = (
        reroot_tree(exclude_structure(tree, other, own[None]), own)
        for own, other in ((first, second), (second, first))
    )
    offset = max(branch.id for branch in first_tree) + 1
    renumbered = (
        replace(branch, id=branch.id + offset, parent=branch.parent + offset * (branch.parent >= 0))
        for branch in second_tree
    )
    return VesselTree((*first_tree, *renumbered))


def _find_cut(tree: VesselTree, location: Location) -> Location:
    """Return where the structure at ``location`` begins, on the path from the root."""
    steps = [
        (branch, i) for branch, index in _get_path_to_root(tree, location)[::-1] for i in range(index + 1)
    ]
    radii = np.pad([branch.radii[index] for branch, index in steps], 4, mode="edge")
    radii = np.lib.stride_tricks.sliding_window_view(radii, 9).mean(axis=1)
    widths = np.minimum(np.maximum.accumulate(radii), np.maximum.accumulate(radii[::-1])[::-1])
    ratios = radii / (widths + 1e-9)
    if ratios.min() < MAX_WAIST_RATIO:
        return steps[int(ratios.argmin())]
    branch, index = location
    forks = [nearest_row(branch.points, child.points[0]) for child in tree if child.parent == branch.id]
    earlier_forks = [fork for fork in forks if fork < index]
    return branch, max(earlier_forks, default=0 if branch.parent >= 0 else max(index - 1, 0))


def _get_path_to_root(tree: VesselTree, location: Location) -> list[Location]:
    """Return ``location``, then each ancestor with the index at which the path leaves it."""
    branches, path = {branch.id: branch for branch in tree}, [location]
    while (parent := branches.pop(path[-1][0].parent, None)) is not None:
        path.append((parent, nearest_row(parent.points, path[-1][0].points[0])))
    return path


def _concatenate_branches(first: Branch, second: Branch) -> Branch:
    """Return ``first`` continued by ``second``, which starts at its last point."""
    changes: dict[str, Any] = {
        name: None if (other := getattr(second, name)) is None else np.concatenate([value, other[1:]])
        for name, value in vars(first).items()
        if isinstance(value, np.ndarray)
    }
    name = max(first, second, key=lambda branch: branch.length).name
    return replace(first, ending=second.ending, name=name, **changes)


def _compute_volume(branch: Branch) -> float:
    return float(np.trapezoid(branch.radii**2, arc_length(branch.points)))


def _find_nearest_branch(branches: list[Branch], point: Floats) -> Branch:
    return min(branches, key=lambda branch: np.linalg.norm(branch.points - point, axis=1).min())


def _sort_parents_first(branches: list[Branch]) -> VesselTree:
    ids = {branch.id for branch in branches}
    ordered = [branch for branch in branches if branch.parent not in ids]
    for parent in ordered:
        ordered += [branch for branch in branches if branch.parent == parent.id]
    return VesselTree(tuple(ordered))
