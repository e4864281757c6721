"""The vessel path between two points."""

import numpy as np

from limner.core.arrays import Floats
from limner.core.errors import InputError
from limner.core.tree import Ending, arc_length, nearest_row
from limner.methods.vessels.lumen.statistics import LumenStatistics
from limner.methods.vessels.polylines import build_track_from_polyline
from limner.methods.vessels.preprocessing import PreprocessedImage
from limner.methods.vessels.track import Track, compute_signed_distance, reverse_track
from limner.methods.vessels.tracking.baselines import compute_vesselness_speed
from limner.methods.vessels.tracking.particle_model import BRIDGED
from limner.methods.vessels.tube_response import RADIUS, RESPONSE_THRESHOLD, TUBE_RESPONSE
from limner.numerics.curves import smooth
from limner.numerics.eikonal import minimal_path, travel_time

#: Maximum length without tube response that a path may cross, in seed radii.
_MAX_GAP_RADII = 6


def find_route(image: PreprocessedImage, tracks: list[Track], start: Floats, end: Floats) -> Track:
    """Return the path through ``tracks`` if they connect both points, else the minimal vesselness path."""
    (start_chain, start_indices), (end_chain, end_indices) = (
        _find_ancestor_chain(image, tracks, point) for point in (start, end)
    )
    if not (common_ancestors := [track for track in start_chain if track in end_chain]):
        return _find_minimal_path(image, start, end, tracks[0].statistics)
    start_depth, end_depth = start_chain.index(common_ancestors[0]), end_chain.index(common_ancestors[0])
    middle = common_ancestors[0].states[
        min(start_indices[start_depth], end_indices[end_depth]) : max(
            start_indices[start_depth], end_indices[end_depth]
        )
        + 1
    ]
    states = np.vstack(
        [
            *(
                reverse_track(track.states[1 : index + 1])
                for track, index in zip(start_chain[:start_depth], start_indices, strict=False)
            ),
            middle if start_indices[start_depth] <= end_indices[end_depth] else reverse_track(middle),
            *[
                track.states[1 : index + 1]
                for track, index in zip(end_chain[:end_depth], end_indices, strict=False)
            ][::-1],
        ]
    )
    if len(states) < 4:
        raise InputError("the two points are at the same place in the vessel: choose them further apart")
    return Track(states, Ending.CHOSEN, common_ancestors[0].statistics, None, Ending.CHOSEN)


def _find_ancestor_chain(
    image: PreprocessedImage, tracks: list[Track], point: Floats
) -> tuple[list[Track], list[int]]:
    """Return the tracks from the one containing ``point`` to its root, and the junction index in each."""
    chain = [min(tracks, key=lambda track: compute_signed_distance(track.states, point))]
    indices = [nearest_row(chain[0].states, point)]
    if (
        compute_signed_distance(chain[0].states, point)
        > 3 * image.mean_spacing + chain[0].states[indices[0], RADIUS]
    ):
        return [], []
    while parent := chain[-1].parent:
        indices.append(nearest_row(parent.states, chain[-1].states[0]))
        chain.append(parent)
    return chain, indices


def _find_minimal_path(
    image: PreprocessedImage, start: Floats, end: Floats, statistics: LumenStatistics
) -> Track:
    volume_grid = image.lattice.grid(image.volume.shape)
    roi_slices = volume_grid.window(
        [start, end], 0.6 * float(np.linalg.norm(end - start)) + 8 * statistics.radius
    )
    grid, speed = volume_grid.cropped(roi_slices), compute_vesselness_speed(image, roi_slices, statistics)
    sources, first, last = (
        np.zeros(grid.shape, bool),
        *np.rint(grid.to_index([start, end])).astype(int).clip(0, np.array(grid.size) - 1),
    )
    sources[*first[::-1]] = True
    points = grid.to_world(
        minimal_path(travel_time(speed + 0.004, sources, grid.spacing), last, grid.spacing)
    )
    radii = np.full(len(points), statistics.radius)
    for _ in range(2):  # one fit changes a radius by a bounded factor
        track = build_track_from_polyline(
            image, smooth(points, 3.0), smooth(radii, 5.0, order=1), statistics, fit=True
        )
        points, radii = track.states[:, :3], track.states[:, RADIUS]
    gaps, arc = track.states[:, TUBE_RESPONSE] < 1.2 * track.states[:, RESPONSE_THRESHOLD], arc_length(points)
    if (
        gaps.mean() > 0.4
        or np.diff(np.r_[0, arc[~gaps], arc[-1]]).max()
        > _MAX_GAP_RADII * statistics.radius + 6 * image.mean_spacing
    ):
        raise InputError("no vessel joins the two points: check that both are in the same tree")
    track.states[:, BRIDGED], track.beginning, track.ending = gaps, Ending.CHOSEN, Ending.CHOSEN
    return track
