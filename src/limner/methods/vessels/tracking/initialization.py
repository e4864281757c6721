"""Tracker initialization: seed selection and the root track."""

from collections.abc import Callable

import numpy as np

from limner.core.arrays import Floats
from limner.core.threads import thread_map
from limner.core.tree import Ending, arc_length
from limner.methods.vessels.lumen.statistics import LumenStatistics
from limner.methods.vessels.track import Track, compute_signed_distance, reverse_track
from limner.methods.vessels.tracking.branch_detection import compute_intensity_dip
from limner.methods.vessels.tracking.branch_tracker import (
    BranchTracker,
    TrackedSegment,
    compute_min_branch_score,
)
from limner.methods.vessels.tracking.particle_model import STEP_SCORE
from limner.methods.vessels.tracking.seeds import Seed, estimate_lumen_statistics, find_seeds
from limner.methods.vessels.tube_response import (
    BACKGROUND,
    INTENSITY,
    RADIUS,
    REFERENCE_INTENSITY,
    RESPONSE_THRESHOLD,
    TUBE_COLUMNS,
    TUBE_RESPONSE,
    fit_tubes,
)

#: Creates a `BranchTracker` from lumen statistics and a workspace index.
type TrackerFactory = Callable[[LumenStatistics, int], BranchTracker]


def select_seed(make_tracker: TrackerFactory, seeds: list[Seed]) -> Seed | None:
    """Return the seed with the best trial track, or None if no trial track scores high enough.

    The statistics are estimated again at a typical state of that track, because the seed point may be at a
    bifurcation, on calcium, in a stenosis, or on overlapping vessels.
    """
    best: tuple[float, Seed, Floats] | None = None
    reference_radius = 0.0  # radius of the first seed with an accepted trial track
    for tube, statistics in seeds:
        if best is not None and not 0.3 < tube[RADIUS] / reference_radius < 3.0:
            continue
        tracker = make_tracker(statistics, 0).without_intensity_check()
        length = 7 * tube[RADIUS] + 18 * tracker.image.mean_spacing
        states = tracker.track_neighborhood(tube, length)
        if states[:, STEP_SCORE].sum() > 1.5 * tube[RADIUS] + 6 * tracker.image.mean_spacing:
            mean_response = float(states[1:, TUBE_RESPONSE] @ np.diff(arc_length(states[:, :3]))) / length
            reference_radius = reference_radius or tube[RADIUS]
            if best is None or mean_response > 1.3 * best[0]:  # seeds are sorted by score
                best = mean_response, (tube, statistics), states
    if best is None:
        return None
    _, (tube, statistics), states = best
    strong_tubes = states[
        states[:, TUBE_RESPONSE] >= np.quantile(states[:, TUBE_RESPONSE], 0.4), :TUBE_COLUMNS
    ]
    typical = strong_tubes[
        np.abs(strong_tubes[:, INTENSITY] - np.median(strong_tubes[:, INTENSITY])).argmin()
    ]
    image = tracker.image._replace(min_intensity=-np.inf)
    typical, statistics = estimate_lumen_statistics(
        image, fit_tubes(image, typical[None], np.inf, 1.7)[0], statistics.noise_std, tracker.parameters
    )
    start = (tube if tube[INTENSITY] < statistics.calcium_threshold else typical).copy()
    start[REFERENCE_INTENSITY:] = typical[REFERENCE_INTENSITY:]
    return (start, statistics) if statistics.contrast > 0 else None


def track_bidirectionally(
    make_tracker: TrackerFactory, tube: Floats, statistics: LumenStatistics
) -> Track | None:
    """Return the vessel through ``tube`` as one track that starts at its probable upstream end."""
    jobs = [
        (make_tracker(statistics, workspace_index), start)
        for workspace_index, start in enumerate((tube, reverse_track(tube)))
    ]
    downstream, upstream = sorted(
        thread_map(lambda job: job[0].track_to_end(job[1], np.inf), jobs), key=_compute_upstream_score
    )
    if len(upstream.states) > 8:  # on a closed loop, each half would cover the whole loop
        for index in range(8, len(downstream.states)):
            if compute_signed_distance(upstream.states[8:], downstream.states[index]) < 0:
                downstream = TrackedSegment(downstream.states[:index], Ending.JOINED)
                break
    states, tracker = np.vstack([reverse_track(upstream.states), downstream.states[1:]]), jobs[0][0]
    if len(states) < 4 or states[:, STEP_SCORE].sum() < compute_min_branch_score(
        tracker.image, tracker.parameters, states
    ):
        return None
    if not tracker.image.planar:
        background = min(
            float(np.quantile(states[:, BACKGROUND], 0.8)),
            statistics.lumen_intensity - 0.45 * statistics.contrast,
        )
        statistics = statistics._replace(background_intensity=background)
    return Track(states, downstream.ending, statistics, None, upstream.ending)


def _compute_upstream_score(half: TrackedSegment) -> float:
    ending_factor = {Ending.WIDER: 3, Ending.JOINED: 2}.get(half.ending, 1)
    return float(np.median(half.states[-20:, RADIUS]) * ending_factor)


def find_upstream_seed(make_tracker: TrackerFactory, root: Track) -> Seed | None:
    """Find a seed in the vessel that ``root`` leaves at too sharp an angle for the filter.

    Vessels much wider than ``root`` are excluded.
    """
    tracker, median_state = make_tracker(root.statistics, 0), np.median(root.states[:16], axis=0)
    if root.beginning != Ending.FADED or median_state[TUBE_RESPONSE] < 2 * median_state[RESPONSE_THRESHOLD]:
        return None
    image, first = tracker.image._replace(min_intensity=-np.inf), root.states[0]
    upstream_point = first[:3] - (2 * median_state[RADIUS] + image.mean_spacing) * root.states[:4, 3:6].mean(
        axis=0
    )
    max_radius = (5.0 if image.planar else 2.5) * median_state[RADIUS]
    seeds = [
        (tube, statistics)
        for tube, statistics in find_seeds(image, upstream_point, tracker.parameters)
        if 0.9 * median_state[RADIUS] < tube[RADIUS] < max_radius
        and median_state[INTENSITY] - 0.15 * root.statistics.contrast
        < tube[INTENSITY]
        < root.statistics.calcium_threshold
        and compute_signed_distance(root.states, tube) > 0
        and compute_intensity_dip(image, root.states[2:3], tube[None])[0][0] < 0.25
    ]
    return select_seed(make_tracker, seeds)
