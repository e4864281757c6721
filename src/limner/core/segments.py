"""Segments that may overlap: in layers, as segmentation files keep them, or one on top, as `Labels` do."""

import colorsys
from collections import Counter
from collections.abc import Iterable, Mapping

import numpy as np

from limner.core.arrays import Array, Bools
from limner.core.errors import InputError
from limner.core.grid import Grid
from limner.core.image import Labels, Segment, label_type
from limner.core.limits import check_size

MAX_SEGMENTS = 1000


def distinct_colour(number: int) -> tuple[float, ...]:
    return colorsys.hls_to_rgb(0.381966 * number % 1, 0.6, 0.95)


def listed(labels: Labels) -> list[int]:
    """The labels that a segmentation file lists: those that are present, and empty ones that have a name."""
    values = sorted({*labels.values(), *labels.segments})
    if not 0 < len(values) <= MAX_SEGMENTS or values[0] < 0:
        raise InputError(
            f"a segmentation holds 1 to {MAX_SEGMENTS} positive labels, and these are {len(values)} values"
            + (f" from {values[0]} up: is this the scan, and not its labels?" if values else "")
        )
    return values


def packed(masks: Iterable[tuple[int, Bools]], values: list[int]) -> list[Array]:
    """Layers, with each of ``values`` whole in the first that has room for it."""
    kind, layers = label_type(min(values), max(values)), list[Array]()
    for value, mask in masks:
        home = next((layer for layer in layers if not layer[mask].any()), None)
        if home is None:
            check_size((len(layers) + 1, *mask.shape), 2 * kind.itemsize)
            layers.append(home := np.zeros(mask.shape, kind))
        home[mask] = value
    return layers


def layers_of(labels: Labels) -> list[tuple[Array, list[int]]]:
    """Arrays in which no segment covers another, each with the labels that it holds."""
    values = labels.values()
    if not labels.beneath:
        return [(labels.array, values)]
    layers = packed(((value, labels.mask(value)) for value in values), values)
    return [(layer, Labels(layer, labels.grid).values()) for layer in layers]


def overlaid(layers: list[Array], grid: Grid, segments: Mapping[int, Segment]) -> Labels:
    """The smallest segment lies on top, so that a lesion is not lost in its organ. ``layers`` are used up."""
    top, *others = layers
    sizes = Counter[int]()
    for layer in layers if others else ():
        sizes.update(dict(zip(*np.unique(layer[layer != 0], return_counts=True), strict=True)))
    values = np.array([0, *sorted(sizes)])
    size_of = np.array([np.inf, *(sizes[value] for value in values[1:])])
    for layer in others:
        where = np.nonzero(layer)
        above, below = top[where], layer[where]
        rises = size_of[np.searchsorted(values, below)] < size_of[np.searchsorted(values, above)]
        top[where], layer[where] = np.where(rises, below, above), np.where(rises, above, below)
    return Labels(top, grid, segments, tuple(layer for layer in others if layer.any()))
