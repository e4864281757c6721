"""The geometry of a simulated heart: its surface, aortic root, arteries and veins."""

from dataclasses import dataclass

import numpy as np
from scipy.interpolate import CubicSpline
from scipy.optimize import least_squares
from scipy.spatial import KDTree
from scipy.spatial.transform import Rotation

from limner.core.arrays import Floats
from limner.core.tree import Branch, VesselTree, arc_length
from limner.numerics.curves import frames, resample, smooth, tangents

_SIDE_NAMES = ("diagonal", "acute marginal", "obtuse marginal")
STEP = 0.4  # mm between centreline points
# Rows: across the heart toward the front, across it to the left, and from its apex to its base.
_AXES = Rotation.from_euler("yx", [-28, -22], degrees=True).apply([[0, -1, 0], [1, 0, 0], [0, 0, 1.0]])


@dataclass(frozen=True, eq=False)
class Heart:
    """The muscle's outer surface as an ellipsoid, and the aortic root as a ball."""

    centre: Floats
    #: As rows; the last points to the base.
    semi_axes: Floats
    root: Floats
    root_radius: float

    def surface(self, polar: float, azimuth: float, height: float) -> Floats:
        """The point ``height`` mm above the muscle, at angles in degrees from the base and the front."""
        polar, azimuth = np.radians([polar, azimuth])
        ball = np.array([np.sin(polar) * np.cos(azimuth), np.sin(polar) * np.sin(azimuth), np.cos(polar)])
        return self.lifted(self.centre + ball @ self.semi_axes, height)

    def lifted(self, point: Floats, height: float) -> Floats:
        ball = np.linalg.solve(self.semi_axes.T, point - self.centre)
        on_surface = self.centre + (ball / np.linalg.norm(ball)) @ self.semi_axes
        return np.asarray(on_surface + height * self.normal(on_surface))

    def normal(self, point: Floats) -> Floats:
        gradient = np.linalg.solve(self.semi_axes.T @ self.semi_axes, point - self.centre)
        return np.asarray(gradient / np.linalg.norm(gradient))


def random_heart(rng: np.random.Generator) -> Heart:
    axes = Rotation.from_rotvec(rng.normal(0, 0.1, 3)).apply(_AXES)
    semi_axes = axes * (np.array([44, 48, 54]) * rng.uniform(0.92, 1.06, 3))[:, None]
    centre = np.array([5.0, -5.0, -6.0])
    return Heart(centre, semi_axes, centre + 0.98 * semi_axes[2], rng.uniform(13.5, 16.5))


def heart_around(arteries: VesselTree) -> Heart:
    """A heart that fits under real arteries, whose roots start in the middle of the aorta."""
    root = next(branch for branch in arteries if branch.parent < 0)
    distal = arteries.points[np.linalg.norm(arteries.points - root.points[0], axis=1) > 30]

    def misfit(values: Floats) -> Floats:
        ball = (distal - values[:3]) @ _AXES.T / values[3:]
        return np.append(np.linalg.norm(ball, axis=1) - 1, 0.02 * (values[3:] - 50))

    fit = least_squares(misfit, [*distal.mean(axis=0), 50, 50, 50]).x
    return Heart(fit[:3], _AXES * (fit[3:, None] - 3), root.points[0], float(root.radii[0]))


def _course(
    heart: Heart, start: Floats, waypoints: Floats, height: float, rng: np.random.Generator
) -> Floats:
    """A winding line from ``start`` through (polar, azimuth) waypoints."""
    knots = np.array(
        [start, *(heart.surface(p[0], p[1], height) for p in waypoints + rng.normal(0, 3, waypoints.shape))]
    )
    arc = arc_length(knots)
    points = resample(CubicSpline(arc, knots, bc_type="natural")(np.arange(0, arc[-1], STEP)), STEP)
    sway = smooth(rng.normal(0, rng.uniform(3, 9), len(points)), 7.0) * np.minimum(arc_length(points) / 20, 1)
    sideways = np.cross(tangents(points), [heart.normal(point) for point in points])
    return resample(points + sway[:, None] * sideways, STEP)


def _tapered(number: int, parent: int, points: Floats, first: float, last: float, name: str) -> Branch:
    radii = last + (first - last) * np.linspace(1, 0, len(points)) ** 1.2
    return Branch(number, parent, points, radii, name=name)


def random_arteries(heart: Heart, rng: np.random.Generator) -> VesselTree:
    """Branches 0 to 2 are the left main with the LAD, the RCA and the LCX; side branches follow."""
    size = rng.uniform(0.85, 1.15)
    lad = [(24, 55), (38, 55), (62, 42), (90, 36), (118, 34), (145, 36), (165, 45)]
    rca = [(24, -55), (42, -62), (58, -85), (62, -115), (64, -145), (76, -168), (104, -174), (132, -176)]
    lcx = [(46, 76), (56, 102), (62, 128), (74, 150), (98, 158)]
    branches = [
        _tapered(0, -1, _course(heart, heart.root, np.array(lad), 3.0, rng), 2.3 * size, 0.6, "LAD"),
        _tapered(1, -1, _course(heart, heart.root, np.array(rca), 3.5, rng), 2.0 * size, 0.65, "RCA"),
    ]
    fork = int(np.argmin(np.linalg.norm(branches[0].points - heart.surface(36, 55, 3.0), axis=1)))
    branches.append(
        _tapered(
            2, 0, _course(heart, branches[0].points[fork], np.array(lcx), 3.0, rng), 1.6 * size, 0.6, "LCX"
        )
    )
    # Each is its parent, how far along it, the side it leaves on, and whether it dives into muscle.
    sprouts = [(0, 0.42, 1, False), (0, 0.6, 1, False), (0, 0.36, -1, True), (0, 0.53, -1, True)]
    sprouts += [(2, 0.3, -1, False), (2, 0.58, -1, False), (1, 0.25, 1, False), (1, 0.45, 1, False)]
    sprouts += [(1, 0.68, -1, False)]
    places = [
        (p, int((at + rng.normal(0, 0.025)) * len(branches[p].points)), s, d) for p, at, s, d in sprouts
    ]
    if rng.random() < 0.5:
        places.insert(0, (0, fork, 1, False))  # a trifurcation
    for parent, index, side, dives in places:
        turn = side * np.radians(32 if index == fork else rng.uniform(40, 90))
        points = _side_branch(heart, branches, branches[parent], index, turn, dives, rng)
        if len(points) * STEP > 12:
            first = (
                rng.uniform(0.6, 0.8)
                if dives
                else max(branches[parent].radii[index] * rng.uniform(0.5, 0.8), 0.65)
            )
            name = "septal" if dives else "ramus" if (parent, index) == (0, fork) else _SIDE_NAMES[parent]
            branches.append(_tapered(len(branches), parent, points, first, 0.5, name))
    return VesselTree(tuple(branches))


def _side_branch(
    heart: Heart,
    others: list[Branch],
    parent: Branch,
    index: int,
    turn: float,
    dives: bool,
    rng: np.random.Generator,
) -> Floats:
    """Wander over the surface toward the apex, and stop short of any other artery."""
    taken = KDTree(VesselTree(tuple(others)).points)
    points = [parent.points[index]]
    normal = heart.normal(points[0])
    heading = Rotation.from_rotvec(turn * normal).apply(tangents(parent.points)[index])
    height = float((points[0] - heart.lifted(points[0], 0)) @ normal)
    bends = smooth(
        rng.normal(0, 0.14, int((rng.uniform(16, 26) if dives else rng.uniform(28, 55)) / STEP)), 4.0
    )
    for count, bend in enumerate(bends):
        normal = heart.normal(points[-1])
        heading = heading + bend * np.cross(normal, heading) - 0.0002 * heart.semi_axes[2]
        heading -= (heading @ normal) * normal
        heading /= np.linalg.norm(heading)
        height += 0.07 * ((-4.0 if dives else 1.5) - height)
        points.append(heart.lifted(points[-1] + STEP * heading, height))
        if count * STEP > 11 and taken.query(points[-1])[0] < 4:
            break
    return resample(np.array(points), STEP)


def companion_vein(heart: Heart, artery: Branch, arteries: VesselTree, rng: np.random.Generator) -> Branch:
    """A vein that runs beside an artery, touches it here and there, and crosses over it once."""
    first, last = (
        int(share * len(artery.points)) for share in (rng.uniform(0.25, 0.35), rng.uniform(0.7, 0.9))
    )
    points, count = artery.points[first:last], last - first
    radii = np.linspace(rng.uniform(1.6, 2.4), 0.9, count)
    gap = np.maximum(0.5 + smooth(rng.normal(0, 6, count), 12.0), 0)
    tangent = tangents(smooth(points, 8.0))
    up = np.array([heart.normal(point) for point in points])
    sideways = np.cross(tangent, up) + 1e-6 * frames(tangent)[0]
    sideways /= np.linalg.norm(sideways, axis=1, keepdims=True)
    angle = np.pi / 2 * np.tanh((np.arange(count) - rng.uniform(0.3, 0.7) * count) * STEP / 6)[:, None]
    away = np.sin(angle) * sideways + np.cos(angle) * np.cross(sideways, tangent)
    points = points + (artery.radii[first:last] + radii + gap)[:, None] * away
    walls = KDTree(arteries.points)
    for _ in range(40):  # it climbs over the side branches in its way, for two lumens cannot overlap
        distance, nearest = walls.query(points)
        overlap = np.maximum(radii + arteries.radii[nearest] - distance, 0)
        points = points + np.maximum(smooth(overlap, 4.0), 0)[:, None] * up
    return Branch(0, -1, points, radii)
