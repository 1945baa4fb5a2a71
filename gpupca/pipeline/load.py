"""Reading the input, and choosing which of its samples and genes take part."""

import os
from dataclasses import replace
from functools import partial
from numbers import Integral
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from gpupca.backend.block import to_host
from gpupca.backend.gpu_start import start_early
from gpupca.blocks.passes import NotFiniteError
from gpupca.decomposition import labels_of
from gpupca.errors import InputError
from gpupca.io import headers
from gpupca.io.dataset import Dataset
from gpupca.io.genes.names import find_genes, gene_symbols, with_symbols
from gpupca.io.inputs import open_dataset
from gpupca.io.orientation import are_genes
from gpupca.io.sheets import attach_sheet, load_sheet
from gpupca.messages import count, listing, say
from gpupca.missing import MissingValues
from gpupca.pipeline.engine import Engine
from gpupca.pipeline.missing_values import filled, locating_non_finite
from gpupca.pipeline.options import InputOptions, Options
from gpupca.pipeline.pseudobulk import (
    check_can_sum,
    pseudobulk,
    sample_of_each_cell,
    with_labels_read,
)
from gpupca.pipeline.values import check_same_scale
from gpupca.preprocess.counts import looks_like_droplets, sample_totals

_GENE_LIST_ENDINGS = (".txt", ".csv", ".tsv", ".xlsx", ".gz")


def read(
    data: Any, options: InputOptions, *, orient_frames: bool, known_genes: pd.Index | None = None
) -> Dataset:
    """Open the input, name its genes, and leave out those that are excluded."""
    if not options.on_cluster:
        start_early(options.device, data if isinstance(data, list | tuple) else [data])
    dataset = screened(_open(data, options, orient_frames, known_genes), options)
    if options.annotation is not None:
        from gpupca.io.genes.annotation import annotated

        dataset = annotated(dataset, options.annotation)
    dataset = replace(dataset, genes=with_symbols(dataset.genes))
    if isinstance(options, Options) and options.exclude_genes is not None:
        dataset = without_excluded_genes(dataset, options.exclude_genes)
    return dataset


def screened(dataset: Dataset, options: InputOptions) -> Dataset:
    """The dataset without personal details, if the job makes a report.

    It must follow whatever adds sample columns.
    """
    if (privacy := options.privacy) is None:
        return dataset
    dataset = replace(dataset, samples=privacy.screen(dataset.samples))
    if (sheet := dataset.pending_sheet) is None or not privacy.numbered:
        return dataset
    # The sheet names the summed samples, which will have pseudonyms.
    table = sheet.table.copy()
    for name, column in sheet.table.items():
        translated = pd.Series(privacy.translate(column), column.index, object)
        if column.is_unique and (translated != column.map(str)).any():
            table[name] = translated
    return replace(dataset, pending_sheet=replace(sheet, table=table))


def _open(data: Any, options: InputOptions, orient_frames: bool, known_genes: pd.Index | None) -> Dataset:
    reading = replace(options.reading(orient_frames=orient_frames), known_genes=known_genes)
    check = partial(check_same_scale, as_given=isinstance(options, Options) and options.normalize == "none")
    columns = options.pseudobulk
    if not columns or options.sample_sheet is None:
        dataset = open_dataset(data, reading, check)
        if options.orientation == "auto" and not orient_frames and known_genes is None:
            _refuse_genes_as_samples(data, dataset)
        return dataset
    # A sheet that describes the summed samples waits for them. One that holds a column is needed now.
    dataset = open_dataset(data, replace(reading, sample_sheet=None), check)
    sheet = load_sheet(options.sample_sheet)
    if set(columns) <= set(dataset.samples) and 2 * len(sheet) < len(dataset.samples):
        return replace(dataset, pending_sheet=sheet)
    return replace(dataset, samples=attach_sheet(dataset.samples, sheet, dataset.name))


def _refuse_genes_as_samples(data: Any, dataset: Dataset) -> None:
    """Raise InputError if a data frame's rows look like genes.

    `pca` takes the rows of a data frame for samples, and an expression table usually has genes there.
    """
    frame = data[0] if isinstance(data, list | tuple) else data
    if not isinstance(frame, pd.DataFrame):
        return
    # The index's name can survive the transposing of a file, so the shape must agree with it.
    index_says_genes = (
        headers.title_matches(headers.GENE, str(frame.index.name)) and len(frame) > frame.shape[1]
    )
    if (index_says_genes or are_genes(dataset.samples.index)) and not are_genes(dataset.genes.index):
        raise InputError(
            f"The data frame's rows are named like genes ({listing(dataset.samples.index, 3)}), and would be "
            "taken for the samples. Set orientation to 'genes-in-rows', or else to 'samples-in-rows'"
        )


def select_samples(dataset: Dataset, options: InputOptions, engine: Engine) -> Dataset:
    """Leave samples out, then sum cells into samples if asked to."""
    if columns := options.pseudobulk:
        check_can_sum(dataset, columns)
    dataset = leave_out(dataset, options, engine)
    return screened(pseudobulk(dataset, columns, engine), options) if columns else dataset


def leave_out(dataset: Dataset, options: InputOptions, engine: Engine) -> Dataset:
    """Drop the excluded samples, the shallow ones, and cells that lack a value to be summed by."""
    columns = options.pseudobulk
    if columns:
        dataset = replace(dataset, samples=with_labels_read(dataset.samples, columns))
    if options.exclude is not None:
        subject = (options.subject,) if options.subject else ()
        excluded = _excluded_samples(dataset, options, summed_by=columns or subject)
        dataset = dataset.without_samples(excluded, "as asked", named=True)
    if options.min_counts is not None:
        whole = dataset.with_all_genes()
        with locating_non_finite(whole, engine):
            shallow = _known_totals(whole, engine) < options.min_counts
        dataset = dataset.without_samples(shallow, f"with totals under {options.min_counts:g}")
        if not shallow.any():
            dataset = dataset.with_step(
                f"Every profile reached the required total of {options.min_counts:g}."
            )
    if columns and options.missing == "zero":
        dataset = filled(dataset, MissingValues("zero"))
    for column in columns:
        dataset = dataset.without_samples(
            dataset.samples[column].isna().to_numpy(), f"that have no '{column}'"
        )
    return dataset


def _known_totals(dataset: Dataset, engine: Engine) -> np.ndarray:
    """Each sample's total of the values that are not missing. What those mean is settled later."""
    try:
        return sample_totals(engine.open(dataset.matrix))
    except NotFiniteError:
        return sample_totals(engine.open(filled(dataset, MissingValues("zero")).matrix))


def refuse_droplets(dataset: Dataset, totals: np.ndarray, options: InputOptions) -> None:
    """Raise InputError for totals (n_samples,) like those of unfiltered droplets, without `min_counts`."""
    if options.min_counts is None and looks_like_droplets(totals):
        raise InputError(
            f"{dataset.name} looks like an unfiltered droplet matrix: half of its "
            f"{len(totals):,} barcodes hold "
            f"{np.median(totals):g} counts or fewer. Use the filtered matrix, or set min_counts, such as 500"
        )


def _excluded_samples(dataset: Dataset, options: InputOptions, summed_by: tuple[str, ...]) -> np.ndarray:
    """A mask (n_samples,) of the samples that the `exclude` option names.

    The name of a pseudobulk sample, or a value that cells are summed by, stands for all its cells.
    """
    samples = dataset.samples
    exclude = options.exclude
    given = [exclude] if isinstance(exclude, str | Integral) else exclude
    names = samples.index
    if isinstance(given, pd.Series) and "input_name" in samples and not names.isin(given.index).all():
        names = pd.Index(samples["input_name"])  # as they were before a sheet shortened them
    given = mask_or_names(given, names, "exclude", f"{dataset.name} has {len(samples):,} samples")
    if given.dtype == bool:
        return given
    columns = [samples[name] for name in ("input_name", *summed_by) if name in samples]
    if len(summed_by) > 1:
        columns.append(sample_of_each_cell(samples, summed_by))
    known = [pd.Index(column).astype(str) for column in (samples.index, *columns)]
    wanted = pd.Index(given)
    if options.privacy is not None:  # a subject may be named as the user knows them
        wanted = wanted.where(wanted.isin(known[0]), options.privacy.translate(wanted))
    if len(unknown := wanted[~wanted.isin(known[0].append(known[1:]))]):
        raise InputError(
            f"exclude: {dataset.name} has no sample {listing(unknown)}. It has {listing(samples.index)}"
        )
    return np.logical_or.reduce([column.isin(wanted) for column in known])


def given_genes(dataset: Dataset, genes: Any) -> np.ndarray | None:
    """The rising positions of the genes that the `genes` option names; None for all."""
    if genes is None:
        return None
    # A mask is of the input's genes, before any were excluded.
    whole = dataset.with_all_genes()
    chosen = _gene_mask(whole, _gene_names_or_mask(whole, genes, "genes"), "genes", any_case=False)
    if not chosen.any():
        raise _no_gene_found(dataset, "genes")
    positions = np.flatnonzero(np.delete(chosen, dataset.excluded_genes))
    if not positions.size:
        raise InputError("exclude_genes leaves out all of the given genes")
    return positions


def without_excluded_genes(dataset: Dataset, exclude_genes: Any) -> Dataset:
    """The dataset as if its input lacked the genes that the `exclude_genes` option names."""
    given = _gene_names_or_mask(dataset, exclude_genes, "exclude_genes")
    excluded = _gene_mask(dataset, given, "exclude_genes", any_case=True)
    if not excluded.any():
        return dataset
    if excluded.all():
        raise InputError(f"exclude_genes leaves out every gene of {dataset.name}")
    names = labels_of(dataset.genes[excluded])
    say(f"Left out {count(len(names), 'gene')} as asked: {listing(names)}.")
    were = "was" if len(names) == 1 else "were"
    asked = listing(names if given.dtype == bool else given, 20)
    step = f"{count(len(names), 'gene')} {were} left out before normalising ({asked})."
    return dataset.excluding_genes(np.flatnonzero(excluded)).with_step(step)


def _gene_names_or_mask(dataset: Dataset, genes: Any, option: str) -> np.ndarray:
    owner = f"{dataset.name} has {len(dataset.genes):,} genes"
    return mask_or_names(_expand_gene_list(genes, dataset.genes), dataset.genes.index, option, owner)


def _gene_mask(dataset: Dataset, given: np.ndarray, option: str, *, any_case: bool) -> np.ndarray:
    """Turn names or a mask into a mask (n_genes,). It is an error if names are given and none is found."""
    if given.dtype == bool:
        return given
    wanted = pd.Index(given.ravel(), dtype=object).unique()
    found = find_genes(wanted, dataset.genes, patterns=True, any_case=any_case)
    absent = wanted[np.diff(found.indptr) == 0]
    if len(absent) and len(absent) == len(wanted):
        raise _no_gene_found(dataset, option)
    if len(absent):
        which = "given genes" if option == "genes" else "genes to exclude"
        say(f"{len(absent):,} of the {len(wanted):,} {which} are not in {dataset.name}: {listing(absent)}.")
    return np.isin(np.arange(len(dataset.genes)), found.indices)


def _no_gene_found(dataset: Dataset, option: str) -> InputError:
    message = (
        f"{option} selects none of the genes of {dataset.name}, which are {listing(dataset.genes.index)}"
    )
    if dataset.named_genes and gene_symbols(dataset.genes) is None:
        message += ". If those are ids, annotation (--annotation) gives them symbols"
    return InputError(message)


def _expand_gene_list(genes: Any, table: pd.DataFrame) -> Any:
    """Expand text and paths into names or a mask, and give anything else back.

    Text may be a true-or-false column of the gene table, a file of names, or names with commas.
    """
    if isinstance(genes, list | tuple) and any(map(_names_file, genes)):
        names: list[Any] = []
        for item in genes:
            names.extend(_expand_gene_list(item, table) if _names_file(item) else [item])
        return names
    if not isinstance(genes, str | PathLike):
        return genes
    if isinstance(genes, str) and genes in table and pd.api.types.is_bool_dtype(table[genes]):
        return table[genes].to_numpy(bool, na_value=False)
    path = os.path.expanduser(genes)  # noqa: PTH111
    if isinstance(genes, PathLike) or os.path.isfile(path):  # noqa: PTH113 (a long list is no path)
        from gpupca.io.genes.lists import read_gene_list

        return read_gene_list(Path(path))
    if genes.lower().endswith(_GENE_LIST_ENDINGS):
        raise InputError(f"{genes} does not exist")
    return [name.strip() for name in genes.split(",")]


def _names_file(item: object) -> bool:
    return isinstance(item, PathLike) or (isinstance(item, str) and item.lower().endswith(_GENE_LIST_ENDINGS))


def mask_or_names(given: Any, names: pd.Index, option: str, owner: str) -> np.ndarray:
    """Read an option as a mask (len(names),), or else as an array of names in text.

    `owner` goes into messages, and is like "x.csv has 9 genes".
    """
    try:
        values = np.asarray(list(to_host(given)))
    except (TypeError, ValueError):
        raise InputError(f"{option} should be names or a mask, not {given!r}") from None
    is_boolean = values.dtype == bool or pd.api.types.infer_dtype(values.ravel()) == "boolean"
    # A list of two numbers may name columns 0 and 1 of an array; a longer one would repeat them.
    is_binary = values.dtype.kind in "iuf" and values.size > 2 and np.isin(values, (0, 1)).all()
    if not (is_boolean or is_binary):
        return values.astype(str)
    if pd.isna(values).any():
        raise InputError(f"{option} is a mask with missing values. Fill them with True or False")
    mask = values.astype(bool)
    if isinstance(given, pd.Series) and not _matches_by_position(given.index, names):
        return _mask_by_index(mask, given.index.astype(str), names.astype(str), option, owner)
    if mask.shape != (len(names),):
        raise InputError(f"{option} is a mask of {mask.size:,}, and {owner}")
    return mask


def _matches_by_position(index: pd.Index, names: pd.Index) -> bool:
    """Whether the index is in the data's order, or the data has no names for it to match."""
    unnamed = isinstance(names, pd.RangeIndex) and index.dtype.kind not in "iu"
    return unnamed or index.astype(str).equals(names.astype(str))


def _mask_by_index(mask: np.ndarray, index: pd.Index, names: pd.Index, option: str, owner: str) -> np.ndarray:
    unknown = names.difference(index, sort=False)
    if len(unknown) or index[mask].isin(index[~mask]).any():
        problem = f"lacks {listing(unknown, 3)}" if len(unknown) else "has a name that is both true and false"
        raise InputError(
            f"{option} is a Series, which is matched by its index, and that {problem}; {owner}. "
            "Index it by name, or give its .to_numpy() if it is in the data's order"
        )
    return names.isin(index[mask])
