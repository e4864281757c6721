"""A training image with the detector's targets."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

#: Channels of the detector's output, and of `Scene.targets`. The upstream direction has one for each axis.
LUMEN, CENTERLINE, CONTACT, LOG_RADIUS, REFERENCE, UPSTREAM = range(6)


class Scene(NamedTuple):
    #: Intensities less the reference tree's, over its contrast.
    image: Tensor
    targets: Tensor
    #: Loss weights of the lumen, of the centreline, and of the per-vessel targets.
    weights: Tensor
    #: Rows of array indices around which tiles are worth sampling.
    tile_centers: np.ndarray


def to_device(array: np.ndarray, device: torch.device) -> Tensor:
    """Copy ``array`` without waiting for the device's queued work."""
    tensor = torch.from_numpy(np.ascontiguousarray(array))
    return tensor.pin_memory().to(device, non_blocking=True) if device.type == "cuda" else tensor


def gather_attributes(attributes: dict[str, np.ndarray], nearest_index: Tensor) -> dict[str, Tensor]:
    """Each per-point attribute as a map, through each voxel's ``nearest_index``."""
    table = to_device(np.array(list(attributes.values()), np.float32), nearest_index.device)
    maps = table.index_select(1, nearest_index.flatten()).reshape(-1, *nearest_index.shape)
    return dict(zip(attributes, maps, strict=True))


def compute_radius_weight(radius: Tensor) -> Tensor:
    """A loss weight near vessels that keeps wide ones, which have most voxels, from dominating."""
    return (7 / radius.clamp(min=1) ** 0.8).clamp(1.2, 4)


def sample_normalization(
    rng: np.random.Generator, blood: float, background: float, min_contrast: float
) -> tuple[float, float]:
    """The lumen intensity and contrast as they might be estimated at a click, with that estimate's errors."""
    contrast = max(blood - background, min_contrast)
    dimming = rng.uniform(-0.15, 0.45) if rng.random() < 0.3 else rng.normal(0, 0.05)
    return blood - dimming * contrast, contrast * float(np.exp(rng.normal(-0.05, 0.3)))
