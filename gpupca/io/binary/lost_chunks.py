"""Telling a Zarr chunk that was lost from one that was never written.

Zarr leaves out a chunk that holds only the fill value, mostly 0, and reads any absent chunk as that value.
"""

import zipfile
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

import numpy as np
import zarr

from gpupca.errors import InputError

_CHANCE = 1e-3  # below which a run of empty lines is no coincidence
_FAMILY = 10  # lines
_LINES = 256  # beside a run, that are read
_MOST_RUNS = 16  # that are examined


def store_path(array: zarr.Array | zarr.Group) -> Path | None:
    """The folder or zip file that holds it, if one does."""
    path = getattr(array.store, "root", None) or getattr(array.store, "path", None)
    return path if isinstance(path, Path) else None


def check_values(array: zarr.Array, where: str) -> None:
    """Refuses absent chunks that begin and end abruptly, where no row or value beside them is empty.

    A true run of zeros reaches beyond the chunks that it covers, since it knows nothing of their edges.
    """
    absent = _absent(array)
    if absent.ndim == 2 and absent.size and absent.all():
        raise _lost(where)
    # Rows are the better witnesses, since genes that are never detected may well stand together.
    axis = int(absent.ndim == 2 and len(absent) == 1)
    for box in islice(_runs(array, absent, axis), _MOST_RUNS):
        if _is_abrupt(array, box, axis, absent.size):
            raise _lost(where)


def check_sparse(
    data: zarr.Array, indices: zarr.Array, indptr: zarr.Array, offsets: np.ndarray, where: str
) -> None:
    """`offsets` is the content of `indptr`. A row's indices differ, and its values are not all zeros."""
    if _absent(indptr).any():
        first = int(np.argmax(offsets > 0))  # rows whose offsets were lost are merged into the next
        merged = np.asarray(indices[: offsets[first]])
        if offsets[-1] != data.shape[0] or len(np.unique(merged)) < len(merged):
            raise _lost(f"{where}/indptr")
    for (span,) in _runs(indices, _absent(indices), 0):
        stop = min(span.stop, int(offsets[-1]))
        n_row_starts = len(np.unique(offsets[slice(*np.searchsorted(offsets, [span.start, stop]))]))
        if n_row_starts < stop - span.start:  # only a row's first index can be 0
            raise _lost(f"{where}/indices")
    if offsets[-1] and _absent(data).all():
        raise _lost(f"{where}/data")
    check_values(data, f"{where}/data")


def check_frame(group: zarr.Group, index_key: str | None, where: str) -> None:
    """Names and categories are never empty, and a column with several categories uses more than the first."""
    for key, member in group.members(max_depth=1):
        if not isinstance(member, zarr.Array) or not (absent := _absent(member)).any():
            continue
        column, _, part = key.partition("/")
        holds_names = (column == index_key and part != "mask") or (part == "categories" and member.size > 1)
        categories = group.get(f"{column}/categories") if part == "codes" else None
        is_constant = absent.all() and isinstance(categories, zarr.Array) and categories.size > 1
        if is_constant or (holds_names and member.dtype.kind not in "biuf"):
            raise _lost(f"{where}/{key}")
        check_values(member, f"{where}/{key}")


def _lost(where: str) -> InputError:
    return InputError(
        f"{where} lacks some of its chunks, as after an interrupted copy, and they would be read as zeros. "
        "Copy the store again. If they are zeros, save it as h5ad"
    )


def _absent(array: zarr.Array) -> np.ndarray:
    """A mask over the grid of chunks, or of shards if those are the files."""
    grid = tuple(
        -(-size // length) for size, length in zip(array.shape, array.shards or array.chunks, strict=True)
    )
    if (path := store_path(array)) is None or not (array.size and array.ndim):
        return np.zeros(grid, bool)
    keys = [
        f"{array.path}/{array.metadata.encode_chunk_key(place)}".lstrip("/") for place in np.ndindex(grid)
    ]
    if path.is_dir():
        return np.array([not (path / key).exists() for key in keys]).reshape(grid)
    with zipfile.ZipFile(path) as archive:
        stored = set(archive.namelist())
    return np.array([key not in stored for key in keys]).reshape(grid)


def _runs(array: zarr.Array, absent: np.ndarray, axis: int) -> Iterator[tuple[slice, ...]]:
    """The part of the array that each run of absent chunks along `axis` covers."""
    edges = np.diff(np.moveaxis(absent, axis, -1).astype(np.int8), prepend=0, append=0)
    for (*others, start), (*_, stop) in zip(np.argwhere(edges > 0), np.argwhere(edges < 0), strict=True):
        spans = [(other, other + 1) for other in others]
        spans.insert(axis, (start, stop))
        axes = zip(spans, array.shards or array.chunks, array.shape, strict=True)
        yield tuple(
            slice(int(low * length), min(int(high * length), size)) for (low, high), length, size in axes
        )


def _is_abrupt(array: zarr.Array, box: tuple[slice, ...], axis: int, n_chunks: int) -> bool:
    """Whether so many empty lines are no coincidence, while those that adjoin them could be."""
    span, size = box[axis], array.shape[axis]
    before = _empty_lines(array, box, axis, max(0, span.start - _LINES), span.start)[::-1]
    after = _empty_lines(array, box, axis, span.stop, min(size, span.stop + _LINES))
    n_adjoining = sum(int(np.logical_and.accumulate(side).sum()) for side in (before, after))
    n_others = len(before) + len(after) - n_adjoining
    if n_others == 0:
        return False
    n_empty, length = before.sum() + after.sum() - n_adjoining, span.stop - span.start
    if array.ndim == 2 and n_empty:
        # Genes come in families and cells in types, so empty ones often stand together.
        if n_adjoining:
            return False
        length //= _FAMILY
    are_only_empty_rows = n_empty == 0 and axis == 0 and box[1:] == (slice(0, array.shape[-1]),)
    by_chance = n_chunks * ((n_empty + 0.5) / (n_others + 1)) ** length
    could_adjoin = (n_empty / n_others) ** n_adjoining > _CHANCE
    return bool((are_only_empty_rows or by_chance < _CHANCE) and could_adjoin)


def _empty_lines(array: zarr.Array, box: tuple[slice, ...], axis: int, start: int, stop: int) -> np.ndarray:
    """For each position from `start` to `stop` on `axis`, whether the box, extended, is all fill value."""
    if start == stop:
        return np.zeros(0, bool)
    values = np.asarray(array[(*box[:axis], slice(start, stop), *box[axis + 1 :])])
    fill = np.asarray(array[tuple(slice(span.start, span.start + 1) for span in box)])
    is_fill = (values == fill) | ((values != values) & (fill != fill))
    return np.asarray(np.moveaxis(is_fill, axis, 0).reshape(stop - start, -1).all(axis=1))
