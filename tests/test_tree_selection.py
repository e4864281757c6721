"""The global choice of a tree, on candidate graphs that are written out by hand."""

import numpy as np
import pytest

from limner.methods.vessels.segmentation.branches import split_into_branches
from limner.methods.vessels.segmentation.graph import CandidateGraph
from limner.methods.vessels.segmentation.nodes import Nodes
from limner.methods.vessels.segmentation.selection import SelectionParameters, select_tree


class GraphBuilder:
    """Adds chains of nodes 3 voxels apart, each from upstream to downstream."""

    def __init__(self):
        self.rows, self.edges = [], []

    def add_chain(self, start, direction, count, radius=2.0, score=0.9, intensity=0.0, track_count=0):
        first = len(self.rows)
        for index, node_radius in enumerate(np.broadcast_to(radius, count)):
            position = np.array(start) + 3.0 * index * np.array(direction)
            self.rows.append([*position, node_radius, score, intensity, track_count])
        for node in range(first + 1, first + count):
            self.add_edge(node - 1, node, 22.0 if track_count else 4.0, 3.0)
        return list(range(first, first + count))

    def add_edge(self, upstream, downstream, logit, flow=0.0):
        self.edges.append((*sorted((upstream, downstream)), logit, flow if downstream < upstream else -flow))

    def build_graph(self):
        rows, edges = np.array(self.rows), np.array(sorted(self.edges))
        fields = dict.fromkeys(Nodes._fields, np.ones(len(rows))) | {
            "positions": rows[:, :3],
            "radii": rows[:, 3],
            "scores": rows[:, 4],
            "intensities": rows[:, 5],
            "track_counts": rows[:, 6],
        }
        return CandidateGraph(Nodes(**fields), edges[:, :2].astype(np.int64), edges[:, 2], edges[:, 3])

    def select_tree(self, seed_node):
        return select_tree(self.build_graph(), seed_node, SelectionParameters())


@pytest.fixture
def builder():
    return GraphBuilder()


@pytest.mark.parametrize(
    ("last_radius", "track_count", "is_kept"), [(1.0, 1, True), (5.0, 1, False), (5.0, 2, True)]
)
def test_a_twig_that_widens_again_is_cut_unless_both_runs_found_it(
    builder, last_radius, track_count, is_kept
):
    trunk = builder.add_chain((0, 0, 0), (1, 0, 0), 60, np.geomspace(5, 1, 60), track_count=2)
    radii = np.geomspace(1, last_radius, 40)
    beyond = builder.add_chain((180, 0, 0), (1, 0, 0), 40, radii, track_count=track_count)
    builder.add_edge(trunk[-1], beyond[0], 21.0)
    tree = builder.select_tree(trunk[10])
    assert sorted(tree.order) == trunk + beyond * is_kept
    assert tree.root == trunk[0]


def test_a_gradually_wider_trunk_and_a_stenosis_are_followed(builder):
    radii = np.geomspace(14, 2, 80)
    radii[40:43] *= 0.25
    trunk = builder.add_chain((0, 0, 0), (1, 0, 0), 80, radii, track_count=1)
    for seed_node in (trunk[5], trunk[75]):
        tree = builder.select_tree(seed_node)
        assert (sorted(tree.order), tree.root) == (trunk, trunk[0])


@pytest.mark.parametrize(("artery_logit", "vein_logit"), [(3.0, 2.0), (2.0, 3.0)])
def test_a_twig_between_two_trees_goes_to_the_one_with_the_stronger_link(builder, artery_logit, vein_logit):
    artery = builder.add_chain((0, 0, 0), (1, 0, 0), 20, track_count=2)
    twig = builder.add_chain((30, 3, 0), (0, 1, 0), 20, radius=1.5)
    vein = builder.add_chain((0, 64, 0), (1, 0, 0), 20, radius=6.0)
    builder.add_edge(artery[10], twig[0], artery_logit)
    builder.add_edge(twig[-1], vein[10], vein_logit)
    assert sorted(builder.select_tree(artery[3]).order) == artery + twig * (artery_logit > vein_logit)


@pytest.mark.parametrize(("interval", "is_kept"), [(12, True), (1, False)])
def test_weak_edges_end_a_path_only_if_they_are_close_together(builder, interval, is_kept):
    chains = [builder.add_chain((0, 0, 0), (1, 0, 0), 12)]
    for count in (*[interval] * 7, 60):
        chains.append(builder.add_chain((3 * len(builder.rows), 0, 0), (1, 0, 0), count))
        builder.add_edge(chains[-2][-1], chains[-1][0], -1.0)
    tree = builder.select_tree(3)
    assert (chains[-1][-1] in tree.order) == is_kept
    assert tree.path_confidence[[5, chains[1][0]]] == pytest.approx(1 / (1 + np.exp([-4, 1])))


@pytest.mark.parametrize(("count", "is_kept"), [(1, False), (20, True)])
def test_a_gap_is_bridged_only_for_enough_vessel_beyond_it(builder, count, is_kept):
    trunk = builder.add_chain((0, 0, 0), (1, 0, 0), 10)
    beyond = builder.add_chain((40, 0, 0), (1, 0, 0), count)
    builder.add_edge(trunk[-1], beyond[0], -2.0)
    assert sorted(builder.select_tree(trunk[3]).order) == trunk + beyond * is_kept


@pytest.mark.parametrize(
    ("options", "is_kept"),
    [
        ({}, True),
        ({"score": 0.15}, False),
        ({"intensity": -0.9}, False),
        ({"score": 0.05, "track_count": 1}, False),
        ({"score": 0.05, "track_count": 2}, True),
    ],
)
def test_a_branch_needs_evidence_and_the_trees_intensity(builder, options, is_kept):
    trunk = builder.add_chain((0, 0, 0), (1, 0, 0), 20, track_count=2)
    branch = builder.add_chain((30, 3, 0), (0, 1, 0), 20, **options)
    builder.add_edge(trunk[10], branch[0], 1.0, 3.0)
    assert sorted(builder.select_tree(trunk[3]).order) == trunk + branch * is_kept


def test_the_larger_subtree_continues_the_parent_and_spurs_are_dropped(builder):
    trunk = builder.add_chain((0, 0, 0), (1, 0, 0), 20, radius=4.0)
    wide = builder.add_chain((30, 3, 0), (0, 1, 0), 20, radius=4.0)
    spur = builder.add_chain((12, 2, 0), (0, 1, 0), 2)
    builder.add_edge(trunk[10], wide[0], 4.0)
    builder.add_edge(trunk[4], spur[0], 4.0)
    graph = builder.build_graph()
    paths = split_into_branches(graph.nodes, graph.edges, trunk[0])
    assert [(path.tolist(), parent) for path, parent in paths] == [(trunk[:11] + wide, -1), (trunk[10:], 0)]
