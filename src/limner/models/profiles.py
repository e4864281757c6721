"""What an image looks like across a shape's surface, point by point."""

from dataclasses import dataclass

import numpy as np

from limner.core.arrays import Floats
from limner.core.image import Image
from limner.numerics.sampling import Lattice, as_volume, in_space, sample

#: Samples on each side of a point.
HALF = 4


def across(image: Image, points: Floats, normals: Floats, offsets: Floats) -> Floats:
    """``[point, offset]``: the image at so many mm along each normal."""
    places = in_space(points)[:, None] + offsets[:, None] * in_space(normals)[:, None]
    return sample(as_volume(image.array), Lattice.of(image.grid), places)


@dataclass(frozen=True, eq=False)
class Profiles:
    """A Gaussian model of each point's normalised profile (Cootes and others, 1995), at one scale."""

    step: float
    means: Floats
    #: ``[point, n, n]``, so that the squared length of a whitened profile is its Mahalanobis distance.
    whiteners: Floats

    @classmethod
    def fit(cls, seen: Floats, step: float, averaging: Floats) -> Profiles:
        """``seen`` is ``[case, point, sample]``. Few cases fix no covariance, so neighbours share theirs."""
        normalised = _normalised(seen)
        means, size = averaging @ normalised.mean(axis=0), seen.shape[2]
        products = np.einsum("cpi,cpj->pij", normalised - means, normalised - means).reshape(len(means), -1)
        for _ in range(6):
            products = averaging @ products
        covariances = products.reshape(-1, size, size) / len(seen)
        covariances += (0.1 * covariances.trace(axis1=1, axis2=2).mean() / size + 1e-6) * np.eye(size)
        return cls(step, means, np.linalg.inv(np.linalg.cholesky(covariances)).astype(np.float32))

    def costs(self, image: Image, points: Floats, normals: Floats, reach: int) -> Floats:
        """``[point, place]`` for the places from ``-reach`` to ``reach`` steps along each normal."""
        line = across(image, points, normals, np.arange(-reach - HALF, reach + HALF + 1) * self.step)
        windows = _normalised(np.lib.stride_tricks.sliding_window_view(line, 2 * HALF + 1, axis=1))
        return np.asarray(
            np.square((windows - self.means[:, None]) @ self.whiteners.transpose(0, 2, 1)).sum(axis=2) / 2
        )


def _normalised(profiles: Floats) -> Floats:
    """Free of brightness and, where there is contrast to speak of, of contrast."""
    centred = profiles - profiles.mean(axis=-1, keepdims=True)
    sizes = np.square(centred).mean(axis=-1, keepdims=True)
    return np.asarray(centred / np.sqrt(sizes + 0.02))
