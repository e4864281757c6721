"""Minimal path tree of a region, backtracked from its farthest tips (Sato et al., 2000)."""

import itertools
import math

import numpy as np
from scipy.spatial.distance import cdist

from limner.core.arrays import Bools, Floats, Ints
from limner.core.errors import notices
from limner.core.jit import kernel
from limner.core.tree import arc_length
from limner.methods.vessels.preprocessing import PreprocessedImage
from limner.methods.vessels.tracking.occupancy_map import FREE, VISITED, create_occupancy_map, mark_visited
from limner.methods.vessels.tracking.tree_builder import MAX_BRANCHES
from limner.methods.vessels.tube_response import RADIUS
from limner.numerics.curves import fan, frames, resample, smooth, tangents
from limner.numerics.sampling import sample

#: Samples of (x, y, z, depth) from the bifurcation outward, and the parent path's index or -1.
type MinimalPath = tuple[Floats, int]
_ROOT, _UNASSIGNED = -1, -2


def trace_minimal_paths(
    image: PreprocessedImage, times: Floats, depth: Floats, inside: Bools
) -> list[MinimalPath]:
    """Trace paths down the arrival ``times``. ``depth`` is the distance to the region boundary, in mm."""
    grid, reached = image.lattice.grid(times.shape), np.flatnonzero(np.isfinite(times))
    reached = reached[_argsort_nonnegative(times.ravel()[reached])]
    arrival_ranks = np.full(times.shape, -1, np.int32)
    arrival_ranks.ravel()[reached] = np.arange(len(reached))
    steps = np.array([step for step in itertools.product((-1, 0, 1), repeat=3) if any(step)])
    parents, lengths = np.empty(len(reached), np.int64), np.zeros(len(reached))
    step_lengths = np.linalg.norm(steps[:, ::-1] @ grid.axes.T, axis=1)
    _compute_descent_parents(
        np.ascontiguousarray(times), arrival_ranks, reached, steps, step_lengths, parents, lengths
    )
    path_ids, path_buffer = np.full(len(reached), _UNASSIGNED), np.empty(len(reached), np.int64)
    tips = np.flatnonzero(inside.ravel()[reached])
    tips = tips[_argsort_nonnegative(lengths[tips])[::-1]]
    occupancy = create_occupancy_map(image)
    paths = list[MinimalPath]()
    while len(tips):
        if len(paths) >= MAX_BRANCHES:
            notices.warning("stopped at the limit of %d branches", MAX_BRANCHES)
            break
        path_indices = path_buffer[: _backtrack(parents, path_ids, tips[0], path_buffer)][::-1]
        voxels = np.unravel_index(reached[path_indices], times.shape)
        samples = np.column_stack([grid.to_world(np.transpose(voxels[::-1])), depth[voxels]])
        trimmed_samples = _trim_end_corner(samples)
        if _is_tube(image, depth, trimmed_samples, (occupancy[voxels] == FREE)[: len(trimmed_samples)]):
            paths.append((trimmed_samples, int(max(path_ids[path_indices[0]], _ROOT))))
            trimmed_indices = path_indices[: len(trimmed_samples)]
            path_ids[trimmed_indices[path_ids[trimmed_indices] == _UNASSIGNED]] = len(paths) - 1
        balls = (
            resample(samples, 0.4 * samples[:, 3] + 0.5 * image.mean_spacing) if len(samples) > 1 else samples
        )
        tubes = np.zeros((len(balls), RADIUS + 1))
        tubes[:, :3], tubes[:, RADIUS] = balls[:, :3], 1.3 * balls[:, 3]
        mark_visited(image, occupancy, tubes, VISITED)
        tips = tips[1:][occupancy.ravel()[reached[tips[1:]]] == FREE]
    return [(smooth(samples, 2.0), parent) for samples, parent in paths]


def _argsort_nonnegative(values: Floats) -> Ints:
    """Stable argsort of non-negative ``values``, accelerated by sorting their float32 bit patterns."""
    keys = values.astype(np.float32).view(np.int32).astype(np.int64) << 32 | np.arange(len(values))
    return np.asarray(np.sort(keys) & 0xFFFFFFFF)


def _is_tube(image: PreprocessedImage, depth: Floats, samples: Floats, free: Bools) -> bool:
    """Return whether enough of a path is ``free`` and enclosed by walls, which a bulge is not."""
    if len(samples) < 4 or free.sum() < 2:
        return False
    rays = fan(*frames(tangents(smooth(samples[:, :3], 2.0)), image.plane_normal), 2 if image.planar else 8)[
        free
    ]
    ray_distances = (samples[free, 3, None] + image.mean_spacing / 2) * np.linspace(1, 3, 6)
    ray_depths = sample(
        depth,
        image.lattice,
        samples[free, None, None, :3] + ray_distances[:, None, :, None] * rays[:, :, None],
    )
    closed = (ray_depths.min(axis=2) < 0.2 * image.mean_spacing).mean(axis=1) > 0.9
    length = np.diff(arc_length(samples[:, :3]), prepend=0)[free][closed].sum()
    return bool(length > np.median(samples[free, 3]) + 1.5 * image.mean_spacing and closed.mean() > 0.4)


def _trim_end_corner(samples: Floats) -> Floats:
    """Trim the final samples, where the path leaves the axis toward a corner of a blunt end."""
    last = samples[-400:]
    is_off_axis = (
        np.tril(last[None, :, 3] - last[:, None, 3] - 0.55 * cdist(last[:, :3], last[:, :3])) > 0
    ).any(axis=1)
    return samples[: len(samples) - int(np.cumprod(is_off_axis[::-1]).sum())]


@kernel
def _compute_descent_parents(
    times: Floats,
    arrival_ranks: Ints,
    reached: Ints,
    steps: Ints,
    step_lengths: Floats,
    parents: Ints,
    lengths: Floats,
) -> None:
    """Compute each voxel's steepest-descent parent and path length. ``reached`` is sorted by time."""
    depth, height, width = times.shape
    for n in range(len(reached)):
        z, y, x = reached[n] // (height * width), reached[n] // width % height, reached[n] % width
        parents[n], steepest = -1, -math.inf
        for k in range(len(steps) if times[z, y, x] > 0 else 0):
            c, b, a = z + steps[k, 0], y + steps[k, 1], x + steps[k, 2]
            if 0 <= c < depth and 0 <= b < height and 0 <= a < width and 0 <= arrival_ranks[c, b, a] < n:
                slope = (times[z, y, x] - times[c, b, a]) / step_lengths[k]
                if slope > steepest:
                    steepest = slope
                    parents[n] = arrival_ranks[c, b, a]
                    lengths[n] = lengths[arrival_ranks[c, b, a]] + step_lengths[k]


@kernel
def _backtrack(parents: Ints, path_ids: Ints, start: int, path_indices: Ints) -> int:
    """Follow ``parents`` to a root or an assigned voxel, inclusive. Return the voxel count."""
    path_indices[0], count = start, 1
    while path_ids[path_indices[count - 1]] == _UNASSIGNED and parents[path_indices[count - 1]] >= 0:
        path_indices[count], count = parents[path_indices[count - 1]], count + 1
    return count
