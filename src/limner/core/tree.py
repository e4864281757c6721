"""Vessel centrelines."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from enum import StrEnum
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from limner.core.arrays import Array, Bools, Floats
from limner.core.errors import InputError


class Ending(StrEnum):
    """Why a branch stops."""

    FADED = "faded"
    WIDER = "wider vessel or chamber"
    BONE = "bone"
    BORDER = "image border"
    JOINED = "joined the tree"
    LIMIT = "length limit"
    CHOSEN = "chosen point"
    UNKNOWN = "unknown"


class Limitation(StrEnum):
    """Why a stenosis cannot be assessed at a point."""

    TOO_THIN = "too thin"
    THICK_SLICES = "thick slices"
    LOW_CONTRAST = "low contrast"
    JUNCTION = "junction"
    INDISTINCT_WALL = "motion or indistinct wall"
    UNCERTAIN_VESSEL = "uncertain vessel"
    UNCONFIRMED_NARROWING = "unconfirmed narrowing"


#: With these, a vessel's diameter itself is in doubt.
UNRESOLVED_LIMITATIONS = (Limitation.TOO_THIN, Limitation.THICK_SLICES, Limitation.UNCERTAIN_VESSEL)


def arc_length(points: Floats) -> Floats:
    """The distance along a polyline from its first point to each of its points."""
    return np.concatenate([[0.0], np.cumsum(np.linalg.norm(np.diff(points, axis=0), axis=1))])


def nearest_row(rows: Floats, point: Floats) -> int:
    """By the first three columns of both."""
    offsets = rows[:, :3] - point[:3]
    return int(np.einsum("ij,ij->i", offsets, offsets).argmin())


def starts_inside(points: Floats, centres: Floats, radii: Floats) -> Bools:
    """The first ``points``, up to half of them, for as long as they lie in any of these balls."""
    inside = (np.linalg.norm(points[: len(points) // 2, None] - centres, axis=2) < radii).any(axis=1)
    return np.arange(len(points)) < int(np.cumprod(inside).sum())


@dataclass(frozen=True, eq=False)
class Branch:
    """An unbranched run of centreline, whose first point lies on its parent's centreline.

    ``points`` has three columns of LPS mm, with z = 0 in 2D. ``radii`` are those of the circles
    with the lumen's area. ``uncertainty`` is the standard deviation of each centre across the
    vessel, and ``bridged`` marks points where no lumen was seen; only tracked trees have them.
    """

    id: int
    parent: int
    points: Floats
    radii: Floats
    ending: Ending = Ending.UNKNOWN
    uncertainty: Floats | None = None
    bridged: Bools | None = None
    #: Why it goes no further back: for a root, what it met upstream.
    beginning: Ending = Ending.UNKNOWN
    name: str = ""
    #: The radius of the largest circle in each cross-section.
    inscribed: Floats | None = None
    #: The area of calcium, or metal, in the wall of each cross-section.
    calcium: Floats | None = None
    #: From 0 to 1: how surely this is a vessel of the clicked tree. Only ``graph`` estimates it.
    confidence: float | None = None
    #: For each point, the text of the `Limitation` that keeps a stenosis from being assessed, or "".
    limitations: Array | None = None

    @property
    def length(self) -> float:
        return float(arc_length(self.points)[-1])

    @property
    def tortuosity(self) -> float:
        """Its length over the distance between its ends, less 1, as VMTK has it."""
        chord = float(np.linalg.norm(self.points[-1] - self.points[0]))
        return self.length / chord - 1 if chord else 0.0

    @property
    def calcium_volume(self) -> float | None:
        return None if self.calcium is None else float(np.trapezoid(self.calcium, arc_length(self.points)))

    @property
    def quality(self) -> float | None:
        """The fraction of its points at which a stenosis could be assessed."""
        return None if self.limitations is None else float(np.mean(self.limitations == ""))

    def select_rows(self, rows: slice, **changes: Any) -> Branch:
        """Return the points in ``rows``, with the fields in ``changes`` replaced."""
        arrays: dict[str, Any] = {
            name: value[rows] for name, value in vars(self).items() if isinstance(value, np.ndarray)
        }
        return replace(self, **(arrays | changes))


@dataclass(frozen=True, eq=False)
class VesselTree:
    """One or more trees of branches. A root's parent is -1."""

    branches: tuple[Branch, ...]

    def __iter__(self) -> Iterator[Branch]:
        return iter(self.branches)

    def __len__(self) -> int:
        return len(self.branches)

    @property
    def points(self) -> Floats:
        return np.concatenate([np.empty((0, 3)), *(branch.points for branch in self)])

    @property
    def radii(self) -> Floats:
        return np.concatenate([np.empty(0), *(branch.radii for branch in self)])

    @property
    def length(self) -> float:
        return sum(branch.length for branch in self)

    def without(self, *numbers: int) -> VesselTree:
        """Less these branches, and all that hang from them. The others keep their numbers."""
        for number in sorted(set(numbers) - {branch.id for branch in self}):
            raise InputError(f"there is no branch {number}: the report shows their numbers")
        gone = set(numbers)
        while more := {branch.id for branch in self if branch.parent in gone} - gone:
            gone |= more
        return VesselTree(tuple(branch for branch in self if branch.id not in gone))

    def locate_point(self, point: ArrayLike, description: str) -> tuple[Branch, int]:
        """Return the branch and index nearest to ``point`` in LPS mm, which errors call ``description``."""
        position = np.pad(np.ravel(point), (0, 3))[:3]
        distances = {branch: np.linalg.norm(branch.points - position, axis=1) for branch in self}
        branch = min(distances, key=lambda branch: distances[branch].min(), default=None)
        if branch is None or not distances[branch].min() < 3 * branch.radii.max():
            raise InputError(f"{description} is on no branch: give one in the vessel")
        return branch, int(distances[branch].argmin())

    def cut_at(self, point: ArrayLike) -> VesselTree:
        """Less everything beyond ``point``, which is in LPS mm on one of the branches."""
        return self.cut_at_index(*self.locate_point(point, "the point to cut at"))

    def cut_at_index(self, branch: Branch, index: int) -> VesselTree:
        """Less everything beyond point ``index`` of ``branch``."""
        if index < 4:
            return self.without(branch.id)
        forks = {b.id: nearest_row(branch.points, b.points[0]) for b in self if b.parent == branch.id}
        rest = self.without(*(number for number, fork in forks.items() if fork > index))
        shortened = branch.select_rows(slice(index + 1), ending=Ending.CHOSEN)
        return VesselTree(tuple(shortened if other is branch else other for other in rest))
