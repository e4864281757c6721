"""``limner train slices``: learn organs from a few labelled scans, and score that by cross-validation."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from limner.core.arrays import Floats
from limner.core.errors import InputError, collecting, notices
from limner.core.image import Image, Labels
from limner.core.progress import announce
from limner.core.threads import serial_algebra, thread_map
from limner.methods.slices.drawing import evenly_drawn, occupied
from limner.methods.slices.fill import fill
from limner.methods.slices.segment import segment_slices
from limner.metrics.regions import dice
from limner.models.cascade import SURE, relative
from limner.models.cascade_training import Example, fit_cascade
from limner.models.histograms import histogram
from limner.models.organ import Organ, ShapeSpaces, SliceModel
from limner.models.stack import SHAPE, Pose, Stack, array_axis_of, patient_axis, registered
from limner.numerics.autoregression import Autoregression
from limner.numerics.distance import signed_distance
from limner.numerics.pca import PCA
from limner.numerics.resampling import resampled

Cases = Mapping[str, tuple[Image, Labels]]

MIN_CASES, MAX_CASES, MAX_ORGANS = 3, 300, 32
_FOLD_EFFORT = 0.3


@dataclass(frozen=True)
class CaseScore:
    """Dice on a case, by a model that was not trained on it."""

    case: str
    label: int
    #: From five evenly spaced slices, with the image; and unaided, 0 if the organ was not found.
    fill: float
    segment: float


@dataclass(frozen=True, eq=False)
class SliceTraining:
    model: SliceModel
    cases: int
    scores: list[CaseScore]

    def medians(self, label: int) -> dict[str, float]:
        own = [(score.fill, score.segment) for score in self.scores if score.label == label]
        return dict(zip(("fill", "segment"), np.median(own, axis=0).tolist(), strict=True)) if own else {}

    def summary(self) -> dict[str, object]:
        """The median cross-validated Dice of each label."""
        dices = {f"label {organ.label}": self.medians(organ.label) for organ in self.model.organs}
        return {"cases": self.cases, "cross_validated_dice": dices if self.scores else None}


def train_slices(
    cases: Cases, labels: Sequence[int] | None, *, seed: int, validate: bool, effort: float
) -> SliceTraining:
    if not MIN_CASES <= len(cases) <= MAX_CASES:
        raise InputError(f"training takes {MIN_CASES} to {MAX_CASES} cases; there are {len(cases)}")
    examples = _examples(cases, labels)
    with serial_algebra():
        organs = [_fit(value, list(own.values()), seed, effort) for value, own in examples.items()]
    with serial_algebra(), collecting():
        scores = [_validated(cases, value, own, seed, effort) for value, own in examples.items() if validate]
    return SliceTraining(SliceModel(organs), len(cases), [score for own in scores for score in own])


def _examples(cases: Cases, wanted: Sequence[int] | None) -> dict[int, dict[str, Example]]:
    examples: dict[int, dict[str, Example]] = {value: {} for value in wanted or ()}
    for done, name in enumerate(cases):
        announce("Reading the cases", done, len(cases))
        image, labels = cases[name]
        if image.grid.ndim != 3:
            raise InputError(f"case {name} is 2D: slice models are learned from volumes")
        present = labels.values()
        if not wanted and len(examples.keys() | present) > MAX_ORGANS:
            raise InputError(
                f"with case {name} there are over {MAX_ORGANS} labels: give the scans first and the labels "
                "second, or pick some with --label"
            )
        for value in (value for value in present if not wanted or value in wanted):
            mask = Labels(labels.array == value, image.grid)
            if not _is_whole(mask):
                raise InputError(
                    f"in case {name}, label {value} is not a whole organ: label every slice of it"
                )
            examples.setdefault(value, {})[name] = Example.of(image, mask)
    if not examples:
        raise InputError("every case's labels are empty")
    for value, own in list(examples.items()):
        if len(own) < MIN_CASES and (wanted or len(examples) == 1):
            raise InputError(f"label {value} is in {len(own)} cases, and training takes at least {MIN_CASES}")
        if len(own) < MIN_CASES:
            notices.warning("label %d is in under %d cases, and is left out", value, MIN_CASES)
            del examples[value]
        elif len(own) < len(cases):
            notices.warning(
                "label %d is learned from the %d of %d cases that have it", value, len(own), len(cases)
            )
    return dict(sorted(examples.items()))


def _is_whole(mask: Labels) -> bool:
    """Whether it is a solid organ with some surroundings, and not just a few drawn slices."""
    box = mask.array[mask.bounds()] > 0
    spans = [occupied(box, axis) for axis in range(3)]
    runs = [1 + np.count_nonzero(np.diff(span) > 1) for span in spans]
    solid = all(n < len(span) and n <= max(3, len(span) / 4) for n, span in zip(runs, spans, strict=True))
    return solid and not mask.array.all()


def _fit(value: int, examples: list[Example], seed: int, effort: float) -> Organ:
    organs = [Labels(example.organ.array, example.organ.grid.squared()) for example in examples]
    looks, inside, around = [], [], []
    for example in examples:
        mask, values = (
            example.organ.array > 0,
            resampled(example.near.array, example.near.grid, example.organ.grid),
        )
        near = ~mask & (signed_distance(mask, example.organ.grid.spacing) < 0.17 * example.size)
        looks.append(relative(values, mask, near))
        inside.append(histogram(looks[-1][mask]))
        around.append(histogram(looks[-1][near]))
    axis = int(np.bincount([patient_axis(one.organ.grid, one.slice_axis) for one in examples]).argmax())
    stacks = thread_map(lambda along: Stack.fit(organs, along, looks), range(3))
    organ = Organ(
        value,
        float(np.median([example.size for example in examples])),
        axis,
        stacks,
        fit_cascade(examples, seed=seed, effort=effort),
        np.log(np.mean(around, axis=0) / np.mean(inside, axis=0)).clip(-3, 1.5),  # vessels are inside too
        shape_spaces(organs, stacks[axis]),
        usual_overlap=1.0,
    )
    overlaps = [organ.likeness(Image(SURE * (2.0 * one.array - 1), one.grid)) for one in organs]
    return replace(organ, usual_overlap=max(float(np.median(overlaps)), 0.05))


def distance_volume(organ: Labels, pose: Pose, reach: Floats) -> Floats:
    """An organ's 3D distance map in the reference space, flattened."""
    distance = signed_distance(organ.array > 0, organ.grid.spacing) / np.float32(pose.width)
    return resampled(distance.clip(max=0.15), organ.grid, pose.grid(reach)).ravel()


def shape_spaces(organs: list[Labels], stack: Stack) -> ShapeSpaces:
    posed = [(organ, Pose.of(organ.array > 0, organ.grid, stack.axis), stack.reach) for organ in organs]
    volumes = np.stack(thread_map(lambda each: distance_volume(*each), posed))
    stacked = np.stack(thread_map(lambda each: registered(*each), posed)) - stack.sparse.mean
    stacked = stacked.reshape(len(organs), SHAPE[0], -1)
    whole, flat = PCA.fit(volumes, most=30), PCA.fit(stacked.reshape(-1, stacked.shape[2]), most=16)
    series = list(flat.project(stacked).astype(np.float64))
    upward, downward = (Autoregression.best([one[::way] for one in series], 3, 1e-3) for way in (1, -1))
    return ShapeSpaces(whole, whole.project(volumes), flat, upward, downward)


def _validated(
    cases: Cases, value: int, examples: dict[str, Example], seed: int, effort: float
) -> list[CaseScore]:
    names = list(examples)
    folds = 2 if len(names) >= 8 else min(len(names), 4)

    def scored(fold: int) -> list[CaseScore]:
        held_out, scores = names[fold::folds], []
        model = SliceModel(
            [_fit(value, [examples[n] for n in names if n not in held_out], seed, _FOLD_EFFORT * effort)]
        )
        for name in held_out:
            image, labels = cases[name]
            truth = labels.array == value
            axis = array_axis_of(image.grid, model.organs[0].axis)
            filled = fill(evenly_drawn(truth, axis), image=image, model=model, axis="zyx"[axis], seed=seed)
            try:
                unaided = dice(segment_slices(image, model).labels.array != 0, truth)
            except InputError:
                unaided = 0.0
            scores.append(
                CaseScore(name, value, float(dice(filled.labels.array != 0, truth)), float(unaided))
            )
        return scores

    announce("Cross-validating")
    return sorted(
        (score for own in thread_map(scored, range(folds)) for score in own),
        key=lambda s: names.index(s.case),
    )
