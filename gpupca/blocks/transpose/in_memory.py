"""Transposing a sparse matrix that fits in memory."""

from itertools import pairwise
from typing import cast

import numpy as np
from scipy import sparse

from gpupca.backend.block import Csr
from gpupca.blocks.memory import CsrSource
from gpupca.blocks.source import Source
from gpupca.blocks.spans import Span
from gpupca.blocks.transpose.slabs import each_slab, segments
from gpupca.threads import ordered_map

_BAND_VALUES = 2**19  # few enough to be scattered within the processor's cache


def _first_at_least(block: Csr, columns: np.ndarray) -> np.ndarray:
    """For each of `columns` and each row, where the row's values reach that column: a bisection of all."""
    found = np.tile(block.indptr[:-1], (len(columns), 1))
    for bit in reversed(range(int(np.diff(block.indptr).max(initial=0)).bit_length())):
        ahead = found + (1 << bit)
        before = block.indices.take(ahead - 1, mode="clip") < columns[:, None]
        np.copyto(found, ahead, where=before & (ahead <= block.indptr[1:]))
    return found


def sparse_in_memory(source: Source, slabs: list[Span], threads: int) -> Source:
    """Turns one band of columns at a time, because scattering over all columns at once misses the cache."""
    n_rows, n_columns = source.shape
    blocks = cast(list[Csr], each_slab(source.read_on_host, slabs, threads))
    nnz = sum(block.data.size for block in blocks)
    # Enough values in a band to outweigh the work for each block and for each row.
    n_bands = max(1, min(n_columns, nnz // max(_BAND_VALUES, 2**17 * len(blocks), 64 * n_rows)))
    edges = np.linspace(0, n_columns, n_bands + 1).astype(np.int32)
    cuts = list(ordered_map(lambda block: _first_at_least(block, edges), blocks, threads))
    offsets = np.sum([(cut - cut[0]).sum(axis=1, dtype=np.int64) for cut in cuts], axis=0)
    data = np.empty(nnz, np.result_type(*{block.dtype for block in blocks}))
    indices, indptr = np.empty(nnz, np.int32), np.full(n_columns + 1, nnz)

    def turn(left: int, right: int) -> None:
        parts = [
            segments(block, cut[[left, right]].T.ravel(), np.arange(0, 2 * block.shape[0], 2))
            for block, cut in zip(blocks, cuts, strict=True)
        ]
        band, width = sparse.vstack(parts, format="csr"), edges[right] - edges[left]
        del parts
        band.indices -= edges[left]
        turned = Csr(band.data, band.indices, band.indptr, width).to_scipy().tocsc()
        stored = slice(offsets[left], offsets[right])
        data[stored], indices[stored] = turned.data, turned.indices
        indptr[edges[left] : edges[right]] = turned.indptr[:-1] + offsets[left]

    if nnz:
        each_slab(turn, list(pairwise(range(n_bands + 1))), threads)
    return CsrSource(Csr(data, indices, indptr, n_rows).to_scipy())
