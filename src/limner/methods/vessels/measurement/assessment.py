"""Decide where a stenosis can be assessed, and list only the narrowings that the image confirms."""

import itertools
from collections import Counter
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy import ndimage

from limner.core.arrays import Array, Floats
from limner.core.findings import Lesion, UnassessableInterval
from limner.core.threads import thread_map
from limner.core.tree import UNRESOLVED_LIMITATIONS, Branch, Limitation, VesselTree, arc_length
from limner.methods.vessels.measurement.confirmation import is_same_vessel, is_visible
from limner.methods.vessels.measurement.parameters import AssessmentParameters
from limner.methods.vessels.measurement.reference import ReferenceProfile, fit_reference_profiles
from limner.methods.vessels.measurement.section_quality import (
    Sections,
    measure_sections,
)
from limner.methods.vessels.measurement.stenoses import Narrowing, find_narrowings, measure_lesion
from limner.methods.vessels.preprocessing import PreprocessedImage, estimate_local_noise
from limner.numerics.curves import smooth, tangents

#: A point that has lost more of its diameter is either in a lesion or not assessable.
MAX_UNLISTED_LOSS = 0.3
#: Each reference needs so many assessable points.
MIN_REFERENCE_COUNT = 3


class ImageQuality(NamedTuple):
    #: In mm: the standard deviation of the blur, and the voxel's edge vectors as rows.
    blur_sigma: float
    voxel_edges: Floats
    noise_std: float


def assess_tree(image: PreprocessedImage, tree: VesselTree) -> tuple[VesselTree, list[Lesion]]:
    """Return ``tree`` with each point's limitation, and its lesions in order along each branch."""
    parameters = AssessmentParameters()
    profiles = list(fit_reference_profiles(tree))
    all_sections = thread_map(lambda profile: measure_sections(image, profile), profiles)
    quality = _estimate_image_quality(image, tree, all_sections)
    branches, lesions = [], []
    for profile, sections in zip(profiles, all_sections, strict=True):
        limitations = _find_limitations(profile, sections, quality, parameters)
        is_narrow = (profile.branch.radii < (1 - MAX_UNLISTED_LOSS) * profile.radii) & (limitations == "")
        limitations[is_narrow] = Limitation.UNCONFIRMED_NARROWING.value
        for narrowing in find_narrowings(profile, quality.blur_sigma):
            if limitation := _check_narrowing(profile, sections, limitations, narrowing, parameters):
                limitations[narrowing.extent] = limitation
            else:
                limitations[narrowing.extent] = ""
                radius_std = _estimate_radius_std(profile, sections, narrowing, quality)
                lesions.append(measure_lesion(profile, narrowing, radius_std))
        branches.append(replace(profile.branch, limitations=limitations))
    return VesselTree(tuple(branches)), lesions


def list_unassessable_intervals(tree: VesselTree) -> list[UnassessableInterval]:
    intervals = []
    for branch in tree:
        distances, start = arc_length(branch.points), 0
        bounds = np.r_[0, (distances[1:] + distances[:-1]) / 2, distances[-1]].tolist()
        for text, run in itertools.groupby(() if branch.limitations is None else branch.limitations):
            stop = start + len(list(run))
            if text:
                intervals.append(
                    UnassessableInterval(branch.id, bounds[start], bounds[stop], Limitation(text))
                )
            start = stop
    return intervals


def _estimate_image_quality(
    image: PreprocessedImage, tree: VesselTree, all_sections: list[Sections]
) -> ImageQuality:
    blur_sigma = float(np.median(np.concatenate([sections.blur_sigmas for sections in all_sections])))
    points = tree.points[np.linspace(0, len(tree.points) - 1, 5).astype(int)]
    noise_std = float(np.median([estimate_local_noise(image, point) for point in points]))
    edges = image.lattice.edges * (np.array(image.volume.shape[::-1]) > 1)[:, None]
    return ImageQuality(
        float(np.clip(blur_sigma / image.mean_spacing, 0.8, 4) * image.mean_spacing), edges, noise_std
    )


def _find_limitations(
    profile: ReferenceProfile, sections: Sections, quality: ImageQuality, parameters: AssessmentParameters
) -> Array:
    """Return each point's limitation if it is healthy. Of several, the first in `Limitation` counts."""
    branch, reference, is_valid = profile
    directions = tangents(smooth(branch.points, 2.0))
    voxel_extents = np.linalg.norm(np.cross(directions[:, None], quality.voxel_edges), axis=2).max(axis=1)
    contrasts = _filter_along(branch, sections.lumen_intensities - sections.backgrounds)
    conditions = {
        Limitation.TOO_THIN: reference < parameters.min_radius * quality.blur_sigma,
        Limitation.THICK_SLICES: 2 * reference < parameters.min_diameter_in_slices * voxel_extents,
        Limitation.LOW_CONTRAST: contrasts < parameters.min_contrast * quality.noise_std,
        Limitation.JUNCTION: ~is_valid,
        Limitation.INDISTINCT_WALL: _filter_along(branch, sections.wall_fractions)
        < parameters.min_wall_fraction,
        Limitation.UNCERTAIN_VESSEL: np.full(
            len(reference), branch.confidence is not None and branch.confidence < parameters.min_confidence
        ),
    }
    texts = [np.array(limitation.value, object) for limitation in conditions]
    return np.select(list(conditions.values()), texts, np.array("", object))


def _filter_along(branch: Branch, values: Floats) -> Floats:
    """Return the running median of ``values`` over about one diameter of ``branch``."""
    step = max(branch.length / len(values), 1e-9)
    half_width = int(np.clip(np.median(branch.radii) / step, 2, 50))
    return np.asarray(ndimage.median_filter(values, 2 * half_width + 1, mode="nearest"))


def _check_narrowing(
    profile: ReferenceProfile,
    sections: Sections,
    limitations: Array,
    narrowing: Narrowing,
    parameters: AssessmentParameters,
) -> str:
    """Return the text of the limitation that keeps ``narrowing`` from being a lesion, or ""."""
    if (limitation := limitations[narrowing.peak_index]) in UNRESOLVED_LIMITATIONS:
        return str(limitation)
    references = []
    for indices in (narrowing.proximal, narrowing.distal):
        if indices is None:
            continue
        counts = Counter(limitations[indices])
        if counts.pop("", 0) < MIN_REFERENCE_COUNT:
            return str(max(counts, key=counts.__getitem__, default=Limitation.JUNCTION.value))
        references.append(indices[limitations[indices] == ""])
    is_confirmed = is_same_vessel(profile, sections, narrowing, references, parameters) and is_visible(
        profile, sections, narrowing, references, parameters
    )
    return "" if is_confirmed else Limitation.UNCONFIRMED_NARROWING.value


def _estimate_radius_std(
    profile: ReferenceProfile, sections: Sections, narrowing: Narrowing, quality: ImageQuality
) -> float:
    """Return the standard deviation of the least radius, from the blur, the noise and any calcium."""
    contrast = np.median((sections.lumen_intensities - sections.backgrounds)[narrowing.distal])
    has_calcium = bool(profile.branch.select_rows(narrowing.extent).calcium_volume)
    # A lumen far under the blur cannot be told from an occlusion.
    is_unresolved = profile.branch.radii[narrowing.peak_index] < 0.5 * quality.blur_sigma
    model_std = 0.17 + 0.1 * has_calcium + 0.35 * is_unresolved
    return float(quality.blur_sigma * np.hypot(model_std, 2 * quality.noise_std / contrast))
