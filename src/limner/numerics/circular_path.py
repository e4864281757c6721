"""Circular shortest paths by best-first branch and bound (Appleton and Sun's problem)."""

import math

import numpy as np

from limner.core.arrays import Floats, Ints
from limner.core.jit import kernel


def circular_shortest_paths(costs: Floats, bending: float, reach: int = 2) -> Ints:
    """For each ``costs[image, angle, radius]``, the cheapest closed path, as a radius per angle.

    From one angle to the next, the last to the first included, a path moves by at most ``reach``
    and pays ``bending`` times the square of its move.
    """
    if not np.isfinite(costs).all():
        raise ValueError("costs must be finite")
    images, angles, radii = costs.shape
    paths = np.empty((images, angles), np.int64)
    totals, moves = np.empty((angles + 1, radii)), np.empty((angles + 1, radii), np.int64)
    _solve(
        np.ascontiguousarray(costs, np.float64),
        float(bending),
        reach,
        totals,
        moves,
        np.empty((radii, 2)),
        paths,
    )
    return paths


@kernel
def _open_path(
    cost: Floats, bending: float, reach: int, low: int, high: int, totals: Floats, moves: Ints, path: Ints
) -> tuple[float, bool]:
    """The cheapest path that starts and ends in ``range(low, high)``: its cost, and whether it closes."""
    angles, radii = cost.shape
    for radius in range(radii):
        totals[0, radius] = 0.0 if low <= radius < high else math.inf
    for angle in range(1, angles + 1):
        for radius in range(radii):
            best, source = math.inf, radius
            for before in range(max(radius - reach, 0), min(radius + reach + 1, radii)):
                total = totals[angle - 1, before] + bending * (radius - before) ** 2
                if total < best:
                    best, source = total, before
            totals[angle, radius] = best + cost[angle if angle < angles else 0, radius]
            moves[angle, radius] = source
    end = low
    for radius in range(low, high):
        if totals[angles, radius] < totals[angles, end]:
            end = radius
    at = end
    for angle in range(angles, 0, -1):
        at = moves[angle, at]
        path[angle - 1] = at
    return totals[angles, end], at == end


@kernel
def _solve(
    costs: Floats, bending: float, reach: int, totals: Floats, moves: Ints, ranges: Floats, paths: Ints
) -> None:
    radii = costs.shape[2]
    for image in range(len(costs)):
        # The starts are split into ranges. ranges[low] holds where one ends, and a lower bound on
        # its closed paths: its parent's cost until it is solved. The lowest bound is solved next.
        ranges[0, 0], ranges[0, 1] = radii, -math.inf
        best, best_low, best_high = math.inf, 0, radii
        while True:
            low = at = 0
            while at < radii:
                if ranges[at, 1] < ranges[low, 1]:
                    low = at
                at = int(ranges[at, 0])
            if ranges[low, 1] >= best:
                break
            high = int(ranges[low, 0])
            total, closed = _open_path(costs[image], bending, reach, low, high, totals, moves, paths[image])
            if closed or total >= best:
                ranges[low, 1] = math.inf
                if total < best:
                    best, best_low, best_high = total, low, high
            else:
                middle = (low + high) // 2
                ranges[low, 0], ranges[low, 1] = middle, total
                ranges[middle, 0], ranges[middle, 1] = high, total
        if best_high - best_low < radii:
            _open_path(costs[image], bending, reach, best_low, best_high, totals, moves, paths[image])
