"""Detection of the aortic root and the coronary ostia in contrast-enhanced CT."""

import itertools
from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from limner.core.arrays import Bools, Floats
from limner.core.errors import InputError
from limner.core.grid import Grid
from limner.core.tree import arc_length
from limner.methods.vessels.preprocessing import PreprocessedImage, estimate_local_noise
from limner.methods.vessels.track import compute_signed_distance, reverse_track
from limner.methods.vessels.tracking.parameters import TrackerParameters
from limner.methods.vessels.tracking.seeds import estimate_lumen_statistics, fit_best_direction
from limner.methods.vessels.tracking.tree_builder import TreeBuilder
from limner.methods.vessels.tube_response import BACKGROUND, INTENSITY, RADIUS, TUBE_RESPONSE, fit_tubes
from limner.numerics.distance import distance_to
from limner.numerics.resampling import coarsened, resampled
from limner.numerics.sampling import Lattice, sample
from limner.numerics.vesselness import sato

#: Minimum radius in mm of a blood pool, such as the aorta or a chamber.
_MIN_POOL_RADIUS = 7.0
_MUSCLE_HU, _MIN_ENHANCEMENT_HU = 40.0, 130.0  # HU
_MAX_CANDIDATES = 60
_ADVICE = "give --point at each ostium"


@dataclass(frozen=True, eq=False)
class BloodPools:
    """Large contrast-filled regions, on a coarse grid."""

    grid: Grid
    intensities: Floats
    #: Distance from each enhanced voxel to the nearest unenhanced one, in mm.
    depth: Floats
    #: Distance from each voxel to the nearest pool in mm; negative inside a pool.
    pool_distance: Floats
    blood_intensity: float
    muscle_intensity: float

    @classmethod
    def from_image(cls, image: PreprocessedImage) -> BloodPools:
        fine_grid = image.lattice.grid(image.volume.shape)
        if image.planar or fine_grid.spacing.max() > 1.6:
            raise InputError(f"--auto takes a cardiac CT with slices under 1.6 mm apart: {_ADVICE}")
        grid = coarsened(fine_grid, 1.3)
        intensities = resampled(image.volume, fine_grid, grid)
        # Only blood pools keep their intensity under this erosion: bone is thin or contains marrow.
        eroded = ndimage.minimum_filter(
            intensities, np.rint(11 / grid.spacing[::-1]).astype(int), mode="nearest"
        ).ravel()
        blood_intensity = float(
            np.median(
                intensities.ravel()[
                    eroded >= np.quantile(eroded, max(1 - 2000 / grid.voxel_volume / len(eroded), 0))
                ]
            )
        )
        muscle_intensity = _MUSCLE_HU + (
            1024 if blood_intensity > 1100 and np.quantile(intensities[::4, ::4, ::4], 0.01) > -200 else 0
        )
        if not _MIN_ENHANCEMENT_HU < blood_intensity - muscle_intensity < 1200:
            raise InputError(
                f"found no heart filled with contrast, on a scale of Hounsfield units: {_ADVICE}"
            )
        depth = distance_to(intensities < (blood_intensity + muscle_intensity) / 2, grid.spacing)
        return cls(
            grid,
            intensities,
            depth,
            distance_to(depth > _MIN_POOL_RADIUS, grid.spacing).clip(0, 1e3) - _MIN_POOL_RADIUS,
            blood_intensity,
            muscle_intensity,
        )

    def sample_array(self, array: Floats, points: Floats) -> Floats:
        return sample(array, Lattice.of(self.grid), points)

    def get_coordinates(self, mask: Bools) -> Floats:
        return self.grid.to_world(np.argwhere(mask)[:, ::-1])


@dataclass(frozen=True, eq=False)
class AorticRoot:
    centre: Floats
    radius: float
    #: One point in the proximal left coronary artery and one in the right, with shape (2, 3).
    seed_points: Floats


def find_aortic_root(
    image: PreprocessedImage, pools: BloodPools, parameters: TrackerParameters, seed: int
) -> AorticRoot:
    """Find the aortic root: the pool where two long, thin, enhanced vessels originate close together."""
    vessels = _track_ostial_candidates(image, pools, parameters, seed)
    pairs = [pair for pair in itertools.combinations(vessels, 2) if _have_common_root(pools, *pair)]
    # A severe ostial stenosis may disconnect one of the two arteries from the aorta.
    patent_counts = [sum(_is_ostium_patent(image, pools, states) for states in pair) for pair in pairs]
    pairs = [
        pair for pair, count in zip(pairs, patent_counts, strict=True) if count >= max(*patent_counts, 1)
    ]
    if not pairs:
        raise InputError(
            f"found no aortic root with two coronary arteries, so no heart to work on: {_ADVICE}"
        )
    pair = max(pairs, key=lambda pair: np.prod([_score_candidate(states) for states in pair]))
    left, right = sorted(pair, key=lambda states: -states[:12, :3].mean(axis=0) @ (1, 0.6, 0))
    midpoint, wide = (left[0, :3] + right[0, :3]) / 2, pools.depth > _MIN_POOL_RADIUS
    positions, depths = pools.get_coordinates(wide), pools.depth[wide]
    best = (depths - 0.5 * np.linalg.norm(positions - midpoint, axis=1)).argmax()
    seed_points = [states[np.searchsorted(arc_length(states[:, :3]), 3.0), :3] for states in (left, right)]
    return AorticRoot(positions[best], float(depths[best]), np.array(seed_points))


def _track_ostial_candidates(
    image: PreprocessedImage, pools: BloodPools, parameters: TrackerParameters, seed: int
) -> list[Floats]:
    """Return the states of each long vessel that originates at a pool and runs through soft tissue."""
    contrast = pools.blood_intensity - pools.muscle_intensity
    vesselness = sato(
        pools.intensities.clip(pools.muscle_intensity - 100, pools.blood_intensity),
        (1.3, 2.0),
        pools.grid.spacing,
    )
    shell = (
        (pools.pool_distance > 3)
        & (pools.pool_distance < 15)
        & (pools.intensities > pools.muscle_intensity + 0.35 * contrast)
    )
    vesselness *= shell & (
        ndimage.uniform_filter((pools.intensities < pools.muscle_intensity - 450).astype(np.float32), 7)
        < 0.15
    )
    peaks = (vesselness > 0.04 * contrast) & (vesselness == ndimage.maximum_filter(vesselness, 5))
    centres = pools.get_coordinates(peaks)[np.argsort(-vesselness[peaks], kind="stable")[:400]]
    if not len(centres):
        return []
    tubes = fit_tubes(
        image, fit_best_direction(image, centres, np.full(len(centres), 1.7), np.inf, 1.7), np.inf, 1.7
    )
    tubes = tubes[np.abs(tubes[:, INTENSITY] - pools.blood_intensity) < 0.45 * contrast]
    builder, traced, candidates = TreeBuilder(image, parameters, seed), list[Floats](), []
    for tube in tubes[np.argsort(-tubes[:, TUBE_RESPONSE], kind="stable")]:
        if len(traced) < _MAX_CANDIDATES and not any(
            compute_signed_distance(states, tube) < 0.5 for states in traced
        ):
            track = builder.track_single_vessel(
                *estimate_lumen_statistics(image, tube, estimate_local_noise(image, tube[:3]), parameters)
            )
            traced.append(tube[None] if track is None else track.states)
            # A track may enter the aorta and leave it again, so split it at the pools.
            for (extent,) in ndimage.find_objects(
                ndimage.label(pools.sample_array(pools.pool_distance, traced[-1][:, :3]) > -1)[0]
            ):
                candidates += [
                    states
                    for states in (traced[-1][extent], reverse_track(traced[-1][extent]))
                    if _originates_at_pool(pools, states)
                ]
    return candidates


def _originates_at_pool(pools: BloodPools, states: Floats) -> bool:
    arc = arc_length(states[:, :3])
    relative_background = np.median(states[:, BACKGROUND]) - pools.muscle_intensity
    if arc[-1] < 20 or not -350 < relative_background < 0.25 * (
        pools.blood_intensity - pools.muscle_intensity
    ):
        return False
    return bool(
        pools.sample_array(pools.pool_distance, _extrapolate_upstream(states)).min() < 0
        and np.median(states[arc < 6, RADIUS]) < 4.5
    )


def _extrapolate_upstream(states: Floats) -> Floats:
    direction = states[arc_length(states[:, :3]) < 6, 3:6].mean(axis=0)
    return np.asarray(states[0, :3] - np.arange(1, 9.0)[:, None] * direction)


def _is_ostium_patent(image: PreprocessedImage, pools: BloodPools, states: Floats) -> bool:
    return bool(
        sample(image.volume, image.lattice, _extrapolate_upstream(states)).min()
        > (pools.blood_intensity + pools.muscle_intensity) / 2
    )


def _have_common_root(pools: BloodPools, first: Floats, second: Floats) -> bool:
    chord = np.linspace(first[0, :3], second[0, :3], 12)
    inside = (
        pools.sample_array(pools.pool_distance, chord[3:-3]).max() < 0
        and pools.sample_array(pools.depth, chord).max() < 26
    )
    return bool(
        inside
        and 14 < np.linalg.norm(chord[-1] - chord[0]) < 58
        and compute_signed_distance(first, second[len(second) // 4]) > 1
    )


def _score_candidate(states: Floats) -> float:
    arc = arc_length(states[:, :3])
    return float(min(arc[-1], 70) * np.median(states[arc < 30, RADIUS]))
