"""Deciding how to normalise and which genes to use, from the options and a look at the values."""

import os
from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from gpupca.api.masks import mask_or_names
from gpupca.api.options import Options
from gpupca.api.values import Inspection
from gpupca.errors import InputError
from gpupca.io.dataset import Dataset
from gpupca.io.names import match_genes
from gpupca.messages import listing, say
from gpupca.preprocess.detect import FEW_GENES, KIND_NAMES, UNLOGGED, Kind

CELL_GENES, BULK_GENES = 2000, 500


@dataclass(frozen=True, eq=False)
class Recipe:
    normalize: str
    given_genes: np.ndarray | None  # rising positions
    top_genes: int | None  # fewer than there are to choose from
    gene_selection: str

    def without_genes(self, positions: np.ndarray, dataset: Dataset) -> "Recipe":
        """With these genes left out of the choice."""
        if not positions.size:
            return self
        given = np.arange(len(dataset.genes)) if self.given_genes is None else self.given_genes
        if not (left := np.setdiff1d(given, positions)).size:
            raise InputError(f"All the given genes of {dataset.name} were set aside")
        return replace(self, given_genes=left)

    def with_genes(self, positions: np.ndarray, dataset: Dataset) -> "Recipe":
        """For the dataset cut to these genes."""
        if self.given_genes is None:
            return self
        left = self.without_genes(np.setdiff1d(self.given_genes, positions), dataset).given_genes
        return replace(self, given_genes=np.flatnonzero(np.isin(positions, np.asarray(left))))


def is_taken_as_given(dataset: Dataset, options: Options) -> bool:
    """Whether nothing is decided by the values, as for an array without `normalize`."""
    plain = options.normalize in (None, "none") and options.gene_selection in ("auto", "variance")
    return plain and not _must_ask(dataset, options)


def decide(dataset: Dataset, options: Options, seen: Inspection | None, *, for_qc: bool) -> Recipe:
    """`seen` is None if the values are taken as given."""
    automatic = for_qc or options.normalize == "auto"
    normalize = "none" if seen is None else _normalization(dataset, options, seen, automatic)
    if options.target_sum is not None and normalize != "lognorm":
        raise InputError(f"target_sum belongs to normalize 'lognorm', and this run uses '{normalize}'")

    given = None if options.genes is None else _given_genes(dataset, options.genes)
    top = options.top_genes
    if top is None and given is None and seen is not None and automatic:
        top = CELL_GENES if seen.cells else BULK_GENES
    if top is None or top >= (len(dataset.genes) if given is None else len(given)):
        return Recipe(normalize, given, None, "all" if given is None else "given")
    selection = options.gene_selection
    if selection == "auto":
        selection = "seurat" if normalize == "lognorm" else "variance"
    if seen is not None:
        _check_selection(dataset.name, selection, normalize, seen)
    return Recipe(normalize, given, top, selection)


def _must_ask(dataset: Dataset, options: Options) -> bool:
    return dataset.from_file or options.pseudobulk is not None


def _normalization(dataset: Dataset, options: Options, seen: Inspection, automatic: bool) -> str:
    asked, values = options.normalize, seen.values
    if asked is None and _must_ask(dataset, options):
        _refuse_unlogged(dataset, seen, options.scale)
    if asked == "auto" and values.in_doubt:
        raise _question(dataset.name, seen)
    if automatic and seen.cells is None:
        raise InputError(
            f"{dataset.name} holds so few counts a sample that it could be single cells, or a small panel of "
            "bulk samples. Set cells to True (--cells) or False (--no-cells)"
        )
    if asked != "auto":
        if asked not in (None, "none") and values.kind == "logged":
            say(f"The values look like {seen.description}. If so, {asked} logs them a second time.")
        return asked or "none"
    chosen = _suited(values.kind, seen)
    action = "they are used as they are" if chosen == "none" else f"normalising with {chosen}"
    say(f"The values look like {seen.description}: {action}.")
    return chosen


def _suited(kind: Kind, seen: Inspection) -> str:
    return {"counts": "lognorm" if seen.cells else "vst", "abundance": "log2"}.get(kind, "none")


def _refuse_unlogged(dataset: Dataset, seen: Inspection, scale: bool) -> None:
    kind = seen.values.kind
    # Scaling is the usual way to decompose a few measurements in different units.
    if kind not in UNLOGGED or (kind == "abundance" and scale and len(dataset.genes) < FEW_GENES):
        return
    if seen.values.in_doubt:
        raise _question(dataset.name, seen)
    held, effect = seen.description, "the few most abundant genes"
    if kind == "counts":
        held, effect = f"raw {held}", "sequencing depth"
    raise InputError(
        f"{dataset.name} holds {held}, whose first component would mostly be {effect}. "
        "Set normalize to 'auto' (--normalize auto), or to 'none' to take the values as they are"
    )


def _question(name: str, seen: Inspection) -> InputError:
    answers = [f"'{_suited(kind, seen)}' for {KIND_NAMES[kind]}" for kind in seen.values.kinds]
    return InputError(
        f"{name} holds {seen.description}, and the components depend on which. "
        f"Set normalize (--normalize) to {'; '.join(answers[:-1])}; or {answers[-1]}"
    )


def _check_selection(name: str, selection: str, normalize: str, seen: Inspection) -> None:
    if selection == "seurat_v3" and "counts" not in seen.values.kinds:
        raise InputError(f"gene_selection 'seurat_v3' needs counts, and {name} holds {seen.description}")
    if selection == "seurat" and normalize == "none" and seen.values.kind != "logged":
        raise InputError(
            f"gene_selection 'seurat' needs logged values, and {name} holds {seen.description}. Set normalize"
        )


def _given_genes(dataset: Dataset, genes: Any) -> np.ndarray:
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
        from gpupca.io.gene_list import read_gene_list

        return read_gene_list(Path(path))
    return [name.strip() for name in genes.split(",")]
