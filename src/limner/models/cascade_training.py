"""Train a `Cascade` on a few labelled scans, each shown many times over in altered form."""

from dataclasses import dataclass, field

import numpy as np
from scipy import ndimage
from scipy.spatial.transform import Rotation
from scipy.special import expit

from limner.core.arrays import Bools, Floats
from limner.core.grid import Grid
from limner.core.image import Image, Labels
from limner.core.progress import announce
from limner.core.threads import thread_map
from limner.models.cascade import (
    SURE,
    Cascade,
    Question,
    Stage,
    main_parts,
    where_is_it,
    where_is_its_edge,
    windowed,
)
from limner.models.network import Network
from limner.numerics.channels import grey_values
from limner.numerics.filters import gaussian
from limner.numerics.resampling import coarsened, resampled, upright
from limner.numerics.sampling import thinned
from limner.numerics.warping import warped
from limner.registration.transforms import Field, through

#: An organ's size, the cube root of its volume, over the finest stage's voxel.
DETAIL = 60
_VARIANTS, _MOST_VARIANTS, _SAMPLES = 60, 400, 300_000
#: For each refining stage: its voxel in finest ones, its reach, and how badly its input is spoiled.
_REFINERS = ((2, 10, 1.3), (2, 6, 1.0), (1, 4, 0.3))
_HIDDEN, _SCHEDULE = (96, 48), [(3e-3, 5), (7.5e-4, 2), (1.5e-4, 1)]


@dataclass(frozen=True, eq=False)
class Example:
    """What training needs of a case, which is far less than all of its voxels."""

    #: The whole scan, coarsely; the organ's surroundings, finely; and its mask, on a part of their grid.
    scan: Image
    near: Image
    organ: Labels
    #: The array axis along which the scan's own voxels were longest.
    slice_axis: int

    @classmethod
    def of(cls, image: Image, mask: Labels) -> Example:
        grid, values = image.grid, grey_values(image)
        size = mask.size()
        whole = coarsened(grid, max(size / 32, _locating_side(grid, size) / 2))
        fine = coarsened(grid.cropped(mask.around(0.7 * size)), 0.8 * size / DETAIL)
        inside = resampled(mask.array[mask.bounds()], grid.cropped(mask.bounds()), fine, outside=0)
        organ = Labels(inside >= inside.max() / 2, fine)
        box = organ.around(0.15 * size + 2 * fine.spacing.max())
        return cls(
            Image(resampled(values, grid, whole), whole),
            Image(resampled(values, grid, fine), fine),
            Labels(organ.array[box].copy(), fine.cropped(box)),
            int(grid.spacing.round(2)[::-1].argmax()),
        )

    @property
    def size(self) -> float:
        return self.organ.size()


@dataclass(eq=False)
class _Variant:
    """An example as another patient and scanner might have given it."""

    scan: Image
    near: Image
    organ: Image
    window: Floats
    noise: float
    clipped: bool
    brightening: float
    bend: Field
    random: np.random.Generator
    question: Question = field(init=False)
    truth: Floats = field(init=False)

    @classmethod
    def of(cls, example: Example, window: Floats, fine: float, random: np.random.Generator) -> _Variant:
        scan, organ, width, ndim = example.scan, example.organ, float(np.ptp(window)), example.scan.grid.ndim
        if random.random() < 0.5:  # a shorter scan
            inner = scan.grid.window(organ.grid.corners(), 0)[0]
            kept = slice(
                random.integers(inner.start + 1), random.integers(inner.stop, scan.grid.shape[0] + 1)
            )
            part = (kept, *(slice(0, n) for n in scan.grid.shape[1:]))
            scan = Image(scan.array[kept], scan.grid.cropped(part))
        turn = Rotation.from_rotvec(
            random.normal(size=3) * ([0.06, 0.06, 0.12] if ndim == 3 else [0, 0, 0.12])
        )
        warp = np.eye(ndim + 1)
        warp[:-1, :-1] = turn.as_matrix()[:ndim, :ndim] @ (
            np.eye(ndim) + 0.04 * random.normal(size=(ndim, ndim))
        )
        warp[:-1, :-1] *= np.exp(0.06 * random.normal(size=ndim))
        whole, near, mask = (
            Image(each.array, Grid(each.grid.shape, warp @ each.grid.affine))
            for each in (scan, example.near, organ)
        )
        size = example.size
        knots = upright(whole.grid.corners(), 0.7 * size)
        return cls(
            whole,
            near,
            mask,
            window + width * random.uniform([-0.1, -0.25], [0.15, 0.2]),
            0.03 * width * fine * random.random() ** 2,
            random.random() < 0.5,
            0.06 * width * random.normal() * (random.random() < 0.5),
            Field(0.05 * size * random.normal(size=(ndim, *knots.shape)).astype(np.float32), knots),
            random,
        )

    def view(self, grid: Grid, *, whole: bool = False) -> Floats:
        """It also sets ``truth``, on that grid."""
        source, places = self.scan if whole else self.near, self.bend.places(grid)
        values, self.truth = (
            warped(one.array, through(one.grid.inverse, places)) for one in (source, self.organ)
        )
        values += np.float32(self.brightening) * self.truth
        values += np.float32(self.noise / grid.spacing.min()) * self.random.standard_normal(
            grid.shape, np.float32
        )
        return np.clip(values, float(self.window[0]), float(self.window[1])) if self.clipped else values

    def spoiled(self, estimate: Image, size: float, strength: float) -> Image:
        """A stage errs less on its training cases than it will on others. This makes up the difference."""
        grid, random = estimate.grid, self.random
        if not (estimate.array > 0).any():
            estimate = Image(SURE * (2 * self.truth - 1), grid)
        scale = 0.1 * size * random.uniform(0.6, 1.4)
        knots = upright(grid.corners(), 2 * scale, scale)
        noise = gaussian(resampled(random.standard_normal(knots.shape), knots, grid), scale / 2, grid.spacing)
        soft = gaussian(expit(estimate.array), scale * strength * random.uniform(0.3, 1), grid.spacing)
        odds = (20 * (soft - 0.5 + 0.22 * noise / noise.std() * np.minimum(1, 6 * soft))).clip(-SURE, SURE)
        agreeing = np.sign(odds) * np.minimum(np.abs(estimate.array), 2 * np.abs(odds))
        odds = np.where((odds > 0) == (estimate.array > 0), agreeing, 0.6 * odds)
        return Image(odds, grid) if random.random() < 0.65 and (odds > 0).any() else estimate

    def samples(self, count: int, *, locating: bool) -> tuple[Floats, Bools]:
        """Voxels drawn mostly near the true surface, and where the last estimate was wrong."""
        question = self.question
        truth = self.truth
        inside = (truth > 0.5).ravel()[question.voxels]
        soft = gaussian(truth, 2 if locating else 1.2).ravel()[question.voxels]
        weights = 4 * soft * (1 - soft)
        if locating:
            weights += 0.5 * inside
            weights += 1.5 * weights.mean() + 1e-9
        else:
            weights += 0.1 + 2 * np.abs(expit(question.odds.ravel()[question.voxels]) - inside)
        total = np.cumsum(weights, dtype=np.float64)
        chosen = np.searchsorted(total, (np.arange(count) + self.random.random(count)) * (total[-1] / count))
        chosen = chosen.clip(max=len(total) - 1)
        return question.context.at(question.voxels[chosen]).T, inside[chosen]


def fit_cascade(examples: list[Example], *, seed: int, effort: float = 1.0) -> Cascade:
    """``effort`` scales the number of variants and of samples, and so the time taken."""
    size = float(np.median([example.size for example in examples]))
    sides = np.median([np.abs(example.near.grid.axes).max(axis=1) for example in examples], axis=0)
    fine = np.maximum(size / DETAIL, sides)
    side = float(np.median([_locating_side(example.scan.grid, size) for example in examples]))
    coarse = np.maximum(max(side, 2 * fine.min()), fine)
    windows, shares = _windows(examples, coarse)
    cheapness = DETAIL**3 / 1.5 / np.prod(size / fine)  # of a variant, against a large organ's
    repeats = max(
        round(effort * np.clip(_VARIANTS * cheapness, _VARIANTS, _MOST_VARIANTS) / len(examples)), 1
    )
    variants = [
        _Variant.of(example, window, fine.min(), np.random.default_rng([seed, number, repeat]))
        for number, (example, window) in enumerate(zip(examples, windows, strict=True))
        for repeat in range(repeats)
    ]
    parts = int(np.median([_pieces(example.organ.array) for example in examples]))
    stages: list[Stage] = []

    def learn(spacing: Floats, reach: float, strength: float) -> None:
        def ask(variant: _Variant) -> tuple[Floats, Bools]:
            if stages:
                estimate = main_parts(variant.question.answered(stages[-1].network), parts)
                estimate = variant.spoiled(estimate, size, strength)
                variant.question = where_is_its_edge(variant.view, estimate, spacing, reach)
            else:
                grid = upright(variant.scan.grid.corners(), spacing)
                variant.question = where_is_it(windowed(variant.view(grid, whole=True), variant.window), grid)
            samples = variant.samples(int(_SAMPLES * effort) // len(variants) + 1, locating=not stages)
            if len(stages) == len(_REFINERS):
                del variant.question, variant.truth
            return samples

        announce("Training", len(stages), len(_REFINERS) + 1)
        features, inside = zip(*thread_map(ask, variants), strict=True)
        table = np.empty((sum(map(len, inside)), features[0].shape[1]), np.float32)
        network = Network.fit(
            np.concatenate(features, out=table), np.concatenate(inside), _HIDDEN, _SCHEDULE, seed=seed
        )
        stages.append(Stage(network, spacing, float(reach)))

    learn(coarse, 0, 0)
    for times, reach, strength in _REFINERS:
        if len(fine) == 2 and len(stages) == 1:  # a picture has less to go on, so it looks farther
            times *= 2
        learn(np.maximum(fine, min(times * fine.min(), max(size / 20, fine.min()))), reach, strength)
    return Cascade(np.median(windows, axis=0), shares, stages[0], stages[1:], parts)


def _locating_side(grid: Grid, size: float) -> float:
    """A voxel with which a whole scan is quick to search, and the organ still several across."""
    return max(
        size / 16, min(float(np.prod(grid.spacing * grid.size) / 300_000) ** (1 / grid.ndim), size / 4)
    )


def _windows(examples: list[Example], coarse: Floats) -> tuple[Floats, Floats]:
    """Each scan's window about the organ's intensity, and the typical shares of a scan below its ends.

    CT scans, whose units agree, all get one window. Others get their own, at those shares.
    """
    windows, scans = [], []
    for example in examples:
        scan, organ = example.scan, example.organ
        grid = upright(organ.grid.corners(), coarse / 2, 0.2 * example.size)
        values, inside = (
            resampled(example.near.array, example.near.grid, grid),
            resampled(organ.array, organ.grid, grid),
        )
        own = np.median(values[inside >= 0.9 * inside.max()])
        scans.append(some := thinned(scan.array.ravel(), 1 << 16))
        reach = 2.5 * np.quantile(np.abs(values[inside < 0.5] - own), 0.45)
        window = np.clip([own - reach, own + reach], *np.quantile(some, [0.002, 0.998]))
        windows.append(window if np.ptp(window) > 0 else [values.min(), values.max()])
    shares = np.median(
        [[np.mean(some < end) for end in window] for some, window in zip(scans, windows, strict=True)], axis=0
    )
    common = np.median(windows, axis=0)
    if np.abs(np.mean(windows, axis=1) - common.mean()).max() < 0.4 * np.ptp(common):
        return np.tile(common, (len(examples), 1)), shares
    return np.array([np.quantile(some, shares) for some in scans]), shares


def _pieces(mask: Bools) -> int:
    sizes = np.bincount(ndimage.label(mask, np.ones((3,) * mask.ndim))[0].ravel())[1:]
    return int(np.count_nonzero(sizes > 0.1 * sizes.max()))
