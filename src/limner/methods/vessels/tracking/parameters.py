"""Tracker parameters. All are relative to the voxel spacing, the radius or the noise."""

from typing import NamedTuple

from limner.core.grid import Grid


class TrackerParameters(NamedTuple):
    #: Standard deviation of the Gaussian presmoothing, in voxels.
    smoothing_sigma: float = 0.7
    #: Sampling distance on each side of a wall: a number of voxels plus a fraction of the radius.
    edge_voxels: float = 0.72
    edge_radii: float = 0.23

    particle_count: int = 32
    #: Trial moves per particle. 1 is plain SIR; more is reinforced SIR (Florin, 2007).
    trial_count: int = 2
    #: Step length in radii, and the transition noise in direction (radians) and position (radii).
    step_size: float = 0.45
    direction_noise: float = 0.21
    position_noise: float = 0.12
    #: Log-likelihood weights: ribbon contrast, Kullback-Leibler divergence, intensity deficit, and width. The
    #: width penalty keeps two adjacent vessels from being fitted as one.
    contrast_weight: float = 11.0
    appearance_weight: float = 0.8
    intensity_deficit_weight: float = 8.5
    width_weight: float = 0.9

    #: A step scores positively if its response exceeds both this multiple of the local noise standard
    #: deviation and this fraction of the seed contrast. Lower thresholds find more septal branches, but also
    #: follow veins, and each artery-vein transition is then reported as a lesion.
    noise_threshold_factor: float = 2.55
    contrast_threshold_fraction: float = 0.08
    #: A wide vessel is rejected if its local contrast is below this fraction of the lumen contrast, or its
    #: intensity is below the lumen intensity by this fraction of the seed contrast.
    min_contrast_fraction: float = 0.62
    max_intensity_drop: float = 0.26
    #: Minimum contrast fraction at any radius.
    min_thin_contrast_fraction: float = 0.1
    #: Drop of the cumulative score, in radii, that ends a track; and the factor on negative step scores at
    #: low intensity.
    max_score_drop: float = 2.4
    low_intensity_penalty: float = 1.6
    #: A track that ends with at least this multiple of the response threshold is resumed.
    resume_threshold: float = 2.5

    #: Limits for a branch candidate: response in multiples of the threshold, and relative intensity dip.
    min_candidate_response: float = 1.05
    max_candidate_dip: float = 0.65
    #: Maximum dip of a straight link, which is used if the filter does not reach the parent.
    max_direct_link_dip: float = 0.2
    #: A side branch needs this length in voxels, at this multiple of the response threshold.
    min_branch_length: float = 3.0
    min_branch_response: float = 1.0
    #: After its response falls below this multiple of the threshold, a branch is truncated if its integrated
    #: contrast grows to this multiple of its minimum.
    weak_response_threshold: float = 2.45
    max_regrowth_ratio: float = 2.5
    #: Tips with a response below this fraction of the tree's 90th percentile are pruned.
    min_tip_response_fraction: float = 0.0
    #: A tree of fewer steps is tracked three times, and what two of the runs found is kept.
    max_consensus_steps: int = 1800


_PROJECTION_PARAMETERS = TrackerParameters(
    smoothing_sigma=0.75,
    edge_voxels=0.62,
    edge_radii=0.32,
    step_size=0.6,
    position_noise=0.1,
    appearance_weight=0.55,
    width_weight=1.3,
    noise_threshold_factor=2.0,
    contrast_threshold_fraction=0.11,
    max_score_drop=4.2,
    low_intensity_penalty=1.12,
    resume_threshold=1.6,
    min_tip_response_fraction=0.21,
    min_candidate_response=0.82,
    max_candidate_dip=1.2,
    max_direct_link_dip=0.62,
    min_branch_length=5.2,
    min_branch_response=1.4,
    weak_response_threshold=2.0,
    max_regrowth_ratio=5.0,
    max_consensus_steps=0,
)


def get_default_parameters(grid: Grid) -> TrackerParameters:
    """Return the defaults for ``grid``. A single slice is treated as a projection, where vessels cross."""
    return _PROJECTION_PARAMETERS if grid.ndim == 2 or min(grid.shape) == 1 else TrackerParameters()
