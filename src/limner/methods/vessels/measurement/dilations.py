"""Fusiform dilations from the radius profile, and saccular aneurysms from the mask."""

import numpy as np
from scipy import ndimage
from scipy.signal import find_peaks
from scipy.spatial import KDTree
from scipy.spatial.distance import pdist

from limner.core.arrays import Floats
from limner.core.findings import Dilation
from limner.core.image import Labels
from limner.core.tree import UNRESOLVED_LIMITATIONS, Branch, VesselTree, arc_length, nearest_row
from limner.numerics.distance import distance_to
from limner.numerics.sampling import in_space

#: A dilation is at least this many times as wide as the vessel on either side.
MIN_DILATION_RATIO = 1.5
#: Those references are sought within this many of its radii.
REFERENCE_SEARCH_RADII = 8.0
#: A side branch of this fraction of a branch's largest radius accounts for a widening at its origin.
MIN_FORK_RADIUS = 0.3
#: A sac holds a ball of so many voxels in radius, and of this fraction of the vessel's radius.
MIN_SAC_RADIUS, MIN_RELATIVE_SAC_RADIUS = 2.5, 0.6
#: Its greatest extent is under this many times that ball's diameter.
MAX_SAC_ELONGATION = 2.2


def find_dilations(tree: VesselTree, lumen: Labels) -> list[Dilation]:
    """Return the dilations of ``tree``, whose mask is ``lumen``, in order along each branch."""
    dilations = []
    for branch in tree:
        min_radius = MIN_FORK_RADIUS * branch.radii.max()
        forks = [b.points[0] for b in tree if b.parent == branch.id and np.median(b.radii) > min_radius]
        dilations += _find_fusiform_dilations(branch, np.reshape(forks, (-1, 3)))
    if min(lumen.grid.as_volume().shape) > 1:
        dilations += _find_sacs(tree, lumen)
    return sorted(dilations, key=lambda dilation: (dilation.branch, dilation.distance))


def _find_fusiform_dilations(branch: Branch, forks: Floats) -> list[Dilation]:
    distances, radii, dilations = arc_length(branch.points), branch.radii, list[Dilation]()
    if (limitations := branch.limitations) is None:  # a tree from version 0.1 was never assessed
        return []
    peaks = find_peaks(np.log(radii + 1e-9), prominence=np.log(MIN_DILATION_RATIO))[0]
    for peak in peaks[limitations[peaks] == ""]:
        offsets = (distances - distances[peak]) / radii[peak]
        sides = [
            radii[(sign * offsets > 1) & (sign * offsets < REFERENCE_SEARCH_RADII) & (limitations == "")]
            for sign in (-1, 1)
        ]
        # A junction is wider than the vessels that meet in it.
        is_junction = (
            np.linalg.norm(forks - branch.points[peak], axis=1).min(initial=np.inf) < 2 * radii[peak]
        )
        if is_junction or min(map(len, sides)) < 5:
            continue
        # The lower quartile passes over the dilation's own flanks, and stays above a short stenosis.
        reference = max(float(np.quantile(side, 0.3)) for side in sides)
        if radii[peak] > MIN_DILATION_RATIO * reference:
            point, distance = branch.points[peak], float(distances[peak])
            dilations.append(
                Dilation(branch.id, "fusiform", point, distance, 2 * float(radii[peak]), 2 * reference)
            )
    return dilations


def _find_sacs(tree: VesselTree, lumen: Labels) -> list[Dilation]:
    """A sac is a part of the mask that holds a ball whose centre lies outside every branch's tube."""
    box = lumen.around(2 * float(lumen.grid.spacing.max()))
    grid, inside = lumen.grid.cropped(box), lumen.array[box] != 0
    voxels, spacing = np.argwhere(inside), float(np.median(grid.spacing))
    points, radii = tree.points, tree.radii
    positions = in_space(grid.to_world(voxels[:, ::-1]))
    distances, nearest = KDTree(points).query(positions, list(range(1, min(len(points), 8) + 1)))
    is_outside = (distances - 1.2 * radii[nearest]).min(axis=1) > 2 * spacing
    sacs: list[Dilation] = []
    if not is_outside.any():
        return sacs
    outside = np.zeros(inside.shape, bool)
    outside[tuple(voxels[is_outside].T)] = True
    components = ndimage.label(outside)[0]
    for label, extent in enumerate(ndimage.find_objects(components), 1):
        if min(part.stop - part.start for part in extent) < MIN_SAC_RADIUS:
            continue
        extent = grid.window(grid.cropped(extent).corners(), 4 * spacing)
        component = components[extent] == label
        depths = distance_to(~inside[extent], grid.spacing) * component
        sac_grid = grid.cropped(extent)
        center = sac_grid.to_world(np.array(np.unravel_index(depths.argmax(), depths.shape))[::-1])
        branch, index = min(
            ((branch, nearest_row(branch.points, center)) for branch in tree),
            key=lambda pair: np.linalg.norm(pair[0].points[pair[1]] - center) - pair[0].radii[pair[1]],
        )
        radius = float(branch.radii[index])
        is_resolved = branch.limitations is None or branch.limitations[index] not in UNRESOLVED_LIMITATIONS
        if is_resolved and depths.max() > max(MIN_SAC_RADIUS * spacing, MIN_RELATIVE_SAC_RADIUS * radius):
            # The tubes' margin hides the neck, so the sac is grown back by it.
            sac = ndimage.binary_dilation(component, iterations=3) & inside[extent]
            surface = sac_grid.to_world(np.argwhere(sac & ~ndimage.binary_erosion(sac))[:, ::-1])
            diameter = float(pdist(surface[:: 1 + len(surface) // 2000]).max())
            distance = float(arc_length(branch.points)[index])
            if diameter < MAX_SAC_ELONGATION * 2 * depths.max():
                sacs.append(Dilation(branch.id, "saccular", center, distance, diameter, 2 * radius))
    return sacs
