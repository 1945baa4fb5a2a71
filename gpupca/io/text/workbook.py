"""Excel workbooks, a worksheet of which is read as the text it would be saved as."""

import csv
import io
import re
import warnings
from collections.abc import Iterator
from contextlib import closing, contextmanager
from itertools import islice
from pathlib import Path
from typing import IO, Any

from gpupca.errors import InputError
from gpupca.io.text.file import TextFile
from gpupca.io.text.layout import is_number_like
from gpupca.messages import listing, say

_ZIP = b"PK\x03\x04"
_XLS = b"\xd0\xcf\x11\xe0"
_EMPTY_COLUMNS = 26
SAMPLE_SHEET = re.compile("sample|meta|annot|design|pheno|coldata", re.I)  # in the title of a worksheet


class Worksheet(TextFile):
    """One worksheet of an Excel workbook, held in memory as CSV text."""

    title: str
    titles: list[str]  # of all the workbook's worksheets that hold anything

    def __init__(self, path: Path, workbook: bytes, title: str | re.Pattern[str] | None) -> None:
        super().__init__(path)
        try:
            self._text = self._saved_as_text(workbook, title)
        except InputError:
            raise
        except Exception as error:  # openpyxl passes on whatever its zip and XML parsers raise
            raise InputError(
                f"{path} is a zip archive but not a readable Excel workbook ({error}). "
                "If it holds a table, unpack it first"
            ) from error

    @contextmanager
    def open(self) -> Iterator[IO[str]]:
        self._stream = io.StringIO(self._text)
        yield self._stream

    def fraction_read(self) -> float:
        return self._stream.tell() / len(self._text)

    def _saved_as_text(self, workbook: bytes, title: str | re.Pattern[str] | None) -> str:
        import openpyxl

        text = io.StringIO()
        with (
            warnings.catch_warnings(action="ignore"),  # about styles and extensions, which are not read
            closing(openpyxl.load_workbook(io.BytesIO(workbook), read_only=True, data_only=True)) as book,
        ):
            rows = [_filled(row) for row in self._chosen(book.worksheets, title).values]
        # One far-off cell must not widen every row, so of the empty columns only the first few are kept.
        used = {column for row in rows for column in row}
        columns = sorted(used | set(range(min(max(used), len(used) + _EMPTY_COLUMNS))))
        lines = ([row.get(column) for column in columns] if row else [] for row in rows)
        csv.writer(text, lineterminator="\n").writerows(lines)
        return text.getvalue()

    def _chosen(self, sheets: list[Any], wanted: str | re.Pattern[str] | None) -> Any:
        """Gives the worksheet wanted by title, else the first that is more than a cover or a legend."""
        first_rows = {sheet: rows for sheet in sheets if (rows := _first_rows(sheet))}
        if not first_rows:
            raise InputError(f"{self.name} is empty")
        self.titles = [sheet.title for sheet in first_rows]
        if wanted in self.titles:
            self.title = str(wanted)
            return list(first_rows)[self.titles.index(self.title)]
        most_rows = max(map(len, first_rows.values()))
        long = [sheet for sheet, rows in first_rows.items() if 2 * len(rows) > most_rows]
        if isinstance(wanted, re.Pattern):
            fitting = [sheet for sheet in first_rows if wanted.search(sheet.title)]
        else:
            fitting = [
                sheet for sheet, rows in first_rows.items() if _is_matrix(sheet.title, rows, sheet in long)
            ]
        chosen = (fitting or long)[0]
        self.title = chosen.title
        if others := [title for title in self.titles if title != chosen.title]:
            say(f"Read worksheet {chosen.title!r} of {self.name}, and not {listing(others)}.")
        return chosen


def _filled(row: tuple[Any, ...]) -> dict[int, Any]:
    return {column: cell for column, cell in enumerate(row) if cell is not None}


def _first_rows(sheet: Any) -> list[list[Any]]:
    """The filled cells of the first rows that have any."""
    sheet.reset_dimensions()  # some programs state them wrongly
    return [list(cells.values()) for row in islice(sheet.values, 200) if (cells := _filled(row))]


def _is_matrix(title: str, rows: list[list[Any]], is_long: bool) -> bool:
    """Whether a worksheet's first rows hold enough numbers to be a matrix.

    A short worksheet must be mostly numbers, or it is more likely a legend or a sample sheet.
    """
    numbers = [is_number_like(str(cell)) for row in rows[1:] for cell in row]
    if is_long:
        return sum(numbers) >= len(rows) / 2
    return len(rows) > 3 and 2 * sum(numbers) > len(numbers) and not SAMPLE_SHEET.search(title)


def open_text(path: Path, worksheet: str | re.Pattern[str] | None = None) -> TextFile:
    """Gives the text of a file, or of one worksheet if it is a workbook."""
    file = TextFile(path)
    with file.open_bytes() as stream:
        start = stream.read(len(_ZIP))
        if start == _XLS:
            raise InputError(f"{path} is an old or a password-protected Excel file: save it as xlsx or CSV")
        return Worksheet(path, start + stream.read(), worksheet) if start == _ZIP else file
