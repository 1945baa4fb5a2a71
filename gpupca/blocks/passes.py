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

RowRange = tuple[int, int]  # start and stop
# Called with the backend, a block, and which rows of the source it holds.
Transform = Callable[[Backend, Block, slice], Block]

BLOCK_FRACTION = 0.25  # of a memory budget, for the blocks being worked on
CACHE_FRACTION = 0.6  # of a memory budget, for the blocks kept between passes
BYTES_PER_VALUE = 32  # a stored value and its index, with the copies that transforming them makes
_BYTES_PER_ENTRY = 16  # of a sparse block that is made dense only for its products

PRODUCT_ROWS = 128  # that a tile needs for a product with a few vectors to run at full speed
_TALL_ROWS = 4096  # a dense cross-product needs about this many rows to run at full speed
_FEWEST_VALUES = 2**17  # smaller blocks are not worth a thread
_LEAST_ROW_LOAD = 256  # values that a row counts as, for the scores and products that it gives
_GROUPS_PER_BLOCK = 128  # of rows, between which a block may be cut


def cut_evenly(
    loads: np.ndarray, n_ranges: int, alignment: int = 1, rows: np.ndarray | None = None
) -> list[RowRange]:
    """Cut rows into up to `n_ranges` ranges of about equal load, which start at multiples of `alignment`.

    `loads` (n_edges,) is the load before each of `rows` (n_edges,), which are by default all rows and the
    end.
    """
    cuts = np.searchsorted(loads, np.linspace(loads[0], loads[-1], n_ranges + 1)[1:-1])
    if rows is None:
        end = len(loads) - 1
    else:
        cuts = rows[cuts]
        end = rows[-1]
    return list(pairwise(np.unique([0, *cuts // alignment * alignment, end]).tolist()))


def plan_row_ranges(source: Source, device: Profile, *, dense: float, shrink: int = 1) -> list[RowRange]:
    """Cut a source's rows into blocks of about equal work that fit the device, as many for each thread.

    `dense` is the fraction of columns made dense, and `shrink` makes the blocks that many times smaller.
    """
    n_rows, n_columns = source.shape
    most_entries = device.block_entries
    most_values: float = most_entries if most_entries and source.gpu is not None else device.block_values
    if source.nnz is None and source.in_memory:
        most_values = max(most_values, min(_TALL_ROWS * n_columns, 4 * most_values))
    # The values in a block that the budget allows each computing thread, and each reading thread.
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

    # Cuts fall between groups of rows that are small beside a block, since weighing each row would be slow.
    fewest_rows = min(most_rows, most_values / n_columns, n_rows / device.compute_threads)
    edges = np.append(np.arange(0, n_rows, max(1, int(fewest_rows / _GROUPS_PER_BLOCK))), n_rows)
    # A group's load is its fraction of a full block, by whichever limit it meets first.
    load = np.maximum(np.diff(read_offsets(source)[edges]) / most_values, np.diff(edges) / most_rows)
    loads = np.append(0, np.cumsum(load))
    n_blocks = math.ceil(loads[-1])
    worthwhile = max(1, int(loads[-1] * most_values / _FEWEST_VALUES))
    equal_for_threads = device.compute_threads * math.ceil(n_blocks / device.compute_threads)
    n_blocks = max(n_blocks, min(equal_for_threads, worthwhile))

    # Reading part of a stored chunk costs as much as reading all of it, so blocks may grow to a whole one.
    chunk_values = source.alignment * loads[-1] / n_rows * most_values
    aligned = chunk_values <= max(most_values, min(affordable, readable) / shrink)
    return cut_evenly(loads, n_blocks, source.alignment if aligned else 1, edges)


class Sums(dict[str, Any]):
    """Named running totals: arrays, numbers, or anything else with `+=`."""

    def add(self, name: str, partial: Any) -> None:
        """Add a partial sum to the total of that name.

        The first partial sum is kept and later changed, so it must be the caller's to give away.
        """
        if name in self:
            self[name] += partial
        else:
            self[name] = partial

    def merge(self, other: "Sums") -> "Sums":
        """Add each of the other totals to these, in place, and give these."""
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
        """The view's bases and then the view itself, in the order that they are applied."""
        return [*(self.base.chain if self.base else ()), self]

    def apply(self, backend: Backend, block: Block, rows: slice) -> Block:
        """Take a block, which holds those `rows` of the source, through the whole chain."""
        block = self.base.apply(backend, block, rows) if self.base else block
        return self.transform(backend, block, rows) if self.transform else block


@dataclass(frozen=True)
class Pass:
    """What one sweep over the blocks computes, and the memory that it needs.

    `function(backend, block, sums, **arguments)` adds to `sums`, and may return a row for each row.
    """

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
    """What a pass gives: its totals, and the rows (n_rows, ...) that its function returned."""

    sums: Sums  # their arrays are on the runner's backend
    rows: Any  # what the function returned, stacked in one array; None if it returned nothing


class Runner(Protocol):
    """What runs passes over one source, here or on a cluster."""

    source: Source
    backend: Backend  # for the small algebra between passes
    worker: Profile  # of the devices that see the blocks
    n_workers: int

    def run(self, view: View, task: Pass) -> PassResult:
        """Run a pass over the source's blocks, as `view` transforms them."""

    def sibling(self, source: Source, *, dense: float) -> "Runner":
        """Make a runner like this for another source. `dense` is the fraction of columns made dense."""

    def reserve(self, n_bytes: int) -> None:
        """Keep that much of the backend's budget free of cached blocks, for the work between passes."""

    def close(self) -> None:
        """Free what is cached. Passes may still follow."""


@dataclass(frozen=True)
class Moments:
    """The mean and the sum of squared deviations of each column, (n_columns,) each, over `count` rows."""

    count: int
    mean: Array
    squared_deviations: Array  # about the mean

    def __add__(self, other: "Moments") -> "Moments":
        count = self.count + other.count
        step = other.mean - self.mean
        between = step**2 * (self.count * other.count / count)
        return Moments(
            count=count,
            mean=self.mean + step * (other.count / count),
            squared_deviations=self.squared_deviations + other.squared_deviations + between,
        )

    @property
    def variance(self) -> Array:
        """Each column's sample variance (n_columns,), with `count - 1` degrees of freedom."""
        return self.squared_deviations / max(self.count - 1, 1)

    def on_host(self, backend: Backend) -> "Moments":
        """Give the same moments as NumPy arrays."""
        return Moments(self.count, backend.to_host(self.mean), backend.to_host(self.squared_deviations))

    def take(self, columns: np.ndarray) -> "Moments":
        """Give the moments of some of the columns."""
        return Moments(self.count, self.mean[columns], self.squared_deviations[columns])


def add_moments(backend: Backend, block: Block, sums: Sums, row_factors: Array | None = None) -> None:
    """Add the block's `Moments` to `sums["moments"]`, with its rows times `row_factors` (n_rows,)."""
    mean, squared_deviations = backend.column_moments(block, row_factors)
    sums.add("moments", Moments(block.shape[0], mean, squared_deviations))


class NotFiniteError(ValueError):
    """A pass met NaN or Inf. Whoever knows the names finds out where."""


@dataclass(frozen=True)
class Matrix:
    """A matrix (n_rows, n_columns) that exists only block by block: a runner's source through a view.

    It is samples by genes unless it has been transposed.
    """

    runner: Runner
    shape: tuple[int, int]
    dtype: np.dtype  # of the transformed blocks
    view: View = field(default_factory=View)
    rearranges: bool = False  # the transform does more than cast
    log: list[str] = field(default_factory=list)  # the labels of the whole passes made so far

    @classmethod
    def from_runner(cls, runner: Runner, log: list[str] | None = None) -> "Matrix":
        """Make the matrix of the source's own values, as floats."""
        source = runner.source
        matrix = cls(runner=runner, shape=source.shape, dtype=source.dtype, log=[] if log is None else log)
        return matrix.map_source_blocks(np.float32 if is_narrow(source.dtype) else np.float64)

    @property
    def backend(self) -> Backend:
        """The device that holds the sums of passes, and does the algebra between them."""
        return self.runner.backend

    def map_source_blocks(
        self,
        dtype: DTypeLike,
        transform: Transform | None = None,
        n_columns: int | None = None,
        keep: bool = False,
    ) -> "Matrix":
        """Give the matrix of the source's blocks through `transform`, then as `dtype`.

        This matrix's own transforms are left out. `n_columns` is the new width, if it is not the source's.
        With `keep`, the blocks are cached.
        """
        shape = (self.shape[0], self.runner.source.shape[1] if n_columns is None else n_columns)
        view = View(_Cast(transform, np.dtype(dtype)), keep=keep)
        return replace(self, shape=shape, dtype=np.dtype(dtype), view=view, rearranges=transform is not None)

    def map_blocks(self, dtype: DTypeLike, transform: Transform) -> "Matrix":
        """Give this matrix through `transform`, then as `dtype`. Only the blocks before it are cached."""
        view = View(_Cast(transform, np.dtype(dtype)), base=self.view)
        return replace(self, dtype=np.dtype(dtype), view=view, rearranges=True)

    def widened(self) -> "Matrix":
        """Give the same matrix without rounding to float32."""
        assert isinstance(self.view.transform, _Cast)
        transform = _Cast(self.view.transform.inner, np.dtype(np.float64))
        view = View(transform, keep=self.view.keep, base=self.view.base)
        return replace(self, dtype=np.dtype(np.float64), view=view)

    def run(self, label: str, function: Callable[..., Any], **arguments: Any) -> PassResult:
        """Run `function` as one pass; see `Pass` for what it is given."""
        return self.run_pass(Pass(label, function, arguments))

    def run_pass(self, task: Pass) -> PassResult:
        """Run a pass over this matrix's blocks, and note it in `log` if it reads them all."""
        if not task.first_block_only:
            self.log.append(task.label)
        return self.runner.run(self.view, task)

    def moments(self) -> Moments:
        """Measure each column's moments in one pass. Raises `NotFiniteError` if it meets NaN or Inf."""
        return self.finite_moments(self.run("Measuring genes", add_moments))

    def finite_moments(self, outcome: PassResult) -> Moments:
        """Bring the moments that a pass summed to the host. Raises `NotFiniteError` unless finite."""
        moments = outcome.sums["moments"].on_host(self.backend)
        if not np.isfinite(moments.squared_deviations).all():
            raise NotFiniteError
        return moments

    def map_blocks_for_passes(self, transform: Transform, *, keep: bool) -> "Matrix":
        """Give this matrix through a further transform, for passes only: `shape` and `dtype` stay."""
        return replace(self, view=View(transform, keep=keep, base=self.view))


def is_narrow(dtype: np.dtype) -> bool:
    """Whether float32 holds every value of that type."""
    return np.can_cast(dtype, np.float32)


@dataclass(frozen=True)
class _Cast:
    """A transform that applies `inner`, if any, to a block as floats, and gives the result as `dtype`."""

    inner: Transform | None
    dtype: np.dtype

    def __call__(self, backend: Backend, block: Block, rows: slice) -> Block:
        if self.inner is not None:
            block = self.inner(backend, backend.as_float(block), rows)
        return backend.cast(block, self.dtype)
