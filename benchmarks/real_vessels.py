"""`vessels` on real scans: accuracy beside the peer, refusals, and the whole command's cost."""

import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np

import limner
from benchmarks import vessel_cases
from benchmarks.aortas import click_in
from benchmarks.data import DATA
from benchmarks.frangi_peer import frangi
from benchmarks.measuring import command, print_table, timed
from benchmarks.real_vessel_cases import RealCase, get_case_groups, get_projection_groups, score_case
from limner.io.cases import Cases
from limner.metrics.centrelines import score_centrelines

#: For each group: the Frangi filter's scales in mm or pixels, and its intensity window.
PEER_SETTINGS = {
    "coronary": ((0.6, 1.0, 1.6), (0, 600)),
    "liver": ((1.5, 3.0, 5.0), (100, 250)),
    "xray-angiograms": ((1.5, 2.5, 4.0), None),
    "arcade-vessels": ((2.5, 4.5, 7.0), None),
    "drive": ((1.0, 2.0, 3.0), None),
}
METHODS = ("graph", "particles")
SOLID_ORGAN_LABELS = {"spleen": 1, "liver": 6, "stomach": 7}


def score_limner(case: RealCase, method: str) -> dict[str, float]:
    """A refused click scores 0."""
    try:
        result, seconds = timed(limner.vessels, case.image, case.clicks, dark=case.dark, method=method)
    except limner.InputError:
        return {"overlap": 0.0, "recall": 0.0, "precision": 0.0, "Dice": 0.0, "seconds": np.nan}
    return score_case(case, result.lumen, result.tree) | {"seconds": seconds}


def score_peer(case: RealCase, group: str) -> dict[str, float]:
    mask, seconds = frangi(case, *PEER_SETTINGS[group], partial(score_case, case))
    return score_case(case, mask) | {"seconds": seconds}


def _build_row(name: str, cases: list[RealCase], group: str) -> dict[str, object]:
    def average_scores(scores: list[dict[str, float]]) -> dict[str, float]:
        return {key: float(np.nanmean([score[key] for score in scores])) for key in scores[0]}

    def format_pair(scores: dict[str, float]) -> str:
        return f"{scores['overlap']:.2f} / {scores['Dice']:.2f}"

    row: dict[str, object] = {"Scan": name}
    for method in METHODS:
        scores = average_scores([score_limner(case, method) for case in cases])
        row |= {f"`{method}`": format_pair(scores), f"`{method}` seconds": scores["seconds"]}
    if group in PEER_SETTINGS:
        peer = average_scores([score_peer(case, group) for case in cases])
        row |= {"Frangi": format_pair(peer), "Frangi seconds": peer["seconds"]}
    return row


def measure_volumes() -> None:
    groups = get_case_groups()
    _build_row("loads the kernels", [groups["aneurysm"][0]()], "aneurysm")
    cases = (
        (group, load()) for group in ("coronary", "liver", "other", "aneurysm") for load in groups[group]
    )
    print_table(_build_row(case.name, [case], group) for group, case in cases)


def measure_projections() -> None:
    """Every second image of each set, from the first, was tuned on. The others are scored."""
    groups = get_projection_groups()
    print_table(
        _build_row(name, [load() for load in loaders[1::2]], name) for name, loaders in groups.items()
    )


def measure_stability() -> None:
    """Compare each tree with those after another seed, a flip of the voxel order, and a shifted click."""
    groups, rows = get_case_groups(), []
    for case in (groups["coronary"][1](), groups["liver"][0](), groups["liver"][3]()):
        grid = case.image.grid
        flip = np.diag([-1.0, 1, 1, 1])
        flip[0, 3] = grid.size[0] - 1
        flipped = limner.Image(case.image.array[..., ::-1], limner.Grid(grid.shape, grid.affine @ flip))
        row: dict[str, object] = {"Scan": case.name}
        for method in METHODS:
            find_tree = partial(limner.vessels, method=method)
            reference = find_tree(case.image, case.clicks).tree
            others = (
                find_tree(case.image, case.clicks, seed=1),
                find_tree(flipped, case.clicks),
                find_tree(case.image, case.clicks + grid.spacing[0] * grid.direction[:, 0]),
            )
            overlaps = [score_centrelines(other.tree, reference, case.tolerance).overlap for other in others]
            row[f"`{method}`: seed, flip, shift"] = ", ".join(f"{overlap:.2f}" for overlap in overlaps)
        rows.append(row)
    print_table(rows)


def _time_refusal(image: limner.Image, point: np.ndarray) -> float | None:
    """Return the seconds until ``point`` is refused, or None if it is accepted."""
    start = time.perf_counter()
    try:
        limner.vessels(image, point)
    except limner.InputError:
        return time.perf_counter() - start
    return None


def measure_refusals() -> None:
    """Click the middle of organs, in the scans that the detector was neither trained nor tuned on."""
    scans = list(Cases(DATA / "abdomen-ct" / "images", DATA / "abdomen-ct" / "labels").values())[1::2]
    rows = []
    for organ, label in SOLID_ORGAN_LABELS.items():
        outcomes = [
            _time_refusal(image, click_in(truth.array == label, image.grid)) for image, truth in scans
        ]
        seconds = [outcome for outcome in outcomes if outcome is not None]
        rows.append(
            {"Organ": organ, "Refused": f"{len(seconds)} of {len(scans)}", "Seconds": np.median(seconds)}
        )
    print_table(rows)


def measure_command() -> None:
    """The whole command in a new process, on a full-size simulated coronary CT, with its kernels compiled."""
    case, rows = vessel_cases.cardiac(100), []
    points = [f"--point={','.join(map(str, click))}" for click in case.clicks]
    with tempfile.TemporaryDirectory() as directory:
        limner.write(path := Path(directory, "scan.nii.gz"), case.image)
        for method in METHODS:
            arguments = ("vessels", path, *points, "--method", method, "-o", directory, "--force")
            seconds, gigabytes = min(command(*arguments) for _ in range(2))
            overlap = score_centrelines(limner.read_tree(directory), case.truth, case.tolerance).overlap
            rows.append({"Method": f"`{method}`", "Overlap": overlap, "Seconds": seconds, "GB": gigabytes})
    mask, seconds = frangi(case, *PEER_SETTINGS["coronary"])
    overlap = score_centrelines(mask, case.truth, case.tolerance).overlap
    print_table([*rows, {"Method": "Frangi, in process", "Overlap": overlap, "Seconds": seconds}])


BENCHMARKS = {
    "real-volumes": measure_volumes,
    "real-projections": measure_projections,
    "vessel-stability": measure_stability,
    "refusals": measure_refusals,
    "vessels-command": measure_command,
}
