"""Evidence, along the path from the click to each node, that the path has left the clicked tree."""

import math
from typing import NamedTuple

import numpy as np

from limner.core.arrays import Bools, Floats, Ints
from limner.core.jit import kernel
from limner.methods.vessels.segmentation.nodes import Nodes
from limner.methods.vessels.segmentation.parameters import SelectionParameters

#: The weight of each new node in the running means of the intensity deficit and of the radius.
SMOOTHING_WEIGHT = 0.3
#: The evidence of being upstream, in direction logits, for each unit of the logarithm of the radius.
RADIUS_EVIDENCE_WEIGHT = 11.0
#: In voxels: the blur that is assumed to dim a thin vessel, and under which its radius is unreliable.
BLUR_SIGMA = 1.4
#: A path has narrowed once the logarithm of its radius is this much under its maximum.
MIN_NARROWING = 0.25
#: Columns of each node's state. ``_UPSTREAM`` sums the direction logits.
_COST, _DEFICIT, _UPSTREAM = range(3)
#: Columns that hold logarithms of radii: the running mean; its value at the last tracked node; its slowly
#: falling upper envelope; its maximum; and the envelope's minimum since the path narrowed.
_RADIUS, _TRACKED_RADIUS, _ENVELOPE, _WIDEST, _WAIST, _COLUMN_COUNT = range(3, 9)


class SpanningTree(NamedTuple):
    """Arrays have one entry for each node, except ``order``. They describe the edge to the node's parent."""

    #: The nodes that are connected to the click, from it outward.
    order: Ints
    #: Negative for the click's node, and for those not in ``order``.
    parents: Ints
    lengths: Floats
    connection_logits: Floats
    upstream_logits: Floats


class PathEvidence(NamedTuple):
    #: The accumulated cost of weak edges.
    costs: Floats
    #: Whether the node's width or intensity shows that it belongs to another structure.
    is_foreign: Bools
    #: Greater for nodes that are further upstream.
    upstream: Floats


def compute_path_evidence(nodes: Nodes, tree: SpanningTree, parameters: SelectionParameters) -> PathEvidence:
    states = np.zeros((len(tree.parents), _COLUMN_COUNT))
    states[:, _COST] = (parameters.certain_logit - tree.connection_logits).clip(0, parameters.max_edge_cost)
    states[:, _DEFICIT] = -nodes.intensities - np.exp(-0.5 * (nodes.radii / BLUR_SIGMA) ** 2)
    # Neighbouring edges share their evidence, so it counts once for each vessel width.
    states[:, _UPSTREAM] = tree.upstream_logits * np.minimum(tree.lengths / (2 * nodes.radii + 2), 1)
    states[:, _RADIUS] = np.log(nodes.radii.clip(BLUR_SIGMA))
    _accumulate_states(
        tree.order, tree.parents, nodes.is_tracked, parameters.path_cost_decay, parameters.max_taper, states
    )
    log_radii = states[:, _RADIUS]
    is_foreign = ~nodes.is_tracked & (
        (states[:, _DEFICIT] > parameters.max_intensity_deficit)
        | (log_radii - states[:, _TRACKED_RADIUS] > parameters.max_detected_widening)
        | (np.minimum(np.exp(log_radii), nodes.radii) > parameters.max_detected_radius)
    )
    is_foreign |= (nodes.track_counts < 2) & (log_radii - states[:, _WAIST] > parameters.max_widening)
    upstream = states[:, _UPSTREAM] + RADIUS_EVIDENCE_WEIGHT * log_radii
    return PathEvidence(states[:, _COST], is_foreign & (tree.parents >= 0), upstream)


@kernel
def _accumulate_states(
    order: Ints, parents: Ints, is_tracked: Bools, decay: float, max_taper: float, states: Floats
) -> None:
    first = states[order[0]]
    first[_TRACKED_RADIUS] = first[_ENVELOPE] = first[_WIDEST] = first[_RADIUS]
    first[_COST], first[_DEFICIT], first[_UPSTREAM], first[_WAIST] = 0.0, 0.0, 0.0, math.inf
    for node in order[1:]:
        state, previous = states[node], states[parents[node]]
        state[_COST] = max(state[_COST] + previous[_COST] - decay, 0.0)
        for column in (_RADIUS, _DEFICIT):
            state[column] = previous[column] + SMOOTHING_WEIGHT * (state[column] - previous[column])
        state[_TRACKED_RADIUS] = state[_RADIUS] if is_tracked[node] else previous[_TRACKED_RADIUS]
        state[_ENVELOPE] = max(state[_RADIUS], previous[_ENVELOPE] - max_taper)
        state[_WIDEST] = max(state[_RADIUS], previous[_WIDEST])
        has_narrowed = state[_ENVELOPE] < state[_WIDEST] - MIN_NARROWING
        state[_WAIST] = min(previous[_WAIST], state[_ENVELOPE] if has_narrowed else math.inf)
        if is_tracked[node] and state[_UPSTREAM] > 0:  # a vessel widens upstream, even after a stenosis
            state[_WAIST] = math.inf
        state[_UPSTREAM] += previous[_UPSTREAM]
