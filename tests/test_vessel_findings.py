"""Segments, dilations, and the limits on what is listed as a stenosis."""

import csv

import numpy as np
import pytest
from scipy import ndimage

import limner
from limner import Branch, VesselTree
from limner.methods.vessels.measurement.assessment import assess_tree, list_unassessable_intervals
from limner.methods.vessels.measurement.segments import measure_segments
from limner.methods.vessels.preprocessing import preprocess_image
from limner.methods.vessels.tracking.parameters import TrackerParameters
from tests.scenes import BLOOD, line, scan

AXIS = line((2, 13, 13), (58, 13, 13))
X = AXIS[:, 0]
NARROWED = 1 - 0.6 * np.exp(-(((X - 30) / 3) ** 2))


def render_scan(*tubes, **options):
    return scan(*tubes, size=(60, 26, 26), **options)


def assess_radii(image, radii, **fields):
    """Assess a branch along `AXIS` whose measured radii are ``radii``, whatever ``image`` shows."""
    tree = VesselTree((Branch(0, -1, AXIS[::4], radii[::4], **fields),))
    tree, lesions = assess_tree(preprocess_image(image, TrackerParameters(), dark=False), tree)
    reasons = [one.reason for one in list_unassessable_intervals(tree) if one.start < 28 < one.end]
    return lesions, reasons


def test_a_true_narrowing_is_listed_with_an_interval_that_holds_it():
    (lesion,), reasons = assess_radii(render_scan((AXIS, 2.5 * NARROWED, BLOOD)), 2.5 * NARROWED)
    low, high = lesion.interval
    assert (50 < low < 60 < high < 70, reasons) == (True, [])


def test_a_narrowing_that_the_image_does_not_show_is_not_listed():
    assert assess_radii(render_scan((AXIS, 2.5, BLOOD)), 2.5 * NARROWED) == ([], ["unconfirmed narrowing"])


def test_a_link_between_vessels_of_different_intensity_is_not_listed():
    radii = 2.5 * NARROWED
    image = render_scan((AXIS[X > 30], radii[X > 30], 0.5 * BLOOD), (AXIS[X < 30], radii[X < 30], BLOOD))
    assert assess_radii(image, radii) == ([], ["unconfirmed narrowing"])


@pytest.mark.parametrize(
    ("radius", "options", "fields", "reason"),
    [
        (0.6, {}, {}, "too thin"),
        (3.0, {"spacing": (0.5, 0.5, 3.0)}, {}, "thick slices"),
        (2.5, {"noise": 500}, {}, "low contrast"),
        (2.5, {}, {"confidence": 0.2}, "uncertain vessel"),
    ],
)
def test_a_narrowing_that_cannot_be_judged_is_reported_as_such(radius, options, fields, reason):
    image = render_scan((AXIS, radius * NARROWED, BLOOD), **options)
    assert assess_radii(image, radius * NARROWED, **fields) == ([], [reason])


def test_a_vessel_that_motion_smears_is_not_assessed():
    image = render_scan((AXIS, 2.0, BLOOD))
    smeared = limner.Image(ndimage.uniform_filter1d(image.array, 19, axis=1), image.grid)
    assert assess_radii(smeared, 3 * NARROWED) == ([], ["motion or indistinct wall"])


def test_a_trunk_and_its_daughters_are_measured_apart():
    trunk, left, right = (
        line((0, 0, 0), (60, 0, 0)),
        line((60, 0, 0), (60 + 80 * np.cos(0.35), 80 * np.sin(0.35), 0)),
        line((60, 0, 0), (60 + 50 * np.cos(0.7), -50 * np.sin(0.7), 0)),
    )
    radii = np.r_[np.linspace(10, 8, len(trunk)), np.full(len(left) - 1, 5.0)]
    tree = VesselTree(
        (Branch(0, -1, np.vstack([trunk, left[1:]]), radii), Branch(1, 0, right, np.full(len(right), 4.0)))
    )
    first, second, third = measure_segments(tree)
    assert [(one.parent, one.branch) for one in (first, second, third)] == [(-1, 0), (0, 0), (0, 1)]
    assert [one.length for one in (first, second, third)] == pytest.approx([60, 80, 50], abs=0.3)
    assert [first.maximal_diameter, second.mean_diameter, third.minimal_diameter] == pytest.approx(
        [20, 10, 8]
    )
    assert 16 < first.minimal_diameter < first.mean_diameter < 20
    angles = [first.bifurcation_angle, second.takeoff_angle, third.takeoff_angle]
    assert angles == pytest.approx(np.degrees([1.05, 0.35, 0.7]), abs=0.5)
    assert (first.takeoff_angle, second.bifurcation_angle) == (None, None)


@pytest.mark.parametrize(("kind", "diameter"), [("fusiform", 9.0), ("saccular", 8.0), (None, 0)])
def test_dilations_are_listed_with_their_maximal_diameter(kind, diameter, tmp_path):
    radii = 2 + 2.5 * (kind == "fusiform") * np.exp(-(((X - 30) / 5) ** 2))
    sac = [(np.array([(30.0, 18.0, 13.0)]), 4.0, BLOOD)] * (kind == "saccular")
    image = render_scan((AXIS, radii, BLOOD), *sac)
    result = limner.vessels(image, (10, 13, 13))
    limner.save_vessels(tmp_path, result, image)
    rows = list(csv.DictReader((tmp_path / "dilations.csv").read_text().splitlines()))
    assert [(row["kind"], float(row["maximal_diameter"])) for row in rows] == [
        (kind, pytest.approx(diameter, abs=0.8))
    ] * bool(kind)
    assert ("<h2>Dilations" in (tmp_path / "report.html").read_text()) == bool(kind)
    assert result.lesions == []
