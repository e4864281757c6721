"""Box or scribble, and cut."""

from typing import Any

import numpy as np

import limner
from limner import InputError
from limner.viewer.bench import Bench
from limner.viewer.drawing_tools import Tool

BACKGROUND = 255


class RegionTool(Tool):
    def __init__(self, bench: Bench) -> None:
        super().__init__(
            bench,
            "Drag a box round the object, or scribble on it, then Cut. In a volume, draw the box on two "
            "slices or in two planes. Scribble on what is wrong, and Cut again.",
            {
                "Box": self.box,
                "Object": lambda: self.scribble(1),
                "Background": lambda: self.scribble(BACKGROUND),
            },
            {"Cut": self.cut},
        )
        self._last: tuple[object, limner.Cutter] | None = None

    def box(self) -> None:
        bench, scan = self.bench, self.bench.scan
        layer = bench.find(scan, tool="Box") or bench.viewer.add_shapes(
            name="Box",
            ndim=len(scan.shape),
            metadata={"scan": scan, "tool": "Box"},
            **scan.stage.placement(scan.lead),
        )
        layer.current_face_color, layer.current_edge_color = "transparent", "yellow"
        bench.use(layer, "add_rectangle")

    def scribble(self, value: int) -> None:
        layer = self.bench.find(self.bench.scan, tool="Scribbles") or self.bench.blank("Scribbles")
        layer.selected_label = value
        self.bench.use(layer, "paint")

    def _corners(self) -> list[float] | None:
        """In indices, since a box on an oblique scan follows its grid."""
        scan, layer = self.bench.scan, self.bench.find(self.bench.scan, tool="Box")
        if not layer or not layer.data:
            return None
        indices = scan.data.grid.to_index(
            scan.stage.upright.to_world(np.vstack(layer.data)[:, scan.lead :][:, ::-1])
        )
        if (np.ptp(indices, axis=0) < 0.5)[np.array(scan.data.grid.size) > 1].any():
            raise InputError("the box is flat: draw it again on the object's last slice, or in another plane")
        return [*indices.min(axis=0), *indices.max(axis=0)]

    def cut(self) -> None:
        bench, scan, frame = self.bench, self.bench.scan, self.bench.frame
        layer, box = bench.find(scan, tool="Scribbles"), self._corners()
        scribbles: Any = scan.labels_of(layer, frame) if layer else None
        # A cut that is cancelled half-way cannot be corrected, so it is kept only once it is shown.
        start, last, self._last = (scan, frame, box), self._last, None

        def work() -> limner.Cutter:
            if last and last[0] == start and scribbles and last[1].can_correct(scribbles):
                last[1].correct(scribbles)
                return last[1]
            return limner.Cutter(
                scan.frame(frame), box=box, scribbles=scribbles, background=BACKGROUND, voxel=True
            )

        def show(cutter: limner.Cutter) -> None:
            self._last = start, cutter
            bench.show_result(scan, cutter.result.labels, "Cut", frame)

        bench.jobs.start("Cutting", work, show)
