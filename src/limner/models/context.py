"""Describe a voxel by what lies around it, for a `Network` to read."""

import itertools
import math

import numpy as np

from limner.core.arrays import Array, Floats, Ints
from limner.core.errors import InputError
from limner.core.jit import kernel
from limner.models.network import Network
from limner.numerics.sampling import as_volume, interpolate


class Context:
    """Maps on one grid, each with the offsets from a voxel at which it is read."""

    def __init__(self, shape: tuple[int, ...]) -> None:
        self._shape, self._ndim = (1, *shape)[-3:], len(shape)
        self._probes: list[tuple[Floats, Ints]] = []
        self._profiles: list[tuple[Floats, Floats, Floats]] = []
        self._places: list[tuple[Array, Array]] = []

    def read(
        self,
        values: Floats,
        *,
        axes: tuple[int, ...] = (),
        corners: tuple[int, ...] = (),
        skip: int | None = None,
    ) -> Floats:
        """Read ``values`` at the voxel, at these steps along the axes, and at these along the diagonals.

        No step is taken along the array axis ``skip``.
        """
        moving = [axis for axis in range(3 - self._ndim, 3) if axis != skip]
        free = len(moving)
        ways = np.vstack([np.eye(free, dtype=int), -np.eye(free, dtype=int)])
        diagonals = np.array(list(itertools.product((-1, 1), repeat=free)))
        offsets = [np.zeros((1, free), int), *(ways * n for n in axes), *(diagonals * n for n in corners)]
        self._probes.append((as_volume(values), np.vstack(offsets) @ np.eye(3, dtype=int)[moving]))
        return values

    def read_across(self, values: Floats, slope: Floats, steps: tuple[float, ...]) -> None:
        """Read ``values`` at these ``steps``, in voxels, up the gradient of ``slope``."""
        self._profiles.append((as_volume(values), as_volume(slope), np.array(steps, np.float64)))

    def read_place(self, centre: Array, scale: Array) -> None:
        """Read the voxel's index, x first, less ``centre`` and over ``scale``."""
        self._places.append((np.asarray(centre)[::-1, None], np.asarray(scale)[::-1, None]))

    @property
    def width(self) -> int:
        rows = sum(len(each[-1]) for each in (*self._probes, *self._profiles))
        return rows + self._ndim * len(self._places)

    def at(self, voxels: Ints) -> Floats:
        """``[feature, voxel]``, for indices into the flattened grid."""
        indices = np.array(np.unravel_index(voxels, self._shape), np.int32)
        features, row = np.empty((self.width, len(voxels)), np.float32), 0
        for values, offsets in self._probes:
            _gather(values, offsets, indices, features[row:])
            row += len(offsets)
        for values, slope, steps in self._profiles:
            _gather_across(values, slope, steps, indices, features[row:])
            row += len(steps)
        for centre, scale in self._places:
            features[row : row + self._ndim] = (indices[-self._ndim :] - centre) / scale
            row += self._ndim
        return features

    def odds(self, network: Network, voxels: Ints) -> Floats:
        if network.weights[0].shape[1] != self.width:
            raise InputError("the model is damaged, as its network reads other features: train it again")
        return network.odds(lambda start, stop: self.at(voxels[start:stop]), len(voxels))


@kernel
def _gather(values: Floats, offsets: Ints, indices: Ints, features: Floats) -> None:
    depth, height, width = values.shape
    for probe in range(len(offsets)):
        dz, dy, dx = offsets[probe, 0], offsets[probe, 1], offsets[probe, 2]
        for n in range(indices.shape[1]):
            z = np.uint64(min(max(indices[0, n] + dz, 0), depth - 1))
            y = np.uint64(min(max(indices[1, n] + dy, 0), height - 1))
            x = np.uint64(min(max(indices[2, n] + dx, 0), width - 1))
            features[probe, n] = values[z, y, x]


@kernel
def _gather_across(values: Floats, slope: Floats, steps: Floats, indices: Ints, features: Floats) -> None:
    depth, height, width = values.shape
    for n in range(indices.shape[1]):
        z, y, x = indices[0, n], indices[1, n], indices[2, n]
        dx = slope[z, y, min(x + 1, width - 1)] - slope[z, y, max(x - 1, 0)]
        dy = slope[z, min(y + 1, height - 1), x] - slope[z, max(y - 1, 0), x]
        dz = slope[min(z + 1, depth - 1), y, x] - slope[max(z - 1, 0), y, x]
        length = math.sqrt(dx * dx + dy * dy + dz * dz) + 1e-6
        for probe in range(len(steps)):
            reach = steps[probe] / length
            features[probe, n] = interpolate(values, (x + reach * dx, y + reach * dy, z + reach * dz))
