"""Whatever the caller gives, as one dataset with samples in rows."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import groupby
from os import PathLike
from pathlib import Path
from typing import Any, get_args

import numpy as np
import pandas as pd

from gpupca.blocks.sources import Columns, Source, stack
from gpupca.errors import InputError
from gpupca.io.binary.formats import is_binary, read_binary
from gpupca.io.containers import from_container, is_anndata, is_arrow_file, read_arrow_file
from gpupca.io.dataset import (
    INPUT_NAME,
    SOURCE,
    Dataset,
    Orientation,
    ReadOptions,
    made_unique,
    renamed,
    table_of,
    with_storable_titles,
)
from gpupca.io.genes.classes import without_summaries
from gpupca.io.genes.names import match_genes
from gpupca.io.names import checked_patterns, distinct_names, with_chosen_samples
from gpupca.io.r.file import is_r_file, read_r_file
from gpupca.io.sheets import attach_sheet, load_sheet
from gpupca.io.text.formats import read_text
from gpupca.io.text.mtx import is_matrix_name
from gpupca.messages import listing, say

_QUANTIFICATIONS = ("quant.sf", "abundance.tsv")


def open_dataset(
    data: Any, options: ReadOptions, check_parts: Callable[[list[Dataset]], None] | None = None
) -> Dataset:
    """Reads a path, a matrix in memory, or a list of either, as one dataset (n_samples, n_genes).

    If there are several inputs, `check_parts` is called with them once they have been joined.
    """
    if options.orientation not in get_args(Orientation):
        raise InputError(
            f"`orientation` may be {listing(get_args(Orientation))}; not {options.orientation!r}"
        )
    sheet = None if options.sample_sheet is None else load_sheet(options.sample_sheet)
    patterns = checked_patterns(options.samples)
    options = replace(options, sample_sheet=sheet.table if sheet else None, samples=patterns)
    datasets = _read_each(_as_list(data), options)
    for dataset in datasets:
        n_samples, n_genes = dataset.matrix.shape
        if n_samples == 0 or n_genes == 0:
            raise InputError(f"{dataset.name} is empty: it has {n_samples:,} samples and {n_genes:,} genes")
    dataset = join(datasets)
    if check_parts is not None and len(datasets) > 1:
        check_parts(datasets)
    if patterns is not None:
        dataset = with_chosen_samples(dataset, patterns)
    samples = with_storable_titles(dataset.samples)
    if sheet is not None:
        samples = attach_sheet(samples, sheet, dataset.name)
    return replace(dataset, samples=_with_unique_names(samples, dataset.name))


def _is_path(item: object) -> bool:
    return isinstance(item, str | PathLike)


def _as_list(data: Any) -> list[Any]:
    """Gives the inputs as a list. Nested lists of numbers are one matrix; other lists hold inputs."""
    if not isinstance(data, list | tuple):
        return [data]
    if not data:
        raise InputError("No input was given")
    holds_inputs = _is_path(data[0]) or is_anndata(data[0]) or getattr(data[0], "ndim", 0) == 2
    return list(data) if holds_inputs else [data]


def _read_each(items: list[Any], options: ReadOptions) -> list[Dataset]:
    items = [found for item in items for found in (_files(Path(item)) if _is_path(item) else [item])]
    for path, count in Counter(item.resolve() for item in items if _is_path(item)).items():
        if count > 1:
            raise InputError(f"{path} is given {count} times")
    datasets: list[Dataset] = []
    for reader, group in groupby(items, _reader):
        if reader is None:  # text files are read together
            datasets += map(without_summaries, read_text(list(group), options))
        else:
            datasets += [without_summaries(reader(item, options)) for item in group]
    return datasets


def _reader(item: Any) -> Callable[[Any, ReadOptions], Dataset] | None:
    """Gives the function that reads the item, or None for a text file."""
    if not _is_path(item):
        return from_container
    if is_binary(item):
        return read_binary
    if is_arrow_file(item):
        return read_arrow_file
    return read_r_file if is_r_file(item) else None


def _files(path: Path) -> list[Path]:
    """Gives the files, or the store, that a path stands for. It refuses one that cannot be read."""
    try:
        path = path.expanduser()
        if path.is_dir():
            return [path] if is_binary(path) else files_in(path)
        if not path.is_file():
            cause = "is a pipe or a device: save it as a file first" if path.exists() else "does not exist"
            raise InputError(f"{path} {cause}")
        path.open("rb").close()
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}") from error
    return [path]


def _with_unique_names(samples: pd.DataFrame, name: str) -> pd.DataFrame:
    if samples.index.is_unique:
        return samples
    repeated = samples.index[samples.index.duplicated()].unique()
    say(
        f"{name} repeats the sample names {listing(repeated)}. Each repeat is kept as a sample and numbered, "
        f"as in {repeated[0]}-1; the input's names are in {INPUT_NAME!r}."
    )
    return renamed(samples, made_unique(samples.index))


def files_in(folder: Path) -> list[Path]:
    """Finds the matrices or quantifications in the folder itself, or else in the folders in it."""
    for pattern in ("*", "*/*"):  # Cell Ranger 2 adds a folder for the genome
        paths = sorted(path for path in folder.glob(pattern) if path.name[0] != ".")
        present = set(paths)
        paths = [path for path in paths if not (path.suffix == ".gz" and path.with_suffix("") in present)]
        matrices = [path for path in paths if is_matrix_name(path)]
        folders = sorted({path.parent.name for path in matrices})
        if len(folders) > 1:
            raise InputError(f"{folder} holds a matrix in each of {listing(folders)}: give those you want")
        if found := matrices or [path for path in paths if path.name.removesuffix(".gz") in _QUANTIFICATIONS]:
            return found
    raise InputError(
        f"{folder} is a folder with no matrix.mtx, {', '.join(_QUANTIFICATIONS)} or Zarr store. "
        "To join files, give each"
    )


def join(datasets: Sequence[Dataset]) -> Dataset:
    """Stacks the datasets' samples on the genes that they share. A column says where each came from."""
    first = datasets[0]
    if len(datasets) == 1:
        return first
    labels = _input_labels(datasets)
    positions = shared_genes(datasets)
    _say_losses(datasets, labels, positions.shape[1])
    matrices = [_take_genes(dataset.matrix, own) for dataset, own in zip(datasets, positions, strict=True)]
    return Dataset(
        matrix=stack(matrices),
        samples=_stacked_samples([dataset.samples for dataset in datasets], labels),
        genes=first.genes.iloc[positions[0]],
        name=f"{first.name} and {len(datasets) - 1:,} more",
        from_file=any(dataset.from_file for dataset in datasets),
        named_genes=first.named_genes,
        log_base=next(filter(None, (dataset.log_base for dataset in datasets)), None),
    )


def _input_labels(datasets: Sequence[Dataset]) -> list[str]:
    if all(dataset.from_file for dataset in datasets):
        return made_unique(distinct_names([str(Path(dataset.name).absolute()) for dataset in datasets]))
    return [f"input_{number}" for number in range(1, len(datasets) + 1)]


def shared_genes(datasets: Sequence[Dataset]) -> np.ndarray:
    """Gives the positions (n_inputs, n_shared) of the shared genes in each input, in the first's order."""
    first = datasets[0]
    sizes = [len(dataset.genes) for dataset in datasets]
    if not all(dataset.named_genes for dataset in datasets) and len(set(sizes)) > 1:
        raise InputError(
            f"Arrays have no gene names to be joined by, and their widths differ: {listing(sizes)}"
        )
    if all(dataset.genes.equals(first.genes) for dataset in datasets[1:]):
        return np.broadcast_to(np.arange(sizes[0]), (len(datasets), sizes[0]))
    positions = np.array([match_genes(first.genes, dataset.genes) for dataset in datasets])
    still_shared = np.logical_and.accumulate(positions >= 0)
    shared = still_shared[-1]
    if not shared.any():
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
    message = f"Joined {len(datasets):,} inputs on their {n_shared:,} shared genes."
    if losses:
        message += (
            f" Genes left out because another input lacks them or their name repeats: {listing(losses)}."
        )
    say(message)


def _take_genes(matrix: Source, positions: np.ndarray) -> Source:
    return matrix if np.array_equal(positions, np.arange(matrix.shape[1])) else Columns(matrix, positions)


def _stacked_samples(tables: list[pd.DataFrame], labels: list[str]) -> pd.DataFrame:
    """Stacks the inputs' tables of samples, and tells apart equal names by their input's label."""
    sizes = [len(table) for table in tables]
    stacked = pd.concat([table.dropna(axis=1, how="all") for table in tables])
    source = pd.Categorical.from_codes(
        np.repeat(np.arange(len(labels)), sizes), pd.Index(labels, dtype=object)
    )
    if SOURCE in stacked:
        say(f"The inputs' own column {SOURCE!r} is kept as 'input_{SOURCE}'.")
        stacked = stacked.rename(columns={SOURCE: f"input_{SOURCE}"})
    samples = table_of(stacked.index, [*stacked.items(), (SOURCE, source)])
    clashing = samples.index.duplicated(keep=False)
    if not clashing.any():
        return samples
    names = samples.index.to_numpy(copy=True)
    prefixes = names[clashing] + "-" if max(sizes) > 1 else ""  # a file of one sample is the better name
    names[clashing] = prefixes + np.asarray(source, dtype=object)[clashing]
    say(
        f"{clashing.sum():,} samples share their name with another, and are told apart by their input, as in "
        f"{names[clashing][0]}; the inputs' names are in {INPUT_NAME!r}."
    )
    return renamed(samples, names)
