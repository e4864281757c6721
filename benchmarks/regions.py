"""Graph cuts and tissues. GrabCut was tuned on every other photograph, and `tissues` on the one brain."""

import csv

import numpy as np

import limner
from benchmarks import potts_cases as cases
from benchmarks.apart import with_ants
from benchmarks.data import DATA
from benchmarks.measuring import fastest, print_table, python, timed
from limner.metrics.regions import dice
from limner.numerics.expansion import expand


def _boxes() -> dict[str, list[int]]:
    with (DATA / "photos" / "boxes.csv").open() as stream:
        return {row.pop("name"): list(map(int, row.values())) for row in csv.DictReader(stream)}


def _race(name: str, problems: list[cases.Problem], ours, theirs) -> dict[str, object]:
    runs = np.array(
        [
            [
                (problem.energy(labels), seconds)
                for labels, seconds in (fastest(ours, problem), fastest(theirs, problem))
            ]
            for problem in problems
        ]
    )
    (our_energy, our_time), (their_energy, their_time) = runs.mean(axis=0).tolist()
    row = {"": name, "limner s": our_time, "peer s": their_time, "times faster": their_time / our_time}
    return row | {"energy over the peer's": our_energy / their_energy - 1}


def maxflow() -> None:
    photos = [cases.learned(image, mask > 127, 50) for image, mask in map(cases.photo, list(_boxes())[1::2])]
    cases.our_cut(photos[0])
    print_table(
        _race(name, problems, cases.our_cut, cases.pymaxflow_cut)
        for name, problems in (("photos", photos), ("CT", [cases.liver_cut()]))
    )
    jobs = {
        "CT, the problem alone": "liver_cut()",
        "CT, limner": "our_cut(liver_cut())",
        "CT, PyMaxflow": "pymaxflow_cut(liver_cut())",
    }
    jobs["512 x 512 x 300, limner"] = "our_cut(full_size_cut())"
    measured = {
        name: python("-c", f"from benchmarks.potts_cases import *; {job}") for name, job in jobs.items()
    }
    print_table(
        {"process": name, "seconds": seconds, "GB": peak} for name, (seconds, peak) in measured.items()
    )


def expansion() -> None:
    import gco

    def ours(problem):
        return expand(problem.pairs, problem.weights, problem.largest, problem.costs)

    def theirs(problem):
        first, second, weights = map(
            np.concatenate, zip(*map(problem.edges, range(len(problem.pairs.steps))), strict=True)
        )
        whole = [np.rint(1000 * array).astype(np.int32) for array in (weights, problem.costs.T.copy())]
        potts = (1 - np.eye(len(problem.costs))).astype(np.int32)
        return gco.cut_general_graph(
            np.column_stack([first, second]).astype(np.int32), *whole, potts, down_weight_factor=1
        )

    photos = []
    for image, _ in map(cases.photo, list(_boxes())[1:8:2]):
        photos.append(cases.learned(image, limner.tissues(image, 5, bias=False).labels.array, 10))
    brain = cases.learned(
        limner.read_image(DATA / "brain/t1.nii.gz"),
        limner.read_labels(DATA / "brain/tissues.nii.gz").array,
        2,
    )
    ours(brain)
    print_table(
        [_race("photos, 5 labels", photos, ours, theirs), _race("brain, 4 labels", [brain], ours, theirs)]
    )


def photos() -> None:
    import cv2

    def ours(image, box):
        return limner.cut(image, box=box).labels.array > 0

    def theirs(image, box):
        mask, rectangle = (
            np.zeros(image.grid.shape, np.uint8),
            (*box[:2], box[2] - box[0] + 1, box[3] - box[1] + 1),
        )
        cv2.grabCut(image.array, mask, rectangle, None, None, 5, cv2.GC_INIT_WITH_RECT)
        return mask % 2 == 1

    rows, boxes = [], list(_boxes().items())
    ours(cases.photo(boxes[0][0])[0], boxes[0][1])
    for part, chosen in (("held out", boxes[1::2]), ("all", boxes)):
        for name, method in (("limner", ours), ("OpenCV", theirs)):
            runs = []
            for photo, box in chosen:
                image, truth = cases.photo(photo)
                found, seconds = timed(method, image, box)
                wrong = np.count_nonzero((found != (truth > 128)) & (truth != 128))
                runs.append((100 * wrong / np.prod(np.subtract(box[2:], box[:2]) + 1), seconds))
            rows.append(
                {
                    "": f"{name}, {part}",
                    **dict(zip(("wrong %", "seconds"), np.mean(runs, axis=0).tolist(), strict=True)),
                }
            )
    print_table(rows)


def brain() -> None:
    image, truth = (
        limner.read_image(DATA / "brain/t1.nii.gz"),
        limner.read_labels(DATA / "brain/tissues.nii.gz").array,
    )
    z, y, x = np.meshgrid(*(np.linspace(-1, 1, side) for side in truth.shape), indexing="ij", sparse=True)
    gain = np.exp(0.25 * np.sin(1.5 * x + 0.5) + 0.2 * y * z - 0.2 * z * z + 0.1 * y)

    def ours(array):
        return limner.tissues(limner.Image(array, image.grid), 3, mask=truth > 0).labels.array

    rows = []
    for scan, array in (("as given", image.array), ("with added bias", image.array * gain)):
        [theirs] = with_ants(
            "atropos", [[limner.Image(array, image.grid), limner.Labels(truth > 0, image.grid)]]
        )
        for name, (labels, seconds) in (("limner", fastest(ours, array)), ("Atropos", theirs)):
            scores = {
                tissue: float(dice(labels == n, truth == n))
                for n, tissue in enumerate(("CSF", "grey", "white"), 1)
            }
            rows.append({"": f"{name}, {scan}", **scores, "seconds": seconds})
    print_table(rows)

    # Real T1 has no tissue labels here, so this asks only whether a known gain changes the answer.
    rows = []
    for bias in (True, False):
        kept = []
        for path in sorted((DATA / "hippocampus/test/images").iterdir()):
            scan = limner.read_image(path)
            tilted = limner.Image(
                scan.array * np.exp(np.linspace(-0.2, 0.2, scan.grid.shape[1]))[:, None], scan.grid
            )
            kept.append(
                np.mean(np.equal(*(limner.tissues(s, 3, bias=bias).labels.array for s in (scan, tilted))))
            )
        rows.append(
            {"real T1 crops, bias estimated": bias, "labels unchanged by a gain": float(np.mean(kept))}
        )
    print_table(rows)


BENCHMARKS = {run.__name__: run for run in (maxflow, expansion, photos, brain)}
