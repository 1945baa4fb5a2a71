"""The blocks that a runner keeps between passes."""

import threading
from collections.abc import Generator
from contextlib import closing
from dataclasses import dataclass
from typing import Self

import numpy as np

from gpupca.backend.arrays import Block, Csr
from gpupca.backend.base import Backend
from gpupca.backend.block import size_in_bytes, values_of
from gpupca.backend.cpu import Cpu
from gpupca.blocks.passes import RowRange, View
from gpupca.blocks.sources import Source

_MOST_EXCEPTIONS = 1 / 16  # of the values; each takes 12 or 16 bytes
_SMALL_INPUT_BYTES = 2**27  # the host caches a smaller file's blocks as they are read

_INPUT = None  # stands for a view's key in the key of a block as it was read


@dataclass(frozen=True, eq=False)
class Packed:
    """A block's values as bytes, and apart from them the few that are not whole numbers from 0 to 255."""

    narrow: Block
    positions: np.ndarray  # of the exceptions, among the values in C order
    exceptions: np.ndarray

    @classmethod
    def from_block(cls, block: Block) -> Self | None:
        """Pack a host block, or give None if too many of its values do not fit a byte."""
        values = values_of(block)
        narrow = values.astype(np.uint8, order="C")
        differs = narrow != values
        if np.count_nonzero(differs) > _MOST_EXCEPTIONS * values.size:
            return None
        positions = np.flatnonzero(differs)
        if not isinstance(block, Csr):
            return cls(narrow=narrow, positions=positions, exceptions=values.flat[positions])
        indices = block.indices.astype(np.min_scalar_type(block.n_columns))
        narrow_block = Csr(narrow, indices, block.indptr, block.n_columns)
        return cls(narrow=narrow_block, positions=positions, exceptions=values[positions])

    def unpacked(self) -> Block:
        """Rebuild the block that was packed."""
        values = values_of(self.narrow).astype(self.exceptions.dtype)
        values.flat[self.positions] = self.exceptions
        block = self.narrow
        if not isinstance(block, Csr):
            return values
        return Csr(values, block.indices.astype(np.int32), block.indptr, block.n_columns)


class BlockCache:
    """The first blocks that fit in `capacity` bytes, by key.

    Passes go round in order, so replacing any would only lose hits.
    """

    def __init__(self) -> None:
        self.capacity = 0  # bytes
        self.size = 0
        self._blocks: dict[object, Block | Packed] = {}
        self._lock = threading.Lock()

    def __contains__(self, key: object) -> bool:
        return key in self._blocks

    def __getitem__(self, key: object) -> Block:
        block = self._blocks[key]
        return block.unpacked() if isinstance(block, Packed) else block

    def offer(self, key: object, block: Block | Packed) -> None:
        """Keep the block if its key is new and there is room."""
        with self._lock:
            if key not in self._blocks and self.size + _size(block) <= self.capacity:
                self._blocks[key] = block
                self.size += _size(block)

    def discard(self, key: object) -> None:
        """Drop the block with that key, if there is one."""
        with self._lock:
            if key in self._blocks:
                self.size -= _size(self._blocks.pop(key))

    def resize(self, capacity: int) -> None:
        """Set the capacity in bytes, and drop the newest blocks until the rest fit."""
        self.capacity = max(capacity, 0)
        while self._blocks and self.size > self.capacity:
            self.discard(next(reversed(self._blocks)))


class CachedBlocks:
    """A source's blocks on a device, as read and as transformed."""

    def __init__(self, source: Source, backend: Backend, cache: BlockCache, first_row: int) -> None:
        self.source = source
        self.backend = backend
        self.cache = cache
        self.first_row = first_row
        self._kept_views: dict[int, str] = {}  # one for each number of transforms
        on_gpu = backend.profile.kind == "gpu"
        self._starts_on_gpu = on_gpu and source.gpu is not None
        self._resident = self._starts_on_gpu and source.in_memory  # so caching its blocks gains nothing
        # A GPU has nothing better to hold. On the host, a large file is worth its memory only if it packs.
        small_file = not source.in_memory and source.n_stored * 8 < _SMALL_INPUT_BYTES
        self._keeps_input = not self._resident and (on_gpu or small_file)
        self._packs_input = isinstance(backend, Cpu) and not source.in_memory

    def evict_others(self, view: View, row_ranges: list[RowRange]) -> None:
        """Drop the cached views that this one and its bases replace."""
        for depth, step in enumerate(view.chain):
            if not step.keep:
                continue
            kept = self._kept_views.setdefault(depth, step.key)
            if kept != step.key:
                for row_range in row_ranges:
                    self.cache.discard((kept, row_range))
                self._kept_views[depth] = step.key

    def iter_blocks(
        self, view: View, row_ranges: list[RowRange], *, last: bool
    ) -> Generator[Block, None, None]:
        """Yield each row range's block through `view`, taken up from its latest transform that is cached.

        With `last`, no pass follows, so nothing more is cached.
        """
        chain = view.chain
        keys = [_INPUT, *(step.key for step in chain)]  # of a block after 0, 1, 2... transforms
        depths = [self._cached_depth(keys, row_range) for row_range in row_ranges]
        unread = [row_range for row_range, depth in zip(row_ranges, depths, strict=True) if depth is None]
        with closing(self._read_blocks(unread)) as fresh:
            for row_range, depth in zip(row_ranges, depths, strict=True):
                block = next(fresh) if depth is None else self.cache[keys[depth], row_range]
                if chain[0].keep:  # the transformed block is cached in place of the input
                    self.cache.discard((_INPUT, row_range))
                elif depth is None and not last:
                    self._offer_input(row_range, block)
                # One name is rebound, so that each block can be freed as soon as the next is made.
                for step in chain[depth or 0 :]:
                    block = self._transform(step, row_range, block, last=last)
                yield block

    def _cached_depth(self, keys: list[str | None], row_range: RowRange) -> int | None:
        """Count the transforms behind a range's most advanced cached block; None if it must be read."""
        return max((depth for depth, key in enumerate(keys) if (key, row_range) in self.cache), default=None)

    def _read_blocks(self, row_ranges: list[RowRange]) -> Generator[Block, None, None]:
        """Give the source's blocks on the device, in order, as a generator that the caller closes."""

        def read(row_range: RowRange) -> Block:
            return self.source.read(*row_range)

        if self._starts_on_gpu:  # which is read in turn with the other kernels, not ahead of them
            return (self.backend.upload(read(row_range)) for row_range in row_ranges)
        return self.backend.stream(read, row_ranges)

    def _transform(self, step: View, row_range: RowRange, block: Block, *, last: bool) -> Block:
        """Apply one view's own transform, and offer the result to the cache if that view is kept."""
        given = values_of(block)
        if step.transform is not None:
            start, stop = row_range
            block = step.transform(self.backend, block, slice(self.first_row + start, self.first_row + stop))
        is_resident = self._resident and values_of(block) is given
        if step.keep and not last and not is_resident:
            self.cache.offer((step.key, row_range), block)
        return block

    def _offer_input(self, row_range: RowRange, block: Block) -> None:
        """Offer a block that was just read to the cache, as it is or packed, where that is worthwhile."""
        if self._keeps_input:
            self.cache.offer((_INPUT, row_range), block)
        elif self._packs_input and self.cache.capacity - self.cache.size > size_in_bytes(block):
            packed = Packed.from_block(block)
            if packed is None:
                self._packs_input = False
            else:
                self.cache.offer((_INPUT, row_range), packed)


def _size(block: Block | Packed) -> int:
    parts = (block.narrow, block.positions, block.exceptions) if isinstance(block, Packed) else (block,)
    return sum(map(size_in_bytes, parts))
