"""Each sample's replicates, and how far it lies from them."""

from dataclasses import dataclass

import numpy as np

from gpupca.quality.columns import Factor
from gpupca.quality.components import squares_about_mean, squares_between
from gpupca.quality.statistics import (
    MOST_TOGETHER,
    ROWS_AT_ONCE,
    cross_table,
    fraction,
    level_means,
    members,
    ridge_kernel,
    squared_distances,
    subset,
)
from gpupca.quality.study import Study

MOST_REFERENCES = 200  # members of a set that every other member is measured against
LARGE_SET = 5  # a smaller one may be tight by luck, so it is never held to less than the whole cohort
LEAST_GENES = 200  # for the errors to be steady


@dataclass(frozen=True, eq=False)
class Replicates:
    """The sets of samples that should resemble one another. Each array is (n_samples,)."""

    codes: np.ndarray  # -1 for a sample that is compared with none
    titles: tuple[str, ...]  # of each set, such as "the samples labelled kidney"
    assumed: np.ndarray  # True where a sample had no set of its own and joined the nearest set


def choose_replicates(study: Study, doubted: np.ndarray) -> Replicates:
    """Sort the samples into sets of replicates.

    The sets are the groups, unless the clusters are far tighter, as when treatments span several tissues.
    `doubted`, (n_samples,), marks the samples whose labels are not used.
    """
    group = _replicated_group(study)
    clusters = study.clusters
    codes = None if group is None else group.without(doubted).codes
    if group is not None and codes is not None and not _clusters_serve_better(study.scores, codes, clusters):
        titles = [f"the samples labelled {level}" for level in group.levels]
    else:
        sizes = np.bincount(clusters)
        # Two outliers that resemble each other must not vouch for each other.
        tiny = (sizes < 3) & (sizes < 0.05 * len(clusters))
        codes = np.where(tiny[clusters], -1, clusters)
        if len(sizes) > 1:
            titles = [f"the samples of cluster {number + 1}" for number in range(len(sizes))]
        else:
            titles = ["the other samples"]
    joined = np.where(study.present, _join_nearest(study.scores, codes), -1)
    return Replicates(codes=joined, titles=tuple(titles), assumed=codes < 0)


def _replicated_group(study: Study) -> Factor | None:
    """The combinations of a factorial design if most samples have replicates, or else its main group."""
    for group in filter(None, [study.roles.condition, *study.roles.groups[:1]]):
        sizes = np.bincount(group.codes[group.codes >= 0])
        if 2 * sizes[sizes > 1].sum() > sizes.sum():
            return group
    return None


def _clusters_serve_better(scores: np.ndarray, groups: np.ndarray, clusters: np.ndarray) -> bool:
    """Whether the groups are scattered over the clusters, and the clusters are far tighter."""
    table = cross_table(groups, clusters)
    scattered = table.max(axis=1).sum() < 0.75 * table.sum()  # else what strays from a group is news
    return bool(scattered and _scatter(scores, groups) > 2 * _scatter(scores, clusters))


def _scatter(scores: np.ndarray, codes: np.ndarray) -> float:
    """The variance left within the levels."""
    scores = scores[codes >= 0]
    codes = codes[codes >= 0]
    within = squares_about_mean(scores) - squares_between(scores, codes)
    return float(within.sum()) / max(len(codes) - len(np.unique(codes)), 1)


def _join_nearest(scores: np.ndarray, codes: np.ndarray) -> np.ndarray:
    """A copy of `codes` in which each sample without a level has the one with the nearest mean."""
    centres, sizes = level_means(scores, codes)
    joined = codes.copy()
    loose = codes < 0
    joined[loose] = np.where(sizes > 0, squared_distances(scores[loose], centres), np.inf).argmin(axis=1)
    return joined


@dataclass(frozen=True, eq=False)
class Spacing:
    """Each sample's distance from its replicates, on genes weighted by their steadiness among replicates."""

    expression: np.ndarray  # (n_samples, n_genes)
    spread: np.ndarray  # (n_genes,), by which each gene is divided
    distance: np.ndarray  # (n_samples,), and NaN for a sample that is compared with none
    ratio: np.ndarray  # (n_samples,): the distance over the usual one

    def points(self, rows: np.ndarray) -> np.ndarray:
        """The weighted expression of these rows, (n_rows, n_genes)."""
        return self.expression[rows] / self.spread


def replicate_distances(expression: np.ndarray, codes: np.ndarray, seed: int) -> Spacing:
    """Measure how far each sample lies from its replicates, which share its code.

    `expression` is (n_samples, n_genes), and `codes` is (n_samples,). A sample that is alone in its set has
    the whole cohort as its replicates.
    """
    distance, ratio = np.full((2, len(codes)), np.nan)
    spacing = Spacing(
        expression=expression, spread=_gene_spread(expression, codes, seed), distance=distance, ratio=ratio
    )

    def measure(rows: np.ndarray, replicates: np.ndarray) -> np.ndarray:
        references = spacing.points(replicates[subset(len(replicates), MOST_REFERENCES, seed)])
        parts = np.split(rows, range(ROWS_AT_ONCE, len(rows), ROWS_AT_ONCE))
        return np.concatenate([_distance_to_replicates(spacing.points(part), references) for part in parts])

    for rows in members(codes).values():
        if len(rows) > 1:
            distance[rows] = measure(rows, rows)
    ratio[:] = _over_typical(distance, codes)
    cohort = np.flatnonzero(codes >= 0)
    lone = cohort[np.isnan(distance[cohort])]
    if lone.size:
        distance[lone] = measure(lone, cohort)
        usual = np.median(measure(cohort[subset(len(cohort), MOST_REFERENCES, seed)], cohort))
        ratio[lone] = fraction(distance[lone], usual)
    return spacing


def prediction_errors(expression: np.ndarray, codes: np.ndarray) -> np.ndarray:
    """How badly the other samples, in any combination, predict each sample, over the usual error.

    `expression` is (n_samples, n_genes). `codes` and the result are (n_samples,).

    Other samples share a sample's biology but not its damage, so this tells the two apart. It is NaN for a
    study so large that distances alone are sharp enough.
    """
    rows = np.flatnonzero(codes >= 0)
    errors = np.full(len(codes), np.nan)
    if len(rows) > MOST_TOGETHER or expression.shape[1] < LEAST_GENES:
        return errors
    level = expression[rows].max(axis=0)
    values = expression[np.ix_(rows, level >= np.median(level))]  # counting noise hides the rest
    n = len(rows)
    values -= values.mean(axis=0)
    kernel = ridge_kernel(values)
    precision = np.linalg.inv(kernel + 100 * kernel.max())  # the constant gives the regression an intercept
    left_out = (precision / np.diag(precision)[:, None]).astype(values.dtype) @ values
    variance = np.maximum(n * values.var(axis=0) - values**2 * n / (n - 1), 0)  # among the other samples
    errors[rows] = _trimmed_root_mean(fraction(left_out**2, variance + np.median(variance)))
    return _over_typical(errors, codes)


def _over_typical(distance: np.ndarray, codes: np.ndarray) -> np.ndarray:
    """Each distance over the median of its set, or of the cohort if a small set's own is lower."""
    ratio = np.full(len(codes), np.nan)
    if (distance > 0).any():
        pooled = np.quantile(distance[distance > 0], 0.5, method="lower")
        for rows in members(codes).values():
            own = np.quantile(distance[rows], 0.5, method="lower") if len(rows) > 2 else 0
            usual = own if len(rows) >= LARGE_SET and own > 0 else max(own, pooled)
            ratio[rows] = distance[rows] / usual
    return ratio


def _gene_spread(expression: np.ndarray, codes: np.ndarray, seed: int) -> np.ndarray:
    """Each gene's variation among replicates, over the median gene's, and near 1 if samples are few."""
    means, sizes = level_means(expression, codes)
    rows = np.flatnonzero((codes >= 0) & (sizes[codes] > 1))
    rows = rows[subset(len(rows), MOST_TOGETHER, seed)]
    variance = np.median((expression[rows] - means[codes[rows]]) ** 2, axis=0) if rows.size else means[0] * 0
    if not variance.any():
        return np.ones_like(variance)
    prior = 0.25 + 20 / len(rows)
    return np.sqrt((variance / np.median(variance[variance > 0]) + prior) / (1 + prior))


def _distance_to_replicates(points: np.ndarray, references: np.ndarray) -> np.ndarray:
    """Each point's root mean square difference from the reference at the lower quartile of distance."""
    rank = (len(references) + 2) // 4
    replicate = np.argpartition(squared_distances(points, references), rank, axis=1)[:, rank]
    return _trimmed_root_mean((points - references[replicate]) ** 2)


def _trimmed_root_mean(squares: np.ndarray) -> np.ndarray:
    """The root of each row's mean without its largest 1%. It reorders `squares` in place.

    Untrimmed, the sex genes alone would make an outlier of the only female.
    """
    kept = squares.shape[1] - squares.shape[1] // 100
    squares.partition(kept - 1, axis=1)
    return np.sqrt(squares[:, :kept].mean(axis=1))
