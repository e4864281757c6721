"""Rasterise a table of points as capsules. A 2D image is a volume of one slice."""

import math

import numba
import numpy as np

from training.vessels.growth import GAP, GAP_DIRECTION, PARENT, POSITION, RADIUS

#: Distances are valid up to this many voxels outside a tube.
BAND_WIDTH = 3.5
#: Tubes whose surfaces are closer than this many voxels are in contact.
CONTACT_GAP = 1.5
#: The centreline target is a Gaussian whose standard deviation is the larger of these: voxels, and radii.
MIN_CENTER_SIGMA, RELATIVE_CENTER_SIGMA = 0.9, 0.3


@numba.njit(nogil=True, cache=True, inline="always")
def _get_range(center: float, half_width: float, size: int) -> range:
    return range(max(math.ceil(center - half_width), 0), min(math.floor(center + half_width) + 1, size))


@numba.njit(nogil=True, cache=True, fastmath=True)
def rasterize_capsules(
    points: np.ndarray,
    flattening: np.ndarray,
    has_centerline: np.ndarray,
    nearest_index: np.ndarray,
    signed_distance: np.ndarray,
    centerline: np.ndarray,
) -> None:
    """Fill in each voxel's nearest point, its distance to that surface, and the centreline target.

    ``flattening`` has a vector for each point; distances along it count more, so sections are elliptic.
    """
    depth, height, width = signed_distance.shape
    for index in range(len(points)):
        end, radius = points[index, POSITION : POSITION + 3], points[index, RADIUS]
        start = (
            points[int(points[index, PARENT]), POSITION : POSITION + 3] if points[index, PARENT] >= 0 else end
        )
        az, ay, ax = end[0] - start[0], end[1] - start[1], end[2] - start[2]
        squared_length = az * az + ay * ay + ax * ax + 1e-9
        half_width = radius + BAND_WIDTH + math.sqrt(squared_length) / 2
        sigma = max(MIN_CENTER_SIGMA, RELATIVE_CENTER_SIGMA * radius)
        fz, fy, fx = flattening[index]
        for z in _get_range(start[0] + az / 2, half_width, depth):
            for y in _get_range(start[1] + ay / 2, half_width, height):
                chord = half_width**2 - (z - start[0] - az / 2) ** 2 - (y - start[1] - ay / 2) ** 2
                for x in _get_range(start[2] + ax / 2, math.sqrt(chord) if chord > 0 else -1.0, width):
                    dz, dy, dx = z - start[0], y - start[1], x - start[2]
                    fraction = min(max((dz * az + dy * ay + dx * ax) / squared_length, 0.0), 1.0)
                    dz, dy, dx = dz - fraction * az, dy - fraction * ay, dx - fraction * ax
                    squared = dz * dz + dy * dy + dx * dx
                    distance = math.sqrt(squared + (dz * fz + dy * fy + dx * fx) ** 2) - radius
                    if distance < signed_distance[z, y, x]:
                        signed_distance[z, y, x], nearest_index[z, y, x] = distance, index
                    if has_centerline[index] and squared < 9 * sigma**2:
                        centerline[z, y, x] = max(centerline[z, y, x], math.exp(-0.5 * squared / sigma**2))


@numba.njit(nogil=True, cache=True, fastmath=True)
def rasterize_contacts(points: np.ndarray, contact: np.ndarray) -> None:
    """Mark a ball wherever a tube touches another that it does not branch from."""
    for point in points:
        if point[GAP] < CONTACT_GAP:
            center = point[POSITION : POSITION + 3] + point[GAP_DIRECTION : GAP_DIRECTION + 3] * (
                point[RADIUS] + point[GAP] / 2
            )
            radius = 2.0 + 0.4 * point[RADIUS]
            for z in _get_range(center[0], radius, contact.shape[0]):
                for y in _get_range(center[1], radius, contact.shape[1]):
                    for x in _get_range(center[2], radius, contact.shape[2]):
                        squared = (z - center[0]) ** 2 + (y - center[1]) ** 2 + (x - center[2]) ** 2
                        contact[z, y, x] = max(contact[z, y, x], min(radius - math.sqrt(squared), 1.0))


@numba.njit(nogil=True, cache=True, fastmath=True)
def project_discs(centers: np.ndarray, radii: np.ndarray, weights: np.ndarray, image: np.ndarray) -> None:
    """Add uniform discs to a 2D ``image``. Along a line, their sum is the chord length through a tube."""
    for index in range(len(centers)):
        for y in _get_range(centers[index, 0], radii[index] + 1, image.shape[0]):
            for x in _get_range(centers[index, 1], radii[index] + 1, image.shape[1]):
                distance = math.sqrt((y - centers[index, 0]) ** 2 + (x - centers[index, 1]) ** 2)
                image[y, x] += weights[index] * min(max(radii[index] + 0.5 - distance, 0.0), 1.0)
