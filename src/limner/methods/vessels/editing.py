"""Results that are rebuilt from a stored tree and mask, or from an edited one."""

from dataclasses import replace

import numpy as np
from scipy.spatial import KDTree

from limner.core.findings import Lesion
from limner.core.image import Labels
from limner.core.tree import Branch, VesselTree
from limner.methods.vessels.centerlines import centerlines
from limner.methods.vessels.lumen.distance_field import build_distance_field, convert_mask_to_lumen_map
from limner.methods.vessels.result import VesselResult

#: A branch inherits a name if this fraction of it lies in the branch that had it.
MIN_NAMED_FRACTION = 0.5


def restore_result(mask: Labels, tree: VesselTree, lesions: list[Lesion]) -> VesselResult:
    lumen = Labels(mask.array != 0, mask.grid)
    field = build_distance_field([], mask.grid, None, [convert_mask_to_lumen_map(lumen)])
    return VesselResult(tree, lesions, lumen, field)


def restrict_result(result: VesselResult, tree: VesselTree) -> VesselResult:
    """Return ``result`` with only the lumen of ``tree``, an edit of its own. `vessels` lists the lesions."""
    if not len(tree):
        return replace(result, tree=tree)
    field = result._distance_field.restrict_to_tree(result.tree, tree)
    return VesselResult(tree, [], field.to_mask(result.lumen.grid), field)


def remeasure_mask(mask: Labels, earlier: VesselTree) -> VesselResult:
    """Measure the edited ``mask`` anew, with the roots and names of the ``earlier`` tree."""
    roots = np.array([branch.points[0, : mask.grid.ndim] for branch in earlier if branch.parent < 0])
    roots = roots[mask.grid.contains(roots)]
    result = centerlines(Labels(mask.array != 0, mask.grid), points=roots if len(roots) else None)
    names = {
        match.id: branch.name
        for branch in earlier
        if branch.name and (match := _find_match(branch, result.tree))
    }
    branches = tuple(replace(branch, name=names.get(branch.id, "")) for branch in result.tree)
    return replace(result, tree=VesselTree(branches))


def _find_match(earlier: Branch, tree: VesselTree) -> Branch | None:
    """Return the branch of ``tree`` that has most points in the lumen of ``earlier``."""
    index = KDTree(earlier.points)

    def count_inside(branch: Branch) -> int:
        return int(np.count_nonzero(index.query(branch.points)[0] < earlier.radii.max()))

    match = max(tree, key=count_inside)
    return match if count_inside(match) > MIN_NAMED_FRACTION * len(match.points) else None
