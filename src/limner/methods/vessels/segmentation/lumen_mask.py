"""The part of the detector's lumen map that belongs to a selected tree."""

import math

import numpy as np
from scipy import ndimage
from scipy.spatial import KDTree
from scipy.spatial.distance import cdist

from limner.core.arrays import Bools, Floats, Ints
from limner.core.grid import Grid
from limner.core.jit import kernel
from limner.methods.vessels.segmentation.nodes import Nodes
from limner.methods.vessels.segmentation.tiles import TileCache
from limner.numerics.sampling import Lattice, span
from limner.numerics.vectors import dot, load, nearest_on_segment

#: A node claims the voxels within so many of its radii, plus so many voxels.
RELATIVE_CLAIM_RADIUS, CLAIM_MARGIN = 1.1, 1.5
#: Nodes of other vessels compete for voxels from this centreline score and linearity. A sac is not linear.
MIN_COMPETITOR_SCORE, MIN_COMPETITOR_LINEARITY = 0.45, 0.6
#: Unclaimed lumen, such as an aneurysm, joins the tree if the tree claims this fraction of its neighbours.
MIN_NEIGHBOR_FRACTION = 0.7
#: Its radius must be under this many times that of the nearest vessel.
MAX_SAC_RADIUS = 4.0
#: As fractions of the clicked vessel's contrast: how far a sac's intensity may be from that vessel's, and
#: how much darker its surroundings are, over this fraction of them.
MAX_SAC_DEVIATION, MIN_SAC_CONTRAST, MIN_WALL_FRACTION = 0.4, 0.35, 0.85
#: The detector's outline of a tube is too wide, so this is subtracted from its probability.
TUBE_BIAS = 0.15
_UNCLAIMED, _TREE, _COMPETITOR = range(3)


def extract_lumen(tiles: TileCache, nodes: Nodes, edges: Ints, ostia: Floats) -> tuple[Floats, Grid]:
    """Return the lumen probability of the tree of ``edges``, at most 0 elsewhere, and its cropped grid.

    ``ostia`` are the positions, in voxels, at which the tree meets a wider structure that is not part of it.
    """
    grid, members = tiles.input.grid, np.unique(edges)
    max_radius = float(nodes.radii[members].max())
    roi_slices = grid.window(
        grid.to_world(nodes.positions[members]), (3 * max_radius + 8) * tiles.input.spacing
    )
    positions = nodes.positions - [part.start for part in roi_slices[::-1]]
    probability = tiles.lumen[roi_slices]
    lattice = Lattice.of(Grid.regular(probability.shape))
    owners = np.zeros(probability.shape, np.uint8)
    distances = np.full(probability.shape, np.inf, np.float32)
    ostium_distances = cdist(nodes.positions, ostia).min(axis=1, initial=np.inf)
    is_distal = ostium_distances > RELATIVE_CLAIM_RADIUS * nodes.radii + CLAIM_MARGIN
    _claim_voxels(
        lattice, positions, nodes.radii, edges[is_distal[edges].all(axis=1)], _TREE, distances, owners
    )
    is_competitor = (nodes.scores > MIN_COMPETITOR_SCORE) & (nodes.linearity > MIN_COMPETITOR_LINEARITY)
    competitors = np.setdiff1d(np.flatnonzero(is_competitor), members)
    # A node inside the tree's lumen is a duplicate, not another structure.
    voxels = np.rint(positions[competitors, ::-1]).astype(int).clip(0, np.array(owners.shape) - 1)
    competitors = competitors[distances[tuple(voxels.T)] > 0.5]
    pairs = np.column_stack([competitors, competitors])
    _claim_voxels(lattice, positions, nodes.radii, pairs, _COMPETITOR, distances, owners)
    del distances
    lumen = np.where(owners == _TREE, probability - np.float32(TUBE_BIAS), np.float32(0))
    _add_sacs(
        lumen,
        probability > 0.5,
        tiles.intensity[roi_slices],
        owners,
        positions[members],
        nodes.radii[members],
    )
    return lumen, grid.cropped(roi_slices)


def _add_sacs(
    lumen: Floats, is_lumen: Bools, intensity: Floats, owners: Ints, positions: Floats, radii: Floats
) -> None:
    """Add to ``lumen`` the small closed parts of ``is_lumen`` that open only into the tree's nodes."""
    node_index = KDTree(positions[:, ::-1])
    components = ndimage.label(is_lumen & (owners == _UNCLAIMED))[0]
    for label, box in enumerate(ndimage.find_objects(components), 1):
        start, stop = np.transpose([(part.start, part.stop) for part in box])
        vessel_radius = radii[node_index.query((start + stop) / 2)[1]]
        if not vessel_radius < (stop - start).max() < 2 * MAX_SAC_RADIUS * vessel_radius:
            continue
        box = tuple(map(slice, (start - 3).clip(0), stop + 3, strict=True))
        component = components[box] == label
        dilated = ndimage.binary_dilation(component)
        neighbors = owners[box][dilated & ~component & is_lumen[box]]
        if np.count_nonzero(neighbors == _TREE) <= MIN_NEIGHBOR_FRACTION * len(neighbors):
            continue
        # The detector takes other tissue for lumen too, so the image must show blood inside a wall. The
        # intensity is that of blood in tiles that were not evaluated.
        surroundings = ndimage.binary_dilation(dilated, iterations=2)
        shell = surroundings & ~dilated & (owners[box] != _TREE)
        level = np.median(intensity[box][component])
        wall_count = np.count_nonzero(intensity[box][shell] < level - MIN_SAC_CONTRAST)
        if abs(level) < MAX_SAC_DEVIATION and wall_count > MIN_WALL_FRACTION * np.count_nonzero(shell):
            # Its outline, neck included, is at half the contrast.
            fractions = ndimage.gaussian_filter(intensity[box], 0.6) - level + 1
            lumen[box] = np.maximum(
                lumen[box], fractions.clip(0, 1) * ndimage.binary_fill_holes(surroundings)
            )


@kernel
def _claim_voxels(
    lattice: Lattice,
    positions: Floats,
    radii: Floats,
    edges: Ints,
    owner: int,
    distances: Floats,
    owners: Ints,
) -> None:
    """Give ``owner`` the voxels that are nearer to the wall of one of its edges than to any other wall."""
    depth, height, width = owners.shape
    for first, second in edges:
        start, end = load(positions[first], 0), load(positions[second], 0)
        # An edge that leaves a wide vessel has the width of the branch.
        radius = min(radii[first], radii[second])
        for extent, a, b in ((radius, start, end), (radii[first], start, start), (radii[second], end, end)):
            limit = RELATIVE_CLAIM_RADIUS * extent + CLAIM_MARGIN
            for z in range(*span(lattice, 2, a, b, limit, depth)):
                for y in range(*span(lattice, 1, a, b, limit, height)):
                    for x in range(*span(lattice, 0, a, b, limit, width)):
                        offset = nearest_on_segment((float(x), float(y), float(z)), a, b)[1]
                        distance = math.sqrt(dot(offset, offset))
                        if distance < limit and distance - extent < distances[z, y, x]:
                            distances[z, y, x], owners[z, y, x] = distance - extent, owner
