"""The backend for the CPU: NumPy, SciPy and BLAS, with a block on each thread."""

import importlib
import math
from contextlib import AbstractContextManager
from dataclasses import replace
from itertools import pairwise
from typing import Any

import array_api_compat.numpy
import numpy as np
from numpy.typing import DTypeLike

from gpupca.backend import limits
from gpupca.backend.arrays import Array, Block, Csr
from gpupca.backend.base import DOUBLE, SINGLE, Backend, Profile, Rates
from gpupca.backend.block import take_columns

# For one core in float32, from `benchmarks/rates.py` on Zen 5. The dense rates lie between those of AVX2 and
# AVX-512, which differ 1.8-fold. The choice of solver depends only on their ratios.
CORE_RATES = Rates(
    square=1.4e-11,
    thin=1.8e-11,
    sparse=4.4e-11,
    pair=7e-10,
    touch=1.4e-10,
    read=1e-8,
    prepare=1.2e-8,
    eigh=1.4e-10,
    full_eigh_up_to=700,
)
_SCIPY_SPARSE_RATE = 1.1e-10
_BLOCK_VALUES = 2**22
_RARE_TILE_VALUES = 2**19
_CACHE_VALUES = 2**16  # a float64 tile of this many stays in a core's own cache
_CANCELLING_FRACTION = 1e-3  # of a squared mean; a smaller variance is measured again, from deviations


class Cpu(Backend):
    """One job's use of the host's cores and memory."""

    xp = array_api_compat.numpy
    device = "cpu"

    def __init__(self, resources: limits.Resources, *, compiled: bool = True) -> None:
        """Set the threads, the budget and the rates.

        Without `compiled`, SciPy stands in for the numba kernels, which a short job cannot wait for.
        """
        self.compiled = compiled
        threads = resources.thread_count()
        memory = resources.memory_budget()
        hardware = f"{threads} CPU thread{'s' if threads > 1 else ''}"
        rates = CORE_RATES if compiled else replace(CORE_RATES, sparse=_SCIPY_SPARSE_RATE, narrowest=8)
        self.profile = Profile(
            kind="cpu",
            hardware=hardware,
            rates=rates,
            precisions=(SINGLE, DOUBLE),
            threads=threads,
            compute_threads=threads,
            memory=memory,
            host_memory=memory,
            block_values=_BLOCK_VALUES,
        )

    def activate(self, block_threads: int = 1) -> AbstractContextManager[object]:
        return limits.blas_threads(max(1, self.profile.threads // block_threads))

    def free_memory(self) -> int:
        return limits.free_memory()

    def to_host(self, array: Array) -> np.ndarray:
        return array

    def densify(self, block: Csr, dtype: DTypeLike) -> Array:
        return self.cast(block, dtype).to_scipy().toarray()

    def convert(
        self,
        block: Block,
        dtype: DTypeLike,
        shift: Array | None = None,
        scale: Array | None = None,
        *,
        by_row: bool = False,
    ) -> Array:
        working = np.promote_types(block.dtype, dtype)
        dense = self.densify(block, working) if isinstance(block, Csr) else block
        for operation, values in ((np.subtract, shift), (np.multiply, scale)):
            if values is not None:
                values = values.astype(working)[:, None] if by_row else values.astype(working)
                dense = operation(dense, values, out=None if dense is block else dense)
        return dense.astype(dtype, copy=False)

    def take_columns[BlockT: Block](self, block: BlockT, positions: np.ndarray) -> BlockT:
        if self.compiled and isinstance(block, Csr):
            return _kernels().take_columns(block, positions)
        return take_columns(block, positions)

    def by_row(self, block: Block, per_row: Array) -> Array:
        return np.repeat(per_row, np.diff(block.indptr)) if isinstance(block, Csr) else per_row[:, None]

    def count_true(self, mask: Array) -> Array:
        return np.bitwise_count(np.packbits(mask, axis=1)).sum(axis=1, keepdims=True, dtype=np.float64)

    def row_sums(self, block: Block) -> Array:
        if not isinstance(block, Csr):
            return block.sum(axis=1, dtype=np.float64)
        if self.compiled:
            return _kernels().row_sums(block)
        sums = np.zeros(block.shape[0])
        filled = np.diff(block.indptr) > 0
        sums[filled] = np.add.reduceat(block.data, block.indptr[:-1][filled], dtype=np.float64)
        return sums

    def column_moments(self, block: Block, row_factors: Array | None = None) -> tuple[Array, Array]:
        if not isinstance(block, Csr):
            return _dense_moments(block if row_factors is None else self.scale_rows(block, row_factors))
        n_rows = block.shape[0]
        factors = np.ones(n_rows) if row_factors is None else row_factors
        if self.compiled:
            sums, squares = _kernels().column_sums(block, factors)
        else:
            wide = self.cast(block, np.float64)
            sums = wide.to_scipy(transposed=True) @ factors
            squares = self.map_values(wide, np.square).to_scipy(transposed=True) @ factors**2
        mean = sums / n_rows
        squares = squares - sums**2 / n_rows  # now of the deviations from the mean
        # That difference cancels for a column far from zero, which is therefore a dense one.
        far_from_zero = np.flatnonzero(squares < _CANCELLING_FRACTION * n_rows * mean**2)
        if far_from_zero.size:
            dense = take_columns(block, far_from_zero).to_scipy().toarray()
            mean[far_from_zero], squares[far_from_zero] = self.column_moments(dense, row_factors)
        return mean, squares

    def for_products(self, block: Block, dtype: DTypeLike) -> Block:
        if self.keeps_sparse(block, dtype):
            return block if self.compiled else self.cast(block, dtype)
        return self.dense(block, dtype)

    def product(self, block: Block, vectors: Array, *, transposed: bool = False) -> Array:
        if not isinstance(block, Csr):
            dense = block.T if transposed else block
            # OpenBLAS is a quarter quicker when the large operand is not one that it must transpose.
            return dense @ vectors if dense.strides[0] >= dense.strides[1] else (vectors.T @ dense.T).T
        if self.compiled:
            return _kernels().product(block, vectors, transposed=transposed)
        return block.to_scipy(transposed=transposed) @ vectors

    def add_weighted_rows(self, total: Array, weights: Csr, block: Block) -> None:
        if not isinstance(block, Csr):
            total += weights.to_scipy(transposed=True) @ self.cast(block, np.float64)
        elif self.compiled:
            _kernels().add_weighted_rows(total, weights, block)
        else:
            partial = (weights.to_scipy(transposed=True).tocsr() @ block.to_scipy()).tocoo()
            total[partial.row, partial.col] += partial.data

    def add_cross_product(self, total: Array, dense: Array) -> None:
        total += dense.T @ dense  # NumPy sees the symmetry and calls syrk

    def add_rare_products(self, total: Array, rare: Csr, dense: Array) -> None:
        """Add `rare.T @ [dense, rare]` to `total`: of `rare.T @ rare`, at least the lower triangle.

        `rare` is (n_rows, n_rare), `dense` is (n_rows, n_common), and `total` is (n_rare, n_common + n_rare).
        """
        # Tiles are small enough to stay in cache, and large enough to repay a sweep over `total`.
        n_tiles = math.ceil(rare.data.size / max(_RARE_TILE_VALUES, total.size / 4))
        for start, stop in pairwise(np.linspace(0, rare.shape[0], n_tiles + 1, dtype=int)):
            rows = rare.rows(start, stop)
            columns = rows.transposed()
            total[:, : dense.shape[1]] += _kernels().product(columns, dense[start:stop])
            _kernels().add_pairs(total, dense.shape[1], *rows.parts, columns.indices, columns.indptr)


def _kernels() -> Any:
    """Import the compiled kernels, which is put off until they are used because it loads numba."""
    return importlib.import_module("gpupca.backend.cpu_kernels")


def _dense_moments(block: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Give each column's mean and sum of squared deviations, (n_columns,) each, a few rows at a time."""
    n_rows, n_columns = block.shape
    first = block[0].astype(np.float64)  # deviations from any one row are small enough not to cancel
    sums = np.zeros(n_columns)
    squares = np.zeros(n_columns)
    step = min(n_rows, max(8, _CACHE_VALUES // n_columns))
    ones = np.ones(step)
    buffer = np.empty_like(block[:step], np.float64)
    for start in range(0, n_rows, step):
        tile = buffer[: n_rows - start]
        tile[...] = block[start : start + step]
        tile -= first
        sums += ones[: len(tile)] @ tile
        tile *= tile
        squares += ones[: len(tile)] @ tile
    return first + sums / n_rows, np.maximum(squares - sums**2 / n_rows, 0)
