"""Least-squares fit of `cross_section_model` to consecutive cross-sections, in the model's units."""

import numpy as np
from scipy.linalg import solveh_banded

from limner.core.arrays import Bools, Floats
from limner.methods.vessels.lumen.cross_section_model import (
    BACKGROUND_TERMS,
    BLUR_SIGMA,
    CALCIFICATIONS,
    LUMEN_INTENSITY,
    PARAMETER_COUNT,
    RADIUS,
    WALL_INTENSITY,
    WALL_RADIUS,
    X,
    Y,
    render_sections,
)

#: Random walk standard deviation of each shared parameter, per PSF sigma of arc length.
_RANDOM_WALK_STD = np.array([0.2, 0.2, 0.6, 0.08, 0.08, 0.003, 0.002])
#: In PSF sigmas.
TYPICAL_WALL_THICKNESS = 0.7
#: Volume of one independent noise sample, in cubic PSF sigmas.
_NOISE_CORRELATION_VOLUME = 7.0
_SPIRAL_INDICES = np.arange(150) + 0.5
#: Sample positions on a Fibonacci spiral, which covers the unit disc uniformly.
SAMPLE_POSITIONS = np.sqrt(_SPIRAL_INDICES / len(_SPIRAL_INDICES))[:, None] * np.column_stack(
    [np.cos(2.39996 * _SPIRAL_INDICES), np.sin(2.39996 * _SPIRAL_INDICES)]
)


class SectionFit:
    """Gauss-Newton fit. Per-section background and calcification parameters are eliminated first."""

    def __init__(
        self,
        values: Floats,
        extents: Floats,
        steps: Floats,
        valid: Bools,
        radii: Floats,
        reference_radii: Floats,
        relative_std: float,
    ) -> None:
        self._values, self._extents, self._steps = values, extents, steps
        self._valid, self._reference_radii = valid, reference_radii
        self._estimate = np.zeros((len(values), PARAMETER_COUNT))
        self._estimate[:, RADIUS] = (0.9 * radii).clip(0.7)
        self._estimate[:, WALL_RADIUS] = reference_radii + TYPICAL_WALL_THICKNESS
        self._estimate[:, WALL_INTENSITY] = self._estimate[:, BACKGROUND_TERMS] = np.quantile(
            values[:, len(SAMPLE_POSITIONS) // 2 :], 0.4, axis=1
        )
        self._estimate[:, [LUMEN_INTENSITY, BLUR_SIGMA]] = 1
        self._relative_std, self._noise_std, self._calcification_count = relative_std, 0.1, 0

    def run(self) -> Floats:
        for iteration in range(11):
            residuals, jacobian = self._compute_residuals()
            if iteration in (0, 2, 4) and self._add_calcifications(residuals, calcium=not iteration):
                residuals, jacobian = self._compute_residuals()
            self._update_estimate(residuals, jacobian)
        return self._estimate

    def _compute_residuals(self) -> tuple[Floats, Floats]:
        values, jacobian = render_sections(
            self._estimate, SAMPLE_POSITIONS, self._extents, self._calcification_count
        )
        return self._values - values, jacobian

    def _add_calcifications(self, residuals: Floats, *, calcium: bool) -> bool:
        """Add at most one calcification per section, at the largest residual outside the lumen."""
        estimate, section_indices = self._estimate, np.arange(len(residuals))
        positions = self._extents[:, None, None] * SAMPLE_POSITIONS
        offsets = positions - estimate[:, None, :2]
        if calcium:
            peak_index = self._values.argmax(axis=1)
            selected = (
                self._values[section_indices, peak_index]
                > 1.1 * np.quantile(self._values[:, :4].mean(axis=1), 0.7).clip(1) + 0.2
            )
        else:
            peak_index = np.where(
                np.linalg.norm(offsets, axis=2) > estimate[:, RADIUS, None], residuals, 0
            ).argmax(axis=1)
            selected = residuals[section_indices, peak_index] > max(0.25, 3.5 * self._noise_std)
        if not selected.any():
            return False
        offset = offsets[section_indices, peak_index]
        distance = np.linalg.norm(offset, axis=1, keepdims=True) + 1e-9
        centres = estimate[:, :2] + offset * np.maximum(1, (0.6 * estimate[:, RADIUS, None] + 1.2) / distance)
        calcifications = np.column_stack(
            [centres, np.full(len(estimate), 1.4), 1.6 * residuals[section_indices, peak_index].clip(0.2)]
        )
        estimate[
            selected,
            CALCIFICATIONS + 4 * self._calcification_count : CALCIFICATIONS
            + 4 * self._calcification_count
            + 4,
        ] = calcifications[selected]
        self._calcification_count += 1
        return True

    def _update_estimate(self, residuals: Floats, jacobian: Floats) -> None:
        count = jacobian.shape[1]
        estimate = self._estimate[:, :count]
        self._noise_std = max(1.5 * float(np.median(np.abs(residuals[self._valid, ::3]))), 0.015)
        # Weights account for correlated noise, and are lower in sections with large residuals.
        variance = np.maximum(self._noise_std**2, np.square(residuals).mean(axis=1))
        section_weights = (
            self._valid
            * np.pi
            * self._extents**2
            * self._steps
            / len(SAMPLE_POSITIONS)
            / _NOISE_CORRELATION_VOLUME
            / variance
        )
        weighted = (
            jacobian
            * (section_weights[:, None] / (1 + np.square(residuals) / (3**2 * variance[:, None]))).astype(
                np.float32
            )[:, None]
        )
        hessian = (weighted @ jacobian.transpose(0, 2, 1)).astype(np.float64)
        rhs = (weighted @ residuals[..., None])[..., 0].astype(np.float64)
        self._add_priors(hessian, rhs)
        local_solution = np.linalg.solve(
            hessian[:, BACKGROUND_TERMS:, BACKGROUND_TERMS:],
            np.concatenate(
                [hessian[:, BACKGROUND_TERMS:, :BACKGROUND_TERMS], rhs[:, BACKGROUND_TERMS:, None]], axis=2
            ),
        )
        schur_correction = hessian[:, :BACKGROUND_TERMS, BACKGROUND_TERMS:] @ local_solution
        shared = self._solve_shared_step(
            hessian[:, :BACKGROUND_TERMS, :BACKGROUND_TERMS] - schur_correction[..., :-1],
            rhs[:, :BACKGROUND_TERMS] - schur_correction[..., -1],
        )
        change = np.hstack(
            [shared, local_solution[..., -1] - (local_solution[..., :-1] @ shared[..., None])[..., 0]]
        )
        present = estimate[:, CALCIFICATIONS + 2 :: 4] > 0
        estimate += change.clip(-0.8, 0.8)
        estimate[:, RADIUS] = estimate[:, RADIUS].clip(0.15, self._extents)
        estimate[:, WALL_RADIUS] = np.maximum(estimate[:, WALL_RADIUS], estimate[:, RADIUS])
        estimate[:, BLUR_SIGMA] = estimate[:, BLUR_SIGMA].clip(0.5, 1.8)
        estimate[:, CALCIFICATIONS + 2 :: 4] = present * estimate[:, CALCIFICATIONS + 2 :: 4].clip(0.3)
        estimate[:, CALCIFICATIONS + 3 :: 4] = estimate[:, CALCIFICATIONS + 3 :: 4].clip(0)

    def _add_priors(self, hessian: Floats, rhs: Floats) -> None:
        estimate, length = self._estimate, self._steps / self._steps.sum()

        def add_penalty(
            terms: dict[int, Floats | float], residual: Floats, precision: Floats | float
        ) -> None:
            """Add a quadratic penalty on ``residual``, whose derivatives by parameter index are ``terms``."""
            for a, first in terms.items():
                rhs[:, a] -= precision * first * residual
                for b, second in terms.items():
                    hessian[:, a, b] += precision * first * second

        section_weight = self._steps / 4
        for parameter_index in (X, Y):
            add_penalty({parameter_index: 1}, estimate[:, parameter_index], section_weight / 3**2)
        add_penalty({RADIUS: 1}, estimate[:, RADIUS] - self._reference_radii, section_weight / 25)
        add_penalty(
            {WALL_RADIUS: 1},
            estimate[:, WALL_RADIUS] - self._reference_radii - TYPICAL_WALL_THICKNESS,
            section_weight / 0.25**2,
        )
        # In fat the arterial wall is visible along the whole vessel, and would otherwise be fitted as lumen.
        # Around a wide lumen, a non-Gaussian edge profile would be fitted as a wall instead.
        wall_contrast = estimate[:, WALL_INTENSITY] - estimate[:, BACKGROUND_TERMS]
        thin = np.interp(self._reference_radii, (4.0, 5.0), (1, 0))
        add_penalty(
            {WALL_INTENSITY: 1, BACKGROUND_TERMS: -1},
            wall_contrast - thin * np.median(wall_contrast).clip(0),
            section_weight / (0.25 + 0.1 * thin) ** 2,
        )
        for parameter_index in (LUMEN_INTENSITY, BLUR_SIGMA):
            add_penalty(
                {parameter_index: 1}, estimate[:, parameter_index] - 1, length / self._relative_std**2
            )
        for column in range(CALCIFICATIONS, rhs.shape[1], 4):
            offset = estimate[:, column : column + 2] - estimate[:, :2]
            distance = np.linalg.norm(offset, axis=1) + 1e-9
            overlap = (estimate[:, RADIUS] + 0.7 * estimate[:, column + 2] - distance).clip(0) * (
                estimate[:, column + 2] > 0
            )
            u, v = offset.T / distance
            add_penalty(
                {RADIUS: 1, column + 2: 0.7, column: -u, column + 1: -v, X: u, Y: v},
                overlap,
                (overlap > 0) / 0.15**2,
            )
        # Damp the calcification parameters, so that they do not absorb the lumen.
        hessian += np.diag(np.r_[np.full(CALCIFICATIONS, 0.01), np.full(rhs.shape[1] - CALCIFICATIONS, 4.0)])

    def _solve_shared_step(self, hessian: Floats, rhs: Floats) -> Floats:
        """Solve for the update of the shared parameters, each a random walk along the vessel."""
        stiffness = 2 / (self._steps[1:] + self._steps[:-1])[:, None] / _RANDOM_WALK_STD**2
        smoothness_gradient = np.pad(
            stiffness * np.diff(self._estimate[:, :BACKGROUND_TERMS], axis=0), ((1, 1), (0, 0))
        )
        bands = np.zeros((BACKGROUND_TERMS + 1, len(rhs), BACKGROUND_TERMS))
        padded = np.pad(stiffness, ((1, 1), (0, 0)))
        for offset in range(BACKGROUND_TERMS):
            bands[offset, :, : BACKGROUND_TERMS - offset] = np.diagonal(hessian, -offset, 1, 2)
        bands[0] += padded[1:] + padded[:-1]
        bands[BACKGROUND_TERMS] = -padded[1:]
        total_rhs = (rhs + np.diff(smoothness_gradient, axis=0)).ravel()
        return np.asarray(
            solveh_banded(bands.reshape(BACKGROUND_TERMS + 1, -1), total_rhs, lower=True).reshape(rhs.shape)
        )
