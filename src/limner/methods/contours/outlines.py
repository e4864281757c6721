"""Run a closed snake along each outline of a 2D mask."""

import numpy as np

from limner.core.arrays import Array, Floats
from limner.core.image import Labels
from limner.methods.contours.terms import edge_points, edge_strength
from limner.numerics.distance import distance_to
from limner.numerics.filters import gaussian
from limner.numerics.snakes import snake


def snake_outlines(intensities: Floats, start: Labels, *, to_edge_points: bool) -> tuple[Array, bool]:
    """The labels inside the snakes, and whether all came to rest.

    The gradient's pull is short, so it is followed from a wide blur down to a narrow one.
    """
    from skimage.draw import polygon2mask
    from skimage.measure import find_contours

    sides = start.grid.spacing
    pixel = float(sides.min())
    if to_edge_points and (points := edge_points(intensities, 2 * pixel, sides)).any():
        energies = [gaussian(distance_to(points, sides), pixel, sides)]
    else:
        energies = [-edge_strength(intensities, sigma * pixel, sides) for sigma in (6, 3, 1.5)]
    labels, converged = np.zeros_like(start.array), True
    for value in start.values():
        inside = np.zeros(labels.shape, bool)
        for outline in find_contours(np.pad(start.array == value, 1), 0.5):
            line = (outline[:-1, ::-1] - 1) * sides
            for energy in energies:
                result = snake(energy, line, sides)
                line = result.points
            converged &= result.converged
            inside ^= polygon2mask(
                labels.shape, (line / sides)[:, ::-1]
            )  # a hole's outline takes its inside out
        labels[inside] = value
    return labels, converged
