"""Opening HDF5 files, and their datasets as stored arrays."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from io import FileIO
from pathlib import Path
from typing import NoReturn

import h5py
import numpy as np

from gpupca.errors import InputError, require
from gpupca.io.binary.arrays import Once, StoredArray
from gpupca.io.binary.chunks import Chunked, Contiguous, filters_of, layout_of
from gpupca.io.binary.faults import reading

_SHORTEST_READ = 2**14  # bytes of an unchunked row; fewer would cost about as much


@contextmanager
def open_hdf5(path: str | Path) -> Iterator[h5py.File]:
    try:
        file = h5py.File(path, "r")
    except OSError:
        # Some cluster file systems have no locks. This comes second because HDF5 refuses it
        # when the process already has the file open, as with a backed AnnData.
        file = h5py.File(path, "r", locking=False)
    with file:
        yield file


def load_filters(dataset: h5py.Dataset, where: str) -> None:
    """Register zstd, Blosc and the like, if the dataset needs them."""
    if not all(map(h5py.h5z.filter_avail, filters_of(dataset))):
        require("hdf5plugin", package="hdf5plugin", purpose=f"The compression of {where}")


def check_sources(dataset: h5py.Dataset, where: str) -> None:
    """HDF5 reads the part of a virtual dataset whose source it cannot find as zeros, and says nothing."""
    sources = dataset.virtual_sources() if dataset.is_virtual else ()
    holder = Path(dataset.file.filename)
    for file_name, name in {(source.file_name, source.dset_name) for source in sources}:
        if "%b" in file_name + name:  # a pattern for as many files as there are
            continue
        path = holder if file_name == "." else _found_source(Path(file_name.replace("%%", "%")), holder)
        if path is None or not _holds(path, name):
            raise InputError(
                f"{where} is a virtual dataset, and its source {name} in {file_name} is not found"
            )


def _holds(path: Path, name: str) -> bool:
    with open_hdf5(path) as file:
        return name in file


def _found_source(source: Path, holder: Path) -> Path | None:
    """Searches as HDF5 does: see `H5Pset_virtual`."""
    prefixes = (
        os.environ.get("HDF5_VDS_PREFIX", "").replace("${ORIGIN}", str(holder.parent)).split(os.pathsep)
    )
    relative = Path(source.name) if source.is_absolute() else source
    folders = [*map(Path, filter(None, prefixes)), holder.parent, Path(), holder.resolve().parent]
    places = [source] * source.is_absolute() + [folder / relative for folder in folders]
    return next((place for place in places if place.is_file()), None)


def stored_array(dataset: h5py.Dataset, where: str) -> StoredArray:
    """A dataset of a file that the caller may have opened long ago, in another working folder."""
    file = dataset.file
    path = Path(file.filename)
    is_same = file.driver == "sec2" and path.exists() and _is_open_as(path, file.id.get_vfd_handle())
    return Hdf5Array(dataset, where) if is_same else _HeldArray(dataset, where)


def _is_open_as(path: Path, descriptor: int) -> bool:
    return os.path.samestat(path.stat(), os.fstat(descriptor))


class _Hdf5Dataset(StoredArray):
    def __init__(self, dataset: h5py.Dataset, where: str) -> None:
        self.shape, self.dtype, self.tile = dataset.shape, dataset.dtype.newbyteorder("="), dataset.chunks
        self.paths, self.where = (), where
        if self.tile is None and dataset.ndim == 2:
            self.tile = 1, max(1, _SHORTEST_READ // self.dtype.itemsize)
        load_filters(dataset, where)
        check_sources(dataset, where)


class _HeldArray(_Hdf5Dataset):
    """Read through the caller's own handle, because its name now leads to another file or to none."""

    def __init__(self, dataset: h5py.Dataset, where: str) -> None:
        super().__init__(dataset, where)
        self._dataset = dataset

    def read(self, *box: slice) -> np.ndarray:
        with reading(self.where):
            return np.asarray(self._dataset[box], self.dtype)

    def __reduce__(self) -> NoReturn:
        raise InputError(
            f"{self.where}: workers cannot find the file by that name. Open it again by its full path"
        )


class Hdf5Array(_Hdf5Dataset):
    """Each read opens the file anew, so threads share no file position and nothing stays locked."""

    def __init__(self, dataset: h5py.Dataset, where: str) -> None:
        super().__init__(dataset, where)
        self.paths, self.name = (str(Path(dataset.file.filename).resolve()),), dataset.name
        self._located = Once[tuple[Contiguous | Chunked | None, tuple[int, ...]]]()

    def read(self, *box: slice) -> np.ndarray:
        out = np.empty([span.stop - span.start for span in box], self.dtype)
        if not out.size:
            return out
        with reading(self.where):
            layout, stamp = self._located.get(self._locate)
            self._expect_unchanged(self._stamp() == stamp)
            if layout is None:
                with self._open() as dataset:
                    return dataset[box].astype(self.dtype, copy=False)
            with FileIO(self.paths[0]) as file:
                layout.read(file, box, out.view(layout.dtype))
        return out if layout.dtype.isnative else out.byteswap(inplace=True)

    @contextmanager
    def _open(self) -> Iterator[h5py.Dataset]:
        with open_hdf5(self.paths[0]) as file:
            dataset = file[self.name]
            load_filters(dataset, self.where)
            yield dataset

    def _locate(self) -> tuple[Contiguous | Chunked | None, tuple[int, ...]]:
        with self._open() as dataset:
            self._expect_unchanged(
                (dataset.shape, dataset.dtype.newbyteorder("=")) == (self.shape, self.dtype)
            )
            return layout_of(dataset), self._stamp()

    def _expect_unchanged(self, unchanged: bool) -> None:
        if not unchanged:
            raise InputError(f"{self.where}: the file changed while it was being read")

    def _stamp(self) -> tuple[int, ...]:
        status = Path(self.paths[0]).stat()
        return status.st_ino, status.st_size, status.st_mtime_ns
