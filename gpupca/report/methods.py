"""The methods paragraph. It goes into papers, so it states every step that was applied and no other."""

from collections.abc import Iterator, Sequence

from gpupca.decomposition import Decomposition, Method
from gpupca.messages import count
from gpupca.quality.assessment import Assessment
from gpupca.report.content import Content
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
    "no_separation": "group separation, by PERMANOVA (Anderson 2001)",
    "mislabel": "sample labels, by a likelihood ratio for moving or swapping them",
    "outlier": "outliers, by each sample's distance from its peers",
    "subgroup": "subgroups of samples that stand apart together",
    "duplicate": "duplicates, by the differences between the nearest samples",
    "sex_mismatch": "sex, by sex-linked genes",
    "low_depth": "depth, by total counts and detected genes",
    "batch_effect": "batch effects on the components",
    "confounding": "confounding of batch and group, by Cramér's V",
    "reference": "likeness to the reference",
    "poor_cells": "cell quality",
    "technical_component": "components that follow the cells' depth or mitochondrial or ribosomal fraction",
    "composition": "components that follow cell-type composition",
}
_DETAILS = {
    "reference": (
        "Each sample was judged by its residual from the reference's components and its distance to the "
        "nearest reference sample, against those of left-out reference samples."
    ),
    "poor_cells": (
        "Cells were called poor if their mitochondrial fraction lay 3 median absolute deviations above the "
        "median (a limit kept between 10% and 25%), or their detected genes 3 below it on a log scale (kept "
        "between a quarter and half of the median)."
    ),
}


def methods_paragraph(content: Content) -> str:
    sentences = [_opening(content), *content.steps]
    if content.pca.scores.size:
        sentences += [*_components(content), *_statistics(content), *_checks(content), *_correction(content)]
        sentences.append(f"Random draws used the seed {content.seed}.")
    return " ".join(sentences)


def _opening(content: Content) -> str:
    rows, tool = count(len(content.pca.scores), unit(content.assessment)), f"gpupca {__version__}"
    if content.reference is not None:
        old = f"{count(len(content.reference.scores), 'reference sample')} ({content.reference.name})"
        return f"{tool} was used to project {rows} onto the principal components of {old}."
    if not content.pca.scores.size:
        return f"{rows} was read with {tool}. It takes at least two to compute principal components."
    return f"Principal component analysis of {rows} was carried out with {tool}."


def _components(content: Content) -> Iterator[str]:
    pca, method, noun = content.pca, content.pca.method, unit(content.assessment)
    yield content.normalization.format(unit=noun)
    if content.reference is None:
        yield f"The analysis used {_genes(pca)}."
    else:
        yield f"The reference's analysis, whose fitted parameters were applied unchanged, used {_genes(pca)}."
    if method.regress_out:
        yield f"The {_removal(method.regress_out, method.preserve)}."
    yield f"Genes were {_standardisation(method)}."
    yield (
        f"The first {count(len(pca.variance), 'component')}, holding {pca.variance_ratio.sum():.1%} of the "
        f"variance, came from {_SOLVERS[method.solver].format(unit=noun)} "
        f"({method.precision}, {method.hardware})."
    )
    if method.residual is not None:
        yield f"A check in float64 bounded their relative residuals by {method.residual:.0e}."


def _genes(pca: Decomposition) -> str:
    n_used, method = len(pca.loadings), pca.method
    if n_used == method.n_input_genes:
        return f"all {count(n_used, 'gene')}"
    genes = _SELECTIONS[method.gene_selection].format(used=f"{n_used:,}", total=f"{method.n_input_genes:,}")
    return f"{genes}, ranked within each level of “{method.batch_key}”" if method.batch_key else genes


def _removal(removed: Sequence[str], preserved: Sequence[str]) -> str:
    kept = f", preserving that of {_quoted(preserved)}" if preserved else ""
    return f"effect of {_quoted(removed)} was removed from each gene by least squares{kept}"


def _standardisation(method: Method) -> str:
    steps = "centred" if method.center else "not centred"
    if method.scale:
        steps += " and scaled to unit variance" if method.center else " but scaled"
    else:
        steps += " but not scaled" if method.center else " and not scaled"
    return steps if method.max_value is None else f"{steps}, with values clipped at ±{method.max_value:g}"


def _statistics(content: Content) -> Iterator[str]:
    if content.reference is None and content.assessment.n_informative:
        yield "Clusters were sought, without labels, by Ward's method on the leading components."
    if content.assessment.associations:
        yield (
            "Associations between components and covariates were measured by adjusted R², with "
            "Benjamini-Hochberg correction of the p-values."
        )


def _checks(content: Content) -> Iterator[str]:
    assessment = content.assessment
    made = [check.kind for check in assessment.checks if check.status != "not_testable"]
    if not made:
        return
    if (sums := content.sums) is not None:
        yield (
            f"For the checks of samples, the cells with the same “{assessment.subject}” were summed into "
            f"{count(len(sums.pca.scores), 'sample')}. {sums.normalization.format(unit='sample')} "
            f"Their components used {_genes(sums.pca)}, {_standardisation(sums.pca.method)}."
        )
    yield f"Quality checks{_design(assessment)} covered {'; '.join(_CHECKS[kind] for kind in made)}."
    yield from (_DETAILS[kind] for kind in made if kind in _DETAILS)
    yield f"The checks only flag {unit(assessment)}s, and do not change the data or the labels."


def _design(assessment: Assessment) -> str:
    groups = assessment.groups or ([assessment.group] if assessment.group else [])
    roles = {
        "the group, which was guessed" if assessment.group_guessed else "the group": groups,
        "the subject": [assessment.subject] if assessment.subject else [],
        "the batch": [assessment.batch] if assessment.batch else [],
    }
    given = [f"{_quoted(columns)} as {role}" for role, columns in roles.items() if columns]
    return f", with {_and(given)}," if given else ""


def _correction(content: Content) -> Iterator[str]:
    if (corrected := content.corrected) is not None:
        yield (
            f"For a second set of components, which the checks did not use, the "
            f"{_removal(corrected.removed, corrected.preserved)}."
        )


def _quoted(columns: Sequence[str]) -> str:
    return _and([f"“{column}”" for column in columns])


def _and(parts: Sequence[str]) -> str:
    return " and ".join(filter(None, [", ".join(parts[:-1]), parts[-1]]))
