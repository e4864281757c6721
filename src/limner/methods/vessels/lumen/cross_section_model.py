"""Cross-section model of Gaussian-blurred discs: the lumen, the vessel wall and calcifications.

Lengths are in units of the prior PSF sigma, and intensities in units of the lumen contrast.
"""

import math
from functools import cache

import numpy as np
from scipy import special

from limner.core.arrays import Floats
from limner.core.jit import kernel, kernel_inline

#: Parameter indices of a section. Those before `BACKGROUND_TERMS` vary slowly along a vessel.
X, Y, RADIUS, WALL_RADIUS, WALL_INTENSITY, LUMEN_INTENSITY, BLUR_SIGMA, BACKGROUND_TERMS = range(8)
#: The background has a constant and four harmonic terms. A calcification has x, y, radius and amplitude.
CALCIFICATIONS, MAX_CALCIFICATIONS = BACKGROUND_TERMS + 5, 3
PARAMETER_COUNT = CALCIFICATIONS + 4 * MAX_CALCIFICATIONS
_SAMPLES_PER_SIGMA, _MAX_TABLE_RADIUS, _MAX_EDGE_DISTANCE = 16, 14, 4


@cache
def _build_disc_table() -> Floats:
    """Tabulate the intensity of a blurred disc by radius and by signed distance from its edge."""
    radii = np.arange(_MAX_TABLE_RADIUS * _SAMPLES_PER_SIGMA + 2)[:, None] / _SAMPLES_PER_SIGMA
    edge_distance = (
        np.arange(-_MAX_EDGE_DISTANCE * _SAMPLES_PER_SIGMA, _MAX_EDGE_DISTANCE * _SAMPLES_PER_SIGMA + 2)
        / _SAMPLES_PER_SIGMA
    )
    return np.asarray(special.chndtr(radii**2, 2, (radii + edge_distance) ** 2))


def render_sections(
    parameters: Floats, positions: Floats, extents: Floats, calcification_count: int
) -> tuple[Floats, Floats]:
    """Return model values ``[section, position]`` and the Jacobian ``[section, parameter, position]``.

    ``positions`` lie in the unit disc, which is scaled by each section's entry of ``extents``.
    """
    values = np.empty((len(parameters), len(positions)), np.float32)
    jacobian = np.zeros(
        (len(parameters), CALCIFICATIONS + 4 * calcification_count, len(positions)), np.float32
    )
    _render_sections(
        _build_disc_table(),
        np.ascontiguousarray(parameters),
        positions,
        np.ascontiguousarray(extents),
        values,
        jacobian,
    )
    return values, jacobian


@kernel_inline
def _evaluate_disc(
    table: Floats, x: float, y: float, radius: float, blur_sigma: float
) -> tuple[float, float, float, float]:
    """Return the value at offset (x, y) and its derivatives by distance (over distance), radius and sigma."""
    distance = math.sqrt(x * x + y * y) + 1e-9
    edge_distance = (distance - radius) / blur_sigma
    if abs(edge_distance) >= _MAX_EDGE_DISTANCE:
        return 1.0 if edge_distance < 0 else 0.0, 0.0, 0.0, 0.0
    row = min(max(radius / blur_sigma, 0.0), _MAX_TABLE_RADIUS) * _SAMPLES_PER_SIGMA
    column = (edge_distance + _MAX_EDGE_DISTANCE) * _SAMPLES_PER_SIGMA
    i, j = int(row), int(column)
    lower_slope, upper_slope = table[i, j + 1] - table[i, j], table[i + 1, j + 1] - table[i + 1, j]
    low, high = table[i, j] + (column - j) * lower_slope, table[i + 1, j] + (column - j) * upper_slope
    d_offset = (lower_slope + (row - i) * (upper_slope - lower_slope)) * _SAMPLES_PER_SIGMA / blur_sigma
    d_radius = (high - low) * _SAMPLES_PER_SIGMA / blur_sigma - d_offset
    return (
        low + (row - i) * (high - low),
        d_offset / distance,
        d_radius,
        -(distance * d_offset + radius * d_radius) / blur_sigma,
    )


@kernel
def _render_sections(
    table: Floats, parameters: Floats, positions: Floats, extents: Floats, values: Floats, jacobian: Floats
) -> None:
    for n in range(len(parameters)):
        section, section_jacobian = parameters[n], jacobian[n]
        for k in range(len(positions)):
            u, v = positions[k, 0], positions[k, 1]
            x, y = u * extents[n], v * extents[n]
            wall, _, wall_d_radius, wall_d_sigma = _evaluate_disc(
                table, x, y, section[WALL_RADIUS], section[BLUR_SIGMA]
            )
            lumen, d_offset, d_radius, d_sigma = _evaluate_disc(
                table, x - section[X], y - section[Y], section[RADIUS], section[BLUR_SIGMA]
            )
            background = 0.0
            for term, basis in enumerate((1.0, u, v, u * u - v * v, u * v)):
                background += section[BACKGROUND_TERMS + term] * basis
                section_jacobian[BACKGROUND_TERMS + term, k] = basis * (1 - wall)
            wall_contrast = section[WALL_INTENSITY] - background
            lumen_contrast = section[LUMEN_INTENSITY] - section[WALL_INTENSITY]
            value = background + wall_contrast * wall + lumen_contrast * lumen
            total_d_sigma = wall_contrast * wall_d_sigma + lumen_contrast * d_sigma
            section_jacobian[X, k] = -lumen_contrast * d_offset * (x - section[X])
            section_jacobian[Y, k] = -lumen_contrast * d_offset * (y - section[Y])
            section_jacobian[RADIUS, k] = lumen_contrast * d_radius
            section_jacobian[WALL_RADIUS, k] = wall_contrast * wall_d_radius
            section_jacobian[WALL_INTENSITY, k], section_jacobian[LUMEN_INTENSITY, k] = wall - lumen, lumen
            for column in range(CALCIFICATIONS, len(section_jacobian), 4):
                if section[column + 2] > 0:
                    calcification, d_offset, d_radius, d_sigma = _evaluate_disc(
                        table,
                        x - section[column],
                        y - section[column + 1],
                        section[column + 2],
                        section[BLUR_SIGMA],
                    )
                    amplitude = section[column + 3]
                    value = value + amplitude * calcification
                    total_d_sigma = total_d_sigma + amplitude * d_sigma
                    section_jacobian[column, k] = -amplitude * d_offset * (x - section[column])
                    section_jacobian[column + 1, k] = -amplitude * d_offset * (y - section[column + 1])
                    section_jacobian[column + 2, k] = amplitude * d_radius
                    section_jacobian[column + 3, k] = calcification
            values[n, k], section_jacobian[BLUR_SIGMA, k] = value, total_d_sigma
