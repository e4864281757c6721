"""``limner fill``: whole organs from a few drawn slices."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from limner.core.errors import InputError, notices
from limner.core.grid import Grid
from limner.core.image import Image, Labels
from limner.core.interop import ImageLike, as_image, as_labels, labels_beside
from limner.core.progress import announce
from limner.core.segments import layers_of, overlaid
from limner.core.threads import serial_algebra
from limner.methods.slices.drawing import AXES, Drawing, find_drawings
from limner.methods.slices.merging import close_seams, merged, successions
from limner.methods.slices.one_label import Filled, fill_one
from limner.models.organ import Organ, SliceModel, check_model
from limner.numerics.alignment import aligned


@dataclass(frozen=True, eq=False)
class FillResult:
    labels: Labels
    #: For each label that was filled, the indices of its drawn slices along ``x``, ``y`` or ``z``.
    slices: dict[int, dict[str, list[int]]]
    parts: list[Filled] = field(repr=False)
    _made: _Memory = field(repr=False)

    @cached_property
    def uncertainty(self) -> Image:
        """From 0, where a voxel was drawn or is sure, to 1 where it could as well be otherwise."""
        array = np.zeros(self.labels.grid.shape, np.float32)
        for part in self.parts:
            np.maximum(array[part.window], part.doubt, out=array[part.window])
        return Image(array, self.labels.grid)


@dataclass(frozen=True, eq=False)
class _Memory:
    """Fills drawings on one scan, and remembers them for the next call."""

    grid: Grid
    scan: Image | None
    seed: int
    filled: list[tuple[Drawing, Organ | None, Filled]] = field(default_factory=list)

    def fill(self, drawing: Drawing, organ: Organ | None, earlier: _Memory | None) -> Filled:
        alike = (
            earlier
            and (earlier.scan, earlier.seed) == (self.scan, self.seed)
            and earlier.grid.matches(self.grid)
        )
        known = earlier.filled if earlier and alike else []
        same = (part for drawn, used, part in known if used is organ and drawn.same_as(drawing))
        part = next(same, None) or fill_one(drawing, self.grid, self.scan, organ, self.seed)
        self.filled.append((drawing, organ, part))
        return part


@serial_algebra()
def fill(
    labels: ImageLike,
    *,
    image: ImageLike | None = None,
    model: SliceModel | None = None,
    axis: str | None = None,
    earlier: FillResult | None = None,
    seed: int = 0,
    spacing: ArrayLike | None = None,
) -> FillResult:
    """Fill in each label between the slices on which it is drawn. What was drawn never changes.

    Args:
        image: The scan. Its look is learned from the drawn slices, and outlines snap to its edges.
        model: From `train`. It adds the organ's anatomy, and closes it beyond the outermost slices.
        axis: ``x``, ``y`` or ``z``, the index that counts the drawn slices. By default this is worked out.
        earlier: The last result on this very ``image``. Labels whose drawing is as it was are taken from it.
        spacing: The voxel size of NumPy arrays, x first.
    """
    scan = None if image is None else as_image(image, spacing)
    drawn = (
        as_labels(labels, spacing) if scan is None else _on_scan(labels_beside(labels, scan.grid), scan.grid)
    )
    drawings, grid = find_drawings(drawn, axis), drawn.grid
    organs = organs_for(list(drawings), model)
    lone = [v for v, one in drawings.items() if v not in organs and sum(map(len, one.planes.values())) < 2]
    if len(lone) == len(drawings):
        raise InputError(
            "only one slice is drawn: draw the first and the last too, or give a model"
            if lone
            else "no gaps were found between drawn slices: if there are some, give their --axis"
        )
    for value in lone:
        notices.warning("label %d is drawn on one slice only, and stays so", value)
    drawings = {value: drawing for value, drawing in drawings.items() if value not in lone}
    parts, memory, before = dict[int, Filled](), _Memory(grid, scan, seed), earlier._made if earlier else None
    for value, drawing in drawings.items():
        announce("Filling", len(parts), len(drawings))
        parts[value] = memory.fill(drawing, organs.get(value), before)
    layers = []
    for layer, values in layers_of(drawn):  # segments that are drawn over each other stay so
        own, filled = Labels(layer, grid), {value: parts[value] for value in values if value in parts}
        layers.append(merged(own, filled))
        for joined, together in successions(own, filled):
            close_seams(layers[-1], joined, memory.fill(together, None, before))
    slices = {
        value: {AXES[a]: (keys + part.window[a].start).tolist() for a, keys in part.drawing.planes.items()}
        for value, part in parts.items()
    }
    return FillResult(overlaid(layers, grid, drawn.segments), slices, list(parts.values()), memory)


def _on_scan(labels: Labels, grid: Grid) -> Labels:
    """A crop or a flip of the scan's grid has its voxels. Any other would lose or tear drawn slices."""
    placed = aligned(labels, grid)
    if not labels.grid.matches(grid):
        indices = grid.to_index(labels.grid.corners())
        lost = np.count_nonzero(placed.array) != np.count_nonzero(labels.array)
        if lost or np.abs(indices - np.rint(indices)).max() > 0.1:
            raise InputError(
                "the labels' voxels are not the image's: draw on this scan, or resample it to them"
            )
    return placed


def organs_for(values: list[int], model: SliceModel | None) -> dict[int, Organ]:
    """Which of the model's organs each label is. A lone label is a lone organ, whatever their values."""
    if model is None or not values:
        return {}
    check_model(model)
    if len(values) == len(model.organs) == 1:
        return {values[0]: model.organs[0]}
    organs = {organ.label: organ for organ in model.organs if organ.label in values}
    if not organs:
        known = ", ".join(str(organ.label) for organ in model.organs)
        raise InputError(
            f"the model knows label {known}, which is not among those drawn: draw with that value"
        )
    return organs
