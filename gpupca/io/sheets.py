"""Sample sheets: reading one, and adding its columns to the samples it names."""

import unicodedata
from dataclasses import replace
from difflib import get_close_matches
from os import PathLike
from pathlib import Path

import numpy as np
import pandas as pd

from gpupca.errors import InputError
from gpupca.io import headers
from gpupca.io.containers import is_arrow_file, read_arrow_frame
from gpupca.io.dataset import INPUT_NAME, SOURCE, Sheet, renamed, table_of
from gpupca.io.r.file import is_r_file, read_r_frame
from gpupca.io.sheet_matching import (
    ROW_NAMES,
    Match,
    as_text,
    best_matches,
    listed_in,
    prefix_matches,
    spelling,
)
from gpupca.io.text.file import refuse_unread_format
from gpupca.io.text.layout import cleaned, find_layout, fitted, holds_numbers, is_readable, typed
from gpupca.io.text.workbook import SAMPLE_SHEET, open_text
from gpupca.messages import listing, say
from gpupca.personal import is_personal

_SHEET = "The sample sheet"
_MOST_COMPARED = 2000  # cells of the sheet, among which the nearest to a name are sought


def load_sheet(given: str | PathLike[str] | pd.DataFrame) -> Sheet:
    """Reads a sample sheet from a file or a data frame. It refuses one without rows."""
    if isinstance(given, pd.DataFrame):
        sheet = _from_frame(given)
        name = _SHEET
    elif isinstance(given, str | PathLike):
        sheet = _from_file(Path(given).expanduser())
        name = str(given)
    else:
        raise InputError(f"`sample_sheet` should be a path or a DataFrame, and is a {type(given).__name__}")
    if sheet.table.empty:
        raise InputError(f"{name} lists no samples")
    return sheet


def _from_file(path: Path) -> Sheet:
    if is_arrow_file(path):
        return _from_frame(read_arrow_frame(path))
    if is_r_file(path):
        return _from_frame(read_r_frame(path))
    file = open_text(path, SAMPLE_SHEET)
    refuse_unread_format(file)
    with file.open() as text:
        layout = find_layout(text.readlines(), file.name)
    header = layout.header.cells
    # Hand-written sheets leave out the last cells of a row when they are empty.
    rows = dict.fromkeys(tuple(fitted(row, len(header), file.name)) for row in layout.rows)
    columns = []
    first_row = []
    for number, (column_name, *cells) in enumerate(zip(header, *rows, strict=True), 1):
        if column_name or any(cells):
            default_name = f"column_{number}" if number > 1 else ROW_NAMES
            columns.append((column_name or default_name, cells))
            first_row.append(column_name)
    return Sheet(
        table=table_of(range(len(rows)), columns), delimiter=layout.delimiter, first_row=tuple(first_row)
    )


def _with_numbered_columns(sheet: Sheet) -> Sheet:
    """A file's sheet with its first row as a sample, and numbered columns."""
    say(f"{_SHEET} has no row of titles, so its columns are numbered.")
    pairs = zip(sheet.first_row, sheet.table.items(), strict=True)
    columns = [(f"column_{number}", [first, *rest]) for number, (first, (_, rest)) in enumerate(pairs, 1)]
    return Sheet(table_of(range(len(sheet) + 1), columns), sheet.delimiter)


def _from_frame(frame: pd.DataFrame) -> Sheet:
    index = [
        (column_name or ROW_NAMES, pd.Series(frame.index.get_level_values(level)))
        for level, column_name in enumerate(frame.index.names)
        if column_name not in frame.columns
    ]
    columns = [
        (str(column_name).strip(), _trimmed(column)) for column_name, column in [*frame.items(), *index]
    ]
    return Sheet(table_of(range(len(frame)), columns))


def _trimmed(column: pd.Series) -> pd.Series:
    """Gives the column with its text stripped of spaces, and empty text as missing."""
    if column.dtype.kind != "O":
        return column
    return column.map(
        lambda cell: (cleaned(cell) or np.nan) if isinstance(cell, str) else cell, na_action="ignore"
    )


def attach_sheet(samples: pd.DataFrame, sheet: Sheet, name: str) -> pd.DataFrame:
    """Gives `samples` with the sheet's columns, which replace any of the same name.

    `name` is what messages call the input. Samples that the sheet lacks get missing values.
    """
    samples = samples.set_axis(samples.index.astype(str))
    if samples.index.has_duplicates:
        repeated = listing(samples.index[samples.index.duplicated()].unique())
        raise InputError(f"{name} repeats sample names, so a sample sheet cannot tell them apart: {repeated}")
    sheet = _with_samples_in_rows(sheet, samples.index)
    by, names, match = _match(samples, sheet.table, name)
    unique_names = names.unique()
    # A column that is named after an unmatched sample shows that the file has no header.
    if sheet.first_row and match.column in unique_names[[not rows for rows in match.candidates]]:
        return attach_sheet(samples, _with_numbered_columns(sheet), name)
    sheet = replace(sheet, table=_without_lane_columns(sheet.table, match, unique_names))
    first_rows = np.array([rows[0] if rows else -1 for rows in match.candidates])
    rows = first_rows[unique_names.get_indexer(names)]  # of the sheet, for each sample; -1 if it has none
    if match.column in names[rows < 0]:
        raise InputError(
            f"{_SHEET} begins with the sample {match.column!r}: add a first row of column titles"
        )
    _say_matched(by, names, samples.index, rows, match, sheet.table)
    aligned = sheet.table.reset_index(drop=True).reindex(rows).set_axis(samples.index)
    added = _annotations(aligned.drop(columns=match.column), sheet.delimiter)
    if replaced := [column_name for column_name in added if column_name in samples]:
        say(f"{_SHEET} replaces the input's own {listing(replaced)}.")
    return _with_short_names(pd.concat([samples.drop(columns=replaced), added], axis=1), aligned)


def _with_samples_in_rows(sheet: Sheet, names: pd.Index) -> Sheet:
    """Gives the sheet, transposed if its column names are the samples' names."""
    header = pd.DataFrame({"titles": sheet.table.columns})
    is_sample = listed_in(pd.DataFrame({"names": names[:_MOST_COMPARED]}), sheet.table.columns)
    if is_sample.sum() < 2 or not best_matches(list(names), header) or best_matches(list(names), sheet.table):
        return sheet
    say(f"{_SHEET} has a column for each sample, so it is transposed.")
    others = sheet.table.loc[:, ~is_sample]
    fields = others.iloc[:, 0] if others.shape[1] else [f"row_{row + 1}" for row in range(len(sheet))]
    cells = sheet.table.loc[:, is_sample]
    columns = [("sample", cells.columns), *zip(fields, cells.to_numpy(object), strict=True)]
    if sheet.delimiter is None:  # mixed with words, a frame's numbers were stored as text
        columns[1:] = [(field, typed(as_text(pd.Series(row)))) for field, row in columns[1:]]
    return Sheet(table_of(range(cells.shape[1]), columns), sheet.delimiter)


def _without_lane_columns(sheet: pd.DataFrame, match: Match, names: pd.Index) -> pd.DataFrame:
    """Gives the sheet without the columns that differ between the rows of one sample.

    A sample may have a row for each lane or run, if those differ only in what describes the lane.
    """
    repeated = {name: rows for name, rows in zip(names, match.candidates, strict=True) if len(rows) > 1}
    if not repeated:
        return sheet
    differs = pd.DataFrame(
        [sheet.iloc[rows].nunique(dropna=False) > 1 for rows in repeated.values()], list(repeated)
    ).drop(columns=match.column)
    varying = differs.columns[differs.any()]
    for column_name in varying:
        is_systematic = sheet[column_name].is_unique or (len(differs) > 1 and differs[column_name].all())
        has_agreement = len(varying) < differs.shape[1]
        if not (headers.has_word(headers.LANE, column_name) or (is_systematic and has_agreement)):
            name = differs[column_name].idxmax()
            values = listing(sheet[column_name].iloc[repeated[name]].unique())
            raise InputError(
                f"{_SHEET} is ambiguous: {len(repeated[name])} rows match {name!r} in column "
                f"{match.column!r}, and give {values} for {column_name!r}. Keep one row for each sample"
            )
    left_out = f", without the columns in which they differ: {listing(varying)}" if len(varying) else ""
    which = "some samples" if is_personal(match.column, sheet[match.column]) else listing(repeated, 3)
    say(f"{_SHEET} has several rows for {which}. They were merged{left_out}.")
    return sheet.drop(columns=varying)


def _annotations(aligned: pd.DataFrame, delimiter: str | None) -> pd.DataFrame:
    """Gives the aligned sheet's columns for the samples, with a file's numbers converted from text."""
    columns = {
        column_name: column if delimiter is None else typed(column.fillna(""), delimiter)
        for column_name, column in aligned.items()
    }
    table = table_of(aligned.index, columns.items())
    if ROW_NAMES in table and (
        table[ROW_NAMES].dtype.kind in "if" or list(table[ROW_NAMES]) == list(table.index)
    ):
        table = table.drop(columns=ROW_NAMES)  # they only count the rows, or repeat the names
    for column_name, column in table.items():
        # A report repeats what is said, so personal columns are passed over.
        if column.dtype.kind == "O" and not is_personal(str(column_name), column):
            _point_out_slips(str(column_name), [str(value) for value in column.dropna().unique()])
    return table


def _point_out_slips(column_name: str, values: list[str]) -> None:
    """Tells of a word among a column's numbers, and of values that differ only in spelling.

    Neither is put right, because both can be meant: genotypes Aa and AA, or stages 1, 2 and 2b.
    """
    if holds_numbers(values) and (strays := [value for value in values if not is_readable(value, ".")]):
        say(f"The sample sheet's column {column_name!r} is read as text, because it holds {strays[0]!r}.")
    spellings: dict[str, str] = {}
    for value in values:
        key = unicodedata.normalize("NFKC", value).casefold().rstrip(".")
        first = spellings.setdefault(key, value)
        if first != value:
            say(f"{_SHEET}'s column {column_name!r} has both {first!r} and {value!r}. Is one a slip?")


def _match(samples: pd.DataFrame, sheet: pd.DataFrame, name: str) -> tuple[str, pd.Index, Match]:
    """Finds the samples in the sheet. Gives what they were sought by, its value for each, and the match.

    Samples are sought by name, and else by a column: cells, say, by the sample they came from.
    """
    keys = {"name": samples.index}
    for column in samples:
        if column in (INPUT_NAME, SOURCE, "title") or _is_key_of_sheet(column, sheet):
            keys[column] = pd.Index(samples[column].astype(object).map(str))
    by, found = _best_key(keys, sheet)
    if not found:
        if by_prefix := prefix_matches(list(samples.index), sheet):
            return "name", samples.index, _unrivalled(by_prefix)
        raise InputError(
            f"No column of the sample sheet names enough of the {len(samples):,} samples of {name}, "
            f"which are {listing(samples.index, 3)}. {_nearest(samples.index, sheet)}. Add a column that "
            "holds the samples' names as they are in the input"
        )
    match = _unrivalled(found)
    _check_one_name_a_row(match, keys[by].unique(), sheet)
    return by, keys[by], match


def _best_key(keys: dict[str, pd.Index], sheet: pd.DataFrame) -> tuple[str, list[Match]]:
    """Gives the first key of which the sheet lists the largest fraction, and its matches, if any."""
    best_fraction = 0.0
    best_key = ""
    best: list[Match] = []
    for key, names in keys.items():
        different = names.unique()
        found = best_matches(list(different), sheet)
        fraction = found[0].count / len(different) if found else 0.0
        if fraction > best_fraction:
            best_fraction = fraction
            best_key = key
            best = found
        if best_fraction == 1:
            break
    return best_key, best


def _nearest(names: pd.Index, sheet: pd.DataFrame) -> str:
    """Gives a sentence with the cells most like the first names that the sheet lacks."""
    cells = {
        cell: column_name
        for column_name, column in sheet.items()
        for cell in as_text(column[:_MOST_COMPARED])
    }
    unused = cells.keys() - set(names)
    pairs = [
        f"{near!r} (column {cells[near]!r}) for {name!r}"
        for name in names[~names.isin(cells)][:3]
        for near in get_close_matches(name, unused, n=1, cutoff=0.5)
    ]
    if pairs:
        return f"The nearest in the sheet are {listing(pairs)}"
    return f"Its columns are {listing(sheet.columns, 8)}, and the first holds {listing(sheet.iloc[:, 0], 3)}"


def _is_key_of_sheet(column_name: object, sheet: pd.DataFrame) -> bool:
    return column_name in sheet.columns and sheet[column_name].is_unique


def _unrivalled(found: list[Match]) -> Match:
    """Gives the likeliest match, and raises if one as likely would give the samples other rows."""
    named = [match for match in found if match.column != ROW_NAMES]
    match, *others = [match for match in named if headers.is_name(match.column)] or named or found
    if rivals := [other for other in others if other.candidates != match.candidates]:
        raise InputError(
            f"{_SHEET} is ambiguous: the samples match column {match.column!r} {match.how}, and other rows "
            f"of column {rivals[0].column!r} {rivals[0].how}. Give the exact names in one column"
        )
    return match


def _check_one_name_a_row(match: Match, names: pd.Index, sheet: pd.DataFrame) -> None:
    owners: dict[int, str] = {}
    for name, rows in zip(names, match.candidates, strict=True):
        if rows and owners.setdefault(rows[0], name) != name:
            raise InputError(
                f"{_SHEET} is ambiguous: {owners[rows[0]]!r} and {name!r} both match "
                f"{str(sheet[match.column].iloc[rows[0]])!r} in column {match.column!r}"
            )


def _say_matched(
    by: str, names: pd.Index, sample_names: pd.Index, rows: np.ndarray, match: Match, sheet: pd.DataFrame
) -> None:
    """Tells how the samples were matched to the sheet, and which were not.

    `names` are what each sample was sought by. They are not quoted if they are personal. `rows` (n_samples,)
    holds each sample's row of the sheet, or -1.
    """
    is_quotable = not is_personal(match.column, sheet[match.column])
    names = names if is_quotable else sample_names
    first = int(np.argmax(rows >= 0))
    example = ""
    if is_quotable and match.how != "exactly":
        example = f" ({names[first]} is {sheet[match.column].iloc[rows[first]]})"
    n_unused = len(sheet) - len({row for rows in match.candidates for row in rows})
    unused = f" Rows of the sheet that match no sample: {n_unused:,}." if n_unused else ""
    say(
        f"Matched {np.count_nonzero(rows >= 0):,} of {len(rows):,} samples by {by} to the sample sheet's "
        f"column {match.column!r}, {match.how}{example}.{unused}"
    )
    if (rows < 0).any():
        say(f"{_SHEET} lacks {listing(names[rows < 0].unique())}, whose annotations are left missing.")


def _with_short_names(samples: pd.DataFrame, sheet: pd.DataFrame) -> pd.DataFrame:
    """Renames the samples after a column of the sheet, if each cell is a short part of a long file name."""
    for column_name, column in sheet.items():
        if (
            not headers.is_name(str(column_name))
            or headers.title_matches(headers.SUBJECT, str(column_name))
            or column.dtype.kind != "O"
            or column.hasnans
            or not column.is_unique
        ):
            continue
        pairs = zip(column.astype(str), samples.index, strict=True)
        if all(
            2 * len(short) <= len(long) and f".{spelling(short)}." in f".{spelling(long)}."
            for short, long in pairs
        ):
            say(
                f"The samples take their short names from the sheet's column {column_name!r}, such as "
                f"{column.iloc[0]}; the input's names are in {INPUT_NAME!r}."
            )
            return renamed(samples, column)
    return samples
