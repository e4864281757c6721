"""Reports as a browser shows them."""

import json
import re
import shutil

import pytest

import limner
from benchmarks.browser import browse
from limner.phantoms.organs import abdomen
from limner.phantoms.ventricles import ventricle
from tests import scenes

pytestmark = pytest.mark.skipif(not shutil.which("chromium"), reason="needs Chromium")

_PROBE = """<script>addEventListener("load", async () => {
  const sources = [...document.querySelectorAll("img, image")].map(one => one.src || one.href.baseVal);
  const widths = await Promise.all(sources.map(source => new Promise(done => {
    const picture = new Image();
    picture.onload = picture.onerror = () => done(picture.naturalWidth);
    picture.src = source;
  })));
  console.log("probe " + JSON.stringify({
    widths, fetched: performance.getEntriesByType("resource").length,
    overflow: document.documentElement.scrollWidth - innerWidth}));
});</script>"""


@pytest.mark.parametrize(
    "line",
    [
        "vessels tube.nii --point 30,20,15 -o .",
        "tissues trunk.nii --classes 3 -o out.nii --report report.html",
        "track beat.nii --labels first.nii --frame 0 -o out.nii --report report.html",
    ],
)
def test_a_report_loads_whole_offline_and_without_errors(cli, tmp_path, monkeypatch, line):
    monkeypatch.chdir(tmp_path)
    frames, truth = ventricle(frames=8, spacing=1.5)
    tube = scenes.scan((scenes.line((5, 20, 15), (55, 20, 15)), 2.0, 400), spacing=(1, 1, 1))
    for name, data in {
        "tube": tube,
        "trunk": abdomen(0, (6, 6, 6))[0],
        "beat": frames,
        "first": truth[0],
    }.items():
        limner.write(f"{name}.nii", data)
    assert cli(*line.split())[0] == 0
    with (tmp_path / "report.html").open("a") as page:
        page.write(_PROBE)
    (said,) = re.findall(r'CONSOLE\S* "(.*)", source', browse(tmp_path / "report.html", "--dump-dom").stderr)
    found = json.loads(said.removeprefix("probe "))
    assert min(found["widths"]) > 0 and found["fetched"] == 0 and found["overflow"] <= 0
