import csv
import os
import shutil
import subprocess
import sys
import threading
import time

import numpy as np
import psutil
import pytest

import limner
from limner.cohort.doubts import add_doubts
from limner.cohort.manifest import read_manifest

pytest.importorskip("distributed")


def ball(path, radius, side=24):
    inside = np.linalg.norm(np.indices((side,) * 3).T - side / 2, axis=-1) < radius
    noise = np.random.default_rng(0).normal(50, 3, inside.shape)
    grid = limner.Grid.regular(inside.shape, spacing=(2, 2, 2.5))
    limner.write(path, limner.Image((100 * inside + noise).astype(np.int16), grid), force=True)
    return inside


def manifest(folder, *rows, header=("case", "command", "image", "classes")):
    with (folder / "cases.csv").open("w", newline="", encoding="utf-8") as stream:
        csv.writer(stream).writerows([header, *rows])
    return folder / "cases.csv"


def summary(folder):
    with (folder / "summary.csv").open(encoding="utf-8-sig") as stream:
        return {row["case"]: row for row in csv.DictReader(stream)}


@pytest.fixture(scope="module")
def scheduler():
    """In this process, so that each test need not wait for workers to start."""
    from distributed import LocalCluster

    loopback = {"protocol": "tcp", "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with LocalCluster(n_workers=1, processes=False, **loopback) as cluster:
        yield cluster.scheduler_address


def test_a_cohort_on_this_computer(tmp_path):
    names = ["a", "<script>alert(1)</script>", "=1+1", "患者 é", "../up", "f", "tiny"]
    balls = [ball(tmp_path / f"{n}.nii.gz", 3 if name == "tiny" else 8) for n, name in enumerate(names)]
    (tmp_path / "cut.nii.gz").write_bytes((tmp_path / "0.nii.gz").read_bytes()[:500])
    rows = [(name, "tissues", f"{n}.nii.gz", 2) for n, name in enumerate(names)]
    bad = [
        ("cut", "tissues", "cut.nii.gz", 2),
        ("typo", "tisues", "0.nii.gz", 2),
        ("k", "tissues", "0.nii.gz", "x"),
    ]
    out, addresses = tmp_path / "out", set()
    line = [sys.executable, "-m", "limner", "batch", manifest(tmp_path, *rows, *bad), "-o", out]
    process = psutil.Popen(line, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True)
    while process.poll() is None:
        time.sleep(0.2)
        try:
            for one in (process, *process.children(recursive=True)):
                addresses |= {c.laddr.ip for c in one.net_connections() if c.status == "LISTEN"}
        except psutil.Error:
            continue
    assert addresses == {"127.0.0.1"}
    assert (process.returncode, process.communicate()[1].count("\n")) == (1, 3)

    table = summary(out)
    assert [row["status"] for row in table.values()] == ["ok"] * 7 + ["failed"] * 3
    assert "'=1+1" in table and "cut.nii.gz" in table["cut"]["message"]
    assert float(table["a"]["label_2_ml"]) == pytest.approx(balls[0].sum() * 0.01)
    assert np.array_equal(limner.read(out / "患者 é" / "labels.nii.gz").array == 2, balls[3])
    assert not (tmp_path / "up").exists()
    page = (out / "report.html").read_text(encoding="utf-8")
    assert "<script>alert" not in page and page.count("<img") == 7 and str(tmp_path) not in page
    assert page.index(">typo<") < page.index(">tiny<") < page.index(">a<")


def test_a_rerun_redoes_only_what_changed(tmp_path, scheduler):
    (home := tmp_path / "home").mkdir()
    for name in "abcde":
        ball(home / f"{name}.nii.gz", 8)
    rows = {name: [name, "tissues", f"{name}.nii.gz", 2] for name in "abcde"}

    def redone():
        files = {name: home / "out" / name / "labels.nii.gz" for name in rows}
        before = {name: path.exists() and path.stat().st_mtime_ns for name, path in files.items()}
        result = limner.batch(manifest(home, *rows.values()), home / "out", scheduler=scheduler)
        assert all(case.status == "ok" and case.measures for case in result.cases)
        return "".join(name for name, path in files.items() if path.stat().st_mtime_ns != before[name])

    assert (redone(), redone()) == ("abcde", "")
    stamp = (home / "a.nii.gz").stat()
    ball(home / "a.nii.gz", 6)
    os.utime(home / "a.nii.gz", ns=(stamp.st_atime_ns, stamp.st_mtime_ns))
    rows["b"][3] = 3
    (home / "out" / "c" / "labels.nii.gz").unlink()
    (home / "d.nii.gz").touch()
    assert redone() == "abc"
    home = shutil.copytree(home, tmp_path / "moved")
    assert redone() == ""


def test_an_edited_result_is_kept_unless_forced(tmp_path, scheduler):
    ball(tmp_path / "a.nii.gz", 8)
    cases, result = manifest(tmp_path, ("a", "tissues", "a.nii.gz", 2)), tmp_path / "out/a/labels.nii.gz"
    limner.batch(cases, tmp_path / "out", scheduler=scheduler)
    time.sleep(0.05)
    result.write_bytes(b"an afternoon's corrections")
    (case,) = limner.batch(cases, tmp_path / "out", scheduler=scheduler).cases
    assert (case.status, case.measures) == ("ok", {}) and "was edited" in case.doubts[0]
    ball(tmp_path / "a.nii.gz", 6)
    (case,) = limner.batch(cases, tmp_path / "out", scheduler=scheduler).cases
    assert "was edited" in case.message and result.read_bytes() == b"an afternoon's corrections"
    limner.batch(cases, tmp_path / "out", scheduler=scheduler, force=True)
    assert np.unique(limner.read(result).array).tolist() == [1, 2]


def test_commands_of_every_shape_share_a_manifest(tmp_path, scheduler):
    inside = ball(tmp_path / "a.nii.gz", 8)
    grid = limner.read(tmp_path / "a.nii.gz").grid
    limner.write(tmp_path / "truth.nii.gz", limner.Labels(inside.astype(np.uint8), grid))
    sparse = inside * np.isin(np.arange(24), (5, 8, 12, 16, 19))[:, None, None]
    limner.write(tmp_path / "drawn.nii.gz", limner.Labels(sparse.astype(np.uint8), grid))
    rows = [
        {"command": "info", "image": "a.nii.gz"},
        {"command": "convert", "image": "a.nii.gz", "output": "a.nrrd"},
        {"command": "cut", "image": "a.nii.gz", "box": "2,2,2,21,21,21", "voxel": "yes", "report": "yes"},
        {"command": "fill", "labels": "drawn.nii.gz", "uncertainty": "TRUE"},
        {"command": "score", "result": "truth.nii.gz", "truth": "truth.nii.gz"},
        {"command": "suggest", "image": "a.nii.gz", "labels": "drawn.nii.gz"},
    ]
    header = ["case", *dict.fromkeys(name for row in rows for name in row)]
    cells = [[row["command"], *(row.get(name, "") for name in header[1:])] for row in rows]
    result = limner.batch(manifest(tmp_path, *cells, header=header), tmp_path / "out", scheduler=scheduler)
    assert [case.message for case in result.cases] == [""] * 6
    assert float(summary(tmp_path / "out")["score"]["dice"]) == 1
    for name in ("convert/a.nrrd", "cut/report.html", "fill/uncertainty.nii.gz", "info/thumbnail.jpg"):
        assert (tmp_path / "out" / name).exists()


def test_a_killed_worker_stops_nothing(tmp_path):
    from distributed import Client

    for number in range(30):
        ball(tmp_path / f"{number}.nii.gz", 8, side=40)
    cases = manifest(tmp_path, *((number, "tissues", f"{number}.nii.gz", 2) for number in range(30)))
    card = ["--scheduler-file", tmp_path / "scheduler.json", "--host", "127.0.0.1"]
    card += ["--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
    dask = [sys.executable, "-m", "dask"]
    lines = [[*dask, "scheduler", "--port", "0", *card]]
    lines += [[*dask, "worker", "--nthreads", "1", "--no-nanny", *card]] * 2
    processes, left = [subprocess.Popen(line, stderr=subprocess.DEVNULL, cwd=tmp_path) for line in lines], []

    def kill_one():
        deadline = time.monotonic() + 200
        while len(list(tmp_path.glob("out/*/labels.nii.gz"))) < 4 and time.monotonic() < deadline:
            time.sleep(0.01)
        processes[1].kill()
        left.append(30 - len(list(tmp_path.glob("out/*/labels.nii.gz"))))

    try:
        with Client(scheduler_file=tmp_path / "scheduler.json", set_as_default=False) as client:
            client.wait_for_workers(2, timeout=60)
            (killer := threading.Thread(target=kill_one)).start()
            result = limner.batch(cases, tmp_path / "out", scheduler=client.scheduler.address)
            killer.join()
            assert left[0] > 0 and len(client.nthreads()) == 1
    finally:
        for process in processes:
            process.kill()
            process.wait()
    assert [case.status for case in result.cases] == ["ok"] * 30
    assert not list(tmp_path.glob("out/*/.limner-*"))


@pytest.mark.parametrize(
    "text",
    [
        "\ufeffCase;Command;Image;Classes\r\n007;Tissues;sub\\a.nii;3.0\r\n;;;\r\n",
        "My study\n\ncase\tcommand\timage\t--classes\tage\n007\tlimner tissues\t sub/a.nii \t3\t54\n",
    ],
)
def test_manifests_as_people_save_them(tmp_path, text):
    (tmp_path / "messy.csv").write_bytes(text.encode())
    clean = manifest(tmp_path, ("007", "tissues", "sub/a.nii", 3))
    assert read_manifest(tmp_path / "messy.csv", tmp_path) == read_manifest(clean, tmp_path)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("case,command,image\na,info,x\nA,info,y", "line 3"),
        ("case,command,image,clases\na,tissues,x,3", "'classes'"),
        ("case,command,image,point\na,vessels,x,1,2,3", "in quotes"),
        ("case,command\n", "no rows"),
    ],
)
def test_a_wrong_manifest_is_refused_whole(tmp_path, refused, text, cause):
    (tmp_path / "cases.csv").write_text(text)
    assert cause in refused("batch", tmp_path / "cases.csv", "-o", tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_only_the_odd_ones_are_doubted():
    sizes = [{"ml": size} for size in (1400.0, 1900.0, 1250.0, 1600.0, 1500.0, 1700.0, 1350.0, 200.0)]
    cases = [limner.CaseResult("", "segment", "ok", measures=measures) for measures in (*sizes, {})]
    add_doubts(cases)
    assert [bool(case.doubts) for case in cases] == [False] * 7 + [True] * 2
