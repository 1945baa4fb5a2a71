"""The outcome of a PCA as plain data."""

from dataclasses import dataclass

import numpy as np
import pandas as pd


@dataclass(frozen=True)
class Method:
    """How a decomposition was made."""

    normalize: str  # one of `choices.Normalize`, but never "auto"
    gene_selection: str  # "all", "given", "variance", "seurat", "seurat_v3" or "pearson"
    n_input_genes: int
    center: bool
    scale: bool
    max_value: float | None
    solver: str  # "covariance", "gram" or "randomized"
    device: str  # "cpu" or "gpu"
    hardware: str  # such as "2 CPU threads" or the GPU's name
    precision: str  # of the products that found the axes: "float16", "float32" or "float64"
    passes: int
    residual: float | None = None  # a bound on the largest ‖Cv - λv‖ / λ; None in a result of version 0.1.0
    target_sum: float | None = None  # of "lognorm"
    n_given_genes: int | None = None  # of those that `genes` named, among which any top genes were chosen
    batch_key: str | None = None  # the column within whose levels genes were ranked
    regress_out: tuple[str, ...] = ()  # the columns whose effect was removed
    preserve: tuple[str, ...] = ()  # those that were fitted with them and left in


@dataclass(frozen=True, eq=False, repr=False)
class Decomposition:
    """The scores, loadings and variances of a PCA, with its samples, its genes and its method."""

    scores: np.ndarray  # (n_samples, n_comps)
    loadings: np.ndarray  # (n_used, n_comps)
    variance: np.ndarray  # (n_comps,) of each component, with divisor n - 1
    gene_variance: np.ndarray  # (n_used,) of each used gene, as prepared
    samples: pd.DataFrame  # aligned with the scores
    genes: pd.DataFrame  # aligned with the loadings
    method: Method

    @property
    def variance_ratio(self) -> np.ndarray:
        """Each component's fraction of the used genes' total variance."""
        return self.variance / self.gene_variance.sum()

    @property
    def gene_labels(self) -> pd.Index:
        """The used genes' symbols where a `gene_name` column knows them, else their ids."""
        return labels_of(self.genes)


def labels_of(genes: pd.DataFrame) -> pd.Index:
    """Label each row of a gene table by its `gene_name` where it has one, and otherwise by its id."""
    ids = genes.index.astype(str)
    if "gene_name" not in genes:
        return ids
    symbols = genes["gene_name"].astype("string").fillna("").str.strip().to_numpy(dtype=object)
    return ids.where(symbols == "", symbols)


def make_largest_loadings_positive(pca: Decomposition) -> None:
    """Give the components scikit-learn's signs, in place. It does so however near the runner-up is."""
    largest = pca.loadings[np.abs(pca.loadings).argmax(axis=0), np.arange(pca.loadings.shape[1])]
    for component in np.flatnonzero(largest < 0):
        pca.scores[:, component] *= -1
        pca.loadings[:, component] *= -1
