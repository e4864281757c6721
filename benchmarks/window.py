"""A real window on a virtual screen, worked by the X server's own pointer."""

import os
import subprocess
from contextlib import contextmanager

import numpy as np

import limner


@contextmanager
def virtual_screen():
    line = ["Xvfb", "-displayfd", "1", "-screen", "0", "1500x950x24", "-nolisten", "tcp", "-terminate"]
    server = subprocess.Popen(line, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True)
    before = dict(os.environ)
    os.environ.update(DISPLAY=f":{int(server.stdout.readline())}", QT_QPA_PLATFORM="xcb", NAPARI_CONFIG="")
    try:
        yield  # the server ends with this process: Qt does not outlive its screen
    finally:
        os.environ.clear()
        os.environ.update(before)


class Window:
    def __init__(self, viewer=None):
        from limner.viewer.panel import Panel

        self.viewer = viewer or limner.view(block=False)
        self.frame = self.viewer.window._qt_window
        self.panel = self.frame.findChild(Panel)
        self.frame.setGeometry(0, 0, 1500, 950)
        self.settle(0.3)

    @property
    def status(self):
        return self.panel.status.text()

    def settle(self, seconds=0.06, until=None):
        """In Qt's own loop, as in use: polling from Python would hold the work back."""
        from PySide6.QtCore import QEventLoop, QTimer
        from PySide6.QtWidgets import QApplication

        loop, timer = QEventLoop(), QTimer(singleShot=True)
        for signal in filter(None, (timer.timeout, until)):
            signal.connect(loop.quit)
        timer.start(int(1000 * seconds))
        loop.exec()
        QApplication.processEvents()

    def wait(self):
        if (jobs := self.panel.bench.jobs).busy:
            self.settle(300, until=jobs.busy_changed)
        assert not jobs.busy, self.status
        self.settle(0.01)
        return self.status

    def open(self, *paths):
        self.panel.open(list(paths))
        return self.wait()

    def mouse(self, *words):
        subprocess.run(["xdotool", *map(str, words)], check=True)
        self.settle()

    def _click_in(self, widget, place):
        point = widget.mapToGlobal(place)
        self.mouse("mousemove", point.x(), point.y(), "click", 1)

    def press(self, text, wait=True):
        """A button or a tab."""
        from PySide6.QtWidgets import QAbstractButton, QTabBar

        tabs = self.panel.findChild(QTabBar)
        shown = [b for b in self.panel.findChildren(QAbstractButton) if b.isVisible() and b.text() == text]
        if shown:
            self._click_in(shown[0], shown[0].rect().center())
        else:
            self._click_in(tabs, tabs.tabRect([*map(tabs.tabText, range(tabs.count()))].index(text)).center())
        return self.wait() if wait else None

    def go_to(self, point):
        """Scroll to the slice through a point in LPS."""
        position, dims = self.panel.bench.scan.stage.to_view(point), self.viewer.dims
        dims.point = (*dims.point[: -len(position)], *position)
        self.settle()

    def pixel(self, point):
        """Where on the screen a point in LPS is drawn."""
        dims, camera = self.viewer.dims, self.viewer.scene.camera
        canvas = self.viewer.window._qt_viewer.canvas.native
        position = np.r_[[0] * 4, self.panel.bench.scan.stage.to_view(point)][-dims.ndim :]
        offset = position[list(dims.displayed)] - camera.center[-dims.ndisplay :]
        if dims.ndisplay == 3:
            handed = -1 if camera.handedness == "right" else 1
            right = handed * np.cross(camera.up_direction, camera.view_direction)
            offset = np.array([-offset @ camera.up_direction, offset @ right])
        elif camera.orientation2d[0] == "up":
            offset[0] *= -1
        middle = canvas.mapToGlobal(canvas.rect().center())
        return np.rint([middle.x(), middle.y()] + offset[::-1] * camera.zoom).astype(int)

    def hover(self, point):
        self.mouse("mousemove", *self.pixel(point))

    def click(self, point):
        self.settle(0.45)  # or it is half of a double click
        self.hover(point)
        self.mouse("click", 1)
        return self.wait()

    def drag(self, *points):
        self.hover(points[0])
        self.mouse("mousedown", 1)
        for point in points[1:]:
            self.hover(point)
        self.mouse("mouseup", 1)

    def screen(self):
        """What the X server shows, as RGB."""
        from PySide6.QtGui import QImage

        self.settle(0.2)
        picture = self.frame.screen().grabWindow(0).toImage().convertToFormat(QImage.Format.Format_RGBA8888)
        return np.array(picture.constBits()).reshape(picture.height(), picture.width(), 4)[..., :3]

    def colour_at(self, point):
        return self.screen()[*self.pixel(point)[::-1]]

    def labels(self, name, frame=None):
        return self.panel.bench.scan.labels_of(self.viewer.layers[name], frame)
