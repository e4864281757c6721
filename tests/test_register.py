import json
from functools import cache

import numpy as np
import PIL.Image
import pydicom
import pytest
from pydicom.dataset import FileMetaDataset
from pydicom.uid import ExplicitVRLittleEndian, XRayAngiographicImageStorage, generate_uid
from scipy import ndimage
from scipy.spatial.transform import Rotation

import limner
from benchmarks.poses import phantom_tree
from benchmarks.xray_cases import moved
from benchmarks.xray_cases import trial as make_trial
from limner import InputError, Projection
from limner.io.trees import write_profile
from limner.methods.xray.fitness import Wire
from limner.methods.xray.views import view_of
from limner.numerics.curves import resample
from limner.phantoms.angiograms import angiogram

trial = cache(make_trial)


def shift(*offset):
    matrix = np.eye(4)
    matrix[:3, 3] = offset
    return matrix


def write_run(path, frames, **tags):
    file = pydicom.Dataset()
    file.file_meta = FileMetaDataset()
    file.file_meta.TransferSyntaxUID = ExplicitVRLittleEndian
    file.SOPClassUID, file.SOPInstanceUID, file.Modality = XRayAngiographicImageStorage, generate_uid(), "XA"
    file.set_pixel_data(np.asarray(frames, np.uint8), "MONOCHROME2", 8)
    usual = {
        "DistanceSourceToPatient": 750,
        "DistanceSourceToDetector": 1050,
        "ImagerPixelSpacing": [0.45, 0.45],
    }
    for name, value in (usual | tags).items():
        setattr(file, name, value)
    file.save_as(path, enforce_file_format=True)
    return path


@pytest.mark.parametrize(
    ("angles", "source", "right", "down"),
    [
        ((0, 0), (0, 1, 0), (1, 0, 0), (0, 0, -1)),  # the patient faces the detector
        ((90, 0), (-1, 0, 0), (0, 1, 0), (0, 0, -1)),  # which is at the left hand
        ((-90, 0), (1, 0, 0), (0, -1, 0), (0, 0, -1)),
        ((0, 90), (0, 0, -1), (1, 0, 0), (0, -1, 0)),  # or over the head
    ],
)
def test_the_angles_follow_the_standard(angles, source, right, down):
    view = Projection.c_arm(*angles, 700, 1050, (0.5, 0.25), (101, 201))
    assert view.source == pytest.approx(700 * np.array(source), abs=1e-6)
    assert view(np.array([(0, 0, 0), right, down])) == pytest.approx(
        np.array([(100, 50), (103, 50), (100, 56)])
    )


def test_the_kernel_agrees_with_a_direct_look_up():
    one = trial(50)
    wire = Wire.of(one.true, 64)
    view = view_of(one.xrays[0], one.projections[0], wire, 1.2)
    poses = np.random.default_rng(0).normal(0, [0.2] * 3 + [4] * 3, (20, 6))
    for pose, cost in zip(poses, view.costs(wire, poses, 10.0), strict=True):
        points, ways = wire.posed(pose)
        pixels, flat = (
            view.projection(points),
            view.projection(points + 1e-4 * ways) - view.projection(points),
        )
        directions = (np.arctan2(flat[:, 1], flat[:, 0]) % np.pi / np.pi * 8).astype(int)
        columns, rows = np.rint(pixels / (0.7 * view.magnification)).astype(int).T
        assert cost == pytest.approx(view.maps[directions, rows, columns].clip(0, 10).mean() / 10, abs=2e-3)


@pytest.mark.parametrize("seed", range(50, 54))
def test_one_view_settles_all_but_the_depth_and_two_settle_that(seed):
    one = trial(seed, 2)
    single, double = (limner.register(one.given, one.xrays[:n], one.projections[:n]) for n in (1, 2))
    assert one.errors(single.matrix)[0] < 1050 / 750  # 1 mm at the tree
    assert one.errors(double.matrix)[1] < 0.5
    assert one.errors(single.matrix)[1] < 3 * single.depth_mm
    assert single.depth_mm > 8 * max(single.across_mm, double.depth_mm)


@pytest.mark.parametrize("form", ["mask", "dark mask", "inverted", "scaled matrix", "large", "shutter"])
def test_other_forms_of_a_view(form):
    one = trial(50)
    picture, matrix = one.xrays[0].array, one.projections[0].matrix
    mask = np.zeros(picture.shape, bool)
    for branch in one.true:
        mask[*np.rint(one.projections[0](resample(branch.points, 0.1))).astype(int).T[::-1]] = True
    mask = ndimage.binary_dilation(mask, iterations=3)
    pictures = {
        "mask": mask,
        "dark mask": 255 * ~mask,
        "inverted": 255 - picture,
        "large": picture.repeat(3, 0).repeat(3, 1),
    }
    pictures["shutter"] = picture * (np.hypot(*np.indices(picture.shape) - 256) < 250)
    matrices = {
        "scaled matrix": -0.01 * matrix,
        "large": np.array([[3, 0, 1], [0, 3, 1], [0, 0, 1]]) @ matrix,
    }
    result = limner.register(one.given, pictures.get(form, picture), matrices.get(form, matrix))
    assert one.errors(result.matrix)[0] < 1


def test_levenberg_marquardt_works_from_close_by():
    one = trial(50)
    near = moved(one.true, shift(1.5, 0, -1))
    view = one.projections[0]
    result = limner.register(near, angiogram(one.true, view), view, method="levenberg-marquardt")
    assert np.linalg.norm(view(moved(near, result.matrix).points) - view(one.true.points), axis=1).mean() < 3


def test_the_thread_count_does_not_matter(monkeypatch):
    one, matrices = trial(51), []
    for threads in ("1", "3"):
        monkeypatch.setenv("LIMNER_THREADS", threads)
        matrices.append(limner.register(one.given, one.xrays[0], one.projections[0]).matrix)
    assert (matrices[0] == matrices[1]).all()


@pytest.mark.parametrize("picture", ["another tree", "noise", "blank"])
def test_where_nothing_fits_it_says_so(picture):
    one = trial(50)
    pictures = {"another tree": trial(51).xrays[0], "noise": np.random.default_rng(0).normal(size=(512, 512))}
    with pytest.raises(InputError, match="no pose fits"):
        limner.register(one.given, pictures.get(picture, np.ones((512, 512))), one.projections[0])


def test_a_table_that_moved_between_views_is_noticed(caplog):
    one = trial(52, 2)
    second = angiogram(moved(one.true, shift(0, 0, 25)), one.projections[1])
    result = limner.register(one.given, [one.xrays[0], second], one.projections)
    assert one.errors(result.matrix)[0] < 1
    assert result.depth_mm > 1
    assert "as if the table moved" in caplog.text


def test_a_dicom_run_with_a_tree_in_the_scanners_own_frame(cli, refused, tmp_path):
    one, angles = trial(50), {"PositionerPrimaryAngle": 20, "PositionerSecondaryAngle": -15}
    views = [Projection.c_arm(20 + 4 * n, -15, 750, 1050, 0.45, (512, 512)) for n in range(4)]
    filled = [limner.VesselTree(one.true.branches[:count]) for count in (1, 2, 99, 3)]
    frames = [angiogram(tree, view).array for tree, view in zip(filled, views, strict=True)]
    run = write_run(tmp_path / "run.dcm", frames, **angles, PositionerPrimaryAngleIncrement=4)
    far = moved(one.given, shift(30, -180, 1700))
    write_profile(tmp_path / "tree.csv", far)
    assert cli("register", tmp_path / "tree.csv", run, "-o", tmp_path / "pose.json")[0] == 0
    pose = json.loads((tmp_path / "pose.json").read_text())
    assert pose["views"][0]["frame"] == 2
    assert (
        np.abs(views[2](moved(far, np.array(pose["matrix"])).points) - views[2](one.true.points)).mean() < 1
    )
    overlay = np.asarray(PIL.Image.open(tmp_path / "pose-overlay.png"))
    assert np.ptp(overlay[*(1.5 * views[2](one.true.points) + 0.75).astype(int).T[::-1]], axis=1).mean() > 40
    bare = write_run(tmp_path / "bare.dcm", frames)
    assert "primary angle" in refused("register", tmp_path / "tree.csv", bare, "-o", tmp_path / "other.json")


def test_geometry_files(cli, refused, tmp_path):
    one, command = trial(51, 2), ["register", tmp_path / "profile.csv", "-o", tmp_path / "pose.json"]
    write_profile(tmp_path / "profile.csv", one.given)
    for n in range(2):
        limner.write(tmp_path / f"{n}.png", one.xrays[n])
        (tmp_path / f"{n}.json").write_text(
            json.dumps({"projection": one.projections[n].matrix.tolist()}), "utf-8-sig"
        )
    assert "--geometry" in refused(*command, tmp_path / "0.png")
    assert "for each" in refused(
        *command, tmp_path / "0.png", tmp_path / "1.png", "--geometry", tmp_path / "0.json"
    )
    for text, message in [
        ("{", "not valid JSON"),
        ("[]", "no "),
        ('{"projection": [[1, 2]]}', "3 rows of 4"),
    ]:
        (tmp_path / "bad.json").write_text(text)
        assert message in refused(*command, tmp_path / "0.png", "--geometry", tmp_path / "bad.json")
    both = [word for n in range(2) for word in (tmp_path / f"{n}.png", "--geometry", tmp_path / f"{n}.json")]
    assert cli(*command, *both)[0] == 0
    assert one.errors(np.array(json.loads((tmp_path / "pose.json").read_text())["matrix"]))[1] < 0.5


def test_two_real_runs_agree_on_the_phantoms_turn(real_data):
    turn = np.eye(4)
    turn[:3, :3] = Rotation.from_euler("y", -90, degrees=True).as_matrix()
    tree, paths = moved(phantom_tree(), turn), [real_data / "c-arm-phantom" / name for name in ("IM5", "IM6")]
    first, second = (limner.register(tree, limner.read(path), limner.read_c_arm(path)) for path in paths)
    assert min(first.matched + second.matched) > 0.75
    assert Rotation.from_matrix(first.matrix[:3, :3] @ second.matrix[:3, :3].T).magnitude() < np.radians(3)


def test_a_fine_xray_with_a_thin_black_frame():
    one = trial(2)
    picture = ndimage.affine_transform(
        one.xrays[0].array, [1 / 3.162] * 2, output_shape=(1619, 1619), order=1
    )
    picture[-1], picture[:, -1] = 0, 0
    view = Projection(np.diag([3.162, 3.162, 1]) @ one.projections[0].matrix)
    assert one.errors(limner.register(one.given, picture, view).matrix)[0] < 0.5
