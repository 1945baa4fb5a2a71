"""A CuPy sparse matrix as a source."""

from itertools import pairwise
from typing import Any

import numpy as np

from gpupca.backend.block import Csr, beside, to_host
from gpupca.blocks.source import Source
from gpupca.blocks.validate import checked_indptr

_VALUES_AT_ONCE = 2**28


class GpuCsrSource(Source):
    in_memory = True

    def __init__(self, matrix: Any, where: str) -> None:
        self.data, self.indices, self.gpu = matrix.data, matrix.indices, matrix.data.device.id
        self.shape, self.dtype = matrix.shape, matrix.dtype
        indptr = to_host(matrix.indptr)
        self.indptr = checked_indptr(indptr, self.shape[0], min(self.data.size, self.indices.size), where)
        self.nnz = int(self.indptr[-1])

    def is_valid(self) -> bool:
        """Whether the indices are in range and rise within each row."""
        from gpupca.backend.cuda.kernels import has_valid_indices

        if not self.nnz:
            return False
        cuts = np.searchsorted(self.indptr, np.arange(0, self.nnz, _VALUES_AT_ONCE)[1:])
        spans = pairwise(np.unique([0, *cuts, self.shape[0]]).tolist())
        with beside(self.data):
            # Blocks hold int32 indices, and a wider one that is out of range could wrap into it.
            wide = self.indices[: self.nnz] if self.indices.dtype != np.int32 else None
            if wide is not None and not 0 <= int(wide.min()) <= int(wide.max()) < self.shape[1]:
                return False
            return has_valid_indices(self.read(*span) for span in spans)

    def read(self, start: int, stop: int) -> Csr:
        from gpupca.backend.cuda.kernels import as_csr

        indptr = self.indptr[start : stop + 1]
        stored = slice(int(indptr[0]), int(indptr[-1]))
        with beside(self.data):
            return as_csr(self.data[stored], self.indices[stored], indptr - indptr[0], self.shape[1])

    def row_offsets(self) -> np.ndarray:
        return self.indptr
