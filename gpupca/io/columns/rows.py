"""The rows of a table that are no genes."""

import numpy as np

from gpupca.io import headers
from gpupca.io.columns.compare import evenly_spaced, fractional_part
from gpupca.io.genes.summaries import say_left_out, summary_rows
from gpupca.io.orientation import is_gene_id
from gpupca.io.table import Table
from gpupca.messages import listing, say

_COLUMNS = 8  # that are looked at
_END = 10  # rows at either end, where people add what describes the samples
_FEWEST_GENES = 100  # for whole numbers in all of them to mean counts


def without_other_rows(table: Table) -> Table:
    """Leaves out totals and summary rows. Fractions at the ends of a count table become annotations."""
    values = table.values[:, evenly_spaced(len(table.columns), _COLUMNS)]
    unwanted = summary_rows(table.rows.index)
    unwanted[-1] |= headers.is_total(table.rows.index[-1])
    # A total may or may not count htseq-count's summary rows.
    if (total := _total_row(values)) is not None:
        unwanted[total] = True
    elif unwanted.any() and (total := _total_row(values[~unwanted])) is not None:
        unwanted[np.flatnonzero(~unwanted)[total]] = True
    if unwanted.any() and len(table.columns) > 1:  # in a file of one sample they are expected
        say_left_out(table.name, table.rows.index[unwanted])
    if (covariates := _covariates(table, values) & ~unwanted).any():
        names = listing(table.rows.index[covariates])
        say(f"{table.name}: kept as annotations of the samples, since they are no counts: {names}.")
        table = table.with_row_annotations(covariates)
    return table.without_rows(unwanted | covariates) if (unwanted | covariates).any() else table


def _total_row(values: np.ndarray) -> int | None:
    """The row that is the sum of the others in every column, if there is one."""
    if values.size < 20 or len(values) < 4:  # in a smaller table that may be chance
        return None
    totals = np.sum(values, axis=0, dtype=float, where=np.isfinite(values))
    # A total is the largest of its column. That rules out an empty row among centred values.
    row = int(np.abs(np.nan_to_num(values[:, np.abs(totals).argmax()], posinf=0, neginf=0)).argmax())
    return row if totals.any() and np.allclose(totals / 2, values[row], rtol=1e-4, atol=0) else None


def _covariates(table: Table, values: np.ndarray) -> np.ndarray:
    mask = np.zeros(len(values), bool)
    if len(values) < _FEWEST_GENES or values.shape[1] < 2:
        return mask
    ends = np.r_[:_END, -_END:0]
    mask[ends] = fractional_part(values[ends].T) > 0.5
    mask[ends] &= [not is_gene_id(name) for name in table.rows.index[ends]]
    return mask & (mask.any() and not fractional_part(values[~mask]).any())
