"""A file as lines of text, however it was compressed, encoded or saved; and the formats that are refused."""

import bz2
import codecs
import csv
import io
import lzma
import re
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import IO, Any

from isal import igzip, isal_zlib

from gpupca.errors import InputError

_UNPACKERS: dict[bytes, Any] = {b"\x1f\x8b": igzip.open, b"BZh": bz2.open, b"\xfd7zXZ": lzma.open}
_UNREADABLE: Any = (OSError, EOFError, isal_zlib.error, lzma.LZMAError)  # isal's stubs mistype its error
_UTF_16_MARKS = (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
_HEAD_CHARACTERS = 2**18
_FEWEST_HEAD_LINES = 5
_MOST_HEAD_LINES = 1000

# How each begins, what it is, and the way on.
_UNREAD_FORMATS = [
    (
        r"\^(DATABASE|DATASET|SERIES|SAMPLE|PLATFORM|Annotation)\b",
        "a GEO SOFT file",
        "Give the study's series matrix file (GSE..._series_matrix.txt.gz), or its table of counts",
    ),
    (
        r"<Header>[\s,]*FileVersion",
        "a NanoString RCC file",
        "Export the samples' counts as one table, as nSolver does, and give that",
    ),
    (
        r"(\d+[ \t]+\d+[ \t]+1\s*\n#|#numeric\s)",
        "a CLS file of class labels",
        "Its labels go by position, so write a sample sheet with a column of sample names and one of classes",
    ),
    (
        r"\[CEL\]",
        "an Affymetrix CEL file of raw probe intensities",
        "Summarise the arrays first, as with RMA, and give that table",
    ),
]


def _as_windows_text(error: UnicodeError) -> tuple[str, int]:
    """Decodes bytes that are not UTF-8 as accents that Windows wrote, however late in the file they come."""
    if not isinstance(error, UnicodeDecodeError) or error.encoding != "utf-8":
        raise error
    return error.object[error.start : error.end].decode("cp1252"), error.end


codecs.register_error("gpupca.cp1252", _as_windows_text)


def unclosed_quote(name: str, error: csv.Error) -> InputError:
    """Gives the error for a file that `csv` cannot split, which is mostly for an open quotation mark."""
    return InputError(f"{name} cannot be split into cells: is a quotation mark left open? ({error})")


class TextFile:
    """A file of text, which may be compressed with gzip, bzip2 or xz, and can be opened again and again."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.name = str(path)

    @contextmanager
    def open(self) -> Iterator[IO[str]]:
        """Opens the text at its start, with every kind of line end as a newline."""
        with self.open_bytes() as stream:
            encoding = "utf_16" if stream.peek(2).startswith(_UTF_16_MARKS) else "utf_8_sig"
            try:
                yield io.TextIOWrapper(stream, encoding, errors="gpupca.cp1252")
            except UnicodeDecodeError as error:
                raise self._not_text() from error
            except csv.Error as error:
                raise unclosed_quote(self.name, error) from error

    @contextmanager
    def open_bytes(self) -> Iterator[io.BufferedReader]:
        """Opens the decompressed bytes at their start. A failure to read them becomes an `InputError`."""
        try:
            with self.path.open("rb") as self._stored:
                start = self._stored.peek()
                unpack = next((call for magic, call in _UNPACKERS.items() if start.startswith(magic)), None)
                yield unpack(self._stored) if unpack else self._stored
        except _UNREADABLE as error:
            cause = getattr(error, "strerror", None) or f"it is damaged or cut short ({error})"
            raise InputError(f"{self.name} cannot be read: {cause}") from error

    def fraction_read(self) -> float:
        """How far the open text has been read, from 0 to 1."""
        return self._stored.tell() / self.path.stat().st_size

    @cached_property
    def head(self) -> list[str]:
        """The first lines, from which the format and the layout are told."""
        with self.open() as text:
            lines = text.readlines(_HEAD_CHARACTERS)[:_MOST_HEAD_LINES]
            while len(lines) < _FEWEST_HEAD_LINES and (line := text.readline()):
                lines.append(line)
        if not any(map(str.strip, lines)):
            raise InputError(f"{self.name} is empty")
        start = "".join(lines)
        if "\0\0" in start or 10 * start.count("\0") > len(start):
            raise self._not_text()
        return lines

    def _not_text(self) -> InputError:
        return InputError(
            f"{self.name} is not text in UTF-8, UTF-16 or Windows-1252, nor a format that gpupca reads"
        )


def refuse_unread_format(file: TextFile) -> None:
    """Raises, with advice, if the file begins like a known format that gpupca does not read."""
    start = "".join(file.head[:5]).lstrip()
    for pattern, kind, advice in _UNREAD_FORMATS:
        if re.match(pattern, start):
            raise InputError(f"{file.name} is {kind}, which gpupca does not read. {advice}")


def refuse_maxquant(file: TextFile, header: list[str]) -> None:
    """Raises, with advice, if the header is that of MaxQuant's output.

    Its many columns for each sample include peptide counts, which must not be taken for read counts.
    """
    if {"Protein IDs", "Majority protein IDs", "Leading razor protein"} & {*header} and "Peptides" in header:
        raise InputError(
            f"{file.name} is MaxQuant's output, which gpupca does not read as it is. Remove the contaminants "
            "and reverse hits, log the LFQ intensities with zeros as missing, and give that table"
        )
