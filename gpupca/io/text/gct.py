"""GCT 1.2 and 1.3: a version, the sizes, then a table. 1.3 has sample annotations under its header."""

import re
from dataclasses import replace
from itertools import islice

import numpy as np

from gpupca.errors import InputError
from gpupca.io.dataset import ReadOptions, Table, table_of
from gpupca.io.text.body import read_table
from gpupca.io.text.file import TextFile
from gpupca.io.text.layout import Layout, Row, find_delimiter, fitted, split_rows, typed

_NULL = "-666"  # how the Connectivity Map writes a missing value


def is_gct(file: TextFile) -> bool:
    """Whether the file begins with the version line of GCT 1.2 or 1.3."""
    return re.fullmatch(r'"?#1\.[23][\s,;"]*', file.head[0]) is not None


def read_gct(file: TextFile, options: ReadOptions) -> Table:
    """Reads the table (n_genes, n_samples), which must have the sizes that the file states."""
    sizes = [int(size) for size in re.findall(r"\d+", "".join(file.head[1:2]))]
    if len(sizes) not in (2, 4):
        raise InputError(f"{file.name}, line 2: a GCT file states its 2 or 4 sizes here")
    n_genes, n_samples = sizes[:2]
    n_gene_fields, n_sample_fields = sizes[2:] or (1, 0)  # 1.2 has only a description of each gene
    n_labels = 1 + n_gene_fields
    delimiter = find_delimiter(file.head)
    with file.open() as text:
        rows = split_rows(islice(text, 2, None), delimiter, first_line=3)
        top = list(islice(rows, min(1 + n_sample_fields, 2**31)))
        first_rows = list(islice(rows, 20))
    if not first_rows:
        raise InputError(f"{file.name} has no data rows")
    header = top[0].cells
    table = read_table(file, Layout(delimiter, Row(top[-1].line, header), first_rows), n_labels, options)
    if table.values.shape != (n_genes, n_samples):
        raise InputError(
            f"{file.name}: line 2 promises {n_genes:,} rows of {n_samples:,} samples, and the file holds "
            f"{len(table.rows):,} rows of {len(table.columns):,}"
        )
    if "1.3" in file.head[0]:  # in 1.2, which holds intensities, it is a value like any other
        table.values[table.values == int(_NULL)] = np.nan
    fields = [
        (cells[0], typed("" if cell == _NULL else cell for cell in cells[n_labels : n_labels + n_samples]))
        for cells in (fitted(row, len(header), file.name) for row in top[1:])
    ]
    return replace(table, columns=table_of(table.columns.index, fields))
