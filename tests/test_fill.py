"""Filling without a model, against shapes that are known in closed form."""

import numpy as np
import pytest
from scipy import ndimage

import limner
from limner.methods.slices.drawing import evenly_drawn, only_slices
from limner.metrics.regions import dice
from limner.phantoms.organs import abdomen

Z, Y, X = np.indices((41, 64, 72))


def ball(centre=(20, 32, 36), radii=(18, 22, 26)):
    return (
        sum(((axis - at) / radius) ** 2 for axis, at, radius in zip((Z, Y, X), centre, radii, strict=True))
        < 1
    )


def disc(y, x, radius):
    return np.hypot(Y - y, X - x) < radius


def filled(drawn, **options):
    return limner.fill(drawn, **options).labels.array


@pytest.mark.parametrize("axis", [0, 1, 2])
def test_an_ellipsoid_is_rounded_along_any_axis(axis):
    drawn = evenly_drawn(ball(), axis)
    result = limner.fill(drawn * np.uint8(7), spacing=(1, 1, 2.5))
    (found,) = result.slices[7].items()
    assert found[0] == "zyx"[axis]
    assert dice(result.labels.array == 7, ball()) > 0.965
    assert np.array_equal(np.take(result.labels.array > 0, found[1], axis), np.take(drawn, found[1], axis))


def test_outlines_that_do_not_overlap_are_joined():
    tubes = disc(8, 8 + 1.4 * Z, 4) | disc(56, 64 - 1.4 * Z, 4)
    for keys in ([0, 10, 20, 30, 40], [0, 13, 40]):
        result = filled(only_slices(tubes, 0, keys))
        assert dice(result > 0, tubes) > 0.93
        assert ndimage.label(result)[1] == 2


def test_a_fork_stays_in_one_piece():
    spread = (Z - 10).clip(0) * 0.9
    fork = disc(32, 36 - spread, 4) | disc(32, 36 + spread, 4)
    result = filled(only_slices(fork, 0, [0, 10, 25, 40]))
    assert ndimage.label(result)[1] == 1
    assert dice(result > 0, fork) > 0.8


def test_a_thin_wall_keeps_its_hole():
    wall = disc(32, 30 + 0.3 * Z, 10 + 0.4 * Z) & ~disc(32, 30 + 0.3 * Z, 7 + 0.4 * Z)
    result = filled(only_slices(wall, 0, [0, 20, 40]))
    assert dice(result > 0, wall) > 0.85
    assert all(ndimage.label(plane == 0)[1] == 2 for plane in result)


def test_neighbouring_slices_that_disagree_do_not_fling_the_shape_away():
    tube = disc(32, 36, 12)
    drawn = only_slices(tube, 0, [0, 40]) | only_slices(disc(32, 37, 13.5), 0, [1])
    assert dice(filled(drawn) > 0, tube) > 0.8


def test_slices_drawn_in_pairs():
    drawn = only_slices(ball(), 1, [11, 12, 21, 22, 32, 33, 43, 44, 52, 53])
    assert dice(filled(drawn) > 0, ball()) > 0.97


def test_three_crossing_slices_give_the_whole():
    drawn = only_slices(ball(), 0, [20]) | only_slices(ball(), 1, [32]) | only_slices(ball(), 2, [36])
    result = limner.fill(drawn)
    assert result.slices == {1: {"z": [20], "y": [32], "x": [36]}}
    assert dice(result.labels.array > 0, ball()) > 0.93


def test_labels_drawn_on_slices_of_their_own_pass_through_each_others():
    one, two = ball((20, 32, 18), (18, 20, 14)), ball((22, 32, 52), (13, 16, 14))
    drawn = evenly_drawn(one, 0) * 300 + evenly_drawn(two, 0, 4) * -2
    result = filled(drawn.astype(np.int16))
    assert min(dice(result == 300, one), dice(result == -2, two)) > 0.93


def test_labels_drawn_together_leave_their_slices_alone():
    truth = np.where(ball(radii=(9, 10, 11)), 2, ball()).astype(np.uint8)
    keys = [3, 9, 15, 20, 25, 31, 37]
    result = filled(truth * only_slices(truth > 0, 0, keys))
    assert np.array_equal(result[keys], truth[keys])
    assert dice(result == 2, truth == 2) > 0.88
    assert result[ball(radii=(15, 18, 22))].all()  # no seam between the two


def test_one_label_follows_another_without_a_waist():
    truth = (ball() * (1 + (Z > 20))).astype(np.uint8)
    result = filled(truth * only_slices(ball(), 0, [3, 10, 16, 25, 31, 37]))
    assert dice(result > 0, ball()) > 0.97
    assert min(dice(result == value, truth == value) for value in (1, 2)) > 0.93


def test_a_solid_label_is_kept_as_it_is():
    pair = ball((20, 10, 12), (8, 6, 8)) | ball((20, 10, 55), (8, 6, 8))
    other = ball((20, 42, 36), (18, 15, 20))
    result = filled((pair + 2 * evenly_drawn(other, 0)).astype(np.uint8))
    assert np.array_equal(result == 1, pair)
    assert dice(result == 2, other) > 0.95


def test_the_image_improves_the_shape_whatever_its_scale_and_the_threads(monkeypatch):
    image, labels = abdomen(3)
    truth = labels.array == 1
    drawn = limner.Labels(evenly_drawn(truth, 0, 4), image.grid)
    result = filled(drawn, image=image)
    assert 1 - dice(result > 0, truth) < 0.4 * (1 - dice(filled(drawn) > 0, truth))
    assert dice(filled(drawn, image=limner.Image(1 - image.array / 3000, image.grid)) > 0, result > 0) > 0.985
    monkeypatch.setenv("LIMNER_THREADS", "1")
    assert np.array_equal(filled(drawn, image=image), result)


def test_fine_scans_are_worked_on_coarsely_and_keep_their_slices():
    image, labels = abdomen(3, (0.55, 0.55, 4))
    truth = labels.array == 1
    drawn = evenly_drawn(truth, 2)
    result = limner.fill(drawn, image=image)
    assert np.array_equal(*(each[..., result.slices[1]["x"]] for each in (result.labels.array > 0, drawn)))
    assert dice(result.labels.array > 0, truth) > 0.96


def test_a_blank_image_leaves_about_the_smooth_shape():
    assert dice(filled(evenly_drawn(ball(), 0), image=np.zeros(Z.shape)) > 0, ball()) > 0.9


@pytest.mark.parametrize("with_image", [False, True])
def test_errors_lie_where_the_doubt_is(with_image):
    image, labels = abdomen(4)
    truth = labels.array == 1
    result = limner.fill(
        limner.Labels(evenly_drawn(truth, 0), image.grid), image=image if with_image else None
    )
    doubt, wrong = result.uncertainty.array, (result.labels.array > 0) != truth
    assert doubt.min() == 0 == doubt[result.slices[1]["z"]].max()
    assert 0.5 < doubt.max() <= 1
    assert doubt[wrong].mean() > 3 * doubt[truth & ~wrong].mean()


def test_the_next_slice_is_in_the_widest_gap():
    image, labels = abdomen(4)
    first, last = np.flatnonzero((labels.array == 1).any(axis=(1, 2)))[[0, -1]]
    drawn = only_slices(labels.array == 1, 0, [first, first + 3, first + 6, last])
    (one,) = limner.suggest(image, labels=drawn, count=2)
    assert (one.label, one.axis, len(set(one.slices))) == (1, "z", 2)
    assert first + 10 < one.slices[0] < last - 3
    assert image.grid.to_index(one.points)[:, 2] == pytest.approx(one.slices, abs=0.01)


def test_labels_may_be_a_flipped_crop_of_the_scan_but_not_on_other_voxels():
    image, labels = abdomen(3)
    drawn = limner.Labels(evenly_drawn(labels.array == 1, 0), image.grid)
    box = drawn.bounds()
    crop = image.grid.cropped(box)
    flip = np.diag([-1.0, 1, 1, 1])
    flip[0, 3] = crop.size[0] - 1
    flipped = limner.Labels(drawn.array[box][..., ::-1], limner.Grid(crop.shape, crop.affine @ flip))
    assert np.array_equal(filled(flipped, image=image), filled(drawn, image=image))
    finer = limner.Labels(drawn.array, limner.Grid.regular(drawn.grid.shape, (3, 3, 2), image.grid.origin))
    with pytest.raises(limner.InputError, match="not the image's"):
        limner.fill(finer, image=image)


def test_the_command(cli, refused, tmp_path):
    image, labels = abdomen(5)
    drawn = limner.Labels(labels.array * only_slices(labels.array > 0, 0, np.arange(0, 50, 5)), image.grid)
    for name, data in (("scan", image), ("drawn", drawn), ("solid", labels)):
        limner.write(tmp_path / f"{name}.nii.gz", data)
    scan, given, out = (tmp_path / f"{name}.nii.gz" for name in ("scan", "drawn", "out"))
    extras = ("--uncertainty", tmp_path / "doubt.nrrd", "--report", tmp_path / "report.html")
    assert cli("fill", given, "--image", scan, "-o", out, *extras) == (0, "", "")
    result = limner.read_labels(out)
    assert min(dice(result.array == value, labels.array == value) for value in (1, 2)) > 0.94
    assert limner.read_image(tmp_path / "doubt.nrrd").grid.matches(image.grid)
    assert cli("fill", given, "-o", out, "--force")[0] == 0
    assert "is an input" in refused("fill", given, "--image", scan, "-o", given, "--force")
    assert "no gaps" in refused("fill", tmp_path / "solid.nii.gz", "-o", out, "--force")
    assert "is this the scan" in refused("fill", scan, "-o", out, "--force")
    assert "--model" in refused("suggest", scan)


@pytest.mark.parametrize(
    ("labels", "options", "words"),
    [
        (np.zeros((5, 6, 7)), {}, "0 labels"),
        (np.ones((6, 7)), {}, "2D"),
        (only_slices(ball(), 0, [20]), {}, "one slice"),
        (evenly_drawn(ball(), 0), {"axis": "xy"}, "no axis"),
        (evenly_drawn(ball(), 0), {"model": "liver.limner"}, "read_model"),
    ],
)
def test_refusals(labels, options, words):
    with pytest.raises(limner.InputError, match=words):
        limner.fill(labels, **options)


def test_a_real_spleen(real_data):
    image = limner.read_image(real_data / "abdomen-ct/images/case02.nii.gz")
    truth = limner.read_labels(real_data / "abdomen-ct/labels/case02.nii.gz").array == 1
    assert dice(filled(evenly_drawn(truth, 0), image=image) > 0, truth) > 0.95


def test_an_earlier_result_saves_work_and_changes_nothing():
    from limner.phantoms.organs import abdomen

    scan, truth = abdomen(3, (5, 5, 5))
    drawn = np.zeros_like(truth.array)
    for value in (1, 2):
        held = np.flatnonzero((truth.array == value).any(axis=(1, 2)))
        for key in np.linspace(held[0], held[-1], 3).astype(int):
            drawn[key][truth.array[key] == value] = value
    first = limner.fill(limner.Labels(drawn.copy(), scan.grid), image=scan)
    key = first.slices[1]["z"][0] + 3
    drawn[key][truth.array[key] == 1] = 1
    again, afresh = (
        limner.fill(limner.Labels(drawn, scan.grid), image=scan, earlier=one) for one in (first, None)
    )
    assert np.array_equal(again.labels.array, afresh.labels.array)
    assert [one is other for one, other in zip(first.parts, again.parts, strict=True)] == [False, True]
