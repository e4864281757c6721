"""Training scenes from real abdominal CTs with labelled organs and great vessels (BTCV, CC BY 4.0).

The labels hold only the aorta, the vena cava and the portal trunk. Voxels that may be other vessels
have no loss weight.
"""

from enum import IntEnum
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from scipy import ndimage
from scipy.spatial import KDTree
from scipy.spatial.transform import Rotation
from torch import Tensor
from torch.nn import functional

from training.fields import blur_image, sample_log_uniform, sample_noise
from training.vessels.anatomy import FAT, MUSCLE, Anatomy
from training.vessels.rasterization import RELATIVE_CENTER_SIGMA
from training.vessels.scene import (
    CENTERLINE,
    LOG_RADIUS,
    LUMEN,
    REFERENCE,
    Scene,
    sample_normalization,
    to_device,
)
from training.vessels.volumes import paint_anatomy, sample_tile_centers

LIVER_LABEL, VESSEL_LABELS, SOLID_LABELS = 6, (8, 9, 10), (1, 2, 3, 4, 5, 7, 11)
#: The scans' display window, in HU.
MIN_INTENSITY, MAX_INTENSITY = -125.0, 275.0
#: Radii are stored as bytes, in units of this many mm.
RADIUS_UNIT = 0.1


class VoxelClass(IntEnum):
    BACKGROUND = 0
    UNKNOWN = 1
    AORTA = 2
    VENA_CAVA = 3
    PORTAL_VEIN = 4


class Abdomen(NamedTuple):
    #: Bytes, as [intensity, `VoxelClass`, centreline target, radius] by voxel.
    channels: Tensor
    spacing: np.ndarray
    #: For each of the three vessels, its median intensity and some of its voxels' indices.
    intensities: np.ndarray
    vessel_voxels: np.ndarray


def _find_background(
    image: np.ndarray, labels: np.ndarray, spacing: np.ndarray, blood: list[float]
) -> np.ndarray:
    """Voxels that cannot be an unlabelled vessel: dim or thick tissue, solid organs, and bone."""
    smooth = ndimage.gaussian_filter(image, 1.0 / spacing)
    vessel_distance = ndimage.distance_transform_edt(~np.isin(labels, VESSEL_LABELS), spacing)
    is_thin = smooth - ndimage.grey_opening(smooth, np.rint(12 / spacing).astype(int) | 1) > 25
    is_bright = smooth > (MUSCLE + 15 + min(blood)) / 2
    is_thick = ndimage.binary_opening(is_bright, np.ones(np.rint(16 / spacing).astype(int)))
    background = ~ndimage.binary_dilation(is_thin | is_bright) | (
        is_thick & ~is_thin & (vessel_distance > 30)
    )
    background |= ndimage.binary_erosion(np.isin(labels, SOLID_LABELS))
    is_liver = labels == LIVER_LABEL
    background[is_liver] = ~ndimage.binary_dilation(smooth > np.median(smooth[is_liver]) + 12)[is_liver]
    if max(blood) < MAX_INTENSITY - 45:  # otherwise arteries saturate the window as bone does
        components = ndimage.label((image > MAX_INTENSITY - 5) & (vessel_distance > 3))[0]
        volumes = np.bincount(components.ravel()) * spacing.prod()
        bone = (components > 0) & (volumes[components] > 2000)
        bone = ndimage.binary_dilation(bone, np.ones((1, 3, 3)), iterations=2)
        background |= np.array([ndimage.binary_fill_holes(plane) for plane in bone]) & (vessel_distance > 3)
    return background


def prepare_abdomen(image: np.ndarray, labels: np.ndarray, spacing: np.ndarray, path: Path) -> None:
    """Derive the targets of one scan, whose ``spacing`` is in array order, and save them at ``path``."""
    from skimage.morphology import skeletonize

    (box,) = ndimage.find_objects(ndimage.binary_opening(image > 0, iterations=2).astype(np.uint8))
    image, labels = image[box].astype(np.float32), labels[box]
    blood = [float(np.median(image[labels == label])) for label in VESSEL_LABELS]
    classes = np.where(
        _find_background(image, labels, spacing, blood), VoxelClass.BACKGROUND, VoxelClass.UNKNOWN
    )
    centerline, radius, vessel_voxels = np.zeros(image.shape), np.zeros(image.shape), []
    for voxel_class, label in enumerate(VESSEL_LABELS, VoxelClass.AORTA):
        mask, zoom = labels == label, spacing / spacing.min()
        voxels = np.argwhere(mask)
        isotropic = ndimage.zoom(ndimage.gaussian_filter(mask.astype(np.float32), 0.8), zoom, order=1) > 0.45
        skeleton = np.argwhere(skeletonize(isotropic))
        radii = ndimage.distance_transform_edt(isotropic)[tuple(skeleton.T)] * spacing.min()
        centers = skeleton * (np.array(mask.shape) - 1) / (np.array(isotropic.shape) - 1) * spacing
        distance, nearest = KDTree(centers).query(voxels * spacing)
        classes[mask], radius[mask] = voxel_class, radii[nearest] / RADIUS_UNIT
        centerline[mask] = 255 * np.exp(
            -0.5 * (distance / (RELATIVE_CENTER_SIGMA * radii[nearest] + 0.5)) ** 2
        )
        vessel_voxels.append(voxels[np.linspace(0, len(voxels) - 1, 500).astype(int)])
    intensity = 255 * (image - MIN_INTENSITY) / (MAX_INTENSITY - MIN_INTENSITY)
    channels = np.rint([intensity, classes, centerline, radius]).clip(0, 255).astype(np.uint8)
    np.savez_compressed(
        path, channels=channels, spacing=spacing, intensities=blood, vessel_voxels=vessel_voxels
    )


def load_abdomen(path: Path, device: torch.device) -> Abdomen:
    with np.load(path) as stored:
        channels = torch.from_numpy(stored["channels"]).to(device)
        return Abdomen(channels, stored["spacing"], stored["intensities"], stored["vessel_voxels"])


def _sample_crop(rng: np.random.Generator, abdomen: Abdomen, size: int) -> tuple[Tensor, float, np.ndarray]:
    """A rotated and warped cube around a vessel: its channels, its voxel size, and vessel positions in it.

    The channels are intensity, centreline target, radius, then the fraction of each `VoxelClass` from 1.
    """
    device, shape = abdomen.channels.device, np.array(abdomen.channels.shape[1:])
    voxel_size, voxels = sample_log_uniform(rng, 0.75, 1.9), abdomen.vessel_voxels.reshape(-1, 3)
    center = rng.choice(voxels) + rng.normal(0, 15, 3) / abdomen.spacing
    rotation = Rotation.from_rotvec(rng.normal(0, 0.2, 3)).as_matrix() @ rng.permutation(np.eye(3))
    matrix = (
        voxel_size * rotation * rng.choice([-1, 1], 3) * rng.uniform(0.9, 1.1, 3) / abdomen.spacing[:, None]
    )
    affine = np.column_stack(
        [matrix[::-1, ::-1] * size / shape[::-1, None], ((2 * center + 1) / shape - 1)[::-1]]
    )
    grid = functional.affine_grid(
        to_device(affine[None].astype(np.float32), device), [1, 1, size, size, size], False
    )
    for axis in range(3):
        grid[0, ..., axis] += rng.uniform(0, 5) / shape[2 - axis] * sample_noise(rng, grid[0, ..., 0], 12, 20)
    intensity, classes, centerline, radius = abdomen.channels
    channels = torch.stack(
        [intensity, centerline, radius, *(classes == value for value in list(VoxelClass)[1:])]
    )
    crop = functional.grid_sample(channels[None].float(), grid, padding_mode="border", align_corners=False)[0]
    crop[3] += grid[0].abs().amax(-1) > 1
    return crop, voxel_size, np.linalg.solve(matrix, (voxels - center).T).T + (size - 1) / 2


def render_abdomen(rng: np.random.Generator, abdomen: Abdomen, vessel_index: int, overlay: Anatomy) -> Scene:
    """A crop of ``abdomen`` whose reference is vessel ``vessel_index``, often with ``overlay`` painted in."""
    size = len(overlay.signed_distance)
    crop, voxel_size, positions = _sample_crop(rng, abdomen, size)
    image = MIN_INTENSITY + crop[0] * (MAX_INTENSITY - MIN_INTENSITY) / 255
    unknown, vessels = crop[3].clamp(max=1), crop[4:]
    lumen = vessels.sum(0)
    is_near = blur_image(lumen, 2.0) > 0.02
    background = blur_image(image, 1.0)
    painted, targets, weights = paint_anatomy(rng, overlay, background, 8.0)
    tile_centers = positions[(np.abs(positions - size / 2) < size / 2).all(axis=1)]
    if rng.random() < 0.5:
        image = image + blur_image((painted - background) * ~is_near, rng.uniform(0.6, 1.4, 3))
        overlaid = blur_image(targets[LUMEN], 1.0) > 0.05
        weights[:2] *= torch.where(overlaid, 1, 1 - unknown)
        tile_centers = np.vstack([tile_centers[::12], sample_tile_centers(rng, overlay)])
    else:
        targets, weights = torch.zeros_like(targets), torch.stack([1 - unknown, 1 - unknown, 0 * unknown])
    centerline = crop[1] / 255
    real_targets = torch.zeros_like(targets)
    real_targets[LUMEN], real_targets[CENTERLINE], real_targets[REFERENCE] = (
        lumen,
        centerline,
        vessels[vessel_index],
    )
    real_targets[LOG_RADIUS] = (crop[2] * RADIUS_UNIT / voxel_size).clamp(min=0.5).log()
    # The centrelines of unlabelled side branches cross the labelled lumen, so only its core is supervised.
    core = centerline > 0.15
    real_weights = torch.stack([2 * (1 - unknown), core + (1 - unknown) * (lumen < 0.05), centerline * core])
    targets, weights = (
        torch.where(is_near, real_targets, targets),
        torch.where(is_near, real_weights, weights),
    )

    # Other contrast phases: each vessel's intensity changes on its own.
    shifts = rng.normal(0, 14, 3) * (rng.random() < 0.6)
    for vessel, shift in zip(vessels, shifts, strict=True):
        image += shift * blur_image(vessel, 1.0)
    image += rng.uniform(0, 14) * blur_image(sample_noise(rng, image, 0, 0), 0.6) * 3 * (rng.random() < 0.5)
    level, contrast = sample_normalization(
        rng, overlay.blood + shifts[vessel_index], rng.choice([FAT, 0, MUSCLE, overlay.blood - 40]), 30
    )
    return Scene(
        (image - level) / contrast, targets, weights, np.vstack([tile_centers, np.full(3, size / 2)])
    )
