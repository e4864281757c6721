"""Click a vessel; click to extend the tree, to choose a branch, or to cut one off."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from PySide6.QtCore import QSignalBlocker
from PySide6.QtWidgets import QCheckBox, QComboBox, QHBoxLayout, QPushButton

import limner
from limner import InputError, VesselTree
from limner.core.arrays import Floats
from limner.viewer.bench import Bench
from limner.viewer.chart import DiameterChart
from limner.viewer.drawing_tools import Tool
from limner.viewer.files import dot_sizes, tree_layer
from limner.viewer.picking import brightest_on_ray, on_tree
from limner.viewer.scans import Scan

_UNDOS = 10


@dataclass(frozen=True, eq=False)
class Traced:
    scan: Scan
    frame: int
    result: limner.VesselResult | None
    dark: bool


class VesselTool(Tool):
    def __init__(self, bench: Bench) -> None:
        super().__init__(
            bench,
            "With Trace on, click a vessel. Click one that was missed to add it, or a branch to see its "
            "diameter. Cut off removes all beyond the click.",
            {"Find coronaries": lambda: self._track(auto=True), "Undo": self.undo},
        )
        self._trace, self._cut = QPushButton("Trace"), QPushButton("Cut off")
        self._dark, self._branches, self.chart = QCheckBox("Dark vessels"), QComboBox(), DiameterChart()
        self._history: list[Traced] = []
        row = QHBoxLayout()
        for button, other in ((self._trace, self._cut), (self._cut, self._trace)):
            button.setCheckable(True)
            button.clicked.connect(bench.guarded(partial(self._arm, other)))
            row.addWidget(button)
        row.addWidget(self._dark)
        self.column.insertLayout(1, row)
        self.column.insertWidget(3, self._branches)
        self.column.insertWidget(4, self.chart, 9)
        self._branches.currentIndexChanged.connect(self._plot)
        bench.viewer.layers.events.removed.connect(self._forget)
        bench.viewer.mouse_drag_callbacks.append(self._on_press)

    def _forget(self, event: Any) -> None:
        if isinstance(event.value.metadata.get("content"), VesselTree) or not self.bench.viewer.layers:
            self._branches.clear()

    def _arm(self, other: QPushButton) -> None:
        other.setChecked(False)
        if active := self.bench.viewer.layers.selection.active:
            active.mode = "pan_zoom"

    def _layer(self) -> Any:
        """The tree that was traced, or opened, on this scan and frame."""
        scan, frame = self.bench.scan, self.bench.frame
        own = (layer for layer in reversed(self.bench.viewer.layers) if scan.holds(layer))
        trees = (layer for layer in own if isinstance(layer.metadata.get("content"), VesselTree))
        return next((layer for layer in trees if layer.metadata.get("on_frame", frame) == frame), None)

    def _on_press(self, viewer: Any, event: Any) -> Iterator[None]:
        start, position, ray = np.array(event.pos), event.position, event.view_direction
        active = viewer.layers.selection.active
        armed = self._trace.isChecked() or self._cut.isChecked()
        if not armed or event.button != 1 or not self.isVisible() or (active and active.mode != "pan_zoom"):
            return
        yield
        moved = 0.0
        while event.type == "mouse_move":
            moved = max(moved, np.abs(event.pos - start).max())
            yield
        if moved < 4:
            self.bench.guarded(lambda: self._click(position, ray if viewer.dims.ndisplay == 3 else None))()

    def _click(self, position: Floats, direction: Floats | None) -> None:
        scan, layer = self.bench.scan, self._layer()
        point, ray = (
            scan.stage.to_patient(position),
            None if direction is None else scan.stage.to_patient(direction),
        )
        tree: VesselTree | None = layer.metadata["content"] if layer else None
        hit = on_tree(tree, point, ray, 4 / self.bench.viewer.scene.camera.zoom) if tree else None
        if self._cut.isChecked():
            if not tree or not hit:
                raise InputError("click on the branch to cut off")
            self._track(extend=tree.cut_at(hit[1]))
        elif hit:
            self._list(layer, hit[0])
        else:
            place = point if ray is None else brightest_on_ray(scan.frame(self.bench.frame), point, ray)
            self._track(points=place, extend=tree)

    def _track(self, **request: Any) -> None:
        scan, frame, dark = self.bench.scan, self.bench.frame, self._dark.isChecked()
        emptied = list(request) == ["extend"] and not request["extend"]

        def work() -> Traced:
            return Traced(
                scan,
                frame,
                None if emptied else limner.vessels(scan.frame(frame), dark=dark, **request),
                dark,
            )

        def show(traced: Traced) -> str:
            self._history = [*self._history[-_UNDOS:], traced]
            return self._show(traced, request.get("points"))

        self.bench.jobs.start("Tracking", work, show)

    def undo(self) -> None:
        if not self._history or self.bench.jobs.busy:
            raise InputError("there is nothing to undo")
        last = self._history.pop()
        earlier = [one for one in self._history if (one.scan, one.frame) == (last.scan, last.frame)]
        self.bench.jobs.said.emit(
            self._show(earlier[-1] if earlier else Traced(last.scan, last.frame, None, last.dark)), 0
        )

    def _show(self, traced: Traced, click: Floats | None = None) -> str:
        bench, scan, result = self.bench, traced.scan, traced.result
        empty = limner.Labels(np.zeros(scan.data.grid.shape, np.uint8), scan.data.grid)
        bench.show_result(scan, result.lumen if result else empty, "Lumen", traced.frame)
        layer = bench.find(scan, on_frame=traced.frame)
        if not result:
            if layer:
                bench.viewer.layers.remove(layer)
            return "No branch is left"
        marks = {"scan": scan, "on_frame": traced.frame, "traced": traced}
        points, options, kind = tree_layer(result.tree, scan.stage, "Centrelines", marks)
        self._branches.clear()
        if layer:  # removing a layer and adding one takes napari half a second
            layer.data, layer.metadata = points, options["metadata"]
            layer.face_color = layer.border_color = options["face_color"]
            layer.selected_data, layer.editable, layer.visible = set(), False, True
        else:
            (layer,) = bench.add([(points, options, kind)])
        hit = None if click is None else on_tree(result.tree, click, None, np.inf)
        self._list(layer, hit[0] if hit else result.tree.branches[0])
        unit = "px" if scan.data.grid.in_pixels else "mm"
        return f"{len(result.tree)} branches, {result.tree.length:.0f} {unit} in all"

    def _list(self, layer: Any, chosen: limner.Branch) -> None:
        with QSignalBlocker(self._branches):
            self._branches.clear()
            for branch in layer.metadata["content"]:
                self._branches.addItem(f"Branch {branch.id} {branch.name} ({branch.ending.value})", branch.id)
            self._branches.setCurrentIndex(-1)
        self._branches.setCurrentIndex(self._branches.findData(chosen.id))

    def _plot(self) -> None:
        layer = self._layer() if self._branches.count() else None
        tree: Any = layer.metadata["content"] if layer else ()
        branch = next((one for one in tree if one.id == self._branches.currentData()), None)
        traced = layer.metadata.get("traced") if layer else None
        self.chart.plot(branch, traced.result.lesions if traced else [])
        if layer:
            chosen = np.repeat([one is branch for one in tree], [len(one.points) for one in tree])
            layer.size = dot_sizes(tree, self.bench.scan.stage) * np.where(chosen, 1.7, 1)
