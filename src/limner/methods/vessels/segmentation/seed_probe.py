"""Choose the detector's scale and intensity range at a seed, and check that it sees a vessel there."""

import numpy as np
from scipy import ndimage

from limner.core.arrays import Array, Floats
from limner.core.grid import Grid
from limner.methods.vessels.preprocessing import PreprocessedImage
from limner.methods.vessels.segmentation.detector import DetectorInput, build_isotropic_grid
from limner.methods.vessels.segmentation.nodes import Nodes
from limner.methods.vessels.segmentation.tiles import TileCache
from limner.methods.vessels.segmentation.track_candidates import sample_centerline_scores
from limner.methods.vessels.tube_response import RADIUS, compute_roundness
from limner.numerics.curves import fan, frames

#: The clicked vessel's radius is kept within these bounds, in voxels, where the resolution allows.
MIN_SEED_RADIUS, MAX_SEED_RADIUS, MAX_PLANAR_SEED_RADIUS = 2.2, 13.0, 7.0
#: Larger volumes are read more coarsely.
MAX_VOXEL_COUNT = 30e6
#: Clinical scans resolve little below this many mm, so finer voxels are enlarged by up to the factor.
CLINICAL_RESOLUTION, MAX_OVERSAMPLING = 0.52, 1.45
#: A clicked vessel needs this evidence at these radii in mm, since a wide round structure is often an organ.
MIN_EVIDENCE, EVIDENCE_RADII = (0.85, 1.33), (7.0, 25.0)
#: From this centreline score, a vessel is accepted however flat it is.
CONCLUSIVE_SCORE = 0.77


def select_local_states(states: Floats, seed_point: Floats, spacing: float) -> Floats:
    """Return the ``states`` within a few radii of the one nearest to ``seed_point``, nearest first."""
    nearest = states[np.linalg.norm(states[:, :3] - seed_point, axis=1).argmin()]
    distances = np.linalg.norm(states[:, :3] - nearest[:3], axis=1)
    order = np.argsort(distances, kind="stable")
    return np.asarray(states[order[distances[order] < 1.5 * nearest[RADIUS] + 10 * spacing]])


def is_vessel(local_states: Floats, detector_input: DetectorInput) -> bool:
    """Return whether the tube of ``local_states`` is a vessel, and not an organ or the edge of one.

    The evidence is the detector's centreline score, plus the tube's roundness.
    """
    # The detector misses a wide vessel near a tile's face, so one tile is centred on the click.
    positions = detector_input.grid.to_index(local_states[:, :3])
    tiles = TileCache(detector_input, np.rint(positions[0, ::-1]).astype(int))
    tiles.evaluate_tiles(tiles.find_missing_tiles(positions, np.zeros(len(positions))))
    state = np.median(local_states, axis=0)
    score = np.median(sample_centerline_scores(tiles, local_states))
    min_evidence = np.interp(np.log(state[RADIUS]), np.log(EVIDENCE_RADII), MIN_EVIDENCE)
    return bool(score > CONCLUSIVE_SCORE or score + min(compute_roundness(state), 1.0) > min_evidence)


def calibrate_detector(array: Array, image: PreprocessedImage, states: Floats, dark: bool) -> DetectorInput:
    """Return the detector's input for the vessel through ``states``, in the unsmoothed volume ``array``."""
    grid, sign = image.lattice.grid(array.shape), -1.0 if dark else 1.0

    def sample_intensities(points: Floats) -> Floats:
        indices = grid.to_index(points.reshape(-1, 3)).T[::-1]
        return sign * np.asarray(ndimage.map_coordinates(array, indices, float, order=1, mode="nearest"))

    # Blur dims a thin lumen, so the wider half of the vessel is measured.
    states = states[states[:, RADIUS] >= np.median(states[:, RADIUS])]
    centers, radii = states[:, None, :3], states[:, RADIUS, None, None]
    rays = fan(*frames(states[:, 3:6], image.plane_normal), 2 if image.planar else 12)
    level = float(np.median(sample_intensities(centers + 0.2 * radii * rays)))
    surroundings = sample_intensities(centers + (1.5 * radii + 3 * image.mean_spacing) * rays)
    contrast = max(level - float(np.quantile(surroundings, 0.35)), 0.3 * float(surroundings.std()), 1e-30)
    detector_grid = build_isotropic_grid(grid, _choose_spacing(grid, float(np.median(radii))))
    return DetectorInput(array, grid, detector_grid, sign * level, sign * contrast)


def _choose_spacing(grid: Grid, seed_radius: float) -> float:
    spacings = grid.spacing[np.array(grid.size) > 1]
    image_spacing = min(float(np.exp(np.log(spacings).mean())), 1.4 * float(spacings.min()))
    if 1 in grid.shape:
        return max(image_spacing, seed_radius / MAX_PLANAR_SEED_RADIUS)
    affordable = max(
        (np.prod(grid.shape) * grid.voxel_volume / MAX_VOXEL_COUNT) ** (1 / 3),
        min(CLINICAL_RESOLUTION, MAX_OVERSAMPLING * image_spacing),
    )
    return float(
        max(image_spacing, min(affordable, seed_radius / MIN_SEED_RADIUS), seed_radius / MAX_SEED_RADIUS)
    )


def find_seed_node(nodes: Nodes, position: Floats) -> int:
    """Return the tracked node nearest to ``position``."""
    return int(np.linalg.norm(nodes.positions[nodes.is_tracked] - position, axis=1).argmin())
