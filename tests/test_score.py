import json

import numpy as np
import pytest
from scipy.spatial.distance import cdist

import limner
from limner import Branch, Grid, Labels, VesselTree

GRID = Grid.regular((10, 12, 14), (0.5, 1.0, 2.0), (3, 4, 5))


def box(value=1, shift=0):
    array = np.zeros(GRID.shape, np.int16)
    array[2:6, 3:8, 2 + shift : 10 + shift] = value
    return Labels(array, GRID)


def straight(start, stop, y=0.0):
    return VesselTree((Branch(0, -1, np.array([[start, y, 0], [stop, y, 0]], float), np.ones(2)),))


def test_regions_against_brute_force():
    def border(labels):
        voxels = {tuple(v) for v in np.argwhere(labels.array)}
        steps = np.vstack([np.eye(3, dtype=int), -np.eye(3, dtype=int)])
        return np.array([v for v in voxels if any(tuple(v + s) not in voxels for s in steps)]) * (2, 1, 0.5)

    apart = cdist(border(box(shift=2)), border(box()))
    pooled = np.r_[apart.min(axis=0), apart.min(axis=1)]
    score = limner.score(box(shift=2), box()).labels[1]
    assert (score.dice, score.volume, score.volume_error) == (0.75, 160, 0)
    assert (score.mean_surface_distance, score.hausdorff) == pytest.approx((pooled.mean(), 1.0))


def test_a_missed_label_counts_in_the_mean():
    truth = box()
    truth.array[8] = 2035
    score = limner.score(box(), truth)
    assert (score.dice, score.labels[2035].hausdorff) == (0.5, np.inf)
    assert limner.score(box(), truth, label=1).dice == 1


def test_binary_masks_match_whatever_their_value_but_organs_do_not():
    assert limner.score(box(1), box(255)).dice == 1
    assert limner.score(box(2), box(3)).dice == 0
    organs = box(8)
    organs.array[8] = 1
    assert limner.score(box(1), organs, label=8).dice == 1


def test_grids_are_aligned_through_patient_space():
    window = (slice(2, 6), slice(3, 8), slice(2, 10))
    cropped = Labels(box().array[window], GRID.cropped(window))
    assert limner.score(cropped, box()).dice == 1
    assert (
        limner.score(box(shift=2), cropped).dice == 0.75
    )  # what lies beyond the truth's grid is still wrong
    flipped = Grid.regular(GRID.shape, GRID.spacing, GRID.to_world([13, 0, 0]) + 1e-5, np.diag([-1, 1, 1]))
    assert limner.score(Labels(box().array[..., ::-1], flipped), box()).dice == 1
    with pytest.raises(limner.InputError, match="do not overlap"):
        limner.score(Labels(box().array, Grid.regular(GRID.shape, 1, 900)), box())


def test_centreline_overlap_in_closed_form():
    score = limner.score(straight(0, 50, y=0.6), straight(0, 100)).centreline
    assert (score.recall, score.precision, score.mean_distance) == pytest.approx((0.508, 1, 0.6), abs=2e-3)
    assert score.overlap == pytest.approx(2 * 0.508 / 1.508, abs=2e-3)
    assert limner.score(straight(0, 50, y=1.1), straight(0, 100)).centreline.overlap == 0
    assert limner.score(VesselTree(()), straight(0, 100)).centreline.mean_distance == np.inf


def test_trees_from_different_places_are_refused():
    with pytest.raises(limner.InputError, match="RAS"):
        limner.score(straight(-150, -50), straight(50, 150))


def test_an_empty_result_is_valid_json_with_an_infinite_distance(cli, tmp_path):
    limner.write(tmp_path / "empty.nii", box(0))
    limner.write(tmp_path / "truth.nrrd", box())
    out = cli("score", tmp_path / "empty.nii", tmp_path / "truth.nrrd", "--json")[1]
    score = json.loads(out, parse_constant=pytest.fail)
    assert (score["dice"], score["labels"]["1"]["hausdorff"]) == (0, np.inf)
