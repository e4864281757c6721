"""Rigid, similarity and affine registration of images."""

import itertools

import numpy as np
from scipy.linalg import expm, expm_frechet
from scipy.optimize import minimize

from limner.core.arrays import Floats
from limner.core.grid import Grid
from limner.registration.levels import Level, Pyramid
from limner.registration.transforms import Affine


def improved(
    fixed: Pyramid, moving: Pyramid, start: Affine, grid: Grid, kind: str, stiffness: float
) -> Affine:
    """``start``, after the change of this ``kind`` that best matches the images on ``grid``.

    With some ``stiffness`` against stretching it is only a start for a dense stage, and stops early.
    """
    level, ndim = Level.of(fixed, moving, start, grid), grid.ndim
    level = level if stiffness else level.blurred()
    middle, radius = (np.array(grid.size) - 1) / 2, float(np.mean(grid.size)) / 3
    places = np.ones((ndim + 1, level.weights.size), np.float32)
    places[:-1] = np.indices(grid.shape).reshape(ndim, -1)[::-1] - middle[:, None]
    # A step of 1 in any parameter moves typical voxels by about one.
    generators = _generators(kind, ndim) / np.r_[[radius] * ndim, 1]
    shifts, count = np.zeros((3, *level.weights.shape), np.float32), max(float(level.weights.sum()), 1)

    def cost(parameters: Floats) -> tuple[float, Floats]:
        logarithm = np.tensordot(parameters, generators, 1)
        shifts.reshape(3, -1)[:ndim] = (expm(logarithm) - np.eye(ndim + 1))[:-1].astype(np.float32) @ places
        total, slopes = level.mismatch(shifts)
        by_matrix = np.zeros_like(logarithm)
        by_matrix[:-1] = slopes.reshape(3, -1)[:ndim] @ places.T / count
        strain = logarithm[:-1, :-1] + logarithm[:-1, :-1].T
        by_logarithm = expm_frechet(logarithm.T, by_matrix, compute_expm=False)
        by_logarithm[:-1, :-1] += 4 * stiffness * strain
        return total / count + stiffness * np.square(strain).sum(), np.tensordot(generators, by_logarithm, 2)

    found = minimize(
        cost,
        np.zeros(len(generators)),
        jac=True,
        method="L-BFGS-B",
        options={"maxfun": 16 if stiffness else 60, "ftol": 1e-6, "gtol": 1e-7},
    ).x
    centred = grid.affine @ Affine.of(np.eye(ndim), middle).matrix
    return Affine(start.matrix @ centred @ expm(np.tensordot(found, generators, 1)) @ np.linalg.inv(centred))


def _generators(kind: str, ndim: int) -> Floats:
    """Homogeneous matrices whose exponentials span the transforms of a kind."""
    units = np.eye((ndim + 1) ** 2).reshape(ndim + 1, ndim + 1, ndim + 1, ndim + 1)
    if kind == "affine":
        return units[:-1].reshape(-1, ndim + 1, ndim + 1)
    turns = [units[a, b] - units[b, a] for a, b in itertools.combinations(range(ndim), 2)]
    growth = [sum(units[a, a] for a in range(ndim))] if kind == "similarity" else []
    return np.array([*units[:-1, -1], *turns, *growth])
