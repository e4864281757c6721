"""The weights with which the clicked tree is chosen. Lengths are in voxels of the detector's grid."""

import math
from typing import NamedTuple


class SelectionParameters(NamedTuple):
    """A node is *tracked* if the particle filter found it, and *detected* if only the detector did."""

    #: A detected node belongs to the tree only while the cost of its path from a track stays under this.
    max_path_cost: float = 3.0
    #: An edge adds to the path cost by as much as its connection logit is under this.
    certain_logit: float = 1.0
    #: No single edge adds more than this, so one gap, such as an occlusion, does not end a path.
    max_edge_cost: float = 1.0
    #: Each edge forgives this much of the path cost, so that isolated weak edges do not add up.
    path_cost_decay: float = 0.5

    #: A path that narrows and then widens again has entered another tree, unless both runs of the filter
    #: took it. This is the limit on the logarithm of that widening.
    max_widening: float = 0.5
    #: The logarithm of a path's radius falls by at most this at each node, so a stenosis is no narrowing.
    max_taper: float = 0.15
    #: A detected node belongs to another structure if it is dimmer than blur explains by this fraction
    #: of the clicked vessel's contrast; if it has over this radius; or if the logarithm of its radius is
    #: this much over that of the track that it leaves.
    max_intensity_deficit: float = 0.1
    max_detected_radius: float = 2.2
    max_detected_widening: float = 0.3
    #: Another structure competes for nodes where it has this centreline score.
    min_competitor_score: float = 0.4

    #: A detected node adds to its subtree's gain above this centreline score, and subtracts below it.
    score_threshold: float = 0.3
    #: The same for a tracked node, whose score is first raised by one weight if both runs found it, and
    #: by the other for each unit of the logarithm of its tube response.
    track_score_threshold: float = 0.25
    repetition_weight: float = 0.8
    response_weight: float = 0.0
    #: The loss of a node without contrast. It falls to zero at ``min_contrast`` times the click's contrast.
    faintness_weight: float = 1.2
    min_contrast: float = 0.25
    #: The loss for each unit by which an edge's connection logit is under ``free_logit``.
    edge_weight: float = 2.0
    free_logit: float = 0.0
    #: The gain that a side branch must bring.
    branch_cost: float = 2.0


#: In a projection, vessels cross and overlap, so their widths and intensities say little about their trees.
PLANAR_PARAMETERS = SelectionParameters(
    max_path_cost=0.5,
    certain_logit=2.5,
    max_widening=math.inf,
    max_intensity_deficit=math.inf,
    max_detected_radius=math.inf,
    max_detected_widening=math.inf,
    score_threshold=0.2,
    track_score_threshold=0.7,
    repetition_weight=0.2,
    response_weight=0.3,
    free_logit=-1.0,
    branch_cost=15.0,
)
