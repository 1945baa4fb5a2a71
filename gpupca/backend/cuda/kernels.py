"""Launching the kernels of kernels.cu."""

import math
from collections.abc import Iterable
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from gpupca.backend.block import Array, Block, Csr
from gpupca.backend.cuda.cupy_import import cupy
from gpupca.backend.kernel_source import kernel_source

_WARP, _THREADS = 32, 256
_VALUES_PER_THREAD = 8
_MOST_PARTS, _ROWS_PER_PART = 1024, 16  # enough parts of a sum to fill a GPU, in less memory than the block
_HALF_ALIGNMENT = 8  # tensor cores need rows that start at multiples of 16 bytes


def convert(block: Block, dtype: DTypeLike, shift: Array | None, scale: Array | None, by_row: bool) -> Array:
    """`(block - shift) * scale`, dense. The block holds float32 or float64, and the other two float64."""
    n_rows, n_columns = block.shape
    if not isinstance(block, Csr) and block.strides[0] < block.strides[1] and min(block.shape) > 1:
        return convert(block.T, dtype, shift, scale, not by_row).T
    stride = n_columns + (-n_columns % _HALF_ALIGNMENT if dtype == np.float16 else 0)
    out = cupy.empty((n_rows, stride), dtype)
    conversion, types = (shift, scale, by_row, out, stride), (block.dtype, dtype)
    if isinstance(block, Csr):
        zeros = None
        if shift is not None and not by_row:
            zeros = convert(cupy.zeros((1, n_columns), block.dtype), dtype, shift, scale, by_row)
        _launch_blocks(
            "densify", types, n_rows, _row_threads(block), *block.parts, n_columns, zeros, *conversion
        )
    else:
        n_threads = math.ceil(block.size / _VALUES_PER_THREAD)
        _launch("convert", types, n_threads, *_with_layout(block), *conversion)
    return out[:, :n_columns]


def column_moments(block: Block, row_factors: Array | None) -> tuple[Array, Array]:
    (n_rows, n_columns), types = block.shape, (block.dtype, np.float64)
    n_parts = min(math.ceil(n_rows / _ROWS_PER_PART), _MOST_PARTS)
    if isinstance(block, Csr):
        first_row = Csr(block.data[:n_columns], block.indices[:n_columns], block.indptr[:2], n_columns)
        origin = convert(first_row, np.float64, None, None, False), row_factors
        parts = cupy.zeros((n_parts, n_columns, 3))
        arguments = (*block.parts, n_rows, n_columns, *origin, parts)
        _launch_blocks("sparse_deviations", types, n_parts, _row_threads(block), *arguments)
    else:
        origin = convert(block[:1], np.float64, None, None, False), row_factors
        n_parts = min(n_parts, math.ceil(_MOST_PARTS * _THREADS / n_columns))
        parts = cupy.empty((n_parts, n_columns, 3))
        _launch("dense_deviations", types, n_parts * n_columns, *_with_layout(block), *origin, n_parts, parts)
    mean, squares = cupy.empty((2, n_columns))
    _launch("column_moments", types, n_columns, parts, n_parts, n_rows, n_columns, *origin, mean, squares)
    return mean, squares


def row_sums(block: Csr) -> Array:
    sums = cupy.empty((block.shape[0], _WARP))
    _launch("sum_runs", (block.dtype, np.float64), sums.size, block.data, block.indptr, len(sums), sums)
    return sums.sum(axis=1)


def repeat_by_row(block: Csr, per_row: Array) -> Array:
    """A float for each stored value, from one for each row."""
    out, n_rows = cupy.zeros(block.data.size, per_row.dtype), block.shape[0]
    arguments = (cupy.ascontiguousarray(per_row), block.indptr, n_rows, out)
    _launch("repeat_by_row", (out.dtype, np.float64), n_rows * _WARP, *arguments)
    return out


def as_csr(data: Array, indices: Array, indptr: np.ndarray, n_columns: int) -> Csr:
    """A block in the layout that the kernels read, which is a view of arrays that have it already."""
    parts = cupy.ascontiguousarray(data), cupy.ascontiguousarray(indices, np.int32)
    return Csr(*parts, cupy.asarray(indptr.astype(np.int32)), n_columns)


def has_valid_indices(blocks: Iterable[Csr]) -> bool:
    """Whether the indices are in range and rise within each row. This waits for the GPU."""
    fault = cupy.zeros((), np.int32)
    for block in blocks:
        arguments = (block.indices, block.indptr, *block.shape, fault)
        _launch("check_indices", (np.float32, np.float64), block.shape[0] * _WARP, *arguments)
    return not int(fault)


def select(block: Csr, rows: np.ndarray | None = None, columns: np.ndarray | None = None) -> Csr:
    """Some rows or columns. Counting their values would stall the GPU, so the arrays keep their length."""
    if block.dtype.kind != "f":  # CuPy's sparse matrices may hold booleans
        block = block.with_data(block.data.astype(np.float32))
    n_rows = block.shape[0] if rows is None else len(rows)
    renumbering = None
    if columns is not None:
        renumbering = np.full(block.n_columns, -1, np.int32)
        renumbering[columns] = np.arange(len(columns))
    wanted, renumbering = (x if x is None else cupy.asarray(x.astype(np.int32)) for x in (rows, renumbering))
    selection, types = (block.indices, block.indptr, wanted, n_rows, renumbering), (block.dtype, np.float64)
    counts = cupy.zeros(n_rows * _WARP + 1, np.int32)
    _launch("count_selected", types, n_rows * _WARP, *selection, counts)
    starts = cupy.cumsum(counts, dtype=np.int32)
    data, indices = cupy.zeros_like(block.data), cupy.zeros_like(block.indices)
    _launch("copy_selected", types, n_rows * _WARP, block.data, *selection, starts, data, indices)
    return Csr(data, indices, starts[::_WARP].copy(), block.n_columns if columns is None else len(columns))


def _with_layout(dense: Array) -> tuple[Any, ...]:
    return dense, *(stride // dense.itemsize for stride in dense.strides), *dense.shape


def _row_threads(block: Csr) -> int:
    """Threads for a kernel that takes a row at a time: about one for each stored value."""
    return min(_THREADS, _WARP * math.ceil((block.data.size + 1) / block.shape[0] / _WARP))


def _launch(name: str, types: tuple[DTypeLike, DTypeLike], n_threads: int, *arguments: Any) -> None:
    _launch_blocks(name, types, math.ceil(n_threads / _THREADS), _THREADS, *arguments)


def _launch_blocks(
    name: str, types: tuple[DTypeLike, DTypeLike], n_blocks: int, block_threads: int, *arguments: Any
) -> None:
    """Numbers are passed as 64-bit integers, and None as a null pointer."""
    kernel = _kernel(name, *(np.dtype(dtype).name for dtype in types))
    passed = tuple(x if isinstance(x, cupy.ndarray) else np.int64(x or 0) for x in arguments)
    kernel((n_blocks,), (block_threads,), passed)


@cache
def _kernel(name: str, given: str, made: str) -> Any:
    """CuPy compiles a text once, whichever of its kernels is asked for."""
    return cupy.RawKernel(kernel_source(given, made), name)
