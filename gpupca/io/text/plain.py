"""CSV, TSV and worksheets of no particular program, whose columns must explain themselves."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from gpupca.errors import InputError
from gpupca.io import headers
from gpupca.io.columns.choose import as_dataset
from gpupca.io.dataset import Dataset, MixedColumn, ReadOptions, Table, table_of, text_index
from gpupca.io.genes.classes import summary_rows
from gpupca.io.names import sample_name
from gpupca.io.orientation import annotation_columns
from gpupca.io.text.body import Body, ParsedRows, WordsAmongNumbers, as_table, describe_body
from gpupca.io.text.file import TextFile
from gpupca.io.text.layout import (
    Layout,
    counts_up,
    holds_numbers,
    is_header,
    is_number_like,
    is_readable,
    merged_header,
    with_numbered_columns,
)
from gpupca.messages import listing, say
from gpupca.missing import MISSING_NUMBER

_MOST_MIXED = 8  # columns with words among their numbers; more are not annotations, and each costs a read


def read_plain(file: TextFile, layout: Layout, options: ReadOptions) -> Dataset:
    """Reads a table of no known format as a dataset (n_samples, n_genes)."""
    return as_dataset(read_columns(file, layout, options), options, sample_name(file.path))


def read_columns(file: TextFile, layout: Layout, options: ReadOptions) -> Table:
    """Reads all the columns that hold numbers, whatever they mean, with the others as annotations."""
    if not layout.rows:
        raise InputError(
            f"{file.name} has no data rows under the line that begins {layout.header.cells[0][:40]!r}"
        )
    numeric = _numeric_columns(layout)
    has_header = is_header(layout.header.cells, numeric, options)  # None if that is in doubt
    if has_header:
        return _read_with_header(file, layout, numeric, options)
    table = _read(file, with_numbered_columns(layout), numeric, options)
    if has_header is None and not summary_rows(table.rows.index).any():  # htseq-count writes no header
        if counts_up(layout.header.cells):
            return _read_with_header(file, layout, numeric, options)
        raise InputError(
            f"{file.name}, line {layout.header.line:,}: {listing(layout.header.cells, 4)} could be a gene's "
            "counts or the samples' numbers. If they are titles, call the first column `gene` or `sample`; "
            "otherwise add a row of titles"
        )
    if len(table.columns) == 1:
        return replace(table, columns=table_of([sample_name(file.path)]))
    say(f"{file.name} has no header, so its columns are numbered.")
    return table


def _read_with_header(file: TextFile, layout: Layout, numeric: np.ndarray, options: ReadOptions) -> Table:
    filled = numeric & np.array(list(map(any, layout.columns)))
    filled[0] = False
    merged, annotations = merged_header(layout, filled)
    table = _read(file, merged, numeric if merged is layout else _numeric_columns(merged), options)
    if merged is not layout:
        n_rows = 1 + len(layout.rows) - len(merged.rows)
        say(f"{file.name} has {n_rows} rows of titles. Its columns are {listing(table.columns.index, 3)}.")
    if annotations:
        described = table_of(np.array(merged.header.cells, dtype=object)[filled], annotations)
        table = replace(table, columns=described.reindex(table.columns.index))
    if not headers.is_name(table.corner):
        say(f"{file.name}: took the row names from column {table.corner!r}.")
    return table


def _numeric_columns(layout: Layout) -> np.ndarray:
    return np.array([holds_numbers(column) for column in layout.columns])


def _read(file: TextFile, layout: Layout, numeric: np.ndarray, options: ReadOptions) -> Table:
    """Reads the rows under the layout's header, and names them by the likeliest text column.

    `numeric` (n_columns,) is a mask of the columns whose first cells hold numbers.
    """
    known = annotation_columns(text_index(layout.header.cells), options)
    numeric = numeric & ~known & ~_unnamed_or_naming(layout.header.cells, layout.columns, numeric)
    body, rows, faults = _read_body(describe_body(file, layout, numeric), options)
    text_names = [name for name, is_numeric in zip(body.header, body.numeric, strict=True) if not is_numeric]
    key = headers.naming_column(text_names, list(rows.labels.T), starts_table=not body.numeric[0])
    mixed = tuple(_mixed_columns(body, rows, known, faults))
    table = replace(as_table(body, rows, key), corner="" if key is None else text_names[key], mixed=mixed)
    return _without_footnotes(table)


def _without_footnotes(table: Table) -> Table:
    """Gives the table without the sentences and stray numbers that people write below one."""
    end = len(table.rows)
    while end > 1:
        name = table.rows.index[end - 1]
        n_filled = np.count_nonzero(~np.isnan(table.values[end - 1]))
        is_sentence = " " in name and n_filled == 0
        is_stray = not name and 2 * n_filled < len(table.columns)
        if not (is_sentence or is_stray):
            break
        end -= 1
    if end == len(table.rows):
        return table
    say(f"{table.name}: left out the notes below row {table.rows.index[end - 1]!r}.")
    return table.without_rows(np.arange(len(table.rows)) >= end)


def _read_body(body: Body, options: ReadOptions) -> tuple[Body, ParsedRows, dict[int, InputError]]:
    """Reads the body, and reads it again with any column that turns out to hold words as text.

    Gives the body as it was finally read, its rows, and the first fault of each such column.
    """
    faults: dict[int, InputError] = {}
    while True:
        try:
            return body, body.read(options), faults
        except WordsAmongNumbers as error:
            faults |= error.faults
            numeric = body.numeric.copy()
            numeric[list(faults)] = False
            if len(faults) > _MOST_MIXED or not numeric.any():
                raise next(iter(faults.values())) from None
            body = replace(body, numeric=numeric)


def _unnamed_or_naming(header: list[str], columns: list[tuple[str, ...]], numeric: np.ndarray) -> np.ndarray:
    """Gives a mask (n_columns,) of the columns that are no samples, even if they hold numbers.

    Those are the ones without a name, and a first one of different whole numbers if it is called as names are
    or nothing else names the rows.
    """
    labels = np.array([not name for name in header])
    first = columns[0]
    has_names = any(len(set(columns[column])) == len(first) for column in np.flatnonzero(~numeric))
    is_key = headers.is_name(header[0]) or not has_names
    if is_key and len(header) > 1 and len(set(first)) == len(first) and all(map(str.isdigit, first)):
        labels[0] = True  # such as Entrez ids under a header that is not known
    return labels


def _mixed_columns(
    body: Body, rows: ParsedRows, known: np.ndarray, faults: dict[int, InputError]
) -> Iterator[MixedColumn]:
    """Yields the columns that were read as text, though they hold numbers and could be samples."""
    for column, cells in zip(np.flatnonzero(~body.numeric).tolist(), rows.labels.T, strict=True):
        if known[column] or (column == 0 and column not in faults):
            continue
        if not (column in faults or holds_numbers(cells)) or not any(map(is_number_like, cells)):
            continue
        if not body.header[column]:
            _check_stray(body, column, cells)
            continue
        row = next(at for at, cell in enumerate(cells) if not is_readable(cell, body.decimal))
        error = faults.get(column) or body.not_a_number(f"data row {row + 1:,}", column, cells[row])
        yield MixedColumn(body.header[column], cells, error)


def _check_stray(body: Body, column: int, cells: np.ndarray) -> None:
    """Refuses an unnamed column of numbers, which may be a sample. A few are only someone's jottings."""
    filled = [cell for cell in cells if cell not in MISSING_NUMBER]
    if 4 * len(filled) > len(cells):
        raise InputError(f"{body.file.name}: column {column + 1:,} holds numbers and has no name")
    held = listing(filled, 3)
    say(f"{body.file.name}: column {column + 1:,} is no sample: it has no title, and holds only {held}.")
