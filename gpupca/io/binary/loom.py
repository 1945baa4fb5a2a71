"""Loom: dense genes x cells, with a group of attributes for each axis."""

import html

import h5py
import pandas as pd

from gpupca.errors import InputError
from gpupca.io.dataset import Dataset, ReadOptions, choose_layer
from gpupca.io.storage.arrays import dense_source
from gpupca.io.storage.hdf5 import Hdf5Array, first_of, indexed, read_table, unique_texts
from gpupca.messages import say

# The format fixes no names. These are loompy's convention, then what anndata and R packages write.
_GENE_NAMES = ("Gene", "var_names", "Accession", "gene_names", "gene_name", "rownames")
_CELL_NAMES = ("CellID", "obs_names", "cell_names", "cell_id", "colnames")


def is_loom(file: h5py.File) -> bool:
    """Whether the file has loom's matrix and its two groups of attributes."""
    return isinstance(file.get("matrix"), h5py.Dataset) and "row_attrs" in file and "col_attrs" in file


def read_loom(file: h5py.File, name: str, options: ReadOptions) -> Dataset:
    """The dataset (n_cells, n_genes) in a loom file's main matrix, or in the layer that is asked for."""
    paths = {"matrix": "matrix"} | {key: f"layers/{key}" for key in file.get("layers", ())}
    layer = (options.layer or "matrix").lstrip("/")
    path = paths.get(layer, layer)
    if path not in paths.values():
        raise choose_layer(f"{name} has no layer '{layer}'", paths)
    cells, _ = _attributes(file, "col_attrs", _CELL_NAMES, file[path].shape[-1], name)
    genes, named = _attributes(file, "row_attrs", _GENE_NAMES, file[path].shape[0], name)
    matrix = dense_source(Hdf5Array(file[path], f"{name}: {path}"), sample_axis=1, options=options)
    return Dataset(matrix=matrix, samples=cells, genes=genes, name=name, named_genes=named)


def _attributes(
    file: h5py.File, group: str, keys: tuple[str, ...], length: int, name: str
) -> tuple[pd.DataFrame, bool]:
    """An axis's table, and whether it has names."""
    lengths = {len(member) for member in file[group].values() if getattr(member, "ndim", 0)}
    if lengths and length not in lengths:
        raise InputError(
            f"{name}: {group} describes {max(lengths):,}, and the matrix has {length:,} on that axis"
        )
    table = read_table(file[group], length, name)
    texts = [column for column in table if pd.api.types.is_string_dtype(table[column])]
    for column in texts:  # loom writes what is not ASCII as XML character references
        table[column] = [html.unescape(text) if "&#" in text else text for text in table[column]]
    key = first_of(keys, table)
    if key is None:
        key = next(unique_texts(table), None)
        say(f"{name}: {group} has no {keys[0]}, so names are taken from {key or 'positions'}.")
    return indexed(table, key), key is not None
