"""Stenoses, occlusions, calcium and stents for simulated arteries."""

from dataclasses import replace

import numpy as np

from limner.core.arrays import Floats
from limner.core.tree import Branch, VesselTree, arc_length
from limner.numerics.curves import frames, interpolate_rows, tangents

#: Something to paint as a tube: its points, its radii, and its value in HU.
type Deposit = tuple[Floats, Floats, float]

_SOFT_PLAQUE = 55.0
_METAL = 5000.0


def diseased(
    arteries: VesselTree, stenoses: tuple[float, float], rng: np.random.Generator
) -> tuple[VesselTree, list[Deposit]]:
    """The narrowed lumens, and what lies in their walls. Every kind of lesion occurs in each tree."""
    mains = sorted(arteries, key=lambda branch: -branch.radii.sum())[:3]
    sites = [(branch, share) for share in (0.3, 0.47, 0.64) for branch in mains]
    kinds = ["stenosis", "stenosis", "calcium", "calcium", "calcium", "mixed", "stent", "occlusion"]
    radii = {branch.id: branch.radii.copy() for branch in arteries}
    deposits: list[Deposit] = []
    for kind, site in zip(kinds, rng.permutation(len(sites)), strict=False):
        branch, share = sites[site]
        arc = arc_length(branch.points)
        offset = arc - (share + rng.uniform(-0.03, 0.03)) * arc[-1]
        if kind == "stent":
            deposits += _stent(branch, offset, rng)
        if kind in ("stenosis", "mixed", "occlusion"):
            half = rng.uniform(2.5, 6) if kind != "occlusion" else rng.uniform(2.5, 4)
            within = np.abs(offset) < half
            depth = 1.8 if kind == "occlusion" else rng.uniform(*stenoses)
            radii[branch.id][within] *= np.maximum(
                1 - depth * np.cos(np.pi / 2 * offset[within] / half) ** 2, 0
            )
            deposits.insert(0, (branch.points[within], branch.radii[within] + 0.2, _SOFT_PLAQUE))
        if kind in ("calcium", "mixed"):
            deposits += _calcium(replace(branch, radii=radii[branch.id]), offset, rng)
    return VesselTree(tuple(replace(branch, radii=radii[branch.id]) for branch in arteries)), deposits


def _on_wall(branch: Branch, offset: Floats, at: Floats, angles: Floats, depth: Floats | float) -> Floats:
    rows = np.column_stack([branch.points, *frames(tangents(branch.points)), branch.radii])
    centre, first, second, radius = np.split(interpolate_rows(at, offset, rows), [3, 6, 9], axis=1)
    outward = np.cos(angles)[:, None] * first + np.sin(angles)[:, None] * second
    return np.asarray(centre + (radius[:, 0] + depth)[:, None] * outward)


def _calcium(branch: Branch, offset: Floats, rng: np.random.Generator) -> list[Deposit]:
    """One to three lumps side by side in the wall."""
    angle, value = rng.uniform(0, 2 * np.pi), rng.uniform(800, 1500)
    lumps: list[Deposit] = []
    for lump in range(rng.integers(1, 4)):
        at = np.linspace(-1, 1, 12) * rng.uniform(1, 4) + rng.normal(0, 1)
        radii = rng.uniform(0.6, 1.1) * np.sqrt(1 - np.linspace(-0.85, 0.85, 12) ** 2)
        lumps.append(
            (_on_wall(branch, offset, at, np.full(12, angle + 0.7 * lump), 0.7 * radii), radii, value)
        )
    return lumps


def _stent(branch: Branch, offset: Floats, rng: np.random.Generator) -> list[Deposit]:
    """Helical wires of both hands."""
    at = np.linspace(-1, 1, 120) * rng.uniform(6, 10)
    return [
        (_on_wall(branch, offset, at, hand * at * 0.8 + phase, 0.1), np.full(len(at), 0.13), _METAL)
        for hand in (-1, 1)
        for phase in np.arange(3) * 2 * np.pi / 3
    ]
