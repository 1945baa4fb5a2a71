"""Finding genes by id or by symbol."""

import re
from collections.abc import Iterable
from fnmatch import translate
from itertools import product

import numpy as np
import pandas as pd
from scipy import sparse

from gpupca.io import headers
from gpupca.io.names import is_wild

# An id with a version, or with a symbol joined to it as RSEM does; or a number that was saved as a float.
_DECORATED = re.compile(r"(ENS[A-Z]*\d{11}|[NX][MR]_\d+)(?:\.\d+)?(?:(_PAR_Y)|[_|].*)?|(\d+)\.0")


def gene_symbols(genes: pd.DataFrame) -> pd.Index | None:
    """The symbols (n_genes,), from a column of any of the usual names. Missing ones are empty strings."""
    return gene_column(genes, headers.SYMBOL, first="gene_name")


def gene_ids(genes: pd.DataFrame) -> pd.Index | None:
    """The ids (n_genes,) of a table that is indexed by symbol, from a column such as scanpy's `gene_ids`."""
    return gene_column(genes, headers.GENE_ID, first="gene_id")


def with_symbols(genes: pd.DataFrame) -> pd.DataFrame:
    """The gene table with its symbols, from whichever column has them, as `gene_name`."""
    symbols = gene_symbols(genes)
    if symbols is None or symbols.equals(genes.index.astype(str)):
        return genes
    return genes.assign(gene_name=symbols.to_numpy())


def gene_names(genes: pd.DataFrame) -> list[pd.Index]:
    """Each list of names (n_genes,) that the genes have: the index, and any columns of ids and symbols."""
    others = (names for names in (gene_ids(genes), gene_symbols(genes)) if names is not None)
    return [genes.index.astype(str).astype(object), *others]


def gene_column(genes: pd.DataFrame, kind: re.Pattern[str], first: str = "") -> pd.Index | None:
    """The first column (n_genes,) whose name matches `kind` and that has values, as text; or None.

    A column named `first` is tried before the others.
    """
    for column_name, column in sorted(genes.items(), key=lambda item: item[0] != first):
        if headers.title_matches(kind, column_name) and column.notna().any():
            values = column.convert_dtypes().astype(object)  # ids with gaps were read as floats
            return pd.Index([str(value).strip() for value in values.where(column.notna(), "")], dtype=object)
    return None


def bare_ids(names: Iterable[str]) -> pd.Index:
    """The names with Ensembl and RefSeq ids stripped of their versions. Other names stay as they are."""
    matches = ((name, _DECORATED.fullmatch(name)) for name in names)
    return pd.Index(["".join(match.groups("")) if match else name for name, match in matches], dtype=object)


def find_genes(
    wanted: pd.Index, genes: pd.DataFrame, *, patterns: bool = False, any_case: bool = False
) -> sparse.csr_array:
    """A matrix (n_wanted, n_genes) with ones at the genes that have each name, as all a symbol's probes do.

    A name is sought in the index, the ids and the symbols, first as it is and then more loosely, and is
    taken from the first place that has it. With `patterns`, it may be like `MT-*`.
    """
    searches = [_equal_pairs, _equal_id_pairs]
    if patterns:
        searches.append(_wildcard_pairs)
    spellings = [pd.Index, _upper] if any_case else [pd.Index]
    name_lists = gene_names(genes)
    not_found = np.arange(len(wanted))
    pairs = [np.empty((2, 0), np.intp)]
    for spelt, search, names in product(spellings, searches, name_lists):
        if not not_found.size:
            break
        rows, columns = search(spelt(wanted[not_found]), spelt(names))
        pairs.append(np.array([not_found[rows], columns], np.intp))
        not_found = np.delete(not_found, rows)
    rows, columns = np.hstack(pairs)
    return sparse.csr_array((np.ones(len(rows), np.float32), (rows, columns)), (len(wanted), len(genes)))


def _upper(names: pd.Index) -> pd.Index:
    return pd.Index([name.upper() for name in names], dtype=object)


def _equal_pairs(wanted: pd.Index, names: pd.Index) -> np.ndarray:
    """The positions (2, n_pairs) in `wanted` and in `names` of the names that are equal and not empty."""
    ours, theirs = (
        pd.DataFrame({"name": side, "position": np.arange(len(side))})[side != ""] for side in (wanted, names)
    )
    return ours.merge(theirs, on="name").drop(columns="name").to_numpy(np.intp).T


def _equal_id_pairs(wanted: pd.Index, names: pd.Index) -> np.ndarray:
    return _equal_pairs(bare_ids(wanted), bare_ids(names))


def _wildcard_pairs(wanted: pd.Index, names: pd.Index) -> np.ndarray:
    """The positions (2, n_pairs) of the patterns in `wanted` and of the `names` that they match."""
    tests = {row: re.compile(translate(name)).match for row, name in enumerate(wanted) if is_wild(name)}
    listed = names.tolist()
    pairs = [
        (row, at) for row, fits in tests.items() for at, name in enumerate(listed) if name and fits(name)
    ]
    return np.array(pairs, np.intp).reshape(-1, 2).T


def match_genes(wanted: pd.DataFrame, available: pd.DataFrame) -> np.ndarray:
    """The position (n_wanted,) in `available` of each wanted gene, or -1. No position is given twice.

    Genes match by id, with or without its version, else by symbol. A name that repeats on either side
    matches nothing, unless the two lists are identical.
    """
    if are_same_genes(wanted, available):
        return np.arange(len(wanted))
    positions = np.full(len(wanted), -1)
    for our_names, their_names in zip(_names_by_trust(wanted), _names_by_trust(available), strict=True):
        _match_rest(positions, our_names, their_names)
        if (positions >= 0).all():
            break
        _match_rest(positions, bare_ids(our_names), bare_ids(their_names))
    return positions


def are_same_genes(first: pd.DataFrame, second: pd.DataFrame) -> bool:
    """Whether two gene tables have the same index, and the same ids if both have a column of those."""
    if not first.index.astype(str).astype(object).equals(second.index.astype(str).astype(object)):
        return False
    first_ids = gene_ids(first)
    second_ids = gene_ids(second)
    return first_ids is None or second_ids is None or first_ids.equals(second_ids)


def _names_by_trust(genes: pd.DataFrame) -> list[pd.Index]:
    """Ids, index and symbols: the order in which they are trusted. The index stands in for the others."""
    index = genes.index.astype(str).astype(object)
    return [index if names is None else names for names in (gene_ids(genes), index, gene_symbols(genes))]


def _match_rest(positions: np.ndarray, ours: pd.Index, theirs: pd.Index) -> None:
    """Fill in `positions` (n_ours,) where it is still -1, by names that are unique on both sides."""
    free = ~theirs.duplicated(keep=False) & (theirs != "")
    free[positions[positions >= 0]] = False
    unmatched = (positions < 0) & ~ours.duplicated(keep=False)
    among_free = theirs[free].get_indexer(ours[unmatched])
    positions[unmatched] = np.append(np.flatnonzero(free), -1)[among_free]  # -1 picks the appended -1
