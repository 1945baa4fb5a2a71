"""The sparse loops that no library runs fast enough. Importing this module loads numba."""

from collections.abc import Callable
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba.extending import intrinsic

from gpupca.backend.block import Csr

_PANEL = 16  # columns of a thin matrix that are multiplied at once: a cache line of float32


def product(block: Csr, thin: np.ndarray, *, transposed: bool = False) -> np.ndarray:
    """`block @ thin` or `block.T @ thin`, two to three times as fast as SciPy's."""
    add = _add_transposed_product if transposed else _add_product
    out = np.empty((block.shape[transposed], thin.shape[1]), thin.dtype)
    panel, partial = _aligned_panel(len(thin), thin.dtype), _aligned_panel(len(out), thin.dtype)
    for start in range(0, thin.shape[1], _PANEL):
        width = min(_PANEL, thin.shape[1] - start)
        panel[:, :width], partial[:] = thin[:, start : start + width], 0
        add(partial, *_readable(block.with_data(block.data.astype(thin.dtype, copy=False))), panel)
        out[:, start : start + width] = partial[:, :width]
    return out


def column_sums(block: Csr, row_factors: np.ndarray) -> np.ndarray:
    """Each column's sum, and each column's sum of squares, with the rows scaled."""
    sums = np.zeros((block.n_columns, 2))
    _add_column_sums(sums, *_readable(block), row_factors)
    return sums.T


def add_weighted_rows(total: np.ndarray, weights: Csr, block: Csr) -> None:
    """Add `weights.T @ block` to `total`."""
    # Taking the rows column by column of the weights keeps one row of `total` in cache.
    by_columns = weights.to_scipy().tocsc()
    columns = Csr(by_columns.data, by_columns.indices, by_columns.indptr, weights.shape[0])
    _add_weighted_rows(total, *_readable(columns), *_readable(block))


def _aligned_panel(n_rows: int, dtype: np.dtype) -> np.ndarray:
    spare = np.zeros((n_rows + 1) * _PANEL, dtype)
    return spare[-spare.ctypes.data % 64 // spare.itemsize :][: n_rows * _PANEL].reshape(n_rows, _PANEL)


def _readable(block: Csr) -> list[np.ndarray]:
    """Read-only and contiguous, because numba compiles again for each other kind of array."""
    views = [np.ascontiguousarray(part).view() for part in block.parts]
    for view in views:
        view.flags.writeable = False
    return views


def _compiled(function: Callable[..., None]) -> Callable[..., None]:
    try:
        return numba.njit(nogil=True, cache=True)(function)
    except RuntimeError:  # neither the package's folder nor the home is writable
        return numba.njit(nogil=True)(function)


_as_instruction: Any = intrinsic  # which hides the first parameter from callers


@_as_instruction
def _add_scaled(_: Any, target: Any, target_row: Any, factor: Any, source: Any, source_row: Any) -> Any:
    """target[target_row] += factor * source[source_row] as one vector, which numba would not make."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        vector = ir.VectorType(arguments[2].type, _PANEL)

        def row(position: int) -> Any:
            data = context.make_array(signature.args[position])(context, builder, arguments[position]).data
            return builder.gep(builder.bitcast(data, vector.as_pointer()), [arguments[position + 1]])

        first = builder.insert_element(vector(ir.Undefined), arguments[2], ir.IntType(32)(0))
        factors = builder.shuffle_vector(first, first, ir.VectorType(ir.IntType(32), _PANEL)(None))
        scaled = builder.fmul(factors, builder.load(row(3), align=4), flags=["contract"])
        builder.store(
            builder.fadd(builder.load(row(0), align=4), scaled, flags=["contract"]), row(0), align=4
        )

    return numba.void(target, numba.intp, target.dtype, source, numba.intp), emit


@_compiled
def _add_product(
    out: np.ndarray, data: np.ndarray, indices: np.ndarray, indptr: np.ndarray, panel: np.ndarray
) -> None:
    for row in range(len(indptr) - 1):
        for at in range(np.uint32(indptr[row]), np.uint32(indptr[row + 1])):
            _add_scaled(out, row, data[at], panel, indices[at])


@_compiled
def _add_transposed_product(
    out: np.ndarray, data: np.ndarray, indices: np.ndarray, indptr: np.ndarray, panel: np.ndarray
) -> None:
    for row in range(len(indptr) - 1):
        for at in range(np.uint32(indptr[row]), np.uint32(indptr[row + 1])):
            _add_scaled(out, indices[at], data[at], panel, row)


@_compiled
def _add_column_sums(
    sums: np.ndarray, data: np.ndarray, indices: np.ndarray, indptr: np.ndarray, factors: np.ndarray
) -> None:
    for row in range(len(indptr) - 1):
        factor = factors[row]
        for at in range(np.uint32(indptr[row]), np.uint32(indptr[row + 1])):
            value, column = data[at] * factor, np.uint32(indices[at])
            sums[column, 0] += value
            sums[column, 1] += value * value


@_compiled
def _add_weighted_rows(
    total: np.ndarray,
    weights: np.ndarray,
    rows: np.ndarray,
    starts: np.ndarray,
    data: np.ndarray,
    indices: np.ndarray,
    indptr: np.ndarray,
) -> None:
    for target in range(len(starts) - 1):
        sums = total[target]
        for entry in range(starts[target], starts[target + 1]):
            weight, row = weights[entry], rows[entry]
            for at in range(np.uint32(indptr[row]), np.uint32(indptr[row + 1])):
                sums[np.uint32(indices[at])] += weight * data[at]


@_compiled
def add_pairs(
    total: np.ndarray,
    offset: int,
    data: np.ndarray,
    indices: np.ndarray,
    indptr: np.ndarray,
    column_rows: np.ndarray,
    column_indptr: np.ndarray,
) -> None:
    """Add the lower triangle of X.T @ X to `total[:, offset:]`, given X and its pattern by columns."""
    # Going column by column keeps one row of `total` in cache; row by row is ten times slower.
    cursor = indptr[:-1].copy()
    for column in range(total.shape[0]):
        sums = total[column, offset:]
        for row in column_rows[column_indptr[column] : column_indptr[column + 1]]:
            value = np.float64(data[cursor[row]])
            cursor[row] += 1
            for other in range(np.uint32(indptr[row]), np.uint32(cursor[row])):
                sums[np.uint32(indices[other])] += value * data[other]
