"""Deciding how to normalise and which genes to use, from the options and a look at the values."""

import os
from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from gpupca.api.options import Options
from gpupca.errors import InputError
from gpupca.io.dataset import Dataset
from gpupca.io.names import match_genes
from gpupca.messages import listing, say
from gpupca.preprocess.detect import Values, detect

CELL_GENES, BULK_GENES = 2000, 500


@dataclass(frozen=True, eq=False)
class Recipe:
    values: Values | None  # None when an array is taken as given
    normalize: str
    given_genes: np.ndarray | None  # rising positions
    top_genes: int | None  # fewer than there are to choose from
    gene_selection: str


def decide(dataset: Dataset, options: Options, *, for_qc: bool) -> Recipe:
    as_given = options.normalize in (None, "none") and options.gene_selection in ("auto", "variance")
    must_ask = dataset.from_file or options.pseudobulk is not None
    values = None if as_given and not (must_ask or for_qc) else detect(dataset.matrix)
    if values is not None and options.pseudobulk is not None:  # sums of few cells still look like cells
        values = replace(values, kind="counts", single_cell=False, description="pseudobulk counts")
    normalize = _normalization(dataset.name, options, values, must_ask)
    if options.target_sum is not None and normalize != "lognorm":
        raise InputError(f"target_sum belongs to normalize 'lognorm', and this run uses '{normalize}'")

    given = None if options.genes is None else _given_genes(dataset, options.genes)
    top = options.top_genes
    if top is None and given is None and values is not None and (for_qc or options.normalize == "auto"):
        top = CELL_GENES if values.single_cell else BULK_GENES
    if top is None or top >= (len(dataset.genes) if given is None else len(given)):
        return Recipe(values, normalize, given, None, "all" if given is None else "given")
    selection = options.gene_selection
    if selection == "auto":
        selection = "seurat" if normalize == "lognorm" else "variance"
    if values is not None:
        _check_selection(dataset.name, selection, normalize, values)
    return Recipe(values, normalize, given, top, selection)


def _normalization(name: str, options: Options, values: Values | None, must_ask: bool) -> str:
    asked = options.normalize
    if values is None:
        return "none"
    if asked is None and must_ask and values.kind == "counts":
        raise InputError(
            f"{name} holds raw {values.description}, whose first component would mostly be sequencing depth. "
            "Set normalize to 'auto' (--normalize auto), or to 'none' to take the counts as they are"
        )
    if asked != "auto":
        if asked not in (None, "none") and values.kind == "logged":
            say(f"The values look like {values.description}. If so, {asked} logs them a second time.")
        return asked or "none"
    for_counts = "lognorm" if values.single_cell else "vst"
    chosen = {"counts": for_counts, "abundance": "log2"}.get(values.kind, "none")
    action = "they are used as they are" if chosen == "none" else f"normalising with {chosen}"
    say(f"The values look like {values.description}: {action}.")
    return chosen


def _check_selection(name: str, selection: str, normalize: str, values: Values) -> None:
    if selection == "seurat_v3" and values.kind != "counts":
        raise InputError(f"gene_selection 'seurat_v3' needs counts, and {name} holds {values.description}")
    if selection == "seurat" and normalize == "none" and values.kind != "logged":
        raise InputError(
            f"gene_selection 'seurat' needs logged values, and {name} holds "
            f"{values.description}. Set normalize"
        )


def _given_genes(dataset: Dataset, genes: Any) -> np.ndarray:
    table = dataset.genes
    given = np.asarray(_listed(genes, table) if isinstance(genes, str | PathLike) else list(genes))
    if given.dtype == bool:
        if given.shape != (len(table),):
            raise InputError(
                f"genes is a mask of {given.size:,}, and {dataset.name} has {len(table):,} genes"
            )
        positions = np.flatnonzero(given)
    else:
        wanted = pd.Index(given.astype(str)).unique()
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
        from gpupca.io.gene_list import read_gene_list

        return read_gene_list(Path(path))
    return [name.strip() for name in genes.split(",")]
