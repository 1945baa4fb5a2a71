"""Fitting: normalise, choose genes, clip, solve."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace

import numpy as np

from gpupca.api.engine import Engine, refuse_oversized_scores, start_engine
from gpupca.api.gaps import genes_without_gaps, naming_gaps, with_genes
from gpupca.api.odd_values import genes_to_set_aside
from gpupca.api.options import Options
from gpupca.api.recipe import CELL_GENES, Recipe, decide, is_taken_as_given
from gpupca.api.result import PCAResult
from gpupca.api.samples import refuse_droplets, select_samples
from gpupca.api.values import Inspection, inspect_values
from gpupca.blocks.matrix import Matrix, NotFiniteError
from gpupca.blocks.moments import Moments
from gpupca.errors import InputError
from gpupca.io.dataset import Dataset
from gpupca.messages import listing, say
from gpupca.preprocess import genes, negatives
from gpupca.preprocess.detect import MOST_NEGATIVE, UNLOGGED
from gpupca.preprocess.model import Model
from gpupca.preprocess.preparation import Clip, Preparation
from gpupca.preprocess.registry import NORMALIZATIONS
from gpupca.preprocess.survey import Survey, survey
from gpupca.quality.outcome import count
from gpupca.result import Method
from gpupca.solvers.frame import ConstantError, Standardization
from gpupca.solvers.plan import Workload, choose_plan
from gpupca.solvers.solve import Solution, SolverOptions, score_dtype, solve

DEFAULT_COMPONENTS = 50


@dataclass(frozen=True, eq=False)
class Fitted:
    """A result, with what `qc` needs in order to look further while the engine runs."""

    result: PCAResult
    raw: Matrix
    recipe: Recipe
    inspection: Inspection | None
    survey: Survey | None
    candidate_moments: Moments | None  # of the normalised genes, if they were ranked by variance


@contextmanager
def fit(
    dataset: Dataset, options: Options, *, for_qc: bool = False, will_project: bool = True
) -> Iterator[Fitted]:
    """Without `will_project`, the model need not know what kind of values it was fitted on."""
    n_genes = options.top_genes or (
        CELL_GENES if for_qc or options.normalize == "auto" else len(dataset.genes)
    )
    size = {"n_genes": min(n_genes, len(dataset.genes)), "n_comps": options.n_comps or DEFAULT_COMPONENTS}
    with start_engine(options, dataset.matrix, **size) as engine:
        dataset = select_samples(dataset, options, engine)
        if len(dataset.samples) < 2:
            raise InputError(
                f"PCA needs at least 2 samples, and {dataset.name} has 1: {dataset.samples.index[0]}"
            )
        inspection, recipe = _plan(dataset, options, engine, for_qc, will_project)
        try:
            fitted = _Fitting(dataset, options, engine, recipe, inspection, for_qc).run()
        except NotFiniteError:
            if not for_qc:
                raise
            assert inspection is not None
            kept = genes_without_gaps(dataset, engine)
            recipe, inspection = recipe.with_genes(kept, dataset), inspection.with_genes(kept)
            dataset = with_genes(dataset, kept)
            with naming_gaps(dataset, engine):
                fitted = _Fitting(dataset, options, engine, recipe, inspection, for_qc).run()
        yield fitted


def _plan(
    dataset: Dataset, options: Options, engine: Engine, for_qc: bool, will_project: bool
) -> tuple[Inspection | None, Recipe]:
    if not for_qc and is_taken_as_given(dataset, options):
        # Reading a few rows of a Dask array would compute whole chunks.
        looks = will_project and (dataset.matrix.in_memory or bool(dataset.matrix.paths()))
        inspection = inspect_values(dataset, options, quick=True) if looks else None
        return inspection, decide(dataset, options, None, for_qc=False)
    inspection = inspect_values(dataset, options)
    recipe = decide(dataset, options, inspection, for_qc=for_qc)
    if recipe.normalize == "none":
        odd = genes_to_set_aside(dataset, inspection, engine, as_given=options.normalize == "none")
        recipe = recipe.without_genes(odd, dataset)
    return inspection, recipe


@dataclass(eq=False)
class _Fitting:
    dataset: Dataset
    options: Options
    engine: Engine
    recipe: Recipe
    inspection: Inspection | None
    for_qc: bool
    floor: bool = False

    def __post_init__(self) -> None:
        self.kind = NORMALIZATIONS.get(self.recipe.normalize)
        dense = self.kind is not None and not self.kind.keeps_zeros
        self.raw = self.engine.open(self.dataset.matrix, dense=dense)

    def run(self) -> Fitted:
        try:
            return self._run()
        except ConstantError:
            once = "" if self.kind is None else f" once normalised with {self.kind.name}"
            raise InputError(f"No gene of {self.dataset.name} varies between its samples{once}") from None
        except NotFiniteError:
            if self.for_qc:
                raise
            given = self.recipe.given_genes if self.kind is None else None
            with naming_gaps(self.dataset if given is None else with_genes(self.dataset, given), self.engine):
                raise

    def _run(self) -> Fitted:
        recipe, options = self.recipe, self.options
        self._refuse_what_cannot_fit()
        seen = self._survey()
        normalization = None
        if self.kind is not None:
            assert seen is not None
            normalization = self.kind.fit(self.raw, seen)
        if options.target_sum is not None and normalization is not None:
            normalization = replace(normalization, target_sum=options.target_sum)  # type: ignore[call-arg]
        preparation = Preparation(normalization, recipe.given_genes, floor=self.floor)
        candidates = moments = None
        if recipe.top_genes is not None:
            chosen, candidates = self._variable_genes(preparation, recipe.top_genes, seen)
            moments = candidates and candidates.of(chosen)
            preparation = replace(
                preparation, columns=chosen if preparation.columns is None else preparation.columns[chosen]
            )

        standardization = Standardization(options.center, options.scale, self._resolution())
        if options.max_value is not None:
            frame = standardization.fit(moments or preparation.of(self.raw, np.float64).moments())
            reach = options.max_value / np.where(frame.weight > 0, frame.weight, 1)
            preparation = replace(preparation, clip=Clip(frame.centre - reach, frame.centre + reach))
            standardization, moments = replace(standardization, weight=frame.weight), None
        n_used = self.raw.shape[1] if preparation.columns is None else len(preparation.columns)
        matrix = preparation.of(self.raw, score_dtype(self.dataset.matrix, n_used), keep=True)
        solving = SolverOptions(self._n_comps(n_used), options.solver, options.seed, options.precision)
        solution = solve(matrix, standardization, moments, solving)
        return Fitted(
            self._result(solution, preparation), self.raw, recipe, self.inspection, seen, candidates
        )

    def _n_comps(self, n_used: int) -> int:
        n_samples, asked = self.raw.shape[0], self.options.n_comps
        most = min(n_samples - self.options.center, n_used)
        if asked is not None and asked > most:
            raise InputError(
                f"n_comps is {asked:,}, and {n_samples:,} samples x {n_used:,} genes have at "
                f"most {most:,} components"
            )
        return asked or min(DEFAULT_COMPONENTS, most)

    def _refuse_what_cannot_fit(self) -> None:
        given, runner = self.recipe.given_genes, self.raw.runner
        n_used = self.recipe.top_genes or (self.raw.shape[1] if given is None else len(given))
        work = Workload(self.raw.shape[0], n_used, self._n_comps(n_used), None, 0)
        choose_plan(work, self.options.solver, runner)
        refuse_oversized_scores(work.n_rows, work.n_comps, score_dtype(runner.source, n_used))

    def _survey(self) -> Survey | None:
        held, dataset = self.inspection.values.kind if self.inspection else None, self.dataset
        if self.kind is None and not (self.for_qc and held in UNLOGGED):
            return None
        seen = survey(self.raw, count_detected=self.for_qc)
        if seen.has_negatives and self.kind is not None:
            self._floor_negatives(float(seen.totals.sum()))
            seen = survey(self.raw, count_detected=self.for_qc)
        if not seen.totals.any():
            raise ConstantError
        if held == "counts":
            refuse_droplets(dataset, seen.totals, self.options)
        if len(empty := dataset.samples.index[seen.totals == 0]):
            say(
                "Samples with no counts at all, which exclude or min_counts would leave out: "
                f"{listing(empty)}."
            )
        return seen

    def _floor_negatives(self, total: float) -> None:
        assert self.inspection is not None
        n_negative, magnitude = negatives.count_negatives(self.raw)
        too_many = magnitude > MOST_NEGATIVE * (total + magnitude)
        if too_many or self.inspection.values.kind in ("logged", "scaled"):
            raise InputError(
                f"{self.dataset.name} has negative values, so it cannot be normalised with "
                f"{self.recipe.normalize}. If it is already logged or scaled, set normalize to 'none'"
            )
        say(f"Set {count(n_negative, 'negative value')} to 0 before normalising.")
        self.floor, self.raw = True, self.raw.seen_as(self.raw.dtype, negatives.floor)

    def _variable_genes(
        self, preparation: Preparation, n_genes: int, seen: Survey | None
    ) -> tuple[np.ndarray, Moments | None]:
        """Positions among the preparation's genes."""
        method, moments = self.recipe.gene_selection, None
        if method == "variance":
            moments = preparation.of(self.raw, np.float64).moments()
            scores = moments.variance
        elif method == "seurat":
            scores = genes.seurat_dispersions(self.raw, preparation, seen, self.dataset.log_base)
        else:
            from gpupca.preprocess.seurat_v3 import variance_ranking

            scores = variance_ranking(self.raw)[
                slice(None) if preparation.columns is None else preparation.columns
            ]
        if not (chosen := genes.top_positions(scores, n_genes, with_ties=method == "seurat")).size:
            raise ConstantError
        say(f"Using the {len(chosen):,} most variable of {len(scores):,} genes (by {method}).")
        return chosen, moments

    def _resolution(self) -> float:
        dtype = self.dataset.matrix.dtype
        return float(np.finfo(np.float32 if dtype.kind == "f" and dtype.itemsize < 8 else np.float64).eps)

    def _result(self, solution: Solution, preparation: Preparation) -> PCAResult:
        dataset, recipe, options, frame = self.dataset, self.recipe, self.options, solution.frame
        model = Model(
            dataset.genes,
            dataset.named_genes,
            "",
            preparation,
            frame.moments.mean,
            frame.centre,
            frame.weight,
        )
        if self.inspection is not None:
            model = self.inspection.recorded_in(model)
        runner = self.raw.runner
        method = Method(
            normalize=recipe.normalize,
            gene_selection=recipe.gene_selection,
            n_input_genes=len(dataset.genes),
            center=bool(options.center),
            scale=bool(options.scale),
            max_value=options.max_value,
            solver=solution.solver,
            device=runner.worker.kind,
            hardware=runner.worker.hardware
            + (f" on each of {runner.n_workers} workers" if runner.n_workers > 1 else ""),
            precision=solution.precision,
            passes=len(self.engine.log),
            residual=solution.residual,
        )
        return PCAResult(
            solution.scores,
            solution.loadings,
            solution.variance,
            frame.variance,
            dataset.samples,
            dataset.genes.iloc[model.used],
            method,
            model,
        )
