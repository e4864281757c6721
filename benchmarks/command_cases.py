"""Each command's inputs, at a multiple of their usual size. None of the multiples was tuned on."""

import json
from collections.abc import Callable
from functools import cache
from pathlib import Path

import numpy as np
import SimpleITK as sitk

import limner
from benchmarks import vessel_cases, xray_cases
from benchmarks.data import DATA
from benchmarks.potts_cases import abdomen, photo
from benchmarks.slice_cases import LIVER, model_without
from limner.core.interop import from_simpleitk
from limner.io.itk import to_simpleitk
from limner.numerics.distance import distance_to
from limner.phantoms.ventricles import ventricle

#: Writes its inputs in the working folder, and returns the command's words.
Job = Callable[[float], str]
_cardiac = cache(vessel_cases.cardiac)


def _resized(image: limner.Image, times: float) -> limner.Image:
    """With ``times`` as many voxels, over the same extent."""
    source, zoom = to_simpleitk(image), times ** (1 / image.grid.ndim)
    size, spacing = [round(side * zoom) for side in image.grid.size], (image.grid.spacing / zoom).tolist()
    kind = sitk.sitkNearestNeighbor if isinstance(image, limner.Labels) else sitk.sitkLinear
    return from_simpleitk(
        sitk.Resample(
            source, size, sitk.Transform(), kind, source.GetOrigin(), spacing, source.GetDirection()
        )
    )


def _saved(name: str, data: limner.Image | limner.Sequence, times: float = 1) -> str:
    limner.write(name, data if times == 1 else _resized(data, times), force=True)
    return name


def _points(case: vessel_cases.Case) -> str:
    return " ".join(f"--point={','.join(map(str, click))}" for click in case.clicks)


def _ct(times: float) -> str:
    scan = abdomen(1)[0]
    return _saved("ct.nii", limner.Image(scan.array.round().astype(np.int16), scan.grid), times)


def _organs(times: float) -> limner.Image:
    scan, organs = abdomen(1)
    return _resized(limner.Labels(organs, scan.grid), times)


def _five_slices(times: float) -> str:
    organs = _organs(times)
    liver = organs.array == LIVER
    keys = np.linspace(*np.flatnonzero(liver.any(axis=(1, 2)))[[0, -1]], 5).round()
    return _saved(
        "drawn.nii", limner.Labels(liver * np.isin(range(len(liver)), keys)[:, None, None], organs.grid)
    )


def _model() -> str:
    limner.write_model("liver.limner", model_without(1), force=True)
    return "--model liver.limner"


def _contour(times: float) -> str:
    scan, organs = abdomen(1)
    rough = limner.Labels(distance_to(organs != LIVER, scan.grid.spacing) > 8, scan.grid)
    return f"contour {_ct(times)} --init {_saved('rough.nii', rough, times)} -o out.nii.gz"


def _tissues(times: float) -> str:
    scan, mask = (limner.read_labels(DATA / "brain" / name) for name in ("t1.nii.gz", "tissues.nii.gz"))
    names = _saved("t1.nii", limner.Image(scan.array, scan.grid), times), _saved("mask.nii", mask, times)
    return "tissues {} --mask {} --classes 3 -o out.nii.gz".format(*names)


def _track(times: float, *, longer: bool) -> str:
    stem = DATA / "echo-sequence" / "patient0001_4CH_half_sequence"
    frames, first = limner.read(f"{stem}.nii.gz").array, limner.read(f"{stem}_gt.nii.gz").array[0]
    if longer:
        frames = np.concatenate([frames, frames[::-1]] * 5)[: max(int(times * len(frames)), 3)]
    else:
        picked = np.ix_(*(np.arange(0, side, times**-0.5).astype(int) for side in first.shape))
        frames, first = frames[:, *picked], first[picked]
    grid = limner.Grid.regular(first.shape)
    names = _saved("cine.nii", limner.Sequence(frames, grid)), _saved("drawn.png", limner.Labels(first, grid))
    return "track {} --labels {} --frame 0 -o out.nii.gz".format(*names)


def _register(times: float) -> str:
    times = max(times, 0.3)  # at a tenth, pixels are wider than most of the vessels
    trial, zoom = xray_cases.trial(2), times**0.5
    limner.write("tree.csv", trial.given, force=True)
    matrix = np.diag([zoom, zoom, 1]) @ trial.projections[0].matrix
    Path("view.json").write_text(json.dumps({"projection": matrix.tolist()}))
    picture = _saved("xray.tif", _pixels(trial.xrays[0], times))
    return f"register tree.csv {picture} --geometry view.json -o pose.json"


def _pixels(image: limner.Image, times: float) -> limner.Image:
    array = _resized(image, times).array
    return limner.Image(array, limner.Grid.regular(array.shape))


def _folders(source: Path, count: float, times: float = 1) -> str:
    """So many cases of a set, repeated where it has too few."""
    paths, home = (
        sorted((source / "images").iterdir()),
        Path(f"{source.parent.name}-{source.name}-{count}-{times}"),
    )
    for number in range(max(round(count), 4)):
        path = paths[number % len(paths)]
        labels = limner.read_labels(next((source / "labels").glob(f"{path.name.split('.')[0]}.*")))
        _saved(f"{home}/images/{number}.nii", limner.read_image(path), times)
        _saved(f"{home}/labels/{number}.nii", labels, times)
    return f"{home}/images {home}/labels"


def _hippocampus(times: float) -> str:
    target = limner.read_image(min((DATA / "hippocampus/test/images").iterdir()))
    atlases = _folders(DATA / "hippocampus/train", 30, times)
    return f"atlas {_saved('mr.nii', target, times)} {atlases} -o out.nii.gz"


def _motion(times: float) -> str:
    for number in range(max(round(10 * times), 2)):
        for kind, data in zip(("images", "labels"), ventricle(number % 10, spacing=1), strict=True):
            _saved(f"beats{times}/{kind}/{number}.nii", data)
    return f"train motion beats{times}/images beats{times}/labels -o m.limner"


def _coronary_mask(times: float) -> str:
    return _saved("mask.nii", limner.read_labels(DATA / "coronary-anatomy" / "mask.mhd"), times)


def _vessels(case: vessel_cases.Case, times: float, start: str = "") -> str:
    return f"vessels {_saved('scan.nii', case.image, times)} {start or _points(case)} -o out"


JOBS: dict[str, Job] = {
    "`vessels`, portal vein": lambda n: _vessels(vessel_cases.portal_vein(), n),
    "`vessels --auto`, simulated": lambda n: _vessels(_cardiac(100), n, "--auto"),
    "`centerlines`": lambda n: f"centerlines {_coronary_mask(n)} -o out",
    "`register`, simulated": _register,
    "`fill`, liver": lambda n: f"fill {_five_slices(n)} -o out.nii.gz",
    "`fill --image`": lambda n: f"fill {_five_slices(n)} --image {_ct(n)} -o out.nii.gz",
    "`fill --image --model`": lambda n: f"fill {_five_slices(n)} --image {_ct(n)} {_model()} -o out.nii.gz",
    "`suggest`": lambda n: f"suggest {_ct(n)} --labels {_five_slices(n)}",
    "`segment`, liver": lambda n: f"segment {_ct(n)} {_model()} -o out.nii.gz",
    "`track`, echo, by pixels": lambda n: _track(n, longer=False),
    "`track`, by frames": lambda n: _track(n, longer=True),
    "`atlas`, 30 hippocampi": _hippocampus,
    "`cut`, photograph": lambda n: (
        f"cut {_saved('a.nii', photo('106024')[0], n)} --box 174,23,314,315 -o out.nii.gz"
    ),
    "`tissues`, brain": _tissues,
    "`contour`, liver": _contour,
    "`train slices`, by cases": lambda n: (
        f"train slices {_folders(DATA / 'hippocampus/train', 20 * n)} --label 1 -o m.limner"
    ),
    "`train shape`, by cases": lambda n: (
        f"train shape {_folders(DATA / 'echo-stills/train', 20 * n)} -o m.limner"
    ),
    "`train motion`, by cases": _motion,
    "`score`, 13 organs": lambda n: (
        f"score {_saved('a.nii', _organs(n))} {_saved('b.nii', _organs(1.2 * n))}"
    ),
    "`convert`": lambda n: f"convert {_ct(n)} out.nii.gz",
    "`info`": lambda n: f"info {_ct(n)}",
}
