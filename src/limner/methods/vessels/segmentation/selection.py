"""Global choice of the clicked tree in the candidate graph."""

from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array
from scipy.sparse.csgraph import breadth_first_order, minimum_spanning_tree
from scipy.special import expit

from limner.core.arrays import Floats, Ints
from limner.core.jit import kernel
from limner.methods.vessels.segmentation.graph import CandidateGraph
from limner.methods.vessels.segmentation.nodes import MIN_SEPARATION, RELATIVE_SEPARATION, Nodes
from limner.methods.vessels.segmentation.parameters import SelectionParameters
from limner.methods.vessels.segmentation.path_evidence import SpanningTree, compute_path_evidence


class SelectedTree(NamedTuple):
    """The clicked tree. Arrays have one entry for each node of the graph, except ``order``."""

    #: The selected nodes from the click outward, parents first.
    order: Ints
    #: The next node toward the click, or a negative number.
    parents: Ints
    #: The least connection probability on the way to the click.
    path_confidence: Floats
    #: The most upstream end of the tree.
    root: int


def select_tree(graph: CandidateGraph, seed_node: int, parameters: SelectionParameters) -> SelectedTree:
    """Return the subtree of maximum gain that holds ``seed_node``, in the most probable spanning forest.

    Nodes that evidently belong to other structures compete with the click: each takes the nodes that are
    more strongly connected to it.
    """
    nodes = graph.nodes
    spanning_tree = _build_spanning_tree(graph, seed_node, np.empty(0, np.int64))
    is_foreign = compute_path_evidence(nodes, spanning_tree, parameters).is_foreign
    competitors = np.flatnonzero(is_foreign & (nodes.scores > parameters.min_competitor_score))
    spanning_tree = _build_spanning_tree(graph, seed_node, competitors)
    order, parents, lengths, connection_logits, _ = spanning_tree
    children = order[1:]
    path_costs, is_foreign, upstream_evidence = compute_path_evidence(nodes, spanning_tree, parameters)
    gains = _compute_node_gains(nodes, lengths, connection_logits, parameters)
    gains[is_foreign | (path_costs > parameters.max_path_cost)] = -np.inf
    best_children = np.full(len(parents), -1)
    _accumulate_gains(order, parents, gains, parameters.branch_cost, best_children)
    # The vessel continues in both directions from the click.
    is_side_branch = (best_children[parents[children]] != children) & (parents[children] != seed_node)
    gains[children] -= parameters.branch_cost * is_side_branch
    gains[seed_node] = np.inf
    confidence = expit(connection_logits)
    for values in (gains, confidence):
        _propagate_minimum(order, parents, values)
    selected = order[gains[order] > 0]

    degrees = np.bincount(np.r_[selected[1:], parents[selected[1:]]], minlength=len(parents))
    ends = selected[degrees[selected] <= 1]
    root = int(ends[upstream_evidence[ends].argmax()])
    return SelectedTree(selected, parents, confidence, root)


def _build_spanning_tree(graph: CandidateGraph, seed_node: int, competitors: Ints) -> SpanningTree:
    """Return the most probable tree at ``seed_node``, cut at the weakest edge toward each competitor."""
    node_count = len(graph.nodes.radii)
    # Edges of least cost join all sources to one extra node, so no other path between them can remain.
    sources = np.r_[seed_node, competitors]
    costs = np.r_[np.full(len(sources), 0.5), 1 + np.exp(-graph.connection_logits / 4)]
    pairs = np.vstack([np.column_stack([sources, np.full(len(sources), node_count)]), graph.edges])
    forest = minimum_spanning_tree(csr_array((costs, tuple(pairs.T)), shape=(node_count + 1,) * 2))
    order, parents = (
        array.astype(np.int64) for array in breadth_first_order(forest[:-1, :-1], seed_node, directed=False)
    )
    children = order[1:]
    keys = [node_count, 1] @ np.sort([children, parents[children]], axis=0)
    edges = np.searchsorted(graph.edges @ [node_count, 1], keys)
    lengths, connection_logits, upstream_logits = np.zeros((3, node_count))
    lengths[children] = graph.compute_edge_lengths()[edges]
    connection_logits[children], connection_logits[seed_node] = graph.connection_logits[edges], np.inf
    upstream_logits[children] = np.sign(children - parents[children]) * graph.direction_logits[edges]
    return SpanningTree(order, parents, lengths, connection_logits, upstream_logits)


def _compute_node_gains(
    nodes: Nodes, lengths: Floats, connection_logits: Floats, parameters: SelectionParameters
) -> Floats:
    evidence = nodes.scores - parameters.score_threshold
    visibility = nodes.contrasts * np.sqrt(nodes.radii / 2) / parameters.min_contrast
    evidence -= parameters.faintness_weight * (1 - visibility).clip(0, 1)
    track_evidence = nodes.scores - parameters.track_score_threshold
    track_evidence += parameters.response_weight * np.log(nodes.tube_responses.clip(0.5, 4))
    track_evidence += parameters.repetition_weight * (nodes.track_counts > 1)
    evidence = np.where(nodes.is_tracked, track_evidence, evidence)
    # An edge across a gap counts only for the usual distance between nodes.
    max_lengths = 1.3 * (MIN_SEPARATION + RELATIVE_SEPARATION * nodes.radii)
    edge_losses = parameters.edge_weight * (parameters.free_logit - connection_logits).clip(0)
    return np.asarray(np.minimum(lengths, max_lengths) * evidence - edge_losses)


@kernel
def _accumulate_gains(
    order: Ints, parents: Ints, gains: Floats, branch_cost: float, best_children: Ints
) -> None:
    """Add to each node's gain that of its best child, and those of the others less ``branch_cost``."""
    for index in range(len(order) - 1, 0, -1):
        child, parent = order[index], parents[order[index]]
        best_gain = gains[best_children[parent]] if best_children[parent] >= 0 else 0.0
        gains[parent] += max(gains[child] - best_gain, 0.0) + max(
            min(gains[child], best_gain) - branch_cost, 0.0
        )
        if gains[child] > best_gain:
            best_children[parent] = child


@kernel
def _propagate_minimum(order: Ints, parents: Ints, values: Floats) -> None:
    """Give each node the least of ``values`` on its way to the first node."""
    for node in order[1:]:
        values[node] = min(values[node], values[parents[node]])
