"""A text table's body: described from its first rows, parsed in blocks, and made into a `Table`."""

import csv
import io
import re
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import islice, pairwise
from typing import IO, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.csv

from gpupca.errors import InputError
from gpupca.io.dataset import ReadOptions, Table, table_of
from gpupca.io.text.file import TextFile
from gpupca.io.text.layout import (
    Layout,
    cleaned,
    decimal_mark,
    fitted,
    has_grouping_points,
    is_number_like,
    is_readable,
    split_rows,
    typed,
)
from gpupca.missing import MISSING_NUMBER
from gpupca.progress import progress
from gpupca.threads import ordered_map

_BLOCK_BYTES = 2**22
_BLOCK_BYTES_A_COLUMN = 512  # Arrow spends about as long on setting up a column as on parsing this much
_WIDE = 500  # columns, from which on a table's numbers are parsed as one column
_GROWTH = 12  # the working memory of a block, as a multiple of its text
_LINES_A_CELL = 100  # the most that a quoted cell is expected to span
_SAMPLED_CELLS = 50_000  # enough to tell the decimal mark


class ParsedRows(NamedTuple):
    """Some rows of a table, as an array of their text and an array of their numbers."""

    labels: np.ndarray  # (n_rows, n_text_columns), of strings
    values: np.ndarray  # (n_rows, n_numeric_columns)


class WordsAmongNumbers(InputError):
    """Cells that are not numbers. `faults` holds the first of each column; the message is the first's."""

    def __init__(self, faults: dict[int, InputError]) -> None:
        super().__init__(*next(iter(faults.values())).args)
        self.faults = faults


@dataclass(frozen=True)
class Body:
    """Everything that must be known of a table before its rows can be parsed."""

    file: TextFile
    skipped_lines: int
    header: list[str]
    numeric: np.ndarray  # (n_columns,), a mask
    delimiter: str
    decimal: str
    end_mark: str | None = None  # text at which the table ends, if the file goes on

    def read(self, options: ReadOptions) -> ParsedRows:
        """Parses all the rows. Values come as float32 while that is exact, as it is for counts."""
        labels = []
        stored = bytearray()
        dtype = np.dtype(np.float32)
        percent = 0
        with progress(f"Reading {self.file.path.name}", 100) as advance:
            for rows, fraction in self._parsed_blocks(options):
                if rows.values.itemsize > dtype.itemsize:
                    stored = _widened(stored)
                    dtype = rows.values.dtype
                # A bytearray grows in place, so the matrix is never held twice.
                stored += np.ascontiguousarray(rows.values, dtype).reshape(-1).data
                labels.append(rows.labels)
                self._check_size(len(stored) / fraction, options.memory)
                steps = max(int(100 * fraction) - percent, 0)
                advance(steps)
                percent += steps
        if not sum(map(len, labels)):
            raise InputError(f"{self.file.name} has a header and no data rows")
        cells = np.concatenate(labels)
        return ParsedRows(cells, np.frombuffer(stored, dtype).reshape(len(cells), -1))

    def _check_size(self, expected: float, memory: int) -> None:
        if expected > memory:
            raise InputError(
                f"{self.file.name} holds about {expected / 1e6:,.0f} MB of numbers, and `memory` leaves "
                f"{memory / 1e6:,.0f} MB. Text tables are read whole: raise `memory`, or convert the table "
                "to h5ad, which is streamed"
            )

    def _parsed_blocks(self, options: ReadOptions) -> Iterator[tuple[ParsedRows, float]]:
        """Yields each block of rows in order, with the fraction of the file that ends with it."""
        room = options.memory // (4 * _GROWTH)
        n_columns = 1 if self._labels_of_wide_row else len(self.header)
        size = max(2**16, min(room, max(_BLOCK_BYTES, _BLOCK_BYTES_A_COLUMN * n_columns)))
        threads = max(1, min(options.threads, room // size))

        def numbered(text: IO[str]) -> Iterator[tuple[bytes, int, float]]:
            line = self.skipped_lines + 1
            for block in self._blocks(text, size):
                yield block, line, self.file.fraction_read()
                line += _count(block, "\n")

        def parse(item: tuple[bytes, int, float]) -> tuple[ParsedRows, float]:
            block, first_line, fraction = item
            return self._parse(block, first_line), fraction

        with self.file.open() as text:
            deque(islice(text, self.skipped_lines), maxlen=0)  # skips them without holding them
            yield from ordered_map(parse, numbered(text), threads)

    def _blocks(self, text: IO[str], size: int) -> Iterator[bytes]:
        """Yields blocks of whole rows, of about `size` characters each, up to the end mark."""
        while block := (text.read(size) + text.readline()).encode():
            if _count(block, '"') % 2:  # the block may end inside a quoted cell
                for line in islice(text, _LINES_A_CELL):
                    block += line.encode()
                    if line.count('"') % 2:
                        break
            if self.end_mark and (end := block.find(self.end_mark.encode())) >= 0:
                yield block[:end].rstrip(b'"')
                return
            yield block

    def _parse(self, block: bytes, line: int) -> ParsedRows:
        """Parses a block that starts at `line`, without its blank rows, as float32 if that is exact."""
        try:
            labels, values = self._as_one_column(block) or self._with_arrow(block, self.numeric)
        except pa.ArrowInvalid:
            labels, values = self._with_arrow(self._tidied(block, line), self.numeric)
        blank = (labels == "").all(axis=1)
        if blank.any():
            blank &= np.isnan(values).all(axis=1)
            labels = labels[~blank]
            values = values[~blank]
        with np.errstate(over="ignore"):
            narrow = values.astype(np.float32)
        is_exact = ((narrow == values) | np.isnan(narrow)).all()
        return ParsedRows(labels, narrow if is_exact else values)

    @cached_property
    def _labels_of_wide_row(self) -> re.Pattern[bytes] | None:
        """A pattern for the text cells of a line; None unless the table is wide and has them all first."""
        n_labels = np.count_nonzero(~self.numeric)
        if len(self.header) < _WIDE or not n_labels or self.numeric[:n_labels].any():
            return None
        mark = re.escape(self.delimiter)
        return re.compile(rf'(?:(?:(?:"[^"]*")+|[^"{mark}]*){mark}){{{n_labels}}}'.encode())

    def _as_one_column(self, block: bytes) -> ParsedRows | None:
        """Parses a wide table's numbers as a single column. Gives None if the block's lines do not allow it.

        Arrow spends time and memory on each column, so this saves a quarter of the time at 3,000 columns, and
        over 40% at 20,000.
        """
        if self._labels_of_wide_row is None:
            return None
        n_values = np.count_nonzero(self.numeric)
        labels = []
        numbers = []
        for line in block.removesuffix(b"\n").split(b"\n"):
            if not (found := self._labels_of_wide_row.match(line)):
                return None
            labels.append(found[0] + b"0")  # Arrow is given one number to end the line
            numbers.append(line[found.end() :])
        joined = np.frombuffer(b"\n".join([*numbers, b""]), np.uint8)
        marks = joined == ord(self.delimiter)
        starts = np.cumsum([0, *(len(line) + 1 for line in numbers)])
        if any(np.count_nonzero(marks[start:stop]) != n_values - 1 for start, stop in pairwise(starts)):
            return None
        # XOR turns each delimiter into a newline, without a branch for each byte.
        to_newline = np.uint8(ord(self.delimiter) ^ ord("\n"))
        column = joined ^ (marks * to_newline)
        values = self._with_arrow(column.data, np.array([True]), skip_empty=False).values
        named = self._with_arrow(b"\n".join(labels), self.numeric[: len(self.header) - n_values + 1])
        return ParsedRows(named.labels, values.reshape(len(numbers), n_values))

    def _with_arrow(
        self, text: bytes | memoryview, numeric: np.ndarray, *, skip_empty: bool = True
    ) -> ParsedRows:
        """Parses text with Arrow: the columns in the mask `numeric` as float64, and the others as strings."""
        number = pa.float64()
        word = pa.string()
        types = {str(column): number if is_numeric else word for column, is_numeric in enumerate(numeric)}
        table = pyarrow.csv.read_csv(
            pa.BufferReader(text or b"\n"),
            pyarrow.csv.ReadOptions(column_names=list(types), use_threads=False, block_size=len(text) + 2),
            pyarrow.csv.ParseOptions(
                delimiter=self.delimiter, newlines_in_values=True, ignore_empty_lines=skip_empty
            ),
            pyarrow.csv.ConvertOptions(
                column_types=types, null_values=list(MISSING_NUMBER), decimal_point=self.decimal
            ),
        )
        labels = np.empty((table.num_rows, np.count_nonzero(~numeric)), object)
        for target, column in enumerate(np.flatnonzero(~numeric).tolist()):
            labels[:, target] = list(map(cleaned, table.column(column).to_numpy()))
        if not table.num_rows:
            return ParsedRows(labels, np.empty((0, np.count_nonzero(numeric))))
        (batch,) = table.select(np.flatnonzero(numeric).tolist()).combine_chunks().to_batches()
        return ParsedRows(labels, batch.to_tensor(null_to_nan=True).to_numpy())

    def _tidied(self, block: bytes, first_line: int) -> bytes:
        """Gives the block without stray spaces and empty rows. Unlike Arrow, it says where a fault is."""
        text = io.StringIO()
        columns = np.flatnonzero(self.numeric)
        writer = csv.writer(text, delimiter=self.delimiter, lineterminator="\n")
        rows = list(split_rows(io.StringIO(block.decode()), self.delimiter, first_line))
        # Some programs end a line at its last filled cell. One short line in a full table is a fault, though,
        # and so is a last line that breaks off.
        n_needed = int(columns[-1]) + 1
        has_blanks = sum(len(row.cells) < n_needed for row in rows) > 1 or any(
            "" in row.cells[columns[0] : n_needed] for row in rows
        )
        faults: dict[int, InputError] = {}
        for row in rows:
            is_cut = row is rows[-1] and not block.endswith(b"\n")
            least = n_needed if is_cut or not has_blanks else 0
            cells = fitted(row, len(self.header), self.file.name, least=least)
            for column in columns.tolist():
                if column not in faults and not is_readable(cells[column], self.decimal):
                    faults[column] = self.not_a_number(f"line {row.line:,}", column, cells[column])
            writer.writerow(cells)
        if faults:
            raise WordsAmongNumbers(faults)
        return text.getvalue().encode()

    def not_a_number(self, row: str, column: int | np.integer, cell: str) -> InputError:
        """Gives the error for a cell that is not a number. `row` is its place in words, such as "line 7"."""
        advice = (
            f"Write numbers in plain digits, with {self.decimal!r} as decimal mark and no thousands separator"
            if is_number_like(cell)
            else "Correct it, or write NA for a missing value"
        )
        place = f"{self.file.name}, {row}, column {self.header[column] or int(column) + 1!r}"
        return InputError(f"{place}: {cell[:40]!r} is not a number. {advice}")


def _count(block: bytes, character: str) -> int:
    """Counts a character in the block. It is faster than `bytes.count`, and releases the GIL."""
    return int(np.count_nonzero(np.frombuffer(block, np.uint8) == ord(character)))


def _widened(stored: bytearray) -> bytearray:
    """Gives the bytes of float32 values as those of float64 ones."""
    wide = bytearray(2 * len(stored))
    np.frombuffer(wide, np.float64)[:] = np.frombuffer(stored, np.float32)
    return wide


def describe_body(file: TextFile, layout: Layout, numeric: np.ndarray, end_mark: str | None = None) -> Body:
    """Describes the rows under the layout's header, and finds their decimal mark.

    The columns in the mask `numeric` (n_columns,) are the matrix.
    """
    line, header = layout.header
    if not numeric.any():
        raise InputError(f"{file.name} has no column of numbers: its first row is {header[:5]!r:.200}")
    step = max(1, len(header) * len(layout.rows) // _SAMPLED_CELLS)
    columns = np.flatnonzero(numeric).tolist()
    sample = [
        (row.line, column, row.cells[column])
        for shift, row in enumerate(layout.rows)
        for column in columns[shift % step :: step]
        if column < len(row.cells)
    ]
    decimal = decimal_mark((cell for _, _, cell in sample), layout.delimiter)
    if decimal is None or has_grouping_points((column, cell) for _, column, cell in sample):
        line, column, cell = next(
            item for item in sample if is_number_like(item[2]) and _has_point_or_comma(item[2])
        )
        raise InputError(
            f"{file.name}, line {line:,}, column {header[column]!r}: {cell!r} may hold a thousands separator "
            "or a decimal mark. Save the table with neither separators nor decimal commas, as CSV with commas"
        )
    return Body(
        file=file,
        skipped_lines=line,
        header=header,
        numeric=numeric,
        delimiter=layout.delimiter,
        decimal=decimal,
        end_mark=end_mark,
    )


def _has_point_or_comma(cell: str) -> bool:
    return "," in cell or "." in cell


def as_table(body: Body, rows: ParsedRows, key: int | None = 0) -> Table:
    """Makes a table of parsed rows, named by the text column at `key`, or by position if it is None.

    The other text columns annotate the rows.
    """
    header = np.array(body.header, dtype=object)
    names = np.arange(len(rows.values)).astype(str) if key is None else rows.labels[:, key]
    annotations = [
        (name, typed(cells, body.delimiter))
        for position, (name, cells) in enumerate(zip(header[~body.numeric], rows.labels.T, strict=True))
        if position != key and (name or (position > 0 and any(cells)))
    ]
    return Table(
        name=body.file.name,
        values=rows.values,
        rows=table_of(names, annotations),
        columns=table_of(header[body.numeric]),
    )


def read_table(
    file: TextFile, layout: Layout, n_labels: int, options: ReadOptions, end_mark: str | None = None
) -> Table:
    """Reads a table whose first `n_labels` columns name and annotate its rows."""
    numeric = np.array(
        [position >= n_labels and bool(cell) for position, cell in enumerate(layout.header.cells)]
    )
    body = describe_body(file, layout, numeric, end_mark)
    return as_table(body, body.read(options))
