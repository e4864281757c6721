"""A beating ventricle whose outline is known on every frame, as ultrasound or MR would show it."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
from scipy.interpolate import PchipInterpolator

from limner.core.arrays import Floats
from limner.core.grid import Grid
from limner.core.image import Sequence
from limner.numerics.filters import gaussian
from limner.numerics.warping import warped

CAVITY, WALL = 1, 2
_FIELD_OF_VIEW = 130.0  # mm


@dataclass(frozen=True, eq=False)
class _Heart:
    """Distances from the centre are in units of the cavity's radii at end-diastole."""

    radii: Floats
    wall: float
    #: Three quadratic forms of the direction, which vary the outline, the squeeze and its timing.
    forms: Floats
    squeeze: float
    #: From 0 at end-diastole to 1 at end-systole, over the phase of the cycle.
    contraction: PchipInterpolator
    #: How far the centre moves, in mm.
    sway: Floats

    @classmethod
    def random(cls, random: np.random.Generator, ndim: int) -> _Heart:
        systole, rest = random.uniform(0.3, 0.45), random.uniform(0.1, 0.3)
        phases = [0, systole, systole + 0.06, systole + 0.26, 0.86, 1]
        return cls(
            np.array([24, 38, 24])[:ndim] * random.uniform(0.85, 1.1, ndim),
            random.uniform(0.28, 0.4),
            random.normal(size=(3, ndim + 1, ndim + 1)) / 2,
            random.uniform(0.15, 0.32),
            PchipInterpolator(phases, [0, 1, 0.95, rest + 0.05, rest, 0]),
            np.array([0, -6, 0])[:ndim] + random.normal(0, 1.5, ndim),
        )

    def at_rest(self, points: Floats, phase: float) -> tuple[Floats, Floats]:
        """Where ``points[..., axis]`` lay at end-diastole, and their depth: 0 to 1 through the wall."""
        offsets = (points - self.sway * self.contraction(phase % 1)) / self.radii
        distance = np.linalg.norm(offsets, axis=-1) + 1e-9
        ways = np.concatenate([offsets / distance[..., None], np.ones((*distance.shape, 1))], axis=-1)
        lumps, strength, delay = (((ways @ form) * ways).sum(axis=-1) for form in self.forms)
        distance /= 1 + 0.07 * lumps
        inner = 1 - self.squeeze * (1 + 0.2 * strength) * self.contraction((phase + 0.02 * delay) % 1)
        # Muscle keeps its volume, so the wall thickens.
        before = np.where(distance < inner, distance / inner, np.sqrt(np.abs(distance**2 + 1 - inner**2)))
        return offsets * self.radii * (before / distance)[..., None], (before - 1) / self.wall


def ventricle(
    seed: int = 0,
    *,
    frames: int = 30,
    beats: float = 1.0,
    ndim: int = 2,
    spacing: float = 0.5,
    modality: Literal["echo", "mr"] = "echo",
    coherence: float = 0.85,
) -> tuple[Sequence, Sequence]:
    """Frames from end-diastole on, and their labels, `CAVITY` and `WALL`.

    The speckle moves with the muscle; ``coherence`` is its correlation from one frame to the next.
    """
    random = np.random.default_rng(seed)
    heart, size = _Heart.random(random, ndim), round(_FIELD_OF_VIEW / spacing)
    grid = Grid.regular((size,) * ndim, spacing, -(size - 1) * spacing / 2)
    points = grid.to_world(np.moveaxis(np.indices(grid.shape)[::-1], 0, -1))

    def patches(width: float) -> Floats:
        values = gaussian(random.normal(size=grid.shape), width, spacing)
        return np.asarray(values / values.std())

    gain, texture = np.exp(0.45 * patches(12)), patches(2.5)
    scatterers, images, labels = random.normal(size=(2, *grid.shape)), [], []
    for frame in range(frames):
        places, depth = heart.at_rest(points, frame * beats / frames)
        indices = np.moveaxis(grid.to_index(places), -1, 0) % (size - 1)
        tissue = np.where(depth < 0, CAVITY, np.where(depth < 1, WALL, 0)).astype(np.uint8)
        mottle = np.exp(0.3 * warped(texture, indices))
        if modality == "mr":
            clean = np.choose(tissue, [90 * mottle**2, 190 * mottle**0.2, 70 * mottle**0.3]) * gain**0.3
            images.append(gaussian(clean, 0.9, spacing) + random.normal(0, 8, grid.shape))
        else:
            fresh = random.normal(size=(2, *scatterers.shape))
            scatterers = coherence * scatterers + np.sqrt(1 - coherence**2) * fresh[0]
            moved = np.where(tissue == CAVITY, fresh[1], [warped(part, indices) for part in scatterers])
            strength = np.choose(tissue, [0.45 * mottle, 0.24, mottle * gain])
            echoes = [gaussian(part * strength, (1.0, 0.45, 1.0)[:ndim], spacing) for part in moved]
            amplitude = np.hypot(*echoes)
            images.append(75 * np.log1p(4 * amplitude / amplitude.mean()))
        labels.append(tissue)
    frame_time = beats / frames
    pictures = np.clip(images, 0, 255).astype(np.uint8)
    return Sequence(pictures, grid, frame_time), Sequence(np.array(labels), grid, frame_time)
