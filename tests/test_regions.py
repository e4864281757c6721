import numpy as np
import pytest
from scipy import ndimage, stats

import limner
from limner import InputError
from limner.metrics.regions import dice
from limner.models.mixture import Mixture


def ball(shape, centre, radius, spacing=1):
    offsets = (np.indices(shape).T - centre[::-1]) * np.broadcast_to(spacing, len(shape))[::-1]
    return radius > np.linalg.norm(offsets, axis=-1).T


def noisy(array, sigma=0.15, seed=0):
    return array + np.random.default_rng(seed).normal(0, sigma, np.shape(array))


DISC, OTHER = ball((90, 120), (40, 45), 24), ball((90, 120), (92, 45), 16)
SIDES = (1, 1, 2.5)
SPHERE = ball((22, 56, 56), (27, 28, 11), 17, SIDES)


def test_mixture_recovers_its_parameters_and_density():
    rng, covariance = np.random.default_rng(0), [[1, 0.6], [0.6, 0.5]]
    samples = np.vstack(
        [rng.multivariate_normal([-2, 0], covariance, 6000), rng.normal([2, 1], 0.7, (14000, 2))]
    ).T
    mixture = Mixture.fit(samples, 2, 1e-6)
    first = mixture.means[:, 0].argmin()
    assert mixture.weights[first] == pytest.approx(0.3, abs=0.01)
    assert np.allclose(mixture.covariances[first], covariance, atol=0.05)
    parts = zip(mixture.weights, mixture.means, mixture.covariances, strict=True)
    expected = sum(
        weight * stats.multivariate_normal(mean, spread).pdf(samples.T) for weight, mean, spread in parts
    )
    assert np.allclose(mixture.log_density(samples), np.log(expected))


@pytest.mark.parametrize("sigma", [0, 0.15])
@pytest.mark.parametrize("colour", [False, True])
def test_cut_from_a_box(colour, sigma):
    array = np.where(DISC[..., None], (1, 0, 0.2), (0, 0.6, 0.4)) if colour else 1.0 * (DISC | OTHER)
    assert dice(limner.cut(noisy(array, sigma), box=(68, 73, 12, 17)).labels.array == 1, DISC) > 0.98


def test_cut_from_a_box_in_millimetres_on_a_flipped_volume():
    grid = limner.Grid.regular(SPHERE.shape, SIDES, (100, 0, 0), np.diag([-1, 1, 1]))
    result = limner.cut(limner.Image(noisy(-300.0 * SPHERE, 60), grid), box=(53, 8, 7, 93, 48, 48))
    assert dice(result.labels.array == 1, SPHERE) > 0.97


def test_scribbles_are_hard_and_keep_their_values():
    scribbles = np.zeros(DISC.shape, np.int16)
    scribbles[45, 30:50], scribbles[45, 88:96], scribbles[5, 5:110], scribbles[30, 40] = 2035, 7, 1, 1
    labels = limner.cut(noisy(1.0 * (DISC | OTHER)), scribbles=scribbles).labels.array
    assert np.array_equal(labels[scribbles > 0], scribbles[scribbles > 0])
    assert (
        min(dice(labels == 2035, DISC), dice(labels == 7, OTHER), dice(labels == 1, ~(DISC | OTHER))) > 0.97
    )


def test_one_scribble_gives_its_object_and_not_its_lookalike():
    scribbles = np.zeros(DISC.shape, np.uint8)
    scribbles[45, 30:50] = 5
    assert dice(limner.cut(noisy(1.0 * (DISC | OTHER)), scribbles=scribbles).labels.array == 5, DISC) > 0.98


def test_a_correction_takes_a_region_away():
    cutter = limner.Cutter(noisy(1.0 * (DISC | OTHER)), box=(12, 17, 112, 73), background=2)
    assert dice(cutter.result.labels.array == 1, DISC | OTHER) > 0.97
    strokes = np.zeros(DISC.shape, np.uint8)
    strokes[45, 84:100] = 2
    assert dice(cutter.correct(strokes).labels.array == 1, DISC) > 0.97
    with pytest.raises(InputError, match="label 6 is new"):
        cutter.correct(3 * strokes)


@pytest.mark.parametrize("box", [(0, 0, 119, 89), (40, 45, 40, 45), (39, 44, 40, 45), (-20, -20, 70, 200)])
@pytest.mark.parametrize("array", [noisy(1.0 * DISC), np.ones(DISC.shape), np.where(DISC, 1, np.nan)])
def test_odd_boxes_and_images_stay_inside_the_box(array, box):
    labels = limner.cut(array, box=box).labels.array
    labels[max(box[1], 0) : box[3] + 1, max(box[0], 0) : box[2] + 1] = 0
    assert not labels.any()


def test_a_long_thin_box_and_a_box_all_struck_out():
    line = np.zeros((60, 4000))
    line[31] = 1
    assert np.array_equal(limner.cut(noisy(line, 0.02), box=(0, 31, 3999, 31)).labels.array, line)
    with pytest.raises(InputError, match="whole box"):
        limner.cut(line, box=(5, 5, 9, 9), scribbles=np.ones(line.shape), background=1)


def test_tissues_under_a_bias_field():
    truth = 1 + np.digitize(ndimage.gaussian_filter(noisy(np.zeros((40, 48, 48)), 1), 2), (-0.02, 0.02))
    gain = np.broadcast_to(np.exp(np.linspace(-0.3, 0.3, 48)), truth.shape)
    scan = noisy(np.array([0, 40, 80, 110])[truth] * gain, 7)
    result = limner.tissues(scan, 3)
    assert result.converged
    assert (
        np.mean(result.labels.array == truth)
        > 0.96
        > np.mean(limner.tissues(scan, 3, bias=False).labels.array == truth)
    )
    assert np.abs(result.bias.array / gain - 1).mean() < 0.02
    assert result.means.ravel() == pytest.approx([40, 80, 110], abs=2)
    assert np.allclose(result.memberships.array.sum(axis=-1), 1, atol=1e-5)


def test_tissues_of_several_channels_inside_a_mask():
    truth, mask = 1 + DISC + 2 * OTHER, np.indices(DISC.shape)[0] > 30
    labels = limner.tissues(
        noisy(np.array([[0, 0, 0], [0, 0, 0], [1, 0, 0], [0, 1, 1]])[truth], 0.3), 3, mask=mask
    ).labels
    assert np.mean(labels.array == truth * mask) > 0.99


@pytest.mark.parametrize(
    ("array", "classes"), [(np.ones((9, 9)), 2), (DISC, 3), (noisy(DISC), 1), (np.full((9, 9), np.nan), 2)]
)
def test_tissues_that_are_not_there_are_refused(array, classes):
    with pytest.raises(InputError):
        limner.tissues(array, classes)


@pytest.mark.parametrize(
    "method", ["cut", "histogram", "chan-vese", "geodesic", "propagation", "snake", "snake-distance"]
)
def test_every_contour_finds_both_discs(method):
    rough = 4 * ball(DISC.shape, (41, 44), 20) + 9 * ball(DISC.shape, (92, 46), 12)
    result = limner.contour(noisy(1.0 * DISC - OTHER, 0.08), rough, method=method)
    assert result.converged
    least = 0.88 if method == "propagation" else 0.96  # it halts at the foot of an edge, short of the crest
    assert min(dice(result.labels.array == 4, DISC), dice(result.labels.array == 9, OTHER)) > least


@pytest.mark.parametrize("method", ["cut", "histogram", "chan-vese"])
@pytest.mark.parametrize("radius", [11, 21])
def test_contours_in_thick_slices_from_inside_and_outside(method, radius):
    rough = ball(SPHERE.shape, (28, 27, 11), radius, SIDES)
    result = limner.contour(noisy(1.0 * SPHERE, 0.25), rough, method=method, spacing=SIDES)
    assert dice(result.labels.array > 0, SPHERE) > 0.96


def test_a_shape_prior_holds_the_contour_back():
    def left_half(label, points, distance):
        return np.where(points[:, 0] > 40.5, -2.0, 0.0)

    labels = limner.contour(
        noisy(1.0 * DISC), ball(DISC.shape, (32, 45), 14), prior=left_half, reach=20
    ).labels.array
    assert dice(labels > 0, DISC & (np.indices(DISC.shape)[1] <= 40)) > 0.95


def test_curvature_smooths_and_small_masks_survive():
    spiky = DISC.copy()
    spiky[45, 60:80] = True
    assert dice(limner.contour(np.zeros(DISC.shape), spiky, method="curvature").labels.array > 0, DISC) > 0.99
    dot = np.pad(np.ones((2, 2)), 20)
    assert np.array_equal(limner.contour(noisy(dot, 0.02), dot).labels.array, dot)


def test_results_do_not_depend_on_the_thread_count(monkeypatch):
    scan, results = noisy(2.0 + SPHERE, 0.5), []
    for threads in ("1", "3"):
        monkeypatch.setenv("LIMNER_THREADS", threads)
        contours = (
            limner.contour(scan, ndimage.binary_erosion(SPHERE), method=m) for m in ("cut", "histogram")
        )
        results.append(
            [
                r.labels.array
                for r in (limner.tissues(scan, 2), limner.cut(scan, box=(5, 5, 2, 50, 50, 20)), *contours)
            ]
        )
    assert np.array_equal(*results)


def test_the_three_commands(cli, refused, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    grid = limner.Grid.regular(SPHERE.shape, SIDES)
    limner.write("scan.nii", limner.Image(noisy(1.0 + SPHERE), grid))
    limner.write("rough.nrrd", limner.Labels(ndimage.binary_erosion(SPHERE), grid))
    for *arguments, label in (
        ("cut", "--box", "7,8,3,47,48,19", "--voxel", 1),
        ("cut", "--scribbles", "rough.nrrd", 1),
        ("tissues", "--classes", 2, "--memberships", "soft.nii.gz", 2),
        ("contour", "--init", "rough.nrrd", 1),
    ):
        assert cli(*arguments, "scan.nii", "-o", "out.nii.gz", "--report", "r.html", "--force") == (0, "", "")
        assert dice(limner.read_labels("out.nii.gz").array == label, SPHERE) > 0.97
        assert (tmp_path / "r.html").read_text().count("<figure>") == 12
    assert len(limner.read("soft.nii.gz")) == 2
    assert "input" in refused("contour", "scan.nii", "--init", "rough.nrrd", "-o", "rough.nrrd", "--force")
    assert "--force" in refused(
        "contour", "scan.nii", "--init", "rough.nrrd", "-o", "new.nii", "--report", "r.html"
    )
    assert "volume" in refused("tissues", "scan.nii", "--classes", 2, "-o", "a.png")
    assert "6 finite" in refused("cut", "scan.nii", "--box", "1,2,3,4", "-o", "new.nii")
    assert "outside" in refused("cut", "scan.nii", "--box", "-9,-9,5,-40,-40,9", "-o", "new.nii")
    assert "--scribbles" in refused("cut", "scan.nii", "-o", "new.nii")
    assert "2D" in refused(
        "contour", "scan.nii", "--init", "rough.nrrd", "--method", "snake", "-o", "new.nii"
    )
    assert not (tmp_path / "new.nii").exists()


def test_real_brain(real_data):
    truth = limner.read_labels(real_data / "brain" / "tissues.nii.gz")
    labels = limner.tissues(limner.read(real_data / "brain" / "t1.nii.gz"), 3, mask=truth).labels
    assert min(score.dice for score in limner.score(labels, truth).labels.values()) > 0.91
