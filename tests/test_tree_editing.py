"""`reroot_tree` and `exclude_structure`, on trees that are written out by hand."""

import numpy as np
import pytest

from limner import Branch, Ending, InputError, VesselTree
from limner.core.tree_editing import exclude_structure, reroot_tree, separate_trees


def make_branch(branch_id, parent, start, end, radius=2.0, **fields):
    count = round(2 * np.linalg.norm(np.subtract(end, start))) + 1
    radii = np.interp(np.linspace(0, 1, count), np.linspace(0, 1, np.size(radius)), np.ravel(radius))
    return Branch(branch_id, parent, np.linspace(start, end, count), radii, **fields)


def get_point_set(tree):
    return set(map(tuple, tree.points.round(6)))


def assert_connected(tree):
    seen = {}
    for branch in tree:
        assert branch.id not in seen
        if branch.parent >= 0:
            assert np.linalg.norm(seen[branch.parent].points - branch.points[0], axis=1).min() < 1e-9
        seen[branch.id] = branch
    assert [branch.parent for branch in tree].count(-1) == 1


@pytest.fixture
def tree():
    return VesselTree(
        (
            make_branch(0, -1, (0, 0, 0), (100, 0, 0), 3.0, beginning=Ending.WIDER, ending=Ending.FADED),
            make_branch(1, 0, (30, 0, 0), (30, 50, 0), ending=Ending.BORDER),
            make_branch(2, 0, (70, 0, 0), (70, -40, 0), name="side"),
            make_branch(3, 1, (30, 20, 0), (30, 20, 30), 1.0),
        )
    )


def test_rerooting_at_a_tip_reverses_the_path_and_continues_along_the_larger_way(tree):
    rerooted = reroot_tree(tree, (30, 49, 0))
    root = rerooted.branches[0]
    assert (root.id, root.beginning, root.ending) == (0, Ending.BORDER, Ending.FADED)
    assert root.points[[0, -1]].tolist() == [[30, 50, 0], [100, 0, 0]]
    assert {branch.id: (branch.parent, round(branch.length)) for branch in rerooted} == {
        0: (-1, 120),
        1: (0, 30),
        2: (0, 40),
        3: (0, 30),
    }


def test_rerooting_anywhere_keeps_every_point_and_the_length(tree):
    for point in np.random.default_rng(0).permutation(tree.points)[:60]:
        rerooted = reroot_tree(tree, point)
        assert_connected(rerooted)
        assert get_point_set(rerooted) == get_point_set(tree)
        assert rerooted.length == pytest.approx(tree.length)
        assert np.linalg.norm(rerooted.points[0] - point) <= 6


@pytest.mark.parametrize(
    ("point", "lengths"),
    [
        ((70, -25, 0), {0: 100, 1: 50, 3: 30}),
        ((30, 10, 0), {0: 100, 2: 40}),
        ((30, 40, 0), {0: 100, 1: 20, 2: 40, 3: 30}),
        ((90, 0, 0), {0: 70, 1: 50, 2: 40, 3: 30}),
    ],
)
def test_a_structure_is_removed_from_its_last_bifurcation(tree, point, lengths):
    assert {branch.id: round(branch.length) for branch in exclude_structure(tree, point)} == lengths


@pytest.mark.parametrize("anchors", [None, np.array([[90.0, 0, 0]])])
def test_a_leak_upstream_is_removed_at_its_waist(anchors):
    trunk = make_branch(0, -1, (0, 0, 0), (100, 0, 0), [6, 6, 6, 6, 1, 3, 3, 3, 3, 3, 3], ending=Ending.FADED)
    tree = VesselTree(
        (trunk, make_branch(1, 0, (20, 0, 0), (20, 60, 0), 5.0), make_branch(2, 0, (70, 0, 0), (70, 30, 0)))
    )
    kept = exclude_structure(tree, (10, 0, 0), anchors)
    assert_connected(kept)
    assert [branch.id for branch in kept] == [0, 2]
    assert kept.branches[0].points[[0, -1], 0] == pytest.approx([41, 100], abs=1.5)


def test_a_leak_through_a_side_branch_leaves_that_branch(tree):
    leak = make_branch(4, 0, (50, 0, 0), (50, 0, 80), [2, 2, 1, 4, 5])
    kept = exclude_structure(VesselTree((*tree, leak)), (50, 0, 75))
    assert [round(branch.length) for branch in kept] == pytest.approx([100, 50, 40, 30, 40], abs=2)


def test_points_off_the_tree_and_at_the_anchor_are_refused(tree):
    with pytest.raises(InputError, match="the root is on no branch"):
        reroot_tree(tree, (0, 0, 90))
    with pytest.raises(InputError, match="where the tree starts"):
        exclude_structure(tree, (50, 0, 0), np.array([[51.0, 0, 0]]))


def test_two_trees_that_meet_at_their_tips_are_separated():
    joined = make_branch(0, -1, (0, 0, 0), (200, 0, 0), [2, 1.5, 0.5, 1.5, 2])
    tree = VesselTree((joined, make_branch(1, 0, (170, 0, 0), (170, 30, 0), 1.0)))
    left, right, side = separate_trees(tree, np.array([3.0, 0, 0]), np.array([197.0, 0, 0]))
    assert (left.parent, right.parent, side.parent) == (-1, -1, right.id)
    assert np.r_[left.points[[0, -1], 0], right.points[[0, -1], 0]] == pytest.approx(
        [0, 100, 200, 100], abs=1
    )
