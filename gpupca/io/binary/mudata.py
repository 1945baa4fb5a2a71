"""MuData: several modalities of the same cells, each an AnnData."""

from collections.abc import Collection
from dataclasses import replace

import pandas as pd

from gpupca.io.dataset import Dataset
from gpupca.io.layers import choose_layer
from gpupca.messages import listing, say

_RNA = ("rna", "gex", "gene expression")


def choose_modality(modalities: Collection[str], layer: str | None, name: str) -> tuple[str, str | None]:
    """A modality and the layer within it: `rna/counts` gives both. By default it is RNA."""
    first, _, rest = (layer or "").partition("/")
    if first in modalities:
        return first, rest or None
    usual = [modality for modality in modalities if modality.casefold() in _RNA or len(modalities) == 1]
    if not usual:
        raise choose_layer(f"{name} has no modality {first or 'rna'!r}", modalities)
    if len(modalities) > 1:
        say(f"{name}: read the modality {usual[0]!r}. `layer` chooses among {listing(modalities, 8)}.")
    return usual[0], layer


def with_shared_columns(dataset: Dataset, obs: pd.DataFrame, modalities: Collection[str]) -> Dataset:
    """Adds what the MuData says of all cells. Its copies of a modality's columns begin `modality:`."""
    samples = dataset.samples
    titles = [title for title in obs if title not in samples and title.partition(":")[0] not in modalities]
    if not obs.index.is_unique or not samples.index.isin(obs.index).all():
        return dataset
    return replace(dataset, samples=pd.concat([samples, obs.loc[samples.index, titles]], axis=1))
