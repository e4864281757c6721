"""Registration, atlas fusion and shape models, beside ANTs, greedy and SimpleITK."""

import tempfile
from itertools import chain
from pathlib import Path

import numpy as np
import SimpleITK as sitk

import limner
from benchmarks.apart import with_ants
from benchmarks.data import DATA
from benchmarks.greedy_peer import with_greedy
from benchmarks.measuring import command, fastest, print_table, timed
from benchmarks.slice_cases import FOLDS, LIVER, cases
from limner.core.arrays import Array
from limner.metrics.regions import dice
from limner.numerics.filters import gaussian

ORGANS = {"liver": 6, "spleen": 1, "right kidney": 2, "left kidney": 3}


def dices(result: Array, truth: limner.Labels, values: list[int]) -> list[float]:
    return [dice(result == value, truth.array == value) for value in values]


def registration() -> None:
    def with_limner(fixed: limner.Image, moving: limner.Image, labels: limner.Labels) -> Array:
        return limner.align_images(fixed, moving).resample(labels, fixed.grid).array

    small, large, rows = cases("hippocampus/test"), cases("abdomen-ct"), []
    with_limner(small[0][0], *small[1])
    for name, pairs in (
        ("hippocampi", list(zip(small, small[1:] + small[:1], strict=True))),
        ("abdomens, 13 organs", [(large[7], large[9])]),
    ):
        calls, truths = [(image, *other) for (image, _), other in pairs], [truth for (_, truth), _ in pairs]
        ways = {
            "limner": [timed(with_limner, *call) for call in calls],
            "greedy": [timed(with_greedy, *call) for call in calls],
            "ANTs": with_ants("register", calls),
        }
        row: dict[str, object] = {"pairs": f"{len(pairs)} of {name}"}
        for way, runs in ways.items():
            row[way] = np.mean(
                [
                    np.mean(dices(run[0], truth, truth.values()))
                    for run, truth in zip(runs, truths, strict=True)
                ]
            )
        rows.append(row | {f"{way}, s": np.mean([run[1] for run in runs]) for way, runs in ways.items()})
    print_table(rows)


def hippocampus() -> None:
    atlases, tests, rows = cases("hippocampus/train"), cases("hippocampus/test"), []
    for method in ("learned", "joint"):
        runs = [timed(limner.atlas, image, *zip(*atlases, strict=True), method=method) for image, _ in tests]
        scores = [
            np.mean(dices(run[0].labels.array, truth, [1, 2]))
            for run, (_, truth) in zip(runs, tests, strict=True)
        ]
        rows.append(
            {
                "way": method,
                "all 20": np.mean(scores),
                "worst": min(scores),
                "first five": np.mean(scores[:5]),
                "first": scores[0],
                "seconds": np.median([run[1] for run in runs]),
            }
        )
    [(result, seconds)] = with_ants("atlas", [[tests[0][0], *chain(*atlases)]])
    print_table(
        [*rows, {"way": "ANTs", "first": np.mean(dices(result, tests[0][1], [1, 2])), "seconds": seconds}]
    )


def fusion() -> None:
    """Every method, on the same registrations."""
    atlases, scores = cases("hippocampus/train"), dict[str, list[float]]()
    for image, truth in cases("hippocampus/test")[::2]:
        moved = [(limner.align_images(image, scan), scan, labels) for scan, labels in atlases]
        scans, labels = ([one[0].resample(one[n], image.grid, None) for one in moved] for n in (1, 2))
        for method in ("majority", "staple", "global", "local", "patch", "joint", "learned"):
            result = limner.fuse(labels, method=method, image=image, images=scans).labels.array
            scores.setdefault(method, []).append(np.mean(dices(result, truth, [1, 2])))
    print_table([{method: np.mean(own) for method, own in scores.items()}])


def abdomen() -> None:
    """Through the command, each case against the other nineteen."""
    folder, rows = DATA / "abdomen-ct", []
    names = sorted(path.name for path in (folder / "images").iterdir())
    for name in names[1::4]:
        with tempfile.TemporaryDirectory() as scratch:
            for kind in ("images", "labels"):
                (Path(scratch) / kind).mkdir()
                for other in set(names) - {name}:
                    (Path(scratch) / kind / other).symlink_to((folder / kind / other).resolve())
            out = Path(scratch) / "out.nii.gz"
            seconds, peak = command(
                "atlas", folder / "images" / name, f"{scratch}/images", f"{scratch}/labels", "-o", out
            )
            result, truth = limner.read_labels(out).array, limner.read_labels(folder / "labels" / name)
        scores = dict(zip(ORGANS, dices(result, truth, list(ORGANS.values())), strict=True))
        rows.append(
            {
                "case": name[:6],
                **scores,
                "all 13": np.mean(dices(result, truth, truth.values())),
                "seconds": seconds,
                "GB": peak,
            }
        )
    print_table(
        [*rows, {"case": "mean"} | {key: np.mean([row[key] for row in rows]) for key in list(rows[0])[1:]}]
    )


def staple() -> None:
    """Five simulated raters, who err by smooth shifts of a real label map."""
    truth, random, rows = cases("abdomen-ct")[0][1], np.random.default_rng(0), []
    knots = limner.Grid.regular((24, 24, 24), 18, truth.grid.corners().min(axis=0))
    shifts = [np.stack([gaussian(random.normal(0, 12, knots.shape), 1) for _ in range(3)]) for _ in range(5)]
    raters = [limner.Field(one, knots).resample(truth, truth.grid).array for one in shifts]
    for name, arrays, peer in (
        (
            "liver",
            [(one == LIVER).astype(np.uint8) for one in raters],
            lambda images: sitk.STAPLE(images) > 0.5,
        ),
        ("13 organs", raters, sitk.MultiLabelSTAPLE),
    ):
        ours, seconds = fastest(limner.fuse, arrays, method="staple")
        theirs, peer_seconds = fastest(peer, [sitk.GetImageFromArray(one) for one in arrays])
        differing = np.count_nonzero(ours.labels.array != sitk.GetArrayViewFromImage(theirs))
        rows.append(
            {"labels": name, "voxels that differ": differing, "seconds": seconds, "SimpleITK": peer_seconds}
        )
    print_table(rows)


def shapes() -> None:
    scans, rows = cases("abdomen-ct"), []
    for name, training, tests, values in (
        ("echo-stills", cases("echo-stills/train"), cases("echo-stills/test"), [1]),
        ("hippocampus", cases("hippocampus/train"), cases("hippocampus/test"), [1, 2]),
        ("liver", [case for n, case in enumerate(scans) if n % FOLDS != 1], scans[1::FOLDS], [LIVER]),
    ):
        trained, seconds = timed(limner.train, "shape", *zip(*training, strict=True), label=values)
        for method in ("context", "profiles", "mean"):
            runs = []
            for image, truth in tests:
                try:
                    result, taken = timed(limner.segment, image, trained.model, method=method)
                    runs.append((np.mean(dices(result.labels.array, truth, values)), taken))
                except limner.InputError:
                    runs.append((0, 0))
            scores, times = np.transpose(runs)
            rows.append(
                {
                    "set": name,
                    "method": method,
                    "mean Dice": scores.mean(),
                    "worst": scores.min(),
                    "seconds": np.median(times),
                    "training": seconds,
                }
            )
    print_table(rows)


BENCHMARKS = {
    "registration": registration,
    "hippocampus": hippocampus,
    "fusion": fusion,
    "abdomen": abdomen,
    "staple": staple,
    "shapes": shapes,
}
