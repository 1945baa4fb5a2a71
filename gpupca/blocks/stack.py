"""Sources of equal width, one below the other."""

from collections.abc import Sequence

import numpy as np

from gpupca.backend.block import Block, conformed, stack_rows
from gpupca.blocks.memory import DenseSource
from gpupca.blocks.source import Source, read_offsets
from gpupca.errors import InputError

_SMALL = 2**25  # values that are cheaper to copy once than to gather on every pass


def stack(sources: Sequence[Source]) -> Source:
    if any(source.gpu is not None for source in sources):
        raise InputError("Arrays on a GPU cannot be joined: concatenate them there first")
    stacked = Stack(sources)
    n_rows, n_columns = stacked.shape
    if stacked.in_memory and stacked.nnz is None and n_rows * n_columns <= _SMALL:
        return DenseSource(np.asarray(stacked.read(0, n_rows)))
    return stacked


class Stack(Source):
    """Its blocks are sparse if those of any part are.

    A worker gets only some of the parts. `dtype` and `as_sparse` keep its blocks like those of the whole.
    """

    def __init__(
        self, sources: Sequence[Source], dtype: np.dtype | None = None, as_sparse: bool = False
    ) -> None:
        self.sources = list(sources)
        self.starts = np.cumsum([0, *(source.shape[0] for source in sources)]).tolist()
        self.shape = (self.starts[-1], sources[0].shape[1])
        # SciPy's sparse routines lack float16.
        self.dtype = dtype or np.result_type(
            *{np.float32 if source.dtype == np.float16 else source.dtype for source in sources}
        )
        self.in_memory = all(source.in_memory for source in sources)
        if as_sparse or any(source.nnz is not None for source in sources):
            self.nnz = sum(source.n_stored for source in sources)

    def read(self, start: int, stop: int) -> Block:
        parts = [
            source.read(max(start - first, 0), min(stop, last) - first)
            for source, first, last in zip(self.sources, self.starts, self.starts[1:], strict=False)
            if first < stop and start < last
        ]
        return stack_rows([conformed(part, self.dtype, as_sparse=self.nnz is not None) for part in parts])

    def row_offsets(self) -> np.ndarray:
        sizes = [np.diff(read_offsets(source)) for source in self.sources]
        return np.concatenate([[0], *sizes]).cumsum()

    def paths(self) -> tuple[str, ...]:
        return tuple(path for source in self.sources for path in source.paths())
