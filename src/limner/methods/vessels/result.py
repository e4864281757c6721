"""Result construction: numbered branches, lesions and the lumen mask."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from limner.core.arrays import Floats
from limner.core.findings import Dilation, Lesion, UnassessableInterval, VesselSegment
from limner.core.image import Labels
from limner.core.surface import Surface
from limner.core.tree import Branch, VesselTree, nearest_row
from limner.methods.vessels.lumen.cross_sections import Lumen
from limner.methods.vessels.lumen.distance_field import LumenDistanceField
from limner.methods.vessels.measurement.assessment import list_unassessable_intervals
from limner.methods.vessels.measurement.dilations import find_dilations
from limner.methods.vessels.measurement.segments import measure_segments
from limner.methods.vessels.track import Track
from limner.numerics.curves import interpolate_rows


@dataclass(frozen=True, eq=False)
class VesselResult:
    """Centrelines with their termination reasons, findings, and the lumen mask on the image's grid."""

    tree: VesselTree
    lesions: list[Lesion]
    lumen: Labels
    _distance_field: LumenDistanceField = field(repr=False)
    #: Centre of the aortic root in LPS mm; set only with ``auto=True``.
    aortic_root: Floats | None = None

    @cached_property
    def segments(self) -> list[VesselSegment]:
        """The parts of the branches between bifurcations."""
        return measure_segments(self.tree)

    @cached_property
    def dilations(self) -> list[Dilation]:
        """Fusiform dilations and saccular aneurysms."""
        return find_dilations(self.tree, self.lumen)

    @cached_property
    def unassessable(self) -> list[UnassessableInterval]:
        """Where a stenosis can be neither measured nor ruled out."""
        return list_unassessable_intervals(self.tree)

    def surface(self) -> Surface:
        """The closed triangle mesh of the lumen boundary."""
        return Surface(*self._distance_field.to_mesh())


def build_vessel_tree(lumens: dict[Track, Lumen], existing_branches: dict[Track, Branch]) -> VesselTree:
    """Assign ids to the new branches, and connect each to a point on its parent's centreline."""
    branches = dict(existing_branches)
    first_id = max((branch.id for branch in existing_branches.values()), default=-1) + 1
    for branch_id, (track, lumen) in enumerate(lumens.items(), first_id):
        calcium = 0 * lumen.radii if lumen.calcium is None else lumen.calcium
        samples = np.column_stack(
            [lumen.points, lumen.radii, lumen.uncertainty, lumen.bridged, lumen.inscribed, calcium]
        )
        parent = None if track.parent is None else branches[track.parent]
        if parent is not None:
            samples = _prepend_parent_link(samples, parent)
        branches[track] = Branch(
            branch_id,
            -1 if parent is None else parent.id,
            samples[:, :3],
            samples[:, 3],
            track.ending,
            uncertainty=samples[:, 4],
            bridged=samples[:, 5] > 0.5,
            beginning=track.beginning,
            inscribed=samples[:, 6],
            calcium=None if lumen.calcium is None else samples[:, 7],
            confidence=track.confidence,
        )
    return VesselTree(tuple(branches.values()))


def _prepend_parent_link(samples: Floats, parent: Branch) -> Floats:
    start, step = samples[0, :3], max(float(np.linalg.norm(samples[1, :3] - samples[0, :3])), 1e-9)
    direction = (samples[min(4, len(samples) - 1), :3] - start) / (min(4, len(samples) - 1) * step)
    gap = np.linalg.norm(parent.points - start, axis=1).min()
    bifurcation_sample = samples[0].copy()
    bifurcation_sample[:3] = parent.points[nearest_row(parent.points, start - gap * direction)]
    count = max(round(float(np.linalg.norm(bifurcation_sample[:3] - start)) / step), 1)
    link_samples = interpolate_rows(
        np.arange(count) / count, np.array([0.0, 1.0]), np.array([bifurcation_sample, samples[0]])
    )
    return np.vstack([link_samples, samples])
