"""What the detector adds to `vessels`, on tubes that share no code with the detector's training scenes."""

import csv
from functools import partial

import numpy as np
import pytest

import limner
from limner.methods.vessels.tracking.tree_builder import TreeBuilder
from limner.metrics.regions import dice
from tests.scenes import BLOOD, covered, distances, line, scan

render_scan = partial(scan, size=(60, 26, 26))
TRUNK = line((-3, 8, 13), (63, 8, 13))
SIDE = line((25, 8, 13), (42, 22, 18))
CLICK = (10, 8, 13)


@pytest.fixture(scope="module")
def image():
    return render_scan((TRUNK, 2.0, BLOOD), (SIDE, 1.1, BLOOD))


@pytest.fixture(scope="module")
def result(image):
    return limner.vessels(image, CLICK)


def test_a_bifurcation_is_found_outlined_and_measured(result):
    parent, child = result.tree
    assert (parent.parent, child.parent) == (-1, parent.id)
    assert (parent.beginning, parent.ending, child.ending) == ("image border", "image border", "faded")
    assert distances(np.vstack([TRUNK[60:-60], SIDE[40:-20]]), result.tree).mean() < 0.15
    assert [np.median(branch.radii) for branch in result.tree] == pytest.approx([2.0, 1.1], abs=0.15)
    assert min(parent.confidence, child.confidence) > 0.7
    expected = render_scan((TRUNK, 2.0, 1), (SIDE, 1.1, 1), noise=0, blur=0).array > 0.5
    assert dice(result.lumen.array > 0, expected) > 0.9
    assert result.lesions == []


def test_a_saccular_aneurysm_is_in_the_mask():
    sac = np.array([(30.0, 12.5, 13.0)])
    lumen = limner.vessels(render_scan((TRUNK, 2.0, BLOOD), (sac, 3.5, BLOOD)), CLICK).lumen
    assert lumen.array[render_scan((sac, 3.0, 1), noise=0, blur=0).array > 0.5].mean() > 0.8


def test_a_dropped_branch_is_added_again_by_a_click(image, result):
    kept = result.tree.without(1)
    parent, child = limner.vessels(image, SIDE[150], extend=kept).tree
    assert np.array_equal(parent.radii, kept.radii)
    assert np.array_equal(parent.points, kept.points)
    assert child.parent == 0
    assert covered(SIDE[40:-10], [child]) > 0.95


@pytest.mark.parametrize("kind", ["constant", "noise", "organ", "beside a vessel"])
def test_a_click_in_no_vessel_is_refused(kind, image):
    arrays = {
        "constant": lambda: np.zeros(image.grid.shape),
        "noise": lambda: render_scan().array,
        "organ": lambda: render_scan((np.array([(10.0, 40.0, 13.0)]), 30.0, 150)).array,
        "beside a vessel": lambda: image.array,
    }
    with pytest.raises(limner.InputError, match="no bright vessel"):
        limner.vessels(limner.Image(arrays[kind](), image.grid), (10, 20, 13))


def test_the_command_writes_each_branchs_confidence(cli, image, result, tmp_path):
    limner.write(tmp_path / "ct.nii", image)
    assert cli("vessels", tmp_path / "ct.nii", "--point", "10,8,13", "-o", tmp_path)[0] == 0
    expected = pytest.approx([branch.confidence for branch in result.tree], abs=1e-3)
    rows = csv.DictReader((tmp_path / "branches.csv").read_text().splitlines())
    assert [float(row["confidence"]) for row in rows] == expected
    assert [branch.confidence for branch in limner.read_tree(tmp_path)] == expected
    assert (tmp_path / "report.html").read_text().count("Confidence ") == 2


def test_a_thin_branch_that_the_filter_missed_is_detected(monkeypatch):
    image = render_scan((TRUNK, 2.0, BLOOD), (SIDE, 0.7, BLOOD))
    monkeypatch.setattr(TreeBuilder, "_enqueue_candidates", lambda *arguments: None)
    assert len(limner.vessels(image, CLICK, method="particles").tree) == 1
    parent, child = limner.vessels(image, CLICK).tree
    assert child.parent == parent.id
    assert covered(SIDE[40:-20], [child]) > 0.95
    assert np.median(child.radii) == pytest.approx(0.7, abs=0.15)


@pytest.mark.parametrize("method", ["graph", "particles"])
def test_a_loop_of_over_a_thousand_steps_is_traced_once(method):
    distance = np.abs(np.hypot(*(np.mgrid[:520, :520] - 260)) - 240)
    array = 100 * np.exp(-((distance / 2) ** 2)) + np.random.default_rng(0).normal(0, 4, distance.shape)
    tree = limner.vessels(array, (20, 260), method=method).tree
    assert tree.length == pytest.approx(2 * np.pi * 240, rel=0.05)
