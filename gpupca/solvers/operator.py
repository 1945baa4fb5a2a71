"""The matrix that is decomposed, and its products.

    A = (X - U Bᵀ) D

X is the prepared matrix and D is diagonal. U is a design matrix and B holds its coefficients for each gene.
For centring alone, U is a column of ones and B the means. A is never formed: blocks of X are multiplied by
a few vectors and the products are then corrected, so sparse blocks stay sparse.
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
# Float32 also holds the vectors, which the factors C scale.
_LEAST_SINGLE_FACTOR = 1e-12
_MOST_SINGLE_FACTOR = 1e12


@dataclass(frozen=True, eq=False)
class FirstBlock:
    """The columns' statistics in a matrix's first block, which stand in for the whole while planning."""

    moments: Moments
    density: np.ndarray | None  # the stored fraction of each column, (n_columns,); None for dense blocks


def first_block_statistics(matrix: Matrix) -> FirstBlock:
    """Measure the columns' moments and density in the first block alone."""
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
    """What a pass gives for M, which is A or Aᵀ, and vectors V (size, n_vectors).

    What was not asked for is empty or None.
    """

    rows: Array  # the first columns of M V: scores on the host, and for Aᵀ on the backend
    inner: Array  # (M V)ᵀ M V, (n_vectors, n_vectors), on the host
    multiplied: Array  # Mᵀ M V, (size, n_vectors), or some combinations of its columns


@dataclass(frozen=True)
class _WantedProducts:
    """Which of the `Products` a pass computes, and in what precision."""

    precision: np.dtype
    rows: tuple[int, np.dtype] | None = None
    inner: bool = False
    multiplied: bool = True


@dataclass(frozen=True, eq=False)
class Operator:
    """The decomposed matrix as M = A, or as M = Aᵀ if `by_rows`, with its products.

    Vectors over genes leave out the genes for which D is 0.
    """

    matrix: Matrix  # X, or Xᵀ if `by_rows`
    moments: Moments  # of the genes of X
    inverse_scale: np.ndarray  # the diagonal of D
    center: bool
    effects: FittedCoefficients | None = None  # of the covariates that are removed
    density: np.ndarray | None = None  # of each column of `matrix`; None if its blocks are dense
    by_rows: bool = False

    @cached_property
    def non_constant(self) -> np.ndarray:
        """The positions of the genes for which D is not 0, rising."""
        return np.flatnonzero(self.inverse_scale)

    @property
    def size(self) -> int:
        """The number of rows and of columns of MᵀM, which is the length of the vectors."""
        return self.matrix.shape[1] if self.by_rows else len(self.non_constant)

    def transposed(self, reserved: int = 0) -> Self:
        """The operator for Aᵀ, on a runner of its own, which the caller closes.

        It leaves `reserved` bytes free.
        """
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
        """The products with `vectors` (size, n_vectors), by one pass in float64.

        `rows` is how many columns of M V to give, and their type. `multiplied` asks for MᵀM V, or for that
        times `combinations` (n_vectors, n_combinations).
        """
        conversion = self._matvec_conversion(DOUBLE)
        wanted = _WantedProducts(DOUBLE, rows=rows, inner=True, multiplied=multiplied)
        on_gpu = self.matrix.backend.gpu is not None
        task = Pass(
            label,
            _add_products,
            {"wanted": wanted, "combinations": combinations},
            reserved=reserved,
            last=rows is not None,
            tile_rows=None if self.matrix.dtype == DOUBLE else PRODUCT_ROWS,
            rows_stay=self.by_rows and on_gpu,
        )
        return self._multiply(conversion.apply_to(self.matrix), conversion, vectors, task)

    def matvec(
        self, precision: np.dtype, reserved: int, label: str = "Iterating"
    ) -> Callable[[Array], Array] | None:
        """A function from V (size, n_vectors) to MᵀM V, which makes a pass each time it is called.

        None if that precision does not suit the values.
        """
        conversion = self._matvec_conversion(precision)
        if not self._suits(conversion) or (precision == SINGLE and self._is_sparse and conversion.arrays):
            return None  # float64 costs a sparse matrix less than being made dense
        # Float16 blocks are small and slow to make. Other shifted blocks would double the memory in use.
        matrix = conversion.apply_to(self.matrix, keep=precision == HALF)
        task = Pass(
            label, _add_products, {"wanted": _WantedProducts(precision)}, reserved=reserved, tile_rows=None
        )
        return lambda vectors: self._multiply(matrix, conversion, vectors, task).multiplied

    def sum_cross_product(
        self, precision: np.dtype, *, moments: bool = False, design: DesignMatrix | None = None
    ) -> CrossProduct:
        """Make the pass behind `cross_product`, which needs no effects and only estimates of the moments.

        So it can also gather those: the moments, and the totals of a design.
        """
        label = "Gram matrix" if self.by_rows else "Covariance"
        return sum_cross_product(
            self.matrix,
            self._cross_product_conversion(precision),
            self.density,
            label,
            moments=moments,
            design=design,
        )

    def cross_product(self, precision: np.dtype, summed: CrossProduct | None = None) -> Array | None:
        """The cross-product MᵀM, (size, size), or None if that precision cannot hold the values.

        It uses up `summed`, and makes a pass if that is missing or does not suit the values.
        """
        if summed is None or not self._suits(summed.conversion):
            if not self._suits(self._cross_product_conversion(precision)):
                return None
            summed = self.sum_cross_product(precision)
        backend = self.matrix.backend
        conversion = summed.conversion
        total = summed.total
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
            on_device = backend.asarray(factors)
            total *= on_device
            total *= on_device[:, None]
        return total

    def for_all_genes(self, vectors: Array, weights: np.ndarray | None = None) -> Array:
        """Widen vectors (n_non_constant, n_vectors) to (n_genes, n_vectors), with zeros for constant genes.

        Each gene's row is multiplied by its entry of `weights` (n_genes,).
        """
        backend = self.matrix.backend
        if len(self.non_constant) < len(self.inverse_scale):
            varies = self.inverse_scale != 0
            # A constant gene reads any row, and its weight then zeroes it.
            vectors = backend.xp.take(vectors, backend.asarray(np.cumsum(varies).clip(min=1) - 1), axis=0)
            weights = varies * (1.0 if weights is None else weights)
        return vectors if weights is None else vectors * backend.asarray(weights[:, None])

    def _multiply(self, matrix: Matrix, conversion: Conversion, vectors: Array, task: Pass) -> Products:
        """Run `task` on the converted blocks Y of `matrix`, for which A = (Y - U Kᵀ) C."""
        backend = matrix.backend
        half = conversion.precision == HALF
        factors = self._factors(conversion)
        # For float16, C is one number, which may be far outside its range and is applied last.
        weights = None if half or (factors == 1).all() else factors
        subtracts = self._fitted_term.is_needed and not self.by_rows
        # Float16's shift leaves so little of B that it can be taken out afterwards.
        subtracts_in_pass = subtracts and not half

        arguments = dict(task.arguments)
        per_row = {}
        if self.by_rows:
            vectors = self._fitted_term.residuals(vectors, transposed=True)
            if weights is not None:
                per_row["weights"] = weights[:, None]
        else:
            vectors = self.for_all_genes(vectors, weights)
        if subtracts_in_pass:
            remaining = backend.asarray(self._fitted_term.remaining(conversion))
            arguments["fitted"] = remaining.T @ vectors
        arguments["vectors"] = backend.cast(vectors, np.promote_types(conversion.precision, SINGLE))
        scratch = 16 * vectors.shape[0] * vectors.shape[1]
        task = replace(task, arguments=arguments, per_row=per_row, scratch=scratch)
        if subtracts_in_pass and self.effects:
            task = self.effects.regression.design.given_to(task)
        outcome = matrix.run_pass(task)

        nothing = np.empty((0, 0))
        inner = backend.to_host(outcome.sums["inner"]) if "inner" in outcome.sums else nothing
        if "multiplied" not in outcome.sums:
            return Products(rows=outcome.rows, inner=inner, multiplied=nothing)
        multiplied = outcome.sums["multiplied"]
        if subtracts_in_pass:
            multiplied -= remaining @ outcome.sums["totals"]
        elif subtracts:
            left, right = self._half_correction
            multiplied -= left @ (right.T @ vectors)
        if self.by_rows:
            multiplied = self._fitted_term.residuals(multiplied)
        else:
            multiplied = self._for_non_constant(multiplied, weights)
        if half:
            multiplied *= float(factors.max()) ** 2
        return Products(rows=outcome.rows, inner=inner, multiplied=multiplied)

    def _matvec_conversion(self, precision: np.dtype) -> Conversion:
        """The conversion of blocks for products with vectors. It shifts them only where it must."""
        if precision == HALF:
            return self._half_conversion
        shift = self._means if self._offset > _BEARABLE_OFFSET[precision] else None
        return Conversion(precision, shift=shift, by_row=self.by_rows)

    def _cross_product_conversion(self, precision: np.dtype) -> Conversion:
        """The conversion of blocks for summing their cross-product."""
        if precision == HALF:
            return self._half_conversion
        shift = self._means if self.center else None
        if self.by_rows:
            scale = None if (self.inverse_scale == 1).all() else self.inverse_scale
            return Conversion(
                precision, shift=shift if self.density is None else None, scale=scale, by_row=True
            )
        # Shifting a gene of mostly zeros would turn them into equal terms, whose rounding errors add up.
        near_zero = np.flatnonzero(self.moments.mean**2 <= self.moments.variance)
        return Conversion(precision, shift).without_shift_of(near_zero)

    @cached_property
    def _half_conversion(self) -> Conversion:
        return Conversion.to_half(self.moments, self.inverse_scale, center=self.center, by_row=self.by_rows)

    def _suits(self, conversion: Conversion) -> bool:
        """Whether the conversion's precision can hold the converted values and their products."""
        factors = self._factors(conversion)[self.non_constant]
        in_range = (
            conversion.precision != SINGLE
            or _LEAST_SINGLE_FACTOR < factors.min() <= factors.max() < _MOST_SINGLE_FACTOR
        )
        return in_range and conversion.suits(self.moments)

    def _factors(self, conversion: Conversion) -> np.ndarray:
        """The diagonal of C, (n_genes,), which is the part of D that the conversion has not applied."""
        if conversion.scale is None:
            return self.inverse_scale
        return self.inverse_scale / np.where(conversion.scale == 0, 1, conversion.scale)

    @cached_property
    def _fitted_term(self) -> FittedTerm:
        return FittedTerm(
            backend=self.matrix.backend, moments=self.moments, center=self.center, effects=self.effects
        )

    @cached_property
    def _half_correction(self) -> tuple[Array, ...]:
        """L and R of `FittedTerm.cross_product` for float16 blocks, on the backend."""
        return tuple(map(self.matrix.backend.asarray, self._fitted_term.cross_product(self._half_conversion)))

    @property
    def _is_sparse(self) -> bool:
        rates = self.matrix.runner.worker.rates
        return self.density is not None and rates.keeps_sparse(float(self.density.mean()), SINGLE)

    @property
    def _means(self) -> np.ndarray:
        """The means, rounded to the blocks' type so that subtracting them from near values is exact."""
        return self.moments.mean.astype(self.matrix.dtype).astype(np.float64)

    @cached_property
    def _offset(self) -> float:
        """How large the means are beside the spread."""
        if not self.center:
            return 0.0
        squares = self.inverse_scale**2
        return float(np.sqrt((self.moments.mean**2 @ squares) / (self.moments.variance @ squares)))

    def _for_non_constant(self, vectors: Array, weights: np.ndarray | None) -> Array:
        """Undo the widening of `for_all_genes`, after multiplying `vectors` by `weights` in place."""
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
    vectors: Array,
    wanted: _WantedProducts,
    combinations: Array | None = None,
    fitted: Array | None = None,
    design: Csr | None = None,
    weights: Array | None = None,
) -> Array | None:
    """Add the block's terms of the wanted sums, and give the wanted columns of its scores.

    The scores are weights * (block @ vectors - design @ fitted), (n_rows, n_vectors).
    """
    precision = wanted.precision
    block = backend.for_products(block, precision)
    scores = backend.product(block, backend.convert(vectors, precision))
    if fitted is not None:
        scores -= backend.cast(fitted if design is None else times(backend, design, fitted), precision)
    if weights is not None:
        weights = backend.cast(weights, precision)
        scores *= weights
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
    if wanted.rows is None:
        return None
    n_columns, dtype = wanted.rows
    return backend.cast(scores[:, :n_columns], dtype)
