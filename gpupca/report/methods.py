"""The methods paragraph, built from what was done."""

from gpupca.decomposition import Method
from gpupca.messages import count
from gpupca.report.content import Content
from gpupca.report.wording import check_title, unit
from gpupca.version import __version__

_SELECTIONS = {
    "all": "{used} of {total} genes",
    "given": "a given list of {used} of {total} genes",
    "variance": "the {used} of {total} genes with the highest variance",
    "seurat": "the {used} of {total} genes with the highest normalised dispersion (Satija et al. 2015)",
    "seurat_v3": "the {used} of {total} genes with the highest standardised variance (Stuart et al. 2019)",
}
_SOLVERS = {
    "covariance": "eigendecomposition of the genes-by-genes cross-product matrix",
    "gram": "eigendecomposition of the {unit}s-by-{unit}s Gram matrix",
    "randomized": "randomised block Krylov SVD, run to convergence",
}


def methods_paragraph(content: Content) -> str:
    pca, method, noun = content.pca, content.pca.method, unit(content.assessment)
    n_used, n_comps = pca.loadings.shape
    summed_by = content.pseudobulk
    genes = _SELECTIONS[method.gene_selection].format(used=f"{n_used:,}", total=f"{method.n_input_genes:,}")
    if n_used == method.n_input_genes:
        genes = f"all {count(n_used, 'gene')}"
    sentences = [
        f"Principal component analysis of {count(len(pca.scores), noun)} was carried out with "
        f"gpupca {__version__}.",
        *([f"Each sample is the sum of the cells with the same “{summed_by}”."] if summed_by else []),
        content.normalization.format(unit=noun),
        f"The analysis used {genes}, {_standardisation(method)}.",
        f"It computed {count(n_comps, 'component')}, holding {pca.variance_ratio.sum():.1%} of the "
        f"variance, by {_SOLVERS[method.solver].format(unit=noun)} ({method.precision}, {method.hardware}).",
        *_accuracy(method),
        *_checks(content),
    ]
    return " ".join(sentences)


def _standardisation(method: Method) -> str:
    steps = "centred" if method.center else "not centred"
    if method.scale:
        steps += " and scaled to unit variance" if method.center else " but scaled"
    else:
        steps += " but not scaled" if method.center else " and not scaled"
    return steps if method.max_value is None else f"{steps}, with values clipped at ±{method.max_value:g}"


def _accuracy(method: Method) -> list[str]:
    if method.residual is None:
        return []
    return [
        f"The components were checked in float64; their largest relative residual was {method.residual:.0e}."
    ]


def _checks(content: Content) -> list[str]:
    assessment = content.assessment
    sentences = ["Clusters were sought, without labels, by Ward's method on the leading components."]
    if assessment.associations:
        sentences.append(
            "Associations between components and covariates were measured by adjusted R², with "
            "Benjamini-Hochberg correction of the p-values."
        )
    made = [check_title(check.kind).lower() for check in assessment.checks if check.status != "not_testable"]
    if made:
        roles = {"group": assessment.group, "batch": assessment.batch}
        design = " and ".join(f"“{column}” as the {role}" for role, column in roles.items() if column)
        sentences.append(
            f"Quality checks ({', '.join(made)}) were run{design and ' with '}{design}; "
            f"they removed and relabelled no {unit(assessment)}."
        )
    return sentences
