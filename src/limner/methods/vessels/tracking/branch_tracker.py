"""Branch tracking: chains filter runs, retries at bends, bridges gaps and links to the parent."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy.spatial.distance import cdist

from limner.core.arrays import Array, Floats, Ints
from limner.core.tree import Ending
from limner.methods.vessels.lumen.statistics import LumenStatistics
from limner.methods.vessels.preprocessing import PreprocessedImage
from limner.methods.vessels.track import reverse_track
from limner.methods.vessels.tracking.branch_detection import compute_intensity_dip, find_gap_candidates
from limner.methods.vessels.tracking.occupancy_map import VISITED, get_tube_occupancy
from limner.methods.vessels.tracking.parameters import TrackerParameters
from limner.methods.vessels.tracking.particle_model import (
    BRIDGED,
    POSITION_STD,
    STEP_SCORE,
    RandomTable,
    Workspace,
)
from limner.methods.vessels.tracking.segment_tracker import ENDINGS, RunOptions, track_segment
from limner.methods.vessels.tube_response import (
    INTENSITY,
    RADIUS,
    REFERENCE_INTENSITY,
    RESPONSE_THRESHOLD,
    TUBE_RESPONSE,
)
from limner.numerics.curves import resample

_MAX_RESUMPTIONS = 64


class TrackedSegment(NamedTuple):
    states: Floats
    ending: Ending
    #: Score of the straight continuation past the parent, in units of the minimum branch score.
    pass_through_score: float = 0.0


def compute_min_branch_score(
    image: PreprocessedImage, parameters: TrackerParameters, states: Floats
) -> float:
    """Return the minimum cumulative score of a branch, in mm of unambiguous vessel."""
    return float(
        parameters.min_branch_length * image.mean_spacing
        + 1.5 * states[: min(len(states), 30), RADIUS].mean()
    )


def _concatenate_segments(before: Floats, after: Floats, ending: Ending) -> TrackedSegment | None:
    """Concatenate ``before`` and ``after``. Return None if ``after`` retraces ``before``."""
    retraces = len(_find_retraced_states(before, after)) > 0
    return None if retraces else TrackedSegment(np.vstack([before, after]), ending)


def _find_retraced_states(before: Floats, after: Floats) -> Ints:
    """Return the indices of the states of ``after`` that lie in the lumen of ``before``, past their joint."""
    earlier = before[:-3]
    return 4 + np.flatnonzero((cdist(after[4:, :3], earlier[:, :3]) < earlier[:, RADIUS]).any(axis=1))


@dataclass(frozen=True)
class BranchTracker:
    """Tracks from one tube. It writes only to its ``workspace``, so instances can run concurrently."""

    image: PreprocessedImage
    occupancy: Array
    statistics: LumenStatistics
    parameters: TrackerParameters
    random_table: RandomTable
    #: Selects the offset into ``random_table``.
    stream_id: int
    workspace: Workspace

    def _track_segment(
        self, tube: Floats, max_radius: float, max_length: float = np.inf, stop_at_tree: bool = False
    ) -> TrackedSegment:
        options = RunOptions(7919 * self.stream_id, float(max_radius), float(max_length), stop_at_tree)
        count, ending = track_segment(
            self.image,
            self.occupancy,
            self.statistics,
            self.parameters,
            self.random_table,
            options,
            tube,
            self.workspace,
        )
        return TrackedSegment(self.workspace.track_states[:count].copy(), ENDINGS[ending])

    def without_intensity_check(self) -> BranchTracker:
        """Return a copy with the intensity deficit test disabled."""
        return replace(
            self, parameters=self.parameters._replace(min_contrast_fraction=0.0, max_intensity_drop=np.inf)
        )

    def track_neighborhood(self, tube: Floats, max_length: float) -> Floats:
        """Track up to ``max_length`` mm in both directions from ``tube``."""
        before, after = (
            self._track_segment(start, np.inf, max_length).states for start in (reverse_track(tube), tube)
        )
        return np.vstack([reverse_track(before), after[1:]])

    def track_to_end(self, tube: Floats, max_radius: float) -> TrackedSegment:
        """Track from ``tube`` to the end of the vessel, across gaps."""
        segment = self._track_segment(tube, max_radius)
        for _ in range(_MAX_RESUMPTIONS):
            if segment.ending == Ending.LIMIT:
                continuation = self._track_segment(segment.states[-1], max_radius)
                # A run does not see earlier runs, so it could go round a long loop again.
                retraced = _find_retraced_states(segment.states, continuation.states)
                stop, ending = (retraced[0], Ending.JOINED) if len(retraced) else (None, continuation.ending)
                segment = TrackedSegment(np.vstack([segment.states, continuation.states[1:stop]]), ending)
                if len(retraced):
                    break
            elif extended := self._resume_segment(segment, max_radius):
                segment = extended
            else:
                break
        return segment

    def _resume_segment(self, segment: TrackedSegment, max_radius: float) -> TrackedSegment | None:
        """Extend a ``segment`` that ended with a response above ``resume_threshold``, or return None."""
        median_state = np.median(segment.states[-24:], axis=0)
        if (
            segment.ending == Ending.BORDER
            or len(segment.states) < 8
            or median_state[TUBE_RESPONSE]
            < self.parameters.resume_threshold * median_state[RESPONSE_THRESHOLD]
        ):
            return None
        if segment.ending != Ending.FADED:
            return self._bridge_gap(segment.states)
        relaxed_parameters = self.parameters._replace(direction_noise=1.9 * self.parameters.direction_noise)
        # Allow an intensity drop last: it occurs within one vessel in MR, but indicates a vein in CT.
        return (
            self._retry_segment(segment.states, relaxed_parameters, max_radius)
            or self._bridge_gap(segment.states)
            or self._retry_segment(
                segment.states,
                relaxed_parameters._replace(max_intensity_drop=np.inf),
                min(max_radius, 1.15 * median_state[RADIUS]),
                update_reference=True,
            )
        )

    def _retry_segment(
        self, states: Floats, parameters: TrackerParameters, max_radius: float, update_reference: bool = False
    ) -> TrackedSegment | None:
        """Repeat the last steps with other ``parameters``, and continue if the score improves."""
        max_length = 10 * (states[-6, RADIUS] + self.image.mean_spacing)
        retry_states = (
            replace(self, parameters=parameters, stream_id=self.stream_id + len(states))
            ._track_segment(states[-6], max_radius, max_length)
            .states
        )
        if retry_states[:, STEP_SCORE].sum() < states[-6:, STEP_SCORE].sum() + 0.3 * max_length:
            return None
        if update_reference:
            if states[-6, RADIUS] < 2.9 * self.statistics.blur_sigma:  # blur hides its true intensity
                return None
            retry_states[-1, REFERENCE_INTENSITY] = np.median(
                retry_states[len(retry_states) // 2 :, INTENSITY]
            )
        continuation, ending, _ = self._track_segment(retry_states[-1], max_radius)
        return _concatenate_segments(states[:-6], np.vstack([retry_states, continuation[1:]]), ending)

    def _bridge_gap(self, states: Floats) -> TrackedSegment | None:
        before = states[:-2]
        max_radius = 1.3 * float(np.median(states[-24:, RADIUS])) + 0.3 * self.image.mean_spacing
        for tube in find_gap_candidates(self.image, self.occupancy, self.statistics, states)[:3]:
            continuation, ending, _ = self._track_segment(tube, max_radius)
            # The vessel may resume before the detected tube, so track backward too.
            max_length = np.linalg.norm(tube[:3] - before[-1, :3]) - 2 * (
                tube[RADIUS] + self.image.mean_spacing
            )
            backward_states = self._track_segment(reverse_track(tube), max_radius, max_length).states
            continuation = np.vstack(
                [reverse_track(backward_states[: max(len(backward_states) - 2, 1)]), continuation[1:]]
            )
            gap = np.linalg.norm(continuation[0, :3] - before[-1, :3])
            if continuation[:, STEP_SCORE].sum() < 0.7 * gap + 2 * compute_min_branch_score(
                self.image, self.parameters, continuation
            ):
                continue
            bridge = self._interpolate_states(before[-1], continuation[0])[1:-1]
            bridge[:, BRIDGED] = 1.0
            if extended := _concatenate_segments(np.vstack([before, bridge]), continuation, ending):
                return extended
        return None

    def _interpolate_states(self, start: Floats, end: Floats) -> Floats:
        states = resample(np.vstack([start, end]), self.image.mean_spacing)
        states[:, STEP_SCORE], states[:, POSITION_STD] = 0.0, 0.5 * end[RADIUS]
        return states

    def track_side_branch(self, tube: Floats, parent: Floats, max_radius: float) -> TrackedSegment | None:
        """Track the branch through ``tube`` outward from the tree. Return None if it has no link to it."""
        max_length = 8 * tube[RADIUS] + 14 * self.image.mean_spacing
        for outward in (tube, reverse_track(tube)):
            link_states = self._track_segment(
                reverse_track(outward), np.inf, max_length, stop_at_tree=True
            ).states
            if get_tube_occupancy(self.image, self.occupancy, link_states[-1:])[0] == VISITED:
                break
        else:  # the filter fails in wide junctions; try a straight link with a small intensity dip
            outward, (dips, ends) = tube, compute_intensity_dip(self.image, tube[None], parent)
            if dips[0] > self.parameters.max_direct_link_dip:
                return None
            link_states = np.tile(np.pad(reverse_track(tube), (0, parent.shape[1] - len(tube))), (2, 1))
            link_states[1, :3] = ends[0, :3]
            link_states = self._interpolate_states(*link_states)
        states, ending, _ = self.track_to_end(outward, max_radius)
        link_score = max(float(link_states[:, STEP_SCORE].sum()), 0.0)
        min_score = compute_min_branch_score(self.image, self.parameters, states)
        if states[:, STEP_SCORE].sum() + link_score < min_score:
            return None
        pass_through_score = 0.0
        if not self.image.planar:
            backward_states = self._track_segment(reverse_track(outward), max_radius, 2 * max_length).states
            straight = np.logical_and.accumulate(backward_states[:, 3:6] @ outward[3:6] < -0.7)
            pass_through_score = float(backward_states[straight, STEP_SCORE].sum() - link_score) / min_score
        return TrackedSegment(np.vstack([reverse_track(link_states), states[1:]]), ending, pass_through_score)
