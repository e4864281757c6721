"""Cases, drawings and models for the benchmarks of slices."""

from functools import cache

import numpy as np
from scipy.ndimage import map_coordinates

import limner
from benchmarks.data import DATA
from limner.core.arrays import Bools, Floats
from limner.io.cases import Cases
from limner.methods.slices.drawing import occupied
from limner.numerics.channels import grey_values
from limner.numerics.distance import signed_distance
from limner.numerics.filters import gaussian

LIVER = 6
FOLDS = 4


@cache
def cases(folder: str) -> list[tuple[limner.Image, limner.Labels]]:
    pairs = Cases(DATA / folder / "images", DATA / folder / "labels").values()
    return [(limner.Image(grey_values(image), image.grid), labels) for image, labels in pairs]


@cache
def model_without(fold: int) -> limner.SliceModel:
    images, labels = zip(
        *(case for n, case in enumerate(cases("abdomen-ct")) if n % FOLDS != fold), strict=True
    )
    return limner.train("slices", images, labels, label=LIVER, validate=False).model


def held_out() -> list[tuple[limner.Image, Bools, limner.SliceModel]]:
    """Each scan with its organ, and a model that was trained on the other three quarters."""
    return [
        (image, labels.array == LIVER, model_without(n % FOLDS))
        for n, (image, labels) in enumerate(cases("abdomen-ct"))
    ]


def hastily(drawn: Bools, spacing: Floats, error: float, random: np.random.Generator) -> Bools:
    """Each outline pushed in and out by ``error`` mm, root mean square, over about 15 mm of its length."""
    result = drawn.copy()
    for n in occupied(drawn, 0):
        push = gaussian(random.normal(size=drawn[n].shape), 15, spacing[:2])
        distance = signed_distance(drawn[n], spacing[:2])
        moved = distance + error * push / push.std()
        result[n] = moved <= max(0, moved[drawn[n]].min())
    return result


def depth_map(mask: Bools, size: int = 80) -> Floats:
    """The organ from the front, framed by its own box: from 0 at its nearest point to 1 behind it."""
    box = mask[limner.Labels(mask, limner.Grid.regular(mask.shape)).bounds()][:, ::-1]
    depth = np.where(box.any(axis=1), box.argmax(axis=1) / box.shape[1], 1.0)
    rows, columns = (np.linspace(0, n - 1, size) for n in depth.shape)
    return map_coordinates(depth, np.meshgrid(rows, columns, indexing="ij"), order=1)
