"""Eigenvectors from the quickest products, refined until an exact pass certifies them."""

import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from gpupca.backend.arrays import Array
from gpupca.backend.base import DOUBLE, HALF, SINGLE, Backend
from gpupca.errors import ConvergenceError
from gpupca.solvers.certificate import (
    COVERED,
    N_PROBES,
    TOLERANCE,
    Certificate,
    Eigenpairs,
    StoppingCriteria,
    certify,
    probes,
)
from gpupca.solvers.cross_product import CrossProduct
from gpupca.solvers.eigenpairs import (
    MOST_STEPS,
    Multiply,
    filtered_eigenpairs,
    full_eigenpairs,
    leading_eigenpairs,
    random_block,
    subspace_width,
)
from gpupca.solvers.operator import Operator, Products
from gpupca.solvers.plan import Plan

_HALF_TOLERANCE = 5e-3  # about where iterating in float16 stops improving the vectors
_ROUGH_PATIENCE = 25  # residuals that stop falling have met the products' rounding
_LEAST_GAIN = 10  # a refinement that gains less has met it too
_TIED = 0.999  # of the largest loading; one that is as large as this ties with it


@dataclass(frozen=True, eq=False)
class Certified:
    """Eigenvectors (size, n_vectors) of MᵀM that passed the certificate, with that pass's products."""

    vectors: Array
    exact: Products  # of the vectors
    precision: np.dtype  # of the products that found them
    residual: float


@dataclass(eq=False)
class Refinement:
    """The search for an operator's certified eigenvectors, with the best that it has found so far."""

    operator: Operator
    plan: Plan
    criteria: StoppingCriteria
    rows_dtype: np.dtype  # of the rows that the last pass gives
    summed: CrossProduct | None = None  # in the first precision, if that pass has been made
    _pairs: Eigenpairs | None = None  # the best so far
    _subspace: Array | None = None  # their vectors and spare ones, while subspace iteration suits the matrix
    _multiplied: Array | None = None  # MᵀM times their vectors, in a finer precision than found them

    def run(self, precisions: Sequence[np.dtype]) -> Certified:
        """Find and certify the eigenvectors, trying each of `precisions` in turn.

        Each goes on from where the one before stopped. The last is float64.
        """
        for precision in precisions[:-1]:
            with suppress(ConvergenceError):
                return self._run_in(precision)
        return self._run_in(precisions[-1])

    def _run_in(self, precision: np.dtype) -> Certified:
        """Solve and refine with products in one precision, or raise `ConvergenceError` if that stalls."""
        criteria = replace(self.criteria, patience=MOST_STEPS if precision == DOUBLE else _ROUGH_PATIENCE)
        # Smaller components than the contract covers are also made good, as far as float64 can.
        required = replace(
            criteria, tolerance=TOLERANCE, floor=COVERED if precision == DOUBLE else criteria.floor
        )
        backend = self.operator.matrix.backend
        multiply, solve = self._solver(precision)
        if self._multiplied is None and precision == HALF:  # which never meets the contract unrefined
            rough = solve(replace(criteria, tolerance=_HALF_TOLERANCE))
            self._pairs = rough
            self._multiplied = self._steering_product(rough.vectors)
            # Tensor cores round toward zero, so all their sums fall short by about the same fraction.
            first_value = backend.to_host(rough.vectors.T @ self._multiplied)[0, 0]
            multiply = _scaled(multiply, float(first_value / rough.values[0]))

        error_ratio = math.inf
        while True:
            if self._multiplied is not None:
                pairs = self._refined(multiply, criteria)
            elif self._uses_probes:  # their bound is about twice the truth
                pairs = solve(replace(criteria, tolerance=criteria.tolerance / 2))
            else:
                pairs = solve(criteria)
            if not self.operator.by_rows:  # the scores are written once, so they need their signs first
                pairs = replace(pairs, vectors=pairs.vectors * backend.asarray(signs(pairs.vectors, backend)))
            exact, certificate = self._last_pass(pairs, required)
            if certificate.error_ratio <= 1:
                return Certified(
                    vectors=pairs.vectors, exact=exact, precision=precision, residual=certificate.residual
                )
            self._pairs = pairs
            self._multiplied = exact.multiplied
            del exact  # so that the scores never exist twice
            if not certificate.error_ratio < error_ratio / _LEAST_GAIN:
                raise ConvergenceError(
                    f"The components' residuals stayed {certificate.error_ratio:.3g} times too large for the "
                    f"accuracy contract in {precision.name}. Ask for fewer components, or try another solver"
                )
            error_ratio = certificate.error_ratio

    def _solver(self, precision: np.dtype) -> tuple[Multiply, Callable[[StoppingCriteria], Eigenpairs]]:
        """Products with MᵀM in that precision, and the way to its eigenpairs from nothing."""
        operator = self.operator
        plan = self.plan
        backend = self.operator.matrix.backend
        cross_product = None
        if plan.solver == "randomized":
            multiply = operator.matvec(precision, plan.state_bytes)
        else:
            summed = self.summed
            self.summed = None  # it is used up, and suits only the first precision
            cross_product = operator.cross_product(precision, summed)
            multiply = None if cross_product is None else cross_product.__matmul__
        if multiply is None:
            raise ConvergenceError(f"The values do not suit {precision.name}")

        def solve(criteria: StoppingCriteria) -> Eigenpairs:
            rates = backend.profile.rates
            if cross_product is not None and rates.decomposes_fully(operator.size, criteria.n_pairs):
                return full_eigenpairs(cross_product, criteria.n_vectors, backend)
            width = subspace_width(criteria.n_vectors)
            if plan.subspace_iteration and precision == HALF and width < operator.size:
                self._subspace = random_block(operator.size, width, criteria.seed, backend)
            try:
                return self._filtered(multiply, criteria) or leading_eigenpairs(
                    multiply, operator.size, criteria, plan.width, backend
                )
            except ConvergenceError:  # as among nearly equal eigenvalues
                if cross_product is None or precision != DOUBLE:
                    raise
                return full_eigenpairs(cross_product, criteria.n_vectors, backend)

        return multiply, solve

    def _steering_product(self, vectors: Array) -> Array:
        """MᵀM V by a pass in float32, or in float64 if the values do not suit that.

        It only steers the vectors. They are certified by the last pass, which is always in float64.
        """
        reserved = self.plan.state_bytes
        multiply = self.operator.matvec(SINGLE, reserved, "Refining")
        if multiply is None:
            return self._products(vectors, "Refining", multiplied=True).multiplied
        return multiply(vectors)

    def _refined(self, multiply: Multiply, criteria: StoppingCriteria) -> Eigenpairs:
        """Iterate from the best vectors so far, with products that are exact wherever they involve those.

        The other directions get tiny weights, so their rough products hardly matter.
        """
        assert self._pairs is not None and self._multiplied is not None
        vectors = self._pairs.vectors
        multiplied = self._multiplied

        def corrected(block: Array) -> Array:
            inside = vectors.T @ block
            outside = block - vectors @ inside
            rough = multiply(outside)
            return multiplied @ inside + rough + vectors @ (multiplied.T @ outside - vectors.T @ rough)

        backend = self.operator.matrix.backend
        return self._filtered(corrected, criteria) or leading_eigenpairs(
            corrected, self.operator.size, criteria, criteria.n_vectors, backend, (vectors, multiplied)
        )

    def _filtered(self, multiply: Multiply, criteria: StoppingCriteria) -> Eigenpairs | None:
        """The pairs by subspace iteration. None, from then on, if that is not in use or falls short."""
        if self._subspace is None:
            return None
        found = filtered_eigenpairs(multiply, self._subspace, criteria, self.operator.matrix.backend)
        if found is None:
            self._subspace = None
            return None
        self._subspace = found.vectors
        return Eigenpairs(found.values[: criteria.n_vectors + 1], found.vectors[:, : criteria.n_vectors])

    def _last_pass(self, pairs: Eigenpairs, criteria: StoppingCriteria) -> tuple[Products, Certificate]:
        """The products and their certificate. Unless that passes, they hold all of MᵀM V."""
        backend = self.operator.matrix.backend
        rows = (criteria.n_pairs, self.rows_dtype)
        label = "Loadings" if self.operator.by_rows else "Scores"
        if not self._uses_probes:
            exact = self._products(pairs.vectors, label, rows=rows, multiplied=True)
            return exact, certify(pairs, exact, criteria, backend)
        combinations = probes(pairs, criteria)
        exact = self._products(pairs.vectors, label, rows=rows, multiplied=True, combinations=combinations)
        certificate = certify(pairs, exact, criteria, backend, combinations)
        if certificate.error_ratio <= 1:
            return exact, certificate
        exact = replace(
            exact, multiplied=self._products(pairs.vectors, "Refining", multiplied=True).multiplied
        )
        return exact, certify(pairs, exact, criteria, backend)

    @property
    def _uses_probes(self) -> bool:
        """Whether the last pass multiplies a few combinations of the vectors in place of them all.

        All of MᵀM V costs more, and is needed only to refine and for scores by rows.
        """
        return (
            self._multiplied is None
            and not self.operator.by_rows
            and N_PROBES < self.criteria.n_pairs == self.criteria.n_vectors
        )

    def _products(self, vectors: Array, label: str, **wanted: Any) -> Products:
        return self.operator.products(vectors, label, reserved=self.plan.state_bytes, **wanted)


def signs(loadings: Array, backend: Backend) -> np.ndarray:
    """The sign, 1 or -1, to multiply each column of `loadings` (n_genes, n_comps) by, as (n_comps,).

    Of the loadings within 0.1% of the largest, the first is made positive, so that a tie cannot flip a plot.
    """
    high = backend.to_host(backend.xp.max(loadings, axis=0))
    low = -backend.to_host(backend.xp.min(loadings, axis=0))
    chosen = np.where(high >= low, 1.0, -1.0)
    least = _TIED * np.maximum(high, low)
    for tied in np.flatnonzero(np.minimum(high, low) >= least).tolist():
        column = backend.to_host(loadings[:, tied])
        chosen[tied] = np.sign(column[np.argmax(np.abs(column) >= least[tied])])
    return chosen


def _scaled(multiply: Multiply, factor: float) -> Multiply:
    """The product function whose results are those of `multiply` times `factor`."""
    return lambda vectors: multiply(vectors) * factor
