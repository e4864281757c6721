"""An organ as a stack of slices along one of the patient's axes, in a reference space."""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from limner.core.arrays import Bools, Floats, Ints
from limner.core.grid import Grid
from limner.core.image import Labels
from limner.models.histograms import histogram
from limner.models.sparse import SparseModel
from limner.numerics.distance import signed_distance
from limner.numerics.kriging import kriging
from limner.numerics.resampling import resampled

#: The reference space: slices from the organ's first to its last, and pixels across each.
SHAPE = (33, 48, 48)
#: The variance, in squared widths, of a drawn slice's errors.
_HAND = 1e-4


def patient_axis(grid: Grid, array_axis: int) -> int:
    """0, 1 or 2, as the array's axis runs nearest to left, posterior or superior."""
    return grid.nearest_axes()[2 - array_axis][0]


@dataclass(frozen=True, eq=False)
class Pose:
    """Where an organ lies, on a `squared` grid."""

    #: The patient's axis along which it is sliced.
    axis: int
    #: Midway between its first and last slices, and across them at its centroid.
    centre: Floats
    length: float
    #: The side of a square as large as its average slice.
    width: float

    @classmethod
    def of(cls, mask: Bools, grid: Grid, axis: int) -> Pose:
        places, profile = _profile(mask, grid, axis)
        areas = profile[:, 0] ** 2
        centre = np.insert(areas @ profile[:, 1:] / areas.sum(), axis, (places.min() + places.max()) / 2)
        return cls(axis, centre, max(float(np.ptp(places)), grid.spacing.min()), float(np.sqrt(areas.mean())))

    def grid(self, reach: Floats) -> Grid:
        """The reference space laid over the patient. It reaches so many widths along the other two axes."""
        direction = np.eye(3)[:, [*np.delete(range(3), self.axis), self.axis]]
        half = np.r_[reach * self.width, self.length / 2]
        return Grid.regular(
            SHAPE, 2 * half / (np.array(SHAPE[::-1]) - 1), self.centre - direction @ half, direction
        )

    def shares(self, places: Floats) -> Floats:
        """From 0 at the first slice to 1 at the last."""
        return np.asarray((places - self.centre[self.axis]) / self.length + 0.5)


@dataclass(frozen=True, eq=False)
class Stack:
    """Elements are the slices' 2D distance maps, in widths."""

    axis: int
    reach: Floats
    sparse: SparseModel
    #: For each slice, the mean and variance of the root of its area and of its centroid, in widths.
    profile: Floats
    profile_variance: Floats
    #: The mean and standard deviation of the logs of a pose's length and width.
    log_sizes: Floats

    @classmethod
    def fit(cls, organs: list[Labels], axis: int, looks: list[Floats]) -> Stack:
        """``organs`` are masks on `squared` grids, and ``looks`` the relative intensities there."""
        poses = [Pose.of(organ.array > 0, organ.grid, axis) for organ in organs]
        reaches, profiles = [], []
        for organ, pose in zip(organs, poses, strict=True):
            reaches.append(np.delete(np.abs(organ.corners() - pose.centre).max(axis=0), axis) / pose.width)
            places, profile = _profile(organ.array > 0, organ.grid, axis)
            profile = (profile - np.r_[0, np.delete(pose.centre, axis)]) / pose.width
            order, shares = np.argsort(places), np.linspace(0, 1, SHAPE[0])
            profiles.append([np.interp(shares, pose.shares(places[order]), row[order]) for row in profile.T])
        reach = 1.15 * np.max(reaches, axis=0)
        maps = np.stack([registered(*pair, reach) for pair in zip(organs, poses, strict=True)])
        shown = np.stack(
            [resampled(look, o.grid, p.grid(reach)) for look, o, p in zip(looks, organs, poses, strict=True)]
        )
        sizes = np.log([(pose.length, pose.width) for pose in poses])
        return cls(
            axis,
            reach,
            SparseModel.fit(maps, _obscurity(shown, maps)),
            np.mean(profiles, axis=0).T,
            np.var(profiles, axis=0).T + 0.03**2 + 0.15**2 / len(organs),
            np.array([sizes.mean(axis=0), np.hypot(sizes.std(axis=0), 0.08)]),
        )

    def keys(self, count: int | None = None) -> Ints:
        return self.sparse.keys(count, 4 * _HAND)

    def likely_pose(self, mask: Bools, grid: Grid, absent: Floats) -> Pose:
        """The pose of an organ of which ``mask`` holds some slices, and that is ``absent`` at some places."""
        places, seen = _profile(mask, grid, self.axis)
        (length, width), (length_spread, width_spread) = np.exp(self.log_sizes[0]), self.log_sizes[1]
        beyond = 1.5 * length * np.linspace(0, 1, 40) ** 2
        firsts, lasts = places.min() - beyond, places.max() + beyond
        firsts = firsts[firsts > absent[absent < places.min()].max(initial=-np.inf)]
        lasts = lasts[lasts < absent[absent > places.max()].min(initial=np.inf)]
        first, last = (each.reshape(-1, 1) for each in np.meshgrid(firsts, lasts))
        lengths = (last - first).clip(grid.spacing.min())
        nearest = np.rint((places - first) / lengths * (SHAPE[0] - 1)).astype(int)
        # Slices close together err together, so that many are worth no more than a few.
        expected, variance = self.profile[nearest], self.profile_variance[nearest] * width**2
        weights = min(1, 5 / len(places)) / variance

        def centred(values: Floats) -> tuple[Floats, Floats]:
            mean = (
                (weights * values).sum(axis=1, keepdims=True) / weights.sum(axis=1, keepdims=True) * [0, 1, 1]
            )
            return values - mean, mean[:, 0, 1:]

        (x, x_mean), (y, y_mean) = centred(expected), centred(seen)
        pull = 1 / (width * width_spread) ** 2
        widths = ((weights * x * y).sum(axis=(1, 2)) + pull * width) / (
            (weights * x * x).sum(axis=(1, 2)) + pull
        )
        misfit = weights * (np.square(y - widths[:, None, None] * x) + variance * np.log(variance))
        cost = misfit.sum(axis=(1, 2)) + pull * (widths - width) ** 2
        best = np.argmin(cost + (np.log(lengths[:, 0] / length) / length_spread) ** 2)
        centre = np.insert(y_mean[best] - widths[best] * x_mean[best], self.axis, (first + last)[best, 0] / 2)
        return Pose(self.axis, centre, float(lengths[best, 0]), max(float(widths[best]), 0.2 * width))

    def reconstruct(self, mask: Bools, grid: Grid, keys: Ints, pose: Pose) -> Floats:
        """Distance maps in mm on every slice of ``grid``, from the slices ``keys`` of ``mask``."""
        array_axis = array_axis_of(grid, self.axis)
        shares = pose.shares(slice_places(grid, array_axis))
        field = resampled(self.sparse.mean, pose.grid(self.reach), grid) * np.float32(pose.width)
        slices = np.moveaxis(field, array_axis, 0)
        drawn = _slice_distances(mask, grid, array_axis, keys, pose.width)
        at = shares.clip(0, 1) * (SHAPE[0] - 1)
        covariance = ndimage.map_coordinates(self.sparse.covariance, np.meshgrid(at, at), order=1)
        weights = kriging(covariance, keys, _HAND)[0].astype(np.float32)
        slices += np.tensordot(weights, drawn - slices[keys], 1)
        slices[np.abs(shares - 0.5) * pose.length > (pose.length + grid.spacing[2 - array_axis]) / 2] = (
            pose.width
        )
        slices[keys] = drawn
        return field


def registered(organ: Labels, pose: Pose, reach: Floats) -> Floats:
    """The distance map of each of the organ's slices, in the reference space."""
    array_axis, target = array_axis_of(organ.grid, pose.axis), pose.grid(reach)
    margins = [
        (0, 0) if n == array_axis else (int(pose.width / 2 / side) + 1,) * 2
        for n, side in enumerate(organ.grid.spacing[::-1])
    ]
    box = organ.bounds()
    mask = np.pad(organ.array[box] > 0, margins)
    grid = organ.grid.cropped(
        tuple(slice(part.start - n, part.stop + n) for part, (n, _) in zip(box, margins, strict=True))
    )
    maps = _slice_distances(mask, grid, array_axis, np.arange(mask.shape[array_axis]), pose.width)
    return resampled(np.moveaxis(maps, 0, array_axis), grid, target) / np.float32(pose.width)


def _obscurity(shown: Floats, maps: Floats) -> Floats:
    """For each slice, how far its histograms inside and around the organ are from the whole organ's."""
    divergence = np.zeros(SHAPE[0])
    for region in (maps < 0, (maps > 0) & (maps < 0.25)):
        whole = histogram(shown[region])
        for n in range(SHAPE[0]):
            own = histogram(shown[:, n][region[:, n]])
            divergence[n] += own @ np.log(own / whole)
    return divergence


def slice_places(grid: Grid, array_axis: int) -> Floats:
    """Where each slice of a `squared` grid lies along the patient's axis."""
    axis = patient_axis(grid, array_axis)
    return np.asarray(grid.origin[axis] + grid.axes[axis, 2 - array_axis] * np.arange(grid.shape[array_axis]))


def array_axis_of(grid: Grid, axis: int) -> int:
    """The array's axis that runs nearest to the patient's ``axis``."""
    return 2 - [nearest for nearest, _ in grid.nearest_axes()].index(axis)


def _slice_distances(mask: Bools, grid: Grid, array_axis: int, which: Ints, width: float) -> Floats:
    planes, spacing = np.moveaxis(mask, array_axis, 0), np.delete(grid.spacing, 2 - array_axis)
    return np.stack([signed_distance(planes[n], spacing) for n in which]).clip(-2 * width, width / 2)


def _profile(mask: Bools, grid: Grid, axis: int) -> tuple[Floats, Floats]:
    """The places of the slices that hold anything; and for each, the root of its area and its centroid."""
    array_axis = array_axis_of(grid, axis)
    planes = np.moveaxis(mask, array_axis, 0)
    rows, columns = np.count_nonzero(planes, axis=2), np.count_nonzero(planes, axis=1)
    held = np.flatnonzero(rows.any(axis=1))
    counts = rows[held].sum(axis=1)
    means = np.column_stack([each[held] @ np.arange(each.shape[1]) / counts for each in (rows, columns)])
    centroids = grid.to_world(np.insert(means, array_axis, held, axis=1)[:, ::-1])
    roots = np.sqrt(counts * grid.voxel_volume / grid.spacing[2 - array_axis])
    return centroids[:, axis], np.column_stack([roots, np.delete(centroids, axis, axis=1)])
