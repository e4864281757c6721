"""The peer for vessels: SimpleITK's Frangi filter, thresholded, grown from the click, and thinned."""

from collections.abc import Callable

import numpy as np
import SimpleITK as sitk

import limner
from benchmarks.measuring import timed
from benchmarks.vessel_cases import Case
from limner.io.itk import to_simpleitk
from limner.metrics.centrelines import score_centrelines, skeleton

_LEVELS = np.geomspace(0.7, 0.02, 14)  # as shares of the response at the clicks


def frangi(
    case: Case,
    scales: tuple[float, ...],
    window: tuple[float, float] | None,
    score_mask: Callable[[limner.Labels], dict[str, float]] | None = None,
) -> tuple[limner.Labels, float]:
    """The mask at the level that scores best against the truth, and the seconds that one level takes."""
    response, filtering = timed(_vesselness, case, scales, window)
    array = sitk.GetArrayViewFromImage(response)
    seeds = []
    for click in case.clicks:  # as a user would, move to the strongest response nearby
        near = case.image.grid.window(click, 3 * case.image.grid.spacing.min())
        peak = np.unravel_index(array[near].argmax(), array[near].shape)
        seeds.append(tuple(int(part.start + at) for part, at in zip(near, peak, strict=True)))
    at_clicks = min(float(array[seed]) for seed in seeds)
    best, best_mask, best_seconds = -1.0, None, 0.0
    for level in _LEVELS * at_clicks:
        grown, growing = timed(
            sitk.ConnectedThreshold, response, [seed[::-1] for seed in seeds], level, 1e30, 1, 1
        )
        mask = limner.Labels(sitk.GetArrayFromImage(grown), case.image.grid)
        score = score_mask(mask) if score_mask else vars(score_centrelines(mask, case.truth, case.tolerance))
        if score["overlap"] > best:
            best, best_mask, best_seconds = score["overlap"], mask, growing + timed(skeleton, mask)[1]
        if score["precision"] < 0.5 * best:  # it has leaked, and lower levels only leak more
            break
    assert best_mask is not None
    return best_mask, filtering + best_seconds


def _vesselness(case: Case, scales: tuple[float, ...], window: tuple[float, float] | None) -> sitk.Image:
    image = sitk.Cast(to_simpleitk(limner.Image(case.image.grey(), case.image.grid)), sitk.sitkFloat32)
    if window:
        image = sitk.Clamp(image, sitk.sitkFloat32, *window)
    response = None
    for scale in scales:
        smoothed = sitk.SmoothingRecursiveGaussian(image, scale) * scale**2
        measure = sitk.ObjectnessMeasure(smoothed, 0.5, 0.5, 5.0, True, 1, not case.dark)
        response = measure if response is None else sitk.Maximum(response, measure)
    return response
