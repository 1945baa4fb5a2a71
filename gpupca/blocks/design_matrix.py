"""A design matrix that takes memory for its terms only, however many levels they have."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from gpupca.backend.arrays import Array, Block, Csr
from gpupca.backend.base import Backend
from gpupca.blocks.passes import Pass, Sums


@dataclass(frozen=True, eq=False)
class DesignMatrix:
    """A design matrix U (n_samples, n_columns), held as one entry for each sample and term.

    The entry is a number, or 1 in the column of the sample's level. Column 0 is all ones.
    """

    values: np.ndarray  # (n_samples, n_terms)
    columns: np.ndarray  # int32, of the same shape, rising along each row
    n_columns: int

    @cached_property
    def cross_product(self) -> np.ndarray:
        """The cross-product UᵀU (n_columns, n_columns), whose first row holds the columns' sums."""
        indptr = np.arange(0, self.values.size + 1, self.values.shape[1])
        whole = Csr(self.values.ravel(), self.columns.ravel(), indptr.astype(np.int32), self.n_columns)
        return (whole.to_scipy(transposed=True) @ whole.to_scipy()).toarray()

    def rows(self, backend: Backend, rows: slice = slice(None)) -> Csr:
        """Put some rows, or all, on the device as a sparse block (n_rows, n_columns)."""
        values = backend.asarray(self.values[rows])
        columns = backend.asarray(self.columns[rows])
        return _as_block(backend, values, columns, self.n_columns)

    def given_to(self, task: Pass) -> Pass:
        """Give a pass whose function also gets each block's rows of this matrix, as `design`."""
        per_row = {**task.per_row, "design_values": self.values, "design_columns": self.columns}
        return replace(task, function=partial(_with_design, task.function, self.n_columns), per_row=per_row)


def times(backend: Backend, design: Csr, coefficients: Array) -> Array:
    """Compute `design @ coefficients` in float64: (n_rows, n_columns) by (n_columns, n_genes)."""
    return backend.product(backend.for_products(design, np.float64), coefficients)


def add_totals(backend: Backend, block: Block, sums: Sums, design: Csr, name: str = "totals") -> None:
    """Add `design.T @ block` to `sums[name]` (n_columns, n_genes), for `design` (n_rows, n_columns).

    The row of a level holds the sums over its samples.
    """
    if name not in sums:
        sums[name] = backend.zeros(design.n_columns, block.shape[1])
    backend.add_weighted_rows(sums[name], design, block)


def _with_design(
    function: Callable[..., Array | None],
    n_columns: int,
    backend: Backend,
    block: Block,
    sums: Sums,
    *,
    design_values: Array,
    design_columns: Array,
    **arguments: Any,
) -> Array | None:
    design = _as_block(backend, design_values, design_columns, n_columns)
    return function(backend, block, sums, design=design, **arguments)


def _as_block(backend: Backend, values: Array, columns: Array, n_columns: int) -> Csr:
    """Make a sparse block (n_rows, n_columns) from `values` and `columns`, both (n_rows, n_terms)."""
    xp = backend.xp
    n_rows, n_terms = values.shape
    indptr = backend.asarray(np.arange(n_rows + 1) * n_terms, np.int32)
    return Csr(xp.reshape(values, (-1,)), xp.reshape(columns, (-1,)), indptr, n_columns)
