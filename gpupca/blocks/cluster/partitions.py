"""Cutting a source into partitions, and sending a worker what it needs to read one: paths, or the rows."""

from copy import copy
from itertools import pairwise
from typing import Any

import numpy as np

from gpupca.backend.block import Block, Csr, to_host
from gpupca.blocks.cluster.futures import Futures
from gpupca.blocks.cluster.tasks import SLAB_BYTES
from gpupca.blocks.dask_array import DaskSource
from gpupca.blocks.memory import CsrSource, DenseSource
from gpupca.blocks.source import Source, read_offsets
from gpupca.blocks.spans import Span
from gpupca.blocks.stack import Stack
from gpupca.blocks.subset import Columns, Rows

_SLAB_VALUES = SLAB_BYTES // 2  # larger than a block, so that few blocks are joined from two slabs


def split_rows(source: Source, n_partitions: int) -> list[Span]:
    """Up to `n_partitions` ranges with about as many values to read."""
    n_rows = source.shape[0]
    work = read_offsets(source) + np.arange(n_rows + 1)
    cuts = np.searchsorted(work, np.linspace(work[0], work[-1], n_partitions + 1)[1:-1])
    if 10 * source.alignment * n_partitions <= n_rows:
        cuts = cuts // source.alignment * source.alignment
    return list(pairwise(np.unique([0, *cuts, n_rows]).tolist()))


def ship(source: Source, rows: Span, worker: str | None, futures: Futures) -> Any:
    """A source of the same shape of which `rows` can be read, or a future of one."""
    import cloudpickle

    start, stop = rows
    if isinstance(source, DaskSource):
        shell, chunks = source.detached(start, stop, futures.client)
        return futures.submit(worker, DaskSource.attached, futures.scatter(worker, shell), chunks)
    if isinstance(source, Columns):
        first, shell, inner = 0, _changed(source, source=None), ship(source.source, rows, worker, futures)
    elif isinstance(source, Rows):
        wanted = source.positions[start:stop]
        first, shell = start, _changed(source, source=None, positions=wanted)
        inner = ship(source.source, (int(wanted[0]), int(wanted[-1]) + 1), worker, futures)
    elif isinstance(source, Stack):
        met = [
            (member, low, high)
            for member, (low, high) in zip(source.sources, pairwise(source.starts), strict=True)
            if max(low, start) < min(high, stop)
        ]
        first = met[0][1]
        shell = _changed(source, sources=None, starts=[0, *(high - first for *_, high in met)])
        inner = [
            ship(member, (max(start, low) - low, min(stop, high) - low), worker, futures)
            for member, low, high in met
        ]
    elif source.in_memory:
        offsets = read_offsets(source)[start : stop + 1]
        cuts = start + np.searchsorted(offsets, np.arange(offsets[0], offsets[-1], _SLAB_VALUES))
        spans = pairwise(np.unique([start, *cuts, stop]).tolist())
        slabs = [futures.scatter(worker, _copied(source, span)) for span in spans]
        return futures.submit(worker, _joined, slabs, start, source.shape[0])
    else:
        cloudpickle.dumps(source)  # a source that cannot be sent says why, and Dask would hide that
        return source
    return futures.submit(worker, _rebuilt, futures.scatter(worker, shell), inner, first)


class _Window(Source):
    """A source placed at row `first` of a taller one, whose other rows are elsewhere."""

    def __init__(self, source: Source, first: int, n_rows: int) -> None:
        self.source, self.first, self.shape = source, first, (n_rows, source.shape[1])
        self.dtype, self.nnz, self.in_memory = source.dtype, source.nnz, source.in_memory
        self.alignment = 1 if first else source.alignment

    def read(self, start: int, stop: int) -> Block:
        return self.source.read(start - self.first, stop - self.first)

    def row_offsets(self) -> np.ndarray:
        own = read_offsets(self.source)
        return np.pad(own, (self.first, self.shape[0] + 1 - self.first - len(own)), mode="edge")

    def paths(self) -> tuple[str, ...]:
        return self.source.paths()


def _changed(source: Source, /, **attributes: Any) -> Any:
    changed = copy(source)
    vars(changed).update(attributes)
    return changed


def _copied(source: Source, span: Span) -> Source:
    block = to_host(source.read(*span))
    return CsrSource(block.to_scipy()) if isinstance(block, Csr) else DenseSource(np.ascontiguousarray(block))


def _joined(slabs: list[Source], first: int, n_rows: int) -> Source:
    return _Window(Stack(slabs), first, n_rows)


def _rebuilt(shell: Source, inner: Source | list[Source], first: int) -> Source:
    whole = _changed(shell, **{"sources" if isinstance(inner, list) else "source": inner})
    return _Window(whole, first, shell.shape[0])
