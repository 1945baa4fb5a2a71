"""featureCounts: six columns about the gene, then one for each BAM file."""

from dataclasses import replace

from gpupca.io.columns.choose import with_samples_only
from gpupca.io.dataset import ReadOptions, Table, renamed
from gpupca.io.names import distinct_names
from gpupca.io.text.file import TextFile
from gpupca.io.text.layout import Layout
from gpupca.io.text.plain import read_columns
from gpupca.messages import say

_COLUMNS = ["Geneid", "Chr", "Start", "End", "Strand", "Length"]


def is_featurecounts(layout: Layout) -> bool:
    """Whether the header begins with the six columns that featureCounts writes."""
    return layout.header.cells[: len(_COLUMNS)] == _COLUMNS


def read_featurecounts(file: TextFile, layout: Layout, options: ReadOptions) -> Table:
    """Reads the counts (n_genes, n_samples), with the BAM files' paths shortened to sample names."""
    # --extraAttributes puts more columns before the counts, and people add their own after them.
    table = with_samples_only(read_columns(file, layout, options), options)
    paths = list(table.columns.index)
    names = distinct_names(paths)
    if names == paths:
        return table
    if len(paths) > 1:  # files of one sample come by the hundred
        say(f"{file.name}: named the samples after their BAM files, such as {names[0]} for {paths[0]}.")
    return replace(table, columns=renamed(table.columns, names))
