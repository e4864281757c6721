"""``limner train motion``."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from limner.core.arrays import Floats
from limner.core.errors import InputError, collecting
from limner.core.image import Image
from limner.core.interop import ImageLike
from limner.core.progress import announce
from limner.core.threads import serial_algebra, thread_map
from limner.methods.motion.clips import Clip
from limner.methods.motion.frames import Lens
from limner.methods.motion.track import track
from limner.models.motion import PHASES, Habit, MotionModel, scaled
from limner.models.outline import Outline
from limner.models.shape_space import ShapeSpace, pose_of
from limner.models.sparse import SparseModel
from limner.numerics.autoregression import retimed
from limner.numerics.filters import gaussian

_SHORTEST = 6  # frames
_MOST_SHAPES = 600


@dataclass(frozen=True, eq=False)
class MotionTraining:
    model: MotionModel
    sequences: int

    def summary(self) -> dict[str, Any]:
        facts: dict[str, Any] = {"sequences": self.sequences, "whole_cycles": bool(self.model.cycle)}
        for habit in self.model.habits:
            facts[f"label {habit.label}"] = {
                "frames": sum(map(len, habit.series)),
                "modes": len(habit.space.basis.modes),
                "order": habit.law().order,
                "key_frames_as_shares": (habit.key_frames(PHASES - 1, None, cycle=True) / (PHASES - 1))
                .round(2)
                .tolist(),
            }
        return facts


@dataclass(frozen=True, eq=False)
class _Example:
    outlines: list[Outline]
    obscurity: Floats
    frame_time: float
    cycle: bool


def train_motion(
    cases: Iterable[tuple[str, ImageLike, ImageLike]], wanted: list[int] | None
) -> MotionTraining:
    """Each case is a name, a sequence and its labels. Frames that are not drawn are tracked first."""
    examples: dict[int, list[_Example]] = {}
    count, dimensions = 0, set()
    with serial_algebra():
        for count, (name, sequence, labels) in enumerate(cases, 1):
            announce("Learning the motion", count)
            try:
                clip = Clip.of(sequence)
                dimensions.add(clip.plain.ndim)
                if len(dimensions) > 1:
                    raise InputError("some sequences have 2D frames and others 3D: train on one kind")
                for label, example in _examples(clip, labels, wanted):
                    examples.setdefault(label, []).append(example)
            except InputError as error:
                raise InputError(f"case {name}: {error}") from error
        for label in sorted(set(wanted or ()) - examples.keys()):
            raise InputError(f"no sequence shows label {label} on {_SHORTEST} frames in a row")
        if not examples:
            raise InputError(f"no sequence shows a label on {_SHORTEST} frames in a row")
        cycle = np.mean([example.cycle for each in examples.values() for example in each]) > 0.5
        return MotionTraining(
            MotionModel([_habit(v, examples[v]) for v in sorted(examples)], int(cycle)), count
        )


def _examples(clip: Clip, labels: ImageLike, wanted: list[int] | None) -> Iterator[tuple[int, _Example]]:
    """For each label, its longest run of frames that are drawn or surely tracked."""
    drawn = {n: a * np.isin(a, wanted) if wanted else a for n, a in clip.drawn(labels).items()}
    if not any(array.any() for array in drawn.values()):
        return
    with collecting():
        result, clip = track(clip.source, drawn), clip.narrowed(drawn)[0]
    array = result.labels.array[:, *clip.part].reshape(len(clip), *clip.plain.shape)
    for label, curve in result.curves.items():
        sure = np.flatnonzero(np.isin(curve.status, ("drawn", "tracked")))
        run = max(np.split(sure, np.flatnonzero(np.diff(sure) > 1) + 1), key=len).tolist()
        if len(run) >= _SHORTEST:
            outlines = thread_map(lambda mask: Outline.of_mask(mask, clip.plain), array[run] == label)
            obscurity = np.array(
                [_obscurity(clip[n], outline) for n, outline in zip(run, outlines, strict=True)]
            )
            yield (
                label,
                _Example(outlines, obscurity, clip.frame_time or 0.0, result.cycle and len(run) == len(clip)),
            )


def _obscurity(frame: Image, outline: Outline) -> float:
    """How weak the image's edges are along the outline (the thesis's equation 2.25)."""
    view = gaussian(Lens.of(frame, outline.grid).view(frame, outline.grid)[0], 1.0)
    slopes = np.square(np.gradient(view)).sum(axis=0)
    edge = np.abs(outline.field) <= np.abs(outline.field).min() + outline.grid.spacing.min()
    return float(np.mean(1 / (1 + slopes[edge] / (slopes.mean() + 1e-12))))


def _habit(label: int, examples: list[_Example]) -> Habit:
    everything = [outline for example in examples for outline in example.outlines]
    space, series, stretched, obscurity = (
        ShapeSpace.of(everything[:: len(everything) // _MOST_SHAPES + 1]),
        [],
        [],
        [],
    )
    for example in examples:
        poses = np.array([pose_of(outline) for outline in example.outlines])
        poses = (poses - poses[0]) / np.r_[[example.outlines[0].size] * (poses.shape[1] - 1), 1]
        series.append(
            np.hstack([poses, space.basis.project(np.array([space.map(o) for o in example.outlines]))])
        )
        frames = np.arange(len(poses) + example.cycle) % len(poses)
        times = np.linspace(0, len(frames) - 1, PHASES)
        stretched.append(retimed(scaled(series[-1], space)[frames], times))
        obscurity.append(np.interp(times, np.arange(len(frames)), example.obscurity[frames]))
    # Other cases may move more or less than these did.
    exemplars = np.array([one * amount for one in stretched for amount in (0.5, 1.0, 1.5)])
    sparse = SparseModel.fit(exemplars, np.mean(obscurity, axis=0))
    return Habit(label, space, series, [example.frame_time for example in examples], sparse)
