"""Fuse by patches a tile at a time, keeping for each voxel its two likeliest labels."""

import itertools
import math
from dataclasses import dataclass

import numpy as np

from limner.core.arrays import Floats, Ints
from limner.core.threads import thread_map
from limner.methods.atlas.patches import Patches, tile_votes
from limner.methods.atlas.shelf import Shelf


@dataclass(frozen=True, eq=False)
class Verdict:
    #: ``[2, z, y, x]``: the likeliest label's number and the runner-up's, and their chances.
    leaders: Ints
    shares: Floats
    #: If asked for: ``[label, z, y, x]``.
    chances: Floats | None


def fused_by_patches(
    target: Floats, shelf: Shelf, values: Ints, patches: Patches, method: str, *, probabilities: bool
) -> Verdict:
    """``target`` is a volume of `comparable` values, and ``values`` are what the label numbers stand for."""
    verdict = Verdict(
        np.empty((2, *target.shape), np.uint8),
        np.empty((2, *target.shape), np.float16),
        np.empty((len(values), *target.shape), np.float32) if probabilities else None,
    )
    rising = np.argsort(values)  # so that a tie does not depend on the atlases' order

    def fuse(core: tuple[slice, ...]) -> None:
        wanted = np.array(
            [(part.start - n, part.stop + n) for part, n in zip(core, patches.halo, strict=True)]
        )
        there = wanted.clip(0, np.array(target.shape)[:, None])
        window, margins = tuple(slice(*ends) for ends in there), np.abs(wanted - there).tolist()
        images, labels = (
            np.pad(np.moveaxis(each, 0, -1), [*margins, (0, 0)], "edge") for each in shelf.read(window)
        )
        own = np.pad(target[window], margins, "edge")
        votes = tile_votes(
            own, images.astype(np.float32, "C"), np.ascontiguousarray(labels), len(values), patches, method
        )
        if verdict.chances is not None:
            verdict.chances[:, *core] = np.moveaxis(votes, -1, 0)
        votes = votes[..., rising]
        for leaders, shares in zip(verdict.leaders, verdict.shares, strict=True):
            best = votes.argmax(axis=-1, keepdims=True)
            leaders[core], shares[core] = rising[best[..., 0]], np.take_along_axis(votes, best, -1)[..., 0]
            np.put_along_axis(votes, best, 0, -1)

    side = 36 if len(target) > 1 else 128
    thread_map(fuse, itertools.product(*(_pieces(size, side) for size in target.shape)))
    return verdict


def _pieces(size: int, side: int) -> list[slice]:
    step = 4 * math.ceil(size / math.ceil(size / side) / 4)  # which keeps all patches on one lattice
    return [slice(start, min(start + step, size)) for start in range(0, size, step)]
