"""Summing each cell's mitochondrial and ribosomal genes, and the cells of each sample."""

from dataclasses import replace

import numpy as np
import pandas as pd

from gpupca.backend.base import Backend
from gpupca.backend.block import Array, Block, take_columns
from gpupca.blocks.passes import Pass, PassResult, Sums
from gpupca.blocks.sources import DenseSource
from gpupca.io.dataset import Dataset
from gpupca.io.genes import classes
from gpupca.pipeline.engine import Engine
from gpupca.pipeline.pseudobulk import add_cells, sample_table
from gpupca.quality.statistics import fraction

_CLASSES = {"mito_fraction": classes.mitochondrial, "ribo_fraction": classes.ribosomal}


def counting_cells(dataset: Dataset, samples: pd.Categorical | None = None) -> Pass:
    """A pass that gives each cell's counts in each class of genes, and sums the cells of each sample."""
    members = np.column_stack([is_member(dataset.genes) for is_member in _CLASSES.values()])
    columns = np.union1d(np.flatnonzero(members.any(axis=1)), [0])  # never none
    task = Pass("Counting cells", _add_counts, {"columns": tuple(columns), "members": members[columns] * 1.0})
    if samples is None:
        return task
    n_groups = len(samples.categories) + 1  # the last takes the cells of no sample
    return replace(
        task,
        arguments={**task.arguments, "n_groups": n_groups},
        per_row={"groups": samples.codes.astype(np.int32) % n_groups},
        scratch=16 * n_groups * len(dataset.genes),
    )


def gene_fractions(genes: pd.DataFrame, counted: PassResult, totals: np.ndarray) -> dict[str, np.ndarray]:
    """Each cell's fraction of counts in each class that has any gene."""
    return {
        name: fraction(counts, totals)
        for (name, is_member), counts in zip(_CLASSES.items(), counted.rows.T, strict=True)
        if is_member(genes).any()
    }


def excluded_fractions(dataset: Dataset, engine: Engine) -> dict[str, np.ndarray] | None:
    """The fractions among all genes, if some of those in a class were excluded. Only then it takes a pass."""
    whole = dataset.with_all_genes()
    if not any(is_member(whole.genes.iloc[dataset.excluded_genes]).any() for is_member in _CLASSES.values()):
        return None
    task = counting_cells(whole)
    rows = engine.open(whole.matrix).run_pass(replace(task, function=_with_totals)).rows
    return gene_fractions(whole.genes, PassResult(Sums(), rows[:, 1:]), rows[:, 0])


def summed(cells: Dataset, samples: pd.Categorical, counts: np.ndarray) -> Dataset:
    """The dataset of the sums that `counting_cells` made."""
    table = sample_table(cells.samples, samples)
    return replace(cells, matrix=DenseSource(counts[:-1]), samples=table, exclusion=None, steps=())


def _add_counts(
    backend: Backend,
    block: Block,
    sums: Sums,
    columns: tuple[int, ...],
    members: Array,
    n_groups: int = 0,
    groups: Array | None = None,
) -> Array:
    if groups is not None:
        add_cells(backend, block, sums, n_groups, groups)
    return backend.dense(take_columns(block, np.array(columns)), np.float64) @ members


def _with_totals(
    backend: Backend, block: Block, sums: Sums, columns: tuple[int, ...], members: Array
) -> Array:
    counts = _add_counts(backend, block, sums, columns, members)
    return backend.xp.concat([backend.row_sums(block)[:, None], counts], axis=1)
