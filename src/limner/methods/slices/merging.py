"""Put separately filled labels into one label map."""

from collections.abc import Iterator

import numpy as np
from scipy.cluster.hierarchy import DisjointSet

from limner.core.arrays import Array
from limner.core.image import Labels
from limner.methods.slices.drawing import Drawing, occupied
from limner.methods.slices.one_label import Filled
from limner.numerics.distance import distance_to


def merged(drawn: Labels, parts: dict[int, Filled]) -> Array:
    """Where two labels claim a voxel, the surer takes it. Drawn voxels keep their label."""
    array, surest = drawn.array.copy(), np.zeros(drawn.grid.shape, np.float32)
    for value, part in parts.items():
        window = part.window
        claimed = (part.odds > surest[window]) & (part.drawing.remoteness > 0) & (drawn.array[window] == 0)
        array[window][claimed] = value
        if len(parts) > 1:
            np.copyto(surest[window], part.odds, where=claimed)
    return array


def successions(drawn: Labels, parts: dict[int, Filled]) -> Iterator[tuple[list[int], Drawing]]:
    """Labels of which one takes another's place on the next slice, and their drawing as one whole.

    Such are the parts of one organ. Filled apart, each would end in a dome, with a waist between them.
    """
    groups, axes = DisjointSet(parts), {value: list(part.drawing.planes) for value, part in parts.items()}
    for value, part in parts.items():
        if len(axes[value]) > 1:
            continue
        axis, keys = part.drawing.axis, part.drawing.planes[part.drawing.axis]
        held = np.isin(keys, occupied(part.drawing.mask, axis))
        for gap in np.flatnonzero(np.diff(held)):
            last, empty = keys[gap : gap + 2][:: 1 if held[gap] else -1]
            below = np.take(drawn.array[part.window], empty, axis)[np.take(part.drawing.mask, last, axis)]
            found, counts = np.unique(below, return_counts=True)
            for other in found[2 * counts > len(below)].tolist():
                if axes.get(other) == [axis]:
                    groups.merge(value, other)
    for values in (sorted(group) for group in groups.subsets() if len(group) > 1):
        (axis,), together = axes[values[0]], Labels(np.isin(drawn.array, values), drawn.grid)
        keys = np.unique(
            np.concatenate([parts[v].drawing.planes[axis] + parts[v].window[axis].start for v in values])
        )
        box = together.bounds()
        box = (*box[:axis], slice(int(keys[0]), int(keys[-1]) + 1), *box[axis + 1 :])
        yield values, Drawing(together.array[box] > 0, drawn.grid.cropped(box), {axis: keys - keys[0]})


def close_seams(array: Array, values: list[int], whole: Filled) -> None:
    """Give what the ``whole`` holds and no label claimed to the nearest of ``values``."""
    labels = array[whole.window]
    seam = (whole.odds > 0) & (whole.drawing.remoteness > 0) & (labels == 0)
    distances = [distance_to(labels == value, whole.drawing.grid.spacing)[seam] for value in values]
    labels[seam] = np.array(values)[np.argmin(distances, axis=0)]
