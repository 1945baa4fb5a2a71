"""One sample's estimates from salmon, and from kallisto and RSEM, which lay them out alike."""

from gpupca.errors import InputError
from gpupca.io.dataset import ReadOptions, Table
from gpupca.io.names import sample_name
from gpupca.io.text.body import read_table
from gpupca.io.text.file import TextFile
from gpupca.io.text.layout import Layout
from gpupca.messages import listing

# The column of counts, and the last column that describes the gene.
_PROGRAMS = {"NumReads": "EffectiveLength", "est_counts": "eff_length", "expected_count": "effective_length"}


def is_quantification(layout: Layout) -> bool:
    """Whether the header has the columns of counts and lengths of salmon, kallisto or RSEM."""
    return _counts_column(layout) is not None


def _counts_column(layout: Layout) -> str | None:
    header = layout.header.cells
    return next((counts for counts, length in _PROGRAMS.items() if {counts, length} <= {*header}), None)


def read_quantification(file: TextFile, layout: Layout, options: ReadOptions) -> Table:
    """Reads the estimated counts (n_genes, 1), unless `layer` names another column."""
    counts = str(_counts_column(layout))
    n_labels = layout.header.cells.index(_PROGRAMS[counts]) + 1
    table = read_table(file, layout, n_labels, options)
    measures = list(table.columns.index)
    measure = options.layer or counts
    if measure not in measures:
        raise InputError(f"{file.name} has no column {measure!r}; `layer` may be {listing(measures)}")
    return table.one_sample(measures.index(measure), sample_name(file.path))
