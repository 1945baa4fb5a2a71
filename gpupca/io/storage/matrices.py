"""Dense and sparse matrices as AnnData and Cell Ranger store them, in HDF5 or Zarr."""

from typing import Any

import h5py
import pandas as pd

from gpupca.blocks.sources import Source
from gpupca.blocks.wrap import as_source
from gpupca.errors import InputError
from gpupca.io.dataset import ReadOptions
from gpupca.io.storage.arrays import StoredArray, StoredCsr, dense_source, sparse_source
from gpupca.io.storage.elements import Element, is_array
from gpupca.io.storage.hdf5 import stored_array


def matrix_source(element: Any, where: str, axis: int, options: ReadOptions) -> Source:
    """A source over a dense or sparse element, or an array in memory, with its axis `axis` as rows."""
    if type(element).__module__.partition(".")[0] not in {"h5py", "zarr"}:
        array = element.T if axis else element
        array = array.to_numpy() if isinstance(array, pd.DataFrame) else array
        return as_source(array, memory=options.memory, threads=options.threads, where=where)
    if is_array(element):
        return dense_source(_stored(element, where), axis, options)
    kind = _sparse_format(element, where)
    n_rows, n_columns = declared_shape(element, where)
    if kind == "csr":
        return sparse_source(stored_csr(element, (n_rows, n_columns), where, options.memory), axis, options)
    # A CSC matrix is stored as its transpose would be in CSR.
    return sparse_source(stored_csr(element, (n_columns, n_rows), where, options.memory), 1 - axis, options)


def _sparse_format(group: Element, where: str) -> str:
    kind = group.attrs.get("encoding-type", group.attrs.get("h5sparse_format"))
    kind = (kind.decode() if isinstance(kind, bytes) else str(kind)).removesuffix("_matrix")
    if kind not in {"csr", "csc"}:
        raise InputError(f"{where} is not a dense, CSR or CSC matrix")
    return str(kind)


def declared_shape(element: Element, where: str) -> tuple[int, ...]:
    """The shape that a dense or sparse element says it has, without reading its values."""
    if hasattr(element, "shape"):
        return tuple(element.shape)
    _sparse_format(element, where)
    return tuple(map(int, element.attrs.get("shape", element.attrs.get("h5sparse_shape"))))


def stored_csr(group: Element, shape: tuple[int, int], where: str, memory: int) -> StoredCsr:
    """The CSR matrix (n_rows, n_columns) in a group of `data`, `indices` and `indptr`."""
    parts = [_stored(group[key], f"{where}/{key}") for key in ("data", "indices", "indptr")]
    return StoredCsr(parts=parts, shape=shape, where=where, memory=memory)


def _stored(array: Element, where: str) -> StoredArray:
    if isinstance(array, h5py.Dataset):
        return stored_array(array, where)
    from gpupca.io.storage.zarr import ZarrArray

    return ZarrArray(array, where)
