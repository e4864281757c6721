"""The centrelines of an angiogram's vessels, or of a mask of them, as points with directions."""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from limner.core.arrays import Bools, Floats
from limner.core.grid import Grid
from limner.core.image import Image
from limner.core.threads import thread_map
from limner.numerics.channels import grey_values
from limner.numerics.filters import gaussian
from limner.numerics.resampling import coarsened, resampled

#: In standard deviations of the noise: a ridge is all over the first, and somewhere over the second.
_FAINT, _CLEAR = 3.0, 5.5
#: The least share of a strong ridge's strength, and the least length in mm.
_WEAKEST, _SHORTEST = 0.12, 6.0
#: In mm at the tree: the pixel that is worked on.
_PIXEL = 0.4


@dataclass(frozen=True, eq=False)
class Ridges:
    #: Columns and rows.
    points: Floats
    #: Unit vectors across the vessel.
    normals: Floats
    #: Each one's share of all the strength.
    shares: Floats


def best_filled(frames: list[Image], magnification: float) -> int:
    """The frame with the most that is thin and stands clear of its noise."""

    def filling(frame: Image) -> float:
        values = _shrunk(frame, 2 * _PIXEL * magnification)[0]
        detail = gaussian(values, 1.0) - gaussian(values, 5.0)
        noise = np.median(np.abs(detail))
        return float((np.abs(detail) - 4 * noise).clip(0)[_exposed(values)].sum())

    return int(np.argmax(thread_map(filling, frames)))


def find_ridges(image: Image, magnification: float, radii: Floats) -> Ridges:
    """``magnification`` is in pixels for each mm, and ``radii`` are those to expect, in mm."""
    values, grid = _shrunk(image, _PIXEL * magnification)
    pixel, binary = grid.spacing[0] / magnification, len(np.unique(image.grey()[::3, ::3])) <= 2
    smooth = gaussian(values, 0.7 / pixel)
    detail = smooth - gaussian(smooth, 1.2 / pixel)
    exposed = np.ones(values.shape, bool) if binary else _exposed(values)
    # Vessels are thin, so they are on the side that the detail is skewed to. In doubt they are dark.
    cubes = detail[exposed].astype(np.float64) ** 3
    if cubes.sum() < 0.15 * np.abs(cubes).sum():
        values = -values
    low, high = np.quantile(radii, [0.05, 0.98]) / pixel
    scales = np.geomspace(max(0.8 * low, 1.3), max(0.8 * high, 2.0), 3)
    layers = np.array(thread_map(lambda scale: _line_likeness(values, scale, exposed), scales))
    strength, clearness, u, v, offset = np.take_along_axis(
        layers, layers[:, :1].argmax(axis=0)[None], axis=0
    )[0]
    rows, columns = np.nonzero(exposed & (np.abs(offset) < 0.75) & (clearness > _FAINT))
    clear = strength[rows, columns][clearness[rows, columns] > _CLEAR]
    strong = np.quantile(clear, 0.9) if len(clear) else np.inf
    kept = np.zeros(values.shape, bool)
    kept[rows, columns] = strength[rows, columns] > _WEAKEST * strong
    pieces, count = ndimage.label(kept, np.ones((3, 3)))
    sure = np.bincount(pieces[clearness > _CLEAR], minlength=count + 1) > 0
    kept &= (sure & (np.bincount(pieces.ravel()) * pixel > _SHORTEST))[pieces]
    normals = np.column_stack([u[kept], v[kept]]).astype(np.float64)
    return Ridges(
        grid.to_world(np.argwhere(kept)[:, ::-1] + offset[kept][:, None] * normals),
        normals,
        strength[kept] / (strength[kept].sum() + 1e-30),
    )


def _shrunk(image: Image, side: float) -> tuple[Floats, Grid]:
    """On a grid of the image's own indices, in whole blocks of pixels of about ``side``."""
    values = grey_values(image).squeeze()
    own = Grid.regular(values.shape)
    grid = coarsened(own, max(side, max(values.shape) / 1000))
    return resampled(values, own, grid), grid


def _exposed(values: Floats) -> Bools:
    """Away from the frame's border, and from the black or blank margin that a shutter leaves."""
    smooth, (low, usual) = gaussian(values, 1.0), np.quantile(values[::2, ::2], [0.002, 0.6])
    pieces = ndimage.label(smooth < low + 0.12 * (usual - low))[0]
    rim = np.concatenate([pieces[0], pieces[-1], pieces[:, 0], pieces[:, -1]])
    shutter = np.bincount(rim, minlength=pieces.max() + 1) > 0.05 * len(rim)
    shutter[0] = False
    # A black frame too thin to be seen here still rings in the detail beside it.
    covered = np.pad(shutter[pieces][2:-2, 2:-2], 2, constant_values=True)
    return np.asarray(gaussian(covered, max(values.shape) * (0.012 if shutter.any() else 0.006) + 1) < 0.02)


def _line_likeness(values: Floats, scale: float, exposed: Bools) -> Floats:
    """After Steger (1998): the strength, that over the noise, the way across, and how far the crest is."""
    dy, dx = np.gradient(gaussian(values, scale))
    (xy, xx), yy = np.gradient(dx), np.gradient(dy, axis=0)
    half = np.hypot((xx - yy) / 2, xy)
    bend, angle = (xx + yy) / 2 - half, np.arctan2(-2 * xy, yy - xx) / 2
    u, v = np.cos(angle), np.sin(angle)
    strength = (-bend - 0.5 * np.abs(bend + 2 * half)).clip(0) * np.float32(scale**1.5)
    noise = 1.48 * np.median(np.abs(xx[exposed][::5])) * scale**1.5 if exposed.any() else 0.0
    offset = -(dx * u + dy * v) / np.minimum(bend, -1e-12)
    return np.stack([strength, strength / np.float32(noise + 1e-4 * strength.max() + 1e-20), u, v, offset])
