"""The components after removing a batch effect, which a report shows beside those that it judges."""

from dataclasses import replace

from gpupca.decomposition import Decomposition
from gpupca.errors import InputError
from gpupca.messages import count, say
from gpupca.pipeline.covariates import check_regression
from gpupca.pipeline.engine import Engine
from gpupca.pipeline.fit import solve_components
from gpupca.pipeline.options import Options
from gpupca.pipeline.prepare import Prepared, with_regression
from gpupca.pipeline.qc.stages import Run
from gpupca.quality.components import associate, variance_explained
from gpupca.quality.results import Assessment, Corrected
from gpupca.solvers.centering import ConstantError

_NOT_REMOVED = "The batch effect was not removed for the report."
_COMPARED = 10  # components


def with_correction(run: Run, prepared: Prepared, options: Options, engine: Engine) -> Run:
    """Solve again without what `regress_out` names, or else without the batch if it has an effect."""
    before, assessment = run.evaluation.pca, run.evaluation.assessment
    if (removing := _removal(before, assessment, options)) is None:
        return run
    try:
        pca, model = solve_components(with_regression(prepared, removing), engine)
    except ConstantError:
        say("No corrected components are shown, because the removal leaves no variance.")
        return run
    except InputError as error:  # as for lack of memory; an unasked removal must not cost the report
        if options.regress_out:
            raise
        say(f"{_NOT_REMOVED} {error}.")
        return run
    after = replace(pca, samples=before.samples, genes=before.genes)
    corrected = Corrected(after, removing.regress_out, removing.preserve, _summary(before, after, assessment))
    return replace(run.having(corrected=corrected), corrected_fit=(pca, model))


def _removal(pca: Decomposition, assessment: Assessment, options: Options) -> Options | None:
    """The options of the second fit. Unless `preserve` is given, it preserves the groups."""
    found = assessment.batch is not None and any(f.kind == "batch_effect" for f in assessment.findings)
    if not (removed := options.regress_out or ((assessment.batch,) if found else ())):
        return None
    groups = (assessment.group,) if assessment.group_guessed else assessment.groups
    preserved = options.preserve or tuple(name for name in groups if name not in removed)
    labels = {*options.categorical, *groups, assessment.batch} & {*removed, *preserved} - {*options.numeric}
    removing = replace(options, regress_out=removed, preserve=preserved, categorical=tuple(labels))
    try:
        removal = check_regression(pca.samples, removing)
    except InputError as error:
        if not options.regress_out:
            say(f"{_NOT_REMOVED} {error}.")
            return None
        say(f"The group is not preserved in the corrected components. {error}.")
        removing = replace(removing, preserve=())
        removal = check_regression(pca.samples, removing)
    # The removal takes up dimensions, so there may be fewer components than were asked for.
    assert removal is not None
    fits = len(pca.variance) < len(pca.samples) - removal.dimensions
    return removing if fits else replace(removing, n_comps=None)


def _summary(before: Decomposition, after: Decomposition, assessment: Assessment) -> str:
    def quoted(names: tuple[str, ...]) -> str:
        return " and ".join(f"“{name}”" for name in names)

    method = after.method
    summary = f"The effect of {quoted(method.regress_out)} was removed"
    if not (groups := assessment.covariates.filter(method.preserve)).columns.size:
        return f"{summary}."
    then, now = (
        variance_explained(associate(pca.scores[:, :_COMPARED].astype(float), groups), pca.variance_ratio)
        for pca in (before, after)
    )
    changes = [
        f"“{name}” explains {now[name]:.0%} of the variance, against {then[name]:.0%} before" for name in now
    ]
    basis = f" (adjusted R² on the first {count(min(_COMPARED, len(before.variance)), 'component')})."
    return "; ".join([f"{summary}, preserving {quoted(method.preserve)}", *changes]) + basis
