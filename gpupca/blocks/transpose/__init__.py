"""Turning a matrix stored by rows into one stored by columns, in one pass and bounded memory."""

import numpy as np

from gpupca.blocks.memory import DenseSource
from gpupca.blocks.source import Source
from gpupca.blocks.transpose.in_memory import sparse_in_memory
from gpupca.blocks.transpose.slabs import bytes_before_rows, cut_slabs, each_slab
from gpupca.blocks.transpose.spilled import Spilled

_COPIES = 4  # of a slab that can be alive at once, while it is read, checked and turned
_SLAB_BYTES = 2**27


def transpose(source: Source, *, memory: int, threads: int) -> Source:
    """The columns of `source` as rows."""
    return source.transposed() or transposed_copy(source, memory=memory, threads=threads)


def transposed_copy(source: Source, *, memory: int, threads: int) -> Source:
    """A transposed copy: in memory if it takes up to a quarter of `memory`, else in a temporary file."""
    ends = bytes_before_rows(source)
    if ends[-1] > memory // _COPIES:
        # Each slab stores a pointer a column, so fewer threads are better than slabs smaller than that.
        least = max(2**22, 32 * source.shape[1], int(ends[min(source.alignment, source.shape[0])]))
        threads = max(1, min(threads, memory // (_COPIES * least)))
        slabs = cut_slabs(ends, min(memory // (_COPIES * threads), max(_SLAB_BYTES, least)), source.alignment)
        return Spilled(source, slabs, threads)
    slabs = cut_slabs(ends, min(_SLAB_BYTES, max(2**20, int(ends[-1]) // threads + 1)), source.alignment)
    if source.nnz is not None:
        return sparse_in_memory(source, slabs, threads)
    whole = np.empty(source.shape, source.dtype)
    each_slab(
        lambda start, stop: np.copyto(whole[start:stop], np.asarray(source.read_on_host(start, stop))),
        slabs,
        threads,
    )
    return DenseSource(whole.T)
