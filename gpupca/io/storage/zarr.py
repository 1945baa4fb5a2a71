"""Opening Zarr stores and reading their arrays, and telling a lost chunk from one never written.

Zarr leaves out a chunk that holds only the fill value, mostly 0, and reads any absent chunk as that value.
So a chunk counts as lost only where that value cannot be right.
"""

import zipfile
from collections.abc import Iterator
from itertools import product
from pathlib import Path, PurePosixPath

import numpy as np
import zarr

from gpupca.errors import InputError
from gpupca.io.storage.arrays import Once, StoredArray
from gpupca.io.storage.files import ZARR_MARKERS, reading
from gpupca.messages import say

type _Stamp = tuple[int, ...]


def store_path(array: zarr.Array | zarr.Group) -> Path | None:
    """The folder or zip file that holds an array or a group, if one does."""
    path = getattr(array.store, "root", None) or getattr(array.store, "path", None)
    return path if isinstance(path, Path) else None


def chunk_keys(array: zarr.Array, box: tuple[slice, ...]) -> list[str]:
    """The names within the store of the files that hold this part of the array, in C order."""
    axes = zip(box, _file_shape(array), strict=True)
    places = product(*(range(part.start // length, -(-part.stop // length)) for part, length in axes))
    return [f"{array.path}/{array.metadata.encode_chunk_key(place)}".lstrip("/") for place in places]


def check_values(array: zarr.Array, where: str) -> None:
    """Refuse a matrix's values if none of their chunks is there, and say so if some are not."""
    absent = _absent(array)
    if absent.size and absent.all():
        raise _lost(where)
    if absent.any():
        say(
            f"{where} has no file for {absent.sum():,} of its {absent.size:,} chunks. They are read as "
            "zeros, which is right unless a copy of the store was interrupted."
        )


def check_sparse(
    data: zarr.Array, indices: zarr.Array, indptr: zarr.Array, offsets: np.ndarray, where: str
) -> None:
    """Refuse a CSR matrix that has lost chunks. `offsets` (n_rows + 1,) is the content of `indptr`.

    A loss shows because a row's indices differ, and its values are not all zeros.
    """
    if _absent(indptr).any():
        first = int(np.argmax(offsets > 0))  # rows whose offsets were lost are merged into the next
        merged = np.asarray(indices[: offsets[first]])
        if offsets[-1] != data.shape[0] or len(np.unique(merged)) < len(merged):
            raise _lost(f"{where}/indptr")
    for gap in _absent_ranges(indices):
        stop = min(gap.stop, int(offsets[-1]))
        n_row_starts = len(np.unique(offsets[slice(*np.searchsorted(offsets, [gap.start, stop]))]))
        if n_row_starts < stop - gap.start:  # only a row's first index can be 0
            raise _lost(f"{where}/indices")
    for gap in _absent_ranges(data):
        # Stored zeros come from editing rows or genes, so a run of them would not end just where chunks do.
        neighbours = [data[at] for at in (gap.start - 1, gap.stop) if 0 <= at < data.shape[0]]
        if gap.stop - gap.start > 1 and all(neighbours):
            raise _lost(f"{where}/data")
    check_values(data, f"{where}/data")


def check_frame(group: zarr.Group, index_key: str | None, where: str) -> None:
    """Refuse a table that lacks chunks of its names or categories, which are never empty."""
    for key, member in group.members(max_depth=1):
        column, _, part = key.partition("/")
        if not isinstance(member, zarr.Array) or member.dtype.kind in "biuf":
            continue
        holds_names = column == index_key or (part == "categories" and member.size > 1)
        if holds_names and _absent(member).any():
            raise _lost(f"{where}/{key}")


def _lost(where: str) -> InputError:
    return InputError(
        f"{where} lacks some of its chunks, as after an interrupted copy, and they would be read as zeros. "
        "Copy the store again. If they are zeros, save it as h5ad"
    )


def _absent(array: zarr.Array) -> np.ndarray:
    """A mask of the absent files, over the grid of chunks, or of shards if those are the files."""
    grid = tuple(-(-size // length) for size, length in zip(array.shape, _file_shape(array), strict=True))
    if (path := store_path(array)) is None or not (array.size and array.ndim):
        return np.zeros(grid, bool)
    keys = chunk_keys(array, tuple(slice(0, size) for size in array.shape))
    if path.is_dir():
        return np.array([not (path / key).exists() for key in keys]).reshape(grid)
    with zipfile.ZipFile(path) as archive:
        stored = set(archive.namelist())
    return np.array([key not in stored for key in keys]).reshape(grid)


def _absent_ranges(vector: zarr.Array) -> Iterator[slice]:
    """The ranges of the vector that consecutive absent chunks cover."""
    (length,) = _file_shape(vector)
    edges = np.diff(_absent(vector).astype(np.int8), prepend=0, append=0)
    for start, stop in zip(np.flatnonzero(edges > 0), np.flatnonzero(edges < 0), strict=True):
        yield slice(int(start * length), min(int(stop * length), vector.shape[0]))


def _file_shape(array: zarr.Array) -> tuple[int, ...]:
    return array.shards or array.chunks


def open_zarr(path: Path) -> zarr.Group:
    """Open the root group of a Zarr folder or zip file for reading."""
    path = path.resolve()
    if path.is_dir():
        return zarr.open_group(zarr.storage.LocalStore(path, read_only=True), mode="r")
    with zipfile.ZipFile(path) as archive:  # which holds the store, or the store's folder
        markers = [member for member in map(PurePosixPath, archive.namelist()) if member.name in ZARR_MARKERS]
    root = min((marker.parent.parts for marker in markers), key=len, default=())
    return zarr.open_group(zarr.storage.ZipStore(path, mode="r"), mode="r", path="/".join(root))


class ZarrArray(StoredArray):
    """An array in a Zarr store, which must not change while it is read.

    Local and zipped stores pickle as their paths.
    """

    def __init__(self, array: zarr.Array, where: str) -> None:
        self.array = array
        self.where = where
        self.shape = array.shape
        self.dtype = array.dtype.newbyteorder("=")
        self.chunk_shape = array.chunks
        path = store_path(array)
        self.paths = () if path is None else (str(path),)
        self._first_stamps = Once[dict[str, _Stamp]]()

    def check_dense(self) -> None:
        check_values(self.array, self.where)

    def check_sparse(
        self, indices: "ZarrArray", indptr: "ZarrArray", offsets: np.ndarray, where: str
    ) -> None:
        check_sparse(self.array, indices.array, indptr.array, offsets, where)

    def read(self, *box: slice) -> np.ndarray:
        with reading(self.where):
            whole = tuple(slice(0, size) for size in self.shape)
            first_stamps = self._first_stamps.get(lambda: self._stamps(whole))
            values = np.asarray(self.array[box], self.dtype)
            if not self._stamps(box).items() <= first_stamps.items():
                raise InputError(f"{self.where}: the store changed while it was being read")
        return values

    def _stamps(self, box: tuple[slice, ...]) -> dict[str, _Stamp]:
        """What would tell a change, for each file that holds a part of the box."""
        if not self.paths:
            return {}
        store = Path(self.paths[0])
        if not store.is_dir():
            return {"": _stamp(store)}
        return {key: _stamp(store / key) for key in chunk_keys(self.array, box)}


def _stamp(path: Path) -> _Stamp:
    try:
        status = path.stat()
    except FileNotFoundError:  # a chunk of zeros
        return ()
    return status.st_ino, status.st_size, status.st_mtime_ns
