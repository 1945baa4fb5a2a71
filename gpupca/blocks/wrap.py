"""Any matrix in memory, a Dask array too, as a `Source`."""

import sys
from collections import Counter
from copy import copy
from functools import lru_cache
from itertools import chain
from numbers import Number
from threading import Lock
from types import NoneType
from typing import Any

import numpy as np
from array_api_compat import is_dask_array
from scipy import sparse

from gpupca.backend.arrays import Block
from gpupca.backend.block import conformed, is_on_gpu, side_by_side, stack_rows
from gpupca.blocks.sources import CsrSource, Source, held_source
from gpupca.blocks.transpose import transpose, transposed_copy
from gpupca.errors import InputError

_SIMPLE_TYPES = (Number, str, range, memoryview, NoneType)
_ARRAY_PROTOCOLS = ("__array__", "__array_interface__")

_KEPT_BANDS = 2  # neighbouring blocks are read at about the same time
_LEAST_SHARERS = 8  # a chunk of the matrix itself can feed a few tasks


def as_source(array: Any, *, memory: int, threads: int, where: str) -> Source:
    """Make a source of a NumPy, SciPy, CuPy or Dask matrix (n_samples, n_genes), or of nested lists.

    `memory` and `threads` are for a matrix that must be transposed, and `where` names it in errors.
    """
    if isinstance(array, np.ma.MaskedArray):
        array = np.ma.filled(array.astype(np.float64), np.nan) if array.mask.any() else array.data
    if not (is_on_gpu(array) or sparse.issparse(array) or is_dask_array(array)):
        _refuse_unknown(array, where)
        try:
            array = np.asarray(array)
        except (ValueError, TypeError) as error:
            raise InputError(f"{where} is not a matrix of numbers: {error}") from error
    if array.ndim != 2:
        raise InputError(f"{where} should have 2 dimensions, samples x genes, and has {array.ndim}")
    if array.dtype.kind not in "biuf":
        raise InputError(f"{where} should hold real numbers, and holds {array.dtype}")
    if array.dtype.kind == "f" and array.dtype.itemsize > 8:  # longdouble
        array = array.astype(np.float64)
    if is_dask_array(array):
        # Any row of such an array needs every chunk. The copy is on the host, so not for chunks on a GPU.
        if array.numblocks[0] == 1 < array.numblocks[1] and not is_on_gpu(array._meta):
            return transposed_copy(DaskSource(array.T, where), memory=memory, threads=threads)
        return DaskSource(array, where)
    if sparse.issparse(array) and array.format == "csc":
        return transpose(CsrSource(array, where), memory=memory, threads=threads)
    return held_source(array, where)


def _refuse_unknown(array: Any, where: str) -> None:
    """Raise `InputError` for an object that is not an array, a number or nested lists of those.

    NumPy would walk through any object that can be indexed, which may never end.
    """
    if isinstance(array, list | tuple):
        for row in array:
            _refuse_unknown(row[0] if isinstance(row, list | tuple) and row else row, where)
    elif not isinstance(array, _SIMPLE_TYPES) and not any(
        hasattr(type(array), name) for name in _ARRAY_PROTOCOLS
    ):
        raise InputError(
            f"{where} has the type {type(array).__name__}, which gpupca cannot read. Give a path, an array, "
            "a sparse matrix, a data frame or an AnnData"
        )


class DaskSource(Source):
    """A Dask array's graph, computed one band at a time. A band is the chunks that hold the same rows."""

    def __init__(self, array: Any, where: str) -> None:
        if np.isnan(array.shape).any():  # as after a boolean mask
            array = array.copy().compute_chunk_sizes()
        self.shape = array.shape
        self.dtype = array.dtype.newbyteorder("=")
        self.where = where
        heights = np.array(array.chunks[0])
        self._keys = [keys for keys, height in zip(array.__dask_keys__(), heights, strict=True) if height]
        self._starts = np.append(0, np.cumsum(heights[heights > 0]))
        is_regular = (heights[:-1] == heights[0]).all()
        self.alignment = max(1, int(heights[0])) if is_regular else 1
        self._graph = dict(array.__dask_graph__())
        self._futures = _futures_of(array)
        self._graph.update(dict.fromkeys(self._futures))
        self._compute_shared()
        self._forget_bands()
        if all(self.shape):
            self._inspect_chunks()

    def read(self, start: int, stop: int) -> Block:
        blocks = []
        for number in self._bands_of(start, stop):
            first, last = self._starts[number : number + 2].tolist()
            blocks.append(self._band(number).read(max(start, first) - first, min(stop, last) - first))
        return stack_rows([conformed(block, self.dtype, as_sparse=self.nnz is not None) for block in blocks])

    def detached(self, start: int, stop: int, client: Any) -> tuple["DaskSource", list[Any]]:
        """Give a copy that can compute those rows, and the futures of `client` that it lacks.

        The copy can be read once `attached` has their values.
        """
        from distributed.protocol.pickle import dumps

        part = copy(self)
        graph = self._tasks([key for number in self._bands_of(start, stop) for key in self._keys[number]])
        futures = {key: future for key, future in self._futures.items() if key in graph}
        own = {key: future for key, future in futures.items() if future.client is client}
        part._graph = graph | {key: future.result() for key, future in futures.items() if key not in own}
        part._futures = dict.fromkeys(own)
        try:
            dumps(part._graph, buffer_callback=lambda buffer: None)
        except Exception as error:
            raise InputError(
                f"{self.where} cannot be sent to workers: {error.__cause__ or error}. If it wraps an open "
                "file, give that file's path instead"
            ) from error
        return part, list(own.values())

    def attached(self, values: list[Any]) -> "DaskSource":
        """Give a detached copy that can be read, now that the `values` of its futures are here."""
        part = copy(self)
        part._graph = self._graph | dict(zip(self._futures, values, strict=True))
        part._futures = {}
        return part

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_band_cache": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._forget_bands()

    def _forget_bands(self) -> None:
        # Each band has a lock, so that only one thread computes it, and a list to hold it once it is made.
        self._band_cache = lru_cache(_KEPT_BANDS)(lambda number: (Lock(), list[Source]()))

    def _bands_of(self, start: int, stop: int) -> range:
        return range(np.searchsorted(self._starts, start, "right") - 1, np.searchsorted(self._starts, stop))

    def _tasks(self, keys: list[Any]) -> dict[Any, Any]:
        from dask.optimization import cull

        return cull(self._graph, keys)[0]

    def _band(self, number: int) -> Source:
        """Compute a band, or give it from the cache."""
        import dask

        lock, computed = self._band_cache(number)
        with lock:
            if not computed:
                graph = self._tasks(self._keys[number])
                graph |= {key: self._futures[key].result() for key in graph.keys() & self._futures.keys()}
                computed.append(self._join_chunks(dask.get(graph, self._keys[number]), number))
        return computed[0]

    def _join_chunks(self, chunks: list[Any], number: int) -> Source:
        chunks = [_plain_matrix(chunk) for chunk in chunks]
        band = held_source(chunks[0] if len(chunks) == 1 else side_by_side(chunks), self.where)
        declared = int(self._starts[number + 1] - self._starts[number]), self.shape[1]
        if band.shape != declared:
            raise InputError(f"{self.where} declares chunks of shape {declared}, and computes {band.shape}")
        return band

    def _inspect_chunks(self) -> None:
        """Find the type, device and density from the first, middle and last bands.

        Dask knows nothing of their density, and only what it was told of their type.
        """
        last = len(self._keys) - 1
        densities = []
        for band in map(self._band, sorted({last, last // 2, 0}, reverse=True)):
            self.dtype = np.result_type(self.dtype, band.dtype)
            self.gpu = band.gpu
            if band.nnz is not None:
                densities.append(band.nnz / band.shape[0])
        if densities:
            self.nnz = int(max(1, *densities) * self.shape[0])

    def _compute_shared(self) -> None:
        """Compute once what every band needs, such as gene means, or each would pay a pass for it."""
        import dask
        from dask.delayed import Delayed
        from dask.optimization import cull

        needs = cull(self._graph, self._keys)[1]
        users = Counter(chain.from_iterable(needs.values()))
        least = max(len(self._keys), _LEAST_SHARERS)
        shared = [key for key, count in users.items() if count >= least and needs[key]]
        graph = self._graph | self._futures
        self._graph.update(zip(shared, dask.compute(*(Delayed(key, graph) for key in shared)), strict=True))


def _futures_of(array: Any) -> dict[Any, Any]:
    """Give the futures of the chunks that a cluster holds, by key, if the array was persisted on one."""
    distributed = sys.modules.get("distributed")
    return {future.key: future for future in distributed.futures_of(array)} if distributed else {}


def _plain_matrix(chunk: Any) -> Any:
    """Give a chunk as a matrix of NumPy, SciPy or CuPy."""
    if is_on_gpu(chunk):
        return chunk
    if isinstance(chunk, np.ma.MaskedArray):
        return np.ma.filled(chunk.astype(np.float64), np.nan)
    return chunk.tocsr() if hasattr(chunk, "tocsr") else np.asarray(chunk)
