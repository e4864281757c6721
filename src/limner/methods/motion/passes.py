"""Track away from each drawn frame, both ways, and join what the passes found."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import dropwhile, pairwise

import numpy as np

from limner.core.arrays import Floats
from limner.core.image import Image
from limner.core.threads import thread_map
from limner.methods.motion.drawing import Group
from limner.methods.motion.follower import SURE, Follower, Found, Plan
from limner.methods.motion.frames import Sighting
from limner.methods.motion.interpolation import between
from limner.metrics.regions import dice
from limner.models.outline import Outline

#: By label, then for each frame. None where the target is lost.
type Sightings = dict[int, list[Sighting | None]]
_HISTORY = 60  # drawn frames in a row that a pass learns from
_NEAR = 4  # frames to either side of a gap that its interpolation rests on


@dataclass(eq=False)
class _Pass:
    """From the first of ``frames``, which is drawn, through the others."""

    frames: list[int]
    way: int
    follower: Follower | None = None
    found: list[Found] = field(default_factory=list)


def followed(
    frame_at: Callable[[int], Image],
    length: int,
    group: Group,
    plan: Plan,
    cycle: bool,
    tick: Callable[[], None],
) -> Sightings:
    """``tick`` is called as each frame is done."""
    result: Sightings = {label: [None] * length for label in group.outlines}
    for label, drawn in group.outlines.items():
        for frame, outline in drawn.items():
            result[label][frame] = Sighting.of(outline, 1.0)

    def advance(one: _Pass) -> None:
        if one.follower is None:
            history = _history(group, one.frames[0], one.way)
            one.follower = Follower(frame_at(one.frames[0]), history, replace(plan, backward=one.way < 0))
        latest = one.follower.step(frame_at(one.frames[len(one.found) + 1]))
        one.found[len(one.found) + 1 - len(latest) :] = latest

    for passes in _stretches(group.keys, length, cycle):
        for _ in passes[0].frames[1:]:
            thread_map(advance, passes)
            tick()
        for number, (label, drawn) in enumerate(group.outlines.items()):
            tracks = [[found[number] for found in one.found] for one in passes]
            joined = (
                tracks[0] if len(passes) == 1 else _joined(tracks, [drawn[one.frames[-1]] for one in passes])
            )
            for frame, sighting in zip(passes[0].frames[1:], joined, strict=False):
                result[label][frame] = sighting
    return {label: _bridged(sightings, label, plan) for label, sightings in result.items()}


def _stretches(keys: list[int], length: int, cycle: bool) -> list[list[_Pass]]:
    """Two passes toward each other between drawn frames; one beyond the first or the last."""
    gaps = [
        list(range(a, b + 1)) for a, b in pairwise([*keys, keys[0] + length] if cycle else keys) if b > a + 1
    ]
    stretches = [[_Pass([n % length for n in gap][::way], way) for way in (1, -1)] for gap in gaps]
    ends = [_Pass(list(range(keys[-1], length)), 1), _Pass(list(range(keys[0], -1, -1)), -1)]
    return stretches + [[end] for end in ends if not cycle and len(end.frames) > 1]


def _history(group: Group, key: int, way: int) -> dict[int, list[Outline]]:
    frames, keys = [key], set(group.keys)
    while frames[0] - way in keys and len(frames) < _HISTORY:
        frames.insert(0, frames[0] - way)
    return {label: [drawn[frame] for frame in frames] for label, drawn in group.outlines.items()}


def _joined(tracks: list[list[Sighting | None]], goals: list[Outline]) -> list[Sighting | None]:
    """Each pass counts less the further it has come, the less it saw, and the worse it met its goal."""
    doubts: list[Floats] = []
    misses = []
    for track, goal in zip(tracks, goals, strict=True):
        misses.append(1 - dice(track[-1].make().on(goal.grid) < 0, goal.field < 0) if track[-1] else 1.0)
        supports = np.array([one.support if one else 0.0 for one in track[:-1]])
        doubt = np.cumsum(1 / (supports**2 + 0.02)) * (misses[-1] + 0.1) ** 2 / (supports**2 + 1e-3)
        doubts.append(np.where([one is None for one in track[:-1]], 1e12, doubt))
    shares = doubts[0] / (doubts[0] + doubts[1][::-1])
    joined: list[Sighting | None] = []
    for ahead, behind, share in zip(tracks[0], tracks[1][-2::-1], shares.tolist(), strict=False):
        if ahead and behind:
            # Passes that both miss their goals have gone astray somewhere, and midway is least sure.
            astray = 4 * share * (1 - share) * np.interp(min(misses), (0.25, 0.5), (0, 0.7))
            support = ((1 - share) * ahead.support + share * behind.support) * (1 - float(astray))
            joined.append(Sighting(partial(_blend, ahead, behind, share), support, ahead.coloured))
        else:
            joined.append(ahead or behind)
    return joined


def _blend(first: Sighting, second: Sighting, share: float) -> Outline:
    if not 0.03 < share < 0.97:
        return (first if share < 0.5 else second).make()
    return first.make().blended(second.make(), share)


def _bridged(sightings: list[Sighting | None], label: int, plan: Plan) -> list[Sighting | None]:
    """Interpolate where the target is hidden for a while. If it is never surely seen again, it was lost."""
    sure, result = [n for n, one in enumerate(sightings) if one and one.support >= SURE], list(sightings)
    for outward in (range(sure[-1], len(result)), range(sure[0], -1, -1)):
        for frame in dropwhile(lambda n: (one := sightings[n]) and one.support, outward):
            result[frame] = None
    seen = [(frame, one) for frame, one in enumerate(result) if one and one.support]
    for number, ((before, _), (after, _)) in enumerate(pairwise(seen)):
        if not all(result[before + 1 : after]):
            result[before + 1 : after] = [None] * (after - before - 1)
        elif after > before + 1:
            first = max(before - _NEAR, 0)
            near = seen[max(number + 1 - _NEAR, 0) : number + 1 + _NEAR]
            keys = {frame - first: one.make() for frame, one in near if first <= frame <= after + _NEAR}
            filled = between(keys, max(keys) + 1, habit=plan.habits.get(label), frame_time=plan.frame_time)
            result[before + 1 : after] = [
                Sighting(one.make, 0.0) for one in filled[before + 1 - first : after - first]
            ]
    return result
