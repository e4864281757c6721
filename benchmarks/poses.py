"""`register`, on simulated views and on two real runs. Seeds under 100 were tuned on."""

from dataclasses import replace

import numpy as np
from scipy.spatial.transform import Rotation

import limner
from benchmarks.data import DATA
from benchmarks.measuring import print_table, timed
from benchmarks.vessel_cases import real_arteries
from benchmarks.xray_cases import Trial, moved, trial
from limner.core.errors import collecting
from limner.methods.xray.condensation import EVALUATIONS, Range, condensed
from limner.methods.xray.fitness import Wire
from limner.methods.xray.views import view_of
from limner.numerics.curves import smooth

_METHODS = ("condensation", "levenberg-marquardt")


def _summary(trials: list[Trial], views: int = 1, method: str = "condensation") -> dict[str, object]:
    rows = []
    for one in trials:
        try:
            with collecting():
                result, seconds = timed(
                    limner.register, one.given, one.xrays[:views], one.projections[:views], method=method
                )
        except limner.InputError:
            continue
        centre = one.true.points.mean(axis=0)
        beam = centre - one.projections[0].source
        depth = (moved(one.given, result.matrix).points.mean(axis=0) - centre) @ beam / np.linalg.norm(beam)
        rows.append((*one.errors(result.matrix), seconds, result.depth_mm, abs(depth) < 2 * result.depth_mm))
    projected, solid, seconds, stated, covered = np.transpose(rows or [[np.nan] * 5])
    return {
        "Within 1 mm": f"{np.sum(projected < 1) / len(trials):.0%}",
        "Refused": len(trials) - len(rows),
        "Wrong": int(np.sum(projected >= 1)),
        "Projected (mm)": np.median(projected),
        "3D (mm)": np.median(solid),
        "Worst 3D": solid.max(),
        "Stated depth sd": np.median(stated),
        "Within 2 sd": f"{covered.mean():.0%}",
        "Seconds": np.median(seconds),
        "Slowest": np.sort(seconds)[-min(2, len(seconds))],  # the very slowest is the first
    }


def poses() -> None:
    anatomy = real_arteries()
    trials = [trial(seed, 2, arteries=anatomy if seed >= 170 else None) for seed in range(100, 200)]
    print_table(
        {"": f"{m}, {views} view(s)", **_summary(trials, views, m)}
        for m, views in [(_METHODS[0], 1), (_METHODS[0], 2), (_METHODS[1], 1)]
    )
    strangers = [
        replace(one, given=other.given, true=other.true)
        for one, other in zip(trials[:30], trials[2:], strict=False)
    ]
    print_table(
        {"Another patient's tree, views": n, "Refused, of 30": _summary(strangers, n)["Refused"]}
        for n in (1, 2)
    )


def _roughened(one: Trial, error: float, seed: int) -> Trial:
    """As if the tree had been segmented with smooth errors of so many mm along each axis."""
    random, branches = np.random.default_rng(seed), []
    for branch in one.given:
        wobble = smooth(random.normal(size=(len(branch.points) + 100, 3)), 12.0)[50:-50]
        branches.append(replace(branch, points=branch.points + error * wobble / wobble.std()))
    return replace(one, given=limner.VesselTree(tuple(branches)))


def pose_curves() -> None:
    """The thesis's figures 4.18 to 4.20, and its comparison with random search."""
    seeds = range(100, 120)
    clean = [trial(seed) for seed in seeds]
    series = {
        "Noise": {
            f"{noise:.0%}": [trial(seed, noise=noise) for seed in seeds]
            for noise in (0.0, 0.04, 0.08, 0.12, 0.16)
        },
        "Segmentation error (mm)": {
            f"{e:g}": [_roughened(one, e, n) for n, one in enumerate(clean)] for e in (0, 0.25, 0.5, 0.75, 1)
        },
    }
    for name, cases in series.items():
        rows = [
            {name: m, **{level: _summary(trials, 1, m) for level, trials in cases.items()}} for m in _METHODS
        ]
        print_table(
            {
                k: v
                if k == name
                else f"{len(seeds) - v['Refused']} posed, {v['Projected (mm)']:.2f}".removesuffix(", nan")
                for k, v in row.items()
            }
            for row in rows
        )
    errors = []
    for one in clean:
        wire, within = Wire.of(one.given, 64), Range(np.zeros(3), np.radians(25), 25.0)
        view = view_of(one.xrays[0], one.projections[0], wire, 1.2)
        searches = condensed([view], wire, within, 1, 0), within.drawn(EVALUATIONS, np.random.default_rng(0))
        errors.append(
            [one.errors(wire.matrix(found[view.costs(wire, found, 2.5).argmin()]))[0] for found in searches]
        )
    ours, random = np.transpose(errors)
    print_table(
        [
            {
                "Poses tried": EVALUATIONS,
                "Condensation, unpolished": np.median(ours),
                "Random search": np.median(random),
                "Condensation better": f"{np.sum(ours < random)} of {len(ours)}",
            }
        ]
    )


def phantom_tree() -> limner.VesselTree:
    """Vukicevic and others' reconstruction of their phantom, which has no radii and a frame of its own."""
    words = (DATA / "c-arm-phantom" / "Centerlines.vtk").read_text().split()
    start, cells = words.index("POINTS") + 3, words.index("CELLS")
    points, numbers = np.array(words[start:cells], float).reshape(-1, 3), iter(words[cells + 3 :])
    lines = [
        points[[int(next(numbers)) for _ in range(int(next(numbers)))]] for _ in range(int(words[cells + 1]))
    ]
    return limner.VesselTree(
        tuple(limner.Branch(n, 0 if n else -1, line, np.full(len(line), 1.2)) for n, line in enumerate(lines))
    )


def c_arm() -> None:
    """Each run is registered alone. Their turns agree only if the angles are read the right way."""
    tree, paths = phantom_tree(), [DATA / "c-arm-phantom" / name for name in ("IM5", "IM6")]
    results = [limner.register(tree, limner.read(path), limner.read_c_arm(path), angle=180) for path in paths]
    change = results[0].matrix @ np.linalg.inv(results[1].matrix)
    places = [moved(tree, result.matrix).points.mean(axis=0) for result in results]
    print_table(
        [
            {
                "On vessels": ", ".join(f"{result.matched[0]:.0%}" for result in results),
                "Turns apart (degrees)": np.degrees(Rotation.from_matrix(change[:3, :3]).magnitude()),
                "Places apart (mm)": np.linalg.norm(places[0] - places[1]),
            }
        ]
    )


BENCHMARKS = {"poses": poses, "pose-curves": pose_curves, "c-arm": c_arm}
