"""Random 3D anatomy: vessel trees among bones, bowel, airways and chambers, with their intensities.

Every structure is a tube with a core and a wall. Intensities are on the scale of Hounsfield units.
"""

from dataclasses import dataclass
from enum import Enum, auto

import numpy as np

from training.fields import sample_log_uniform
from training.vessels import growth
from training.vessels.growth import ARC_LENGTH, BRANCH, GAP, PARENT, RADIUS, TANGENT, GrowthParameters
from training.vessels.rasterization import BAND_WIDTH, rasterize_capsules, rasterize_contacts

MAX_POINT_COUNT = 24_000
FAT, MUSCLE, LUNG, AIR = -95.0, 50.0, -850.0, -1000.0


class Protocol(Enum):
    ARTERIAL_CT = auto()
    VENOUS_CT = auto()
    LUNG_CT = auto()
    #: MR and rotational angiography: a dark background, and blood whose intensity varies along the tree.
    ANGIOGRAPHY = auto()
    UNIFORM_BACKGROUND = auto()


@dataclass(frozen=True)
class Anatomy:
    protocol: Protocol
    #: The lumen intensity of the reference tree, which is the one that a user would click.
    blood: float
    points: np.ndarray
    #: One value for each point. See `_make_attributes` for the names.
    attributes: dict[str, np.ndarray]
    nearest_index: np.ndarray
    signed_distance: np.ndarray
    centerline: np.ndarray
    contact: np.ndarray


def _make_attributes(points: np.ndarray, **values: float | np.ndarray) -> dict[str, np.ndarray]:
    defaults = {
        "core_intensity": 0.0,
        "wall_intensity": MUSCLE,
        "wall_thickness": 0.0,
        "texture": 0.0,  # standard deviation of the core's intensity
        "roughness": 0.1,  # standard deviation of the surface, in radii
        "trabeculation": 0.0,  # depth to which the wall protrudes into the core, in voxels
        "calcification": 0.0,
        "stent": 0.0,
        "is_vessel": 0.0,
        "has_centerline": 0.0,
        "is_reference": 0.0,
    }
    return {name: np.full(len(points), value, np.float32) for name, value in (defaults | values).items()}


def sample_vessel_parameters(rng: np.random.Generator, root_radius: float) -> GrowthParameters:
    is_trunk = root_radius > 5 and rng.random() < 0.55  # an aorta or a vena cava: long, with thin branches
    return GrowthParameters(
        root_radius=root_radius,
        min_radius=min(rng.uniform(0.45, 1.0), 0.6 * root_radius),
        taper=sample_log_uniform(rng, 0.003, 0.015) if is_trunk else sample_log_uniform(rng, 0.005, 0.04),
        branch_interval=sample_log_uniform(rng, 1.5, 10) if is_trunk else sample_log_uniform(rng, 3.5, 18),
        min_branch_ratio=0.07 if is_trunk else rng.uniform(0.2, 0.5),
        max_branch_ratio=rng.uniform(0.3, 0.75) if is_trunk else 0.85,
        tortuosity=sample_log_uniform(rng, 0.04, 0.22) if is_trunk else sample_log_uniform(rng, 0.05, 0.42),
        attraction=rng.choice([0.0, 0.2, 0.6]),
        min_gap=rng.uniform(-0.5, 0.8),
        max_length=500.0,
        max_point_count=int(sample_log_uniform(rng, 400, 3500)),
    )


def compute_bump(
    rng: np.random.Generator, points: np.ndarray, min_length: float, max_length: float
) -> np.ndarray:
    """For each point, a raised cosine around a random point of one branch, and zero elsewhere."""
    center = points[rng.choice(len(points), p=points[:, RADIUS] / points[:, RADIUS].sum())]
    half_length = rng.uniform(min_length, max_length) * (center[RADIUS] + 1) / 2
    offsets = ((points[:, ARC_LENGTH] - center[ARC_LENGTH]) / half_length).clip(-1, 1)
    return np.cos(np.pi / 2 * offsets) ** 2 * (points[:, BRANCH] == center[BRANCH])


class _AnatomyBuilder:
    def __init__(self, rng: np.random.Generator, size: int, protocol: Protocol) -> None:
        self.rng, self.size, self.protocol = rng, np.full(3, float(size)), protocol
        self.table, self.count = np.zeros((MAX_POINT_COUNT, growth.COLUMN_COUNT)), 0
        self.attributes: list[dict[str, np.ndarray]] = []
        self.flattening: list[np.ndarray] = []

    def grow_tree(
        self, parameters: GrowthParameters, starts_inside: bool, max_flattening: float
    ) -> np.ndarray:
        """Add a tree, and return its rows of the table."""
        first, tree_index = self.count, len(self.attributes)
        self.count = growth.grow_tree(
            self.rng.integers(2**32), self.table, first, tree_index, parameters, self.size, starts_inside
        )
        direction = self.rng.standard_normal(3)
        direction *= self.rng.uniform(0, max_flattening) / np.linalg.norm(direction)
        points = self.table[first : self.count]
        self.flattening.append(direction * (points[:, RADIUS, None] / 4).clip(0, 1))
        return points

    def add_tube(
        self, radius: float, length: float, tortuosity: float, flattening: float, **values: float
    ) -> None:
        """Add an unbranched structure that is not a vessel."""
        parameters = GrowthParameters(radius, 0.0, 0.005, 1e9, 0.5, 0.5, tortuosity, 0.3, 0.0, length, 600)
        points = self.grow_tree(parameters, length < 150, flattening)
        self.attributes.append(_make_attributes(points, **values))

    def add_chamber(self, blood: float) -> None:
        rng = self.rng
        radius = rng.uniform(14, 42)
        self.add_tube(
            radius,
            rng.uniform(0.2, 1.0) * radius,
            0.5,
            1.0,
            core_intensity=blood * rng.choice([1.0, rng.uniform(0.35, 1.15)]),
            wall_intensity=rng.uniform(50, 130),
            wall_thickness=rng.choice([rng.uniform(0, 2), rng.uniform(0.1, 0.35) * radius]),
            roughness=rng.uniform(0.08, 0.2),
            trabeculation=rng.choice([0, rng.uniform(2, 7)]),
            texture=rng.uniform(0, 0.06) * blood,
        )

    def add_bone(self) -> None:
        rng = self.rng
        radius = sample_log_uniform(rng, 3.5, 22)
        self.add_tube(
            radius,
            400.0 if radius < 11 else rng.uniform(0.3, 3) * radius,
            0.1,
            1.6,
            core_intensity=rng.uniform(60, 380),
            wall_intensity=rng.uniform(500, 1400),
            wall_thickness=rng.uniform(0.7, 2.8),
            roughness=rng.uniform(0.1, 0.25),
            texture=rng.uniform(25, 90),
        )

    def add_bowel(self) -> None:
        rng = self.rng
        self.add_tube(
            rng.uniform(5, 15),
            300.0,
            0.5,
            1.0,
            core_intensity=rng.choice([AIR, 15.0, 15.0, rng.uniform(100, 400)]),
            wall_intensity=rng.uniform(50, 130),
            wall_thickness=rng.uniform(1.5, 3.5),
            roughness=rng.uniform(0.2, 0.35),
            trabeculation=rng.uniform(1.5, 5),
            texture=rng.uniform(20, 70),
        )

    def add_duct_tree(self, core_intensity: float, wall_thickness: float) -> None:
        """Add airways or bile ducts, which are darker than the tissue around them."""
        parameters = sample_vessel_parameters(self.rng, self.rng.uniform(2, 7))
        points = self.grow_tree(parameters._replace(attraction=0.8, min_radius=1.2), False, 0.3)
        self.attributes.append(
            _make_attributes(points, core_intensity=core_intensity, wall_thickness=wall_thickness)
        )

    def add_vessel_tree(self, root_radius: float, intensity: float, is_reference: bool) -> None:
        rng, is_ct = self.rng, self.protocol != Protocol.ANGIOGRAPHY
        parameters = sample_vessel_parameters(rng, root_radius)
        if self.protocol == Protocol.LUNG_CT:
            parameters = parameters._replace(
                branch_interval=rng.uniform(2, 5), tortuosity=rng.uniform(0.03, 0.12), max_point_count=4000
            )
        points = self.grow_tree(parameters, rng.random() < 0.15, rng.choice([0.3, 0.6, 1.4]))
        if not len(points):
            self.attributes.append(_make_attributes(points))
            return
        lesion_count = 1 + len(points) // 250
        if rng.random() < 0.35:  # fusiform aneurysms
            for _ in range(rng.integers(1, 3)):
                points[:, RADIUS] *= 1 + rng.uniform(0.2, 1.0) ** 2 * 1.6 * compute_bump(rng, points, 4, 9)
        wall = rng.choice([0.0, rng.uniform(0, 0.8)]) * is_ct * (points[:, RADIUS] / 3).clip(0, 1.5)
        stenosis, calcification, stent = np.zeros((3, len(points)))
        if self.protocol not in (Protocol.VENOUS_CT, Protocol.LUNG_CT) and rng.random() < 0.6:
            for _ in range(rng.integers(lesion_count + 1)):
                severity = rng.uniform(0.25, 0.85) if rng.random() < 0.8 else rng.uniform(1, 4)
                stenosis = np.maximum(stenosis, severity * compute_bump(rng, points, 2.5, 7))
            stenosis = np.minimum(stenosis, np.where(points[:, RADIUS] > 6, 0.4, 1))
        if is_ct and self.protocol != Protocol.LUNG_CT and rng.random() < 0.5:
            for _ in range(rng.integers(1, 2 * lesion_count + 1)):
                calcification = np.maximum(calcification, compute_bump(rng, points, 2, 14))
            stent = (compute_bump(rng, points, 6, 14) > 0.1) * (rng.random() < 0.4)
        thinness = 1 - (points[:, RADIUS] / min(root_radius, 5)).clip(0, 1)
        phase = points[:, ARC_LENGTH] / rng.uniform(15, 60) + rng.uniform(0, 7)
        drift = rng.uniform(0, 0.07 if is_ct else 0.25) * np.sin(phase)
        if self.protocol == Protocol.VENOUS_CT and rng.random() < 0.4:  # a vena cava holds unenhanced blood
            drift -= rng.uniform(0, 0.4) * ((points[:, RADIUS] - 5.5) / 2).clip(0, 1)
        max_distal_loss = {Protocol.ANGIOGRAPHY: 0.6, Protocol.VENOUS_CT: 0.08}.get(self.protocol, 0.25)
        self.attributes.append(
            _make_attributes(
                points,
                core_intensity=intensity * (1 + drift - rng.uniform(0, max_distal_loss) * thinness),
                wall_intensity=rng.uniform(20, 90) if is_ct else 0.0,
                wall_thickness=wall + stenosis * points[:, RADIUS],
                texture=intensity * sample_log_uniform(rng, 0.005, 0.1),
                roughness=rng.uniform(0.02, 0.13),
                calcification=calcification,
                stent=stent,
                is_vessel=1,
                has_centerline=1,
                is_reference=is_reference,
            )
        )
        points[:, RADIUS] += wall
        if self.protocol == Protocol.ANGIOGRAPHY and rng.random() < 0.6:
            self._add_saccular_aneurysm(points, intensity, is_reference)

    def _add_saccular_aneurysm(self, points: np.ndarray, intensity: float, is_reference: bool) -> None:
        rng, weights = self.rng, points[:, RADIUS] ** 2
        neck = points[rng.choice(len(points), p=weights / weights.sum())]
        sac, normal = neck[None].copy(), np.cross(neck[TANGENT : TANGENT + 3], rng.standard_normal(3))
        sac[0, RADIUS], sac[0, PARENT], sac[0, GAP] = (
            min(rng.uniform(0.7, 3.2) * neck[RADIUS], 24),
            -1,
            np.inf,
        )
        sac[0, :3] += normal / np.linalg.norm(normal) * (0.85 * sac[0, RADIUS] + 0.3 * neck[RADIUS])
        self.table[self.count] = sac[0]
        self.count += 1
        self.flattening.append(rng.normal(0, 0.3, (1, 3)))
        self.attributes.append(
            _make_attributes(
                sac,
                core_intensity=intensity,
                texture=0.06 * intensity,
                is_vessel=1,
                is_reference=is_reference,
            )
        )

    def rasterize_anatomy(self, blood: float) -> Anatomy:
        points, shape = self.table[: self.count], tuple(self.size.astype(int))
        attributes = {
            name: np.concatenate([tree[name] for tree in self.attributes]) for name in self.attributes[0]
        }
        nearest_index, signed_distance = np.zeros(shape, np.int32), np.full(shape, BAND_WIDTH, np.float32)
        centerline, contact = np.zeros((2, *shape), np.float32)
        has_centerline = attributes["has_centerline"] > 0
        rasterize_capsules(
            points, np.vstack(self.flattening), has_centerline, nearest_index, signed_distance, centerline
        )
        rasterize_contacts(points[has_centerline], contact)
        return Anatomy(
            self.protocol, blood, points, attributes, nearest_index, signed_distance, centerline, contact
        )


def sample_anatomy(rng: np.random.Generator, size: int) -> Anatomy:
    """Vessel trees and the structures that a random protocol shows beside them, in a cube of ``size``."""
    protocol = list(Protocol)[rng.choice(len(Protocol), p=[0.32, 0.36, 0.1, 0.17, 0.05])]
    blood = {
        Protocol.VENOUS_CT: rng.uniform(110, 260),
        Protocol.LUNG_CT: rng.choice([rng.uniform(40, 150), rng.uniform(200, 600)]),
    }.get(protocol, rng.uniform(230, 650))
    builder = _AnatomyBuilder(rng, size, protocol)
    if protocol in (Protocol.ARTERIAL_CT, Protocol.LUNG_CT):
        for _ in range(rng.integers(4 if protocol == Protocol.ARTERIAL_CT else 2)):
            builder.add_chamber(blood)
    if protocol != Protocol.ANGIOGRAPHY:
        for _ in range(rng.choice([0, 0, 1, 2, 4])):
            builder.add_bone()
    if protocol in (Protocol.ARTERIAL_CT, Protocol.VENOUS_CT):
        for _ in range(rng.choice([0, 0, 0, 1, 3])):
            builder.add_bowel()

    root_radii = [
        sample_log_uniform(rng, 1.3, 7) if rng.random() < 0.75 else sample_log_uniform(rng, 6, 22)
        for _ in range(rng.integers(1, 4) if protocol == Protocol.UNIFORM_BACKGROUND else rng.integers(3, 8))
    ]
    if protocol == Protocol.VENOUS_CT:
        other_intensity = blood + rng.normal(-5, 22)
    else:
        other_intensity = blood * (rng.uniform(0.9, 1.1) if rng.random() < 0.3 else rng.uniform(0.25, 0.8))
        other_intensity *= 1.0 if rng.random() < 0.9 else blood / other_intensity * rng.uniform(1.2, 1.8)
    reference_index = rng.integers(len(root_radii))
    for index, root_radius in enumerate(sorted(root_radii, reverse=True)):
        is_reference = index == reference_index or rng.random() < 0.4
        builder.add_vessel_tree(root_radius, blood if is_reference else other_intensity, is_reference)

    if protocol == Protocol.LUNG_CT:
        builder.add_duct_tree(AIR, rng.uniform(0.5, 1.3))
    elif protocol == Protocol.VENOUS_CT and rng.random() < 0.3:
        builder.add_duct_tree(rng.uniform(-60, 40), 0.0)
    return builder.rasterize_anatomy(blood) if builder.count else sample_anatomy(rng, size)


def sample_overlay_anatomy(rng: np.random.Generator, size: int, blood: float, tree_count: int) -> Anatomy:
    """Only thin vessel trees, of intensity ``blood``, to be painted into a real scan."""
    builder = _AnatomyBuilder(rng, size, Protocol.VENOUS_CT)
    while len(builder.attributes) < tree_count or not builder.count:
        builder.add_vessel_tree(sample_log_uniform(rng, 1.3, 5), blood, is_reference=True)
    return builder.rasterize_anatomy(blood)
