"""A walk that turns into a run, rendered on noise from real silhouettes (Florin, 2007, section 3.2.4)."""

import numpy as np
import tifffile

from benchmarks.data import DATA
from limner.core.arrays import Array, Bools
from limner.metrics.regions import dice

PEOPLE = ("daria", "denis", "eli", "ido")
OCCLUSIONS = ("none", "horizontal", "vertical")
_WALKING, _FRAMES, _WIDTH = 30, 58, 320


def _columns(masks: Bools) -> Array:
    return np.array([np.nonzero(mask)[1].mean() for mask in masks])


def _rightward(name: str) -> Bools:
    masks = tifffile.imread(DATA / "silhouettes" / f"{name}.tif") > 0
    columns = _columns(masks)
    return np.pad(
        masks if columns[-1] > columns[0] else masks[..., ::-1], ((0, 0), (0, 0), (20, _WIDTH - 200))
    )


def walk_then_run(person: str) -> Bools:
    """The run takes over at the posture most like the walk's last."""
    walk, run = _rightward(f"{person}_walk")[3 : 3 + _WALKING], _rightward(f"{person}_run")
    end = np.argwhere(walk[-1]).mean(axis=0)
    starts = range(len(run) - (_FRAMES - _WALKING))
    shifts = [np.rint(end - np.argwhere(run[n]).mean(axis=0)).astype(int) for n in starts]
    best = max(starts, key=lambda n: dice(np.roll(run[n], shifts[n], (0, 1)), walk[-1]))
    return np.concatenate([walk, np.roll(run[best + 1 :], shifts[best], (1, 2))])[:_FRAMES]


def rendered(masks: Bools, occlusion: str, noise: float = 25.0, seed: int = 0) -> Array:
    """Grey 80 on 180. A bar of 180 hides the middle third for 20 frames, or stands in the way, as wide."""
    shown = masks.copy()
    if occlusion == "horizontal":
        rows = np.flatnonzero(masks[30].any(axis=1))
        shown[24:44, rows[len(rows) // 3] : rows[2 * len(rows) // 3]] = False
    if occlusion == "vertical":
        middle, width = round(_columns(masks)[40]), round(masks.any(axis=1).sum(axis=1).mean())
        shown[..., middle - width // 2 : middle + width // 2] = False
    pictures = np.where(shown, 80, 180) + np.random.default_rng(seed).normal(0, noise, masks.shape)
    return pictures.clip(0, 255).astype(np.uint8)
