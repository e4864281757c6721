"""Small scans of tubes, drawn with SciPy alone so that they share no code with limner's own simulator."""

import numpy as np
from scipy import ndimage
from scipy.spatial import KDTree

import limner

BLOOD = 400.0


def line(*corners):
    corners = np.array(corners, float)
    arc = np.r_[0, np.cumsum(np.linalg.norm(np.diff(corners, axis=0), axis=1))]
    return np.column_stack([np.interp(np.arange(0, arc[-1], 0.1), arc, axis) for axis in corners.T])


def scan(*tubes, size=(60, 40, 30), spacing=(0.5, 0.5, 0.5), noise=15.0, blur=0.45, seed=0):
    """Each tube is (points, radius or radii, value); later ones are painted over earlier ones."""
    grid = limner.Grid.regular(tuple(np.rint(np.divide(size, spacing)).astype(int)[::-1]), spacing)
    centres = np.indices(grid.shape).reshape(3, -1).T[:, ::-1] * spacing
    volume = np.zeros(len(centres))
    for points, radius, value in tubes:
        radii = np.broadcast_to(radius, len(points))
        distance, nearest = KDTree(points).query(centres, distance_upper_bound=radii.max() + 1)
        wall = radii[np.minimum(nearest, len(points) - 1)]
        cover = np.clip(0.5 + (wall - distance) / min(spacing), 0, 1) * (wall > 0)
        volume += cover * (value - volume)
    volume = ndimage.gaussian_filter(volume.reshape(grid.shape), blur / np.array(spacing[::-1]))
    volume += np.random.default_rng(seed).normal(0, noise, grid.shape)
    return limner.Image(volume.astype(np.float32), grid)


def distances(points, tree):
    """From each of ``points`` to the tree's centrelines."""
    return KDTree(np.vstack([line(*branch.points) for branch in tree])).query(points)[0]


def covered(points, tree, within=0.8):
    return float(np.mean(distances(points, tree) < within))


def radius_near(point, tree):
    return tree.radii[np.linalg.norm(tree.points - point, axis=1).argmin()]
