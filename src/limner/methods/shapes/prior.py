"""A shape model as a prior for the level sets of `contour`."""

import numpy as np
from scipy.spatial import KDTree

from limner.core.arrays import Floats
from limner.core.errors import InputError
from limner.models.shape import ShapeModel
from limner.numerics.sampling import thinned


class ShapePrior:
    """Draws a front toward the allowed shape that is nearest to it. Make a new one for each contour.

    ``strength`` is its largest speed, where the image's is 1.
    """

    def __init__(self, model: ShapeModel, strength: float = 1.0) -> None:
        if not isinstance(model, ShapeModel):
            raise InputError("a shape prior takes a model from `train shape`")
        self._model, self._strength = model, strength
        self._points: Floats | None = None

    def __call__(self, label: int, places: Floats, distances: Floats) -> Floats:
        model, values = self._model, self._model.surfaces.values
        if places.shape[1] != model.points.ndim or (len(values) > 1 and label not in values):
            raise InputError(f"the model is of labels {values} in {model.points.ndim}D, and the mask is not")
        if not len(places):
            return np.zeros(0)
        own = (model.surfaces.owners == label) | (len(values) == 1)
        front = places[
            thinned(np.flatnonzero(np.abs(distances) <= np.quantile(np.abs(distances), 0.25)), 20_000)
        ]
        points, rounds, tree = self._points, 2, KDTree(front)
        if points is None:
            mean, rounds = model.points.mean, 12
            scale = np.sqrt(front.var(axis=0).sum() / mean[own].var(axis=0).sum())
            points = (mean - mean[own].mean(axis=0)) * scale + front.mean(axis=0)
        for _ in range(rounds):
            normals = model.surfaces.normals(points)
            moves = ((front[tree.query(points)[1]] - points) * normals).sum(axis=1) * own
            weights = np.where(own, 1 / (1 + np.square(moves / (0.05 * model.size))), 0.2)
            points = model.toward(points, normals, moves, weights, len(points) * (0.005 * model.size) ** 2)
        self._points, normals = points, model.surfaces.normals(points)[own]
        nearest = KDTree(points[own]).query(places)[1]
        beyond = ((places - points[own][nearest]) * normals[nearest]).sum(axis=1)
        return np.asarray(-self._strength * np.tanh(beyond / (0.06 * model.size)))
