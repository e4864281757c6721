"""Majority consensus of three trees that were tracked with different random numbers."""

import numpy as np
from scipy.spatial import KDTree

from limner.core.arrays import Bools, Floats, Ints
from limner.methods.vessels.track import Track, find_enclosing_track, prune_tracks
from limner.methods.vessels.tube_response import RADIUS

#: Another track within this many voxels of a track's wall is in the same vessel.
_MATCH_TOLERANCE = 1.5
_MIN_APPENDED_STATES = 6


def merge_by_majority(runs: list[list[Track]], spacing: float) -> list[Track]:
    """Keep what two of the ``runs`` found. Parents come first, in each run and in the result."""
    votes = dict[Track, Floats]()
    for run in runs:
        others = KDTree(
            _stack_states([track for other in runs if other is not run for track in other])[:, :3]
        )
        for track in run:
            is_matched = _mark_matched(track, others.query(track.states[:, :3])[0], spacing)
            votes[track] = is_matched - 0.5
            if track.parent is None:  # a wrong upstream end must not remove the seed point from its tree
                votes[track][: is_matched.argmax()] = 0
    largest, second, *_ = sorted(
        (prune_tracks(run, votes) for run in runs), key=lambda run: -len(_stack_states(run))
    )
    for track in second:
        _append_distal_part(largest, track, spacing)
    return largest


def _stack_states(tracks: list[Track]) -> Floats:
    return np.vstack([track.states for track in tracks])


def _mark_matched(track: Track, distances: Floats, spacing: float) -> Bools:
    return distances < track.states[:, RADIUS] + _MATCH_TOLERANCE * spacing


def _append_distal_part(tree: list[Track], track: Track, spacing: float) -> None:
    """Add the end of ``track`` to ``tree``, from where it last leaves ``tree``."""
    states = _stack_states(tree)
    distances, nearest = KDTree(states[:, :3]).query(track.states[:, :3])
    inside: Ints = np.flatnonzero(distances < np.maximum(states[nearest, RADIUS], spacing))
    if (
        len(inside)
        and np.count_nonzero(~_mark_matched(track, distances, spacing)[inside[-1] :]) >= _MIN_APPENDED_STATES
    ):
        distal = track.states[inside[-1] :]
        tree.append(Track(distal, track.ending, track.statistics, find_enclosing_track(tree, distal[0])))
