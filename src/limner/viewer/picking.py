"""What a click is on. In 3D a click is a ray: a point and a unit direction, in LPS."""

import numpy as np

from limner import Branch, Image, InputError, VesselTree
from limner.core.arrays import Floats
from limner.numerics.sampling import in_space


def on_tree(
    tree: VesselTree, point: Floats, ray: Floats | None, slack: float
) -> tuple[Branch, Floats] | None:
    """The branch, and its nearest point, if the click is within ``slack`` mm of its lumen."""
    offsets = tree.points - in_space(np.atleast_2d(point))
    gaps = np.linalg.norm(offsets if ray is None else np.cross(offsets, ray), axis=1) - tree.radii
    row = int(gaps.argmin())
    owners = np.repeat(np.arange(len(tree)), [len(branch.points) for branch in tree])
    return (tree.branches[owners[row]], tree.points[row]) if gaps[row] < slack else None


def brightest_on_ray(image: Image, point: Floats, ray: Floats) -> Floats:
    """The voxel that a maximum intensity projection shows there."""
    grid = image.grid
    depths = (grid.corners() - point) @ ray
    places = point + np.arange(depths.min(), depths.max(), grid.spacing.min() / 2)[:, None] * ray
    if not len(places := places[grid.contains(places)]):
        raise InputError("click on the scan")
    indices = np.rint(grid.to_index(places)).astype(int).clip(0, np.array(grid.size) - 1)
    values = np.nan_to_num(image.array[*indices.T[::-1]], nan=-np.inf)
    return np.asarray(places[values.reshape(len(places), -1).max(axis=1).argmax()])
