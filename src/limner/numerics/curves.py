"""Polylines: resampling, frames and smoothing."""

import numpy as np

from limner.core.arrays import Array, Floats
from limner.core.jit import kernel
from limner.core.tree import arc_length
from limner.numerics.vectors import along, cross, dot, load, store, unit


def interpolate_rows(at: Floats, known: Array, rows: Floats) -> Floats:
    """`numpy.interp` for each column of ``rows``."""
    return np.column_stack([np.interp(at, known, column) for column in rows.T])


def resample(rows: Floats, step: float | Floats) -> Floats:
    """Rows at even steps along the line in their first three columns; ``step`` may be one a row."""
    arc = arc_length(rows[:, :3])
    steps = np.broadcast_to(step, arc.shape)
    counted = np.concatenate([[0.0], np.cumsum(np.diff(arc) * 2 / (steps[1:] + steps[:-1]))])
    return interpolate_rows(np.linspace(0, counted[-1], max(round(counted[-1]), 1) + 1), counted, rows)


def tangents(points: Floats) -> Floats:
    steps = np.gradient(points, axis=0) if len(points) > 1 else np.zeros_like(points)
    steps[~steps.any(axis=1), 0] = 1.0
    return np.asarray(steps / np.linalg.norm(steps, axis=1, keepdims=True))


def frames(tangent: Floats, plane_normal: Floats | None = None) -> tuple[Floats, Floats]:
    """Two unit normals at each point of a line, twisting as little as possible.

    For a line in a plane, the first lies in that plane and the second is zero, so nothing leaves it.
    """
    if plane_normal is not None:
        return np.cross(plane_normal, tangent), np.zeros(tangent.shape)
    first = np.empty(tangent.shape)
    _transport(np.ascontiguousarray(tangent), first)
    return first, np.cross(tangent, first)


@kernel
def _transport(tangent: Floats, normals: Floats) -> None:
    normal = (0.0, 0.0, 0.0)
    for n in range(len(tangent)):
        direction = load(tangent[n], 0)
        normal = along(normal, direction, -dot(normal, direction))
        if dot(normal, normal) < 1e-6:
            normal = cross(direction, (0.0, 0.0, 1.0) if abs(direction[2]) < 0.9 else (1.0, 0.0, 0.0))
        normal = unit(normal)
        store(normals[n], 0, normal)


def smooth(rows: Floats, width: float, weights: Floats | None = None, order: int = 2) -> Floats:
    """Whittaker's smoother over about ``width`` rows either side; rows of zero weight are filled in.

    It penalises differences of ``order``, so order 2 leaves straight runs and their ends in place.
    """
    from scipy.linalg import solveh_banded

    count = len(rows)
    if count <= order:
        return rows.copy()
    stencil = np.diff(np.eye(order + 1), order)[:, 0] * width**order
    bands = np.zeros((order + 1, count))
    for offset in range(order + 1):
        for tap in range(order + 1 - offset):
            bands[offset, tap : tap + count - order] += stencil[tap] * stencil[tap + offset]
    trust = np.ones(count) if weights is None else np.maximum(weights, 1e-6)
    bands[0] += trust
    return np.asarray(solveh_banded(bands, (rows.T * trust).T, lower=True, check_finite=False))


def fan(first: Floats, second: Floats, count: int) -> Floats:
    """``count`` unit rays around each point, from ``first`` toward ``second``, as [point, ray, 3]."""
    angles = np.arange(count)[:, None] * 2 * np.pi / count
    return np.asarray(np.cos(angles) * first[:, None] + np.sin(angles) * second[:, None])


def curvatures(points: Floats, width: float) -> Floats:
    """One over the radius of each point's bend, after smoothing over about ``width`` mm."""
    arc = arc_length(points)
    if len(points) < 5 or not arc[-1]:
        return np.zeros(len(points))
    even = resample(points, max(arc[-1] / len(points), width / 20))
    step = arc[-1] / (len(even) - 1)
    velocity = np.gradient(smooth(even, width / step, order=3), axis=0)
    bends = np.linalg.norm(np.cross(velocity, np.gradient(velocity, axis=0)), axis=1)
    speeds = np.linalg.norm(velocity, axis=1).clip(1e-9)
    return np.asarray(np.interp(arc, step * np.arange(len(even)), bends / speeds**3))
