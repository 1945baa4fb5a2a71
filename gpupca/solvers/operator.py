"""The matrix that is decomposed, and its products.

    A = (X - U Bᵀ) D

X is the prepared matrix and D is diagonal. U is a design matrix and B holds its coefficients for each gene.
For centring alone, U is a column of ones and B the means. A is never formed: blocks of X are multiplied by
thin matrices, which are then corrected, so sparse blocks stay sparse.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from gpupca.backend.arrays import Array, Block, Csr
from gpupca.backend.base import DOUBLE, HALF, SINGLE, Backend
from gpupca.blocks.design_matrix import DesignMatrix, add_totals, times
from gpupca.blocks.passes import PRODUCT_ROWS, Matrix, Moments, Pass, Sums, add_moments
from gpupca.blocks.transpose import transposed_matrix
from gpupca.solvers.centering import FittedCoefficients, FittedTerm
from gpupca.solvers.cross_product import Conversion, CrossProduct, sum_cross_product

# Centring after a product loses digits in proportion to the offset, so past these it is done first.
_BEARABLE_OFFSET = {SINGLE: 10.0, DOUBLE: 100.0}
_SPARSE_GRAM_OFFSET = 3.0  # a cross-product loses the square


@dataclass(frozen=True, eq=False)
class FirstBlock:
    moments: Moments
    density: np.ndarray | None  # of each column; None when blocks are dense


def first_block_statistics(matrix: Matrix) -> FirstBlock:
    outcome = matrix.run_pass(Pass("Measuring the first block", _add_statistics, first_block_only=True))
    density = outcome.sums.get("density")
    if isinstance(density, float):
        density = np.full(matrix.shape[1], density)
    return FirstBlock(matrix.finite_moments(outcome), density)


def _add_statistics(backend: Backend, block: Block, sums: Sums) -> None:
    add_moments(backend, block, sums)
    if not isinstance(block, Csr):
        return
    if backend.profile.rates.pair is None:  # then the work is the same for all columns
        sums["density"] = min(1.0, block.data.shape[0] / (block.shape[0] * block.shape[1]))
    else:
        sums["density"] = backend.to_host(backend.column_moments(backend.nonzero(block))[0])


@dataclass(frozen=True, eq=False)
class Products:
    """What a pass gives for M, which is A or Aᵀ, and a thin V. What was not asked for is empty or None."""

    rows: Array  # the first columns of M V: scores on the host, and for Aᵀ on the backend
    inner: Array  # (M V)ᵀ M V, on the host
    multiplied: Array  # Mᵀ M V, or some combinations of its columns


@dataclass(frozen=True)
class _Wanted:
    precision: np.dtype
    rows: tuple[int, np.dtype] | None = None
    inner: bool = False
    multiplied: bool = True


@dataclass(frozen=True, eq=False)
class Operator:
    """M = A, or M = Aᵀ if `by_rows`. Vectors over genes leave out the genes for which D is 0."""

    matrix: Matrix  # X, or Xᵀ if `by_rows`
    moments: Moments  # of the genes of X
    inverse_scale: np.ndarray  # the diagonal of D
    center: bool
    effects: FittedCoefficients | None = None  # of the covariates that are removed
    density: np.ndarray | None = None  # of each column of `matrix`; None if its blocks are dense
    by_rows: bool = False

    @cached_property
    def non_constant(self) -> np.ndarray:
        return np.flatnonzero(self.inverse_scale)

    @property
    def size(self) -> int:
        """Of MᵀM."""
        return self.matrix.shape[1] if self.by_rows else len(self.non_constant)

    def transposed(self, reserved: int = 0) -> Self:
        """Aᵀ, on a runner of its own, which the caller closes. It leaves `reserved` bytes free."""
        dense = self.density is None or self._offset > _SPARSE_GRAM_OFFSET
        matrix = transposed_matrix(self.matrix, dense=dense, reserved=reserved)
        density = None if dense else first_block_statistics(matrix).density
        return replace(self, matrix=matrix, density=density, by_rows=True)

    def products(
        self,
        vectors: Array,
        label: str,
        *,
        rows: tuple[int, np.dtype] | None = None,
        multiplied: bool = False,
        combinations: np.ndarray | None = None,
        reserved: int = 0,
    ) -> Products:
        """One pass in float64. `rows` is a number of columns and their type."""
        conversion, wanted = self._thin_conversion(DOUBLE), _Wanted(DOUBLE, rows, True, multiplied)
        arguments = {"wanted": wanted, "combinations": combinations}
        task = Pass(label, _add_products, arguments, reserved=reserved, last=rows is not None)
        on_gpu = self.matrix.backend.gpu is not None
        task = replace(
            task,
            tile_rows=None if self.matrix.dtype == DOUBLE else PRODUCT_ROWS,
            rows_stay=self.by_rows and on_gpu,
        )
        return self._multiply(conversion.apply_to(self.matrix), conversion, vectors, task)

    def matvec(
        self, precision: np.dtype, reserved: int, label: str = "Iterating"
    ) -> Callable[[Array], Array] | None:
        """V -> MᵀM V, a pass a call. None if that precision does not suit the values."""
        conversion = self._thin_conversion(precision)
        if not self._suits(conversion) or (precision == SINGLE and self._is_sparse and conversion.arrays):
            return None  # float64 costs a sparse matrix less than being made dense
        # Float16 blocks are small and slow to make. Other shifted blocks would double the memory in use.
        matrix = conversion.apply_to(self.matrix, keep=precision == HALF)
        task = Pass(label, _add_products, {"wanted": _Wanted(precision)}, reserved=reserved, tile_rows=None)
        return lambda vectors: self._multiply(matrix, conversion, vectors, task).multiplied

    def sum_cross_product(
        self, precision: np.dtype, *, moments: bool = False, design: DesignMatrix | None = None
    ) -> CrossProduct:
        """The pass behind `cross_product`. It needs no effects and only estimates of the moments.

        So it can also gather those: the moments, and the totals of a design.
        """
        label = "Gram matrix" if self.by_rows else "Covariance"
        return sum_cross_product(
            self.matrix,
            self._square_conversion(precision),
            self.density,
            label,
            moments=moments,
            design=design,
        )

    def cross_product(self, precision: np.dtype, summed: CrossProduct | None = None) -> Array | None:
        """MᵀM, which uses up `summed`. None if that precision cannot hold the values."""
        if summed is None or not self._suits(summed.conversion):
            if not self._suits(self._square_conversion(precision)):
                return None
            summed = self.sum_cross_product(precision)
        backend, conversion, total = self.matrix.backend, summed.conversion, summed.total
        wanted = np.argsort(summed.order)[slice(None) if self.by_rows else self.non_constant]
        if not np.array_equal(wanted, np.arange(total.shape[0])):
            positions = backend.asarray(wanted)
            total = backend.xp.take(backend.xp.take(total, positions, axis=0), positions, axis=1)
        factors = self._factors(conversion)[self.non_constant]
        if self.by_rows:
            total = self._fitted_term.residuals(self._fitted_term.residuals(total).T)
            total *= float(factors[0]) ** 2
            return total
        if self._fitted_term.is_needed:
            left, right = self._fitted_term.cross_product(conversion)
            total -= backend.asarray(left[self.non_constant]) @ backend.asarray(right[self.non_constant]).T
        if (factors != 1).any():
            total *= (on_device := backend.asarray(factors))
            total *= on_device[:, None]
        return total

    def for_all_genes(self, vectors: Array, weights: np.ndarray | None = None) -> Array:
        """Vectors over genes with zeros for the constant ones, and each gene's row times its weight."""
        backend = self.matrix.backend
        if len(self.non_constant) < len(self.inverse_scale):
            varies = self.inverse_scale != 0
            # A constant gene reads any row, and its weight then zeroes it.
            vectors = backend.xp.take(vectors, backend.asarray(np.cumsum(varies).clip(min=1) - 1), axis=0)
            weights = varies * (1.0 if weights is None else weights)
        return vectors if weights is None else vectors * backend.asarray(weights[:, None])

    def _multiply(self, matrix: Matrix, conversion: Conversion, vectors: Array, task: Pass) -> Products:
        """Runs `task` on the converted blocks Y of `matrix`, for which A = (Y - U Kᵀ) C."""
        backend, half = matrix.backend, conversion.precision == HALF
        factors = self._factors(conversion)
        # For float16, C is one number, which may be far outside its range and is applied last.
        weights = None if half or (factors == 1).all() else factors
        arguments, per_row = dict(task.arguments), {}
        # Float16's shift leaves so little of B that it can be taken out afterwards.
        in_pass = self._fitted_term.is_needed and not self.by_rows and not half
        if self.by_rows:
            thin = self._fitted_term.residuals(vectors, transposed=True)
            per_row = {} if weights is None else {"weights": weights[:, None]}
        else:
            thin = self.for_all_genes(vectors, weights)
        if in_pass:
            remaining = backend.asarray(self._fitted_term.remaining(conversion))
            arguments["fitted"] = remaining.T @ thin
        arguments["thin"] = backend.cast(thin, np.promote_types(conversion.precision, SINGLE))
        task = replace(task, arguments=arguments, per_row=per_row, scratch=16 * thin.shape[0] * thin.shape[1])
        if in_pass and self.effects:
            task = self.effects.regression.design.given_to(task)
        outcome = matrix.run_pass(task)

        nothing = np.empty((0, 0))
        inner = backend.to_host(outcome.sums["inner"]) if "inner" in outcome.sums else nothing
        if (multiplied := outcome.sums.get("multiplied", nothing)) is not nothing:
            if in_pass:
                multiplied -= remaining @ outcome.sums["totals"]
            elif self._fitted_term.is_needed and not self.by_rows:
                left, right = self._half_square_of_subtracted
                multiplied -= left @ (right.T @ thin)
            multiplied = (
                self._fitted_term.residuals(multiplied)
                if self.by_rows
                else self._for_non_constant(multiplied, weights)
            )
            if half:
                multiplied *= float(factors.max()) ** 2
        return Products(outcome.rows, inner, multiplied)

    def _thin_conversion(self, precision: np.dtype) -> Conversion:
        if precision == HALF:
            return self._half_conversion
        shift = self._means if self._offset > _BEARABLE_OFFSET[precision] else None
        return Conversion(precision, shift, None, self.by_rows)

    def _square_conversion(self, precision: np.dtype) -> Conversion:
        if precision == HALF:
            return self._half_conversion
        shift = self._means if self.center else None
        if self.by_rows:
            scale = None if (self.inverse_scale == 1).all() else self.inverse_scale
            return Conversion(precision, shift if self.density is None else None, scale, by_row=True)
        # Shifting a gene of mostly zeros would turn them into equal terms, whose rounding errors add up.
        near_zero = np.flatnonzero(self.moments.mean**2 <= self.moments.variance)
        return Conversion(precision, shift).without_shift_of(near_zero)

    @cached_property
    def _half_conversion(self) -> Conversion:
        return Conversion.to_half(self.moments, self.inverse_scale, center=self.center, by_row=self.by_rows)

    def _suits(self, conversion: Conversion) -> bool:
        factors = self._factors(conversion)[self.non_constant]
        # Float32 also holds the thin matrices, which these scale.
        in_range = conversion.precision != SINGLE or 1e-12 < factors.min() <= factors.max() < 1e12
        return in_range and conversion.suits(self.moments)

    def _factors(self, conversion: Conversion) -> np.ndarray:
        """C, which is the part of D that the conversion has not applied."""
        if conversion.scale is None:
            return self.inverse_scale
        return self.inverse_scale / np.where(conversion.scale == 0, 1, conversion.scale)

    @cached_property
    def _fitted_term(self) -> FittedTerm:
        return FittedTerm(self.matrix.backend, self.moments, self.center, self.effects)

    @cached_property
    def _half_square_of_subtracted(self) -> tuple[Array, ...]:
        return tuple(map(self.matrix.backend.asarray, self._fitted_term.cross_product(self._half_conversion)))

    @property
    def _is_sparse(self) -> bool:
        rates = self.matrix.runner.worker.rates
        return self.density is not None and rates.keeps_sparse(float(self.density.mean()), SINGLE)

    @property
    def _means(self) -> np.ndarray:
        """Rounded to the blocks' type, so that subtracting them from nearby values is exact."""
        return self.moments.mean.astype(self.matrix.dtype).astype(np.float64)

    @cached_property
    def _offset(self) -> float:
        """How large the means are beside the spread."""
        if not self.center:
            return 0.0
        squares = self.inverse_scale**2
        return float(np.sqrt((self.moments.mean**2 @ squares) / (self.moments.variance @ squares)))

    def _for_non_constant(self, vectors: Array, weights: np.ndarray | None) -> Array:
        backend = self.matrix.backend
        if weights is not None:
            vectors *= backend.asarray(weights[:, None])
        if self.size < len(self.inverse_scale):
            vectors = backend.xp.take(vectors, backend.asarray(self.non_constant), axis=0)
        return vectors


def _add_products(
    backend: Backend,
    block: Block,
    sums: Sums,
    *,
    thin: Array,
    wanted: _Wanted,
    combinations: Array | None = None,
    fitted: Array | None = None,
    design: Csr | None = None,
    weights: Array | None = None,
) -> Array | None:
    """S = weights * (block @ thin - design @ fitted), and the block's terms of the sums that need S."""
    precision = wanted.precision
    block = backend.for_products(block, precision)
    scores = backend.product(block, backend.convert(thin, precision))
    if fitted is not None:
        scores -= backend.cast(fitted if design is None else times(backend, design, fitted), precision)
    if weights is not None:
        scores *= (weights := backend.cast(weights, precision))
    if wanted.inner:
        sums.add("inner", backend.product(scores, scores, transposed=True))
    if wanted.multiplied:
        left = scores if combinations is None else scores @ combinations
        left = backend.convert(left if weights is None else left * weights, precision)
        sums.add("multiplied", backend.cast(backend.product(block, left, transposed=True), np.float64))
        if design is not None:
            add_totals(backend, left, sums, design)
        elif fitted is not None:
            ones = backend.xp.ones((1, left.shape[0]), dtype=left.dtype, device=backend.device)
            sums.add("totals", backend.cast(ones @ left, np.float64))
    return None if wanted.rows is None else backend.cast(scores[:, : wanted.rows[0]], wanted.rows[1])
