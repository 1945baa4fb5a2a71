"""The "genes" in which htseq-count and STAR count the reads that no gene took."""

from dataclasses import replace

import numpy as np
import pandas as pd

from gpupca.blocks.sources import Columns
from gpupca.errors import InputError
from gpupca.io.dataset import Dataset
from gpupca.messages import listing, say

STAR_ROWS = ["N_unmapped", "N_multimapping", "N_noFeature", "N_ambiguous"]
_HTSEQ_ROWS = ["no_feature", "ambiguous", "too_low_aQual", "not_aligned", "alignment_not_unique"]
# As htseq-count writes them, and as R's `make.names` and Seurat rename them.
_MARKED = [
    *STAR_ROWS,
    *(name.replace("_", "-") for name in STAR_ROWS),
    *(spelt for name in _HTSEQ_ROWS for spelt in (f"__{name}", f"X__{name}", f"__{name}".replace("_", "-"))),
]


def summary_rows(names: pd.Index) -> np.ndarray:
    """A mask. Old releases wrote no underscores first, and `ambiguous` alone could be any variable."""
    mask = names.isin(_MARKED + _HTSEQ_ROWS)
    return mask if _HTSEQ_ROWS[0] in list(names[mask]) or not mask.any() else names.isin(_MARKED)


def say_left_out(name: str, rows: pd.Index) -> None:
    say(f"{name}: left out the summary rows {listing(rows)}.")


def without_summaries(dataset: Dataset) -> Dataset:
    """They stay behind when people merge such files and save them in any format."""
    if not dataset.named_genes or not (unwanted := summary_rows(dataset.genes.index)).any():
        return dataset
    if unwanted.all():
        raise InputError(f"{dataset.name} holds only summary rows")
    say_left_out(dataset.name, dataset.genes.index[unwanted])
    matrix = Columns(dataset.matrix, np.flatnonzero(~unwanted))
    return replace(dataset, matrix=matrix, genes=dataset.genes[~unwanted])
