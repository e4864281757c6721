"""Image preprocessing for the tracker: smoothing, polarity and background subtraction."""

from typing import NamedTuple

import numpy as np
from scipy import ndimage

from limner.core.arrays import Array, Floats
from limner.core.errors import InputError
from limner.core.image import Image
from limner.methods.vessels.tracking.parameters import TrackerParameters
from limner.numerics.filters import gaussian
from limner.numerics.sampling import Lattice
from limner.numerics.vectors import Vector, as_vector


class PreprocessedImage(NamedTuple):
    volume: Floats
    lattice: Lattice
    #: Geometric mean of the voxel spacing, in mm.
    mean_spacing: float
    #: Whether the image is a single slice; ``normal`` is then the normal of its plane.
    planar: bool
    normal: Vector
    #: Sampling distance on each side of a wall, as (voxels, fraction of the radius).
    edge_offset: tuple[float, float]
    #: Samples are clipped to this minimum; otherwise edges of lung or air dominate the tube response.
    min_intensity: float = -np.inf
    #: Intensity at which a scan that was saved with an intensity window saturates.
    saturation_value: float = np.inf

    @property
    def plane_normal(self) -> Floats | None:
        return np.array(self.normal) if self.planar else None


def get_finite_volume(image: Image, dark: bool) -> Array:
    """Return the luminance as a volume in which values that are not finite have become background."""
    array = image.grey().reshape(image.grid.as_volume().shape)
    if array.dtype.kind == "f" and not np.isfinite([array.min(), array.max()]).all():
        finite = np.isfinite(array)
        if not finite.any():
            raise InputError("no voxel of the image is a number")
        array = np.where(finite, array, array[finite].max() if dark else array[finite].min())
    return array


def preprocess_image(image: Image, parameters: TrackerParameters, dark: bool) -> PreprocessedImage:
    grid, array = image.grid.as_volume(), get_finite_volume(image, dark)
    nonsingleton_axes = np.array(grid.size) > 1
    mean_spacing = float(np.exp(np.log(grid.spacing[nonsingleton_axes]).mean()))
    volume = gaussian(array, parameters.smoothing_sigma * mean_spacing * nonsingleton_axes, grid.spacing)
    if dark and not nonsingleton_axes.all() and np.ptp(volume):
        # Attenuation is multiplicative; the logarithm makes vessel contrast independent of the background.
        volume = np.log(volume - volume.min() + 0.4 * np.ptp(volume))
    if dark:
        np.negative(volume, out=volume)
    normal = np.cross(*grid.direction.T[nonsingleton_axes][:2])
    normal /= np.linalg.norm(normal)
    edge_offset = (parameters.edge_voxels, parameters.edge_radii)
    saturation_value = _find_saturation_value(array) if nonsingleton_axes.all() and not dark else np.inf
    return PreprocessedImage(
        volume,
        Lattice.of(grid),
        mean_spacing,
        not nonsingleton_axes.all(),
        as_vector(normal),
        edge_offset,
        saturation_value=saturation_value,
    )


def _find_saturation_value(array: Floats) -> float:
    subsample = array[::2, ::5, ::5]
    return float(subsample.max()) if 0.005 < np.mean(subsample == subsample.max()) < 0.15 else np.inf


def subtract_background(image: PreprocessedImage, width: float) -> PreprocessedImage:
    """Remove structures more than ``width`` mm across from a projection, with a top-hat filter."""
    spacing = np.linalg.norm(image.lattice.edges, axis=1)
    smoothing = image.mean_spacing * (np.array(image.volume.shape[::-1]) > 1)
    size = np.minimum(2 * np.rint(width / spacing[::-1] / 2).astype(int) + 1, image.volume.shape)
    background = ndimage.grey_opening(gaussian(image.volume, 1.5 * smoothing, spacing), size)
    return image._replace(volume=image.volume - gaussian(background, 2 * smoothing, spacing))


def compute_local_skewness(image: PreprocessedImage, point: Floats) -> float:
    """Return the high-pass skewness near ``point``: positive for bright thin structures, else negative."""
    block = _crop_neighborhood(image, point)
    detail = block - ndimage.median_filter(block, np.minimum(block.shape, 21))
    return float(np.mean(detail**3) / (np.mean(detail**2) ** 1.5 + 1e-30))


def _crop_neighborhood(image: PreprocessedImage, point: Floats) -> Floats:
    grid = image.lattice.grid(image.volume.shape)
    return image.volume[grid.window(point, (40 if image.planar else 20) * image.mean_spacing)]


def estimate_local_noise(image: PreprocessedImage, point: Floats) -> float:
    """Estimate the noise standard deviation near ``point`` from second differences at a lag of 3 voxels."""
    block, axis_stds = _crop_neighborhood(image, point), []
    for axis in np.flatnonzero(np.array(block.shape) > 6):
        slices = np.moveaxis(block, axis, 0)
        second_differences = np.abs(slices[6:] - 2 * slices[3:-3] + slices[:-6])
        # Anatomy only increases the second differences, so a low quantile estimates the noise.
        patches = ndimage.uniform_filter(second_differences, 15 if image.planar else 7)
        axis_stds.append(1.5 * np.quantile(patches, 0.08) / np.sqrt(6))
    return max(float(np.mean(axis_stds)), 0.0) if axis_stds else 0.0
