import numpy as np
import pytest
from scipy import ndimage

from limner.numerics.flow import best_shift, dense_flow
from limner.numerics.resampling import transformed


def texture(shape, seed=0):
    values = ndimage.gaussian_filter(np.random.default_rng(seed).normal(size=shape), 2.5)
    return (values / values.std()).astype(np.float32)


@pytest.mark.parametrize("shape", [(90, 110), (40, 44, 48)])
def test_dense_flow_recovers_a_smooth_field(shape):
    source, here = texture(shape), np.indices(shape)[::-1]
    true = np.stack([2 * np.sin(here[n - 1] / 25) + n for n in range(len(shape))])
    target = ndimage.map_coordinates(source, (here + true)[::-1], order=3, mode="nearest")
    flow = dense_flow(target[None], source[None], np.ones(len(shape)), np.zeros(len(shape)), window=3)
    inner = (slice(None), *[slice(8, -8)] * len(shape))
    assert np.abs(flow.shifts - true)[inner].mean() < 0.1


def test_weights_keep_the_background_out_of_a_figures_flow():
    ground, figure, inside = texture((80, 80)), texture((80, 80), 1), np.zeros((80, 80), bool)
    inside[30:50, 30:42] = True
    source, target = (
        np.where(inside, figure, ground),
        np.where(np.roll(inside, 3, 1), np.roll(figure, 3, 1), ground),
    )
    errors = [
        np.abs(
            dense_flow(target[None], source[None], np.ones(2), np.zeros(2), window=3, weights=w).shifts[0] + 3
        )[np.roll(inside, 3, 1)].mean()
        for w in (inside.astype(np.float32), None)
    ]
    assert errors[0] < 0.3 < errors[1]


def test_the_misfit_is_large_where_the_frames_have_nothing_in_common():
    source = texture((60, 120))
    target = np.hstack([source[:, :60], texture((60, 60), 5)])
    flow = dense_flow(target[None], source[None], np.ones(2), np.zeros(2), window=3)
    same, other = flow.at(np.array([[20.0, 30], [90, 30]]))[1]
    assert other > 100 * same


@pytest.mark.parametrize(("shift", "reach", "slack"), [((7, -4), 12, 0), ((-31, 22), 50, 1)])
def test_best_shift_finds_a_patch(shift, reach, slack):
    source, weights = texture((120, 130)), np.zeros((120, 130), bool)
    weights[45:70, 50:80] = True
    found, ratio = best_shift(
        np.roll(source, shift[::-1], (0, 1))[None], source[None], weights, np.zeros(2), reach
    )
    assert np.abs(found - shift).max() <= slack
    assert ratio < 0.2


@pytest.mark.parametrize("step", [0.37, -0.8, 1.9])
def test_the_fast_path_for_rows_agrees_with_scipy(step):
    volume, matrix = texture((9, 14, 30)), np.diag([step, 0.7, 1.3, 1])
    matrix[:3, 3] = 12.2, -1.5, 0.4
    expected = ndimage.affine_transform(
        volume, [1.3, 0.7, step], [0.4, -1.5, 12.2], (8, 25, 40), order=1, mode="nearest"
    )
    assert np.allclose(transformed(volume, matrix, (8, 25, 40)), expected, atol=1e-5)
