import itertools

import numpy as np
import pytest
from scipy import ndimage, stats

from limner import Grid
from limner.models.lumen_appearance import Appearance, divergence, observe
from limner.numerics import particles
from limner.numerics.circular_path import circular_shortest_paths
from limner.numerics.curves import frames, resample, smooth, tangents
from limner.numerics.filters import correlate, gaussian, gaussian_taps
from limner.numerics.sampling import Lattice, as_volume, sample

SCHEMES = [particles.SIR, particles.STRATIFIED, particles.SYSTEMATIC]


@pytest.mark.parametrize("seed", range(40))
def test_circular_path_against_exhaustive_search(seed):
    rng = np.random.default_rng(seed)
    angles, radii, reach, bending = (
        rng.integers(2, 6),
        rng.integers(1, 8),
        int(rng.integers(1, 3)),
        rng.random() / 4,
    )
    costs = rng.normal(size=(3, angles, radii))
    paths = np.array(list(itertools.product(range(radii), repeat=angles)))

    def totals(cost, paths):
        moves = paths - np.roll(paths, 1, axis=1)
        total = cost[np.arange(angles), paths].sum(axis=1) + bending * (moves**2).sum(axis=1)
        return np.where(np.abs(moves).max(axis=1) <= reach, total, np.inf)

    for cost, found in zip(costs, circular_shortest_paths(costs, bending, reach), strict=True):
        assert totals(cost, found[None])[0] == pytest.approx(totals(cost, paths).min())


@pytest.mark.parametrize("scheme", SCHEMES)
def test_resampling_is_unbiased_and_spreads_as_its_scheme_should(scheme):
    rng, weights = np.random.default_rng(0), np.array([0.0, 0.42, 0.03, 0.0, 0.55, 0.0])
    chosen, counts = np.empty(10, np.int32), []
    for _ in range(4000):
        particles.resample(weights, scheme, rng.random(10), chosen)
        counts.append(np.bincount(chosen, minlength=6))
    assert np.mean(counts, axis=0) == pytest.approx(10 * weights, abs=0.08)
    assert not np.array(counts)[:, weights == 0].any()
    if scheme == particles.SIR:
        assert np.var(counts, axis=0) == pytest.approx(10 * weights * (1 - weights), rel=0.1)
    else:
        assert np.abs(counts - 10 * weights).max() < (1 if scheme == particles.SYSTEMATIC else 2)


@pytest.mark.parametrize(
    ("scheme", "trials"), [*((scheme, 1) for scheme in SCHEMES), (particles.SYSTEMATIC, 3)]
)
def test_filter_and_smoother_against_kalman(scheme, trials):
    rng, count, observed = np.random.default_rng(1), 6000, [0.0, 1.0, 2.5, 1.5, -0.5, 0.3]
    swarm = particles.Swarm.empty(len(observed), count, 1)
    swarm.states[0] = rng.normal(size=(count, 1))
    particles.reset_weights(swarm, 0)
    mean, variance = 0.0, 1.0
    for step in range(1, len(observed)):
        particles.select(swarm, step, scheme, 0.5, rng.random(count))
        moves = swarm.states[step] + rng.normal(size=(count, trials))
        kept, scores = np.transpose(
            [particles.reinforce(-0.5 * (m - observed[step]) ** 2, rng.random()) for m in moves]
        )
        swarm.states[step, :, 0] = moves[np.arange(count), kept.astype(int)]
        assert particles.weigh(swarm, step, scores.copy()) == particles.HEALTHY
        smoothed = mean + variance / (variance + 2) * (observed[step] - mean)
        gain = (variance + 1) / (variance + 2)
        mean, variance = mean + gain * (observed[step] - mean), gain
        states, weights = swarm.states[step, :, 0], swarm.weights[step]
        assert weights @ states == pytest.approx(mean, abs=0.06)
        assert weights @ (states - mean) ** 2 == pytest.approx(variance, abs=0.07)
        hindsight = np.empty(count)
        particles.hindsight_weights(swarm, step - 1, step, hindsight)
        assert hindsight @ swarm.states[step - 1, :, 0] == pytest.approx(smoothed, abs=0.07)


def test_status_tiny_likelihoods_and_ancestry():
    swarm = particles.Swarm.empty(3, 4, 1)
    swarm.states[0, :, 0] = range(4)
    particles.reset_weights(swarm, 0)
    assert particles.effective_size(swarm.weights[0]) == pytest.approx(4)
    particles.select(swarm, 1, particles.SIR, 0.5, np.zeros(4))
    assert particles.weigh(swarm, 1, np.array([-np.inf, np.nan, -np.inf, -np.inf])) == particles.COLLAPSED
    assert swarm.weights[1] == pytest.approx(0.25)
    assert particles.weigh(swarm, 1, np.array([-9e4, np.nan, -8e4, -np.inf])) == particles.DEGENERATE
    particles.select(swarm, 2, particles.SYSTEMATIC, 0.5, np.full(4, 0.5))
    ancestors = np.empty(3, np.int64)
    particles.lineage(swarm, 2, 0, ancestors)
    assert (ancestors.tolist(), swarm.states[2, :, 0].tolist()) == ([2, 2, 0], [2] * 4)


def test_divergence_against_integration():
    p, q, x = (
        Appearance(0.0, 1.0, 0.2, 40.0, 4.0),
        Appearance(0.7, 2.0, 0.2, 41.0, 3.0),
        np.linspace(-12, 60, 20001),
    )
    a, b = (
        0.8 * stats.norm.pdf(x, m[0], m[1] ** 0.5) + 0.2 * stats.norm.pdf(x, m[3], m[4] ** 0.5)
        for m in (p, q)
    )
    assert divergence(p, q) == pytest.approx(np.trapezoid((a - b) * np.log(a / b), x), rel=1e-4)
    seen = observe(np.array([1.0, 3.0, 50.0, 54.0]), 10.0, 0.0, p)
    assert tuple(seen) == pytest.approx((2, 1, 0.5, 52, 4))


@pytest.mark.parametrize("shape", [(5, 9, 7), (1, 2, 3), (6, 11)])
def test_separable_filter_against_scipy(shape):
    rng = np.random.default_rng(0)
    array, taps = rng.integers(-99, 99, shape, np.int16), [rng.random(n) for n in (3, 9, 5)][: len(shape)]
    expected = array.astype(float)
    for axis, weights in enumerate(taps[::-1]):
        expected = ndimage.correlate1d(expected, weights, axis, mode="nearest")
    assert np.allclose(correlate(array, taps), expected, atol=0.02)
    assert np.allclose(
        gaussian(array, 3, 2), ndimage.gaussian_filter(array * 1.0, 1.5, mode="nearest"), atol=0.1
    )


@pytest.mark.parametrize("sigma", [0.2, 0.7, 0.75, 3.0])
def test_gaussian_taps_have_the_variance_asked_for(sigma):
    taps = gaussian_taps(sigma)
    assert taps @ (np.arange(len(taps)) - len(taps) // 2) ** 2 == pytest.approx(sigma**2, rel=0.01)


def test_sampling_against_scipy_on_a_sheared_grid():
    rng = np.random.default_rng(0)
    grid = Grid((4, 5, 6), np.eye(4) + np.vstack([rng.normal(0, 0.3, (3, 4)), np.zeros(4)]))
    array, indices = rng.random(grid.shape), rng.uniform(-3, 9, (500, 3))
    expected = ndimage.map_coordinates(array, indices.T[::-1], order=1, mode="nearest")
    assert np.allclose(
        sample(as_volume(array), Lattice.of(grid), grid.to_world(indices)), expected, atol=1e-6
    )


def test_curves():
    turn = np.linspace(0, 9, 400) ** 1.3
    helix = resample(np.column_stack([np.cos(turn), np.sin(turn), turn]), 0.2)
    assert np.linalg.norm(np.diff(helix, axis=0), axis=1) == pytest.approx(0.2, rel=0.01)
    basis = np.stack([tangents(helix), *frames(tangents(helix))], axis=1)
    assert np.allclose(basis @ basis.transpose(0, 2, 1), np.eye(3))
    weights, second = np.random.default_rng(0).random(len(helix)), np.diff(np.eye(len(helix)), 2, axis=0)
    expected = np.linalg.solve(np.diag(weights) + 3**4 * second.T @ second, weights[:, None] * helix)
    assert np.allclose(smooth(helix, 3, weights), expected)


@pytest.mark.parametrize("seed", range(12))
def test_labels_move_between_parallel_grids_as_by_brute_force(seed):
    from limner import Grid, Labels
    from limner.numerics.alignment import aligned

    random = np.random.default_rng(seed)
    labels = Labels(random.integers(1, 9, (5, 6, 7)), Grid.regular((5, 6, 7), (1, 1.5, 2)))
    axes = np.eye(3)[random.permutation(3)] * random.choice([-1, 1], 3)
    grid = Grid.regular((9, 8, 7), random.uniform(0.5, 2, 3), random.uniform(1, 6, 3), axes)
    points = grid.to_world(np.indices(grid.shape).reshape(3, -1).T[:, ::-1])
    nearest = np.rint(labels.grid.to_index(points)).astype(int).clip(0, [6, 5, 4])
    expected = labels.array[*nearest.T[::-1]] * labels.grid.contains(points)
    assert np.array_equal(aligned(labels, grid).array.ravel(), expected)
