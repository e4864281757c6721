import csv

import numpy as np
import pytest
from scipy import ndimage

import limner
from benchmarks.coronaries import lesion_errors
from benchmarks.stenosis_cases import narrowed_tube
from limner import Branch, VesselTree
from limner.methods.vessels.lumen import cross_section_model
from limner.methods.vessels.measurement.reference import fit_reference_profiles
from limner.methods.vessels.measurement.stenoses import find_narrowings, measure_lesion
from limner.numerics.curves import curvatures
from tests.scenes import BLOOD, line, scan

ARC = np.arange(0, 90, 0.3)
AXIS = np.column_stack([ARC, 0 * ARC, 0 * ARC])


def dip(at, depth, width=2.0):
    return 1 - depth * np.exp(-0.5 * ((ARC - at) / width) ** 2)


def lesions_of(radii, *children):
    ripple = 1 + ndimage.gaussian_filter1d(np.random.default_rng(0).normal(0, 0.04, len(ARC)), 2)
    tree = VesselTree((Branch(0, -1, AXIS, radii * ripple, beginning=limner.Ending.WIDER), *children))
    return [
        measure_lesion(profile, narrowing, 0.1)
        for profile in fit_reference_profiles(tree)
        for narrowing in find_narrowings(profile, 0.4)
    ]


def side_branch(at, radius):
    points = line((at, 0, 0), (at + 15, 20, 0))[::3]
    return Branch(1, 0, points, np.full(len(points), radius))


def test_the_reference_follows_the_taper():
    (lesion,) = lesions_of(np.linspace(2.4, 1.0, len(ARC)) * dip(60, 0.5))
    assert lesion.stenosis == pytest.approx(50, abs=2)
    assert lesion.reference_diameter == pytest.approx(2 * (2.4 - 1.4 * 60 / 90), rel=0.03)
    assert (lesion.distance, lesion.length) == (pytest.approx(60, abs=0.7), pytest.approx(7.7, abs=1.2))


@pytest.mark.parametrize("known", [True, False])
def test_a_step_at_a_fork_is_no_lesion(known):
    assert lesions_of(np.interp(ARC, (40, 42), (2.2, 1.45)), *[side_branch(40, 1.9)] * known) == []


def test_a_lesion_beyond_a_fork_is_judged_by_its_own_side():
    (lesion,) = lesions_of(np.interp(ARC, (40, 42), (2.2, 1.6)) * dip(50, 0.5), side_branch(40, 1.85))
    assert lesion.stenosis == pytest.approx(50, abs=3)


@pytest.mark.parametrize(
    ("shape", "expected"),
    [
        (dip(30, 0.6) * dip(45, 0.4), [60, 40]),
        (dip(45, 0.5, 7), [50]),
        (dip(0, 0.55), [55]),
        (dip(45, -0.6, 3), []),
        (dip(15, -0.6, 2.5) * dip(40, -0.6, 2.5), []),
        (dip(45, 1.6).clip(0), [100]),
    ],
    ids=["two", "long", "ostial", "aneurysm", "two aneurysms", "occlusion"],
)
def test_kinds_of_lesion(shape, expected):
    assert [one.stenosis for one in lesions_of(2 * shape)] == pytest.approx(expected, abs=4)


def test_the_discs_match_a_blurred_picture_and_their_slopes_match_differences():
    section = np.zeros((1, cross_section_model.PARAMETER_COUNT))
    section[0, : cross_section_model.CALCIFICATIONS + 4] = (
        0.4,
        -0.3,
        1.5,
        4.0,
        0.3,
        1.0,
        1.1,
        -0.1,
        0,
        0,
        0,
        0,
        3.5,
        1.0,
        1.4,
        2.0,
    )
    y, x = (np.indices((401, 401)) - 200) / 20
    sharp = (
        -0.1
        + 0.4 * (np.hypot(x, y) < 4)
        + 0.7 * (np.hypot(x - 0.4, y + 0.3) < 1.5)
        + 2 * (np.hypot(x - 3.5, y - 1) < 1.4)
    )
    places, extent = np.random.default_rng(0).uniform(-0.7, 0.7, (200, 2)), np.array([7.0])
    values, slopes = cross_section_model.render_sections(section, places, extent, 1)
    expected = ndimage.map_coordinates(ndimage.gaussian_filter(sharp, 22), 200 + 140 * places.T[::-1])
    assert np.abs(values[0] - expected).max() < 0.01
    for step, slope in zip(0.03 * np.eye(cross_section_model.PARAMETER_COUNT), slopes[0], strict=False):
        ahead, behind = (
            cross_section_model.render_sections(section + sign * step, places, extent, 1)[0][0]
            for sign in (1, -1)
        )
        assert np.abs((ahead - behind) / 0.06 - slope).max() < 0.03


@pytest.mark.parametrize("calcium", [False, True])
def test_stenoses_are_measured_through_blur_and_beside_calcium(calcium):
    tubes = [narrowed_tube(seed, calcium) for seed in range(50, 54)]
    results = [limner.vessels(tube.image, tube.clicks) for tube in tubes]
    errors = np.abs([e[:2] for t, r in zip(tubes, results, strict=True) for e in lesion_errors(t, r.lesions)])
    assert (errors.mean(axis=0) < (0.1, 5)).all()
    assert [len(result.lesions) for result in results] == [1] * 4
    assert np.median([result.lesions[0].calcium for result in results]) == pytest.approx(
        7 * calcium, abs=4 if calcium else 0.3
    )


def test_curvature_and_tortuosity_of_a_helix():
    turns = np.linspace(0, 4 * np.pi, 400)
    helix = np.column_stack([10 * np.cos(turns), 10 * np.sin(turns), 4 * turns])
    jittered = helix + np.random.default_rng(0).normal(0, 0.02, helix.shape)
    assert curvatures(jittered, 2.0)[20:-20] == pytest.approx(10 / 116, rel=0.05)
    assert Branch(0, -1, helix, 1 + 0 * turns).tortuosity == pytest.approx(np.sqrt(116) / 4 - 1, rel=1e-3)


def test_the_tables_and_the_report_show_a_lesion(cli, tmp_path):
    points = line((3, 20, 15), (57, 20, 15))
    limner.write(
        tmp_path / "ct.nii", scan((points, 2 - 1.2 * np.exp(-(((points[:, 0] - 35) / 3) ** 2)), BLOOD))
    )
    assert "% in branch 0" in cli("vessels", tmp_path / "ct.nii", "--point", "10,20,15", "-o", tmp_path)[1]
    (lesion,), (branch,), profile = (
        list(csv.DictReader((tmp_path / f"{name}.csv").read_text().splitlines()))
        for name in ("lesions", "branches", "profile")
    )
    assert [float(lesion[name]) for name in ("x", "minimal_diameter")] == pytest.approx([35, 1.6], abs=0.3)
    assert float(lesion["percent_stenosis"]) == pytest.approx(60, abs=4)
    (stored,) = limner.read_vessels(tmp_path).lesions
    assert stored.interval[0] < stored.stenosis < stored.interval[1] < 75
    assert stored.stenosis == pytest.approx(float(lesion["percent_stenosis"]), abs=0.01)
    assert float(branch["tortuosity"]) < 0.01
    row = profile[len(profile) // 4]
    assert [float(row[n]) for n in ("area", "diameter", "inscribed_diameter")] == pytest.approx(
        [4 * np.pi, 4, 4], rel=0.06
    )
    assert "narrowest" in (tmp_path / "report.html").read_text()


def test_dim_blood_in_mr_is_no_narrowing():
    from tests import scenes

    axis = scenes.line((-5, 20, 15), (65, 20, 15))
    scan = scenes.scan((axis, 2.0, 220), noise=0)
    signal = 1 - 0.45 * np.exp(-(((np.arange(120) / 2 - 35) / 4) ** 4))
    noisy = np.abs(scan.array * signal + np.random.default_rng(0).normal(8, 4, scan.array.shape))
    result = limner.vessels(limner.Image(noisy, scan.grid), (10, 20, 15))
    assert result.lesions == []
    assert scenes.radius_near((35, 20, 15), result.tree) == pytest.approx(2, abs=0.2)
