"""A simulated X-ray angiogram of a tree."""

import numpy as np
from scipy import ndimage

from limner.core.arrays import Floats
from limner.core.grid import Grid
from limner.core.image import Image
from limner.core.projection import Projection
from limner.core.tree import VesselTree
from limner.numerics.curves import resample, smooth
from limner.numerics.filters import gaussian


def angiogram(
    tree: VesselTree, projection: Projection, *, seed: int = 0, noise: float = 0.02, size: int = 512
) -> Image:
    """Dark vessels over the shadows of organs and ribs, with a catheter that leads to the first root.

    ``noise`` is a share of the brightness. A millimetre of lumen takes 9% of it.
    """
    random, scale = np.random.default_rng(seed), projection.magnification(tree.points.mean(axis=0))
    ways = smooth(random.normal(0, 0.5, (60, 2)), 5.0) + np.array([0, -1.0])
    tip = projection(tree.points[:1])
    catheter = tip + np.cumsum(2.5 * scale * ways / np.linalg.norm(ways, axis=1, keepdims=True), axis=0)
    lumen = np.zeros((size, size), np.float32)
    for pixels, radii in [*((projection(b.points), b.radii) for b in tree), (catheter, np.full(60, 1.0))]:
        lumen += _thickness(pixels, scale * radii, size) / scale
    rows, columns = np.indices(lumen.shape)
    tilt, organs = (
        random.uniform(0.2, 0.6),
        ndimage.gaussian_filter(random.normal(size=lumen.shape), 12 * scale, mode="wrap"),
    )
    ribs = gaussian(
        np.sin((rows + tilt * columns + 2e-4 * columns**2) / (5 * scale) + random.uniform(0, 6)) > 0.3, scale
    )
    brightness = gaussian(np.exp(0.2 * organs / organs.std() - 0.12 * ribs - 0.09 * lumen), 0.8)
    values = 140 * (brightness + noise * np.sqrt(brightness) * random.normal(size=lumen.shape))
    return Image(values.clip(0, 255).astype(np.uint8), Grid.regular(lumen.shape))


def _thickness(pixels: Floats, radii: Floats, size: int) -> Floats:
    """Of a tube that lies across the beam, in pixels."""
    chords = np.zeros((size, size), np.float32)
    for x, y, _, radius in resample(np.column_stack([pixels, 0 * radii, radii]), 1.0):
        rows, columns = (
            np.arange(max(int(at - radius), 0), min(int(at + radius) + 2, size)) for at in (y, x)
        )
        ball = 2 * np.sqrt((radius**2 - (rows[:, None] - y) ** 2 - (columns - x) ** 2).clip(0))
        chords[np.ix_(rows, columns)] = np.maximum(chords[np.ix_(rows, columns)], ball)
    return chords
