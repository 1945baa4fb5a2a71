"""From a table to its samples and genes: the one place that decides it, for any kind of table."""

from dataclasses import replace

import numpy as np
import pandas as pd

from gpupca.errors import InputError
from gpupca.io import headers
from gpupca.io.columns.compare import evenly_spaced, fractional_part
from gpupca.io.columns.measures import (
    UNNAMED,
    Measures,
    are_test_results,
    chosen_column,
    find_measures,
    long_form_keys,
    long_form_measures,
    named_measure,
    one_sample_measures,
    pass_for_other_samples,
    pivoted,
    preferred,
)
from gpupca.io.columns.roles import Role, are_named_replicates, column_roles
from gpupca.io.dataset import Dataset, LayerError, ReadOptions, Table, renamed, say_set_aside
from gpupca.io.genes.classes import say_left_out, summary_rows
from gpupca.io.names import matching
from gpupca.io.orientation import WIDE, are_genes, has_genes_in_rows, is_gene_id
from gpupca.io.sheet_matching import listed_in
from gpupca.io.text.layout import is_number_like
from gpupca.messages import listing, say
from gpupca.missing import MISSING_NUMBER

_FAULT = "_fault"  # while columns are judged: the error to raise for one with words in it, if it is a sample

_EXAMINED_COLUMNS = 8  # in which totals and covariates are sought
_END_ROWS = 10  # rows at either end, where people add what describes the samples
_FEWEST_GENES = 100  # for whole numbers in all of them to mean counts


def as_dataset(table: Table, options: ReadOptions, sample_name: str) -> Dataset:
    """Gives a table of unknown layout as a dataset (n_samples, n_genes).

    `sample_name` is for a table that holds a single sample.
    """
    if options.orientation != "samples-in-rows":
        if keys := long_form_keys(table):
            _refuse_mixed(table)
            column = chosen_column(table, long_form_measures(table, options.layer), options.layer)
            return without_other_rows(pivoted(table, column, *keys)).with_genes_in_rows()
        if measures := one_sample_measures(table, options):
            if any(headers.is_measure(column.title) for column in table.mixed):
                _refuse_mixed(table)
            table = table.one_sample(chosen_column(table, measures, options.layer), sample_name)
            return without_other_rows(table).with_genes_in_rows()
    is_single = len(table.columns) == 1 and options.orientation == "auto"
    if is_single or has_genes_in_rows(
        table.rows, table.columns.index, table.corner, table.name, options, table.values
    ):
        return with_samples_only(table, options).with_genes_in_rows()
    _refuse_mixed(table)
    say_set_aside(table.rows, table.name)
    table = table.transposed()
    if len(table.rows) > WIDE or are_genes(table.rows.index):
        return with_samples_only(table, options, axis="rows").with_genes_in_rows()
    _refuse_layer(table, options.layer)
    is_total = np.arange(len(table.columns)) == len(table.columns) - 1
    is_total &= headers.is_total(table.columns.index[-1])
    return table.with_annotations(is_total).with_genes_in_rows()


def with_samples_only(table: Table, options: ReadOptions, axis: str = "columns") -> Table:
    """Gives the table (n_genes, n_samples) less columns that are no samples and rows that are no genes.

    The table has genes in rows. `axis` is what its columns were in the input, for messages.
    """
    n_known = len(table.rows.columns)
    table = _with_mixed_columns(table)
    chosen = matching(table.columns.index, options.samples)
    if chosen.any():
        if not chosen.all():
            say(f"{table.name}: left out {listing(table.columns.index[~chosen])}, which `samples` lacks.")
        table = table.with_columns(np.flatnonzero(chosen))
    table = _one_measure(table, options)
    column_names = table.columns.index
    known = (
        np.ones(len(column_names), bool) if chosen.any() else listed_in(options.sample_sheet, column_names)
    )
    roles = column_roles(list(column_names), table.values, known)
    if _FAULT in table.columns:
        faults = table.columns[_FAULT]
        in_samples = faults[roles != Role.ANNOTATION].dropna()
        if len(in_samples):
            raise in_samples.iloc[0]
        table = replace(table, columns=table.columns.drop(columns=_FAULT))
        table = table.with_columns(np.flatnonzero(faults.isna()))
        roles = roles[faults.isna()]
    if not chosen.any():
        table = table.with_annotations(~_sample_mask(table, roles, axis, known))
    if len(table.columns) > 1 or len(table.rows.columns) > n_known:  # files of one sample come by the hundred
        say_set_aside(table.rows if axis == "columns" else table.rows.iloc[:, n_known:], table.name)
    return without_other_rows(table)


def _with_mixed_columns(table: Table) -> Table:
    """Gives the table with its mixed columns in the matrix, their words as NaN.

    They are judged with the rest, so that a sample does not pass as an annotation for one faulty cell.
    """
    if not table.mixed:
        return table
    numbers = [pd.to_numeric(column.cells, errors="coerce").astype(float) for column in table.mixed]
    for column, values in zip(table.mixed, numbers, strict=True):
        if any(map(is_number_like, set(column.cells[np.isnan(values)]).difference(MISSING_NUMBER))):
            raise column.error  # numbers in a form that is not read, so the rest show nothing
    added = pd.DataFrame(
        {_FAULT: [column.error for column in table.mixed]}, [column.title for column in table.mixed]
    )
    columns = pd.concat([table.columns, added])
    return replace(table, values=np.column_stack([table.values, *numbers]), columns=columns, mixed=())


def _sample_mask(table: Table, roles: np.ndarray, axis: str, known: np.ndarray) -> np.ndarray:
    """Gives a mask (n_columns,) of the samples, or raises if doubts remain. The sheet names the `known`."""
    column_names = table.columns.index
    is_sample = roles == Role.SAMPLE
    is_unclear = roles == Role.UNCLEAR
    is_p_value = headers.word_mask(headers.P_VALUE, column_names)
    if is_p_value.any():
        is_test = headers.comparison_mask(list(column_names)).any()
        if is_test:  # its statistics can pass for samples by their values, but have no replicates
            is_lone = is_sample & ~known & ~are_named_replicates(list(column_names), is_sample)
            is_sample &= ~is_lone
            is_unclear |= is_lone
        # A test needs replicates, so two columns beside one are the means of its groups.
        fewest = 3 if is_test and not known.any() else 2
        if is_sample.sum() < fewest or is_p_value[is_sample].any():
            raise _only_test_results(table)
        if 2 * (roles == Role.UNCLEAR).sum() < is_sample.sum():
            # A test's other columns stand with its p-values, with no sample in between.
            runs = is_sample.cumsum()
            is_unclear &= ~np.isin(runs, runs[is_p_value])
    if is_unclear.any():
        found = f"{listing(column_names[is_sample])} look like samples, but " if is_sample.any() else ""
        raise InputError(
            f"{table.name}: {found}the values do not show whether these {axis} are samples or annotations: "
            f"{listing(column_names[is_unclear], 12)}. Name the samples in `samples` (--samples), "
            "which also takes patterns such as 'WT_*', or '*' for all"
        )
    return is_sample


def _only_test_results(table: Table) -> InputError:
    return InputError(
        f"{table.name} holds test results, not samples: {listing(table.columns.index, 8)}. Give the table of "
        "counts or abundances that was tested, or name the samples in `samples`"
    )


def _one_measure(table: Table, options: ReadOptions) -> Table:
    """Of several columns for each sample, keeps one, under the sample's name."""
    column_names = table.columns.index
    measures = find_measures(list(column_names), table.values)
    if options.layer is None and are_test_results(measures, table.values):
        result_columns = [column for columns in measures.values() for column in columns.values()]
        is_result = np.isin(np.arange(len(column_names)), result_columns)
        if (~is_result).sum() < 2:
            raise _only_test_results(table)
        return _one_measure(table.with_annotations(is_result), options)
    in_sheet = listed_in(options.sample_sheet, column_names, exactly=True) if measures else np.zeros(0, bool)
    listed = [measure for measure, columns in measures.items() if in_sheet[list(columns.values())].any()]
    may_be_samples = options.layer is None and len(listed) < 2
    if may_be_samples and (alike := pass_for_other_samples(measures, table.values)):
        if not matching(column_names, options.samples).any():
            raise InputError(
                f"{table.name}: the titles say that {alike[0]!r} and {alike[1]!r} are two measures of the "
                "same samples, and the values say that they are different samples. Choose a measure with "
                "`layer`, or name the samples in `samples` (--samples), with '*' for all"
            )
        return table
    if not measures or (len(listed) > 1 and options.layer is None):
        _refuse_layer(table, options.layer)
        return table
    if options.layer is not None:
        measure = named_measure(list(measures), options.layer, table.name)
    else:
        first_columns = (table.values[:, min(columns.values())] for columns in measures.values())
        measure = listed[0] if listed else preferred(measures, first_columns)
        say(
            f"{table.name} has {len(measures)} columns for each sample. Read {measure!r}; `layer` chooses "
            f"among {listing(measures, 8)}."
        )
    return _without_other_measures(table, measures, measure)


def _without_other_measures(table: Table, measures: Measures, measure: str) -> Table:
    """Drops the columns of all other measures, and renames those of `measure` after their samples."""
    column_names = table.columns.index
    others = {column for other in measures.keys() - {measure} for column in measures[other].values()}
    kept = np.setdiff1d(np.arange(len(column_names)), list(others - set(measures[measure].values())))
    table = table.with_columns(kept)
    if measure == UNNAMED:
        return table
    names = {column: name for name, column in measures[measure].items()}
    new_names = [names.get(column, column_names[column]) for column in kept.tolist()]
    return replace(table, columns=renamed(table.columns, new_names))


def _refuse_layer(table: Table, layer: str | None) -> None:
    if layer is not None:
        raise LayerError(f"{table.name} holds one matrix: leave out `layer`")


def _refuse_mixed(table: Table) -> None:
    if table.mixed:
        raise table.mixed[0].error


def without_other_rows(table: Table) -> Table:
    """Leaves out totals and summary rows. Fractions at the ends of a count table become annotations."""
    values = table.values[:, evenly_spaced(len(table.columns), _EXAMINED_COLUMNS)]
    unwanted = summary_rows(table.rows.index)
    unwanted[-1] |= headers.is_total(table.rows.index[-1])
    # A total may or may not count htseq-count's summary rows.
    if (total := _total_row(values)) is not None:
        unwanted[total] = True
    elif unwanted.any() and (total := _total_row(values[~unwanted])) is not None:
        unwanted[np.flatnonzero(~unwanted)[total]] = True
    if unwanted.any() and len(table.columns) > 1:  # in a file of one sample they are expected
        say_left_out(table.name, table.rows.index[unwanted])
    covariates = _covariates(table, values) & ~unwanted
    if covariates.any():
        names = listing(table.rows.index[covariates])
        say(f"{table.name}: kept as annotations of the samples, since they are no counts: {names}.")
        table = table.with_row_annotations(covariates)
    dropped = unwanted | covariates
    return table.without_rows(dropped) if dropped.any() else table


def _total_row(values: np.ndarray) -> int | None:
    """The row that is the sum of the others in every column, if there is one."""
    if values.size < 20 or len(values) < 4:  # in a smaller table that may be chance
        return None
    totals = np.sum(values, axis=0, dtype=float, where=np.isfinite(values))
    # A total is the largest of its column. That rules out an empty row among centred values.
    row = int(np.abs(np.nan_to_num(values[:, np.abs(totals).argmax()], posinf=0, neginf=0)).argmax())
    return row if totals.any() and np.allclose(totals / 2, values[row], rtol=1e-4, atol=0) else None


def _covariates(table: Table, values: np.ndarray) -> np.ndarray:
    """Gives a mask (n_rows,) of the rows of fractions at either end of a table that is otherwise counts."""
    mask = np.zeros(len(values), bool)
    if len(values) < _FEWEST_GENES or values.shape[1] < 2:
        return mask
    ends = np.r_[:_END_ROWS, -_END_ROWS:0]
    mask[ends] = fractional_part(values[ends].T) > 0.5
    mask[ends] &= [not is_gene_id(name) for name in table.rows.index[ends]]
    if mask.any() and fractional_part(values[~mask]).any():  # the rest are no counts either
        return np.zeros(len(values), bool)
    return mask
