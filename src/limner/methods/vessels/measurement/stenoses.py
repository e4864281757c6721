"""Narrowings of a branch's radius profile, relative to its reference."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy import ndimage

from limner.core.arrays import Ints
from limner.core.findings import Lesion
from limner.core.tree import Ending, arc_length
from limner.methods.vessels.measurement.reference import ReferenceProfile

#: Fractional diameter loss: the minimum that is reported, and the value at the boundary of a lesion.
MIN_STENOSIS, BOUNDARY_STENOSIS = 0.2, 0.08
#: The reference sections lie within this many reference radii of a narrowing's ends.
REFERENCE_SEARCH_RADII = 8.0
#: The standard normal quantile of a 90% interval.
INTERVAL_QUANTILE = 1.645


class Narrowing(NamedTuple):
    """A candidate lesion, by indices of its branch's points."""

    extent: slice
    peak_index: int
    #: The points before and after it that can serve as references. An ostial narrowing has none before.
    proximal: Ints | None
    distal: Ints
    #: The standard deviation of the radii near it about the reference, as a fraction.
    ripple: float


def find_narrowings(profile: ReferenceProfile, resolution: float) -> Iterator[Narrowing]:
    """Yield the narrowings that exceed the branch's ripple and 0.8 of ``resolution``, which is in mm."""
    branch, reference, is_valid = profile
    if not is_valid.any():
        return
    distances, radii = arc_length(branch.points), branch.radii
    losses = np.where(is_valid, 1 - radii / reference, 0)
    branch_ripple = 1.48 * float(np.median(np.abs(losses[is_valid])))
    ostium = is_valid.argmax() if branch.parent >= 0 or branch.beginning == Ending.WIDER else -1
    for (extent,) in ndimage.find_objects(ndimage.label(losses > BOUNDARY_STENOSIS)[0]):
        peak_index = extent.start + int(np.median(np.flatnonzero(losses[extent] == losses[extent].max())))
        if losses[peak_index] < max(MIN_STENOSIS, 0.4 * resolution / reference[peak_index]):
            continue
        offsets = np.abs(distances - distances[peak_index]) - np.ptp(distances[extent]) / 2
        is_near = is_valid & (offsets < 2 * REFERENCE_SEARCH_RADII * reference[peak_index])
        is_near[extent] = False
        ripple = 1.48 * float(np.median(np.abs(losses[is_near]))) if is_near.any() else 1.0
        if losses[peak_index] < min(4 * max(ripple, branch_ripple), 0.45):
            continue
        # The vessel must widen again on both sides, which excludes tapers and steps at bifurcations.
        min_radius = radii[peak_index] + 0.75 * MIN_STENOSIS * reference[peak_index]
        is_reference = is_valid & (losses <= BOUNDARY_STENOSIS) & (radii > min_radius)
        search_distance = REFERENCE_SEARCH_RADII * reference[peak_index]
        proximal, distal = (
            np.flatnonzero(is_reference & (offsets > 0) & (offsets < search_distance))
            for offsets in (distances[extent.start] - distances, distances - distances[extent.stop - 1])
        )
        is_ostial = extent.start <= ostium
        if len(distal) and (is_ostial or len(proximal)):
            yield Narrowing(extent, peak_index, None if is_ostial else proximal, distal, ripple)


def measure_lesion(profile: ReferenceProfile, narrowing: Narrowing, radius_std: float) -> Lesion:
    """Return the lesion at ``narrowing``, whose least radius has the standard deviation ``radius_std``."""
    branch, (extent, peak_index, *_) = profile.branch, narrowing
    distances = arc_length(branch.points)
    radius, reference = float(branch.radii[peak_index]), float(profile.radii[peak_index])
    ratio = radius / reference
    margin = INTERVAL_QUANTILE * float(np.hypot(radius_std / reference, ratio * narrowing.ripple))
    return Lesion(
        branch=branch.id,
        point=branch.points[peak_index],
        distance=float(distances[peak_index]),
        start=float(distances[max(extent.start - 1, 0) : extent.start + 1].mean()),
        end=float(distances[extent.stop - 1 : extent.stop + 1].mean()),
        minimal_diameter=2 * radius,
        reference_diameter=2 * reference,
        calcium=branch.select_rows(extent).calcium_volume or 0.0,
        interval=(100 * max(1 - ratio - margin, 0.0), 100 * min(1 - ratio + margin, 1.0)),
    )
