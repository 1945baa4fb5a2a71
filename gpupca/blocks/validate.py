"""Checks that sparse structure passes before any kernel sees it."""

import numpy as np

from gpupca.backend.block import Csr
from gpupca.errors import InputError


def checked_indptr(indptr: np.ndarray, n_rows: int, n_stored: int, where: str) -> np.ndarray:
    """A whole matrix's `indptr` as int64. `n_stored` is the shorter of its `data` and `indices`."""
    indptr = _as_integers(indptr, f"{where}: indptr")
    if indptr.shape != (n_rows + 1,):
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
    indices = _as_integers(indices, f"{where}: indices")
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


def _as_integers(positions: np.ndarray, what: str) -> np.ndarray:
    """R writes its numbers as doubles, positions too."""
    if positions.dtype.kind in "iu":
        return positions
    # Beyond this a float cannot tell neighbouring integers apart.
    exact = 2.0 ** (np.finfo(positions.dtype).nmant + 1) if positions.dtype.kind == "f" else 0
    if not exact or not ((np.abs(positions) <= exact) & (np.rint(positions) == positions)).all():
        raise InputError(f"{what} should be integers, and holds {positions.dtype} values that may not be")
    return positions.astype(np.int64)


def index_error(index: int, length: int, where: str) -> InputError:
    """The error for an index outside an axis of that length."""
    return InputError(f"{where}: index {index:,} lies outside the matrix, whose last is {length - 1:,}")
