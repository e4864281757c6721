"""Paint some slices and fill; outline a frame and track; run a model."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from PySide6.QtWidgets import QLabel, QVBoxLayout, QWidget

import limner
from limner import InputError
from limner.viewer.bench import Bench


class Tool(QWidget):
    """A line of help over rows of buttons."""

    def __init__(self, bench: Bench, help_text: str, *rows: dict[str, Callable[[], object]]) -> None:
        super().__init__()
        self.bench, self.column = bench, QVBoxLayout(self)
        self.column.addWidget(QLabel(help_text, wordWrap=True))
        for row in rows:
            self.column.addLayout(bench.buttons(row))
        self.column.addStretch()

    def paint_drawing(self) -> None:
        self.bench.use(self.bench.drawing(create=True), "paint")

    def model_of(self, kind: type) -> Any:
        return self.bench.model if isinstance(self.bench.model, kind) else None

    def jump(self, suggestions: list[limner.Suggestion]) -> str:
        """To the first suggestion for the brush's label, or else for any."""
        bench, drawing = self.bench, self.bench.drawing(create=True)
        left = sorted(
            (one for one in suggestions if one.slices), key=lambda one: one.label != drawing.selected_label
        )
        if not left:
            return "Nothing is left to draw"
        best, dims, scan = left[0], bench.viewer.dims, bench.scan
        if scan.lead and best.axis == "t":
            dims.set_point(-1 - scan.data.grid.ndim, best.slices[0])
        else:
            axis = scan.stage.shown_axis(best.axis.replace("t", "z"))
            point = best.points[0] if best.points else scan.data.grid.to_world([0, 0, best.slices[0]])
            bench.display.show_plane(axis)
            dims.set_point(axis, scan.stage.to_view(point)[axis])
        drawing.selected_label = best.label
        bench.use(drawing, "paint")
        return f"Draw label {best.label} at {best.axis} index {', '.join(map(str, best.slices))}"


class SliceTool(Tool):
    def __init__(self, bench: Bench) -> None:
        super().__init__(
            bench,
            "Paint the whole organ on its first and last slices and a few between, then Fill. "
            "To correct it, paint another whole slice.",
            {"Paint": self.paint_drawing, "Fill": self.fill, "Next slice": self.suggest},
        )
        self._last: limner.FillResult | None = None

    def fill(self) -> None:
        bench, scan, frame = self.bench, self.bench.scan, self.bench.frame
        drawn, model = scan.labels_of(bench.drawing(), frame), self.model_of(limner.SliceModel)

        def show(result: limner.FillResult) -> str:
            self._last = result
            bench.show_result(scan, result.labels, "Filled", frame)
            return f"Filled label {', '.join(map(str, result.slices))}"

        bench.jobs.start(
            "Filling",
            partial(limner.fill, drawn, image=scan.frame(frame), model=model, earlier=self._last),
            show,
        )

    def suggest(self) -> None:
        scan, frame = self.bench.scan, self.bench.frame
        drawn, model = (
            scan.labels_of(self.bench.drawing(create=True), frame),
            self.model_of(limner.SliceModel),
        )
        self.bench.jobs.start(
            "Choosing", partial(limner.suggest, scan.frame(frame), labels=drawn, model=model), self.jump
        )


class FrameTool(Tool):
    def __init__(self, bench: Bench) -> None:
        super().__init__(
            bench,
            "Paint the target on any one frame, then Track. To correct it, paint another frame. "
            "A volume's slices count as frames.",
            {"Paint": self.paint_drawing, "Track": self.track, "Next frame": self.suggest},
        )

    def track(self) -> None:
        bench, scan = self.bench, self.bench.scan

        def show(result: limner.TrackResult) -> str:
            bench.show_result(scan, result.labels, "Tracked")
            beats = {label: curve.beat for label, curve in result.curves.items() if curve.beat}
            lines = (
                f"If label {n} is a ventricle, it ejects {beat.ejection_fraction:.0%}"
                for n, beat in beats.items()
            )
            return "\n".join(lines)

        drawn, model = scan.labels_of(bench.drawing()), self.model_of(limner.MotionModel)
        bench.jobs.start("Tracking", partial(limner.track, scan.data, drawn, model=model), show)

    def suggest(self) -> None:
        scan = self.bench.scan
        drawn, model = scan.labels_of(self.bench.drawing(create=True)), self.model_of(limner.MotionModel)
        self.bench.jobs.start(
            "Choosing", partial(limner.suggest, scan.data, labels=drawn, model=model, axis="t"), self.jump
        )


class ModelTool(Tool):
    def __init__(self, bench: Bench, choose: Callable[[], object]) -> None:
        super().__init__(
            bench,
            "Open a model from `limner train`. Segment finds its organs; Fill and Track use it too.",
            {"Open model": choose, "Segment": self.segment, "Close model": lambda: self._keep(None)},
        )

    def open(self, path: Path) -> None:
        self.bench.jobs.start("Reading the model", partial(limner.read_model, path), self._keep)

    def _keep(self, model: object) -> str:
        self.bench.model = model
        self.bench.jobs.said.emit(line := "The model is in use" if model else "No model is in use", 0)
        return line

    def segment(self) -> None:
        bench, scan, frame = self.bench, self.bench.scan, self.bench.frame
        if bench.model is None:
            raise InputError("open a model first")

        def show(result: limner.SegmentResult) -> None:
            bench.show_result(scan, result.labels, "Segmented", frame)

        bench.jobs.start("Segmenting", partial(limner.segment, scan.frame(frame), bench.model), show)
