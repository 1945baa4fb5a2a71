"""What is subtracted from each gene and what it is divided by: means, covariates' effects and scales.

With the design U and the matrix X, one pass gives UᵀX. The effects of the terms that are removed are
B = (S UᵀX)ᵀ, where S depends on the design alone, and the corrected matrix is X - U Bᵀ.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from gpupca.backend.arrays import Array, Block, Csr
from gpupca.backend.base import Backend
from gpupca.blocks.design_matrix import DesignMatrix, add_totals, times
from gpupca.blocks.passes import Matrix, Moments, Pass, Sums, add_moments
from gpupca.solvers.cross_product import Conversion

_DEPENDENT = 1e-11  # an eigenvalue of UᵀU, with unit columns, that counts as 0
_ROUNDING = 1e-12  # of a gene's sum of squares; if no more than this is left, nothing is


class ConstantError(ValueError):
    """No column varies."""


@dataclass(frozen=True, eq=False)
class Scaling:
    """How genes are centred and scaled: the decomposed matrix is (X - shift) * inverse_scale.

    Each array is (n_genes,).
    """

    mean: np.ndarray
    shift: np.ndarray  # the mean, or zeros
    inverse_scale: np.ndarray  # 0 for a constant gene

    @classmethod
    def from_moments(
        cls, moments: Moments, *, center: bool, scale: bool | np.ndarray, resolution: float
    ) -> Self:
        """Centre and scale as R's `scale` does: without centring, it divides by the root mean square.

        `scale` may also be the inverse scales (n_genes,), if they were fixed beforehand. A gene is constant
        if it varies by no more than `resolution` times its mean.
        """
        shift = moments.mean if center else np.zeros_like(moments.mean)
        deviation = np.sqrt(_spread(moments, shift))
        non_constant = deviation > resolution * np.abs(shift)
        if not non_constant.any():
            raise ConstantError
        if isinstance(scale, np.ndarray):
            inverse_scale = scale
        elif scale:
            inverse_scale = 1 / np.where(non_constant, deviation, 1)
        else:
            inverse_scale = np.ones_like(shift)
        return cls(mean=moments.mean, shift=shift, inverse_scale=inverse_scale * non_constant)

    def variance(self, moments: Moments) -> np.ndarray:
        """Each gene's variance as it is decomposed, (n_genes,), from its moments before scaling."""
        return _spread(moments, self.shift) * self.inverse_scale**2


def _spread(moments: Moments, shift: np.ndarray) -> np.ndarray:
    return (moments.squared_deviations + moments.count * (moments.mean - shift) ** 2) / (moments.count - 1)


@dataclass(frozen=True, eq=False)
class Regression:
    design: DesignMatrix
    solution: np.ndarray  # S

    @classmethod
    def from_design(cls, design: DesignMatrix, removal: np.ndarray) -> Self:
        """`removal` takes the coefficients of the whole fit to those that are removed."""
        square = design.cross_product
        values, vectors = _spectrum(square)
        solution = removal @ (vectors / values) @ vectors.T
        solution[:, 0] -= solution @ square[0] / square[0, 0]  # so that a constant gene has no effects
        return cls(design, solution)

    def projector(self, *, center: bool) -> np.ndarray:
        """H, for which U H Uᵀ X is all that is subtracted from X."""
        projector, sums = self.solution.copy(), self.design.cross_product[0]
        if center:
            projector[0] -= sums @ self.solution / sums[0]
            projector[0, 0] += 1 / sums[0]
        return projector

    def fit(self, matrix: Matrix) -> "FittedCoefficients":
        """One pass, which also measures the genes."""
        scratch = 8 * self.design.n_columns * matrix.shape[1]
        task = Pass("Fitting covariates", _add_moments_and_totals, scratch=scratch)
        outcome = matrix.run_pass(self.design.given_to(task))
        return self.effects(matrix.finite_moments(outcome), matrix.backend.to_host(outcome.sums["totals"]))

    def effects(self, moments: Moments, totals: np.ndarray) -> "FittedCoefficients":
        """From the genes' moments and UᵀX."""
        square, n_samples = self.design.cross_product, moments.count
        size = np.sqrt(moments.squared_deviations + n_samples * moments.mean**2)
        rounding = _ROUNDING * np.sqrt(moments.squared_deviations) * size
        # A constant gene gets no effects, whose rounding would give it a spread.
        centered = (totals - np.outer(square[0], moments.mean)) * (moments.squared_deviations > rounding)
        effects = self.solution @ centered
        mean_effect = square[0] @ effects / n_samples
        left = centered - square @ effects + np.outer(square[0], mean_effect)
        squares = moments.squared_deviations - np.einsum("ij,ij->j", effects, centered + left)
        corrected = Moments(n_samples, moments.mean - mean_effect, squares * (squares > rounding))
        return FittedCoefficients(self, effects.T, left, moments, corrected)


@dataclass(frozen=True, eq=False)
class FittedCoefficients:
    regression: Regression
    coefficients: np.ndarray  # B
    left: np.ndarray  # Uᵀ times the corrected and centred matrix: 0 unless terms are preserved
    before: Moments
    after: Moments


def rank(square: np.ndarray) -> int:
    """Of U, from UᵀU."""
    return len(_spectrum(square)[0])


def _spectrum(square: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Values and vectors V for which V diag(1 / values) Vᵀ is a generalised inverse."""
    norms = np.sqrt(np.where(np.diag(square) > 0, np.diag(square), 1))[:, None]
    values, vectors = np.linalg.eigh(square / norms / norms.T)
    return values[values > _DEPENDENT], vectors[:, values > _DEPENDENT] / norms


def _add_moments_and_totals(backend: Backend, block: Block, sums: Sums, design: Csr) -> None:
    add_moments(backend, block, sums)
    add_totals(backend, block, sums, design)


@dataclass(frozen=True, eq=False)
class FittedTerm:
    """Y is X after a conversion, and Z = Y - U Kᵀ is X - U Bᵀ on the same scale."""

    backend: Backend
    moments: Moments
    center: bool
    effects: FittedCoefficients | None

    @property
    def is_needed(self) -> bool:
        return self.center or self.effects is not None

    def remaining(self, conversion: Conversion) -> np.ndarray:
        """K, which is the part of B that the conversion has not subtracted."""
        if not conversion.arrays:
            return self._coefficients
        remaining = self._coefficients.copy()
        remaining[:, 0] -= conversion.arrays.get("shift", 0)
        return remaining if conversion.scale is None else remaining * conversion.scale[:, None]

    def cross_product(self, conversion: Conversion) -> tuple[np.ndarray, np.ndarray]:
        """Thin L and R for which ZᵀZ = YᵀY - L Rᵀ."""
        remaining, effects = self.remaining(conversion), self.effects
        if effects is None:
            return remaining, remaining * self.moments.count
        square = effects.regression.design.cross_product
        # ZᵀU, which preserved terms and a mean that is kept make differ from 0.
        overlap = effects.left.T + np.outer(effects.after.mean * (not self.center), square[0])
        overlap *= conversion.arrays.get("scale", np.ones(1))[:, None]
        return np.hstack([remaining, overlap]), np.hstack([remaining @ square + overlap, remaining])

    def residuals(self, vectors: Array, *, transposed: bool = False) -> Array:
        """Q V or Qᵀ V for vectors over samples, where Q X = X - U Bᵀ. Q need not be symmetric."""
        backend, n_samples = self.backend, vectors.shape[0]
        if not self.is_needed:
            return vectors
        if self.effects is None:
            return vectors - (backend.zeros(1, n_samples) + 1 / n_samples) @ vectors
        design, projector = self._design_and_projector
        add_totals(backend, vectors, sums := Sums(), design)
        return vectors - times(backend, design, (projector.T if transposed else projector) @ sums["totals"])

    @cached_property
    def _coefficients(self) -> np.ndarray:
        """B."""
        if self.effects is None:
            return self.moments.mean[:, None]
        coefficients = self.effects.coefficients.copy()
        coefficients[:, 0] += self.effects.after.mean * self.center
        return coefficients

    @cached_property
    def _design_and_projector(self) -> tuple[Csr, Array]:
        assert self.effects is not None
        backend, regression = self.backend, self.effects.regression
        return regression.design.rows(backend), backend.asarray(regression.projector(center=self.center))
