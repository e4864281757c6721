"""Validation and trimming of candidate side branches."""

import numpy as np
from scipy import ndimage
from scipy.spatial.distance import cdist

from limner.core.arrays import Array, Bools, Floats
from limner.core.tree import Ending, arc_length, nearest_row
from limner.methods.vessels.lumen.statistics import LumenStatistics, compute_intensity_deficit
from limner.methods.vessels.preprocessing import PreprocessedImage
from limner.methods.vessels.track import Track
from limner.methods.vessels.tracking.branch_detection import compute_intensity_dip
from limner.methods.vessels.tracking.branch_tracker import compute_min_branch_score
from limner.methods.vessels.tracking.occupancy_map import EXCLUDED, FREE, VISITED
from limner.methods.vessels.tracking.parameters import TrackerParameters
from limner.methods.vessels.tracking.particle_model import BRIDGED, STEP_SCORE
from limner.methods.vessels.tube_response import (
    BACKGROUND,
    INTENSITY,
    RADIUS,
    REFERENCE_INTENSITY,
    RESPONSE_THRESHOLD,
    TUBE_RESPONSE,
    compute_roundness,
)

_MEDIAN_WINDOW = 13  # in steps; longer than a stenosis or a calcification
_MAX_RETRACED_STEPS = 12  # consecutive visited steps that indicate retracing instead of crossing


def trim_branch(
    image: PreprocessedImage,
    parameters: TrackerParameters,
    track: Track,
    parent: Floats,
    occupancy_codes: Array,
) -> Track | None:
    """Trim ``track`` where it leaves its vessel or rejoins the tree. Return None if too little remains.

    ``occupancy_codes`` has one entry per state.
    """
    states, ending, first_free = track.states, track.ending, int(np.argmax(occupancy_codes == FREE))
    stop = _count_states_before_regrowth(parameters, states, parent, first_free)
    if stop <= first_free + 1:
        return None
    if stop < len(states):
        ending = Ending.WIDER
    retraced = np.flatnonzero(
        np.convolve(occupancy_codes == VISITED, np.ones(_MAX_RETRACED_STEPS))[first_free:stop]
        >= _MAX_RETRACED_STEPS
    )
    if len(retraced) or occupancy_codes[stop - 1] == VISITED:
        stop, ending = first_free + int(retraced[0]) + 1 if len(retraced) else stop, Ending.JOINED

    step_sizes = np.gradient(arc_length(states[:, :3]))
    # Starting a branch requires a higher response than continuing one.
    step_scores = np.minimum(
        states[:, STEP_SCORE],
        step_sizes
        * np.maximum(
            states[:, TUBE_RESPONSE] / states[:, RESPONSE_THRESHOLD] - parameters.min_branch_response, -0.2
        ),
    )
    gains = np.where(
        occupancy_codes >= EXCLUDED, -step_sizes, np.where(occupancy_codes == FREE, 1.0, 0.3) * step_scores
    )
    total = np.cumsum(gains[first_free:stop])
    if total.max() < compute_min_branch_score(image, parameters, states):
        return None
    if ending == Ending.JOINED:
        stop = first_free + int(np.flatnonzero(occupancy_codes[first_free:stop] < EXCLUDED)[-1]) + 1
    return Track(states[:stop], ending, track.statistics, track.parent)


def _count_states_before_regrowth(
    parameters: TrackerParameters, states: Floats, parent: Floats, first_free: int
) -> int:
    """Return the number of ``states`` to keep.

    A vessel that has tapered to a weak response does not widen again, so a track that does has crossed into
    another tree.
    """
    bifurcation_index = nearest_row(parent, states[0])
    unbridged_indices = first_free + np.flatnonzero(states[first_free:, BRIDGED] == 0)
    # Use the parent's upper quartile, because the tube response is low at the bifurcation itself.
    parent_state = np.quantile(
        parent[max(bifurcation_index - _MEDIAN_WINDOW, 0) : bifurcation_index + _MEDIAN_WINDOW], 0.75, axis=0
    )
    line = np.vstack([np.tile(parent_state, (_MEDIAN_WINDOW, 1)), states[unbridged_indices]])
    integrated_contrast = np.maximum(line[:, INTENSITY] - line[:, BACKGROUND], 0) * line[:, RADIUS] ** 2
    weak = (
        ndimage.percentile_filter(line[:, TUBE_RESPONSE] / line[:, RESPONSE_THRESHOLD], 70, _MEDIAN_WINDOW)
        < parameters.weak_response_threshold
    )
    integrated_contrast = ndimage.median_filter(integrated_contrast, _MEDIAN_WINDOW)
    running_minimum = np.minimum.accumulate(np.where(weak, integrated_contrast, np.inf))
    regrowth_indices = np.flatnonzero(integrated_contrast > parameters.max_regrowth_ratio * running_minimum)
    if not len(regrowth_indices):
        return len(states)
    minimum_index = int(np.argmin(running_minimum[: regrowth_indices[0] + 1])) - _MEDIAN_WINDOW
    return int(unbridged_indices[minimum_index]) + 1 if minimum_index >= 0 else 0


def _compute_contrast_fractions(states: Floats) -> Floats:
    """Return each tube's contrast relative to that of a wide vessel of the tree at the same position."""
    return (states[:, INTENSITY] - states[:, BACKGROUND]) / np.maximum(
        states[:, REFERENCE_INTENSITY] - states[:, BACKGROUND], states[:, RESPONSE_THRESHOLD]
    )


def is_below_lumen_intensity(
    statistics: LumenStatistics, parameters: TrackerParameters, states: Floats, tolerance: float = 0.0
) -> Bools:
    """Mark the ``states`` whose intensity deficit exceeds ``-tolerance``."""
    columns = states[:, [RADIUS, INTENSITY, BACKGROUND, REFERENCE_INTENSITY]].tolist()
    return np.array(
        [
            compute_intensity_deficit(
                statistics, parameters.min_contrast_fraction, parameters.max_intensity_drop, *tube
            )
            > -tolerance
            for tube in columns
        ]
    )


def is_adjacent_vessel(
    image: PreprocessedImage,
    distal_states: Floats,
    parent: Floats,
    pass_through_score: float,
    blur_sigma: float,
) -> bool:
    """Return whether a track is adjacent to ``parent`` without branching from it.

    ``distal_states`` are its first states outside ``parent``.
    """
    first, median_state = distal_states[:8], np.median(distal_states[:30], axis=0)
    radius_sum = parent[nearest_row(parent, distal_states[0]), RADIUS] + np.median(first[:, RADIUS])
    upstream_points = first[:3, :3].mean(axis=0) - np.linspace(0, 4 * radius_sum, 24)[:, None] * first[
        :5, 3:6
    ].mean(axis=0)
    axis_distance = cdist(upstream_points, parent[:, :3]).min() / radius_sum
    clearance = (cdist(distal_states[:, :3], parent[:, :3]) - parent[:, RADIUS]).min(axis=1) - distal_states[
        :, RADIUS
    ]
    intensity_dip = compute_intensity_dip(image, first[:4], parent)[0].mean()
    # An adjacent vein may lower its roundness.
    is_clear_bifurcation = axis_distance < 0.35 and intensity_dip < 0.05 and pass_through_score < 0.5
    roundness = compute_roundness(median_state)
    return bool(
        axis_distance > 1.1  # its axis misses the parent
        or (pass_through_score > 1.25 and axis_distance > 0.3)  # it continues past the parent
        # A companion vein.
        or (
            np.mean(clearance < 2 * blur_sigma) > 0.5
            and np.median(_compute_contrast_fractions(distal_states)) < 0.8
        )
        or intensity_dip > 0.37  # a wall lies between them
        or roundness < (0.45 if is_clear_bifurcation else 0.6)  # a fold of a sheet-like structure
    )
