"""Grow random trees of tubes that touch and run beside each other, but do not overlap.

All lengths are in voxels, and coordinates are in array order.
"""

# ruff: noqa: NPY002 (inside Numba, these functions use a state of the calling thread's own)
import math
from typing import NamedTuple

import numba
import numpy as np

#: Columns of the point table. A point is the end of a capsule that starts at the point ``PARENT``.
POSITION, TANGENT, RADIUS, PARENT, TREE, BRANCH, ARC_LENGTH = 0, 3, 6, 7, 8, 9, 10
#: The point's surface gap to the nearest tube that it does not branch from, and the direction to it.
GAP, GAP_DIRECTION = 11, 12
COLUMN_COUNT = 15


class GrowthParameters(NamedTuple):
    root_radius: float
    #: A branch ends when it has tapered to this radius.
    min_radius: float
    #: Relative loss of radius over a length of one radius.
    taper: float
    #: Mean distance between bifurcations, in radii.
    branch_interval: float
    #: Bounds of a side branch's radius over its parent's.
    min_branch_ratio: float
    max_branch_ratio: float
    #: Standard deviation of the curvature, times the radius plus two voxels.
    tortuosity: float
    #: The probability that a stretch follows a neighbouring tube.
    attraction: float
    #: The least surface gap to other tubes. A negative one flattens the contact.
    min_gap: float
    max_length: float
    max_point_count: int


@numba.njit(nogil=True, cache=True)
def _normalize_vector(vector: np.ndarray) -> np.ndarray:
    return vector / (math.sqrt((vector**2).sum()) + 1e-9)


@numba.njit(nogil=True, cache=True, fastmath=True)
def _find_neighbor(
    points: np.ndarray, count: int, point: np.ndarray, branch_length: float
) -> tuple[int, float]:
    """The index of the nearest tube that ``point`` does not continue or leave, and the gap to it."""
    nearest, min_gap = -1, 8.0
    for index in range(count):
        squared = (points[index, 0] - point[0]) ** 2 + (points[index, 1] - point[1]) ** 2
        squared += (points[index, 2] - point[2]) ** 2
        radii = points[index, RADIUS] + point[RADIUS]
        if squared >= max(radii + min_gap, 0.0) ** 2:
            continue
        if points[index, TREE] == point[TREE]:
            same_branch = points[index, BRANCH] == point[BRANCH]
            separation = point[ARC_LENGTH] - points[index, ARC_LENGTH] if same_branch else branch_length
            if separation < 2.5 * radii + 9:
                continue
        nearest, min_gap = index, math.sqrt(squared) - radii
    return nearest, min_gap


@numba.njit(nogil=True, cache=True)
def _grow_branch(
    points: np.ndarray,
    count: int,
    point: np.ndarray,
    parameters: GrowthParameters,
    size: np.ndarray,
    pending: np.ndarray,
) -> int:
    """Append one branch to ``points``, and return the new count.

    A side branch's start is stored in ``pending``, at the index of the point that it leaves.
    """
    position, tangent = point[POSITION : POSITION + 3], point[TANGENT : TANGENT + 3]
    curvature, length, follows = np.random.standard_normal(3), 0.0, np.random.random() < parameters.attraction
    point[BRANCH], heading = count, tangent.copy()
    max_length = parameters.max_length
    if point[PARENT] >= 0:
        max_length = np.random.uniform(8, 60) * (point[RADIUS] + 0.3)
    while count < len(points) and point[RADIUS] > parameters.min_radius and length < max_length:
        radius = point[RADIUS]
        step = max(1.0, 0.3 * radius)
        relative_step = step / (radius + 2)
        curvature += -0.35 * relative_step * curvature + math.sqrt(
            0.7 * relative_step
        ) * np.random.standard_normal(3)
        tangent[:] = _normalize_vector(
            tangent + parameters.tortuosity * relative_step * (curvature + 0.5 * heading)
        )
        position += step * tangent
        if (np.abs(position - size / 2) > size / 2 + 2 * radius + 14).any():
            break
        neighbor, gap = _find_neighbor(points, count, point, length)
        point[GAP] = gap
        if neighbor >= 0:
            toward = _normalize_vector(points[neighbor, POSITION : POSITION + 3] - position)
            point[GAP_DIRECTION : GAP_DIRECTION + 3] = toward
            if gap < parameters.min_gap - 1.2 * step:
                break
            if gap < parameters.min_gap:
                position += (gap - parameters.min_gap) * toward
                point[GAP] = parameters.min_gap
            approach = (tangent * toward).sum()
            if follows and points[neighbor, TREE] != point[TREE]:
                tangent[:] = _normalize_vector(
                    tangent + relative_step * (0.2 * min(gap, 3) - approach) * toward
                )
            elif points[neighbor, TREE] == point[TREE]:
                tangent[:] = _normalize_vector(tangent - 0.15 * relative_step * toward)
                if gap < 1 and np.random.random() < 0.1:
                    break
            elif gap < 1 + 0.5 * radius and approach > 0:
                tangent[:] = _normalize_vector(tangent - 1.2 * relative_step * approach * toward)
        if np.random.random() < 0.06 * relative_step:
            follows = np.random.random() < parameters.attraction
        length += step
        point[ARC_LENGTH] += step
        point[RADIUS] *= 1 - parameters.taper * step / (radius + 1)
        points[count] = point
        point[PARENT] = count
        count += 1
        if length > 2 * radius and np.random.random() < step / (parameters.branch_interval * (radius + 1.5)):
            ratio = np.random.uniform(parameters.min_branch_ratio, parameters.max_branch_ratio)
            normal = _normalize_vector(np.cross(tangent, np.random.standard_normal(3)))
            angle = math.radians(np.random.normal(88 - 58 * ratio, 24 - 13 * ratio))
            child = point.copy()
            child[TANGENT : TANGENT + 3] = math.cos(angle) * tangent + math.sin(angle) * normal
            child[RADIUS] *= ratio
            pending[count - 1] = child
            tangent[:] = _normalize_vector(tangent - np.random.uniform(0.3, 1.2) * ratio**3 * normal)
            point[RADIUS] *= max((1 - ratio**3) ** np.random.uniform(0.15, 0.4), ratio)
    return count


@numba.njit(nogil=True, cache=True)
def grow_tree(
    seed: int,
    points: np.ndarray,
    count: int,
    tree_index: int,
    parameters: GrowthParameters,
    size: np.ndarray,
    starts_inside: bool,
) -> int:
    """Append a tree to the first ``count`` rows of ``points``, widest branch first; return the new count."""
    np.random.seed(seed)
    root = np.zeros(COLUMN_COUNT)
    root[RADIUS], root[PARENT], root[TREE] = parameters.root_radius, -1, tree_index
    for _ in range(20):
        position, tangent = (
            size * np.random.uniform(0.15, 0.85, 3),
            _normalize_vector(np.random.standard_normal(3) * size),
        )
        while not starts_inside and (np.abs(position - size / 2) < size / 2 + root[RADIUS]).all():
            position -= tangent
        root[POSITION : POSITION + 3], root[TANGENT : TANGENT + 3] = position, tangent
        if _find_neighbor(points, count, root, 0.0)[1] > 0:
            break
    allowed = points[: count + parameters.max_point_count]
    pending = np.zeros(allowed.shape)
    while root[RADIUS] > 0 and count < len(allowed):
        count = _grow_branch(allowed, count, root, parameters, size, pending)
        widest = pending[:, RADIUS].argmax()
        root[:] = pending[widest]
        pending[widest, RADIUS] = 0
    return count
