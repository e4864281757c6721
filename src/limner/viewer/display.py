"""Which way up the scan is shown, its orientation letters, and its window."""

import warnings
from typing import Any

import numpy as np
from napari import layers
from napari.components.overlays import BrushCircleOverlay, TextOverlay

from limner.viewer.files import automatic_window
from limner.viewer.scans import Scan, scan_in

PLANES = ("Axial", "Coronal", "Sagittal")
#: Levels and widths in Hounsfield units.
WINDOWS = {
    "Soft tissue": (40, 400),
    "Liver": (80, 160),
    "Vessels": (250, 800),
    "Lung": (-600, 1500),
    "Bone": (400, 1800),
    "Brain": (40, 80),
}
_SIDES = ("middle_right", "top_center", "middle_left", "bottom_center")


class Display:
    def __init__(self, viewer: Any) -> None:
        self._viewer, self._camera = viewer, viewer.scene.camera
        self.letters = {
            side: TextOverlay(position=side, color="yellow", font_size=14, box=False) for side in _SIDES
        }
        warnings.filterwarnings("ignore", "Contours are not displayed")  # in 3D, results are solid
        for overlay in viewer.canvas.overlays.values():
            if isinstance(overlay, BrushCircleOverlay):
                overlay.box = False  # napari 0.10 goes on drawing it, and crashes once the layers are removed
        for side, overlay in self.letters.items():
            viewer.canvas.overlays[f"limner_{side}"] = overlay
        for event in (viewer.dims.events.order, viewer.dims.events.ndisplay, viewer.layers.events.inserted):
            event.connect(self._turn_upright)
        for event in (
            self._camera.events.angles,
            self._camera.events.orientation,
            viewer.layers.events.changed,
            viewer.layers.events.removed,
        ):
            event.connect(self._letter)

    def show_plane(self, axis: int) -> None:
        """Slices along one of the last three axes, counted from the end."""
        dims = self._viewer.dims
        dims.ndisplay = 2
        if dims.ndim >= 3:
            through = dims.ndim + axis
            others = [n for n in range(dims.ndim - 3, dims.ndim) if n != through]
            dims.order = (*range(dims.ndim - 3), through, *others)
            dims.last_used = through
            self._viewer.fit_to_view()

    def show_volume(self) -> None:
        """From the front."""
        dims = self._viewer.dims
        dims.order, dims.ndisplay = tuple(range(dims.ndim)), 3
        self._camera.set_view_direction((0, 1, 0), up_direction=(1, 0, 0))
        self._viewer.fit_to_view()

    def show_scan(self, scan: Scan) -> None:
        """Its own slices, from the middle one, on the first frame."""
        dims, flat = self._viewer.dims, scan.data.grid.ndim == 2
        if flat:
            dims.order, dims.ndisplay = tuple(range(dims.ndim)), 2
        else:
            self.show_plane(scan.stage.shown_axis("z"))
        middle = scan.stage.to_view(scan.data.grid.to_world(np.array(scan.data.grid.size) // 2))
        dims.point = (*[0] * (dims.ndim - len(middle)), *middle)
        dims.axis_labels = ("frame",) * (dims.ndim - len(middle)) + tuple("zyx"[-len(middle) :])
        self._viewer.fit_to_view()

    def set_window(self, name: str, scan: Scan) -> None:
        level, width = WINDOWS.get(name, (0, 0))
        low, high = (level - width / 2, level + width / 2) if width else automatic_window(scan.data.array)
        for layer in self._viewer.layers:
            if isinstance(layer, layers.Image) and scan.holds(layer):
                least, most = layer.contrast_limits_range
                layer.contrast_limits_range, layer.contrast_limits = (
                    (min(least, low), max(most, high)),
                    (low, high),
                )

    def _volume(self) -> Scan | None:
        """The scan, if its place in the patient is known."""
        known = any("scan" in layer.metadata for layer in self._viewer.layers)
        scan = scan_in(self._viewer) if known else None
        return scan if scan and scan.source and scan.data.grid.ndim == 3 else None

    def _turn_upright(self) -> None:
        dims = self._viewer.dims
        head_up = self._volume() and dims.ndisplay == 2 and dims.displayed[0] == dims.ndim - 3
        self._camera.orientation = ("away", "up" if head_up else "down", "right")
        self._letter()

    def _letter(self) -> None:
        dims, scan = self._viewer.dims, self._volume()
        right, up = np.zeros((2, dims.ndim))
        if dims.ndisplay == 3 and dims.ndim >= 3:
            up[list(dims.displayed)] = self._camera.up_direction
            handed = -1 if self._camera.handedness == "right" else 1  # as napari counts axes, z first
            right[list(dims.displayed)] = handed * np.cross(
                self._camera.up_direction, self._camera.view_direction
            )
        else:
            vertical, horizontal = self._camera.orientation2d
            up[dims.displayed[-2]], right[dims.displayed[-1]] = (
                1 if vertical == "up" else -1,
                1 if horizontal == "right" else -1,
            )
        for overlay, heading in zip(self.letters.values(), (right, up, -right, -up), strict=True):
            overlay.text = scan.stage.letters(heading) if scan else ""
            overlay.visible = bool(overlay.text)
