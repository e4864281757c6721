import csv
import json

import numpy as np
import PIL.Image
import pytest

import limner
from limner import Grid, Image, InputError, Sequence
from limner.metrics.regions import dice
from limner.phantoms.ventricles import CAVITY, ventricle

FRAMES, _LABELS = ventricle(51, spacing=1.3, frames=12, modality="mr")
TRUTH = (_LABELS.array == CAVITY).astype(np.uint8)
DRAWN = TRUTH * (np.arange(12) == 2)[:, None, None].astype(np.uint8)


def is_right(path):
    found = limner.read(path, labels=True).array.reshape(TRUTH.shape)
    return min(dice(a > 0, b > 0) for a, b in zip(found, TRUTH, strict=True)) > 0.95


def pictures(folder, arrays, name="{}.png"):
    folder.mkdir()
    for number, array in arrays:
        PIL.Image.fromarray(array).save(folder / name.format(number))
    return folder


def video(path, frames, codec="FFV1"):
    cv2 = pytest.importorskip("cv2")
    writer = cv2.VideoWriter(str(path), cv2.VideoWriter_fourcc(*codec), 25, frames.shape[2:0:-1])
    for frame in frames:
        writer.write(np.ascontiguousarray(frame[..., ::-1]))
    writer.release()
    return path


@pytest.fixture
def clip(tmp_path):
    limner.write(tmp_path / "cine.nii.gz", FRAMES)
    limner.write(tmp_path / "drawn.nii.gz", Sequence(DRAWN, FRAMES.grid))
    return "track", tmp_path / "cine.nii.gz", "--labels", tmp_path / "drawn.nii.gz"


def test_the_command_writes_labels_a_table_and_a_report(cli, clip, tmp_path):
    out, table, report = (tmp_path / name for name in ("out.nii.gz", "sizes.csv", "report.html"))
    status, printed, _ = cli(*clip, "-o", out, "--table", table, "--report", report, "--json")
    assert status == 0
    assert is_right(out)
    written = limner.read(out)
    assert written.grid.matches(FRAMES.grid)
    assert written.frame_time == pytest.approx(1 / 12)
    rows = list(csv.DictReader(table.read_text().splitlines()))
    assert [float(row["area_mm2"]) for row in rows] == pytest.approx(written.array.sum(axis=(1, 2)) * 1.69)
    assert (rows[2]["status"], float(rows[6]["time_s"])) == ("drawn", pytest.approx(0.5))
    fraction = json.loads(printed)["label 1"]["if a ventricle"]["ejection_fraction_percent"]
    assert f"{fraction}%" in report.read_text()
    assert report.read_text().count("data:image/jpeg") == 12
    limner.write(tmp_path / "truth.nii.gz", Sequence(TRUTH, FRAMES.grid))
    expected = np.mean([dice(a > 0, b > 0) for a, b in zip(written.array, TRUTH, strict=True)])
    assert json.loads(cli("score", out, tmp_path / "truth.nii.gz", "--json")[1])["dice"] == pytest.approx(
        expected
    )


def test_a_volume_is_read_as_frames_and_keeps_its_grid(cli, tmp_path):
    grid = Grid.regular(TRUTH.shape, (1.3, 1.3, 40), (5, 6, 7), [[0, 0, 1], [1, 0, 0], [0, 1, 0]])
    limner.write(tmp_path / "cine.nrrd", Image(FRAMES.array, grid))
    crop = np.s_[2:3, 10:95, 12:90]
    limner.write(tmp_path / "drawn.nrrd", Image(7 * DRAWN[crop], grid.cropped(crop)))
    assert (
        cli("track", tmp_path / "cine.nrrd", "--labels", tmp_path / "drawn.nrrd", "-o", tmp_path / "out.nii")[
            0
        ]
        == 0
    )
    assert is_right(tmp_path / "out.nii")
    assert limner.read_labels(tmp_path / "out.nii").grid.matches(grid)
    assert limner.read_labels(tmp_path / "out.nii").values() == [7]


def test_an_ultrasound_has_no_position_to_disagree_with():
    scan = Sequence(FRAMES.array, Grid.regular(TRUTH.shape[1:], 1.3))
    labels = Image(DRAWN, Grid.regular(TRUTH.shape, 1, direction=np.diag([-1, -1, 1])))
    assert dice(limner.track(scan, labels).labels.array > 0, TRUTH > 0) > 0.97


def test_an_oblique_slice_through_time():
    direction = np.linalg.qr(np.random.default_rng(0).normal(size=(3, 3)))[0]
    grid = Grid.regular((1, *TRUTH.shape[1:]), (1.3, 1.3, 8), (30, -20, 90), direction)
    result = limner.track(Sequence(FRAMES.array[:, None], grid), Sequence(DRAWN[:, None], grid))
    assert result.labels.grid is grid
    as_volume = Image(DRAWN, Grid(DRAWN.shape, grid.affine))
    assert (
        limner.track(Sequence(FRAMES.array[:, None], grid), as_volume).labels.array == result.labels.array
    ).all()
    assert dice(result.labels.array[:, 0] > 0, TRUTH > 0) > 0.97
    assert (result.unit, result.curves[1].sizes[2]) == ("mm2", pytest.approx(TRUTH[2].sum() * 1.69))


@pytest.mark.parametrize("labels", ["folder", "picture", "stack"])
def test_frames_in_a_folder_come_in_natural_order(cli, tmp_path, labels):
    frames = pictures(tmp_path / "frames", enumerate(FRAMES.array, 1), "frame {}.PNG")
    (frames / "notes.txt").write_text("12 frames")
    (frames / "._frame 1.PNG").write_bytes(b"\0")
    masks = pictures(tmp_path / "masks", [(3, 255 * TRUTH[2])], "mask_{:03}.png")
    limner.write(tmp_path / "drawn.tif", Sequence(DRAWN, FRAMES.grid))
    given = {
        "folder": [masks],
        "picture": [masks / "mask_003.png", "--frame", 2],
        "stack": [tmp_path / "drawn.tif"],
    }
    assert cli("track", frames, "--labels", *given[labels], "-o", tmp_path / "out.tif")[0] == 0
    assert is_right(tmp_path / "out.tif")


def test_a_folder_with_strangers_is_refused(tmp_path):
    frames = pictures(tmp_path / "frames", [*enumerate(FRAMES.array), ("mask0", TRUTH[0])])
    with pytest.raises(InputError, match="not frames of one series"):
        limner.read(frames)
    PIL.Image.fromarray(TRUTH[0, 1:]).save((frames / "mask0.png").replace(frames / "12.png"))
    with pytest.raises(InputError, match=r"12\.png differs"):
        limner.read(frames)


def test_video_is_read_in_its_colours_and_at_its_rate(tmp_path):
    frames = np.random.default_rng(0).integers(0, 255, (5, 32, 48, 3), np.uint8)
    clip = limner.read(video(tmp_path / "plain.avi", frames).rename(tmp_path / "vidéo 心.avi"))
    assert (clip.array == frames).all()
    assert clip.frame_time == pytest.approx(0.04)


def test_a_video_is_tracked_and_a_damaged_one_refused(cli, refused, tmp_path):
    path = video(tmp_path / "cine.avi", np.repeat(FRAMES.array[..., None], 3, axis=-1), "MJPG")
    limner.write(tmp_path / "drawn.tif", Sequence(DRAWN, FRAMES.grid))
    assert cli("track", path, "--labels", tmp_path / "drawn.tif", "-o", tmp_path / "out.tif")[0] == 0
    assert is_right(tmp_path / "out.tif")
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    assert "cut short" in refused("info", path)


def test_outputs_are_checked_first(refused, clip, tmp_path):
    frames = pictures(tmp_path / "frames", enumerate(FRAMES.array), "{}.tif")
    assert "is an input" in refused(*clip, "-o", clip[3], "--force")
    assert "is an input" in refused("track", frames, *clip[2:], "-o", frames / "3.tif", "--force")
    assert "one frame" in refused(*clip, "-o", tmp_path / "out.png")
    assert ".csv" in refused(*clip, "-o", tmp_path / "out.tif", "--table", tmp_path / "sizes.xlsx")
    assert not (tmp_path / "out.tif").exists()


def test_train_suggest_and_track_from_files(cli, refused, clip, tmp_path):
    for seed in range(3):
        frames, labels = ventricle(seed, spacing=1.6, frames=16, modality="mr")
        labels.array[1:5] = labels.array[6:] = 0
        limner.write(tmp_path / "cines" / f"{seed}.nii.gz", frames)
        limner.write(tmp_path / "labels" / f"{seed}.nii.gz", labels)
    model, report = tmp_path / "beat.limner", tmp_path / "training.html"
    training = ("train", "motion", tmp_path / "cines", tmp_path / "labels", "-o", model)
    assert "label 9" in refused(*training, "--label", 9)
    assert json.loads(cli(*training, "--report", report, "--json")[1])["label 2"]["frames"] == 48
    assert "Label 2" in report.read_text()
    for options in (["--model", model], [], ["--labels", clip[3]]):
        first = json.loads(cli("suggest", clip[1], *options, "--count", 3, "--json")[1])["suggestions"][0]
        assert first["axis"] == "t"
        assert len(set(first["slices"]) & set(range(12))) == 3
    assert 2 not in first["slices"]
    limner.write(tmp_path / "one.png", TRUTH[2])
    one = cli("suggest", clip[1], "--labels", tmp_path / "one.png", "--frame", 2, "--count", 3, "--json")
    assert json.loads(one[1])["suggestions"] == [first]
    assert cli(*clip, "--model", model, "-o", tmp_path / "out.nrrd")[0] == 0
    assert is_right(tmp_path / "out.nrrd")
    assert "train slices" in refused(
        "segment", clip[1], "--frame", 0, "--model", model, "-o", tmp_path / "s.nii"
    )
