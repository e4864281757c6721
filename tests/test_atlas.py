"""Label fusion against brute force and SimpleITK; multi-atlas segmentation on simulated patients."""

import numpy as np
import pytest
import SimpleITK as sitk
from scipy import ndimage

import limner
from limner.methods.atlas.correction import _by_the_closest
from limner.metrics.regions import dice
from limner.phantoms.organs import abdomen

METHODS = ["learned", "joint", "patch", "local", "global", "majority", "staple"]


@pytest.fixture
def raters():
    random = np.random.default_rng(0)
    truth = np.digitize(ndimage.gaussian_filter(random.normal(size=(12, 30, 30)), 2), [0, 0.03, 0.06])
    slips = (0.05, 0.1, 0.2, 0.3, 0.45)
    return [
        np.where(random.random(truth.shape) < p, random.integers(0, 4, truth.shape), truth).astype(np.uint8)
        for p in slips
    ]


def test_majority_is_a_count_and_keeps_values(raters):
    values = np.array([-3, 0, 7, 70_000])
    counts = np.array([np.sum([one == n for one in raters], axis=0) for n in range(4)])
    result = limner.fuse((values[one] for one in raters), probabilities=True)
    assert result.values == values.tolist()
    assert np.array_equal(result.labels.array, values[counts.argmax(axis=0)])
    assert result.probabilities.array == pytest.approx(counts / 5)


def test_binary_staple_is_simpleitks(raters):
    masks, peer = [(one > 1).astype(np.uint8) for one in raters], sitk.STAPLEImageFilter()
    expected = sitk.GetArrayFromImage(peer.Execute([sitk.GetImageFromArray(one) for one in masks]))
    result = limner.fuse(masks, method="staple", probabilities=True)
    assert result.probabilities.array[1] == pytest.approx(expected, abs=1e-4)
    assert result.confusion[:, 1, 1] == pytest.approx(peer.GetSensitivity(), abs=1e-4)
    assert result.confusion[:, 0, 0] == pytest.approx(peer.GetSpecificity(), abs=1e-4)


def test_staple_of_many_labels_is_simpleitks(raters):
    expected = sitk.GetArrayFromImage(sitk.MultiLabelSTAPLE([sitk.GetImageFromArray(one) for one in raters]))
    assert np.array_equal(limner.fuse(raters, method="staple").labels.array, expected)


@pytest.mark.parametrize("shape", [(150, 60), (10, 44, 40)])
@pytest.mark.parametrize("method", METHODS[:5])
def test_one_right_atlas_outweighs_several_that_are_wrong_alike(method, shape):
    random = np.random.default_rng(1)
    *_, y, x = np.indices(shape)
    discs = [np.hypot(y - 22, x - 20 - shift) < 12 for shift in (0, 0, 4, 4, 4, 4)]
    target, *images = (
        gain * (disc + random.normal(0, 0.05, shape) * (method != "global"))
        for gain, disc in zip((1, 500, 3, 9, 1, 2), discs, strict=True)
    )
    result = limner.fuse(
        [5 * disc for disc in discs[1:]], method=method, image=target, images=images, probabilities=True
    )
    assert dice(result.labels.array == 5, discs[0]) > 0.93 > dice(discs[2], discs[0]) + 0.1
    assert result.probabilities.array.sum(axis=0) == pytest.approx(1, abs=1e-3)
    assert np.mean((result.probabilities.array[1] > 0.5) == (result.labels.array == 5)) > 0.999


def test_fusion_refusals(raters):
    for labels, options, words in (
        ([], {}, "no label maps"),
        (raters, {"method": "joint"}, "needs the image"),
        (raters, {"image": raters[0], "images": raters[:2]}, "as many"),
        ([raters[0], raters[1][1:]], {}, "does not fit"),
        ([np.arange(900).reshape(30, 30)], {}, "over 255 labels"),
    ):
        with pytest.raises(limner.InputError, match=words):
            limner.fuse(labels, **options)


def test_the_command(cli, refused, tmp_path, monkeypatch):
    for n in range(5):
        image, labels = abdomen(n, (4, 4, 5))
        moved = limner.Grid.regular(image.grid.shape, image.grid.spacing, 100.0 * n)
        limner.write(tmp_path / "images" / f"{n}.nii.gz", limner.Image(image.array * (1 + n), moved))
        limner.write(tmp_path / "labels" / f"{n}.nii.gz", limner.Labels(labels.array * np.int16(300), moved))
    image, truth = abdomen(50)
    limner.write(tmp_path / "scan.nii.gz", image)
    line = ("atlas", tmp_path / "scan.nii.gz", tmp_path / "images", tmp_path / "labels")
    assert cli(*line, "-o", tmp_path / "out.nii.gz", "--probabilities", tmp_path / "p.nii.gz") == (0, "", "")
    result, soft = limner.read_labels(tmp_path / "out.nii.gz"), limner.read(tmp_path / "p.nii.gz")
    assert min(dice(result.array == 300 * n, truth.array == n) for n in (1, 2)) > 0.93
    assert np.mean(300 * soft.array.argmax(axis=0) == result.array) > 0.9999
    assert "is an input" in refused(*line, "-o", tmp_path / "labels/0.nii.gz", "--force")
    monkeypatch.setenv("LIMNER_THREADS", "1")
    cli(*line, "-o", tmp_path / "serial.nii.gz")
    assert np.array_equal(limner.read_labels(tmp_path / "serial.nii.gz").array, result.array)


def test_selection_passes_over_an_atlas_that_does_not_match():
    (image, _), cases = abdomen(50, (5, 5, 6)), [abdomen(n, (5, 5, 6)) for n in range(3)]
    cases[1] = tuple(type(one)(one.array[:, ::-1], one.grid) for one in cases[1])
    result = limner.atlas(image, *zip(*cases, strict=True), count=2, method="majority")
    assert sorted(result.atlases) == ["0", "2"]


def test_a_real_hippocampus(real_data):
    folder = real_data / "hippocampus"
    name = sorted((folder / "test/images").iterdir())[0].name
    result = limner.atlas(
        limner.read_image(folder / "test/images" / name),
        folder / "train/images",
        folder / "train/labels",
        count=8,
    )
    assert dice(result.labels.array > 0, limner.read_labels(folder / "test/labels" / name).array > 0) > 0.87


def test_atlases_that_found_the_organ_outweigh_more_that_each_missed_it():
    y, x = np.indices((60, 90))
    shifts = [(0, 0), (1, 0), (0, 1), (0, 17), (0, 19), (14, 12), (-14, 12), (-10, 14), (9, 16)]
    masks = np.array([np.hypot(y - 30 - dy, x - 35 - dx) < 14 for dy, dx in shifts])[:, None]
    plain = masks.mean(axis=0, dtype=np.float32)
    fused = (0.5 * plain + 0.3 * masks[0]).astype(np.float32)  # the patches lean the right way, too weakly
    assert dice(fused > 0.5, masks[0]) < 0.85
    assert dice(_by_the_closest(fused, plain, lambda: iter(masks)) > 0.5, masks[0]) > 0.95
