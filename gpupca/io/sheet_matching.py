"""Which row of a sample sheet belongs to each sample, when names were altered on the way."""

import re
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd

from gpupca.io import headers
from gpupca.io.names import without_extensions

Candidates = list[list[int]]  # for each name, the rows that it could mean
ROW_NAMES = "row names"  # the name of a sheet's index, or of a first column that has none
_FIRST_WORDS = "by their first words"
_SEPARATORS = re.compile(r"[\W_]")


@dataclass(frozen=True)
class Match:
    """One way to find names in a column of a sheet: the rule in words, and each name's possible rows."""

    column: str
    how: str
    candidates: Candidates

    @property
    def count(self) -> int:
        """The number of names that have at least one row."""
        return sum(map(bool, self.candidates))

    @property
    def has_one_name_a_row(self) -> bool:
        """Whether no row is claimed by two names."""
        rows = [row for rows in self.candidates for row in rows]
        return len(rows) == len(set(rows))

    @property
    def is_clear(self) -> bool:
        """Whether no name has two rows, and no row two names."""
        return self.has_one_name_a_row and all(len(rows) < 2 for rows in self.candidates)


def best_matches(names: list[str], sheet: pd.DataFrame, least: int | None = None) -> list[Match]:
    """The ways to match most of the (different) `names` by the strictest rule that does.

    Each matches at least `least` of them, by default half.
    """
    least = least or (len(names) + 1) // 2
    if len(sheet) < least:
        return []
    columns = {str(column_name): as_text(column) for column_name, column in sheet.items()}
    columns = {column_name: cells for column_name, cells in columns.items() if len(set(cells)) >= least}
    # Numbers match some column or other by chance, so they must all match unless the column is one of ids.
    are_numbers = all(map(str.isdigit, names))
    are_positions = are_numbers and names[0] == "0"
    ids = {
        column_name
        for column_name, cells in columns.items()
        if _holds_ids(column_name, cells) and not are_positions
    }
    best: list[Match] = []
    for rule in (_identical, _respelled, _unpunctuated, _as_files, _affixed, _shortened):
        if rule is _affixed:  # finding `s1` in a column of 1, 2, 3 could be matching by position
            columns = {
                column_name: cells
                for column_name, cells in columns.items()
                if column_name in ids or not _are_digits(cells)
            }
        found = [
            Match(column=column_name, how=how, candidates=candidates)
            for column_name, cells in columns.items()
            for how, candidates in rule(names, cells)
        ]
        found = [
            match for match in found if not are_numbers or match.column in ids or match.count == len(names)
        ]
        most = max((match.count for match in found), default=0)
        to_beat = best[0].count if best else least - 1
        if most > to_beat:
            best = [match for match in found if match.count == most]
        if most == len(names):
            break
    return [match for match in best if match.is_clear] or best


def listed_in(sheet: object, names: pd.Index, *, exactly: bool = False) -> np.ndarray:
    """Gives a mask (n_names,) of the names that a sheet lists, if they are half of them or of its rows."""
    if not isinstance(sheet, pd.DataFrame):
        return np.zeros(len(names), bool)
    different = names.unique()
    is_short = len(different) <= max(200, 10 * len(sheet))  # or they are genes, and seeking them is slow
    n_expected = min(len(different), max(len(sheet), 3)) if is_short else len(different)
    least = (n_expected + 1) // 2
    # A sheet with samples in columns names them in its header.
    for table in (sheet, pd.DataFrame({"titles": sheet.columns})):
        for match in best_matches(different.tolist(), table, least):
            if match.has_one_name_a_row and (match.how == "exactly" or not exactly):
                return names.isin(different[[bool(rows) for rows in match.candidates]])
        least = max(least, 2, table.shape[1] // 2)
    return np.zeros(len(names), bool)


def prefix_matches(names: list[str], sheet: pd.DataFrame) -> list[Match]:
    """Finds columns whose rows each stand for several samples, as a patient's barcode begins theirs."""
    if _are_digits(names):
        return []
    keys = [spelling(name) for name in names]
    found = []
    for column_name, column in sheet.items():
        cells = as_text(column)
        rows = _rows_by(spelling, cells)
        is_unique = all(len(same) == 1 for same in rows.values())
        if is_unique and (_holds_ids(str(column_name), cells) or not _are_digits(cells)):
            found.append(
                Match(column=str(column_name), how=_FIRST_WORDS, candidates=_by_first_words(keys, rows))
            )
    most = max((match.count for match in found), default=0)
    return [match for match in found if match.count == most and 2 * most >= len(names)]


def _are_digits(cells: list[str]) -> bool:
    return "".join(cells).isdigit()


def _holds_ids(column_name: str, cells: list[str]) -> bool:
    """Whether a column is named as ids are, or holds numbers too large to be counting its rows."""
    is_named = column_name != ROW_NAMES and (
        headers.is_name(column_name) or headers.words(column_name)[-1:] == ["id"]
    )
    return is_named or (
        _are_digits(cells) and all(len(cell) > len(str(len(cells))) + 1 for cell in cells if cell)
    )


def as_text(column: pd.Series) -> list[str]:
    """Gives a column's cells as strings, with missing ones empty."""
    with np.errstate(invalid="ignore"):  # pandas tries an infinity as an integer
        values = column.convert_dtypes() if column.dtype.kind == "f" else column  # so that 7.0 reads 7
    return np.where(column.isna(), "", values.astype(object).map(str)).tolist()


def spelling(name: str) -> str:
    """What remains of a name after R's `make.names`, a change of case, or a spreadsheet's lost zeros."""
    key = re.sub(r"^x(?=[\d.])", "", _SEPARATORS.sub(".", name.casefold()))
    return re.sub(r"(?<!\d)0+(?=\d)", "", key)


def _rows_by(key: Callable[[str], str], cells: list[str]) -> dict[str, list[int]]:
    """Gives the rows of the filled cells, grouped by each cell's key."""
    rows = defaultdict(list)
    for row, cell in enumerate(cells):
        if cell:
            rows[key(cell)].append(row)
    return dict(rows)


def _by_key(
    key: Callable[[str], str], how: str, names: list[str], cells: list[str]
) -> Iterator[tuple[str, Candidates]]:
    """Yields the one way to match names to the cells that have the same key."""
    rows = _rows_by(key, cells)
    yield how, [rows.get(key(name), []) for name in names]


_identical = partial(_by_key, str, "exactly")
_respelled = partial(_by_key, spelling, "apart from punctuation, case and a leading X or zeros")
# Punctuation between two numbers stays, or `1_11` would be `11_1`.
_unpunctuated = partial(
    _by_key, lambda name: re.sub(r"(?<!\d)\.|\.(?!\d)", "", spelling(name)), "apart from punctuation and case"
)
_as_files = partial(
    _by_key, lambda name: spelling(without_extensions(name)), "apart from folders and file extensions"
)


def _affixed(names: list[str], cells: list[str]) -> Iterator[tuple[str, Candidates]]:
    """Yields ways to match where one side adds the same text to all names. Never both: `a_1` is not `a_2`."""
    keys = [spelling(name) for name in names]
    rows = _rows_by(spelling, cells)
    for end, step in (("suffix", 1), ("prefix", -1)):  # read backwards, a prefix is a suffix
        ours = [key[::step] for key in keys]
        theirs = {key[::step]: found for key, found in rows.items()}
        for affix in _endings(ours, sorted(theirs)):
            found = [theirs.get(key + affix, []) for key in ours]
            yield f"apart from the sheet's {end} {affix[::step].strip('.')!r}", found
        for affix in _endings(list(theirs), sorted(ours)):
            found = [theirs.get(key.removesuffix(affix), []) if key.endswith(affix) else [] for key in ours]
            yield f"apart from the input's {end} {affix[::step].strip('.')!r}", found


def _endings(short: list[str], long: list[str], tried: int = 10) -> list[str]:
    """What some of the sorted `long` names add to some `short` ones, without continuing a number."""
    endings = set()
    for name in short[:: max(1, len(short) // tried)]:
        start = bisect_left(long, name)
        for longer in long[start : start + tried]:
            ending = longer[len(name) :]
            if name and ending and longer.startswith(name) and not (name[-1] + ending[0]).isdigit():
                endings.add(ending)
    return sorted(endings)


def _shortened(names: list[str], cells: list[str]) -> Iterator[tuple[str, Candidates]]:
    """Yields ways to match where one side has only the other's first words: `WT_1` of `WT_1_S7_L001`."""
    keys = [spelling(name) for name in names]
    rows = _rows_by(spelling, cells)
    found = _by_first_words(keys, rows)
    claims: dict[str, list[int]] = {key: [] for key in keys}
    for key, own_rows in rows.items():
        claimant = next((start for start in _starts(key) if start in claims), "")
        if claimant in claims:
            claims[claimant].extend(own_rows)
    for candidates in (found, [claims[key] for key in keys]):
        if Match(
            column="", how="", candidates=candidates
        ).is_clear:  # else the column holds groups, such as `WT`
            yield _FIRST_WORDS, candidates


def _by_first_words(keys: list[str], rows: dict[str, list[int]]) -> Candidates:
    return [next((rows[start] for start in _starts(key) if start in rows), []) for key in keys]


def _starts(key: str) -> Iterator[str]:
    """Yields the key, then ever fewer of its words."""
    while key:
        yield key
        key = key.rpartition(".")[0]
