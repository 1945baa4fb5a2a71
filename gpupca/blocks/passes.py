"""A pass: a picklable function of each block, and the sum of what it gives."""

import uuid
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np

from gpupca.backend.base import Backend, Profile
from gpupca.backend.block import Array, Block
from gpupca.blocks.source import Source

# Called with the backend, a block, and which rows of the source it holds.
Transform = Callable[[Backend, Block, slice], Block]

PRODUCT_ROWS = 128  # that a tile needs for a product with a thin matrix to run at full speed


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
