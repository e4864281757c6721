"""How well centrelines agree."""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage
from scipy.spatial import KDTree

from limner.core.arrays import Floats
from limner.core.image import Labels
from limner.core.tree import Branch, VesselTree
from limner.numerics.curves import resample
from limner.numerics.sampling import in_space

_MOST_SAMPLES = 2_000_000


@dataclass(frozen=True)
class CentrelineScore:
    """A point counts when it lies within the true radius, or the tolerance, of the other line."""

    #: The harmonic mean of recall and precision.
    overlap: float
    recall: float
    precision: float
    #: From the result's counted points to the truth, in mm.
    mean_distance: float
    mean_radius_error: float
    #: True branches with over half their length recalled; None where the truth is a mask.
    branches_found: int | None
    branches: int | None


def skeleton(mask: Labels) -> Floats:
    """A mask's medial voxels, as rows of x, y, z and the distance to the background."""
    from skimage.morphology import skeletonize

    box = mask.bounds()
    inside, grid = np.pad(mask.array[box] != 0, 1), mask.grid.cropped(box)
    if not inside.any():
        return np.empty((0, 4))
    medial = grid.to_world(np.argwhere(skeletonize(inside))[:, ::-1] - 1)
    shell = grid.to_world(np.argwhere(ndimage.binary_dilation(inside) & ~inside)[:, ::-1] - 1)
    return np.column_stack([in_space(medial), KDTree(shell).query(medial)[0]])


def score_centrelines(
    result: VesselTree | Labels, truth: VesselTree | Labels, tolerance: float
) -> CentrelineScore:
    """Compare trees, or masks by their skeletons. An empty result scores 0 at an infinite distance."""
    length = sum(line.length for line in (result, truth) if isinstance(line, VesselTree))
    step = max(tolerance / 10, length / _MOST_SAMPLES)
    found = np.concatenate([np.empty((0, 4)), *_samples(result, step)])
    true_parts = _samples(truth, step)
    true = np.concatenate([np.empty((0, 4)), *true_parts])
    is_tree = isinstance(truth, VesselTree)
    if not len(found) or not len(true):
        return CentrelineScore(
            0, 0, 0, np.inf, np.inf, 0 if is_tree else None, len(true_parts) if is_tree else None
        )

    allowed = np.maximum(true[:, 3], tolerance)
    recalled = KDTree(found[:, :3]).query(true[:, :3])[0] <= allowed
    distance, nearest = KDTree(true[:, :3]).query(found[:, :3])
    correct = distance <= allowed[nearest]
    recall, precision = float(recalled.mean()), float(correct.mean())
    by_branch = np.split(recalled, np.cumsum([len(part) for part in true_parts])[:-1])
    return CentrelineScore(
        overlap=2 * recall * precision / (recall + precision) if correct.any() else 0.0,
        recall=recall,
        precision=precision,
        mean_distance=float(distance[correct].mean()) if correct.any() else np.inf,
        mean_radius_error=float(np.abs(found[:, 3] - true[nearest, 3])[correct].mean())
        if correct.any()
        else np.inf,
        branches_found=sum(bool(part.mean() > 0.5) for part in by_branch) if is_tree else None,
        branches=len(by_branch) if is_tree else None,
    )


def _samples(line: VesselTree | Labels, step: float) -> list[Floats]:
    def evenly(branch: Branch) -> Floats:
        return resample(np.column_stack([branch.points, branch.radii]), step)

    return [skeleton(line)] if isinstance(line, Labels) else [evenly(branch) for branch in line]
