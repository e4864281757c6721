"""How well two masks agree."""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage
from scipy.spatial import KDTree

from limner.core.arrays import Bools, Floats
from limner.core.grid import Grid
from limner.core.image import Labels


@dataclass(frozen=True)
class RegionScore:
    """Distances are in mm between the centres of border voxels, pooled over both directions."""

    dice: float
    mean_surface_distance: float
    hausdorff_95: float
    hausdorff: float
    #: In mm^3, or mm^2 in 2D.
    volume: float
    true_volume: float
    #: (volume - true volume) / true volume.
    volume_error: float


def dice(result: Bools, truth: Bools) -> float:
    """Twice the shared voxels over the sum of both; 0 when nothing is shared, even if both are empty."""
    return (
        2 * np.count_nonzero(result & truth) / max(int(np.count_nonzero(result) + np.count_nonzero(truth)), 1)
    )


def score_regions(result: Bools, truth: Bools, grid: Grid) -> RegionScore:
    """An empty result scores Dice 0 at an infinite distance."""
    box = Labels(result | truth, grid).bounds()
    result, truth = result[box], truth[box]
    volume, true_volume = (float(np.count_nonzero(mask) * grid.voxel_volume) for mask in (result, truth))
    mean = most = largest = np.inf
    if volume and true_volume:
        found, true = _border(result, grid), _border(truth, grid)
        distances = np.concatenate([KDTree(true).query(found)[0], KDTree(found).query(true)[0]])
        mean, most, largest = (
            float(distances.mean()),
            float(np.percentile(distances, 95)),
            float(distances.max()),
        )
    error = volume / true_volume - 1 if true_volume else np.inf
    return RegionScore(float(dice(result, truth)), mean, most, largest, volume, true_volume, error)


def _border(mask: Bools, grid: Grid) -> Floats:
    return grid.to_world(np.argwhere(mask & ~ndimage.binary_erosion(mask))[:, ::-1])
