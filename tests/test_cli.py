import json
import os
import re
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import pytest
from vtkmodules.vtkFiltersCore import vtkMassProperties
from vtkmodules.vtkIOGeometry import vtkSTLReader
from vtkmodules.vtkIOXML import vtkXMLPolyDataReader

import limner
from limner.core import jit
from limner.phantoms.tubes import bent_tube
from tests.scenes import BLOOD, line, scan


@pytest.fixture(scope="module")
def volume(tmp_path_factory):
    path = tmp_path_factory.mktemp("scan") / "Secret Name.nii.gz"
    image = scan((line((-3, 20, 15), (63, 20, 15)), 2, BLOOD), (line((25, 20, 15), (42, 34, 20)), 1.1, BLOOD))
    limner.write(path, limner.Image(image.array, limner.Grid.regular(image.grid.shape, 0.5, (-100, 0, 0))))
    return path


def read_with(reader, path):
    reader.SetFileName(str(path))
    reader.Update()
    return reader.GetOutput()


def test_vessels_writes_files_that_others_can_read(cli, volume, tmp_path):
    assert cli("vessels", volume, "--point", "-90,20,15", "-o", tmp_path)[::2] == (0, "")
    names = [
        "branches.csv",
        "centerlines.vtp",
        "dilations.csv",
        "lesions.csv",
        "lumen.checksum",
        "lumen.nii.gz",
        "lumen.stl",
        "profile.csv",
        "report.html",
        "segments.csv",
        "unassessable.csv",
    ]
    assert sorted(path.name for path in tmp_path.iterdir()) == names
    assert (tmp_path / "profile.csv").read_text().startswith("branch,parent,x,y,z,radius,")
    tree, lumen = limner.read_tree(tmp_path), limner.read_labels(tmp_path / "lumen.nii.gz")
    assert [branch.parent for branch in tree] == [-1, 0]
    assert tree.branches[1].ending == limner.Ending.FADED
    assert lumen.grid.matches(limner.read(volume).grid)

    lines = read_with(vtkXMLPolyDataReader(), tmp_path / "centerlines.vtp")
    assert lines.GetNumberOfLines() == 2
    assert lines.GetPoint(9) == pytest.approx(tree.points[9], abs=1e-3)
    assert lines.GetFieldData().GetAbstractArray("SPACE").GetValue(0) == "LPS"
    for name, radii in (("Radius", tree.radii), ("MaximumInscribedSphereRadius", tree.branches[0].inscribed)):
        assert lines.GetPointData().GetArray(name).GetValue(9) == pytest.approx(radii[9], abs=1e-3)
    mass = vtkMassProperties()
    mass.SetInputData(read_with(vtkSTLReader(), tmp_path / "lumen.stl"))
    assert mass.GetVolume() == pytest.approx(lumen.array.sum() / 8, rel=0.1)

    report = (tmp_path / "report.html").read_text()
    assert report.count('class="branch"') == 2
    assert "Secret" not in report
    assert all(address.startswith(("data:", "#")) for address in re.findall(r'(?:href|src)="([^"]*)', report))
    assert json.loads(cli("score", tmp_path, tmp_path / "centerlines.vtp", "--json")[1])["overlap"] == 1


def test_a_picture_gives_a_picture_and_users_text_stays_text(cli, tmp_path):
    phantom = bent_tube(14)
    limner.write(tmp_path / "a.png", (255 - phantom.image.array / 6).astype(np.uint8))
    (tmp_path / "points.csv").write_text("X;Y\n15;20,5\n")
    assert (
        cli(
            "vessels",
            tmp_path / "a.png",
            "--points",
            tmp_path / "points.csv",
            "--dark",
            "-o",
            tmp_path / "out",
        )[0]
        == 0
    )
    assert limner.score(limner.read_labels(tmp_path / "out" / "lumen.png"), phantom.lumen).dice > 0.9
    result = limner.vessels(phantom.image, phantom.clicks)
    limner.save_vessels(tmp_path / "named", result, phantom.image, facts={"Case": "<script>x</script>"})
    assert "<script>" not in (tmp_path / "named" / "report.html").read_text()


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ([], "--point"),
        (["--point", "90,-20,15"], "if it is RAS, give -90,20,15"),
        (["--point", "20,40,30"], "--voxel"),
        (["--point", "-90,20"], "3D"),
        (["--point", "-90,20,15", "--point", "1,2"], "3 finite numbers"),
        (["--point", "a,b,c"], "not a point"),
        (["--point", "-90,nan,15"], "finite"),
        (["--point", "-90,5,5"], "no bright vessel"),
        (["--points", "missing.csv"], "missing.csv: no such file"),
        (["--pont", "1,2,3"], "--pont"),
    ],
)
def test_mistakes_get_one_line_and_write_nothing(refused, volume, tmp_path, options, cause):
    assert cause in refused("vessels", volume, "-o", tmp_path / "out", *options)
    assert not (tmp_path / "out").exists()


def test_results_are_replaced_only_by_force_and_inputs_never(cli, refused, volume, tmp_path):
    (tmp_path / "profile.csv").write_text("x,y,z\n-90,20,15\n")
    assert "--force" in refused("vessels", volume, "--point", "-90,20,15", "-o", tmp_path)
    assert "input" in refused(
        "vessels", volume, "--points", tmp_path / "profile.csv", "-o", tmp_path, "--force"
    )
    assert "is a file" in refused("vessels", volume, "--point", "-90,20,15", "-o", volume)
    assert cli("vessels", volume, "--point", "-90,20,15", "-o", tmp_path, "--force")[0] == 0


def test_a_calibrated_picture_keeps_its_spacing_and_no_old_file_stays(tmp_path):
    array = bent_tube(14).image.array
    (tmp_path / "lumen.stl").touch()
    limner.save_vessels(tmp_path, limner.vessels(array, (6, 8), spacing=0.4), array, force=True)
    assert limner.read_labels(tmp_path / "lumen.nii.gz").grid.spacing == pytest.approx(0.4)
    assert not (tmp_path / "lumen.stl").exists()


def test_info(cli, volume):
    facts = json.loads(cli("info", volume, "--json")[1])
    assert (facts["size"], facts["origin"], facts["orientation"]) == ([120, 80, 60], [-100, 0, 0], "LPS")
    assert re.search(r"spacing +0.5, 0.5, 0.5", cli("info", volume)[1])


def test_demo(cli, tmp_path):
    status, out, _ = cli("demo", "-o", tmp_path)
    printed = float(re.search(r"overlap +([\d.]+)", out)[1])
    rescored = limner.score(limner.read_tree(tmp_path), limner.read_tree(tmp_path / "truth.csv")).centreline
    assert status == 0
    assert printed == pytest.approx(rescored.overlap, abs=2e-3)
    assert printed > 0.85


def test_the_wheel_is_whole_and_its_help_imports_nothing_heavy(tmp_path):
    root = Path(__file__).parents[1]
    subprocess.run(
        [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path], cwd=root, check=True
    )
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        wheel.extractall(tmp_path)
        assert {"limner/py.typed", "limner/__init__.pyi", "limner/reports/templates/page.html"} <= set(
            wheel.namelist()
        )
    script = "import sys, limner.cli as c; c.run(['--help']); print(c.__file__, 'numpy' in sys.modules)"
    environment = os.environ | {"PYTHONPATH": str(tmp_path)}
    out = subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, env=environment, text=True)
    assert out.endswith(f"{tmp_path / 'limner' / 'cli' / '__init__.py'} False\n")


def test_kernels_run_where_no_cache_can_be_written(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("LIMNER_CACHE", str(tmp_path / "file"))
    monkeypatch.setattr(jit, "cache_folder", jit.cache_folder.__wrapped__)
    assert jit.cache_folder() is None
    assert jit.kernel(lambda x: 2 * x)(21) == 42


def test_a_command_loads_pydicom_for_dicom_alone(tmp_path):
    from pydicom.data import get_testdata_file

    script = "import sys, limner.cli\ntry: limner.cli.main()\nfinally: print('pydicom' in sys.modules)"
    for source, target, loaded in (
        (get_testdata_file("CT_small.dcm"), "a.nii", True),
        ("a.nii", "b.nii", False),
    ):
        line = [sys.executable, "-c", script, "convert", source, target]
        assert subprocess.check_output(line, cwd=tmp_path, text=True).split()[-1] == str(loaded)
