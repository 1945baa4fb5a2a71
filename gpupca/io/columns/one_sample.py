"""Tables whose titles say what was measured, such as `count` and `TPM`, and not in which sample."""

from gpupca.io import headers
from gpupca.io.columns.compare import CORRELATED, Comparison, evenly_spaced
from gpupca.io.columns.measures import named_measure, preferred
from gpupca.io.dataset import ReadOptions
from gpupca.io.orientation import are_genes
from gpupca.io.selection import matching
from gpupca.io.table import Table
from gpupca.messages import listing, say

_MOST_COLUMNS = 20
_ROWS = 1000


def one_sample_measures(table: Table, options: ReadOptions) -> list[str]:
    """The titles of the measures, if the table holds a single sample."""
    titles = table.columns.index
    if len(titles) > _MOST_COLUMNS or not titles.is_unique or matching(titles, options.samples).any():
        return []
    words = [headers.words(title) for title in titles]
    shared = set(words[0]).intersection(*words)  # the sample's name, as in `S1_TPM` and `S1_FPKM`
    own = [" ".join(word for word in title if word not in shared) for title in words]
    is_measure = headers.measure_mask(list(titles)) | (headers.measure_mask(own) & bool(shared))
    is_measure |= len(titles) == 1 and headers.is_placeholder(titles[0])
    if is_measure.all() or not is_measure.any():
        return list(titles[is_measure])
    if headers.word_mask(headers.STATISTIC, titles).sum() > 1:  # a test's mean, as edgeR's `logCPM` is
        return []
    has_genes = headers.means(headers.GENE, table.corner) or are_genes(table.rows.index[:_ROWS])
    if not (has_genes or len(table.rows) > _ROWS or options.orientation == "genes-in-rows"):
        return []
    # Two other columns that follow the measure are samples, which it summarises.
    correlation = Comparison(table.values[evenly_spaced(len(table.rows), _ROWS)].astype(float)).correlation
    follows = (correlation[is_measure] > CORRELATED).any(axis=0) & ~is_measure
    # A title such as `FPKM_conf_lo` only qualifies a measure.
    qualifies = headers.word_mask(headers.VARIANT, titles)
    is_measure |= qualifies & headers.word_mask(headers.COUNTS, titles)
    return list(titles[is_measure]) if (follows & ~qualifies).sum() < 2 else []


def chosen_column(table: Table, measures: list[str], layer: str | None) -> int:
    """The position of the measure to read. `layer` may name any column."""
    titles = list(table.columns.index)
    if layer is not None:
        return titles.index(named_measure(titles, layer, table.name))
    measure = preferred(measures, (table.values[:, titles.index(title)] for title in measures))
    if len(titles) > 1:
        # Without the file's name, this is said once for a hundred files.
        say(f"Read the column {measure!r}. `layer` chooses among {listing(titles, 8)}.")
    return titles.index(measure)
