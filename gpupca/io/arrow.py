"""Parquet and Feather files, which hold a table or a sample sheet."""

from pathlib import Path

import pandas as pd

from gpupca.backend.limits import format_size
from gpupca.errors import InputError
from gpupca.io.containers import from_stored_frame
from gpupca.io.dataset import Dataset, ReadOptions
from gpupca.io.text.file import TextFile

_PARQUET, _FEATHER = b"PAR1", b"ARROW1\0"
_BYTES_PER_CELL = 24  # Arrow's copy, pandas' and the matrix


def is_arrow_file(path: Path) -> bool:
    """A text table may begin with the gene PAR1, but goes on as text."""
    start = _start(path)
    return start.startswith(_FEATHER) or (start.startswith(_PARQUET) and start[4:5] == b"\x15")


def read_arrow_file(path: Path, options: ReadOptions) -> Dataset:
    return from_stored_frame(read_arrow_frame(path, options.memory), path, options)


def read_arrow_frame(path: Path, memory: int | None = None) -> pd.DataFrame:
    """The whole table, with its index if pandas wrote one. It is refused unread if it exceeds `memory`."""
    import pyarrow as pa
    from pyarrow import dataset

    try:
        stored = dataset.dataset(path, format="parquet" if _start(path).startswith(_PARQUET) else "feather")
        size = _BYTES_PER_CELL * stored.count_rows() * len(stored.schema)
        if memory is not None and size > memory:
            raise InputError(
                f"Reading {path} takes {format_size(size)}, and `memory` leaves {format_size(memory)}. It is "
                "read whole: raise `memory`, or convert it to h5ad, which is streamed"
            )
        return stored.to_table().to_pandas()
    except (pa.ArrowException, OSError) as error:
        raise InputError(f"{path} cannot be read: it is damaged or cut short ({error})") from error


def _start(path: Path) -> bytes:
    with TextFile(path).open_bytes() as stream:
        return stream.read(len(_FEATHER))
