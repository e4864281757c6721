"""Contours and their tools. The default was tuned on the first, third, ... ninth abdominal scan."""

import numpy as np
import SimpleITK as sitk
from scipy import ndimage

import limner
from benchmarks.measuring import fastest, print_table, timed
from benchmarks.potts_cases import abdomen
from limner.io.itk import to_simpleitk
from limner.metrics.regions import dice
from limner.numerics.distance import distance_to
from limner.numerics.eikonal import travel_time
from limner.numerics.filters import gaussian
from limner.numerics.snakes import snake
from limner.numerics.vesselness import frangi


def _geodesic_peer(image: limner.Image, rough: np.ndarray) -> np.ndarray:
    scan = sitk.Cast(to_simpleitk(image), sitk.sitkFloat32)
    slope = sitk.GradientMagnitudeRecursiveGaussian(scan, 1.5)
    # Its edge scale is set as a user would, from the noise inside the mask.
    scale = 2.5 * float(np.median(sitk.GetArrayViewFromImage(slope)[rough]))
    speed = sitk.Cast(sitk.Sigmoid(slope, -scale / 6, scale, 1.0, 0.0), sitk.sitkFloat32)
    start = sitk.SignedMaurerDistanceMap(
        to_simpleitk(limner.Image(rough.view(np.uint8), image.grid)), False, False, True
    )
    return (
        sitk.GetArrayFromImage(sitk.GeodesicActiveContourLevelSet(start, speed, 0.001, 1.0, 1.0, 1.0, 300))
        < 0
    )


def organs() -> None:
    def ours(method):
        return lambda image, rough: limner.contour(image, rough, method=method).labels.array > 0

    def scores(name, method, numbers, label, margin):
        runs = []
        for image, labels in map(abdomen, numbers):
            truth, sides = labels == label, image.grid.spacing
            rough = (
                distance_to(truth, sides) <= margin if margin > 0 else distance_to(~truth, sides) > -margin
            )
            found, seconds = timed(method, image, rough)
            runs.append((dice(rough, truth), dice(found, truth), seconds))
        means = dict(zip(("start", "Dice", "seconds"), np.mean(runs, axis=0).tolist(), strict=True))
        return {"": name, "cases": len(runs), **means, "worst": float(min(run[1] for run in runs))}

    few, held_out = (1, 3), [1, 3, 5, 7, *range(9, 20)]
    for method in ("cut", "histogram"):
        ours(method)(np.pad(np.ones((9, 9, 9)), 9), np.pad(np.ones((5, 5, 5)), 11))
    print_table(
        [
            scores("liver eroded 8 mm", ours("cut"), held_out, 6, -8),
            scores("liver dilated 6 mm", ours("cut"), held_out, 6, 6),
            scores("spleen eroded 4 mm", ours("cut"), held_out, 1, -4),
            scores("left kidney dilated 4 mm", ours("cut"), held_out, 3, 4),
            *(
                scores(f"liver eroded, {name}", ours(name), few, 6, -8)
                for name in ("cut", "histogram", "geodesic")
            ),
            scores("liver eroded, SimpleITK geodesic", _geodesic_peer, few, 6, -8),
        ]
    )


def _row(name: str, ours: tuple, theirs: tuple, agreement: str) -> dict[str, object]:
    return {
        "": name,
        "limner s": ours[1],
        "peer s": theirs[1],
        "times faster": theirs[1] / ours[1],
        "result": agreement,
    }


def curves() -> None:
    from skimage.draw import polygon2mask
    from skimage.segmentation import active_contour, chan_vese

    y, x = np.indices((512, 512)) - 256.0
    truth = np.hypot(x, y) < 130 + 14 * np.cos(3 * np.arctan2(y, x))
    image = ndimage.gaussian_filter(truth * 1.0, 1.5) + np.random.default_rng(0).normal(0, 0.2, truth.shape)
    angles = np.linspace(0, 2 * np.pi, 400, endpoint=False)
    ring, blurred = 256 + 165 * np.column_stack([np.cos(angles), np.sin(angles)]), gaussian(image, 3)

    def our_snake():
        return snake(-np.hypot(*np.gradient(blurred)), ring, balloon=-0.2).points

    snakes = fastest(our_snake), fastest(active_contour, blurred, ring, alpha=0.1, beta=1.0, gamma=0.01)
    masks = polygon2mask(truth.shape, snakes[0][0][:, ::-1]), polygon2mask(truth.shape, snakes[1][0])
    rough = np.hypot(x, y) < 110
    regions = (
        fastest(limner.contour, image, rough, method="chan-vese"),
        fastest(chan_vese, image, 0.1, init_level_set=rough - 0.5),
    )
    print_table(
        _row(name, *runs, "Dice {:.3f} against {:.3f}".format(*(dice(mask, truth) for mask in found)))
        for name, runs, found in (
            ("snake", snakes, masks),
            ("Chan-Vese", regions, (regions[0][0].labels.array > 0, regions[1][0])),
        )
    )


def filters() -> None:
    import skfmm

    image = abdomen(0)[0]
    sides, scales = image.grid.spacing, (1.5, 3.0, 4.5)
    speed = 1 / (1 + np.square(gaussian(image.array, 1.0) - 100) / 2500)
    source, seed = np.zeros(speed.shape, bool), tuple(side // 2 for side in speed.shape)
    source[seed] = True
    ours = fastest(travel_time, speed, source, sides)
    theirs = fastest(sitk.FastMarching, to_simpleitk(limner.Image(speed, image.grid)), [seed[::-1]])
    other = fastest(skfmm.travel_time, 1.0 - source, speed.astype(float), sides[::-1].tolist(), order=1)
    apart = np.abs(ours[0] / np.maximum(sitk.GetArrayFromImage(theirs[0]), 1e-9) - 1)

    def their_frangi():
        scan = sitk.Cast(to_simpleitk(image), sitk.sitkFloat32)
        measures = [
            sitk.ObjectnessMeasure(sitk.SmoothingRecursiveGaussian(scan, s) * s**2, 0.5, 0.5, 30, False)
            for s in scales
        ]
        return np.max([sitk.GetArrayViewFromImage(measure) for measure in measures], axis=0)

    lines = fastest(frangi, image.array, scales, sides, 30.0), fastest(their_frangi)
    print_table(
        [
            _row(
                "fast marching, SimpleITK", ours, theirs, f"median relative difference {np.median(apart):.0e}"
            ),
            _row("fast marching, scikit-fmm", ours, other, ""),
            _row(
                "Frangi, SimpleITK",
                *lines,
                f"correlation {np.corrcoef(lines[0][0].ravel(), lines[1][0].ravel())[0, 1]:.2f}",
            ),
        ]
    )


BENCHMARKS = {run.__name__: run for run in (organs, curves, filters)}
