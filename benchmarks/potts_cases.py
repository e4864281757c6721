"""Potts problems on real images, for limner's solvers and their peers alike."""

from dataclasses import dataclass

import numpy as np

import limner
from benchmarks.data import DATA
from limner.core.arrays import Array, Floats
from limner.methods.regions.grabcut import fit_mixture
from limner.models.potts import contrast_weights
from limner.numerics.channels import standardised
from limner.numerics.maxflow import GridCut, Weights
from limner.numerics.neighbours import Neighbourhood


@dataclass(frozen=True)
class Problem:
    pairs: Neighbourhood
    weights: Weights
    largest: float
    #: As [label, voxel].
    costs: Floats

    def edges(self, step: int) -> tuple[Array, Array, Floats]:
        """Both ends and the weight of each pair of neighbours along ``step``."""
        moves = self.pairs.steps[step]
        inner = tuple(
            slice(max(-m, 0), side - max(m, 0)) for m, side in zip(moves, self.pairs.shape, strict=True)
        )
        first, offset = (
            np.arange(self.pairs.size).reshape(self.pairs.shape)[inner].ravel(),
            int(self.pairs.offsets[step]),
        )
        return first, first + offset, self.weights(step, 0, self.pairs.size - offset)[first]

    def energy(self, labels: Array) -> float:
        labels = labels.ravel().astype(int)
        total = np.take_along_axis(self.costs, labels[None], axis=0).sum(dtype=float)
        edges = map(self.edges, range(len(self.pairs.steps)))
        return float(total + sum(weight[labels[a] != labels[b]].sum(dtype=float) for a, b, weight in edges))


def learned(image: limner.Image, labels: Array, strength: float, neighbours: int | None = None) -> Problem:
    """Each label's cost is the negative log-density of a mixture fitted to its voxels."""
    samples = standardised(image, (slice(None),)).reshape(image.channels, -1)
    costs = np.stack(
        [-fit_mixture(samples[:, labels.ravel() == n]).log_density(samples) for n in np.unique(labels)]
    )
    costs -= costs.min(axis=0)
    pairs = Neighbourhood.of(image.grid.shape, neighbours)
    return Problem(
        pairs, *contrast_weights(pairs, samples, image.grid.spacing, strength), np.minimum(costs, 30)
    )


def photo(name: str) -> tuple[limner.Image, Array]:
    image, mask = (
        limner.read_image(next((DATA / "photos" / part).glob(f"{name}.*"))) for part in ("images", "labels")
    )
    return image, mask.array


def abdomen(number: int) -> tuple[limner.Image, Array]:
    path = sorted((DATA / "abdomen-ct" / "images").iterdir())[number]
    return limner.read_image(path), limner.read_labels(DATA / "abdomen-ct" / "labels" / path.name).array


def liver_cut() -> Problem:
    image, labels = abdomen(1)
    return learned(image, labels == 6, 3.0)


def full_size_cut() -> Problem:
    """The real liver scan, mirrored on to 300 slices. Its one row of costs is that of choosing a voxel."""
    image = limner.read_image(DATA / "liver-dicom" / "ct")
    samples = np.pad(image.array.clip(-125, 275), ((0, 181), (0, 0), (0, 0)), "reflect").reshape(1, -1)
    pairs, cost = Neighbourhood.of((300, 512, 512)), (np.abs(samples - 110) - 35).astype(np.float32) / 20

    def weights(step: int, start: int, stop: int) -> Floats:
        offset = pairs.offsets[step]
        return 2 * np.exp(
            -np.square((samples[0, start + offset : stop + offset] - samples[0, start:stop]) / 40)
        )

    return Problem(pairs, weights, 2.0, cost)


def our_cut(problem: Problem) -> Array:
    costs = problem.costs
    return GridCut(problem.pairs, problem.weights, problem.largest).solve(
        costs[1] - costs[0] if len(costs) > 1 else costs[0]
    )


def pymaxflow_cut(problem: Problem) -> Array:
    import maxflow

    pairs = problem.pairs
    graph = maxflow.Graph[float](pairs.size, pairs.size * len(pairs.steps))
    nodes = graph.add_grid_nodes(pairs.shape)
    for number, (step, offset) in enumerate(zip(pairs.steps, pairs.offsets.tolist(), strict=True)):
        structure = np.zeros((3, 3, 3))
        structure[tuple(step + 1)] = 1
        weights = np.pad(problem.weights(number, 0, pairs.size - offset), (0, offset))
        graph.add_grid_edges(nodes, weights.reshape(pairs.shape), structure, symmetric=True)
    graph.add_grid_tedges(nodes, problem.costs[1].reshape(pairs.shape), problem.costs[0].reshape(pairs.shape))
    graph.maxflow()
    return graph.get_grid_segments(nodes)
