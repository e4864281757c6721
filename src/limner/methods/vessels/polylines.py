"""Conversion of polylines and existing trees to tracks."""

import numpy as np

from limner.core.arrays import Floats
from limner.core.tree import Branch, Ending, VesselTree
from limner.methods.vessels.lumen.statistics import LumenStatistics
from limner.methods.vessels.preprocessing import PreprocessedImage
from limner.methods.vessels.track import Track
from limner.methods.vessels.tracking.particle_model import POSITION_STD, TRACK_COLUMNS
from limner.methods.vessels.tube_response import (
    MIN_RADIUS,
    REFERENCE_INTENSITY,
    RESPONSE_THRESHOLD,
    TUBE_COLUMNS,
    fit_tubes,
)
from limner.numerics.curves import resample, tangents


def build_track_from_polyline(
    image: PreprocessedImage, points: Floats, radii: Floats, statistics: LumenStatistics, *, fit: bool = False
) -> Track:
    """Build a track along ``points``. With ``fit``, each tube is optimized locally."""
    radii = radii.clip(MIN_RADIUS * image.mean_spacing)
    line = resample(np.column_stack([points, radii]), np.maximum(0.9 * image.mean_spacing, 0.3 * radii))
    initial_tubes = np.column_stack([line[:, :3], tangents(line[:, :3]), line[:, 3]])
    tubes = fit_tubes(image, initial_tubes, statistics.calcium_threshold, 1.35, -np.inf if fit else np.inf)
    states = np.pad(tubes, ((0, 0), (0, TRACK_COLUMNS - TUBE_COLUMNS)))
    states[:, REFERENCE_INTENSITY], states[:, POSITION_STD] = statistics.lumen_intensity, image.mean_spacing
    states[:, RESPONSE_THRESHOLD] = max(statistics.min_response, 2.5 * statistics.noise_std)
    return Track(states, Ending.FADED, statistics, None, Ending.FADED)


def convert_tree_to_tracks(image: PreprocessedImage, tree: VesselTree) -> dict[Track, Branch]:
    """Convert ``tree`` to tracks that new tracks can avoid and attach to."""
    placeholder_statistics = LumenStatistics(
        0.0, 1.0, 0.0, 0.0, np.inf, np.inf, -np.inf, image.mean_spacing, image.mean_spacing
    )
    return {
        build_track_from_polyline(image, branch.points, branch.radii, placeholder_statistics): branch
        for branch in tree
    }
