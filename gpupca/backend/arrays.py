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
    """Sparse rows. `indptr` starts at 0; int32 `indices` are in range, never repeat, and rise on the host.

    On a GPU the arrays are contiguous.
    """

    data: Array
    indices: Array
    indptr: Array
    n_columns: int

    @property
    def shape(self) -> tuple[int, int]:
        return self.indptr.shape[0] - 1, self.n_columns

    @property
    def dtype(self) -> Any:
        return self.data.dtype

    @property
    def parts(self) -> tuple[Array, Array, Array]:
        return self.data, self.indices, self.indptr

    def rows(self, start: int, stop: int) -> "Csr":
        """A view of some rows of a host block."""
        first, last = self.indptr[start], self.indptr[stop]
        return Csr(
            self.data[first:last],
            self.indices[first:last],
            self.indptr[start : stop + 1] - first,
            self.n_columns,
        )

    def transposed(self) -> "Csr":
        """A copy of a host block, with its columns as rows."""
        by_columns = self.to_scipy().tocsc()
        return Csr(by_columns.data, by_columns.indices, by_columns.indptr, self.shape[0])

    def moved(self, move: Callable[[Array], Array]) -> "Csr":
        return Csr(move(self.data), move(self.indices), move(self.indptr), self.n_columns)

    def with_data(self, data: Array) -> "Csr":
        return replace(self, data=data)

    @classmethod
    def from_scipy(cls, matrix: sparse.csr_array) -> "Csr":
        indices, indptr = (part.astype(np.int32, copy=False) for part in (matrix.indices, matrix.indptr))
        return cls(matrix.data, indices, indptr, matrix.shape[1])

    def to_scipy(self, *, transposed: bool = False) -> sparse.csr_array | sparse.csc_array:
        """A SciPy view of a host block."""
        # SciPy's constructor, which `.T` also calls, copies arrays that are slices of larger ones.
        kind, shape = (sparse.csc_array, self.shape[::-1]) if transposed else (sparse.csr_array, self.shape)
        matrix = kind(shape, dtype=self.dtype)
        matrix.data, matrix.indices, matrix.indptr = self.data, self.indices, self.indptr
        return matrix


type Block = Csr | Array
type CupyArray = Any  # where CuPy's own attributes are used
