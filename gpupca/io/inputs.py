"""Whatever the caller gives, as one dataset with samples in rows."""

from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from itertools import groupby
from os import PathLike
from pathlib import Path
from typing import Any, get_args

import pandas as pd

from gpupca.errors import InputError
from gpupca.io.annotations import INPUT_NAME, made_unique, renamed, with_storable_titles
from gpupca.io.arrow import is_arrow_file, read_arrow_file
from gpupca.io.binary.formats import is_binary, read_binary
from gpupca.io.containers import from_container, is_anndata
from gpupca.io.dataset import Dataset, Orientation, ReadOptions
from gpupca.io.folders import files_in
from gpupca.io.genes.summaries import without_summaries
from gpupca.io.join import join
from gpupca.io.r.file import is_r_file, read_r_file
from gpupca.io.selection import checked_patterns, with_chosen_samples
from gpupca.io.sheets.sheet import attach_sheet, load_sheet
from gpupca.io.text.formats import read_text
from gpupca.messages import listing, say


def open_dataset(
    data: Any, options: ReadOptions, check_parts: Callable[[list[Dataset]], None] | None = None
) -> Dataset:
    """`data` is a path, a matrix in memory, or a list of either, which `check_parts` sees once they join."""
    if options.orientation not in get_args(Orientation):
        raise InputError(
            f"`orientation` may be {listing(get_args(Orientation))}; not {options.orientation!r}"
        )
    sheet = None if options.sample_sheet is None else load_sheet(options.sample_sheet)
    patterns = checked_patterns(options.samples)
    options = replace(options, sample_sheet=sheet.table if sheet else None, samples=patterns)
    datasets = _read_each(_as_list(data), options)
    for dataset in datasets:
        if 0 in (shape := dataset.matrix.shape):
            raise InputError(f"{dataset.name} is empty: it has {shape[0]:,} samples and {shape[1]:,} genes")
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
    """Nested lists of numbers are one matrix; other lists hold inputs."""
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
    if not _is_path(item):
        return from_container
    if is_binary(item):
        return read_binary
    if is_arrow_file(item):
        return read_arrow_file
    return read_r_file if is_r_file(item) else None


def _files(path: Path) -> list[Path]:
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
