"""From a table to its samples: the one place that decides it, for text, workbooks and data frames."""

from dataclasses import replace

import numpy as np
import pandas as pd

from gpupca.errors import InputError
from gpupca.io import headers
from gpupca.io.annotations import renamed, say_set_aside
from gpupca.io.columns.compare import evenly_spaced
from gpupca.io.columns.derived import total_row
from gpupca.io.columns.long_form import long_form_keys, pivoted
from gpupca.io.columns.measures import UNNAMED, find_measures, preferred
from gpupca.io.columns.roles import column_roles
from gpupca.io.columns.values import Role
from gpupca.io.dataset import Dataset, ReadOptions
from gpupca.io.layers import LayerError, choose_layer
from gpupca.io.matching import listed_in
from gpupca.io.orientation import are_genes, has_genes_in_rows
from gpupca.io.selection import matching
from gpupca.io.summaries import say_left_out, summary_rows
from gpupca.io.table import Table
from gpupca.io.text.cells import is_number_like
from gpupca.messages import listing, say

_WIDE = 100  # columns; a narrower table with samples in rows may hold variables of any kind
_COMPARED = 32  # samples, against which a column with words in it is judged


def as_dataset(table: Table, options: ReadOptions, sample_name: str) -> Dataset:
    """A table whose layout is unknown. `sample_name` is for one that holds a single sample."""
    if options.orientation != "samples-in-rows":
        if keys := long_form_keys(table):
            _refuse_mixed(table)
            column = _bare_measure(table, options.layer, _long_form_values(table))
            return _without_totals(pivoted(table, column, *keys)).with_genes_in_rows()
        if _holds_one_sample(table, options):
            return _one_sample(table, options.layer, sample_name).with_genes_in_rows()
    is_single = len(table.columns) == 1 and options.orientation == "auto"
    if is_single or has_genes_in_rows(table.rows, table.columns.index, table.corner, table.name, options):
        return with_samples_only(table, options).with_genes_in_rows()
    _refuse_mixed(table)
    say_set_aside(table.rows, table.name)
    table = table.transposed()
    if len(table.rows) > _WIDE or are_genes(table.rows.index):
        return with_samples_only(table, options, axis="rows").with_genes_in_rows()
    _refuse_layer(table, options.layer)
    is_total = np.arange(len(table.columns)) == len(table.columns) - 1
    is_total &= headers.is_total(table.columns.index[-1])
    return table.with_annotations(is_total).with_genes_in_rows()


def with_samples_only(table: Table, options: ReadOptions, axis: str = "columns") -> Table:
    """A table with genes in rows, less the columns that are no samples and the rows that are no genes."""
    n_known = len(table.rows.columns)
    if (chosen := matching(table.columns.index, options.samples)).any():
        if not chosen.all():
            say(f"{table.name}: left out {listing(table.columns.index[~chosen])}, which `samples` lacks.")
        table = _one_measure(table.with_columns(np.flatnonzero(chosen)), options)
    else:
        table = _one_measure(table, options)
        table = table.with_annotations(_annotation_mask(table, options, axis))
    _check_mixed(table, options, is_chosen=bool(chosen.any()))
    if len(table.columns) > 1 or len(table.rows.columns) > n_known:  # files of one sample come by the hundred
        say_set_aside(table.rows if axis == "columns" else table.rows.iloc[:, n_known:], table.name)
    return _without_totals(table)


def _annotation_mask(table: Table, options: ReadOptions, axis: str) -> np.ndarray:
    titles = table.columns.index
    roles = column_roles(list(titles), table.values, listed_in(options.sample_sheet, titles))
    is_sample, is_unclear = roles == Role.SAMPLE, roles == Role.UNCLEAR
    has_tests = any(headers.has_word(headers.P_VALUE, title) for title in titles)
    if has_tests and (
        is_sample.sum() < 2 or any(headers.has_word(headers.P_VALUE, t) for t in titles[is_sample])
    ):
        raise InputError(
            f"{table.name} holds test results, not samples: its numeric {axis} are {listing(titles, 8)}. "
            "Give the table of counts or abundances that was tested, or name the samples in `samples`"
        )
    if is_unclear.any():
        found = f"{listing(titles[is_sample])} look like samples, but " if is_sample.any() else ""
        raise InputError(
            f"{table.name}: {found}the values do not show whether these {axis} are samples or annotations: "
            f"{listing(titles[is_unclear], 12)}. Name the samples in `samples` (--samples), which also takes "
            "patterns such as 'WT_*', or '*' for all"
        )
    return ~is_sample


def _one_measure(table: Table, options: ReadOptions) -> Table:
    """Of several columns for each sample, keeps one, under the sample's name."""
    titles = table.columns.index
    measures = find_measures(list(titles), table.values)
    in_sheet = listed_in(options.sample_sheet, titles, exactly=True) if measures else np.zeros(0, bool)
    listed = [measure for measure, columns in measures.items() if in_sheet[list(columns.values())].any()]
    if not measures or (len(listed) > 1 and options.layer is None):
        _refuse_layer(table, options.layer)
        return table
    if options.layer is not None:
        measure = _named_measure(table, options.layer, list(measures))
    else:
        firsts = (table.values[:, min(columns.values())] for columns in measures.values())
        measure = listed[0] if listed else preferred(measures, firsts)
        say(
            f"{table.name} has {len(measures)} columns for each sample. Read {measure!r}; `layer` chooses "
            f"among {listing(measures, 8)}."
        )
    others = {column for other in measures.keys() - {measure} for column in measures[other].values()}
    kept = np.setdiff1d(np.arange(len(titles)), list(others - set(measures[measure].values())))
    table = table.with_columns(kept)
    if measure == UNNAMED:
        return table
    names = {column: name for name, column in measures[measure].items()}
    return replace(table, columns=renamed(table.columns, [names.get(at, titles[at]) for at in kept]))


def _holds_one_sample(table: Table, options: ReadOptions) -> bool:
    """Whether the titles say what was measured, and not in which samples."""
    titles = table.columns.index
    if not any(map(headers.is_measure, titles[:_WIDE])) or matching(titles, options.samples).any():
        return False
    n_other = sum(
        not (headers.is_measure(title) or headers.has_word(headers.UNIT, title)) for title in titles
    )
    return n_other < 2 and len(titles) < 8 and titles.is_unique


def _one_sample(table: Table, layer: str | None, sample_name: str) -> Table:
    measures = [title for title in table.columns.index if headers.is_measure(title)]
    table = table.one_sample(_bare_measure(table, layer, measures), sample_name)
    if any(headers.is_measure(column.title) for column in table.mixed):
        _refuse_mixed(table)
    return _without_totals(table)


def _long_form_values(table: Table) -> list[str]:
    titles = list(table.columns.index)
    return [title for title in titles if headers.is_measure(title)] or titles


def _bare_measure(table: Table, layer: str | None, measures: list[str]) -> int:
    """The position of the column to read, in a table that has one for each measure."""
    titles = list(table.columns.index)
    if layer is not None:
        return titles.index(_named_measure(table, layer, titles))
    if len(measures) > 1 and not headers.is_measure(measures[0]):
        raise choose_layer(f"{table.name} is in long form, and has several columns of numbers", titles)
    measure = preferred(measures, (table.values[:, titles.index(title)] for title in measures))
    if len(titles) > 1:
        # Without the file's name, this is said once for a hundred files.
        say(f"Read the column {measure!r}. `layer` chooses among {listing(titles, 8)}.")
    return titles.index(measure)


def _named_measure(table: Table, layer: str, measures: list[str]) -> str:
    alike = [measure for measure in measures if headers.words(measure) == headers.words(layer)]
    if not alike:
        raise choose_layer(f"{table.name} has no measure {layer!r}", measures)
    return layer if layer in measures else alike[0]


def _refuse_layer(table: Table, layer: str | None) -> None:
    if layer is not None:
        raise LayerError(f"{table.name} holds one matrix: leave out `layer`")


def _refuse_mixed(table: Table) -> None:
    if table.mixed:
        raise table.mixed[0].error


def _check_mixed(table: Table, options: ReadOptions, *, is_chosen: bool) -> None:
    """A sample must not pass as an annotation because one of its cells is amiss."""
    samples = table.with_columns(np.arange(len(table.columns))[evenly_spaced(len(table.columns), _COMPARED)])
    for title, cells, error in table.mixed:
        titles = samples.columns.index.append(pd.Index([title]))
        if is_chosen:
            is_sample = matching(titles, options.samples)[-1]
        else:
            numbers = pd.to_numeric(cells, errors="coerce").astype(float)
            values = np.column_stack([samples.values, numbers])
            is_sample = (
                any(map(is_number_like, set(cells[np.isnan(numbers)])))  # numbers in a form that is not read
                or listed_in(options.sample_sheet, titles)[-1]
                or column_roles(list(titles), values, np.zeros(len(titles), bool))[-1] != Role.ANNOTATION
            )
        if is_sample:
            raise error


def _without_totals(table: Table) -> Table:
    """A total may or may not count htseq-count's summary rows, so it is sought with them and without."""
    unwanted = summary_rows(table.rows.index)
    unwanted[-1] |= headers.is_total(table.rows.index[-1])
    compared = table.values[:, evenly_spaced(len(table.columns), 8)]
    if (total := total_row(compared)) is not None:
        unwanted[total] = True
    elif unwanted.any() and (total := total_row(compared[~unwanted])) is not None:
        unwanted[np.flatnonzero(~unwanted)[total]] = True
    if not unwanted.any():
        return table
    if len(table.columns) > 1:  # in a file of one sample they are expected
        say_left_out(table.name, table.rows.index[unwanted])
    return table.without_rows(unwanted)
