"""A matrix with its columns as rows: on the GPU if it fits there, and otherwise on the host."""

import threading

import numpy as np

from gpupca.backend.base import Backend
from gpupca.backend.block import Array, Block, Csr, stack_rows, to_host, values_of
from gpupca.backend.cpu import Cpu
from gpupca.blocks.matrix import Matrix
from gpupca.blocks.memory import DenseSource
from gpupca.blocks.passes import Pass, Sums
from gpupca.blocks.source import Source
from gpupca.blocks.spans import CACHE_FRACTION, plan_spans
from gpupca.blocks.subset import RowRange
from gpupca.blocks.transpose import transpose


def transposes_freely(matrix: Matrix) -> bool:
    """Whether its columns can be read without a transposed copy on the host."""
    return _fits_gpu(matrix, 0) or _by_columns(matrix) is not None


def transposed_matrix(matrix: Matrix, *, dense: bool, reserved: int) -> Matrix:
    """The transpose on a runner of its own, which the caller closes. It leaves `reserved` bytes free."""
    source, backend = _by_columns(matrix), matrix.backend
    if _fits_gpu(matrix, reserved) and (source is None or source.gpu is None):
        matrix.runner.reserve(reserved := reserved + _dense_bytes(matrix))
        whole = matrix.run_pass(Pass("Transposing", dense_rows, last=True, rows_stay=True)).rows
        source = DenseSource(whole.T, backend.gpu)
    matrix.runner.close()
    if source is None:
        source = transpose(
            Transformed(matrix), memory=backend.profile.host_memory, threads=backend.profile.threads
        )
    runner = matrix.runner.sibling(source, dense=dense)
    runner.reserve(reserved)
    return Matrix.of(runner, matrix.log).seen_as(matrix.dtype, keep=True)


def _by_columns(matrix: Matrix) -> Source | None:
    return None if matrix.rearranges else matrix.runner.source.transposed()


def _dense_bytes(matrix: Matrix) -> int:
    return matrix.shape[0] * matrix.shape[1] * matrix.dtype.itemsize


def _fits_gpu(matrix: Matrix, reserved: int) -> bool:
    backend = matrix.backend
    return (
        backend.gpu is not None and _dense_bytes(matrix) + reserved <= backend.profile.memory * CACHE_FRACTION
    )


def dense_rows(backend: Backend, block: Block, sums: Sums) -> Array:
    return backend.dense(block, backend.host_dtype(values_of(block)))


class Transformed(Source):
    """A matrix's transformed blocks as a host source."""

    def __init__(self, matrix: Matrix) -> None:
        self.source, self.shape, self.dtype = matrix.runner.source, matrix.shape, matrix.dtype
        self.alignment, self.in_memory = self.source.alignment, self.source.in_memory
        self.view, self.backend, self._turn = matrix.view, matrix.backend, threading.Lock()
        self.nnz = self.source.nnz if isinstance(self.read(0, 1), Csr) else None

    def read(self, start: int, stop: int) -> Block:
        backend, transform = self.backend, self.view.apply
        if isinstance(backend, Cpu):
            return transform(backend, self.source.read_on_host(start, stop), slice(start, stop))
        # The ranges are larger than a GPU's blocks, and its budget is for one block at a time.
        parts: list[Block] = []
        for low, high in plan_spans(RowRange(self.source, start, stop), backend.profile, dense=True):
            block = self.source.read(start + low, start + high)
            with self._turn, backend.activate():
                block = transform(backend, backend.upload(block), slice(start + low, start + high))
                parts.append(to_host(block) if isinstance(block, Csr) else backend.to_host(block))
        return stack_rows(parts)

    def row_offsets(self) -> np.ndarray | None:
        return self.source.row_offsets() if self.nnz is not None else None
