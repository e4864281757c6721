"""`track`, on real clips and simulated ventricles, and the thesis's comparisons."""

import numpy as np
from scipy import ndimage
from scipy.spatial import KDTree
from skimage.measure import find_contours

import limner
from benchmarks import motion_peers as peers
from benchmarks.data import DATA
from benchmarks.measuring import fastest, print_table, timed
from benchmarks.walkers import OCCLUSIONS, PEOPLE, rendered, walk_then_run
from limner.core.arrays import Array, Bools
from limner.core.errors import collecting
from limner.methods.motion.measures import disc_volume
from limner.metrics.regions import dice
from limner.phantoms.ventricles import CAVITY, ventricle

#: Model-labelled ellipses on the left ventricle's cavity, at the first frame and the ninth:
#: column, row, half width, half height and degrees of tilt.
CAVITIES = {
    1: [(148.4, 118.7, 15.6, 19.4, 25), (139.7, 119.0, 10.3, 12.5, 0)],
    2: [(149.8, 124.0, 14.4, 18.1, 0), (146.0, 126.2, 10.6, 11.2, 0)],
    3: [(153.5, 121.1, 14.4, 15.3, 0), (149.8, 122.4, 9.4, 11.2, 0)],
    4: [(155.5, 135.2, 20.0, 17.8, 0), (144.2, 134.2, 9.7, 14.1, 10)],
    5: [(121.3, 135.0, 15.6, 17.8, 10), (118.5, 135.6, 8.4, 9.7, 0)],
    6: [(137.1, 106.8, 18.8, 18.8, 0), (134.2, 108.6, 13.1, 13.8, 0)],
}
#: The methods were tuned on seeds under 10.
_SEEDS = range(100, 110)
_TAUGHT = 18  # frames, as in the thesis


def ellipse(x: float, y: float, wide: float, high: float, tilt: float) -> Bools:
    rows, columns = np.indices((256, 256))
    turned = (columns - x + 1j * (rows - y)) * np.exp(-1j * np.radians(tilt))
    return np.hypot(turned.real / wide, turned.imag / high) < 1


def mean_dice(found: Array, truth: Array) -> float:
    return float(np.mean([dice(a > 0, b > 0) for a, b in zip(found, truth, strict=True)]))


def people() -> None:
    rows = []
    for name in ("lucia", "rollerblade"):
        frames = limner.read(DATA / "people" / name / "frames").array
        truth = limner.read(DATA / "people" / name / "labels", labels=True).array > 0
        for way, order in (("forward", np.s_[:]), ("backward", np.s_[::-1])):
            clip, masks = frames[order], truth[order]
            ours, seconds = fastest(limner.track, clip, {0: masks[0]})
            theirs, their_seconds = timed(peers.dense_flow, clip, masks[0], grabcut=True)
            rows.append(
                {
                    "Clip": f"{name}, {way}",
                    "Dice": mean_dice(ours.labels.array[1:], masks[1:]),
                    "Seconds": seconds,
                    "OpenCV Dice": mean_dice(theirs[1:], masks[1:]),
                    "OpenCV seconds": their_seconds,
                }
            )
    print_table(rows)


def hearts() -> None:
    stem = DATA / "echo-sequence" / "patient0001_4CH_half_sequence"
    scan, truth = (limner.read(f"{stem}{end}.nii.gz").array for end in ("", "_gt"))
    rows = []
    for name, first, order in (
        ("cavity", truth[0] == 1, np.s_[:]),
        ("all three labels", truth[0], np.s_[:]),
        ("cavity, backward", truth[-1] == 1, np.s_[::-1]),
    ):
        frames, goal = scan[order], truth[order][-1] == 1
        ours, seconds = fastest(limner.track, frames, {0: first})
        theirs, their_seconds = fastest(peers.dense_flow, frames, first == 1)
        rows.append(
            {
                "Echo": name,
                "Dice": dice(ours.labels.array[-1] == 1, goal),
                "Frames a second": len(frames) / seconds,
                "OpenCV Dice": dice(theirs[-1], goal),
                "OpenCV frames a second": len(frames) / their_seconds,
            }
        )
    print_table(rows)
    rows = []
    for subject, outlines in CAVITIES.items():
        frames = limner.read(DATA / "cine-mr" / f"subject0{subject}.tif").array[np.r_[:20, 0]]
        start, systole = (ellipse(*outline) for outline in outlines)
        ours, theirs = (
            limner.track(frames, {0: start}, cycle=False).labels.array > 0,
            peers.dense_flow(frames, start),
        )
        rows.append(
            {
                "Cine MR": subject,
                "Back at the start": dice(ours[-1], start),
                "A frame before": dice(ours[-2], start),
                "At systole": dice(ours[8], systole),
                "OpenCV back at the start": dice(theirs[-1], start),
                "OpenCV at systole": dice(theirs[8], systole),
            }
        )
    print_table(rows)


def walkers() -> None:
    """The thesis's table 3.1: Dice over the 40 frames that follow the 18 given ones."""
    truths = {person: walk_then_run(person) for person in PEOPLE}

    def model_of(names: list[str]) -> limner.MotionModel:
        masks = [truths[name] for name in names]
        return limner.train("motion", [rendered(one, "none") for one in masks], masks).model

    others = {person: model_of([name for name in PEOPLE if name != person]) for person in PEOPLE}
    whole = {person: model_of([person]) for person in PEOPLE}
    variants = {
        "Default, first frame given": (1, {}, None),
        "The same, with a model of the other three": (1, {}, others),
        "Default": (_TAUGHT, {}, None),
        "Adaptive": (_TAUGHT, {"method": "adaptive"}, None),
        "Adaptive, without incremental PCA": (
            _TAUGHT,
            {"method": "adaptive", "learning": limner.Learning(basis=False)},
            None,
        ),
        "Stationary, with incremental PCA": (
            _TAUGHT,
            {"method": "adaptive", "learning": limner.Learning(law=False)},
            None,
        ),
        "Stationary": (_TAUGHT, {"method": "stationary"}, None),
        "Global: stationary, taught the whole truth": (_TAUGHT, {"method": "stationary"}, whole),
    }
    rows = []
    for name, (given, options, models) in variants.items():
        row: dict[str, object] = {"Tracker": name}
        for occlusion, noise in [*((one, 25) for one in OCCLUSIONS), ("none", 80)]:
            scores = []
            for person, truth in truths.items():
                with collecting():
                    result = limner.track(
                        rendered(truth, occlusion, noise),
                        dict(enumerate(truth[:given])),
                        model=models and models[person],
                        **options,
                    )
                scores.append(mean_dice(result.labels.array[_TAUGHT:], truth[_TAUGHT:]))
            row[f"{occlusion}, noise {noise}"] = f"{np.mean(scores):.3f} ({min(scores):.3f})"
        rows.append(row)
    print_table(rows)


def contour_error(found: Array, truth: Bools, spacing: float) -> float:
    """The mean distance between the contours, both ways, in mm."""

    def edge(mask: Bools) -> Array:
        return np.vstack(find_contours(ndimage.gaussian_filter(mask.astype(np.float32), 1), 0.5))

    pairs = [(edge(a > 0), edge(b)) for a, b in zip(found, truth, strict=True)]
    return spacing * float(
        np.mean([KDTree(x).query(y)[0].mean() for a, b in pairs for x, y in ((a, b), (b, a))])
    )


def _beating(seeds: range, **options: object) -> list[tuple[limner.Sequence, Bools]]:
    return [(frames, labels.array == CAVITY) for frames, labels in (ventricle(s, **options) for s in seeds)]


def _keys(truth: Bools, frames: list[int] | int) -> dict[int, Bools]:
    chosen = np.arange(frames) * len(truth) // frames if isinstance(frames, int) else frames
    return {int(n): truth[n] for n in chosen}


def _scored(
    cases: list[tuple[limner.Sequence, Bools]], keys: list[int] | int, method
) -> tuple[float, float, float]:
    """The mean contour error between the keys, and the mean and the worst error in ejection fraction."""
    errors, fractions = [], []
    for frames, truth in cases:
        drawn = _keys(truth, keys)
        found, free = method(frames, drawn), np.setdiff1d(range(len(truth)), list(drawn))
        errors.append(contour_error(found[free], truth[free], frames.grid.spacing[0]))
        ours, true = ([disc_volume(mask > 0, frames.grid) for mask in masks] for masks in (found, truth))
        fractions.append(100 * abs(min(ours) / max(ours) - min(true) / max(true)))
    return float(np.mean(errors)), float(np.mean(fractions)), max(fractions)


def _tracking(**options: object):
    return lambda frames, drawn: limner.track(frames, drawn, **options).labels.array


def _ventricle_model() -> limner.MotionModel:
    return limner.train("motion", *zip(*_beating(range(20, 32)), strict=True)).model


def ventricles() -> None:
    model, cases = _ventricle_model(), _beating(_SEEDS)
    suggested = limner.suggest(cases[0][0], model=model, count=4)[0].slices
    trials = {
        "Default": (cases, 4, _tracking()),
        "Default, speckle new on every frame": (_beating(_SEEDS, coherence=0), 4, _tracking()),
        "Default, one key frame": (cases, 1, _tracking()),
        "Linear": (cases, 4, lambda frames, drawn: peers.interpolated(drawn, len(frames), 1)),
        "Cubic spline": (cases, 4, lambda frames, drawn: peers.interpolated(drawn, len(frames), 3)),
        "`interpolate`": (cases, 4, _tracking(method="interpolate", cycle=True)),
        "`interpolate`, with a model": (cases, 4, _tracking(method="interpolate", model=model, cycle=True)),
        "`sparse`": (cases, 4, _tracking(method="sparse", model=model, cycle=True)),
        f"`sparse`, at the suggested {suggested}": (
            cases,
            suggested,
            _tracking(method="sparse", model=model, cycle=True),
        ),
    }
    names = ("Contour error (mm)", "Ejection fraction off by (points)", "At worst")
    print_table(
        {"Method": name, **dict(zip(names, _scored(*trial), strict=True))} for name, trial in trials.items()
    )
    rows = []
    for seed in _SEEDS[:3]:
        frames, labels = ventricle(seed, ndim=3, spacing=1.0, frames=20)
        truth = labels.array == CAVITY
        result = limner.track(frames, {0: truth[0]})
        volumes = truth.sum(axis=(1, 2, 3))
        off = 100 * (result.curves[1].beat.ejection_fraction - 1 + volumes.min() / volumes.max())
        score = mean_dice(result.labels.array[1:], truth[1:])
        rows.append({"3D, one key frame": seed, "Dice": score, names[1]: off})
    print_table(rows)


def motion_sweeps() -> None:
    """Errors in mm by order and number of outlines (thesis 3.3), and by their error (figure 2.13)."""
    model, cases = _ventricle_model(), _beating(_SEEDS[:5])
    blind = {"model": model, "cycle": True}
    methods = {
        "Default": {},
        "`interpolate`": {"method": "interpolate", **blind},
        "`sparse`": {"method": "sparse", **blind},
    }
    orders = {
        str(n): _tracking(method="interpolate", learning=limner.Learning(order=n), **blind)
        for n in range(1, 8)
    }
    print_table(
        [{"Order": "`interpolate`", **{n: _scored(cases, 4, method)[0] for n, method in orders.items()}}]
    )
    print_table(
        {"Outlines": name, **{str(n): _scored(cases, n, _tracking(**options))[0] for n in range(1, 8)}}
        for name, options in methods.items()
    )
    rows, random = [], np.random.default_rng(0)
    for amount in (0, 1, 2, 4, 8):
        hasty = [
            (frames, truth, {n: _hasty(m, amount, random) for n, m in _keys(truth, 4).items()})
            for frames, truth in cases
        ]
        row = {
            "Error in the outlines": np.mean(
                [contour_error(d.values(), t[list(d)], 0.5) for _, t, d in hasty]
            )
        }
        for name, options in methods.items():
            row[name] = np.mean([contour_error(_tracking(**options)(f, d), t, 0.5) for f, t, d in hasty])
        rows.append(row)
    print_table(rows)


def _hasty(mask: Bools, pixels: float, random: np.random.Generator) -> Bools:
    wobble = ndimage.gaussian_filter(random.normal(size=mask.shape), 20, mode="wrap")
    distances = ndimage.distance_transform_edt(~mask) - ndimage.distance_transform_edt(mask)
    return distances + pixels * wobble / wobble.std() < 0


BENCHMARKS = {
    "people": people,
    "hearts": hearts,
    "walkers": walkers,
    "ventricles": ventricles,
    "motion-sweeps": motion_sweeps,
}
