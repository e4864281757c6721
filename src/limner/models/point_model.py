"""Point distribution models (lecture 4.5): shapes as corresponding points, less their pose."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import ArrayLike

from limner.core.arrays import Floats, Ints
from limner.core.errors import InputError
from limner.numerics.pca import PCA
from limner.registration.points import procrustes
from limner.registration.transforms import Affine

BOUND = 3.0  # standard deviations


def generalised_procrustes(shapes: Floats) -> Floats:
    """``shapes[shape, point, axis]``, each moved, turned and scaled onto their mean.

    The mean keeps the shapes' average place, direction and size, so that it is still in millimetres.
    """
    centred = shapes - shapes.mean(axis=1, keepdims=True)
    size, mean = np.linalg.norm(centred, axis=(1, 2)).mean(), centred[0]
    for _ in range(100):
        moved = np.array([procrustes(shape, mean)(shape) for shape in centred])
        before, mean = mean, moved.mean(axis=0)
        mean *= size / np.linalg.norm(mean)
        if np.linalg.norm(mean - before) < 1e-9 * size:
            break
    mean = procrustes(mean, shapes.mean(axis=0), scaling=False)(mean)
    # Undoing the fit of the mean to a shape leaves no difference that a change of pose could explain.
    return np.array([procrustes(mean, shape).inverse()(shape) for shape in shapes])


@dataclass(frozen=True, eq=False)
class PointModel:
    """Probabilistic PCA of shapes, each ``[point, axis]`` in mm."""

    space: PCA
    ndim: int

    @classmethod
    def fit(cls, shapes: ArrayLike, *, share: float = 0.99) -> PointModel:
        """Keep the modes that explain this ``share`` of the variance among ``shapes[shape, point, axis]``."""
        given = np.asarray(shapes, np.float64)
        if given.ndim != 3 or given.shape[2] not in (2, 3) or len(given) < 2 or not np.isfinite(given).all():
            raise InputError("give two or more shapes, each the same number of finite 2D or 3D points")
        if given.shape[1] <= given.shape[2] or not np.ptp(given, axis=1).any(axis=1).all():
            raise InputError(f"a shape needs over {given.shape[2]} points, not all in one place")
        return cls(
            PCA.fit(generalised_procrustes(given).reshape(len(given), -1), share=share), given.shape[2]
        )

    @property
    def mean(self) -> Floats:
        return self.space.mean.reshape(-1, self.ndim)

    def shape(self, coefficients: ArrayLike) -> Floats:
        """The shape with these first coefficients, in standard deviations."""
        given = np.atleast_1d(np.asarray(coefficients, np.float64))
        scaled = np.pad(given, (0, len(self.space.variances) - len(given))) * np.sqrt(self.space.variances)
        return self.space.reconstruct(scaled).reshape(-1, self.ndim)

    def sample(self, seed: int = 0) -> Floats:
        return self.shape(np.random.default_rng(seed).normal(size=len(self.space.variances)))

    def project(self, points: ArrayLike, *, modes: int | None = None, bound: float = BOUND) -> Floats:
        """The nearest allowed shape to ``points``, in their pose. Coefficients stay within ``bound``."""
        given, fitted = np.asarray(points, np.float64), self.mean
        if given.shape != fitted.shape:
            raise InputError(f"this model's shapes are {len(fitted)} points in {self.ndim}D")
        pose = procrustes(fitted, given)
        coefficients = self.space.project(pose.inverse()(given).ravel(), bound)
        coefficients[len(coefficients) if modes is None else modes :] = 0
        return pose(self.space.reconstruct(coefficients).reshape(given.shape))

    def given(self, known: Ints, points: ArrayLike, noise: float = 1.0) -> PointModel:
        """The model of the shapes whose points numbered ``known`` lie at ``points``, within ``noise`` mm.

        It is posed to suit them. Too few points to fix a pose only move it.
        """
        seen, numbers = np.asarray(points, np.float64).reshape(-1, self.ndim), np.asarray(known)
        if not 0 < len(seen) == len(np.unique(numbers)) == len(numbers) or not noise > 0:
            raise InputError("give one place for each known point, and a noise over 0")
        seen, entries = (
            seen[np.argsort(numbers)],
            np.repeat(np.isin(range(len(self.mean)), numbers), self.ndim),
        )
        if entries.sum() != seen.size:
            raise InputError(f"the points are numbered from 0 to {len(self.mean) - 1}")
        expected = self.mean
        for _ in range(20):
            own = expected[np.sort(numbers)]
            pose = (
                procrustes(own, seen)
                if len(seen) > self.ndim
                else Affine.of(np.eye(self.ndim), (seen - own).mean(axis=0))
            )
            posed = self.posed(pose)
            space = posed.space.given(entries, seen.ravel(), noise**2)
            expected = pose.inverse()(space.mean.reshape(-1, self.ndim))
        return replace(self, space=space)

    def posed(self, pose: Affine) -> PointModel:
        """This model, moved by a similarity transform."""
        linear, space = pose.matrix[:-1, :-1], self.space
        scale = float(np.linalg.norm(linear[0]))
        modes = (space.modes.reshape(-1, self.ndim) @ linear.T / scale).reshape(space.modes.shape)
        return replace(
            self,
            space=PCA(pose(self.mean).ravel(), modes, space.variances * scale**2, space.noise * scale**2),
        )


@dataclass(frozen=True, eq=False)
class Quality:
    """For 1, 2, ... modes (Davies, 2002). Distances are the mean, in mm, between corresponding points."""

    #: The share of the variance that they explain.
    compactness: Floats
    #: From a shape that was left out to its projection.
    generalisation: Floats
    #: From a random shape to the nearest training shape.
    specificity: Floats

    @classmethod
    def of(cls, shapes: Floats, seed: int = 0) -> Quality:
        aligned = generalised_procrustes(shapes)
        flat, ndim = aligned.reshape(len(shapes), -1), shapes.shape[2]
        whole, folds = PCA.fit(flat), min(len(shapes), 10)
        counts = np.tri(min(len(whole.variances), 20), len(whole.variances))

        def apart(differences: Floats) -> Floats:
            return np.asarray(
                np.linalg.norm(differences.reshape(*differences.shape[:-1], -1, ndim), axis=-1).mean(axis=-1)
            )

        missed = []
        for fold in range(folds):
            rest = PCA.fit(np.delete(flat, np.s_[fold::folds], axis=0))
            used = counts[:, : len(rest.variances)]
            missed += [
                apart(rest.reconstruct(used * rest.project(one, BOUND)) - one) for one in flat[fold::folds]
            ]
        draws = np.random.default_rng(seed).normal(size=(20, counts.shape[1])) * np.sqrt(whole.variances)
        nearest = [[apart(flat - one).min() for one in whole.reconstruct(counts * draw)] for draw in draws]
        return cls(
            counts @ whole.variances / whole.variances.sum(),
            np.mean(missed, axis=0),
            np.mean(nearest, axis=0),
        )
