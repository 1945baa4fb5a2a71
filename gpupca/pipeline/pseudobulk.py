"""Summing cells into samples."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
import pandas as pd

from gpupca.backend.arrays import Array, Block
from gpupca.backend.base import Backend
from gpupca.backend.limits import format_size
from gpupca.blocks.design_matrix import add_totals
from gpupca.blocks.passes import Matrix, NotFiniteError, Pass, Sums
from gpupca.blocks.sources import DenseSource
from gpupca.errors import InputError
from gpupca.io.dataset import Dataset, made_unique
from gpupca.io.sheets import attach_sheet
from gpupca.messages import joined, listing, say
from gpupca.pipeline.engine import Engine
from gpupca.pipeline.missing_values import locating_non_finite
from gpupca.preprocess.values.detect import detect
from gpupca.preprocess.values.row_sample import RowSample
from gpupca.quality.columns import read_level_labels


def check_can_sum(dataset: Dataset, columns: tuple[str, ...]) -> None:
    """Raise InputError unless the dataset has these columns and may hold counts."""
    for column in columns:
        if column not in dataset.samples:
            known = listing(dataset.samples.columns, 20) or "none"
            raise InputError(f"pseudobulk: {dataset.name} has no column '{column}'. Its columns: {known}")
    values = detect(RowSample.from_source(dataset.matrix))
    if "counts" not in values.kinds:
        raise InputError(
            f"pseudobulk sums counts, and {dataset.name} holds {values.describe()}. Choose the "
            "counts with layer"
        )


def with_labels_read(cells: pd.DataFrame, columns: tuple[str, ...]) -> pd.DataFrame:
    """The table with those columns' text read as labels: trimmed, in one spelling, and "NA" missing."""
    cells = cells.copy(deep=False)
    for name in columns:
        if cells[name].dtype.kind == "O":
            labels = read_level_labels(name, cells[name])
            if set(labels.categories) != set(map(str, cells[name].dropna().unique())):
                cells[name] = labels.reorder_categories(sorted(labels.categories))
    return cells


def sample_of_each_cell(cells: pd.DataFrame, columns: tuple[str, ...]) -> pd.Categorical:
    """The name of the sample that each cell is summed into; missing if one of its values is."""
    codes = np.zeros(len(cells), np.int64)
    known = cells[list(columns)].notna().all(axis=1).to_numpy()
    for column in columns:
        levels, values = pd.factorize(cells[column][known], sort=True)
        codes[known] = pd.factorize(codes[known] * len(values) + levels, sort=True)[0]
    _, first_rows = np.unique(codes[known], return_index=True)
    first_cells = cells.iloc[np.flatnonzero(known)[first_rows]]
    parts = list(zip(*(map(str, first_cells[column]) for column in columns), strict=True))
    names = ["_".join(values) for values in parts]
    if len(set(names)) < len(names):  # as from a_b and c, and from a and b_c
        names = made_unique("|".join(values) for values in parts)
    return pd.Categorical.from_codes(np.where(known, codes, -1), pd.Index(names, dtype=object))


def pseudobulk(
    dataset: Dataset,
    columns: tuple[str, ...],
    engine: Engine,
    sum_counts: Callable[[Matrix, pd.Categorical], np.ndarray] | None = None,
) -> Dataset:
    """Sum the cells that have the same values in `columns`. `sum_counts` can make a pass that does more."""
    groups = sample_of_each_cell(dataset.samples, columns)
    excluded = dataset.excluded_genes
    by = joined(f"'{column}'" for column in columns)
    dataset = dataset.with_all_genes()
    refuse_oversized_sums(dataset, len(groups.categories), by, engine.host_memory)
    advice = "Cells are summed, so fill it in, or set missing (--missing) to 'zero'"
    with locating_non_finite(dataset, engine, advice):
        counts = (sum_counts or _summed_counts)(engine.open(dataset.matrix), groups)
    samples = sample_table(dataset.samples, groups)
    say(f"Summed {len(dataset.samples):,} cells into {len(samples):,} samples by {by}.")
    if len(varying := dataset.samples.columns.difference(samples.columns, sort=False)):
        say(f"Left out the columns that vary within a sample: {listing(varying)}.")
    if dataset.pending_sheet is not None:
        samples = attach_sheet(samples, dataset.pending_sheet, dataset.name)
    quoted = joined(f"“{column}”" for column in columns)
    step = f"The {len(dataset.samples):,} cells were summed into {len(samples):,} samples by {quoted}."
    return (
        replace(dataset, matrix=DenseSource(counts), samples=samples)
        .excluding_genes(excluded)
        .with_step(step)
    )


def refuse_oversized_sums(dataset: Dataset, n_samples: int, by: str, budget: int) -> None:
    """Raise InputError if the sums (n_samples, n_genes) exceed the budget. `by` quotes the columns.

    The sums are dense, and are held twice while a pass adds to them.
    """
    size = 2 * 8 * n_samples * len(dataset.genes)
    if size > budget:
        raise InputError(
            f"Summing {dataset.name} by {by} gives {n_samples:,} samples, whose counts need memory of "
            f"{format_size(size)}, and the budget is {format_size(budget)}. Raise it, or sum by fewer columns"
        )


def columns_after_summing(dataset: Dataset) -> list[str]:
    """All the columns that the summed samples may have, which is known before any pass."""
    sheet = () if dataset.pending_sheet is None else dataset.pending_sheet.table.columns
    return list(dict.fromkeys(map(str, [*dataset.samples.columns, *sheet, "n_cells"])))


def _summed_counts(raw: Matrix, groups: pd.Categorical) -> np.ndarray:
    """Sum each group's cells in one pass, (n_groups, n_genes)."""
    n_groups = len(groups.categories)
    task = Pass(
        "Summing cells",
        add_cells,
        arguments={"n_groups": n_groups},
        per_row={"groups": groups.codes.astype(np.int32)},
        scratch=16 * n_groups * raw.shape[1],
    )
    counts = raw.backend.to_host(raw.run_pass(task).sums["counts"])
    if not np.isfinite(counts).all():
        raise NotFiniteError
    return counts


def sample_table(cells: pd.DataFrame, groups: pd.Categorical) -> pd.DataFrame:
    """The annotations on which each sample's cells agree, where most have one; and the number of cells."""
    rows = np.flatnonzero(groups.codes >= 0)
    codes = groups.codes[rows]
    table = pd.DataFrame(index=groups.categories)
    for name, column in cells.items():
        levels = pd.factorize(column)[0][rows]
        known = np.flatnonzero(levels >= 0)
        representatives = np.empty(len(table), np.intp)
        representatives[codes] = np.arange(len(rows))
        representatives[codes[known]] = known  # any cell of each sample, with a value if one has
        is_labelled = 2 * np.bincount(codes[known], minlength=len(table)) > np.bincount(codes)
        if np.array_equal(levels[known], levels[representatives][codes[known]]):
            table[name] = column.iloc[rows[representatives]].set_axis(table.index).where(is_labelled)
    return table.assign(n_cells=np.bincount(codes))


def add_cells(backend: Backend, block: Block, sums: Sums, n_groups: int, groups: Array) -> None:
    """Add each cell to the row of `sums["counts"]` (n_groups, n_genes) that `groups` (n_rows,) names."""
    add_totals(backend, block, sums, backend.membership(groups, n_groups), "counts")
