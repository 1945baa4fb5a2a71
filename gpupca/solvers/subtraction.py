"""The term U Bᵀ of the operator, which is the genes' means and the covariates' effects, in small matrices."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from gpupca.backend.base import Backend
from gpupca.backend.block import Array, Csr
from gpupca.blocks.design_matrix import add_totals, times
from gpupca.blocks.passes import Moments, Sums
from gpupca.solvers.conversion import Conversion
from gpupca.solvers.regression import Effects


@dataclass(frozen=True, eq=False)
class Subtraction:
    """Y is X after a conversion, and Z = Y - U Kᵀ is X - U Bᵀ on the same scale."""

    backend: Backend
    moments: Moments
    center: bool
    effects: Effects | None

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

    def square(self, conversion: Conversion) -> tuple[np.ndarray, np.ndarray]:
        """Thin L and R for which ZᵀZ = YᵀY - L Rᵀ."""
        remaining, effects = self.remaining(conversion), self.effects
        if effects is None:
            return remaining, remaining * self.moments.count
        square = effects.regression.design.square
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
