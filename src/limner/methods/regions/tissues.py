"""``limner tissues``: neighbourhood EM (Ambroise, Dang and Govaert, 1997) with a bias field."""

import itertools
from dataclasses import dataclass
from functools import partial

import numpy as np
from numpy.typing import ArrayLike

from limner.core.arrays import Array, Bools, Floats, Ints
from limner.core.errors import InputError
from limner.core.image import Image, Labels
from limner.core.interop import ImageLike, as_image, labels_beside
from limner.core.jit import kernel
from limner.core.limits import check_size
from limner.core.progress import announce
from limner.core.threads import in_chunks, serial_algebra
from limner.models.mixture import Mixture, normalise
from limner.numerics.alignment import aligned
from limner.numerics.eikonal import bordered, stencil
from limner.numerics.sampling import thinned

MAX_CLASSES = 32
_AGREEMENT = 3.0  # the log-odds that a class gains when all of a voxel's neighbours have it
_DEGREE, _ITERATIONS, _RESTING = 3, 100, 2e-3
_CHUNK = 1 << 15


@dataclass(frozen=True, eq=False)
class TissueResult:
    #: From 1, by rising mean intensity; 0 outside the mask.
    labels: Labels
    #: Each class's soft membership, as a channel.
    memberships: Image
    #: The gain that the scanner is estimated to have applied; 1 outside the mask.
    bias: Image
    #: Of each class in each channel, after the bias is removed.
    means: Floats
    iterations: int
    converged: bool


@serial_algebra()
def tissues(
    image: ImageLike,
    classes: int,
    *,
    mask: ImageLike | None = None,
    bias: bool = True,
    spacing: ArrayLike | None = None,
) -> TissueResult:
    """Sort the voxels of a 2D or 3D image, of one or more channels, into ``classes`` tissues.

    Args:
        mask: Only its non-zero voxels are sorted. Without one, all are, save NaN.
        bias: Estimate a smooth gain, as MR has. Images with negative values, such as CT, get none.
        spacing: The voxel size of a NumPy ``image``, x first.
    """
    scan = as_image(image, spacing)
    grid, channels = scan.grid, scan.array.reshape(*scan.grid.shape, -1)
    if not 2 <= classes <= MAX_CLASSES:
        raise InputError(f"ask for 2 to {MAX_CLASSES} classes, not {classes}")
    check_size(grid.shape, 60 + 12 * classes + 8 * scan.channels)
    inside = np.asarray(np.isfinite(channels).all(axis=-1))
    if mask is not None:
        inside &= aligned(labels_beside(mask, grid), grid).array != 0
    field = _Field(inside, grid.spacing, classes)
    observed = np.ascontiguousarray(channels.reshape(inside.size, -1)[field.voxels].T, np.float32)
    if len(np.unique(thinned(observed, 1 << 16).sum(axis=0))) < classes:
        raise InputError(
            f"there are fewer than {classes} different values to sort: check the mask and the image"
        )
    gains = (
        _Gain(field.voxels, grid.shape)
        if bias and np.quantile(thinned(observed, 1 << 16), 0.02) >= 0
        else None
    )
    gain, iterations, converged = _alternate(field, observed, gains)

    memberships = field.memberships[:, :-1]
    means = (memberships @ (observed / gain).T) / np.maximum(memberships.sum(axis=1, keepdims=True), 1e-30)
    order = np.argsort(means.mean(axis=1), kind="stable")

    def on_grid(values: Array, outside: int) -> Array:
        array = np.full((inside.size, *values.shape[1:]), outside, values.dtype)
        array[field.voxels] = values
        return array.reshape(*grid.shape, *values.shape[1:])

    labels = Labels(on_grid((memberships[order].argmax(axis=0) + 1).astype(np.uint8), 0), grid)
    soft = Image(on_grid(memberships[order].T, 0), grid)
    return TissueResult(labels, soft, Image(on_grid(gain, 1), grid), means[order], iterations, converged)


class _Field:
    """Memberships of the masked voxels, listed as the black then the white squares of a chessboard.

    No two of one colour are neighbours, so each half updates at once without oscillating.
    """

    def __init__(self, inside: Bools, spacing: Floats, classes: int) -> None:
        black = sum(np.indices(inside.shape, np.int16, sparse=True)) % 2 == 0
        halves = [np.flatnonzero(inside & black), np.flatnonzero(inside & ~black)]
        self.voxels: Ints = np.concatenate(halves)
        self._halves = [(0, len(halves[0])), (len(halves[0]), len(self.voxels))]
        places = np.full(inside.size, len(self.voxels), np.int32)  # outside is a last voxel, of no class
        places[self.voxels] = np.arange(len(self.voxels))
        places = bordered(places.reshape(inside.shape), len(self.voxels), np.int32)
        padded = np.empty(len(self.voxels) + 1, np.int64)
        padded[places.ravel()] = np.arange(places.size)
        offsets = np.array(stencil(places.shape, 1)[0][: inside.ndim])
        self._neighbours = places.ravel()[padded[:-1, None] + np.concatenate([offsets, -offsets])].view(
            np.uint32
        )
        closeness = np.tile(1 / spacing, 2)
        self._weights = (_AGREEMENT * closeness / closeness.sum()).astype(np.float32)
        self.memberships = np.zeros((classes, len(self.voxels) + 1), np.float32)

    def update(self, mixture: Mixture, samples: Floats) -> float:
        """The E-step. Returns the mean change of a voxel's memberships."""

        def some(first: int, start: int, stop: int) -> float:
            start, stop = first + start, first + stop
            logs = mixture.log_joint(samples[:, start:stop])
            _add_agreement(self.memberships, self._neighbours[start:stop], self._weights, logs)
            normalise(logs)
            change = float(np.abs(logs - self.memberships[:, start:stop]).sum())
            self.memberships[:, start:stop] = logs
            return change

        change = sum(
            sum(in_chunks(partial(some, first), last - first, _CHUNK)) for first, last in self._halves
        )
        return change / len(self.voxels)


@kernel
def _add_agreement(memberships: Floats, neighbours: Ints, weights: Floats, logs: Floats) -> None:
    for number in range(len(logs)):
        row = memberships[number]
        for n in range(len(neighbours)):
            total = logs[number, n]
            for way in range(len(weights)):
                total += weights[way] * row[neighbours[n, way]]
            logs[number, n] = total


class _Gain:
    """A gain whose logarithm is a polynomial in space."""

    def __init__(self, voxels: Ints, shape: tuple[int, ...]) -> None:
        degree, places = _DEGREE, np.unravel_index(voxels, shape)
        self._window = tuple(slice(int(p.min()), int(p.max()) + 1) for p in places)
        self._tables = [
            np.polynomial.legendre.legvander(np.linspace(-1, 1, part.stop - part.start), degree).astype(
                np.float32
            )
            for part in self._window
        ]
        local = [p - part.start for p, part in zip(places, self._window, strict=True)]
        self._voxels = np.ravel_multi_index(local, [len(table) for table in self._tables])
        self._terms = np.array(
            [t for t in itertools.product(range(degree + 1), repeat=len(shape)) if sum(t) <= degree]
        ).T
        self.chosen = thinned(np.arange(len(voxels)), 20_000)
        self._basis = np.prod(
            [
                table[at[self.chosen]][:, term]
                for table, at, term in zip(self._tables, local, self._terms, strict=True)
            ],
            axis=0,
        ).astype(np.float64)

    def fitted(self, ratios: Floats, weights: Floats) -> Floats:
        """The gain at every voxel, from noisy logs of it at the `chosen` ones. Its geometric mean is 1."""
        weighted = self._basis.T * (weights / max(float(weights.sum()), 1e-30))
        solution = np.linalg.solve(weighted @ self._basis + 1e-4 * np.eye(len(weighted)), weighted @ ratios)
        solution[0] -= (self._basis @ solution).mean()
        logs = np.zeros([table.shape[1] for table in self._tables], np.float32)
        logs[tuple(self._terms)] = solution
        for table in self._tables:
            logs = np.tensordot(logs, table, (0, 1))
        return np.asarray(np.exp(logs.ravel()[self._voxels].clip(-2, 2)))


def _k_means(samples: Floats, classes: int) -> Mixture:
    """A long tail misleads it less than it does EM."""
    mixture, before = Mixture.fit(samples, classes, iterations=0), None
    for _ in range(20):
        nearest = np.square(samples - mixture.means[..., None]).sum(axis=1).argmin(axis=0)
        if before is not None and np.array_equal(nearest, before):
            break
        members = np.eye(len(mixture.means), dtype=np.float32)[:, nearest]
        mixture, before = Mixture.from_memberships(samples, members, 1e-4), nearest
    return mixture


def _alternate(field: _Field, observed: Floats, gains: _Gain | None) -> tuple[Floats, int, bool]:
    """EM until the memberships rest. Returns the gain, the iterations taken, and whether they did."""
    chosen = thinned(np.arange(observed.shape[1]), 20_000)
    centre, scale = (
        observed[:, chosen].mean(axis=1, keepdims=True),
        observed[:, chosen].std(axis=1, keepdims=True) + np.float32(1e-30),
    )
    gain, samples = np.ones(observed.shape[1], np.float32), (observed - centre) / scale
    mixture = _k_means(thinned(samples, 4000), len(field.memberships))
    for iteration in range(1, _ITERATIONS + 1):
        announce("Sorting tissues", iteration)
        # Left free, a wide or common class swallows the voxels that it shares with its neighbours.
        shared = np.tensordot(mixture.weights, mixture.covariances, 1)
        weights = mixture.weights**0.5
        change = field.update(Mixture(weights, mixture.means, (shared + mixture.covariances) / 2), samples)
        if change < _RESTING:
            return gain, iteration, True
        memberships = field.memberships[:, chosen]
        mixture = Mixture.from_memberships(samples[:, chosen], memberships, 1e-4)
        if gains is not None:
            means = (mixture.means * scale.T + centre.T).sum(axis=1)
            expected, seen = means[memberships.argmax(axis=0)], observed[:, chosen].sum(axis=0)
            ratios = np.log(np.maximum(seen, 1e-30) / np.maximum(expected, 1e-30)).clip(-2, 2)
            gain = gains.fitted(ratios, (expected * (seen > 0) / means.max()) ** 2)
            samples = (observed / gain - centre) / scale
    return gain, iteration, False
