"""The sparse loops that no library runs fast enough, and their vector instructions. This loads numba."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba.core import cgutils
from numba.extending import intrinsic, models, register_model

from gpupca.backend.arrays import Csr
from gpupca.backend.kernel_cache import KernelCache

WIDTH = 16  # a cache line of float32
_PREFETCH_AHEAD = 512  # values; the processor's own prefetching falls behind among the scattered loads

_INT = ir.IntType(32)
_POINTER = ir.PointerType()
_instruction: Any = intrinsic  # which hides the first parameter from callers


class _Vector(numba.types.Type):
    """The numba type of `WIDTH` numbers that SIMD instructions work on together."""

    def __init__(self, dtype: Any) -> None:
        self.dtype = dtype
        super().__init__(f"Vector[{dtype}]")


@register_model(_Vector)
class _VectorModel(models.PrimitiveModel):
    """How numba holds a `_Vector`: as one of LLVM's vectors."""

    def __init__(self, manager: Any, kind: _Vector) -> None:
        super().__init__(manager, kind, ir.VectorType(manager.lookup(kind.dtype).get_value_type(), WIDTH))


def _address(context: Any, builder: Any, signature: Any, arguments: Any, step: ir.Type) -> Any:
    """Emit the address in the array that is the first argument, as many steps along as the second says."""
    start = context.make_array(signature.args[0])(context, builder, arguments[0]).data
    # This gives an opaque pointer whether numba's is typed or not. llvmlite would skip a bitcast.
    opaque = builder.inttoptr(builder.ptrtoint(start, cgutils.intp_t), _POINTER)
    return builder.gep(opaque, [arguments[1]], source_etype=step)


@_instruction
def load(_: Any, panel: Any, row: Any) -> Any:
    """Load `panel[row]` as a SIMD vector, from a C-ordered array (n_rows, WIDTH)."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        vector = context.get_value_type(signature.return_type)
        return builder.load(_address(context, builder, signature, arguments, vector), align=4, typ=vector)

    return _Vector(panel.dtype)(panel, numba.intp), emit


@_instruction
def store(_: Any, panel: Any, row: Any, vector: Any) -> Any:
    """Store a SIMD vector in `panel[row]`, of a C-ordered array (n_rows, WIDTH)."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        builder.store(arguments[2], _address(context, builder, signature, arguments, arguments[2].type), 4)

    return numba.void(panel, numba.intp, _Vector(panel.dtype)), emit


@_instruction
def multiply_add(_: Any, factor: Any, vector: Any, total: Any) -> Any:
    """Compute `factor * vector + total`, for a number and two SIMD vectors."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        first = builder.insert_element(arguments[1].type(None), arguments[0], _INT(0))
        factors = builder.shuffle_vector(first, first, ir.VectorType(_INT, WIDTH)(None))
        product = builder.fmul(factors, arguments[1], flags=["contract"])
        return builder.fadd(product, arguments[2], flags=["contract"])

    return vector(vector.dtype, vector, vector), emit


@_instruction
def prefetch(_: Any, array: Any, position: Any) -> Any:
    """Start loading `array[position]` for one use. A position past the end does no harm."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        kind = ir.FunctionType(ir.VoidType(), [_POINTER, _INT, _INT, _INT])
        address = _address(context, builder, signature, arguments, context.get_data_type(array.dtype))
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        builder.call(function, [address, _INT(0), _INT(0), _INT(1)])  # to read, not to keep, as data

    return numba.void(array, numba.intp), emit


def product(block: Csr, vectors: np.ndarray, *, transposed: bool = False) -> np.ndarray:
    """Multiply a sparse block by vectors, in their type and several times as fast as SciPy does.

    `block @ vectors` takes (n_columns, n_vectors) and gives (n_rows, n_vectors).
    With `transposed`, `block.T @ vectors` takes (n_rows, n_vectors) and gives (n_columns, n_vectors).
    """
    add = _add_transposed_product if transposed else _add_product
    parts = _read_only_parts(block)
    n_out = block.n_columns if transposed else block.shape[0]
    out = np.empty((n_out, vectors.shape[1]), vectors.dtype)
    panel = _aligned_panel(len(vectors), vectors.dtype)
    partial = _aligned_panel(len(out), vectors.dtype)
    for start in range(0, vectors.shape[1], WIDTH):
        width = min(WIDTH, vectors.shape[1] - start)
        panel[:, :width] = vectors[:, start : start + width]
        partial[:] = 0
        add(partial, *parts, panel)
        out[:, start : start + width] = partial[:, :width]
    return out


def row_sums(block: Csr) -> np.ndarray:
    """Sum each row of the block, as float64 (n_rows,)."""
    data, _, indptr = _read_only_parts(block)
    sums = np.zeros(block.shape[0])
    _add_row_sums(sums, data, indptr)
    return sums


def take_columns(block: Csr, positions: np.ndarray) -> Csr:
    """Copy the columns at `positions`, which rise, into a block (n_rows, n_positions)."""
    places = np.full(block.n_columns, -1, np.int32)
    places[positions] = np.arange(len(positions))
    data, indices, indptr = (np.empty(part.size + 1, part.dtype) for part in block.parts)
    _copy_columns(data, indices, indptr, *_read_only_parts(block), places)
    indptr = indptr[:-1]  # each array has a spare entry, because the kernel also writes unwanted values
    n_stored = indptr[-1]
    return Csr(data[:n_stored].copy(), indices[:n_stored].copy(), indptr, len(positions))


def column_sums(block: Csr, row_factors: np.ndarray) -> np.ndarray:
    """Give each column's sum and its sum of squares, (2, n_columns), with `row_factors` (n_rows,) applied."""
    sums = np.zeros((block.n_columns, 2))
    _add_column_sums(sums, *_read_only_parts(block), row_factors)
    return sums.T


def add_weighted_rows(total: np.ndarray, weights: Csr, block: Csr) -> None:
    """Add `weights.T @ block` to `total` (n_groups, n_columns), for `weights` (n_rows, n_groups)."""
    # Taking the rows column by column of the weights keeps one row of `total` in cache.
    _add_weighted_rows(total, *_read_only_parts(weights.transposed()), *_read_only_parts(block))


def _aligned_panel(n_rows: int, dtype: np.dtype) -> np.ndarray:
    """Make zeros (n_rows, WIDTH) that start on a cache line."""
    spare = np.zeros((n_rows + 1) * WIDTH, dtype)
    start = -spare.ctypes.data % 64 // spare.itemsize
    return spare[start : start + n_rows * WIDTH].reshape(n_rows, WIDTH)


def _read_only_parts(block: Csr) -> list[np.ndarray]:
    """Give the block's arrays read-only and contiguous: numba compiles again for each other kind."""
    views = [np.ascontiguousarray(part).view() for part in block.parts]
    for view in views:
        view.flags.writeable = False
    return views


def _compiled(function: Callable[..., None]) -> Callable[..., None]:
    """Compile a kernel on its first use, and keep the code on disk.

    Sums may be reordered, which lets them use SIMD. The order is still the same in every run.
    """
    kernel: Any = numba.njit(nogil=True, fastmath={"reassoc"})(function)
    with suppress(RuntimeError):  # neither the package's folder nor the home is writable
        kernel._cache = KernelCache(function)
    return kernel


@_compiled
def _add_product(
    out: np.ndarray, data: np.ndarray, indices: np.ndarray, indptr: np.ndarray, panel: np.ndarray
) -> None:
    """Put `X @ panel` in `out` (n_rows, WIDTH), which must hold zeros, given the CSR arrays of X.

    Four sums are kept, so that none waits for its own last addition.
    """
    for row in range(len(indptr) - 1):
        a = b = c = d = load(out, row)
        start, stop = indptr[row], indptr[row + 1]
        for n in range(start, stop - 3, 4):
            prefetch(data, n + _PREFETCH_AHEAD), prefetch(indices, n + _PREFETCH_AHEAD)
            i, j, k, m = np.uint32(n), np.uint32(n + 1), np.uint32(n + 2), np.uint32(n + 3)
            a = multiply_add(data[i], load(panel, indices[i]), a)
            b = multiply_add(data[j], load(panel, indices[j]), b)
            c = multiply_add(data[k], load(panel, indices[k]), c)
            d = multiply_add(data[m], load(panel, indices[m]), d)
        for at in range(np.uint32(stop - (stop - start) % 4), np.uint32(stop)):
            a = multiply_add(data[at], load(panel, indices[at]), a)
        store(out, row, multiply_add(1, multiply_add(1, a, b), multiply_add(1, c, d)))


@_compiled
def _add_transposed_product(
    out: np.ndarray, data: np.ndarray, indices: np.ndarray, indptr: np.ndarray, panel: np.ndarray
) -> None:
    """Add `X.T @ panel` to `out` (n_columns, WIDTH), given the CSR arrays of X.

    A row's indices differ, so four rows of `out` can be loaded before any is stored.
    """
    for row in range(len(indptr) - 1):
        vector = load(panel, row)
        start = indptr[row]
        stop = indptr[row + 1]
        for n in range(start, stop - 3, 4):
            prefetch(data, n + _PREFETCH_AHEAD), prefetch(indices, n + _PREFETCH_AHEAD)
            i, j, k, m = np.uint32(n), np.uint32(n + 1), np.uint32(n + 2), np.uint32(n + 3)
            w, x, y, z = indices[i], indices[j], indices[k], indices[m]
            a, b = multiply_add(data[i], vector, load(out, w)), multiply_add(data[j], vector, load(out, x))
            c, d = multiply_add(data[k], vector, load(out, y)), multiply_add(data[m], vector, load(out, z))
            store(out, w, a), store(out, x, b), store(out, y, c), store(out, z, d)
        for at in range(np.uint32(stop - (stop - start) % 4), np.uint32(stop)):
            store(out, indices[at], multiply_add(data[at], vector, load(out, indices[at])))


@_compiled
def _add_row_sums(sums: np.ndarray, data: np.ndarray, indptr: np.ndarray) -> None:
    for row in range(len(indptr) - 1):
        total = 0.0
        for at in range(np.uint32(indptr[row]), np.uint32(indptr[row + 1])):
            total += data[at]
        sums[row] += total


@_compiled
def _copy_columns(
    out_data: np.ndarray,
    out_indices: np.ndarray,
    out_indptr: np.ndarray,
    data: np.ndarray,
    indices: np.ndarray,
    indptr: np.ndarray,
    places: np.ndarray,
) -> None:
    """Copy each column to its entry of `places` (n_columns,), leaving out those where that is -1.

    Every value is written and only the wanted ones are counted, because a branch would be mispredicted.
    """
    out_indptr[0] = filled = np.uint64(0)
    for row in range(len(indptr) - 1):
        for at in range(np.uint32(indptr[row]), np.uint32(indptr[row + 1])):
            place = places[np.uint32(indices[at])]
            out_data[filled] = data[at]
            out_indices[filled] = place
            filled += np.uint64(place >= 0)
        out_indptr[row + 1] = filled


@_compiled
def _add_column_sums(
    sums: np.ndarray, data: np.ndarray, indices: np.ndarray, indptr: np.ndarray, factors: np.ndarray
) -> None:
    for row in range(len(indptr) - 1):
        factor = factors[row]
        for at in range(np.uint32(indptr[row]), np.uint32(indptr[row + 1])):
            value = data[at] * factor
            column = np.uint32(indices[at])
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
    """Add `W.T @ X` to `total`, given the CSR arrays of W.T and then those of X."""
    for target in range(len(starts) - 1):
        sums = total[target]
        for entry in range(starts[target], starts[target + 1]):
            weight = weights[entry]
            row = rows[entry]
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
    """Add the lower triangle of X.T @ X to `total[:, offset:]`, given X and its pattern by columns.

    X is (n_rows, n_columns), and `total` is (n_columns, offset + n_columns).
    """
    # Going column by column keeps one row of `total` in cache; row by row is ten times slower.
    cursor = indptr[:-1].copy()
    for column in range(total.shape[0]):
        sums = total[column, offset:]
        for row in column_rows[column_indptr[column] : column_indptr[column + 1]]:
            value = np.float64(data[cursor[row]])
            cursor[row] += 1
            for other in range(np.uint32(indptr[row]), np.uint32(cursor[row])):
                sums[np.uint32(indices[other])] += value * data[other]
