"""The methods paragraph. It goes into papers, so it states every step that was applied and no other."""

from collections.abc import Iterator, Sequence

from gpupca.decomposition import Decomposition, Method
from gpupca.messages import count, joined
from gpupca.quality.cells import GENE_LIMITS, MADS, MITO_LIMITS
from gpupca.quality.results import Assessment, Evaluation
from gpupca.report.wording import unit
from gpupca.version import __version__

_SELECTIONS = {
    "all": "{used} of {total} genes",
    "given": "a given list of {used} of {total} genes",
    "variance": "the {used} of {total} genes with the highest variance",
    "seurat": "the {used} of {total} genes with the highest normalised dispersion (Satija et al. 2015)",
    "seurat_v3": "the {used} of {total} genes with the highest standardised variance (Stuart et al. 2019)",
    "pearson": "the {used} of {total} genes with the most variable Pearson residuals (Lause et al. 2021)",
}
_SOLVERS = {
    "covariance": "eigendecomposition of the genes-by-genes cross-product matrix",
    "gram": "eigendecomposition of the {unit}s-by-{unit}s Gram matrix",
    "randomized": "randomised block Krylov SVD, run to convergence",
}
# What each kind of check looks at, and how.
_CHECKS = {
    "no_separation": "group separation, by PERMANOVA (Anderson 2001) on whitened distances",
    "mislabel": "sample labels, by likelihood ratios",
    "outlier": "outliers, by distances to replicates, prediction from other samples and marker genes",
    "subgroup": "subgroups that stand apart together",
    "duplicate": "duplicates, by the differences between the nearest samples",
    "sex_mismatch": "sex, by sex-linked genes",
    "low_depth": "depth, by total counts and detected genes",
    "batch_effect": "batch effects, by {batch_test}",
    "confounding": "confounding of batch and group, by Cramér's V",
    "reference": "likeness to the reference",
    "poor_cells": "cell quality",
    "technical_component": "components that follow the cells' metrics, overall and within clusters",
    "composition": "components that follow cell-type composition",
}
# What a sample is compared with a reference by, if it has that metric.
_LIKENESS = {
    "nearest_ratio": "its distance from the nearest reference sample",
    "residual_ratio": "its residual off the reference's components",
    "deviation_ratio": "its deviation on the most expressed genes",
}


def methods_paragraph(evaluation: Evaluation) -> str:
    """A paragraph on how the data were processed and checked, fit for a paper's methods."""
    sentences = [_opening(evaluation), *evaluation.steps]
    if evaluation.pca.scores.size:
        for part in (_components, _statistics, _checks, _additions):
            sentences += part(evaluation)
        sentences.append(f"Random draws used the seed {evaluation.seed}.")
    return " ".join(sentences)


def _opening(evaluation: Evaluation) -> str:
    rows = count(len(evaluation.pca.scores), unit(evaluation.assessment))
    tool = f"gpupca {__version__}"
    if evaluation.reference is not None:
        old = f"{count(len(evaluation.reference.scores), 'reference sample')} ({evaluation.reference.name})"
        return f"{tool} was used to project {rows} onto the principal components of {old}."
    if not evaluation.pca.scores.size:
        return f"{rows} was read with {tool}. It takes at least two to compute principal components."
    return f"Principal component analysis of {rows} was carried out with {tool}."


def _components(evaluation: Evaluation) -> Iterator[str]:
    """Yield the sentences on normalisation, the choice of genes and the solver."""
    pca = evaluation.pca
    method = evaluation.pca.method
    noun = unit(evaluation.assessment)
    yield _normalization(evaluation)
    if evaluation.reference is None:
        analysis = "The analysis"
    else:
        analysis = "The reference's analysis, whose fitted parameters were applied unchanged,"
    yield f"{analysis} used {_genes(pca)}, {_standardisation(method)}."
    yield (
        f"It computed {count(len(pca.variance), 'component')}, holding {pca.variance_ratio.sum():.1%} of the "
        f"variance, by {_SOLVERS[method.solver].format(unit=noun)} ({method.precision}, {method.hardware})."
    )
    if method.residual is not None:
        yield f"A check in float64 bounded their relative residuals by {method.residual:.0e}."


def _normalization(evaluation: Evaluation) -> str:
    sentence = evaluation.normalization.format(unit=unit(evaluation.assessment))
    total = evaluation.pca.method.target_sum
    return sentence if total is None else f"{sentence} That total was {total:,.10g}."


def _genes(pca: Decomposition) -> str:
    """A phrase for the genes that were used, and how they were chosen."""
    n_used = len(pca.loadings)
    method = pca.method
    if n_used == method.n_input_genes:
        return f"all {count(n_used, 'gene')}"
    total = f"{method.n_input_genes:,}"
    if method.n_given_genes is not None and method.gene_selection != "given":
        total = f"{method.n_given_genes:,} listed"
    genes = _SELECTIONS[method.gene_selection].format(used=f"{n_used:,}", total=total)
    return f"{genes} within the levels of “{method.batch_key}”" if method.batch_key else genes


def _standardisation(method: Method) -> str:
    steps = "centred" if method.center else "not centred"
    if method.scale:
        steps += " and scaled to unit variance" if method.center else " but scaled"
    else:
        steps += " but not scaled" if method.center else " and not scaled"
    return steps if method.max_value is None else f"{steps}, with values clipped at ±{method.max_value:g}"


def _statistics(evaluation: Evaluation) -> Iterator[str]:
    if len(evaluation.pca.scores) > 1:
        yield "Clusters were sought, without labels, by Ward's method on any dominant components."
    if evaluation.assessment.associations:
        yield (
            "Associations between components and covariates were measured by adjusted R², with "
            "Benjamini-Hochberg correction of the p-values."
        )


def _checks(evaluation: Evaluation) -> Iterator[str]:
    """Yield the sentences on the checks that could be made."""
    assessment = evaluation.assessment
    made = [check.kind for check in assessment.checks if check.status != "not_testable"]
    if not made:
        return
    if (sums := evaluation.sums) is not None:
        yield (
            f"For the checks of samples, the cells with the same “{assessment.subject}” were summed into "
            f"{count(len(sums.pca.scores), 'sample')}. {_normalization(sums)} "
            f"Their components used {_genes(sums.pca)}, {_standardisation(sums.pca.method)}."
        )
    batch_test = (
        "analysis of variance" if assessment.batch_mixing is None else "the mixing of neighbouring cells"
    )
    checks = "; ".join(_CHECKS[kind].format(batch_test=batch_test) for kind in made)
    yield f"Quality checks{_design(assessment)} covered {checks}."
    if "reference" in made:
        measures = joined(
            [phrase for metric, phrase in _LIKENESS.items() if metric in assessment.metrics], None
        )
        yield f"Each sample was judged by {measures}, against those of left-out reference samples."
    if "nearest_group" in assessment.metrics:
        yield "The nearest reference group was found by regularised linear discriminant analysis."
    if "poor_cells" in made:
        yield _poor_cells("mito_fraction" in assessment.metrics)
        yield "Any that lay apart, by Fisher's discriminant, were given a cluster of their own."
    yield "The checks only report findings, and change neither the data nor the labels."


def _poor_cells(has_mito: bool) -> str:
    few_genes = (
        f"Cells were called poor if their detected genes lay {MADS} scaled median absolute deviations "
        "below the median on a log scale (a limit kept between {:.0%} and {:.0%} of the median)"
    ).format(*GENE_LIMITS)
    mito = "or their mitochondrial fraction as far above the median (a limit kept between {:.0%} and {:.0%})"
    return f"{few_genes}, {mito.format(*MITO_LIMITS)}." if has_mito else f"{few_genes}."


def _design(assessment: Assessment) -> str:
    """A clause on the columns that were the groups, the subject and the batch; empty if none was."""
    groups = assessment.groups
    group_role = "the groups" if len(groups) > 1 else "the group"
    roles = {
        f"{group_role} (guessed)" if assessment.group_guessed else group_role: groups,
        "the subject": [assessment.subject] if assessment.subject else [],
        "the batch": [assessment.batch] if assessment.batch else [],
    }
    given = [f"{_quoted(columns)} as {role}" for role, columns in roles.items() if columns]
    return f", with {joined(given, None)}," if given else ""


def _additions(evaluation: Evaluation) -> Iterator[str]:
    """Yield the sentences on gene sets and on the corrected components, if there are any."""
    if evaluation.gene_sets is not None:
        yield evaluation.gene_sets.method
    if (corrected := evaluation.corrected) is not None:
        kept = f", preserving that of {_quoted(corrected.preserved)}" if corrected.preserved else ""
        yield (
            "For a second set of components, which the checks did not use, the effect of "
            f"{_quoted(corrected.removed)} was removed from each of the same genes by least squares{kept}."
        )


def _quoted(columns: Sequence[str]) -> str:
    return joined([f"“{column}”" for column in columns], None)
