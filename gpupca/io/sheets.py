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
    if isinstance(given, pd.DataFrame):
        sheet, name = _from_frame(given), _SHEET
    elif isinstance(given, str | PathLike):
        sheet, name = _from_file(Path(given).expanduser()), str(given)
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
    columns = [
        (title or (f"column_{number}" if number > 1 else ROW_NAMES), cells)
        for number, (title, *cells) in enumerate(zip(header, *rows, strict=True), 1)
        if title or any(cells)
    ]
    first_row = tuple(title for title, *cells in zip(header, *rows, strict=True) if title or any(cells))
    return Sheet(table_of(range(len(rows)), columns), layout.delimiter, first_row)


def _without_titles(sheet: Sheet) -> Sheet:
    """A file's sheet with its first row as a sample, and numbered columns."""
    say(f"{_SHEET} has no row of titles, so its columns are numbered.")
    pairs = zip(sheet.first_row, sheet.table.items(), strict=True)
    columns = [(f"column_{number}", [first, *rest]) for number, (first, (_, rest)) in enumerate(pairs, 1)]
    return Sheet(table_of(range(len(sheet) + 1), columns), sheet.delimiter)


def _from_frame(frame: pd.DataFrame) -> Sheet:
    index = [
        (title or ROW_NAMES, pd.Series(frame.index.get_level_values(level)))
        for level, title in enumerate(frame.index.names)
        if title not in frame.columns
    ]
    columns = [(str(title).strip(), _trimmed(column)) for title, column in [*frame.items(), *index]]
    return Sheet(table_of(range(len(frame)), columns))


def _trimmed(column: pd.Series) -> pd.Series:
    if column.dtype.kind != "O":
        return column
    return column.map(
        lambda cell: cleaned(cell) or np.nan if isinstance(cell, str) else cell, na_action="ignore"
    )


def attach_sheet(samples: pd.DataFrame, sheet: Sheet, name: str) -> pd.DataFrame:
    """`samples` with the sheet's columns, which replace any of the same title."""
    samples = samples.set_axis(samples.index.astype(str))
    if samples.index.has_duplicates:
        repeated = listing(samples.index[samples.index.duplicated()].unique())
        raise InputError(f"{name} repeats sample names, so a sample sheet cannot tell them apart: {repeated}")
    sheet = _with_samples_in_rows(sheet, samples.index)
    by, names, match = _match(samples, sheet.table, name)
    if sheet.first_row and match.column in names.unique()[[not rows for rows in match.candidates]]:
        return attach_sheet(samples, _without_titles(sheet), name)
    sheet = replace(sheet, table=_without_lane_columns(sheet.table, match, names.unique()))
    first_rows = np.array([rows[0] if rows else -1 for rows in match.candidates])
    rows = first_rows[names.unique().get_indexer(names)]
    if match.column in names[rows < 0]:
        raise InputError(
            f"{_SHEET} begins with the sample {match.column!r}: add a first row of column titles"
        )
    _report(by, names, samples.index, rows, match, sheet.table)
    aligned = sheet.table.reset_index(drop=True).reindex(rows).set_axis(samples.index)
    added = _annotations(aligned.drop(columns=match.column), sheet.delimiter)
    if replaced := [title for title in added if title in samples]:
        say(f"{_SHEET} replaces the input's own {listing(replaced)}.")
    return _with_short_names(pd.concat([samples.drop(columns=replaced), added], axis=1), aligned)


def _with_samples_in_rows(sheet: Sheet, names: pd.Index) -> Sheet:
    """A sheet whose titles are the samples' names is transposed."""
    titles = pd.DataFrame({"titles": sheet.table.columns})
    is_sample = listed_in(pd.DataFrame({"names": names[:_MOST_COMPARED]}), sheet.table.columns)
    if is_sample.sum() < 2 or not best_matches(list(names), titles) or best_matches(list(names), sheet.table):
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
    """A sample may have a row for each lane or run, if those differ only in what describes the lane."""
    repeated = {name: rows for name, rows in zip(names, match.candidates, strict=True) if len(rows) > 1}
    if not repeated:
        return sheet
    differs = pd.DataFrame(
        [sheet.iloc[rows].nunique(dropna=False) > 1 for rows in repeated.values()], list(repeated)
    ).drop(columns=match.column)
    varying = differs.columns[differs.any()]
    for title in varying:
        is_systematic = sheet[title].is_unique or (len(differs) > 1 and differs[title].all())
        has_agreement = len(varying) < differs.shape[1]
        if not (headers.has_word(headers.LANE, title) or (is_systematic and has_agreement)):
            name = differs[title].idxmax()
            values = listing(sheet[title].iloc[repeated[name]].unique())
            raise InputError(
                f"{_SHEET} is ambiguous: {len(repeated[name])} rows match {name!r} in column "
                f"{match.column!r}, and give {values} for {title!r}. Keep one row for each sample"
            )
    left_out = f", without the columns in which they differ: {listing(varying)}" if len(varying) else ""
    which = "some samples" if is_personal(match.column, sheet[match.column]) else listing(repeated, 3)
    say(f"{_SHEET} has several rows for {which}. They were merged{left_out}.")
    return sheet.drop(columns=varying)


def _annotations(aligned: pd.DataFrame, delimiter: str | None) -> pd.DataFrame:
    columns = {
        title: column if delimiter is None else typed(column.fillna(""), delimiter)
        for title, column in aligned.items()
    }
    table = table_of(aligned.index, columns.items())
    if ROW_NAMES in table and (
        table[ROW_NAMES].dtype.kind in "if" or list(table[ROW_NAMES]) == list(table.index)
    ):
        table = table.drop(columns=ROW_NAMES)  # they only count the rows, or repeat the names
    for title, column in table.items():
        if column.dtype.kind == "O" and not is_personal(str(title), column):  # a report repeats what is said
            _point_out_slips(str(title), [str(value) for value in column.dropna().unique()])
    return table


def _point_out_slips(title: str, values: list[str]) -> None:
    """Neither is put right, because both can be meant: genotypes Aa and AA, or stages 1, 2 and 2b."""
    if holds_numbers(values) and (strays := [value for value in values if not is_readable(value, ".")]):
        say(f"The sample sheet's column {title!r} is read as text, because it holds {strays[0]!r}.")
    spellings: dict[str, str] = {}
    for value in values:
        key = unicodedata.normalize("NFKC", value).casefold().rstrip(".")
        if (first := spellings.setdefault(key, value)) != value:
            say(f"{_SHEET}'s column {title!r} has both {first!r} and {value!r}. Is one a slip?")


def _match(samples: pd.DataFrame, sheet: pd.DataFrame, name: str) -> tuple[str, pd.Index, Match]:
    """Samples are sought by name, and else by a column: cells, say, by the sample they came from."""
    titles = [
        title for title in samples if title in (INPUT_NAME, SOURCE, "title") or _is_shared_name(title, sheet)
    ]
    options = {"name": samples.index} | {
        title: pd.Index(samples[title].astype(object).map(str)) for title in titles
    }
    best: tuple[float, str, list[Match]] = (0.0, "", [])
    for by, names in options.items():
        different = names.unique()
        found = best_matches(list(different), sheet)
        if found and (fraction := found[0].count / len(different)) > best[0]:
            best = (fraction, by, found)
        if best[0] == 1:
            break
    _, by, found = best
    if not found and (found := prefix_matches(list(samples.index), sheet)):
        return "name", samples.index, _unrivalled(found)
    if not found:
        raise InputError(
            f"No column of the sample sheet names enough of the {len(samples):,} samples of {name}, "
            f"which are {listing(samples.index, 3)}. {_nearest(samples.index, sheet)}. Add a column that "
            "holds the samples' names as they are in the input"
        )
    match = _unrivalled(found)
    _check_one_name_a_row(match, options[by].unique(), sheet)
    return by, options[by], match


def _nearest(names: pd.Index, sheet: pd.DataFrame) -> str:
    """The cells most like the first names that the sheet lacks."""
    cells = {cell: title for title, column in sheet.items() for cell in as_text(column[:_MOST_COMPARED])}
    unused = cells.keys() - set(names)
    pairs = [
        f"{near!r} (column {cells[near]!r}) for {name!r}"
        for name in names[~names.isin(cells)][:3]
        for near in get_close_matches(name, unused, n=1, cutoff=0.5)
    ]
    if pairs:
        return f"The nearest in the sheet are {listing(pairs)}"
    return f"Its columns are {listing(sheet.columns, 8)}, and the first holds {listing(sheet.iloc[:, 0], 3)}"


def _is_shared_name(title: object, sheet: pd.DataFrame) -> bool:
    return title in sheet.columns and sheet[title].is_unique


def _unrivalled(found: list[Match]) -> Match:
    titled = [match for match in found if match.column != ROW_NAMES]
    match, *others = [match for match in titled if headers.is_name(match.column)] or titled or found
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


def _report(
    by: str, names: pd.Index, sample_names: pd.Index, rows: np.ndarray, match: Match, sheet: pd.DataFrame
) -> None:
    """`names` are what each sample was sought by. They are not quoted if they are personal."""
    is_quotable = not is_personal(match.column, sheet[match.column])
    names = names if is_quotable else sample_names
    first = int(np.argmax(rows >= 0))
    example = ""
    if is_quotable and match.how != "exactly":
        example = f" ({names[first]} is {sheet[match.column].iloc[rows[first]]})"
    n_unused = len(sheet) - len({row for rows in match.candidates for row in rows})
    say(
        f"Matched {np.count_nonzero(rows >= 0):,} of {len(rows):,} samples by {by} to the sample sheet's "
        f"column {match.column!r}, {match.how}{example}."
        + (f" Rows of the sheet that match no sample: {n_unused:,}." if n_unused else "")
    )
    if (rows < 0).any():
        say(f"{_SHEET} lacks {listing(names[rows < 0].unique())}, whose annotations are left missing.")


def _with_short_names(samples: pd.DataFrame, sheet: pd.DataFrame) -> pd.DataFrame:
    """Long file names give way to a column of sample names, if each is a short part of its long one."""
    for title, column in sheet.items():
        if (
            not headers.is_name(str(title))
            or headers.title_matches(headers.SUBJECT, str(title))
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
                f"The samples take their short names from the sheet's column {title!r}, such as "
                f"{column.iloc[0]}; the input's names are in {INPUT_NAME!r}."
            )
            return renamed(samples, column)
    return samples
