import numpy as np
import pytest
import SimpleITK as sitk
from scipy import ndimage

from limner.numerics.distance import distance_to, signed_distance
from limner.numerics.eikonal import minimal_path, travel_time
from limner.numerics.filters import gaussian_derivative
from limner.numerics.levelset import Front, evolve
from limner.numerics.snakes import snake
from limner.numerics.vesselness import frangi, sato

SPACINGS = [(1, 1), (0.5, 1.2), (1, 1, 1), (0.8, 1, 1.6)]


def coordinates(spacing, half=24):
    """x first, about the middle of the array."""
    return np.meshgrid(*(np.arange(-(half // s), half // s + 1) * s for s in spacing[::-1]), indexing="ij")[
        ::-1
    ]


def radius_of(front, distance):
    near = np.abs(front.phi) < 0.6 * front.sides.min()
    return float(np.mean(distance[near] - front.phi[near]))


@pytest.mark.parametrize("spacing", SPACINGS)
def test_a_ball_shrinks_under_curvature_as_it_should(spacing):
    distance = np.linalg.norm(coordinates(spacing), axis=0)
    front, time = Front(distance - 18, spacing), 90 / (len(spacing) - 1)
    assert evolve([front], curvature=1, time=time).time == pytest.approx(time)
    assert radius_of(front, distance) == pytest.approx(np.sqrt(18**2 - 180), abs=0.3)


@pytest.mark.parametrize("spacing", SPACINGS)
@pytest.mark.parametrize(("start", "speed"), [(8, 1.0), (18, -1.0)])
def test_a_ball_travels_at_its_speed_to_first_order(spacing, start, speed):
    for sides in (np.array(spacing), np.array(spacing) / 2):
        distance = np.linalg.norm(coordinates(sides), axis=0)
        front = Front(5 * (distance - start), sides)
        evolve([front], lambda fronts: [np.full(len(fronts[0].band), speed)], time=9)
        assert radius_of(front, distance) == pytest.approx(start + 9 * speed, abs=0.8 * sides.max())


def test_a_dumb_bell_splits_and_then_vanishes():
    x, y, z = coordinates((1, 1, 1), 30)
    across = np.hypot(y, z)
    front = Front(np.minimum(np.hypot(np.abs(x) - 17, across) - 11, np.maximum(across - 3, np.abs(x) - 17)))
    assert ndimage.label(front.phi < 0)[1] == 1
    evolve([front], curvature=1, time=12)
    assert ndimage.label(front.phi < 0)[1] == 2
    evolve([front], curvature=1, time=40)
    assert (front.phi > 0).all()


def test_edges_attract_and_the_front_knows_when_it_rests():
    distance = np.linalg.norm(coordinates((1, 1)), axis=0)
    front = Front(distance - 13, edges=1 - np.exp(-((distance - 16) ** 2) / 18))
    result = evolve([front], attraction=5)
    assert result.converged
    assert result.rounds < 60
    assert radius_of(front, distance) == pytest.approx(16, abs=0.7)
    growing = Front(distance - 3)
    assert not evolve([growing], lambda _: [np.ones(len(growing.band))], rounds=5).converged


@pytest.mark.parametrize("spacing", SPACINGS)
def test_distances_against_scipy(spacing):
    mask = np.random.default_rng(0).random((9, 14, 11)[-len(spacing) :]) < 0.03
    assert np.allclose(
        distance_to(mask, spacing), ndimage.distance_transform_edt(~mask, spacing[::-1]), rtol=1e-5
    )
    assert np.array_equal(signed_distance(mask, spacing) < 0, mask)
    assert np.isinf(distance_to(mask & False, spacing)).all()


@pytest.mark.parametrize("spacing", SPACINGS)
def test_fast_marching_against_simpleitk_and_closed_form(spacing):
    distance = np.linalg.norm(coordinates(spacing, 14), axis=0)
    speed = np.random.default_rng(0).uniform(0.1, 2, distance.shape).astype(np.float32)
    image = sitk.GetImageFromArray(speed)
    image.SetSpacing(spacing)
    theirs = sitk.GetArrayFromImage(sitk.FastMarching(image, [[side // 2 for side in image.GetSize()]]))
    # Their solver stops looking along an axis too soon now and then, so compare the bulk.
    assert np.quantile(np.abs(travel_time(speed, distance == 0, spacing) - theirs), 0.9) < 1e-3
    times = travel_time(np.full(distance.shape, 2.0), distance == 0, spacing, limit=6)
    reached = np.isfinite(times)
    assert times[reached].max() <= 6
    assert np.abs(2 * times - distance)[reached].max() < 1.3 * max(spacing)
    assert reached[distance < 10].all()


def test_a_minimal_path_goes_round_a_wall():
    speed, source = np.ones((60, 80)), np.zeros((60, 80), bool)
    speed[:40, 40], source[10, 10] = 0, True
    path = minimal_path(travel_time(speed, source), (70, 10))
    assert (path[0].tolist(), path[-1].tolist()) == ([10, 10], [70, 10])
    assert np.linalg.norm(np.diff(path, axis=0), axis=1).sum() == pytest.approx(
        2 * np.hypot(30, 30), rel=0.03
    )
    with pytest.raises(ValueError, match="never reached"):
        minimal_path(travel_time(speed, source), (40, 5))


def test_gaussian_derivatives_of_a_wave():
    x, y = coordinates((0.5, 0.25))
    expected = np.exp(-0.5 * 1.5**2 * (0.3**2 + 0.2**2)) * -(0.3**2) * 0.2 * np.cos(0.3 * x + 0.2 * y)
    found = gaussian_derivative(np.sin(0.3 * x + 0.2 * y), 1.5, (2, 1), (0.5, 0.25))
    assert np.allclose(found[30:-30, 15:-15], expected[30:-30, 15:-15], atol=2e-4)


@pytest.mark.parametrize("spacing", [(0.5, 0.4), (0.5, 0.5, 0.7)])
@pytest.mark.parametrize("width", [1.5, 3.0])
def test_vesselness_of_an_oblique_gaussian_line_is_the_same_at_every_width(spacing, width):
    places = np.array(coordinates(spacing))
    axis = np.arange(1, len(spacing) + 1) / np.linalg.norm(np.arange(1, len(spacing) + 1))
    line = np.exp(-((places**2).sum(axis=0) - np.tensordot(axis, places, 1) ** 2) / (2 * width**2))
    middle, bend = tuple(side // 2 for side in line.shape), 0.25 if line.ndim == 3 else 2**-1.5
    assert sato(line, [width], spacing)[middle] == pytest.approx(bend, rel=0.05)
    expected = (
        (1 - np.exp(-2)) * (1 - np.exp(-2 * bend**2 / 0.5))
        if line.ndim == 3
        else 1 - np.exp(-(bend**2) / 0.5)
    )
    assert frangi(line, [width], spacing, contrast=0.5)[middle] == pytest.approx(expected, rel=0.08)
    assert frangi(-line, [width], spacing)[middle] == 0
    ball = np.exp(-(places**2).sum(axis=0) / (2 * width**2))
    assert frangi(ball, [width], spacing, contrast=0.5)[middle] < 0.2 * expected


@pytest.mark.parametrize("turn", [1, -1])
def test_a_balloon_inflates_a_snake_to_a_far_valley(turn):
    distance = np.linalg.norm(coordinates((0.5, 1), 40), axis=0)
    angles = turn * np.arange(10) * np.pi / 5
    start = 40 + 6 * np.column_stack([np.cos(angles), np.sin(angles)])
    result = snake(-np.exp(-((distance - 30) ** 2) / 8), start, (0.5, 1), balloon=0.1)
    assert result.converged
    assert np.linalg.norm(result.points - 40, axis=1) == pytest.approx(30, abs=0.3)
    assert np.linalg.norm(np.diff(result.points, axis=0), axis=1) == pytest.approx(1, abs=0.1)


def test_an_open_snake_keeps_its_ends_and_finds_the_valley():
    y, x = np.indices((50, 101))
    result = snake(
        -np.exp(-((y - 25 - 8 * np.sin(x * np.pi / 50)) ** 2) / 60), [(0, 25), (100, 25)], closed=False
    )
    assert np.allclose(result.points[[0, -1]], [(0, 25), (100, 25)])
    assert result.points[:, 1] == pytest.approx(25 + 8 * np.sin(result.points[:, 0] * np.pi / 50), abs=0.3)
