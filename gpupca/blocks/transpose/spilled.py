"""Transposing through a temporary file."""

import os
import tempfile
import threading
import weakref
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from io import FileIO
from pathlib import Path
from typing import Any

import numpy as np

from gpupca.backend.block import Block, Csr
from gpupca.backend.limits import format_size
from gpupca.blocks.file_bytes import read_into
from gpupca.blocks.source import Source
from gpupca.blocks.spans import Span
from gpupca.blocks.transpose.slabs import bytes_before_rows, each_slab, segments
from gpupca.errors import RunError


@dataclass(frozen=True)
class _Piece:
    """Where one turned slab lies in the temporary file."""

    rows: slice  # of the original
    dtype: np.dtype
    offsets: list[int]  # of the values and then, if sparse, of the indices and indptr


class Spilled(Source):
    """Turned slabs in a temporary file. A range of rows is one contiguous stretch of each slab."""

    def __init__(self, source: Source, slabs: list[Span], threads: int) -> None:
        self.shape = source.shape[::-1]
        self._indptr = None if source.nnz is None else np.zeros(self.shape[0] + 1, np.int64)
        try:
            descriptor, self._path = tempfile.mkstemp(prefix="gpupca-", suffix=".transposed")
            remove = weakref.finalize(self, _remove, self._path, os.getpid())
            try:
                with os.fdopen(descriptor, "wb") as file:
                    lock = threading.Lock()
                    self._pieces = each_slab(
                        lambda *span: self._spill(source, span, file, lock), slabs, threads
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

    def _spill(self, source: Source, span: Span, file: Any, lock: threading.Lock) -> _Piece:
        block = source.read_on_host(*span)
        if isinstance(block, Csr):
            turned = Csr.from_scipy(block.to_scipy(transposed=True).tocsr())
            np.add(turned.indices, span[0], out=turned.indices)
            arrays = [turned.data, turned.indices, turned.indptr]
        else:
            arrays = [np.ascontiguousarray(block.T)]
        with lock:
            offsets = np.cumsum([file.tell()] + [array.nbytes for array in arrays[:-1]]).tolist()
            file.writelines(array.reshape(-1).view(np.uint8) for array in arrays)
            if self._indptr is not None:
                self._indptr += turned.indptr
        return _Piece(slice(*span), block.dtype, offsets)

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
