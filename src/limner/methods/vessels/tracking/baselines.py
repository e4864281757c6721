"""Baseline trackers: Kalman filter and fast marching (Florin, 2007, sections 4.3.2 and 4.4.2)."""

import numpy as np

from limner.core.arrays import Floats
from limner.core.tree import Ending
from limner.methods.vessels.centerlines import convert_paths_to_tracks
from limner.methods.vessels.lumen.statistics import LumenStatistics
from limner.methods.vessels.minimal_paths import trace_minimal_paths
from limner.methods.vessels.polylines import build_track_from_polyline
from limner.methods.vessels.preprocessing import PreprocessedImage
from limner.methods.vessels.track import Track, compute_signed_distance, reverse_track
from limner.methods.vessels.tracking.seeds import Seed
from limner.methods.vessels.tube_response import (
    MIN_RADIUS,
    RADIUS,
    RESPONSE_THRESHOLD,
    TUBE_RESPONSE,
    fit_tubes,
)
from limner.numerics.distance import distance_to
from limner.numerics.eikonal import travel_time
from limner.numerics.vesselness import frangi

#: Stopping limits of the front: speed relative to the seed's vesselness, and travel time in seed radii.
_MIN_SPEED, _MAX_TRAVEL_TIME = 0.1, 1000
_MAX_STEPS, _MAX_MISSES = 5000, 6


def track_with_kalman_filter(image: PreprocessedImage, seeds: list[Seed]) -> list[Track]:
    """Run a Kalman filter in both directions from each seed. It detects no branches."""
    tracks: list[Track] = []
    for tube, statistics in seeds:
        if not any(compute_signed_distance(track.states, tube) < 0 for track in tracks):
            halves = sorted(
                (_run_kalman_filter(image, start, statistics) for start in (tube, reverse_track(tube))),
                key=lambda h: -h[-9:, RADIUS].mean(),
            )
            line = np.vstack([halves[0][::-1], halves[1][1:]])
            tracks += (
                [build_track_from_polyline(image, line[:, :3], line[:, RADIUS], statistics)]
                if len(line) > 3
                else []
            )
    return tracks


def _run_kalman_filter(image: PreprocessedImage, tube: Floats, statistics: LumenStatistics) -> Floats:
    """Return the filtered states (centre, direction, radius). The measurement is the locally fitted tube."""
    image = image._replace(min_intensity=statistics.min_intensity)
    state = tube[: RADIUS + 1].copy()
    covariance = np.zeros((7, 7))
    states, miss_count, grid = [state], 0, image.lattice.grid(image.volume.shape)
    while len(states) < _MAX_STEPS and miss_count < _MAX_MISSES and grid.contains(state[:3]):
        radius, transition = state[RADIUS], np.eye(7)
        transition[:3, 3:6] = max(0.9 * image.mean_spacing, 0.45 * radius) * np.eye(3)
        state = transition @ state
        covariance = transition @ covariance @ transition.T + np.diag(
            np.repeat([0.1 * radius, 0.2, 0.06 * radius], (3, 3, 1)) ** 2
        )
        measurement = fit_tubes(image, state[None], statistics.calcium_threshold, 1.35)[0]
        is_detected = measurement[TUBE_RESPONSE] > tube[RESPONSE_THRESHOLD] and (
            len(states) < 12 or compute_signed_distance(np.array(states[:-10]), measurement) > 0
        )
        miss_count = 0 if is_detected else miss_count + 1
        if is_detected:
            measurement_covariance = np.diag(np.repeat([0.25 * radius, 0.45, 0.2 * radius], (3, 3, 1)) ** 2)
            gain = np.linalg.solve(covariance + measurement_covariance, covariance).T
            state = state + gain @ (measurement[: RADIUS + 1] - state)
            covariance = covariance - gain @ covariance
        state[3:6] /= np.linalg.norm(state[3:6])
        states.append(state)
    return np.array(states[: max(len(states) - miss_count, 1)])


def compute_vesselness_speed(
    image: PreprocessedImage, roi_slices: tuple[slice, ...], statistics: LumenStatistics
) -> Floats:
    """Compute Frangi vesselness in ``roi_slices``, at scales from the minimum radius to the seed radius."""
    grid = image.lattice.grid(image.volume.shape)
    volume = image.volume[roi_slices].clip(statistics.min_intensity, statistics.calcium_threshold)
    nonsingleton_axes = np.array(volume.shape) > 1
    scales = np.geomspace(
        1.3 * MIN_RADIUS * image.mean_spacing, max(0.8 * statistics.radius, 2 * image.mean_spacing), 3
    )
    return frangi(
        volume.squeeze(), scales, grid.spacing[nonsingleton_axes[::-1]], 0.25 * statistics.contrast
    ).reshape(volume.shape)


def track_with_fast_marching(image: PreprocessedImage, seeds: list[Seed]) -> list[Track]:
    """Return the minimal path tree of a front whose speed is the thresholded vesselness."""
    grid, statistics = image.lattice.grid(image.volume.shape), seeds[0][1]
    speed = compute_vesselness_speed(image, np.s_[:, :, :], statistics)
    sources = np.zeros(image.volume.shape, bool)
    for tube, _ in seeds:
        seed_roi = grid.window(tube[:3], 0.5 * tube[RADIUS])
        sources[seed_roi].flat[speed[seed_roi].argmax()] = True
    speed /= speed[sources].mean() + 1e-9
    speed[speed < _MIN_SPEED] = 0
    times = travel_time(speed, sources, grid.spacing, _MAX_TRAVEL_TIME * statistics.radius)
    inside = np.isfinite(times)
    tracks = convert_paths_to_tracks(
        image,
        trace_minimal_paths(image, times, distance_to(~inside, grid.spacing), inside),
        statistics,
        fit=True,
    )
    for track in tracks:
        track.ending = Ending.FADED
    return tracks
