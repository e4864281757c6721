"""Rasterization of cross-sections to a signed distance field, a mask and a closed mesh."""

import math
from dataclasses import dataclass, replace

import numpy as np
from scipy.spatial import KDTree

from limner.core.arrays import Floats, Ints
from limner.core.grid import Grid
from limner.core.image import Labels
from limner.core.jit import kernel
from limner.core.tree import VesselTree
from limner.methods.vessels.lumen.cross_sections import Lumen
from limner.numerics.curves import frames, tangents
from limner.numerics.filters import gaussian
from limner.numerics.meshes import surface
from limner.numerics.resampling import resampled
from limner.numerics.sampling import Lattice, point_at, span
from limner.numerics.vectors import along, dot, load, nearest_on_segment


@dataclass(frozen=True, eq=False)
class LumenDistanceField:
    """Narrow-band signed distance to the lumen boundary, on ``roi_slices`` of a 3D ``grid``."""

    distance: Floats
    grid: Grid
    roi_slices: tuple[slice, ...]

    def to_mask(self, grid: Grid) -> Labels:
        """Return the voxels whose centres are in the lumen, on the image's 2D or 3D ``grid``."""
        array = np.zeros(self.grid.shape, np.uint8)
        array[self.roi_slices] = self.distance < 0
        return Labels(array.reshape(grid.shape), grid)

    def restrict_to_tree(self, tree: VesselTree, edited: VesselTree) -> LumenDistanceField:
        """Return the lumen of ``tree`` less the voxels whose nearest wall is not in ``edited``."""
        points, radii = tree.points, tree.radii
        is_kept = KDTree(edited.points).query(points)[0] < 1e-3
        if is_kept.all():
            return self
        band = float(self.distance.max())
        voxels = np.argwhere(self.distance < band)
        positions = self.grid.cropped(self.roi_slices).to_world(voxels[:, ::-1])
        wall_distances = []
        for is_member in (is_kept, ~is_kept):
            distances, nearest = KDTree(points[is_member]).query(positions)
            wall_distances.append(distances - radii[is_member][nearest])
        distance = self.distance.copy()
        distance[tuple(voxels[wall_distances[0] > wall_distances[1].clip(0.5 * band)].T)] = band
        return replace(self, distance=distance)

    def to_mesh(self) -> tuple[Floats, Ints]:
        """Return vertices in LPS mm, and triangles that are anticlockwise seen from outside."""
        if self.distance.min() >= 0:
            return np.empty((0, 3)), np.empty((0, 3), np.int32)
        return surface(self.distance, self.grid.cropped(self.roi_slices), self.grid.spacing.max())


def build_distance_field(
    lumens: list[Lumen], grid: Grid, plane_normal: Floats | None, lumen_maps: list[tuple[Floats, Grid]]
) -> LumenDistanceField:
    """Return the union of ``lumens`` and of the regions where a map of ``lumen_maps`` is over one half."""
    grid = grid.as_volume()
    band = float(grid.spacing.max())
    margin = max((float(lumen.wall_distances.max()) for lumen in lumens), default=0.0) + band
    extents = [lumen.points for lumen in lumens] + [map_grid.corners() for _, map_grid in lumen_maps]
    roi_slices = grid.window(np.concatenate(extents), margin)
    roi_grid = grid.cropped(roi_slices)
    distance = np.full(roi_grid.shape, band, np.float32)
    for probability, map_grid in lumen_maps:
        box = roi_grid.window(map_grid.corners(), 0.0)
        # Across a wall, the probability falls from 1 to 0 within about two voxels.
        field = resampled(probability, map_grid, roi_grid.cropped(box))
        field -= 0.5
        field *= -2 * band
        np.minimum(distance[box], field, out=distance[box])
    # A thinner lumen could fall between voxel centres and give a disconnected mask.
    min_radius = 0.55 * float(np.sort(grid.spacing)[1])
    for lumen in lumens:
        wall_distances = np.where(
            lumen.wall_distances > 0, np.maximum(lumen.wall_distances, min_radius), -band
        )
        first, second = frames(tangents(lumen.points), plane_normal)
        _rasterize_sections(
            distance,
            Lattice.of(roi_grid),
            np.column_stack([lumen.points, first, second, wall_distances]),
            band,
        )
    return LumenDistanceField(distance, grid, roi_slices)


def convert_mask_to_lumen_map(mask: Labels) -> tuple[Floats, Grid]:
    """Return a cropped probability map that is smooth, and over one half exactly in ``mask``."""
    grid = mask.grid.as_volume()
    volume = Labels(mask.array.reshape(grid.shape), grid)
    cropped = volume.cropped(volume.around(3 * grid.spacing.max()))
    inside = (cropped.array != 0).astype(np.float32)
    return np.float32(0.52) * inside + np.float32(0.48) * gaussian(inside, 0.7), cropped.grid


@kernel
def _rasterize_sections(distance: Floats, lattice: Lattice, sections: Floats, band: float) -> None:
    """Update ``distance`` from ``sections``, each a centre, two normals, and the wall distances."""
    ray_count, last = sections.shape[1] - 9, len(sections) - 2
    for n in range(last + 1):
        start_section, end_section = sections[n], sections[n + 1]
        a, b, max_radius = load(start_section, 0), load(end_section, 0), 0.0
        for ray in range(9, 9 + ray_count):
            max_radius = max(max_radius, start_section[ray], end_section[ray])
        edge = along(b, a, -1.0)
        length = math.sqrt(dot(edge, edge)) + 1e-12
        for z in range(*span(lattice, 2, a, b, max_radius + band, distance.shape[0])):
            for y in range(*span(lattice, 1, a, b, max_radius + band, distance.shape[1])):
                for x in range(*span(lattice, 0, a, b, max_radius + band, distance.shape[2])):
                    fraction, offset = nearest_on_segment(point_at(lattice, x + 0.0, y + 0.0, z + 0.0), a, b)
                    # Each segment is a slab, not a capsule, whose round ends would fill in a stenosis.
                    overshoot = abs(dot(offset, edge)) / length - 0.5 * length
                    radial = math.sqrt(dot(offset, offset))
                    if max(overshoot, radial - max_radius) >= distance[z, y, x]:
                        continue
                    angle_fraction = (
                        math.atan2(dot(offset, load(start_section, 6)), dot(offset, load(start_section, 3)))
                        / (2 * math.pi)
                        + 1
                    )
                    ray, blend = int(angle_fraction * ray_count), angle_fraction * ray_count % 1.0
                    first_column, second_column = 9 + ray % ray_count, 9 + (ray + 1) % ray_count
                    wall_distance = (1 - fraction) * (
                        start_section[first_column]
                        + blend * (start_section[second_column] - start_section[first_column])
                    )
                    wall_distance += fraction * (
                        end_section[first_column]
                        + blend * (end_section[second_column] - end_section[first_column])
                    )
                    distance[z, y, x] = min(distance[z, y, x], max(radial - wall_distance, overshoot))
