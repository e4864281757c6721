"""``limner cut``: regions from a box or from scribbles."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
from scipy import ndimage

from limner.core.arrays import Bools, Ints
from limner.core.errors import InputError
from limner.core.image import Labels, label_type
from limner.core.interop import ImageLike, as_image, labels_beside
from limner.core.limits import check_size
from limner.core.threads import serial_algebra
from limner.methods.regions.box import centre_prior, filling, mixtures_from_box, off_centre
from limner.methods.regions.grabcut import UNKNOWN, GrabCut
from limner.numerics.alignment import aligned
from limner.numerics.channels import standardised
from limner.numerics.distance import distance_to

MAX_LABELS = 64
# What a boundary costs for each voxel, against the log-likelihood of a voxel.
_COLOUR_STRENGTH, _GREY_STRENGTH = 50.0, 25.0
_MARGIN = 12  # voxels around a box, from which the background is learned


@dataclass(frozen=True, eq=False)
class CutResult:
    """The exact optimum for two classes, or the end of alpha-expansion for more."""

    labels: Labels


class Cutter:
    """`cut`, kept open for corrections. It takes the same arguments, and `result` holds the latest cut.

    A correction keeps the learned appearance and, with two classes, the flow already pushed.
    """

    @serial_algebra()
    def __init__(
        self,
        image: ImageLike,
        *,
        box: ArrayLike | None = None,
        scribbles: ImageLike | None = None,
        background: int | None = None,
        voxel: bool = False,
        spacing: ArrayLike | None = None,
        neighbours: int | None = None,
    ) -> None:
        scan = as_image(image, spacing)
        grid = self._grid = scan.grid
        drawn = None if scribbles is None else aligned(labels_beside(scribbles, grid), grid)
        self._segments = drawn.segments if drawn else {}
        objects = [] if drawn is None else [value for value in drawn.values() if value != background]
        if box is None and not objects:
            raise InputError("there is nothing to start from: give --box, or --scribbles on an object")
        if len(objects) > MAX_LABELS:
            raise InputError(
                f"{len(objects)} labels are more than the limit of {MAX_LABELS}: is this an image?"
            )
        within = None if box is None else grid.box(box, voxel=voxel)
        has_background = box is not None or background is not None or len(objects) == 1
        self._background, self._values = background, [0] * has_background + (objects or [1])
        self._window = tuple(
            slice(max(part.start - _MARGIN, 0), min(part.stop + _MARGIN, side))
            for part, side in zip(within or [slice(0, side) for side in grid.shape], grid.shape, strict=True)
        )
        shape = grid.cropped(self._window).shape
        check_size(shape, 60 + 16 * len(self._values))
        self._fixed: Ints = np.full(shape, UNKNOWN if within is None else 0, np.int8)
        inner = within and tuple(
            slice(a.start - b.start, a.stop - b.start) for a, b in zip(within, self._window, strict=True)
        )
        if inner:
            self._fixed[inner] = UNKNOWN
        self._strokes: list[tuple[Ints, Ints]] = []
        self._draw(drawn)
        undrawn = has_background and not (self._fixed == 0).any()
        if undrawn:
            self._fix_rim()

        values = standardised(scan, self._window)
        strength = _COLOUR_STRENGTH if len(values) > 1 else _GREY_STRENGTH
        self._engine = GrabCut(values, grid.spacing, len(self._values), strength, neighbours)
        self._boxed = not objects
        if inner and not objects:
            if self._fixed.min() != UNKNOWN:
                raise InputError("background scribbles cover the whole box: leave the object unmarked")
            distance = off_centre(shape, inner)
            self._prior = centre_prior(distance)
            self._engine.mixtures = mixtures_from_box(
                values, grid.spacing, self._fixed == UNKNOWN, distance, strength
            )
            self._keep(filling(self._engine, self._fixed, self._prior))
        else:
            self._learn_from_scribbles(undrawn)
            self._keep(self._engine.solve(self._fixed, self._prior))

    def _fix_rim(self) -> None:
        """Where no background is marked, the image's rim stands in for it."""
        rim = np.ones(self._fixed.shape, bool)
        rim[tuple(slice(1, -1) if side > 2 else slice(None) for side in self._fixed.shape)] = False
        rim &= self._fixed == UNKNOWN
        if not rim.any() or rim.all():
            raise InputError("no background is left to learn from: leave some of the image unmarked")
        self._fixed[rim] = 0

    @serial_algebra()
    def correct(self, scribbles: ImageLike) -> CutResult:
        """Add ``scribbles`` to those so far, and cut again. They use the labels that are there already."""
        self._draw(aligned(labels_beside(scribbles, self._grid), self._grid))
        for number in range(len(self._values)):
            self._heed((self._fixed == number) & (self._classes != number), number)
        self._keep(self._engine.solve(self._fixed, self._prior, self._classes))
        return self.result

    def can_correct(self, scribbles: ImageLike) -> bool:
        """Whether ``scribbles`` hold all those so far, and no new label. If not, start another cut."""
        drawn = aligned(labels_beside(scribbles, self._grid), self._grid)
        kept = all((drawn.array.flat[where] == values).all() for where, values in self._strokes)
        return kept and set(drawn.values()) <= {*self._values, self._background}

    def _draw(self, drawn: Labels | None) -> None:
        if drawn is None:
            return
        part = drawn.cropped(self._window)
        if unknown := set(drawn.values()) - {*self._values, self._background}:
            raise InputError(f"label {min(unknown)} is new: start another cut, or name it as the background")
        objects = np.isin(drawn.array, list(set(self._values) - {0, self._background}))
        if np.count_nonzero(objects) > np.count_nonzero(objects[self._window]):
            raise InputError("an object's scribbles lie far outside the box: draw the box around them")
        self._strokes.append((where := np.flatnonzero(drawn.array), drawn.array.flat[where]))
        for value in part.values():
            self._fixed[part.array == value] = 0 if value == self._background else self._values.index(value)

    def _heed(self, strokes: Bools, number: int) -> None:
        """Around ``strokes`` that overrule the last cut, outweigh the appearance that misled it.

        A longer stroke reaches further; the image's edges decide where exactly its region ends.
        """
        if strokes.any():
            costs = (self._engine.costs() + self._prior)[:, strokes.ravel()]
            handicap = np.median(costs[number] - costs.min(axis=0)) + 2
            parts = ndimage.find_objects(ndimage.label(strokes, np.ones((3,) * strokes.ndim))[0])
            reach = max(map(self._diagonal, parts)) + 4 * self._grid.spacing.min()
            away = distance_to(strokes, self._grid.spacing).ravel() / np.float32(reach)
            self._prior[number] -= handicap * np.clip(2 - 2 * away, 0, 1)

    def _diagonal(self, window: tuple[slice, ...]) -> float:
        return float(np.linalg.norm([axis.stop - axis.start for axis in window] * self._grid.spacing[::-1]))

    def _learn_from_scribbles(self, undrawn_background: bool) -> None:
        """Set the mixtures, and a prior: of two classes that look alike, the nearer scribble wins."""
        sides, examples = self._grid.spacing, self._fixed.copy()
        distances = np.stack([distance_to(examples == n, sides).ravel() for n in range(len(self._values))])
        if undrawn_background:
            # A scan's rim is only air, so all that is well away from the scribbles counts too.
            drawn = ndimage.find_objects((examples > 0).view(np.uint8))[0]
            reach = 0.25 * self._diagonal(drawn) + 8 * sides.min()
            examples.ravel()[distances[1:].min(axis=0) > reach] = 0
            np.minimum(distances[0], reach, out=distances[0])
        self._prior = 1.5 * np.log(distances + np.float32(sides.min()))
        self._engine.learn(examples)
        # Scribbles sample a region poorly, so learn afresh from all that they lead to.
        first = self._without_islands(self._engine.solve(self._fixed, self._prior))
        self._engine.mixtures = []
        self._engine.learn(first)

    def _keep(self, classes: Ints) -> None:
        self._classes = self._without_islands(classes)
        array = np.zeros(self._grid.shape, label_type(min(self._values), max(self._values)))
        array[self._window] = np.array(self._values, array.dtype)[self._classes]
        self.result = CutResult(Labels(array, self._grid, self._segments))

    def _without_islands(self, classes: Ints) -> Ints:
        """Give what merely looks like a label, far from its scribbles, to whatever surrounds it."""
        strays = np.zeros(classes.shape, bool)
        for number in np.flatnonzero(self._values):
            parts, _ = ndimage.label(classes == number)
            sizes = np.bincount(parts.ravel())
            sizes[0] = 0
            # From a box alone, the larger parts stay.
            kept = sizes >= 0.1 * sizes.max() if self._boxed else np.zeros(len(sizes), bool)
            kept[0] = kept[parts[self._fixed == number]] = True
            strays |= ~kept[parts]
        if self._values[0] == 0 or len(self._values) == 2:
            return np.where(strays, 0 if self._values[0] == 0 else 1 - classes, classes)
        return (
            classes[
                tuple(ndimage.distance_transform_edt(strays, return_distances=False, return_indices=True))
            ]
            if strays.any()
            else classes
        )


def cut(
    image: ImageLike,
    *,
    box: ArrayLike | None = None,
    scribbles: ImageLike | None = None,
    background: int | None = None,
    voxel: bool = False,
    spacing: ArrayLike | None = None,
    neighbours: int | None = None,
) -> CutResult:
    """Outline what is in ``box``, or grow ``scribbles`` into regions. Grey or colour, 2D or 3D.

    Args:
        box: Two opposite corners in LPS mm, both inclusive. The object comes out as 1.
        scribbles: Labels, 0 where nothing is drawn. Drawn voxels keep their labels, and every other
            takes one of them. With a box, or a single label, there is also a background, 0.
        background: The scribble label that stands for the background, and comes out as 0.
        voxel: ``box`` is in indices, column first.
        spacing: The voxel size of a NumPy ``image``, x first.
        neighbours: 4 or 8 (the default) in 2D; 6 (the default), 18 or 26 in 3D.
    """
    return Cutter(
        image,
        box=box,
        scribbles=scribbles,
        background=background,
        voxel=voxel,
        spacing=spacing,
        neighbours=neighbours,
    ).result
