import gzip
import subprocess
import sys

import nibabel
import numpy as np
import PIL.Image
import pytest
import SimpleITK as sitk
from scipy.spatial.transform import Rotation

import limner
from limner import Grid, Image, InputError, Sequence
from limner.io import writing

ARRAY = np.arange(120, dtype=np.int16).reshape(4, 5, 6)
OBLIQUE = Grid.regular(
    ARRAY.shape, (0.5, 0.7, 3), (1, -2, 3), Rotation.from_rotvec([0.2, 0.3, 1]).as_matrix() * [1, -1, 1]
)


@pytest.mark.parametrize("suffix", [".nii", ".nii.gz", ".nrrd", ".mha"])
def test_simpleitk_finds_what_we_wrote_in_the_same_place(tmp_path, suffix):
    path = tmp_path / f"crâne 頭{suffix}"
    limner.write(path, Image(ARRAY, OBLIQUE))
    theirs, ours = sitk.ReadImage(path), limner.read(path)
    assert theirs[5, 1, 2] == ARRAY[2, 1, 5]
    assert theirs.TransformIndexToPhysicalPoint((5, 1, 2)) == pytest.approx(
        OBLIQUE.to_world([5, 1, 2]), abs=1e-4
    )
    assert ours.grid.matches(OBLIQUE)
    assert np.array_equal(ours.array, ARRAY)


@pytest.mark.parametrize("suffix", [".NII.GZ", ".nrrd", ".MHA", ".tif"])
@pytest.mark.parametrize("channels", [(), (3,)])
def test_pictures_and_sequences_survive(tmp_path, suffix, channels):
    frames = np.random.default_rng(0).integers(0, 255, (3, 5, 6, *channels), np.uint8)
    for name, data in (
        ("one", Image(frames[0], Grid.regular((5, 6)))),
        ("all", Sequence(frames, Grid.regular((5, 6)))),
    ):
        limner.write(tmp_path / f"{name}{suffix}", data)
        back = limner.read(tmp_path / f"{name}{suffix}")
        assert type(back) is type(data)
        assert np.array_equal(back.array, data.array)


def test_nifti_trailing_axis_scaling_units_and_disagreeing_forms(tmp_path, caplog):
    image = nibabel.Nifti1Image(ARRAY.T[..., None], np.diag([2e-3, 2e-3, 3e-3, 1]))
    image.set_qform(np.eye(4), 1)
    image.set_sform(np.diag([2e-3, 2e-3, 3e-3, 1]), 1)
    image.header.set_xyzt_units("meter")
    image.header.set_slope_inter(0.5, 10)
    nibabel.save(image, tmp_path / "a.nii")
    ours = limner.read_image(tmp_path / "a.nii")
    assert ours.grid.to_world([1, 1, 1]) == pytest.approx([-2, -2, 3])
    assert np.array_equal(ours.array, ARRAY / 2 + 10)
    assert "sform" in caplog.text


def test_labels_keep_their_values(tmp_path):
    limner.write(tmp_path / "near.nii", np.array([[0, 7014.9999], [2035, 0]]))
    assert limner.read_labels(tmp_path / "near.nii").values() == [2035, 7015]
    limner.write(tmp_path / "soft.nii", np.array([[0, 0.4], [1, 0]]))
    with pytest.raises(InputError, match=r"soft\.nii.*whole numbers"):
        limner.read_labels(tmp_path / "soft.nii")
    palette = PIL.Image.fromarray(np.array([[0, 2], [1, 0]], np.uint8))
    palette.putpalette([0, 0, 0, 255, 0, 0, 0, 0, 9])
    palette.save(tmp_path / "palette.png")
    palette.convert("RGB").save(tmp_path / "rgb.png")
    assert limner.read_labels(tmp_path / "palette.png").values() == [1, 2]
    assert limner.read_labels(tmp_path / "rgb.png").values() == [9, 0xFF0000]


def test_a_photograph_is_read_as_displayed_and_in_pixels(tmp_path):
    exif = PIL.Image.Exif()
    exif[0x0112] = 6  # turn clockwise to display
    PIL.Image.fromarray(ARRAY[0].astype(np.uint8)).save(tmp_path / "a.png", exif=exif, dpi=(300, 300))
    image = limner.read(tmp_path / "a.png")
    assert np.array_equal(image.array, np.rot90(ARRAY[0], -1))
    assert image.grid.spacing.tolist() == [1, 1]


@pytest.mark.parametrize("suffix", [".nii", ".nii.gz", ".nrrd", ".mha", ".png", ".tif"])
@pytest.mark.parametrize("share", [0, 0.02, 0.6])
def test_a_truncated_file_is_refused_in_one_line(tmp_path, suffix, share):
    path = tmp_path / f"cut{suffix}"
    limner.write(path, np.random.default_rng(0).integers(0, 255, (64, 64), np.uint8))
    path.write_bytes(path.read_bytes()[: int(share * path.stat().st_size)])
    done = subprocess.run([sys.executable, "-m", "limner", "info", path], capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (2, "")
    (line,) = done.stderr.splitlines()
    assert path.name in line


def test_a_header_claiming_too_much_is_refused(tmp_path, refused):
    header = nibabel.Nifti1Header()
    header.set_data_shape((30000, 30000, 30000))
    (tmp_path / "a.nii.gz").write_bytes(gzip.compress(header.binaryblock + bytes(64)))
    (tmp_path / "a.nrrd").write_text(
        "NRRD0004\ntype: short\ndimension: 3\nsizes: 9000 9000 9000\nendian: little\nencoding: raw\n\n"
    )
    for name in ("a.nii.gz", "a.nrrd"):
        assert "limit" in refused("info", tmp_path / name)


def test_outputs_are_guarded(tmp_path, cli, refused):
    source, target = tmp_path / "a.nii", tmp_path / "b.nii"
    limner.write(source, Image(ARRAY, OBLIQUE))
    target.write_text("precious")
    (tmp_path / "link.nii").symlink_to(source)
    assert "--force" in refused("convert", source, target)
    assert "input" in refused("convert", source, tmp_path / "link.nii", "--force")
    assert "cannot write" in refused("convert", source, tmp_path / "c.jpg")
    assert "volume" in refused("convert", source, tmp_path / "c.png")
    assert target.read_text() == "precious"
    assert cli("convert", source, target, "--force")[0] == 0
    assert np.array_equal(limner.read(target).array, ARRAY)


def test_an_interrupted_write_leaves_the_old_file(tmp_path, monkeypatch):
    def fail(path, data):
        path.write_text("half")
        raise KeyboardInterrupt

    (tmp_path / "a.nii").write_text("precious")
    monkeypatch.setitem(writing._VOXELS, (".nii", ".nii.gz"), fail)
    with pytest.raises(KeyboardInterrupt):
        limner.write(tmp_path / "a.nii", ARRAY, force=True)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["precious"]


def test_png_refuses_values_it_would_change(tmp_path):
    with pytest.raises(InputError, match="whole numbers"):
        limner.write(tmp_path / "a.png", np.array([[-1, 0.5]]))
