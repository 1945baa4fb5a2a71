"""Which of the features in a single-cell matrix are the genes to read."""

from collections import Counter
from dataclasses import replace

import numpy as np
import pandas as pd

from gpupca.blocks.sources import Columns
from gpupca.errors import InputError
from gpupca.io.dataset import Dataset
from gpupca.io.layers import LayerError, choose_layer
from gpupca.messages import listing, say

_EXPRESSION = "Gene Expression"
_UNSTATED = {"NA", ""}  # CellBender writes NA where its input stated no types or genomes


def with_genes_only(dataset: Dataset, genome: str | None) -> Dataset:
    """Without antibodies, guides and peaks. Of several genomes, one must be chosen."""
    genes, name = dataset.genes, dataset.name
    kept = (
        _expression_features(genes["feature_type"], name)
        if "feature_type" in genes
        else np.ones(len(genes), bool)
    )
    genomes = genes["genome"].astype(object).fillna("") if "genome" in genes else pd.Series("", genes.index)
    choices = [choice for choice in genomes[kept].unique() if choice not in _UNSTATED]
    if genome is None and len(choices) > 1:
        raise choose_layer(f"{name} holds {len(choices)} genomes", choices)
    if genome is not None:
        if not choices:
            raise LayerError(f"{name} holds one matrix: leave out `layer`")
        if genome not in choices:
            raise choose_layer(f"{name} has no genome {genome!r}", choices)
        kept &= (genomes == genome).to_numpy()
    if kept.all():
        return dataset
    return replace(dataset, matrix=Columns(dataset.matrix, np.flatnonzero(kept)), genes=genes[kept].copy())


def _expression_features(feature_types: pd.Series, name: str) -> np.ndarray:
    kinds = [_EXPRESSION if kind in _UNSTATED else kind for kind in map(str, feature_types)]
    others = [f"{count:,} {kind}" for kind, count in Counter(kinds).items() if kind != _EXPRESSION]
    if others and _EXPRESSION not in kinds:
        raise InputError(f"{name} has no {_EXPRESSION} features, only {listing(others)}")
    if others:
        say(f"{name}: kept the {_EXPRESSION} features, and left out {listing(others)} features.")
    return np.array([kind == _EXPRESSION for kind in kinds], bool)
