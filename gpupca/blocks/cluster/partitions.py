"""Cutting a source into partitions, and sending a worker what it needs to read one: paths, or the rows."""

from itertools import pairwise
from typing import Any

import numpy as np

from gpupca.backend.block import Csr
from gpupca.blocks.cluster.futures import Futures
from gpupca.blocks.cluster.tasks import SLAB_BYTES
from gpupca.blocks.dask_array import DaskSource
from gpupca.blocks.filled import Filled
from gpupca.blocks.memory import CsrSource, DenseSource
from gpupca.blocks.source import Source, read_offsets
from gpupca.blocks.spans import Span, cut_evenly
from gpupca.blocks.stack import Stack
from gpupca.blocks.subset import Columns, RowRange, Rows

_SLAB_VALUES = SLAB_BYTES // 2  # larger than a block, so that few blocks are joined from two slabs


def split_rows(source: Source, n_partitions: int) -> list[Span]:
    """Up to `n_partitions` ranges with about as many values to read."""
    n_rows = source.shape[0]
    alignment = source.alignment if 10 * source.alignment * n_partitions <= n_rows else 1
    return cut_evenly(read_offsets(source) + np.arange(n_rows + 1), n_partitions, alignment)


def ship(source: Source, start: int, stop: int, worker: str | None, futures: Futures) -> Any:
    """A source of these rows alone that a worker can read, or a future of one."""
    if source.in_memory:
        offsets = read_offsets(source)[start : stop + 1]
        spans = cut_evenly(offsets, int(offsets[-1] - offsets[0]) // _SLAB_VALUES + 1)
        slabs = [futures.scatter(worker, _copied(source, start + low, start + high)) for low, high in spans]
        return futures.submit(worker, Stack, slabs)
    if isinstance(source, DaskSource):
        shell, chunks = source.detached(start, stop, futures.client)
        whole = futures.submit(worker, DaskSource.attached, futures.scatter(worker, shell), chunks)
        return futures.submit(worker, RowRange, whole, start, stop)
    if isinstance(source, Columns):
        inner = ship(source.source, start, stop, worker, futures)
        return futures.submit(worker, Columns, inner, futures.scatter(worker, source.positions))
    if isinstance(source, Filled):
        inner = ship(source.source, start, stop, worker, futures)
        return futures.submit(worker, Filled, inner, futures.scatter(worker, source.fill), source.zeros)
    if isinstance(source, Rows):
        wanted = source.positions[start:stop]
        inner = ship(source.source, int(wanted[0]), int(wanted[-1]) + 1, worker, futures)
        return futures.submit(
            worker, Rows, inner, futures.scatter(worker, np.bincount(wanted - wanted[0]) > 0)
        )
    if isinstance(source, Stack):
        parts = [
            ship(part, max(start, low) - low, min(stop, high) - low, worker, futures)
            for part, (low, high) in zip(source.sources, pairwise(source.starts), strict=True)
            if max(low, start) < min(high, stop)
        ]
        return futures.submit(worker, Stack, parts, source.dtype, source.nnz is not None)
    import cloudpickle

    cloudpickle.dumps(source)  # a source that cannot be sent says why, and Dask would hide that
    return RowRange(source, start, stop)


def _copied(source: Source, start: int, stop: int) -> Source:
    block = source.read_on_host(start, stop)
    return CsrSource(block.to_scipy()) if isinstance(block, Csr) else DenseSource(np.ascontiguousarray(block))
