"""The two forms that a block of rows takes, on the host or on a device: a dense array, or `Csr`."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import sparse

# An array of the backend's namespace. CuPy ships no types, and its arrays follow NumPy's interface.
type Array = np.ndarray


@dataclass(frozen=True, eq=False)
class Csr:
    """A sparse block (n_rows, n_columns), held as the three arrays of SciPy's CSR format.

    `indptr` starts at 0. The int32 `indices` are in range, never repeat within a row, and rise on the host.
    On a GPU the arrays are contiguous.
    """

    data: Array
    indices: Array
    indptr: Array
    n_columns: int

    @property
    def shape(self) -> tuple[int, int]:
        """The block's size as (n_rows, n_columns)."""
        return self.indptr.shape[0] - 1, self.n_columns

    @property
    def dtype(self) -> Any:
        """The type of the stored values."""
        return self.data.dtype

    @property
    def parts(self) -> tuple[Array, Array, Array]:
        """The arrays `data` (n_stored,), `indices` (n_stored,) and `indptr` (n_rows + 1,)."""
        return self.data, self.indices, self.indptr

    def rows(self, start: int, stop: int) -> "Csr":
        """Give the rows `start:stop` of a host block, sharing its values and indices."""
        first = self.indptr[start]
        last = self.indptr[stop]
        return Csr(
            self.data[first:last],
            self.indices[first:last],
            self.indptr[start : stop + 1] - first,
            self.n_columns,
        )

    def transposed(self) -> "Csr":
        """Copy a host block into one of shape (n_columns, n_rows)."""
        by_columns = self.to_scipy().tocsc()
        return Csr(by_columns.data, by_columns.indices, by_columns.indptr, self.shape[0])

    def moved(self, move: Callable[[Array], Array]) -> "Csr":
        """Apply `move` to each of the three arrays, as when they go to another device."""
        return Csr(move(self.data), move(self.indices), move(self.indptr), self.n_columns)

    def with_data(self, data: Array) -> "Csr":
        """Give a block with the same pattern and the stored values `data` (n_stored,)."""
        return replace(self, data=data)

    @classmethod
    def from_scipy(cls, matrix: sparse.csr_array) -> "Csr":
        """Wrap a SciPy CSR matrix without checking it. Only positions that are not int32 are copied."""
        indices, indptr = (part.astype(np.int32, copy=False) for part in (matrix.indices, matrix.indptr))
        return cls(data=matrix.data, indices=indices, indptr=indptr, n_columns=matrix.shape[1])

    def to_scipy(self, *, transposed: bool = False) -> sparse.csr_array | sparse.csc_array:
        """Give a SciPy view of a host block: CSR, or with `transposed` CSC (n_columns, n_rows)."""
        # SciPy's constructor, which `.T` also calls, copies arrays that are slices of larger ones.
        kind = sparse.csc_array if transposed else sparse.csr_array
        matrix = kind(self.shape[::-1] if transposed else self.shape, dtype=self.dtype)
        matrix.data = self.data
        matrix.indices = self.indices
        matrix.indptr = self.indptr
        return matrix


type Block = Csr | Array
type CupyArray = Any  # where CuPy's own attributes are used
