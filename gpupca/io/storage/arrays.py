"""Arrays that stay in their files, and dense and sparse sources over them."""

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

_TALL_BYTES = 2**23  # a band of tiles beyond this size may be read by several blocks
_MOST_BANDS = 4
_STRIPS = 32  # of a band, so that as many threads can inflate it together


class Once[Value]:
    """A value that the first thread to need it loads. Pickles leave it out; each process loads it once."""

    def __init__(self) -> None:
        self._lock, self._held = Lock(), list[Value]()

    def get(self, load: Callable[[], Value]) -> Value:
        with self._lock:
            if not self._held:
                self._held.append(load())
        return self._held[0]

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
        """The same for the sparse matrix whose `data` this is."""


class _SharedTiles(StoredArray):
    """Keeps the latest bands of tiles, which neighbouring blocks would otherwise each inflate again."""

    def __init__(self, array: StoredArray, axis: int, n_bands: int) -> None:
        self.array, self.axis, self.n_bands = array, axis, n_bands
        self.shape, self.dtype, self.chunk_shape = array.shape, array.dtype, array.chunk_shape
        self.paths, self.where = array.paths, array.where
        self._strip = [
            length if number == axis else length * -(-size // (length * _STRIPS))
            for number, (size, length) in enumerate(zip(self.shape, self.chunk_shape or (), strict=True))
        ]
        n_strips = prod(-(-self.shape[i] // length) for i, length in enumerate(self._strip) if i != axis)
        self._cell = lru_cache(n_bands * n_strips)(lambda numbers: Once[np.ndarray]())

    def read(self, *box: slice) -> np.ndarray:
        span, height = box[self.axis], self._strip[self.axis]
        if span.start == span.stop or (span.start % height == 0 and span.stop % height == 0):
            return self.array.read(*box)
        out = np.empty([part.stop - part.start for part in box], self.dtype)
        places = list(product(*map(overlaps, box, self._strip)))
        first = len(places) * (span.start % height) // height  # neighbours begin with different strips
        for place in places[first:] + places[:first]:
            numbers, inside, target = zip(*place, strict=True)
            out[target] = self._cell(numbers).get(partial(self._read_strip, numbers))[inside]
        return out

    def _read_strip(self, numbers: tuple[int, ...]) -> np.ndarray:
        axes = zip(numbers, self._strip, self.shape, strict=True)
        return self.array.read(*(slice(i * length, min((i + 1) * length, size)) for i, length, size in axes))

    def __reduce__(self) -> tuple[Any, ...]:
        return _SharedTiles, (self.array, self.axis, self.n_bands)


def band_bytes(array: StoredArray, axis: int) -> int:
    """The least that reading one whole position of `axis` inflates."""
    height = min(array.chunk_shape[axis], array.shape[axis]) if array.chunk_shape else 1
    return height * prod(array.shape[:axis] + array.shape[axis + 1 :]) * array.dtype.itemsize


def bands_fit(array: StoredArray, axis: int, memory: int) -> bool:
    """Whether reading along `axis` can inflate each tile about once, within a fraction of `memory`."""
    return band_bytes(array, axis) <= max(_TALL_BYTES, memory // 8)


def for_reading_along(array: StoredArray, axis: int, memory: int) -> StoredArray:
    """`array`, prepared for neighbouring ranges of `axis` being read at about the same time."""
    band = band_bytes(array, axis)
    if not array.chunk_shape or band <= _TALL_BYTES:
        return array
    if 2 * band > max(memory, 16 * _TALL_BYTES):
        raise InputError(
            f"{array.where} is stored in chunks of {array.chunk_shape}, so that {band / 1e9:.2f} GB must be "
            "unpacked at a time. Raise `memory`, or save it in smaller chunks"
        )
    return _SharedTiles(array, axis, min(_MOST_BANDS, max(1, memory // 4 // band)))


def overlaps(span: slice, length: int) -> list[tuple[int, slice, slice]]:
    """For each tile that `span` meets on one axis: its number, the part of it, and the part of the output."""
    found = []
    for origin in range(span.start - span.start % length, span.stop, length):
        low, high = max(origin, span.start), min(origin + length, span.stop)
        inside, target = slice(low - origin, high - origin), slice(low - span.start, high - span.start)
        found.append((origin // length, inside, target))
    return found


class StoredDense(Source):
    """A stored matrix whose rows run along `axis`."""

    def __init__(self, array: StoredArray, axis: int, memory: int) -> None:
        self.array, self.axis, self.memory, self.dtype = array, axis, memory, array.dtype
        self._reader = for_reading_along(array, axis, memory)
        self.shape = array.shape[axis], array.shape[1 - axis]
        self.alignment = max(1, min(array.chunk_shape[axis], self.shape[0])) if array.chunk_shape else 1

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
