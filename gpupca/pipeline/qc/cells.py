"""Judging single cells, and the samples that they come from."""

import re
from dataclasses import fields, replace

import numpy as np
import pandas as pd

from gpupca.backend.arrays import Array, Block
from gpupca.backend.base import Backend
from gpupca.backend.block import take_columns
from gpupca.blocks.design_matrix import add_totals
from gpupca.blocks.passes import Matrix, NotFiniteError, Pass, PassResult, Sums
from gpupca.blocks.sources import DenseSource
from gpupca.io.dataset import Dataset
from gpupca.io.genes import classes
from gpupca.messages import say
from gpupca.pipeline.defaults import resolve_defaults
from gpupca.pipeline.engine import Engine
from gpupca.pipeline.job import Job
from gpupca.pipeline.options import InputOptions, Options
from gpupca.pipeline.pseudobulk import add_cells, refuse_oversized_sums, sample_of_each_cell, sample_table
from gpupca.pipeline.qc.samples import evaluate_samples, evaluation_of, fit_for_checks
from gpupca.pipeline.qc.study import study_of
from gpupca.pipeline.values import inspect_values
from gpupca.quality.assess import SAMPLE_KINDS
from gpupca.quality.cells import COMPOSITION, assess_cells, check_composition, shared_types, type_column
from gpupca.quality.columns import Design
from gpupca.quality.results import CheckResult, Evaluation, not_testable, statuses
from gpupca.quality.statistics import cross_table, fraction
from gpupca.solvers.projection import scores_and_residuals

_GENE_CLASSES = {"mito_fraction": classes.mitochondrial, "ribo_fraction": classes.ribosomal}
_ENOUGH_CELLS = 10  # of a type, for a sample to count in full towards the type's profile
_BYTES_PER_CELL = 500  # that the checks hold: mostly two float64 copies of the scores that they test


def counting_cells(dataset: Dataset, samples: pd.Categorical | None = None) -> Pass:
    """A pass that gives each cell's counts in each class of genes, and sums the cells of each sample."""
    members = np.column_stack([is_member(dataset.genes) for is_member in _GENE_CLASSES.values()])
    columns = np.union1d(np.flatnonzero(members.any(axis=1)), [0])  # never none
    arguments = {"columns": tuple(columns), "members": members[columns].astype(np.float64)}
    task = Pass("Counting cells", _add_class_counts, arguments)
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
    """Each cell's fraction of counts (n_cells,) in each class that has any gene.

    `counted` is the result of `counting_cells`, and `totals` is (n_cells,).
    """
    return {
        name: fraction(counts, totals)
        for (name, is_member), counts in zip(_GENE_CLASSES.items(), counted.rows.T, strict=True)
        if is_member(genes).any()
    }


def excluded_fractions(dataset: Dataset, engine: Engine) -> dict[str, np.ndarray] | None:
    """Each cell's fractions among all input genes, if some of those in a class were excluded; else None.

    Only then does it take a pass.
    """
    whole = dataset.with_all_genes()
    if not any(
        is_member(whole.genes.iloc[dataset.excluded_genes]).any() for is_member in _GENE_CLASSES.values()
    ):
        return None
    task = counting_cells(whole)
    rows = engine.open(whole.matrix).run_pass(replace(task, function=_totals_and_class_counts)).rows
    return gene_fractions(whole.genes, PassResult(sums=Sums(), rows=rows[:, 1:]), totals=rows[:, 0])


def summed(cells: Dataset, samples: pd.Categorical, counts: np.ndarray) -> Dataset:
    """The dataset of the sums (n_samples + 1, n_genes) that `counting_cells` made, less the last row."""
    table = sample_table(cells.samples, samples)
    return replace(cells, matrix=DenseSource(counts[:-1]), samples=table, exclusion=None, steps=())


def _add_class_counts(
    backend: Backend,
    block: Block,
    sums: Sums,
    columns: tuple[int, ...],
    members: Array,
    n_groups: int = 0,
    groups: Array | None = None,
) -> Array:
    """Give each cell's counts in each class, (n_rows, n_classes), and add it to its group if any is given."""
    if groups is not None:
        add_cells(backend, block, sums, n_groups, groups)
    return backend.dense(take_columns(block, np.array(columns)), np.float64) @ members


def _totals_and_class_counts(
    backend: Backend, block: Block, sums: Sums, columns: tuple[int, ...], members: Array
) -> Array:
    counts = _add_class_counts(backend, block, sums, columns, members)
    return backend.xp.concat([backend.row_sums(block)[:, None], counts], axis=1)


class Composition:
    """Each cell's sample and type. One pass, by `measure` or `measure_and_sum`, comes before `checked`."""

    def __init__(self, samples: pd.Categorical, types: pd.Series) -> None:
        self._samples = samples.codes.astype(np.intp)
        codes, names = pd.factorize(types)
        self._types = shared_types(codes, self._samples)
        self._cells = pd.DataFrame(cross_table(self._samples, codes), columns=names)
        self._expected = np.empty((0, 0))  # (n_samples, n_genes) the counts that each one's types predict

    @classmethod
    def from_labels(cls, cells: Dataset, summed_by: tuple[str, ...]) -> "Composition | None":
        """Take the cells' types from a column of their table, or give None if there is no such column."""
        samples = sample_of_each_cell(cells.samples, summed_by)
        column = type_column(cells.samples, sample_table(cells.samples, samples))
        return None if column is None else cls(samples, cells.samples[column])

    def measure(self, raw: Matrix) -> None:
        """Find the counts that each sample's types predict, in one pass, unless the samples share no type."""
        if self._types.any():
            self._run(raw, "Summing cell types", n_samples=0)

    def measure_and_sum(self, raw: Matrix, samples: pd.Categorical) -> np.ndarray:
        """Measure the types, and give each sample's summed counts (n_samples, n_genes) from the same pass."""
        counts = raw.backend.to_host(self._run(raw, "Summing cells", len(samples.categories)).sums["counts"])
        if not np.isfinite(counts).all():
            raise NotFiniteError
        return counts

    def checked(self, sums: Evaluation, engine: Engine, excluded_genes: np.ndarray) -> Evaluation:
        """The sums' evaluation with the check of composition. The pass saw the `excluded_genes` too."""
        assert sums.fit is not None
        pca, model = sums.fit
        if self._types.any():
            raw = engine.open(DenseSource(np.delete(self._expected, excluded_genes, axis=1)))
            order = np.arange(len(pca.loadings))
            matrix = model.preparation.apply_to(raw, np.float64)
            expected = scores_and_residuals(matrix, order, model.scaling, pca.loadings, np.dtype(float))[0]
            result = check_composition(pca.scores, expected, self._cells)
        else:
            result = not_testable(COMPOSITION, "The samples have no cell type or cluster in common.")
        return replace(sums, assessment=sums.assessment.with_results([result], last=True))

    def _run(self, raw: Matrix, label: str, n_samples: int) -> PassResult:
        samples = self._samples
        types = self._types
        n_types = int(self._types.max()) + 1
        known = samples >= 0
        # Samples count equally in a type's profile. Pooled, it would take after those rich in the type.
        weights = known / np.maximum(cross_table(samples, types)[samples, types], _ENOUGH_CELLS)
        task = Pass(
            label,
            _add_types,
            arguments={"n_samples": n_samples, "n_types": n_types},
            per_row={
                "samples": samples.astype(np.int32),
                "types": types.astype(np.int32),
                "weights": weights,
            },
            scratch=16 * (n_samples + n_types) * raw.shape[1],
        )
        outcome = raw.run_pass(task)
        profiles = raw.backend.to_host(outcome.sums["types"])
        depths = np.zeros((samples.max() + 1, n_types))
        np.add.at(depths, (samples[known], types[known]), outcome.rows[known])
        self._expected = depths @ fraction(profiles, profiles.sum(axis=1, keepdims=True))
        return outcome


def _add_types(
    backend: Backend,
    block: Block,
    sums: Sums,
    n_samples: int,
    n_types: int,
    samples: Array,
    types: Array,
    weights: Array,
) -> Array:
    """Add each weighted cell to its type's profile, and give the cells' totals (n_rows,).

    Unless `n_samples` is 0, each cell is also added to its sample.
    """
    if n_samples:
        add_cells(backend, block, sums, n_samples, samples)
    weighted = backend.scale_rows(backend.cast(block, np.float64), weights)
    add_totals(backend, weighted, sums, backend.membership(types, n_types), "types")
    return backend.row_sums(block)


def evaluate_cells(job: Job, design: Design) -> tuple[Evaluation, Job]:
    """Fit and check the cells. Their first pass also counts their classes of genes, and sums each sample."""
    dataset = job.dataset
    are_counts = job.recipe.value_kind == "counts"
    samples = _samples_of(dataset, design) if are_counts else None
    if samples is not None:
        refuse_oversized_sums(dataset, len(samples.categories), f"'{design.subject}'", job.engine.host_memory)
    fractions = excluded_fractions(dataset, job.engine) if are_counts else {}

    def counting(cells: Dataset) -> Pass:
        return counting_cells(cells, _samples_of(cells, design))

    job, pca, model = fit_for_checks(job, counting if are_counts else None)
    if len(pca.samples) < len(dataset.samples):  # cells without any value were left out
        kept = dataset.samples.index.isin(pca.samples.index)
        samples = _samples_of(job.dataset, design) if are_counts else None
        if fractions:
            fractions = {name: values[kept] for name, values in fractions.items()}
    if fractions is None:
        counts = job.counts
        assert counts is not None and counts.also is not None
        fractions = gene_fractions(job.dataset.genes, counts.also, counts.totals)
    job.matrix.runner.reserve(_BYTES_PER_CELL * len(pca.scores))
    study = study_of(job, pca, design, cells=True)
    subjects = None if samples is None else pd.Series(samples, name=design.subject)
    assessment, by_cluster, by_sample = assess_cells(study, fractions, subjects)
    evaluation = evaluation_of(study, assessment, job)
    return replace(evaluation, by_cluster=by_cluster, by_sample=by_sample, fit=(pca, model)), job


def with_sample_checks(evaluation: Evaluation, job: Job, design: Design) -> Evaluation:
    """Run the checks of samples on the sums that the cells' first pass made."""
    assessment = evaluation.assessment
    by_sample = evaluation.by_sample
    if by_sample is None or len(by_sample) < 2:
        if design.subject is None:
            why = "Cells are not samples. Name the column of their samples with the subject option."
        elif by_sample is None:
            why = "Only raw counts can be summed into samples."
        else:
            why = f"The cells do not come from two or more levels of “{design.subject}”."
        assessment = assessment.with_results([not_testable(kind, why) for kind in SAMPLE_KINDS], last=True)
        return _with_sample_status(replace(evaluation, assessment=assessment))

    cells = job.dataset
    samples = _samples_of(job.dataset, design)
    assert samples is not None and job.counts is not None and job.counts.also is not None
    dataset = summed(cells, samples, job.raw.backend.to_host(job.counts.also.sums["counts"]))
    say(f"Summed the cells into {len(dataset.samples):,} samples by '{design.subject}', to check those too.")
    clusters = assessment.metrics["cluster"].astype("category").cat.rename_categories("cluster {}".format)
    composition = Composition.from_labels(cells, (str(design.subject),)) or Composition(samples, clusters)
    composition.measure(job.raw)
    sums = _evaluate_sums(dataset, job.recipe.options, design, job.engine)
    sums = composition.checked(sums, job.engine, dataset.excluded_genes)
    # The cells' own checks of batches stand.
    kinds = (*SAMPLE_KINDS, COMPOSITION)
    results = [_among_cells(result) for result in sums.assessment.results if result.check.kind in kinds]
    if design.groups and sums.assessment.group is None and design.groups[0] not in dataset.samples:
        why = (
            f"“{design.groups[0]}” varies among the cells of one “{design.subject}”, so it cannot label "
            "their sums. The subject option should name the samples, and group should describe them."
        )
        results = [not_testable("mislabel", why) if r.check.kind == "mislabel" else r for r in results]
    assessment = assessment.with_results(results, last=True)
    return _with_sample_status(replace(evaluation, assessment=assessment, sums=replace(sums, fit=None)))


def _among_cells(result: CheckResult) -> CheckResult:
    """A result of the sums, so worded that their components are not taken for the cells'."""

    def worded(text: str) -> str:
        return re.sub(r"\bPC\d+\b(?! of the summed)", r"\g<0> of the summed samples", text, count=1)

    findings = tuple(replace(found, message=worded(found.message), pcs=()) for found in result.findings)
    return CheckResult(replace(result.check, reason=worded(result.check.reason)), findings)


def _samples_of(cells: Dataset, design: Design) -> pd.Categorical | None:
    return None if design.subject is None else sample_of_each_cell(cells.samples, (design.subject,))


def _evaluate_sums(sums: Dataset, options: Options, design: Design, engine: Engine) -> Evaluation:
    """Fit and check the sums as samples, with defaults of their own.

    How the cells were normalised and their genes chosen does not carry over to their sums.
    """
    shared = {field.name: getattr(options, field.name) for field in fields(InputOptions)}
    shared["pseudobulk"] = design.subject
    options = Options(**shared, normalize="auto", seed=options.seed)
    recipe = resolve_defaults(sums, options, inspect_values(sums, options), None, engine, automatic=True)
    design = design.within(sums.samples.drop(columns=design.subject))
    return evaluate_samples(Job(dataset=sums, recipe=recipe, engine=engine), design)[0]


def _with_sample_status(evaluation: Evaluation) -> Evaluation:
    if (table := evaluation.by_sample) is None:
        return evaluation
    return replace(
        evaluation, by_sample=table.assign(status=statuses(table.index, evaluation.assessment.findings))
    )
