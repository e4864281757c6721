import numpy as np
import pytest

from limner import Grid, Learning
from limner.metrics.regions import dice
from limner.models.dynamics import Dynamics
from limner.models.outline import Outline
from limner.models.shape_space import ShapeSpace, pose_of
from limner.numerics.autoregression import Autoregression, retimed
from limner.numerics.pca import PCA

GRID = Grid.regular((90, 260))


def oval(x, stretch, radius=16):
    rows, columns = np.indices(GRID.shape)
    return Outline.of_mask(np.hypot((columns - x) / stretch, (rows - 45) * stretch) < radius, GRID)


def test_incremental_pca_equals_batch_pca():
    samples = np.random.default_rng(0).normal(size=(12, 30)) * np.linspace(3, 0.1, 30)
    grown = PCA.fit(samples[:1])
    for count, sample in enumerate(samples[1:], 2):
        grown = grown.updated(sample, 1 / count, 30)
    assert np.allclose(grown.mean, samples.mean(axis=0))
    assert np.allclose(grown.modes.T * grown.variances @ grown.modes, np.cov(samples.T, bias=True))
    assert np.allclose(grown.modes @ grown.modes.T, np.eye(11))


def test_distrusted_states_do_not_shape_the_law():
    series, trust = np.cos(0.4 * np.arange(60))[:, None], np.ones(60)
    series[30:36], trust[30:36] = 5, 0
    assert np.allclose(
        Autoregression.fit([series], 2, trust=[trust]).weights, [[0, 2 * np.cos(0.4), -1]], atol=1e-5
    )
    assert not np.allclose(Autoregression.fit([series], 2).weights, [[0, 2 * np.cos(0.4), -1]], atol=0.1)


@pytest.mark.parametrize("cycle", [False, True])
def test_interpolation_equals_dense_least_squares(cycle):
    random, length = np.random.default_rng(1), 14
    law = Autoregression(random.normal(0, 0.4, (2, 5)), np.array([[2.0, 0.5], [0.5, 1.0]]))
    known = {n: random.normal(size=2) for n in (0, 1, 6, 11)}
    free = [n for n in range(length) if n not in known]

    def errors(values):
        series = np.zeros((length, 2))
        series[list(known)], series[free] = list(known.values()), values.reshape(-1, 2)
        rows = [series[t] - law.predict(series[[t - 2, t - 1]]) for t in range(0 if cycle else 2, length)]
        return np.linalg.solve(np.linalg.cholesky(law.noise), np.transpose(rows)).ravel()

    none = errors(np.zeros(2 * len(free)))
    slopes = np.transpose([errors(unit) - none for unit in np.eye(2 * len(free))])
    expected = np.linalg.lstsq(slopes, -none)[0]
    assert np.allclose(law.interpolate(known, length, cycle=cycle)[free].ravel(), expected, atol=1e-4)


def test_a_law_fitted_at_twice_the_rate_has_half_the_frequency():
    slow = np.cos(0.6 * np.arange(80))[:, None]
    law = Autoregression.fit([retimed(slow, np.arange(4, 75, 0.5))], 2)
    assert law.weights[0, 1] == pytest.approx(2 * np.cos(0.3), abs=2e-3)


def test_the_pose_metric_measures_as_the_maps_do():
    shape = oval(100, 1.3)
    space, pose = ShapeSpace.of([shape]), pose_of(shape)
    for entry, metric in enumerate(space.pose_metric()):
        step = 0.02 * np.eye(3)[entry]
        moved = space.outline(pose + step * [shape.size, shape.size, 1], space.basis.mean).on(
            space.grid(pose)
        )
        change = moved.ravel() / shape.size / np.exp(step[2]) - space.basis.mean
        assert np.linalg.norm(change) == pytest.approx(0.02 * metric, rel=0.15)


def foresight(learning, spoil=()):
    """How well the last frames are predicted, after the speed and the rhythm have changed."""
    times = np.arange(60)
    places, phases = 30 + np.cumsum(np.where(times < 20, 1, 4)), np.cumsum(np.where(times < 20, 0.4, 0.9))
    outlines = [oval(x, 1 + 0.3 * np.sin(phase)) for x, phase in zip(places, phases, strict=True)]
    dynamics, scores = Dynamics(outlines[:20], learning, None, []), []
    for time, outline in enumerate(outlines[20:], 20):
        scores.append(dice(dynamics.predict().outline().on(GRID) < 0, outline.on(GRID) < 0))
        dynamics.observe(
            *((oval(places[time] + 9, 2.0, 9), spoil[time]) if time in spoil else (outline, 1.0))
        )
    return np.mean(scores[-8:])


def test_an_adaptive_law_learns_a_new_gait_and_a_stationary_one_does_not():
    assert foresight(Learning()) > 0.95
    assert foresight(Learning(law=False, basis=False)) < 0.85


def test_poorly_supported_frames_do_not_poison_the_law():
    doubted, believed = (
        foresight(Learning(), dict.fromkeys(range(42, 47), support)) for support in (0.2, 1.0)
    )
    assert doubted > 0.94
    assert believed < doubted - 0.05
