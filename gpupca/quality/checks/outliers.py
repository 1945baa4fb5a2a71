"""Samples that lie far from their replicates, alone or together as a subgroup."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.cluster import hierarchy

from gpupca.messages import joined, listing
from gpupca.quality.checks.mixtures import find_mixtures
from gpupca.quality.replicates import (
    LARGE_SET,
    MOST_REFERENCES,
    Replicates,
    Spacing,
    prediction_errors,
    replicate_distances,
)
from gpupca.quality.results import CheckResult, Finding, conclude, not_testable
from gpupca.quality.statistics import (
    MOST_TOGETHER,
    bonferroni_cutoff,
    fraction,
    members,
    squared_distances,
    subset,
)
from gpupca.quality.study import Study

LEAST_SAMPLES = 4
USUAL_SD = 0.125  # of log distance ratios; 0.10 to 0.16 in public studies
# In a small study the usual distance is uncertain, so the ratio must reach 1.4 + 25 / n, or else 4.
FAR = 1.4
FAR_IF_FEW = 25
ALWAYS_FAR = 4
SMALL_STUDY = 30  # up to here, a healthy sample is often the only one of some kind that the sheet lacks
UNPREDICTED = 3  # times the usual prediction error; healthy samples seldom pass it
GROSS_ERROR = 4.5  # times the usual prediction error
TOGETHER = 0.8  # candidates' distance from one another, over that from their replicates
SUBGROUP_WITHIN = 10  # among fewer replicates, three candidates would be one another's usual distance
GENES_NAMED = 5
MOST_AGREEING = 20  # samples that show how well replicates usually agree


def check_outliers(
    study: Study, replicates: Replicates, repeats: np.ndarray
) -> tuple[CheckResult, CheckResult]:
    """Run the outlier check and the subgroup check, and give their results in that order.

    `repeats`, (n_samples,), marks the duplicates that another sample stands for.
    """
    codes = np.where(repeats, -1, replicates.codes)
    cohort = np.flatnonzero(codes >= 0)
    if len(cohort) < LEAST_SAMPLES:
        return _too_few_samples()
    spacing = replicate_distances(study.variable, codes, study.design.seed)
    ratios = spacing.ratio[spacing.ratio > 0]
    if not ratios.size:
        return _too_few_samples()
    by_chance = np.exp(bonferroni_cutoff(np.log(ratios), USUAL_SD))
    limit = min(max(FAR + FAR_IF_FEW / len(ratios), by_chance), ALWAYS_FAR)
    errors = prediction_errors(study.expression, codes)
    outliers: dict[int, Finding] = {}
    subgroups = []
    for code, rows in members(codes).items():
        replicate_set = _ReplicateSet(
            study=study,
            spacing=spacing,
            errors=errors,
            limit=limit,
            cohort=cohort,
            rows=rows,
            title=replicates.titles[code],
        )
        alone, together = replicate_set.judge()
        outliers |= alone
        subgroups += together
    in_subgroups = {name for finding in subgroups for name in finding.samples}
    for row, evidence in find_mixtures(study, replicates).items():
        if row in outliers:
            outliers[row] = replace(outliers[row], message=f"{outliers[row].message} It {evidence}")
        elif study.names[row] not in in_subgroups:
            outliers[row] = Finding(
                kind="outlier",
                severity="warn",
                samples=study.named([row]),
                message=f"{study.names[row]} {evidence}",
            )
    findings = [
        outliers[row] for row in sorted(outliers, key=lambda row: (-np.nan_to_num(spacing.ratio[row]), row))
    ]
    all_clear = (
        f"No sample stands out on its own. The farthest lies {ratios.max():.1f} times as far as is usual."
    )
    outlier_result = conclude("outlier", findings, all_clear, distance_ratio=spacing.ratio)
    if not subgroups and np.bincount(codes[cohort]).max() < SUBGROUP_WITHIN:
        reason = f"It takes {SUBGROUP_WITHIN} replicates for a subgroup to stand apart among them."
        return outlier_result, not_testable("subgroup", reason)
    return outlier_result, conclude("subgroup", subgroups, "No set of samples stands apart from its peers.")


def _too_few_samples() -> tuple[CheckResult, CheckResult]:
    reason = f"It takes {LEAST_SAMPLES} or more samples that are not all copies."
    return not_testable("outlier", reason), not_testable("subgroup", reason)


@dataclass(frozen=True, eq=False)
class _ReplicateSet:
    """Samples that should resemble one another. `spacing` and `errors` are those of the whole study."""

    study: Study
    spacing: Spacing
    errors: np.ndarray
    limit: float  # the distance ratio that is far
    cohort: np.ndarray  # the rows of all sets
    rows: np.ndarray
    title: str

    def judge(self) -> tuple[dict[int, Finding], list[Finding]]:
        """Find the set's outliers, by row, and its subgroups."""
        outliers = {}
        subgroups = []
        for cluster in _outlier_clusters(self._candidates, self.spacing, self.study.design.seed):
            cause = self._shared_cause(cluster)
            if len(cluster) >= min(LARGE_SET, max(3, 0.1 * len(self.rows))):
                subgroups.append(self._subgroup(cluster, cause))
                continue
            # The only sample of its kind may well lie apart. It is sound if the others predict it.
            single = len(cluster) == 1 and len(self.rows) > 1
            rare = cause or (single and len(self.cohort) <= SMALL_STUDY)
            for row in cluster.tolist():
                if not (rare and self.errors[row] < UNPREDICTED):
                    outliers[row] = self._outlier(row, cluster, cause)
        return outliers, subgroups

    def _unpredicted(self, rows: np.ndarray | int) -> np.ndarray:
        """Whether the other samples predict each of these rows badly.

        Nothing is expected to predict the only sample of a group.
        """
        return (self.errors[rows] >= UNPREDICTED) & (len(self.rows) > 1)

    @cached_property
    def _candidates(self) -> np.ndarray:
        """The rows that may be outliers, because they lie far or are badly predicted."""
        candidates = self.rows[(self.spacing.ratio[self.rows] >= self.limit) | self._unpredicted(self.rows)]
        # Two replicates are equally far from each other, so the cohort decides.
        if len(self.rows) == len(candidates) == 2:
            squares = squared_distances(self.spacing.points(candidates), self.spacing.points(self._outsiders))
            return candidates[[np.median(squares, axis=1).argmax()]]
        return candidates

    @cached_property
    def _outsiders(self) -> np.ndarray:
        """Some rows of the other sets."""
        return self._subset(np.setdiff1d(self.cohort, self.rows))

    @cached_property
    def _ordinary(self) -> np.ndarray:
        """Some of the replicates that are no candidates, or else some of the cohort."""
        rows = np.setdiff1d(self.rows, self._candidates)
        if rows.size:
            return self._subset(rows)
        return self._subset(self._outsiders if self._outsiders.size else self.rows)

    @cached_property
    def _profile(self) -> np.ndarray:
        """The median weighted expression of the ordinary samples, (n_genes,)."""
        return np.median(self.spacing.points(self._ordinary), axis=0)

    def _subset(self, rows: np.ndarray) -> np.ndarray:
        return rows[subset(len(rows), MOST_REFERENCES, self.study.design.seed)]

    def _shared_cause(self, cluster: np.ndarray) -> str:
        """A sentence, if a label that shapes the data marks out just these among their replicates."""
        for factor in self.study.influences:
            own = np.unique(factor.codes[cluster])
            rest = factor.codes[np.setdiff1d(self.rows, cluster)]
            replicated = len(np.unique(rest)) < len(rest)  # in a paired design every donor is alone
            if len(own) == 1 and own[0] >= 0 and own[0] not in rest and replicated:
                label = factor.levels[own[0]]
                return f" None of those is also labelled {label} in “{factor.name}”, which may be why."
        return ""

    def _telling_genes(self, rows: np.ndarray) -> tuple[tuple[str, ...], str]:
        """The genes that differ most from the replicates' median, and a sentence on them."""
        shift = self.spacing.points(self._subset(rows)).mean(axis=0) - self._profile
        top = np.argsort(-np.abs(shift), kind="stable")[:GENES_NAMED]
        higher, lower = (self.study.genes[top[sign * shift[top] > 0]].tolist() for sign in (1, -1))
        clauses = [
            f"{side} in {joined(genes)}" for side, genes in (("higher", higher), ("lower", lower)) if genes
        ]
        return (*higher, *lower), f" Expression is {', and '.join(clauses)}." if clauses else ""

    def _is_unrelated(self, row: int) -> bool:
        """Whether a sample disagrees with the ordinary ones on which genes are high.

        Samples of any tissue agree on which genes are high. Scrambled or foreign values do not.
        """
        others = self.study.expression[self._ordinary[:MOST_AGREEING]]
        table = np.vstack([np.median(others, axis=0), self.study.expression[row], others])
        table -= table.mean(axis=1, keepdims=True)
        table = fraction(table, np.linalg.norm(table, axis=1, keepdims=True))
        own = table[1] @ table[0]
        usual = np.median(table[2:] @ table[0])
        return bool(usual > 0.5 and own < usual / 4)  # centred values agree on nothing

    def _outlier(self, row: int, cluster: np.ndarray, cause: str) -> Finding:
        """The finding for one row of an outlier cluster that is too small to be a subgroup."""
        names = self.study.names
        ratio = self.spacing.ratio[row]
        lone = len(self.rows) == 1
        replicates = "the others" if lone else self.title
        message = f"{names[row]} lies {ratio:.1f} times as far from {replicates} as is usual"
        if self._unpredicted(row):
            message += f", and is {self.errors[row]:.1f} times as hard to predict from the others"
        message += ". It is the only sample with its label." if lone else f".{cause}"
        if len(cluster) > 1:
            message += f" It resembles {listing(names[cluster[cluster != row]])}."
        far = ratio >= self.limit
        error = self.errors[row]
        gross = ratio >= 2 * self.limit or error >= GROSS_ERROR or (far and error >= UNPREDICTED)
        severe = (gross and len(self.rows) > 2 and not cause) or (far and self._is_unrelated(row))
        genes, sentence = self._telling_genes(np.array([row]))
        return Finding(
            kind="outlier",
            severity="fail" if severe else "warn",
            samples=(names[row],),
            message=message + sentence,
            genes=genes,
        )

    def _subgroup(self, cluster: np.ndarray, cause: str) -> Finding:
        """The finding for an outlier cluster that is large enough to be a subgroup."""
        genes, sentence = self._telling_genes(cluster)
        message = (
            f"{len(cluster):,} samples ({listing(self.study.names[cluster])}) resemble one another but lie "
            f"{np.median(self.spacing.ratio[cluster]):.1f} times as far from {self.title} as is usual."
        )
        message += (cause or " Look for a batch, site or subtype that they share.") + sentence
        return Finding(
            kind="subgroup", severity="warn", samples=self.study.named(cluster), message=message, genes=genes
        )


def _outlier_clusters(rows: np.ndarray, spacing: Spacing, seed: int) -> list[np.ndarray]:
    """Sort candidates into clusters that are clearly closer to one another than to their replicates."""
    if len(rows) < 2:
        return list(rows[:, None])
    some = subset(len(rows), MOST_TOGETHER, seed)
    points = spacing.points(rows)
    distance = np.maximum(spacing.distance[rows], 1e-30)
    between = np.sqrt(squared_distances(points, points[some]) / points.shape[1])
    relative = between / np.minimum.outer(distance, distance[some])
    tree = hierarchy.linkage(relative[some][np.triu_indices(len(some), 1)], "average")
    clusters = hierarchy.fcluster(tree, TOGETHER, "distance")[relative.argmin(axis=1)]
    alone = relative.min(axis=1) > TOGETHER  # only possible outside the tree
    return [rows[at] for at in members(np.where(alone, -1, clusters)).values()] + list(rows[alone, None])
