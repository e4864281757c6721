"""Exact minimum cuts of Potts energies on a grid."""

import math
from collections.abc import Callable
from functools import partial
from itertools import pairwise

import numpy as np

from limner.core.arrays import Array, Bools, Floats, Ints
from limner.core.jit import kernel
from limner.core.limits import check_size
from limner.core.threads import in_chunks, thread_count, thread_map
from limner.numerics.neighbours import Neighbourhood
from limner.numerics.search_trees import SOURCE, Network, plant, saturate

#: Given a step's number and a range of the flattened array, the cost of parting each voxel in that
#: range from its neighbour. The range leaves room for the step; pairs that wrap round are ignored.
type Weights = Callable[[int, int, int], Floats]

CHUNK = 1 << 16
#: No edge holds more than this, and no terminal more than `SURE`: all sums then fit 32 bits.
MOST = 1 << 22
SURE = 27 * MOST


def scale_for(largest: float) -> float:
    """What turns weights up to ``largest`` into capacities. A power of two keeps whole numbers exact."""
    if not 0 <= largest < math.inf:
        raise ValueError("the largest weight must be finite and not negative")
    return 2.0 ** min(math.floor(math.log2(MOST / largest)), 100) if largest else float(MOST)


def capacities(
    pairs: Neighbourhood, weights: Weights, scale: float, store: Callable[[int, int, Ints], None]
) -> None:
    """Round ``weights`` in chunks, zero the pairs that leave the grid, and ``store(step, start, values)``."""
    shape = np.array(pairs.shape)

    def convert(start: int, stop: int) -> None:
        for number, offset in enumerate(pairs.offsets.tolist()):
            end = min(stop, pairs.size - offset)
            if end > start:
                values = np.multiply(weights(number, start, end), scale, dtype=np.float32)
                if not 0 <= values.min() <= values.max() <= MOST * 1.001:
                    raise ValueError("weights must lie between 0 and the largest that was declared")
                rounded = np.rint(values, out=values).astype(np.int32)
                _zero_wrapping(rounded, start, shape, pairs.steps[number])
                store(number, start, rounded)

    in_chunks(convert, pairs.size, CHUNK)


@kernel
def _zero_wrapping(values: Ints, start: int, shape: Ints, step: Ints) -> None:
    width, stop = shape[2], start + len(values)
    for row in range(start // width, (stop - 1) // width + 1):
        low, high = row * width, (row + 1) * width
        if 0 <= row % shape[1] + step[1] < shape[1]:
            low, high = (low, low + 1) if step[2] < 0 else (high - step[2], high)
        for at in range(max(low, start), min(high, stop)):
            values[at - start] = 0


def source_side(net: Network) -> Bools:
    """Push the maximum flow, and return the smallest source side of a minimum cut, flattened.

    That set is unique, so it does not matter how the work was shared: slabs are saturated
    in threads, and then joined in pairs, their trees growing on across the seam.
    """
    nodes, reach = len(net.terminal), int(net.offsets.max(initial=0))
    slabs = max(min(2 * thread_count(), nodes // max(8 * reach, 4096)), 1)
    edges = np.linspace(0, nodes, slabs + 1).astype(np.int64).tolist()

    def solve_slab(slab: tuple[int, int]) -> int:
        plant(net, *slab)
        return saturate(net, *slab, np.array([slab]), 0)

    def merge(trio: list[int]) -> int:
        start, seam, stop = trio
        return saturate(net, start, stop, np.array([[seam - reach, seam + reach]]), clock)

    clock = max(thread_map(solve_slab, pairwise(edges)))
    while len(edges) > 2:
        clock = max(thread_map(merge, [edges[n : n + 3] for n in range(0, len(edges) - 2, 2)]))
        edges = [*edges[:-1:2], nodes]
    return np.asarray(net.side == SOURCE)


class GridCut:
    """Minimises the summed ``cost`` of the chosen voxels plus the weights of all pairs that are parted.

    Weights are rounded to 1 part in two million of ``largest``; the cut is exact for the rounded
    problem. Solving again with other costs starts from the flow that is already there.
    """

    def __init__(self, pairs: Neighbourhood, weights: Weights, largest: float) -> None:
        check_size(pairs.shape, 8 * len(pairs.steps) + 22)
        self._scale, self._flowing = scale_for(largest), False
        self._net = Network.empty(pairs.size, pairs.offsets)
        capacities(
            pairs, weights, self._scale, lambda step, start, values: _link(self._net, step, start, values)
        )

    def solve(self, cost: Floats) -> Bools:
        """The best voxels to choose. An infinite ``cost`` forbids a voxel or, if negative, forces it."""
        flat = np.ascontiguousarray(cost, np.float32).reshape(len(self._net.terminal))
        charge = partial(_charge, self._net, flat, self._scale, self._flowing)
        if any(in_chunks(charge, len(flat), CHUNK)):
            raise ValueError("a cost is not a number")
        self._flowing = True
        return source_side(self._net).reshape(cost.shape)


@kernel
def _link(net: Network, step: int, start: int, values: Ints) -> None:
    for n in range(len(values)):
        net.residual[start + n, 2 * step] = net.residual[start + n + net.offsets[2 * step], 2 * step + 1] = (
            values[n]
        )


@kernel
def _charge(net: Network, cost: Array, scale: float, flowing: bool, start: int, stop: int) -> bool:
    """Set the terminals, less what already flows away from each node. True if a cost is NaN."""
    for node in range(start, stop):
        if math.isnan(cost[node]):
            return True
        outflow = 0
        for way in range(len(net.offsets) if flowing else 0):
            other = node + net.offsets[way]
            if 0 <= other < len(cost):  # both ways began equal, so their difference is twice the flow
                outflow += (
                    net.residual[np.uint64(other), np.uint64(way ^ 1)]
                    - net.residual[np.uint64(node), np.uint64(way)]
                )
        # A cost beyond all of a node's edges together decides it anyway.
        net.terminal[node] = -int(np.rint(min(max(cost[node] * scale, -SURE), SURE))) - outflow // 2
    return False
