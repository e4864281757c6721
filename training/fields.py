"""Random fields and filters on 2D and 3D tensors, for image synthesis."""

import math
from collections.abc import Sequence
from functools import cache

import numpy as np
import torch
from torch import Tensor

#: Correlation lengths of the cached noise fields, in voxels.
NOISE_SCALES = (0.0, 1.0, 1.6, 2.5, 4.0, 7.0, 12.0, 20.0)


def sample_log_uniform(rng: np.random.Generator, low: float, high: float) -> float:
    return math.exp(rng.uniform(math.log(low), math.log(high)))


def blur_image(image: Tensor, sigmas: float | Sequence[float]) -> Tensor:
    """A Gaussian filter of ``sigmas`` voxels, in array order, renormalised at the border."""
    for axis, sigma in enumerate(np.broadcast_to(sigmas, image.ndim).tolist()):
        if sigma > 0.2:
            matrix = _get_blur_matrix(image.shape[axis], round(sigma, 1), image.device)
            image = (image.movedim(axis, -1) @ matrix).movedim(-1, axis)
    return image


@cache
def _get_blur_matrix(size: int, sigma: float, device: torch.device) -> Tensor:
    indices = torch.arange(size, device=device)
    return (-0.5 * ((indices[:, None] - indices) / sigma) ** 2).softmax(0)


def thicken_slices(image: Tensor, axis: int, thickness: float) -> Tensor:
    """Average into slices of ``thickness`` voxels along ``axis``, and interpolate linearly back."""
    matrix = _get_slice_matrix(image.shape[axis], round(thickness, 1), image.device)
    return (image.movedim(axis, -1) @ matrix).movedim(-1, axis)


@cache
def _get_slice_matrix(size: int, thickness: float, device: torch.device) -> Tensor:
    indices = torch.arange(size, device=device)
    distances = (indices[:, None] - torch.arange(0, size + thickness, thickness, device=device)).abs()
    averaging = (0.5 + thickness / 2 - distances).clamp(0, 1)
    return (averaging / averaging.sum(0).clamp(min=1e-6)) @ (1 - distances / thickness).clamp(min=0).T


def sample_noise(rng: np.random.Generator, like: Tensor, min_scale: float, max_scale: float) -> Tensor:
    """A Gaussian random field of unit variance, whose correlation length is in the given range."""
    scale = rng.choice([scale for scale in NOISE_SCALES if min_scale <= scale <= max_scale])
    field = _get_noise_field(tuple(like.shape), float(scale), int(rng.integers(6)), like.device)
    return field.roll(rng.integers(like.shape).tolist(), list(range(like.ndim)))


@cache
def _get_noise_field(shape: tuple[int, ...], scale: float, index: int, device: torch.device) -> Tensor:
    generator = torch.Generator(device).manual_seed(100 * index + NOISE_SCALES.index(scale))
    frequencies = torch.meshgrid([torch.fft.fftfreq(size, device=device) for size in shape], indexing="ij")
    gain = torch.exp(-2 * (math.pi * scale) ** 2 * sum(frequency**2 for frequency in frequencies))
    field = torch.fft.ifftn(
        torch.fft.fftn(torch.randn(shape, generator=generator, device=device)) * gain
    ).real
    return (field - field.mean()) / field.std()


def compute_coverage(signed_distance: Tensor) -> Tensor:
    """The fraction of each voxel that lies inside a surface; ``signed_distance`` is in voxels."""
    return (0.5 - signed_distance).clamp(0, 1)


def get_coordinates(like: Tensor) -> list[Tensor]:
    """Voxel indices along each array axis, shaped for broadcasting."""
    return [
        torch.arange(size, device=like.device).float().reshape([-1] + [1] * (like.ndim - 1 - axis))
        for axis, size in enumerate(like.shape)
    ]
