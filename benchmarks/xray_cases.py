"""Trials for `register`: a tree that is out of place, and simulated views of where it truly is."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.spatial.transform import Rotation

import limner
from limner.core.arrays import Floats
from limner.phantoms.angiograms import angiogram
from limner.phantoms.coronaries import random_arteries, random_heart


@dataclass(frozen=True)
class Trial:
    given: limner.VesselTree
    true: limner.VesselTree
    xrays: list[limner.Image]
    projections: list[limner.Projection]

    def errors(self, matrix: Floats) -> tuple[float, float]:
        """The mean error, in mm: on the first detector, and in 3D."""
        found, view = moved(self.given, matrix).points, self.projections[0]
        projected = _PIXEL * np.linalg.norm(view(found) - view(self.true.points), axis=1).mean()
        return float(projected), float(np.linalg.norm(found - self.true.points, axis=1).mean())


_PIXEL = 0.45


def moved(tree: limner.VesselTree, matrix: Floats) -> limner.VesselTree:
    return limner.VesselTree(
        tuple(replace(b, points=b.points @ matrix[:3, :3].T + matrix[:3, 3]) for b in tree)
    )


def one_side(tree: limner.VesselTree, which: int) -> limner.VesselTree:
    """The left or the right coronary's tree, from outside the aorta."""
    roots = [branch.id for branch in tree if branch.parent < 0]
    side = tree.without(roots[1 - which])
    return limner.VesselTree(
        tuple(replace(b, points=b.points[45:], radii=b.radii[45:]) if b.parent < 0 else b for b in side)
    )


def trial(seed: int, views: int = 1, noise: float = 0.02, arteries: limner.VesselTree | None = None) -> Trial:
    """Up to 20 degrees and 20 mm off on each axis. The views lack one side branch, and show a catheter."""
    random = np.random.default_rng(seed)
    tree = one_side(arteries or random_arteries(random_heart(random), random), seed % 2)
    centring = np.eye(4)
    centring[:3, 3] = random.uniform(-5, 5, 3) - tree.points.mean(axis=0)
    true = moved(tree, centring)
    centre, error = true.points.mean(axis=0), np.eye(4)
    error[:3, :3] = Rotation.from_euler("xyz", random.uniform(-20, 20, 3), degrees=True).as_matrix()
    error[:3, 3] = centre - error[:3, :3] @ centre + random.uniform(-20, 20, 3)
    leaves = [b.id for b in true if b.parent >= 0 and all(other.parent != b.id for other in true)]
    shown = true.without(random.choice(leaves)) if leaves else true
    first = random.uniform(-45, 45)
    projections = [
        limner.Projection.c_arm(
            first - 70 * n * np.sign(first), random.uniform(-30, 30), 750, 1050, _PIXEL, (512, 512)
        )
        for n in range(views)
    ]
    xrays = [angiogram(shown, view, seed=seed + 1000 * n, noise=noise) for n, view in enumerate(projections)]
    return Trial(moved(true, error), true, xrays, projections)
