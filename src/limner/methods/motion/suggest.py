"""``limner suggest`` for sequences: which frames are worth drawing."""

from collections.abc import Mapping

import numpy as np

from limner.core.arrays import Floats
from limner.core.errors import collecting
from limner.core.interop import ImageLike
from limner.methods.motion.clips import Clip
from limner.methods.motion.cycles import closes, frames_apart, thumbnails
from limner.methods.motion.track import track
from limner.models.motion import MotionModel, check_model
from limner.models.sparse import SparseModel

_MOST_FRAMES = 120  # that are compared
_USUAL_COUNT = 4


def key_frames(
    clip: Clip,
    labels: ImageLike | Mapping[int, ImageLike] | None,
    model: MotionModel | None,
    count: int | None,
) -> dict[int, list[int]]:
    """By label. With neither labels nor a model, the frames are those that best stand for the pictures."""
    if labels is not None and (drawn := clip.drawn(labels)):
        with collecting():
            result = track(clip.source, drawn, model=model)
        return {
            label: _further(curve.status, curve.confidence, curve.sizes, count or 1, result.cycle)
            for label, curve in result.curves.items()
        }
    frames, box = [clip[n] for n in range(len(clip))], clip.plain.corners()
    if model:
        check_model(model, clip.plain.ndim)
        cycle = bool(model.cycle) or closes(frames, box)
        return {
            habit.label: habit.key_frames(len(clip), count, cycle=cycle).tolist() for habit in model.habits
        }
    some = np.arange(0, len(clip), len(clip) // _MOST_FRAMES + 1)
    small = thumbnails([frames[n] for n in some], box).astype(np.float64)
    small -= small.mean(axis=0)
    covariance = small @ small.T / small.shape[1]
    sparse = SparseModel(
        small, covariance + np.trace(covariance) + 1e-9, np.ones(len(some)), np.zeros(len(some))
    )
    return {1: some[sparse.keys(count or _USUAL_COUNT)].tolist()}


def _further(status: list[str], confidence: Floats, sizes: Floats, count: int, cycle: bool) -> list[int]:
    """Frames far from the drawn ones in time and in size, and those that tracking was least sure of."""
    keys = [n for n, one in enumerate(status) if one == "drawn"]
    logs, first = np.log(np.nan_to_num(sizes, nan=float(np.nanmean(sizes)))), len(keys)
    while len(keys) < min(first + count, len(status)):
        gaps = frames_apart(len(status), np.array(keys), cycle)
        apart = gaps / len(status) + np.abs(logs[:, None] - logs[keys])
        keys.append(int((apart.min(axis=1) * (1.5 - confidence)).argmax()))
    return keys[first:]
