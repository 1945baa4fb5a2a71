"""Several inputs as one: their samples one after another, on the genes that all have."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from gpupca.blocks.sources import Columns, Source, stack
from gpupca.errors import InputError
from gpupca.io.annotations import INPUT_NAME, SOURCE, made_unique, renamed, table_of
from gpupca.io.dataset import Dataset
from gpupca.io.filenames import distinct_names
from gpupca.io.genes.names import match_genes
from gpupca.messages import listing, say


def join(datasets: Sequence[Dataset]) -> Dataset:
    first = datasets[0]
    if len(datasets) == 1:
        return first
    labels = _labels(datasets)
    positions = shared_genes(datasets)
    _say_losses(datasets, labels, positions.shape[1])
    matrix = stack([_columns(dataset.matrix, at) for dataset, at in zip(datasets, positions, strict=True)])
    return Dataset(
        matrix,
        _samples([dataset.samples for dataset in datasets], labels),
        first.genes.iloc[positions[0]],
        f"{first.name} and {len(datasets) - 1:,} more",
        from_file=any(dataset.from_file for dataset in datasets),
        named_genes=first.named_genes,
        log_base=next(filter(None, (dataset.log_base for dataset in datasets)), None),
    )


def _labels(datasets: Sequence[Dataset]) -> list[str]:
    if all(dataset.from_file for dataset in datasets):
        return made_unique(distinct_names([str(Path(dataset.name).absolute()) for dataset in datasets]))
    return [f"input_{number}" for number in range(1, len(datasets) + 1)]


def shared_genes(datasets: Sequence[Dataset]) -> np.ndarray:
    """Where each input has each shared gene, in the order of the first."""
    first, sizes = datasets[0], [len(dataset.genes) for dataset in datasets]
    if not all(dataset.named_genes for dataset in datasets) and len(set(sizes)) > 1:
        raise InputError(
            f"Arrays have no gene names to be joined by, and their widths differ: {listing(sizes)}"
        )
    if all(dataset.genes.equals(first.genes) for dataset in datasets[1:]):
        return np.broadcast_to(np.arange(sizes[0]), (len(datasets), sizes[0]))
    positions = np.array([match_genes(first.genes, dataset.genes) for dataset in datasets])
    still_shared = np.logical_and.accumulate(positions >= 0)
    if not (shared := still_shared[-1]).any():
        other = datasets[int(np.argmin(still_shared.any(axis=1)))]
        raise InputError(
            f"The inputs share no genes: {first.name} has {listing(first.genes.index, 3)}, "
            f"and {other.name} has {listing(other.genes.index, 3)}"
        )
    return positions[:, shared]


def _say_losses(datasets: Sequence[Dataset], labels: list[str], n_shared: int) -> None:
    sizes = [len(dataset.genes) for dataset in datasets]
    losses = [
        f"{size - n_shared:,} of {label}"
        for size, label in zip(sizes, labels, strict=True)
        if size > n_shared
    ]
    say(
        f"Joined {len(datasets):,} inputs on their {n_shared:,} shared genes."
        + (
            f" Genes left out because another input lacks them or their name repeats: {listing(losses)}."
            if losses
            else ""
        )
    )


def _columns(matrix: Source, positions: np.ndarray) -> Source:
    return matrix if np.array_equal(positions, np.arange(matrix.shape[1])) else Columns(matrix, positions)


def _samples(tables: list[pd.DataFrame], labels: list[str]) -> pd.DataFrame:
    sizes = [len(table) for table in tables]
    stacked = pd.concat([table.dropna(axis=1, how="all") for table in tables])
    source = pd.Categorical.from_codes(
        np.repeat(np.arange(len(labels)), sizes), pd.Index(labels, dtype=object)
    )
    if SOURCE in stacked:
        say(f"The inputs' own column {SOURCE!r} is kept as 'input_{SOURCE}'.")
        stacked = stacked.rename(columns={SOURCE: f"input_{SOURCE}"})
    samples = table_of(stacked.index, [*stacked.items(), (SOURCE, source)])
    if not (clashing := samples.index.duplicated(keep=False)).any():
        return samples
    names = samples.index.to_numpy(copy=True)
    prefixes = names[clashing] + "-" if max(sizes) > 1 else ""  # a file of one sample is the better name
    names[clashing] = prefixes + np.asarray(source, dtype=object)[clashing]
    say(
        f"{clashing.sum():,} samples share their name with another, and are told apart by their input, as in "
        f"{names[clashing][0]}; the inputs' names are in {INPUT_NAME!r}."
    )
    return renamed(samples, names)
