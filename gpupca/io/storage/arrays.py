"""Arrays that stay in their files, and dense and sparse sources over them.

A chunk is inflated whole, however little of it is wanted. A "chunk row" is all the chunks that hold one
position of the axis being read along: for a matrix read by samples, those that hold one sample.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import lru_cache, partial
from itertools import product
from math import prod
from threading import Lock
from typing import Any

import numpy as np

from gpupca.backend.arrays import Csr
from gpupca.blocks.sources import Source, checked_csr, checked_indptr
from gpupca.blocks.transpose import transpose, transposed_copy
from gpupca.errors import InputError
from gpupca.io.dataset import ReadOptions
from gpupca.io.storage.files import ending_at_once

_TALL_BYTES = 2**23  # a chunk row beyond this size may be read by several blocks
_MOST_CACHED_ROWS = 4  # chunk rows
_ENTRIES_PER_ROW = 32  # a chunk row is cached in parts, so that as many threads can inflate it together


class Once[Value]:
    """A value that the first thread to need it loads. Pickles leave it out; each process loads it once."""

    def __init__(self) -> None:
        self._lock = Lock()
        self._loaded: list[Value] = []

    def get(self, load: Callable[[], Value]) -> Value:
        """The value, which `load` gives unless an earlier call has loaded it."""
        with self._lock:
            if not self._loaded:
                self._loaded.append(load())
        return self._loaded[0]

    def __reduce__(self) -> tuple[Any, ...]:
        return Once, ()


class StoredArray(ABC):
    """A vector or matrix in a file. It pickles as its path, and many threads may read it at once."""

    shape: tuple[int, ...]
    dtype: np.dtype  # native byte order
    chunk_shape: tuple[int, ...] | None  # the shape that costs as much to read in part as whole
    paths: tuple[str, ...]
    where: str  # what messages call it

    @abstractmethod
    def read(self, *box: slice) -> np.ndarray:
        """The values between an explicit start and stop on each axis."""

    def check_dense(self) -> None:  # noqa: B027
        """Refuse a dense matrix if parts are lost and reading would not notice."""

    def check_sparse(self, indices: Any, indptr: Any, offsets: np.ndarray, where: str) -> None:  # noqa: B027
        """Refuse the sparse matrix whose `data` this is, if parts are lost and reading would not notice.

        `indices` and `indptr` are its other stored arrays. `offsets` (n_rows + 1,) is what `indptr` holds.
        """


class _ChunkCache(StoredArray):
    """An array with a cache of its latest chunk rows, which neighbouring blocks would each inflate again.

    An entry of the cache is one chunk long on `axis`, and a whole number of chunks long on the other axis.
    """

    def __init__(self, array: StoredArray, axis: int, n_chunk_rows: int) -> None:
        self.array = array
        self.axis = axis
        self.n_chunk_rows = n_chunk_rows
        self.shape = array.shape
        self.dtype = array.dtype
        self.chunk_shape = array.chunk_shape
        self.paths = array.paths
        self.where = array.where
        self._entry_shape = [
            length if number == axis else length * -(-size // (length * _ENTRIES_PER_ROW))
            for number, (size, length) in enumerate(zip(self.shape, self.chunk_shape or (), strict=True))
        ]
        entries_per_row = prod(
            -(-self.shape[i] // length) for i, length in enumerate(self._entry_shape) if i != axis
        )
        self._entry = lru_cache(n_chunk_rows * entries_per_row)(lambda numbers: Once[np.ndarray]())

    def read(self, *box: slice) -> np.ndarray:
        rows = box[self.axis]
        height = self._entry_shape[self.axis]
        if rows.start == rows.stop or (rows.start % height == 0 and rows.stop % height == 0):
            return self.array.read(*box)
        out = np.empty([part.stop - part.start for part in box], self.dtype)
        places = list(product(*map(overlaps, box, self._entry_shape)))
        first = len(places) * (rows.start % height) // height  # neighbours begin with different entries
        for place in places[first:] + places[:first]:
            numbers, inside, target = zip(*place, strict=True)
            out[target] = self._entry(numbers).get(partial(self._read_entry, numbers))[inside]
        return out

    def _read_entry(self, numbers: tuple[int, ...]) -> np.ndarray:
        axes = zip(numbers, self._entry_shape, self.shape, strict=True)
        return self.array.read(*(slice(i * length, min((i + 1) * length, size)) for i, length, size in axes))

    def __reduce__(self) -> tuple[Any, ...]:
        return _ChunkCache, (self.array, self.axis, self.n_chunk_rows)


def _chunk_row_bytes(array: StoredArray, axis: int) -> int:
    """The bytes of a chunk row: the least that reading one whole position of `axis` inflates."""
    height = min(array.chunk_shape[axis], array.shape[axis]) if array.chunk_shape else 1
    return height * prod(array.shape[:axis] + array.shape[axis + 1 :]) * array.dtype.itemsize


def _chunk_rows_fit(array: StoredArray, axis: int, memory: int) -> bool:
    """Whether reading along `axis` can inflate each chunk about once, within a fraction of `memory`."""
    return _chunk_row_bytes(array, axis) <= max(_TALL_BYTES, memory // 8)


def for_reading_along(array: StoredArray, axis: int, memory: int) -> StoredArray:
    """Prepare `array` for neighbouring ranges of `axis` being read at about the same time."""
    row_bytes = _chunk_row_bytes(array, axis)
    if not array.chunk_shape or row_bytes <= _TALL_BYTES:
        return array
    if 2 * row_bytes > max(memory, 16 * _TALL_BYTES):
        raise InputError(
            f"{array.where} is stored in chunks of {array.chunk_shape}, so that {row_bytes / 1e9:.2f} GB "
            "must be unpacked at a time. Raise `memory`, or save it in smaller chunks"
        )
    return _ChunkCache(array, axis, n_chunk_rows=min(_MOST_CACHED_ROWS, max(1, memory // 4 // row_bytes)))


def overlaps(wanted: slice, length: int) -> list[tuple[int, slice, slice]]:
    """The chunks of this `length` that the range `wanted` meets on one axis.

    Each is given as its number, the wanted part of it, and that part's place in the output.
    """
    found = []
    for origin in range(wanted.start - wanted.start % length, wanted.stop, length):
        low = max(origin, wanted.start)
        high = min(origin + length, wanted.stop)
        inside = slice(low - origin, high - origin)
        target = slice(low - wanted.start, high - wanted.start)
        found.append((origin // length, inside, target))
    return found


class StoredDense(Source):
    """A dense matrix (n_rows, n_columns) in a file, whose rows run along the stored array's `axis`."""

    def __init__(self, array: StoredArray, axis: int, memory: int) -> None:
        self.array = array
        self.axis = axis
        self.memory = memory
        self.dtype = array.dtype
        self._reader = for_reading_along(array, axis, memory)
        self.shape = array.shape[axis], array.shape[1 - axis]
        self.alignment = max(1, min(array.chunk_shape[axis], self.shape[0])) if array.chunk_shape else 1

    def read(self, start: int, stop: int) -> np.ndarray:
        rows = slice(start, stop)
        columns = slice(0, self.shape[1])
        return self._reader.read(columns, rows).T if self.axis else self._reader.read(rows, columns)

    def paths(self) -> tuple[str, ...]:
        return self.array.paths

    def transposed(self) -> "StoredDense | None":
        fits = _chunk_rows_fit(self.array, 1 - self.axis, self.memory)
        return StoredDense(self.array, 1 - self.axis, self.memory) if fits else None


class StoredCsr(Source):
    """A CSR matrix (n_rows, n_columns) in a file, whose structure is checked as it is read."""

    def __init__(self, parts: list[StoredArray], shape: tuple[int, int], where: str, memory: int) -> None:
        data, indices, indptr = parts
        for part in parts:
            _check_numbers(part, n_axes=1)
        if indptr.shape != (shape[0] + 1,):
            raise InputError(
                f"{where}: indptr should hold {shape[0] + 1:,} integers, and holds {indptr.shape[0]:,}"
            )
        self.data = for_reading_along(data, 0, memory // 2)
        self.indices = for_reading_along(indices, 0, memory // 2)
        self.indptr = indptr
        self.shape = shape
        self.where = where
        self.dtype = np.dtype(np.float32) if self.data.dtype == np.float16 else self.data.dtype
        self._offsets = Once[np.ndarray]()
        self.nnz = int(self.row_offsets()[-1])
        data.check_sparse(indices, indptr, self.row_offsets(), where)

    def read(self, start: int, stop: int) -> Csr:
        indptr = self.row_offsets()[start : stop + 1]
        stored = slice(int(indptr[0]), int(indptr[-1]))
        return checked_csr(
            self.data.read(stored), self.indices.read(stored), indptr, self.shape[1], self.where
        )

    def row_offsets(self) -> np.ndarray:
        """The checked content of `indptr`, (n_rows + 1,), which each process reads once."""
        return self._offsets.get(self._read_offsets)

    def _read_offsets(self) -> np.ndarray:
        indptr = self.indptr.read(slice(0, self.indptr.shape[0]))
        return checked_indptr(indptr, self.shape[0], min(*self.data.shape, *self.indices.shape), self.where)

    def paths(self) -> tuple[str, ...]:
        return self.data.paths


def dense_source(array: StoredArray, sample_axis: int, options: ReadOptions) -> Source:
    """A source (n_samples, n_genes) over a stored dense matrix whose samples run along `sample_axis`."""
    _check_numbers(array, n_axes=2)
    array.check_dense()
    gene_axis = 1 - sample_axis
    memory = options.memory
    is_cheaper_by_gene = _chunk_row_bytes(array, gene_axis) < _chunk_row_bytes(array, sample_axis)
    if _chunk_rows_fit(array, sample_axis, memory) or not is_cheaper_by_gene:
        return StoredDense(array, sample_axis, memory)
    # As when each gene is one chunk, and so every block of samples would inflate the whole matrix.
    with ending_at_once(False):
        return transposed_copy(
            StoredDense(array, gene_axis, memory), memory=memory * 3 // 4, threads=options.threads
        )


def sparse_source(matrix: StoredCsr, sample_axis: int, options: ReadOptions) -> Source:
    """A source (n_samples, n_genes) over a stored CSR matrix whose samples run along `sample_axis`."""
    with ending_at_once(False):
        return transpose(matrix, memory=options.memory, threads=options.threads) if sample_axis else matrix


def _check_numbers(array: StoredArray, n_axes: int) -> None:
    if len(array.shape) != n_axes:
        raise InputError(f"{array.where} should be {n_axes}-dimensional, and has shape {array.shape}")
    if array.dtype.kind not in "biuf":
        raise InputError(f"{array.where} should hold real numbers, and holds {array.dtype}")
