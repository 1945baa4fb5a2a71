"""Samples that lie far from their peers, alone or together as a subgroup."""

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
    peer_distances,
    prediction_errors,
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
# In a small study the usual distance is uncertain.
FAR, FAR_IF_FEW, ALWAYS_FAR = 1.4, 25, 4  # the ratio must reach 1.4 + 25 / n, or else 4
SMALL_STUDY = 30  # up to here, a healthy sample is often the only one of some kind that the sheet lacks
UNPREDICTED, GROSS_ERROR = 3, 4.5  # times the usual prediction error; healthy samples seldom pass the first
TOGETHER = 0.8  # strays' distance from one another, over that from their peers
SUBGROUP_WITHIN = 10  # among fewer peers, three strays would be one another's usual distance
GENES_NAMED, MOST_AGREEING = 5, 20


def check_outliers(
    study: Study, replicates: Replicates, repeats: np.ndarray
) -> tuple[CheckResult, CheckResult]:
    """The outlier and subgroup checks. `repeats` marks the duplicates that another sample stands for."""
    codes = np.where(repeats, -1, replicates.codes)
    cohort = np.flatnonzero(codes >= 0)
    spacing = (
        peer_distances(study.variable, codes, study.design.seed) if len(cohort) >= LEAST_SAMPLES else None
    )
    if spacing is None or not (ratios := spacing.ratio[spacing.ratio > 0]).size:
        reason = f"It takes {LEAST_SAMPLES} or more samples that are not all copies."
        return not_testable("outlier", reason), not_testable("subgroup", reason)
    by_chance = np.exp(bonferroni_cutoff(np.log(ratios), USUAL_SD))
    limit = min(max(FAR + FAR_IF_FEW / len(ratios), by_chance), ALWAYS_FAR)
    errors = prediction_errors(study.expression, codes)
    outliers: dict[int, Finding] = {}
    subgroups = []
    for code, rows in members(codes).items():
        alone, together = _PeerSet(
            study, spacing, errors, limit, cohort, rows, replicates.titles[code]
        ).judge()
        outliers |= alone
        subgroups += together
    in_subgroups = {name for finding in subgroups for name in finding.samples}
    for row, evidence in find_mixtures(study, replicates).items():
        if row in outliers:
            outliers[row] = replace(outliers[row], message=f"{outliers[row].message} It {evidence}")
        elif study.names[row] not in in_subgroups:
            outliers[row] = Finding("outlier", "warn", study.named([row]), f"{study.names[row]} {evidence}")
    findings = [
        outliers[row] for row in sorted(outliers, key=lambda row: (-np.nan_to_num(spacing.ratio[row]), row))
    ]
    clear = f"No sample stands out on its own. The farthest lies {ratios.max():.1f} times as far as is usual."
    outlier_result = conclude("outlier", findings, clear, distance_ratio=spacing.ratio)
    if not subgroups and np.bincount(codes[cohort]).max() < SUBGROUP_WITHIN:
        reason = f"It takes {SUBGROUP_WITHIN} replicates for a subgroup to stand apart among them."
        return outlier_result, not_testable("subgroup", reason)
    return outlier_result, conclude("subgroup", subgroups, "No set of samples stands apart from its peers.")


@dataclass(frozen=True, eq=False)
class _PeerSet:
    """Samples that should resemble one another. `spacing` and `errors` are those of the whole study."""

    study: Study
    spacing: Spacing
    errors: np.ndarray
    limit: float  # the distance ratio that is far
    cohort: np.ndarray  # the rows of all sets
    rows: np.ndarray
    title: str

    def judge(self) -> tuple[dict[int, Finding], list[Finding]]:
        """The outliers by row, and the subgroups."""
        outliers, subgroups = {}, []
        for party in _parties(self._strays, self.spacing, self.study.design.seed):
            cause = self._shared_cause(party)
            if len(party) >= min(LARGE_SET, max(3, 0.1 * len(self.rows))):
                subgroups.append(self._subgroup(party, cause))
                continue
            # The only sample of its kind may well lie apart. It is sound if the others predict it.
            rare = cause or (len(party) == 1 < len(self.rows) and len(self.cohort) <= SMALL_STUDY)
            for row in party.tolist():
                if not (rare and self.errors[row] < UNPREDICTED):
                    outliers[row] = self._outlier(row, party, cause)
        return outliers, subgroups

    def _unpredicted(self, rows: np.ndarray | int) -> np.ndarray:
        """Nothing is expected to predict the only sample of a group."""
        return (self.errors[rows] >= UNPREDICTED) & (len(self.rows) > 1)

    @cached_property
    def _strays(self) -> np.ndarray:
        strays = self.rows[(self.spacing.ratio[self.rows] >= self.limit) | self._unpredicted(self.rows)]
        if len(self.rows) == len(strays) == 2:  # they are equally far from each other, so the cohort decides
            squares = squared_distances(self.spacing.points(strays), self.spacing.points(self._outsiders))
            return strays[[np.median(squares, axis=1).argmax()]]
        return strays

    @cached_property
    def _outsiders(self) -> np.ndarray:
        return self._some(np.setdiff1d(self.cohort, self.rows))

    @cached_property
    def _ordinary(self) -> np.ndarray:
        """Some of the peers that are no strays, or else some of the cohort."""
        rows = np.setdiff1d(self.rows, self._strays)
        return self._some(rows if rows.size else self._outsiders if self._outsiders.size else self.rows)

    @cached_property
    def _profile(self) -> np.ndarray:
        return np.median(self.spacing.points(self._ordinary), axis=0)

    def _some(self, rows: np.ndarray) -> np.ndarray:
        return rows[subset(len(rows), MOST_REFERENCES, self.study.design.seed)]

    def _shared_cause(self, party: np.ndarray) -> str:
        """A sentence, if a label that shapes the data marks out just these among their peers."""
        for factor in self.study.influences:
            own, rest = np.unique(factor.codes[party]), factor.codes[np.setdiff1d(self.rows, party)]
            replicated = len(np.unique(rest)) < len(rest)  # in a paired design every donor is alone
            if len(own) == 1 and own[0] >= 0 and own[0] not in rest and replicated:
                label = factor.levels[own[0]]
                return f" None of those is also labelled {label} in “{factor.name}”, which may be why."
        return ""

    def _telling_genes(self, rows: np.ndarray) -> tuple[tuple[str, ...], str]:
        """The genes that differ most from the peers' median, and a sentence on them."""
        shift = self.spacing.points(self._some(rows)).mean(axis=0) - self._profile
        top = np.argsort(-np.abs(shift), kind="stable")[:GENES_NAMED]
        higher, lower = (self.study.genes[top[sign * shift[top] > 0]].tolist() for sign in (1, -1))
        clauses = [
            f"{side} in {joined(genes)}" for side, genes in (("higher", higher), ("lower", lower)) if genes
        ]
        return (*higher, *lower), f" Expression is {', and '.join(clauses)}." if clauses else ""

    def _is_unrelated(self, row: int) -> bool:
        """Samples of any tissue agree on which genes are high. Scrambled or foreign values do not."""
        others = self.study.expression[self._ordinary[:MOST_AGREEING]]
        table = np.vstack([np.median(others, axis=0), self.study.expression[row], others])
        table -= table.mean(axis=1, keepdims=True)
        table = fraction(table, np.linalg.norm(table, axis=1, keepdims=True))
        own, usual = table[1] @ table[0], np.median(table[2:] @ table[0])
        return bool(usual > 0.5 and own < usual / 4)  # centred values agree on nothing

    def _outlier(self, row: int, party: np.ndarray, cause: str) -> Finding:
        names, ratio, lone = self.study.names, self.spacing.ratio[row], len(self.rows) == 1
        replicates = "the others" if lone else self.title
        message = f"{names[row]} lies {ratio:.1f} times as far from {replicates} as is usual"
        if self._unpredicted(row):
            message += f", and is {self.errors[row]:.1f} times as hard to predict from the others"
        message += ". It is the only sample with its label." if lone else f".{cause}"
        if len(party) > 1:
            message += f" It resembles {listing(names[party[party != row]])}."
        far, error = ratio >= self.limit, self.errors[row]
        gross = ratio >= 2 * self.limit or error >= GROSS_ERROR or (far and error >= UNPREDICTED)
        severe = (gross and len(self.rows) > 2 and not cause) or (far and self._is_unrelated(row))
        genes, sentence = self._telling_genes(np.array([row]))
        return Finding(
            "outlier", "fail" if severe else "warn", (names[row],), message + sentence, genes=genes
        )

    def _subgroup(self, party: np.ndarray, cause: str) -> Finding:
        genes, sentence = self._telling_genes(party)
        message = (
            f"{len(party):,} samples ({listing(self.study.names[party])}) resemble one another but lie "
            f"{np.median(self.spacing.ratio[party]):.1f} times as far from {self.title} as is usual."
        )
        message += (cause or " Look for a batch, site or subtype that they share.") + sentence
        return Finding("subgroup", "warn", self.study.named(party), message, genes=genes)


def _parties(rows: np.ndarray, spacing: Spacing, seed: int) -> list[np.ndarray]:
    """Strays sorted into parties that are clearly closer to one another than to their peers."""
    if len(rows) < 2:
        return list(rows[:, None])
    some = subset(len(rows), MOST_TOGETHER, seed)
    points, distance = spacing.points(rows), np.maximum(spacing.distance[rows], 1e-30)
    between = np.sqrt(squared_distances(points, points[some]) / points.shape[1])
    relative = between / np.minimum.outer(distance, distance[some])
    tree = hierarchy.linkage(relative[some][np.triu_indices(len(some), 1)], "average")
    parties = hierarchy.fcluster(tree, TOGETHER, "distance")[relative.argmin(axis=1)]
    alone = relative.min(axis=1) > TOGETHER  # only possible outside the tree
    return [rows[at] for at in members(np.where(alone, -1, parties)).values()] + list(rows[alone, None])
