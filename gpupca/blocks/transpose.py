"""Turning a matrix stored by rows into one stored by columns, in one pass and bounded memory."""

import math
import os
import tempfile
import threading
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from io import FileIO
from pathlib import Path
from typing import Any, cast

import numpy as np
from scipy import sparse

from gpupca.backend.arrays import Array, Block, Csr
from gpupca.backend.base import Backend
from gpupca.backend.block import stack_rows, to_host, values_of
from gpupca.backend.cpu import Cpu
from gpupca.backend.limits import format_size
from gpupca.blocks.passes import CACHE_FRACTION, Matrix, Pass, RowRange, Sums, cut_evenly, plan_row_ranges
from gpupca.blocks.sources import CsrSource, DenseSource, RowSlice, Source, read_into, read_offsets
from gpupca.errors import RunError
from gpupca.progress import progress
from gpupca.threads import ordered_map

_COPIES = 4  # of a block that can be alive at once, while it is read, checked and transposed
_BLOCK_BYTES = 2**27


def map_row_ranges[Result](
    work: Callable[[int, int], Result], row_ranges: list[RowRange], threads: int
) -> list[Result]:
    """Call `work(start, stop)` for each range on threads, showing progress, and give the results in order."""
    with progress("Transposing the matrix", len(row_ranges)) as advance:
        results = []
        for result in ordered_map(lambda row_range: work(*row_range), row_ranges, threads):
            results.append(result)
            advance(1)
        return results


def bytes_before_rows(source: Source) -> np.ndarray:
    """Count the bytes of values and indices before each row and after the last, (n_rows + 1,)."""
    return read_offsets(source) * (source.dtype.itemsize + (0 if source.nnz is None else 4))


def cut_by_bytes(offsets: np.ndarray, size: int, alignment: int) -> list[RowRange]:
    """Cut rows into ranges of about `size` bytes at most, given the `offsets` from `bytes_before_rows`.

    The ranges start on stored chunks, of `alignment` rows, if a chunk is no larger than that.
    """
    total = int(offsets[-1] - offsets[0])
    chunk_bytes = alignment * total / max(1, len(offsets) - 1)
    if 0 < chunk_bytes <= size:
        step = size // chunk_bytes * chunk_bytes
    else:
        step = max(1, size)
        alignment = 1
    return cut_evenly(offsets, min(len(offsets), math.ceil(total / step)), alignment) or [(0, 0)]


def segments(block: Csr, bounds: np.ndarray, chosen: np.ndarray) -> sparse.csr_array:
    """Copy the stored values `bounds[i]:bounds[i + 1]` for each chosen `i`, as rows (n_chosen, n_columns).

    SciPy copies them fastest.
    """
    return Csr(block.data, block.indices, bounds.astype(np.int32), block.n_columns).to_scipy()[chosen]


def _sparse_in_memory(source: Source, row_ranges: list[RowRange], threads: int) -> Source:
    """Read a whole sparse source, and give its transpose in memory."""
    blocks = cast(list[Csr], map_row_ranges(source.read_on_host, row_ranges, threads))
    whole = sparse.vstack([block.to_scipy() for block in blocks], format="csr")
    del blocks
    return CsrSource(whole.T.tocsr())


@dataclass(frozen=True)
class _SpilledBlock:
    """Where one transposed block lies in the temporary file."""

    rows: slice  # of the original
    dtype: np.dtype
    offsets: list[int]  # of the values and then, if sparse, of the indices and indptr


class Spilled(Source):
    """The transpose of a source, as transposed blocks in a temporary file.

    A range of its rows is one contiguous stretch of each block.
    """

    def __init__(self, source: Source, row_ranges: list[RowRange], threads: int) -> None:
        self.shape = source.shape[::-1]
        self._indptr = None if source.nnz is None else np.zeros(self.shape[0] + 1, np.int64)
        try:
            descriptor, self._path = tempfile.mkstemp(prefix="gpupca-", suffix=".transposed")
            remove = weakref.finalize(self, _remove_file, self._path, os.getpid())
            try:
                with os.fdopen(descriptor, "wb") as file:
                    lock = threading.Lock()
                    self._blocks = map_row_ranges(
                        lambda *row_range: self._spill(source, row_range, file, lock), row_ranges, threads
                    )
                    self._indptr_offset = file.tell()
                    if self._indptr is not None:
                        file.write(self._indptr.data)
            except BaseException:
                remove()  # now, since a notebook keeps the traceback and with it this object
                raise
        except OSError as error:
            raise RunError(
                f"Could not regroup the matrix in a temporary file in {tempfile.gettempdir()}: "
                f"{error.strerror}. Set TMPDIR to a folder with "
                f"{format_size(bytes_before_rows(source)[-1])} free, or raise `memory`"
            ) from error
        self.dtype = np.result_type(*{spilled.dtype for spilled in self._blocks})
        self.nnz = None if self._indptr is None else int(self._indptr[-1])

    def _spill(self, source: Source, row_range: RowRange, file: Any, lock: threading.Lock) -> _SpilledBlock:
        """Read one block of the source, and append its transpose to the file."""
        block = source.read_on_host(*row_range)
        if isinstance(block, Csr):
            transposed = Csr.from_scipy(block.to_scipy(transposed=True).tocsr())
            np.add(transposed.indices, row_range[0], out=transposed.indices)
            arrays = [transposed.data, transposed.indices, transposed.indptr]
        else:
            arrays = [np.ascontiguousarray(block.T)]
        with lock:
            offsets = np.cumsum([file.tell()] + [array.nbytes for array in arrays[:-1]]).tolist()
            file.writelines(array.reshape(-1).view(np.uint8) for array in arrays)
            if self._indptr is not None:
                self._indptr += transposed.indptr
        return _SpilledBlock(rows=slice(*row_range), dtype=block.dtype, offsets=offsets)

    def read(self, start: int, stop: int) -> Block:
        with self._open() as file:
            if self.nnz is None:
                return self._read_dense(file, start, stop)
            return self._read_sparse(file, start, stop)

    @contextmanager
    def _open(self) -> Iterator[FileIO]:
        try:
            with FileIO(self._path) as file:
                yield file
        except (OSError, EOFError) as error:
            raise RunError(f"Could not read the temporary file {self._path}: {error}") from error

    def _read_dense(self, file: FileIO, start: int, stop: int) -> np.ndarray:
        out = np.empty((stop - start, self.shape[1]), self.dtype)
        for spilled in self._blocks:
            part = np.empty(out[:, spilled.rows].shape, spilled.dtype)
            offset = spilled.offsets[0] + start * part.shape[1] * part.itemsize
            out[:, spilled.rows] = read_into(file, offset, part)
        return out

    def _read_sparse(self, file: FileIO, start: int, stop: int) -> Csr:
        pointers = np.empty((len(self._blocks), stop - start + 1), np.int32)
        for spilled, row in zip(self._blocks, pointers, strict=True):
            read_into(file, spilled.offsets[2] + 4 * start, row)
        counts = np.diff(pointers)
        bounds = np.append(0, counts.cumsum())
        data = np.empty(bounds[-1], self.dtype)
        indices = np.empty(bounds[-1], np.int32)
        at = 0
        for spilled, (first, last) in zip(self._blocks, pointers[:, [0, -1]].tolist(), strict=True):
            stored = slice(at, at + last - first)
            at = stored.stop
            values = np.empty(last - first, spilled.dtype)
            data[stored] = read_into(file, spilled.offsets[0] + values.itemsize * first, values)
            read_into(file, spilled.offsets[1] + 4 * first, indices[stored])
        indptr = np.append(0, counts.sum(axis=0).cumsum()).astype(np.int32)
        # The values were read block by block, and a row needs its segment of each block in turn.
        by_row = np.arange(counts.size).reshape(counts.shape).T.ravel()
        merged = segments(Csr(data, indices, bounds, self.shape[1]), bounds, by_row)
        return Csr(merged.data, merged.indices.astype(np.int32, copy=False), indptr, self.shape[1])

    def row_offsets(self) -> np.ndarray | None:
        if self._indptr is None and self.nnz is not None:  # in a pickled copy
            with self._open() as file:
                self._indptr = read_into(file, self._indptr_offset, np.empty(self.shape[0] + 1, np.int64))
        return self._indptr

    def paths(self) -> tuple[str, ...]:
        return (self._path,)

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "_indptr": None}


def _remove_file(path: str, owner: int) -> None:
    if os.getpid() == owner:  # and not a forked child
        with suppress(OSError):
            Path(path).unlink()


def transpose(source: Source, *, memory: int, threads: int) -> Source:
    """Give the columns of `source` as rows, (n_columns, n_rows), copying them only if it must."""
    return source.transposed() or transposed_copy(source, memory=memory, threads=threads)


def transposed_copy(source: Source, *, memory: int, threads: int) -> Source:
    """Copy a source into its transpose (n_columns, n_rows).

    The copy is in memory if it takes up to a quarter of `memory`, and else in a temporary file.
    """
    offsets = bytes_before_rows(source)
    if offsets[-1] > memory // _COPIES:
        # Each block stores a pointer a column, so fewer threads are better than blocks smaller than that.
        least = max(2**22, 32 * source.shape[1], int(offsets[min(source.alignment, source.shape[0])]))
        threads = max(1, min(threads, memory // (_COPIES * least)))
        block_bytes = min(memory // (_COPIES * threads), max(_BLOCK_BYTES, least))
        return Spilled(source, cut_by_bytes(offsets, block_bytes, source.alignment), threads)
    block_bytes = min(_BLOCK_BYTES, max(2**20, int(offsets[-1]) // threads + 1))
    row_ranges = cut_by_bytes(offsets, block_bytes, source.alignment)
    if source.nnz is not None:
        return _sparse_in_memory(source, row_ranges, threads)
    whole = np.empty(source.shape, source.dtype)
    map_row_ranges(
        lambda start, stop: np.copyto(whole[start:stop], np.asarray(source.read_on_host(start, stop))),
        row_ranges,
        threads,
    )
    return DenseSource(whole.T)


def transposes_freely(matrix: Matrix) -> bool:
    """Whether a matrix's columns can be read without a transposed copy on the host."""
    return _fits_gpu(matrix, 0) or _source_by_columns(matrix) is not None


def transposed_matrix(matrix: Matrix, *, dense: bool, reserved: int) -> Matrix:
    """Give the transpose (n_columns, n_rows) on a runner of its own, which the caller closes.

    That runner leaves `reserved` bytes free.
    """
    source = _source_by_columns(matrix)
    backend = matrix.backend
    if _fits_gpu(matrix, reserved) and (source is None or source.gpu is None):
        reserved += _dense_bytes(matrix)
        matrix.runner.reserve(reserved)
        whole = matrix.run_pass(Pass("Transposing", dense_rows, last=True, rows_stay=True)).rows
        source = DenseSource(whole.T, backend.gpu)
    matrix.runner.close()
    if source is None:
        source = transpose(
            Transformed(matrix), memory=backend.profile.host_memory, threads=backend.profile.threads
        )
    runner = matrix.runner.sibling(source, dense=dense)
    runner.reserve(reserved)
    return Matrix.from_runner(runner, matrix.log).map_source_blocks(matrix.dtype, keep=True)


def _source_by_columns(matrix: Matrix) -> Source | None:
    return None if matrix.rearranges else matrix.runner.source.transposed()


def _dense_bytes(matrix: Matrix) -> int:
    return matrix.shape[0] * matrix.shape[1] * matrix.dtype.itemsize


def _fits_gpu(matrix: Matrix, reserved: int) -> bool:
    backend = matrix.backend
    return (
        backend.gpu is not None and _dense_bytes(matrix) + reserved <= backend.profile.memory * CACHE_FRACTION
    )


def dense_rows(backend: Backend, block: Block, sums: Sums) -> Array:
    """Give the block as a dense array (n_rows, n_columns), for a pass that collects the whole matrix."""
    return backend.dense(block, backend.host_dtype(values_of(block)))


class Transformed(Source):
    """A matrix's transformed blocks as a host source."""

    def __init__(self, matrix: Matrix) -> None:
        self.source = matrix.runner.source
        self.shape = matrix.shape
        self.dtype = matrix.dtype
        self.alignment = self.source.alignment
        self.in_memory = self.source.in_memory
        self.view = matrix.view
        self.backend = matrix.backend
        self._gpu_lock = threading.Lock()
        self.nnz = self.source.nnz if isinstance(self.read(0, 1), Csr) else None

    def read(self, start: int, stop: int) -> Block:
        backend = self.backend
        transform = self.view.apply
        if isinstance(backend, Cpu):
            return transform(backend, self.source.read_on_host(start, stop), slice(start, stop))
        # The ranges are larger than a GPU's blocks, and its budget is for one block at a time.
        parts: list[Block] = []
        for low, high in plan_row_ranges(RowSlice(self.source, start, stop), backend.profile, dense=True):
            block = self.source.read(start + low, start + high)
            with self._gpu_lock, backend.activate():
                block = transform(backend, backend.upload(block), slice(start + low, start + high))
                parts.append(to_host(block) if isinstance(block, Csr) else backend.to_host(block))
        return stack_rows(parts)

    def row_offsets(self) -> np.ndarray | None:
        return self.source.row_offsets() if self.nnz is not None else None
