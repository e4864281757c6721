"""Split a selected tree of nodes into branches."""

from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array
from scipy.sparse.csgraph import breadth_first_order

from limner.core.arrays import Ints
from limner.methods.vessels.segmentation.nodes import Nodes

#: A side branch must extend so many voxels, plus so many of its own radii, beyond its parent's wall.
MIN_BRANCH_LENGTH, RELATIVE_BRANCH_LENGTH = 4.0, 1.0


class NodePath(NamedTuple):
    #: From upstream to downstream. A side branch starts with a node of its parent.
    node_indices: Ints
    #: The index of the parent's path, or -1.
    parent_index: int


def split_into_branches(nodes: Nodes, edges: Ints, root: int) -> list[NodePath]:
    """Return the paths of the tree of ``edges`` that holds ``root``, parents first.

    At a bifurcation the subtree of the larger volume continues the parent. Spurs that stay within
    the parent's lumen are left out.
    """
    node_count = len(nodes.radii)
    adjacency = csr_array((np.ones(len(edges)), tuple(edges.T)), shape=(node_count, node_count))
    order, parents = breadth_first_order(adjacency, root, directed=False)
    lengths = np.linalg.norm(nodes.positions - nodes.positions[parents.clip(0)], axis=1)
    volumes = (lengths * nodes.radii**2).tolist()
    path_volumes = [0.0] * node_count
    children: dict[int, list[int]] = {node: [] for node in order.tolist()}
    for node in order[:0:-1].tolist():
        parent = int(parents[node])
        path_volumes[parent] = max(path_volumes[parent], path_volumes[node] + volumes[node])
        children[parent].append(node)

    paths: list[NodePath] = []
    pending = [([root], -1)]
    for path, parent_index in pending:
        side_branches = []
        while siblings := sorted(children[path[-1]], key=lambda node: path_volumes[node] + volumes[node]):
            side_branches += [[path[-1], node] for node in siblings[:-1]]
            path.append(siblings[-1])
        if parent_index < 0 or _leaves_parent(nodes, np.array(path), paths[parent_index].node_indices):
            paths.append(NodePath(np.array(path), parent_index))
            parent_index = len(paths) - 1
        pending += [(start, parent_index) for start in side_branches]
    return paths


def _leaves_parent(nodes: Nodes, path: Ints, parent_path: Ints) -> bool:
    offsets = nodes.positions[path, None] - nodes.positions[parent_path]
    wall_distances = (np.linalg.norm(offsets, axis=2) - nodes.radii[parent_path]).min(axis=1)
    lengths = np.linalg.norm(np.diff(nodes.positions[path], axis=0), axis=1)
    outside_length = np.minimum(lengths, (wall_distances[1:] - 0.5).clip(0)).sum()
    return bool(
        outside_length > MIN_BRANCH_LENGTH + RELATIVE_BRANCH_LENGTH * np.median(nodes.radii[path[1:]])
    )
