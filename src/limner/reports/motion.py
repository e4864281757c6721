"""The report on a tracked sequence: an animation, and each label's size through time."""

import base64
import io
from pathlib import Path
from typing import Any

import numpy as np

from limner.core.arrays import Array, Floats
from limner.core.errors import collecting
from limner.core.image import Labels
from limner.methods.motion.clips import Clip
from limner.methods.motion.measures import Curve
from limner.methods.motion.track import TrackResult
from limner.methods.motion.training import MotionTraining
from limner.models.motion import PHASES
from limner.reports.page import (
    colour,
    curve,
    grey_window,
    outline_points,
    polyline,
    ticks,
    windowed,
    write_page,
)

_MOST_FRAMES = 300  # that are shown
_SIDE = 560  # pixels
UNITS = {"px": ("Area", "px", 1.0), "mm2": ("Area", "mm²", 1.0), "mm3": ("Volume", "mL", 1e-3)}


def write_motion_report(path: Path, clip: Clip, result: TrackResult) -> None:
    """One offline HTML file. It names no file and no patient, but it shows the pictures."""
    array = result.labels.array.reshape(len(clip), *clip.plain.shape)
    with collecting():
        clip = clip.narrowed({0: np.asarray(array.any(axis=0))})[0]
    array = array[:, *clip.part].reshape(len(clip), *clip.plain.shape)
    shown = range(0, len(clip), -(-len(clip) // _MOST_FRAMES))
    ever = Labels(np.asarray(array.any(axis=0)), clip.plain)
    crop, spacing = ever.around(0.3 * ever.size()), clip.plain.spacing
    cut: tuple[slice | int, ...] = crop
    if clip.plain.ndim == 3:  # through the middle, along the slices as they are stored
        cut, spacing = (int(np.count_nonzero(ever.array, axis=(1, 2)).argmax()), *crop[1:]), spacing[:2]
    first = clip[int(np.flatnonzero([frame.any() for frame in array])[0])].array[cut]
    window = (0.0, 255.0) if first.ndim == 3 and first.dtype == np.uint8 else grey_window(first, 0.005, 0.995)
    scale = spacing[:2] * _SIDE / (spacing[:2] * first.shape[1::-1]).max()
    size = np.rint(scale * first.shape[1::-1]).astype(int).clip(1).tolist()
    frames = [
        {
            "number": n,
            "picture": _picture(clip[n].array[cut], window, size),
            "lines": [
                (colour(k), points, result.curves[value].status[n])
                for k, value in enumerate(result.curves)
                for points in outline_points(array[n][cut] == value, scale)
            ],
            "note": ", ".join(f"{value} {one.status[n]}" for value, one in result.curves.items()),
        }
        for n in shown
    ]
    name, unit, factor = UNITS[result.unit]
    flagged = sum(
        any(c.status[n] in ("doubtful", "hidden", "lost") for c in result.curves.values())
        for n in range(len(clip))
    )
    write_page(
        path,
        "motion.html",
        facts={
            "Frames": len(clip),
            "Flagged frames": flagged,
            "Closed cycle": "yes" if result.cycle else "no",
        },
        frames=frames,
        size=size,
        delay=round(1000 * min(max((result.frame_time or 0.06) * shown.step, 0.03), 0.5)),
        chart=_chart(result.curves, factor, len(clip)),
        caption=f"{name} ({unit}) by frame",
        beats=[(value, colour(k), c.beat) for k, (value, c) in enumerate(result.curves.items()) if c.beat],
        in_mm=result.unit != "px",
    )


def _picture(values: Array, window: tuple[float, float], size: list[int]) -> str:
    picture = windowed(values[..., :3] if values.ndim == 3 else values, window)
    picture.thumbnail((max(size), max(size)))
    stream = io.BytesIO()
    picture.save(stream, "JPEG", quality=82)
    return "data:image/jpeg;base64," + base64.b64encode(stream.getvalue()).decode()


def _chart(curves: dict[int, Curve], factor: float, length: int) -> dict[str, Any]:
    top = 1.05 * factor * max(float(np.nanmax(one.sizes)) for one in curves.values())

    def places(sizes: Floats) -> Floats:
        return np.column_stack(
            [55 + 490 * np.arange(length) / max(length - 1, 1), 280 - 270 * factor * sizes / top]
        )

    lines, marks = [], []
    for number, one in enumerate(curves.values()):
        points, seen = places(np.nan_to_num(one.sizes)), np.flatnonzero(np.isfinite(one.sizes))
        runs = np.split(seen, np.flatnonzero(np.diff(seen) > 1) + 1)
        lines += [(colour(number), polyline(points[run])) for run in runs]
        pairs = zip(points.round(1).tolist(), one.status, strict=True)
        marks += [
            (*point, colour(number), status)
            for point, status in pairs
            if status not in ("tracked", "interpolated")
        ]
    return {
        "lines": lines,
        "marks": marks,
        "last": max(length - 1, 1),
        "across": [
            (round(55 + 490 * t / max(length - 1, 1), 1), f"{t:g}")
            for t in ticks(max(length - 1, 1), min(8, max(length - 1, 1)))
        ],
        "up": [(round(280 - 270 * tick / top, 1), f"{tick:g}") for tick in ticks(top, 6)],
    }


def write_motion_training(path: Path, result: MotionTraining) -> None:
    """For each label, how its size goes on average, and what is left to guess after so many key frames."""
    labels = []
    for habit in result.model.habits:
        sparse = habit.sparse_over(PHASES, cycle=bool(result.model.cycle))
        sizes = np.exp(
            len(habit.space.reach) * sparse.mean[:, len(habit.space.reach)] / habit.space.pose_metric()[-1]
        )
        left = np.sqrt([sparse.operator(sparse.keys(count))[1].mean() for count in range(1, 9)])
        labels.append((habit.label, curve(100 * sizes / sizes.max()), curve(100 * left / left[0])))
    facts = {"Sequences": result.sequences, "Whole cycles": "yes" if result.model.cycle else "no"}
    write_page(path, "motion_training.html", facts=facts, labels=labels, phases=PHASES)
