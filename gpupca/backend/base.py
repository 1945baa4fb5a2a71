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

HALF, SINGLE, DOUBLE = np.dtype(np.float16), np.dtype(np.float32), np.dtype(np.float64)


@dataclass(frozen=True)
class Rates:
    """Seconds for each unit of work on one thread. They are fixed, so that plans and results repeat."""

    square: float  # a multiply-add of a symmetric product
    thin: float  # a multiply-add of a dense block with a thin matrix
    sparse: float | None  # the same for a sparse block; None if the device makes every block dense
    pair: float | None  # the product of two stored values of a row; None if the device has no such kernel
    touch: float  # streaming one value through memory
    read: float  # getting one stored value from a file, on one thread
    prepare: float  # summing, selecting and normalising one stored count
    eigh: float  # a full eigendecomposition, over the cube of its size
    full_eigh_up_to: int  # beyond this size, iterating for the leading eigenvectors is quicker
    narrowest: int = 16  # a thin matrix costs as much as one of this many columns
    half: float = 0  # a multiply-add in float16, on a device that has it
    scatter: float = 0  # a GPU putting a stored value in its place in a dense row
    slow_double: float = 0  # added to a float64 multiply-add, on a GPU with few units for those
    launch: float = 0  # starting a kernel
    stall: float = 0  # waiting for the device and working on the host meanwhile
    eigh_row: float = 0  # a GPU's eigendecomposition also launches kernels for each row

    def eigh_seconds(self, size: float) -> float:
        return size**3 * self.eigh + max(size, 100) * self.eigh_row

    def decomposes_fully(self, size: int, n_pairs: int) -> bool:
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
        """One row's part of a symmetric product, given its stored values in the columns kept sparse."""
        mixed = rare_stored * n_common * (self.sparse or 0)
        return n_common**2 / 2 * self.square + mixed + rare_stored**2 / 2 * (self.pair or 0)

    def rare_columns(self, density: np.ndarray, n_rows: int) -> np.ndarray:
        """The columns that a symmetric product had best keep sparse."""
        order = np.argsort(density, kind="stable")
        stored = np.append(0, np.cumsum(density[order]))
        seconds = n_rows * self.square_row(stored, np.arange(len(order), -1, -1))
        if self.pair is None or seconds[0] - seconds.min() < _WORTH_COMPILING:
            return order[:0]
        return np.sort(order[: seconds.argmin()])


@dataclass(frozen=True)
class Profile:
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
    """The operations below go through dense blocks, unless a device has a better way."""

    xp: Any
    device: Any  # as `xp` names it
    profile: Profile
    gpu: int | None = None

    def activate(self, block_threads: int = 1) -> AbstractContextManager[object]:
        """Entered around all work, with the number of threads that share the device."""
        return nullcontext()

    def stream[RowRange](
        self, read: Callable[[RowRange], Block], spans: Sequence[RowRange]
    ) -> Generator[Block, None, None]:
        """Each span's block on the device, in order."""
        return (self.upload(read(span)) for span in spans)

    def release(self) -> None:  # noqa: B027
        """Hand freed memory back to the system."""

    def free_memory(self) -> int:
        return self.profile.memory

    @abstractmethod
    def to_host(self, array: Array) -> np.ndarray: ...

    @abstractmethod
    def densify(self, block: Csr, dtype: DTypeLike) -> Array: ...

    @abstractmethod
    def by_row(self, block: Block, per_row: Array) -> Array:
        """A value for each row, shaped to combine with the block's values."""

    def host_dtype(self, array: Array) -> np.dtype:
        return array.dtype

    def dtype(self, dtype: DTypeLike) -> Any:
        return getattr(self.xp, np.dtype(dtype).name)

    def asarray(self, array: Array | float, dtype: DTypeLike | None = None) -> Array:
        return self.xp.asarray(array, dtype=None if dtype is None else self.dtype(dtype), device=self.device)

    def zeros(self, *shape: int) -> Array:
        return self.xp.zeros(shape, dtype=self.xp.float64, device=self.device)

    def upload(self, block: Block) -> Block:
        block = to_host(block)
        return block.moved(self.asarray) if isinstance(block, Csr) else self.asarray(block)

    def download(self, array: Array, out: np.ndarray) -> None:
        """Start to copy the array to the host. `finish_downloads` waits for it."""
        out[...] = self.to_host(array)

    def finish_downloads(self) -> None:  # noqa: B027
        """Wait for the copies that `download` started."""

    def cast[BlockT: Block](self, block: BlockT, dtype: DTypeLike) -> BlockT:
        return self.map_values(block, lambda values: self.xp.astype(values, self.dtype(dtype), copy=False))

    def as_float[BlockT: Block](self, block: BlockT) -> BlockT:
        return block if block.dtype == self.xp.float32 else self.cast(block, np.float64)

    def dense(self, block: Block, dtype: DTypeLike) -> Array:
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
        """`(block - shift) * scale`, dense, with a value of each for every column or else for every row."""

    def take_columns[BlockT: Block](self, block: BlockT, positions: np.ndarray) -> BlockT:
        """The columns at `positions`, which rise."""
        return take_columns(block, positions)

    def map_values[BlockT: Block](self, block: BlockT, function: Callable[[Array], Array]) -> BlockT:
        """`function` of every entry. It must take zero to zero."""
        return with_values(block, function(values_of(block)))

    def by_column(self, block: Block, per_column: Array) -> Array:
        return self.xp.take(per_column, block.indices) if isinstance(block, Csr) else per_column

    def scale_rows[BlockT: Block](self, block: BlockT, factors: Array) -> BlockT:
        return self.map_values(block, lambda values: values * self.by_row(block, factors))

    def nonzero[BlockT: Block](self, block: BlockT) -> BlockT:
        """1 where the block is not 0."""
        return self.map_values(block, lambda values: self.xp.astype(values != 0, self.xp.float32))

    def count_true(self, mask: Array) -> Array:
        """In each row, as a float64 column."""
        return self.cast(self.xp.count_nonzero(mask, axis=1, keepdims=True), np.float64)

    def row_sums(self, block: Block) -> Array:
        """In float64."""
        return self.xp.sum(self.dense(block, np.float64), axis=1)

    def column_moments(self, block: Block, row_factors: Array | None = None) -> tuple[Array, Array]:
        """Each column's mean and its sum of squares about that mean, in float64, after scaling the rows."""
        dense = self.dense(block if row_factors is None else self.scale_rows(block, row_factors), np.float64)
        mean = self.xp.mean(dense, axis=0)
        return mean, self.xp.sum((dense - mean) ** 2, axis=0)

    def fused(self, formula: Callable[..., Any]) -> Callable[..., Any]:
        """An elementwise `formula(xp, *arrays)` as a function of the arrays. A GPU runs it as one kernel."""
        return partial(formula, self.xp)

    def keeps_sparse(self, block: Block, dtype: DTypeLike) -> bool:
        """Whether the block is sparse, and its products in that precision are quicker if it stays so."""
        if not isinstance(block, Csr):
            return False
        return self.profile.rates.keeps_sparse(block.data.size / math.prod(block.shape), np.dtype(dtype))

    def for_products(self, block: Block, dtype: DTypeLike) -> Block:
        """The block in the form that multiplies fastest with thin matrices of that type."""
        return self.convert(block, dtype)

    def product(self, block: Block, thin: Array, *, transposed: bool = False) -> Array:
        """`block @ thin` or `block.T @ thin`, for a block from `for_products`. Float16 gives float32."""
        assert not isinstance(block, Csr)
        return (block.T if transposed else block) @ thin

    def add_weighted_rows(self, total: Array, weights: Csr, block: Block) -> None:
        """Add `weights.T @ block` to the float64 `total`."""
        total += self.dense(weights, np.float64).T @ self.dense(block, np.float64)

    def membership(self, groups: Array, n_groups: int) -> Csr:
        n_rows = groups.shape[0]
        return Csr(self.zeros(n_rows) + 1, groups, self.asarray(np.arange(n_rows + 1), np.int32), n_groups)

    def add_cross_product(self, total: Array, dense: Array) -> None:
        """Add at least the lower triangle of `dense.T @ dense` to the float64 `total`."""
        total += self.cast(dense.T @ dense, np.float64)
