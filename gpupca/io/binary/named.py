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
    return isinstance(member, h5py.Dataset) and member.ndim == 2 and member.dtype.kind in "biuf"


def read_named(file: h5py.File, name: str, options: ReadOptions) -> Dataset:
    if not options.layer or not is_matrix(dataset := file.get(options.layer)):
        choices: list[str] = []
        file.visititems(lambda path, member: choices.append(path) if is_matrix(member) else None)
        problem = f"has no matrix '{options.layer}'" if options.layer else "is HDF5 of no known layout"
        raise choose_layer(f"{name} {problem}", choices)
    where = f"{name}: {options.layer}"
    axes = [_axis_table(dataset, axis, name) for axis in (0, 1)]
    sample_axis = int(has_genes_in_rows(axes[0][0], axes[1][0].index, "", where, options))
    (samples, _), (genes, named) = axes[sample_axis], axes[1 - sample_axis]
    matrix = dense_source(Hdf5Array(dataset, where), sample_axis, options)
    return Dataset(matrix, samples, genes, name, named_genes=named)


def _axis_table(dataset: h5py.Dataset, axis: int, name: str) -> tuple[pd.DataFrame, bool]:
    """An axis's dimension scales, or else the vectors of its length nearby; and whether they name it."""
    length, is_square = dataset.shape[axis], dataset.shape[0] == dataset.shape[1]
    scales = {scale.name.rpartition("/")[2]: scale for scale in dataset.dims[axis].values()}
    table = read_table(scales or ({} if is_square else dataset.parent), length, name)
    key = next(unique_texts(table), None)
    if key is not None:
        say(f"{name}: the {('rows', 'columns')[axis]} of {dataset.name} take their names from '{key}'.")
    return indexed(table, key), key is not None
