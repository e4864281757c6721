"""Random 2D images of vessels: X-ray angiograms, fundus photographs and plain tubes. Vessels are bright."""

from dataclasses import dataclass

import numpy as np
import torch
from scipy import ndimage
from torch import Tensor

from training.fields import blur_image, compute_coverage, get_coordinates, sample_log_uniform, sample_noise
from training.vessels import growth
from training.vessels.anatomy import MAX_POINT_COUNT, compute_bump, sample_vessel_parameters
from training.vessels.growth import ARC_LENGTH, RADIUS, TANGENT, GrowthParameters
from training.vessels.rasterization import BAND_WIDTH, project_discs, rasterize_capsules
from training.vessels.scene import Scene, compute_radius_weight, gather_attributes, to_device
from training.vessels.volumes import truncate_field_of_view

#: An open lumen is labelled at least this wide, in pixels.
MIN_LABEL_RADIUS = 1.1
#: The label's edge, in radii: where the blurred projection of a round tube falls to half its maximum.
HALF_MAXIMUM_RADIUS = 0.8


@dataclass(frozen=True)
class Projection:
    #: The vessels' points, with the first coordinate set to zero.
    points: np.ndarray
    attributes: dict[str, np.ndarray]
    nearest_index: np.ndarray
    signed_distance: np.ndarray
    centerline: np.ndarray
    #: The attenuation of the vessels, and of bones and devices; a typical vessel's is 1.
    vessels: np.ndarray
    clutter: np.ndarray


def _grow_trees(rng: np.random.Generator, size: int, trees: list[GrowthParameters]) -> np.ndarray:
    table, count = np.zeros((MAX_POINT_COUNT, growth.COLUMN_COUNT)), 0
    extent = np.array([rng.uniform(0.15, 0.6) * size, size, size])
    for index, parameters in enumerate(trees):
        count = growth.grow_tree(
            rng.integers(2**32), table, count, index, parameters, extent, rng.random() < 0.4
        )
    return table[:count]


def _project_points(points: np.ndarray, radii: np.ndarray, densities: np.ndarray, size: int) -> np.ndarray:
    image = np.zeros((size, size), np.float32)
    project_discs(
        points[:, 1:3].copy(), radii.copy(), densities * np.maximum(0.3 * points[:, RADIUS], 1), image
    )
    return image


def _sample_clutter(rng: np.random.Generator, size: int) -> np.ndarray:
    """Ribs, and catheters: straight-walled tubes of constant width."""
    clutter = np.zeros((size, size), np.float32)
    kinds = [(rng.uniform(10, 26), 0.05, 0.6) for _ in range(rng.integers(4))]
    kinds += [(rng.uniform(1.5, 4.5), 0.012, 1.0) for _ in range(rng.choice([0, 0, 1, 2]))]
    for radius, tortuosity, max_contrast in kinds:
        parameters = GrowthParameters(radius, 0.0, 0.0, 1e9, 0.5, 0.5, tortuosity, 0.0, 0.0, 600.0, 600)
        points = _grow_trees(rng, size, [parameters])
        densities = np.full(len(points), sample_log_uniform(rng, 0.15, max_contrast) / radius)
        core = _project_points(points, points[:, RADIUS] * rng.uniform(0.6, 0.85), densities, size)
        tube = _project_points(points, points[:, RADIUS], densities, size) - rng.uniform(0.6, 1) * core
        clutter += ndimage.gaussian_filter(tube, 0.15 * radius)
    return clutter


def sample_projection(rng: np.random.Generator, size: int) -> Projection:
    radius = sample_log_uniform(rng, 2.5, 11)
    trees = [
        sample_vessel_parameters(rng, radius * rng.uniform(0.6, 1.1))._replace(
            taper=sample_log_uniform(rng, 0.003, 0.02),
            branch_interval=sample_log_uniform(rng, 4, 25),
            min_branch_ratio=0.25,
            max_branch_ratio=0.85,
            min_radius=rng.uniform(0.5, 1.1),
        )
        for _ in range(rng.integers(2, 6))
    ]
    points = _grow_trees(rng, size, trees)
    if len(points) < 50:
        return sample_projection(rng, size)
    radii, density = points[:, RADIUS].copy(), np.ones(len(points))
    for _ in range(rng.integers(4)):
        radii *= 1 - rng.uniform(-0.4, 0.8) * compute_bump(rng, points, 2.5, 7)
    if rng.random() < 0.3:  # a stretch without contrast agent
        density *= compute_bump(rng, points, 1.5, 7) < 0.1
    phase = points[:, ARC_LENGTH] / rng.uniform(8, 50) + rng.uniform(0, 7)
    density *= (1 + rng.uniform(0, 0.3) * np.sin(phase)) * (radii / radius) ** rng.uniform(-0.8, 0.1)
    density *= np.exp(
        -rng.uniform(0, 1.6) * (points[:, ARC_LENGTH] / size).clip(0, 1)
    )  # the agent washes out
    vessels = _project_points(points, radii, density / (1.5 * radius), size)
    if rng.random() < 0.15:  # the central light reflex of retinal vessels
        vessels -= _project_points(
            points, 0.35 * radii, density * (radii > 2.5) * rng.uniform(0.3, 1) / radius / 1.5, size
        )

    points[:, 0], points[:, RADIUS] = 0, np.maximum(HALF_MAXIMUM_RADIUS * radii, MIN_LABEL_RADIUS)
    shape = (1, size, size)
    nearest_index, signed_distance = np.zeros(shape, np.int32), np.full(shape, BAND_WIDTH, np.float32)
    centerline, has_centerline = np.zeros(shape, np.float32), np.ones(len(points), bool)
    rasterize_capsules(
        points, np.zeros((len(points), 3)), has_centerline, nearest_index, signed_distance, centerline
    )
    upstream = -points[:, TANGENT + 1 : TANGENT + 3]
    attributes = {
        "radius": points[:, RADIUS],
        "is_filled": density > 0,
        "upstream_0": upstream[:, 0],
        "upstream_1": upstream[:, 1],
    }
    clutter = _sample_clutter(rng, size)
    return Projection(
        points, attributes, nearest_index[0], signed_distance[0], centerline[0], vessels, clutter
    )


def _render_background(rng: np.random.Generator, clutter: Tensor) -> Tensor:
    image = sample_log_uniform(rng, 0.08, 0.7) * sample_noise(rng, clutter, 20, 20)
    for _ in range(rng.integers(5)):  # the outlines of the diaphragm, the heart and the vertebrae
        field = sample_noise(rng, clutter, 20, 20) + rng.uniform(0, 0.15) * sample_noise(rng, clutter, 4, 12)
        edge = torch.sigmoid((field - rng.normal(0.5, 0.7)) * sample_log_uniform(rng, 4, 50))
        image += rng.normal(0, 0.5) * edge
    for scale, max_amplitude in ((12, 0.22), (7, 0.16), (4, 0.11), (2.5, 0.08), (1.6, 0.06)):
        image += max_amplitude * sample_log_uniform(rng, 0.1, 1) * sample_noise(rng, clutter, scale, scale)
    if rng.random() < 0.3:  # clips, electrodes and lesions
        spots = compute_coverage(4 * (rng.uniform(2.4, 3.2) - sample_noise(rng, clutter, 2.5, 7)))
        image += rng.normal(0.3, 0.8) * spots
    return (image + clutter) * sample_log_uniform(rng, 0.3, 1.1)


def render_projection(rng: np.random.Generator, projection: Projection, device: torch.device) -> Scene:
    maps = gather_attributes(projection.attributes, to_device(projection.nearest_index, device))
    distance, centerline, vessels, clutter = to_device(
        np.array([projection.signed_distance, projection.centerline, projection.vessels, projection.clutter]),
        device,
    )
    lumen, size = compute_coverage(distance), len(distance)
    if rng.random() < 0.1:  # plain tubes with a flat profile, in white noise
        image = blur_image(lumen * maps["is_filled"], rng.uniform(0, 1))
        image = image + sample_log_uniform(rng, 0.01, 0.6) * sample_noise(rng, image, 0, 0)
    else:
        saturation = sample_log_uniform(rng, 0.7, 6)
        vessels = (
            saturation
            * (1 - (-vessels / saturation).exp())
            * (0.2 * sample_noise(rng, vessels, 20, 20)).exp()
        )
        image = blur_image(vessels + _render_background(rng, clutter), sample_log_uniform(rng, 0.5, 1.7))
        noise = blur_image(sample_noise(rng, image, 0, 0), rng.uniform(0, 1.1))
        image = image + noise * (sample_log_uniform(rng, 0.015, 0.2) / noise.std())
        if rng.random() < 0.3:  # edge enhancement
            image = image + rng.uniform(0.3, 1.2) * (image - blur_image(image, rng.uniform(2, 6)))
    inside = torch.ones_like(image)
    if rng.random() < 0.4:  # a round or a square collimator
        offsets = [(axis - size * rng.uniform(0.35, 0.65)).abs() for axis in get_coordinates(image)]
        border = offsets[0].hypot(offsets[1]) if rng.random() < 0.6 else offsets[0].maximum(offsets[1])
        inside = compute_coverage((border - size * rng.uniform(0.42, 0.6)) / rng.uniform(1, 5))
        image = image * inside + (1 - inside) * rng.uniform(1.5, 8)
    image = (image - rng.normal(0.8, 0.45)) / sample_log_uniform(rng, 0.35, 1.6)

    weight = torch.where(distance < BAND_WIDTH, compute_radius_weight(maps["radius"] / 1.5).sqrt(), 1)
    targets = [lumen * inside, centerline * inside, 0 * lumen, maps["radius"].log(), torch.ones_like(lumen)]
    targets += [maps["upstream_0"], maps["upstream_1"]]
    weights = torch.stack([weight, weight, weight * centerline * inside])
    scene = Scene(image, torch.stack(targets), weights, projection.points[::20, 1:3])
    return truncate_field_of_view(rng, scene, 3.0) if rng.random() < 0.2 else scene
