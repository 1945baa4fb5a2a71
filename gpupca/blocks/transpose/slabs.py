"""The large ranges of rows that are transposed at once."""

import math
from collections.abc import Callable

import numpy as np
from scipy import sparse

from gpupca.backend.block import Csr
from gpupca.blocks.source import Source, read_offsets
from gpupca.blocks.spans import Span, cut_evenly
from gpupca.progress import progress
from gpupca.threads import ordered_map


def each_slab[Result](work: Callable[[int, int], Result], spans: list[Span], threads: int) -> list[Result]:
    with progress("Transposing the matrix", len(spans)) as advance:
        results = []
        for result in ordered_map(lambda span: work(*span), spans, threads):
            results.append(result)
            advance(1)
        return results


def bytes_before_rows(source: Source) -> np.ndarray:
    return read_offsets(source) * (source.dtype.itemsize + (0 if source.nnz is None else 4))


def cut_slabs(ends: np.ndarray, size: int, alignment: int) -> list[Span]:
    """Ranges of rows of about `size` bytes at most, which start on tiles if a tile is no larger."""
    total = int(ends[-1] - ends[0])
    tile = alignment * total / max(1, len(ends) - 1)
    step, alignment = (size // tile * tile, alignment) if 0 < tile <= size else (max(1, size), 1)
    return cut_evenly(ends, min(len(ends), math.ceil(total / step)), alignment) or [(0, 0)]


def segments(block: Csr, bounds: np.ndarray, chosen: np.ndarray) -> sparse.csr_array:
    """The stored values `bounds[i]:bounds[i + 1]` for each chosen `i`, as rows. SciPy copies them fastest."""
    return Csr(block.data, block.indices, bounds.astype(np.int32), block.n_columns).to_scipy()[chosen]
