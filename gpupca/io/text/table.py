"""A text table's body, described from its first rows and read into a `Table`."""

import numpy as np

from gpupca.errors import InputError
from gpupca.io.annotations import table_of
from gpupca.io.dataset import ReadOptions
from gpupca.io.table import Table
from gpupca.io.text.body import Body, ParsedRows
from gpupca.io.text.cells import decimal_mark, has_grouping_points, is_number_like, typed
from gpupca.io.text.file import TextFile
from gpupca.io.text.layout import Layout

_CELLS = 50_000  # enough to tell the decimal mark


def describe_body(file: TextFile, layout: Layout, numeric: np.ndarray, end_mark: str | None = None) -> Body:
    """The rows under the layout's header, of which the `numeric` columns are the matrix."""
    line, header = layout.header
    if not numeric.any():
        raise InputError(f"{file.name} has no column of numbers: its first row is {header[:5]!r:.200}")
    step = max(1, len(header) * len(layout.rows) // _CELLS)
    columns = np.flatnonzero(numeric).tolist()
    sample = [
        (row.line, column, row.cells[column])
        for shift, row in enumerate(layout.rows)
        for column in columns[shift % step :: step]
        if column < len(row.cells)
    ]
    decimal = decimal_mark((cell for _, _, cell in sample), layout.delimiter)
    if decimal is None or has_grouping_points((column, cell) for _, column, cell in sample):
        line, column, cell = next(item for item in sample if is_number_like(item[2]) and _has_mark(item[2]))
        raise InputError(
            f"{file.name}, line {line:,}, column {header[column]!r}: {cell!r} may hold a thousands separator "
            "or a decimal mark. Save the table with neither separators nor decimal commas, as CSV with commas"
        )
    return Body(file, line, header, numeric, layout.delimiter, decimal, end_mark)


def _has_mark(cell: str) -> bool:
    return "," in cell or "." in cell


def as_table(body: Body, rows: ParsedRows, key: int | None = 0) -> Table:
    """Names the rows by the text column at `key`, or by their position. The others annotate them."""
    header = np.array(body.header, dtype=object)
    names = np.arange(len(rows.values)).astype(str) if key is None else rows.labels[:, key]
    annotations = [
        (title, typed(cells, body.delimiter))
        for position, (title, cells) in enumerate(zip(header[~body.numeric], rows.labels.T, strict=True))
        if position != key and (title or (position > 0 and any(cells)))
    ]
    return Table(body.file.name, rows.values, table_of(names, annotations), table_of(header[body.numeric]))


def read_table(
    file: TextFile, layout: Layout, n_labels: int, options: ReadOptions, end_mark: str | None = None
) -> Table:
    """A table whose first `n_labels` columns name and annotate its rows."""
    numeric = np.array(
        [position >= n_labels and bool(cell) for position, cell in enumerate(layout.header.cells)]
    )
    body = describe_body(file, layout, numeric, end_mark)
    return as_table(body, body.read(options))
