"""PCA, kriging, autoregression and the sparse model, against brute force and closed forms."""

import itertools

import numpy as np
import pytest
from scipy import ndimage
from scipy.optimize import approx_fprime
from sklearn.decomposition import PCA as PeerPCA  # noqa: N811

import limner
from limner.methods.slices.rivals import gaussian_prior, kernel_prior, region_energy
from limner.models.network import Network
from limner.models.sparse import SparseModel
from limner.numerics.autoregression import Autoregression
from limner.numerics.pca import PCA
from limner.numerics.resampling import coarsened, resampled


@pytest.fixture
def random():
    return np.random.default_rng(0)


@pytest.mark.parametrize("shape", [(12, 40), (40, 12)])
def test_pca_agrees_with_scikit_learn(shape, random):
    samples = random.normal(size=shape) * np.linspace(3, 0.2, shape[1])
    ours, peer = PCA.fit(samples, most=4), PeerPCA(4).fit(samples)
    assert ours.variances == pytest.approx(peer.explained_variance_)
    assert np.abs(ours.modes @ peer.components_.T) == pytest.approx(np.eye(4), abs=1e-8)
    total = samples.var(axis=0, ddof=1).sum()
    assert ours.variances.sum() + ours.noise * (shape[1] - 4) == pytest.approx(total)
    assert np.abs(ours.project(100 * samples, bound=3)).max(axis=0) == pytest.approx(3 * ours.variances**0.5)
    whole = PCA.fit(samples)
    assert whole.reconstruct(whole.project(samples)) == pytest.approx(samples)


def test_conditioning_is_that_of_a_gaussian(random):
    model = PCA.fit(random.normal(size=(30, 9)), most=4)
    known, values = np.arange(9) < 3, random.normal(size=3)
    joint = model.modes.T * model.variances @ model.modes
    gain = joint[:, known] @ np.linalg.inv(joint[:3, :3] + (0.1 + model.noise) * np.eye(3))
    given = model.given(known, values, 0.1)
    assert given.mean == pytest.approx(model.mean + gain @ (values - model.mean[known]))
    assert given.modes.T * given.variances @ given.modes == pytest.approx(joint - gain @ joint[known])


def test_autoregression_recovers_its_order_and_weights(random):
    weights = np.array([[0.3, 1.2, 0.2, -0.6, 0.0], [-0.1, 0.0, 0.9, 0.1, -0.4]])
    series = np.zeros((3, 700, 2))
    for one, t in itertools.product(series, range(2, 700)):
        one[t] = weights @ np.r_[1, one[t - 1], one[t - 2]] + random.normal(0, 0.1, 2)
    model = Autoregression.best(list(series), 5)
    assert model.order == 2
    assert model.weights == pytest.approx(weights, abs=0.05)
    assert model.noise == pytest.approx(0.01 * np.eye(2), abs=0.001)
    assert model.predict(series[0]) == pytest.approx(
        weights @ np.r_[1, series[0, -1], series[0, -2]], abs=0.03
    )


def smooth_maps(random, count, shape=(14, 20)):
    return ndimage.gaussian_filter(random.normal(size=(count, *shape)), (0, 2, 2)) + np.linspace(
        0, 1, shape[1]
    )


def test_the_operator_is_the_least_squares_one(random):
    exemplars, keys = smooth_maps(random, 9), np.array([1, 6, 11])
    model = SparseModel.fit(exemplars)
    rows = np.hstack(list(exemplars - exemplars.mean(axis=0)))
    assert model.operator(keys)[0] == pytest.approx(np.linalg.lstsq(rows[keys].T, rows.T)[0].T, abs=1e-8)
    assert model.reconstruct(keys, exemplars[0, keys])[keys] == pytest.approx(exemplars[0, keys])


def test_keys_match_an_exhaustive_search_and_avoid_what_is_poorly_shown(random):
    exemplars = smooth_maps(random, 30)
    model = SparseModel.fit(exemplars)
    best = min(model.energy(np.array(keys)) for keys in itertools.combinations(range(14), 3))
    assert model.energy(model.keys(3)) == pytest.approx(best, rel=0.01)
    hidden = model.keys(3)[1]
    assert hidden not in SparseModel.fit(exemplars, np.arange(14) == hidden).keys(3)


def test_the_schwarz_criterion_finds_the_rank(random):
    basis = np.cos(np.outer(np.linspace(0, np.pi, 40), range(3)))
    exemplars = basis @ random.normal(size=(25, 3, 30)) + random.normal(0, 0.01, (25, 40, 30))
    assert len(SparseModel.fit(exemplars).keys(noise=0.03)) == 3


def test_gradients_match_finite_differences(random):
    space, seen, at = (
        PCA.fit(0.05 * random.normal(size=(6, 50))),
        random.normal(size=50),
        0.1 * random.normal(size=5),
    )
    for energy in (
        lambda coefficients: region_energy(seen, space, coefficients),
        gaussian_prior(at[::-1], np.diag(space.variances)),
        kernel_prior(0.1 * random.normal(size=(7, 5))),
    ):
        assert energy(at)[1] == pytest.approx(
            approx_fprime(at, lambda x, f=energy: f(x)[0]), rel=1e-3, abs=1e-4
        )


def test_a_network_learns_a_ring_whatever_the_features_scale(random):
    points = random.uniform(-2, 2, (6000, 2))
    inside, features = np.abs(np.hypot(*points.T) - 1) < 0.4, (points * [1e3, 0.1] + 50).astype(np.float32)
    network = Network.fit(features[:5000].copy(), inside[:5000], (32, 16), [(0.02, 25)], seed=0, batch=128)
    odds = network.odds(lambda start, stop: features[5000:].T[:, start:stop], 1000)
    assert np.mean((odds > 0) == inside[5000:]) > 0.95


@pytest.mark.parametrize("shape", [(20, 24), (16, 20, 24)])
def test_resampling_keeps_a_ramp_and_averages_what_it_cannot_show(shape, random):
    ndim = len(shape)
    grid = limner.Grid.regular(
        shape, np.arange(1, ndim + 1), 5, np.linalg.qr(random.normal(size=(ndim, ndim)))[0]
    )
    target = limner.Grid.regular((3,) * ndim, 2.6, grid.corners().mean(axis=0) - 2.6)
    ramp, expected = (
        each.to_world(np.indices(each.shape).T[..., ::-1]).sum(axis=-1).T for each in (grid, target)
    )
    assert resampled(ramp, grid, target) == pytest.approx(expected, abs=1e-4)
    stripes = np.indices(shape)[-1] % 2
    assert resampled(stripes, grid, coarsened(grid, 2)) == pytest.approx(0.5)


@pytest.mark.parametrize("method", ["sparse", "pca", "linear"])
def test_a_surface_from_noisy_rows(method, random):
    maps = 20 * ndimage.gaussian_filter(random.normal(size=(61, 40, 60)), (0, 5, 8), mode="wrap")
    model, truth = limner.RangeModel.fit(maps[1:]), maps[0]
    scan = np.where(np.isin(np.arange(40), model.key_rows(7))[:, None], truth, np.nan)
    clean = np.abs(model.reconstruct(scan, method) - truth).mean()
    assert clean < 0.35 * np.abs(maps[1:].mean(axis=0) - truth).mean()
    draw = random.random(scan.shape)
    scan[draw < 0.1] = np.nan
    scan[draw > 0.95] += random.choice([-50, 50], np.count_nonzero(draw > 0.95))
    assert np.abs(model.reconstruct(scan, method) - truth).mean() < 1.3 * clean
