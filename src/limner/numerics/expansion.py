"""Potts energies with many labels, by alpha-expansion (Boykov, Veksler and Zabih, 2001)."""

from functools import partial

import numpy as np

from limner.core.arrays import Array, Floats, Ints
from limner.core.jit import kernel
from limner.core.limits import check_size
from limner.core.progress import announce
from limner.core.threads import in_chunks
from limner.numerics.maxflow import CHUNK, SURE, Weights, capacities, scale_for, source_side
from limner.numerics.neighbours import Neighbourhood
from limner.numerics.search_trees import Network

# A sweep that gains under this share of the energy above the unary minimum is the last.
_NEGLIGIBLE = 2e-4


def expand(
    pairs: Neighbourhood, weights: Weights, largest: float, costs: Floats, start: Ints | None = None
) -> Ints:
    """Labels that about minimise ``costs[label, ...]`` plus the weights of pairs whose labels differ.

    Each move lets any set of voxels take one label, and is solved exactly. An infinite cost forbids a label.
    """
    check_size(pairs.shape, 12 * len(pairs.steps) + 8 * len(costs) + 26)
    flat = np.reshape(costs, (len(costs), pairs.size))
    cheapest = flat.min(axis=0)
    if not np.isfinite(cheapest).all():
        raise ValueError("each voxel needs a label of finite cost, and no cost may be NaN")
    scale = scale_for(2 * largest)  # capacities are halves of weights
    unary = np.stack(
        [np.rint(np.minimum((cost - cheapest) * (2 * scale), SURE)).astype(np.int32) for cost in flat]
    )
    halves = np.zeros((pairs.size, len(pairs.steps)), np.int32)

    def store(step: int, first: int, values: Ints) -> None:
        halves[first : first + len(values), step] = values

    capacities(pairs, weights, scale, store)
    labels = np.array(flat.argmin(axis=0) if start is None else start.ravel(), np.int32)
    net, before = Network.empty(pairs.size, pairs.offsets), np.inf
    while True:
        for label in range(len(costs)):
            announce("Expanding labels", label, len(costs))
            parts = in_chunks(partial(_pose, net, unary, halves, labels, label), pairs.size, CHUNK)
            if label == 0:
                if before - sum(parts) <= _NEGLIGIBLE * sum(parts):
                    return labels.reshape(costs.shape[1:])
                before = sum(parts)
            labels[source_side(net)] = label


@kernel
def _pose(net: Network, unary: Ints, halves: Array, labels: Ints, alpha: int, start: int, stop: int) -> int:
    """Set up the move in which the source side takes ``alpha``. Returns these nodes' energy so far."""
    energy = 0
    for node in range(start, stop):
        own = labels[node]
        energy += unary[own, node]
        gain = np.int64(unary[own, node]) - unary[alpha, node]
        for way in range(len(net.offsets)):
            other, capacity = node + net.offsets[way], 0
            if 0 <= other < len(labels):
                half, theirs = (
                    halves[np.uint64(min(node, other)), np.uint64(way >> 1)],
                    labels[np.uint64(other)],
                )
                if theirs != own:
                    energy += half
                if own != alpha:
                    # Two unlike labels stop paying only if both move: half each, and half for parting.
                    gain += 2 * half if theirs == alpha else half if theirs != own else 0
                    capacity = 0 if theirs == alpha else half if theirs != own else 2 * half
            net.residual[np.uint64(node), np.uint64(way)] = capacity
        net.terminal[node] = gain if own != alpha else 0
    return energy
