"""Short simulated arteries with one lesion each, made without limner's own phantoms."""

import numpy as np
from scipy import ndimage

import limner
from limner.phantoms.phantom import VesselPhantom

_FINE = 3  # samples across a voxel


def narrowed_tube(seed: int, calcium: bool) -> VesselPhantom:
    """An oblique, tapering tube. The lesion may be eccentric, and its plaque may be invisible."""
    random = np.random.default_rng(seed)
    spacing = np.array([*[random.uniform(0.3, 0.45)] * 2, random.uniform(0.4, 0.6)])
    heading = np.array([1, *random.uniform(-0.2, 0.2, 2)])
    axes = np.linalg.qr(np.column_stack([heading, random.normal(size=(3, 2))]))[0]
    axes *= np.sign(axes[0, 0])
    size = np.rint(np.array([60, 24, 24]) / spacing).astype(int)
    grid = limner.Grid.regular(tuple(size[::-1]), spacing, -(size - 1) * spacing / 2)
    x, y, z = (
        ((np.arange(n * _FINE) - (n * _FINE - 1) / 2) * s / _FINE).astype("f4")
        for n, s in zip(size, spacing, strict=True)
    )
    along, u, v = (a * x + b * y[:, None] + c * z[:, None, None] for a, b, c in axes.T.astype("f4"))
    usual, depth, width = random.uniform(1.2, 2.2), random.uniform(0.3, 0.8), random.uniform(1.3, 3.5)
    aside = random.choice([0, 0.8])

    def radii(at):
        healthy = usual * (1 - at / 130)
        return healthy, healthy * (1 - depth * np.exp(-0.5 * (at / width) ** 2))

    healthy, narrow = radii(along)
    ground, blood = random.uniform(-90, 60), random.uniform(300, 550)
    values = np.full(along.shape, ground, "f4")
    values[(np.hypot(u, v) < healthy + 0.3) & (narrow < 0.95 * healthy)] = random.choice(
        [ground, random.uniform(20, 90)]
    )
    if calcium:
        angle, thick = random.uniform(-1.5, 1.5), random.uniform(0.6, 1.1)
        centre = (usual * (1 - depth) + 0.8 * thick) * np.exp(1j * angle) - aside * usual * depth
        lump = np.hypot(
            np.hypot(u - centre.real, v - centre.imag) / thick, (along - random.normal(0, 1)) / 2.5
        )
        values[lump < 1] = random.uniform(700, 1400)
    values[np.hypot(u + aside * (healthy - narrow), v) < narrow] = blood
    coarse = values.reshape(size[2], _FINE, size[1], _FINE, size[0], _FINE).mean(axis=(1, 3, 5))
    noise = ndimage.gaussian_filter(random.normal(size=coarse.shape), 0.6)
    scan = ndimage.gaussian_filter(coarse, (random.uniform(0.3, 0.55) / spacing)[::-1], mode="nearest")
    image = limner.Image((scan + noise * random.uniform(15, 35) / noise.std()).astype(np.int16), grid)
    at = np.arange(-28, 28.1, 0.25)
    healthy, narrow = radii(at)
    points = at[:, None] * axes[:, 0] - (aside * (healthy - narrow))[:, None] * axes[:, 1]
    before, after = (limner.VesselTree((limner.Branch(0, -1, points, each),)) for each in (healthy, narrow))
    return VesselPhantom(
        image, after, limner.Labels(np.zeros(grid.shape, np.uint8), grid), points[None, 25], before
    )
