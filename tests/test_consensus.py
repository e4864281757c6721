"""Three runs' trees, drawn by rule, put to the vote."""

from itertools import permutations

import numpy as np
import pytest

from limner.core.tree import Ending
from limner.methods.vessels.track import Track, assign_main_branches
from limner.methods.vessels.tracking.consensus import merge_by_majority
from limner.methods.vessels.tube_response import RADIUS, TUBE_COLUMNS
from limner.numerics.curves import resample, tangents


def make_track(start, end, parent=None):
    points = resample(np.array([[*start, 0], [*end, 0]], float), 0.5)
    states = np.zeros((len(points), TUBE_COLUMNS))
    states[:, :3], states[:, 3:6], states[:, RADIUS] = points, tangents(points), 1
    return Track(states, Ending.FADED, None, parent)


def make_tree(length, *forks):
    trunk = make_track((0, 0), (length, 0))
    return [trunk, *(make_track((x, 0), (x, y), trunk) for x, y in forks)]


def get_tips(tracks):
    return np.array(sorted(one.states[-1, :2].tolist() for one in assign_main_branches(tracks)))


@pytest.mark.parametrize("order", list(permutations(range(3))))
def test_what_two_runs_found_is_kept_and_what_one_found_is_not(order):
    runs = [
        make_tree(100, (10, 20), (20, 20), (50, -40)),
        make_tree(100, (20, 20), (30, 20)),
        make_tree(100, (10, 20), (30, 20)),
    ]
    result = merge_by_majority([runs[n] for n in order], 0.5)
    assert get_tips(result) == pytest.approx(np.array([(10, 20), (20, 20), (30, 20), (100, 0)]), abs=0.5)
    assert all(one.parent is result[0] for one in result[1:])


def test_a_root_that_strayed_upstream_keeps_its_tree():
    spans = [(-200, 40, 300), (0, 40, 100), (0, 10, 300)]
    runs = [
        [make_track((start, 0), (end, 0)), make_track((0, 50), (other, 50))] for start, end, other in spans
    ]
    assert get_tips(merge_by_majority(runs, 0.5)) == pytest.approx(np.array([(40, 0), (300, 50)]), abs=2)


def test_a_trunk_that_the_fullest_run_lost_goes_on_as_one_branch():
    runs = [make_tree(60, (10, 30), (20, 30)), make_tree(80, (10, 30)), make_tree(120, (20, 30))]
    assert get_tips(merge_by_majority(runs, 0.5)) == pytest.approx(
        np.array([(10, 30), (20, 30), (80, 0)]), abs=2
    )
