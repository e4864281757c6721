"""One run of the particle filter along a vessel, with its stopping criteria."""

import math
from typing import NamedTuple

from limner.core.arrays import Array, Floats
from limner.core.jit import kernel
from limner.core.tree import Ending
from limner.methods.vessels.lumen.statistics import LumenStatistics, compute_intensity_deficit
from limner.methods.vessels.preprocessing import PreprocessedImage
from limner.methods.vessels.tracking.occupancy_map import EXCLUDED, VISITED, get_point_occupancy
from limner.methods.vessels.tracking.parameters import TrackerParameters
from limner.methods.vessels.tracking.particle_model import (
    BRIDGED,
    MAX_STEPS,
    POSITION_STD,
    STEP_SCORE,
    RandomTable,
    StepParameters,
    Workspace,
    advance_particles,
    estimate_state,
    initialize_particles,
)
from limner.methods.vessels.tracking.seeds import NEIGHBOR_DIRECTIONS
from limner.methods.vessels.tube_response import (
    BACKGROUND,
    CENTRE,
    DIRECTION,
    INTENSITY,
    RADIUS,
    REFERENCE_INTENSITY,
    RESPONSE_THRESHOLD,
    TUBE_RESPONSE,
    compute_normals,
    evaluate_tube,
)
from limner.numerics.particles import COLLAPSED, heaviest, hindsight_weights, lineage
from limner.numerics.sampling import index_of, interpolate, is_inside
from limner.numerics.vectors import along, load, squared_distance

ENDINGS = (Ending.FADED, Ending.WIDER, Ending.BONE, Ending.BORDER, Ending.JOINED, Ending.LIMIT)
_FADED, _WIDER, _BONE, _BORDER, _JOINED, _LIMIT = range(6)
_MEDIAN_SECOND_DIFFERENCE = 0.6745 * math.sqrt(6)  # median absolute second difference of unit noise
_SMOOTHING_LAG = 3  # in steps; a longer lag leaves too few distinct ancestors
_LENGTH_FACTOR = 1.35  # step scores use a longer tube than particle weights do
_POOL_RADIUS_RATIO = 2.4  # a region this many times wider is another structure


class RunOptions(NamedTuple):
    #: Start index into the `RandomTable`.
    random_offset: int
    #: Limits of the radius and the path length, in mm.
    max_radius: float
    max_length: float
    #: Stop at the first visited voxel instead of avoiding visited voxels.
    stop_at_tree: bool


@kernel
def track_segment(
    image: PreprocessedImage,
    occupancy: Array,
    statistics: LumenStatistics,
    parameters: TrackerParameters,
    random_table: RandomTable,
    options: RunOptions,
    tube: Floats,
    workspace: Workspace,
) -> tuple[int, int]:
    """Track from ``tube`` into ``workspace.track_states``. Return the state count and an `ENDINGS` index.

    Each step adds a positive or negative score. When the cumulative score falls ``max_score_drop`` below its
    peak, the track is truncated at the peak, so a gap is crossed only if enough vessel follows it.
    """
    history, track = workspace.history, workspace.track_states
    initialize_particles(image, statistics, tube, workspace)
    radius, intensity, background = tube[RADIUS], tube[INTENSITY], tube[BACKGROUND]
    reference_intensity = tube[REFERENCE_INTENSITY]
    response_threshold = tube[RESPONSE_THRESHOLD]
    recent_radius = radius
    cumulative_score = peak_score = travelled = peak_distance = 0.0
    last_index, ending = 0, _FADED
    for step in range(MAX_STEPS):
        state = track[step]
        step_size = max(0.9 * image.mean_spacing, parameters.step_size * recent_radius)
        contrast = max(intensity - background, 2.0 * response_threshold)
        step_parameters = StepParameters(
            options.random_offset,
            step_size,
            contrast,
            reference_intensity,
            min(1.7 * radius + image.mean_spacing, options.max_radius),
            not options.stop_at_tree,
        )
        if (
            step
            and advance_particles(
                image, occupancy, statistics, parameters, random_table, step_parameters, step, workspace
            )
            == COLLAPSED
        ):
            break
        estimate_state(history.states[step], history.weights[step], heaviest(history.weights[step]), state)
        evaluate_tube(image, state, _LENGTH_FACTOR, statistics.calcium_threshold, workspace.samples)
        response_threshold = max(
            _update_response_threshold(
                image, state, step, response_threshold, parameters.noise_threshold_factor
            ),
            statistics.min_response,
        )
        state[REFERENCE_INTENSITY] = reference_intensity
        state[RESPONSE_THRESHOLD] = response_threshold
        state[STEP_SCORE] = 0.0
        state[BRIDGED] = 0.0
        if step == 0:
            continue
        if not is_inside(image.volume, index_of(image.lattice, load(state, CENTRE))):
            if ending == _FADED and peak_score - cumulative_score < radius + 2.0 * image.mean_spacing:
                last_index, ending = step - 1, _BORDER
            break
        occupancy_code = get_point_occupancy(image, occupancy, load(state, CENTRE))
        if occupancy_code == VISITED and options.stop_at_tree:
            last_index, ending = step, _JOINED
            break

        recent_radius += 0.3 * (state[RADIUS] - recent_radius)
        contrast_fraction = (state[INTENSITY] - state[BACKGROUND]) / max(
            reference_intensity - state[BACKGROUND], response_threshold
        )
        step_score = min(max(state[TUBE_RESPONSE] / response_threshold - 1.0, -1.0), 1.0)
        if not image.planar:
            intensity_deficit = compute_intensity_deficit(
                statistics,
                parameters.min_contrast_fraction,
                parameters.max_intensity_drop,
                min(recent_radius, state[RADIUS]),
                state[INTENSITY],
                state[BACKGROUND],
                reference_intensity,
            )
            step_score = max(
                min(
                    step_score,
                    (0.08 - intensity_deficit) / 0.12,
                    (contrast_fraction - parameters.min_thin_contrast_fraction) / 0.12,
                    -0.5 if occupancy_code == EXCLUDED else 1.0,
                ),
                -1.0,
            )
        step_score = max(
            min(step_score, (state[INTENSITY] - statistics.background_intensity) / response_threshold - 1.2),
            -1.0,
        )
        previous_ending = ending
        bright = state[INTENSITY] > background + 0.7 * contrast
        if occupancy_code == VISITED or _intersects_itself(track, step):
            step_score, ending = -1.0 if occupancy_code == VISITED else -2.0, _JOINED
        elif state[INTENSITY] > statistics.bone_threshold:
            step_score, ending = -0.25, _BONE
        elif bright and state[TUBE_RESPONSE] < 0.35 * contrast:
            if not image.planar and _is_in_blood_pool(
                image, state, _POOL_RADIUS_RATIO * radius + image.mean_spacing, background + 0.6 * contrast
            ):
                step_score, ending = -2.0 if step_score < 1.0 else -0.2, _WIDER
            else:
                step_score = max(step_score, -0.3)  # a junction has no wall but keeps the intensity
        if step_score < 0.0 and not bright:
            step_score *= parameters.low_intensity_penalty
            state[BRIDGED] = state[TUBE_RESPONSE] < 0.25 * contrast

        # A stopping condition far past the peak did not cause the loss of the vessel.
        if travelled - peak_distance > 2.5 * (radius + image.mean_spacing):
            ending = previous_ending

        state[STEP_SCORE] = step_score * step_size
        cumulative_score, travelled = cumulative_score + step_score * step_size, travelled + step_size
        if step_score > 0.0:
            rate = min(0.12 * step_size / radius, 1.0)
            radius += 0.5 * rate * (state[RADIUS] - radius)
            intensity += rate * (min(state[INTENSITY], statistics.calcium_threshold) - intensity)
            background += rate * (state[BACKGROUND] - background)
            if contrast_fraction > 0.82 and recent_radius > max(
                3.0 * statistics.blur_sigma, 0.6 * statistics.radius
            ):
                reference_intensity += rate * (
                    min(state[INTENSITY], statistics.calcium_threshold) - reference_intensity
                )
        if cumulative_score > peak_score:
            peak_score, peak_distance, last_index, ending = cumulative_score, travelled, step, _FADED
        if (
            peak_score - cumulative_score > parameters.max_score_drop * (radius + image.mean_spacing)
            or travelled > options.max_length
        ):
            break
        if step == MAX_STEPS - 1:
            ending = _LIMIT
    _smooth_track(image, statistics, last_index, workspace)
    return last_index + 1, ending


@kernel
def _is_in_blood_pool(image: PreprocessedImage, tube: Floats, radius: float, threshold: float) -> bool:
    """Return whether the tube's centre is in a sphere of ``radius`` with intensities above ``threshold``."""
    for direction in NEIGHBOR_DIRECTIONS:
        sphere_centre, bright = along(load(tube, CENTRE), load(direction, 0), 0.9 * radius), True
        for n in range(2 * len(NEIGHBOR_DIRECTIONS)):
            point = along(sphere_centre, load(NEIGHBOR_DIRECTIONS[n // 2], 0), radius / (1 + n % 2))
            if interpolate(image.volume, index_of(image.lattice, point)) < threshold:
                bright = False
                break
        if bright:
            return True
    return False


@kernel
def _update_response_threshold(
    image: PreprocessedImage, tube: Floats, step: int, response_threshold: float, noise_factor: float
) -> float:
    """Move ``response_threshold`` toward ``noise_factor`` times the running median of the local noise."""
    forward = load(tube, DIRECTION)
    first, second = compute_normals(image, forward)
    for n in range(6):
        angle = 2.39996 * (6 * step + n)  # the golden angle covers the circle evenly
        distance = 1.5 * tube[RADIUS] + (3.0 + n) * image.mean_spacing
        lateral_factor = math.copysign(1.0, math.cos(angle)) if image.planar else math.cos(angle)
        position = along(
            along(load(tube, CENTRE), first, distance * lateral_factor), second, distance * math.sin(angle)
        )
        second_difference = 0.0
        for tap in range(-1, 2):
            index = index_of(image.lattice, along(position, forward, 3.0 * tap * image.mean_spacing))
            second_difference += (1.0 if tap else -2.0) * interpolate(image.volume, index)
        response_threshold *= (
            1.02
            if noise_factor * abs(second_difference) > _MEDIAN_SECOND_DIFFERENCE * response_threshold
            else 1.0 / 1.02
        )
    return response_threshold


@kernel
def _intersects_itself(track: Floats, step: int) -> bool:
    centre = load(track[step], CENTRE)
    for earlier_step in range(step - 7):
        if squared_distance(centre, load(track[earlier_step], CENTRE)) < track[earlier_step, RADIUS] ** 2:
            return True
    return False


@kernel
def _smooth_track(
    image: PreprocessedImage, statistics: LumenStatistics, last_index: int, workspace: Workspace
) -> None:
    """Apply fixed-lag smoothing along the ancestry of the final particle with the highest weight."""
    history = workspace.history
    lineage(history, last_index, heaviest(history.weights[last_index]), workspace.ancestors)
    for step in range(1, last_index):
        hindsight_weights(history, step, min(step + _SMOOTHING_LAG, last_index), workspace.scores)
        estimate_state(
            history.states[step], workspace.scores, workspace.ancestors[step], workspace.track_states[step]
        )
        evaluate_tube(
            image,
            workspace.track_states[step],
            _LENGTH_FACTOR,
            statistics.calcium_threshold,
            workspace.samples,
        )
    workspace.track_states[0, POSITION_STD] = workspace.track_states[min(last_index, 1), POSITION_STD]
