"""Where a table's header is and what separates its cells."""

import csv
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, islice, pairwise, zip_longest
from typing import NamedTuple

from gpupca.errors import InputError
from gpupca.io.headers import is_name
from gpupca.io.text.cells import cleaned, is_number_like
from gpupca.io.text.file import unclosed_quote

_DELIMITERS = "\t;,|"  # on a tie the earlier wins, since commas may also be decimal marks
_MOST_DETAILS = 10  # rows above a header
_ROWS = 50  # enough to tell a layout


class Row(NamedTuple):
    line: int  # the number of its last line
    cells: list[str]


@dataclass(frozen=True)
class Layout:
    delimiter: str
    header: Row  # as wide as the rows; whether it holds names or values is for the caller to tell
    rows: list[Row]  # those under the header, as far as the given lines go

    @cached_property
    def columns(self) -> list[tuple[str, ...]]:
        """The cells of those rows under each cell of the header."""
        cells = zip_longest(self.header.cells, *(row.cells for row in self.rows), fillvalue="")
        return [column[1:] for column in cells][: len(self.header.cells)]


def split_rows(lines: Iterable[str], delimiter: str, first_line: int = 1) -> Iterator[Row]:
    """The rows that hold anything, with their cells trimmed."""
    for line, cells in _split_lines(lines, delimiter):
        if any(trimmed := list(map(cleaned, cells))):
            yield Row(first_line + line, trimmed)


def _split_lines(lines: Iterable[str], delimiter: str) -> Iterator[tuple[int, list[str]]]:
    """`csv` limits a cell's length for the whole process, so it gets only the lines that have quotes."""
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
    """The one that splits most lines into equally many cells."""
    sample = list(islice((line for line in lines if line.strip()), _ROWS))

    def agreement(delimiter: str) -> int:
        widths = Counter[int]()
        with suppress(csv.Error):  # split at the wrong delimiter, a long line is one cell
            for _, cells in _split_lines(sample, delimiter):
                widths[len(cells)] += 1
        return max((count for width, count in widths.items() if width > 1), default=0)

    scores = {delimiter: agreement(delimiter) for delimiter in _DELIMITERS}
    best = max(scores, key=scores.__getitem__)
    return " " if 2 * scores[best] < len(sample) and agreement(" ") > max(1, scores[best]) else best


def find_layout(lines: list[str], name: str) -> Layout:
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
    """Passes over titles, comments and export details."""
    used = _used_width(rows, width)
    # A header may lack a cell as R writes it, and the names of a few trailing columns.
    wide = [
        position
        for position, (_, cells) in enumerate(rows[:_ROWS])
        if _extent(cells) >= used
        or (_extent(cells) == len(cells) == width - 1 > 1)
        or (len(cells) == width and sum(map(bool, cells)) > max(2, used / 2))
    ]
    if wide and not is_name(rows[wide[0]].cells[0]):
        for position in wide[1:_MOST_DETAILS]:
            (line, cells), above = rows[position], rows[position - 1]
            if (
                len(cells[0]) > 1
                and is_name(cells[0])
                and (line > above.line + 1 or above.cells[0][:1] == "#")
            ):
                return position  # under details that are as wide as the table
    n_numbers = sum(map(is_number_like, rows[-1].cells))
    for this, following in pairwise(wide):
        (line, cells), below = rows[this], rows[following]
        set_apart = cells[0].startswith("#") or below.line > line + 1 or len(cells) < width
        if not set_apart or 2 * sum(map(is_number_like, below.cells)) >= n_numbers:
            return this
    return wide[-1] if wide else 0


def _used_width(rows: list[Row], width: int) -> int:
    """How far the table reaches. A few cells beyond an empty column are no part of it."""
    used = 0
    for column, cells in enumerate(zip_longest(*(row.cells[:width] for row in rows), fillvalue="")):
        n_filled = len(cells) - cells.count("")
        if n_filled and (used in (0, column) or 4 * n_filled > len(rows) + 2):
            used = column + 1
    return used


def _extent(cells: list[str]) -> int:
    return next((len(cells) - back for back, cell in enumerate(reversed(cells)) if cell), 0)


def fitted(row: Row, width: int, name: str, *, least: int = 0) -> list[str]:
    """The row's cells, padded to `width`. It must have the first `least`, and any excess must be empty."""
    line, cells = row
    if any(cells[width:]) or len(cells) < least:
        raise InputError(
            f"{name}, line {line:,}: {len(cells):,} cells where the table has {width:,} columns. "
            f"The line begins with {cells[0][:40]!r}"
        )
    return cells[:width] + [""] * (width - len(cells))
