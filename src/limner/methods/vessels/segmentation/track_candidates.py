"""The particle filter's tracks as nodes and edges of the candidate graph."""

import itertools
from typing import NamedTuple

import numpy as np
from scipy.spatial import KDTree

from limner.core.arrays import Bools, Floats, Ints
from limner.core.tree import Ending, nearest_row
from limner.methods.vessels.segmentation.graph import CandidateGraph
from limner.methods.vessels.segmentation.nodes import Nodes, concatenate_nodes
from limner.methods.vessels.segmentation.tiles import TileCache
from limner.methods.vessels.track import Track
from limner.methods.vessels.tube_response import RADIUS, RESPONSE_THRESHOLD, TUBE_RESPONSE
from limner.numerics.sampling import Lattice, sample

#: An edge along a track has at least this connection logit, which is above any of the edge classifier's.
MIN_TRACK_LOGIT = 20.0
#: The logit that a track runs downstream.
TRACK_DIRECTION_LOGIT = 3.0
#: A candidate is part of a tracked vessel within so many voxels of its wall.
MERGE_MARGIN = 0.7
#: A candidate is compared with so many of the nearest states.
MERGE_NEIGHBOR_COUNT = 12


class TrackCandidates(NamedTuple):
    """The states of all tracks in one table. They are the first nodes of the merged graph."""

    states: Floats
    #: Rows of a state's index and that of the next state downstream.
    edges: Ints
    #: The termination reason at each state where a track ends, or a root begins.
    endings: dict[int, Ending]
    #: For each state, whether another run of the filter found it too.
    is_repeated: Bools


def collect_track_candidates(tracks: list[Track]) -> TrackCandidates:
    """Number the states of ``tracks``, which lists parents first."""
    first_indices: dict[Track | None, int] = {}
    edges: list[tuple[int, int]] = []
    endings, count = {}, 0
    for track in tracks:
        first_indices[track] = count
        indices = list(range(count, count := count + len(track.states)))
        if track.parent is not None and track.parent in first_indices:
            indices.insert(0, first_indices[track.parent] + nearest_row(track.parent.states, track.states[0]))
        else:
            endings[indices[0]] = track.beginning
        endings[indices[-1]] = track.ending
        edges += itertools.pairwise(indices)
    states = np.vstack([track.states for track in tracks])
    return TrackCandidates(states, np.array(edges, np.int64), endings, np.zeros(count, bool))


def unite_track_candidates(
    first: TrackCandidates, second: TrackCandidates, spacing: float
) -> TrackCandidates:
    """Add to ``first`` the states of ``second`` that lie outside its lumen. ``spacing`` is in mm."""
    first_tubes, second_tubes = (part.states[:, [0, 1, 2, RADIUS]] / spacing for part in (first, second))
    is_new, new_indices = _match_tubes(first_tubes, second_tubes)
    edges = new_indices[second.edges[is_new[second.edges].any(axis=1)]]
    endings = {int(new_indices[index]): ending for index, ending in second.endings.items() if is_new[index]}
    is_repeated = first.is_repeated | ~_match_tubes(second_tubes, first_tubes)[0]
    return TrackCandidates(
        np.vstack([first.states, second.states[is_new]]),
        np.vstack([first.edges, edges]),
        first.endings | endings,
        np.r_[is_repeated, second.is_repeated[is_new]],
    )


def _match_tubes(known: Floats, others: Floats) -> tuple[Bools, Ints]:
    """Return which ``others`` lie outside all ``known`` tubes, and their indices once those are appended.

    Any other gets the index of the known tube that holds it. Rows are a centre and a radius, in voxels.
    """
    ranks = list(range(1, min(MERGE_NEIGHBOR_COUNT, len(known)) + 1))
    distances, neighbors = KDTree(known[:, :3]).query(others[:, :3], ranks)
    wall_distances = distances - np.maximum(known[neighbors, 3], 0.7 * others[:, 3:])
    is_new = wall_distances.min(axis=1) > MERGE_MARGIN
    matches = neighbors[np.arange(len(others)), wall_distances.argmin(axis=1)]
    return is_new, np.where(is_new, len(known) + np.cumsum(is_new) - 1, matches)


def merge_track_candidates(
    graph: CandidateGraph, candidates: TrackCandidates, tiles: TileCache
) -> CandidateGraph:
    """Return the union of both. A node of ``graph`` in a tracked lumen passes its edges to that track."""
    tracked = _convert_states_to_nodes(candidates, tiles)
    is_new, new_indices = _match_tubes(
        *(np.column_stack([part.positions, part.radii]) for part in (tracked, graph.nodes))
    )
    nodes = concatenate_nodes([tracked, graph.nodes.select_rows(is_new)])
    # A track is most likely to have changed vessels where it is thinnest and least clear.
    strengths = tracked.radii * (0.3 + tracked.scores) * (1 + candidates.is_repeated)
    track_logits = MIN_TRACK_LOGIT + np.log1p(strengths[candidates.edges].min(axis=1))
    edges = np.vstack([candidates.edges, new_indices[graph.edges]])
    connection_logits = np.r_[track_logits, graph.connection_logits]
    direction_logits = np.r_[np.full(len(track_logits), -TRACK_DIRECTION_LOGIT), graph.direction_logits]
    direction_logits *= np.sign(edges[:, 1] - edges[:, 0])
    edges.sort(axis=1)
    # Of parallel edges, the most probable remains.
    rows = np.argsort(-connection_logits, kind="stable")
    rows = rows[np.unique(edges[rows] @ [len(nodes.radii), 1], return_index=True)[1]]
    rows = rows[edges[rows, 0] != edges[rows, 1]]
    return CandidateGraph(nodes, edges[rows], connection_logits[rows], direction_logits[rows])


def sample_centerline_scores(tiles: TileCache, states: Floats) -> Floats:
    """Return the detector's maximum score in the core of each tube, whose axis need not be on the ridge."""
    offsets = 0.4 * states[:, RADIUS, None, None] * np.vstack([np.zeros(3), np.eye(3), -np.eye(3)])
    scores = sample(tiles.centerline, Lattice.of(tiles.input.grid), states[:, None, :3] + offsets)
    return np.asarray(scores.max(axis=1))


def _convert_states_to_nodes(candidates: TrackCandidates, tiles: TileCache) -> Nodes:
    grid, states, count = tiles.input.grid, candidates.states, len(candidates.states)
    return Nodes(
        positions=grid.to_index(states[:, :3]),
        radii=states[:, RADIUS] / tiles.input.spacing,
        tangents=states[:, 3:6] @ grid.direction,
        linearity=np.ones(count),
        scores=sample_centerline_scores(tiles, states),
        lumen_logits=np.zeros(count),
        reference_logits=np.zeros(count),
        upstream=np.zeros((count, 3)),
        intensities=sample(tiles.intensity, Lattice.of(grid), states[:, :3]),
        contrasts=np.ones(count),
        tube_responses=states[:, TUBE_RESPONSE] / states[:, RESPONSE_THRESHOLD],
        track_counts=1 + candidates.is_repeated,
    )
