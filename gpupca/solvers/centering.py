"""What is subtracted from each gene and what it is divided by: means, covariates' effects and scales.

`Scaling` holds the means and scales. `Regression` fits the covariates: with the design U and the matrix X,
one pass gives UᵀX. The effects of the terms that are removed are B = (S UᵀX)ᵀ, where S depends on the design
alone, and the corrected matrix is X - U Bᵀ. `FittedTerm` takes means and effects out of products with X, so
that the corrected matrix is never formed.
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
        deviation = np.sqrt(_variance_about(moments, shift))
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
        return _variance_about(moments, self.shift) * self.inverse_scale**2


def _variance_about(moments: Moments, shift: np.ndarray) -> np.ndarray:
    """Each gene's squared deviations from `shift`, summed and divided by n - 1, (n_genes,)."""
    return (moments.squared_deviations + moments.count * (moments.mean - shift) ** 2) / (moments.count - 1)


@dataclass(frozen=True, eq=False)
class Regression:
    """A design U (n_samples, n_terms), and the matrix S that turns UᵀX into the removed coefficients."""

    design: DesignMatrix
    solution: np.ndarray  # S, (n_terms, n_terms)

    @classmethod
    def from_design(cls, design: DesignMatrix, removal: np.ndarray) -> Self:
        """The regression on a design, of which only some terms may be removed.

        `removal` (n_terms, n_terms) takes the coefficients of the whole fit to those that are removed.
        """
        cross_product = design.cross_product
        values, vectors = _inverse_factors(cross_product)
        solution = removal @ (vectors / values) @ vectors.T
        # This leaves a constant gene without effects.
        solution[:, 0] -= solution @ cross_product[0] / cross_product[0, 0]
        return cls(design, solution)

    def projector(self, *, center: bool) -> np.ndarray:
        """The matrix H, (n_terms, n_terms), for which U H Uᵀ X is all that is subtracted from X."""
        projector = self.solution.copy()
        sums = self.design.cross_product[0]
        if center:
            projector[0] -= sums @ self.solution / sums[0]
            projector[0, 0] += 1 / sums[0]
        return projector

    def fit(self, matrix: Matrix) -> "FittedCoefficients":
        """Fit every gene's coefficients in one pass, which also measures the genes."""
        scratch = 8 * self.design.n_columns * matrix.shape[1]
        task = Pass("Fitting covariates", _add_moments_and_totals, scratch=scratch)
        outcome = matrix.run_pass(self.design.given_to(task))
        return self.effects(matrix.finite_moments(outcome), matrix.backend.to_host(outcome.sums["totals"]))

    def effects(self, moments: Moments, totals: np.ndarray) -> "FittedCoefficients":
        """Fit every gene's coefficients from the genes' moments and `totals`, UᵀX (n_terms, n_genes)."""
        cross_product = self.design.cross_product
        n_samples = moments.count
        size = np.sqrt(moments.squared_deviations + n_samples * moments.mean**2)
        rounding = _ROUNDING * np.sqrt(moments.squared_deviations) * size
        # A constant gene gets no effects, whose rounding would give it a spread.
        varies = moments.squared_deviations > rounding
        centered = (totals - np.outer(cross_product[0], moments.mean)) * varies
        effects = self.solution @ centered
        mean_effect = cross_product[0] @ effects / n_samples
        left = centered - cross_product @ effects + np.outer(cross_product[0], mean_effect)
        squares = moments.squared_deviations - np.einsum("ij,ij->j", effects, centered + left)
        still_varies = squares > rounding
        corrected = Moments(n_samples, moments.mean - mean_effect, squares * still_varies)
        return FittedCoefficients(
            regression=self, coefficients=effects.T, left=left, before=moments, after=corrected
        )


@dataclass(frozen=True, eq=False)
class FittedCoefficients:
    """Each gene's coefficients of the removed covariates, and its moments before and after removal."""

    regression: Regression
    coefficients: np.ndarray  # B, (n_genes, n_terms)
    # Uᵀ times the corrected and centred matrix, (n_terms, n_genes): 0 unless terms are preserved.
    left: np.ndarray
    before: Moments
    after: Moments


def rank(cross_product: np.ndarray) -> int:
    """The rank of a design U, from its cross-product UᵀU (n_terms, n_terms)."""
    return len(_inverse_factors(cross_product)[0])


def _inverse_factors(cross_product: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Values and vectors V for which V diag(1 / values) Vᵀ is a generalised inverse."""
    norms = np.sqrt(np.where(np.diag(cross_product) > 0, np.diag(cross_product), 1))[:, None]
    values, vectors = np.linalg.eigh(cross_product / norms / norms.T)
    return values[values > _DEPENDENT], vectors[:, values > _DEPENDENT] / norms


def _add_moments_and_totals(backend: Backend, block: Block, sums: Sums, design: Csr) -> None:
    add_moments(backend, block, sums)
    add_totals(backend, block, sums, design)


@dataclass(frozen=True, eq=False)
class FittedTerm:
    """The term U Bᵀ of means and covariates' effects, as it is taken out of products with X.

    Y is X after a conversion, and Z = Y - U Kᵀ is X - U Bᵀ on the same scale. Without covariates, U is one
    column of ones.
    """

    backend: Backend
    moments: Moments
    center: bool
    effects: FittedCoefficients | None

    @property
    def is_needed(self) -> bool:
        """Whether anything is subtracted from X."""
        return self.center or self.effects is not None

    def remaining(self, conversion: Conversion) -> np.ndarray:
        """The part K of B that the conversion has not subtracted, (n_genes, n_terms)."""
        if not conversion.arrays:
            return self._coefficients
        remaining = self._coefficients.copy()
        remaining[:, 0] -= conversion.arrays.get("shift", 0)
        return remaining if conversion.scale is None else remaining * conversion.scale[:, None]

    def cross_product(self, conversion: Conversion) -> tuple[np.ndarray, np.ndarray]:
        """The factors L and R for which ZᵀZ = YᵀY - L Rᵀ.

        Each is (n_genes, 1), or (n_genes, 2 * n_terms) with covariates.
        """
        remaining = self.remaining(conversion)
        effects = self.effects
        if effects is None:
            return remaining, remaining * self.moments.count
        cross_product = effects.regression.design.cross_product
        # ZᵀU, which preserved terms and a mean that is kept make differ from 0.
        mean_weight = 0.0 if self.center else 1.0
        overlap = effects.left.T + np.outer(effects.after.mean * mean_weight, cross_product[0])
        overlap *= conversion.arrays.get("scale", np.ones(1))[:, None]
        return np.hstack([remaining, overlap]), np.hstack([remaining @ cross_product + overlap, remaining])

    def residuals(self, vectors: Array, *, transposed: bool = False) -> Array:
        """Residualise vectors V (n_samples, n_vectors): Q V, or Qᵀ V if `transposed`, where Q X = X - U Bᵀ.

        Q need not be symmetric.
        """
        backend = self.backend
        n_samples = vectors.shape[0]
        if not self.is_needed:
            return vectors
        if self.effects is None:
            return vectors - (backend.zeros(1, n_samples) + 1 / n_samples) @ vectors
        design, projector = self._design_and_projector
        sums = Sums()
        add_totals(backend, vectors, sums, design)
        return vectors - times(backend, design, (projector.T if transposed else projector) @ sums["totals"])

    @cached_property
    def _coefficients(self) -> np.ndarray:
        """The coefficients B, (n_genes, n_terms), with the means in the first column if they are removed."""
        if self.effects is None:
            return self.moments.mean[:, None]
        coefficients = self.effects.coefficients.copy()
        mean_weight = 1.0 if self.center else 0.0
        coefficients[:, 0] += self.effects.after.mean * mean_weight
        return coefficients

    @cached_property
    def _design_and_projector(self) -> tuple[Csr, Array]:
        assert self.effects is not None
        backend = self.backend
        regression = self.effects.regression
        return regression.design.rows(backend), backend.asarray(regression.projector(center=self.center))
