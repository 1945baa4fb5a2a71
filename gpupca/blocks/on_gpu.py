"""A CuPy sparse matrix as a source. It stays on its GPU, in whatever order its indices are."""

from itertools import pairwise
from typing import Any

import numpy as np

from gpupca.backend.block import Csr, beside, to_host
from gpupca.blocks.source import Source
from gpupca.blocks.validate import checked_indptr, index_error

_VALUES_AT_ONCE = 2**30  # so that int32 can count them


def gpu_sparse_source(matrix: Any, where: str) -> Source:
    """A CuPy sparse matrix (samples x genes), which is copied on its GPU unless it is CSR without repeats."""
    with beside(matrix.data):
        if matrix.format in ("csr", "csc"):
            source = GpuCsrSource(matrix, where)
            if not source.check_for_repeats():
                return source if matrix.format == "csr" else GpuCsrSource(matrix.tocsr(), where)
        entries = matrix.tocoo(copy=True)
        for indices, length in zip((entries.row, entries.col), entries.shape, strict=True):
            _check_range(indices, length, where)
        entries.has_canonical_format = False  # so that converting adds up the values that repeat
        return GpuCsrSource(entries.tocsr(), where)


class GpuCsrSource(Source):
    """The rows of a CuPy CSR matrix, or the columns of a CSC one."""

    in_memory = True

    def __init__(self, matrix: Any, where: str) -> None:
        self.data = matrix.data
        self.indices = matrix.indices
        self.gpu = matrix.data.device.id
        self.shape = matrix.shape[::-1] if matrix.format == "csc" else matrix.shape
        self.dtype = matrix.dtype
        self.where = where
        n_stored = min(self.data.size, self.indices.size)
        self.indptr = checked_indptr(to_host(matrix.indptr), self.shape[0], n_stored, where)
        self.nnz = int(self.indptr[-1])

    def check_for_repeats(self) -> bool:
        """Whether some row names a column twice. Raises `InputError` if an index is out of range."""
        from gpupca.backend.cuda.kernels import has_valid_indices

        indices = self.indices[: self.nnz]
        if indices.dtype != np.int32:  # as blocks hold them, so one that is out of range could wrap into it
            _check_range(indices, self.shape[1], self.where)
        cuts = np.searchsorted(self.indptr, np.arange(_VALUES_AT_ONCE, self.n_stored, _VALUES_AT_ONCE))
        spans = pairwise(np.unique([0, *cuts, self.shape[0]]).tolist())
        if all(has_valid_indices(self.read(*span)) for span in spans):
            return False
        _check_range(indices, self.shape[1], self.where)
        return True

    def read(self, start: int, stop: int) -> Csr:
        from gpupca.backend.cuda.kernels import as_csr

        indptr = self.indptr[start : stop + 1]
        stored = slice(int(indptr[0]), int(indptr[-1]))
        with beside(self.data):
            return as_csr(self.data[stored], self.indices[stored], indptr - indptr[0], self.shape[1])

    def row_offsets(self) -> np.ndarray:
        return self.indptr


def _check_range(indices: Any, length: int, where: str) -> None:
    if not indices.size:
        return
    for index in (int(indices.min()), int(indices.max())):
        if not 0 <= index < length:
            raise index_error(index, length, where)
