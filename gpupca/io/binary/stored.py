"""Sources over arrays that stay in their files."""

import numpy as np

from gpupca.backend.block import Csr
from gpupca.blocks.sources import Source, checked_csr, checked_indptr
from gpupca.blocks.transpose import transpose, transposed_copy
from gpupca.errors import InputError
from gpupca.io.binary.arrays import Once, StoredArray, band_bytes, bands_fit, for_reading_along
from gpupca.io.binary.interrupts import ending_at_once
from gpupca.io.dataset import ReadOptions


class StoredDense(Source):
    """A stored matrix whose rows run along `axis`."""

    def __init__(self, array: StoredArray, axis: int, memory: int) -> None:
        self.array, self.axis, self.memory, self.dtype = array, axis, memory, array.dtype
        self._reader = for_reading_along(array, axis, memory)
        self.shape = array.shape[axis], array.shape[1 - axis]
        self.alignment = max(1, min(array.tile[axis], self.shape[0])) if array.tile else 1

    def read(self, start: int, stop: int) -> np.ndarray:
        rows, columns = slice(start, stop), slice(0, self.shape[1])
        return self._reader.read(columns, rows).T if self.axis else self._reader.read(rows, columns)

    def paths(self) -> tuple[str, ...]:
        return self.array.paths

    def transposed(self) -> "StoredDense | None":
        fits = bands_fit(self.array, 1 - self.axis, self.memory)
        return StoredDense(self.array, 1 - self.axis, self.memory) if fits else None


class StoredCsr(Source):
    """Stored `data`, `indices` and `indptr`, whose structure is not trusted."""

    def __init__(self, parts: list[StoredArray], shape: tuple[int, int], where: str, memory: int) -> None:
        for part in parts:
            _check_numbers(part, n_axes=1)
        if parts[2].shape != (shape[0] + 1,):
            raise InputError(
                f"{where}: indptr should hold {shape[0] + 1:,} integers, and holds {parts[2].shape[0]:,}"
            )
        self.data, self.indices = (for_reading_along(part, 0, memory // 2) for part in parts[:2])
        self.indptr, self.shape, self.where = parts[2], shape, where
        self.dtype = np.dtype(np.float32) if self.data.dtype == np.float16 else self.data.dtype
        self._offsets = Once[np.ndarray]()
        self.nnz = int(self.row_offsets()[-1])
        parts[0].check_sparse(parts[1], parts[2], self.row_offsets(), where)

    def read(self, start: int, stop: int) -> Csr:
        indptr = self.row_offsets()[start : stop + 1]
        stored = slice(int(indptr[0]), int(indptr[-1]))
        return checked_csr(
            self.data.read(stored), self.indices.read(stored), indptr, self.shape[1], self.where
        )

    def row_offsets(self) -> np.ndarray:
        return self._offsets.get(self._read_offsets)

    def _read_offsets(self) -> np.ndarray:
        indptr = self.indptr.read(slice(0, self.indptr.shape[0]))
        return checked_indptr(indptr, self.shape[0], min(*self.data.shape, *self.indices.shape), self.where)

    def paths(self) -> tuple[str, ...]:
        return self.data.paths


def dense_source(array: StoredArray, sample_axis: int, options: ReadOptions) -> Source:
    """A stored matrix with samples in rows."""
    _check_numbers(array, n_axes=2)
    array.check_dense()
    gene_axis, memory = 1 - sample_axis, options.memory
    if bands_fit(array, sample_axis, memory) or band_bytes(array, sample_axis) <= band_bytes(
        array, gene_axis
    ):
        return StoredDense(array, sample_axis, memory)
    # As when each gene is one chunk, and so every block of samples would inflate the whole matrix.
    with ending_at_once(False):
        return transposed_copy(
            StoredDense(array, gene_axis, memory), memory=memory * 3 // 4, threads=options.threads
        )


def sparse_source(matrix: StoredCsr, sample_axis: int, options: ReadOptions) -> Source:
    """A stored sparse matrix with samples in rows."""
    with ending_at_once(False):
        return transpose(matrix, memory=options.memory, threads=options.threads) if sample_axis else matrix


def _check_numbers(array: StoredArray, n_axes: int) -> None:
    if len(array.shape) != n_axes:
        raise InputError(f"{array.where} should be {n_axes}-dimensional, and has shape {array.shape}")
    if array.dtype.kind not in "biuf":
        raise InputError(f"{array.where} should hold real numbers, and holds {array.dtype}")
