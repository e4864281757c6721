"""The limits within which a stenosis is assessed."""

from typing import NamedTuple


class AssessmentParameters(NamedTuple):
    #: The least reference radius, in standard deviations of the measured blur.
    min_radius: float = 1.45
    #: The least reference diameter, in the longest extent of a voxel within the cross-section.
    min_diameter_in_slices: float = 3.0
    #: The least contrast of a healthy section, in standard deviations of the noise.
    min_contrast: float = 5.0
    #: The least fraction of a section's circumference at which its wall is seen.
    min_wall_fraction: float = 0.7
    #: The least `Branch.confidence`.
    min_confidence: float = 0.5
    #: A narrowing is at most this many reference diameters long.
    max_lesion_length: float = 9.0
    #: In degrees: a track that bends more at a narrowing has probably changed vessels there.
    max_bend: float = 38.0
    #: Its two references differ by at most this fraction of their contrast, and by this factor in radius.
    max_intensity_difference: float = 0.3
    max_radius_ratio: float = 1.5
    #: The radii near it scatter about the reference by at most this fraction.
    max_ripple: float = 0.2
    #: The bright area at the narrowing must confirm this fraction of the loss of diameter.
    min_confirmed_fraction: float = 0.6
