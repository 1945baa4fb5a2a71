"""Finding genes by id or by symbol."""

import re

import numpy as np
import pandas as pd

from gpupca.io import headers

_VERSIONED = re.compile(r"(ENS[A-Z]*\d{11}|[NX][MR]_\d+)\.\d+(_PAR_Y)?")


def gene_symbols(genes: pd.DataFrame) -> pd.Index | None:
    """The column of symbols, under any of its usual titles. Missing ones are empty strings."""
    return gene_column(genes, headers.SYMBOL, first="gene_name")


def gene_ids(genes: pd.DataFrame) -> pd.Index | None:
    """The column of ids, as in scanpy's `gene_ids`, for tables that are indexed by symbol."""
    return gene_column(genes, headers.GENE_ID, first="gene_id")


def gene_labels(genes: pd.DataFrame) -> pd.Index:
    """What to call each gene: its symbol if the table has one, else its id."""
    ids, symbols = genes.index.astype(str), gene_symbols(genes)
    return ids if symbols is None else ids.where(symbols == "", symbols)


def with_symbols(genes: pd.DataFrame) -> pd.DataFrame:
    """The gene table with its symbols, under whichever title it has them, as `gene_name`."""
    symbols = gene_symbols(genes)
    if symbols is None or symbols.equals(genes.index.astype(str)):
        return genes
    return genes.assign(gene_name=symbols.to_numpy())


def gene_names(genes: pd.DataFrame) -> list[pd.Index]:
    """Each list of names that the genes have: the index, and any columns of ids and symbols."""
    others = (names for names in (gene_ids(genes), gene_symbols(genes)) if names is not None)
    return [genes.index.astype(str).astype(object), *others]


def gene_column(genes: pd.DataFrame, kind: re.Pattern[str], first: str) -> pd.Index | None:
    """As text, the column titled `first`, or else the first whose title is of that kind."""
    for title, column in sorted(genes.items(), key=lambda item: item[0] != first):
        if headers.means(kind, title) and column.notna().any():
            values = column.convert_dtypes().astype(object)  # ids with gaps were read as floats
            return pd.Index([str(value).strip() for value in values.where(column.notna(), "")], dtype=object)
    return None


def match_genes(wanted: pd.DataFrame, available: pd.DataFrame) -> np.ndarray:
    """For each wanted gene its position in `available`, or -1. No position is given twice.

    Genes match by id, with or without its version, else by symbol. A name that repeats on either side
    matches nothing, unless the two lists are identical.
    """
    ours, theirs = _names(wanted), _names(available)
    if ours[1].equals(theirs[1]) and (
        ours[0].equals(theirs[0]) or ours[0] is ours[1] or theirs[0] is theirs[1]
    ):
        return np.arange(len(wanted))
    positions = np.full(len(wanted), -1)
    for our_names, their_names in zip(ours, theirs, strict=True):
        _match_rest(positions, our_names, their_names)
        if (positions >= 0).all():
            break
        _match_rest(positions, _unversioned(our_names), _unversioned(their_names))
    return positions


def _names(genes: pd.DataFrame) -> list[pd.Index]:
    """Ids, index and symbols: the order in which they are trusted. The index stands in for the others."""
    index = genes.index.astype(str).astype(object)
    return [index if names is None else names for names in (gene_ids(genes), index, gene_symbols(genes))]


def _unversioned(names: pd.Index) -> pd.Index:
    matches = zip(names, map(_VERSIONED.fullmatch, names), strict=True)
    return pd.Index([match[1] + (match[2] or "") if match else name for name, match in matches], dtype=object)


def _match_rest(positions: np.ndarray, ours: pd.Index, theirs: pd.Index) -> None:
    free = ~theirs.duplicated(keep=False) & (theirs != "")
    free[positions[positions >= 0]] = False
    open_ = (positions < 0) & ~ours.duplicated(keep=False)
    positions[open_] = np.append(np.flatnonzero(free), -1)[theirs[free].get_indexer(ours[open_])]
