"""``limner atlas``: register labelled cases to a scan, and fuse their labels."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from limner.core.arrays import Floats, Ints
from limner.core.errors import InputError
from limner.core.grid import Grid
from limner.core.image import Image, Labels, Sequence
from limner.core.limits import check_size
from limner.core.progress import announce
from limner.core.threads import serial_algebra, thread_count, thread_map
from limner.methods.atlas.fusion import MAX_ATLASES, Aligned, Fusion, checked, fused, needs_images
from limner.methods.atlas.numbering import Numbering
from limner.numerics.resampling import coarsened, resampled
from limner.numerics.sampling import thinned
from limner.registration.images import Alignment, finely, pyramid, roughly, side_for
from limner.registration.levels import Level, Pyramid, level_grid
from limner.registration.transforms import Affine

_COUNT, _MOST_VOXELS = 30, 8e6
_AT_ONCE = 4  # atlases in memory, however many cores there are


@dataclass(frozen=True, eq=False)
class AtlasResult:
    labels: Labels
    #: The label values in rising order, 0 among them.
    values: list[int]
    #: If asked for: a frame for each of ``values``.
    probabilities: Sequence | None
    #: The names of the atlases that were fused, the best match first.
    atlases: list[str]


@dataclass(frozen=True, eq=False)
class _Placed:
    name: str
    alignment: Alignment
    mismatch: float
    #: The two far corners, in the target, of what the atlas has labelled. NaN if it misses the target.
    extent: Floats
    values: Ints


def atlas_labels(
    scan: Image,
    cases: Mapping[str, tuple[Image, Labels]],
    *,
    method: str,
    count: int | None,
    probabilities: bool,
    seed: int,
) -> AtlasResult:
    checked(method)
    if not 1 <= len(cases) <= MAX_ATLASES or (count is not None and count < 1):
        raise InputError(f"give 1 to {MAX_ATLASES} atlases, and a count of at least 1")
    target, grid = pyramid(scan), scan.grid
    with serial_algebra():
        placed = [
            one
            for names in _batches(list(cases), "Placing the atlases")
            for one in thread_map(lambda name: _placed(target, name, *cases[name]), names)
        ]
        chosen = sorted(
            (one for one in placed if np.isfinite(one.extent).all()), key=lambda one: one.mismatch
        )
        if not chosen:
            raise InputError("no atlas's labels fall within the scan: check that they show the same anatomy")
        chosen = chosen[: count or _COUNT]
        numbering = Numbering(np.unique(np.concatenate([one.values for one in placed])))
        check_size(grid.shape, 8 * len(numbering) * probabilities)
        window = _window(grid, np.array([one.extent for one in chosen]))
        region = grid.cropped(window)
        working = coarsened(
            region, (np.prod(region.size) * region.voxel_volume / _MOST_VOXELS) ** (1 / grid.ndim)
        )

        def warped(one: _Placed) -> Aligned:
            image, labels = cases[one.name]
            moving = pyramid(image)
            transform = finely(target, moving, one.alignment, region).transform
            values = (
                transform.resample(moving.at(working.typical_side), working, np.nan).array
                if needs_images(method)
                else None
            )
            return values, transform.resample(labels, working).array

        def atlases() -> Iterator[Aligned]:
            for some in _batches(chosen, "Registering the atlases"):
                yield from thread_map(warped, some)
            announce("Fusing")

        own = (
            resampled(target.at(working.typical_side).array, target.at(working.typical_side).grid, working)
            if needs_images(method)
            else None
        )
        fusion = fused(own, atlases(), working, numbering, method, probabilities, seed)
    return _on_scan(fusion, grid, window, [one.name for one in chosen])


def _batches[Item](items: list[Item], stage: str) -> Iterator[list[Item]]:
    size = min(thread_count(), _AT_ONCE)
    for start in range(0, len(items), size):
        announce(stage, start, len(items))
        yield items[start : start + size]


def _placed(target: Pyramid, name: str, image: Image, labels: Labels) -> _Placed:
    try:
        moving = pyramid(image)
        alignment = roughly(target, moving)
    except InputError as error:
        raise InputError(f"atlas {name}: {error}") from error
    grid, transform = level_grid(target.grid, side_for(target.grid, 50_000, 2)), alignment.transform
    marks = np.flatnonzero(labels.array)
    owners = labels.array.ravel()[marks]
    values = Numbering(np.unique(owners)).values[1:]
    some = [thinned(marks[owners == value], 100 + 2000 // len(values)) for value in values]
    indices = np.unravel_index(np.concatenate([marks[:0], *some]), labels.grid.shape)
    points = labels.grid.to_world(np.column_stack(indices[::-1]))
    points = transform.inverse()(points) if len(points) else points
    points = points[target.grid.contains(points)]
    extent = (
        np.array([points.min(axis=0), points.max(axis=0)]) if len(points) else np.full((2, grid.ndim), np.nan)
    )
    return _Placed(name, alignment, Level.of(target, moving, transform, grid).mean_mismatch(), extent, values)


def _window(grid: Grid, extents: Floats) -> tuple[slice, ...]:
    """What all but a few stray atlases label, and a margin."""
    low, high = np.quantile(extents[:, 0], 0.15, axis=0), np.quantile(extents[:, 1], 0.85, axis=0)
    box = Grid.regular((2,) * grid.ndim, (high - low).clip(1e-3), low)
    return grid.window(box.corners(), 0.08 * float(np.mean(high - low)) + 3 * grid.typical_side)


def _on_scan(fusion: Fusion, grid: Grid, window: tuple[slice, ...], names: list[str]) -> AtlasResult:
    region, working = grid.cropped(window), fusion.labels.grid
    array, soft = np.zeros(grid.shape, fusion.labels.array.dtype), None
    array[window] = Affine(np.eye(grid.ndim + 1)).resample(fusion.labels, region).array
    if fusion.probabilities:
        chances = np.zeros((len(fusion.values), *grid.shape), np.float32)
        chances[fusion.values.index(0)] = 1
        for whole, part in zip(chances, fusion.probabilities.array, strict=True):
            whole[window] = resampled(part, working, region)
        soft = Sequence(chances, grid)
    return AtlasResult(Labels(array, grid), fusion.values, soft, names)
