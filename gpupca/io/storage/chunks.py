"""Reading HDF5 datasets past the HDF5 library, which inflates on one thread under a global lock.

h5py says once where the bytes lie; after that, reading is plain file access, isal and NumPy.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from io import FileIO
from itertools import pairwise, product
from math import prod
from typing import Any

import h5py
import numpy as np
from isal import isal_zlib

from gpupca.blocks.sources import read_into
from gpupca.io.storage.arrays import overlaps

Box = tuple[slice, ...]  # an explicit start and stop for each axis

_DEFLATE = h5py.h5z.FILTER_DEFLATE
_SHUFFLE = h5py.h5z.FILTER_SHUFFLE
_ALL_FILTERS = -1  # as a mask
_BATCH_BYTES = 2**20  # from this size, CPython joins bytes without the GIL


@dataclass(frozen=True, eq=False)
class Contiguous:
    """Where the bytes lie of a dataset that is stored unchunked, in C order."""

    shape: tuple[int, ...]
    dtype: np.dtype
    offset: int

    def read(self, file: FileIO, box: Box, out: np.ndarray) -> None:
        """Fill `out`, which has the shape of `box`, with that part of the dataset."""
        row_bytes = prod(self.shape[1:]) * self.dtype.itemsize
        first = self.offset + box[0].start * row_bytes
        if out.shape[1:] == self.shape[1:]:
            read_into(file, first, out)
            return
        for number, row in enumerate(out):
            read_into(file, first + number * row_bytes + box[1].start * self.dtype.itemsize, row)


@dataclass(frozen=True, eq=False)
class Chunked:
    """Where the bytes lie of a dataset that is stored in chunks, each perhaps shuffled and deflated."""

    chunk_shape: tuple[int, ...]
    dtype: np.dtype
    fill: Any
    filters: tuple[int, ...]  # in the order of writing
    index: np.ndarray  # over the grid of chunks: offset, size (0 if unwritten), mask of skipped filters

    def read(self, file: FileIO, box: Box, out: np.ndarray) -> None:
        """Fill `out`, which has the shape of `box`, with that part of the dataset.

        It works on batches of chunks, because threads queue for the GIL after each step, however short.
        """
        if len(box) == 1 and not self.filters:
            self._read_raw(file, box[0], out)
            return
        # A batch takes its chunks along the last axis, and those it still lacks along the one before.
        per_batch = -(-_BATCH_BYTES // self._chunk_bytes)
        batches: list[list[tuple[slice, slice, slice]]] = []
        for wanted, length in zip(box[::-1], self.chunk_shape[::-1], strict=True):
            batches.insert(0, _batches(wanted, length, per_batch))
            n_on_axis = -(-wanted.stop // length) - wanted.start // length
            per_batch = -(-per_batch // n_on_axis)
        for place in product(*batches):
            chunks, inside, target = zip(*place, strict=True)
            out[target] = self._read_chunks(file, self.index[chunks])[inside]

    @property
    def _chunk_bytes(self) -> int:
        return prod(self.chunk_shape) * self.dtype.itemsize

    def _read_chunks(self, file: FileIO, grid: np.ndarray) -> np.ndarray:
        """Read the rectangle of chunks that `grid`, a part of `index`, lists, joined into one array."""
        entries = grid.reshape(-1, 3)
        stored = zip(_fetch(file, entries), entries[:, 2].tolist(), strict=True)
        joined = np.frombuffer(b"".join([self._inflate(*chunk) for chunk in stored]), np.uint8)
        if _SHUFFLE in self.filters:
            joined = _unshuffle(joined.reshape(len(entries), self.dtype.itemsize, -1))
        chunks = joined.view(self.dtype).reshape(*grid.shape[:-1], *self.chunk_shape)
        if len(self.chunk_shape) == 1:
            return chunks.ravel()
        return chunks.swapaxes(1, 2).reshape(len(grid) * self.chunk_shape[0], -1)

    def _inflate(self, stored: Any, skipped: int) -> Any:
        """A chunk's bytes, shuffled if the dataset is, even where this chunk skipped that filter."""
        if stored is None:
            stored = np.full(self.chunk_shape, self.fill, self.dtype).tobytes()
            skipped = _ALL_FILTERS
        size = self._chunk_bytes
        filters = self.filters
        # `skipped` has a bit for each filter. Shuffling can only be the first, and deflating the last.
        if _DEFLATE in filters and not skipped & (1 << (len(filters) - 1)):
            stored = isal_zlib.decompress(stored, bufsize=size)
        if len(stored) != size:
            raise ValueError("a chunk has the wrong size")
        if skipped & 1 and _SHUFFLE in filters:
            return np.frombuffer(stored, np.uint8).reshape(-1, self.dtype.itemsize).T.tobytes()
        return stored

    def _read_raw(self, file: FileIO, rows: slice, out: np.ndarray) -> None:
        """Read a vector's unfiltered chunks straight into `out`, those adjacent in the file in one call."""
        (length,) = self.chunk_shape
        offsets, sizes, _ = self.index[rows.start // length : -(-rows.stop // length)].T
        if ((sizes != 0) & (sizes != self._chunk_bytes)).any():
            raise ValueError("a chunk has the wrong size")
        for first, last in _adjacent_ranges(offsets, sizes):
            begin = first * length - rows.start % length
            target = out[max(begin, 0) : begin + (last - first) * length]
            if sizes[first]:
                read_into(file, int(offsets[first]) + max(-begin, 0) * self.dtype.itemsize, target)
            else:
                target[:] = self.fill


def layout_of(dataset: h5py.Dataset) -> Contiguous | Chunked | None:
    """Where a dataset's bytes lie, or None if only h5py can read them."""
    plain_numbers = dataset.id.get_type() == h5py.h5t.py_create(dataset.dtype, logical=True)
    # Whether addresses count a user block differs between releases of HDF5.
    if not plain_numbers or dataset.file.userblock_size or dataset.external or dataset.is_virtual:
        return None
    if dataset.chunks is None:
        offset = dataset.id.get_offset()
        return None if offset is None else Contiguous(shape=dataset.shape, dtype=dataset.dtype, offset=offset)
    filters = filters_of(dataset)
    if filters not in {(), (_DEFLATE,), (_SHUFFLE,), (_SHUFFLE, _DEFLATE)}:
        return None
    if not hasattr(dataset.id, "chunk_iter"):  # h5py built on HDF5 before 1.12.3
        return None
    index = _chunk_index(dataset)
    if index is None:
        return None
    return Chunked(
        chunk_shape=dataset.chunks, dtype=dataset.dtype, fill=dataset.fillvalue, filters=filters, index=index
    )


def filters_of(dataset: h5py.Dataset) -> tuple[int, ...]:
    """The identifiers of a dataset's filters, in the order of writing."""
    settings = dataset.id.get_create_plist()
    return tuple(settings.get_filter(position)[0] for position in range(settings.get_nfilters()))


def _chunk_index(dataset: h5py.Dataset) -> np.ndarray | None:
    """The dataset's `Chunked.index`, (*grid of chunks, 3), or None if HDF5's list cannot be trusted."""
    rows: list[tuple[int, ...]] = []
    dataset.id.chunk_iter(lambda at: rows.append((at.byte_offset, at.size, at.filter_mask, *at.chunk_offset)))
    table = np.array(rows, np.int64).reshape(-1, 3 + dataset.ndim)
    # In the newer file format, HDF5 lists all chunks of a matrix that can only grow wider in its first row.
    if (
        dataset.maxshape[1:] == (None,)
        and (dataset.maxshape[0] or 0) > dataset.chunks[0]
        and not table[:, 3].any()
    ):
        return None
    grid_shape = -(-np.array(dataset.shape) // dataset.chunks)
    index = np.zeros((*grid_shape, 3), np.int64)
    index[tuple((table[:, 3:] // dataset.chunks).T)] = table[:, :3]
    return index


def _batches(wanted: slice, length: int, n_chunks: int) -> list[tuple[slice, slice, slice]]:
    """Divide the range `wanted` of one axis into batches of up to `n_chunks` chunks of this `length`.

    Each is given as its chunks, the wanted part of them, and that part's place in the output.
    """
    first = wanted.start // length
    from_first = slice(wanted.start - first * length, wanted.stop - first * length)
    found = []
    for number, inside, target in overlaps(from_first, n_chunks * length):
        start = first + number * n_chunks
        n_needed = -(-inside.stop // length)
        found.append((slice(start, start + n_needed), inside, target))
    return found


def _adjacent_ranges(offsets: np.ndarray, sizes: np.ndarray) -> Iterator[tuple[int, int]]:
    """Ranges of chunks that follow one another in the file, or that are all unwritten."""
    cuts = np.flatnonzero(offsets[1:] != (offsets + sizes)[:-1]) + 1
    return pairwise([0, *cuts.tolist(), len(offsets)])


def _fetch(file: FileIO, entries: np.ndarray) -> list[memoryview | None]:
    """The stored bytes of each chunk, or None if it is unwritten. Neighbours are read in one call."""
    order = np.argsort(entries[:, 0])
    offsets, sizes, _ = entries[order].T
    ends = [0, *sizes.cumsum().tolist()]
    buffer = np.empty(ends[-1], np.uint8)
    for first, last in _adjacent_ranges(offsets, sizes):
        read_into(file, int(offsets[first]), buffer[ends[first] : ends[last]])
    view = buffer.data
    return [view[ends[rank] : ends[rank + 1]] or None for rank in np.argsort(order).tolist()]


def _unshuffle(planes: np.ndarray) -> np.ndarray:
    """Reorder bytes from (n_chunks, itemsize, n_values) to (n_chunks, n_values, itemsize).

    A copy for each byte of a value is faster than one transpose.
    """
    values = np.empty(planes.swapaxes(1, 2).shape, np.uint8)
    for position in range(planes.shape[1]):
        values[:, :, position] = planes[:, position]
    return values
