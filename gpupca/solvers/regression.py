"""Least squares for every gene at once, from the normal equations.

With the design U and the matrix X, one pass gives UᵀX. The effects of the terms that are removed are
B = (S UᵀX)ᵀ, where S depends on the design alone, and the corrected matrix is X - U Bᵀ.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from gpupca.backend.base import Backend
from gpupca.backend.block import Block, Csr
from gpupca.blocks.design_matrix import DesignMatrix, add_totals
from gpupca.blocks.passes import Matrix, Moments, Pass, Sums, add_moments

_DEPENDENT = 1e-11  # an eigenvalue of UᵀU, with unit columns, that counts as 0
_ROUNDING = 1e-12  # of a gene's sum of squares; if no more than this is left, nothing is


@dataclass(frozen=True, eq=False)
class Regression:
    design: DesignMatrix
    solution: np.ndarray  # S

    @classmethod
    def of(cls, design: DesignMatrix, removal: np.ndarray) -> Self:
        """`removal` takes the coefficients of the whole fit to those that are removed."""
        square = design.square
        values, vectors = _spectrum(square)
        solution = removal @ (vectors / values) @ vectors.T
        solution[:, 0] -= solution @ square[0] / square[0, 0]  # so that a constant gene has no effects
        return cls(design, solution)

    def projector(self, *, center: bool) -> np.ndarray:
        """H, for which U H Uᵀ X is all that is subtracted from X."""
        projector, sums = self.solution.copy(), self.design.square[0]
        if center:
            projector[0] -= sums @ self.solution / sums[0]
            projector[0, 0] += 1 / sums[0]
        return projector

    def fit(self, matrix: Matrix) -> "Effects":
        """One pass, which also measures the genes."""
        scratch = 8 * self.design.n_columns * matrix.shape[1]
        task = Pass("Fitting covariates", _add_moments_and_totals, scratch=scratch)
        outcome = matrix.run_pass(self.design.given_to(task))
        return self.effects(matrix.finite_moments(outcome), matrix.backend.to_host(outcome.sums["totals"]))

    def effects(self, moments: Moments, totals: np.ndarray) -> "Effects":
        """From the genes' moments and UᵀX."""
        square, n_samples = self.design.square, moments.count
        size = np.sqrt(moments.squares + n_samples * moments.mean**2)
        rounding = _ROUNDING * np.sqrt(moments.squares) * size
        # A constant gene gets no effects, whose rounding would give it a spread.
        centered = (totals - np.outer(square[0], moments.mean)) * (moments.squares > rounding)
        effects = self.solution @ centered
        mean_effect = square[0] @ effects / n_samples
        left = centered - square @ effects + np.outer(square[0], mean_effect)
        squares = moments.squares - np.einsum("ij,ij->j", effects, centered + left)
        corrected = Moments(n_samples, moments.mean - mean_effect, squares * (squares > rounding))
        return Effects(self, effects.T, left, moments, corrected)


@dataclass(frozen=True, eq=False)
class Effects:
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
