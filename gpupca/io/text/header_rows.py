"""How many of a table's first rows are titles: none, one or several."""

from itertools import pairwise, takewhile

import numpy as np

from gpupca.io import headers
from gpupca.io.annotations import text_index
from gpupca.io.dataset import ReadOptions
from gpupca.io.orientation import is_gene_id
from gpupca.io.sheets.matching import listed_in
from gpupca.io.text.cells import is_number_like
from gpupca.io.text.layout import Layout, Row
from gpupca.missing import MISSING_NUMBER

_MOST_EXTRA_ROWS = 10


def is_header(first_row: list[str], numeric: np.ndarray, options: ReadOptions) -> bool | None:
    """Whether the first row holds titles; None if it may be a gene's counts or the samples' numbers."""
    corner = first_row[0]
    cells = [cell for cell, is_numeric in zip(first_row, numeric, strict=True) if is_numeric and cell]
    if headers.is_name(corner) or not cells or not all(map(is_number_like, cells)):
        return True
    could_be_names = len(set(cells)) == len(cells) > 1 and all(map(str.isdecimal, cells))
    if not could_be_names or numeric[0] or is_gene_id(corner):
        return False
    are_titles = (
        any(cell.startswith("0") and cell != "0" for cell in cells)
        or any(map(headers.is_name, headers.words(corner)))
        or " " in corner
        or listed_in(options.sample_sheet, text_index(cells)).any()
    )
    return True if are_titles else None


def counts_up(first_row: list[str]) -> bool:
    """Whether its numbers run on as those of samples do, perhaps with one left out here and there."""
    numbers = [int(cell) for cell in first_row if cell.isdecimal()]
    return len(numbers) > 2 and all(0 < right - left < 3 for left, right in pairwise(numbers))


def with_numbered_columns(layout: Layout) -> Layout:
    header = [f"column_{number}" if any(column) else "" for number, column in enumerate(layout.columns, 1)]
    return Layout(layout.delimiter, Row(layout.header.line - 1, header), [layout.header, *layout.rows])


def merged_header(layout: Layout, numeric: np.ndarray) -> tuple[Layout, list[tuple[str, list[str]]]]:
    """The layout with one row of titles, and what any further rows of words say about the columns."""
    columns = np.flatnonzero(numeric).tolist()

    def over_numbers(row: Row) -> list[str]:
        return [row.cells[column] if column < len(row.cells) else "" for column in columns]

    def is_words(row: Row) -> bool:
        cells = over_numbers(row)
        words = [cell for cell in cells if cell not in MISSING_NUMBER]
        is_full = all(cells) or "" in over_numbers(layout.header)  # cells may be merged
        return (
            bool(words)
            and is_full
            and all(any(map(str.isalpha, cell)) and not is_number_like(cell) for cell in words)
        )

    extra = list(takewhile(is_words, layout.rows[:_MOST_EXTRA_ROWS]))
    below = layout.rows[len(extra) :]
    if len(columns) < 2 or not extra or not below or not any(map(is_number_like, over_numbers(below[0]))):
        return layout, []
    rows = [layout.header, *extra]
    levels = [_unmerged(over_numbers(row)) for row in rows]
    naming = next((level for level in levels if len(set(level)) == len(level)), None)
    names = naming or ["_".join(parts) for parts in zip(*levels, strict=True)]
    titles = [
        next((row.cells[column] for row in reversed(rows) if any(row.cells[column : column + 1])), "")
        for column in range(len(numeric))
    ]
    if not headers.is_name(titles[0]):  # it may say what its row holds, as `condition` does
        titles[0] = layout.header.cells[0]
    for column, name in zip(columns, names, strict=True):
        titles[column] = name
    annotations = [
        (row.cells[0] if not headers.is_name(row.cells[0]) else f"header_{number}", level)
        for number, (row, level) in enumerate(zip(rows, levels, strict=True), 1)
        if naming and level is not naming and len(set(level)) > 1
    ]
    return Layout(layout.delimiter, Row(extra[-1].line, titles), below), annotations


def _unmerged(cells: list[str]) -> list[str]:
    """A merged cell is saved in its first column only."""
    filled = cells[:1]
    for cell in cells[1:]:
        filled.append(cell or filled[-1])
    return filled
