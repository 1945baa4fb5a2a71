"""STAR's ReadsPerGene.out.tab: one sample, counted once for each way a library can be stranded."""

from dataclasses import replace

import numpy as np

from gpupca.blocks.sources import DenseSource
from gpupca.errors import InputError
from gpupca.io.dataset import Dataset, ReadOptions, table_of
from gpupca.io.genes.classes import STAR_ROWS
from gpupca.io.names import sample_name
from gpupca.io.text.body import read_table
from gpupca.io.text.file import TextFile
from gpupca.io.text.layout import Layout, Row
from gpupca.messages import listing, say

STRANDS = ["unstranded", "forward", "reverse"]
_STRANDED_SHARE = 0.8  # of the reads on one strand; an unstranded library has about half


def is_star(layout: Layout) -> bool:
    """Whether the table is as STAR writes it, or has the header and gene names that the GDC adds."""
    header = layout.header.cells
    return (header[0] == STAR_ROWS[0] and len(header) == 4) or {"unstranded", "stranded_first"} <= {*header}


class _ByStrand(Dataset):
    """One sample whose rows are the strand choices."""


def read_star(file: TextFile, layout: Layout, options: ReadOptions) -> Dataset:
    """Reads one sample with a row for each column of numbers, `STRANDS` first; `on_one_strand` keeps one."""
    if options.layer not in (None, *STRANDS):
        raise InputError(
            f"{file.name} is from STAR, so `layer` may be {listing(STRANDS)}; not {options.layer!r}"
        )
    line, header = layout.header
    if "unstranded" not in header:
        layout = replace(layout, header=Row(line - 1, ["gene_id", *STRANDS]))
    table = read_table(file, layout, layout.header.cells.index("unstranded"), options)
    dataset = table.without_rows(table.rows.index.isin(STAR_ROWS)).with_genes_in_rows()
    return _ByStrand(**vars(dataset))


def on_one_strand(datasets: list[Dataset], layer: str | None) -> list[Dataset]:
    """Gives the datasets with those from STAR all on one strand, since a mixture would be a batch effect."""
    from_star = [dataset for dataset in datasets if isinstance(dataset, _ByStrand)]
    if not from_star:
        return datasets
    row = STRANDS.index(layer or _likely_strand(from_star))
    return [_one_row(dataset, row) if isinstance(dataset, _ByStrand) else dataset for dataset in datasets]


def _one_row(dataset: Dataset, row: int) -> Dataset:
    counts = DenseSource(np.array(dataset.matrix.read(row, row + 1)))
    return Dataset(
        matrix=counts, samples=table_of([sample_name(dataset.name)]), genes=dataset.genes, name=dataset.name
    )


def _likely_strand(datasets: list[_ByStrand]) -> str:
    """Gives the strand that has most of every sample's reads, or else "unstranded", and says which."""
    totals = np.array(
        [np.nansum(np.asarray(dataset.matrix.read(1, 3), float), axis=1) for dataset in datasets]
    )
    totals = totals[totals.sum(axis=1) > 0]  # an empty library has no say
    if len(totals) == 0:
        return STRANDS[0]
    forward = totals[:, 0] / totals.sum(axis=1)
    low = forward.min()
    high = forward.max()
    if low >= _STRANDED_SHARE:
        strand = "forward"
    elif 1 - high >= _STRANDED_SHARE:
        strand = "reverse"
    else:
        strand = STRANDS[0]
    say(
        f"Used STAR's {strand} counts: the forward strand has {low:.0%} to {high:.0%} of each sample's "
        f"reads. `layer` chooses among {listing(STRANDS)}."
    )
    return strand
