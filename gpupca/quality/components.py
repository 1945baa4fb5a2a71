"""What the leading components follow: their associations with covariates, and which rise above the noise."""

from collections.abc import Mapping

import numpy as np
import pandas as pd
from scipy import special

from gpupca.decomposition import Decomposition
from gpupca.quality.columns import codes_of
from gpupca.quality.results import Association, Component
from gpupca.quality.statistics import benjamini_hochberg, fraction, level_means

SIGNIFICANT = 0.05
LEAST_R2 = 0.1  # among many samples, far weaker links are significant but drive nothing

GENES_SHOWN = 8


def associate(scores: np.ndarray, covariates: pd.DataFrame) -> tuple[Association, ...]:
    """Test each component of `scores`, (n_samples, n_comps), against each covariate.

    Each pair gets an adjusted R² and an F test, with false discovery rates over all pairs.
    """
    tests = []
    totals = squares_about_mean(scores)
    for name, column in covariates.items():
        known = column.notna().to_numpy()
        complete = known.all()
        values = scores if complete else scores[known]
        explained, df = _explained(values, column[known])
        if 0 < df < len(values) - 1:
            r2 = fraction(explained, totals if complete else squares_about_mean(values))
            adjusted, p = f_test(r2, df, len(values) - 1 - df)
            tests += [(str(name), pc + 1, float(adjusted[pc]), p[pc]) for pc in range(len(p))]
    rates = benjamini_hochberg(np.array([test[3] for test in tests]))
    return tuple(
        Association(covariate=covariate, pc=pc, r2=adjusted_r2, q=float(q))
        for (covariate, pc, adjusted_r2, _), q in zip(tests, rates, strict=True)
    )


def drivers(associations: tuple[Association, ...]) -> list[Association]:
    """The associations that matter, strongest first."""
    return sorted((a for a in associations if a.q <= SIGNIFICANT and a.r2 >= LEAST_R2), key=lambda a: -a.r2)


def f_test(r2: np.ndarray, df: int, residual_df: int) -> tuple[np.ndarray, np.ndarray]:
    """The adjusted R², not below 0, and the F test's p value, for each plain R² in `r2`."""
    left = np.clip(1 - r2, 0, 1)
    adjusted = np.maximum(1 - left * (df + residual_df) / residual_df, 0)
    return adjusted, special.betainc(residual_df / 2, df / 2, left)


def squares_about_mean(values: np.ndarray) -> np.ndarray:
    """Each column's sum of squared deviations from its mean, (n_columns,)."""
    return len(values) * values.var(axis=0)


def squares_between(values: np.ndarray, codes: np.ndarray) -> np.ndarray:
    """Each column's sum of squares between the levels of `codes`, (n_columns,)."""
    means, sizes = level_means(values, codes)
    return sizes @ (means - sizes @ means / sizes.sum()) ** 2


def variance_explained(associations: tuple[Association, ...], ratio: np.ndarray) -> dict[str, float]:
    """Each covariate's fraction of all variance, summed over the tested components."""
    fractions: dict[str, float] = {}
    for found in associations:
        fractions[found.covariate] = fractions.get(found.covariate, 0) + found.r2 * float(ratio[found.pc - 1])
    return fractions


def _explained(values: np.ndarray, column: pd.Series) -> tuple[np.ndarray, int]:
    """Sums of squares that the column explains, and its degrees of freedom."""
    if isinstance(column.dtype, pd.CategoricalDtype):
        return squares_between(values, codes_of(column)), column.nunique() - 1
    x = column.to_numpy() - column.mean()
    return fraction((x @ values) ** 2, x @ x), 1


def count_above_noise(pca: Decomposition) -> int:
    """Count the dominant components, or more if they stand out once those before are taken out."""
    left = pca.gene_variance.astype(float)
    n_found = 0
    rounding = 1e-6 * left.sum()
    for variance, loadings in zip(pca.variance, pca.loadings.T, strict=True):
        if left.sum() <= rounding:
            break
        noise, aspect = _noise(left, len(pca.scores) - n_found)
        # Real noise spills over the edge itself, so this is the threshold of Gavish and Donoho (2014).
        threshold = 2 * (aspect + 1) + 8 * aspect / (aspect + 1 + np.sqrt(aspect**2 + 14 * aspect + 1))
        if variance <= noise * threshold:
            break
        left = np.maximum(left - variance * loadings**2, 0)
        n_found += 1
    return max(n_found, count_dominant(pca))


def count_dominant(pca: Decomposition) -> int:
    """Count the components above the largest eigenvalue of independent genes (Marchenko-Pastur)."""
    if not pca.gene_variance.any():
        return 0
    noise, aspect = _noise(pca.gene_variance.astype(float), len(pca.scores))
    return int((pca.variance > noise * (1 + np.sqrt(aspect)) ** 2).sum())


def _noise(variances: np.ndarray, n_samples: int) -> tuple[float, float]:
    """The mean eigenvalue of independent genes, and their matrix's shorter side over its longer."""
    genes = variances.sum() ** 2 / (variances**2).sum()  # as many equal genes would behave alike
    shorter, longer = sorted((genes, max(n_samples - 1, 1)))
    return variances.sum() / shorter, shorter / longer


def describe_components(
    pca: Decomposition,
    scores: np.ndarray,
    associations: tuple[Association, ...],
    n_above_noise: int,
    undoubted: tuple[Association, ...] = (),
    groups_by_pc: Mapping[int, str] = {},
) -> tuple[Component, ...]:
    """Give a sentence and the strongest genes for each component of `scores`, (n_samples, n_tested).

    `undoubted` are the groups' associations without the doubtful labels, one of which can hide a link.
    `groups_by_pc` says where groups separate, which in a paired study the associations may not show.
    """
    names = pca.gene_labels.to_numpy()
    labelled = {(link.covariate, link.pc): link.r2 for link in associations}
    links = {(link.covariate, link.pc): link for link in (*drivers(associations), *drivers(undoubted))}
    components = []
    for index in range(scores.shape[1]):
        pc = index + 1
        loadings = pca.loadings[:, index]
        order = np.argsort(-np.abs(loadings), kind="stable")
        positive = tuple(names[order[loadings[order] > 0][:GENES_SHOWN]])
        negative = tuple(names[order[loadings[order] < 0][:GENES_SHOWN]])
        own = drivers(tuple(link for link in links.values() if link.pc == pc))[:3]
        if own:
            driver = "follows " if own[0].r2 >= 0.5 else "partly follows "
            driver += " and ".join(_cite(link, labelled.get((link.covariate, link.pc), 0)) for link in own)
        elif pc in groups_by_pc:
            driver = f"is where the samples differ most by “{groups_by_pc[pc]}”"
        else:
            driver = _unexplained(pca, scores[:, index], above_noise=index < n_above_noise)
        informative = index < n_above_noise or bool(own) or pc in groups_by_pc
        summary = f"PC{pc} ({pca.variance_ratio[index]:.1%} of the variance) {driver}."
        components.append(
            Component(
                pc=pc,
                summary=summary,
                positive_genes=positive,
                negative_genes=negative,
                informative=informative,
            )
        )
    return tuple(components)


def _cite(link: Association, labelled: float) -> str:
    """A covariate with its R², for a sentence. The first R² is always that of the table of associations."""
    aside = "" if f"{link.r2:.2f}" == f"{labelled:.2f}" else f", or {link.r2:.2f} without the doubtful labels"
    return f"“{link.covariate}” (R² {labelled:.2f}{aside})"


def _unexplained(pca: Decomposition, scores: np.ndarray, above_noise: bool) -> str:
    """The rest of a sentence on a component that no covariate drives. `scores` is (n_samples,)."""
    squares = (scores - scores.mean()) ** 2
    if len(scores) >= 5 and squares.max() > 0.7 * squares.sum():
        return f"mostly sets {pca.samples.index[squares.argmax()]} apart from the rest"
    return "follows no known covariate" if above_noise else "is no larger than noise"
