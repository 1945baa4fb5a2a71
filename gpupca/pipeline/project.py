"""Placing new samples on fitted components."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from gpupca.blocks.passes import Matrix
from gpupca.blocks.transpose import dense_rows
from gpupca.errors import InputError
from gpupca.io.dataset import Dataset
from gpupca.io.genes.names import are_same_genes, match_genes
from gpupca.io.sheets import attach_sheet
from gpupca.messages import listing, say
from gpupca.missing import MissingValues
from gpupca.pipeline.covariates import design_for_new
from gpupca.pipeline.engine import Engine, refuse_oversized_scores, start_engine
from gpupca.pipeline.load import read, refuse_droplets, screened, select_samples
from gpupca.pipeline.missing_values import filled, find_gaps, locating_non_finite, noting_dropped_genes
from gpupca.pipeline.model import Model
from gpupca.pipeline.options import InputOptions
from gpupca.pipeline.values import check_coverage, check_values
from gpupca.preprocess.counts import count_statistics
from gpupca.preprocess.preparation import Preparation
from gpupca.preprocess.values.detect import are_cells
from gpupca.preprocess.values.row_sample import RowSample
from gpupca.solvers.projection import scores_and_residuals
from gpupca.solvers.solve import score_dtype

RESIDUAL = "residual"
_MISSING_ADVICE = "Fill it in, or fit the model with missing (--missing), which new samples then follow"


def project(
    model: Model, loadings: np.ndarray, data: Any, options: InputOptions
) -> tuple[np.ndarray, pd.DataFrame]:
    """Give the new samples' scores (n_new, n_comps), and their table with each one's `residual`.

    `loadings` is (n_used, n_comps). The residual is a sample's distance off the components.
    """
    dataset = read_for(model, data, options)
    with new_samples(model, dataset, options, loadings.shape[1]) as new:
        scores, residuals = new.scores(loadings)
        samples = new.dataset.samples
    if RESIDUAL in samples:
        say(f"The column '{RESIDUAL}' of {dataset.name} is replaced in the result.")
    return scores, samples.assign(**{RESIDUAL: residuals})


def read_for(model: Model, data: Any, options: InputOptions) -> Dataset:
    """Read new data. The model's genes tell which way round it is."""
    if model.pseudobulk and not options.pseudobulk:  # the sheet may describe the sums
        options = replace(options, pseudobulk=model.pseudobulk)
    if not model.named_genes:
        return read(data, options, orient_frames=False)
    orient = _may_have_genes_in_rows(data, model, options)
    return read(data, options, orient_frames=orient, known_genes=model.input_genes.index)


def gene_values(
    model: Model, genes: np.ndarray, data: Any, options: InputOptions
) -> tuple[np.ndarray, pd.DataFrame]:
    """Give the samples' values (n_new, len(genes)), only normalised, and the sample table.

    `genes` holds any positions among the model's input genes.
    """
    with new_samples(model, read_for(model, data, options), options, 1) as new:
        absent = model.input_genes.index[genes[new.positions[genes] < 0]]
        if len(absent):
            raise InputError(f"{new.dataset.name} lacks {listing(absent)}")
        return new.values(genes), new.dataset.samples


@contextmanager
def new_samples(
    model: Model, dataset: Dataset, options: InputOptions, n_comps: int
) -> Iterator["NewSamples"]:
    """Match the genes, start the engine and select the samples."""
    options = _summed_as_fitted(model, dataset, options)
    positions = _gene_positions(model, dataset)
    if dataset.pending_sheet is not None and not options.pseudobulk:
        samples = attach_sheet(dataset.samples, dataset.pending_sheet, dataset.name)
        dataset = screened(replace(dataset, samples=samples, pending_sheet=None), options)
    missing = MissingValues(options.missing) if model.missing is None and options.missing else model.missing
    options = replace(options, missing=missing.rule if missing else None)
    with start_engine(options, dataset.matrix, n_genes=1, n_comps=n_comps) as engine:
        dataset = select_samples(dataset, options, engine)
        if missing is not None:
            dataset, positions = _without_gaps(dataset, positions, missing, engine)
        yield NewSamples(model=model, dataset=dataset, positions=positions, options=options, engine=engine)


def _without_gaps(
    dataset: Dataset, positions: np.ndarray, missing: MissingValues, engine: Engine
) -> tuple[Dataset, np.ndarray]:
    """Leave out empty samples, and treat the genes that the model's rule drops as absent.

    The dataset gets the rule for its own genes. Its values are filled in later, once they have been judged.
    """
    dataset, gaps = find_gaps(dataset, engine, zeros=missing.zeros)
    is_present = positions >= 0
    dropped = gaps.unusable_genes(missing.rule) & np.isin(np.arange(len(dataset.genes)), positions)
    if dropped.any():
        dataset = noting_dropped_genes(dataset, dropped)
    if missing.means is not None:
        means = np.zeros(len(dataset.genes))
        means[positions[is_present]] = missing.means[is_present]
        missing = replace(missing, means=means)
    if missing.rule != "drop" and gaps.by_gene.any():
        say(f"Filled in the missing values of {dataset.name} by the rule '{missing.rule}'.")
        dataset = replace(dataset, missing=missing)
    return dataset, np.where(is_present & ~dropped[positions], positions, -1)


@dataclass(frozen=True, eq=False)
class NewSamples:
    """New samples on their engine, with their genes matched to those of a model."""

    model: Model
    dataset: Dataset
    positions: np.ndarray  # of each of the model's input genes in the dataset; -1 if it is absent
    options: InputOptions
    engine: Engine

    def scores(self, loadings: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Give the scores (n_new, n_comps), and each sample's residual off the components (n_new,)."""
        model = self.model
        dataset = self.dataset
        fitted = self.model.preparation
        check_coverage(model, loadings, self.positions[model.used] >= 0, dataset.name)
        check_values(model, dataset, self.positions)
        dtype = score_dtype(dataset.matrix, len(model.used))
        refuse_oversized_scores(len(dataset.samples), loadings.shape[1], dtype)
        if fitted.residualize is not None:
            design = design_for_new(model.covariates, dataset.samples, dataset.name)
            fitted = replace(fitted, residualize=replace(fitted.residualize, design=design))
        with self._prepared(fitted) as (matrix, order):
            return scores_and_residuals(matrix, order, model.scaling, loadings, dtype)

    def values(self, genes: np.ndarray) -> np.ndarray:
        """Give the values (n_new, len(genes)) of any of the model's input genes, only normalised.

        An absent gene is NaN.
        """
        values = np.full((len(self.dataset.samples), len(genes)), np.nan)
        present = self.positions[genes] >= 0
        if present.any():
            distinct, asked = np.unique(genes[present], return_inverse=True)
            with self._prepared(self.model.preparation.normalization_only(distinct)) as (matrix, order):
                collected = matrix.run("Collecting genes", dense_rows).rows
                values[:, present] = collected[:, np.argsort(order)[asked]]
        return values

    def normalized_input(self) -> tuple[Dataset, Preparation]:
        """The dataset cut to the model's input genes, and the fitted normalisation for those."""
        fitted = self.model.preparation.normalization_only(None)
        dataset, preparation, _ = _aligned(fitted, self.dataset, self.positions)
        return dataset, preparation

    @contextmanager
    def _prepared(self, fitted: Preparation) -> Iterator[tuple[Matrix, np.ndarray]]:
        """Open the new samples through `fitted`, and say which of its genes each column is."""
        dataset, preparation, order = _aligned(fitted, self.dataset, self.positions)
        method = preparation.normalization
        fills_all = method is not None and not method.keeps_zeros and not method.selects_first
        fraction = 1 if fills_all else len(order) / len(dataset.genes)
        raw = self.engine.open(dataset.matrix, dense=fraction if preparation.fills_zeros else 0)
        with locating_non_finite(dataset, self.engine, _MISSING_ADVICE):
            if method and method.for_cells and self.options.min_counts is None:
                counts = count_statistics(raw, count_detected=False)
                refuse_droplets(dataset, counts.totals, self.options)
                if not counts.has_negatives:
                    factors = counts.totals if method.scales_to_target else None
                    preparation = replace(preparation, floor=False, factors=factors)
            yield preparation.apply_to(raw, np.float64), order


def _summed_as_fitted(model: Model, dataset: Dataset, options: InputOptions) -> InputOptions:
    """The options with the model's `pseudobulk` columns, if the new data are cells.

    A model of summed cells cannot place single ones, so new cells are summed by the same columns.
    """
    columns = model.pseudobulk
    if not columns or options.pseudobulk or options.cells is False:
        return options
    cells = options.cells or are_cells(RowSample.from_source(dataset.matrix), "counts", len(dataset.samples))
    if set(columns) <= set(dataset.samples):
        repeats = cells is not False and dataset.samples.duplicated(list(columns)).any()
        return replace(options, pseudobulk=columns) if repeats else options
    if cells:
        raise InputError(
            f"The model was fitted on cells summed by {listing(map(repr, columns))}, and {dataset.name} "
            "holds single cells. Set pseudobulk to the column to sum them by, or cells to False (--no-cells) "
            "if they are sums"
        )
    return options


def _may_have_genes_in_rows(data: Any, model: Model, options: InputOptions) -> bool:
    """Whether the data is a data frame whose rows may be the model's genes.

    `qc` takes a data frame either way round, so its model must too.
    """
    frame = data[0] if isinstance(data, list | tuple) and data else data
    if not isinstance(frame, pd.DataFrame):
        return False
    in_rows, in_columns = (
        np.count_nonzero(match_genes(model.input_genes, pd.DataFrame(index=axis)) >= 0) for axis in frame.axes
    )
    # The genes may match only once they have their symbols.
    return bool(in_rows > in_columns or (not in_columns and options.annotation is not None))


def _gene_positions(model: Model, dataset: Dataset) -> np.ndarray:
    """Where each of the training input's genes is in the new data; -1 if nowhere."""
    is_named = model.named_genes and dataset.named_genes
    # Data that is laid out as the training input was is matched by position, which repeated names need.
    if len(dataset.genes) == len(model.input_genes) + len(model.excluded_genes):
        kept = np.delete(np.arange(len(dataset.genes)), model.excluded_genes)
        if not is_named or are_same_genes(model.input_genes, dataset.genes.iloc[kept]):
            return kept
    if is_named:
        return match_genes(model.input_genes, dataset.genes)
    if len(dataset.genes) != len(model.input_genes):
        raise InputError(
            f"{dataset.name} has {len(dataset.genes):,} genes and the training data had "
            f"{len(model.input_genes):,}. Without gene names on both sides, the columns must be the same"
        )
    return np.arange(len(dataset.genes))


def _aligned(
    fitted: Preparation, dataset: Dataset, positions: np.ndarray
) -> tuple[Dataset, Preparation, np.ndarray]:
    """The new data cut to the genes that matter, its preparation, and which of `fitted`'s each column is."""
    if dataset.missing is not None:
        dataset = filled(dataset, dataset.missing)
    everything = np.arange(len(positions))
    used = everything if fitted.columns is None else fitted.columns
    # A normalisation looks at whole samples, so it gets all the training genes and no others.
    wanted = used if fitted.normalization is None else everything
    wanted = wanted[positions[wanted] >= 0]
    wanted = wanted[np.argsort(positions[wanted])]
    if len(wanted) < len(dataset.genes):
        dataset = dataset.with_genes(positions[wanted])
    columns = np.flatnonzero(np.isin(wanted, used))
    order = np.searchsorted(used, wanted[columns])
    preparation = replace(
        fitted,
        normalization=fitted.normalization and fitted.normalization.for_genes(wanted),
        columns=columns if len(columns) < len(wanted) else None,
        clip=fitted.clip and fitted.clip.for_genes(order),
        residualize=fitted.residualize and fitted.residualize.for_genes(order),
        floor=fitted.normalization is not None,
    )
    return dataset, preparation, order
