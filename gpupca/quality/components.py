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
    """Adjusted R² and an F test for each pair, with false discovery rates over all pairs."""
    tests = []
    totals = squares_about_mean(scores)
    for name, column in covariates.items():
        known = column.notna().to_numpy()
        values, total = (scores, totals) if known.all() else (scores[known], None)
        explained, df = _explained(values, column[known])
        if 0 < df < len(values) - 1:
            r2 = fraction(explained, squares_about_mean(values) if total is None else total)
            adjusted, p = f_test(r2, df, len(values) - 1 - df)
            tests += [(str(name), pc + 1, float(adjusted[pc]), p[pc]) for pc in range(len(p))]
    rates = benjamini_hochberg(np.array([test[3] for test in tests]))
    return tuple(Association(*test[:3], float(q)) for test, q in zip(tests, rates, strict=True))


def drivers(associations: tuple[Association, ...]) -> list[Association]:
    """The associations that matter, strongest first."""
    return sorted((a for a in associations if a.q <= SIGNIFICANT and a.r2 >= LEAST_R2), key=lambda a: -a.r2)


def f_test(r2: np.ndarray, df: int, residual_df: int) -> tuple[np.ndarray, np.ndarray]:
    """Adjusted R², not below 0, and the p value."""
    left = np.clip(1 - r2, 0, 1)
    adjusted = np.maximum(1 - left * (df + residual_df) / residual_df, 0)
    return adjusted, special.betainc(residual_df / 2, df / 2, left)


def squares_about_mean(values: np.ndarray) -> np.ndarray:
    return len(values) * values.var(axis=0)


def squares_between(values: np.ndarray, codes: np.ndarray) -> np.ndarray:
    """Each column's sum of squares between the levels."""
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
    """The dominant components, or more if they stand out once those before them are taken out."""
    left, n_found = pca.gene_variance.astype(float), 0
    rounding = 1e-6 * left.sum()
    for variance, loadings in zip(pca.variance, pca.loadings.T, strict=True):
        if left.sum() <= rounding:
            break
        noise, shape = _noise(left, len(pca.scores) - n_found)
        # Real noise spills over the edge itself, so this is the threshold of Gavish and Donoho (2014).
        if variance <= noise * (
            2 * (shape + 1) + 8 * shape / (shape + 1 + np.sqrt(shape**2 + 14 * shape + 1))
        ):
            break
        left, n_found = np.maximum(left - variance * loadings**2, 0), n_found + 1
    return max(n_found, count_dominant(pca))


def count_dominant(pca: Decomposition) -> int:
    """Components above the largest eigenvalue that independent genes would give (Marchenko-Pastur)."""
    if not pca.gene_variance.any():
        return 0
    noise, shape = _noise(pca.gene_variance.astype(float), len(pca.scores))
    return int((pca.variance > noise * (1 + np.sqrt(shape)) ** 2).sum())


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
    """A sentence and the strongest genes for each tested component.

    `undoubted` are the groups' associations without the doubtful labels, one of which can hide a link.
    `groups_by_pc` says where groups separate, which in a paired study the associations may not show.
    """
    names = pca.gene_labels.to_numpy()
    labelled = {(link.covariate, link.pc): link.r2 for link in associations}
    links = {(link.covariate, link.pc): link for link in (*drivers(associations), *drivers(undoubted))}
    components = []
    for index in range(scores.shape[1]):
        loadings = pca.loadings[:, index]
        order = np.argsort(-np.abs(loadings), kind="stable")
        positive, negative = (
            tuple(names[order[sign * loadings[order] > 0][:GENES_SHOWN]]) for sign in (1, -1)
        )
        if own := drivers(tuple(link for link in links.values() if link.pc == index + 1))[:3]:
            driver = "follows " if own[0].r2 >= 0.5 else "partly follows "
            driver += " and ".join(_cite(link, labelled.get((link.covariate, link.pc), 0)) for link in own)
        elif index + 1 in groups_by_pc:
            driver = f"is where the samples differ most by “{groups_by_pc[index + 1]}”"
        else:
            driver = _unexplained(pca, scores[:, index], above_noise=index < n_above_noise)
        informative = index < n_above_noise or bool(own) or index + 1 in groups_by_pc
        summary = f"PC{index + 1} ({pca.variance_ratio[index]:.1%} of the variance) {driver}."
        components.append(Component(index + 1, summary, positive, negative, informative))
    return tuple(components)


def _cite(link: Association, labelled: float) -> str:
    """The first R² is always that of the table of associations."""
    aside = "" if f"{link.r2:.2f}" == f"{labelled:.2f}" else f", or {link.r2:.2f} without the doubtful labels"
    return f"“{link.covariate}” (R² {labelled:.2f}{aside})"


def _unexplained(pca: Decomposition, scores: np.ndarray, above_noise: bool) -> str:
    squares = (scores - scores.mean()) ** 2
    if len(scores) >= 5 and squares.max() > 0.7 * squares.sum():
        return f"mostly sets {pca.samples.index[squares.argmax()]} apart from the rest"
    return "follows no known covariate" if above_noise else "is no larger than noise"
