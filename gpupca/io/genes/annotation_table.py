"""A table about genes or probes, as BioMart, NCBI, HGNC, GEO and the makers of arrays give them."""

import re
from itertools import chain, islice

import pandas as pd

from gpupca.io import headers
from gpupca.io.annotations import made_unique
from gpupca.io.text.file import TextFile
from gpupca.io.text.layout import find_layout, fitted, split_rows
from gpupca.missing import MISSING_NUMBER

_PREAMBLE = re.compile(r'"?([!^]|#[%#]|#[^\t,]* =)')  # of GEO's platform files and Affymetrix's
_EMPTY = {*MISSING_NUMBER, "---", "-"}
_HEAD_LINES = 200
_LONGEST_CELL = 400  # longer ones hold sequences or lists of terms, which would only take memory
_ASSIGNMENT = "gene_assignment"  # Affymetrix's `accession // symbol // title // band // id`


def read_annotation_table(file: TextFile) -> pd.DataFrame:
    """Every cell as text. Without a row of titles, the columns are numbered."""
    with file.open() as text:
        lines = ("\n" if _PREAMBLE.match(line) else line for line in text)
        n_skipped, first = next((pair for pair in enumerate(lines) if pair[1].strip()), (0, ""))
        head = [first, *islice(lines, _HEAD_LINES)]
        layout = find_layout(head, file.name)
        line, titles = layout.header
        rows = split_rows(chain(head[line:], lines), layout.delimiter, n_skipped + line + 1)
        cells = [[_first_entry(cell) for cell in fitted(row, len(titles), file.name)] for row in rows]
    if len(titles) <= 3 and not any(map(_is_title, titles[:2])):  # as in Cell Ranger's features.tsv
        return pd.DataFrame([titles, *cells], dtype=object)
    return _with_assignments(pd.DataFrame(cells, columns=made_unique(titles), dtype=object))


def annotation_from_frame(frame: pd.DataFrame) -> pd.DataFrame:
    """The same from a data frame, whose index may hold the ids."""
    if not isinstance(frame.index, pd.RangeIndex):
        frame = frame.reset_index(allow_duplicates=True)
    columns = (column.astype(object).where(column.notna(), "") for _, column in frame.items())
    cells = ([_first_entry(str(cell)) for cell in column] for column in columns)
    titles = made_unique(map(str, frame.columns))
    return _with_assignments(pd.DataFrame(dict(zip(titles, cells, strict=True)), dtype=object))


def _first_entry(cell: str) -> str:
    """A probe that matches several genes lists them as `A /// B`."""
    entry = cell.partition("///")[0].strip()
    return "" if entry in _EMPTY else entry[:_LONGEST_CELL]


def _is_title(cell: str) -> bool:
    return headers.is_annotation(cell) or not {"id", "gene", "symbol", "name"}.isdisjoint(headers.words(cell))


def _with_assignments(table: pd.DataFrame) -> pd.DataFrame:
    if _ASSIGNMENT not in table:
        return table
    fields = [[*map(_first_entry, cell.split(" // ")), "", "", ""] for cell in table[_ASSIGNMENT]]
    return table.assign(assigned_symbol=[row[1] for row in fields], cytoband=[row[3] for row in fields])
