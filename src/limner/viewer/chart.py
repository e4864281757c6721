"""A branch's diameter along its length."""

from PySide6.QtCore import QPointF, QRectF, Qt
from PySide6.QtGui import QColor, QPainter, QPaintEvent, QPen
from PySide6.QtWidgets import QWidget

from limner import Branch, Lesion
from limner.core.tree import arc_length
from limner.reports.page import colour, ticks

_GREY, _RED = QColor("#9aa4b0"), QColor("#f4716b")


class DiameterChart(QWidget):
    def __init__(self) -> None:
        super().__init__()
        self.setMinimumHeight(170)
        self.branch: Branch | None = None
        self._lesions: list[Lesion] = []

    def plot(self, branch: Branch | None, lesions: list[Lesion]) -> None:
        self.branch, self._lesions = branch, [one for one in lesions if branch and one.branch == branch.id]
        self.update()

    def paintEvent(self, event: QPaintEvent) -> None:  # noqa: N802
        if not self.branch or not self.branch.length or not self.branch.radii.any():
            return
        area = QRectF(self.rect()).adjusted(30, 20, -10, -18)
        length, top = self.branch.length, 2.2 * float(self.branch.radii.max())

        def at(distance: float, diameter: float) -> QPointF:
            return QPointF(
                area.left() + area.width() * distance / length, area.bottom() - area.height() * diameter / top
            )

        with QPainter(self) as painter:
            painter.setRenderHint(QPainter.RenderHint.Antialiasing)
            painter.setPen(_GREY)
            painter.drawText(2, 12, "Diameter along the branch")
            painter.drawPolyline([area.topLeft(), area.bottomLeft(), area.bottomRight()])
            for tick in ticks(top, 4):
                painter.drawText(
                    QRectF(0, at(0, tick).y() - 8, 26, 16), Qt.AlignmentFlag.AlignRight, f"{tick:g}"
                )
            for tick in ticks(length, 5):
                painter.drawText(at(tick, 0) + QPointF(-6, 15), f"{tick:g}")
            painter.setPen(QPen(QColor(colour(self.branch.id)), 2))
            painter.drawPolyline(
                list(map(at, arc_length(self.branch.points), 2 * self.branch.radii, strict=True))
            )
            painter.setPen(_RED)
            for one in self._lesions:
                painter.drawText(
                    at(one.distance, one.minimal_diameter) + QPointF(-12, 16), f"{one.stenosis:.0f}%"
                )
