"""A source whose missing values are filled in as blocks are read."""

import numpy as np
from array_api_compat import array_namespace

from gpupca.backend.block import Block, Csr, beside, values_of, with_values
from gpupca.blocks.source import Source


class Filled(Source):
    """`fill` (n_columns,) stands in for each column's NaN, and with `zeros` for its zeros too."""

    def __init__(self, source: Source, fill: np.ndarray, zeros: bool = False) -> None:
        self.source = source
        self.zeros = zeros
        self.shape = source.shape
        self.dtype = np.result_type(source.dtype, np.float32)
        self.fill = fill.astype(self.dtype)
        self.alignment = source.alignment
        self.in_memory = source.in_memory
        # A sparse block does not store its zeros, so it is made dense, on the host.
        self._makes_dense = zeros and source.nnz is not None
        self.nnz = None if self._makes_dense else source.nnz
        self.gpu = None if self._makes_dense else source.gpu

    def read(self, start: int, stop: int) -> Block:
        block = self.source.read_on_host(start, stop) if self._makes_dense else self.source.read(start, stop)
        if self._makes_dense and isinstance(block, Csr):
            block = block.to_scipy().toarray()
        values = values_of(block)
        xp = array_namespace(values)
        with beside(values):
            fill = xp.asarray(self.fill)
            if isinstance(block, Csr):
                fill = fill[block.indices]
            is_missing = xp.isnan(values)
            if self.zeros:
                is_missing |= values == 0
            return with_values(block, xp.where(is_missing, fill, xp.astype(values, self.dtype, copy=False)))

    def row_offsets(self) -> np.ndarray | None:
        return None if self._makes_dense else self.source.row_offsets()

    def paths(self) -> tuple[str, ...]:
        return self.source.paths()
