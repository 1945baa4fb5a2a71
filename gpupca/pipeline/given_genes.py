"""Finding the genes that the caller named."""

import os
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from gpupca.errors import InputError
from gpupca.io.dataset import Dataset
from gpupca.io.genes.names import match_genes
from gpupca.messages import listing, say
from gpupca.pipeline.masks import mask_or_names


def given_genes(dataset: Dataset, genes: Any) -> np.ndarray | None:
    """The rising positions of the genes that the `genes` option names; None for all."""
    if genes is None:
        return None
    table = dataset.genes
    given = _listed(genes, table) if isinstance(genes, str | PathLike) else genes
    given = mask_or_names(given, table.index, "genes", f"{dataset.name} has {len(table):,} genes")
    if given.dtype == bool:
        positions = np.flatnonzero(given)
    else:
        wanted = pd.Index(given).unique()
        named = table.index.astype(str).isin(wanted)  # every copy of a repeated name
        found = match_genes(pd.DataFrame(index=wanted), table.set_axis(table.index.astype(str)))
        positions = np.union1d(found[found >= 0], np.flatnonzero(named))
        if positions.size and len(absent := wanted[(found < 0) & ~wanted.isin(table.index[named])]):
            say(
                f"{len(absent):,} of the {len(wanted):,} given genes are not in {dataset.name}: "
                f"{listing(absent)}."
            )
    if not positions.size:
        raise InputError(
            f"genes selects none of the genes of {dataset.name}, which are {listing(table.index)}"
        )
    return positions


def _listed(genes: str | PathLike[str], table: pd.DataFrame) -> Any:
    """A true-or-false column of the gene table, a file with a name on each line, or names with commas."""
    if isinstance(genes, str) and genes in table and pd.api.types.is_bool_dtype(table[genes]):
        return table[genes].to_numpy(bool, na_value=False)
    path = os.path.expanduser(genes)  # noqa: PTH111
    if isinstance(genes, PathLike) or os.path.isfile(path):  # noqa: PTH113 (a long list is no path)
        from gpupca.io.genes.gene_list import read_gene_list

        return read_gene_list(Path(path))
    return [name.strip() for name in genes.split(",")]
