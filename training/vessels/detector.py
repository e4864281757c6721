"""The vessel detector: its network, its loss, and the stream of tiles that it is trained on."""

import itertools
import math
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from training.unet import CONTEXT_FACTOR, CONTEXT_MARGIN, UNet, get_memory_format
from training.vessels.abdomen import Abdomen, load_abdomen, render_abdomen
from training.vessels.anatomy import sample_anatomy, sample_overlay_anatomy
from training.vessels.projections import render_projection, sample_projection
from training.vessels.scene import CENTERLINE, CONTACT, LOG_RADIUS, LUMEN, REFERENCE, UPSTREAM, Scene
from training.vessels.volumes import render_volume

#: By the number of dimensions: the side in voxels of the tiles that limner evaluates.
TILE_SIZES = {2: 128, 3: 64}
REAL_SCENE_FRACTION = 0.28
#: Tiles are drawn from this many of the latest scenes.
POOL_SIZE = 96
#: The tiles sampled for each new scene hold at least this fraction of a scene's voxels.
MIN_SAMPLED_FRACTION = 0.8


class Detector(nn.Module):
    """Maps a tile of `Scene.image`, and its context, to the channels of `Scene.targets`."""

    def __init__(self, ndim: int) -> None:
        super().__init__()
        self.ndim = ndim
        if ndim == 2:
            self.unet = UNet(2, 2, UPSTREAM + 2, (32, 48, 64, 64), ((2, 2), (2, 2), (2, 2)))
        else:
            self.unet = UNet(3, 3, UPSTREAM + 3, (24, 48, 80, 64), ((1, 2), (2, 2), (2, 2)))
        with torch.no_grad():  # vessels are rare
            self.unet.head.weight *= 0.3
            self.unet.head.bias.view(-1, 2**ndim)[[LUMEN, CENTERLINE, CONTACT]] = -4.0

    def forward(self, tile: Tensor, context: Tensor) -> Tensor:
        return self.unet(self._build_channels(tile), self._build_channels(context))

    def _build_channels(self, image: Tensor) -> Tensor:
        """The intensity at a low and at a high gain, and in 3D its deviation from the local mean."""
        channels = [image / (1 + 0.25 * image.abs()), 3 * image / (1 + 2 * image.abs())]
        if self.ndim == 3:
            detail = image - compute_local_mean(image)
            channels.append(2 * detail / (2 * compute_local_mean(detail.abs()) + 0.4 * detail.abs() + 0.02))
        stacked = torch.cat(channels, dim=1)
        return stacked.contiguous(memory_format=get_memory_format(self.ndim)) if self.training else stacked


def compute_local_mean(volumes: Tensor) -> Tensor:
    """The mean over about 12 voxels along each axis."""
    blocks = functional.pad(functional.avg_pool3d(volumes, 4), [1] * 6, mode="replicate")
    return functional.interpolate(functional.avg_pool3d(blocks, 3, 1), scale_factor=4.0, mode="trilinear")


def compute_losses(outputs: Tensor, targets: Tensor, weights: Tensor) -> dict[str, Tensor]:
    outputs, targets, weights = (tensor.float().unbind(1) for tensor in (outputs, targets, weights))
    losses = {}
    for name, channel, weight in (("lumen", LUMEN, weights[0]), ("centerline", CENTERLINE, weights[1])):
        logits, target = outputs[channel], targets[channel]
        probability = logits.sigmoid()
        dice = (weight * (probability - target) ** 2).sum() / (
            (weight * (probability**2 + target**2)).sum() + 1
        )
        scale = 4 if channel == LUMEN else 16
        losses[name] = scale * functional.binary_cross_entropy_with_logits(logits, target, weight)
        losses[f"{name}_dice"] = dice
    losses["contact"] = 8 * functional.binary_cross_entropy_with_logits(
        outputs[CONTACT], targets[CONTACT], weights[0] * (weights[1] > 0)
    )

    def average_over_vessels(values: Tensor) -> Tensor:
        return (weights[2] * values).sum() / (weights[2].sum() + 1)

    radius_error = functional.smooth_l1_loss(
        outputs[LOG_RADIUS], targets[LOG_RADIUS], reduction="none", beta=0.1
    )
    losses["radius"] = 0.5 * average_over_vessels(radius_error)
    losses["reference"] = 0.2 * average_over_vessels(
        functional.binary_cross_entropy_with_logits(outputs[REFERENCE], targets[REFERENCE], reduction="none")
    )
    # The output's component along a vessel is the logit of that direction being upstream.
    along = sum(
        output * target for output, target in zip(outputs[UPSTREAM:], targets[UPSTREAM:], strict=True)
    )
    across = sum(output**2 for output in outputs[UPSTREAM:]) - along**2
    is_known = sum(target**2 for target in targets[UPSTREAM:]) > 0.1
    losses["upstream"] = 0.4 * average_over_vessels(is_known * (functional.softplus(-along) + 0.03 * across))
    return losses


def prepare_scene(
    seed: tuple[int, int], ndim: int, size: int, abdomens: list[Abdomen], device: torch.device
) -> Callable[[], Scene]:
    """Grow and rasterise a scene, which releases the GIL. The result renders it on ``device``."""
    rng = np.random.default_rng(seed)
    if ndim == 2:
        return partial(render_projection, rng, sample_projection(rng, size), device)
    if abdomens and rng.random() < REAL_SCENE_FRACTION:
        abdomen, vessel_index = abdomens[rng.integers(len(abdomens))], rng.choice(3, p=[0.45, 0.2, 0.35])
        overlay = sample_overlay_anatomy(rng, size, abdomen.intensities[vessel_index], rng.integers(1, 4))
        return partial(render_abdomen, rng, abdomen, vessel_index, overlay)
    return partial(render_volume, rng, sample_anatomy(rng, size), device)


def stream_scenes(prepare: Callable[[int], Callable[[], Scene]], first_index: int) -> Iterator[Scene]:
    """Scenes in order of their index, prepared ahead in threads."""
    worker_count = max(torch.get_num_threads() - 2, 1)
    with ThreadPoolExecutor(worker_count) as executor:
        futures = (executor.submit(prepare, index) for index in itertools.count(first_index))
        pending = deque(itertools.islice(futures, 2 * worker_count))
        for future in futures:
            pending.append(future)
            yield pending.popleft().result()()


def compute_context(image: Tensor) -> Tensor:
    """``image`` averaged in blocks, with its border repeated for the context tiles' margin."""
    pool = functional.avg_pool2d if image.ndim == 2 else functional.avg_pool3d
    padding = [CONTEXT_MARGIN // CONTEXT_FACTOR] * 2 * image.ndim
    return functional.pad(pool(image[None, None], CONTEXT_FACTOR), padding, mode="replicate")[0]


def _sample_tile(
    rng: np.random.Generator, channels: Tensor, context: Tensor, centers: np.ndarray, size: int
) -> tuple[Tensor, Tensor]:
    start = rng.choice(centers) - rng.uniform(0.1, 0.9, channels.ndim - 1) * size
    start = (start.clip(0, channels.shape[1] - size) // CONTEXT_FACTOR).astype(int)
    fine = [slice(CONTEXT_FACTOR * index, CONTEXT_FACTOR * index + size) for index in start]
    coarse = [slice(index, index + (size + 2 * CONTEXT_MARGIN) // CONTEXT_FACTOR) for index in start]
    return channels[:, *fine], context[:, *coarse]


def stream_losses(
    detector: Detector,
    data_directory: Path,
    scene_size: int,
    tile_size: int,
    batch_size: int,
    seed: int,
    first_step: int,
) -> Iterator[dict[str, Tensor]]:
    """Each step's losses, on ``batch_size`` tiles from a pool of the latest scenes."""
    device, ndim = next(detector.parameters()).device, detector.ndim
    abdomens = [load_abdomen(path, device) for path in sorted(data_directory.glob("*.npz")) if ndim == 3]
    scenes = stream_scenes(
        lambda index: prepare_scene((seed, index), ndim, scene_size, abdomens, device), first_step
    )
    steps_per_scene = math.ceil(MIN_SAMPLED_FRACTION * (scene_size / tile_size) ** ndim / batch_size)
    pool: deque[tuple[Tensor, Tensor, np.ndarray]] = deque(maxlen=POOL_SIZE)
    rng = np.random.default_rng([seed, first_step, ndim])
    for scene in scenes:
        channels = torch.cat([scene.image[None], scene.weights, scene.targets]).half()
        pool.append((channels, compute_context(scene.image), scene.tile_centers))
        for _ in range(steps_per_scene):
            indices = rng.integers(len(pool), size=batch_size)
            samples = [_sample_tile(rng, *pool[index], tile_size) for index in indices]
            tiles, contexts = (torch.stack(tensors) for tensors in zip(*samples, strict=True))
            with torch.autocast(device.type, torch.bfloat16, enabled=device.type == "cuda"):
                outputs = detector(tiles[:, :1].float(), contexts)
            yield compute_losses(outputs, tiles[:, 4:], tiles[:, 1:4])
