"""How a text table is laid out: its delimiter, its header, and what the text in a cell means."""

import csv
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, islice, pairwise, takewhile, zip_longest
from typing import NamedTuple

import numpy as np
import pandas as pd

from gpupca.errors import InputError
from gpupca.io import headers
from gpupca.io.dataset import ReadOptions, text_index
from gpupca.io.headers import is_name
from gpupca.io.orientation import is_gene_id
from gpupca.io.sheet_matching import listed_in
from gpupca.io.text.file import unclosed_quote
from gpupca.missing import MISSING, MISSING_NUMBER

_GROUPED = r"\d{1,3}([.,'\s]\d{3})+"
# Broad on purpose: a column of numbers that cannot be read must be an error, and not an annotation.
_NUMBER_LIKE = re.compile(rf"[-+<>\u2212]?(({_GROUPED}|\d+)([.,]\d*)?|[.,]\d+|inf)(e[-+]?\d+)? ?%?", re.I)
_THOUSANDS = re.compile(r"-?[1-9]\d{0,2}([.,]\d{3})+")
# Leading zeros and more digits than a float holds mark an id.
_PLAIN_NUMBER = re.compile(r"[-+]?((0|[1-9][0-9]{0,14})(\.[0-9]*)?|\.[0-9]+)([eE][-+]?[0-9]+)?")

_DELIMITERS = "\t;,|"  # on a tie the earlier wins, since commas may also be decimal marks
_LAYOUT_ROWS = 50  # enough to tell a layout
_MOST_DETAILS = 10  # rows above a header
_MOST_EXTRA_ROWS = 10  # of a header, after its first


def cleaned(cell: str) -> str:
    """Gives a cell without surrounding spaces, and with its accents in one Unicode form (NFC)."""
    return unicodedata.normalize("NFC", cell.strip())


def is_number_like(cell: str) -> bool:
    """Whether a cell is meant as a number, even if it is one that cannot be read, such as `<5` or `7%`."""
    return _NUMBER_LIKE.fullmatch(cell) is not None


def is_readable(cell: str, decimal: str) -> bool:
    """Whether the cell can stand in a matrix: a number with this decimal mark, or a missing value."""
    try:
        float(cell.replace(decimal, "."))
    except ValueError:
        return cell in MISSING_NUMBER
    return cell.isascii() and "_" not in cell and (decimal == "." or "." not in cell)


def holds_numbers(column: Iterable[str]) -> bool:
    """Whether at least half of the different values look like numbers. True if all are missing."""
    values = set(column).difference(MISSING_NUMBER)
    return 2 * sum(map(is_number_like, values)) >= len(values)


def decimal_mark(cells: Iterable[str], delimiter: str) -> str | None:
    """Gives the cells' decimal mark, or None where 1,234 could be a thousand or little more than one."""
    numbers = list(filter(is_number_like, set(cells)))
    usual = "," if delimiter == ";" else "."
    other = "." if usual == "," else ","
    marked = [number for number in numbers if other in number]
    if not marked or any(number.rfind(usual) > number.rfind(other) for number in numbers):
        return usual
    if all(map(_THOUSANDS.fullmatch, marked)) and (other == "," or len(marked) < len(numbers)):
        return None
    return other


def has_grouping_points(cells: Iterable[tuple[int, str]]) -> bool:
    """Whether a column reads like 92, 4.660, 12.345. What writes 92 for 92.000 would also write 4.66.

    `cells` are pairs of a column's position and a cell of it.
    """
    whole = set()
    padded = set()
    for column, cell in cells:
        if _THOUSANDS.fullmatch(cell):
            if cell.endswith("0"):
                padded.add(column)
        elif cell.isdigit() and len(cell) <= 3:
            if cell != "0":
                whole.add(column)
        elif is_number_like(cell):
            return False
    return not whole.isdisjoint(padded)


def typed(column: Iterable[str], delimiter: str = "\t") -> np.ndarray:
    """Gives an annotation column (n_rows,) as numbers if that loses nothing, else as text; NaN if missing."""
    codes, values = pd.factorize(np.array(list(column), dtype=object))
    present = ~pd.Index(values, dtype=object).isin(MISSING)
    texts = values[present]
    if all(map(is_number_like, texts)):
        mark = decimal_mark(texts, delimiter)
        plain = [text.translate({ord(","): ".", ord("."): ","}) for text in texts] if mark == "," else texts
        if mark and all(map(_PLAIN_NUMBER.fullmatch, plain)):
            numbers = np.full(len(values), np.nan, dtype=object)
            numbers[present] = plain
            numbers = pd.to_numeric(numbers)
            if len(set(numbers[present])) == len(texts):  # 1.1 and 1.10 may be two labels
                return numbers[codes]
            values[present] = plain
    return np.where(present, values, np.nan)[codes]


class Row(NamedTuple):
    """The cells of one row of a text table, and where the row is in the file."""

    line: int  # the number of its last line
    cells: list[str]


@dataclass(frozen=True)
class Layout:
    """A text table's delimiter, its header and its first rows."""

    delimiter: str
    header: Row  # as wide as the rows; whether it holds names or values is for the caller to tell
    rows: list[Row]  # those under the header, as far as the given lines go

    @cached_property
    def columns(self) -> list[tuple[str, ...]]:
        """The cells of `rows` under each cell of the header, with short rows padded."""
        cells = zip_longest(self.header.cells, *(row.cells for row in self.rows), fillvalue="")
        return [column[1:] for column in cells][: len(self.header.cells)]


def split_rows(lines: Iterable[str], delimiter: str, first_line: int = 1) -> Iterator[Row]:
    """Yields the rows that hold anything, with their cells trimmed."""
    for line, cells in _split_lines(lines, delimiter):
        if any(trimmed := list(map(cleaned, cells))):
            yield Row(first_line + line, trimmed)


def _split_lines(lines: Iterable[str], delimiter: str) -> Iterator[tuple[int, list[str]]]:
    """Yields each row's cells, with the position of its last line.

    `csv` limits a cell's length for the whole process, so it gets only the lines that have quotes.
    """
    numbered = enumerate(lines)
    for number, line in numbered:
        if '"' not in line:
            yield number, line.rstrip("\r\n").split(delimiter)
            continue
        rest = chain([line], (following for _, following in numbered))  # a quoted cell may span lines
        reader = csv.reader(rest, delimiter=delimiter, skipinitialspace=delimiter != " ")
        cells = next(reader)
        yield number + reader.line_num - 1, cells


def find_delimiter(lines: list[str]) -> str:
    """Finds the delimiter that splits most lines into equally many cells."""
    sample = list(islice((line for line in lines if line.strip()), _LAYOUT_ROWS))

    def agreement(delimiter: str) -> int:
        widths = Counter[int]()
        with suppress(csv.Error):  # split at the wrong delimiter, a long line is one cell
            for _, cells in _split_lines(sample, delimiter):
                widths[len(cells)] += 1
        return max((count for width, count in widths.items() if width > 1), default=0)

    scores = {delimiter: agreement(delimiter) for delimiter in _DELIMITERS}
    best = max(scores, key=scores.__getitem__)
    if 2 * scores[best] < len(sample) and agreement(" ") > max(1, scores[best]):
        return " "
    return best


def find_layout(lines: list[str], name: str) -> Layout:
    """Finds the delimiter and the header of a table in its lines. `name` is what errors call the file."""
    delimiter = find_delimiter(lines)
    try:
        rows = list(split_rows(lines, delimiter))
    except csv.Error as error:
        raise unclosed_quote(name, error) from error
    if not rows:
        raise InputError(f"{name} is empty")
    width = Counter(len(row.cells) for row in reversed(rows)).most_common(1)[0][0]
    position = _header_position(rows, width)
    line, cells = rows[position]
    below = rows[position + 1 :]
    if len(cells) == width - 1 and any(any(row.cells[width - 1 :]) for row in below):
        cells = ["", *cells]  # R gives the column of row names no header cell
    return Layout(delimiter, Row(line, cells), below)


def _header_position(rows: list[Row], width: int) -> int:
    """Finds which of the rows is the header, passing over titles, comments and export details."""
    wide = _wide_rows(rows, width)
    if wide and not is_name(rows[wide[0]].cells[0]):
        for position in wide[1:_MOST_DETAILS]:
            line, cells = rows[position]
            above = rows[position - 1]
            set_apart = line > above.line + 1 or above.cells[0].startswith("#")
            if len(cells[0]) > 1 and is_name(cells[0]) and set_apart:
                return position  # under details that are as wide as the table
    n_numbers = sum(map(is_number_like, rows[-1].cells))
    for this, following in pairwise(wide):
        line, cells = rows[this]
        below = rows[following]
        set_apart = cells[0].startswith("#") or below.line > line + 1 or len(cells) < width
        if not set_apart or 2 * sum(map(is_number_like, below.cells)) >= n_numbers:
            return this
    return wide[-1] if wide else 0


def _wide_rows(rows: list[Row], width: int) -> list[int]:
    """Gives the positions of those among the first rows that are wide enough to be the header."""
    used = _used_width(rows, width)
    # A header may lack a cell as R writes it, and the names of a few trailing columns.
    return [
        position
        for position, (_, cells) in enumerate(rows[:_LAYOUT_ROWS])
        if _extent(cells) >= used
        or (_extent(cells) == len(cells) == width - 1 > 1)
        or (len(cells) == width and sum(map(bool, cells)) > max(2, used / 2))
    ]


def _used_width(rows: list[Row], width: int) -> int:
    """How far the table reaches. A few cells beyond an empty column are no part of it."""
    used = 0
    for column, cells in enumerate(zip_longest(*(row.cells[:width] for row in rows), fillvalue="")):
        n_filled = len(cells) - cells.count("")
        if n_filled and (used in (0, column) or 4 * n_filled > len(rows) + 2):
            used = column + 1
    return used


def _extent(cells: list[str]) -> int:
    """Gives the number of cells up to the last filled one."""
    return next((len(cells) - back for back, cell in enumerate(reversed(cells)) if cell), 0)


def fitted(row: Row, width: int, name: str, *, least: int = 0) -> list[str]:
    """Gives the row's cells, padded to `width`. It must have the first `least`, and any excess be empty."""
    line, cells = row
    if any(cells[width:]) or len(cells) < least:
        raise InputError(
            f"{name}, line {line:,}: {len(cells):,} cells where the table has {width:,} columns. "
            f"The line begins with {cells[0][:40]!r}"
        )
    return cells[:width] + [""] * (width - len(cells))


def is_header(first_row: list[str], numeric: np.ndarray, options: ReadOptions) -> bool | None:
    """Whether the first row names the columns; None if it may be a gene's counts or the samples' numbers.

    `numeric` (n_columns,) is a mask of the columns that hold numbers below it.
    """
    corner = first_row[0]
    cells = [cell for cell, is_numeric in zip(first_row, numeric, strict=True) if is_numeric and cell]
    if headers.is_name(corner) or not cells or not all(map(is_number_like, cells)):
        return True
    could_be_names = len(set(cells)) == len(cells) > 1 and all(map(str.isdecimal, cells))
    if not could_be_names or numeric[0] or is_gene_id(corner):
        return False
    are_names = (
        any(cell.startswith("0") and cell != "0" for cell in cells)
        or any(map(headers.is_name, headers.words(corner)))
        or " " in corner
        or listed_in(options.sample_sheet, text_index(cells)).any()
    )
    return True if are_names else None


def counts_up(first_row: list[str]) -> bool:
    """Whether the row's numbers run on as those of samples do, perhaps with one left out here and there."""
    numbers = [int(cell) for cell in first_row if cell.isdecimal()]
    return len(numbers) > 2 and all(0 < right - left < 3 for left, right in pairwise(numbers))


def with_numbered_columns(layout: Layout) -> Layout:
    """Gives the layout with its header as a row of data, under the names `column_1`, `column_2`..."""
    header = [f"column_{number}" if any(column) else "" for number, column in enumerate(layout.columns, 1)]
    return Layout(layout.delimiter, Row(layout.header.line - 1, header), [layout.header, *layout.rows])


def merged_header(layout: Layout, numeric: np.ndarray) -> tuple[Layout, list[tuple[str, list[str]]]]:
    """Gives the layout with a header of one row, and what further rows of words say about the columns.

    `numeric` (n_columns,) is a mask of the columns of numbers, and each annotation has a cell for each of
    those. If the header has only one row, `layout` itself is given back.
    """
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
    unique_level = next((level for level in levels if len(set(level)) == len(level)), None)
    names = unique_level or ["_".join(parts) for parts in zip(*levels, strict=True)]
    header = [
        next((row.cells[column] for row in reversed(rows) if any(row.cells[column : column + 1])), "")
        for column in range(len(numeric))
    ]
    if not headers.is_name(header[0]):  # it may say what its row holds, as `condition` does
        header[0] = layout.header.cells[0]
    for column, name in zip(columns, names, strict=True):
        header[column] = name
    annotations = [
        (row.cells[0] if not headers.is_name(row.cells[0]) else f"header_{number}", level)
        for number, (row, level) in enumerate(zip(rows, levels, strict=True), 1)
        if unique_level and level is not unique_level and len(set(level)) > 1
    ]
    return Layout(layout.delimiter, Row(extra[-1].line, header), below), annotations


def _unmerged(cells: list[str]) -> list[str]:
    """Fills each empty cell from its left, because a merged cell is saved in its first column only."""
    filled = cells[:1]
    for cell in cells[1:]:
        filled.append(cell or filled[-1])
    return filled
