"""One label map from several that are already aligned."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import chain, zip_longest
from typing import Literal, get_args

import numpy as np
from numpy.typing import ArrayLike

from limner.core.arrays import Array, Floats, Ints
from limner.core.errors import InputError
from limner.core.grid import Grid
from limner.core.image import Image, Labels, Sequence
from limner.core.interop import ImageLike, as_image, as_labels, labels_beside
from limner.core.threads import serial_algebra
from limner.methods.atlas.correction import LEAST_ATLASES, corrected
from limner.methods.atlas.numbering import Numbering
from limner.methods.atlas.patches import UNLIKE, Patches, comparable
from limner.methods.atlas.shelf import shelved
from limner.methods.atlas.tiles import fused_by_patches
from limner.methods.atlas.voting import Ballots
from limner.numerics.alignment import aligned
from limner.numerics.channels import grey_values
from limner.numerics.sampling import as_volume
from limner.registration.features import equalised
from limner.registration.transforms import Affine

Method = Literal["learned", "joint", "patch", "local", "global", "majority", "staple"]
#: An atlas on the target's grid: its intensities, NaN where it does not reach, and its labels.
type Aligned = tuple[Floats | None, Array]

MAX_ATLASES = 500


@dataclass(frozen=True, eq=False)
class Fusion:
    labels: Labels
    #: The label values in rising order, 0 among them.
    values: list[int]
    #: If asked for: a frame for each of ``values``.
    probabilities: Sequence | None
    #: From STAPLE: ``[rater, true, said]``, the chance that a rater says one of ``values`` for another.
    confusion: Floats | None = None


def fuse(
    labels: Iterable[ImageLike],
    *,
    method: Method | None = None,
    image: ImageLike | None = None,
    images: Iterable[ImageLike] | None = None,
    probabilities: bool = False,
    seed: int = 0,
    spacing: ArrayLike | None = None,
) -> Fusion:
    """Fuse label maps that lie in one place, such as several raters'. They may come one at a time.

    Args:
        method: ``majority`` or ``staple``; with images also ``global``, ``local``, ``patch``, ``joint``
            or ``learned``, then the default. Without images it is ``majority``. Ties go to the lowest value.
        image: The scan that is being labelled.
        images: For each label map, the scan that it was drawn on, aligned like it.
        probabilities: Also return each label's probability.
        spacing: The voxel size of NumPy arrays, x first.
    """
    maps, scan = iter(labels), None if image is None else as_image(image, spacing)
    if (first := next(maps, None)) is None:
        raise InputError("there are no label maps to fuse")
    chosen = checked(method or ("majority" if images is None else "learned"))
    if needs_images(chosen) and (scan is None or images is None):
        raise InputError(f"the {chosen} method needs the image, and the images that go with the labels")
    grid = scan.grid if scan else as_labels(first, spacing).grid

    def pairs() -> Iterator[Aligned]:
        for one, own in zip_longest(
            chain([first], maps), images if images is not None and needs_images(chosen) else ()
        ):
            if one is None or (own is None and needs_images(chosen)):
                raise InputError("give as many images as label maps")
            yield None if own is None else _on_grid(own, grid), aligned(labels_beside(one, grid), grid).array

    return fused(
        grey_values(scan) if scan and needs_images(chosen) else None,
        pairs(),
        grid,
        Numbering(),
        chosen,
        probabilities,
        seed,
    )


def checked(method: str) -> str:
    if method not in get_args(Method):
        raise InputError(f"there is no method {method!r}: choose from {', '.join(get_args(Method))}")
    return method


def needs_images(method: str) -> bool:
    return method not in ("majority", "staple")


def fused(
    target: Floats | None,
    atlases: Iterable[Aligned],
    grid: Grid,
    numbering: Numbering,
    method: str,
    probabilities: bool,
    seed: int,
) -> Fusion:
    distances, confusion = list[float](), None
    wanted = None if target is None else _comparable(target, grid)

    def numbered() -> Iterator[tuple[Floats, Ints]]:
        for count, (values, labels) in enumerate(atlases):
            if count == MAX_ATLASES:
                raise InputError(f"there are over {MAX_ATLASES} label maps: give fewer")
            own = np.zeros(0) if values is None else _comparable(values, grid)
            if wanted is not None and method == "global":
                distances.append(
                    np.square(own - wanted).mean(where=own < UNLIKE) if own.min() < UNLIKE else np.inf
                )
            yield own, numbering(labels)

    if wanted is not None and method != "global":
        patches, volume = Patches.of(grid.spacing, searching=method != "local"), as_volume(wanted)
        with shelved(numbered(), volume.shape) as shelf, serial_algebra():
            weighing = "joint" if method == "learned" else method
            verdict = fused_by_patches(
                volume, shelf, numbering.values, patches, weighing, probabilities=probabilities
            )
            if method == "learned" and len(shelf) >= LEAST_ATLASES:
                verdict = corrected(volume, shelf, verdict, seed)
        array, rising = numbering.values[verdict.leaders[0]].reshape(grid.shape), np.argsort(numbering.values)
        chances = None if verdict.chances is None else verdict.chances[rising].reshape(-1, *grid.shape)
    else:
        ballots, rising = Ballots.of(numbers for _, numbers in numbered()), np.argsort(numbering.values)
        if method == "staple":
            shares, confusion = ballots.staple(len(numbering))
            confusion = confusion[:, rising][..., rising]
        else:
            apart = np.clip(distances or np.ones(ballots.votes.shape[1]), 1e-9, 1e9)
            shares = ballots.shares(len(numbering), (apart.min() / apart) ** 4)
        shares = shares[:, rising]
        array = (
            numbering.values[rising[shares.round(6).argmax(axis=1)]].take(ballots.ballots).reshape(grid.shape)
        )
        chances = shares.T.take(ballots.ballots, axis=1).reshape(-1, *grid.shape) if probabilities else None
    soft = None if chances is None else Sequence(chances, grid)
    return Fusion(Labels(array, grid), numbering.values[rising].tolist(), soft, confusion)


def _comparable(values: Floats, grid: Grid) -> Floats:
    missing = np.isnan(values)
    if missing.all():
        return np.full(grid.shape, UNLIKE, np.float32)
    even = np.full(grid.shape, 0.5, np.float32)
    even[~missing] = equalised(values[~missing])
    return np.where(missing, np.float32(UNLIKE), comparable(even, grid.spacing))


def _on_grid(source: ImageLike, grid: Grid) -> Floats:
    image = Image(source, grid) if isinstance(source, np.ndarray) else as_image(source)
    grey = Image(grey_values(image), image.grid)
    return (
        grey.array
        if image.grid.matches(grid)
        else Affine(np.eye(grid.ndim + 1)).resample(grey, grid, np.nan).array
    )
