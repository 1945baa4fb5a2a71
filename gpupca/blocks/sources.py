"""Where blocks come from: the `Source` contract, matrices in memory, and views of other sources.

The checks that make a stored CSR matrix safe to read are here too, for these sources and for those of files.
"""

import os
from abc import ABC, abstractmethod
from collections.abc import Sequence
from io import FileIO
from itertools import pairwise
from typing import Any

import numpy as np
from array_api_compat import array_namespace, is_cupy_array
from scipy import sparse

from gpupca.backend.arrays import Array, Block, Csr
from gpupca.backend.block import (
    conformed,
    is_on_gpu,
    on_device_of,
    stack_rows,
    take_columns,
    take_rows,
    to_host,
    values_of,
    with_values,
)
from gpupca.errors import InputError

_VALUES_CHECKED_AT_ONCE = 2**30  # so that int32 can count them
_SMALL_STACK_VALUES = 2**25  # values that are cheaper to copy once than to gather on every pass


class Source(ABC):
    """A matrix that can be read by ranges of rows.

    A source pickles (paths, never handles; nothing that grows with a file), and many threads read it at
    once, so `read` starts no threads and should release the GIL for its heavy work.
    """

    shape: tuple[int, int]
    dtype: np.dtype  # native byte order
    nnz: int | None = None  # stored values of a sparse source; None when blocks are dense
    alignment: int = 1  # ranges that start at a multiple of this are cheapest to read
    in_memory: bool = False  # reading costs next to nothing
    gpu: int | None = None  # the GPU that holds the blocks, if they are not on the host

    @property
    def n_stored(self) -> int:
        """The number of stored values, which for a dense source is all its entries."""
        return self.shape[0] * self.shape[1] if self.nnz is None else self.nnz

    @abstractmethod
    def read(self, start: int, stop: int) -> Block:
        """Read rows `start:stop` as a block (stop - start, n_columns), which may be a view.

        The block is a 2-D array in any memory order, or a valid `Csr`.
        """

    def read_on_host(self, start: int, stop: int) -> Block:
        """Read rows `start:stop`, and bring them to the host if they are on a GPU."""
        return to_host(self.read(start, stop))

    def dense_row(self, row: int) -> np.ndarray:
        """Read one row as a float64 array (n_columns,) on the host."""
        block = self.read_on_host(row, row + 1)
        return np.array((block.to_scipy().toarray() if isinstance(block, Csr) else block)[0], np.float64)

    def row_offsets(self) -> np.ndarray | None:
        """Give a sparse source's `indptr` (n_rows + 1,), if known, so blocks can be cut to equal size."""
        return None

    def paths(self) -> tuple[str, ...]:
        """Give the absolute paths that another process must see in order to read this source."""
        return ()

    def transposed(self) -> "Source | None":
        """Give the same values as a source (n_columns, n_rows), if they can be read so without a copy."""
        return None


def read_offsets(source: Source) -> np.ndarray:
    """Count the values to read before each row and after the last, (n_rows + 1,); estimated if unknown."""
    offsets = source.row_offsets()
    if offsets is not None:
        return offsets
    return np.linspace(0, source.n_stored, source.shape[0] + 1, dtype=np.int64)


def checked_indptr(indptr: np.ndarray, n_rows: int, n_stored: int, where: str) -> np.ndarray:
    """Check a whole matrix's `indptr`, and give it as int64 (n_rows + 1,).

    `n_stored` is the length of the shorter of its `data` and `indices`.
    """
    indptr = _as_integers(indptr, f"{where}: indptr")
    if indptr.shape != (n_rows + 1,):
        raise InputError(f"{where}: indptr should hold {n_rows + 1:,} integers, and holds {indptr.size:,}")
    offsets = indptr.astype(np.int64, copy=False)
    if offsets.min() < 0:
        raise InputError(
            f"{where}: indptr is negative at entry {np.argmax(offsets < 0):,}; "
            "it may have overflowed 32 bits when the matrix was written"
        )
    falls = offsets[1:] < offsets[:-1]
    if falls.any():
        raise InputError(f"{where}: indptr decreases at entry {np.argmax(falls) + 1:,}")
    if offsets[0] != 0 or offsets[-1] > n_stored:
        raise InputError(
            f"{where}: indptr runs from {offsets[0]:,} to {offsets[-1]:,}, but {n_stored:,} values are stored"
        )
    return offsets


def checked_csr(data: np.ndarray, indices: np.ndarray, indptr: np.ndarray, n_columns: int, where: str) -> Csr:
    """Make a valid `Csr` of host rows, given their slice of a checked `indptr`.

    Indices are checked and sorted, and repeats are added up. The arguments stay unchanged.
    """
    indices = _as_integers(indices, f"{where}: indices")
    # Seen as unsigned, a negative index is a huge one, so one scan finds both faults.
    unsigned = indices.view(indices.dtype.str.replace("i", "u")) if indices.itemsize >= 4 else indices
    if indices.size and (unsigned.max() >= n_columns or (indices.itemsize < 4 and indices.min() < 0)):
        outside = indices[(indices < 0) | (indices >= n_columns)][0]
        raise index_error(outside, n_columns, where)
    if data.dtype == np.float16:  # which SciPy's sparse routines lack
        data = data.astype(np.float32)
    block = Csr(data, indices.astype(np.int32, copy=False), (indptr - indptr[0]).astype(np.int32), n_columns)
    if block.to_scipy().has_canonical_format:
        return block
    matrix = block.to_scipy().copy()
    matrix.sort_indices()
    if not matrix.has_canonical_format and data.dtype.kind != "f":
        matrix = matrix.astype(np.float64)  # repeats of narrow integers could overflow when added
    matrix.sum_duplicates()
    return Csr.from_scipy(matrix)


def _as_integers(positions: np.ndarray, what: str) -> np.ndarray:
    """Give positions as integers. R writes its numbers as doubles, positions too."""
    if positions.dtype.kind in "iu":
        return positions
    # Beyond this a float cannot tell neighbouring integers apart.
    exact = 2.0 ** (np.finfo(positions.dtype).nmant + 1) if positions.dtype.kind == "f" else 0
    if not exact or not ((np.abs(positions) <= exact) & (np.rint(positions) == positions)).all():
        raise InputError(f"{what} should be integers, and holds {positions.dtype} values that may not be")
    return positions.astype(np.int64)


def index_error(index: int, length: int, where: str) -> InputError:
    """Make the error for an index outside an axis of that length."""
    return InputError(f"{where}: index {index:,} lies outside the matrix, whose last is {length - 1:,}")


def gpu_sparse_source(matrix: Any, where: str) -> Source:
    """Make a source of a CuPy sparse matrix (n_samples, n_genes).

    The matrix is copied on its GPU, unless it is CSR without repeats.
    """
    with on_device_of(matrix.data):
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
        step = _VALUES_CHECKED_AT_ONCE
        cuts = np.searchsorted(self.indptr, np.arange(step, self.n_stored, step))
        row_ranges = pairwise(np.unique([0, *cuts, self.shape[0]]).tolist())
        if all(has_valid_indices(self.read(*row_range)) for row_range in row_ranges):
            return False
        _check_range(indices, self.shape[1], self.where)
        return True

    def read(self, start: int, stop: int) -> Csr:
        from gpupca.backend.cuda.kernels import as_csr

        indptr = self.indptr[start : stop + 1]
        stored = slice(int(indptr[0]), int(indptr[-1]))
        with on_device_of(self.data):
            return as_csr(self.data[stored], self.indices[stored], indptr - indptr[0], self.shape[1])

    def row_offsets(self) -> np.ndarray:
        return self.indptr


def _check_range(indices: Any, length: int, where: str) -> None:
    if not indices.size:
        return
    for index in (int(indices.min()), int(indices.max())):
        if not 0 <= index < length:
            raise index_error(index, length, where)


def held_source(matrix: Any, where: str) -> Source:
    """Make a source of a dense or sparse matrix (n_samples, n_genes), which stays on the host or its GPU."""
    if is_cupy_array(matrix):
        return DenseSource(matrix, gpu=matrix.device.id)
    if is_on_gpu(matrix):
        return gpu_sparse_source(matrix, where)
    return CsrSource(matrix.tocsr(), where) if sparse.issparse(matrix) else DenseSource(matrix)


class DenseSource(Source):
    """A 2-D array, on the host or on GPU `gpu`."""

    in_memory = True

    def __init__(self, array: Array, gpu: int | None = None) -> None:
        self.array = array
        self.gpu = gpu
        self.shape = array.shape
        self.dtype = array.dtype.newbyteorder("=")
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
        self.data = matrix.data
        self.indices = matrix.indices
        self.where = where
        self.shape = matrix.shape[::-1] if matrix.format == "csc" else matrix.shape
        self.dtype = matrix.dtype
        n_stored = min(self.data.size, self.indices.size)
        self.indptr = checked_indptr(matrix.indptr, self.shape[0], n_stored, where)
        self.nnz = int(self.indptr[-1])

    def read(self, start: int, stop: int) -> Csr:
        indptr = self.indptr[start : stop + 1]
        stored = slice(indptr[0], indptr[-1])
        return checked_csr(self.data[stored], self.indices[stored], indptr, self.shape[1], self.where)

    def row_offsets(self) -> np.ndarray:
        return self.indptr


class _Subset(Source):
    """Some rows or columns of another source, which is read where it is."""

    def __init__(self, source: Source, shape: tuple[int, int]) -> None:
        self.source = source
        self.shape = shape
        self.dtype = source.dtype
        self.nnz = source.nnz  # an upper bound
        self.gpu = source.gpu
        self.in_memory = source.in_memory

    def paths(self) -> tuple[str, ...]:
        return self.source.paths()


class Columns(_Subset):
    """The columns of a source at `positions` (n_columns,), in that order."""

    def __init__(self, source: Source, positions: np.ndarray) -> None:
        super().__init__(source, (source.shape[0], len(positions)))
        self.positions = np.asarray(positions)
        self.alignment = source.alignment

    def read(self, start: int, stop: int) -> Block:
        return take_columns(self.source.read(start, stop), self.positions)

    def row_offsets(self) -> np.ndarray:
        return read_offsets(self.source)


class Rows(_Subset):
    """The rows of a source where `mask`, with an entry for each of its rows, is true."""

    def __init__(self, source: Source, mask: np.ndarray) -> None:
        self.positions = np.flatnonzero(mask)
        super().__init__(source, (len(self.positions), source.shape[1]))

    def read(self, start: int, stop: int) -> Block:
        wanted = self.positions[start:stop]
        return take_rows(self.source.read(int(wanted[0]), int(wanted[-1]) + 1), wanted - wanted[0])

    def row_offsets(self) -> np.ndarray:
        # Skipped rows are read too, so they count toward a block's size.
        return read_offsets(self.source)[np.append(self.positions, self.positions[-1] + 1)]


class RowSlice(_Subset):
    """The rows `start:stop` of a source."""

    def __init__(self, source: Source, start: int, stop: int) -> None:
        super().__init__(source, (stop - start, source.shape[1]))
        self.start = start
        self.alignment = 1 if start % source.alignment else source.alignment

    def read(self, start: int, stop: int) -> Block:
        return self.source.read(self.start + start, self.start + stop)

    def row_offsets(self) -> np.ndarray:
        return read_offsets(self.source)[self.start : self.start + self.shape[0] + 1]


def stack(sources: Sequence[Source]) -> Source:
    """Join host sources with the same columns, one below the other. Small dense ones become one array."""
    if any(source.gpu is not None for source in sources):
        raise InputError("Arrays on a GPU cannot be joined: concatenate them there first")
    stacked = Stack(sources)
    n_rows, n_columns = stacked.shape
    if stacked.in_memory and stacked.nnz is None and n_rows * n_columns <= _SMALL_STACK_VALUES:
        return DenseSource(np.asarray(stacked.read(0, n_rows)))
    return stacked


class Stack(Source):
    """Sources with the same columns, one below the other. The blocks are sparse if those of any part are.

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


class Filled(Source):
    """A source in which `fill` (n_columns,) replaces each column's NaN, and with `zeros` its zeros too."""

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
        if self._makes_dense:
            block = conformed(self.source.read_on_host(start, stop), self.dtype, as_sparse=False)
        else:
            block = self.source.read(start, stop)
        values = values_of(block)
        xp = array_namespace(values)
        with on_device_of(values):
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


def read_into(file: FileIO, offset: int, out: np.ndarray) -> np.ndarray:
    """Fill a C-ordered array from a file that no other thread uses. The GIL is released meanwhile."""
    rest = out.reshape(-1).view(np.uint8).data
    while len(rest):
        if hasattr(os, "preadv"):
            count = os.preadv(file.fileno(), [rest], offset)
        else:  # Windows
            file.seek(offset)
            count = file.readinto(rest)
        if not count:
            raise EOFError("the file ends too early")
        rest = rest[count:]
        offset = offset + count
    return out
