"""Paths, mending, the rivals, `--auto`, and centrelines of masks."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import ndimage

import limner
from benchmarks.coronaries import verdict
from benchmarks.vessel_cases import patients_root
from limner import Grid, Image, InputError, Labels
from limner.io.trees import write_profile
from limner.phantoms.cardiac import cardiac_ct
from limner.phantoms.organs import abdomen
from tests.scenes import BLOOD, covered, distances, line, scan

TRUNK, LEFT, RIGHT = (
    line((3, 20, 15), (57, 20, 15)),
    line((20, 20, 15), (40, 36, 15)),
    line((34, 20, 15), (50, 5, 20)),
)
APART = line((5, 4, 5), (30, 6, 5))
TUBES = (TRUNK, 2.0, BLOOD), (LEFT, 1.3, BLOOD), (RIGHT, 1.2, BLOOD)


@pytest.fixture(scope="module")
def image():
    return scan(*TUBES, (APART, 1.3, BLOOD))


@pytest.fixture(scope="module")
def tree(image):
    return limner.vessels(image, (8, 20, 15)).tree


def holding(tree, point):
    return min(tree, key=lambda branch: np.linalg.norm(branch.points - point, axis=1).min())


@pytest.mark.parametrize("start", [(8, 20, 15), (35, 32, 15), (54, 20, 15)])
def test_a_path_runs_from_point_to_point(image, start):
    (path,) = limner.vessels(image, start, to=(46, 8.75, 18.75)).tree
    assert np.linalg.norm(path.points[[0, -1]] - [start, (46, 8.75, 18.75)], axis=1).max() < 1.2
    corners = [start, *[(20, 20, 15)] * (start[1] > 20), (34, 20, 15), (46, 8.75, 18.75)]
    assert path.length == pytest.approx(0.1 * len(line(*corners)), rel=0.15)
    assert ndimage.map_coordinates(image.array, 2 * path.points.T[::-1]).min() > 0.6 * BLOOD


def test_a_path_enters_a_vessel_that_tracking_keeps_out_of():
    dim = line((30, 20, 15), (30, 3, 15))
    image = scan((dim, 2.0, 0.45 * BLOOD), (TRUNK, 2.0, BLOOD))
    (path,) = limner.vessels(image, (8, 20, 15), to=(30, 5, 15)).tree
    assert path.length == pytest.approx(37, rel=0.12)


def test_no_path_is_made_up(image):
    with pytest.raises(InputError, match="no vessel joins"):
        limner.vessels(scan((TRUNK, 1.2, BLOOD), (APART, 1.2, BLOOD)), (50, 20, 15), to=(10, 4.4, 5))
    with pytest.raises(InputError, match="exactly one"):
        limner.vessels(image, [(8, 20, 15), (9, 20, 15)], to=(50, 20, 15))


def test_extending_keeps_the_old_branches_and_joins_the_new(image, tree):
    dropped = tree.without(holding(tree, LEFT[-1]).id)
    result = limner.vessels(image, [(35, 32, 15), (20, 5.2, 5)], extend=dropped)
    for kept, earlier in zip(result.tree.branches[:2], dropped, strict=True):
        assert (kept.id, kept.parent) == (earlier.id, earlier.parent)
        assert np.array_equal(kept.points, earlier.points)
        assert np.array_equal(kept.radii, earlier.radii)
    assert holding(result.tree, LEFT[-1]).parent == holding(tree, TRUNK[0]).id
    assert holding(result.tree, APART[-1]).parent == -1
    assert len({branch.id for branch in result.tree}) == 4
    assert min(covered(points, result.tree) for points in (TRUNK, LEFT[40:], APART)) > 0.9
    assert ndimage.label(result.lumen.array)[1] == 2


def test_cutting_removes_all_beyond(tree):
    trunk = holding(tree, TRUNK[0])
    cut = tree.cut_at((27, 21, 15))
    assert sorted(branch.parent for branch in cut) == [-1, trunk.id]
    assert cut.branches[0].points[-1] == pytest.approx((27, 20, 15), abs=0.5)
    assert len(cut.branches[0].inscribed) == len(cut.branches[0].points)
    assert len(tree.without(trunk.id)) == 0
    for mistake in (lambda: tree.cut_at((5, 38, 28)), lambda: tree.without(7)):
        with pytest.raises(InputError, match="no branch"):
            mistake()


def test_mending_from_the_command_line(cli, refused, image, tree, tmp_path):
    limner.write(tmp_path / "ct.nii", image)
    first, command = tmp_path / "first", ("vessels", tmp_path / "ct.nii")
    cli(*command, "--point", "8,20,15", "-o", first)
    wrong = holding(tree, RIGHT[-1]).id
    assert (
        cli(*command, "--extend", first, "--drop", wrong, "--point", "20,5.2,5", "-o", tmp_path / "second")[0]
        == 0
    )
    before, after = (
        (tmp_path / name / "profile.csv").read_text().splitlines() for name in ("first", "second")
    )
    kept = [row.split(",")[:6] for row in before if not row.startswith(f"{wrong},")]
    assert [row.split(",")[:6] for row in after[: len(kept)]] == kept
    assert covered(RIGHT[60:], limner.read_tree(tmp_path / "second")) == 0
    assert limner.read_labels(tmp_path / "second" / "lumen.nii.gz").array[37, 17, 92] == 0
    assert cli(*command, "--extend", first, "--cut", "54,40,30", "--voxel", "-o", tmp_path / "third")[0] == 0
    assert len(limner.read_tree(tmp_path / "third")) == 2
    assert "is an input" in refused(*command, "--extend", first, "--drop", wrong, "-o", first, "--force")
    assert "--extend" in refused(*command, "--point", "8,20,15", "--drop", 1, "-o", tmp_path / "other")


def test_a_name_stays_text_and_comes_back(tree, tmp_path):
    write_profile(tmp_path / "profile.csv", limner.VesselTree((replace(tree.branches[0], name="=1+1"),)))
    assert ",'=1+1" in (tmp_path / "profile.csv").read_text()
    assert limner.read_tree(tmp_path).branches[0].name == "=1+1"


def test_the_kalman_filter_follows_one_vessel_and_the_front_finds_branches(image):
    kalman, front = (limner.vessels(image, (8, 20, 15), method=method).tree for method in ("kalman", "front"))
    assert len(kalman) == 1
    assert covered(TRUNK, kalman) > 0.9
    assert min(covered(points[30:-30], front) for points in (TRUNK, LEFT, RIGHT)) > 0.85
    assert covered(APART, front) == 0


@pytest.mark.parametrize("seed", [40, 41])
def test_coronaries_are_found_and_named_without_a_click(seed):
    ct = cardiac_ct(seed, shape=(200, 300, 300))
    backward = Grid(
        ct.image.grid.shape,
        ct.image.grid.affine @ [[-1, 0, 0, 299], [0, 1, 0, 0], [0, 0, -1, 199], [0, 0, 0, 1]],
    )
    assert (
        verdict(Image(ct.image.array[::-1, :, ::-1] + 1024, backward) if seed % 2 else ct.image, ct.tree)
        == "right"
    )


def test_a_real_aortic_root(real_data):
    image, ostia = patients_root(5)
    result = limner.vessels(image, auto=True)
    named = {branch.name: branch for branch in result.tree}
    assert np.linalg.norm([named["LAD"].points[0], named["RCA"].points[0]] - ostia, axis=1).max() < 6
    assert named["LCX"].points[-1, 1] > named["LAD"].points[-1, 1] + 30
    assert np.linalg.norm(result.aortic_root - ostia.mean(axis=0)) < 10


@pytest.mark.parametrize("scene", ["abdomen", "renal arteries", "noise"])
def test_a_scan_without_a_heart_is_refused(scene):
    renals = [(line((60, 30, 40), (60 + 55 * side, 38, 32)), 2.5, BLOOD) for side in (-1, 1)]
    image = {
        "abdomen": lambda: abdomen(0, (1.5, 1.5, 1.5))[0],
        "renal arteries": lambda: scan(
            (line((60, 30, 0), (60, 30, 80))[::10], 11, BLOOD),
            *renals,
            size=(120, 60, 80),
            spacing=(1, 1, 1),
            blur=0.7,
        ),
        "noise": lambda: scan(noise=200),
    }[scene]()
    with pytest.raises(InputError, match="no heart"):
        limner.vessels(image, auto=True)


def mask_of(*tubes, **options):
    image = scan(*((points, radius, 1) for points, radius, *_ in tubes), noise=0, blur=0, **options)
    return Labels(image.array > 0.5, image.grid)


@pytest.mark.parametrize("spacing", [(0.5, 0.5, 0.5), (0.4, 0.4, 1.0)])
def test_centrelines_of_a_mask(spacing):
    trunk = (TRUNK + 0.13, np.linspace(2.6, 1.6, len(TRUNK)))
    result = limner.centerlines(mask := mask_of(trunk, *TUBES[1:], (APART, 1.3), spacing=spacing))
    assert sorted(branch.parent < 0 for branch in result.tree) == [False, False, True, True]
    root = holding(result.tree, TRUNK[0])
    assert root.points[0, 0] < 6
    assert root.radii[:-5] == pytest.approx(np.interp(root.points[:-5, 0], (3, 57), (2.6, 1.6)), abs=0.3)
    assert np.median(root.radii - np.interp(root.points[:, 0], (3, 57), (2.6, 1.6))) == pytest.approx(
        0, abs=0.08
    )
    assert distances(np.vstack([trunk[0][20:-20], LEFT[50:-20], RIGHT[50:-20]]), result.tree).mean() < 0.15
    assert (result.lumen.array == mask.array).all()
    assert result.lesions == []


def test_a_masks_start_label_and_lesion(cli, tmp_path):
    mask = mask_of((TRUNK, 2.5 - 1.4 * np.exp(-(((TRUNK[:, 0] - 35) / 3) ** 2))))
    limner.write(tmp_path / "mask.nrrd", Labels(np.where(mask.array, 5, 2), mask.grid))
    assert (
        cli("centerlines", tmp_path / "mask.nrrd", "--label", 5, "--point", "56,20,15", "-o", tmp_path)[0]
        == 0
    )
    (branch,) = limner.read_tree(tmp_path)
    assert branch.points[0, 0] > 54
    assert float((tmp_path / "lesions.csv").read_text().splitlines()[1].split(",")[11]) == pytest.approx(
        56, abs=6
    )


def test_flat_and_threadlike_masks():
    picture = np.zeros((60, 90), bool)
    picture[27:34, 5:85] = picture[5:30, 40:45] = True
    tree = limner.centerlines(picture).tree
    assert sorted(round(2 * np.median(branch.radii)) for branch in tree) == [5, 7]
    (thread,) = limner.centerlines(
        np.eye(40, dtype=bool)[:, :, None] & np.eye(40, dtype=bool), spacing=(1, 1, 1)
    ).tree
    assert thread.length == pytest.approx(39 * np.sqrt(3), rel=0.1)


@pytest.mark.parametrize(
    ("kind", "message"), [("empty", "empty"), ("ball", "longer than"), ("dot", "longer than")]
)
def test_a_mask_without_vessels_is_refused(kind, message):
    radius = {"empty": -1, "ball": 14, "dot": 0.5}[kind]
    with pytest.raises(InputError, match=message):
        limner.centerlines(np.linalg.norm(np.indices((40, 40, 40)) - 20, axis=0) < radius)


def test_a_real_mask_has_no_spurs_in_its_aortic_root(real_data):
    result = limner.centerlines(limner.read_labels(real_data / "coronary-anatomy" / "mask.mhd"))
    assert len(result.tree) == 6
    assert distances(np.array([(12.4, -162.9, -70.7), (-8.5, -192.9, -80.7)]), result.tree).max() < 1.5
