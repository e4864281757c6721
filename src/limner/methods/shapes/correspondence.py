"""Give every training shape the same points: one template is registered to each, then the points settle."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from limner.core.arrays import Floats
from limner.core.grid import Grid
from limner.core.image import Image, Labels
from limner.core.threads import thread_map
from limner.models.point_model import generalised_procrustes
from limner.models.shape import Surfaces
from limner.numerics.distance import signed_distance
from limner.numerics.filters import gaussian
from limner.numerics.meshes import surface
from limner.numerics.pca import PCA
from limner.numerics.resampling import resampled, upright
from limner.numerics.sampling import Lattice, as_volume, in_space, sample
from limner.numerics.warping import warped
from limner.registration.deformable import descend, unfolded
from limner.registration.levels import Level
from limner.registration.points import procrustes
from limner.registration.transforms import Affine, Field, Transform, through

#: About how many points an outline and a surface get.
_POINTS = {2: 64, 3: 2500}


@dataclass(frozen=True, eq=False)
class Correspondence:
    shapes: Floats
    surfaces: Surfaces
    #: In nats for each shape, after registration and after the points have settled.
    description_lengths: tuple[float, float]


def corresponding(cases: list[Labels], values: list[int]) -> Correspondence:
    """``cases`` each hold all of ``values``, with a margin."""
    size, ndim = float(np.median([case.size() for case in cases])), cases[0].grid.ndim
    maps = thread_map(lambda case: [_distance_map(case, value, size) for value in values], cases)
    poses = _poses(cases, values, size)
    corners = np.vstack([pose.inverse()(case.corners()) for pose, case in zip(poses, cases, strict=True)])
    grid = upright(np.quantile(corners, [0.05, 0.95], axis=0), size / (15 if ndim == 3 else 40), 0.25 * size)
    transforms: list[Transform] = list(poses)
    for sides in ((3, 2), (2, 1)):  # the template sharpens as the shapes are brought together
        template, transforms = _gathered(maps, transforms, poses, grid, sides)
    points, surfaces = _meshed(template, values)

    def on_surfaces(shapes: Iterable[Floats], rounds: int) -> Floats:
        pairs = zip(shapes, maps, strict=True)
        return np.array(thread_map(lambda pair: _snapped(*pair, surfaces, rounds), pairs))

    shapes = on_surfaces((transform(points) for transform in transforms), 6)
    first = best = description_length(shapes, size)
    for _ in range(8):
        tried = on_surfaces(_plainer(shapes), 3)
        if (length := description_length(tried, size)) > best - 1e-3:
            break
        shapes, best = tried, length
    return Correspondence(shapes, surfaces, (first, best))


def description_length(shapes: Floats, size: float) -> float:
    """What a shape's coefficients cost to send, to a hundredth of its size (after Davies, 2002)."""
    variances = PCA.fit(generalised_procrustes(shapes).reshape(len(shapes), -1)).variances / shapes.shape[1]
    return float(np.log1p(variances / (0.01 * size) ** 2).sum() / 2)


def _distance_map(case: Labels, value: int, size: float) -> Image:
    """It levels off away from the surface, so that what is far off pulls on nothing."""
    limit, sides = 0.25 * size, case.grid.spacing
    margins = (limit / sides[::-1]).astype(int) + 2
    box = Labels(case.array == value, case.grid).bounds()
    distance = signed_distance(np.pad(case.array[box] == value, np.c_[margins, margins]), sides)
    wider = tuple(slice(part.start - n, part.stop + n) for part, n in zip(box, margins, strict=True))
    return Image(gaussian(distance.clip(-limit, limit), 0.5), case.grid.cropped(wider))


def _poses(cases: list[Labels], values: list[int], size: float) -> list[Affine]:
    """From a common space to each case: centroids and second moments are matched, without a turn."""
    roots, centres = [], []
    for case in cases:
        points = case.grid.to_world(np.argwhere(np.isin(case.array, values))[:, ::-1])
        spreads, axes = np.linalg.eigh(
            np.cov(points.T) + np.eye(case.grid.ndim) * case.grid.typical_side**2 / 12
        )
        roots.append(axes * np.sqrt(spreads) @ axes.T)
        centres.append(points.mean(axis=0))
    common, middle = np.linalg.inv(np.mean(roots, axis=0)), np.mean(centres, axis=0)
    return [
        Affine.of(root @ common, centre - root @ common @ middle)
        for root, centre in zip(roots, centres, strict=True)
    ]


def _gathered(
    maps: list[list[Image]],
    transforms: list[Transform],
    poses: list[Affine],
    grid: Grid,
    sides: tuple[int, ...],
) -> tuple[list[Image], list[Transform]]:
    """The mean of the shapes as they lie now, and the transforms that register it to each."""
    cases = range(len(maps))
    seen = thread_map(lambda n: [transforms[n].resample(one, grid, None).array for one in maps[n]], cases)
    template = [Image(_with_typical_volume(np.array(each)), grid) for each in zip(*seen, strict=True)]
    return template, thread_map(
        lambda n: _registered(template, maps[n], transforms[n], poses[n], sides), cases
    )


def _with_typical_volume(distances: Floats) -> Floats:
    mean = distances.mean(axis=0)
    return np.asarray(mean - np.quantile(mean, max((distances < 0).mean(), 2 / mean.size)))


def _registered(
    template: list[Image], maps: list[Image], start: Transform, pose: Affine, sides: tuple[int, ...]
) -> Transform:
    whole, transform = template[0].grid, start
    for times in sides:
        grid = upright(whole.corners(), times * whole.spacing[0])
        places, width = transform.places(grid), np.float32(3 * grid.spacing[0])
        fixed, moving = (
            np.stack([as_volume(np.tanh(one / width) * 1.2) for one in each], axis=-1)
            for each in (
                [resampled(one.array, whole, grid) for one in template],
                [warped(one.array, through(one.grid.inverse, places)) for one in maps],
            )
        )
        change = descend(Level(grid, fixed, moving, as_volume(np.ones(grid.shape))), 30)
        field: Field = change.then(transform).then(pose.inverse()).on(grid)
        transform = unfolded(field).then(pose)
    return transform


def _meshed(template: list[Image], values: list[int]) -> tuple[Floats, Surfaces]:
    grid = template[0].grid
    count = sum(len(surface(one.array, grid)[0]) for one in template)
    wanted = _POINTS[grid.ndim] * len(values) ** 0.5
    coarse = upright(grid.corners(), grid.spacing[0] * (count / wanted) ** (1 / (grid.ndim - 1)))
    points, cells, owners = [], [], list[int]()
    for value, one in zip(values, template, strict=True):
        field = resampled(one.array, grid, coarse)
        own, joined = surface(field, coarse) if (field < 0).sum() > 8 else surface(one.array, grid)
        cells.append(joined + len(owners))
        points.append(own)
        owners += [value] * len(own)
    surfaces, spread = Surfaces(np.vstack(cells), np.array(owners)), np.vstack(points)
    for _ in range(8):  # marching leaves points in clumps
        spread = _snapped(surfaces.averaging @ spread, template, surfaces, 1)
    return spread, surfaces


def _snapped(points: Floats, maps: list[Image], surfaces: Surfaces, rounds: int) -> Floats:
    """``points``, moved along their normals onto the surfaces. Neighbours share their moves."""
    for done in range(rounds):
        distances = np.empty(len(points))
        for value, one in zip(surfaces.values, maps, strict=True):
            own = surfaces.owners == value
            distances[own] = sample(as_volume(one.array), Lattice.of(one.grid), in_space(points[own]))
        limit = 3 * np.abs(distances).mean() + maps[0].grid.typical_side
        moves = -distances.clip(-limit, limit)[:, None] * surfaces.normals(points)
        for _ in range(1 if done == rounds - 1 else 3):
            moves = surfaces.averaging @ moves
        points = points + moves
    return points


def _plainer(shapes: Floats) -> Floats:
    """Each shape, with its weak modes damped. Put back on its surface, its points have slid together."""
    aligned = generalised_procrustes(shapes)
    space = PCA.fit(aligned.reshape(len(shapes), -1))
    kept = space.variances / (space.variances + space.variances.mean() / 2)
    plain = space.reconstruct(space.project(aligned.reshape(len(shapes), -1)) * kept).reshape(shapes.shape)
    return np.array(
        [procrustes(one, shape)(target) for one, shape, target in zip(aligned, shapes, plain, strict=True)]
    )
