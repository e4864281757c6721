"""Lumen estimation: contours for every track, then model-based radii for thin vessels, parents first."""

from dataclasses import replace

import numpy as np

from limner.core.arrays import Floats
from limner.core.image import Image
from limner.core.threads import serial_algebra, thread_map
from limner.core.tree import nearest_row
from limner.methods.vessels.lumen.cross_sections import (
    Lumen,
    mask_points_inside_parent,
    segment_cross_sections,
)
from limner.methods.vessels.lumen.radius_estimation import ImagingPrior, RadiusEstimate, estimate_radii
from limner.methods.vessels.preprocessing import PreprocessedImage
from limner.methods.vessels.track import Track
from limner.methods.vessels.tube_response import BACKGROUND, REFERENCE_INTENSITY
from limner.numerics.curves import smooth

#: Radius range, in PSF sigmas, over which the disc fit is blended into the non-circular contour.
_BLEND_RADIUS_RANGE = (5.5, 7.5)


def estimate_lumens(
    image: Image, preprocessed: PreprocessedImage, tracks: list[Track], dark: bool
) -> dict[Track, Lumen]:
    """Estimate the lumen of ``tracks``, which lists parents first. A single slice gets no disc fit."""
    lumens = dict(
        zip(
            tracks, thread_map(lambda track: segment_cross_sections(preprocessed, track), tracks), strict=True
        )
    )
    if preprocessed.planar:
        return lumens
    fits: dict[Track | None, RadiusEstimate | None] = {None: None}

    def fit_track(track: Track) -> RadiusEstimate | None:
        lumen, prior = lumens[track], _build_prior(preprocessed, track, fits.get(track.parent))
        valid = ~mask_points_inside_parent(track, lumen.points) & (
            lumen.radii < (_BLEND_RADIUS_RANGE[1] + 2) * prior.blur_sigma
        )
        if valid.sum() < 6 or lumen.radii.min() > _BLEND_RADIUS_RANGE[1] * prior.blur_sigma:
            return None
        return estimate_radii(
            image, lumen.points, lumen.radii.clip(None, 10 * prior.blur_sigma), valid, prior, dark
        )

    with serial_algebra():
        while ready_tracks := [
            t for t in lumens if t not in fits and (t.parent in fits or t.parent not in lumens)
        ]:
            fits |= dict(zip(ready_tracks, thread_map(fit_track, ready_tracks), strict=True))
    return {track: _blend_estimates(track, lumen, fits[track]) for track, lumen in lumens.items()}


def _build_prior(
    preprocessed: PreprocessedImage, track: Track, parent: RadiusEstimate | None
) -> ImagingPrior:
    intensity = float(np.median(track.states[:40, REFERENCE_INTENSITY]))
    background = float(np.median(track.states[:, BACKGROUND]))
    # The fit samples the original image, so subtract the preprocessing blur.
    blur_sigma = np.sqrt(
        max(
            track.statistics.blur_sigma**2 - (0.7 * preprocessed.mean_spacing) ** 2,
            (0.6 * preprocessed.mean_spacing) ** 2,
        )
    )
    relative_std = 0.2
    if parent:
        bifurcation_index = nearest_row(parent.points, track.states[0])
        intensity = parent.lumen_intensity[bifurcation_index]
        blur_sigma = parent.blur_sigma[bifurcation_index]
        relative_std = 0.03
    return ImagingPrior(
        float(intensity),
        float(max(intensity - background, 0.5 * track.statistics.contrast)),
        float(blur_sigma),
        relative_std,
    )


def _blend_estimates(track: Track, lumen: Lumen, fit: RadiusEstimate | None) -> Lumen:
    if fit is None:
        return lumen
    blend_weight = np.interp(lumen.radii / fit.blur_sigma, _BLEND_RADIUS_RANGE, (1, 0))
    fitted = smooth(fit.radii, 0.3, ~mask_points_inside_parent(track, lumen.points) * 1.0, order=1)
    radii: Floats = lumen.radii + blend_weight * (fitted - lumen.radii)
    radii[radii < np.where(lumen.bridged, 0.45, 0.05) * fit.blur_sigma] = 0.0
    shapes = (lumen.wall_distances + 1e-9) / (lumen.radii[:, None] + 1e-9)
    shapes = 1 + (shapes - 1) * np.interp(radii / fit.blur_sigma, (1.5, 3), (0, 1))[:, None]
    shapes /= np.sqrt(np.square(shapes).mean(axis=1, keepdims=True))
    points = lumen.points + blend_weight[:, None] * (smooth(fit.points, 1.5) - lumen.points)
    return replace(
        lumen,
        points=points,
        wall_distances=radii[:, None] * shapes,
        bridged=lumen.bridged & (radii < 0.8 * fit.blur_sigma),
        calcium=fit.calcium,
    )
