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

_BEGIN, _END, _SAMPLE = "!series_matrix_table_begin", "!series_matrix_table_end", "!Sample_"


def is_series_matrix(file: TextFile) -> bool:
    return file.head[0].lstrip('"').startswith(("!Series_", _SAMPLE, _BEGIN))


def read_series_matrix(file: TextFile, options: ReadOptions) -> Table:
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
    table = read_table(file, Layout(delimiter, first_rows[0], first_rows[1:]), 1, options, _END)
    return replace(table, columns=table_of(table.columns.index, _annotations(preamble, len(table.columns))))


def _annotations(preamble: list[Row], n_samples: int) -> list[tuple[str, np.ndarray]]:
    """Characteristics read `name: value`, and samples need not list them in the same order."""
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
