"""Which samples each sample is expected to resemble."""

from dataclasses import dataclass

import numpy as np

from gpupca.quality.associations import squares_about_mean, squares_between
from gpupca.quality.roles import Factor
from gpupca.quality.statistics import cross_table, level_means, squared_distances
from gpupca.quality.study import Study


@dataclass(frozen=True, eq=False)
class Peers:
    codes: np.ndarray  # -1 for a sample that is compared with none
    titles: tuple[str, ...]  # of each set, such as "the samples labelled kidney"
    assumed: np.ndarray  # True where a sample had no set of its own and joined the nearest set


def choose_peers(study: Study, doubted: np.ndarray) -> Peers:
    """The groups, unless the clusters are far tighter, as when treatments span several tissues."""
    group, clusters = _replicated_group(study), study.clusters
    codes = None if group is None else group.without(doubted).codes
    if group is not None and codes is not None and not _clusters_serve_better(study.scores, codes, clusters):
        titles = [f"the samples labelled {level}" for level in group.levels]
    else:
        sizes = np.bincount(clusters)
        # Two strays that resemble each other must not vouch for each other.
        codes = np.where(((sizes < 3) & (sizes < 0.05 * len(clusters)))[clusters], -1, clusters)
        titles = [f"the samples of cluster {number + 1}" for number in range(len(sizes))]
        titles = titles if len(sizes) > 1 else ["the other samples"]
    return Peers(np.where(study.present, _join_nearest(study.scores, codes), -1), tuple(titles), codes < 0)


def _replicated_group(study: Study) -> Factor | None:
    """The combinations of a factorial design if most samples have replicates, or else its main group."""
    for group in filter(None, [study.roles.condition, *study.roles.groups[:1]]):
        sizes = np.bincount(group.codes[group.codes >= 0])
        if 2 * sizes[sizes > 1].sum() > sizes.sum():
            return group
    return None


def _clusters_serve_better(scores: np.ndarray, groups: np.ndarray, clusters: np.ndarray) -> bool:
    table = cross_table(groups, clusters)
    scattered = table.max(axis=1).sum() < 0.75 * table.sum()  # else what strays from a group is news
    return bool(scattered and _scatter(scores, groups) > 2 * _scatter(scores, clusters))


def _scatter(scores: np.ndarray, codes: np.ndarray) -> float:
    """The variance left within the levels."""
    scores, codes = scores[codes >= 0], codes[codes >= 0]
    within = squares_about_mean(scores) - squares_between(scores, codes)
    return float(within.sum()) / max(len(codes) - len(np.unique(codes)), 1)


def _join_nearest(scores: np.ndarray, codes: np.ndarray) -> np.ndarray:
    centres, sizes = level_means(scores, codes)
    joined, loose = codes.copy(), codes < 0
    joined[loose] = np.where(sizes > 0, squared_distances(scores[loose], centres), np.inf).argmin(axis=1)
    return joined
