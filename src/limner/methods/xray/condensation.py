"""Search for poses with the particle filter, cooling as it goes (Florin, 2007, section 4.5.1)."""

from dataclasses import dataclass

import numpy as np
from scipy.spatial.transform import Rotation

from limner.core.arrays import Floats
from limner.core.threads import thread_map
from limner.methods.xray.fitness import View, Wire
from limner.numerics.particles import SYSTEMATIC, Swarm, reset_weights, select, weigh

_SWARMS, _PARTICLES, _STEPS = 16, 600, 16
#: The first step keeps the best of this many times as many.
_SURPLUS = 6
EVALUATIONS = _SWARMS * _PARTICLES * (_SURPLUS + _STEPS - 1)
#: In mm, at the first step and the last: the most that one point may cost, and how far a particle moves.
_LIMITS, _MOVES = (10.0, 2.5), (4.0, 0.6)


@dataclass(frozen=True, eq=False)
class Range:
    """The poses within ``angle`` radians, and ``distance`` mm of ``shift``, on each axis."""

    shift: Floats
    angle: float
    distance: float

    def drawn(self, count: int, random: np.random.Generator) -> Floats:
        poses = (
            random.uniform(-1, 1, (count, 6)) * np.repeat([self.angle, self.distance], 3)
            + np.r_[0, 0, 0, self.shift]
        )
        if self.angle > np.pi / 2:
            poses[:, :3] = Rotation.from_quat(random.normal(size=(count, 4))).as_rotvec()
        return np.asarray(poses)

    def excess(self, poses: Floats) -> Floats:
        """How far outside each pose is, in shares of the range."""
        turns = (np.abs(poses[:, :3]) / self.angle - 1).clip(0).sum(axis=1) * (self.angle <= np.pi / 2)
        return np.asarray(turns + (np.abs(poses[:, 3:] - self.shift) / self.distance - 1).clip(0).sum(axis=1))


def condensed(views: list[View], wire: Wire, within: Range, effort: int, seed: int) -> Floats:
    """The best pose of each of several swarms. A single one would crowd onto whichever led at first.

    Each leaves out another part of the tree, since a branch that a view lacks would draw it to a neighbour.
    """
    steps, count = _STEPS, _PARTICLES
    limits, noises = np.geomspace(*_LIMITS, steps), np.geomspace(*_MOVES, steps)

    streams, parts = np.random.default_rng(seed).spawn(effort * _SWARMS), wire.parts()

    def run(number: int) -> Floats:
        random, part = streams[number], parts[number % len(parts)]
        swarm = Swarm.empty(steps, count, 6)
        first = within.drawn(_SURPLUS * count, random)
        swarm.states[0] = first[np.argsort(_costs(views, part, within, first, limits[0]))[:count]]
        reset_weights(swarm, 0)
        for step in range(1, steps):
            select(swarm, step, SYSTEMATIC, 1.0, random.random(1))
            poses = swarm.states[step]
            poses += (
                random.standard_normal(poses.shape)
                * noises[step]
                * np.repeat([1.3 / wire.reach, 1], 3)
                * random.random((count, 1))
            )
            costs = _costs(views, part, within, poses, limits[step])
            weigh(swarm, step, _tempered(costs))
        return np.asarray(poses[costs.argmin()])

    return np.array(thread_map(run, range(len(streams))))


def _costs(views: list[View], wire: Wire, within: Range, poses: Floats, limit: float) -> Floats:
    return np.asarray(
        sum(view.costs(wire, poses, limit) for view in views) / len(views) + 0.2 * within.excess(poses)
    )


def _tempered(costs: Floats) -> Floats:
    """Log weights under which about a quarter of the particles count."""
    excess = costs - costs.min()
    return np.asarray(-excess * 2.5 / (np.quantile(excess, 0.3) + 1e-9))
