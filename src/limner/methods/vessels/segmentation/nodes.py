"""Candidate centreline points: the ridge of the detector's centreline map."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import ndimage
from scipy.special import expit, logit

from limner.core.arrays import Bools, Floats, Ints
from limner.core.jit import kernel
from limner.methods.vessels.segmentation.detector import CENTERLINE, LOG_RADIUS, LUMEN, REFERENCE, UPSTREAM

#: Voxels of a lower centreline score are no candidates.
MIN_SCORE = 0.12
#: Nodes are at least the larger of these apart: voxels, and radii.
MIN_SEPARATION, RELATIVE_SEPARATION = 1.9, 0.55


class Nodes(NamedTuple):
    """One row for each node. Lengths are in voxels of the detector's grid, and vectors are x first."""

    positions: Floats
    radii: Floats
    #: Unit vectors along the ridge, of either sign.
    tangents: Floats
    #: From 0, where the centreline map is isotropic, to 1 on a line.
    linearity: Floats
    #: The centreline map's value, from 0 to 1.
    scores: Floats
    lumen_logits: Floats
    #: The logit that the vessel's intensity is that of the clicked tree.
    reference_logits: Floats
    #: The component along a direction is the logit that this direction is upstream.
    upstream: Floats
    intensities: Floats
    #: In a single slice, the intensity less that on both sides of the vessel. In a volume, 1.
    contrasts: Floats
    #: For a state of the particle filter, its tube response over the local threshold. Otherwise 0.
    tube_responses: Floats
    #: How many runs of the particle filter found the node, up to 2.
    track_counts: Ints

    @property
    def is_tracked(self) -> Bools:
        return self.track_counts > 0

    def select_rows(self, rows: Bools | Ints) -> Nodes:
        return Nodes._make(column[rows] for column in self)


def concatenate_nodes(parts: Sequence[Nodes]) -> Nodes:
    return Nodes(*map(np.concatenate, zip(*parts, strict=True)))


def extract_nodes(tile: Floats, maps: Floats, start: Ints) -> Nodes:
    """Return the nodes in the detector's ``maps`` of a ``tile`` that begins at array index ``start``."""
    voxels = np.flatnonzero(maps[CENTERLINE] > logit(MIN_SCORE))
    channels = maps.reshape(len(maps), -1)
    voxels = voxels[np.argsort(-channels[CENTERLINE, voxels], kind="stable")]
    scores = np.zeros(tile.shape, np.float32)
    scores.ravel()[voxels] = expit(channels[CENTERLINE, voxels])
    radii = np.exp(channels[LOG_RADIUS, voxels].clip(-1, 3.5), dtype=np.float64)
    is_node, moments = np.zeros(len(voxels), bool), np.zeros((len(voxels), 4, 4))
    _suppress_non_maxima(scores, voxels, radii, np.zeros(tile.shape, bool), is_node, moments)
    voxels, moments = voxels[is_node], moments[is_node]
    eigenvalues, eigenvectors = np.linalg.eigh(moments[:, :3, :3])
    tangents, offsets = eigenvectors[..., -1], moments[:, 3, :3] / moments[:, 3, 3:]
    offsets -= tangents * np.sum(offsets * tangents, axis=1, keepdims=True)
    indices = np.transpose(np.unravel_index(voxels, tile.shape)) + start
    values = channels[:, voxels].astype(np.float64)
    return Nodes(
        positions=indices[:, ::-1] + offsets,
        radii=radii[is_node],
        tangents=tangents,
        linearity=1 - eigenvalues[:, 1] / (eigenvalues[:, 2] + 1e-9),
        scores=expit(values[CENTERLINE]),
        lumen_logits=values[LUMEN],
        reference_logits=values[REFERENCE],
        upstream=values[UPSTREAM:][::-1].T,
        intensities=tile.ravel()[voxels].astype(np.float64),
        contrasts=_measure_contrasts(tile, indices - start, tangents, radii[is_node]),
        tube_responses=np.zeros(len(voxels)),
        track_counts=np.zeros(len(voxels), np.int64),
    )


def _measure_contrasts(tile: Floats, indices: Ints, tangents: Floats, radii: Floats) -> Floats:
    if len(tile) > 1:
        return np.ones(len(radii))
    normals = tangents[:, :2] * [1, -1] * (1.4 * radii[:, None] + 2)  # in array order
    smooth = ndimage.gaussian_filter(tile[0], 1.0)
    left, center, right = (
        ndimage.map_coordinates(smooth, (indices[:, 1:] + side * normals).T, order=1, mode="nearest")
        for side in (-1, 0, 1)
    )
    return np.asarray(center - (left + right) / 2, np.float64)


@kernel
def _suppress_non_maxima(
    scores: Floats, voxels: Ints, radii: Floats, is_suppressed: Bools, is_node: Bools, moments: Floats
) -> None:
    """Accept ``voxels`` in order. Each suppresses those near it, and much weaker ones twice as far away.

    A node's ``moments`` get the second moments of the squared score within twice the separation; row 3
    gets the first moments and the sum within the separation.
    """
    depth, height, width = scores.shape
    for index in range(len(voxels)):
        z, y, x = voxels[index] // (height * width), voxels[index] // width % height, voxels[index] % width
        if is_suppressed[z, y, x]:
            continue
        is_node[index] = True
        separation = max(MIN_SEPARATION, RELATIVE_SEPARATION * radii[index])
        extent = math.floor(2 * separation)
        for dz in range(max(-extent, -z), min(extent + 1, depth - z)):
            for dy in range(max(-extent, -y), min(extent + 1, height - y)):
                for dx in range(max(-extent, -x), min(extent + 1, width - x)):
                    score = scores[z + dz, y + dy, x + dx]
                    squared_distance = (dx * dx + dy * dy + dz * dz) / separation**2
                    if score == 0 or squared_distance > 4:
                        continue
                    if squared_distance < 1 or score < 0.5 * scores[z, y, x]:
                        is_suppressed[z + dz, y + dy, x + dx] = True
                    offset = (dx, dy, dz, 1)
                    for column in range(4):
                        if squared_distance < 1:
                            moments[index, 3, column] += score**2 * offset[column]
                        for row in range(3):
                            moments[index, row, column] += score**2 * offset[row] * offset[column]
