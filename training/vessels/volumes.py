"""Render random anatomy as a CT or MR volume, with the detector's targets."""

import numpy as np
import torch
from torch import Tensor

from training.fields import (
    blur_image,
    compute_coverage,
    get_coordinates,
    sample_log_uniform,
    sample_noise,
    thicken_slices,
)
from training.vessels.anatomy import AIR, FAT, LUNG, MUSCLE, Anatomy, Protocol
from training.vessels.growth import RADIUS, TANGENT
from training.vessels.rasterization import BAND_WIDTH
from training.vessels.scene import (
    Scene,
    compute_radius_weight,
    gather_attributes,
    sample_normalization,
    to_device,
)

#: An open lumen is labelled at least this wide, in voxels, so that its label stays connected.
MIN_LABEL_RADIUS = 0.8


def sample_tissue_intensities(rng: np.random.Generator, protocol: Protocol, blood: float) -> list[float]:
    """The main tissue around the vessels, then those of smaller regions."""
    fat, muscle = FAT + rng.normal(0, 15), MUSCLE + rng.normal(10, 20)
    if protocol == Protocol.UNIFORM_BACKGROUND:
        return [rng.uniform(-100, 100)]
    if protocol == Protocol.ANGIOGRAPHY:
        return (blood * rng.uniform(0.03, 0.3) * np.array([1, *rng.uniform(0, 1.5, 3)])).tolist()
    if protocol == Protocol.LUNG_CT:
        return [LUNG + rng.normal(0, 60), fat, muscle][: rng.integers(1, 4)]
    if protocol == Protocol.VENOUS_CT:
        liver = blood - sample_log_uniform(rng, 20, 0.6 * blood)
        others = [fat, muscle, fat, liver + rng.normal(0, 30), LUNG]
        tissues = [liver, *rng.permutation(others)[: rng.integers(4)]]
        return tissues if rng.random() < 0.7 else [fat, *tissues]
    others = [muscle, rng.uniform(70, 150), LUNG, rng.uniform(0.3, 0.8) * blood, fat]
    return [fat if rng.random() < 0.7 else muscle, *rng.permutation(others)[: rng.integers(1, 5)]]


def render_tissues(rng: np.random.Generator, like: Tensor, tissues: list[float], anatomy: Anatomy) -> Tensor:
    """Regions of ``tissues``, with texture, nodules and thin sheets such as fasciae and skull."""
    image = torch.full_like(like, tissues[0])
    if anatomy.protocol == Protocol.UNIFORM_BACKGROUND:
        return image
    contrast = max(anatomy.blood - tissues[0], 30)
    for intensity in tissues[1:]:
        field = sample_noise(rng, like, 12, 20) + rng.uniform(0, 0.25) * sample_noise(rng, like, 2.5, 7)
        image = image.lerp(
            torch.full_like(like, intensity), compute_coverage(12 * (rng.uniform(0.3, 1.3) - field))
        )
    if rng.random() < 0.6:
        nodules = compute_coverage(4 * (rng.uniform(2.2, 3.2) - sample_noise(rng, like, 2.5, 7)))
        image = image.lerp(torch.full_like(like, tissues[0] + rng.uniform(-0.8, 0.9) * contrast), nodules)
    for _ in range(rng.choice([0, 1, 1, 2])):
        field = sample_noise(rng, like, 12, 20) + rng.uniform(0, 0.2) * sample_noise(rng, like, 4, 7)
        thickness = rng.uniform(0, 1.2) + rng.uniform(0, 0.8) * sample_noise(rng, like, 4, 12)
        sheet = compute_coverage(18 * (field - rng.normal()).abs() - thickness)
        image = image.lerp(
            torch.full_like(like, tissues[0] + sample_log_uniform(rng, 0.15, 1.6) * contrast), sheet
        )
    for scales in ((1, 2.5), (4, 20)):
        image += min(contrast, 500) * sample_log_uniform(rng, 0.005, 0.08) * sample_noise(rng, like, *scales)
    return image


def paint_anatomy(
    rng: np.random.Generator, anatomy: Anatomy, background: Tensor, min_contrast: float
) -> tuple[Tensor, Tensor, Tensor]:
    """The sharp image of ``anatomy`` over ``background``, its targets, and their loss weights.

    A thin vessel that is not ``min_contrast`` brighter than ``background`` has no weight.
    """
    device, points = background.device, anatomy.points
    upstream = {f"upstream_{axis}": -points[:, TANGENT + axis] for axis in range(3)}
    maps = gather_attributes(
        anatomy.attributes | upstream | {"radius": points[:, RADIUS]},
        to_device(anatomy.nearest_index, device),
    )
    radius, distance = maps["radius"], to_device(anatomy.signed_distance, device)
    in_band = distance < BAND_WIDTH
    relief = torch.where(radius > 7, sample_noise(rng, distance, 7, 12), sample_noise(rng, distance, 2.5, 4))
    # Structures other than vessels only shrink, so that their relief stays within the band.
    distance = distance + (maps["roughness"] * radius * (relief + 1.2 * (1 - maps["is_vessel"]))).clamp(
        min=-2
    )
    eccentricity = 1 + 0.3 * maps["is_vessel"] * sample_noise(rng, distance, 2.5, 4).clamp(-2, 2)
    core_radius = (radius - maps["wall_thickness"]).clamp(min=0)
    core_distance = distance + maps["wall_thickness"] * torch.where(core_radius > 1.5, eccentricity, 1)
    core_distance += maps["trabeculation"] * (0.5 + sample_noise(rng, distance, 1.6, 2.5)).clamp(min=0)
    core = compute_coverage(core_distance) * (1.6 * core_radius).clamp(max=1)
    core_intensity = maps["core_intensity"] + maps["texture"] * sample_noise(rng, distance, 1.6, 7)
    if anatomy.protocol == Protocol.ANGIOGRAPHY:  # slow flow at the wall gives less signal
        core_intensity *= 1 - rng.uniform(0, 0.35) * (1 + core_distance / radius).clamp(0, 1) ** 2
    wall_intensity = background if anatomy.protocol == Protocol.ANGIOGRAPHY else maps["wall_intensity"]
    wall = (compute_coverage(distance) - core).clamp(min=0) * (3 * maps["wall_thickness"]).clamp(max=1)
    image = background + wall * (wall_intensity - background) + core * (core_intensity - background)

    deposit = maps["calcification"] * (rng.uniform(0, 1) + sample_noise(rng, distance, 1.6, 2.5)).clamp(0, 2)
    calcium = compute_coverage((distance + 0.1).abs() + 0.6 - rng.uniform(1, 2) * deposit) * (deposit > 0)
    struts = sum((axis * rng.uniform(0.7, 1.1)).sin() for axis in get_coordinates(distance)).abs() < 0.5
    calcium = calcium.maximum(0.7 * maps["stent"] * struts * compute_coverage(distance.abs() - 0.3))
    image = image.lerp(torch.full_like(image, anatomy.blood + rng.uniform(250, 1200)), calcium)

    is_vessel = maps["is_vessel"] * in_band
    widening = (MIN_LABEL_RADIUS - core_radius).clamp(min=0)
    lumen = compute_coverage(core_distance - widening) * is_vessel * (core_radius > 0.25) * (1 - calcium)
    centerline = to_device(anatomy.centerline, device)
    targets = [lumen, centerline, to_device(anatomy.contact, device), core_radius.clamp(min=0.5).log()]
    targets += [maps["is_reference"], *(maps[name] for name in upstream)]
    is_invisible = (is_vessel > 0) & (maps["core_intensity"] - background < min_contrast) & (radius < 5)
    weight = torch.where(is_vessel > 0, compute_radius_weight(radius), 1) * ~is_invisible
    vessel_weight = weight * centerline * maps["has_centerline"] * in_band
    return image, torch.stack(targets), torch.stack([weight, weight, vessel_weight])


def sample_tile_centers(rng: np.random.Generator, anatomy: Anatomy) -> np.ndarray:
    weights = (anatomy.attributes["is_vessel"] + 0.3) * anatomy.points[:, RADIUS]
    return anatomy.points[rng.choice(len(weights), 64, p=weights / weights.sum()), :3]


def simulate_acquisition(rng: np.random.Generator, image: Tensor, noise: float, is_thick: bool) -> Tensor:
    """Blur, correlated noise of standard deviation ``noise``, and thick slices along a random axis."""
    axis, sigma = rng.integers(3), sample_log_uniform(rng, 0.45, 1.4 if rng.random() < 0.85 else 2.2)
    image = blur_image(image, sigma * rng.uniform(0.9, 1.15, 3))
    if rng.random() < 0.2:  # a sharp reconstruction kernel overshoots at edges
        image = image + rng.uniform(0.2, 0.9) * (image - blur_image(image, 1.6))
    grain = np.full(3, rng.uniform(0.3, 0.9) * min(sigma, 1.4) * (rng.random() < 0.85))
    grain[rng.integers(3)] *= sample_log_uniform(rng, 0.5, 2.5)
    field = blur_image(sample_noise(rng, image, 0, 0), grain)
    if is_thick:
        thickness = rng.uniform(1.3, 4)
        image, field = (thicken_slices(array, axis, thickness) for array in (image, field))
    return image + field * (noise / field.std()) * (1 + 0.15 * sample_noise(rng, image, 20, 20))


def truncate_field_of_view(rng: np.random.Generator, scene: Scene, air: float) -> Scene:
    """Cut the scene off at a plane, beyond which it is ``air`` or repeats its border."""
    image, targets, weights, tile_centers = scene
    axis, size = int(rng.integers(image.ndim)), image.shape[0]
    border, is_low = int(rng.integers(size // 10, size // 3)), rng.random() < 0.5
    outside = (slice(None),) * axis + (slice(0, border) if is_low else slice(size - border, size),)
    if rng.random() < 0.3:
        image[outside], targets[(slice(None), *outside)], weights[(2, *outside)] = air, 0, 0
    else:
        image[outside] = image.narrow(axis, border if is_low else size - border - 1, 1).clone()
        weights[(slice(None), *outside)] = 0
    return Scene(image, targets, weights, tile_centers)


def render_volume(rng: np.random.Generator, anatomy: Anatomy, device: torch.device) -> Scene:
    protocol, blood = anatomy.protocol, anatomy.blood
    tissues = sample_tissue_intensities(rng, protocol, blood)
    noise = {
        Protocol.VENOUS_CT: rng.uniform(5, 24),
        Protocol.ANGIOGRAPHY: blood * sample_log_uniform(rng, 0.008, 0.08),
        Protocol.UNIFORM_BACKGROUND: blood * sample_log_uniform(rng, 0.002, 0.2),
    }.get(protocol, rng.uniform(8, 50))
    like = torch.empty(anatomy.signed_distance.shape, device=device)
    background = render_tissues(rng, like, tissues, anatomy)
    image, targets, weights = paint_anatomy(rng, anatomy, background, 0.5 * noise)
    if protocol == Protocol.ANGIOGRAPHY or rng.random() < 0.3:
        bias = rng.uniform(0, 0.2 if protocol == Protocol.ANGIOGRAPHY else 0.06)
        image += image.clamp(min=0) * bias * sample_noise(rng, image, 20, 20)
    is_thick = rng.random() < (0.7 if protocol == Protocol.VENOUS_CT else 0.3)
    image = simulate_acquisition(rng, image, noise, is_thick)
    if rng.random() < 0.25:  # saved with a display window
        low = rng.uniform(-250, -100) if protocol != Protocol.LUNG_CT else AIR
        image = image.clamp(low, blood * rng.uniform(0.95, 1.8))
    level, contrast = sample_normalization(rng, blood, rng.choice(tissues), 2 * noise)
    scene = Scene((image - level) / contrast, targets, weights, sample_tile_centers(rng, anatomy))
    return truncate_field_of_view(rng, scene, (AIR - level) / contrast) if rng.random() < 0.25 else scene
