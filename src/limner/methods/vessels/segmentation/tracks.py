"""Convert the branches of a selected tree to tracks, on which the lumen is measured."""

import numpy as np

from limner.core.arrays import Floats, Ints
from limner.core.tree import Ending, arc_length
from limner.methods.vessels.lumen.statistics import LumenStatistics
from limner.methods.vessels.preprocessing import PreprocessedImage
from limner.methods.vessels.segmentation.branches import NodePath
from limner.methods.vessels.segmentation.graph import CandidateGraph
from limner.methods.vessels.segmentation.nodes import Nodes
from limner.methods.vessels.segmentation.selection import SelectedTree
from limner.methods.vessels.segmentation.tiles import TileCache
from limner.methods.vessels.segmentation.track_candidates import TrackCandidates
from limner.methods.vessels.track import Track
from limner.methods.vessels.tracking.particle_model import BRIDGED, POSITION_STD
from limner.methods.vessels.tube_response import (
    MIN_RADIUS,
    RADIUS,
    REFERENCE_INTENSITY,
    fit_tubes,
)
from limner.numerics.curves import interpolate_rows, smooth, tangents
from limner.numerics.sampling import sample

#: An edge that is longer than so many steps of the tracker bridges a gap.
MAX_UNBRIDGED_STEPS = 7


def build_tracks(
    image: PreprocessedImage,
    tiles: TileCache,
    graph: CandidateGraph,
    candidates: TrackCandidates,
    tree: SelectedTree,
    paths: list[NodePath],
    statistics: LumenStatistics,
) -> list[Track]:
    """Return a track for each of ``paths``, in the same order."""
    nodes, loop_nodes = graph.nodes, _find_loop_nodes(graph, tree)
    states = _compute_node_states(image, tiles, nodes, candidates, tree, statistics.calcium_threshold)
    tracks: list[Track] = []
    for node_indices, parent_index in paths:
        parent = tracks[parent_index] if parent_index >= 0 else None
        track = Track(_join_states(image, states[node_indices], parent is not None), Ending.FADED, statistics)
        first, last = int(node_indices[0]), int(node_indices[-1])
        track.parent = parent
        track.ending = candidates.endings.get(last) or (
            Ending.JOINED if last in loop_nodes else _classify_end(image, track, -1)
        )
        if parent is None:
            track.beginning = candidates.endings.get(first) or _classify_end(image, track, 0)
        own_nodes = node_indices[parent is not None :]
        track.confidence = float(
            np.mean(tree.path_confidence[own_nodes] * nodes.scores[own_nodes].clip(0, 0.8) / 0.8)
        )
        tracks.append(track)
    return tracks


def _compute_node_states(
    image: PreprocessedImage,
    tiles: TileCache,
    nodes: Nodes,
    candidates: TrackCandidates,
    tree: SelectedTree,
    calcium_threshold: float,
) -> Floats:
    """Return a tracker state for each node of ``tree``, in a table with a row for each of ``nodes``."""
    states = np.pad(candidates.states, ((0, len(nodes.radii) - len(candidates.states)), (0, 0)))
    detected = tree.order[~nodes.is_tracked[tree.order]]
    for node in detected:  # the local thresholds and reference intensity are those of the nearest track
        states[node] = states[tree.parents[node]]
    grid = tiles.input.grid
    radii = (nodes.radii[detected] * tiles.input.spacing).clip(MIN_RADIUS * image.mean_spacing)
    tubes = np.column_stack(
        [grid.to_world(nodes.positions[detected]), nodes.tangents[detected] @ grid.direction.T, radii]
    )
    tubes = fit_tubes(image, tubes, calcium_threshold, 1.35, np.inf)
    states[detected, :REFERENCE_INTENSITY], states[detected, BRIDGED] = tubes[:, :REFERENCE_INTENSITY], 0.0
    states[detected, POSITION_STD] = 0.15 * image.mean_spacing + 0.5 * radii * (1 - nodes.scores[detected])
    return states


def _join_states(image: PreprocessedImage, states: Floats, is_side_branch: bool) -> Floats:
    """Return ``states`` in one direction, with states interpolated along every longer step."""
    if is_side_branch:  # its first states lie in the parent, and may have the parent's radius
        states[:3, RADIUS] = states[:3, RADIUS].clip(None, 1.15 * np.median(states[1:9, RADIUS]))
    step_sizes = np.maximum(
        0.9 * image.mean_spacing, 0.45 * np.minimum(states[1:, RADIUS], states[:-1, RADIUS])
    )
    step_counts = np.rint(np.diff(arc_length(states[:, :3])) / step_sizes).astype(int)
    indices = np.r_[0, np.cumsum(step_counts.clip(1))]
    states = interpolate_rows(np.arange(indices[-1] + 1.0), indices * 1.0, states)
    is_gap = np.r_[False, np.repeat(step_counts > MAX_UNBRIDGED_STEPS, step_counts.clip(1))]
    is_gap[indices] = False
    states[:, BRIDGED] = is_gap | (states[:, BRIDGED] > 0.5)
    states[:, 3:6] = tangents(smooth(states[:, :3], 1.0))
    return states


def _find_loop_nodes(graph: CandidateGraph, tree: SelectedTree) -> set[int]:
    """Return the nodes with a likely connection to a part of the tree that is not their neighbour in it."""
    edges = graph.edges[np.isin(graph.edges, tree.order).all(axis=1) & (graph.connection_logits > 2)]
    ancestors: list[Ints] = [edges]
    for _ in range(4):
        ancestors.append(
            np.where(tree.parents[ancestors[-1]] >= 0, tree.parents[ancestors[-1]], ancestors[-1])
        )
    first, second = np.transpose(ancestors)
    return set(edges[~(first[:, :, None] == second[:, None]).any(axis=(1, 2))].ravel().tolist())


def _classify_end(image: PreprocessedImage, track: Track, end: int) -> Ending:
    """Return why ``track`` stops at state ``end``, which is 0 or -1, from what lies ahead of it."""
    states, statistics = track.states if end else track.states[::-1], track.statistics
    tip, direction = states[-1], states[-1, :3] - states[-min(len(states), 6), :3]
    distances = np.linspace(0.5, 2.5, 8) * (np.median(states[-10:, RADIUS]) + 1.5 * image.mean_spacing)
    ahead = tip[:3] + distances[:, None] * direction / (np.linalg.norm(direction) + 1e-9)
    if not image.lattice.grid(image.volume.shape).contains(ahead[:4]).all():
        return Ending.BORDER
    intensities = sample(image.volume, image.lattice, ahead)
    if np.median(intensities) > statistics.bone_threshold:
        return Ending.BONE
    is_lumen = intensities > tip[REFERENCE_INTENSITY] - 0.25 * statistics.contrast
    return Ending.WIDER if is_lumen.all() and not image.planar else Ending.FADED
