"""What the text in a cell means: a number, a missing value or a word."""

import re
import unicodedata
from collections.abc import Iterable

import numpy as np
import pandas as pd

from gpupca.missing import MISSING, MISSING_NUMBER

_GROUPED = r"\d{1,3}([.,'\s]\d{3})+"
# Broad on purpose: a column of numbers that cannot be read must be an error, and not an annotation.
_NUMBER_LIKE = re.compile(rf"[-+<>\u2212]?(({_GROUPED}|\d+)([.,]\d*)?|[.,]\d+|inf)(e[-+]?\d+)? ?%?", re.I)
_THOUSANDS = re.compile(r"-?[1-9]\d{0,2}([.,]\d{3})+")
# Leading zeros and more digits than a float holds mark an id.
_PLAIN_NUMBER = re.compile(r"[-+]?((0|[1-9][0-9]{0,14})(\.[0-9]*)?|\.[0-9]+)([eE][-+]?[0-9]+)?")


def cleaned(cell: str) -> str:
    return unicodedata.normalize("NFC", cell.strip())


def is_number_like(cell: str) -> bool:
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
    """The mark that these numbers use, or None where 1,234 could be a thousand or little more than one."""
    numbers = list(filter(is_number_like, set(cells)))
    usual, other = ",." if delimiter == ";" else ".,"
    marked = [number for number in numbers if other in number]
    if not marked or any(number.rfind(usual) > number.rfind(other) for number in numbers):
        return usual
    if all(map(_THOUSANDS.fullmatch, marked)) and (other == "," or len(marked) < len(numbers)):
        return None
    return other


def has_grouping_points(cells: Iterable[tuple[int, str]]) -> bool:
    """Whether a column reads like 92, 4.660, 12.345. What writes 92 for 92.000 would also write 4.66."""
    whole, padded = set(), set()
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
    """An annotation column as numbers if that loses nothing, else as text; NaN where missing."""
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
