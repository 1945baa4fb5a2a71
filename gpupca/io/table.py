"""A table of numbers with named rows and columns, from a text file, a worksheet or a data frame."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from gpupca.blocks.sources import DenseSource
from gpupca.errors import InputError
from gpupca.io.annotations import table_of
from gpupca.io.dataset import Dataset


class MixedColumn(NamedTuple):
    """Numbers among words: an annotation such as chromosomes, or a sample with a faulty cell."""

    title: str
    cells: np.ndarray
    error: InputError  # to raise if it is a sample


@dataclass(frozen=True)
class Table:
    name: str
    values: np.ndarray
    rows: pd.DataFrame  # their names, and the columns that are outside the matrix
    columns: pd.DataFrame
    corner: str = ""  # the title over the rows' names
    mixed: tuple[MixedColumn, ...] = ()

    def transposed(self) -> "Table":
        return Table(self.name, self.values.T, self.columns, self.rows)

    def without_rows(self, unwanted: np.ndarray) -> "Table":
        if unwanted.all():
            raise InputError(f"{self.name} holds only summary rows")
        index = _as_slice(np.flatnonzero(~unwanted))
        mixed = tuple(column._replace(cells=column.cells[index]) for column in self.mixed)
        return replace(self, values=self.values[index], rows=self.rows.iloc[index], mixed=mixed)

    def with_columns(self, positions: np.ndarray) -> "Table":
        index = _as_slice(positions)
        return replace(self, values=self.values[:, index], columns=self.columns.iloc[index])

    def with_annotations(self, aside: np.ndarray) -> "Table":
        """The columns in the mask `aside` leave the matrix, and describe the rows."""
        if not aside.any():
            return self
        moved = zip(self.columns.index[aside], self.values[:, aside].T, strict=True)
        rows = table_of(self.rows.index, [*self.rows.items(), *moved])
        return replace(self.with_columns(np.flatnonzero(~aside)), rows=rows)

    def with_row_annotations(self, rows: np.ndarray) -> "Table":
        """The rows in the mask also describe the columns."""
        added = zip(self.rows.index[rows], self.values[rows], strict=True)
        return replace(self, columns=table_of(self.columns.index, [*self.columns.items(), *added]))

    def one_sample(self, column: int, sample: str) -> "Table":
        return replace(self, values=self.values[:, [column]], columns=table_of([sample]))

    def with_genes_in_rows(self) -> Dataset:
        return Dataset(DenseSource(self.values.T), self.columns, self.rows, self.name)


def _as_slice(positions: np.ndarray) -> slice | np.ndarray:
    """What is left out mostly stands at the ends, and then a slice saves a copy."""
    return slice(positions[0], positions[-1] + 1) if (np.diff(positions) == 1).all() else positions
