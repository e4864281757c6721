"""Stenoses, diameters and aneurysms on real scans that the assessment was not tuned on."""

from functools import cache

import numpy as np
from scipy import ndimage
from scipy.spatial import KDTree

import limner
from benchmarks.data import DATA
from benchmarks.measuring import print_table
from benchmarks.painted_lesions import PaintedLesion, paint_lesions
from benchmarks.real_vessel_cases import RealCase, get_case_groups
from limner.numerics.curves import resample


@cache
def _load_case(group: str) -> RealCase:
    return get_case_groups()[group][1]()


def _match_lesion(point: np.ndarray, radius: float, lesions: list[limner.Lesion]) -> limner.Lesion | None:
    near = [lesion for lesion in lesions if np.linalg.norm(lesion.point - point) < 3 * radius]
    return max(near, key=lambda lesion: lesion.stenosis, default=None)


def _score_painted(name: str, pairs: list[tuple[PaintedLesion, limner.Lesion | None]]) -> dict[str, object]:
    found = [(painted.stenosis, lesion) for painted, lesion in pairs if lesion]
    errors = np.array([lesion.stenosis - stenosis for stenosis, lesion in found])
    return {
        "Scan": name,
        "Painted": len(pairs),
        "Found": len(found),
        "Within 8 points": int(np.count_nonzero(np.abs(errors) <= 8)),
        "In the interval": sum(
            lesion.interval[0] <= stenosis <= lesion.interval[1] for stenosis, lesion in found
        ),
        "Mean error": f"{errors.mean():+.1f}" if found else "",
    }


def measure_painted_lesions() -> None:
    rows = []
    for case in map(_load_case, ("coronary", "aneurysm")):
        pairs = []
        for seed in range(3):
            image, painted = paint_lesions(case, seed)
            lesions = limner.vessels(image, case.clicks).lesions
            pairs += [(lesion, _match_lesion(lesion.point, lesion.radius, lesions)) for lesion in painted]
        rows.append(_score_painted(case.name, pairs))
    print_table(rows)


def measure_lesion_stability() -> None:
    """Compare the list of lesions of one painted scan with those after changes that should not matter."""
    case, rows = _load_case("coronary"), []
    image, clicks = paint_lesions(case, 0)[0], case.clicks
    array, grid = image.array, image.grid
    flip, halve = np.diag([-1.0, 1, 1, 1]), np.diag([0.5, 0.5, 0.5, 1])
    flip[0, 3], halve[:3, 3] = grid.size[0] - 1, -0.25
    upsampled = ndimage.zoom(array, 2, order=1, mode="nearest", grid_mode=True)
    reference = limner.vessels(image, clicks).lesions
    for name, other, points, seed in (
        ("Another seed", image, clicks, 1),
        ("Click moved one voxel", image, clicks + grid.spacing[0] * grid.direction[:, 0], 0),
        ("Flipped", limner.Image(array[..., ::-1], limner.Grid(grid.shape, grid.affine @ flip)), clicks, 0),
        ("Plus 1024", limner.Image(array + 1024, grid), clicks, 0),
        (
            "Upsampled twice",
            limner.Image(upsampled, limner.Grid(upsampled.shape, grid.affine @ halve)),
            clicks,
            0,
        ),
    ):
        lesions = limner.vessels(other, points, seed=seed).lesions
        differences = [
            abs(match.stenosis - lesion.stenosis)
            for lesion in reference
            if (match := _match_lesion(lesion.point, lesion.reference_diameter / 2, lesions))
        ]
        rows.append(
            {
                "Change": name,
                "Found again": f"{len(differences)} of {len(reference)}",
                "New": len(lesions) - len(differences),
                "Greatest difference (points)": max(differences, default=np.nan),
            }
        )
    print_table(rows)


def _is_supported(lesion: limner.Lesion, case: RealCase) -> bool:
    """Return whether the label's volume near ``lesion`` is under 60% of that in a tube of its reference."""
    grid, radius = case.truth.grid, lesion.reference_diameter / 2
    box = grid.window(lesion.point, 2 * radius)
    positions = grid.cropped(box).to_world(np.argwhere(case.truth.array[box])[:, ::-1])
    volume = np.count_nonzero(np.linalg.norm(positions - lesion.point, axis=1) < radius) * grid.voxel_volume
    return bool(0 < volume < 0.6 * 4 / 3 * np.pi * radius**3)


def measure_diameters() -> None:
    """Score the unpainted scans against the radii of their published centrelines."""
    rows = []
    for case in map(_load_case, ("coronary", "aneurysm")):
        dataset, case_name = case.name.split()
        truth = np.loadtxt(DATA / dataset / "centrelines" / f"{case_name}.csv", delimiter=",", skiprows=1)
        result = limner.vessels(case.image, case.clicks)
        samples = np.vstack(
            [
                resample(np.column_stack([b.points, b.radii, b.inscribed, b.limitations == ""]), 0.2)
                for b in result.tree
            ]
        )
        distances, nearest = KDTree(samples[:, :3]).query(truth[:, 1:4])
        is_scored = (distances < 1) & (samples[nearest, 5] == 1)
        errors = 2 * (samples[nearest, 4] - truth[:, 4])[is_scored]
        severe = [lesion for lesion in result.lesions if lesion.stenosis >= 50]
        rows.append(
            {
                "Scan": case.name,
                "Voxel (mm)": float(np.median(case.image.grid.spacing)),
                "Centreline assessed": f"{is_scored.mean():.0%}",
                "Diameter bias (mm)": f"{errors.mean():+.2f}",
                "Absolute error (mm)": np.abs(errors).mean(),
                "Lesions of 50% or more": len(severe),
                "Unsupported": sum(not _is_supported(lesion, case) for lesion in severe),
                "Dilations": ", ".join(f"{d.kind} {d.maximal_diameter:.1f} mm" for d in result.dilations),
            }
        )
    print_table(rows)


BENCHMARKS = {
    "painted-lesions": measure_painted_lesions,
    "lesion-stability": measure_lesion_stability,
    "diameters": measure_diameters,
}
