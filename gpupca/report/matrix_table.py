"""A normalised matrix as a table with genes in rows, written a block of genes at a time."""

from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from gpupca.report.tables import safe_text
from gpupca.threads import ordered_map

_CORNER = "gpupca_gene"  # the first cell


def write_matrix_table(
    path: Path,
    delimiter: str,
    genes: pd.DataFrame,
    samples: pd.Index,
    blocks: Iterable[np.ndarray],
    threads: int,
) -> None:
    """The index and any columns of `genes` begin the rows."""
    header = _cells([_CORNER, *genes.columns, *samples], delimiter).to_pylist()
    labels = [_cells(names, delimiter) for names in (genes.index, *(column for _, column in genes.items()))]

    def numbered() -> Iterator[tuple[list[pa.Array], np.ndarray]]:
        start = 0
        for block in blocks:
            yield [cells[start : start + len(block)] for cells in labels], block
            start += len(block)

    with path.open("wb") as file:
        file.write(f"{delimiter.join(header)}\n".encode())
        file.writelines(ordered_map(lambda part: _lines(*part, delimiter), numbered(), threads))


def _cells(names: Iterable[object], delimiter: str) -> pa.Array:
    cells = safe_text(list(names)).dictionary_decode().fill_null("")
    quoted = pc.replace_substring_regex(pc.replace_substring(cells, '"', '""'), r"(?s)^(.*)$", r'"\1"')
    return pc.if_else(pc.match_substring_regex(cells, f'["{delimiter}\r\n]'), quoted, cells)


def _lines(labels: list[pa.Array], block: np.ndarray, delimiter: str) -> pa.Buffer:
    """Arrow's own CSV writer pays for each column, and a table may have one for each cell."""
    between, newline, nothing = (pa.scalar(text, pa.large_string()) for text in (delimiter, "\n", ""))
    numbers = pa.array(block.ravel()).cast(pa.large_string())
    rows = pa.LargeListArray.from_arrays(np.arange(len(block) + 1) * block.shape[1], numbers)
    lines = pc.binary_join_element_wise(*labels, pc.binary_join(rows, between), between)
    ended = pc.binary_join_element_wise(lines, newline, nothing)
    return ended.buffers()[2][: pc.sum(pc.binary_length(ended)).as_py()]
