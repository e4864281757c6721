"""One narrow-band level-set solver, for 2D and 3D with physical spacing.

The surface moves outward at ``speed - curvature * edges * k - attraction * (grad edges . n)``, where
k is the sum of its principal curvatures and n its outward normal. Its function is negative inside.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from limner.core.arrays import Array, Floats, Ints
from limner.core.jit import kernel, kernel_inline
from limner.core.threads import in_chunks
from limner.numerics.eikonal import bordered, stencil, upwind_arrival
from limner.numerics.vectors import Vector

# On each side, three layers of voxels move, and two more lend their values to the curvature's stencil.
_MOVING, _LAYERS = 3, 5
_ROUND = 1.0  # voxels that the surface may move between redistancings
_FAR, _RIM = 0, 255
_CHUNK = 8192

_Offsets = tuple[int, int, int]


class _Field(NamedTuple):
    """Flattened arrays with a rim. ``layer`` counts from 1 at the surface."""

    phi: Floats
    #: While redistancing, how far each voxel was that the last round moved.
    evolved: Floats
    layer: Array
    edges: Floats
    offsets: _Offsets
    inverse: Vector


class Front:
    """A surface, kept as a signed distance in a band around it."""

    def __init__(self, phi: Floats, spacing: ArrayLike = 1.0, edges: Floats | None = None) -> None:
        """``phi`` need only have the right zeros. ``edges`` falls from 1 toward 0 where the image has one."""
        if not np.isfinite(phi).all() or (edges is not None and edges.shape != phi.shape):
            raise ValueError("phi must be finite, and edges of its shape")
        self.sides = np.broadcast_to(np.asarray(spacing, np.float64), phi.ndim)
        self._inner = (slice(1, -1),) * phi.ndim
        self._phi = np.pad(np.asarray(phi, np.float32), 1, "edge")
        stopping = (
            np.ones_like(self._phi) if edges is None else np.pad(np.asarray(edges, np.float32), 1, "edge")
        )
        layer = bordered(np.zeros(phi.shape, np.uint8), _RIM, np.uint8).ravel()
        self._field = _Field(
            self._phi.ravel(),
            np.full(layer.shape, np.inf, np.float32),
            layer,
            stopping.ravel(),
            *stencil(self._phi.shape, self.sides),
        )
        # Edges lie between 0 and 1, which bounds their slope.
        self._steepest = 0.0 if edges is None else 0.5 / self.sides.min()
        self._band = np.flatnonzero(layer == _FAR)
        self._spare = np.empty_like(self._band)
        self._unpadded = bordered(np.arange(phi.size).reshape(phi.shape), -1, np.int32).ravel()
        self._count = self._moving = len(self._band)
        self._redistance()

    @property
    def phi(self) -> Floats:
        """The signed distance within three voxels of the surface; further off, only its sign is right."""
        return self._phi[self._inner]

    @property
    def band(self) -> Ints:
        """The voxels that `advance` moves, as indices into the flattened array."""
        return np.asarray(self._unpadded[self._band[: self._moving]])

    def at(self, voxels: Ints) -> Floats:
        """`phi` at indices into the flattened array."""
        return np.asarray(self.phi[np.unravel_index(voxels, self.phi.shape)])

    def advance(
        self, speed: Floats, curvature: float, attraction: float, longest: float
    ) -> tuple[float, Floats]:
        """Move for one round, of at most ``longest`` in time, with a ``speed`` for each of `band`.

        Returns the time taken, and how far the surface went at each voxel that it lay beside.
        """
        field, band = self._field, self._band[: self._moving]
        speeds = np.require(np.broadcast_to(speed, band.shape), np.float32, ["C", "W"])
        if not np.isfinite(speeds).all():
            raise ValueError("speeds must be finite")
        inverse = np.array(field.inverse)
        fastest = float(np.abs(speeds).max(initial=0) + abs(attraction) * self._steepest)
        rate = fastest * np.linalg.norm(inverse) + 2 * curvature * inverse @ inverse
        if rate == 0 or not len(band):
            return longest, np.zeros(0)
        duration = min(longest, _ROUND * self.sides.min() / (fastest + 0.25 * curvature * inverse.max()))
        steps = math.ceil(duration * rate / 0.9)
        surface = band[np.abs(field.phi[band]) < 0.3 * self.sides.min()]
        surface = surface if len(surface) else band[field.layer[band] == 1]
        before, moved = field.phi[surface], np.empty(len(band), np.float32)
        terms = (duration / steps, float(curvature), float(attraction))
        for _ in range(steps):
            in_chunks(
                lambda a, b: _step(field, band[a:b], speeds[a:b], *terms, moved[a:b]), len(band), _CHUNK
            )
            _scatter(field, band, moved)
        self._redistance()
        return duration, before - field.phi[surface]

    def _redistance(self) -> None:
        old, far = self._band[: self._count], float((_LAYERS + 1) * self.sides.max())
        self._moving, self._count = _rebuild(
            self._field, old, self._spare, np.empty(len(old), np.float32), far
        )
        self._band, self._spare = self._spare, self._band


@dataclass(frozen=True, eq=False)
class Evolution:
    time: float
    rounds: int
    #: Whether it came to rest, or vanished, before its time or its rounds ran out.
    converged: bool


#: Given all the fronts, an outward speed at each voxel of each one's `Front.band`. Region terms and
#: shape priors plug in here; it is asked again after every round.
type Speeds = Callable[[list[Front]], list[Floats]]


def evolve(
    fronts: list[Front],
    speeds: Speeds | None = None,
    *,
    curvature: float = 0.0,
    attraction: float = 0.0,
    time: float = np.inf,
    rounds: int = 500,
    tolerance: float = 0.02,
) -> Evolution:
    """Move ``fronts`` until ``time``, or until under ``tolerance`` of their surface still travels."""
    elapsed, resting = 0.0, 0
    for done in range(1, rounds + 1):
        fields = speeds(fronts) if speeds else [np.zeros(1)] * len(fronts)
        moves = [
            f.advance(speed, curvature, attraction, time - elapsed)
            for f, speed in zip(fronts, fields, strict=True)
        ]
        elapsed += min(duration for duration, _ in moves)
        # A creeping front is told from one at rest by comparing with the most that a round allows.
        travelling = max(
            np.mean(np.abs(way) > 0.05 * _ROUND * front.sides.min()) if len(way) else 0.0
            for front, (_, way) in zip(fronts, moves, strict=True)
        )
        resting = resting + 1 if travelling < tolerance else 0
        if elapsed >= time * (1 - 1e-9) or (resting >= 2 and time == np.inf):
            return Evolution(elapsed, done, resting > 0)
    return Evolution(elapsed, rounds, False)


@kernel_inline
def _near(field: _Field, voxel: int, axis: int) -> tuple[int, int]:
    """The offsets to both neighbours along ``axis``. At the image's border a voxel is its own neighbour."""
    offset = field.offsets[axis]
    return (
        0 if field.layer[np.uint64(voxel - offset)] == _RIM else -offset,
        0 if field.layer[np.uint64(voxel + offset)] == _RIM else offset,
    )


@kernel_inline
def _value(array: Floats, voxel: int) -> float:
    return float(array[np.uint64(voxel)])


@kernel_inline
def _along(
    field: _Field, voxel: int, near: tuple[int, int], axis: int, speed: float, pull: float
) -> tuple[float, float, float, float]:
    """The centred first and second derivatives, the squared upwind one for ``speed``, and the advection."""
    inverse, here = field.inverse[axis], _value(field.phi, voxel)
    back = (here - _value(field.phi, voxel + near[0])) * inverse
    ahead = (_value(field.phi, voxel + near[1]) - here) * inverse
    upwind = max(back, -ahead, 0.0) if speed > 0.0 else max(-back, ahead, 0.0)
    drift = (
        pull * 0.5 * inverse * (_value(field.edges, voxel + near[0]) - _value(field.edges, voxel + near[1]))
    )
    return (
        0.5 * (back + ahead),
        (ahead - back) * inverse,
        upwind * upwind,
        drift * (back if drift > 0.0 else ahead),
    )


@kernel_inline
def _mixed(phi: Floats, voxel: int, a: tuple[int, int], b: tuple[int, int]) -> float:
    rising = _value(phi, voxel + a[1] + b[1]) + _value(phi, voxel + a[0] + b[0])
    return 0.25 * (rising - _value(phi, voxel + a[0] + b[1]) - _value(phi, voxel + a[1] + b[0]))


@kernel
def _step(
    field: _Field, band: Ints, speeds: Floats, time: float, curvature: float, pull: float, moved: Floats
) -> None:
    phi, (u, v, w) = field.phi, field.inverse
    for n in range(len(band)):
        voxel, speed = band[n], float(speeds[n])
        a, b, c = _near(field, voxel, 0), _near(field, voxel, 1), _near(field, voxel, 2)
        x, xx, x_up, x_drift = _along(field, voxel, a, 0, speed, pull)
        y, yy, y_up, y_drift = _along(field, voxel, b, 1, speed, pull)
        z, zz, z_up, z_drift = _along(field, voxel, c, 2, speed, pull)
        twist = x * y * u * v * _mixed(phi, voxel, a, b)
        if w:
            twist += z * w * (x * u * _mixed(phi, voxel, a, c) + y * v * _mixed(phi, voxel, b, c))
        # The Laplacian less the second derivative along the normal is the curvature times the slope.
        bend = (
            xx
            + yy
            + zz
            - (x * x * xx + y * y * yy + z * z * zz + 2.0 * twist) / (x * x + y * y + z * z + 1e-12)
        )
        change = curvature * _value(field.edges, voxel) * bend - speed * math.sqrt(x_up + y_up + z_up)
        moved[n] = _value(phi, voxel) + time * (change - x_drift - y_drift - z_drift)


@kernel
def _scatter(field: _Field, band: Ints, values: Floats) -> None:
    for n in range(len(band)):
        field.phi[np.uint64(band[n])] = values[n]


@kernel
def _rebuild(field: _Field, old: Ints, band: Ints, kept: Floats, far: float) -> tuple[int, int]:
    """Make the function a distance again, in a new ``band`` that is listed layer by layer.

    Returns the number of voxels that move, and of all in the band.
    """
    phi, layer, count = field.phi, field.layer, 0
    for voxel in old:
        here, slope, steepest = _value(phi, voxel), 0.0, 0.0
        for axis in range(3):
            near = _near(field, voxel, axis)
            back, ahead = _value(phi, voxel + near[0]), _value(phi, voxel + near[1])
            slope += ((ahead - back) * field.inverse[axis] * (0.5 if near[0] and near[1] else 1.0)) ** 2
            for other in (back, ahead):
                if (other < 0.0) != (here < 0.0):
                    steepest = max(steepest, abs(other - here) * field.inverse[axis])
        if steepest:  # dividing by the slope leaves the zero where it is
            slope = max(math.sqrt(slope), 0.7 * steepest)
            band[count], kept[count] = voxel, here if 0.85 < slope < 1.15 else here / slope
            count += 1
    for voxel in old:
        field.evolved[voxel] = abs(phi[voxel]) if layer[voxel] <= _MOVING else math.inf
        phi[voxel], layer[voxel] = -far if phi[voxel] < 0.0 else far, _FAR
    for n in range(count):
        phi[band[n]], layer[band[n]] = kept[n], 1
    start = moving = 0
    for number in range(2, _LAYERS + 1):
        start, stop = start, count
        for n in range(start, stop):
            for way in range(6):
                other = band[n] + field.offsets[way >> 1] * (1 - 2 * (way & 1))
                if layer[np.uint64(other)] == _FAR:
                    layer[np.uint64(other)], band[count] = number, other
                    count += 1
        for n in range(stop, count):
            _from_neighbours(field, band[n])
        for n in range(count - 1, stop - 1, -1):  # and back, for a voxel may depend on its own layer
            _from_neighbours(field, band[n])
        start, moving = stop, count if number <= _MOVING else moving
    return moving, count


@kernel_inline
def _from_neighbours(field: _Field, voxel: int) -> None:
    a, b, c = _nearer(field, voxel, 0), _nearer(field, voxel, 1), _nearer(field, voxel, 2)
    distance = upwind_arrival(a, b, c, field.inverse, 1.0)
    # First-order distances would shrink a convex shape a little each round, so a value that fits stays.
    if abs(_value(field.evolved, voxel) - distance) * max(field.inverse) < 0.3:
        distance = _value(field.evolved, voxel)
    field.phi[np.uint64(voxel)] = -distance if _value(field.phi, voxel) < 0.0 else distance


@kernel_inline
def _nearer(field: _Field, voxel: int, axis: int) -> float:
    back, ahead = _near(field, voxel, axis)
    return min(abs(_value(field.phi, voxel + back)), abs(_value(field.phi, voxel + ahead)))
