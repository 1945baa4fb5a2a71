"""Reading the input, and choosing which of its samples take part."""

from dataclasses import replace
from functools import partial
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd

from gpupca.backend.gpu_start import start_early
from gpupca.blocks.passes import NotFiniteError
from gpupca.errors import InputError
from gpupca.io import headers
from gpupca.io.dataset import Dataset
from gpupca.io.genes.names import with_symbols
from gpupca.io.inputs import open_dataset
from gpupca.io.orientation import are_genes
from gpupca.io.sheets import attach_sheet, load_sheet
from gpupca.messages import listing
from gpupca.missing import MissingValues
from gpupca.pipeline.engine import Engine
from gpupca.pipeline.given_genes import without_excluded_genes
from gpupca.pipeline.masks import mask_or_names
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
    """Without personal details, if the job makes a report. It must follow whatever adds sample columns."""
    if (privacy := options.privacy) is None:
        return dataset
    dataset = replace(dataset, samples=privacy.screen(dataset.samples))
    if (sheet := dataset.pending_sheet) is None or not privacy.numbered:
        return dataset
    # The sheet names the summed samples, which will have pseudonyms.
    table = sheet.table.copy()
    for title, column in sheet.table.items():
        translated = pd.Series(privacy.translate(column), column.index, object)
        if column.is_unique and (translated != column.map(str)).any():
            table[title] = translated
    return replace(dataset, pending_sheet=replace(sheet, table=table))


def _open(data: Any, options: InputOptions, orient_frames: bool, known_genes: pd.Index | None) -> Dataset:
    reading = replace(options.reading(orient_frames=orient_frames), known_genes=known_genes)
    check = partial(check_same_scale, as_given=isinstance(options, Options) and options.normalize == "none")
    if not (columns := options.pseudobulk) or options.sample_sheet is None:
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
    """`pca` takes the rows of a data frame for samples, and an expression table usually has genes there."""
    frame = data[0] if isinstance(data, list | tuple) else data
    if not isinstance(frame, pd.DataFrame):
        return
    # A title can survive the transposing of a file, so the shape must agree with it.
    titled = headers.means(headers.GENE, str(frame.index.name)) and len(frame) > frame.shape[1]
    if (titled or are_genes(dataset.samples.index)) and not are_genes(dataset.genes.index):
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
    """Without the excluded samples, the shallow ones, and cells that lack a value to be summed by."""
    columns = options.pseudobulk
    if columns:
        dataset = replace(dataset, samples=with_labels_read(dataset.samples, columns))
    if options.exclude is not None:
        excluded = _excluded(dataset, options, columns or ((options.subject,) if options.subject else ()))
        dataset = dataset.without_samples(excluded, "as asked", named=True)
    if options.min_counts is not None:
        whole = dataset.with_all_genes()
        with locating_non_finite(whole, engine):
            shallow = _known_totals(whole, engine) < options.min_counts
        dataset = dataset.without_samples(shallow, f"with totals under {options.min_counts:g}")
        if not shallow.any():
            dataset = dataset.after(f"Every profile reached the required total of {options.min_counts:g}.")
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
    if options.min_counts is None and looks_like_droplets(totals):
        raise InputError(
            f"{dataset.name} looks like an unfiltered droplet matrix: half of its "
            f"{len(totals):,} barcodes hold "
            f"{np.median(totals):g} counts or fewer. Use the filtered matrix, or set min_counts, such as 500"
        )


def _excluded(dataset: Dataset, options: InputOptions, summed_by: tuple[str, ...]) -> np.ndarray:
    """The name of a pseudobulk sample, or a value that cells are summed by, stands for all its cells."""
    samples = dataset.samples
    exclude = options.exclude
    given = [exclude] if isinstance(exclude, str | Integral) else exclude
    names = samples.index
    if isinstance(given, pd.Series) and "input_name" in samples and not names.isin(given.index).all():
        names = pd.Index(samples["input_name"])  # as they were before a sheet shortened them
    given = mask_or_names(given, names, "exclude", f"{dataset.name} has {len(samples):,} samples")
    if given.dtype == bool:
        return given
    columns = [samples[title] for title in ("input_name", *summed_by) if title in samples]
    columns += [sample_of_each_cell(samples, summed_by)] if len(summed_by) > 1 else []
    known = [pd.Index(column).astype(str) for column in (samples.index, *columns)]
    wanted = pd.Index(given)
    if options.privacy is not None:  # a subject may be named as the user knows them
        wanted = wanted.where(wanted.isin(known[0]), options.privacy.translate(wanted))
    if len(unknown := wanted[~wanted.isin(known[0].append(known[1:]))]):
        raise InputError(
            f"exclude: {dataset.name} has no sample {listing(unknown)}. It has {listing(samples.index)}"
        )
    return np.logical_or.reduce([column.isin(wanted) for column in known])
