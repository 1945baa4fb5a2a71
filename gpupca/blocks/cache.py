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

_SMALL_INPUT_BYTES = 2**27


@dataclass(frozen=True, eq=False)
class Packed:
    """The values as bytes, and apart from them the few that are not whole numbers from 0 to 255."""

    narrow: Block
    positions: np.ndarray  # of the exceptions, among the values in C order
    exceptions: np.ndarray

    @classmethod
    def from_block(cls, block: Block) -> Self | None:
        """None if too many values do not fit a byte."""
        values = values_of(block)
        narrow = values.astype(np.uint8, order="C")
        differs = narrow != values
        if np.count_nonzero(differs) > _MOST_EXCEPTIONS * values.size:
            return None
        positions = np.flatnonzero(differs)
        if not isinstance(block, Csr):
            return cls(narrow, positions, values.flat[positions])
        indices = block.indices.astype(np.min_scalar_type(block.n_columns))
        return cls(Csr(narrow, indices, block.indptr, block.n_columns), positions, values[positions])

    def unpacked(self) -> Block:
        values = values_of(self.narrow).astype(self.exceptions.dtype)
        values.flat[self.positions] = self.exceptions
        if not isinstance(block := self.narrow, Csr):
            return values
        return Csr(values, block.indices.astype(np.int32), block.indptr, block.n_columns)


class BlockCache:
    """Keeps the first blocks that fit. Passes go round in order, so replacing any would only lose hits."""

    def __init__(self) -> None:
        self.capacity = self.size = 0
        self._blocks: dict[object, Block | Packed] = {}
        self._lock = threading.Lock()

    def __contains__(self, key: object) -> bool:
        return key in self._blocks

    def __getitem__(self, key: object) -> Block:
        block = self._blocks[key]
        return block.unpacked() if isinstance(block, Packed) else block

    def offer(self, key: object, block: Block | Packed) -> None:
        with self._lock:
            if key not in self._blocks and self.size + _size(block) <= self.capacity:
                self._blocks[key] = block
                self.size += _size(block)

    def discard(self, key: object) -> None:
        with self._lock:
            if key in self._blocks:
                self.size -= _size(self._blocks.pop(key))

    def resize(self, capacity: int) -> None:
        self.capacity = max(capacity, 0)
        while self._blocks and self.size > self.capacity:
            self.discard(next(reversed(self._blocks)))


class CachedBlocks:
    """A source's blocks on a device, as read and as transformed."""

    def __init__(self, source: Source, backend: Backend, cache: BlockCache, first_row: int) -> None:
        self.source, self.backend, self.cache, self.first_row = source, backend, cache, first_row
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
        for depth, each in enumerate(view.chain):
            if each.keep and (kept := self._kept_views.setdefault(depth, each.key)) != each.key:
                for row_range in row_ranges:
                    self.cache.discard((kept, row_range))
                self._kept_views[depth] = each.key

    def iter_blocks(
        self, view: View, row_ranges: list[RowRange], *, last: bool
    ) -> Generator[Block, None, None]:
        """Each span's block, taken up from its latest transform that is cached."""
        cache, views = self.cache, view.chain
        keys = [None, *(each.key for each in views)]
        cached = [
            max((i for i, key in enumerate(keys) if (key, row_range) in cache), default=None)
            for row_range in row_ranges
        ]
        unread = [row_range for row_range, done in zip(row_ranges, cached, strict=True) if done is None]

        def read(row_range: RowRange) -> Block:
            return self.source.read(*row_range)

        if self._starts_on_gpu:  # which is read in turn with the other kernels, not ahead of them
            stream = (self.backend.upload(read(row_range)) for row_range in unread)
        else:
            stream = self.backend.stream(read, unread)
        with closing(stream) as fresh:
            for row_range, done in zip(row_ranges, cached, strict=True):
                block = next(fresh) if done is None else cache[keys[done], row_range]
                if views[0].keep:
                    cache.discard((None, row_range))
                elif done is None and not last:
                    self._offer_input(row_range, block)
                rows = slice(self.first_row + row_range[0], self.first_row + row_range[1])
                for each in views[done or 0 :]:
                    given = values_of(block)
                    if each.transform is not None:
                        block = each.transform(self.backend, block, rows)
                    if each.keep and not last and not (self._resident and values_of(block) is given):
                        cache.offer((each.key, row_range), block)
                yield block

    def _offer_input(self, row_range: RowRange, block: Block) -> None:
        if self._keeps_input:
            self.cache.offer((None, row_range), block)
        elif self._packs_input and self.cache.capacity - self.cache.size > size_in_bytes(block):
            if (packed := Packed.from_block(block)) is None:
                self._packs_input = False
            else:
                self.cache.offer((None, row_range), packed)


def _size(block: Block | Packed) -> int:
    parts = (block.narrow, block.positions, block.exceptions) if isinstance(block, Packed) else (block,)
    return sum(map(size_in_bytes, parts))
