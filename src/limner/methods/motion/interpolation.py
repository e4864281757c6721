"""Outlines between key frames, without the images (Florin, 2007, sections 2.6 and 3.3)."""

from dataclasses import replace
from functools import partial

import numpy as np

from limner.core.arrays import Floats
from limner.methods.motion.cycles import frames_apart
from limner.methods.motion.frames import Sighting
from limner.models.motion import MAIN_MODES, Habit
from limner.models.outline import Outline, window_on
from limner.models.shape_space import pose_of
from limner.numerics.autoregression import Autoregression


def between(
    keys: dict[int, Outline],
    length: int,
    *,
    cycle: bool = False,
    habit: Habit | None = None,
    frame_time: float | None = None,
    sparse: bool = False,
    order: int | None = None,
) -> list[Sighting]:
    """An outline for every frame, whose support falls with the distance from a key.

    The keys are blended under a law of steady motion. A ``habit`` then bends the pose and the main
    modes its own way: by its autoregression, or by its ``sparse`` model.
    """
    frames, outlines = np.array(sorted(keys)), [keys[frame] for frame in sorted(keys)]
    unit = dict(zip(frames.tolist(), np.ones((len(frames), 1)), strict=True))
    steady, times = Autoregression.steady(1), np.arange(length)
    weights = np.hstack(
        [
            steady.interpolate({f: one * (f == key) for f, one in unit.items()}, length, cycle=cycle)
            for key in frames
        ]
    )[times if cycle else times.clip(frames[0], frames[-1])]
    known = np.array([pose_of(outline) for outline in outlines])
    poses, bends = weights @ known, np.zeros((length, 0))
    if habit:
        space, split = habit.space, known.shape[1]
        metric = space.pose_metric() / np.r_[[outlines[0].size] * (split - 1), 1]
        states = np.hstack(
            [known * metric, space.basis.project(np.array([space.map(o) for o in outlines]))[:, :MAIN_MODES]]
        )
        usual = states.mean(axis=0)
        if sparse:
            stretched = habit.sparse_over(length, cycle=cycle)
            stretched = replace(stretched, mean=stretched.mean[:, : states.shape[1]])
            series = stretched.reconstruct(frames, states - usual)
        else:
            series = habit.law(frame_time, order).interpolate(
                dict(zip(frames.tolist(), states - usual, strict=True)), length, cycle=cycle
            )
        poses, bends = (series + usual)[:, :split] / metric, (series + usual - weights @ states)[:, split:]
    gaps = frames_apart(length, frames, cycle).min(axis=1)
    return [
        Sighting(
            partial(_blend, outlines, weights[t], poses[t], habit, bends[t]), float(np.exp(-gaps[t] / 8))
        )
        for t in times
    ]


def _blend(
    outlines: list[Outline], weights: Floats, pose: Floats, habit: Habit | None, bend: Floats
) -> Outline:
    """The keys that count most, each put into ``pose``; and the change in the modes."""
    chosen = np.argsort(-np.abs(weights))[:6]
    posed = [outlines[n].posed(pose[:-1], float(np.exp(pose[-1]))) for n in chosen]
    window = window_on(np.vstack([one.box for one in posed]), outlines[0].grid.spacing, 0.15 * posed[0].size)
    field = np.tensordot(
        np.float32(weights[chosen] / weights[chosen].sum()), [one.on(window) for one in posed], 1
    )
    if habit:
        field += habit.space.outline(pose, bend @ habit.space.basis.modes[: len(bend)]).on(window)
    return Outline(field, window)
