"""Every command, on images that hold next to nothing, and under a cap on memory: a result or one line."""

import gzip
import subprocess
import sys
import zipfile
from pathlib import Path

import nibabel
import numpy as np
import PIL.Image
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import limner
from limner.cohort.manifest import read_manifest
from limner.phantoms.coronaries import STEP

MODELS = Path(__file__).parent / "models"
SHAPE = (12, 24, 24)


def odd_image(kind):
    ball = np.linalg.norm(np.indices(SHAPE).T - np.array(SHAPE) / 2, axis=-1).T < 5
    array = (100 * ball + np.random.default_rng(0).normal(0, 5, SHAPE)).astype(np.float32)
    if kind == "some NaN":
        array[::3, ::2, 1::5], array[6, 12, 12] = np.nan, np.inf
    return array * {"constant": 0, "all NaN": np.nan, "huge": 1e9}.get(kind, 1) + 7, ball


def odd_mask(kind, ball):
    tiny = np.zeros(SHAPE, bool)
    tiny[[4, 8], 12, 11:13] = True
    return {"empty": ball & False, "four voxels": tiny, "full": ball | True}.get(kind, ball).astype(np.uint8)


CASES = [(image, "ball") for image in ("constant", "some NaN", "all NaN", "huge")]
CASES += [("ball", mask) for mask in ("empty", "four voxels", "full")]
LINES = [
    "vessels scan.nii --voxel --point 12,12,6 -o out",
    "vessels scan.nii --auto -o out",
    "centerlines mask.nii -o out",
    "fill slices.nii --image scan.nii -o out.nii --report out.html",
    f"fill slices.nii --image scan.nii --model {MODELS}/slices.limner -o out.nii",
    "suggest scan.nii --labels slices.nii",
    f"segment scan.nii --model {MODELS}/slices.limner -o out.nii",
    "track scan.nii --labels slices.nii -o out.nii --report out.html",
    "atlas scan.nii images labels --method joint -o out.nii",
    "tissues scan.nii --classes 2 --mask mask.nii -o out.nii --report out.html",
    "cut scan.nii --voxel --box 4,4,0,20,20,11 -o out.nii",
    "cut scan.nii --scribbles slices.nii -o out.nii",
    "contour scan.nii --init mask.nii -o out.nii --report out.html",
    "contour scan.nii --init mask.nii --method geodesic -o out.nii",
    "convert mask.nii out.stl",
]


@pytest.mark.parametrize("line", LINES, ids=lambda line: line.replace(str(MODELS), ""))
def test_next_to_nothing_gives_a_result_or_one_line(cli, tmp_path, monkeypatch, line):
    monkeypatch.chdir(tmp_path)
    grid, problems = limner.Grid.regular(SHAPE, (1, 1, 2)), {}
    for image_kind, mask_kind in CASES:
        array, ball = odd_image(image_kind)
        mask = odd_mask(mask_kind, ball)
        files = {"scan": array, "mask": mask, "slices": mask * np.isin(range(12), (4, 8))[:, None, None]}
        files |= {"images/a": array, "images/b": array, "labels/a": mask, "labels/b": mask}
        for name, content in files.items():
            limner.write(f"{name}.nii", limner.Image(content, grid), force=True)
        try:
            status, _, error = cli(*line.split(), *["--force"] * ("suggest" not in line))
        except Exception as crash:
            status, error = 1, repr(crash)
        if status and (status, error.count("\n")) != (2, 1):
            problems[image_kind, mask_kind] = error
    assert problems == {}


def test_slight_shear_and_an_upper_case_suffix(tmp_path):
    affine = np.diag([-1.0, -1.0, 2.0, 1.0])
    affine[0, 1] = 0.002
    nibabel.save(nibabel.Nifti1Image(np.ones((9, 9, 9), np.int16), affine), tmp_path / "a.nii")
    image = limner.read((tmp_path / "a.nii").rename(tmp_path / "A.NII"))
    assert image.grid.to_world((0, 8, 8)) == pytest.approx((-0.016, 8, 16), abs=1e-5)


def test_a_black_drawing_on_a_transparent_layer(tmp_path):
    picture = np.zeros((9, 9, 4), np.uint8)
    picture[2:5, 3:6, 3] = 255
    PIL.Image.fromarray(picture).save(tmp_path / "mask.png")
    assert np.array_equal(limner.read_labels(tmp_path / "mask.png").array > 0, picture[..., 3] > 0)


def too_large(folder):
    header = nibabel.Nifti1Header()
    header.set_data_shape((1200, 1200, 1200))
    header.set_data_dtype(np.int16)
    (folder / "a.nii.gz").write_bytes(gzip.compress(header.binaryblock + bytes(1000)))
    fields = "NRRD0004\ntype: short\ndimension: 3\nsizes: 1200 1200 1200\nendian: little\nencoding: raw\n\n"
    (folder / "a.nrrd").write_text(fields)
    (folder / "a.stl").write_bytes(bytes(80) + (2**32 - 1).to_bytes(4, "little") + bytes(50))
    with (folder / "a.mrk.json").open("wb") as stream:
        stream.truncate(300 << 20)
    with zipfile.ZipFile(MODELS / "motion.limner") as good, zipfile.ZipFile(folder / "a.limner", "w") as bad:
        for name in good.namelist():
            with bad.open(name, "w") as stream:
                if name.endswith("mean.npy"):
                    claim = {"descr": "<f4", "fortran_order": False, "shape": (10**12,)}
                    np.lib.format.write_array_header_1_0(stream, claim)
                else:
                    stream.write(good.read(name))
    with zipfile.ZipFile(folder / "b.limner", "w", zipfile.ZIP_DEFLATED, compresslevel=1) as bomb:
        bomb.writestr("model.json", b"[" * (20 << 20))
    limner.write(folder / "small.nii", np.ones((9, 9, 9), np.int16))


@pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's limit on address space")
def test_too_much_is_refused_under_a_cap_of_two_gigabytes(tmp_path):
    too_large(tmp_path)
    lines = [["info", f"a.{suffix}"] for suffix in ("nii.gz", "nrrd", "stl", "mrk.json")]
    lines += [["segment", "small.nii", "--model", f"{name}.limner", "-o", "out.nii"] for name in "ab"]
    program = (
        "import os, resource; os.environ.update(LIMNER_THREADS='2', OPENBLAS_NUM_THREADS='1');"
        "resource.setrlimit(resource.RLIMIT_AS, (2 << 30,) * 2);"
        f"from limner.cli import run; print([run(line) for line in {lines}])"
    )
    done = subprocess.run([sys.executable, "-c", program], cwd=tmp_path, capture_output=True, text=True)
    assert done.stdout.strip() == str([2] * 6), done.stderr
    named = [line.split(": ")[1] for line in done.stderr.splitlines() if line.startswith("limner:")]
    assert named == ["a.nii.gz", "a.nrrd", "a.stl", "a.mrk.json", "a.limner", "b.limner"]


def samples(folder):
    """For each of limner's own parsers: a good file, and its reader."""
    points = np.arange(8)[:, None] * [STEP, 0.5, 0.25]
    tree = limner.VesselTree(
        (limner.Branch(0, -1, points, np.ones(8)), limner.Branch(1, 0, -points, np.ones(8)))
    )
    limner.write(folder / "tree.csv", tree)
    limner.write_points(folder / "points.mrk.json", points[:2])
    (folder / "points.fcsv").write_text("# CoordinateSystem = LPS\n# columns = id,x,y,z\n1,2,3,4\n2,5,6,7\n")
    (folder / "view.json").write_text('{"projection": [[900, 0, 250, 1], [0, 900, 250, 2], [0, 0, 1, 800]]}')
    (folder / "cases.csv").write_text('case,command,image,box,voxel\na,cut,a.nii,"1,2,3,4",yes\nb,info,b,,\n')
    limner.write(
        folder / "a.seg.nrrd",
        limner.Labels(np.arange(27).reshape(3, 3, 3) % 3, limner.Grid.regular((3,) * 3)),
    )
    readers = {
        "tree.csv": limner.read_tree,
        "points.mrk.json": limner.read_points,
        "points.fcsv": limner.read_points,
        "view.json": limner.read_geometry,
        "cases.csv": lambda path: read_manifest(path, folder),
        "a.seg.nrrd": limner.read_labels,
    }
    return [(folder / name, (folder / name).read_bytes(), read) for name, read in readers.items()]


PIECES = [
    b"",
    b"-1",
    b"0",
    b"1e999",
    b"nan",
    b"9" * 30,
    b",",
    b";",
    b"\n",
    b'"',
    b"[",
    b"{}",
    b"null",
    b"\0",
    b"../",
]


def test_damaged_files_are_read_or_refused(tmp_path):
    @settings(max_examples=1200, derandomize=True, deadline=None, database=None)
    @given(
        st.sampled_from(samples(tmp_path)),
        st.lists(
            st.tuples(st.integers(0, 999), st.integers(0, 6), st.sampled_from(PIECES)), min_size=1, max_size=3
        ),
    )
    def check(sample, edits):
        path, content, read = sample
        for place, length, piece in edits:
            start = place % len(content)
            content = content[:start] + piece + content[start + length :]
        path.write_bytes(content)
        try:
            found = read(path)
        except limner.InputError as error:
            assert str(error).startswith(f"{path}: ") and "\n" not in str(error)
            return
        if isinstance(found, list):
            assert all(case.folder.resolve().parent == tmp_path.resolve() for case in found)
        elif not isinstance(found, limner.Labels):
            assert np.isfinite(getattr(found, "points", getattr(found, "matrix", found))).all()

    check()


def test_slips_that_would_give_a_wrong_result_are_refused(refused, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    array, ball = odd_image("ball")
    grid = limner.Grid.regular(SHAPE)
    limner.write("scan.nii", limner.Image(array.astype(np.int16), grid))
    limner.write("drawn.nii", limner.Labels(ball * np.isin(range(12), (3, 6, 9))[:, None, None], grid))
    limner.write("aside.nii", limner.Labels(ball, limner.Grid.regular(SHAPE, origin=(20, 0, 0))))
    assert "along z" in refused("fill", "drawn.nii", "--axis", "x", "-o", "out.nii")
    assert "do not overlap" in refused("convert", "aside.nii", "out.nii", "--reference", "scan.nii")
    assert "like a scan" in refused("convert", "scan.nii", "out.stl")
    assert "as DICOM" in refused("convert", "drawn.nii", "out.dcm", "--reference", "scan.nii")
