"""State, transition and likelihood models of the particle filter."""

import math
from typing import NamedTuple

import numpy as np

from limner.core.arrays import Array, Floats, Ints
from limner.core.jit import kernel, kernel_inline
from limner.methods.vessels.lumen.statistics import LumenStatistics, compute_intensity_deficit
from limner.methods.vessels.preprocessing import PreprocessedImage
from limner.methods.vessels.tracking.occupancy_map import VISITED, get_point_occupancy
from limner.methods.vessels.tracking.parameters import TrackerParameters
from limner.methods.vessels.tube_response import (
    BACKGROUND,
    CENTRE,
    DIRECTION,
    INTENSITY,
    MIN_RADIUS,
    RADIUS,
    SAMPLE_COUNT,
    TUBE_COLUMNS,
    compute_half_length,
    compute_mean_intensities,
    compute_normals,
    compute_ribbon_contrast,
    get_ray_count,
    sample_tube,
)
from limner.models.lumen_appearance import (
    Appearance,
    adapted,
    divergence,
    load_appearance,
    observe,
    store_appearance,
)
from limner.numerics.particles import SYSTEMATIC, Swarm, reinforce, reset_weights, select, weigh
from limner.numerics.vectors import along, dot, load, scaled, squared_distance, store, unit

#: A particle is a tube's centre, direction and radius, then its `Appearance`.
_APPEARANCE, _STATE_SIZE = 7, 12
#: A track state is a tube, then the position standard deviation, the step score and a gap flag.
POSITION_STD, STEP_SCORE, BRIDGED, TRACK_COLUMNS = range(TUBE_COLUMNS, TUBE_COLUMNS + 4)
MAX_STEPS = 1024
_RADIUS_NOISE = 0.07  # relative, per step
_ADAPTATION_RATE = 0.08  # weight of each observation in the appearance model
_RANDOM_TABLE_SIZE = 32749  # prime, to avoid periodicity with the particle count


class RandomTable(NamedTuple):
    """Pre-drawn random numbers. Each track reads them from its own offset."""

    normals: Floats
    uniforms: Floats

    @classmethod
    def from_seed(cls, seed: int) -> RandomTable:
        rng = np.random.default_rng(seed)
        # Heavy-tailed noise: vessels are mostly straight, with occasional sharp bends.
        return cls(
            0.8 * rng.standard_t(4, (_RANDOM_TABLE_SIZE, 5)).clip(-5, 5), rng.random(_RANDOM_TABLE_SIZE)
        )


class StepParameters(NamedTuple):
    """Inputs of one filter step."""

    random_offset: int
    step_size: float
    contrast: float
    #: See `REFERENCE_INTENSITY`.
    reference_intensity: float
    max_radius: float
    #: Penalize particles in visited voxels.
    avoid_visited: bool


class Workspace(NamedTuple):
    """Preallocated buffers for one filter run."""

    history: Swarm
    track_states: Floats
    samples: Floats
    trials: Floats
    trial_scores: Floats
    scores: Floats
    ancestors: Ints

    @classmethod
    def from_parameters(cls, parameters: TrackerParameters) -> Workspace:
        return cls(
            Swarm.empty(MAX_STEPS, parameters.particle_count, _STATE_SIZE),
            np.empty((MAX_STEPS, TRACK_COLUMNS)),
            np.empty(SAMPLE_COUNT),
            np.empty((parameters.trial_count, _STATE_SIZE)),
            np.empty(parameters.trial_count),
            np.empty(parameters.particle_count),
            np.empty(MAX_STEPS, np.int64),
        )


@kernel_inline
def _compute_min_variance(statistics: LumenStatistics, contrast: float) -> float:
    return statistics.noise_std**2 + (0.12 * contrast) ** 2


@kernel
def initialize_particles(
    image: PreprocessedImage, statistics: LumenStatistics, tube: Floats, workspace: Workspace
) -> None:
    """Initialize every particle to ``tube`` and the appearance observed there."""
    contrast = max(tube[INTENSITY] - tube[BACKGROUND], statistics.min_response)
    radius, variance = tube[RADIUS], _compute_min_variance(statistics, contrast)
    sample_tube(
        image,
        load(tube, CENTRE),
        load(tube, DIRECTION),
        radius,
        compute_half_length(image, radius),
        workspace.samples,
    )
    prior = Appearance(
        statistics.lumen_intensity,
        variance,
        0.1,
        statistics.lumen_intensity + statistics.contrast,
        16.0 * variance,
    )
    observed = observe(
        workspace.samples[: 3 + get_ray_count(image)], statistics.calcium_threshold, variance, prior
    )
    for state in workspace.history.states[0]:
        for column in range(_APPEARANCE):
            state[column] = tube[column]
        store_appearance(state, _APPEARANCE, observed)
    reset_weights(workspace.history, 0)


@kernel
def advance_particles(
    image: PreprocessedImage,
    occupancy: Array,
    statistics: LumenStatistics,
    parameters: TrackerParameters,
    random_table: RandomTable,
    step_parameters: StepParameters,
    step: int,
    workspace: Workspace,
) -> int:
    """Take one step of reinforced SIR, and return the filter's status."""
    random_offset = (
        step_parameters.random_offset + step * parameters.particle_count * parameters.trial_count
    ) % _RANDOM_TABLE_SIZE
    select(workspace.history, step, SYSTEMATIC, 0.5, random_table.uniforms[random_offset:])
    ray_count, variance = get_ray_count(image), _compute_min_variance(statistics, step_parameters.contrast)
    for particle in range(parameters.particle_count):
        state = workspace.history.states[step, particle]
        previous_direction, model = load(state, DIRECTION), load_appearance(state, _APPEARANCE)
        first, second = compute_normals(image, previous_direction)
        for trial_index in range(parameters.trial_count):
            random_offset = (random_offset + 1) % _RANDOM_TABLE_SIZE
            noise, trial = random_table.normals[random_offset], workspace.trials[trial_index]
            direction = unit(
                along(
                    along(previous_direction, first, parameters.direction_noise * noise[0]),
                    second,
                    parameters.direction_noise * noise[1],
                )
            )
            position_std = parameters.position_noise * state[RADIUS]
            centre = along(
                load(state, CENTRE),
                along(previous_direction, direction, 1.0),
                0.5 * step_parameters.step_size,
            )
            centre = along(along(centre, first, position_std * noise[2]), second, position_std * noise[3])
            radius = min(
                max(state[RADIUS] * (1.0 + _RADIUS_NOISE * noise[4]), MIN_RADIUS * image.mean_spacing),
                step_parameters.max_radius,
            )
            sample_tube(
                image, centre, direction, radius, compute_half_length(image, radius), workspace.samples
            )
            observed = observe(
                workspace.samples[: 3 + ray_count], statistics.calcium_threshold, variance, model
            )
            score = parameters.contrast_weight * compute_ribbon_contrast(
                workspace.samples, ray_count, statistics.calcium_threshold, step_parameters.contrast
            )
            # The logarithm gives heavy tails, so a stenosis or a stent keeps a nonzero likelihood.
            score -= parameters.appearance_weight * math.log1p(divergence(model, observed))
            score -= parameters.width_weight * radius / step_parameters.max_radius
            if not image.planar:
                intensity, background = compute_mean_intensities(workspace.samples, ray_count)
                intensity_deficit = compute_intensity_deficit(
                    statistics,
                    parameters.min_contrast_fraction,
                    parameters.max_intensity_drop,
                    radius,
                    intensity,
                    background,
                    step_parameters.reference_intensity,
                )
                score -= parameters.intensity_deficit_weight * min(max(intensity_deficit, 0.0), 0.3)
            if step_parameters.avoid_visited and get_point_occupancy(image, occupancy, centre) == VISITED:
                score -= 2.0 * parameters.contrast_weight
            workspace.trial_scores[trial_index] = score
            store(trial, CENTRE, centre)
            store(trial, DIRECTION, direction)
            trial[RADIUS] = radius
            store_appearance(trial, _APPEARANCE, adapted(model, observed, _ADAPTATION_RATE))
        selected_trial, workspace.scores[particle] = reinforce(
            workspace.trial_scores, random_table.uniforms[random_offset]
        )
        for column in range(_STATE_SIZE):
            state[column] = workspace.trials[selected_trial, column]
    return weigh(workspace.history, step, workspace.scores)


@kernel
def estimate_state(states: Floats, weights: Floats, anchor: int, tube: Floats) -> None:
    """Write the mean of the particles near ``anchor``, and the position std of all, into ``tube``.

    At a bifurcation the global mean would lie between the branches.
    """
    anchor_centre, squared_radius = load(states[anchor], CENTRE), states[anchor, RADIUS] ** 2
    centre, direction = scaled(anchor_centre, 1e-9), scaled(load(states[anchor], DIRECTION), 1e-9)
    total, radius = 1e-9, 1e-9 * states[anchor, RADIUS]
    for n in range(len(states)):
        if squared_distance(load(states[n], CENTRE), anchor_centre) <= squared_radius:
            total, radius = total + weights[n], radius + weights[n] * states[n, RADIUS]
            centre = along(centre, load(states[n], CENTRE), weights[n])
            direction = along(direction, load(states[n], DIRECTION), weights[n])
    centre, direction, variance = scaled(centre, 1.0 / total), unit(direction), 0.0
    for n in range(len(states)):
        offset = along(load(states[n], CENTRE), centre, -1.0)
        variance += weights[n] * max(dot(offset, offset) - dot(offset, direction) ** 2, 0.0)
    store(tube, CENTRE, centre)
    store(tube, DIRECTION, direction)
    tube[RADIUS], tube[POSITION_STD] = radius / total, math.sqrt(variance)
