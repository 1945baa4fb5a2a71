"""AnnData's layout, in HDF5 or Zarr, from before version 0.7 onwards."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import h5py
import pandas as pd

from gpupca.blocks.source import Source
from gpupca.blocks.wrap import as_source
from gpupca.errors import InputError
from gpupca.io.annotations import with_plain_values
from gpupca.io.binary.arrays import StoredArray
from gpupca.io.binary.elements import Element, is_array, log_base, members, read_frame
from gpupca.io.binary.faults import reading
from gpupca.io.binary.hdf5 import stored_array
from gpupca.io.binary.mudata import choose_modality, with_shared_columns
from gpupca.io.binary.stored import StoredCsr, dense_source, sparse_source
from gpupca.io.binary.tables import check_length
from gpupca.io.dataset import Dataset, ReadOptions
from gpupca.io.layers import choose_layer
from gpupca.messages import say


def is_anndata(root: Element) -> bool:
    return "obs" in root and "var" in root


def read_anndata(root: Element, name: str, options: ReadOptions) -> Dataset:
    if "mod" in root:
        modalities = sorted(root["mod"].keys())
        modality, layer = choose_modality(modalities, options.layer, name)
        dataset = read_anndata(root["mod"][modality], name, replace(options, layer=layer))
        return with_shared_columns(dataset, read_frame(root, "obs", name), modalities)
    stored = {mapping: members(root, mapping) for mapping in ("layers", "obsm")}
    has_raw = stored_name(root, "raw/X") in root
    slot = choose_slot(options.layer, name, holds_x(root), has_raw, stored["layers"], stored["obsm"])
    mapping, _, key = slot.partition("/")
    element = root[mapping][stored[mapping][key]] if mapping in stored else root[stored_name(root, slot)]
    obs, var = read_frame(root, "obs", name), None
    if mapping != "obsm":
        var = read_frame(root, stored_name(root, "raw/var" if slot == "raw/X" else "var"), name)
    elif getattr(element, "attrs", {}).get("encoding-type") == "dataframe":
        element = read_frame(root, f"obsm/{stored['obsm'][key]}", name)
    with reading(where := f"{name}: {slot}"):
        check_shape(_declared_shape(element, where), obs, var, name)
        matrix = matrix_source(element, where, sample_axis(options), options)
    return replace(annotated_dataset(matrix, obs, var, name, options), log_base=log_base(root))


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
    if is_array(element):
        return dense_source(_stored(element, where), axis, options)
    kind, (n_rows, n_columns) = _sparse_format(element, where), _declared_shape(element, where)
    shape = (n_rows, n_columns) if kind == "csr" else (n_columns, n_rows)
    return sparse_source(stored_csr(element, shape, where, options.memory), axis ^ (kind == "csc"), options)


def _sparse_format(group: Element, where: str) -> str:
    kind = group.attrs.get("encoding-type", group.attrs.get("h5sparse_format"))
    kind = (kind.decode() if isinstance(kind, bytes) else str(kind)).removesuffix("_matrix")
    if kind not in {"csr", "csc"}:
        raise InputError(f"{where} is not a dense, CSR or CSC matrix")
    return str(kind)


def _declared_shape(element: Element, where: str) -> tuple[int, ...]:
    if hasattr(element, "shape"):
        return tuple(element.shape)
    _sparse_format(element, where)
    return tuple(map(int, element.attrs.get("shape", element.attrs.get("h5sparse_shape"))))


def check_shape(shape: tuple[int, ...], obs: pd.DataFrame, var: pd.DataFrame | None, name: str) -> None:
    """Before anything is allocated or transposed on the strength of it."""
    if len(shape) != 2:
        return  # which the matrix's reader names
    if var is None:
        check_length(shape[1], name)
    if shape != (described := (len(obs), shape[1] if var is None else len(var))):
        raise InputError(
            f"{name}: the matrix has {shape[0]:,} samples and {shape[1]:,} genes, "
            f"but obs and var describe {described[0]:,} and {described[1]:,}"
        )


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
    check_shape(matrix.shape[:: -1 if axis else 1], obs, var, name)
    samples, genes = map(with_plain_values, (var, obs) if axis else (obs, var))
    return Dataset(matrix, samples, genes, name, named_genes=named or bool(axis))


def _stored(array: Element, where: str) -> StoredArray:
    if isinstance(array, h5py.Dataset):
        return stored_array(array, where)
    from gpupca.io.binary.zarr_store import ZarrArray

    return ZarrArray(array, where)
