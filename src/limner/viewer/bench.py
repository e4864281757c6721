"""What the tools share: the viewer's layers, the model, and the job in hand."""

from collections.abc import Callable
from typing import Any

import numpy as np
from napari import layers
from PySide6.QtWidgets import QHBoxLayout, QPushButton

from limner import Image, InputError, Sequence
from limner.viewer.display import Display
from limner.viewer.jobs import Jobs
from limner.viewer.scans import LayerData, Scan, scan_in

_OWN_TOOLS = ("Scribbles",)


class Bench:
    def __init__(self, viewer: Any) -> None:
        self.viewer, self.jobs, self.display = viewer, Jobs(), Display(viewer)
        self.model: Any = None
        self._drawing: layers.Labels | None = None
        viewer.layers.events.inserted.connect(self._welcome)

    @property
    def scan(self) -> Scan:
        if not (scan := scan_in(self.viewer)):
            raise InputError("open a scan first")
        return scan

    @property
    def frame(self) -> int:
        return round(self.viewer.dims.point[-1 - self.scan.data.grid.ndim]) if self.scan.lead else 0

    def guarded(self, action: Callable[[], object]) -> Callable[[], None]:
        def call() -> None:
            try:
                action()
            except InputError as error:
                self.jobs.said.emit(str(error), 0)

        return call

    def buttons(self, actions: dict[str, Callable[[], object]]) -> QHBoxLayout:
        row = QHBoxLayout()
        for name, action in actions.items():
            row.addWidget(button := QPushButton(name))
            button.clicked.connect(self.guarded(action))
        return row

    def add(self, opened: list[LayerData]) -> list[Any]:
        added = [self.viewer.add_layer(layers.Layer.create(*one)) for one in opened]
        if added and not scan_in(self.viewer):
            self.display.show_volume()
        return added

    def _welcome(self, event: Any) -> None:
        layer, scan = event.value, event.value.metadata.get("scan")
        if "content" in layer.metadata:  # moving its points would not change what is saved
            layer.editable = False
        if scan and isinstance(layer, layers.Image):
            for other in self.viewer.layers:
                other.visible = other.visible and other.metadata.get("scan", scan) is scan
            self.display.show_scan(scan)

    def find(self, scan: Scan, **marks: object) -> Any:
        """The topmost of the scan's layers whose metadata has these values, or None."""
        own = (layer for layer in reversed(self.viewer.layers) if layer.metadata.get("scan") is scan)
        return next((one for one in own if all(one.metadata.get(k) == v for k, v in marks.items())), None)

    def blank(self, name: str) -> layers.Labels:
        scan = self.scan
        empty = np.zeros(scan.data.array.shape[: scan.lead + scan.data.grid.ndim], np.uint8)
        labels = (Sequence if scan.lead else Image)(empty, scan.data.grid)
        (layer,) = self.add([scan.labels_layer(labels, name, tool=name)])
        layer.brush_size = max(max(scan.shape[scan.lead :]) // 40, 3)
        return layer

    def drawing(self, *, create: bool = False) -> layers.Labels:
        """The user's own labels: the selected ones, or those used last, or the topmost."""
        own = [
            layer
            for layer in reversed(self.viewer.layers)
            if isinstance(layer, layers.Labels)
            and self.scan.holds(layer)
            and not layer.metadata.get("result")
            and layer.metadata.get("tool") not in _OWN_TOOLS
        ]
        if not own and not create:
            raise InputError("nothing is drawn yet: press Paint")
        liked = [layer for layer in (self.viewer.layers.selection.active, self._drawing) if layer in own]
        self._drawing = next(iter(liked + own), None) or self.blank("Drawing")
        return self._drawing

    def use(self, layer: layers.Layer, mode: str) -> None:
        if mode != "pan_zoom":
            self.viewer.dims.ndisplay = 2
        self.viewer.layers.selection.active, layer.visible = layer, True
        layer.mode = mode

    def show_result(
        self, scan: Scan, labels: Image | Sequence, name: str, frame: int | None = None
    ) -> layers.Labels:
        """In place of the last of that name, unless the user has painted on that: then it is theirs."""
        frame = frame if scan.lead else None
        title = name if frame is None else f"{name}, frame {frame}"
        array, options, kind = scan.labels_layer(labels, title, result=title, frame=frame)
        if layer := self.find(scan, result=title):
            layer.data, layer.visible = array, True
            layer.metadata.update(options["metadata"])
            return layer
        active = self.viewer.layers.selection.active
        mode = active.mode if active else None
        (layer,) = self.add([(array, options, kind)])
        layer.contour, layer.opacity, layer.blending = 1, 1, "translucent_no_depth"
        layer.events.paint.connect(lambda: layer.metadata.pop("result", None))
        if active:
            self.viewer.layers.selection.active, active.mode = active, mode
        return layer
