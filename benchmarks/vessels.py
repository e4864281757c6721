"""`vessels` on simulations, X-rays and an aorta. It was tuned on cardiac seeds under 100 and odd X-rays."""

from collections.abc import Iterable

import numpy as np
from scipy.spatial import KDTree

import limner
from benchmarks import vessel_cases as cases
from benchmarks.frangi_peer import frangi
from benchmarks.measuring import print_table, timed
from limner.methods.vessels.api import TrackingRequest, track_vessels
from limner.methods.vessels.tracking.parameters import get_default_parameters
from limner.metrics.centrelines import score_centrelines
from limner.metrics.regions import dice
from limner.numerics.curves import resample
from limner.numerics.sampling import in_space
from limner.phantoms.tubes import bent_tube, blocked_tube

Row = dict[str, float]


def _scores(
    case: cases.Case, line: limner.VesselTree | limner.Labels, lumen: limner.Labels, seconds: float
) -> Row:
    score = score_centrelines(line, case.truth, case.tolerance)
    row = {"overlap": score.overlap, "recall": score.recall, "precision": score.precision}
    row |= {"off centre": score.mean_distance, "Dice": dice(lumen.array > 0, case.lumen.array > 0)}
    if score.branches:
        row["branches"] = score.branches_found / score.branches
    return row | {"seconds": seconds}


def _ours(case: cases.Case, **changes: float) -> Row:
    parameters = get_default_parameters(case.image.grid)._replace(**changes)
    result, seconds = timed(
        track_vessels,
        case.image,
        TrackingRequest(in_space(case.clicks), case.dark, method="particles"),
        parameters,
    )
    return _scores(case, result.tree, result.lumen, seconds)


def _peer(case: cases.Case, scales: tuple[float, ...], window: tuple[float, float] | None = None) -> Row:
    mask, seconds = frangi(case, scales, window)
    return _scores(case, mask, mask, seconds)


def _mean(name: str, rows: Iterable[Row]) -> dict[str, object]:
    rows = list(rows)
    means = {key: float(np.mean([row[key] for row in rows])) for key in rows[0]}
    return {"": name, "cases": len(rows), **means, "worst overlap": min(row["overlap"] for row in rows)}


def _warm_up() -> None:
    phantom = bent_tube(14)
    limner.vessels(phantom.image, phantom.clicks)


def cardiac() -> None:
    _warm_up()
    rows = [_ours(cases.cardiac(seed)) for seed in range(100, 120)]
    print_table(
        [
            _mean("limner, random anatomy", rows),
            _mean("limner, real anatomy", (_ours(cases.cardiac(seed, True)) for seed in range(110, 116))),
            _mean("limner, the peer's cases", rows[:2]),
            _mean("Frangi", (_peer(cases.cardiac(seed), (0.6, 1.0, 1.6), (0, 600)) for seed in (100, 101))),
        ]
    )


def aorta() -> None:
    case = cases.aorta()
    rows = []
    for seed in range(3):
        tree = limner.vessels(case.image, case.clicks, method="particles", seed=seed).tree
        ours = KDTree(np.vstack([resample(branch.points, 0.05) for branch in tree]))
        apart = ours.query(np.vstack([resample(line.points, 0.2) for line in case.truth]))[0]
        quantiles = dict(zip(("median", "95%"), np.quantile(apart, [0.5, 0.95]).tolist(), strict=True))
        rows.append(
            {"seed": seed, "mean mm from VMTK": float(apart.mean()), **quantiles, "branches": len(tree)}
        )
    print_table(rows)


def thesis() -> None:
    published = [
        (bent_tube, *pair)
        for pair in zip((3.5, 7, 10.5, 13.3, 14), (7.8, 9.29, 9.24, 12.11, 11.07), strict=True)
    ]
    published += [
        (blocked_tube, *pair) for pair in zip((4, 6, 8, 12, 16), (0, 2.22, 7.11, 11.56, 24.44), strict=True)
    ]
    rows = []
    for simulate, size, theirs in published:
        errors = []
        for phantom in (simulate(size, seed) for seed in range(100, 120)):
            lumen = limner.vessels(phantom.image, phantom.clicks, method="particles").lumen
            errors.append(100 * (1 - dice(lumen.array > 0, phantom.lumen.array > 0)))
        name = f"{'radius' if simulate is bent_tube else 'gap'} {size}"
        rows.append(
            {"px": name, "thesis %": theirs, "mean %": float(np.mean(errors)), "worst %": float(max(errors))}
        )
    print_table(rows)


def reinforcement() -> None:
    """Plain against reinforced SIR, at equal numbers of likelihoods a step."""
    _warm_up()
    splits = [(budget // trials, trials) for budget in (16, 64) for trials in (1, 2, 4, 8)]
    rows: dict[tuple[str, int, int], list[Row]] = {}
    for kind, load, numbers in (
        ("cardiac", cases.cardiac, range(100, 108)),
        ("X-ray", cases.xray, range(2, 41, 2)),
    ):
        for case in map(load, numbers):
            for particles, trials in splits:
                rows.setdefault((kind, particles, trials), []).append(
                    _ours(case, particle_count=particles, trial_count=trials, max_consensus_steps=0)
                )
    print_table(_mean("{}, {} particles x {} trials".format(*key), scores) for key, scores in rows.items())


BENCHMARKS = {run.__name__: run for run in (cardiac, aorta, thesis, reinforcement)}
