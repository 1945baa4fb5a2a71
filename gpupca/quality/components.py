"""How many principal components rise above noise, and what drives each."""

import numpy as np

from gpupca.decomposition import Decomposition
from gpupca.quality.assessment import Association, Component
from gpupca.quality.associations import drivers

GENES_SHOWN = 8


def count_above_noise(pca: Decomposition) -> int:
    """Components above the largest eigenvalue that independent genes would give (Marchenko-Pastur)."""
    variances = pca.gene_variance.astype(float)
    if not variances.any():
        return 0
    df = max(len(pca.scores) - 1, 1)
    genes = variances.sum() ** 2 / (variances**2).sum()  # as many equal genes would behave alike
    edge = variances.sum() / genes * (np.sqrt(df) + np.sqrt(genes)) ** 2 / df
    return int((pca.variance > edge).sum())


def describe_components(
    pca: Decomposition, scores: np.ndarray, associations: tuple[Association, ...], n_informative: int
) -> tuple[Component, ...]:
    names = pca.gene_labels.to_numpy()
    components = []
    for index in range(scores.shape[1]):
        loadings = pca.loadings[:, index]
        order = np.argsort(-np.abs(loadings), kind="stable")
        genes = [tuple(names[order[sign * loadings[order] > 0][:GENES_SHOWN]]) for sign in (1, -1)]
        links = [found for found in drivers(associations) if found.pc == index + 1]
        driver = _driver(pca, scores[:, index], links, informative=index < n_informative)
        summary = f"PC{index + 1} ({pca.variance_ratio[index]:.1%} of the variance) {driver}."
        components.append(
            Component(index + 1, summary, genes[0], genes[1], index < n_informative or bool(links))
        )
    return tuple(components)


def _driver(pca: Decomposition, scores: np.ndarray, links: list[Association], informative: bool) -> str:
    if links:
        verb = "follows" if links[0].r2 >= 0.5 else "partly follows"
        return f"{verb} " + " and ".join(f"{link.covariate} (R² {link.r2:.2f})" for link in links[:3])
    squares = (scores - scores.mean()) ** 2
    if len(scores) >= 5 and squares.max() > 0.7 * squares.sum():
        return f"mostly sets {pca.samples.index[squares.argmax()]} apart from the rest"
    return "follows no known covariate" if informative else "is no larger than noise"
