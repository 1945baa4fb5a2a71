"""Opening Zarr stores, and their arrays as stored arrays."""

import zipfile
from pathlib import Path, PurePosixPath

import numpy as np
import zarr

from gpupca.errors import InputError
from gpupca.io.binary import lost_chunks
from gpupca.io.binary.arrays import Once, StoredArray
from gpupca.io.binary.faults import reading
from gpupca.io.binary.signatures import ZARR_MARKERS

type _Stamp = tuple[int, ...]


def open_zarr(path: Path) -> zarr.Group:
    path = path.resolve()
    if path.is_dir():
        return zarr.open_group(zarr.storage.LocalStore(path, read_only=True), mode="r")
    with zipfile.ZipFile(path) as archive:  # which holds the store, or the store's folder
        markers = [member for member in map(PurePosixPath, archive.namelist()) if member.name in ZARR_MARKERS]
    root = min((marker.parent.parts for marker in markers), key=len, default=())
    return zarr.open_group(zarr.storage.ZipStore(path, mode="r"), mode="r", path="/".join(root))


class ZarrArray(StoredArray):
    """Local and zipped stores pickle as their paths."""

    def __init__(self, array: zarr.Array, where: str) -> None:
        self.array, self.where = array, where
        self.shape, self.dtype, self.tile = array.shape, array.dtype.newbyteorder("="), array.chunks
        path = lost_chunks.store_path(array)
        self.paths = () if path is None else (str(path),)
        self._first_stamps = Once[dict[str, _Stamp]]()

    def check_dense(self) -> None:
        lost_chunks.check_values(self.array, self.where)

    def check_sparse(
        self, indices: "ZarrArray", indptr: "ZarrArray", offsets: np.ndarray, where: str
    ) -> None:
        lost_chunks.check_sparse(self.array, indices.array, indptr.array, offsets, where)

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
        return {key: _stamp(store / key) for key in lost_chunks.chunk_keys(self.array, box)}


def _stamp(path: Path) -> _Stamp:
    try:
        status = path.stat()
    except FileNotFoundError:  # a chunk of zeros
        return ()
    return status.st_ino, status.st_size, status.st_mtime_ns
