"""Real scans with labelled vessels: one click for each tree, and the score against the labels."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy import ndimage
from scipy.spatial import KDTree

import limner
from benchmarks.data import DATA
from benchmarks.vessel_cases import Case, find_trunk_click
from limner.metrics.centrelines import skeleton
from limner.metrics.regions import dice
from limner.numerics.curves import resample
from limner.numerics.distance import distance_to

#: The click is the skeleton point at this quantile of the tree's radius.
CLICK_QUANTILE = 0.9
#: In mm: the least radius of the aortic root, which one coronary label includes.
MIN_AORTA_RADIUS = 6.0


@dataclass(frozen=True)
class RealCase(Case):
    #: Labellers skip thin vessels, so an unlabelled point narrower than this, in mm, is not scored.
    min_scored_diameter: float = 0.0
    #: Voxels that are not scored.
    ignored: np.ndarray | None = None


def load_case(
    dataset: str,
    file_name: str,
    min_scored_diameter: float,
    label: int | None = None,
    tree_count: int = 1,
    dark: bool = False,
) -> RealCase:
    """Load a scan, with a click in each of the ``tree_count`` largest components of its label."""
    if dataset == "liver-dicom":
        image_path, label_path = DATA / dataset / "ct", DATA / dataset / file_name
    else:
        image_path, label_path = (DATA / dataset / kind / file_name for kind in ("images", "labels"))
    image, labels = limner.read_image(image_path), limner.read_labels(label_path)
    mask, grid, ignored = labels.array > 0 if label is None else labels.array == label, image.grid, None
    if dataset == "vmr-coronary":
        aorta_core = distance_to(~mask, grid.spacing) > MIN_AORTA_RADIUS
        ignored = distance_to(aorta_core, grid.spacing) < MIN_AORTA_RADIUS + 2
        mask &= ~ignored
    components = ndimage.label(mask, np.ones([3] * grid.ndim))[0]
    largest = 1 + np.argsort(-np.bincount(components.ravel())[1:])[:tree_count]
    clicks = [find_trunk_click(limner.Labels(components == index, grid), CLICK_QUANTILE) for index in largest]
    # Pieces of a coronary, liver or brain label belong to the clicked trees. Elsewhere they are other trees.
    is_whole = dataset in ("imagecas", "ircad", "ixi")
    truth = limner.Labels(mask if is_whole else np.isin(components, largest), grid)
    name = f"{dataset} {file_name.partition('.')[0]}" + (f" {label}" if label else "")
    tolerance = 2.0 if grid.ndim == 2 else float(grid.spacing.max())
    return RealCase(
        name, image, np.vstack(clicks), truth, truth, tolerance, dark, min_scored_diameter, ignored
    )


def _list_cases(dataset: str, diameter: float, **options: object) -> list[Callable[[], RealCase]]:
    names = sorted((path.name for path in (DATA / dataset / "images").iterdir()), key=lambda n: (len(n), n))
    return [partial(load_case, dataset, name, diameter, **options) for name in names]


def get_case_groups() -> dict[str, list[Callable[[], RealCase]]]:
    """Return the loaders of each kind of scan."""
    return {
        "coronary": _list_cases("vmr-coronary", 1.5, tree_count=2)
        + _list_cases("imagecas", 1.5, tree_count=2),
        "liver": [
            partial(load_case, "liver-dicom", "portalvein", 3.0),
            *(
                load
                for pair in zip(*(_list_cases("ircad", 3.0, label=label) for label in (1, 2)), strict=True)
                for load in pair
            ),
        ],
        "other": _list_cases("avt", 4.0) + _list_cases("ixi", 0.0),
        "aneurysm": _list_cases("aneurisk", np.inf),
    }


def get_projection_groups() -> dict[str, list[Callable[[], RealCase]]]:
    """Return the loaders of each set of 2D images."""
    return {
        name: _list_cases(name, 0.0, dark=True) for name in ("xray-angiograms", "arcade-vessels", "drive")
    }


def score_case(
    case: RealCase, lumen: limner.Labels, tree: limner.VesselTree | None = None
) -> dict[str, float]:
    """Score ``tree``, or else the skeleton of ``lumen``, as `limner.score` does but for unscored points.

    Where no unlabelled point is scored, the Dice coefficient is that within 2 mm of the label.
    """
    grid, truth = lumen.grid, skeleton(case.truth)
    if tree is None:
        found = skeleton(lumen)
    else:
        step = 0.5 * grid.spacing.min()
        found = np.vstack([resample(np.column_stack([branch.points, branch.radii]), step) for branch in tree])
    is_scored = np.ones(grid.shape, bool) if case.ignored is None else ~case.ignored
    indices = np.rint(grid.to_index(found[:, : grid.ndim])).astype(int).clip(0, np.array(grid.size) - 1)
    found = found[is_scored[tuple(indices.T[::-1])]]
    if np.isinf(case.min_scored_diameter):
        is_scored &= distance_to(case.truth.array > 0, grid.spacing) < 2
    allowed = np.maximum(truth[:, 3], case.tolerance)
    recall = float((KDTree(found[:, :3]).query(truth[:, :3])[0] <= allowed).mean())
    distances, nearest = KDTree(truth[:, :3]).query(found[:, :3])
    is_correct = distances <= allowed[nearest]
    scored_count = np.count_nonzero(is_correct | (2 * found[:, 3] >= case.min_scored_diameter))
    precision = np.count_nonzero(is_correct) / max(scored_count, 1)
    return {
        "overlap": 2 * recall * precision / max(recall + precision, 1e-9),
        "recall": recall,
        "precision": precision,
        "Dice": dice((lumen.array > 0) & is_scored, case.truth.array > 0),
    }
