"""What a vessel simulator returns."""

from dataclasses import dataclass

from limner.core.arrays import Floats
from limner.core.image import Image, Labels
from limner.core.tree import VesselTree


@dataclass(frozen=True, eq=False)
class VesselPhantom:
    """A simulated image, its true centrelines and lumen, and where a user would click."""

    image: Image
    tree: VesselTree
    lumen: Labels
    clicks: Floats
    #: The same tree before it was narrowed, where it was.
    healthy: VesselTree | None = None
