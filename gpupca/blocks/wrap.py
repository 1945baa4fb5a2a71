"""Any array as a source."""

from numbers import Number
from types import NoneType
from typing import Any

import numpy as np
from array_api_compat import is_dask_array
from scipy import sparse

from gpupca.backend.block import is_on_gpu
from gpupca.blocks.memory import CsrSource, held_source
from gpupca.blocks.source import Source
from gpupca.blocks.transpose import transpose, transposed_copy
from gpupca.errors import InputError

_SIMPLE = (Number, str, range, memoryview, NoneType)
_ARRAY_PROTOCOLS = ("__array__", "__array_interface__")


def as_source(array: Any, *, memory: int, threads: int, where: str) -> Source:
    """NumPy, SciPy, CuPy and Dask matrices, and nested lists."""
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
        from gpupca.blocks.dask_array import DaskSource

        # Any row of such an array needs every chunk. The copy is on the host, so not for chunks on a GPU.
        if array.numblocks[0] == 1 < array.numblocks[1] and not is_on_gpu(array._meta):
            return transposed_copy(DaskSource(array.T, where), memory=memory, threads=threads)
        return DaskSource(array, where)
    if sparse.issparse(array) and array.format == "csc":
        return transpose(CsrSource(array, where), memory=memory, threads=threads)
    return held_source(array, where)


def _refuse_unknown(array: Any, where: str) -> None:
    """NumPy would walk through any object that can be indexed, which may never end."""
    if isinstance(array, list | tuple):
        for row in array:
            _refuse_unknown(row[0] if isinstance(row, list | tuple) and row else row, where)
    elif not isinstance(array, _SIMPLE) and not any(hasattr(type(array), name) for name in _ARRAY_PROTOCOLS):
        raise InputError(
            f"{where} has the type {type(array).__name__}, which gpupca cannot read. Give a path, an array, "
            "a sparse matrix, a data frame or an AnnData"
        )
