"""The thesis's segmentation methods. Each moves a shape so that it holds voxels that look like the organ."""

from collections.abc import Callable

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit, logsumexp, softmax

from limner.core.arrays import Floats, Ints
from limner.core.image import Image
from limner.models.organ import Organ
from limner.models.stack import SHAPE, Pose, Stack, slice_places
from limner.numerics.filters import gaussian
from limner.numerics.maxflow import GridCut
from limner.numerics.neighbours import Neighbourhood
from limner.numerics.pca import PCA
from limner.numerics.resampling import resampled
from limner.numerics.sampling import Lattice, as_volume, sample

#: Given coefficients, their cost and its gradient.
type Prior = Callable[[Floats], tuple[float, Floats]]

#: How many independent observations an organ's voxels amount to, against a prior.
_EVIDENCE = 600.0
#: The softness of a shape's edge, in widths.
_SOFT = 0.02


def mean_shape(cost: Image, start: Pose, organ: Organ) -> Image:
    """``cost`` is each voxel's of lying inside. The result, like the others', is a distance map in mm."""
    mean = organ.spaces.volumes.mean.reshape(SHAPE)
    return _placed(mean, _fit_pose(cost, start, organ, mean), organ.stack, cost)


def pca_shape(cost: Image, start: Pose, organ: Organ, prior: Prior) -> Image:
    """Pose and coefficients of 3D distance maps, fitted in turn (thesis 2.5.6)."""
    space, pose = organ.spaces.volumes, start
    coefficients: Floats = np.zeros(len(space.modes))
    for _ in range(3):
        pose = _fit_pose(cost, pose, organ, space.reconstruct(coefficients).reshape(SHAPE))
        seen = _seen(cost, pose, organ).ravel()
        coefficients = _fit_coefficients(seen, space, coefficients, prior)
    return _placed(space.reconstruct(coefficients).reshape(SHAPE), pose, organ.stack, cost)


def gaussian_prior(centre: Floats, covariance: Floats) -> Prior:
    precision = np.linalg.inv(covariance)

    def prior(coefficients: Floats) -> tuple[float, Floats]:
        pull = precision @ (coefficients - centre)
        return float(pull @ (coefficients - centre)) / 2, pull

    return prior


def kernel_prior(examples: Floats) -> Prior:
    """A Gaussian about each training shape, as wide as a shape typically is from its nearest."""
    apart = np.square(examples[:, None] - examples).sum(axis=2)
    variance = float(np.sort(apart, axis=1)[:, 1].mean()) / examples.shape[1] + 1e-12

    def prior(coefficients: Floats) -> tuple[float, Floats]:
        offsets = coefficients - examples
        logs = -np.square(offsets).sum(axis=1) / (2 * variance)
        return -float(logsumexp(logs)), softmax(logs) @ offsets / variance

    return prior


def slice_by_slice(cost: Image, start: Pose, organ: Organ) -> Image:
    """From the best shown slice outward, each predicted from those before it (thesis 3.3.1)."""
    spaces, sparse = organ.spaces, organ.stack.sparse
    pose = _fit_pose(cost, start, organ, spaces.volumes.mean.reshape(SHAPE))
    seen, space = _seen(cost, pose, organ), spaces.slices
    coefficients = np.zeros((SHAPE[0], len(space.modes)))

    def fit(n: int, expected: Floats, covariance: Floats) -> None:
        about_mean = PCA(space.mean + sparse.mean[n].ravel(), space.modes, space.variances, space.noise)
        prior = gaussian_prior(expected, covariance + 1e-3 * np.diag(space.variances))
        # A slice is weighed as if it stood for its neighbours too, as the prior does.
        coefficients[n] = _fit_coefficients(4 * seen[n].ravel(), about_mean, expected, prior)

    first = int(sparse.obscurity.argmin())
    fit(first, coefficients[first].copy(), np.diag(space.variances))
    for dynamics, order in ((spaces.upward, range(first, SHAPE[0])), (spaces.downward, range(first, -1, -1))):
        for done, n in enumerate(order[1:], 1):
            fit(n, dynamics.predict(coefficients[list(order[:done])]), dynamics.noise)
    return _placed(sparse.mean + space.reconstruct(coefficients).reshape(SHAPE), pose, organ.stack, cost)


def key_contours(cost: Image, start: Pose, organ: Organ, keys: Ints) -> Image:
    """The pose and the contours on the key slices alone, and the rest from those (thesis 2.5.5).

    Each contour is the exact minimum of the thesis's energy, with a prior that keeps it near the mean.
    """
    stack, grid = organ.stack, cost.grid
    only_keys = np.ones_like(stack.sparse.mean)
    only_keys[keys] = stack.sparse.mean[keys]
    pose = _fit_pose(cost, start, organ, only_keys, weight=SHAPE[0] / len(keys))
    axis = 2 - stack.axis  # the cost's grid is upright
    shares = pose.shares(slice_places(grid, axis))
    planes = np.unique(np.abs(shares[:, None] - keys / (SHAPE[0] - 1)).argmin(axis=0))
    expected = np.moveaxis(resampled(stack.sparse.mean, pose.grid(stack.reach), grid), axis, 0)
    mask = np.zeros(grid.shape, bool)
    pairs = Neighbourhood.of(expected.shape[1:])
    lengths = 3 * pairs.areas(1)
    for n in planes:
        graph = GridCut(pairs, lambda step, a, b: np.full(b - a, lengths[step]), float(lengths.max()))
        np.moveaxis(mask, axis, 0)[n] = graph.solve(np.take(cost.array, n, axis) + expected[n] / 0.08)
    return Image(stack.reconstruct(mask, grid, planes, pose), grid)


def region_energy(seen: Floats, space: PCA, coefficients: Floats) -> tuple[float, Floats]:
    """The summed cost of the voxels that a shape holds, and its gradient."""
    held = expit(-(space.mean + coefficients @ space.modes) / _SOFT)
    return float(seen @ held), space.modes @ (seen * held * (held - 1) / _SOFT)


def _fit_coefficients(seen: Floats, space: PCA, start: Floats, prior: Prior) -> Floats:
    spreads = np.sqrt(space.variances)

    def energy(scaled: Floats) -> tuple[float, Floats]:
        (data, slope), (belief, pull) = region_energy(seen, space, scaled * spreads), prior(scaled * spreads)
        return data + belief, (slope + pull) * spreads

    found = minimize(energy, start / spreads, jac=True, method="L-BFGS-B", options={"maxiter": 30})
    return np.asarray(found.x * spreads)


def _seen(cost: Image, pose: Pose, organ: Organ) -> Floats:
    grid = pose.grid(organ.stack.reach)
    return resampled(cost.array, cost.grid, grid) * np.float32(_EVIDENCE * grid.voxel_volume / organ.size**3)


def _fit_pose(cost: Image, start: Pose, organ: Organ, shape: Floats, weight: float = 1.0) -> Pose:
    stack, held = organ.stack, expit(-shape / _SOFT)
    indices, held = np.argwhere(held > 0.01)[:, ::-1], held[held > 0.01]
    smooth, lattice = (
        as_volume(gaussian(cost.array, 0.03 * start.width, cost.grid.spacing)),
        Lattice.of(cost.grid),
    )

    def moved(change: Floats) -> Pose:
        length, width = np.array([start.length, start.width]) * np.exp(change[3:])
        return Pose(start.axis, start.centre + start.width * change[:3], length, width)

    def energy(change: Floats) -> float:
        pose = moved(change / 10)
        grid = pose.grid(stack.reach)
        data = sample(smooth, lattice, grid.to_world(indices)) @ held * grid.voxel_volume / organ.size**3
        sizes = (np.log([pose.length, pose.width]) - stack.log_sizes[0]) / stack.log_sizes[1]
        return float(weight * _EVIDENCE * data + (sizes @ sizes + change @ change) / 2)

    return moved(
        minimize(energy, np.zeros(5), method="L-BFGS-B", options={"maxiter": 15, "eps": 1e-3}).x / 10
    )


def _placed(shape: Floats, pose: Pose, stack: Stack, on: Image) -> Image:
    return Image(
        resampled(shape, pose.grid(stack.reach), on.grid, outside=0.2) * np.float32(pose.width), on.grid
    )
