"""GEO series matrix: `!Sample_` lines of annotations, then a table between two marks."""

from collections import defaultdict
from dataclasses import replace
from itertools import islice, takewhile

import numpy as np

from gpupca.errors import InputError
from gpupca.io.dataset import ReadOptions, Table, table_of
from gpupca.io.text.body import read_table
from gpupca.io.text.file import TextFile
from gpupca.io.text.layout import Layout, Row, find_delimiter, split_rows, typed

_BEGIN = "!series_matrix_table_begin"
_END = "!series_matrix_table_end"
_SAMPLE = "!Sample_"


def is_series_matrix(file: TextFile) -> bool:
    """Whether the file begins as a GEO series matrix does."""
    return file.head[0].lstrip('"').startswith(("!Series_", _SAMPLE, _BEGIN))


def read_series_matrix(file: TextFile, options: ReadOptions) -> Table:
    """Reads the table (n_genes, n_samples), with the `!Sample_` lines as annotations of its columns."""
    delimiter = find_delimiter(file.head)
    with file.open() as text:
        rows = split_rows(text, delimiter)
        preamble = list(takewhile(lambda row: row.cells[0] != _BEGIN, rows))
        first_rows = list(islice(takewhile(lambda row: row.cells[0] != _END, rows), 20))
    if len(first_rows) < 2:
        raise InputError(
            f"{file.name} has no data rows. For sequencing studies GEO keeps the counts in the series' "
            "supplementary files: give one of those"
        )
    layout = Layout(delimiter, header=first_rows[0], rows=first_rows[1:])
    table = read_table(file, layout, n_labels=1, options=options, end_mark=_END)
    return replace(table, columns=table_of(table.columns.index, _annotations(preamble, len(table.columns))))


def _annotations(preamble: list[Row], n_samples: int) -> list[tuple[str, np.ndarray]]:
    """Gives the name and the values (n_samples,) of each field in the `!Sample_` lines.

    Characteristics read `name: value`, and samples need not list them in the same order.
    """
    fields: dict[str, list[list[str]]] = defaultdict(lambda: [[] for _ in range(n_samples)])
    for _, (line_name, *cells) in preamble:
        if not line_name.startswith(_SAMPLE):
            continue
        field = line_name.removeprefix(_SAMPLE)
        for sample, cell in enumerate(cells[:n_samples]):
            name, colon, value = cell.partition(":")
            if colon and field.startswith("characteristics"):
                channel = "" if field.endswith("_ch1") else field.removeprefix("characteristics")
                fields[name.strip() + channel][sample].append(value.strip())
            elif cell:
                fields[field][sample].append(cell)
    return [(name, typed(map("; ".join, values))) for name, values in fields.items()]
