"""Stenoses, `--auto`, the thesis's table 4.2, and `centerlines`, on seeds that were not tuned on."""

import tempfile
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from scipy import ndimage
from scipy.spatial import KDTree

import limner
from benchmarks.apart import run_peer
from benchmarks.data import DATA
from benchmarks.measuring import command, fastest, print_table, timed
from benchmarks.stenosis_cases import narrowed_tube
from benchmarks.vessel_cases import patients_root
from limner.core.errors import collecting
from limner.metrics.centrelines import score_centrelines
from limner.numerics.curves import resample
from limner.phantoms.cardiac import cardiac_ct
from limner.phantoms.phantom import VesselPhantom

_ARTERIES = ("RCA", "acute marginal", "LAD", "septal", "LCX", "obtuse marginal")


def lesion_errors(
    phantom: VesselPhantom, lesions: list[limner.Lesion]
) -> Iterator[tuple[float, float, bool]]:
    """For each true lesion of 30 to 80%: the errors in radius and stenosis, and if it is calcified."""
    for branch, healthy in zip(phantom.tree, phantom.healthy, strict=True):
        losses = 100 * (1 - branch.radii / healthy.radii)
        for (part,) in ndimage.find_objects(ndimage.label(losses > 3)[0]):
            worst = part.start + losses[part].argmax()
            if 30 <= losses[worst] <= 80:
                place = branch.points[worst]
                near = [one for one in lesions if np.linalg.norm(one.point - place) < 3.5]
                found = max(near, key=lambda one: one.stenosis, default=None)
                calcified = phantom.image.array[phantom.image.grid.window(place, 2.5)].max() > 660
                if found:
                    yield (
                        found.minimal_diameter / 2 - branch.radii[worst],
                        found.stenosis - losses[worst],
                        calcified,
                    )
                else:
                    yield np.nan, np.nan, calcified


def _lesion_rows(name: str, errors: list[tuple[float, float, bool]]) -> Iterator[dict[str, object]]:
    for calcified in (False, True):
        radius, stenosis = np.abs([row[:2] for row in errors if row[2] == calcified]).T
        yield {
            "": f"{name}, {'beside calcium' if calcified else 'soft'}",
            "Lesions": len(radius),
            "Missed": int(np.isnan(radius).sum()),
            "Radius off by (mm)": np.nanmean(radius),
            "Within 0.12": f"{np.mean(radius <= 0.12):.0%}",
            "Stenosis off by (points)": np.nanmean(stenosis),
            "Within 5": f"{np.mean(stenosis <= 5):.0%}",
        }


def stenoses() -> None:
    tubes = [narrowed_tube(seed, seed % 2) for seed in range(100, 160)]
    errors = [
        e for tube in tubes for e in lesion_errors(tube, limner.vessels(tube.image, tube.clicks).lesions)
    ]
    print_table(_lesion_rows("Single arteries", errors))
    healthy = (cardiac_ct(seed, stenoses=None) for seed in range(330, 370))
    false = [one.stenosis for ct in healthy for one in limner.vessels(ct.image, ct.clicks).lesions]
    print_table(
        [{"Healthy hearts": 40, "Lesions over 30%": sum(s > 30 for s in false), "Listed": len(false)}]
    )


def missed(tree: limner.VesselTree, truth: limner.VesselTree) -> list[str]:
    """Those of the table's arteries, each the first of its name, that under half of was found."""
    firsts = {name: next((b for b in truth if b.name == name), None) for name in _ARTERIES}
    return [
        name
        for name, branch in firsts.items()
        if branch and score_centrelines(tree, limner.VesselTree((branch,)), 0.5).recall <= 0.5
    ]


def verdict(image: limner.Image, truth: limner.VesselTree) -> str:
    """Right if each name's first 15 mm beyond the left main lie on that artery."""
    try:
        with collecting():
            named = {branch.name: branch for branch in limner.vessels(image, auto=True).tree if branch.name}
    except limner.InputError:
        return "refused"
    for artery in (branch for branch in truth if branch.name in named):
        start = 0 if artery.name != "LAD" else KDTree(artery.points).query(truth.branches[2].points[0])[1]
        if (
            np.mean(KDTree(named[artery.name].points).query(artery.points[start + 10 : start + 50])[0] < 1.5)
            < 0.7
        ):
            return "wrong"
    return "right" if len(named) == 3 else "an artery unnamed, with a warning"


def patients() -> None:
    """34 simulated ones, a third each with voxels of 0.35, 0.45 and 0.56 mm."""
    misses, seconds = {method: Counter[str]() for method in ("particles", "kalman", "front")}, Counter[str]()
    verdicts, errors = Counter[str](), []
    for seed in range(100, 134):
        ct = cardiac_ct(
            seed, stenoses=(0.3, 0.8), shape=[(300, 512, 512), (300, 400, 400), (240, 320, 320)][seed % 3]
        )
        for method, counts in misses.items():
            result, taken = timed(limner.vessels, ct.image, ct.clicks, method=method)
            counts.update(missed(result.tree, ct.tree))
            seconds[method] += taken / 34
            errors += lesion_errors(ct, result.lesions) if method == "particles" else []
        verdicts[verdict(ct.image, ct.tree)] += 1
    print_table(
        {"Missed": m, **{name: c[name] for name in _ARTERIES}, "Seconds": seconds[m]}
        for m, c in misses.items()
    )
    print_table(_lesion_rows("Whole hearts", errors))
    print_table([{"--auto": "34 hearts", **verdicts}])
    rows = []
    for seed in range(3):
        image, ostia = patients_root(seed)
        result, taken = timed(limner.vessels, image, auto=True)
        starts = [branch.points[0] for branch in result.tree if branch.parent < 0]
        names = ", ".join(branch.name for branch in result.tree if branch.name)
        rows.append(
            {
                "A patient's root": seed,
                "Ostia off by (mm)": KDTree(starts).query(ostia)[0].max(),
                "Named": names,
                "Seconds": taken,
            }
        )
    print_table(rows)


def centerlines() -> None:
    """VMTK is given limner's start and tips."""
    path = DATA / "coronary-anatomy" / "mask.mhd"
    mask = limner.read_labels(path)
    result, seconds = fastest(limner.centerlines, mask)
    row: dict[str, object] = {"Branches": len(result.tree), "Seconds": seconds}
    with tempfile.TemporaryDirectory() as name:
        row["The command"] = command("centerlines", path, "-o", name)[0]
        box, given, found = mask.around(2), Path(name) / "mask.npz", Path(name) / "lines.npz"
        grid, tips = mask.grid.cropped(box), [branch.points[-1] for branch in result.tree]
        np.savez(
            given,
            mask=mask.array[box],
            spacing=grid.spacing,
            origin=grid.origin,
            source=result.tree.points[0],
            targets=tips,
        )
        run_peer("vmtk", given, found)
        theirs = np.load(found)
        points, first = np.unique(theirs["points"], axis=0, return_index=True)
        ours = np.vstack([resample(np.column_stack([b.points, b.inscribed]), 0.05) for b in result.tree])
        (apart, nearest), radii = KDTree(ours[:, :3]).query(points), theirs["radii"][first]
        row |= {
            "VMTK seconds": float(theirs["seconds"]),
            "Apart (mm)": apart.mean(),
            "In the coronaries": apart[radii < 3].mean(),
            "95% within": np.quantile(apart[radii < 3], 0.95),
            "Inscribed radius off by": np.abs(ours[nearest, 3] - radii)[radii < 3].mean(),
        }
    print_table([row])


BENCHMARKS = {"stenoses": stenoses, "patients": patients, "centerlines": centerlines}
