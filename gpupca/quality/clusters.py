"""Clusters found without labels, and how they agree with the labels."""

from itertools import combinations

import numpy as np
import pandas as pd
from scipy import special
from scipy.cluster import hierarchy
from scipy.sparse import csgraph
from scipy.spatial import distance

from gpupca.quality.columns import categorical_names, codes_of
from gpupca.quality.results import Clustering
from gpupca.quality.statistics import (
    adjusted_rand,
    cross_table,
    fraction,
    indicators,
    level_means,
    squared_distances,
    subset,
)

MOST_POINTS = 2000  # in the tree; the others join the nearest cluster
MOST_CLUSTERS = 30
# The uniform null: how many even clouds are drawn, and the most points in each.
CLOUDS = 19
CLOUD_POINTS = 150
WIDE = 0.4  # two clusters' spreads over the distance of their centres; halves of an even cloud give 0.58
CELL_TYPES = 0.6  # of the widest silhouette, which alone would stop at lineages
_ROWS_AT_ONCE = 50_000


def find_clusters(scores: np.ndarray, seed: int, cells: bool = False) -> np.ndarray:
    """Each row's cluster, counted from 0 and largest first. One cloud is one cluster.

    `scores` is (n_rows, n_comps), and the result is (n_rows,).
    """
    rows = subset(len(scores), MOST_POINTS, seed)
    points = scores[rows].astype(float)
    width, codes = _best_cut(points, MOST_CLUSTERS, CELL_TYPES if cells else 1)
    clustered = np.bincount(codes)[codes] >= 2  # a lone outlier is no cluster
    if width <= 0 or _fits_uniform_null(width, points[clustered], codes.max() + 1, seed):
        return np.zeros(len(scores), dtype=np.intp)
    codes = np.unique(codes[clustered], return_inverse=True)[1]
    centres = level_means(points[clustered], codes)[0]
    blocks = np.array_split(scores, len(scores) // _ROWS_AT_ONCE + 1)
    found = np.concatenate([squared_distances(block, centres).argmin(axis=1) for block in blocks])
    found[rows[clustered]] = codes
    found = _merge_touching(points[clustered], codes, centres)[found]
    return np.argsort(np.argsort(-np.bincount(found), kind="stable"))[found]


def describe_clusters(clusters: np.ndarray, covariates: pd.DataFrame, noun: str) -> Clustering:
    """Say how the `clusters`, (n_rows,), agree with each categorical covariate.

    `noun` is what the rows are, in the plural.
    """
    labels = {name: codes_of(covariates[name]) for name in categorical_names(covariates)}
    ari = {name: adjusted_rand(clusters, codes) for name, codes in labels.items()}
    n_clusters = int(clusters.max()) + 1
    if n_clusters == 1:
        return Clustering(
            n_clusters=1, ari=ari, summary=f"The {len(clusters):,} {noun} show no distinct clusters."
        )
    summary = f"The {len(clusters):,} {noun} form {n_clusters} clusters"
    if ari:
        best = max(ari, key=ari.__getitem__)
        summary += f", which {_agreement(best, ari[best], cross_table(clusters, labels[best]) > 0)}"
    return Clustering(n_clusters=n_clusters, ari=ari, summary=summary + ".")


def _agreement(name: str, ari: float, occurs: np.ndarray) -> str:
    """The end of a sentence on how the clusters follow a column. `occurs` is (n_clusters, n_levels)."""
    if ari < 0.2:
        return "follow none of the labels"
    if ari >= 0.8:
        verb = "match" if ari > 0.99 else "largely match"
    elif occurs.sum(axis=1).max() == 1:
        verb = "each hold a single level of"
    else:
        verb = "partly follow"
    return f"{verb} “{name}” (adjusted Rand index {ari:.2f})"


def _best_cut(points: np.ndarray, most_clusters: int, tolerance: float = 1) -> tuple[float, np.ndarray]:
    """The widest mean silhouette of any cut of Ward's tree, and the finest cut with that fraction of it."""
    widest = 0.0
    best = np.zeros(len(points), dtype=np.intp)
    if len(points) < 4:
        return widest, best
    pairs = distance.pdist(points)
    tree = hierarchy.linkage(pairs, "ward")
    distances = distance.squareform(pairs)
    for k in range(2, min(most_clusters, len(points) // 2 + 1) + 1):
        codes = hierarchy.fcluster(tree, k, "maxclust").astype(np.intp) - 1
        width = float(_silhouettes(distances, codes).mean()) if (np.bincount(codes) >= 2).sum() >= 2 else 0
        if width > tolerance * widest:
            widest = max(width, widest)
            best = codes
    return widest, best


def _silhouettes(distances: np.ndarray, codes: np.ndarray) -> np.ndarray:
    """Each point's silhouette, from the square matrix of distances; 0 if it is alone in its cluster."""
    sizes = np.bincount(codes)
    means = (indicators(codes) / sizes).T @ distances
    own = codes, np.arange(len(codes))
    inside = fraction(means[own] * sizes[codes], sizes[codes] - 1)
    means[own] = np.inf
    outside = means.min(axis=0)
    has_company = sizes[codes] > 1
    return fraction(outside - inside, np.maximum(outside, inside)) * has_company


def _fits_uniform_null(width: float, points: np.ndarray, n_clusters: int, seed: int) -> bool:
    """Whether points without any clusters could give a mean silhouette of this `width`.

    Any cloud can be cut, so cut even clouds of the same proportions and see how wide they come out.
    """
    shape = (CLOUDS, min(len(points), CLOUD_POINTS), points.shape[1])
    clouds = np.random.default_rng(seed).uniform(size=shape) * points.std(axis=0)
    return any(_best_cut(cloud, n_clusters + 2)[0] >= width for cloud in clouds)


def _merge_touching(points: np.ndarray, codes: np.ndarray, centres: np.ndarray) -> np.ndarray:
    """A new code for each cluster, shared by those with no gap between them.

    A curve or a long tail beats the uniform null, yet has no gap.
    """
    touching = np.eye(len(centres), dtype=bool)
    for a, b in combinations(range(len(centres)), 2):
        axis = centres[b] - centres[a]
        sides = [(points[codes == side] - centres[a]) @ axis / (axis @ axis) for side in (a, b)]
        wide = sum(side.std(ddof=1) for side in sides) > WIDE
        touching[a, b] = wide and not _has_valley(np.concatenate(sides))
    return csgraph.connected_components(touching, directed=False)[1].astype(np.intp)


def _has_valley(position: np.ndarray) -> bool:
    """Whether points thin out, by half and beyond chance, between centres at 0 and 1."""
    counts = (np.abs(position[:, None] - np.linspace(0, 1, 7)) <= 1 / 6).sum(axis=0)
    valley = counts[1:-1].min()
    peak = min(counts[0], counts[-1])
    return bool(2 * valley < peak and special.bdtr(valley, valley + peak, 0.5) < 0.01)
