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

_COPIES = 4  # of a slab that can be alive at once, while it is read, checked and turned
_SLAB_BYTES = 2**27


def each_slab[Result](
    work: Callable[[int, int], Result], row_ranges: list[RowRange], threads: int
) -> list[Result]:
    with progress("Transposing the matrix", len(row_ranges)) as advance:
        results = []
        for result in ordered_map(lambda row_range: work(*row_range), row_ranges, threads):
            results.append(result)
            advance(1)
        return results


def bytes_before_rows(source: Source) -> np.ndarray:
    return read_offsets(source) * (source.dtype.itemsize + (0 if source.nnz is None else 4))


def cut_slabs(ends: np.ndarray, size: int, alignment: int) -> list[RowRange]:
    """Ranges of rows of about `size` bytes at most, which start on tiles if a tile is no larger."""
    total = int(ends[-1] - ends[0])
    tile = alignment * total / max(1, len(ends) - 1)
    step, alignment = (size // tile * tile, alignment) if 0 < tile <= size else (max(1, size), 1)
    return cut_evenly(ends, min(len(ends), math.ceil(total / step)), alignment) or [(0, 0)]


def segments(block: Csr, bounds: np.ndarray, chosen: np.ndarray) -> sparse.csr_array:
    """The stored values `bounds[i]:bounds[i + 1]` for each chosen `i`, as rows. SciPy copies them fastest."""
    return Csr(block.data, block.indices, bounds.astype(np.int32), block.n_columns).to_scipy()[chosen]


def _sparse_in_memory(source: Source, slabs: list[RowRange], threads: int) -> Source:
    blocks = cast(list[Csr], each_slab(source.read_on_host, slabs, threads))
    whole = sparse.vstack([block.to_scipy() for block in blocks], format="csr")
    del blocks
    return CsrSource(whole.T.tocsr())


@dataclass(frozen=True)
class _Piece:
    """Where one turned slab lies in the temporary file."""

    rows: slice  # of the original
    dtype: np.dtype
    offsets: list[int]  # of the values and then, if sparse, of the indices and indptr


class Spilled(Source):
    """Turned slabs in a temporary file. A range of rows is one contiguous stretch of each slab."""

    def __init__(self, source: Source, slabs: list[RowRange], threads: int) -> None:
        self.shape = source.shape[::-1]
        self._indptr = None if source.nnz is None else np.zeros(self.shape[0] + 1, np.int64)
        try:
            descriptor, self._path = tempfile.mkstemp(prefix="gpupca-", suffix=".transposed")
            remove = weakref.finalize(self, _remove, self._path, os.getpid())
            try:
                with os.fdopen(descriptor, "wb") as file:
                    lock = threading.Lock()
                    self._pieces = each_slab(
                        lambda *row_range: self._spill(source, row_range, file, lock), slabs, threads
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
        self.dtype = np.result_type(*{piece.dtype for piece in self._pieces})
        self.nnz = None if self._indptr is None else int(self._indptr[-1])

    def _spill(self, source: Source, row_range: RowRange, file: Any, lock: threading.Lock) -> _Piece:
        block = source.read_on_host(*row_range)
        if isinstance(block, Csr):
            turned = Csr.from_scipy(block.to_scipy(transposed=True).tocsr())
            np.add(turned.indices, row_range[0], out=turned.indices)
            arrays = [turned.data, turned.indices, turned.indptr]
        else:
            arrays = [np.ascontiguousarray(block.T)]
        with lock:
            offsets = np.cumsum([file.tell()] + [array.nbytes for array in arrays[:-1]]).tolist()
            file.writelines(array.reshape(-1).view(np.uint8) for array in arrays)
            if self._indptr is not None:
                self._indptr += turned.indptr
        return _Piece(slice(*row_range), block.dtype, offsets)

    def read(self, start: int, stop: int) -> Block:
        with self._open() as file:
            return (self._read_dense if self.nnz is None else self._read_sparse)(file, start, stop)

    @contextmanager
    def _open(self) -> Iterator[FileIO]:
        try:
            with FileIO(self._path) as file:
                yield file
        except (OSError, EOFError) as error:
            raise RunError(f"Could not read the temporary file {self._path}: {error}") from error

    def _read_dense(self, file: FileIO, start: int, stop: int) -> np.ndarray:
        out = np.empty((stop - start, self.shape[1]), self.dtype)
        for piece in self._pieces:
            part = np.empty(out[:, piece.rows].shape, piece.dtype)
            out[:, piece.rows] = read_into(
                file, piece.offsets[0] + start * part.shape[1] * part.itemsize, part
            )
        return out

    def _read_sparse(self, file: FileIO, start: int, stop: int) -> Csr:
        pointers = np.empty((len(self._pieces), stop - start + 1), np.int32)
        for piece, row in zip(self._pieces, pointers, strict=True):
            read_into(file, piece.offsets[2] + 4 * start, row)
        counts = np.diff(pointers)
        bounds = np.append(0, counts.cumsum())
        data, indices = np.empty(bounds[-1], self.dtype), np.empty(bounds[-1], np.int32)
        at = 0
        for piece, (first, last) in zip(self._pieces, pointers[:, [0, -1]].tolist(), strict=True):
            stored = slice(at, at := at + last - first)
            values = np.empty(last - first, piece.dtype)
            data[stored] = read_into(file, piece.offsets[0] + values.itemsize * first, values)
            read_into(file, piece.offsets[1] + 4 * first, indices[stored])
        indptr = np.append(0, counts.sum(axis=0).cumsum()).astype(np.int32)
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


def _remove(path: str, owner: int) -> None:
    if os.getpid() == owner:  # and not a forked child
        with suppress(OSError):
            Path(path).unlink()


def transpose(source: Source, *, memory: int, threads: int) -> Source:
    """The columns of `source` as rows."""
    return source.transposed() or transposed_copy(source, memory=memory, threads=threads)


def transposed_copy(source: Source, *, memory: int, threads: int) -> Source:
    """A transposed copy: in memory if it takes up to a quarter of `memory`, else in a temporary file."""
    ends = bytes_before_rows(source)
    if ends[-1] > memory // _COPIES:
        # Each slab stores a pointer a column, so fewer threads are better than slabs smaller than that.
        least = max(2**22, 32 * source.shape[1], int(ends[min(source.alignment, source.shape[0])]))
        threads = max(1, min(threads, memory // (_COPIES * least)))
        slabs = cut_slabs(ends, min(memory // (_COPIES * threads), max(_SLAB_BYTES, least)), source.alignment)
        return Spilled(source, slabs, threads)
    slabs = cut_slabs(ends, min(_SLAB_BYTES, max(2**20, int(ends[-1]) // threads + 1)), source.alignment)
    if source.nnz is not None:
        return _sparse_in_memory(source, slabs, threads)
    whole = np.empty(source.shape, source.dtype)
    each_slab(
        lambda start, stop: np.copyto(whole[start:stop], np.asarray(source.read_on_host(start, stop))),
        slabs,
        threads,
    )
    return DenseSource(whole.T)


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
    return Matrix.from_runner(runner, matrix.log).map_source_blocks(matrix.dtype, keep=True)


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
        for low, high in plan_row_ranges(RowSlice(self.source, start, stop), backend.profile, dense=True):
            block = self.source.read(start + low, start + high)
            with self._turn, backend.activate():
                block = transform(backend, backend.upload(block), slice(start + low, start + high))
                parts.append(to_host(block) if isinstance(block, Csr) else backend.to_host(block))
        return stack_rows(parts)

    def row_offsets(self) -> np.ndarray | None:
        return self.source.row_offsets() if self.nnz is not None else None
