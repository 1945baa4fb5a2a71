"""Cutting, joining and moving blocks of either form, wherever they are."""

import importlib
from contextlib import AbstractContextManager, nullcontext
from itertools import accumulate
from types import ModuleType
from typing import Any, cast

import numpy as np
from array_api_compat import array_namespace, device
from scipy import sparse

from gpupca.backend.arrays import Array, Block, Csr


def values_of(block: Block) -> Array:
    """Give a sparse block's stored values (n_stored,), or a dense block (n_rows, n_columns) itself."""
    return block.data if isinstance(block, Csr) else block


def with_values[BlockT: Block](block: BlockT, values: Array) -> BlockT:
    """Give the block with other values in place of those that `values_of` gives, and of their shape."""
    return cast(BlockT, block.with_data(values) if isinstance(block, Csr) else values)


def size_in_bytes(block: Block) -> int:
    """Count the bytes of a block's arrays."""
    if isinstance(block, Csr):
        return sum(map(size_in_bytes, block.parts))
    return block.size * getattr(block.dtype, "itemsize", 8)  # which the array API standard lacks


def take_rows[BlockT: Block](block: BlockT, positions: np.ndarray) -> BlockT:
    """Give the rows at `positions`, which rise, as a block (n_positions, n_columns)."""
    if isinstance(block, Csr):
        return cast(BlockT, _take_sparse(block, rows=positions))
    return cast(BlockT, _take_dense(block, positions, axis=0))


def take_columns[BlockT: Block](block: BlockT, positions: np.ndarray) -> BlockT:
    """Give the columns at `positions`, which differ from one another, as a block (n_rows, n_positions)."""
    if isinstance(block, Csr):
        return cast(BlockT, _take_sparse(block, columns=positions))
    return cast(BlockT, _take_dense(block, positions, axis=1))


def _take_dense(dense: Array, positions: np.ndarray, axis: int) -> Array:
    if is_on_gpu(dense):
        with on_device_of(dense):
            return dense.take(positions, axis=axis)
    xp = array_namespace(dense)
    return xp.take(dense, xp.asarray(positions, device=device(dense)), axis=axis)


def _take_sparse(block: Csr, rows: np.ndarray | None = None, columns: np.ndarray | None = None) -> Csr:
    if is_on_gpu(block.data):
        from gpupca.backend.cuda.kernels import select

        with on_device_of(block.data):
            return select(block, rows, columns)
    if columns is None:
        return Csr.from_scipy(block.to_scipy()[rows])
    matrix = block.to_scipy()[:, columns]
    if (np.diff(columns) < 0).any():
        matrix.sort_indices()
    return Csr.from_scipy(matrix)


def on_device_of(array: Any) -> AbstractContextManager[None]:
    """Make the GPU that holds an array, if one does, this thread's current one, as all work on it needs."""
    if not is_on_gpu(array):
        return nullcontext()
    from gpupca.backend.cuda.devices import using_gpu

    return using_gpu(array.device.id)


def is_on_gpu(matrix: object) -> bool:
    """Whether an object's class is CuPy's or derives from one that is, told without importing CuPy."""
    return any(kind.__module__.partition(".")[0] in ("cupy", "cupyx") for kind in type(matrix).__mro__)


def to_host[BlockT: Block](block: BlockT) -> BlockT:
    """Bring a block or an array to the host, wherever it was."""
    if not is_on_gpu(values_of(block)):
        return block
    from gpupca.backend.cuda.memory import download

    with on_device_of(values_of(block)):
        if not isinstance(block, Csr):
            return cast(BlockT, download(block))
        matrix = block.moved(download).to_scipy()
    matrix.sort_indices()
    return cast(BlockT, Csr.from_scipy(matrix))


def conformed(block: Block, dtype: np.dtype, *, as_sparse: bool) -> Block:
    """Give the block with values of that type, in sparse or in dense form, on the device that holds it."""
    values = values_of(block)
    with on_device_of(values):
        block = with_values(block, values.astype(dtype, copy=False))
        if isinstance(block, Csr) == as_sparse:
            return block
        library = _sparse_library(values)
        if isinstance(block, Csr):
            return library.csr_matrix(block.parts, block.shape).toarray()
        return Csr.from_scipy(library.csr_matrix(block))


def stack_rows(blocks: list[Block]) -> Block:
    """Join blocks of one form and on one device, one below the other, as (all their rows, n_columns)."""
    if len(blocks) == 1:
        return blocks[0]
    # NumPy hands CuPy's arrays on to CuPy.
    with on_device_of(values_of(blocks[0])):
        values = np.concatenate([values_of(block) for block in blocks])
        sparse_blocks = [block for block in blocks if isinstance(block, Csr)]
        if not sparse_blocks:
            return values
        indices = np.concatenate([block.indices for block in sparse_blocks])
        first = sparse_blocks[0]
        starts = accumulate((block.data.size for block in sparse_blocks), initial=0)
        ends = [block.indptr[1:] + start for block, start in zip(sparse_blocks, starts, strict=False)]
        return Csr(values, indices, np.concatenate([first.indptr[:1], *ends]), first.n_columns)


def side_by_side(matrices: list[Any]) -> Any:
    """Join matrices of NumPy, SciPy or CuPy as (n_rows, all their columns), sparse if any of them is."""
    if not any(hasattr(matrix, "tocsr") for matrix in matrices):
        return np.hstack(matrices)
    library = _sparse_library(matrices[0])
    return library.hstack([library.csr_matrix(matrix) for matrix in matrices], format="csr")


def _sparse_library(matrix: Any) -> ModuleType:
    return importlib.import_module("cupyx.scipy.sparse") if is_on_gpu(matrix) else sparse
