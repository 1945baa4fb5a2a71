"""Finding the genes that the caller named, to use them or to leave them out."""

import os
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from gpupca.decomposition import labels_of
from gpupca.errors import InputError
from gpupca.io.dataset import Dataset
from gpupca.io.genes.names import find_genes, gene_symbols
from gpupca.messages import count, listing, say
from gpupca.pipeline.masks import mask_or_names

_FILE_ENDINGS = (".txt", ".csv", ".tsv", ".xlsx", ".gz")


def given_genes(dataset: Dataset, genes: Any) -> np.ndarray | None:
    """The rising positions of the genes that the `genes` option names; None for all."""
    if genes is None:
        return None
    # A mask is of the input's genes, before any were excluded.
    whole = dataset.with_all_genes()
    chosen = _chosen(whole, _names_or_mask(whole, genes, "genes"), "genes", any_case=False)
    if not chosen.any():
        raise _none_found(dataset, "genes")
    if not (positions := np.flatnonzero(np.delete(chosen, dataset.excluded_genes))).size:
        raise InputError("exclude_genes leaves out all of the given genes")
    return positions


def without_excluded_genes(dataset: Dataset, exclude_genes: Any) -> Dataset:
    """The dataset as if its input lacked the genes that the `exclude_genes` option names."""
    given = _names_or_mask(dataset, exclude_genes, "exclude_genes")
    excluded = _chosen(dataset, given, "exclude_genes", any_case=True)
    if not excluded.any():
        return dataset
    if excluded.all():
        raise InputError(f"exclude_genes leaves out every gene of {dataset.name}")
    names = labels_of(dataset.genes[excluded])
    say(f"Left out {count(len(names), 'gene')} as asked: {listing(names)}.")
    were = "was" if len(names) == 1 else "were"
    asked = listing(names if given.dtype == bool else given, 20)
    step = f"{count(len(names), 'gene')} {were} left out before normalising ({asked})."
    return dataset.excluding_genes(np.flatnonzero(excluded)).after(step)


def _names_or_mask(dataset: Dataset, genes: Any, option: str) -> np.ndarray:
    owner = f"{dataset.name} has {len(dataset.genes):,} genes"
    return mask_or_names(_listed(genes, dataset.genes), dataset.genes.index, option, owner)


def _chosen(dataset: Dataset, given: np.ndarray, option: str, *, any_case: bool) -> np.ndarray:
    """A mask. It is an error if names are given and none is found."""
    if given.dtype == bool:
        return given
    wanted = pd.Index(given.ravel(), dtype=object).unique()
    found = find_genes(wanted, dataset.genes, patterns=True, any_case=any_case)
    absent = wanted[np.diff(found.indptr) == 0]
    if len(absent) and len(absent) == len(wanted):
        raise _none_found(dataset, option)
    if len(absent):
        which = "given genes" if option == "genes" else "genes to exclude"
        say(f"{len(absent):,} of the {len(wanted):,} {which} are not in {dataset.name}: {listing(absent)}.")
    return np.isin(np.arange(len(dataset.genes)), found.indices)


def _none_found(dataset: Dataset, option: str) -> InputError:
    lacks_symbols = dataset.named_genes and gene_symbols(dataset.genes) is None
    return InputError(
        f"{option} selects none of the genes of {dataset.name}, which are {listing(dataset.genes.index)}"
        + ". If those are ids, annotation (--annotation) gives them symbols" * lacks_symbols
    )


def _listed(genes: Any, table: pd.DataFrame) -> Any:
    """Text may be a true-or-false column of the gene table, a file of names, or names with commas."""
    if isinstance(genes, list | tuple) and any(map(_names_file, genes)):
        return [name for item in genes for name in (_listed(item, table) if _names_file(item) else [item])]
    if not isinstance(genes, str | PathLike):
        return genes
    if isinstance(genes, str) and genes in table and pd.api.types.is_bool_dtype(table[genes]):
        return table[genes].to_numpy(bool, na_value=False)
    path = os.path.expanduser(genes)  # noqa: PTH111
    if isinstance(genes, PathLike) or os.path.isfile(path):  # noqa: PTH113 (a long list is no path)
        from gpupca.io.genes.lists import read_gene_list

        return read_gene_list(Path(path))
    if genes.lower().endswith(_FILE_ENDINGS):
        raise InputError(f"{genes} does not exist")
    return [name.strip() for name in genes.split(",")]


def _names_file(item: object) -> bool:
    return isinstance(item, PathLike) or (isinstance(item, str) and item.lower().endswith(_FILE_ENDINGS))
