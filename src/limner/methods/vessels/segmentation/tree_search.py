"""Alternate between selecting the clicked tree and evaluating the tiles that it reaches."""

import numpy as np

from limner.core.arrays import Floats
from limner.core.progress import announce
from limner.methods.vessels.segmentation.graph import CandidateGraph, build_graph
from limner.methods.vessels.segmentation.nodes import Nodes
from limner.methods.vessels.segmentation.parameters import SelectionParameters
from limner.methods.vessels.segmentation.seed_probe import find_seed_node
from limner.methods.vessels.segmentation.selection import SelectedTree, select_tree
from limner.methods.vessels.segmentation.tiles import TileCache
from limner.methods.vessels.segmentation.track_candidates import TrackCandidates, merge_track_candidates
from limner.methods.vessels.tube_response import RADIUS

#: Tiles are evaluated up to this many voxels beyond the tree's tips.
TIP_MARGIN = 5.0
#: For a volume and for a single slice: the limit on the tiles of one tree. Beyond them, only what both
#: runs of the particle filter found is kept.
MAX_TILE_COUNTS = 72, 2000


def search_tree(
    tiles: TileCache, candidates: TrackCandidates, seed_point: Floats, parameters: SelectionParameters
) -> tuple[CandidateGraph, SelectedTree]:
    """Return the graph of ``candidates`` and detected vessels, and the tree at ``seed_point`` in it."""
    grid, states = tiles.input.grid, candidates.states
    position, max_tile_count = (
        grid.to_index(seed_point),
        tiles.tile_count + MAX_TILE_COUNTS[tiles.input.planar],
    )
    margins = (states[:, RADIUS] / tiles.input.spacing - 2).clip(0, 3) * 4  # for aneurysms on wider vessels
    missing = tiles.find_missing_tiles(grid.to_index(states[:, :3]), margins)
    while True:
        announce("Detecting vessels", tiles.tile_count)
        tiles.evaluate_tiles(tiles.sort_by_distance(missing, position)[: max_tile_count - tiles.tile_count])
        graph = merge_track_candidates(build_graph(tiles), candidates, tiles)
        seed_node = find_seed_node(graph.nodes, position)
        # A side branch may be short only because it leaves the tiles evaluated so far.
        tree = select_tree(graph, seed_node, parameters._replace(branch_cost=0.0))
        missing = tiles.find_missing_tiles(*_get_search_region(graph.nodes, tree))
        if not missing or tiles.tile_count == max_tile_count:
            return graph, select_tree(graph, seed_node, parameters)


def _get_search_region(nodes: Nodes, tree: SelectedTree) -> tuple[Floats, Floats]:
    """Return the centres and half widths of boxes around the detected nodes of ``tree``."""
    detected = tree.order[~nodes.is_tracked[tree.order]]
    is_tip = ~np.isin(detected, tree.parents[tree.order])
    return nodes.positions[detected], nodes.radii[detected] + TIP_MARGIN * is_tip
