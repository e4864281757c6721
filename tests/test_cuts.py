import itertools

import numpy as np
import pytest

from benchmarks.potts_cases import Problem, our_cut, pymaxflow_cut
from limner.numerics.expansion import expand
from limner.numerics.maxflow import GridCut
from limner.numerics.neighbours import Neighbourhood

SMALL = [
    ((3, 4), 4),
    ((4, 3), 8),
    ((1, 9), 8),
    ((6, 2), 8),
    ((9, 1), 4),
    ((2, 2, 3), 6),
    ((2, 3, 2), 18),
    ((3, 2, 2), 26),
    ((1, 1), 4),
]


def random_problem(shape, neighbours, seed, labels=2, most=5):
    """Whole numbers, so that energies compare exactly and ties are common."""
    rng, pairs = np.random.default_rng(seed), Neighbourhood.of(shape, neighbours)
    table = rng.integers(0, most, (len(pairs.steps), pairs.size)).astype(np.float32)
    costs = rng.integers(0, 4 * neighbours, (labels, pairs.size)).astype(np.float32)
    return Problem(pairs, lambda step, start, stop: table[step, start:stop], most, costs)


def energies(problem, labellings):
    """By plain loops over pairs of voxels, so that it shares no indexing with the solver."""
    total = problem.costs[labellings, np.arange(problem.pairs.size)].sum(axis=1)
    voxels = list(np.ndindex(problem.pairs.shape))
    for (a, here), (step, move) in itertools.product(enumerate(voxels), enumerate(problem.pairs.steps)):
        if (there := tuple(here + move)) in voxels:
            total += problem.weights(step, a, a + 1)[0] * (
                labellings[:, a] != labellings[:, voxels.index(there)]
            )
    return total


@pytest.mark.parametrize(("shape", "neighbours"), SMALL)
@pytest.mark.parametrize("seed", range(5))
def test_the_cut_is_the_smallest_of_the_optimal_ones(shape, neighbours, seed):
    problem = random_problem(shape, neighbours, seed)
    every = np.array(list(itertools.product((0, 1), repeat=problem.pairs.size)))
    energy = energies(problem, every)
    assert our_cut(problem).tolist() == every[energy == energy.min()].all(axis=0).tolist()


@pytest.mark.parametrize(
    ("shape", "neighbours"), [((150, 130), 4), ((140, 150), 8), ((40, 24, 25), 6), ((36, 20, 21), 26)]
)
def test_threaded_and_warm_cuts_against_pymaxflow(shape, neighbours, monkeypatch):
    problem = random_problem(shape, neighbours, 0, most=6)
    graph = GridCut(problem.pairs, problem.weights, problem.largest)
    for threads in (3, 1, 2):
        monkeypatch.setenv("LIMNER_THREADS", str(threads))
        problem.costs[1] = np.roll(problem.costs[1], 7)
        warm = graph.solve(problem.costs[1] - problem.costs[0])
        assert problem.energy(warm) == problem.energy(pymaxflow_cut(problem))
        monkeypatch.setenv("LIMNER_THREADS", "4")
        assert np.array_equal(warm, our_cut(problem))


def test_huge_and_infinite_costs_do_not_overflow():
    pairs = Neighbourhood.of((5, 5, 5), 26)
    graph = GridCut(pairs, lambda step, start, stop: np.full(stop - start, 1e30), 1e30)
    wanted = np.random.default_rng(0).random(pairs.shape) < 0.5
    for chosen, cost in itertools.product((wanted, ~wanted), (np.inf, 3e38)):
        assert np.array_equal(graph.solve(np.where(chosen, -cost, cost)), chosen)
    with pytest.raises(ValueError, match="not a number"):
        graph.solve(np.full(pairs.shape, np.nan))


@pytest.mark.parametrize(("shape", "neighbours"), SMALL[:8])
def test_no_expansion_move_improves_on_the_result(shape, neighbours):
    problem = random_problem(shape, neighbours, 1, labels=4)
    problem.costs[1:, 0] = np.inf
    labels = expand(problem.pairs, problem.weights, problem.largest, problem.costs)
    moves = np.array(list(itertools.product((False, True), repeat=problem.pairs.size)))
    assert labels[0] == 0
    for alpha in range(4):
        assert energies(problem, np.where(moves, alpha, labels)).min() == energies(problem, labels[None])[0]


@pytest.mark.parametrize(
    ("spacing", "neighbours"), [((1, 1), 8), ((0.5, 1.5), 4), ((1, 1, 1), 6), ((0.7, 0.7, 2), 26)]
)
def test_a_balls_cut_costs_its_area(spacing, neighbours):
    offsets = np.meshgrid(*(np.arange(-22, 22, side) for side in spacing[::-1]), indexing="ij")
    ball = sum(offset**2 for offset in offsets) < 18.3**2
    pairs = Neighbourhood.of(ball.shape, neighbours)
    parted = [np.count_nonzero(ball.ravel()[offset:] != ball.ravel()[:-offset]) for offset in pairs.offsets]
    assert pairs.areas(spacing) @ parted == pytest.approx(
        2 * np.pi * 18.3 * (36.6 if ball.ndim == 3 else 1), rel=0.04
    )
