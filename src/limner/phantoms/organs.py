"""Small simulated patients, to try the learning methods on."""

import numpy as np

from limner.core.arrays import Bools
from limner.core.grid import Grid
from limner.core.image import Image, Labels
from limner.numerics.filters import gaussian
from limner.numerics.resampling import resampled


def abdomen(seed: int = 0, spacing: tuple[float, float, float] = (3.0, 3.0, 4.0)) -> tuple[Image, Labels]:
    """A CT-like trunk. Label 1 is a large organ of two lobes, and 2 a small one that looks just like it."""
    random = np.random.default_rng(seed)
    extent = np.array([240.0, 180.0, 200.0])
    size = np.rint(extent / spacing).astype(int)
    grid = Grid.regular(tuple(size[::-1]), spacing, -extent / 2)
    knots = Grid.regular((5, 5, 5), extent / 4, -extent / 2)
    places = grid.to_world(np.indices(grid.shape).T[..., ::-1]).T
    places = places * random.uniform(0.92, 1.08, (3, 1, 1, 1)) + random.normal(0, 4, (3, 1, 1, 1))
    for row in places:
        row += gaussian(resampled(random.normal(0, 6, knots.shape), knots, grid), 15, spacing)

    def ball(centre: tuple[float, ...], radii: tuple[float, ...]) -> Bools:
        return np.asarray(np.square((places.T - centre) / radii).sum(axis=-1).T < 1)

    large = ball((-45, -5, 0), (42, 48, 60)) | ball((0, -30, 25), (50, 24, 24))
    small = ball((62, 22, 15), (20, 26, 34))
    values = np.full(grid.shape, -1000.0)
    for region, value in (
        (ball((0, 0, 0), (108, 78, 1e4)), 45),
        (ball((0, 0, 0), (98, 68, 1e4)), -95),
        (ball((-10, -10, -55), (34, 30, 34)), 55),
        (ball((0, 50, 0), (15, 15, 1e4)), 350),
        (large | small, random.uniform(95, 125)),
    ):
        values[region] = value
    scan = gaussian(values, 1.5, spacing) + random.normal(0, 14, grid.shape)
    return Image(scan.astype(np.int16), grid), Labels((large + 2 * small).astype(np.uint8), grid)
