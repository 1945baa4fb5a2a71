"""Writing h5ad files, with a matrix that arrives a block of rows at a time."""

import warnings
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from io import FileIO
from itertools import chain, takewhile
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from gpupca.backend.arrays import Block, Csr
from gpupca.io.dataset import table_of
from gpupca.io.storage.elements import write_element

if TYPE_CHECKING:
    import h5py
    from anndata import AnnData


_CHUNK_VALUES = 2**16


def write_hdf5(path: Path, fill: Callable[["ForgivingFile"], None]) -> None:
    """Have `fill` write the file at `path`, shielded from write errors and Ctrl-C.

    Both are raised once it has ended.
    """
    # Signals reach only the main thread.
    with ForgivingFile(path, "w+") as stream, ThreadPoolExecutor(1) as pool:
        try:
            pool.submit(fill, stream).result()
        except BaseException as error:
            stream.failure = stream.failure or error
    if stream.failure is not None:
        raise stream.failure


class ForgivingFile(FileIO):
    """A file that keeps its first failure instead of raising it, and then drops what it is given."""

    failure: BaseException | None = None

    def write(self, buffer: Any, /) -> int:
        rest = whole = memoryview(buffer).cast("B")
        try:
            while rest and self.failure is None:
                rest = rest[super().write(rest) :]
        except OSError as error:
            self.failure = error
        return len(whole)

    def truncate(self, size: int | None = None, /) -> int:
        try:
            return super().truncate(size)
        except OSError as error:
            self.failure = self.failure or error
            return 0


@dataclass(frozen=True, eq=False)
class Slots:
    """What an AnnData holds beside `X`. Writing it needs no anndata, whose import is slow."""

    obs: pd.DataFrame  # both tables come from `storable`
    var: pd.DataFrame
    uns: dict[str, Any]
    obsm: dict[str, Any] = field(default_factory=dict)
    varm: dict[str, Any] = field(default_factory=dict)

    def to_anndata(self, matrix: Any = None) -> "AnnData":
        """An AnnData with these slots, and with `matrix` (n_obs, n_vars) as its `X`."""
        from anndata import AnnData

        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".* names are not unique")
            return AnnData(matrix, **vars(self))


def storable(table: pd.DataFrame) -> pd.DataFrame:
    """A copy of the table that h5ad can hold. Its index keeps its name if that can be a key in HDF5."""
    plain = table_of(table.index, table.items())
    name = table.index.name
    is_key = isinstance(name, str) and name.strip(".") and "/" not in name and name not in plain
    return plain.rename_axis(name if is_key else None)


def write_h5ad(slots: Slots, path: Path, blocks: Iterable[Block] = ()) -> None:
    """Write an h5ad file. Its `X` (n_obs, n_vars) is the `blocks` of rows, if there are any."""
    import h5py

    def fill(stream: ForgivingFile) -> None:
        with h5py.File(stream, "w") as file:
            file.attrs.update({"encoding-type": "anndata", "encoding-version": "0.1.0"})
            for name in ("obs", "var", "obsm", "varm", "obsp", "varp", "layers", "uns"):
                write_element(file, name, getattr(slots, name, {}))
            rest = takewhile(lambda _: stream.failure is None, blocks)
            if (first := next(rest, None)) is not None:
                write = _write_sparse if isinstance(first, Csr) else _write_dense
                write(file, (len(slots.obs), len(slots.var)), first.dtype, chain([first], rest))

    write_hdf5(path, fill)


def _write_dense(file: "h5py.File", shape: tuple[int, int], dtype: np.dtype, blocks: Iterable[Any]) -> None:
    matrix = file.create_dataset("X", shape, dtype)
    start = 0
    matrix.attrs.update({"encoding-type": "array", "encoding-version": "0.2.0"})
    for block in blocks:
        stop = start + len(block)
        matrix[start:stop] = block
        start = stop


def _write_sparse(file: "h5py.File", shape: tuple[int, int], dtype: np.dtype, blocks: Iterable[Any]) -> None:
    group = file.create_group("X")
    group.attrs.update({"encoding-type": "csr_matrix", "encoding-version": "0.1.0", "shape": shape})
    data, indices = (
        group.create_dataset(name, (0,), kind, maxshape=(None,), chunks=(_CHUNK_VALUES,))
        for name, kind in (("data", dtype), ("indices", np.int32))
    )
    ends = [np.zeros(1, np.int64)]
    for block in blocks:
        start = len(data)
        ends.append(block.indptr[1:].astype(np.int64) + start)
        for stored, values in ((data, block.data), (indices, block.indices)):
            stored.resize((start + len(values),))
            stored[start:] = values
    group["indptr"] = np.concatenate(ends).astype(np.int32 if len(data) < 2**31 else np.int64)
