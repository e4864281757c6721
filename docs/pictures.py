"""Makes the manual's pictures, all of simulations. It needs Chromium, Xvfb and xdotool."""

import json
import tempfile
from contextlib import chdir
from pathlib import Path

import numpy as np
import PIL.Image
from scipy import ndimage

import limner
from benchmarks import xray_cases
from benchmarks.browser import browse
from benchmarks.window import Window, virtual_screen
from limner.cli import run
from limner.phantoms.cardiac import cardiac_ct
from limner.phantoms.organs import abdomen
from limner.phantoms.ventricles import ventricle

HOME = Path(__file__).absolute().parent / "pictures"
#: For each picture: the command, its report, and the rows of that to show.
REPORTS = {
    "vessels": ("demo -o demo", "demo/report.html", (0, 940)),
    "stenoses": ("info demo", "demo/report.html", (894, 1247)),
    "slices": ("fill drawn.nii --image images/0.nii -o a.nii --report a.html", "a.html", (0, 620)),
    "contours": ("contour images/1.nii --init rough.nii -o b.nii --report b.html", "b.html", (0, 620)),
    "regions": ("tissues images/2.nii --classes 4 -o c.nii --report c.html", "c.html", (0, 620)),
    "atlases": ("atlas new.nii images labels --count 4 -o d.nii --report d.html", "d.html", (0, 620)),
    "shapes": (
        "train shape images labels --label 1 --effort 0.1 -o e.limner --report e.html",
        "e.html",
        (0, 800),
    ),
    "tracking": ("track beat.nii --labels first.nii --frame 0 -o f.nii --report f.html", "f.html", (0, 700)),
    "cohorts": ("batch cases.csv -o cohort", "cohort/report.html", (0, 780)),
}


def _inputs() -> None:
    spacing = (1.5, 1.5, 2.5)
    for number in range(6):
        for kind, data in zip(("images", "labels"), abdomen(number, spacing), strict=True):
            limner.write(f"{kind}/{number}.nii", data)
    limner.write("new.nii", abdomen(50, spacing)[0])
    first, second = (limner.read_labels(f"labels/{number}.nii").only(1) for number in (0, 1))
    keys = np.linspace(first.bounds()[0].start, first.bounds()[0].stop - 1, 5).round()
    drawn = first.array * np.isin(range(len(first.array)), keys)[:, None, None]
    limner.write("drawn.nii", limner.Labels(drawn, first.grid))
    limner.write("rough.nii", limner.Labels(ndimage.binary_erosion(second.array, iterations=4), second.grid))
    frames, truth = ventricle(3)
    limner.write("beat.nii", frames)
    limner.write("first.nii", truth[0])
    model = HOME.parents[1] / "tests/models/slices.limner"
    rows = [f"p{number},segment,images/{number}.nii,{model}," for number in range(7)]
    rows.append(f'p7,segment,new.nii,{model},"0,-90,-100,120,90,100"')
    Path("cases.csv").write_text("\n".join(["case,command,image,model,box", *rows]))


def _keep(name: str, picture: PIL.Image.Image) -> None:
    picture.convert("RGB").save(HOME / f"{name}.jpg", quality=72, optimize=True)


def _xray() -> None:
    trial = xray_cases.trial(4)
    limner.write("tree.csv", trial.given)
    limner.write("xray.tif", trial.xrays[0])
    Path("view.json").write_text(json.dumps({"projection": trial.projections[0].matrix.tolist()}))
    run(["register", "tree.csv", "xray.tif", "--geometry", "view.json", "-o", "pose.json"])
    _keep("xray", PIL.Image.open("pose-overlay.png"))


def _viewer() -> None:
    with virtual_screen():
        window = Window()
        window.open(Path("demo/scan.nii.gz"))
        window.press("Trace")
        for click in cardiac_ct(0).clicks:
            window.go_to(click)
            window.click(click)
        window.press("3D")
        _keep("viewer", PIL.Image.fromarray(window.screen()))
        window.viewer.close()


def main() -> None:
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        _inputs()
        for name, (line, report, (top, bottom)) in REPORTS.items():
            run(line.split())
            browse(Path(report), "--screenshot=page.png", f"--window-size=1400,{bottom + 200}")
            _keep(name, PIL.Image.open("page.png").crop((0, top, 1400, bottom)))
        _xray()
        _viewer()


if __name__ == "__main__":
    main()
