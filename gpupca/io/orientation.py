"""Whether a table has genes or samples in its rows."""

import re

import numpy as np
import pandas as pd

from gpupca.errors import InputError
from gpupca.io import headers
from gpupca.io.columns.compare import CORRELATED, Comparison, evenly_spaced
from gpupca.io.dataset import ReadOptions
from gpupca.io.genes.names import gene_symbols
from gpupca.io.names import matching
from gpupca.io.sheet_matching import listed_in
from gpupca.messages import say

_GENE_ID = re.compile(
    r"(ENS[A-Z]*[GT]\d{11}|FB(gn|tr)\d{7}|WBGene\d{8}|AT[1-5CM]G\d{5}|Y[A-P][LR]\d{3}[CW]|[NX][MR]_\d{6}"
    r"|ILMN_\d{6}|A_\d\d_P\d|\w+_[as]t$|[a-z]{3}-(miR|let)-)"
)
_BARCODE = re.compile(r"(.*[-_:])?[ACGT]{12}")
_SAMPLE_ID = re.compile(rf"GSM\d{{3}}|[SED]R[RXS]\d{{5}}|TCGA[-.]\w\w[-.]|GTEX[-.]|{_BARCODE.pattern}")
# Numbered clusters of reads, a lineage such as `k__Bacteria`, or an amplicon's own sequence.
_TAXON = re.compile(r"(z?otu|asv)[\W_]?\d|(.*[;|] ?)?[dkpcofgs]__|[ACGT]{100}", re.I)
# Large families and household genes: a list of symbols holds several kinds, a list of samples does not.
_SYMBOL_KINDS = re.compile(
    r"(M?RP[LS]\d+[A-Z]?)|(SLC\d+A\d+)|(Z(?:NF|FP)\d+)|(C\d+ORF\d+)|(TMEM\d+[A-Z]?)|(CD\d+[A-Z]?)|(HOX[A-D]\d+)"
    r"|(COL\d+A\d)|(CYP\d+[A-Z]\d+)|(KRT\d+)|(IL\d+R?[AB]?)|(CX?C[LR]\d+)|(FAM\d+[A-Z])|(MT-\w+)|(FOX[A-P]\d)"
    r"|(SOX\d+)|(CDK\w+)|(MAPK\d+)|(GAPDH)|(ACTB)|(TP53)|(MYC)|(EGFR)|(BRCA[12])|(ESR1)|(XIST)|(PTEN)",
    re.I,
)
WIDE = 100  # columns; a narrower table with samples in rows may hold variables of any kind
_MANY = 1000  # rows or columns; an axis that alone has more holds the genes
# How many names are looked at.
_FOR_A_SHARE = 200
_FOR_RARE_NAMES = 5000

_Verdict = tuple[bool, str]  # whether the genes are in rows, and the evidence for it


def has_genes_in_rows(
    rows: pd.DataFrame,
    columns: pd.Index,
    corner: str,
    name: str,
    options: ReadOptions,
    values: np.ndarray | None = None,
) -> bool:
    """Decides whether a table's rows are genes, and says why. It raises if nothing shows it.

    `rows` holds the names and annotations of the rows, and `corner` is the name of the column of those names.
    `values` (n_rows, n_columns) are the table's numbers, if they are at hand.
    """
    if options.orientation != "auto":
        return options.orientation == "genes-in-rows"
    found = (
        _by_choice(rows.index, columns, options)
        or _by_sheet(rows.index, columns, options)
        or _by_known_genes(rows.index, columns, options.known_genes)
        or _by_names(rows, columns)
        or _by_shape(rows, columns, corner, values)
    )
    if found is None:
        raise InputError(
            f"{name} has {len(rows):,} rows and {len(columns):,} columns, and nothing shows which are the "
            "samples. Set `orientation` to 'samples-in-rows' or 'genes-in-rows'"
        )
    genes_in_rows, evidence = found
    say(f"{name} has {'genes' if genes_in_rows else 'samples'} in rows, going by {evidence}.")
    return genes_in_rows


def annotation_columns(titles: pd.Index, options: ReadOptions) -> np.ndarray:
    """Gives a mask (n_columns,) of the columns named as annotations, before the orientation is known."""
    across_genes = options.orientation != "genes-in-rows" and are_genes(titles)  # of which GC is one
    # In a narrow table, `age` or `dose` may well be one of the variables.
    is_wide = options.orientation != "genes-in-rows" and len(titles) > WIDE
    of_genes = options.orientation != "samples-in-rows" and not across_genes
    known = headers.annotation_mask(list(titles), of_genes=of_genes, of_samples=across_genes or is_wide)
    if known[1:].any():  # a sample may be called `End` or `GC`
        is_sample = titles.isin(options.samples or ()) | listed_in(options.sample_sheet, titles, exactly=True)
        known[1:] &= ~is_sample[1:]
    return known


def _unless_tied(for_rows: bool, for_columns: bool, evidence: str) -> _Verdict | None:
    """Gives a verdict if the evidence speaks for genes in rows or for genes in columns, but not both."""
    return None if for_rows == for_columns else (for_rows, evidence)


def _by_choice(rows: pd.Index, columns: pd.Index, options: ReadOptions) -> _Verdict | None:
    in_columns, in_rows = (bool(matching(names, options.samples).any()) for names in (columns, rows))
    return _unless_tied(in_columns, in_rows, "`samples`")


def _by_sheet(rows: pd.Index, columns: pd.Index, options: ReadOptions) -> _Verdict | None:
    sheet = options.sample_sheet
    if not isinstance(sheet, pd.DataFrame):
        return None
    in_columns, in_rows = (
        bool(2 * listed_in(sheet, names).sum() > min(len(names), max(len(sheet), 2)))
        for names in (columns, rows)
    )
    return _unless_tied(in_columns, in_rows, "the sample sheet")


def _by_known_genes(rows: pd.Index, columns: pd.Index, genes: pd.Index | None) -> _Verdict | None:
    if genes is None:
        return None
    return _unless_tied(genes.isin(rows).mean() > 0.5, genes.isin(columns).mean() > 0.5, "the model's genes")


def _by_names(rows: pd.DataFrame, columns: pd.Index) -> _Verdict | None:
    rows_are_genes = are_genes(rows.index) or gene_symbols(rows) is not None
    if by_genes := _unless_tied(rows_are_genes, are_genes(columns), "its gene identifiers"):
        return by_genes
    columns_are_samples = _share(_SAMPLE_ID, columns) > 0.5
    rows_are_samples = _share(_SAMPLE_ID, rows.index) > 0.5
    return _unless_tied(columns_are_samples, rows_are_samples, "its sample identifiers")


def _by_shape(
    rows: pd.DataFrame, columns: pd.Index, corner: str, values: np.ndarray | None
) -> _Verdict | None:
    """Judges by the table's shape and by the name in its corner, unless they disagree.

    That name often survives transposing, so it cannot overrule the shape.
    """
    by_shape = _unless_tied(len(rows) > _MANY, len(columns) > _MANY, "its shape")
    if by_shape is None and values is not None:
        by_shape = _unless_tied(_are_profiles(values), _are_profiles(values.T), "its shape and values")
    by_corner = _unless_tied(
        headers.title_matches(headers.GENE, corner),
        headers.title_matches(headers.SAMPLE, corner),
        f"the title {corner!r}",
    )
    if by_shape and by_corner and by_shape[0] != by_corner[0]:
        return None
    return by_shape or by_corner


def _are_profiles(values: np.ndarray) -> bool:
    """Whether a few long columns agree as samples do, and the rows differ in level more, as genes do.

    A few variables of many samples have the same shape, and neither property.
    """
    if not 1 < values.shape[1] <= WIDE < len(values):
        return False
    comparison = Comparison(values[evenly_spaced(len(values), _MANY)].astype(float))
    between_columns = comparison.correlation[np.triu_indices(values.shape[1], 1)]
    logs = np.arcsinh(np.nan_to_num(comparison.values))
    return bool(np.median(between_columns) > CORRELATED and logs.mean(axis=1).var() > logs.mean(axis=0).var())


def _some_names(names: pd.Index, about: int) -> list[str]:
    return list(map(str, names[:: max(1, len(names) // about)].tolist()))


def _share(pattern: re.Pattern[str], names: pd.Index) -> float:
    """Gives the fraction of some evenly spaced names that begin with the pattern."""
    sample = _some_names(names, _FOR_A_SHARE)
    return sum(pattern.match(name) is not None for name in sample) / max(len(sample), 1)


def is_gene_id(name: str) -> bool:
    """Whether the name is a database's id of a gene or probe, or a symbol of a well-known kind."""
    return bool(_GENE_ID.match(name) or _SYMBOL_KINDS.fullmatch(name))


def are_barcodes(names: pd.Index) -> bool:
    """Whether most of the names are cell barcodes."""
    return _share(_BARCODE, names) > 0.5


def are_taxa(names: pd.Index) -> bool:
    """Whether most of the names are those of microbial taxa or amplicons."""
    return _share(_TAXON, names) > 0.5


def are_genes(names: pd.Index) -> bool:
    """Whether most of the names are gene ids, or they include symbols of several well-known kinds."""
    if _share(_GENE_ID, names) > 0.5:
        return True
    matches = map(_SYMBOL_KINDS.fullmatch, _some_names(names, _FOR_RARE_NAMES))
    return len({match.lastindex for match in matches if match}) >= 4
