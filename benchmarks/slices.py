"""fill, suggest, segment and train slices, beside ITK's contour interpolation and the thesis's rivals."""

import numpy as np
from scipy.optimize import brentq

import limner
from benchmarks.data import DATA
from benchmarks.measuring import fastest, print_table, timed
from benchmarks.slice_cases import FOLDS, LIVER, cases, depth_map, hastily, held_out, model_without
from limner.core.arrays import Bools, Floats, Ints
from limner.methods.slices.drawing import evenly_drawn, occupied, only_slices
from limner.methods.slices.training import distance_volume
from limner.metrics.regions import dice
from limner.models.sparse import SparseModel
from limner.models.stack import SHAPE, Pose
from limner.numerics.distance import signed_distance
from limner.numerics.resampling import resampled


def with_itk(drawn: limner.Labels) -> Bools:
    """What Slicer's "Fill between slices" runs."""
    import itk

    image = itk.image_from_array(drawn.array)
    image.SetSpacing(drawn.grid.spacing.tolist())
    return itk.array_from_image(itk.morphological_contour_interpolator(image)) > 0


def with_limner(drawn: limner.Labels, **options: object) -> Bools:
    return limner.fill(drawn, **options).labels.array > 0


def summary(runs: list[tuple[float, float]]) -> dict[str, float]:
    scores, seconds = np.transpose(runs)
    return {
        "median Dice": np.median(scores),
        "odd cases": np.median(scores[1::2]),
        "worst": scores.min(),
        "seconds": np.median(seconds),
    }


def fill() -> None:
    rows = []
    for name, folder, values, axis in (
        ("liver", "abdomen-ct", [6], 0),
        ("spleen", "abdomen-ct", [1], 0),
        ("right kidney", "abdomen-ct", [2], 0),
        ("left kidney", "abdomen-ct", [3], 0),
        ("stomach", "abdomen-ct", [7], 0),
        ("hippocampus, axial", "hippocampus/test", [1, 2], 0),
        ("hippocampus, coronal", "hippocampus/test", [1, 2], 1),
    ):
        runs: dict[str, list[tuple[float, float]]] = {"ITK": [], "shape": [], "image": []}
        for image, labels in cases(folder):
            if (truth := np.isin(labels.array, values)).any():
                drawn = limner.Labels(evenly_drawn(truth, axis), image.grid)
                for way, (result, seconds) in (
                    ("ITK", fastest(with_itk, drawn)),
                    ("shape", fastest(with_limner, drawn)),
                    ("image", timed(with_limner, drawn, image=image)),
                ):
                    runs[way].append((dice(result, truth), seconds))
        found = {way: summary(own) for way, own in runs.items()}
        rows.append(
            {"Five slices of": name}
            | {way: one["median Dice"] for way, one in found.items()}
            | {"Its worst": found["image"]["worst"]}
            | {f"{way}, s": one["seconds"] for way, one in found.items()}
        )
    print_table(rows)


def fill_model() -> None:
    runs: dict[str, list[tuple[float, float]]] = {}
    random, doubts, errors = np.random.default_rng(0), [], []
    for image, truth, model in held_out():
        even, (suggested,) = evenly_drawn(truth, 0), limner.suggest(image, model=model, count=5)
        keys, seen = occupied(even, 0), {"image": image}
        (sixth,) = limner.suggest(image, labels=even, model=model)
        jobs = {
            "five even, no image": (even, {}),
            "five suggested, no image": (only_slices(truth, 0, suggested.slices), {}),
            "five even": (even, seen),
            "five suggested": (only_slices(truth, 0, suggested.slices), seen),
            "five even and the suggested sixth": (only_slices(truth, 0, [*keys, *sixth.slices]), seen),
            "six even": (evenly_drawn(truth, 0, 6), seen),
            "the middle three of five": (only_slices(truth, 0, keys[1:-1]), seen),
            "the middle one": (only_slices(truth, 0, keys[2:3]), seen),
            "five even, coronal": (evenly_drawn(truth, 1), seen),
            **{
                f"five even, off by {mm} mm": (hastily(even, image.grid.spacing, mm, random), seen)
                for mm in (2, 4, 8)
            },
        }
        for name, (drawn, options) in jobs.items():
            result, seconds = timed(limner.fill, limner.Labels(drawn, image.grid), model=model, **options)
            runs.setdefault(name, []).append((dice(result.labels.array > 0, truth), seconds))
            if name == "five even":
                doubts.append(result.uncertainty.array[result.parts[0].window].ravel()[::7])
                errors.append(((result.labels.array > 0) != truth)[result.parts[0].window].ravel()[::7])
    print_table({"drawn": name, **summary(own)} for name, own in runs.items())
    bins, wrong = np.digitize(np.concatenate(doubts), [0.05, 0.2, 0.5]), np.concatenate(errors)
    names = ("under 0.05", "0.05 to 0.2", "0.2 to 0.5", "over 0.5")
    print_table(
        {"uncertainty": name, "% wrong": 100 * wrong[bins == n].mean()} for n, name in enumerate(names)
    )


def unaided(image: limner.Image, model: limner.SliceModel, **options: object) -> Bools:
    try:
        return limner.segment(image, model, **options).labels.array > 0
    except limner.InputError:
        return np.zeros(image.grid.shape, bool)


def segment() -> None:
    """With the thesis's tables 2.2 and 3.2."""
    rows = []
    for method in ("context", "sparse", "sparse, refined", "autoregressive", "pca", "kernel", "mean"):
        runs, shares = [], []
        for image, truth, model in held_out():
            result, seconds = timed(unaided, image, model, method=method.split(",")[0], refine="," in method)
            runs.append((dice(result, truth), seconds))
            shares.append([result[truth].mean(), result[~truth].mean(), (result == truth).mean()])
        found, added, right = 100 * np.mean(shares, axis=0)
        extra = {
            "best": max(runs)[0],
            "% of liver found": found,
            "% of the rest added": added,
            "% right": right,
        }
        rows.append({"method": method, **summary(runs), **extra})
    print_table(rows)
    image, truth = (
        limner.read_image(DATA / "liver-dicom/ct"),
        limner.read_labels(DATA / "liver-dicom/liver").array > 0,
    )
    rows = []
    for name, array in (
        ("as it is", image.array),
        ("plus 1024", image.array + 1024),
        ("-160 to 240 as bytes", np.interp(image.array, (-160, 240), (0, 255)).astype(np.uint8)),
        ("-20 to 200 as 0 to 1", np.interp(image.array, (-20, 200), (0, 1))),
    ):
        runs = [timed(unaided, limner.Image(array, image.grid), model_without(fold)) for fold in range(FOLDS)]
        scores = [dice(result, truth) for result, _ in runs]
        rows.append(
            {
                "liver-dicom": name,
                "mean of 4 models": np.mean(scores),
                "worst": min(scores),
                "seconds": runs[-1][1],
            }
        )
    print_table(rows)


def thesis_operator(model: SparseModel, keys: Ints, unit: bool) -> Floats:
    """On whole distance maps, under the ridge of equation 2.12 or the unit rows of section 2.5.3."""
    means = model.mean.reshape(len(model.mean), -1)
    moments = model.covariance + means @ means.T / means.shape[1]
    strengths, axes = np.linalg.eigh(moments[np.ix_(keys, keys)])

    def row(wanted: Floats) -> Floats:
        def excess(ridge: float) -> float:
            return np.linalg.norm(wanted / (strengths + ridge)) - 1

        return axes @ (wanted / (strengths + (brentq(excess, 1e-12 - strengths[0], 10) if unit else 1e-4)))

    return np.array([row(wanted) for wanted in moments[:, keys] @ axes])


def reduction() -> None:
    """The thesis's table 2.1: shapes rebuilt from little, in their true pose and with no image."""
    errors: dict[str, list[float]] = {}
    for image, truth, model in held_out():
        (organ,), box = model.organs, limner.Labels(truth, image.grid).around(30)
        mask, grid, stack = truth[box], image.grid.cropped(box).squared(), organ.stack
        pose, span, space = Pose.of(mask, grid, organ.axis), occupied(mask, 0), organ.spaces.volumes
        coefficients = space.project(distance_volume(limner.Labels(mask, grid), pose, stack.reach))
        keys = np.rint(np.interp(stack.keys(5), [0, SHAPE[0] - 1], span[[0, -1]])).astype(int)
        even = occupied(evenly_drawn(mask, 0), 0)
        shares = np.array([np.interp(range(len(mask)), even, row) for row in np.eye(len(even))]).T
        fields = {
            "linear interpolation, 5 even slices": np.tensordot(
                shares, [signed_distance(mask[n]) for n in even], 1
            ),
            "sparse model, 5 even slices": stack.reconstruct(mask, grid, even, pose),
            "sparse model, 5 key slices": stack.reconstruct(mask, grid, keys, pose),
        }
        drawn = np.array([signed_distance(mask[n], grid.spacing[:2]) for n in keys]).clip(max=pose.width / 2)
        nearest = np.rint(np.interp(range(len(mask)), span[[0, -1]], [0, SHAPE[0] - 1])).astype(int)
        for name, unit in (("ridge", False), ("unit norm", True)):
            weights = thesis_operator(stack.sparse, stack.keys(5), unit)[nearest]
            fields[f"the same without the mean, {name}"] = np.tensordot(weights, drawn, 1)
        for count in (5, len(coefficients)):
            shape = space.reconstruct(coefficients * (np.arange(len(coefficients)) < count))
            fields[f"PCA, {count} modes"] = resampled(shape.reshape(SHAPE), pose.grid(stack.reach), grid)
        for name, field in fields.items():
            errors.setdefault(name, []).append(100 - 100 * dice(only_slices(field < 0, 0, span), mask))
    print_table(
        {"% error": n, "median": np.median(e), "most": max(e), "least": min(e)} for n, e in errors.items()
    )


def ranges() -> None:
    """The thesis's table 2.3, leaving one out, on depth maps of livers."""
    maps = np.stack([depth_map(labels.array == LIVER) for _, labels in cases("abdomen-ct")])
    random, errors = np.random.default_rng(0), {}
    for n, truth in enumerate(maps):
        model = limner.RangeModel.fit(np.delete(maps, n, axis=0))
        for count in (4, 8):
            clean = np.where(np.isin(range(len(truth)), model.key_rows(count))[:, None], truth, np.nan)
            draw = random.random(truth.shape)
            noisy = np.select(
                [draw < 0.1, draw > 0.975, draw > 0.95], [np.nan, 0 * clean, 0 * clean + 1], clean
            )
            for kind, scan in (("clean", clean), ("10% missing, 5% stray", noisy)):
                for method in ("sparse", "pca", "linear"):
                    error = 100 * np.abs(model.reconstruct(scan, method) - truth)
                    errors.setdefault((count, kind), {}).setdefault(method, []).append(
                        (error.mean(), error.max())
                    )
    print_table(
        {"rows of 80": count, "scan": kind}
        | {method: f"{np.mean(own, axis=0)[0]:.1f} ({np.max(own):.0f})" for method, own in found.items()}
        for (count, kind), found in errors.items()
    )


BENCHMARKS = {
    "fill": fill,
    "fill-model": fill_model,
    "segment": segment,
    "reduction": reduction,
    "ranges": ranges,
}
