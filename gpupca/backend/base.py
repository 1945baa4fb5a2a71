"""What algorithms may ask of a device: its operations, its budget and its rates."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from gpupca.backend.arrays import Array, Block, Csr
from gpupca.backend.block import take_columns, to_host, values_of, with_values

_WORTH_COMPILING = 0.4  # seconds of dense products, below which loading numba costs more than it saves

HALF = np.dtype(np.float16)
SINGLE = np.dtype(np.float32)
DOUBLE = np.dtype(np.float64)


@dataclass(frozen=True)
class Rates:
    """A device's seconds for each unit of work on one thread, fixed so that plans and results repeat."""

    square: float  # a multiply-add of a cross-product, XᵀX
    thin: float  # a multiply-add of a dense block with a few vectors
    sparse: float | None  # the same for a sparse block; None if the device makes every block dense
    pair: float | None  # the product of two stored values of a row; None if the device has no such kernel
    touch: float  # streaming one value through memory
    read: float  # getting one stored value from a file, on one thread
    prepare: float  # summing, selecting and normalising one stored count
    eigh: float  # a full eigendecomposition, over the cube of its size
    full_eigh_up_to: int  # beyond this size, iterating for the leading eigenvectors is quicker
    narrowest: int = 16  # fewer vectors cost as much as this many
    half: float = 0  # a multiply-add in float16, on a device that has it
    scatter: float = 0  # a GPU putting a stored value in its place in a dense row
    slow_double: float = 0  # added to a float64 multiply-add, on a GPU with few units for those
    launch: float = 0  # starting a kernel
    stall: float = 0  # waiting for the device and working on the host meanwhile
    eigh_row: float = 0  # a GPU's eigendecomposition also launches kernels for each row

    def eigh_seconds(self, size: float) -> float:
        """Estimate the seconds that a full eigendecomposition of a (size, size) matrix takes."""
        return size**3 * self.eigh + max(size, 100) * self.eigh_row

    def decomposes_fully(self, size: int, n_pairs: int) -> bool:
        """Whether a (size, size) matrix is decomposed fully, rather than iterated on for `n_pairs`."""
        return size <= max(self.full_eigh_up_to, 12 * n_pairs)

    def keeps_sparse(self, density: float, precision: np.dtype) -> bool:
        """Whether a sparse block is multiplied as it is. Making it dense about doubles the dense cost."""
        if self.sparse is None or precision == np.float16:
            return False
        return density * self.sparse < 2 * self.thin + self.slowdown(precision)

    def slowdown(self, precision: np.dtype) -> float:
        """What a dense multiply-add in that precision costs beyond the usual rates."""
        return self.slow_double if precision == np.float64 else 0

    def square_row(self, rare_stored: Any, n_common: Any) -> Any:
        """Estimate the seconds that one row adds to a cross-product. Arrays give an array of estimates.

        The row has `rare_stored` values in the columns that are kept sparse, and `n_common` columns are made
        dense.
        """
        mixed = rare_stored * n_common * (self.sparse or 0)
        return n_common**2 / 2 * self.square + mixed + rare_stored**2 / 2 * (self.pair or 0)

    def rare_columns(self, density: np.ndarray, n_rows: int) -> np.ndarray:
        """Choose the columns that a cross-product had best keep sparse, as rising positions.

        `density` (n_columns,) is each column's fraction of stored values.
        """
        order = np.argsort(density, kind="stable")
        stored = np.append(0, np.cumsum(density[order]))
        seconds = n_rows * self.square_row(stored, np.arange(len(order), -1, -1))
        if self.pair is None or seconds[0] - seconds.min() < _WORTH_COMPILING:
            return order[:0]
        return np.sort(order[: seconds.argmin()])


@dataclass(frozen=True)
class Profile:
    """What planning knows of a device: its rates, its threads, its budgets and its largest blocks."""

    kind: str  # "cpu" or "gpu"
    hardware: str
    rates: Rates
    precisions: tuple[np.dtype, ...]  # those worth using for products, quickest first; the last is float64
    threads: int
    compute_threads: int  # how many blocks it works on at once
    memory: int  # the budget on the device
    host_memory: int  # the budget for reading
    block_values: int  # the most stored values in a block that is read from the host
    block_entries: int | None = None  # the most rows x columns, if the device makes sparse blocks dense


class Backend(ABC):
    """A device to compute on: its array namespace `xp`, its `profile`, and its operations on blocks.

    A block is (n_rows, n_columns), usually some samples by all genes. The operations go through dense blocks,
    unless a device has a better way.
    """

    xp: Any
    device: Any  # as `xp` names it
    profile: Profile
    gpu: int | None = None

    def activate(self, block_threads: int = 1) -> AbstractContextManager[object]:
        """Give the context to enter around all work, in which `block_threads` threads share the device."""
        return nullcontext()

    def stream[RowRange](
        self, read: Callable[[RowRange], Block], row_ranges: Sequence[RowRange]
    ) -> Generator[Block, None, None]:
        """Yield the block that `read` gives for each row range, on the device and in order."""
        return (self.upload(read(row_range)) for row_range in row_ranges)

    def release(self) -> None:  # noqa: B027
        """Hand freed memory back to the system."""

    def free_memory(self) -> int:
        """Give the bytes that the job could allocate on the device now."""
        return self.profile.memory

    @abstractmethod
    def to_host(self, array: Array) -> np.ndarray:
        """Give an array of this device as a NumPy array, waiting for the copy if one is needed."""

    @abstractmethod
    def densify(self, block: Csr, dtype: DTypeLike) -> Array:
        """Make a sparse block into a dense array (n_rows, n_columns) of that type."""

    @abstractmethod
    def by_row(self, block: Block, per_row: Array) -> Array:
        """Shape `per_row` (n_rows,) to combine with the block's values: (n_rows, 1), or (n_stored,)."""

    def host_dtype(self, array: Array) -> np.dtype:
        """Give the NumPy type of an array of this device."""
        return array.dtype

    def dtype(self, dtype: DTypeLike) -> Any:
        """Give the type of `xp` that stands for a NumPy type."""
        return getattr(self.xp, np.dtype(dtype).name)

    def asarray(self, array: Array | float, dtype: DTypeLike | None = None) -> Array:
        """Put an array or a number on the device, as `dtype` if that is given."""
        return self.xp.asarray(array, dtype=None if dtype is None else self.dtype(dtype), device=self.device)

    def zeros(self, *shape: int) -> Array:
        """Make a float64 array of zeros on the device."""
        return self.xp.zeros(shape, dtype=self.xp.float64, device=self.device)

    def upload(self, block: Block) -> Block:
        """Put a block on the device, wherever it was."""
        block = to_host(block)
        return block.moved(self.asarray) if isinstance(block, Csr) else self.asarray(block)

    def download(self, array: Array, out: np.ndarray) -> None:
        """Start to copy the array to the host. `finish_downloads` waits for it."""
        out[...] = self.to_host(array)

    def finish_downloads(self) -> None:  # noqa: B027
        """Wait for the copies that `download` started."""

    def cast[BlockT: Block](self, block: BlockT, dtype: DTypeLike) -> BlockT:
        """Give the block with values of that type, without a copy if it has them already."""
        return self.map_values(block, lambda values: self.xp.astype(values, self.dtype(dtype), copy=False))

    def as_float[BlockT: Block](self, block: BlockT) -> BlockT:
        """Give a float32 block as it is, and any other as float64."""
        return block if block.dtype == self.xp.float32 else self.cast(block, np.float64)

    def dense(self, block: Block, dtype: DTypeLike) -> Array:
        """Give a block of either form as a dense array (n_rows, n_columns) of that type."""
        return self.densify(block, dtype) if isinstance(block, Csr) else self.cast(block, dtype)

    @abstractmethod
    def convert(
        self,
        block: Block,
        dtype: DTypeLike,
        shift: Array | None = None,
        scale: Array | None = None,
        *,
        by_row: bool = False,
    ) -> Array:
        """Compute `(block - shift) * scale` as a dense array (n_rows, n_columns) of that type.

        `shift` and `scale` are (n_columns,), or with `by_row` (n_rows,).
        """

    def take_columns[BlockT: Block](self, block: BlockT, positions: np.ndarray) -> BlockT:
        """Give the columns at `positions`, which rise, as a block (n_rows, n_positions)."""
        return take_columns(block, positions)

    def map_values[BlockT: Block](self, block: BlockT, function: Callable[[Array], Array]) -> BlockT:
        """Apply `function` to every entry of the block. It must take zero to zero."""
        return with_values(block, function(values_of(block)))

    def by_column(self, block: Block, per_column: Array) -> Array:
        """Shape `per_column` (n_columns,) to combine with the block's values: (n_stored,) if sparse."""
        return self.xp.take(per_column, block.indices) if isinstance(block, Csr) else per_column

    def scale_rows[BlockT: Block](self, block: BlockT, factors: Array) -> BlockT:
        """Multiply each row of the block by its entry of `factors` (n_rows,)."""
        return self.map_values(block, lambda values: values * self.by_row(block, factors))

    def nonzero[BlockT: Block](self, block: BlockT) -> BlockT:
        """Give a float32 block that is 1 where this one is not 0."""
        return self.map_values(block, lambda values: self.xp.astype(values != 0, self.xp.float32))

    def count_true(self, mask: Array) -> Array:
        """Count the true entries in each row of `mask` (n_rows, n_columns), as float64 (n_rows, 1)."""
        return self.cast(self.xp.count_nonzero(mask, axis=1, keepdims=True), np.float64)

    def row_sums(self, block: Block) -> Array:
        """Sum each row of the block, as float64 (n_rows,)."""
        return self.xp.sum(self.dense(block, np.float64), axis=1)

    def column_moments(self, block: Block, row_factors: Array | None = None) -> tuple[Array, Array]:
        """Give each column's mean and its sum of squared deviations, both float64 (n_columns,).

        The rows are first multiplied by `row_factors` (n_rows,).
        """
        dense = self.dense(block if row_factors is None else self.scale_rows(block, row_factors), np.float64)
        mean = self.xp.mean(dense, axis=0)
        return mean, self.xp.sum((dense - mean) ** 2, axis=0)

    def fused(self, formula: Callable[..., Any]) -> Callable[..., Any]:
        """Make an elementwise `formula(xp, *arrays)` a function of the arrays, one kernel on a GPU."""
        return partial(formula, self.xp)

    def keeps_sparse(self, block: Block, dtype: DTypeLike) -> bool:
        """Whether the block is sparse, and its products in that precision are quicker if it stays so."""
        if not isinstance(block, Csr):
            return False
        return self.profile.rates.keeps_sparse(block.data.size / math.prod(block.shape), np.dtype(dtype))

    def for_products(self, block: Block, dtype: DTypeLike) -> Block:
        """Give the block in the form that `product` multiplies fastest with vectors of that type."""
        return self.convert(block, dtype)

    def product(self, block: Block, vectors: Array, *, transposed: bool = False) -> Array:
        """Multiply a block from `for_products` by vectors. Float16 gives float32.

        `block @ vectors` takes (n_columns, n_vectors) and gives (n_rows, n_vectors).
        With `transposed`, `block.T @ vectors` takes (n_rows, n_vectors) and gives (n_columns, n_vectors).
        """
        assert not isinstance(block, Csr)
        return (block.T if transposed else block) @ vectors

    def add_weighted_rows(self, total: Array, weights: Csr, block: Block) -> None:
        """Add `weights.T @ block` to the float64 `total` (n_groups, n_columns).

        `weights` is (n_rows, n_groups).
        """
        total += self.dense(weights, np.float64).T @ self.dense(block, np.float64)

    def membership(self, groups: Array, n_groups: int) -> Csr:
        """Make sparse weights (n_rows, n_groups) with a 1 at each row's entry of `groups` (n_rows,)."""
        n_rows = groups.shape[0]
        return Csr(self.zeros(n_rows) + 1, groups, self.asarray(np.arange(n_rows + 1), np.int32), n_groups)

    def add_cross_product(self, total: Array, dense: Array) -> None:
        """Add at least the lower triangle of `dense.T @ dense` to `total`.

        `dense` is (n_rows, n_columns), and `total` is float64 (n_columns, n_columns).
        """
        total += self.cast(dense.T @ dense, np.float64)
