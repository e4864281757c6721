"""``limner train shape``: a point distribution model, and the appearance that its search needs."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy.spatial import ConvexHull, QhullError

from limner.core.arrays import Floats
from limner.core.errors import InputError, notices
from limner.core.image import Image, Labels
from limner.core.progress import announce
from limner.core.threads import serial_algebra, thread_map
from limner.methods.shapes.correspondence import corresponding
from limner.methods.shapes.search import blurred, contrast
from limner.models.cascade_training import Example, fit_cascade
from limner.models.point_model import PointModel, Quality, generalised_procrustes
from limner.models.profiles import HALF, Profiles, across
from limner.models.shape import ShapeModel, Surfaces
from limner.numerics.meshes import outward, ring
from limner.numerics.resampling import resampled, upright
from limner.registration.transforms import Affine

MIN_CASES, MAX_CASES, MAX_LABELS, MAX_POINTS = 3, 2000, 16, 10_000


@dataclass(frozen=True, eq=False)
class ShapeTraining:
    model: ShapeModel
    #: ``[case, point, axis]``: the corresponding points, where they lie in each case.
    shapes: Floats
    quality: Quality
    #: Before and after the points were moved to shorten it; None for landmarks, which are not moved.
    description_lengths: tuple[float, float] | None

    def summary(self) -> dict[str, object]:
        return {
            "cases": len(self.shapes),
            "points": self.shapes.shape[1],
            "modes": len(self.model.points.space.variances),
            "generalisation": float(self.quality.generalisation[-1]),
            "specificity": float(self.quality.specificity[-1]),
        }


def train_shape(
    cases: Mapping[str, tuple[Image, Labels]], labels: Sequence[int] | None, *, seed: int, effort: float
) -> ShapeTraining:
    _check_count(len(cases))
    examples, maps = dict[int, list[Example]](), list[tuple[Example, Labels]]()
    for done, name in enumerate(cases):
        announce("Reading the cases", done, len(cases))
        image, drawn = cases[name]
        present = drawn.values()
        values = sorted(set(labels or examples or present))
        if not 0 < len(values) <= MAX_LABELS:
            raise InputError(f"case {name} has {len(values)} labels: pick 1 to {MAX_LABELS} with --label")
        if values != [value for value in present if not labels or value in labels]:
            if labels:
                notices.warning("case %s lacks one of the labels, and is left out", name)
                continue
            raise InputError(
                f"case {name} has labels {present} and those before it {values}: pick some with --label"
            )
        if maps and image.grid.ndim != maps[0][1].grid.ndim:
            raise InputError(f"case {name} is {image.grid.ndim}D, and those before it are not")
        for value in values:
            examples.setdefault(value, []).append(Example.of(image, Labels(drawn.array == value, drawn.grid)))
        whole = (
            examples[values[0]][-1]
            if len(values) == 1
            else Example.of(image, Labels(np.isin(drawn.array, values), drawn.grid))
        )
        maps.append((whole, Affine(np.eye(image.grid.ndim + 1)).resample(drawn, whole.organ.grid)))
    _check_count(len(maps))
    with serial_algebra():
        announce("Finding corresponding points")
        found = corresponding(
            [Labels(one.array * np.isin(one.array, list(examples)), one.grid) for _, one in maps],
            list(examples),
        )
        model = _model(
            found.shapes, found.surfaces, [whole for whole, _ in maps], list(examples.values()), seed, effort
        )
        return ShapeTraining(model, found.shapes, Quality.of(found.shapes, seed), found.description_lengths)


def train_landmarks(cases: Mapping[str, tuple[Image, Floats]], *, seed: int, effort: float) -> ShapeTraining:
    """In 2D the landmarks go round the outline in order. In 3D each must be in sight from their centre."""
    _check_count(len(cases))
    shapes, examples, surfaces = list[Floats](), [], None
    for name in cases:
        announce("Reading the cases", len(shapes), len(cases))
        image, given = cases[name]
        try:
            points = image.grid.locate(given)
            if (shapes and points.shape != shapes[0].shape) or not image.grid.ndim < len(
                points
            ) <= MAX_POINTS:
                raise InputError(
                    f"it has {len(points)} landmarks: give every case the same number, "
                    f"from {image.grid.ndim + 1} to {MAX_POINTS}"
                )
            surfaces = surfaces or _joined(points)
            if not (mask := surfaces.labels(points, image.grid)).array.any():
                raise InputError("its landmarks enclose nothing: put them in the same order in every case")
        except InputError as error:
            raise InputError(f"case {name}: {error}") from error
        shapes.append(points)
        examples.append(Example.of(image, mask))
    surfaces = _joined(generalised_procrustes(np.array(shapes)).mean(axis=0))
    with serial_algebra():
        model = _model(np.array(shapes), surfaces, examples, [examples], seed, effort)
        return ShapeTraining(model, np.array(shapes), Quality.of(np.array(shapes), seed), None)


def _check_count(count: int) -> None:
    if not MIN_CASES <= count <= MAX_CASES:
        raise InputError(
            f"training takes {MIN_CASES} to {MAX_CASES} cases with the labels; there are {count}"
        )


def _joined(mean: Floats) -> Surfaces:
    cells = ring(len(mean))
    if mean.shape[1] == 3:
        arms = mean - mean.mean(axis=0)
        try:
            cells = ConvexHull(
                arms / np.linalg.norm(arms, axis=1, keepdims=True).clip(1e-9)
            ).simplices.astype(np.int64)
        except QhullError:
            raise InputError("the landmarks lie in one plane, and enclose nothing") from None
        cells = np.where(np.linalg.det(arms[cells])[:, None] > 0, cells, cells[:, ::-1])
    return Surfaces(outward(mean, cells), np.ones(len(mean), np.int64))


def _model(
    shapes: Floats,
    surfaces: Surfaces,
    wholes: list[Example],
    examples: list[list[Example]],
    seed: int,
    effort: float,
) -> ShapeModel:
    size = float(np.median([whole.size for whole in wholes]))
    # Several labels share the time that one would take, within reason. Pictures are quick, and get two tries.
    share, members = effort / min(len(examples), 9) ** 0.5, range(2 if shapes.shape[2] == 2 else 1)
    cascades = [[fit_cascade(own, seed=2 * seed + n, effort=share) for n in members] for own in examples]
    finest = max(size / 50, min(float(own[0].refiners[-1].spacing.min()) for own in cascades) * 0.7)
    steps = np.geomspace(max(size / 14, 2 * finest), finest, 3).tolist()

    def profiles_of(n: int) -> list[Floats]:
        near, points = wholes[n].near, shapes[n]
        looks = contrast(
            partial(resampled, near.array, near.grid),
            surfaces.labels(points, upright(points, finest, 0.3 * size)),
        )
        return [
            across(blurred(looks, step), points, surfaces.normals(points), np.arange(-HALF, HALF + 1) * step)
            for step in steps
        ]

    seen = np.array(thread_map(profiles_of, range(len(shapes))))
    profiles = [Profiles.fit(seen[:, n], step, surfaces.averaging) for n, step in enumerate(steps)]
    return ShapeModel(PointModel.fit(shapes), surfaces, size, profiles, cascades)
