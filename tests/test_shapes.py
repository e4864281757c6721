"""Shape models, on shapes whose variation is known."""

import json

import numpy as np
import pytest
from scipy import ndimage
from scipy.spatial.transform import Rotation

import limner
from limner.metrics.regions import dice
from limner.models.point_model import Quality, generalised_procrustes
from limner.numerics.meshes import enclosed, normals, surface
from limner.phantoms.organs import abdomen

ANGLES = np.linspace(0, 2 * np.pi, 24, endpoint=False)


def leaf(random, angles=ANGLES, turn=0.15):
    """An outline with two ways to vary, in some pose."""
    first, second = random.normal(size=2)
    radii = 22 + (6 + 1.5 * first) * np.cos(2 * angles) + (2 + second) * np.sin(3 * angles)
    spin = Rotation.from_rotvec([0, 0, random.normal(0, turn)]).as_matrix()[:2, :2]
    return random.uniform(0.9, 1.1) * np.c_[
        radii * np.cos(angles), radii * np.sin(angles)
    ] @ spin + random.uniform(42, 54, 2)


def leaf_picture(seed):
    from skimage.draw import polygon2mask

    outline = leaf(np.random.default_rng(seed), np.linspace(0, 2 * np.pi, 240, endpoint=False))
    mask = polygon2mask((96, 96), outline[:, ::-1])
    noise = np.random.default_rng(seed).normal(0, 18, mask.shape)
    return (
        (ndimage.gaussian_filter(80.0 + 60 * mask, 1) + noise).clip(0, 255).astype(np.uint8),
        mask,
        outline[::10],
    )


@pytest.fixture(scope="module")
def leaves():
    random = np.random.default_rng(0)
    return np.array([leaf(random, turn=1) for _ in range(40)])


def test_procrustes_takes_out_the_pose(leaves):
    copies = [limner.align_points(leaves[0], other, "similarity")(leaves[0]) for other in leaves[:6]]
    assert np.ptp(generalised_procrustes(np.array(copies)), axis=0) == pytest.approx(0, abs=1e-8)


def test_the_model_finds_both_modes_and_bounds_them(leaves):
    model, quality = limner.PointModel.fit(leaves), Quality.of(leaves)
    assert len(model.space.variances) == 2
    assert quality.compactness[1] > 0.99
    assert quality.generalisation[1] < 0.15 * quality.generalisation[0]
    new = leaf(np.random.default_rng(99), turn=1)
    assert model.project(new) == pytest.approx(new, abs=0.25)
    assert model.project(model.shape([9, 0])) == pytest.approx(model.shape([3, 0]), abs=0.01)
    draws = np.array([model.space.project(model.sample(seed).ravel()) for seed in range(400)])
    assert draws.var(axis=0) == pytest.approx(model.space.variances, rel=0.2)


def test_a_few_points_give_the_rest(leaves):
    model, new, known = (
        limner.PointModel.fit(leaves),
        leaf(np.random.default_rng(98), turn=1),
        [14, 0, 5, 9, 19],
    )
    given = model.given(known, new[known], noise=0.1)
    assert given.mean == pytest.approx(new, abs=0.4)
    assert given.space.variances.sum() < 0.02 * model.space.variances.sum()


@pytest.mark.parametrize("shape", [(30, 34), (22, 30, 34)])
@pytest.mark.parametrize("mirror", [1, -1])
def test_a_surface_encloses_what_it_was_made_from(shape, mirror):
    ndim = len(shape)
    grid = limner.Grid.regular(shape, [1, 1.5, 2][:ndim], 3, np.diag([mirror, 1, 1][:ndim]))
    radius = np.linalg.norm(np.indices(shape).T - np.array(shape) / 2.1, axis=-1).T
    field = np.maximum(radius - 9.3, 4.2 - radius)  # a shell
    points, cells = surface(field, grid)
    assert np.array_equal(enclosed(points, cells, grid), field < 0)
    outside = grid.to_index(points + 0.5 * normals(points, cells))
    assert ndimage.map_coordinates(field, outside.T[::-1], order=1).min() > 0


@pytest.fixture(scope="module")
def trained():
    images, masks, _ = zip(*map(leaf_picture, range(20)), strict=True)
    return limner.train("shape", images, masks, effort=0.12)


def test_correspondence_is_found_from_masks(trained):
    before, after = trained.description_lengths
    assert after <= before
    assert trained.quality.compactness[3] > 0.9
    grid = limner.Grid.regular((96, 96))
    assert dice(trained.model.surfaces.labels(trained.shapes[3], grid).array > 0, leaf_picture(3)[1]) > 0.98


@pytest.mark.parametrize(("method", "least"), [("context", 0.97), ("profiles", 0.94), ("mean", 0.8)])
def test_the_search(trained, method, least):
    for image, mask, _ in map(leaf_picture, (100, 101, 102)):
        assert (
            dice(limner.segment(image * 7.0 - 300, trained.model, method=method).labels.array > 0, mask)
            > least
        )


def test_an_image_without_the_shape_is_refused(trained):
    with pytest.raises(limner.InputError, match="nothing in this scan"):
        limner.segment(np.random.default_rng(0).normal(80, 18, (96, 96)), trained.model)


def test_the_prior_holds_a_level_set_back_from_a_leak(trained):
    image, mask, _ = leaf_picture(103)
    y, x = np.nonzero(mask)
    image = image.astype(float)
    image[: int(y.mean()), int(x.mean()) - 9 : int(x.mean()) + 9][
        ~mask[: int(y.mean()), int(x.mean()) - 9 : int(x.mean()) + 9]
    ] += 60
    start = ndimage.binary_erosion(mask, iterations=3)
    free, held = (
        limner.contour(image, start, method="histogram", prior=prior).labels.array > 0
        for prior in (None, limner.ShapePrior(trained.model))
    )
    assert 1 - dice(held, mask) < 0.6 * (1 - dice(free, mask))


def test_landmark_files_and_the_commands(cli, refused, tmp_path):
    (tmp_path / "points").mkdir()
    for n in range(12):
        image, _, points = leaf_picture(n)
        limner.write(tmp_path / "images" / f"{n}.png", image)
        np.savetxt(tmp_path / "points" / f"{n}.csv", points[::-1], delimiter=",", header="x,y", comments="")
    model, line = tmp_path / "m.limner", ("train", "shape", tmp_path / "images", tmp_path / "points")
    status, out, _ = cli(*line, "--effort", 0.1, "-o", model, "--report", tmp_path / "r.html", "--json")
    assert (status, json.loads(out)["points"]) == (0, 24)
    assert "Specificity" in (tmp_path / "r.html").read_text()
    image, mask, _ = leaf_picture(200)
    scan, result = tmp_path / "new.png", tmp_path / "out.png"
    limner.write(scan, image)
    assert cli("segment", scan, "--model", model, "-o", result)[0] == 0
    assert dice(limner.read_labels(result).array > 0, mask) > 0.96
    assert cli("contour", scan, "--init", result, "--model", model, "-o", tmp_path / "again.png")[0] == 0
    assert "train slices" in refused("suggest", scan, "--model", model)
    (tmp_path / "points" / "5.csv").write_text("x,y\n1,2\n3,4\n5,9\n")
    assert "case 5: it has 3 landmarks" in refused(*line, "-o", model, "--force")


def test_two_labels_in_3d(tmp_path):
    images, labels = zip(*(abdomen(n, (4, 4, 5)) for n in range(6)), strict=True)
    limner.write_model(tmp_path / "m.limner", limner.train("shape", images, labels, effort=0.12).model)
    image, truth = abdomen(100)
    result = limner.segment(image, limner.read_model(tmp_path / "m.limner"))
    assert min(dice(result.labels.array == value, truth.array == value) for value in (1, 2)) > 0.92
