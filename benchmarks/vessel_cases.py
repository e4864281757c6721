"""The vessel benchmark's inputs: an image, clicks, and the truth to score against."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import ndimage
from scipy.spatial import KDTree

import limner
from benchmarks.data import DATA
from limner.core.arrays import Floats
from limner.core.grid import RAS_TO_LPS
from limner.metrics.centrelines import skeleton
from limner.numerics.curves import resample
from limner.numerics.filters import gaussian
from limner.phantoms.cardiac import cardiac_ct
from limner.phantoms.coronaries import STEP
from limner.phantoms.painting import paint_ellipsoid


@dataclass(frozen=True)
class Case:
    name: str
    image: limner.Image
    clicks: Floats
    truth: limner.VesselTree | limner.Labels
    lumen: limner.Labels | None
    tolerance: float
    dark: bool = False


def cardiac(seed: int, real_anatomy: bool = False) -> Case:
    phantom = cardiac_ct(seed, arteries=real_arteries() if real_anatomy else None)
    name = f"{'anatomy' if real_anatomy else 'cardiac'} {seed}"
    return Case(name, phantom.image, phantom.clicks, phantom.tree, phantom.lumen, 0.5)


def real_arteries() -> limner.VesselTree:
    """VMTK's lines, which each run from the aorta to a tip, as a tree that holds each stretch once."""
    branches: list[limner.Branch] = []
    for name in ("lca_cl.vtp", "rca_cl.vtp"):
        family: list[limner.Branch] = []
        for line in sorted(limner.read_tree(DATA / "coronary-anatomy" / name), key=lambda b: -b.length):
            rows = resample(np.column_stack([line.points, line.radii]), STEP)
            parent = -1
            if family:
                apart = np.array([KDTree(other.points).query(rows[:, :3])[0] for other in family])
                fork = np.flatnonzero(apart.min(axis=0) < 0.3)[-1]
                parent, rows = family[apart[:, fork].argmin()].id, rows[fork:]
            else:
                ostium = int(np.argmax(rows[:, 3] < 2.6))
                root = int(np.argmax(rows[:, 3]))
                rows[root + 1 : ostium, 3] = rows[ostium, 3]
                rows = rows[root:]
            family.append(limner.Branch(len(branches) + len(family), parent, rows[:, :3], rows[:, 3]))
        branches += family
    return limner.VesselTree(tuple(branches))


def patients_root(seed: int) -> tuple[limner.Image, Floats]:
    """A CT painted around a real aortic root and coronaries, and their model-labelled ostia."""
    random, mask = np.random.default_rng(seed), limner.read_labels(DATA / "coronary-anatomy" / "mask.mhd")
    box, blood = mask.around(12), random.uniform(300, 550)
    grid, lumen = mask.grid.cropped(box), mask.array[box] > 0
    ostia, volume = (
        np.array([(12.4, -162.9, -70.7), (-8.5, -192.9, -80.7)]),
        np.full(grid.shape, -70, np.float32),
    )
    for radius, value in ((34, 90), (22, blood)):
        paint_ellipsoid(volume, grid, ostia.mean(axis=0) + np.array([18, -5, -48]), radius * np.eye(3), value)
    volume[lumen] = blood
    noisy = gaussian(volume + random.normal(0, 200, grid.shape), random.uniform(0.35, 0.55), grid.spacing)
    return limner.Image(noisy.astype(np.int16), grid), ostia


def find_trunk_click(mask: limner.Labels, rank: float) -> Floats:
    """A point of the skeleton, chosen by the quantile ``rank`` of its width."""
    medial = skeleton(mask)
    return medial[
        np.argsort(medial[:, 3], kind="stable")[int(rank * (len(medial) - 1))], None, : mask.grid.ndim
    ]


def portal_vein(rank: float = 0.99) -> Case:
    image = limner.read_image(DATA / "liver-dicom" / "ct")
    mask = limner.read_labels(DATA / "liver-dicom" / "portalvein")
    return Case(f"portal {rank}", image, find_trunk_click(mask, rank), mask, mask, image.grid.spacing.max())


def xray(number: int, rank: float = 0.9) -> Case:
    image = limner.read_image(DATA / "xray-angiograms" / "images" / f"{number}.png")
    mask = limner.read_labels(DATA / "xray-angiograms" / "labels" / f"{number}.png")
    parts = ndimage.label(mask.array, np.ones((3, 3)))[0]
    largest = limner.Labels(parts == 1 + np.bincount(parts.ravel())[1:].argmax(), mask.grid)
    return Case(f"xray {number}", image, find_trunk_click(largest, rank), largest, largest, 2.0, dark=True)


def aorta() -> Case:
    image = limner.read_image(DATA / "angiography" / "aorta.mha")
    lines = limner.read_tree(DATA / "angiography" / "aorta-centerline.vtp")
    truth = limner.VesselTree(tuple(replace(line, points=line.points * RAS_TO_LPS) for line in lines))
    return Case("aorta", image, truth.points[None, 10], truth, None, image.grid.spacing.max())
