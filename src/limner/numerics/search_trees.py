"""Boykov and Kolmogorov's max-flow (2004), on a grid whose edges are implied by index offsets.

A tree grows from the source and another from the sink. Where they touch, flow is pushed; nodes
that this cuts off look for a new parent. Edges that would leave the grid have no capacity, so
no loop needs to know where a row ends.
"""

from typing import NamedTuple

import numpy as np

from limner.core.arrays import Array, Ints
from limner.core.jit import kernel, kernel_inline

FREE, SOURCE, SINK = 0, 1, -1
_ROOT, _ORPHAN = 126, 127  # in place of the direction to a parent
_FAR = 2**16 - 1
_IDLE = -1


class Network(NamedTuple):
    #: What may still flow from each node in each direction. Directions 2k and 2k + 1 are opposite.
    residual: Array
    #: What may still flow in from the source or, if negative, out to the sink.
    terminal: Array
    offsets: Ints
    side: Array
    parent: Array
    #: When a node was last known to reach its terminal, and in how many steps.
    checked: Array
    depth: Array
    #: The queue of nodes that may still grow, as a linked list.
    following: Array
    orphans: Array

    @classmethod
    def empty(cls, nodes: int, offsets: Ints) -> Network:
        both_ways = np.column_stack([offsets, -offsets]).ravel().astype(np.int64)
        kinds = (np.int8, np.int8, np.int32, np.uint16, np.int32, np.int32)
        residual, terminal = np.zeros((nodes, len(both_ways)), np.int32), np.zeros(nodes, np.int32)
        return cls(residual, terminal, both_ways, *(np.zeros(nodes, kind) for kind in kinds))


@kernel_inline
def _at(node: int) -> np.uint64:
    return np.uint64(node)  # unsigned, which spares each access the test for a negative index


@kernel_inline
def _open(net: Network, side: int, node: int, other: int, way: int) -> bool:
    """Whether ``node``'s tree could pass on to ``other``, its neighbour in direction ``way``."""
    is_open: bool = (
        net.residual[_at(node), _at(way)] if side == SOURCE else net.residual[_at(other), _at(way ^ 1)]
    ) > 0
    return is_open


@kernel_inline
def _enqueue(net: Network, node: int, first: int, last: int) -> tuple[int, int]:
    if net.following[_at(node)] != _IDLE:
        return first, last
    net.following[_at(node)] = node
    if first < 0:
        return node, node
    net.following[_at(last)] = node
    return first, node


@kernel
def plant(net: Network, start: int, stop: int) -> None:
    """Push what can flow over a single edge, then root each node that still has a terminal."""
    for node in range(start, stop):
        for way in range(len(net.offsets)):
            if net.terminal[_at(node)] <= 0:
                break
            other = node + net.offsets[way]
            if start <= other < stop and net.terminal[_at(other)] < 0:
                flow = min(
                    net.terminal[_at(node)], -net.terminal[_at(other)], net.residual[_at(node), _at(way)]
                )
                net.terminal[_at(node)] -= flow
                net.terminal[_at(other)] += flow
                net.residual[_at(node), _at(way)] -= flow
                net.residual[_at(other), _at(way ^ 1)] += flow
    for node in range(start, stop):
        excess = net.terminal[_at(node)]
        net.side[_at(node)] = (excess > 0) - (excess < 0)
        net.parent[_at(node)], net.checked[_at(node)], net.depth[_at(node)] = _ROOT, 0, 1
        net.following[_at(node)] = _IDLE


@kernel
def saturate(net: Network, start: int, stop: int, seams: Ints, clock: int) -> int:
    """Push all the flow that stays in ``range(start, stop)``, and return the clock.

    Growth starts from the nodes in the ranges that are the rows of ``seams``.
    """
    first = last = -1
    for seam in seams:
        for node in range(seam[0], seam[1]):
            side = net.side[_at(node)]
            if side != FREE:
                for way in range(len(net.offsets)):
                    other = node + net.offsets[way]
                    if start <= other < stop and net.side[_at(other)] != side:
                        first, last = _enqueue(net, node, first, last)
                        break
    while first >= 0:
        node, side, meeting = first, net.side[_at(first)], -1
        if side != FREE:
            for way in range(len(net.offsets)):
                other = node + net.offsets[way]
                if (
                    not start <= other < stop
                    or net.side[_at(other)] == side
                    or not _open(net, side, node, other, way)
                ):
                    continue
                if net.side[_at(other)] != FREE:
                    meeting = way
                    break
                net.side[_at(other)], net.parent[_at(other)] = side, way ^ 1
                net.checked[_at(other)] = net.checked[_at(node)]
                net.depth[_at(other)] = min(net.depth[_at(node)] + 1, _FAR)
                first, last = _enqueue(net, other, first, last)
        if meeting < 0:
            first = -1 if net.following[_at(node)] == node else net.following[_at(node)]
            net.following[_at(node)] = _IDLE
            continue
        if side == SINK:
            node, meeting = node + net.offsets[meeting], meeting ^ 1
        clock += 1
        if clock == 2**31 - 1:  # forget the checks before the stamps wrap round
            clock = 1
            for other in range(start, stop):
                net.checked[_at(other)] = 0
        first, last = _adopt(net, start, stop, _augment(net, node, meeting, start), clock, first, last)
    return clock


@kernel_inline
def _augment(net: Network, node: int, way: int, start: int) -> int:
    """Push flow along the path that crosses from ``node`` to the sink's tree. Returns how many it orphans."""
    other = node + net.offsets[way]
    flow = net.residual[_at(node), _at(way)]
    for side in (SOURCE, SINK):
        at = node if side == SOURCE else other
        while net.parent[_at(at)] != _ROOT:
            up = net.parent[_at(at)]
            above = at + net.offsets[up]
            flow = min(
                flow,
                net.residual[_at(above), _at(up ^ 1)] if side == SOURCE else net.residual[_at(at), _at(up)],
            )
            at = above
        flow = min(flow, side * net.terminal[_at(at)])
    net.residual[_at(node), _at(way)] -= flow
    net.residual[_at(other), _at(way ^ 1)] += flow
    count = 0
    for side in (SOURCE, SINK):
        at = node if side == SOURCE else other
        while True:
            up = net.parent[_at(at)]
            if up == _ROOT:
                above = -1
                net.terminal[_at(at)] -= side * flow
                spent = net.terminal[_at(at)] == 0
            else:
                above = at + net.offsets[up]
                net.residual[_at(above), _at(up ^ 1)] -= side * flow
                net.residual[_at(at), _at(up)] += side * flow
                spent = not _open(net, side, above, at, up ^ 1)
            if spent:
                net.parent[_at(at)], net.orphans[_at(start + count)] = _ORPHAN, at
                count += 1
            if above < 0:
                break
            at = above
    return count


@kernel_inline
def _steps_to_root(net: Network, node: int, clock: int) -> int:
    """How far ``node`` is from its terminal, or -1 if it hangs from an orphan."""
    steps, at = 0, node
    while net.checked[_at(at)] != clock:
        up = net.parent[_at(at)]
        if up == _ORPHAN:
            return -1
        if up == _ROOT:
            net.checked[_at(at)], net.depth[_at(at)] = clock, 1
            break
        steps, at = steps + 1, at + net.offsets[up]
    total: int = steps + net.depth[_at(at)]
    for step in range(steps):
        net.checked[_at(node)], net.depth[_at(node)] = clock, min(total - step, _FAR)
        node += net.offsets[net.parent[_at(node)]]
    return total


@kernel_inline
def _adopt(
    net: Network, start: int, stop: int, count: int, clock: int, first: int, last: int
) -> tuple[int, int]:
    """Find each orphan the nearest parent that reaches the terminal, or set it free."""
    head, room = 0, stop - start
    for n in range(count // 2):  # those nearest the terminal first, since the others hang from them
        net.orphans[start + n], net.orphans[start + count - 1 - n] = (
            net.orphans[start + count - 1 - n],
            net.orphans[start + n],
        )
    while count:
        node = net.orphans[_at(start + head)]
        head, count = head + 1 if head + 1 < room else 0, count - 1
        side, best, nearest = net.side[_at(node)], _ORPHAN, 2**40
        for way in range(len(net.offsets)):
            other = node + net.offsets[way]
            if (
                start <= other < stop
                and net.side[_at(other)] == side
                and _open(net, side, other, node, way ^ 1)
            ):
                steps = _steps_to_root(net, other, clock)
                if 0 <= steps < nearest:
                    best, nearest = way, steps
        if best != _ORPHAN:
            net.parent[_at(node)], net.checked[_at(node)], net.depth[_at(node)] = (
                best,
                clock,
                min(nearest + 1, _FAR),
            )
            continue
        net.side[_at(node)] = FREE
        for way in range(len(net.offsets)):
            other = node + net.offsets[way]
            if start <= other < stop and net.side[_at(other)] == side:
                if _open(net, side, other, node, way ^ 1):
                    first, last = _enqueue(net, other, first, last)
                if net.parent[_at(other)] == way ^ 1:
                    place = head + count
                    (
                        net.parent[_at(other)],
                        net.orphans[_at(start + (place if place < room else place - room))],
                    ) = _ORPHAN, other
                    count += 1
    return first, last
