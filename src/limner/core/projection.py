"""How an X-ray machine sees the patient."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from limner.core.arrays import Floats
from limner.core.errors import InputError


@dataclass(frozen=True, eq=False)
class Projection:
    #: 3 x 4, from LPS mm to (column, row). Its last row gives the depth from the source, up to its sign.
    matrix: Floats

    def __post_init__(self) -> None:
        try:
            matrix = np.array(self.matrix, dtype=np.float64)
        except TypeError, ValueError:
            matrix = np.empty(0)
        if matrix.shape != (3, 4) or not np.isfinite(matrix).all():
            raise InputError("a projection is 3 rows of 4 numbers, with none missing, infinite or text")
        lengths = np.linalg.norm(matrix[:, :3], axis=1)
        if not lengths.all() or abs(np.linalg.det(matrix[:, :3] / lengths[:, None])) < 1e-6:
            raise InputError("this projection has no source point: give a perspective one, from mm to pixels")
        object.__setattr__(self, "matrix", matrix / lengths[2])

    @classmethod
    def c_arm(
        cls,
        primary: float,
        secondary: float,
        source_to_isocentre: float,
        source_to_detector: float,
        pixel: ArrayLike,
        shape: tuple[int, ...],
    ) -> Projection:
        """With the isocentre at the origin, and the head up (DICOM PS3.3, C.8.7.5.1.2).

        The angles, in degrees, are the detector's: positive toward the patient's left, and toward the head.
        ``pixel`` is a pixel's width and height on the detector, and ``shape`` is its rows and columns.
        """
        alpha, beta = np.radians([primary, secondary])
        beam = np.array([np.sin(alpha) * np.cos(beta), -np.cos(alpha) * np.cos(beta), np.sin(beta)])
        right = np.array([np.cos(alpha), np.sin(alpha), 0])
        view = np.column_stack([[right, np.cross(right, beam), beam], [0, 0, source_to_isocentre]])
        camera = np.eye(3)
        camera[[0, 1], [0, 1]] = source_to_detector / np.asarray(pixel, dtype=np.float64)
        camera[:2, 2] = (shape[1] - 1) / 2, (shape[0] - 1) / 2
        return cls(camera @ view)

    def __call__(self, points: Floats) -> Floats:
        """The column and row of each of ``points[..., axis]``."""
        homogeneous = points @ self.matrix[:, :3].T + self.matrix[:, 3]
        return np.asarray(homogeneous[..., :2] / homogeneous[..., 2:])

    def slopes(self, points: Floats) -> Floats:
        """``[point, pixel axis, patient axis]``: pixels for each mm that a point moves."""
        depths = points @ self.matrix[2, :3] + self.matrix[2, 3]
        return np.asarray(
            (self.matrix[:2, :3] - self(points)[..., None] * self.matrix[2, :3]) / depths[:, None, None]
        )

    def magnification(self, point: Floats) -> float:
        """Pixels for each mm across the beam at ``point``."""
        return float(np.sqrt(np.prod(np.linalg.svd(self.slopes(point[None])[0], compute_uv=False))))

    @property
    def source(self) -> Floats:
        return np.asarray(-np.linalg.solve(self.matrix[:, :3], self.matrix[:, 3]))
