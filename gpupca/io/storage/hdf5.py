"""Opening HDF5 files, and reading their arrays and their vectors of names and annotations."""

import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from io import FileIO
from pathlib import Path
from typing import Any, NoReturn

import h5py
import numpy as np
import pandas as pd

from gpupca.errors import InputError, require
from gpupca.io.storage.arrays import Once, StoredArray
from gpupca.io.storage.chunks import Chunked, Contiguous, filters_of, layout_of
from gpupca.io.storage.files import reading

_SHORTEST_READ = 2**14  # bytes of an unchunked row; fewer would cost about as much
_MOST_NAMES = 2**28  # more would take tens of gigabytes


@contextmanager
def open_hdf5(path: str | Path) -> Iterator[h5py.File]:
    """Open an HDF5 file for reading, without a lock if it cannot be locked."""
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
    """Refuse a virtual dataset with a missing source, which HDF5 would silently read as zeros."""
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
    """The file `source` of a virtual dataset in `holder`, sought as HDF5 does: see `H5Pset_virtual`."""
    prefixes = (
        os.environ.get("HDF5_VDS_PREFIX", "").replace("${ORIGIN}", str(holder.parent)).split(os.pathsep)
    )
    relative = Path(source.name) if source.is_absolute() else source
    folders = [*map(Path, filter(None, prefixes)), holder.parent, Path(), holder.resolve().parent]
    places = [folder / relative for folder in folders]
    if source.is_absolute():
        places.insert(0, source)
    return next((place for place in places if place.is_file()), None)


def stored_array(dataset: h5py.Dataset, where: str) -> StoredArray:
    """Wrap a dataset of a file that the caller may have opened long ago, in another working folder."""
    file = dataset.file
    path = Path(file.filename)
    is_same = file.driver == "sec2" and path.exists() and _is_open_as(path, file.id.get_vfd_handle())
    return Hdf5Array(dataset, where) if is_same else _OpenHandleArray(dataset, where)


def _is_open_as(path: Path, descriptor: int) -> bool:
    return os.path.samestat(path.stat(), os.fstat(descriptor))


class _Hdf5Dataset(StoredArray):
    """The shape, type and chunks of an HDF5 dataset whose filters and sources are at hand."""

    def __init__(self, dataset: h5py.Dataset, where: str) -> None:
        self.shape = dataset.shape
        self.dtype = dataset.dtype.newbyteorder("=")
        self.chunk_shape = dataset.chunks
        self.paths = ()
        self.where = where
        if self.chunk_shape is None and dataset.ndim == 2:
            self.chunk_shape = 1, max(1, _SHORTEST_READ // self.dtype.itemsize)
        load_filters(dataset, where)
        check_sources(dataset, where)


class _OpenHandleArray(_Hdf5Dataset):
    """A dataset read through the caller's own handle, as its file's name leads to another file or to none."""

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
    """An HDF5 dataset that is read by its file's path.

    Each read opens the file anew, so threads share no file position and nothing stays locked.
    """

    def __init__(self, dataset: h5py.Dataset, where: str) -> None:
        super().__init__(dataset, where)
        self.paths = (str(Path(dataset.file.filename).resolve()),)
        self.name = dataset.name
        self._located = Once[tuple[Contiguous | Chunked | None, tuple[int, ...]]]()

    def read(self, *box: slice) -> np.ndarray:
        out = np.empty([part.stop - part.start for part in box], self.dtype)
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
        """The file's inode, size and time of change, which would tell that it was rewritten."""
        status = Path(self.paths[0]).stat()
        return status.st_ino, status.st_size, status.st_mtime_ns


def check_length(length: int, name: str) -> None:
    """Refuse an axis that is too long to be real. HDF5 lets a small file declare any shape."""
    if length > _MOST_NAMES:
        raise InputError(f"{name} declares {length:,} samples or genes, which is too many. Is it damaged?")


def read_vector(dataset: h5py.Dataset, name: str) -> np.ndarray:
    """Read a vector (length,) whole: numbers in native byte order, or text without padding."""
    where = f"{name}: {dataset.name.lstrip('/')}"
    with reading(where):
        load_filters(dataset, where)
        check_sources(dataset, where)
        if h5py.check_string_dtype(dataset.dtype):
            return np.array([text.strip() for text in dataset.asstr("utf-8", "replace")[()]], object)
        return dataset[()].astype(dataset.dtype.newbyteorder("="))


def read_table(members: Mapping[str, Any], length: int, name: str) -> pd.DataFrame:
    """Read as a table's columns those members that hold one number or text for each of `length` rows."""
    check_length(length, name)
    columns = {
        key: read_vector(member, name)
        for key, member in members.items()
        if isinstance(member, h5py.Dataset)
        and member.shape == (length,)
        and (member.dtype.kind in "biuf" or h5py.check_string_dtype(member.dtype))
    }
    return pd.DataFrame(columns, index=pd.RangeIndex(length))


def first_of(keys: Iterable[str], present: Any) -> str | None:
    """The first of `keys` that is in `present`, or None."""
    return next((key for key in keys if key in present), None)


def unique_texts(table: pd.DataFrame) -> Iterator[str]:
    """The columns that could name the rows, because they hold text that never repeats."""
    return (key for key, column in table.items() if pd.api.types.is_string_dtype(column) and column.is_unique)


def indexed(table: pd.DataFrame, key: str | None) -> pd.DataFrame:
    """The table with column `key` as its names, or with positions for names."""
    names = table.index if key is None else pd.Index(table[key].to_numpy())
    return table.drop(columns=[] if key is None else [key]).set_axis(names.astype(str))


def named_table(members: Mapping[str, Any], keys: tuple[str, ...], length: int, name: str) -> pd.DataFrame:
    """Read a table of `length` rows, indexed by the names that its format promises under one of `keys`."""
    table = read_table(members, length, name)
    if (key := first_of(keys, table)) is None:
        raise InputError(f"{name}: {' or '.join(keys)} should hold {length:,} names, to match the matrix")
    return indexed(table, key)
