"""Launching the kernels of kernels.cu. Blocks hold float32 or float64."""

import math
from functools import cache
from importlib.resources import files
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from gpupca.backend.arrays import Array, Block, Csr
from gpupca.backend.cuda.cupy_import import cupy

_WARP = 32
_THREADS = 256  # in a thread block
_MOST_THREADS = 1024
_SHARED_BYTES = 48 * 2**10  # what any GPU gives a thread block
_FILLING_THREADS = 2**19  # twice what a large GPU runs at once
_ROWS_PER_THREAD = 8  # as in kernels.cu
_HALF_ALIGNMENT = 8  # tensor cores need lengths that are multiples of 16 bytes

# A kernel that writes by column cuts the rows into parts, each with its own value for every column.
_PART_BYTES = 2**25  # of all parts, so that their scattered writes stay in the GPU's L2 cache
_SECTOR_BYTES = 32  # the least that the cache holds of any place
_FEWEST_PARTS = 128  # about one for each multiprocessor
_MOST_PARTS = 1024
_ROWS_PER_PART = 16  # at least, so that the parts take less memory than the block


def convert(block: Block, dtype: DTypeLike, shift: Array | None, scale: Array | None, by_row: bool) -> Array:
    """Compute `(block - shift) * scale` as a dense array (n_rows, n_columns) of that type.

    `shift` and `scale` are float64 (n_columns,), or with `by_row` (n_rows,). A float16 result is a view of an
    array that zeros pad to the tensor cores' lengths.
    """
    n_rows, n_columns = block.shape
    if not isinstance(block, Csr) and block.strides[0] < block.strides[1] and min(block.shape) > 1:
        return convert(block.T, dtype, shift, scale, not by_row).T
    alignment = _HALF_ALIGNMENT if dtype == np.float16 else 1
    out = cupy.empty([length + -length % alignment for length in block.shape], dtype)
    if isinstance(block, Csr):
        zeros = None
        if shift is not None and not by_row:
            zeros = convert(cupy.zeros((1, n_columns)), dtype, shift, scale, by_row)
        arguments = (
            *_sparse_arguments(block),
            *block.shape,
            zeros,
            shift,
            scale,
            by_row,
            *_typed_arguments(out),
            out.shape[1],
        )
        _launch_blocks("densify", len(out), min(_row_threads(block), _THREADS), *arguments)
    else:
        n_threads = math.ceil(len(out) / _ROWS_PER_THREAD) * out.shape[1]
        arguments = (
            *_dense_arguments(block),
            *block.shape,
            shift,
            scale,
            by_row,
            *_typed_arguments(out),
            *out.shape,
        )
        _launch("convert", n_threads, *arguments)
    return out[:n_rows, :n_columns]


def column_moments(block: Block, row_factors: Array | None) -> tuple[Array, Array]:
    """Give each column's mean and its sum of squared deviations, both (n_columns,).

    The rows are first multiplied by the float64 `row_factors` (n_rows,).
    """
    n_rows, n_columns = block.shape
    if isinstance(block, Csr):
        first_row = Csr(block.data[:n_columns], block.indices[:n_columns], block.indptr[:2], n_columns)
        origin = convert(first_row, np.float64, shift=None, scale=None, by_row=False)
        part_bytes = n_columns * 3 * origin.itemsize
        shared_bytes = part_bytes if part_bytes <= _SHARED_BYTES else 0
        parts = cupy.empty((_count_parts(n_rows, part_bytes), n_columns, 3))
        arguments = (*_sparse_arguments(block), *block.shape, origin, row_factors, parts, shared_bytes)
        _launch_blocks("sparse_deviations", len(parts), _row_threads(block), *arguments, shared=shared_bytes)
    else:
        origin = convert(block[:1], np.float64, shift=None, scale=None, by_row=False)
        parts = cupy.empty((_count_filling_parts(n_rows, n_columns, _MOST_PARTS), n_columns, 3))
        arguments = (*_dense_arguments(block), *block.shape, origin, row_factors, len(parts), parts)
        _launch("dense_deviations", len(parts) * n_columns, *arguments)
    mean, squares = cupy.empty((2, n_columns))
    _launch("column_moments", n_columns, parts, len(parts), *block.shape, origin, row_factors, mean, squares)
    return mean, squares


def add_product(total: Array, left: Csr, right: Block) -> None:
    """Add `left @ right` to `total` (n_targets, n_columns), for `left` (n_targets, n_inner).

    `left` and the C-ordered `total` hold float64. The work follows the stored values, however many rows
    `left` has.
    """
    n_stored = left.data.size
    n_targets, n_columns = total.shape
    if not n_stored:
        return
    if isinstance(right, Csr):
        n_parts = _count_parts(n_stored, 8 * n_columns)
    else:
        n_parts = _count_filling_parts(n_stored, n_columns, n_stored // n_columns + 1)
    length = math.ceil(n_stored / n_parts)
    carried = cupy.zeros((n_parts, n_columns))
    if isinstance(right, Csr):
        arguments = (*left.parts, n_targets, length, *_sparse_arguments(right), n_columns, total, carried)
        _launch_blocks("add_sparse_product", n_parts, _row_threads(right), *arguments)
    else:
        arguments = (*left.parts, n_targets, length, *_dense_arguments(right), n_columns, total, carried)
        _launch("add_dense_product", carried.size, *arguments)
    _launch("add_carried", carried.size, left.indptr, n_targets, length, n_columns, total, carried)


def transposed(block: Csr) -> Csr:
    """Copy a block into a float64 one of shape (n_columns, n_rows)."""
    n_rows, n_columns = block.shape
    n_stored = block.data.size
    # With many columns there are fewer parts, so that the table of counts grows only as the block does.
    n_parts = min(
        _count_parts(n_rows, 2 * _SECTOR_BYTES * n_columns), _ROWS_PER_PART * n_stored // n_columns + 1
    )
    length = math.ceil(n_rows / n_parts)
    counts = cupy.zeros((math.ceil(n_rows / length), n_columns), np.int32)
    arguments: tuple[Any, ...] = (block.indices, block.indptr, *block.shape, length, counts)
    _launch_blocks("count_columns", len(counts), _THREADS, *arguments)
    totals = cupy.zeros(n_columns + 1, np.int32)
    _launch("accumulate_counts", n_columns, counts, *counts.shape, totals[1:])
    indptr = cupy.cumsum(totals, dtype=np.int32)
    data = cupy.empty(n_stored)
    indices = cupy.empty(n_stored, np.int32)
    arguments = (*_sparse_arguments(block), *block.shape, length, counts, indptr, data, indices)
    _launch_blocks("place_by_column", len(counts), _row_threads(block), *arguments)
    return Csr(data, indices, indptr, n_rows)


def row_sums(block: Block) -> Array:
    """Sum each row of the block, as float64 (n_rows,)."""
    n_rows = block.shape[0]
    lanes = cupy.empty((n_rows, _WARP))
    if isinstance(block, Csr):
        _launch(
            "sum_rows", lanes.size, *_typed_arguments(block.data), 0, 1, *block.shape, block.indptr, lanes
        )
    else:
        _launch("sum_rows", lanes.size, *_dense_arguments(block), *block.shape, None, lanes)
    sums = cupy.empty(n_rows)
    _launch("add_lanes", n_rows, lanes, n_rows, sums)
    return sums


def repeat_by_row(block: Csr, per_row: Array) -> Array:
    """Repeat each float of `per_row` (n_rows,) for every stored value of its row, giving (n_stored,)."""
    n_rows = block.shape[0]
    out = cupy.empty(block.data.size, per_row.dtype)
    _launch(
        "repeat_by_row",
        n_rows * _WARP,
        *_typed_arguments(cupy.ascontiguousarray(per_row)),
        block.indptr,
        n_rows,
        out,
    )
    return out


def as_csr(data: Array, indices: Array, indptr: np.ndarray, n_columns: int) -> Csr:
    """Make a block in the layout that the kernels read, as a view of arrays that have it already."""
    parts = cupy.ascontiguousarray(data), cupy.ascontiguousarray(indices, np.int32)
    return Csr(*parts, cupy.asarray(indptr.astype(np.int32)), n_columns)


def has_valid_indices(block: Csr) -> bool:
    """Whether the indices are in range and never repeat within a row. This waits for the GPU."""
    n_rows, n_columns = block.shape
    faults = cupy.zeros(2, np.int32)
    _launch("check_indices", n_rows * _WARP, block.indices, block.indptr, *block.shape, faults)
    out_of_range, unordered = faults.get()
    if out_of_range:
        return False
    if not unordered:  # indices that rise cannot repeat
        return True
    seen = cupy.empty((_count_parts(n_rows, 4 * n_columns), n_columns), np.int32)
    repeated = cupy.zeros((), np.int32)
    arguments = (block.indices, block.indptr, *block.shape, seen, repeated)
    _launch_blocks("find_repeats", len(seen), _row_threads(block), *arguments)
    return not int(repeated)


def select(block: Csr, rows: np.ndarray | None = None, columns: np.ndarray | None = None) -> Csr:
    """Copy the rows or the columns at those positions. This waits for the GPU to count their values."""
    if block.dtype.kind != "f":  # CuPy's sparse matrices may hold booleans
        block = block.with_data(block.data.astype(np.float32))
    n_rows = block.shape[0] if rows is None else len(rows)
    wanted = None if rows is None else cupy.asarray(rows.astype(np.int32))
    renumbering = None
    if columns is not None:
        places = np.full(block.n_columns, -1, np.int32)
        places[columns] = np.arange(len(columns))
        renumbering = cupy.asarray(places)
    selection = (block.indices, block.indptr, wanted, n_rows, renumbering)
    counts = cupy.zeros(n_rows * _WARP + 1, np.int32)
    _launch("count_selected", n_rows * _WARP, *selection, counts[1:])
    starts = cupy.cumsum(counts, dtype=np.int32)
    data = cupy.empty(int(starts[-1]), block.dtype)
    indices = cupy.empty(data.size, np.int32)
    indptr = cupy.empty(n_rows + 1, np.int32)
    _launch(
        "copy_selected", starts.size, *_typed_arguments(block.data), *selection, starts, data, indices, indptr
    )
    return Csr(data, indices, indptr, block.n_columns if columns is None else len(columns))


def _count_parts(n_rows: int, part_bytes: int) -> int:
    """How many parts to cut rows into, for a kernel whose thread blocks each write `part_bytes` at random."""
    cached = np.clip(_PART_BYTES // part_bytes, _FEWEST_PARTS, _MOST_PARTS)
    return min(int(cached), math.ceil(n_rows / _ROWS_PER_PART))


def _count_filling_parts(n_rows: int, n_columns: int, most: int) -> int:
    """How many parts to cut rows into, for a kernel with a thread for each part and column."""
    return min(math.ceil(_FILLING_THREADS / n_columns), math.ceil(n_rows / _ROWS_PER_PART), most)


def _row_threads(block: Csr) -> int:
    """Threads for a kernel that takes a row at a time: about one for each stored value."""
    return min(_MOST_THREADS, _WARP * math.ceil((block.data.size + 1) / block.shape[0] / _WARP))


def _typed_arguments(values: Array) -> tuple[Any, ...]:
    """Give an array and its item size, by which a kernel tells its type."""
    return values, values.itemsize


def _dense_arguments(dense: Array) -> tuple[Any, ...]:
    """Give a dense block as kernels take it: the array, its item size, and its strides in items."""
    return *_typed_arguments(dense), *(stride // dense.itemsize for stride in dense.strides)


def _sparse_arguments(block: Csr) -> tuple[Any, ...]:
    """Give a sparse block as kernels take it: the values, their item size, the indices and the indptr."""
    return *_typed_arguments(block.data), block.indices, block.indptr


def _launch(name: str, n_threads: int, *arguments: Any) -> None:
    """Launch a kernel on at least `n_threads` threads."""
    _launch_blocks(name, math.ceil(n_threads / _THREADS), _THREADS, *arguments)


def _launch_blocks(name: str, n_blocks: int, block_threads: int, *arguments: Any, shared: int = 0) -> None:
    """Launch a kernel on `n_blocks` thread blocks, each with `shared` bytes of shared memory.

    Numbers are passed as 64-bit integers, and None as a null pointer.
    """
    passed = tuple(x if isinstance(x, cupy.ndarray) else np.int64(x or 0) for x in arguments)
    _kernel(name)((n_blocks,), (block_threads,), passed, shared_mem=shared)


@cache
def _kernel(name: str) -> Any:
    """Load a kernel by name. CuPy compiles the file once for each GPU, whichever kernel is asked for."""
    return cupy.RawKernel(files(__package__).joinpath("kernels.cu").read_text(encoding="utf-8"), name)
