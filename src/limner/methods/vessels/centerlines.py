"""Entry point of ``limner centerlines``: tree extraction from a lumen mask."""

from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike
from scipy import ndimage
from scipy.spatial import KDTree

from limner.core.arrays import Bools, Floats, Ints
from limner.core.errors import InputError
from limner.core.grid import Grid
from limner.core.image import Image, Labels
from limner.core.interop import ImageLike, as_labels
from limner.core.limits import check_size
from limner.core.progress import announce
from limner.core.threads import serial_algebra
from limner.core.tree import Ending, arc_length, nearest_row
from limner.methods.vessels.lumen.cross_sections import Lumen
from limner.methods.vessels.lumen.distance_field import build_distance_field, convert_mask_to_lumen_map
from limner.methods.vessels.lumen.refinement import estimate_lumens
from limner.methods.vessels.lumen.statistics import LumenStatistics
from limner.methods.vessels.measurement.assessment import assess_tree
from limner.methods.vessels.minimal_paths import MinimalPath, trace_minimal_paths
from limner.methods.vessels.polylines import build_track_from_polyline
from limner.methods.vessels.preprocessing import PreprocessedImage, preprocess_image
from limner.methods.vessels.result import VesselResult, build_vessel_tree
from limner.methods.vessels.track import Track, assign_main_branches
from limner.methods.vessels.tracking.parameters import TrackerParameters
from limner.methods.vessels.tube_response import RADIUS
from limner.numerics.curves import smooth
from limner.numerics.distance import distance_to
from limner.numerics.eikonal import travel_time
from limner.numerics.filters import gaussian
from limner.numerics.sampling import in_space, sample


@serial_algebra()
def centerlines(
    mask: ImageLike,
    *,
    label: int | None = None,
    points: ArrayLike | None = None,
    voxel: bool = False,
    spacing: ArrayLike | None = None,
) -> VesselResult:
    """Compute the result of `vessels` from a lumen mask. Each connected component becomes a tree.

    Args:
        mask: 2D or 3D.
        label: The lumen's value. By default, all but 0.
        points: The root of a component's tree, in LPS mm. By default, its widest free end.
        voxel: ``points`` are indices, column first.
        spacing: The voxel size of a NumPy ``mask``, x first.
    """
    labels = as_labels(mask, spacing)
    lumen = Labels(labels.array != 0 if label is None else labels.array == label, labels.grid)
    if not lumen.array.any():
        raise InputError("the mask is empty" if label is None else f"the mask has no label {label}")
    if label is None and len(np.unique(labels.array[lumen.bounds()][..., ::3])) > 200:
        raise InputError("this looks like a scan, not a mask: use `vessels`, or threshold it")
    starts = np.empty((0, 3)) if points is None else in_space(labels.grid.locate(points, voxel=voxel))
    volume_grid = labels.grid.as_volume()
    roi_slices = Labels(lumen.array.reshape(volume_grid.shape), volume_grid).around(
        4 * volume_grid.spacing.max()
    )
    grid = volume_grid.cropped(roi_slices)
    check_size(grid.shape, 40)
    inside = lumen.array.reshape(volume_grid.shape)[roi_slices] != 0
    preprocessed = preprocess_image(Image(inside, grid), TrackerParameters(), dark=False)
    announce("Tracing the centrelines")
    # Includes voxel and interpolation blur.
    blur_sigma = np.sqrt(TrackerParameters().smoothing_sigma ** 2 + 0.25) * preprocessed.mean_spacing
    tracks = convert_paths_to_tracks(
        preprocessed,
        _trace_mask_paths(preprocessed, inside, grid, starts),
        LumenStatistics(1, 1, 0, 0.05, 9, 9, -np.inf, blur_sigma, blur_sigma),
    )
    if not tracks:
        raise InputError("nothing in the mask is much longer than it is wide: give a mask of vessels")
    announce("Measuring the lumen")
    lumens = estimate_lumens(Image(preprocessed.volume, grid), preprocessed, tracks, dark=False)
    tree = build_vessel_tree(
        {track: _constrain_to_mask(preprocessed, track, lumen) for track, lumen in lumens.items()}, {}
    )
    distance_field = build_distance_field([], volume_grid, None, [convert_mask_to_lumen_map(lumen)])
    return VesselResult(*assess_tree(preprocessed, tree), lumen, distance_field)


def _constrain_to_mask(preprocessed: PreprocessedImage, track: Track, lumen: Lumen) -> Lumen:
    """Use the maximal inscribed spheres where cross-sections are unreliable: in bulbs and tight bends."""
    nearest = track.states[KDTree(track.states[:, :3]).query(lumen.points)[1]]
    depths = smooth(nearest[:, RADIUS], 1.0)
    slopes = np.abs(np.gradient(depths) / np.gradient(arc_length(lumen.points)).clip(1e-9))
    bulb_weight = np.interp(depths / preprocessed.mean_spacing, (7, 10), (0, 1)) * ndimage.binary_dilation(
        slopes > 0.25, iterations=4
    )
    centre_values, medial_values = (
        sample(preprocessed.volume, preprocessed.lattice, samples[:, :3])
        for samples in (lumen.points, nearest)
    )
    off_axis = ndimage.binary_dilation(
        (centre_values < 0.6 * medial_values) | (lumen.radii < 0.45 * depths), iterations=2
    )
    blend_weight = smooth(np.maximum(bulb_weight, off_axis), 1.0, order=1)[:, None]
    points = lumen.points + blend_weight * (smooth(nearest[:, :3], 1.5) - lumen.points)
    return replace(
        lumen,
        points=points,
        wall_distances=lumen.wall_distances + blend_weight * (depths[:, None] - lumen.wall_distances),
        calcium=None,
    )


def convert_paths_to_tracks(
    preprocessed: PreprocessedImage,
    paths: list[MinimalPath],
    statistics: LumenStatistics,
    *,
    fit: bool = False,
) -> list[Track]:
    tracks = [
        build_track_from_polyline(preprocessed, samples[:, :3], samples[:, 3], statistics, fit=fit)
        for samples, _ in paths
    ]
    for track, (_, parent) in zip(tracks, paths, strict=True):
        track.parent, track.beginning = (
            (None, Ending.UNKNOWN) if parent < 0 else (tracks[parent], Ending.JOINED)
        )
    return assign_main_branches(tracks)


def _trace_mask_paths(
    preprocessed: PreprocessedImage, inside: Bools, grid: Grid, starts: Floats
) -> list[MinimalPath]:
    """Trace the minimal paths of each connected component in two passes.

    The first starts at the deepest voxel and finds the end points. The second starts at the widest end.
    """
    depth = (distance_to(~inside, grid.spacing) - np.float32(0.4 * preprocessed.mean_spacing)).clip(
        0, 200 * preprocessed.mean_spacing
    )
    # Fast marching is 6-connected, so diagonal neighbours are joined through a low-speed rim.
    rim = gaussian(inside, 0.5) > 0
    speed = np.where(
        inside, np.square(gaussian(depth, 0.7) / np.float32(preprocessed.mean_spacing)) + 0.02, 1e-3 * rim
    )
    speed, voxels = speed.astype(np.float32), np.flatnonzero(inside)
    components = ndimage.label(inside, np.ones((3, 3, 3)))[0].ravel()[voxels]
    positions, depths = _get_voxel_coordinates(voxels, grid), depth.ravel()[voxels]
    order = np.lexsort((depths, components))
    roots = order[np.flatnonzero(np.diff(components[order], append=0))]

    def trace_paths() -> list[MinimalPath]:
        sources = np.zeros(inside.shape, bool)
        sources.ravel()[voxels[roots]] = True
        return trace_minimal_paths(preprocessed, travel_time(speed, sources, grid.spacing), depth, inside)

    widths = 0.6 * depths[roots]  # a bulb much wider than every end stays the root
    initial_roots, paths = roots.copy(), trace_paths()
    for samples, _ in sorted(paths, key=lambda path: -_compute_end_radius(path[0]))[:100]:
        if (
            _compute_end_radius(samples)
            > widths[component := components[end := nearest_row(positions, samples[-1])] - 1]
        ):
            roots[component], widths[component] = end, _compute_end_radius(samples)
    for start in starts:
        nearest_index = nearest_row(positions, start)
        component_indices = np.flatnonzero(components == components[nearest_index])
        centrality = depths[component_indices] - 0.6 * np.linalg.norm(
            positions[component_indices] - positions[nearest_index], axis=1
        )
        roots[components[component_indices[0]] - 1] = component_indices[centrality.argmax()]
    return paths if (roots == initial_roots).all() else trace_paths()


def _get_voxel_coordinates(voxels: Ints, grid: Grid) -> Floats:
    return grid.to_world(np.transpose(np.unravel_index(voxels, grid.shape)[::-1]))


def _compute_end_radius(samples: Floats) -> float:
    return float(np.median(samples[-10:, 3]))
