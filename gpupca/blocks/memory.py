"""Matrices that are already in memory, as sources."""

from typing import Any

import numpy as np
from array_api_compat import is_cupy_array
from scipy import sparse

from gpupca.backend.block import Array, Csr, is_on_gpu, to_host
from gpupca.blocks.on_gpu import gpu_sparse_source
from gpupca.blocks.source import Source
from gpupca.blocks.validate import checked_csr, checked_indptr


def held_source(matrix: Any, where: str) -> Source:
    """A dense or sparse matrix (samples x genes), on the host or on a GPU, where it stays."""
    if is_cupy_array(matrix):
        return DenseSource(matrix, gpu=matrix.device.id)
    if is_on_gpu(matrix):
        return gpu_sparse_source(matrix, where)
    return CsrSource(matrix.tocsr(), where) if sparse.issparse(matrix) else DenseSource(matrix)


class DenseSource(Source):
    """A 2-D array, on the host or on GPU `gpu`."""

    in_memory = True

    def __init__(self, array: Array, gpu: int | None = None) -> None:
        self.array, self.gpu = array, gpu
        self.shape, self.dtype = array.shape, array.dtype.newbyteorder("=")
        if gpu is not None:
            to_host(array[:1, :1])  # waits for the kernels that fill the array, as other threads would not

    def read(self, start: int, stop: int) -> Array:
        rows = self.array[start:stop]
        return rows if rows.dtype == self.dtype else rows.astype(self.dtype)

    def transposed(self) -> "DenseSource":
        return DenseSource(self.array.T, self.gpu)


class CsrSource(Source):
    """The rows of a SciPy CSR matrix, or the columns of a CSC one. Its structure is not trusted."""

    in_memory = True

    def __init__(self, matrix: sparse.csr_array, where: str = "the matrix") -> None:
        self.data, self.indices, self.where = matrix.data, matrix.indices, where
        self.shape, self.dtype = matrix.shape[:: -1 if matrix.format == "csc" else 1], matrix.dtype
        n_stored = min(self.data.size, self.indices.size)
        self.indptr = checked_indptr(matrix.indptr, self.shape[0], n_stored, where)
        self.nnz = int(self.indptr[-1])

    def read(self, start: int, stop: int) -> Csr:
        indptr = self.indptr[start : stop + 1]
        stored = slice(indptr[0], indptr[-1])
        return checked_csr(self.data[stored], self.indices[stored], indptr, self.shape[1], self.where)

    def row_offsets(self) -> np.ndarray:
        return self.indptr
