"""What ``napari.yaml`` names, for opening and saving through napari's own menus."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import napari
from napari import layers

from limner.viewer.files import content_of, open_files, save
from limner.viewer.scans import LayerData, scan_in


def get_reader(path: str | list[str]) -> Callable[[str | list[str]], list[LayerData]]:
    return _read


def _read(path: str | list[str]) -> list[LayerData]:
    viewer = napari.current_viewer()
    scan = scan_in(viewer) if viewer else None
    frame = viewer.dims.current_step[0] if scan and scan.lead else 0
    return open_files([Path(name) for name in ([path] if isinstance(path, str) else path)], scan, frame)


def write_labels(path: str, data: Any, attributes: dict[str, Any]) -> list[str]:
    """napari's dialog has asked before replacing a file."""
    layer = layers.Labels(data, **{name: attributes[name] for name in ("metadata", "scale", "translate")})
    viewer = napari.current_viewer()
    scan = layer.metadata.get("scan") or (scan_in(viewer) if viewer else None)
    save(Path(path), content_of(layer, scan), scan, layer.metadata.get("frame"), force=True)
    return [path]
