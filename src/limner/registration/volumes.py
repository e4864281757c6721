"""The signed volume of each cell of a bent lattice."""

import numpy as np

from limner.core.arrays import Floats
from limner.core.jit import kernel, kernel_inline


def least_volumes(places: Floats, unit: float) -> Floats:
    """For ``places[axis, ...]``: the least volume, in ``unit``s, that the edges at a cell's corners span."""
    least = np.full([max(n - 1, 0) for n in places.shape[1:]], np.inf, np.float32)
    if len(places) == 2:  # as a slab, one unit thick
        flat, places = places, np.zeros((3, 2, *places.shape[1:]), np.float32)
        places[:2], places[2, 1] = flat[:, None], 1
    _least(np.ascontiguousarray(places, np.float32), 1 / unit, least if least.ndim == 3 else least[None])
    return least


@kernel_inline
def _line(places: Floats, z: int, y: int) -> tuple[Floats, Floats, Floats]:
    return places[0, z, y], places[1, z, y], places[2, z, y]


@kernel
def _least(places: Floats, scale: float, least: Floats) -> None:
    for z in range(least.shape[0]):
        for y in range(least.shape[1]):
            row = least[z, y]
            for corner in range(8):
                near, side, level = corner & 1, corner >> 1 & 1, corner >> 2
                # The edges along y and z point away from the corner, which from a far side turns the sign.
                signed = np.float32(scale * (1 - 2 * side) * (1 - 2 * level))
                px, py, pz = _line(places, z + level, y + side)
                qx, qy, qz = _line(places, z + level, y + 1 - side)
                rx, ry, rz = _line(places, z + 1 - level, y + side)
                for x in range(len(row)):
                    at = np.uint64(x + near)
                    bx, by, bz = qx[at] - px[at], qy[at] - py[at], qz[at] - pz[at]
                    cx, cy, cz = rx[at] - px[at], ry[at] - py[at], rz[at] - pz[at]
                    volume = (
                        (px[x + 1] - px[x]) * (by * cz - bz * cy)
                        + (py[x + 1] - py[x]) * (bz * cx - bx * cz)
                        + (pz[x + 1] - pz[x]) * (bx * cy - by * cx)
                    )
                    row[x] = min(row[x], signed * volume)
