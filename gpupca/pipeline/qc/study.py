"""Collecting what the checks and the gene sets need to know of a fit."""

from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import sparse

from gpupca.backend.arrays import Array, Block
from gpupca.backend.base import Backend
from gpupca.backend.block import take_columns
from gpupca.blocks.design_matrix import add_totals
from gpupca.blocks.passes import Matrix, Pass, Sums, add_moments
from gpupca.decomposition import Decomposition, labels_of
from gpupca.errors import InputError
from gpupca.io.dataset import Dataset
from gpupca.io.genes import classes
from gpupca.io.genes.lists import GeneSets, read_gmt
from gpupca.io.genes.names import find_genes
from gpupca.messages import listing, say
from gpupca.pipeline.defaults import LOGS_OF_COUNTS
from gpupca.pipeline.job import Job
from gpupca.preprocess.counts import SMALLEST_DIVISOR
from gpupca.preprocess.gene_selection import top_positions
from gpupca.preprocess.normalize import normalization_named
from gpupca.preprocess.preparation import Preparation
from gpupca.quality.gene_sets import FEWEST_GENES, GeneProfiles, GeneSetScores, score_sets
from gpupca.quality.study import VARIABLE_GENES, Design, Study

# For the genes that the checks compare samples on
_MOST_COMPARED = 8000
_FEWEST_COMPARED = 200
_MOST_VALUES = 20_000_000  # past this, only the variable genes are kept, so that the checks stay quick
_GENES_PER_COUNTED = 4  # raw counts are kept for a quarter as many genes
_FEWEST_COUNTED = 400
_LEAST_COMPARED_COUNT = 5  # mean count
_MOST_SEX_GENES = 50  # of each kind

# For gene sets
_SET_COMPONENTS = 5
_SAMPLE_GROUPS = 128  # the samples are summed in at most this many random groups
_FEWEST_SAMPLES_FOR_SETS = 4
_ROUNDING = 1e-6
_LEAST_SCORED_COUNT = 1.0  # mean value, in bulk counts
_LEAST_SCORED_OTHERWISE = 0.01


def study_of(job: Job, pca: Decomposition, design: Design, *, cells: bool) -> Study:
    """What the checks need to know of a fit. For samples, one more pass collects their expression."""
    counts = job.counts
    recipe = job.recipe
    study = Study(
        pca=replace(pca, genes=_with_text_index(pca.genes), samples=_with_text_index(pca.samples)),
        design=design,
        cells=cells,
        log_scale=recipe.normalization is not None or recipe.value_kind == "logged",
        depth=counts.totals if counts and recipe.value_kind == "counts" else None,
        detected=counts.detected if counts else None,
    )
    return study if cells else _with_expression(study, job)


def _with_expression(study: Study, job: Job) -> Study:
    """The study with the samples' expression, raw counts and sex genes, which one pass collects."""
    job, normalized = _on_log_scale(job)
    compared, counted = _choose_genes(job, normalized, study.depth)
    sex_genes = _find_sex_genes(job)
    parts = [compared, counted, *sex_genes.values()]
    table = _collect_genes(job.raw, normalized, compared, np.concatenate(parts[1:]))
    expression, counts, *levels = np.split(table, np.cumsum([len(part) for part in parts[:-1]]), axis=1)
    if normalized.normalization is not None and normalized.normalization.log_base:
        expression *= np.float32(np.log2(normalized.normalization.log_base))
    if job.counts is not None:  # vst squeezes low counts, and with them the gap between the sexes
        totals = job.counts.totals[:, None]
        scale = np.median(totals) / np.where(totals > SMALLEST_DIVISOR * np.median(totals), totals, 1)
        levels = [np.log2(np.maximum(values, 0) * scale + 1) for values in levels]
    return replace(
        study,
        expression=expression,
        genes=labels_of(job.dataset.genes.iloc[compared]).to_numpy(),
        counts=counts if counted.size else None,
        sex_genes=dict(zip(sex_genes, levels, strict=True)),
    )


def _on_log_scale(job: Job) -> tuple[Job, Preparation]:
    """The normalisation of the fit. If its values are no logarithms, another stands in."""
    normalized = job.preparation.normalization_only(job.recipe.given_genes)
    if normalized.normalization is None or normalized.normalization.log_base or job.counts is None:
        return job, normalized
    method = normalization_named(LOGS_OF_COUNTS)
    assert method is not None
    logs, factors = method.fit(job.raw, job.counts)
    return replace(job, candidate_moments=None), replace(normalized, normalization=logs, factors=factors)


def _choose_genes(
    job: Job, normalized: Preparation, depth: np.ndarray | None
) -> tuple[np.ndarray, np.ndarray]:
    """The genes to compare samples on, most variable first, and those whose raw counts are kept."""
    variance = (job.candidate_moments or normalized.apply_to(job.raw, np.float64).moments()).variance
    candidates = np.arange(len(variance)) if normalized.columns is None else normalized.columns
    n_genes = _affordable_genes(job.raw, len(candidates), with_counts=depth is not None)
    expressed = np.flatnonzero(variance > 0)
    counted = np.empty(0, np.intp)
    if depth is not None and job.counts is not None:
        means = job.counts.fractions.mean[candidates] * np.median(depth)
        expressed = expressed[means[expressed] >= _LEAST_COMPARED_COUNT]
        # Counting noise hides the differences between replicates in the fainter genes.
        deep = top_positions(means, max(len(expressed) // 4, _FEWEST_COUNTED))
        counted = _evenly_spaced(deep, n_genes // _GENES_PER_COUNTED)
    variable = top_positions(variance, min(n_genes, VARIABLE_GENES))
    chosen = np.append(variable, _evenly_spaced(np.setdiff1d(expressed, variable), n_genes - len(variable)))
    return candidates[chosen[np.argsort(-variance[chosen], kind="stable")]], candidates[counted]


def _affordable_genes(raw: Matrix, n_candidates: int, *, with_counts: bool) -> int:
    """How many genes to compare samples on: at most those that fit in half of the memory budget."""
    n_samples = raw.shape[0]
    gene_bytes = 4  # for each sample, in float32
    if with_counts:
        gene_bytes += 4 // _GENES_PER_COUNTED
    n_genes = max(raw.backend.profile.host_memory // (2 * gene_bytes * n_samples), _FEWEST_COMPARED)
    if n_genes < min(VARIABLE_GENES, n_candidates):
        say(
            f"To stay within memory, the checks compare samples on {n_genes:,} genes, not {VARIABLE_GENES:,}."
        )
    return min(n_genes, _MOST_COMPARED, max(_MOST_VALUES // n_samples, VARIABLE_GENES))


def _evenly_spaced(positions: np.ndarray, most: int) -> np.ndarray:
    n = min(most, len(positions))
    return positions[np.arange(n) * len(positions) // max(n, 1)]


def _find_sex_genes(job: Job) -> dict[str, np.ndarray]:
    """The positions of each kind of sex gene. A whole chromosome gives its most expressed genes."""
    genes = job.dataset.genes
    counts = job.counts
    if counts is None and job.recipe.value_kind != "logged":
        return {}
    markers = classes.y_markers(genes)
    masks = {
        "XIST": classes.xist(genes),
        "Y": markers if markers.any() else classes.y_linked(genes),
        "W": classes.w_linked(genes),
    }
    level = np.zeros(len(genes)) if counts is None else counts.fractions.mean
    found = {kind: np.flatnonzero(mask) for kind, mask in masks.items() if mask.any()}
    return {
        kind: positions[np.argsort(-level[positions], kind="stable")[:_MOST_SEX_GENES]]
        for kind, positions in found.items()
    }


def _collect_genes(
    raw: Matrix, normalized: Preparation, compared: np.ndarray, as_read: np.ndarray
) -> np.ndarray:
    """Collect the normalised `compared` genes, then the `as_read` genes' input values, in one table.

    It is (n_samples, len(compared) + len(as_read)), in float32.
    """
    compared_columns, compared_order = np.unique(compared, return_inverse=True)
    raw_columns, raw_order = np.unique(as_read, return_inverse=True)
    order = np.append(compared_order, len(compared_columns) + raw_order)
    transform = _BesideInput(normalized.normalization_only(compared_columns), raw_columns)
    task = Pass("Collecting genes", _reordered, {"order": order}, reserved=4 * len(order) * raw.shape[0])
    return (
        raw.map_source_blocks(np.float32, transform, len(compared_columns) + len(raw_columns))
        .run_pass(task)
        .rows
    )


@dataclass(frozen=True, eq=False)
class _BesideInput:
    """A block as `preparation` gives it, followed by some of its columns as they were."""

    preparation: Preparation
    columns: np.ndarray

    def __call__(self, backend: Backend, block: Block, rows: slice) -> Block:
        as_read = [backend.dense(take_columns(block, self.columns), np.float32)] if self.columns.size else []
        prepared = backend.dense(self.preparation(backend, block, rows), np.float32)
        return backend.xp.concat([prepared, *as_read], axis=1)


def _reordered(backend: Backend, block: Block, sums: Sums, order: Array) -> Array:
    return backend.xp.take(block, order, axis=1)


def _with_text_index(table: pd.DataFrame) -> pd.DataFrame:
    return table.set_axis(table.index.astype(str))


def load_gene_sets(given: object, dataset: Dataset) -> GeneSets:
    """Read a GMT file, and make sure that it names the dataset's genes."""
    if not isinstance(given, str | PathLike):
        raise InputError(f"gene_sets should be the path of a GMT file, and is a {type(given).__name__}")
    path = Path(given).expanduser()
    sets = read_gmt(path)
    if not (np.diff(_set_members(sets, dataset.genes).indptr) >= FEWEST_GENES).any():
        raise InputError(
            f"No set of {path} has {FEWEST_GENES} genes of {dataset.name}. "
            f"It names {listing(sets.genes, 3)}, and the input names {listing(labels_of(dataset.genes), 3)}. "
            "If those are ids, annotation (--annotation) gives them symbols"
        )
    return sets


def score_gene_sets(sets: GeneSets, job: Job, scores: np.ndarray) -> GeneSetScores | None:
    """Test the sets against the leading components, over all expressed genes.

    `scores` is (n_samples, n_comps). It gives None if the samples are too few.
    """
    if len(scores) < _FEWEST_SAMPLES_FOR_SETS:
        say(f"Gene sets were not tested, because that takes at least {_FEWEST_SAMPLES_FOR_SETS} samples.")
        return None
    expressed = _expressed_genes(job)
    preparation = job.preparation.normalization_only(None).with_genes(expressed)
    genes = job.dataset.genes.iloc[expressed]
    raw = job.raw
    with ExitStack() as stack:
        if preparation.fills_zeros and raw.runner.source.nnz is not None:
            # The fit's blocks were cut for fewer dense genes.
            runner = stack.enter_context(closing(raw.runner.sibling(raw.runner.source, dense=1)))
            raw = Matrix.from_runner(runner, raw.log)
        matrix = preparation.apply_to(raw, np.float64)
        seed = job.recipe.options.seed
        scored, profiles = _gene_profiles(matrix, scores[:, :_SET_COMPONENTS], labels_of(genes), seed)
    return score_sets(sets.source, sets.names, _set_members(sets, genes[scored]), profiles)


def _set_members(sets: GeneSets, genes: pd.DataFrame) -> sparse.csr_array:
    """Mark each set's genes, (n_sets, n_genes).

    Human sets are often used on mouse symbols, so case may differ.
    """
    return (sets.members @ find_genes(sets.genes, genes, any_case=True)).sign()


def _expressed_genes(job: Job) -> np.ndarray:
    """Find the positions of the genes that the sets are tested over.

    Logged values do not show which genes are silent, so all of those count.
    """
    counts = job.counts
    recipe = job.recipe
    if counts is None or recipe.normalization is None:
        return np.arange(job.raw.shape[1])
    is_bulk = recipe.inspection is not None and not recipe.inspection.cells
    least = _LEAST_SCORED_COUNT if recipe.value_kind == "counts" and is_bulk else _LEAST_SCORED_OTHERWISE
    means = counts.fractions.mean * counts.totals.mean()
    return np.flatnonzero(means >= min(least, means.mean()))


def _gene_profiles(
    matrix: Matrix, scores: np.ndarray, labels: pd.Index, seed: int
) -> tuple[np.ndarray, GeneProfiles]:
    """Give a mask (n_genes,) of the genes that are scored, and their profiles.

    `scores` is (n_samples, n_comps).
    """
    n_groups = min(len(scores), _SAMPLE_GROUPS)
    groups = (np.random.default_rng(seed).permutation(len(scores)) % n_groups).astype(np.int32)
    scores = scores - scores.mean(axis=0, dtype=np.float64)
    norms = np.linalg.norm(scores, axis=0)
    scores /= np.where(norms > _ROUNDING * norms.max(), norms, np.inf)  # a component past the rank is empty
    task = Pass(
        "Scoring gene sets",
        _add_profiles,
        arguments={"n_groups": n_groups},
        per_row={"scores": scores, "groups": groups},
        scratch=16 * n_groups * matrix.shape[1],
        last=True,
    )
    outcome = matrix.run_pass(task)
    moments = matrix.finite_moments(outcome)
    sizes = np.bincount(groups)
    # A gene counts once, by its brightest probe.
    by_level = np.argsort(-moments.mean, kind="stable")
    scored = moments.variance > (_ROUNDING * moments.mean) ** 2
    scored[by_level[labels[by_level].duplicated()]] = False
    products = matrix.backend.to_host(outcome.sums["products"])
    sums = matrix.backend.to_host(outcome.sums["groups"])
    lengths = np.sqrt(moments.squared_deviations[scored])[:, None]
    genes = (sums.T - np.outer(moments.mean, sizes))[scored] / lengths / np.sqrt(sizes)
    components = np.array([np.bincount(groups, column) for column in scores.T]) / np.sqrt(sizes)
    profiles = GeneProfiles(
        labels=labels.to_numpy()[scored],
        correlations=products[scored] / lengths,
        genes=genes,
        components=components,
    )
    return scored, profiles


def _add_profiles(
    backend: Backend, block: Block, sums: Sums, n_groups: int, scores: Array, groups: Array
) -> None:
    add_moments(backend, block, sums)
    add_totals(backend, block, sums, backend.membership(groups, n_groups), "groups")
    sums.add("products", backend.product(backend.for_products(block, np.float64), scores, transposed=True))
