"""Matrices held as Python objects: arrays, AnnData and data frames, also from Parquet and Feather files."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from gpupca.backend.limits import format_size
from gpupca.blocks.transpose import transpose
from gpupca.blocks.wrap import as_source
from gpupca.errors import InputError
from gpupca.io import headers
from gpupca.io.columns.choose import as_dataset
from gpupca.io.dataset import Dataset, MixedColumn, ReadOptions, Table, say_set_aside, table_of, text_index
from gpupca.io.names import sample_name
from gpupca.io.orientation import annotation_columns, has_genes_in_rows
from gpupca.io.text.file import TextFile
from gpupca.io.text.layout import holds_numbers, is_number_like
from gpupca.messages import listing
from gpupca.missing import MISSING_NUMBER

_PARQUET = b"PAR1"
_FEATHER = b"ARROW1\0"
_BYTES_PER_CELL = 24  # Arrow's copy, pandas' and the matrix


def is_anndata(data: object) -> bool:
    """Whether `data` is an AnnData or a MuData. It is told without importing anndata, which is slow."""
    return any(kind.__name__ in ("AnnData", "MuData") for kind in type(data).__mro__)


def from_container(data: Any, options: ReadOptions) -> Dataset:
    """Gives an AnnData, a MuData, a data frame or an array as a dataset (n_samples, n_genes)."""
    if is_anndata(data):
        from gpupca.io.binary.annotated import from_anndata, from_mudata

        return (from_mudata if hasattr(data, "mod") else from_anndata)(data, options)
    if isinstance(data, pd.DataFrame):
        return replace(from_frame(data, "The data frame", options), name="the data frame")
    _refuse_layer(data, options)
    matrix = as_source(data, memory=options.memory, threads=options.threads, where="the array")
    # Numbers, not names: spelling out a million takes as long as a PCA on a GPU.
    rows, columns = (pd.DataFrame(index=pd.RangeIndex(size)) for size in matrix.shape)
    dataset = Dataset(
        matrix=matrix, samples=rows, genes=columns, name="the array", from_file=False, named_genes=False
    )
    return _transposed(dataset, options) if options.orientation == "genes-in-rows" else dataset


def _transposed(dataset: Dataset, options: ReadOptions) -> Dataset:
    matrix = transpose(dataset.matrix, memory=options.memory, threads=options.threads)
    return Dataset(
        matrix=matrix,
        samples=dataset.genes,
        genes=dataset.samples,
        name=dataset.name,
        from_file=False,
        named_genes=dataset.named_genes,
    )


def from_stored_frame(frame: pd.DataFrame, path: Path, options: ReadOptions) -> Dataset:
    """Gives a data frame that the file at `path` held as a dataset. It is read like a text table."""
    dataset = from_frame(frame, str(path), replace(options, orient_frames=True), sample_name(path))
    return replace(dataset, from_file=True)


def from_frame(frame: pd.DataFrame, name: str, options: ReadOptions, lone_sample: str = "sample") -> Dataset:
    """Gives a data frame as a dataset (n_samples, n_genes), with its other columns as annotations.

    `lone_sample` names the sample of a table that holds only one.
    """
    if frame.empty:
        raise InputError(f"{name} is empty: it has {len(frame):,} rows and {frame.shape[1]:,} columns")
    column_names = _flat_names(frame.columns)
    numeric, mixed = _numeric_columns(frame, name)
    as_table = options.orient_frames or options.orientation == "genes-in-rows"
    if as_table:
        numeric &= ~annotation_columns(column_names, options)
    labels = [(column_names[column], frame.iloc[:, column]) for column in np.flatnonzero(~numeric)]
    if mixed and not (as_table and numeric.any()):
        raise mixed[0].error
    if not numeric.any():
        raise InputError(f"{name} has no column of numbers: it has {listing(column_names)}")
    corner, names = _row_names(frame, labels)
    rows = table_of(names, labels)
    columns = table_of(column_names[numeric])
    values = _values(frame if numeric.all() else frame.iloc[:, numeric])
    matrix = as_source(values, memory=options.memory, threads=options.threads, where=name)
    if as_table and isinstance(values, np.ndarray):
        table = Table(name=name, values=values, rows=rows, columns=columns, corner=corner, mixed=tuple(mixed))
        return replace(as_dataset(table, options, lone_sample), from_file=False)
    _refuse_layer(frame, options)
    say_set_aside(rows, name)
    dataset = Dataset(matrix=matrix, samples=rows, genes=columns, name=name, from_file=False)
    if as_table and has_genes_in_rows(rows, columns.index, corner, name, options):
        return _transposed(dataset, options)
    return dataset


def _refuse_layer(data: Any, options: ReadOptions) -> None:
    if options.layer is not None:
        raise InputError(f"`layer` does not apply to a {type(data).__name__}, which holds one matrix")


def _flat_names(index: pd.Index) -> pd.Index:
    """Gives an index as text, with the levels of a MultiIndex joined by underscores."""
    return text_index("_".join(map(str, name)) for name in index) if index.nlevels > 1 else text_index(index)


def _numeric_columns(frame: pd.DataFrame, name: str) -> tuple[np.ndarray, list[MixedColumn]]:
    """Gives a mask (n_columns,) of the numeric columns, and those that a stray word may have made text."""
    mixed = []
    numeric = np.array([dtype.kind in "biufc" for dtype in frame.dtypes])
    for position in np.flatnonzero(~numeric):
        column_name = frame.columns[position]
        column = frame.iloc[:, position]
        if isinstance(column.dtype, pd.CategoricalDtype) or column.dtype.kind != "O":
            continue
        if column.dropna().infer_objects().dtype.kind in "iuf":
            numeric[position] = True
            continue
        cells = column.dropna().astype(str).str.strip()
        if len(cells) and holds_numbers(cells) and not _is_label(column_name, cells):
            stray = cells[~cells.map(is_number_like) & ~cells.isin(MISSING_NUMBER)]
            fault = f"{stray.iloc[0]!r} in row {stray.index[0]}" if len(stray) else "numbers stored as text"
            error = InputError(
                f"{name}: column {column_name!r} holds {fault}. Convert it with `pandas.to_numeric`, "
                "or to a category if it is an annotation"
            )
            mixed.append(MixedColumn(str(column_name), column.astype(str).to_numpy(object), error))
    return numeric, mixed


def _is_label(column_name: object, cells: pd.Series) -> bool:
    """Whether a column of digits is an annotation, going by its name or by leading zeros."""
    return headers.is_annotation(column_name) or bool(cells.str.match(r"0\d").any())


def _row_names(frame: pd.DataFrame, labels: list[tuple[str, pd.Series]]) -> tuple[str, pd.Index]:
    """Gives the name of the index and the rows' names.

    Row numbers give way to a column of names, which is then deleted from `labels`.
    """
    index = frame.index
    is_default = isinstance(index, pd.RangeIndex)
    if index.name is None and (is_default or headers.may_be_row_numbers(map(str, index))):
        for position, (column_name, column) in enumerate(labels):
            if headers.title_matches(headers.GENE, column_name) or (
                is_default and headers.is_name(column_name) and column.is_unique
            ):
                del labels[position]
                return column_name, text_index(column)
    return str(frame.index.name or ""), _flat_names(frame.index)


def _values(frame: pd.DataFrame) -> Any:
    """Gives the frame's numbers (n_rows, n_columns): sparse if it is, else a view if pandas can give one."""
    dtypes = set(frame.dtypes)
    if all(isinstance(dtype, pd.SparseDtype) and dtype.fill_value == 0 for dtype in dtypes):
        return frame.sparse.to_coo()
    if all(isinstance(dtype, np.dtype) and dtype.kind in "iufc" for dtype in dtypes):
        return frame.to_numpy()
    return frame.to_numpy(dtype=np.float64, na_value=np.nan)


def is_arrow_file(path: Path) -> bool:
    """Whether the file is Parquet or Feather. A text table may begin with the gene PAR1 too."""
    start = _first_bytes(path)
    is_parquet = start.startswith(_PARQUET) and start[4:5] == b"\x15"  # a table would go on as text
    return start.startswith(_FEATHER) or is_parquet


def read_arrow_file(path: Path, options: ReadOptions) -> Dataset:
    """Reads a Parquet or Feather file, whole, as a dataset (n_samples, n_genes)."""
    return from_stored_frame(read_arrow_frame(path, options.memory), path, options)


def read_arrow_frame(path: Path, memory: int | None = None) -> pd.DataFrame:
    """The whole table, with its index if pandas wrote one. It is refused unread if it exceeds `memory`."""
    import pyarrow as pa
    from pyarrow import dataset

    try:
        stored = dataset.dataset(
            path, format="parquet" if _first_bytes(path).startswith(_PARQUET) else "feather"
        )
        size = _BYTES_PER_CELL * stored.count_rows() * len(stored.schema)
        if memory is not None and size > memory:
            raise InputError(
                f"Reading {path} takes {format_size(size)}, and `memory` leaves {format_size(memory)}. It is "
                "read whole: raise `memory`, or convert it to h5ad, which is streamed"
            )
        return stored.to_table().to_pandas()
    except (pa.ArrowException, OSError) as error:
        raise InputError(f"{path} cannot be read: it is damaged or cut short ({error})") from error


def _first_bytes(path: Path) -> bytes:
    with TextFile(path).open_bytes() as stream:
        return stream.read(len(_FEATHER))
