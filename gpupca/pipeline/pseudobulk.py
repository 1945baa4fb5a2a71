"""Summing cells into samples."""

from dataclasses import replace

import numpy as np
import pandas as pd

from gpupca.backend.base import Backend
from gpupca.backend.block import Array, Block
from gpupca.blocks.matrix import Matrix, NotFiniteError
from gpupca.blocks.memory import DenseSource
from gpupca.blocks.passes import Pass, Sums
from gpupca.errors import InputError
from gpupca.io.dataset import Dataset
from gpupca.io.sheets.sheet import attach_sheet
from gpupca.messages import listing, say
from gpupca.pipeline.engine import Engine
from gpupca.pipeline.non_finite import locating_non_finite
from gpupca.preprocess.values.detect import detect
from gpupca.preprocess.values.row_sample import RowSample


def check_can_sum(dataset: Dataset, column: str) -> None:
    if column not in dataset.samples:
        columns = listing(dataset.samples.columns, 20) or "none"
        raise InputError(f"pseudobulk: {dataset.name} has no column '{column}'. Its columns: {columns}")
    if "counts" not in (values := detect(RowSample.of(dataset.matrix))).kinds:
        raise InputError(
            f"pseudobulk sums counts, and {dataset.name} holds {values.describe()}. Choose the "
            "counts with layer"
        )


def pseudobulk(dataset: Dataset, column: str, engine: Engine) -> Dataset:
    """Sum the cells that have the same value in `column`."""
    with locating_non_finite(dataset, engine):
        counts, samples = _sums(engine.open(dataset.matrix), dataset.samples, column)
    say(f"Summed {len(dataset.samples):,} cells into {len(samples):,} samples by '{column}'.")
    if len(varying := dataset.samples.columns.difference(samples.columns, sort=False)):
        say(f"Left out the columns that vary within a sample: {listing(varying)}.")
    if dataset.pending_sheet is not None:
        samples = attach_sheet(samples, dataset.pending_sheet, dataset.name)
    return replace(dataset, matrix=DenseSource(counts), samples=samples)


def columns_after_summing(dataset: Dataset) -> list[str]:
    """All the columns that the summed samples may have, which is known before any pass."""
    sheet = () if dataset.pending_sheet is None else dataset.pending_sheet.columns
    return list(dict.fromkeys(map(str, [*dataset.samples.columns, *sheet, "n_cells"])))


def _sums(raw: Matrix, cells: pd.DataFrame, column: str) -> tuple[np.ndarray, pd.DataFrame]:
    """Each sample's summed counts, and the annotations that are constant within every sample."""
    codes, names = pd.factorize(cells[column], sort=True)
    per_row, scratch = {"groups": codes.astype(np.int32)}, 16 * len(names) * raw.shape[1]
    task = Pass("Summing cells", _add_cells, {"n_groups": len(names)}, per_row, scratch=scratch)
    counts = raw.backend.to_host(raw.run_pass(task).sums["counts"])
    if not np.isfinite(counts).all():
        raise NotFiniteError

    constant = cells.groupby(codes).nunique(dropna=False).max() == 1
    samples = cells.iloc[np.unique(codes, return_index=True)[1]].loc[:, constant.to_numpy()]
    samples = samples.set_axis(pd.Index(map(str, names))).assign(n_cells=np.bincount(codes))
    return counts, samples


def _add_cells(backend: Backend, block: Block, sums: Sums, n_groups: int, groups: Array) -> None:
    if "counts" not in sums:
        sums["counts"] = backend.zeros(n_groups, block.shape[1])
    backend.add_by_group(sums["counts"], block, groups)
