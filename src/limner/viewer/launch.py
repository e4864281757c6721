"""``limner view``."""

import os
import sys
from pathlib import Path
from typing import Any

from limner.core.errors import InputError
from limner.io.files import PathName


def view(*files: PathName, series: str | None = None, block: bool = True) -> Any:
    """Open a napari window on a scan, then any labels, trees, surfaces or points on it. Returns the viewer.

    Args:
        series: Picks from the first file, if that is a folder of DICOM.
        block: Wait until the window is closed. Turn it off where Qt's event loop is running already.
    """
    try:
        import napari

        from limner.viewer.files import open_files
    except ImportError:
        raise InputError("the viewer needs an extra: install limner with [view] or [all]") from None
    opened = open_files([Path(file) for file in files], None, series=series)
    # Without a screen, Qt would end the process.
    if sys.platform == "linux" and not any(
        map(os.environ.get, ("DISPLAY", "WAYLAND_DISPLAY", "QT_QPA_PLATFORM"))
    ):
        raise InputError("there is no screen to open a window on: use a desktop, or ssh -X")
    from limner.viewer.panel import Panel

    viewer = napari.Viewer(title="limner")
    panel = Panel(viewer)
    viewer.window.add_dock_widget(panel, name="limner", add_vertical_stretch=False)
    panel.bench.add(opened)
    if block:
        napari.run()
    return viewer
