"""Checks that sparse structure passes before any kernel sees it."""

import numpy as np

from gpupca.backend.block import Csr
from gpupca.errors import InputError


def checked_indptr(indptr: np.ndarray, n_rows: int, n_stored: int, where: str) -> np.ndarray:
    """A whole matrix's `indptr` as int64. `n_stored` is the shorter of its `data` and `indices`."""
    if indptr.dtype.kind not in "iu" or indptr.shape != (n_rows + 1,):
        raise InputError(f"{where}: indptr should hold {n_rows + 1:,} integers, and holds {indptr.size:,}")
    offsets = indptr.astype(np.int64, copy=False)
    if offsets.min() < 0:
        raise InputError(
            f"{where}: indptr is negative at entry {np.argmax(offsets < 0):,}; "
            "it may have overflowed 32 bits when the matrix was written"
        )
    if (falls := offsets[1:] < offsets[:-1]).any():
        raise InputError(f"{where}: indptr decreases at entry {np.argmax(falls) + 1:,}")
    if offsets[0] != 0 or offsets[-1] > n_stored:
        raise InputError(
            f"{where}: indptr runs from {offsets[0]:,} to {offsets[-1]:,}, but {n_stored:,} values are stored"
        )
    return offsets


def checked_csr(data: np.ndarray, indices: np.ndarray, indptr: np.ndarray, n_columns: int, where: str) -> Csr:
    """Host rows as a valid `Csr`, given their slice of a checked `indptr`. The arguments stay unchanged."""
    if indices.dtype.kind not in "iu":
        raise InputError(f"{where}: indices should be integers, and are {indices.dtype}")
    # Seen as unsigned, a negative index is a huge one, so one scan finds both faults.
    unsigned = indices.view(indices.dtype.str.replace("i", "u")) if indices.itemsize >= 4 else indices
    if indices.size and (unsigned.max() >= n_columns or (indices.itemsize < 4 and indices.min() < 0)):
        stray = indices[(indices < 0) | (indices >= n_columns)][0]
        raise index_error(stray, n_columns, where)
    if data.dtype == np.float16:  # which SciPy's sparse routines lack
        data = data.astype(np.float32)
    block = Csr(data, indices.astype(np.int32, copy=False), (indptr - indptr[0]).astype(np.int32), n_columns)
    if block.to_scipy().has_canonical_format:
        return block
    matrix = block.to_scipy().copy()
    matrix.sort_indices()
    if not matrix.has_canonical_format and data.dtype.kind != "f":
        matrix = matrix.astype(np.float64)  # repeats of narrow integers could overflow when added
    matrix.sum_duplicates()
    return Csr.from_scipy(matrix)


def index_error(index: int, length: int, where: str) -> InputError:
    """The error for an index outside an axis of that length."""
    return InputError(f"{where}: index {index:,} lies outside the matrix, whose last is {length - 1:,}")
