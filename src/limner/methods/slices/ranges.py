"""Range scans: a whole surface from a few of its rows (thesis 2.7)."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike
from scipy import ndimage

from limner.core.arrays import Floats, Ints
from limner.core.errors import InputError
from limner.models.sparse import SparseModel
from limner.numerics.curves import interpolate_rows
from limner.numerics.pca import PCA

_MAX_ROWS = 2048


@dataclass(frozen=True, eq=False)
class RangeModel:
    """Depth maps of one kind of object, ``[row, column]``, all framed alike. NaN is a missing point."""

    sparse: SparseModel
    eigenmaps: PCA
    #: The variance of what changes from one point to the next, which no few rows can foretell.
    roughness: float

    @classmethod
    def fit(cls, scans: ArrayLike) -> RangeModel:
        """Learn from whole ``scans[scan, row, column]``."""
        given = np.asarray(scans, np.float64)
        if given.ndim != 3 or len(given) < 3 or not 4 <= min(given.shape[1:]) <= given.shape[1] <= _MAX_ROWS:
            raise InputError(f"give at least 3 scans of one size, with 4 to {_MAX_ROWS} rows")
        if not np.isfinite(given).any(axis=(1, 2)).all():
            raise InputError("a scan has no points at all")
        maps = np.stack(
            [interpolate_rows(np.arange(len(scan), dtype=float), *_measured(scan)) for scan in given]
        )
        missing = np.isnan(given).mean(axis=(0, 2))
        roughness = float(np.square(np.diff(maps, axis=2)).mean()) / 2
        return cls(SparseModel.fit(maps, missing), PCA.fit(maps.reshape(len(maps), -1), most=50), roughness)

    def key_rows(self, count: int | None = None) -> Ints:
        """The rows most worth scanning. By default the Schwarz criterion says how many."""
        return self.sparse.keys(count, self.roughness)

    def reconstruct(self, scan: ArrayLike, method: Literal["sparse", "pca", "linear"] = "sparse") -> Floats:
        """The whole depth map, from a ``scan`` that is NaN wherever nothing was measured.

        Stray points far off their row's curve are passed over.
        """
        given, mean = np.asarray(scan, np.float64), self.sparse.mean
        if given.shape != mean.shape or not np.isfinite(given).any():
            raise InputError(f"the scan must have the shape {mean.shape}, and some points")
        keys, rows = _measured(given)
        if method == "sparse":
            return self.sparse.reconstruct(keys, rows, 0.1 * self.roughness)
        if method == "linear":
            return interpolate_rows(np.arange(len(mean), dtype=float), keys, rows)
        if method != "pca":
            raise InputError(f"there is no method {method!r}: choose from sparse, pca and linear")
        known = np.isin(np.arange(mean.size) // mean.shape[1], keys)
        # Neighbouring points err together, so that a row tells less than its length suggests.
        noise = (self.roughness + 1e-12) * mean.shape[1] / 4
        return self.eigenmaps.given(known, rows.ravel(), noise).mean.reshape(mean.shape)


def _mended(row: Floats) -> Floats:
    """A row with its missing points, and those far from their neighbours' median, bridged."""
    at = np.flatnonzero(np.isfinite(row))
    median = ndimage.median_filter(row[at], 7, mode="mirror")  # which keeps steps in depth
    change = np.abs(row[at] - median)
    usual = np.median(np.abs(np.diff(median, append=median[-1]))) + np.median(change) + 0.005 * np.ptp(median)
    kept = at[change <= 5 * usual]
    return np.asarray(np.interp(np.arange(len(row)), kept, row[kept]))


def _measured(scan: Floats) -> tuple[Ints, Floats]:
    keys = np.flatnonzero(np.isfinite(scan).any(axis=1))
    return keys, np.stack([_mended(row) for row in scan[keys]])
