import nibabel
import numpy as np
import pytest
import SimpleITK as sitk
from scipy.spatial import KDTree
from scipy.spatial.transform import Rotation

import limner
from benchmarks import vessel_cases
from limner import Ending
from limner.io.itk import to_simpleitk
from limner.metrics.regions import dice
from limner.phantoms.cardiac import cardiac_ct
from limner.phantoms.tubes import bent_tube, blocked_tube
from tests.scenes import BLOOD, covered, distances, line, radius_near, scan

TRUNK = line((-3, 20, 15), (63, 20, 15))
INNER = TRUNK[60:-60]
X = TRUNK[:, 0]
CLICK = (10, 20, 15)
SIDE = line((25, 20, 15), (42, 34, 20))


@pytest.fixture(scope="module")
def forked():
    return scan((TRUNK, 2.0, BLOOD), (SIDE, 1.1, BLOOD))


@pytest.mark.parametrize("radius", [0.45, 0.8, 1.5, 4.0, 11.0])
def test_centre_and_radius_from_under_a_voxel_to_an_aorta(radius):
    axis = line((-9, 18.2, 14.1), (69, 21.9, 15.8))
    (branch,) = limner.vessels(scan((axis, radius, BLOOD), noise=8), axis[300]).tree
    assert distances(axis[160:-160], [branch]).mean() < 0.1 + 0.01 * radius
    # With nothing wider in view to show the blood's true level, a thin vessel's radius is an upper bound.
    assert radius - 0.12 < np.median(branch.radii) < max(radius + 0.15, 0.95)
    assert (branch.beginning, branch.ending) == (Ending.BORDER, Ending.BORDER)


def test_a_thin_branch_is_measured_by_how_much_blur_dims_it():
    tree = limner.vessels(scan((TRUNK, 2.0, BLOOD), (SIDE, 0.5, BLOOD), noise=8), CLICK).tree
    assert np.median(tree.branches[1].radii) == pytest.approx(0.5, abs=0.12)


@pytest.mark.parametrize("click", [(10, 21.6, 15), (10, 20, 12.4), (50, 18.2, 16.8), (25, 20, 15), SIDE[150]])
def test_any_click_on_or_beside_the_tree_finds_all_of_it(forked, click):
    tree = limner.vessels(forked, click).tree
    assert covered(INNER, tree, 1.0) > 0.97
    assert covered(SIDE[30:], tree) > 0.95
    assert tree.length < 1.1 * (60 + 0.1 * len(SIDE))  # nothing is traced twice


def test_a_child_starts_on_its_parent(forked):
    parent, child = limner.vessels(forked, CLICK).tree
    assert (parent.parent, child.parent, child.ending) == (-1, parent.id, Ending.FADED)
    assert np.linalg.norm(parent.points - child.points[0], axis=1).min() < 1e-9
    assert np.linalg.norm(child.points[0] - SIDE[0]) < 1.5


def test_trifurcation_and_right_angled_twig():
    arms = [line((30, 20, 15), end) for end in ((55, 5, 15), (55, 20, 24), (55, 35, 12))]
    twig = line((15, 20, 15), (15, 36, 19))
    image = scan((TRUNK[X < 30], 2.0, BLOOD), *((arm, 1.3, BLOOD) for arm in arms), (twig, 0.55, BLOOD))
    tree = limner.vessels(image, (6, 20, 15)).tree
    assert [covered(arm[30:], tree) > 0.9 for arm in (*arms, twig)] == [True] * 4


def test_a_stenosis_is_crossed_and_measured():
    radii = 1.8 - 1.1 * np.exp(-(((X - 30) / 3) ** 2))
    (branch,) = limner.vessels(scan((TRUNK, radii, BLOOD)), CLICK).tree
    assert covered(INNER, [branch], 0.4) == 1
    assert branch.radii[10:-10].min() == pytest.approx(0.7, abs=0.15)


def test_an_occlusion_is_crossed_but_has_no_lumen():
    result = limner.vessels(scan((TRUNK[X < 26], 1.5, BLOOD), (TRUNK[X > 35], 1.5, BLOOD)), CLICK)
    (branch,) = result.tree
    assert covered(INNER, result.tree, 1.5) == 1
    assert radius_near((30.5, 20, 15), result.tree) == 0
    assert 26 < branch.points[branch.bridged, 0].min() < branch.points[branch.bridged, 0].max() < 35
    assert not result.lumen.array[..., 60:63].any()
    assert branch.uncertainty[branch.bridged].mean() > 2 * np.median(branch.uncertainty)


@pytest.mark.parametrize("click", [CLICK, (30, 20.5, 15)])
def test_calcium_is_crossed_and_left_out_of_the_lumen(click):
    lump = line((27, 22.3, 15), (33, 22.3, 15))
    result = limner.vessels(scan((lump, 1.2, 1400), (TRUNK, 1.5, BLOOD)), click)
    assert len(result.tree) == 1
    assert distances(INNER, result.tree).max() < 0.45
    assert not result.lumen.array[30, 45:, 56:65].any()


def test_an_aneurysm_is_measured():
    radii = 2.5 + 5 * np.exp(-(((X - 32) / 7) ** 2))
    tree = limner.vessels(scan((TRUNK, radii, BLOOD)), CLICK).tree
    assert tree.branches[0].radii.max() == pytest.approx(7.5, abs=0.5)


def test_a_blunt_vessel_keeps_its_length():
    (branch,) = limner.vessels(scan((TRUNK[(X > 15) & (X < 45)], 5, BLOOD)), (30, 20, 15)).tree
    assert 30 < branch.length < 41


@pytest.mark.parametrize("y", [26, 29])
def test_a_click_well_outside_is_refused_even_without_noise(y):
    with pytest.raises(limner.InputError, match="no bright vessel"):
        limner.vessels(scan((TRUNK, 1.5, BLOOD), noise=0), (30, y, 15))


def test_a_stent_is_crossed():
    along = np.arange(22, 40, 0.02)
    wires = [
        np.column_stack([along, 20 + 1.8 * np.cos(h * along + p), 15 + 1.8 * np.sin(h * along + p)])
        for h in (-1, 1)
        for p in (0, 2.1, 4.2)
    ]
    tree = limner.vessels(scan((TRUNK, 1.6, BLOOD), *((wire, 0.1, 2500) for wire in wires)), CLICK).tree
    assert len(tree) == 1
    assert covered(INNER, tree) == 1


def test_a_branch_excludes_the_aorta_but_the_aorta_includes_its_branch():
    aorta, branch = line((12, 20, -10), (12, 20, 40)), line((12, 20, 15), (55, 24, 17))
    image = scan((aorta, 10, BLOOD), (branch, 1.7, BLOOD))
    for click in (branch[105], branch[160]):  # at the very ostium, and further on
        result = limner.vessels(image, click)
        (root,) = result.tree
        assert root.beginning == Ending.WIDER
        assert 21 < root.points[0, 0] < 23.5
        assert not result.lumen.array[..., :41].any()
    tree = limner.vessels(image, (13, 18, 8)).tree
    assert np.median(tree.branches[0].radii) == pytest.approx(10, abs=0.3)
    assert covered(branch[110:], tree) > 0.95


def test_it_stops_at_bone():
    bone = line((45, 20, 15), (70, 20, 15))
    (branch,) = limner.vessels(scan((TRUNK, 1.5, BLOOD), (bone, 7, 1300)), CLICK).tree
    assert Ending.BONE in (branch.beginning, branch.ending)
    assert branch.points[:, 0].max() < 40


@pytest.mark.parametrize(
    "vein",
    [line((30, -3, 18.5), (34, 43, 18.5)), line((5, 30, 15), (20, 23.5, 15), (40, 23.5, 15), (58, 32, 15))],
)
def test_a_touching_vein_is_left_alone(vein):
    tree = limner.vessels(scan((vein, 2.0, 0.55 * BLOOD), (TRUNK, 1.5, BLOOD)), (6, 20, 15)).tree
    assert covered(INNER, tree) == 1
    assert KDTree(TRUNK).query(tree.points)[0].max() < 1


def test_a_ring_is_traced_once():
    angles = np.arange(0, 2 * np.pi, 0.008)
    ring = np.column_stack([30 + 13 * np.cos(angles), 20 + 13 * np.sin(angles), 15 + 0 * angles])
    tree = limner.vessels(scan((ring, 1.4, BLOOD)), ring[0]).tree
    assert covered(ring, tree, 2.0) > 0.97
    assert tree.length < 1.03 * 2 * np.pi * 13


def test_a_second_click_in_the_same_tree_adds_nothing(forked):
    once, twice = (limner.vessels(forked, clicks).tree for clicks in ([CLICK], [CLICK, SIDE[150]]))
    assert np.array_equal(once.points, twice.points)


def test_the_result_does_not_depend_on_the_thread_count(forked, monkeypatch):
    results = []
    for threads in ("1", "3"):
        monkeypatch.setenv("LIMNER_THREADS", threads)
        results.append(limner.vessels(forked, CLICK, seed=5))
    assert np.array_equal(results[0].tree.points, results[1].tree.points)
    assert np.array_equal(results[0].lumen.array, results[1].lumen.array)
    assert not np.array_equal(
        results[0].tree.points[:5], limner.vessels(forked, CLICK, seed=6).tree.points[:5]
    )


@pytest.mark.parametrize("unit", [1.0, 0.01])
def test_the_same_anatomy_flipped_permuted_rotated_and_rescaled(forked, unit):
    motion = np.eye(4)
    motion[:3, :3], motion[:3, 3] = unit * Rotation.from_rotvec([0.5, -0.9, 0.3]).as_matrix(), (100, -40, 7)
    reorder = np.array([[0, 0, -1, 119], [0, 1, 0, 0], [1, 0, 0, 0], [0, 0, 0, 1]])
    array = -1e-3 * forked.array[:, :, ::-1].T + 2
    image = limner.Image(array, limner.Grid(array.shape, motion @ forked.grid.affine @ reorder))
    result = limner.vessels(image, motion[:3] @ (*CLICK, 1), dark=True)
    assert len(result.tree) == 2
    assert dice(result.lumen.array.T[:, :, ::-1] > 0, limner.vessels(forked, CLICK).lumen.array > 0) > 0.96


def test_thick_slices():
    axis = line((-3, 10, 4), (63, 30, 26))
    tree = limner.vessels(scan((axis, 2.5, BLOOD), spacing=(0.5, 0.5, 3.0)), axis[300]).tree
    assert len(tree) == 1
    assert distances(axis[80:-80], tree).mean() < 0.3


def test_other_libraries_images_and_bare_arrays_agree(forked):
    before = forked.array.copy()
    expected = limner.vessels(forked, CLICK).tree.points
    nifti = nibabel.Nifti1Image(forked.array.T, np.diag([-0.5, -0.5, 0.5, 1]))
    for image, options in ((to_simpleitk(forked), {}), (nifti, {}), (forked.array, {"spacing": 0.5})):
        assert np.allclose(limner.vessels(image, CLICK, **options).tree.points, expected)
    assert np.allclose(limner.vessels(forked, (20, 40, 30), voxel=True).tree.points, expected)
    assert np.array_equal(forked.array, before)


def test_nan_voxels_count_as_background(forked):
    array = np.where(forked.array < 0, np.nan, forked.array)
    assert covered(INNER, limner.vessels(limner.Image(array, forked.grid), CLICK).tree) == 1


@pytest.mark.parametrize(
    "array",
    [np.zeros((30, 30, 30)), np.full((40, 40), 7, np.uint8), np.full((20, 20), np.nan), np.eye(3)]
    + [np.random.default_rng(n).normal(size=shape) for n in range(4) for shape in ((40, 40, 40), (90, 90))],
)
def test_an_image_without_a_vessel_is_refused(array):
    with pytest.raises(limner.InputError):
        limner.vessels(array, np.array(array.shape) // 2)


def test_the_mesh_is_closed_faces_outward_and_holds_the_volume():
    result = limner.vessels(scan((TRUNK, 3.0, BLOOD)), CLICK)
    vertices, triangles, _ = vars(result.surface()).values()
    edges = {tuple(edge) for edge in triangles[:, [0, 1, 1, 2, 2, 0]].reshape(-1, 2).tolist()}
    assert all((b, a) in edges for a, b in edges)
    assert np.linalg.det(vertices[triangles]).sum() / 6 == pytest.approx(np.pi * 9 * 60, rel=0.06)


@pytest.mark.parametrize(
    ("simulate", "size", "error"),
    [(bent_tube, 3.5, 0.078), (blocked_tube, 4, 0.03), (blocked_tube, 16, 0.2444)],
)
def test_the_thesis_tubes(simulate, size, error):
    phantom = simulate(size, seed=50)
    result = limner.vessels(phantom.image, phantom.clicks)
    assert 1 - dice(result.lumen.array > 0, phantom.lumen.array > 0) < error
    assert not result.tree.points[:, 2].any()


def test_a_single_coronal_slice_is_tracked_in_its_plane():
    phantom = bent_tube(10)
    grid = limner.Grid.regular((1, 80, 128), 1.0, (0, 7, 0), [[1, 0, 0], [0, 0, 1], [0, -1, 0]])
    result = limner.vessels(limner.Image(phantom.image.array[None], grid), (15, 7, -20.5))
    assert np.allclose(result.tree.points[:, 1], 7)
    assert dice(result.lumen.array[0] > 0, phantom.lumen.array > 0) > 0.95


def test_simulated_coronaries():
    scores = []
    for phantom in (cardiac_ct(seed, shape=(200, 384, 384)) for seed in (50, 51, 52)):
        result = limner.vessels(phantom.image, phantom.clicks)
        lines = limner.score(result.tree, phantom.tree).centreline
        scores.append(
            (lines.overlap, lines.mean_distance, dice(result.lumen.array > 0, phantom.lumen.array > 0))
        )
    overlap, distance, lumen = np.mean(scores, axis=0)
    assert overlap > 0.9
    assert distance < 0.15
    assert lumen > 0.82


def test_real_aorta_with_its_iliac_and_renal_arteries(real_data):
    case = vessel_cases.aorta()
    tree = limner.vessels(sitk.ReadImage(real_data / "angiography" / "aorta.mha"), case.clicks).tree
    assert distances(case.truth.points, tree).mean() < 0.75
    columns, rows, _ = case.image.grid.to_index(tree.points).T
    for side in (columns < 45, columns > 115):
        assert (side & (rows < 60)).any()
        assert (side & (rows > 215) & (rows < 250)).any()


def test_real_xray(real_data):
    case = vessel_cases.xray(35)
    tree = limner.vessels(case.image, case.clicks, dark=True).tree
    assert limner.score(tree, case.truth, tolerance=2).centreline.overlap > 0.85


def test_forgetting_that_vessels_are_dark_gets_a_hint(real_data):
    with pytest.raises(limner.InputError, match="add --dark"):
        limner.vessels(vessel_cases.xray(10).image, (120, 37))
