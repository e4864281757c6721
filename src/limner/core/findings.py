"""What is measured on a vessel tree. Distances are along a branch, from its first point."""

from dataclasses import dataclass

from limner.core.arrays import Floats
from limner.core.tree import Limitation


@dataclass(frozen=True, eq=False)
class Lesion:
    """A narrowing. Distances are along its branch, and diameters those of circles with the lumen's area."""

    branch: int
    #: The narrowest point, and its distance.
    point: Floats
    distance: float
    start: float
    end: float
    minimal_diameter: float
    #: What the diameter would be there without the lesion.
    reference_diameter: float
    #: The volume of calcium or metal in its wall.
    calcium: float
    #: The 90% interval of `stenosis`, in percent.
    interval: tuple[float, float]

    @property
    def length(self) -> float:
        return self.end - self.start

    @property
    def stenosis(self) -> float:
        """The loss of diameter, in percent."""
        return 100 * (1 - self.minimal_diameter / self.reference_diameter)


@dataclass(frozen=True, eq=False)
class Dilation:
    """A ``fusiform`` widening of a branch, or a ``saccular`` aneurysm beside it."""

    branch: int
    kind: str
    #: The centre of the widest section, or of the sac; and the distance of the nearest centreline point.
    point: Floats
    distance: float
    #: That of the circle with the widest section's area; for a sac, its greatest extent.
    maximal_diameter: float
    #: The diameter of the vessel beside it.
    reference_diameter: float


@dataclass(frozen=True)
class VesselSegment:
    """The part of a branch between two bifurcations. Its diameters leave the junctions out."""

    id: int
    #: The segment upstream, or -1.
    parent: int
    branch: int
    start: float
    end: float
    length: float
    minimal_diameter: float
    mean_diameter: float
    maximal_diameter: float
    #: In degrees: the deflection from the parent's direction. None at a root.
    takeoff_angle: float | None
    #: In degrees: the angle between its two widest daughters. None at a tip.
    bifurcation_angle: float | None
    #: The fraction of it at which a stenosis could be assessed.
    quality: float | None


@dataclass(frozen=True)
class UnassessableInterval:
    """A part of a branch in which a stenosis can be neither measured nor ruled out."""

    branch: int
    start: float
    end: float
    reason: Limitation
