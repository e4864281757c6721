"""Training, and what a model adds, on simulated patients that it was not trained on."""

import json
import zipfile

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

import limner
from limner.methods.slices.drawing import evenly_drawn, only_slices
from limner.metrics.regions import dice
from limner.phantoms.organs import abdomen


@pytest.fixture(scope="module")
def model():
    images, labels = zip(*map(abdomen, range(6)), strict=True)
    return limner.train("slices", images, labels, validate=False, effort=0.12).model


@pytest.fixture(scope="module")
def patient():
    return abdomen(100)


def test_look_alike_organs_are_told_apart(model, patient):
    image, truth = patient
    result = limner.segment(image, model)
    assert (result.missing, sorted(result.likeness)) == ([], [1, 2])
    assert min(dice(result.labels.array == value, truth.array == value) for value in (1, 2)) > 0.93


@pytest.fixture(scope="module")
def large(model):
    return limner.SliceModel(model.organs[:1])


def test_another_scanner(large):
    image, truth = abdomen(101, (1.5, 1.5, 7))
    shown = np.interp(image.array, (-160, 240), (0, 255)).astype(np.uint8)
    turn = np.eye(4)
    turn[:3] = np.c_[Rotation.from_rotvec([0.05, 0, 0.1]).as_matrix(), [300, -40, 900]]
    # The same patient, stored with x reversed and with z as the fastest index.
    order = np.array([[0, 0, -1, image.grid.size[0] - 1], [0, 1, 0, 0], [1, 0, 0, 0], [0, 0, 0, 1]])
    grid = limner.Grid(image.grid.size, turn @ image.grid.affine @ order)
    for values in (shown, image.array + 1024):
        result = limner.segment(limner.Image(values.T[::-1], grid), large)
        assert dice(result.labels.array[::-1].T == 1, truth.array == 1) > 0.92


@pytest.mark.parametrize("method", ["sparse", "mean", "pca", "kernel", "autoregressive"])
def test_the_thesis_methods(large, patient, method):
    image, truth = patient
    rough, refined = (limner.segment(image, large, method=method, refine=refine) for refine in (False, True))
    assert (
        0.8
        < dice(rough.labels.array == 1, truth.array == 1)
        < dice(refined.labels.array == 1, truth.array == 1)
    )


def test_a_scan_without_the_organ_is_refused(large, patient):
    image, truth = patient
    emptied = np.where(truth.array == 1, -95, image.array)
    noise = np.random.default_rng(0).normal(0, 300, image.grid.shape)
    for array in (emptied, noise, np.zeros(image.grid.shape), np.full(image.grid.shape, 110)):
        with pytest.raises(limner.InputError, match="nothing in this scan"):
            limner.segment(limner.Image(array, image.grid), large)


def test_a_box_picks_one_of_two(large):
    (first, _), (second, truth) = abdomen(102), abdomen(103)
    both = np.concatenate([first.array, second.array])
    result = limner.segment(both, large, box=[0, 0, 55, 62, 59, 95], voxel=True, spacing=(3, 3, 4))
    assert dice(result.labels.array[50:] == 1, truth.array == 1) > 0.93
    assert not result.labels.array[:50].any()


@pytest.mark.parametrize("axis", [0, 1, 2])
def test_a_model_closes_the_ends(large, patient, axis):
    image, truth = patient[0], patient[1].array == 1
    keys = np.flatnonzero(evenly_drawn(truth, axis).any(axis=tuple({0, 1, 2} - {axis})))[1:-1]
    drawn = limner.Labels(only_slices(truth, axis, keys) * np.uint8(9), image.grid)
    plain, shaped, seen = (
        limner.fill(drawn, **options).labels.array
        for options in ({}, {"model": large}, {"model": large, "image": image})
    )
    assert dice(plain == 9, truth) + 0.04 < dice(shaped == 9, truth) < dice(seen == 9, truth)
    assert dice(seen == 9, truth) > 0.96
    assert np.array_equal(np.take(seen, keys, axis), np.take(drawn.array, keys, axis))


def test_suggested_slices_beat_even_ones_whichever_way_they_are_stored(large, patient):
    image, truth = patient[0], patient[1].array == 1
    (first,) = limner.suggest(image, model=large, count=4)
    scores = [
        dice(limner.fill(limner.Labels(drawn, image.grid), model=large).labels.array > 0, truth)
        for drawn in (only_slices(truth, 0, first.slices), evenly_drawn(truth, 0, 4))
    ]
    assert scores[0] > scores[1]
    flip = np.diag([1.0, 1, -1, 1])
    flipped = limner.Image(image.array[::-1], limner.Grid(image.grid.shape, image.grid.affine @ flip))
    assert limner.suggest(flipped, model=large, count=4)[0].slices == pytest.approx(
        [49 - n for n in first.slices[::-1]], abs=1
    )


def test_a_saved_model_gives_the_same_result(model, patient, tmp_path):
    limner.write_model(tmp_path / "a.limner", model)
    again = limner.read_model(tmp_path / "a.limner")
    assert np.array_equal(*(limner.segment(patient[0], one).labels.array for one in (model, again)))
    limner.write_model(tmp_path / "b.limner", again)
    assert (tmp_path / "a.limner").read_bytes() == (tmp_path / "b.limner").read_bytes()


@pytest.mark.parametrize(
    ("entry", "change", "words"),
    [
        ("model.json", lambda data: data.replace(b'"format": 1', b'"format": 99'), "later limner"),
        ("model.json", lambda data: data[:100], "damaged"),
        ("model/organs/0/histogram_cost.npy", lambda data: data.replace(b"<f4", b"|O8"), "damaged"),
        ("model/organs/0/histogram_cost.npy", lambda data: data[:-4] + b"\xff" * 4, "numbers"),
    ],
)
def test_bad_model_files(large, tmp_path, entry, change, words):
    limner.write_model(tmp_path / "good.limner", large)
    with (
        zipfile.ZipFile(tmp_path / "good.limner") as good,
        zipfile.ZipFile(tmp_path / "bad.limner", "w") as bad,
    ):
        for name in good.namelist():
            bad.writestr(name, change(good.read(name)) if name == entry else good.read(name))
    with pytest.raises(limner.InputError, match=words):
        limner.read_model(tmp_path / "bad.limner")


@pytest.fixture
def folders(tmp_path):
    for n in range(4):
        image, labels = abdomen(n, (5, 5, 6))
        limner.write(tmp_path / "images" / f"<b>{n}.nii.gz", image)
        limner.write(tmp_path / "labels" / f"<b>{n}.nrrd", labels)
    (tmp_path / "images" / "notes.txt").write_text("not a scan")
    (tmp_path / "labels" / "._0.nrrd").write_bytes(b"\0")
    return tmp_path / "images", tmp_path / "labels"


def test_the_commands(cli, folders, tmp_path, monkeypatch):
    path, report, scan = tmp_path / "m.limner", tmp_path / "report.html", folders[0] / "<b>0.nii.gz"
    training = ("train", "slices", *folders, "--label", 1, "--effort", 0.05)
    status, out, _ = cli(*training, "-o", path, "--report", report, "--json")
    assert status == 0
    assert json.loads(out)["cross_validated_dice"]["label 1"]["fill"] > 0.9
    assert "&lt;b&gt;3" in report.read_text()
    assert cli("segment", scan, "--model", path, "-o", tmp_path / "out.nii.gz")[0] == 0
    assert limner.read_labels(tmp_path / "out.nii.gz").values() == [1]
    (one,) = json.loads(cli("suggest", scan, "--model", path, "--count", 5, "--json")[1])["suggestions"]
    assert (one["axis"], len(one["slices"])) == ("z", 5)
    monkeypatch.setenv("LIMNER_THREADS", "1")
    cli(*training, "--no-validate", "-o", tmp_path / "serial.limner")
    assert (tmp_path / "serial.limner").read_bytes() == path.read_bytes()


def test_training_refusals(refused, folders, tmp_path):
    (images, labels), out = folders, ("-o", tmp_path / "m.limner")
    assert "ends in .limner" in refused("train", "slices", images, labels, "-o", tmp_path / "m.zip")
    assert "no kind" in refused("train", "slice", images, labels, *out)
    assert "label 5 is in 0 cases" in refused("train", "slices", images, labels, "--label", 5, *out)
    assert "pick some" in refused("train", "slices", labels, images, *out)
    assert "not a model" in refused(
        "segment", images / "<b>0.nii.gz", "--model", labels / "<b>0.nrrd", "-o", "x.nii"
    )
    whole = limner.read_labels(labels / "<b>1.nrrd")
    limner.write(
        labels / "<b>1.nrrd", limner.Labels(evenly_drawn(whole.array == 1, 0), whole.grid), force=True
    )
    assert "<b>1, label 1 is not a whole organ" in refused("train", "slices", images, labels, *out)
    (images / "<b>2.nii.gz").unlink()
    assert "no image of that name" in refused("train", "slices", images, labels, *out)
