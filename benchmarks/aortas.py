"""One click in the aorta of ordinary abdominal CTs, whose slices are 2.5 to 5 mm thick."""

import numpy as np
from scipy import ndimage

import limner
from benchmarks.data import DATA
from benchmarks.measuring import print_table, timed
from limner.io.cases import Cases
from limner.numerics.curves import tangents

AORTA, CAVA, PORTAL = 8, 9, 10
DIAMETER_COLUMN = "Diameter off by (mm)"


def click_in(aorta: np.ndarray, grid: limner.Grid) -> np.ndarray:
    """The deepest point of the slice that has half of the aorta below it."""
    height = int(np.quantile(np.nonzero(aorta)[0], 0.5))
    depth = ndimage.distance_transform_edt(aorta[height])
    return grid.to_world([*np.unravel_index(depth.argmax(), depth.shape)[::-1], height])


def _score_aorta(image: limner.Image, truth: limner.Labels, method: str) -> dict[str, float]:
    aorta = truth.array == AORTA
    result, seconds = timed(limner.vessels, image, click_in(aorta, image.grid), method=method)
    lumen = result.lumen.array > 0
    below = np.nonzero(aorta)[0].min() - round(30 / image.grid.spacing[2])
    return {
        "Aorta found": lumen[aorta].mean(),
        "Both iliacs": ndimage.label(lumen[below])[1] > 1 if below >= 0 else np.nan,
        "A vein joined": max(lumen[truth.array == vein].mean() for vein in (CAVA, PORTAL)) > 0.2,
        "Over 4 m of tree": result.tree.length > 4000,
        "A lesion of 50% or more": any(lesion.stenosis >= 50 for lesion in result.lesions),
        "Any lesion in the aorta": _contains_points(aorta, image.grid, [one.point for one in result.lesions]),
        "A dilation": bool(result.dilations),
        DIAMETER_COLUMN: _measure_diameter_error(aorta, image.grid, result.tree),
        "Seconds": seconds,
    }


def _contains_points(mask: np.ndarray, grid: limner.Grid, points: list[np.ndarray]) -> bool:
    return any(mask[grid.window(point, 2.0)].any() for point in points)


def _measure_diameter_error(aorta: np.ndarray, grid: limner.Grid, tree: limner.VesselTree) -> float:
    """Return the median difference from the label's diameter, where the root branch crosses the slices."""
    branch = tree.branches[0]
    indices = np.rint(grid.to_index(branch.points)).astype(int).clip(0, np.array(grid.size) - 1)
    cosines = np.abs(tangents(branch.points) @ grid.direction[:, 2])
    areas = aorta.sum(axis=(1, 2))[indices[:, 2]] * grid.spacing[:2].prod() * cosines
    is_scored = aorta[tuple(indices.T[::-1])] & (cosines > 0.9)
    return float(np.median((2 * branch.radii - 2 * np.sqrt(areas / np.pi))[is_scored]))


def _average(name: str, values: list[float]) -> object:
    if name == DIAMETER_COLUMN:
        return f"{np.nanmean(np.abs(values)):.1f}"
    return np.median(values) if name == "Seconds" else f"{np.nanmean(values):.0%}"


def aortas() -> None:
    cases, rows = list(Cases(DATA / "abdomen-ct" / "images", DATA / "abdomen-ct" / "labels").values()), []
    for method in ("graph", "particles"):
        scores = [_score_aorta(image, truth, method) for image, truth in cases[1::2]]
        rows.append(
            {"Method": f"`{method}`"}
            | {name: _average(name, [one[name] for one in scores]) for name in scores[0]}
        )
    print_table(rows)


BENCHMARKS = {"aortas": aortas}
