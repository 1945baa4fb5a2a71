"""Passes over blocks of rows: how rows are cut, what a pass computes, and the `Matrix` that it sees."""

import math
import uuid
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import Any, Protocol

import numpy as np
from numpy.typing import DTypeLike

from gpupca.backend.arrays import Array, Block
from gpupca.backend.base import Backend, Profile
from gpupca.blocks.sources import Source, read_offsets

RowRange = tuple[int, int]

BLOCK_FRACTION = 0.25  # of a memory budget, for the blocks being worked on
CACHE_FRACTION = 0.6
BYTES_PER_VALUE = 32  # a stored value and its index, with the copies that transforming them makes
_BYTES_PER_ENTRY = 16  # of a sparse block that is made dense only for its products
_FEWEST_VALUES = 2**17  # smaller blocks are not worth a thread
_LEAST_ROW_LOAD = 256  # values that a row counts as, for the scores and products that it gives
_RUNS_PER_BLOCK = 128
_TALL_ROWS = 4096  # a dense symmetric product needs about this many rows to run at full speed

# Called with the backend, a block, and which rows of the source it holds.
Transform = Callable[[Backend, Block, slice], Block]

PRODUCT_ROWS = 128  # that a tile needs for a product with a thin matrix to run at full speed


def cut_evenly(
    loads: np.ndarray, n_spans: int, alignment: int = 1, rows: np.ndarray | None = None
) -> list[RowRange]:
    """Up to `n_spans` ranges of rows with about equal load, which start at multiples of `alignment`.

    `loads` is the load before each of `rows`, which are by default all rows and the end.
    """
    cuts = np.searchsorted(loads, np.linspace(loads[0], loads[-1], n_spans + 1)[1:-1])
    cuts, end = (cuts, len(loads) - 1) if rows is None else (rows[cuts], rows[-1])
    return list(pairwise(np.unique([0, *cuts // alignment * alignment, end]).tolist()))


def plan_row_ranges(source: Source, device: Profile, *, dense: float, shrink: int = 1) -> list[RowRange]:
    """Blocks of about equal work, as many for each thread."""
    n_rows, n_columns = source.shape
    most_entries = device.block_entries
    most_values: float = most_entries if most_entries and source.gpu is not None else device.block_values
    if source.nnz is None and source.in_memory:
        most_values = max(most_values, min(_TALL_ROWS * n_columns, 4 * most_values))
    affordable = device.memory / device.compute_threads * BLOCK_FRACTION / BYTES_PER_VALUE
    readable = min(device.host_memory, device.memory) / device.threads * BLOCK_FRACTION / BYTES_PER_VALUE
    most_values = min(most_values, affordable, affordable if source.gpu is not None else readable) / shrink

    # The most rows in a block, where it is made dense or its rows hold few values.
    most_rows = most_values / _LEAST_ROW_LOAD
    if most_entries is not None:
        room = affordable if dense else affordable * BYTES_PER_VALUE / _BYTES_PER_ENTRY
        most_rows = min(most_rows, min(most_entries, room) / shrink / n_columns)
    elif dense:
        most_rows = min(most_rows, most_values / (n_columns * dense))

    # Cuts fall between runs of rows that are small beside a block, since weighing each row would be slow.
    fewest_rows = min(most_rows, most_values / n_columns, n_rows / device.compute_threads)
    edges = np.append(np.arange(0, n_rows, max(1, int(fewest_rows / _RUNS_PER_BLOCK))), n_rows)
    # A run's load is its fraction of a full block, by whichever limit it meets first.
    load = np.maximum(np.diff(read_offsets(source)[edges]) / most_values, np.diff(edges) / most_rows)
    loads = np.append(0, np.cumsum(load))
    n_blocks = math.ceil(loads[-1])
    worthwhile = max(1, int(loads[-1] * most_values / _FEWEST_VALUES))
    n_blocks = max(
        n_blocks, min(device.compute_threads * math.ceil(n_blocks / device.compute_threads), worthwhile)
    )

    # Reading part of a tile costs as much as reading all of it, so blocks may grow to a whole one.
    tile_values = source.alignment * loads[-1] / n_rows * most_values
    aligned = tile_values <= max(most_values, min(affordable, readable) / shrink)
    return cut_evenly(loads, n_blocks, source.alignment if aligned else 1, edges)


class Sums(dict[str, Any]):
    """Named running totals: arrays, numbers, or anything else with `+=`."""

    def add(self, name: str, partial: Any) -> None:
        """The first partial sum is kept and later changed, so it must be the caller's to give away."""
        if name in self:
            self[name] += partial
        else:
            self[name] = partial

    def merge(self, other: "Sums") -> "Sums":
        for name, partial in other.items():
            self.add(name, partial)
        return self


@dataclass(frozen=True)
class View:
    """How a source's blocks are transformed before a pass sees them."""

    transform: Transform | None = None
    keep: bool = False  # more passes will follow, so cache what fits
    base: "View | None" = None  # the view whose blocks are transformed; None for the source's own
    key: str = field(default_factory=lambda: uuid.uuid4().hex)

    @property
    def chain(self) -> list["View"]:
        """Its bases and then itself, in the order that they are applied."""
        return [*(self.base.chain if self.base else ()), self]

    def apply(self, backend: Backend, block: Block, rows: slice) -> Block:
        """A block of the source through the whole chain."""
        block = self.base.apply(backend, block, rows) if self.base else block
        return self.transform(backend, block, rows) if self.transform else block


@dataclass(frozen=True)
class Pass:
    """`function(backend, block, sums, **arguments)` adds to `sums`, and may return a row for each row."""

    label: str
    function: Callable[..., Array | None]
    arguments: Mapping[str, Any] = field(default_factory=dict)  # NumPy arrays arrive on the device
    per_row: Mapping[str, np.ndarray] = field(default_factory=dict)  # likewise, cut to the block's rows
    scratch: int = 0  # bytes that each thread's sums take, if they are large
    reserved: int = 0  # bytes that the caller holds meanwhile
    first_block_only: bool = False
    last: bool = False  # no pass follows, so there is no point in caching more
    tile_rows: int | None = 16  # a CPU may cut dense blocks to this few rows; None if they must stay whole
    rows_stay: bool = False  # on the device of a local runner


@dataclass(frozen=True)
class PassResult:
    sums: Sums  # their arrays are on the runner's backend
    rows: Any  # what the function returned, stacked in one array; None if it returned nothing


class Runner(Protocol):
    """Runs passes over one source, here or on a cluster."""

    source: Source
    backend: Backend  # for the small algebra between passes
    worker: Profile  # of the devices that see the blocks
    n_workers: int

    def run(self, view: View, task: Pass) -> PassResult: ...

    def sibling(self, source: Source, *, dense: float) -> "Runner":
        """A runner like this for another source. `dense` is the fraction of columns made dense."""

    def reserve(self, n_bytes: int) -> None:
        """Keep that much of the backend's budget free of cached blocks, for the work between passes."""

    def close(self) -> None:
        """Free what is cached. Passes may still follow."""


@dataclass(frozen=True)
class Moments:
    count: int
    mean: Array
    squared_deviations: Array  # about the mean

    def __add__(self, other: "Moments") -> "Moments":
        count, step = self.count + other.count, other.mean - self.mean
        squares = (
            self.squared_deviations + other.squared_deviations + step**2 * (self.count * other.count / count)
        )
        return Moments(count, self.mean + step * (other.count / count), squares)

    @property
    def variance(self) -> Array:
        return self.squared_deviations / max(self.count - 1, 1)

    def on_host(self, backend: Backend) -> "Moments":
        return Moments(self.count, backend.to_host(self.mean), backend.to_host(self.squared_deviations))

    def take(self, columns: np.ndarray) -> "Moments":
        return Moments(self.count, self.mean[columns], self.squared_deviations[columns])


def add_moments(backend: Backend, block: Block, sums: Sums, row_factors: Array | None = None) -> None:
    sums.add("moments", Moments(block.shape[0], *backend.column_moments(block, row_factors)))


class NotFiniteError(ValueError):
    """A pass met NaN or Inf. Whoever knows the names finds out where."""


@dataclass(frozen=True)
class Matrix:
    runner: Runner
    shape: tuple[int, int]
    dtype: np.dtype  # of the transformed blocks
    view: View = field(default_factory=View)
    rearranges: bool = False  # the transform does more than cast
    log: list[str] = field(default_factory=list)  # the labels of the whole passes made so far

    @classmethod
    def from_runner(cls, runner: Runner, log: list[str] | None = None) -> "Matrix":
        """The source's own values, as floats."""
        source = runner.source
        matrix = cls(runner, source.shape, source.dtype, log=[] if log is None else log)
        return matrix.map_source_blocks(np.float32 if is_narrow(source.dtype) else np.float64)

    @property
    def backend(self) -> Backend:
        return self.runner.backend

    def map_source_blocks(
        self,
        dtype: DTypeLike,
        transform: Transform | None = None,
        n_columns: int | None = None,
        keep: bool = False,
    ) -> "Matrix":
        """The source's blocks through `transform`, then as `dtype`. With `keep`, they are cached."""
        shape = (self.shape[0], self.runner.source.shape[1] if n_columns is None else n_columns)
        view = View(_Cast(transform, np.dtype(dtype)), keep)
        return replace(self, shape=shape, dtype=np.dtype(dtype), view=view, rearranges=transform is not None)

    def map_blocks(self, dtype: DTypeLike, transform: Transform) -> "Matrix":
        """This matrix's blocks through `transform`, then as `dtype`. Only those before it are cached."""
        view = View(_Cast(transform, np.dtype(dtype)), base=self.view)
        return replace(self, dtype=np.dtype(dtype), view=view, rearranges=True)

    def widened(self) -> "Matrix":
        """The same matrix without rounding to float32."""
        assert isinstance(self.view.transform, _Cast)
        view = View(_Cast(self.view.transform.inner, np.dtype(np.float64)), self.view.keep, self.view.base)
        return replace(self, dtype=np.dtype(np.float64), view=view)

    def run(self, label: str, function: Callable[..., Any], **arguments: Any) -> PassResult:
        """One pass; see `Pass` for what `function` is given."""
        return self.run_pass(Pass(label, function, arguments))

    def run_pass(self, task: Pass) -> PassResult:
        if not task.first_block_only:
            self.log.append(task.label)
        return self.runner.run(self.view, task)

    def moments(self) -> Moments:
        return self.finite_moments(self.run("Measuring genes", add_moments))

    def finite_moments(self, outcome: PassResult) -> Moments:
        moments = outcome.sums["moments"].on_host(self.backend)
        if not np.isfinite(moments.squared_deviations).all():
            raise NotFiniteError
        return moments

    def map_blocks_for_passes(self, transform: Transform, *, keep: bool) -> "Matrix":
        """This matrix's blocks through a further transform, for passes only."""
        return replace(self, view=View(transform, keep, self.view))


def is_narrow(dtype: np.dtype) -> bool:
    """Whether float32 holds every value of that type."""
    return np.can_cast(dtype, np.float32)


@dataclass(frozen=True)
class _Cast:
    inner: Transform | None
    dtype: np.dtype

    def __call__(self, backend: Backend, block: Block, rows: slice) -> Block:
        if self.inner is not None:
            block = self.inner(backend, backend.as_float(block), rows)
        return backend.cast(block, self.dtype)
