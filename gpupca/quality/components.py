"""How many principal components rise above noise, and what drives each."""

from collections.abc import Mapping

import numpy as np

from gpupca.decomposition import Decomposition
from gpupca.quality.assessment import Association, Component
from gpupca.quality.associations import drivers

GENES_SHOWN = 8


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
