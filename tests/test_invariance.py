"""The same patient, stored in other ways, gives the same result in patient space."""

from functools import cache
from pathlib import Path

import numpy as np
import pytest
from scipy import ndimage
from scipy.spatial.transform import Rotation

import limner
from limner import Grid, Image, Labels
from limner.metrics.regions import dice
from limner.numerics.alignment import aligned
from limner.phantoms.organs import abdomen
from limner.phantoms.ventricles import CAVITY, ventricle
from tests import scenes
from tests.test_shapes import leaf_picture

MODELS = Path(__file__).parent / "models"


def regridded(image, array, change):
    """``change`` takes the new indices to the old."""
    return type(image)(array, Grid(array.shape, image.grid.affine @ change))


def flipped(image):
    change = np.eye(image.grid.ndim + 1)
    for index in (0, image.grid.ndim - 1):
        change[index, index], change[index, -1] = -1, image.grid.size[index] - 1
    return regridded(image, np.flip(image.array, (0, -1)), change)


def permuted(image):
    order = [*np.roll(range(image.grid.ndim), 1), image.grid.ndim]
    return regridded(image, np.moveaxis(image.array, 0, -1), np.eye(len(order))[:, order])


def turn(ndim):
    matrix = np.eye(ndim + 1)
    matrix[:-1, :-1] = Rotation.from_rotvec([0.06, -0.05, 0.1] if ndim == 3 else [0, 0, 0.1]).as_matrix()[
        :ndim, :ndim
    ]
    return matrix


def turned(image):
    return type(image)(image.array, Grid(image.grid.shape, turn(image.grid.ndim) @ image.grid.affine))


def finer(image):
    """Within its slices, so that drawn ones stay whole."""
    factors, ndim = [1, 1.4, 1.4][-image.grid.ndim :], image.grid.ndim
    if isinstance(image, Labels):
        masks = [ndimage.zoom(1.0 * (image.array == v), factors, order=1) for v in (0, *image.values())]
        array = np.take([0, *image.values()], np.argmax(masks, axis=0))
    else:
        array = ndimage.zoom(image.array, factors, np.float32, order=3)
    steps = (np.array(image.grid.shape) - 1) / (np.array(array.shape) - 1)
    return regridded(image, array, np.diag([*steps[::-1][:ndim], 1]))


def rescaled(image):
    return image if isinstance(image, Labels) else Image(image.array * np.float32(0.0037), image.grid)


def offset(image):
    return image if isinstance(image, Labels) else Image(image.array + np.float32(1024), image.grid)


@cache
def trunk():
    scan, truth = abdomen(50, (3.5, 3.5, 5))
    return scan, truth.only(1)


def drawn(store):
    organ = trunk()[1]
    keys = np.linspace(organ.bounds()[0].start, organ.bounds()[0].stop - 1, 5).round()
    return store(Labels(organ.array * np.isin(range(len(organ.array)), keys)[:, None, None], organ.grid))


def placed(store, points):
    return points @ turn(3)[:3, :3].T if store is turned else points


@cache
def fork():
    tubes = (
        (scenes.line((3, 20, 15), (56, 14, 15)), 2.0, 400),
        (scenes.line((25, 17.5, 15), (50, 35, 22)), 1.4, 400),
    )
    return scenes.scan(*tubes, spacing=(0.5, 0.5, 0.8))


def tracked(store):
    frames, truth = ventricle(50, frames=10, spacing=0.8, modality="mr")
    stored = [store(frame) for frame in frames]
    sequence = limner.Sequence(np.array([one.array for one in stored]), stored[0].grid)
    result = limner.track(sequence, {0: store(Labels(truth.array[0] == CAVITY, truth.grid))})
    return Labels.from_image(result.labels[4])


def shape(store):
    picture = Image(leaf_picture(100)[0], Grid.regular((96, 96)))
    return limner.segment(store(picture), limner.read_model(MODELS / "shape.limner")).labels


def atlas(store):
    images, labels = zip(*(abdomen(seed, (5, 5, 6)) for seed in range(3)), strict=True)
    return limner.atlas(store(trunk()[0]), images, labels).labels.only(1)


def rough(store):
    return store(Labels(ndimage.binary_erosion(trunk()[1].array, iterations=2), trunk()[1].grid))


def cut(store):
    scan = store(trunk()[0])
    corners = scan.grid.to_index(placed(store, trunk()[1].grid.cropped(trunk()[1].around(6)).corners()))
    return limner.cut(scan, box=[*corners.min(axis=0), *corners.max(axis=0)], voxel=True).labels


JOBS = {
    "vessels": lambda store: limner.vessels(store(fork()), placed(store, np.array([8, 19.4, 15]))).lumen,
    "centerlines": lambda store: limner.centerlines(store(Labels(fork().array > 200, fork().grid))).lumen,
    "fill": lambda store: limner.fill(drawn(store)).labels,
    "fill on the image": lambda store: limner.fill(drawn(store), image=store(trunk()[0])).labels,
    "segment": lambda store: (
        limner.segment(store(trunk()[0]), limner.read_model(MODELS / "slices.limner")).labels
    ),
    "shape": shape,
    "track": tracked,
    "atlas": atlas,
    "cut": cut,
    "tissues": lambda store: limner.tissues(store(fork()), 2).labels.only(2),
    "contour": lambda store: limner.contour(store(trunk()[0]), rough(store)).labels,
    "level set": lambda store: limner.contour(store(trunk()[0]), rough(store), method="histogram").labels,
}


@pytest.mark.parametrize("name", JOBS)
def test_storage_changes_nothing(name):
    usual, scores = JOBS[name](lambda image: image), {}
    for store in (flipped, permuted, turned, finer, rescaled, offset):
        result = JOBS[name](store)
        if store is turned:
            result = Labels(result.array, usual.grid)
        scores[store.__name__] = round(dice(aligned(result, usual.grid).array > 0, usual.array > 0), 3)
    assert scores.pop("finer") > 0.93 and min(scores.values()) > 0.97, scores
