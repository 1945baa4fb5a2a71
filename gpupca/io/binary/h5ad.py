"""AnnData's layout, in HDF5 or Zarr, from before version 0.7 onwards."""

import warnings
from collections.abc import Iterable
from typing import Any, TypeAlias

import h5py
import numpy as np
import pandas as pd

from gpupca.blocks.source import Source
from gpupca.blocks.wrap import as_source
from gpupca.errors import InputError
from gpupca.io.binary.arrays import StoredArray
from gpupca.io.binary.faults import reading
from gpupca.io.binary.hdf5 import Hdf5Array
from gpupca.io.binary.stored import StoredCsr, dense_source, sparse_source
from gpupca.io.dataset import Dataset, ReadOptions
from gpupca.io.layers import choose_layer
from gpupca.messages import say

Element: TypeAlias = Any  # a group or an array, of h5py or of zarr


def is_anndata(root: Element) -> bool:
    return "obs" in root and "var" in root


def read_anndata(root: Element, name: str, options: ReadOptions) -> Dataset:
    has_raw = stored_name(root, "raw/X") in root
    slot = choose_slot(
        options.layer, name, holds_x(root), has_raw, _members(root, "layers"), _members(root, "obsm")
    )
    obs = _table(root, "obs", name)
    if slot.startswith("obsm/") and _is_array(root["obsm"]):  # a field of one record array, before 0.7
        element = root["obsm"][slot.removeprefix("obsm/")]
    else:
        element = root[stored_name(root, slot)]
    var = None
    if not slot.startswith("obsm/"):
        var = _table(root, stored_name(root, "raw/var" if slot == "raw/X" else "var"), name)
    elif getattr(element, "attrs", {}).get("encoding-type") == "dataframe":
        element = _table(root, slot, name)
    with reading(where := f"{name}: {slot}"):
        matrix = matrix_source(element, where, sample_axis(options), options)
    return annotated_dataset(matrix, obs, var, name, options)


def holds_x(root: Element) -> bool:
    """anndata 0.12.0 wrote a null element in place of a missing X."""
    return "X" in root and root["X"].attrs.get("encoding-type") != "null"


def choose_slot(
    layer: str | None, name: str, has_x: bool, has_raw: bool, layers: Iterable[str], obsm: Iterable[str]
) -> str:
    """The path within an AnnData of the matrix that `layer` names."""
    slots = ({"X": "X"} if has_x else {}) | {key: f"layers/{key}" for key in layers}
    if has_raw:
        slots["raw/X" if "raw" in slots else "raw"] = "raw/X"
    slots |= {f"obsm/{key}": f"obsm/{key}" for key in obsm}
    if layer is None and has_x:
        return "X"
    if layer == "raw" and "raw/X" in slots:
        say(f"{name}: using the layer named 'raw'. Set `layer` to 'raw/X' for the raw slot instead.")
    if layer is not None and (layer in slots or layer in slots.values()):
        return slots.get(layer, layer)
    raise choose_layer(f"{name} has no X" if layer is None else f"{name} has no layer '{layer}'", slots)


def stored_name(root: Element, slot: str) -> str:
    """Before version 0.7, `raw/X` was `raw.X`."""
    return slot.replace("/", ".") if slot.startswith("raw/") and "raw.X" in root else slot


def sample_axis(options: ReadOptions) -> int:
    """Samples are AnnData's observations, unless the caller says that those are genes."""
    return int(options.orientation == "genes-in-rows")


def matrix_source(element: Any, where: str, axis: int, options: ReadOptions) -> Source:
    """A dense or sparse element, or an array in memory, with its axis `axis` as rows."""
    if type(element).__module__.partition(".")[0] not in {"h5py", "zarr"}:
        array = element.T if axis else element
        array = array.to_numpy() if isinstance(array, pd.DataFrame) else array
        return as_source(array, memory=options.memory, threads=options.threads, where=where)
    if _is_array(element):
        return dense_source(_stored(element, where), axis, options)
    attributes = element.attrs
    kind = attributes.get("encoding-type", attributes.get("h5sparse_format"))
    kind = (kind.decode() if isinstance(kind, bytes) else str(kind)).removesuffix("_matrix")
    if kind not in {"csr", "csc"}:
        raise InputError(f"{where} is not a dense, CSR or CSC matrix")
    n_rows, n_columns = map(int, attributes.get("shape", attributes.get("h5sparse_shape")))
    shape = (n_rows, n_columns) if kind == "csr" else (n_columns, n_rows)
    return sparse_source(stored_csr(element, shape, where, options.memory), axis ^ (kind == "csc"), options)


def stored_csr(group: Element, shape: tuple[int, int], where: str, memory: int) -> StoredCsr:
    """A group of `data`, `indices` and `indptr`."""
    parts = [_stored(group[key], f"{where}/{key}") for key in ("data", "indices", "indptr")]
    return StoredCsr(parts, shape, where, memory)


def annotated_dataset(
    matrix: Source, obs: pd.DataFrame, var: pd.DataFrame | None, name: str, options: ReadOptions
) -> Dataset:
    """Without `var`, as for an embedding, the columns are known by position."""
    axis, named = sample_axis(options), var is not None
    if var is None:
        var = pd.DataFrame(index=pd.RangeIndex(matrix.shape[1 - axis]).astype(str))
    samples, genes = (var, obs) if axis else (obs, var)
    if matrix.shape != (len(samples), len(genes)):
        raise InputError(
            f"{name}: the matrix has {matrix.shape[0]:,} samples and {matrix.shape[1]:,} genes, "
            f"but obs and var describe {len(samples):,} and {len(genes):,}"
        )
    return Dataset(matrix, samples, genes, name, named_genes=named or bool(axis))


def _is_array(element: Element) -> bool:
    return hasattr(element, "dtype")


def _stored(array: Element, where: str) -> StoredArray:
    if isinstance(array, h5py.Dataset):
        return Hdf5Array(array, where)
    from gpupca.io.binary.zarr_store import ZarrArray

    return ZarrArray(array, where)


def _members(root: Element, key: str) -> list[str]:
    if key not in root:
        return []
    return list(root[key].dtype.names or ()) if _is_array(root[key]) else sorted(root[key].keys())


def _table(root: Element, key: str, name: str) -> pd.DataFrame:
    import anndata

    with reading(f"{name}: {key}"), warnings.catch_warnings():
        warnings.simplefilter("ignore", anndata.OldFormatWarning)
        table = anndata.io.read_elem(root[key])
        if isinstance(table, np.ndarray):  # before 0.7: records, with the categories of codes in `uns`
            table = pd.DataFrame(table).set_index(table.dtype.names[0])
            for column in table.columns:
                if (path := f"uns/{column}_categories") in root:
                    categories = np.atleast_1d(anndata.io.read_elem(root[path]))
                    if table[column].dtype.kind in "iu" and table[column].max() < len(categories):
                        table[column] = pd.Categorical.from_codes(table[column], categories)
        return table.set_axis(table.index.astype(str))
