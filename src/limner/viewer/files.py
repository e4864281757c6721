"""Files to layers, and layers to files."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from napari import layers

import limner
from limner import Grid, Image, InputError, Labels, Sequence, Surface, VesselTree
from limner.core.arrays import Array
from limner.core.segments import MAX_SEGMENTS, distinct_colour, layers_of
from limner.io.anything import Content, read_anything
from limner.io.cases import read_labels_for
from limner.io.files import check_output
from limner.methods.motion.clips import Clip
from limner.reports.page import grey_window
from limner.viewer.scans import LayerData, Scan
from limner.viewer.stage import Stage

_PATIENT = Stage(Grid.regular((1, 1, 1)))


def open_files(
    paths: list[Path], scan: Scan | None, frame: int = 0, series: str | None = None
) -> list[LayerData]:
    """Labels, trees, surfaces and points go on the latest scan; labels of one frame, on ``frame``."""
    opened: list[LayerData] = []
    for path in paths:
        data = read_anything(path, series=None if opened else series, labels=scan is not None)
        if not isinstance(data, Image | Sequence):
            opened.append(_overlay(data, path.name, scan))
        elif scan and _are_labels(data):
            opened += _labels(path, data, scan, frame)
        else:
            data = limner.read(path) if scan else data
            scan = Scan(data, limner.Source(path, None if opened else series))
            opened += [
                _image(scan, path.name),
                *(_labels(path, data, scan, 0) if isinstance(data, Labels) else []),
            ]
        if scan:
            scan.inputs.append(path)
    return opened


def _are_labels(data: Image | Sequence) -> bool:
    """Labels are few whole numbers, or come in runs."""
    channels = data.array.shape[-1] if data.array.ndim > data.grid.ndim + isinstance(data, Sequence) else 1
    flat = data.array.ravel()[::channels]
    starts = np.r_[0, np.flatnonzero(flat[1:] != flat[:-1]) + 1]
    values, runs = np.unique(flat[starts[:: len(starts) // 100_000 + 1]], return_counts=True)
    if (
        isinstance(data, Labels)
        or len(values) > MAX_SEGMENTS
        or not (np.abs(values - np.rint(values)) < 0.01).all()
    ):
        return isinstance(data, Labels)
    lengths = np.diff(starts, append=len(flat))[flat[starts] != 0]
    return bool(values.min() >= 0 and (len(runs) <= 16 or np.median(lengths) > 1))


def _image(scan: Scan, name: str) -> LayerData:
    array = scan.stage.shown(scan.data.array, scan.lead)
    options = {"name": name, "metadata": {"scan": scan}, **scan.stage.placement(scan.lead)}
    if scan.frame(0).channels > 1:
        scan.frame(0).grey()  # refuses channels that are not colours
        return array, options | {"rgb": True}, "image"
    return array, options | {"rgb": False, "contrast_limits": automatic_window(scan.data.array)}, "image"


def automatic_window(array: Array) -> tuple[float, float]:
    some = np.nan_to_num(array.flat[:: array.size // 500_000 | 1].astype(np.float64), posinf=0, neginf=0)
    low, high = grey_window(some, 0.005, 0.999)
    return (
        (low, high) if high - low > 1e-9 * abs(high) + 1e-30 else (float(some.min()), float(some.max()) + 1)
    )


def _labels(path: Path, data: Image | Sequence, scan: Scan, frame: int) -> list[LayerData]:
    if isinstance(scan.data, Sequence):
        clip = Clip.of(scan.data)
        single = isinstance(data, Image) and data.array.size <= 4 * np.prod(clip.grid.shape)
        drawn = clip.drawn({frame: data} if single else data) or {0: np.zeros(clip.plain.shape, np.uint8)}
        return [scan.labels_layer(clip.labels(clip.blank(drawn)), path.name)]
    labels = read_labels_for(path, scan.data)
    parts = layers_of(labels)  # segments that overlap need a layer each
    return [
        scan.labels_layer(
            Labels(array, labels.grid, {v: s for v, s in labels.segments.items() if v in held}), path.name
        )
        for array, held in parts
    ]


def _overlay(data: Content, name: str, scan: Scan | None) -> LayerData:
    stage, metadata = (scan.stage, {"scan": scan}) if scan else (_PATIENT, {})
    if isinstance(data, VesselTree):
        return tree_layer(data, stage, name, metadata)
    if isinstance(data, Surface):
        options = {"name": name, "shading": "smooth", "metadata": metadata | {"content": data}}
        return (
            (
                _PATIENT.to_view(data.vertices) if stage.grid.ndim == 2 else stage.to_view(data.vertices),
                data.triangles,
            ),
            options,
            "surface",
        )
    points = np.pad(np.asarray(data), [(0, 0), (0, 1)])
    size = 5 * stage.grid.spacing.min()
    return (
        stage.to_view(points),
        {"name": name, "size": size, "face_color": "yellow", "metadata": metadata},
        "points",
    )


def dot_sizes(tree: VesselTree, stage: Stage) -> Array:
    return np.asarray(np.maximum(0.6 * tree.radii, stage.grid.spacing.min()))


def tree_layer(tree: VesselTree, stage: Stage, name: str, metadata: dict[str, Any]) -> LayerData:
    colours = np.repeat([distinct_colour(b.id) for b in tree], [len(b.points) for b in tree], axis=0)
    options = {
        "name": name,
        "size": dot_sizes(tree, stage),
        "face_color": colours,
        "border_color": colours,
        "border_width": 0,
        "canvas_size_limits": (3, 30),
        "blending": "translucent_no_depth",
        "metadata": metadata | {"content": tree},
    }
    return stage.to_view(tree.points), options, "points"


def content_of(layer: layers.Layer, scan: Scan | None) -> Content:
    scan = layer.metadata.get("scan", scan)
    if "content" in layer.metadata:
        content: Content = layer.metadata["content"]
        return content
    if isinstance(layer, layers.Points):
        return (scan.stage if scan else _PATIENT).to_patient(
            np.array([layer.data_to_world(p) for p in layer.data])
        )
    if scan and isinstance(layer, layers.Image):
        return scan.data
    if scan and isinstance(layer, layers.Labels) and scan.holds(layer):
        return scan.labels_of(layer)
    raise InputError("select the labels, tree, surface or points to save, in the list of layers")


def save(path: Path, content: Content, scan: Scan | None, frame: int | None, *, force: bool) -> None:
    """``frame`` is the one that labels are of, where they are of one frame of a sequence."""
    check_output(path, force=force, inputs=scan.inputs if scan else ())
    if isinstance(content, np.ndarray):
        limner.write_points(path, content, force=force)
    else:
        source = replace(scan.source, frame=frame) if scan and scan.source else None
        limner.write(path, content, source=source, force=force)
