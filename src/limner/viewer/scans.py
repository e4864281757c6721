"""The scan that the tools work on, and its labels to and from napari's layers."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from napari import layers
from napari.utils import CyclicLabelColormap

import limner
from limner import Grid, Image, InputError, Labels, Sequence
from limner.core.image import label_type
from limner.core.segments import distinct_colour
from limner.viewer.stage import Stage

#: As napari's readers give it: the data, its options, and the kind of layer.
type LayerData = tuple[Any, dict[str, Any], str]


@dataclass(eq=False)
class Scan:
    data: Image | Sequence
    #: None for a layer from another reader, whose orientation is not known.
    source: limner.Source | None = None
    #: The files that were opened on it, which are never replaced.
    inputs: list[Path] = field(default_factory=list)

    @cached_property
    def stage(self) -> Stage:
        return Stage(self.data.grid)

    @property
    def lead(self) -> int:
        return int(isinstance(self.data, Sequence))

    @property
    def shape(self) -> tuple[int, ...]:
        """Of a layer of labels on it."""
        return (*self.data.array.shape[: self.lead], *self.stage.upright.shape)

    def frame(self, number: int) -> Image:
        return self.data[number] if isinstance(self.data, Sequence) else self.data

    def labels_layer(self, labels: Image | Sequence, name: str, **metadata: Any) -> LayerData:
        lead = int(isinstance(labels, Sequence))
        kind = np.promote_types(labels.array.dtype, label_type(0, 0 if metadata.get("result") else 2**16 - 1))
        array = np.array(self.stage.shown(labels.array, lead), kind, order="C")
        segments = labels.segments if isinstance(labels, Labels) else {}
        options = {
            "name": name,
            "opacity": 0.45,
            "colormap": _colours(segments),
            "metadata": {"scan": self, "segments": segments, **metadata},
        }
        return array, options | self.stage.placement(lead), "labels"

    def labels_of(self, layer: layers.Labels, frame: int | None = None) -> Labels | Sequence:
        """A copy, so that painting can go on while it is worked on."""
        array, grid = np.asarray(layer.data), self.data.grid
        if isinstance(self.data, Sequence) and array.ndim > grid.ndim:
            if frame is None:
                return Sequence(self.stage.stored(array, 1), grid, self.data.frame_time)
            array = array[frame]
        return Labels(self.stage.stored(array), grid, layer.metadata.get("segments", {}))

    def holds(self, layer: layers.Layer) -> bool:
        if "scan" in layer.metadata:
            return layer.metadata["scan"] is self
        if not isinstance(layer, layers.Labels):
            return not isinstance(layer, layers.Image)
        return layer.data.shape == self.shape and all(
            np.allclose(getattr(layer, name), value)
            for name, value in self.stage.placement(self.lead).items()
        )


def _colours(segments: Mapping[int, limner.Segment]) -> CyclicLabelColormap:
    """The segments' own, or those of limner's reports."""
    own = {value: segment.colour for value, segment in segments.items()}
    colours = [(*(own.get(value) or distinct_colour(value - 1)), 1) for value in range(1, 256)]
    return CyclicLabelColormap(colors=np.array([(0, 0, 0, 0), *colours], np.float32))


def scan_in(viewer: Any) -> Scan | None:
    """That of the topmost image that is not hidden."""
    images = [layer for layer in viewer.layers if isinstance(layer, layers.Image)]
    if not images:
        return None
    layer = next((layer for layer in images[::-1] if layer.visible), images[-1])
    if "scan" not in layer.metadata:
        if layer.multiscale or layer.ndim > 4:
            raise InputError("limner works on one resolution, in up to 4 dimensions: hide this image")
        array, lead = np.asarray(layer.data), int(layer.ndim == 4)
        grid = Grid.regular(
            array.shape[lead : layer.ndim], layer.scale[lead:][::-1], layer.translate[lead:][::-1]
        )
        layer.metadata["scan"] = Scan(Sequence(array, grid) if lead else Image(array, grid))
    scan: Scan = layer.metadata["scan"]
    return scan
