"""Transforms and registration, against known transforms and SimpleITK."""

import itertools

import numpy as np
import pytest
import SimpleITK as sitk
from scipy import ndimage
from scipy.optimize import approx_fprime
from scipy.spatial.transform import Rotation

import limner
from limner.io.itk import to_simpleitk
from limner.metrics.regions import dice
from limner.phantoms.organs import abdomen
from limner.registration.deformable import unfolded
from limner.registration.images import pyramid
from limner.registration.levels import Level
from limner.registration.placing import _correlations, overlaid


@pytest.fixture
def random():
    return np.random.default_rng(0)


def linear(kind, ndim, random, angle=0.2):
    turn = Rotation.from_rotvec(np.array([0.4, -0.3, 0.8] if ndim == 3 else [0, 0, 1]) * angle).as_matrix()[
        :ndim, :ndim
    ]
    stretch = {"rigid": np.eye(ndim), "similarity": 1.1 * np.eye(ndim)}.get(
        kind, np.eye(ndim) + random.normal(0, 0.05, (ndim, ndim))
    )
    return limner.Affine.of(turn @ stretch, random.normal(0, 8, ndim))


def wavy(grid, random, size=3.0):
    noise = ndimage.gaussian_filter(random.normal(size=(grid.ndim, *grid.shape)), (0, *[1.2] * grid.ndim))
    return limner.Field((size * noise / noise.std()).astype(np.float32), grid)


@pytest.mark.parametrize("ndim", [2, 3])
@pytest.mark.parametrize("kind", ["rigid", "similarity", "affine", "thin-plate", "gaussian"])
def test_points_recover_their_transform(kind, ndim, random):
    true, (points, others) = linear(kind, ndim, random, 2.5), random.normal(0, 30, (2, 12, ndim))
    assert limner.align_points(points, true(points), kind)(others) == pytest.approx(true(others), abs=1e-6)


@pytest.mark.parametrize("kind", ["thin-plate", "gaussian"])
def test_radial_transforms_pass_through_their_points_and_invert(kind, random):
    points, others = random.uniform(0, 100, (2, 15, 3))
    moved = points + random.normal(0, 2, points.shape)
    bent = limner.align_points(points, moved, kind)
    assert bent(points) == pytest.approx(moved)
    assert bent.inverse()(bent(others)) == pytest.approx(others, abs=0.01)
    assert np.abs(limner.align_points(points, moved, kind, smoothing=10)(points) - moved).max() > 0.1


def test_a_rigid_fit_never_mirrors_and_too_few_points_are_refused(random):
    points = random.normal(size=(8, 3))
    assert np.linalg.det(limner.align_points(points, -points).matrix) == pytest.approx(1)
    with pytest.raises(limner.InputError, match="do not fix"):
        limner.align_points(np.outer(range(5), [1, 2, 3]), points[:5])


@pytest.mark.parametrize("suffix", [".h5", ".tfm", ".mat"])
def test_itk_reads_our_files_and_resamples_alike(suffix, tmp_path, random):
    image, labels = abdomen(0)
    transform = linear("affine", 3, random)
    if suffix == ".h5":
        transform = wavy(limner.Grid.regular((13, 12, 15), 20, [-140, -110, -120]), random).then(transform)
    limner.write_transform(tmp_path / f"t{suffix}", transform)
    theirs, points = sitk.ReadTransform(str(tmp_path / f"t{suffix}")), random.uniform(-80, 80, (20, 3))
    assert transform(points) == pytest.approx(np.array([theirs.TransformPoint(p) for p in points]), abs=1e-3)
    assert limner.read_transform(tmp_path / f"t{suffix}")(points) == pytest.approx(
        transform(points), abs=1e-3
    )
    assert transform.inverse()(transform(points)) == pytest.approx(points, abs=0.01)
    source = to_simpleitk(limner.Image(image.array.astype(np.float32), image.grid))
    expected = sitk.GetArrayFromImage(sitk.Resample(source, theirs))
    assert np.quantile(np.abs(transform.resample(image, image.grid).array - expected), 0.999) < 0.5
    odd = limner.Labels(np.array([0, -7, 1000])[labels.array], labels.grid)
    nearest = sitk.GetArrayFromImage(
        sitk.Resample(to_simpleitk(limner.Image(odd.array, odd.grid)), theirs, sitk.sitkNearestNeighbor)
    )
    moved = transform.resample(odd, odd.grid)
    assert moved.values() == [-7, 1000]
    assert dice(moved.array == 1000, nearest == 1000) > 0.97


@pytest.mark.parametrize("shape", [(9, 11), (7, 9, 11)])
def test_folds_are_found_and_smoothed_away(shape, random):
    grid, stretch = limner.Grid.regular(shape, 2), linear("affine", len(shape), random)
    assert stretch.on(grid).jacobians() == pytest.approx(np.linalg.det(stretch.matrix), rel=1e-4)
    wild = wavy(grid, random, 6)
    assert wild.jacobians().min() < 0 < unfolded(wild).jacobians().min()


def test_the_mismatch_gradient(random):
    fixed, moving = random.normal(size=(2, 3, 4, 5, 2)).astype(np.float32)
    level = Level(limner.Grid.regular((3, 4, 5)), fixed, moving, np.ones((3, 4, 5), np.float32))
    shifts = random.uniform(0.2, 0.7, (3, 3, 4, 5)).astype(np.float32)
    slopes = approx_fprime(
        shifts.ravel(), lambda x: level.mismatch(x.reshape(shifts.shape).astype(np.float32))[0], 1e-3
    )
    assert level.mismatch(shifts)[1].ravel() == pytest.approx(slopes, abs=0.05)


def picture_or_volume(ndim):
    image, labels = abdomen(1, (3, 3, 4) if ndim == 3 else (1.5, 1.5, 50))
    if ndim == 3:
        return image, labels
    grid = limner.Grid.regular(image.grid.shape[1:], 1.5, image.grid.origin[:2])
    return limner.Image(image.array[2], grid), limner.Labels(labels.array[2], grid)


@pytest.mark.parametrize("ndim", [2, 3])
@pytest.mark.parametrize("kind", ["rigid", "similarity", "affine"])
def test_images_recover_their_transform_whatever_their_scale_and_place(kind, ndim, random):
    (image, labels), true = picture_or_volume(ndim), linear(kind, ndim, random)
    true = true.then(limner.Affine.of(np.eye(ndim), [500] * ndim))
    grid = limner.Grid.regular(
        tuple(n + 8 for n in image.grid.shape), image.grid.spacing * 1.1, image.grid.origin + 475
    )
    moving = limner.Image(true.inverse().resample(image, grid, None).array / 300 + 7, grid)
    points = image.grid.to_world(np.argwhere(labels.array)[:, ::-1])
    error = np.linalg.norm(limner.align_images(image, moving, kind)(points) - true(points), axis=1)
    assert error.mean() < 0.4 * image.grid.typical_side


@pytest.mark.parametrize("ndim", [2, 3])
def test_dense_registration_undoes_a_warp_without_folding(ndim, random, monkeypatch):
    image, labels = picture_or_volume(ndim)
    warp = wavy(limner.Grid.regular((9,) * ndim, 32, -130), random, 6)
    moving, marks = warp.resample(image, image.grid, None), warp.resample(labels, image.grid)
    found = limner.align_images(image, moving)
    assert (
        dice(found.resample(marks, image.grid).array > 0, labels.array > 0)
        > 0.96
        > dice(marks.array > 0, labels.array > 0)
    )
    assert found.first.jacobians().min() > 0
    spline = limner.align_images(image, moving, "thin-plate")
    assert dice(spline.resample(marks, image.grid).array > 0, labels.array > 0) > 0.94
    monkeypatch.setenv("LIMNER_THREADS", "1")
    assert np.array_equal(limner.align_images(image, moving).first.shifts, found.first.shifts)


def test_a_blank_image_is_refused():
    with pytest.raises(limner.InputError, match="blank"):
        limner.align_images(np.zeros((20, 20)), np.eye(20))


@pytest.mark.parametrize("shape", [(5, 6), (4, 5, 6)])
def test_jacobians_are_the_least_determinant_at_a_cells_corners(shape, random):
    field, steps = wavy(limner.Grid.regular(shape, 2), random), np.eye(len(shape), dtype=int)[::-1]
    places = np.moveaxis(field.places(field.grid), 0, -1)
    for cell in np.ndindex(*np.subtract(shape, 1)):
        volumes = [
            np.linalg.det(
                [places[*cell + (corner | step)] - places[*cell + (corner & ~step)] for step in steps]
            )
            for corner in np.ndindex(*[2] * len(shape))
        ]
        assert field.jacobians()[cell] == pytest.approx(min(volumes) / 2 ** len(shape), abs=1e-3)


def test_the_correlation_at_every_shift_is_that_of_the_overlap(random):
    fixed, moving = random.normal(size=(2, 6, 7)), random.normal(size=(2, 8, 5))
    correlations, counts = _correlations(fixed, moving)
    for y, x in itertools.product(range(-4, 7), range(-5, 4)):
        a = fixed[:, max(-y, 0) : 8 - y, max(-x, 0) : 5 - x]
        b = moving[:, max(y, 0) : 6 + y, max(x, 0) : 7 + x]
        a, b = ((part - part.mean(axis=(1, 2), keepdims=True)).ravel() for part in (a, b))
        assert (correlations[y, x], counts[y, x]) == pytest.approx((np.corrcoef(a, b)[0, 1], len(a) / 2))


@pytest.mark.parametrize("other", ["01", "11", "22"])
def test_a_scan_is_placed_by_its_organs_and_not_by_the_bodys_outline(other, real_data):
    """By their intensities alone, these abdomens match case 08 best a quarter of a metre off."""
    images, livers = [], []
    for name in ("case08.nii.gz", f"case{other}.nii.gz"):
        labels = limner.read_labels(real_data / "abdomen-ct" / "labels" / name)
        images.append(pyramid(limner.read_image(real_data / "abdomen-ct" / "images" / name)))
        livers.append(labels.grid.to_world(np.argwhere(labels.array == 6).mean(axis=0)[::-1]))
    assert np.linalg.norm(overlaid(*images, 18)(livers[0]) - livers[1]) < 70
