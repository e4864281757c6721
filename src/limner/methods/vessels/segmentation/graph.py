"""The candidate graph: edges between nearby nodes, scored by the learned edge classifier."""

import math
from typing import NamedTuple

import numpy as np
from scipy.spatial import KDTree

from limner.core.arrays import Bools, Floats, Ints
from limner.core.jit import kernel
from limner.methods.vessels.segmentation.nodes import Nodes
from limner.methods.vessels.segmentation.tiles import TileCache
from limner.models.pretrained.runner import run_network
from limner.numerics.sampling import interpolate
from limner.numerics.vectors import along, dot, load, squared_distance

NEIGHBOR_COUNT = 24
#: An edge in any direction is at most so many voxels, plus so many radii of its wider node, long.
MAX_EDGE_LENGTH, RELATIVE_EDGE_LENGTH = 7.0, 1.8
#: An edge along both nodes' tangents, to this cosine, may span a gap of so many voxels more.
MIN_GAP_COSINE, MAX_GAP_LENGTH = 0.75, 20.0
#: An edge is redundant if the path through a third node is under this many times as long.
MAX_DETOUR = 1.12
#: Statistics along an edge: the minimum, mean and maximum of each of four maps.
_PROFILE_COLUMNS = 12


class CandidateGraph(NamedTuple):
    nodes: Nodes
    #: Rows of two node indices.
    edges: Ints
    #: The logit that one lumen continues along the edge.
    connection_logits: Floats
    #: The logit that the edge's second node is upstream of its first.
    direction_logits: Floats

    def compute_edge_lengths(self) -> Floats:
        first, second = self.nodes.positions[self.edges.T]
        return np.asarray(np.linalg.norm(second - first, axis=1))


def build_graph(tiles: TileCache) -> CandidateGraph:
    nodes = tiles.get_nodes()
    edges = find_candidate_edges(nodes)
    features = compute_edge_features(tiles, nodes, edges)
    connection_logits, direction_logits = run_network("vessel_edges", features=features).astype(float).T
    return CandidateGraph(nodes, edges, connection_logits, direction_logits)


def find_candidate_edges(nodes: Nodes) -> Ints:
    """Return each candidate edge once, as a row of two node indices."""
    node_count = len(nodes.radii)
    if node_count < 2:
        return np.empty((0, 2), np.int64)
    neighbors = KDTree(nodes.positions).query(nodes.positions, min(NEIGHBOR_COUNT, node_count))[1]
    is_edge = np.zeros(neighbors.shape, bool)
    _mark_edges(nodes.positions, nodes.radii, nodes.tangents, neighbors, is_edge)
    first, second = np.nonzero(is_edge)[0], neighbors[is_edge]
    keys = np.unique(np.minimum(first, second) * node_count + np.maximum(first, second))
    return np.column_stack(np.divmod(keys, node_count))


@kernel
def _mark_edges(positions: Floats, radii: Floats, tangents: Floats, neighbors: Ints, is_edge: Bools) -> None:
    """``neighbors`` lists each node's nearest nodes in order of distance, starting with itself."""
    for node in range(len(neighbors)):
        start = load(positions[node], 0)
        for rank in range(1, neighbors.shape[1]):
            other = neighbors[node, rank]
            end = load(positions[other], 0)
            offset = along(end, start, -1.0)
            length = math.sqrt(dot(offset, offset))
            max_length = MAX_EDGE_LENGTH + RELATIVE_EDGE_LENGTH * max(radii[node], radii[other])
            projections = (
                abs(dot(offset, load(tangents[node], 0))),
                abs(dot(offset, load(tangents[other], 0))),
            )
            if min(projections) > MIN_GAP_COSINE * length:
                max_length += MAX_GAP_LENGTH
            is_edge[node, rank] = 0 < length < max_length
            for nearer_rank in range(1, rank if is_edge[node, rank] else 0):
                via = load(positions[neighbors[node, nearer_rank]], 0)
                legs = math.sqrt(squared_distance(start, via)), math.sqrt(squared_distance(via, end))
                if legs[0] + legs[1] < MAX_DETOUR * length and max(legs) < 0.8 * length:
                    is_edge[node, rank] = False
                    break


def compute_edge_features(tiles: TileCache, nodes: Nodes, edges: Ints) -> Floats:
    """Return the edge classifier's input, as [edge, direction, feature]; direction 1 swaps the nodes."""
    first, second = nodes.select_rows(edges[:, 0]), nodes.select_rows(edges[:, 1])
    profiles = np.empty((len(edges), _PROFILE_COLUMNS))
    maps = tiles.lumen, tiles.centerline, tiles.contact, tiles.intensity
    _measure_profiles(maps, first.positions, second.positions, profiles)
    profiles[:, -3:] = _compress_intensities(profiles[:, -3:])
    offsets = second.positions - first.positions
    lengths = np.linalg.norm(offsets, axis=1)
    directions = offsets / lengths[:, None]
    shared = np.column_stack(
        [
            profiles,
            np.log(lengths),
            np.abs(np.sum(first.tangents * second.tangents, axis=1)),
            np.full(len(edges), tiles.input.planar),
        ]
    )
    ends = _describe_end(first, directions), _describe_end(second, -directions)
    return np.stack([np.hstack([shared, *ends]), np.hstack([shared, *ends[::-1]])], axis=1, dtype=np.float32)


def _compress_intensities(intensities: Floats) -> Floats:
    """The lumen may be far brighter elsewhere than at the click, so that must not count against an edge."""
    return np.arcsinh(2 * np.minimum(intensities, 0))


def _describe_end(nodes: Nodes, directions: Floats) -> Floats:
    return np.column_stack(
        [
            np.log(nodes.radii),
            nodes.scores,
            nodes.linearity,
            np.abs(np.sum(nodes.tangents * directions, axis=1)),
            np.arcsinh(nodes.lumen_logits),
            np.arcsinh(nodes.reference_logits),
            np.arcsinh(np.sum(nodes.upstream * directions, axis=1)),
            np.arcsinh(np.linalg.norm(nodes.upstream, axis=1)),
            _compress_intensities(nodes.intensities),
        ]
    )


@kernel
def _measure_profiles(maps: tuple[Floats, ...], starts: Floats, ends: Floats, profiles: Floats) -> None:
    for edge in range(len(starts)):
        start = load(starts[edge], 0)
        offset = along(load(ends[edge], 0), start, -1.0)
        interval_count = max(math.ceil(math.sqrt(dot(offset, offset))), 2)
        for channel in range(len(maps)):
            minimum, total, maximum = math.inf, 0.0, -math.inf
            for step in range(interval_count + 1):
                value = interpolate(maps[channel], along(start, offset, step / interval_count))
                minimum, total, maximum = min(minimum, value), total + value, max(maximum, value)
            profiles[edge, 3 * channel] = minimum
            profiles[edge, 3 * channel + 1] = total / (interval_count + 1)
            profiles[edge, 3 * channel + 2] = maximum
