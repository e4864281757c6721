"""Measurements of the segments between bifurcations."""

import itertools
from dataclasses import replace

import numpy as np

from limner.core.arrays import Floats
from limner.core.findings import VesselSegment
from limner.core.tree import Branch, VesselTree, arc_length, nearest_row
from limner.numerics.curves import interpolate_rows

#: A junction extends this many radii of its parent vessel along each segment.
JUNCTION_RADII = 1.25
#: A direction is measured over this many radii, next to the junction.
DIRECTION_RADII = 4.0


def measure_segments(tree: VesselTree) -> list[VesselSegment]:
    """Split each branch where its children start. Origins within one radius count as one bifurcation."""
    branches = {branch.id: branch for branch in tree}
    segments: list[VesselSegment] = []
    #: For each segment, its direction at its start and at its end; for each branch, the segment it leaves.
    directions: list[tuple[Floats, Floats]] = []
    origins: dict[int, int] = {}
    first_segments: list[tuple[int, int]] = []
    for branch in tree:
        distances = arc_length(branch.points)
        forks = {b.id: nearest_row(branch.points, b.points[0]) for b in tree if b.parent == branch.id}
        boundaries = _choose_boundaries(branch, sorted(forks.values()))
        for child_id, fork in forks.items():
            origins[child_id] = len(segments) + int(np.abs(np.array(boundaries[1:]) - fork).argmin())
        first_segments.append((branch.id, len(segments)))
        parent = branches.get(branch.parent)
        margin = (
            JUNCTION_RADII * parent.radii[nearest_row(parent.points, branch.points[0])] if parent else 0.0
        )
        for first, last in itertools.pairwise(boundaries):
            end_margin = JUNCTION_RADII * branch.radii[last] * (last < len(distances) - 1)
            part = branch.select_rows(slice(first, last + 1))
            core = _remove_margins(part, margin, end_margin)
            directions.append((_compute_direction(core), -_compute_direction(core.select_rows(_REVERSED))))
            segments.append(
                VesselSegment(
                    id=len(segments),
                    parent=len(segments) - 1 if first else -1,
                    branch=branch.id,
                    start=float(distances[first]),
                    end=float(distances[last]),
                    length=part.length,
                    minimal_diameter=2 * float(core.radii.min()),
                    mean_diameter=2 * float(core.radii.mean()),
                    maximal_diameter=2 * float(core.radii.max()),
                    takeoff_angle=None,
                    bifurcation_angle=None,
                    quality=core.quality,
                )
            )
            margin = end_margin
    for branch_id, index in first_segments:
        segments[index] = replace(segments[index], parent=origins.get(branch_id, -1))
    return _add_angles(segments, directions)


_REVERSED = slice(None, None, -1)


def _choose_boundaries(branch: Branch, forks: list[int]) -> list[int]:
    distances, boundaries = arc_length(branch.points), [0]
    for fork in forks:
        if (
            min(distances[fork] - distances[boundaries[-1]], distances[-1] - distances[fork])
            > branch.radii[fork]
        ):
            boundaries.append(fork)
    return [*boundaries, len(distances) - 1]


def _remove_margins(part: Branch, start_margin: float, end_margin: float) -> Branch:
    """Return ``part`` without its ends; at least its middle third remains."""
    distances = arc_length(part.points)
    bounds = min(start_margin, distances[-1] / 3), distances[-1] - min(end_margin, distances[-1] / 3)
    first, last = (int(np.abs(distances - bound).argmin()) for bound in bounds)
    return part.select_rows(slice(first, max(last, first + 1) + 1))


def _compute_direction(part: Branch) -> Floats:
    """Return the unit chord over the first few radii of ``part``."""
    length = DIRECTION_RADII * float(part.radii.mean())
    start, end = interpolate_rows(np.array([0.0, length]), arc_length(part.points), part.points)
    return np.asarray((end - start) / (np.linalg.norm(end - start) + 1e-30))


def _add_angles(
    segments: list[VesselSegment], directions: list[tuple[Floats, Floats]]
) -> list[VesselSegment]:
    def compute_angle(first: Floats, second: Floats) -> float:
        return float(np.degrees(np.arccos(np.clip(first @ second, -1, 1))))

    daughters: dict[int, list[Floats]] = {}
    for segment in sorted(segments, key=lambda segment: -segment.mean_diameter):
        daughters.setdefault(segment.parent, []).append(directions[segment.id][0])
    return [
        replace(
            segment,
            takeoff_angle=(
                compute_angle(directions[segment.parent][1], directions[segment.id][0])
                if segment.parent >= 0
                else None
            ),
            bifurcation_angle=(
                compute_angle(*daughters[segment.id][:2]) if len(daughters.get(segment.id, ())) > 1 else None
            ),
        )
        for segment in segments
    ]
