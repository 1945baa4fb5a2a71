"""A job's state from stage to stage, and how every job that fits something begins."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace

import numpy as np

from gpupca.blocks.passes import Matrix, Moments, NotFiniteError
from gpupca.errors import InputError
from gpupca.io.dataset import Dataset
from gpupca.messages import count
from gpupca.pipeline.covariates import CovariateModel, check_columns
from gpupca.pipeline.defaults import (
    CELL_GENES,
    DEFAULT_COMPONENTS,
    Recipe,
    depends_on_values,
    resolve_defaults,
)
from gpupca.pipeline.engine import Engine, start_engine
from gpupca.pipeline.load import given_genes, select_samples
from gpupca.pipeline.missing_values import locating_non_finite, without_gaps
from gpupca.pipeline.options import Options
from gpupca.pipeline.pseudobulk import columns_after_summing
from gpupca.pipeline.values import inspect_values
from gpupca.preprocess.counts import ONE_BATCH, Batches, CountStatistics
from gpupca.preprocess.preparation import Preparation, zero_negatives
from gpupca.solvers.centering import ConstantError, Regression


@dataclass(frozen=True, eq=False, kw_only=True)
class Job:
    """A dataset on its engine, with the recipe for it and what the stages have found so far.

    `start_job` gives the first three fields. `measure` and `prepare` each return a copy with more.
    """

    dataset: Dataset
    recipe: Recipe
    engine: Engine

    # From `measure`
    floored: bool = False  # `raw` has zeros in place of negative values
    counts: CountStatistics | None = None  # if the first pass summed the samples
    batches: Batches = ONE_BATCH  # within which genes are ranked
    covariate_model: CovariateModel | None = None  # what `regress_out` asks for
    candidate_moments: Moments | None = None  # of the genes to choose from, normalised, if a pass took them

    # From `prepare`
    preparation: Preparation = field(default_factory=Preparation)
    prepared: Matrix | None = None  # `raw` through the preparation
    moments: Moments | None = None  # of its columns, if a pass took them
    regression: Regression | None = None  # whose effects are still in it, for the solver to remove
    inverse_scale: np.ndarray | None = None  # (n_used,), if clipping fixed the genes' scales

    @property
    def raw(self) -> Matrix:
        """The input's values (n_samples, n_genes). If the engine has another matrix open, that is closed."""
        dense = self.recipe.dense_fraction(len(self.dataset.genes))
        raw = self.engine.keep_open(self.dataset.matrix, dense=dense)
        return raw.map_source_blocks(raw.dtype, zero_negatives) if self.floored else raw

    @property
    def matrix(self) -> Matrix:
        """The values as they are decomposed, (n_samples, n_used)."""
        assert self.prepared is not None, "`prepare` comes first"
        return self.prepared


@contextmanager
def start_job(
    dataset: Dataset,
    options: Options,
    *,
    automatic: bool,
    will_solve: bool = True,
    select: Callable[[Dataset, Options, Engine], Dataset] = select_samples,
) -> Iterator[Job]:
    """Check the options against the dataset, start an engine, `select` the samples and resolve the defaults.

    With `automatic`, variable genes are chosen unasked. Without `will_solve`, no components are wanted.
    """
    given = given_genes(dataset, options.genes)
    check_columns(columns_after_summing(dataset) if options.pseudobulk else dataset.samples.columns, options)
    n_input = len(dataset.genes)
    n_used = min(options.top_genes or (CELL_GENES if automatic else n_input), n_input)
    with start_engine(
        options,
        dataset.matrix,
        n_genes=n_used if will_solve else 1,
        n_comps=(options.n_comps or DEFAULT_COMPONENTS) if will_solve else 1,
        prepares=automatic or not will_solve or options.normalize not in (None, "none") or n_used < n_input,
    ) as engine:
        dataset = select(dataset, options, engine)
        # One sample has no components, so nothing is asked about its values.
        must_inspect = not will_solve or (len(dataset.samples) > 1 and depends_on_values(dataset, options))
        inspection = inspect_values(dataset, options) if must_inspect else None
        recipe = resolve_defaults(
            dataset, options, inspection, given, engine, automatic=automatic, will_solve=will_solve
        )
        yield Job(dataset=_noting_odd_genes(dataset, given, recipe), recipe=recipe, engine=engine)


def on_finite_values[Result](stages: Callable[[Job], Result], job: Job, *, unasked: bool) -> Result:
    """Run the stages of a job that has just started, with missing values treated as `missing` says.

    Without that option they are an error, unless they may be dealt with `unasked`. Then the stages start
    again if they meet one, so that complete data cost no extra pass.
    """
    recipe = job.recipe
    rule = recipe.options.missing
    may_have_gaps = rule is not None or unasked
    are_intensities = may_have_gaps and recipe.inspection is not None and recipe.inspection.are_intensities
    try:
        if unasked and rule is None and not are_intensities:
            with suppress(NotFiniteError):
                return stages(job)
        if may_have_gaps:
            finite, kept = without_gaps(job.dataset, job.engine, rule, are_intensities=are_intensities)
            job = replace(job, dataset=finite, recipe=recipe.with_genes(kept, job.dataset))
        with locating_non_finite(job.recipe.values_in_use(job.dataset), job.engine):
            return stages(job)
    except ConstantError:
        once = "" if recipe.normalization is None else f" once normalised with {recipe.normalize}"
        raise InputError(f"No gene of {job.dataset.name} varies between its samples{once}") from None


def _noting_odd_genes(dataset: Dataset, given: np.ndarray | None, recipe: Recipe) -> Dataset:
    """The dataset with a step for the methods, if resolving the defaults set genes aside."""
    n_before = len(dataset.genes if given is None else given)
    n_after = len(dataset.genes if recipe.given_genes is None else recipe.given_genes)
    if n_after == n_before:
        return dataset
    return dataset.with_step(
        f"{count(n_before - n_after, 'gene')} with values far off the others' scale took no part."
    )
