"""The files of ``limner register``."""

import json
from pathlib import Path
from typing import Any

from limner.core.errors import InputError
from limner.core.projection import Projection
from limner.io import images
from limner.io.files import has_suffix, staging
from limner.io.geometry import read_c_arm, read_geometry
from limner.io.trees import read_tree
from limner.methods.xray.register import RegisterResult
from limner.methods.xray.views import frames_of
from limner.reports.overlay import write_overlay
from limner.workflows.label_files import check_outputs
from limner.workflows.outcome import Outcome


class PoseFiles:
    """Checks both outputs before reading anything, so that no work is lost to a wrong name."""

    def __init__(
        self,
        tree: Path,
        xrays: list[Path],
        geometries: list[Path],
        output: Path,
        overlay: Path | None,
        *,
        frame: int | None,
        force: bool,
    ) -> None:
        self._output, self._overlay, self._frame = (
            output,
            overlay or output.with_name(f"{output.stem}-overlay.png"),
            frame,
        )
        if not has_suffix(output, ".json") or not has_suffix(self._overlay, ".png"):
            raise InputError("the pose's name ends in .json, and the overlay's in .png")
        if geometries and len(geometries) != len(xrays):
            raise InputError(
                f"there are {len(xrays)} X-rays and {len(geometries)} geometries: give --geometry for each"
            )
        check_outputs(
            [output, self._overlay],
            None,
            [*([] if tree.is_dir() else [tree]), *xrays, *geometries],
            force=force,
        )
        self.tree, self.xrays = read_tree(tree), [images.read(path, frame=frame) for path in xrays]
        self.geometries: list[Any] = [read_geometry(path) for path in geometries] or [
            read_c_arm(path) if frame is None else read_c_arm(path)[frame] for path in xrays
        ]

    def save(self, result: RegisterResult) -> Outcome:
        frames = result.frames if self._frame is None else [self._frame] * len(self.xrays)
        spreads = {name: getattr(result, name) for name in ("depth_mm", "across_mm", "rotation_degrees")}
        views = zip(frames, result.projections, result.matched, strict=True)
        document = {
            "matrix": result.matrix.tolist(),
            "uncertainty": {**spreads, "covariance": result.covariance.tolist()},
            "views": [
                {"frame": n, "projection": p.matrix.tolist(), "matched": share} for n, p, share in views
            ],
        }
        pictures = [frames_of(xray)[n] for xray, n in zip(self.xrays, result.frames, strict=True)]
        posed = [Projection(projection.matrix @ result.matrix) for projection in result.projections]
        with staging(self._overlay.parent) as scratch:
            write_overlay(scratch / self._overlay.name, self.tree, list(zip(pictures, posed, strict=True)))
        with staging(self._output.parent) as scratch:
            (scratch / self._output.name).write_text(json.dumps(document, indent=1))
        facts = {
            "Frames": frames,
            "On vessels": [f"{share:.0%}" for share in result.matched],
            "Standard deviation": {name: round(value, 2) for name, value in spreads.items()},
            "Overlay": self._overlay,
        }
        return Outcome(facts, scene=lambda: (images.read_image(self._overlay), None))
