"""GCTX, the Connectivity Map's format. HDF5 sees its matrix as samples x genes."""

import h5py
import numpy as np
import pandas as pd

from gpupca.io.dataset import Dataset, ReadOptions
from gpupca.io.storage.arrays import dense_source
from gpupca.io.storage.hdf5 import Hdf5Array, named_table

MATRIX = "0/DATA/0/matrix"
_MISSING = [-666, "-666", "-666.0"]


def is_gctx(file: h5py.File) -> bool:
    """Whether the file has GCTX's matrix and its group of annotations."""
    return MATRIX in file and "0/META" in file


def read_gctx(file: h5py.File, name: str, options: ReadOptions) -> Dataset:
    """The dataset (n_samples, n_genes) in a GCTX file."""
    dataset = file[MATRIX]
    samples = _annotations(file["0/META/COL"], dataset.shape[0], name)
    genes = _annotations(file["0/META/ROW"], dataset.shape[-1], name)
    matrix = dense_source(_Matrix(dataset, f"{name}: {MATRIX}"), sample_axis=0, options=options)
    return Dataset(matrix=matrix, samples=samples, genes=genes, name=name)


class _Matrix(Hdf5Array):
    """GCTX's matrix. If it holds floats, the format's mark for a missing value is read as NaN."""

    def read(self, *box: slice) -> np.ndarray:
        values = super().read(*box)
        if values.dtype.kind == "f":
            values[values == _MISSING[0]] = np.nan
        return values


def _annotations(group: h5py.Group, length: int, name: str) -> pd.DataFrame:
    table = named_table(group, ("id",), length, name)
    return table.mask(table.isin(_MISSING))
