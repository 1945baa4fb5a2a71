"""The large ranges of rows that are transposed at once."""

from collections.abc import Callable
from itertools import pairwise
from typing import TypeVar

import numpy as np
from scipy import sparse

from gpupca.backend.block import Csr
from gpupca.blocks.source import Source, read_offsets
from gpupca.blocks.spans import Span
from gpupca.progress import progress
from gpupca.threads import ordered_map

Result = TypeVar("Result")


def each_slab(work: Callable[[int, int], Result], spans: list[Span], threads: int) -> list[Result]:
    with progress("Transposing the matrix", len(spans)) as advance:
        results = []
        for result in ordered_map(lambda span: work(*span), spans, threads):
            results.append(result)
            advance(1)
        return results


def bytes_before_rows(source: Source) -> np.ndarray:
    return read_offsets(source) * (source.dtype.itemsize + (0 if source.nnz is None else 4))


def cut_slabs(ends: np.ndarray, size: int, alignment: int) -> list[Span]:
    """Ranges of rows of up to `size` bytes, aligned where that leaves them any rows."""
    cuts, n_rows = [0], len(ends) - 1
    while (start := cuts[-1]) < n_rows:
        stop = max(start + 1, int(np.searchsorted(ends, ends[start] + size, "right")) - 1)
        aligned = stop - stop % alignment
        cuts.append(aligned if stop < n_rows and aligned > start else stop)
    return list(pairwise(cuts)) or [(0, 0)]


def segments(block: Csr, bounds: np.ndarray, chosen: np.ndarray) -> sparse.csr_array:
    """The stored values `bounds[i]:bounds[i + 1]` for each chosen `i`, as rows. SciPy copies them fastest."""
    return Csr(block.data, block.indices, bounds.astype(np.int32), block.n_columns).to_scipy()[chosen]
