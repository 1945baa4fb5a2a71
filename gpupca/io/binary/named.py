"""Any two-dimensional HDF5 dataset, named by the caller."""

from typing import Any

import h5py
import pandas as pd

from gpupca.io.dataset import Dataset, ReadOptions, choose_layer
from gpupca.io.orientation import has_genes_in_rows
from gpupca.io.storage.arrays import dense_source
from gpupca.io.storage.hdf5 import Hdf5Array, indexed, read_table, unique_texts
from gpupca.messages import say


def is_matrix(member: Any) -> bool:
    """Whether a member of an HDF5 file is a two-dimensional dataset of real numbers."""
    return isinstance(member, h5py.Dataset) and member.ndim == 2 and member.dtype.kind in "biuf"


def read_named(file: h5py.File, name: str, options: ReadOptions) -> Dataset:
    """The dataset (n_samples, n_genes) at the HDF5 path `options.layer`. Its names tell its orientation."""
    if not options.layer or not is_matrix(dataset := file.get(options.layer)):
        choices: list[str] = []
        file.visititems(lambda path, member: choices.append(path) if is_matrix(member) else None)
        problem = f"has no matrix '{options.layer}'" if options.layer else "is HDF5 of no known layout"
        raise choose_layer(f"{name} {problem}", choices)
    where = f"{name}: {options.layer}"
    rows, named_rows = _axis_table(dataset, 0, name)
    columns, named_columns = _axis_table(dataset, 1, name)
    genes_in_rows = has_genes_in_rows(rows, columns.index, "", where, options)
    matrix = dense_source(Hdf5Array(dataset, where), sample_axis=int(genes_in_rows), options=options)
    if genes_in_rows:
        return Dataset(matrix=matrix, samples=columns, genes=rows, name=name, named_genes=named_rows)
    return Dataset(matrix=matrix, samples=rows, genes=columns, name=name, named_genes=named_columns)


def _axis_table(dataset: h5py.Dataset, axis: int, name: str) -> tuple[pd.DataFrame, bool]:
    """An axis's dimension scales, or else the vectors of its length nearby; and whether they name it."""
    length = dataset.shape[axis]
    is_square = dataset.shape[0] == dataset.shape[1]
    scales = {scale.name.rpartition("/")[2]: scale for scale in dataset.dims[axis].values()}
    table = read_table(scales or ({} if is_square else dataset.parent), length, name)
    key = next(unique_texts(table), None)
    if key is not None:
        say(f"{name}: the {('rows', 'columns')[axis]} of {dataset.name} take their names from '{key}'.")
    return indexed(table, key), key is not None
