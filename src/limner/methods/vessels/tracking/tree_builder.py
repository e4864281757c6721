"""Tree construction from a seed, with a priority queue of branch candidates."""

import heapq
import itertools
from collections.abc import Iterable

import numpy as np

from limner.core.arrays import Floats
from limner.core.errors import notices
from limner.core.progress import announce
from limner.core.threads import thread_map
from limner.core.tree import Ending
from limner.methods.vessels.lumen.statistics import LumenStatistics
from limner.methods.vessels.preprocessing import PreprocessedImage
from limner.methods.vessels.track import Track, compute_signed_distance, find_enclosing_track
from limner.methods.vessels.tracking.branch_detection import find_branch_candidates
from limner.methods.vessels.tracking.branch_tracker import BranchTracker, TrackedSegment
from limner.methods.vessels.tracking.branch_validation import (
    is_adjacent_vessel,
    is_below_lumen_intensity,
    trim_branch,
)
from limner.methods.vessels.tracking.initialization import (
    find_upstream_seed,
    select_seed,
    track_bidirectionally,
)
from limner.methods.vessels.tracking.occupancy_map import (
    EXCLUDED,
    FREE,
    VISITED,
    create_occupancy_map,
    get_tube_occupancy,
    mark_visited,
)
from limner.methods.vessels.tracking.parameters import TrackerParameters
from limner.methods.vessels.tracking.particle_model import RandomTable, Workspace
from limner.methods.vessels.tracking.seeds import Seed, find_seeds
from limner.methods.vessels.tube_response import RADIUS, TUBE_COLUMNS, TUBE_RESPONSE

MAX_BRANCHES = 3000
# Candidates are tracked in batches of fixed size, so the tree does not depend on the thread count.
_BATCH_SIZE = 12
_VALIDATION_STEPS = 60
_MAX_UPSTREAM_SEARCHES = 4

#: Priority, stream id (which breaks ties), tube, and the source track.
_BranchCandidate = tuple[float, int, Floats, Track]


class TreeBuilder:
    """Accumulates the tracks of one image and maintains their occupancy map.

    Beyond ``max_step_count`` steps in all, it seeks no more branches.
    """

    def __init__(
        self,
        image: PreprocessedImage,
        parameters: TrackerParameters,
        seed: int,
        existing_tracks: Iterable[Track] = (),
        max_step_count: float = np.inf,
    ) -> None:
        self.tracks: list[Track] = []
        self._image, self._parameters = image, parameters
        self._max_step_count = max_step_count
        self._occupancy = create_occupancy_map(image)
        self._random_table = RandomTable.from_seed(seed)
        self._workspaces = [Workspace.from_parameters(parameters) for _ in range(_BATCH_SIZE)]
        self._stream_ids = itertools.count()
        for track in existing_tracks:
            self._add_track(track)

    @property
    def step_count(self) -> int:
        return sum(len(track.states) for track in self.tracks)

    def find_seed(self, seed_point: Floats) -> Seed | None:
        return select_seed(self._make_tracker, find_seeds(self._image, seed_point, self._parameters))

    def track_single_vessel(self, tube: Floats, statistics: LumenStatistics) -> Track | None:
        """Track the vessel through ``tube`` without its branches, and without adding it to ``tracks``."""
        return track_bidirectionally(self._make_tracker, tube, statistics)

    def add_tree(self, seed_point: Floats) -> bool:
        """Add the tree at ``seed_point`` unless it is already tracked. Return False if there is no vessel."""
        seeds = find_seeds(self._image, seed_point, self._parameters)
        if seeds and self._is_visited(seeds[0][0]):
            return True
        seed = select_seed(self._make_tracker, seeds)
        return seed is not None and self._add_root(seed, _MAX_UPSTREAM_SEARCHES)

    def _add_root(self, seed: Seed, remaining_searches: int) -> bool:
        root = track_bidirectionally(self._make_tracker, *seed)
        # Add the upstream vessel first, so that the seeded vessel becomes its branch.
        if (
            root
            and remaining_searches
            and (upstream_seed := find_upstream_seed(self._make_tracker, root))
            and self._add_root(upstream_seed, remaining_searches - 1)
        ):
            return self._is_visited(seed[0]) or self._add_root(seed, 0)
        if root:
            self._attach_to_parent(root)
            self._add_branches(root)
        return root is not None

    def _is_visited(self, tube: Floats) -> bool:
        return bool(get_tube_occupancy(self._image, self._occupancy, tube[None])[0] == VISITED)

    def _attach_to_parent(self, root: Track) -> None:
        """Set the parent of ``root`` if it starts on an existing track."""
        if self.tracks:
            parent, first = find_enclosing_track(self.tracks, root.states[0]), root.states[0]
            if (
                compute_signed_distance(parent.states, first) < 2 * (first[RADIUS] + self._image.mean_spacing)
                and root.beginning != Ending.WIDER
            ):
                root.parent, root.beginning = parent, Ending.JOINED

    def _add_branches(self, root: Track) -> None:
        max_radius = 1.3 * float(np.quantile(root.states[:, RADIUS], 0.9))
        self._add_track(root)
        candidates: list[_BranchCandidate] = []
        new_tracks = [root]
        while (new_tracks or candidates) and self.step_count < self._max_step_count:
            announce("Tracking vessels", len(self.tracks))
            if len(self.tracks) >= MAX_BRANCHES:
                notices.warning("stopped at the limit of %d branches: the widest and clearest", MAX_BRANCHES)
                break
            self._enqueue_candidates(new_tracks, candidates)
            new_tracks = self._track_candidate_batch(candidates, max_radius)

    def _make_tracker(
        self, statistics: LumenStatistics, workspace_index: int, stream_id: int | None = None
    ) -> BranchTracker:
        image = self._image._replace(min_intensity=statistics.min_intensity)
        stream_id = next(self._stream_ids) if stream_id is None else stream_id
        return BranchTracker(
            image,
            self._occupancy,
            statistics,
            self._parameters,
            self._random_table,
            stream_id,
            self._workspaces[workspace_index],
        )

    def _add_track(self, track: Track) -> None:
        self.tracks.append(track)
        mark_visited(self._image, self._occupancy, track.states, VISITED)

    def _enqueue_candidates(self, tracks: list[Track], candidates: list[_BranchCandidate]) -> None:
        def detect_candidates(track: Track) -> Floats:
            image = self._image._replace(min_intensity=track.statistics.min_intensity)
            return find_branch_candidates(
                image, self._occupancy, track.statistics, self._parameters, track.states
            )

        for track, tubes in zip(tracks, thread_map(detect_candidates, tracks), strict=True):
            for tube in tubes:
                heapq.heappush(
                    candidates, (-tube[TUBE_RESPONSE] * tube[RADIUS], next(self._stream_ids), tube, track)
                )

    def _track_candidate_batch(self, candidates: list[_BranchCandidate], max_radius: float) -> list[Track]:
        """Track the next batch of ``candidates``, and return the accepted branches."""
        batch: list[_BranchCandidate] = []
        postponed: list[_BranchCandidate] = []
        while candidates and len(batch) < _BATCH_SIZE and len(postponed) < 4 * _BATCH_SIZE:
            candidate = heapq.heappop(candidates)
            if get_tube_occupancy(self._image, self._occupancy, candidate[2][None])[0] == FREE:
                # Several shells detect the same branch, so neighbours of a batch member are postponed.
                has_neighbor = any(
                    compute_signed_distance(other[2][None], candidate[2]) < 8 * self._image.mean_spacing
                    for other in batch
                )
                (postponed if has_neighbor else batch).append(candidate)
        for candidate in postponed:
            heapq.heappush(candidates, candidate)

        def track_candidate(workspace_index: int) -> TrackedSegment | None:
            _, stream_id, tube, source = batch[workspace_index]
            return self._make_tracker(source.statistics, workspace_index, stream_id).track_side_branch(
                tube, source.states, max_radius
            )

        accepted = []
        for segment, candidate in zip(thread_map(track_candidate, range(len(batch))), batch, strict=True):
            if segment is not None and (track := self._validate_branch(segment, candidate[3])):
                self._add_track(track)
                accepted.append(track)
        return accepted

    def _validate_branch(self, segment: TrackedSegment, source: Track) -> Track | None:
        image, parameters, statistics = self._image, self._parameters, source.statistics
        # Earlier branches of the batch may have visited the start of this segment.
        occupancy_codes = get_tube_occupancy(image, self._occupancy, segment.states)
        inside = np.flatnonzero(occupancy_codes[: np.argmax(occupancy_codes == FREE)] == VISITED)
        if not len(inside):
            return None
        states, occupancy_codes = segment.states[inside[-1] :], occupancy_codes[inside[-1] :]
        parent = (
            source
            if compute_signed_distance(source.states, states[0]) < image.mean_spacing
            else find_enclosing_track(self.tracks, states[0])
        )
        track = trim_branch(
            image,
            parameters,
            Track(states, segment.ending, statistics, parent),
            parent.states,
            occupancy_codes,
        )
        if track is None or image.planar:
            return track
        distal_states = track.states[np.argmax(occupancy_codes == FREE) :][:_VALIDATION_STEPS]
        is_dim = is_below_lumen_intensity(statistics, parameters, distal_states)
        if is_dim.mean() > 0.35:
            vein = distal_states[is_dim][np.argmax(distal_states[is_dim, TUBE_RESPONSE])][:TUBE_COLUMNS]
            vein_states = (
                self._make_tracker(statistics, 0)
                .without_intensity_check()
                .track_neighborhood(vein, 60 * vein[RADIUS])
            )
            mark_visited(
                image,
                self._occupancy,
                vein_states[is_below_lumen_intensity(statistics, parameters, vein_states, 0.12)],
                EXCLUDED,
            )
            return None
        return (
            None
            if is_adjacent_vessel(
                image, distal_states, parent.states, segment.pass_through_score, statistics.blur_sigma
            )
            else track
        )
