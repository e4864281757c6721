"""Mending a stored result: `--exclude`, `--root`, and a mask that the user edited."""

import numpy as np
import pytest

import limner
from tests.scenes import BLOOD, covered, line, scan

TRUNK, SIDE = line((-3, 8, 13), (63, 8, 13)), line((25, 8, 13), (42, 22, 18))


@pytest.fixture(scope="module")
def image():
    return scan((TRUNK, 2.0, BLOOD), (SIDE, 1.2, BLOOD), size=(60, 26, 26))


@pytest.fixture(scope="module")
def result(image):
    return limner.vessels(image, (10, 8, 13), root=(0.5, 8, 13))


@pytest.fixture
def extend_result(cli, image, result, tmp_path):
    """Run the command on the stored result; returns its stderr and the directory of the new result."""
    limner.write(tmp_path / "ct.nii", image)
    limner.save_vessels(tmp_path / "first", result, image)

    def run_command(*options):
        arguments = (tmp_path / "ct.nii", "--extend", tmp_path / "first", "-o", tmp_path / "second")
        status, _, error = cli("vessels", *arguments, *options)
        assert status == 0, error
        return error, tmp_path / "second"

    return run_command


def read_mask(directory):
    return limner.read_labels(directory / "lumen.nii.gz").array > 0


def test_an_excluded_branch_leaves_the_tree_and_the_mask(extend_result, result):
    _, directory = extend_result("--exclude", "36,17,16")
    (trunk,), mask = limner.read_tree(directory), read_mask(directory)
    assert covered(TRUNK[60:-60], [trunk]) == 1
    assert not mask[:, 25:].any()
    assert np.array_equal(mask[:, :15], result.lumen.array[:, :15] > 0)


def test_a_cut_after_a_new_root_trims_upstream(extend_result, result):
    assert result.tree.points[0, 0] < 2
    _, directory = extend_result("--root", "59,8,13", "--cut", "15,8,13")
    trunk, side = limner.read_tree(directory)
    assert trunk.points[[0, -1], 0] == pytest.approx([59.5, 15], abs=1)
    assert side.parent == trunk.id
    assert not read_mask(directory)[..., :22].any()


@pytest.mark.parametrize("has_checksum", [True, False])
def test_an_unedited_result_keeps_its_points_and_its_mask(extend_result, result, tmp_path, has_checksum):
    if not has_checksum:
        (tmp_path / "first" / "lumen.checksum").unlink()
    error, directory = extend_result()
    assert "edited" not in error
    assert np.array_equal(read_mask(directory), result.lumen.array > 0)
    assert limner.read_tree(directory).radii == pytest.approx(result.tree.radii, abs=1e-4)


def test_an_edited_mask_is_measured_again(extend_result, result, tmp_path):
    z, y, x = np.indices(result.lumen.grid.shape) * 0.5
    mask = (result.lumen.array > 0) & (y < 10.6)
    mask &= np.hypot(y - 8, z - 13) < 2.6 - 1.7 * np.exp(-(((x - 45) / 4) ** 4))
    limner.write(tmp_path / "first" / "lumen.nii.gz", limner.Labels(mask, result.lumen.grid), force=True)
    error, directory = extend_result()
    assert "was edited" in error
    assert np.array_equal(read_mask(directory), mask)
    (trunk,) = limner.read_tree(directory)
    assert trunk.points[0, 0] < 5
    assert trunk.radii[np.abs(trunk.points[:, 0] - 45) < 1] == pytest.approx(0.9, abs=0.25)
