"""The docked panel: opening, display, the tools, progress and saving."""

from functools import partial
from pathlib import Path
from typing import Any

from PySide6.QtCore import Qt
from PySide6.QtWidgets import (
    QApplication,
    QComboBox,
    QFileDialog,
    QLabel,
    QProgressBar,
    QPushButton,
    QTabWidget,
    QVBoxLayout,
    QWidget,
)

import limner
from limner import InputError
from limner.viewer.bench import Bench
from limner.viewer.display import PLANES, WINDOWS
from limner.viewer.drawing_tools import FrameTool, ModelTool, SliceTool
from limner.viewer.files import content_of, open_files, save
from limner.viewer.region_tool import RegionTool
from limner.viewer.scans import scan_in
from limner.viewer.vessel_tool import VesselTool
from limner.workflows.vessel_folder import check_vessel_folder

_LABELS = "NIfTI (*.nii.gz);;3D Slicer (*.seg.nrrd);;DICOM SEG (*.dcm);;STL (*.stl);;PLY (*.ply);;Other (*)"
_POINTS = "3D Slicer (*.mrk.json);;Table (*.csv)"
_FORMATS = {
    limner.VesselTree: f"A folder with tables, lumen and report (*);;VTK (*.vtp);;{_POINTS}",
    limner.Surface: "STL (*.stl);;PLY (*.ply)",
    limner.Labels: _LABELS,
    limner.Image: "NIfTI (*.nii.gz);;Other (*)",
    limner.Sequence: "NIfTI (*.nii.gz);;Other (*)",
}


class Panel(QWidget):
    def __init__(self, napari_viewer: Any) -> None:
        super().__init__()
        # As a plugin it is handed a proxy, under which layers would not be themselves.
        bench = self.bench = Bench(getattr(napari_viewer, "__wrapped__", napari_viewer))
        self.setMinimumWidth(340)
        self.setStyleSheet("QPushButton:checked { background: #2f6fb0; }")
        self.model, self.vessels = ModelTool(bench, self._choose_model), VesselTool(bench)
        tabs, window = QTabWidget(), QComboBox()
        tools = {
            "Vessels": self.vessels,
            "Slices": SliceTool(bench),
            "Frames": FrameTool(bench),
            "Cut": RegionTool(bench),
            "Model": self.model,
        }
        for name, tool in tools.items():
            tabs.addTab(tool, name)
        window.addItems(["Automatic window", *WINDOWS])
        window.activated.connect(
            bench.guarded(lambda: bench.display.set_window(window.currentText(), bench.scan))
        )
        self.status = QLabel(wordWrap=True, textFormat=Qt.TextFormat.PlainText)
        self.where = QLabel("For research: not a medical device")
        self._bar, cancel = QProgressBar(textVisible=False), QPushButton("Cancel")
        cancel.setEnabled(False)
        cancel.clicked.connect(bench.jobs.cancel)

        column = QVBoxLayout(self)
        column.addLayout(
            bench.buttons(
                {"Open": self._choose_files, "Open folder": self._choose_folder, "Save": self._choose_output}
            )
        )
        planes = {name: partial(self._show_plane, axis) for axis, name in enumerate(PLANES, -3)}
        column.addLayout(bench.buttons(planes | {"3D": partial(self._show_plane, None)}))
        for widget in (window, self.where, tabs, self.status, self._bar, cancel):
            column.addWidget(widget, widget is tabs)
        bench.jobs.said.connect(self._say)
        bench.jobs.busy_changed.connect(cancel.setEnabled)
        bench.viewer.cursor.events.position.connect(self._locate)
        if application := QApplication.instance():
            application.aboutToQuit.connect(bench.jobs.cancel)

    def _show_plane(self, axis: int | None) -> None:
        scan = scan_in(self.bench.viewer)
        if scan and scan.data.grid.ndim == 2:
            raise InputError("this image is 2D")
        if axis is None:
            self.bench.display.show_volume()
        else:
            self.bench.display.show_plane(axis)

    def _say(self, text: str, percent: int) -> None:
        self.status.setText(text)
        self._bar.setValue(percent)

    def _locate(self) -> None:
        viewer = self.bench.viewer
        scan = scan_in(viewer) if any("scan" in layer.metadata for layer in viewer.layers) else None
        if scan and viewer.dims.ndisplay == 2 and len(viewer.cursor.position) >= scan.data.grid.ndim:
            point = scan.stage.to_patient(viewer.cursor.position)
            index = ",".join(str(round(n)) for n in scan.data.grid.to_index(point))
            self.where.setText(f"LPS {','.join(f'{x:.1f}' for x in point)}   index {index}")

    def open(self, paths: list[Path]) -> None:
        scan = scan_in(self.bench.viewer)

        def show(opened: list[Any]) -> None:
            self.bench.add(opened)

        self.bench.jobs.start(
            "Reading", partial(open_files, paths, scan, self.bench.frame if scan else 0), show
        )

    def save(self, layer: Any, path: Path, *, force: bool = False) -> None:
        scan = layer.metadata.get("scan") or scan_in(self.bench.viewer)
        content, traced = content_of(layer, scan), layer.metadata.get("traced")
        if traced and not path.suffix:
            check_vessel_folder(path, force=force)
            work = partial(
                limner.save_vessels,
                path,
                traced.result,
                traced.scan.frame(traced.frame),
                dark=traced.dark,
                force=force,
            )
        else:
            work = partial(save, path, content, scan, layer.metadata.get("frame"), force=force)
        self.bench.jobs.start("Saving", work, lambda _: f"Saved {layer.name} as {path.name}")

    def _choose_files(self) -> None:
        if names := QFileDialog.getOpenFileNames(self, "Open a scan, or labels, trees, surfaces or points")[
            0
        ]:
            self.open([Path(name) for name in names])

    def _choose_folder(self) -> None:
        if name := QFileDialog.getExistingDirectory(self, "Open DICOM, frames or a vessel tree"):
            self.open([Path(name)])

    def _choose_model(self) -> None:
        if name := QFileDialog.getOpenFileName(self, "Open a model", "", "limner (*.limner)")[0]:
            self.model.open(Path(name))

    def _choose_output(self) -> None:
        if not (layer := self.bench.viewer.layers.selection.active):
            raise InputError("select the one layer to save")
        formats = _FORMATS.get(type(content_of(layer, scan_in(self.bench.viewer))), _POINTS)
        name, chosen = QFileDialog.getSaveFileName(
            self, f"Save the selected layer, {layer.name}", "", formats
        )
        if name:
            suffix = "" if Path(name).suffix else chosen.rpartition("*")[2].rstrip(")")
            # The dialog has asked about a file of the very name that was typed, and no other.
            self.save(layer, Path(name + suffix), force=not suffix and Path(name).is_file())
