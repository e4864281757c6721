"""The dense vessel detector, evaluated on one tile of an isotropic grid."""

from dataclasses import dataclass

import numpy as np

from limner.core.arrays import Array, Floats, Ints
from limner.core.grid import Grid
from limner.models.pretrained.runner import run_network
from limner.numerics.resampling import resampled

#: Output channels. All but ``LOG_RADIUS`` are logits; ``UPSTREAM`` is the first of three, in z, y, x order.
LUMEN, CENTERLINE, CONTACT, LOG_RADIUS, REFERENCE, UPSTREAM = range(6)
#: The context tile's spacing, and its extent beyond the tile, in voxels of the tile.
CONTEXT_FACTOR, CONTEXT_MARGIN = 4, 32
#: The contrast of a volume's tile is raised by at most this factor.
MAX_TILE_GAIN = 4.0


@dataclass(frozen=True, eq=False)
class DetectorInput:
    """An image with bright vessels, and the scale and intensity range at which the detector reads it."""

    #: A volume; a 2D image is a single slice.
    array: Array
    array_grid: Grid
    #: The isotropic grid on which the detector runs. A single slice stays one.
    grid: Grid
    lumen_intensity: float
    #: ``lumen_intensity`` less the intensity around the vessel; negative for dark vessels.
    contrast: float

    @property
    def planar(self) -> bool:
        return self.grid.shape[0] == 1

    @property
    def spacing(self) -> float:
        return float(self.grid.spacing[0])

    @property
    def tile_shape(self) -> Ints:
        return np.array([1, 128, 128] if self.planar else [64, 64, 64])

    def sample_tile(self, start: Ints, shape: Ints, step: Ints) -> Floats:
        """Return normalised intensities in blocks of ``step`` voxels from ``start``, all in array order."""
        tile_grid = Grid.regular(
            tuple(shape),
            self.grid.spacing * step[::-1],
            self.grid.to_world((start + (step - 1) / 2)[::-1]),
            self.grid.direction,
        )
        roi_slices = self.array_grid.window(tile_grid.corners(), self.spacing * step.max())
        values = resampled(self.array[roi_slices], self.array_grid.cropped(roi_slices), tile_grid)
        return (values - np.float32(self.lumen_intensity)) / np.float32(self.contrast)


def build_isotropic_grid(grid: Grid, spacing: float) -> Grid:
    """Return a grid of ``spacing`` mm with the extent of the 3D ``grid``.

    Its axes are those of ``grid`` in the order and direction nearest to the patient's, so that it does not
    depend on how the voxels are stored. An axis of one voxel comes last.
    """
    patient_axes, signs = np.transpose(grid.nearest_axes())
    order = np.lexsort((patient_axes, np.array(grid.size) == 1))
    direction = (grid.direction * signs)[:, order]
    size = np.where(np.array(grid.size) > 1, np.ceil(grid.size * grid.spacing / spacing - 1e-3), 1)[order]
    origin = grid.corners().mean(axis=0) - direction @ (spacing * (size - 1) / 2)
    return Grid.regular(tuple(size[::-1].astype(int)), spacing, origin, direction)


def detect_tile(detector_input: DetectorInput, start: Ints) -> tuple[Floats, Floats]:
    """Return the normalised tile at array index ``start``, and the detector's channels on it."""
    shape = detector_input.tile_shape
    step, margin = np.where(shape > 1, CONTEXT_FACTOR, 1), CONTEXT_MARGIN * (shape > 1)
    tile = detector_input.sample_tile(start, shape, np.ones(3, int))
    context = detector_input.sample_tile(start - margin, (shape + 2 * margin) // step, step)
    # A tree's contrast can be far lower than at the click, as where the portal vein enters the liver.
    gain = np.float32(
        1 if detector_input.planar else 1 / np.clip(-np.median(tile[::2, ::2, ::2]), 1 / MAX_TILE_GAIN, 1)
    )
    if detector_input.planar:
        maps = run_network("vessel_detector_2d", tile=tile[None], context=context[None])[0]
        return tile, np.insert(maps, UPSTREAM, 0, axis=0)[:, None]
    return tile, run_network(
        "vessel_detector_3d", tile=gain * tile[None, None], context=gain * context[None, None]
    )[0]
