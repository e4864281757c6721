"""The detector's output over a grid, computed tile by tile where a tree needs it."""

import itertools
import math

import numpy as np

from limner.core.arrays import Floats, Ints
from limner.core.threads import thread_map
from limner.methods.vessels.segmentation.detector import (
    CENTERLINE,
    CONTACT,
    LUMEN,
    DetectorInput,
    detect_tile,
)
from limner.methods.vessels.segmentation.nodes import Nodes, concatenate_nodes, extract_nodes

#: This many voxels at each face of a tile are discarded; the rest is its core.
HALO_WIDTH, PLANAR_HALO_WIDTH = 5, 16

type TileIndex = tuple[int, ...]


class TileCache:
    """Maps on the detector's grid, which are zero outside the cores of the tiles evaluated so far.

    The first three maps are probabilities. ``intensity`` is 0 at the click, and about -1 around it.
    """

    def __init__(self, detector_input: DetectorInput, anchor: Ints | None = None) -> None:
        """One tile is centred on the array index ``anchor``; by default, on the middle of the grid."""
        self.input = detector_input
        shape = np.array(detector_input.grid.shape)
        self.lumen, self.centerline, self.contact, self.intensity = np.zeros((4, *shape), np.float32)
        self._halo = (PLANAR_HALO_WIDTH if detector_input.planar else HALO_WIDTH) * (shape > 1)
        self._core_shape = detector_input.tile_shape - 2 * self._halo
        self._first_start = (shape // 2 if anchor is None else anchor) - self._core_shape // 2
        self._nodes: dict[TileIndex, Nodes] = {}

    @property
    def tile_count(self) -> int:
        return len(self._nodes)

    def get_nodes(self) -> Nodes:
        return concatenate_nodes([self._nodes[index] for index in sorted(self._nodes)])

    def find_missing_tiles(self, positions: Floats, margins: Floats) -> list[TileIndex]:
        """Return the tiles not yet evaluated within ``margins`` voxels of x-first ``positions``."""
        bounds = np.stack([positions[:, ::-1] + sign * margins[:, None] for sign in (-1, 1)], axis=2)
        voxels = np.rint(bounds).astype(int).clip(0, np.array(self.lumen.shape)[:, None] - 1)
        ranges = np.unique((voxels - self._first_start[:, None]) // self._core_shape[:, None], axis=0)
        needed = {
            index
            for box in ranges.tolist()
            for index in itertools.product(*(range(low, high + 1) for low, high in box))
        }
        return sorted(needed - self._nodes.keys())

    def sort_by_distance(self, indices: list[TileIndex], position: Floats) -> list[TileIndex]:
        """Return ``indices`` in order of their tiles' distance from the x-first ``position``."""
        center = (position[::-1] - self._first_start) / self._core_shape - 0.5
        return sorted(indices, key=lambda index: math.dist(index, center))

    def evaluate_tiles(self, indices: list[TileIndex]) -> None:
        self._nodes.update(zip(indices, thread_map(self._evaluate_tile, indices), strict=True))

    def _evaluate_tile(self, index: TileIndex) -> Nodes:
        core_start = self._first_start + self._core_shape * np.array(index)
        start = core_start - self._halo
        tile, maps = detect_tile(self.input, start)
        low, high = core_start.clip(0), np.minimum(core_start + self._core_shape, self.lumen.shape)
        target, source = _make_slices(low, high), _make_slices(low - start, high - start)
        self.intensity[target] = tile[source]
        for array, channel in ((self.lumen, LUMEN), (self.centerline, CENTERLINE), (self.contact, CONTACT)):
            array[target] = 0.5 + 0.5 * np.tanh(0.5 * maps[channel][source])  # faster than expit
        nodes = extract_nodes(tile, maps, start)
        indices = nodes.positions[:, ::-1] + 0.5
        return nodes.select_rows(((indices >= low) & (indices < high)).all(axis=1))


def _make_slices(low: Ints, high: Ints) -> tuple[slice, ...]:
    return tuple(map(slice, low, high, strict=True))
