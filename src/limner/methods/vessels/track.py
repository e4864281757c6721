"""The track data structure, and the pruning and rearrangement of track trees."""

from dataclasses import dataclass

import numpy as np

from limner.core.arrays import Floats
from limner.core.tree import Ending, arc_length, nearest_row
from limner.methods.vessels.lumen.statistics import LumenStatistics
from limner.methods.vessels.tube_response import RADIUS, TUBE_RESPONSE


@dataclass(eq=False)
class Track:
    """A sequence of tube states, the first of which lies in ``parent``."""

    states: Floats
    ending: Ending
    statistics: LumenStatistics
    parent: Track | None = None
    #: Termination reason at the upstream end of a root.
    beginning: Ending = Ending.JOINED
    #: See `Branch.confidence`.
    confidence: float | None = None


def reverse_track(states: Floats) -> Floats:
    """Return a copy of one state or a sequence of ``states`` with the direction reversed."""
    result = (states[::-1] if states.ndim == 2 else states).copy()
    result[..., 3:6] *= -1
    return result


def compute_signed_distance(states: Floats, point: Floats) -> float:
    """Return the signed distance from ``point`` to the wall of ``states``; negative inside."""
    return float((np.linalg.norm(states[:, :3] - point[:3], axis=1) - states[:, RADIUS]).min())


def find_enclosing_track(tracks: list[Track], tube: Floats) -> Track:
    """Return the track with the minimum signed distance to the centre of ``tube``."""
    return min(tracks, key=lambda track: compute_signed_distance(track.states, tube))


def prune_weak_tips(tracks: list[Track], min_response_fraction: float) -> list[Track]:
    if not min_response_fraction:
        return tracks
    min_response = min_response_fraction * np.quantile(
        np.concatenate([track.states[:, TUBE_RESPONSE] for track in tracks]), 0.9
    )
    return prune_tracks(
        tracks,
        {track: (track.states[:, TUBE_RESPONSE] / min_response - 1).clip(-0.5, 0.5) for track in tracks},
    )


def prune_tracks(tracks: list[Track], scores: dict[Track, Floats]) -> list[Track]:
    """Truncate each track at the maximum cumulative score of its subtree.

    ``scores`` holds one value per state, of at most 0.5 per mm.
    """
    gains = {track: scores[track] * np.diff(arc_length(track.states[:, :3]), prepend=0) for track in tracks}
    bifurcation_indices = {
        track: nearest_row(track.parent.states, track.states[0]) for track in tracks if track.parent
    }
    stop_indices: dict[Track | None, int] = {}
    for track in reversed(tracks):
        total = np.cumsum(gains[track])
        stop_indices[track] = max(int(total.argmax()) + 1, 0 if track.parent else 4)
        if track.parent and total.max() > 2 * track.states[:, RADIUS].mean():
            gains[track.parent][bifurcation_indices[track]] += total.max()
        elif track.parent:
            stop_indices[track] = 0
    kept: dict[Track, None] = {}
    for track in tracks:
        if stop_indices[track] > 3 and (
            not track.parent
            or (track.parent in kept and bifurcation_indices[track] < stop_indices[track.parent])
        ):
            if stop_indices[track] < len(track.states) - 3:
                track.states, track.ending = track.states[: stop_indices[track]], Ending.FADED
            kept[track] = None
    return list(kept)


def _compute_volume(states: Floats) -> float:
    return float(np.diff(arc_length(states[:, :3])) @ states[1:, RADIUS] ** 2)


def _is_upstream_continuation(root: Track, incoming_direction: Floats, outgoing_direction: Floats) -> bool:
    """Return whether a branch at the start of ``root`` continues it. At an ostium it must be collinear."""
    cosine = (
        incoming_direction
        @ outgoing_direction
        / (np.linalg.norm(incoming_direction) * np.linalg.norm(outgoing_direction))
    )
    return bool(cosine < (0.3 if root.beginning == Ending.FADED else -0.7))


def assign_main_branches(tracks: list[Track]) -> list[Track]:
    """Rearrange ``tracks`` so that the branch of larger volume continues the parent at each bifurcation.

    The filter follows the locally best branch, which may be a short side branch. The result lists parents
    first.
    """
    children: dict[Track | None, list[Track]] = {track: [] for track in (None, *tracks)}
    for track in tracks:
        children[track.parent].append(track)
    for track in reversed(tracks):  # a child is always found after its parent
        bifurcation_indices = {child: nearest_row(track.states, child.states[0]) for child in children[track]}
        for child in sorted(bifurcation_indices, key=lambda child: -bifurcation_indices[child]):
            bifurcation_index = bifurcation_indices[child]
            incoming_direction = track.states[max(bifurcation_index - 6, 0) : bifurcation_index + 1, 3:6].sum(
                axis=0
            )
            outgoing_direction = child.states[:8, 3:6].sum(axis=0)
            distal_states = track.states[bifurcation_index:]
            has_similar_radius = np.median(child.states[:20, RADIUS]) > 0.75 * np.median(
                distal_states[:20, RADIUS]
            )
            if (
                not track.parent
                and bifurcation_index < 3
                and has_similar_radius
                and _is_upstream_continuation(track, incoming_direction, outgoing_direction)
            ):
                # Upstream tracking of the root stopped early, and ``child`` is its continuation.
                track.states = np.vstack([reverse_track(child.states), distal_states[1:]])
                track.beginning = child.ending
                children[track] = [other for other in children[track] if other is not child] + children[child]
                break
            if (
                bifurcation_index < 2
                or incoming_direction @ outgoing_direction <= 0
                or _compute_volume(child.states) < 1.3 * _compute_volume(distal_states)
            ):
                continue
            distal_children = [
                other
                for other in children[track]
                if bifurcation_indices.get(other, np.inf) > bifurcation_index
            ]
            children[track] = [other for other in children[track] if other not in distal_children] + children[
                child
            ]
            children[child] = distal_children
            track.states = np.vstack([track.states[:bifurcation_index], child.states])
            child.states = distal_states
            track.ending, child.ending = child.ending, track.ending
            # A stub inside the parent's lumen.
            if arc_length(distal_states[:, :3])[-1] < 2.5 * distal_states[0, RADIUS]:
                children[track].remove(child)
                children[track] += distal_children
    ordered = list(children[None])
    for root in ordered:  # the upstream end is known only after rearrangement
        first, last = (np.median(states[:, RADIUS]) for states in (root.states[:20], root.states[-20:]))
        if root.beginning == Ending.FADED and last > 1.3 * first:
            root.states, root.beginning, root.ending = reverse_track(root.states), root.ending, root.beginning
    for track in ordered:
        for child in sorted(children[track], key=lambda child: nearest_row(track.states, child.states[0])):
            child.parent = track
            ordered.append(child)
    return ordered
