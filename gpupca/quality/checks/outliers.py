"""Samples that lie far from their peers, alone or together as a subgroup."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.cluster import hierarchy

from gpupca.messages import listing
from gpupca.quality.assessment import Finding
from gpupca.quality.check_result import CheckResult, conclude, not_testable
from gpupca.quality.checks.duplicates import repeats
from gpupca.quality.checks.mixtures import find_mixtures
from gpupca.quality.peers import Peers
from gpupca.quality.roles import joined
from gpupca.quality.spacing import LARGE_SET, MOST_REFERENCES, Spacing, peer_distances, prediction_errors
from gpupca.quality.statistics import MOST_TOGETHER, extreme, members, squared_distances, subset
from gpupca.quality.study import Study

LEAST_SAMPLES = 4
USUAL_SD = 0.125  # of log distance ratios; 0.10 to 0.16 in public studies
# In a small study the usual distance is uncertain, and a healthy sample is often the only one of its kind.
FAR, FAR_IF_FEW = 1.4, 25  # the ratio must reach 1.4 + 25 / n
GROSS = 4  # a ratio that is far whatever the cohort
UNPREDICTED = 3  # times the usual prediction error
SEVERE = 2.5  # the ratio at which an unpredicted sample fails; any sample does at twice the far ratio
TOGETHER = 0.8  # strays' distance from one another, over that from their peers
SUBGROUP_WITHIN = 10  # among fewer, three strays would be one another's usual distance
GENES_NAMED = 5


@dataclass(frozen=True, eq=False)
class _Strays:
    """Which samples stand out, and by how much."""

    study: Study
    peers: Peers
    spacing: Spacing
    errors: np.ndarray  # of prediction, over the usual one
    limit: float  # the distance ratio that is far


def check_outliers(study: Study, peers: Peers, twins: list[np.ndarray]) -> tuple[CheckResult, CheckResult]:
    """The outlier and subgroup checks. One sample stands for each set of duplicates in `twins`."""
    codes = np.where(repeats(twins, len(peers.codes)), -1, peers.codes)
    enough = np.count_nonzero(codes >= 0) >= LEAST_SAMPLES
    spacing = peer_distances(study.variable, codes, study.design.seed) if enough else None
    if spacing is None or not (judged := spacing.ratio[spacing.ratio > 0]).size:
        reason = f"It takes {LEAST_SAMPLES} or more samples that are not duplicates of one another."
        return not_testable("outlier", reason), not_testable("subgroup", reason)
    by_chance = np.exp(extreme(np.log(judged), USUAL_SD))
    limit = min(max(FAR + FAR_IF_FEW / len(judged), by_chance), GROSS)
    strays = _Strays(
        study, replace(peers, codes=codes), spacing, prediction_errors(study.expression, codes), limit
    )
    outliers, subgroups = _sort_strays(strays)
    in_subgroups = {name for finding in subgroups for name in finding.samples}
    for row, evidence in find_mixtures(study, peers).items():
        if row in outliers:
            outliers[row] = replace(outliers[row], message=f"{outliers[row].message} It {evidence}")
        elif study.names[row] not in in_subgroups:
            outliers[row] = Finding("outlier", "warn", study.named([row]), f"{study.names[row]} {evidence}")
    findings = [outliers[row] for row in sorted(outliers, key=lambda row: (-spacing.ratio[row], row))]
    clear = (
        f"No sample stands out. The farthest lies {judged.max():.1f} times the usual distance from its peers."
    )
    together = conclude("subgroup", subgroups, "No set of samples stands apart from its peers.")
    if not subgroups and np.bincount(codes[codes >= 0]).max() < SUBGROUP_WITHIN:
        reason = f"It takes a group of {SUBGROUP_WITHIN} for a subgroup to stand apart from it."
        together = not_testable("subgroup", reason)
    clear = "No sample stands out on its own." if subgroups else clear
    return conclude("outlier", findings, clear, distance_ratio=spacing.ratio), together


def _sort_strays(strays: _Strays) -> tuple[dict[int, Finding], list[Finding]]:
    """The outliers by row, and the subgroups."""
    outliers, subgroups, ratio = {}, [], strays.spacing.ratio
    for rows in members(strays.peers.codes).values():
        # Nothing is expected to predict the only sample of a group.
        unpredicted = (strays.errors[rows] >= UNPREDICTED) & (len(rows) > 1)
        apart = rows[(ratio[rows] >= strays.limit) | unpredicted]
        if len(rows) == len(apart) == 2:
            apart = _farther_from_cohort(rows, strays)
        for party in _parties(apart, strays.spacing, strays.study.design.seed):
            if len(party) >= min(LARGE_SET, max(3, 0.1 * len(rows))):
                subgroups.append(_subgroup(strays, party, rows))
                continue
            if _shared_cause(strays.study, party, rows):  # the only ones of their kind may well lie apart
                party = party[~(strays.errors[party] < UNPREDICTED)]
            outliers |= {int(row): _outlier(strays, row, party, rows) for row in party}
    return outliers, subgroups


def _farther_from_cohort(pair: np.ndarray, strays: _Strays) -> np.ndarray:
    """Two replicates are equally far from each other, so the rest of the cohort decides."""
    squares = squared_distances(strays.spacing.points(pair), strays.spacing.points(_others(strays, pair)))
    return pair[[np.median(squares, axis=1).argmax()]]


def _others(strays: _Strays, party: np.ndarray, among: np.ndarray | None = None) -> np.ndarray:
    """Some of the samples outside the party: of `among` if it has any, or else of the cohort."""
    others = np.setdiff1d(party if among is None else among, party)
    others = others if others.size else np.setdiff1d(np.flatnonzero(strays.peers.codes >= 0), party)
    return others[subset(len(others), MOST_REFERENCES, strays.study.design.seed)]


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


def _shared_cause(study: Study, party: np.ndarray, rows: np.ndarray) -> str:
    """A sentence, if a label that shapes the data marks out just these among their peers."""
    for factor in study.influences:
        own, rest = np.unique(factor.codes[party]), factor.codes[np.setdiff1d(rows, party)]
        replicated = len(np.unique(rest)) < len(rest)  # in a paired design every donor is alone
        if len(own) == 1 and own[0] >= 0 and own[0] not in rest and replicated:
            label = factor.levels[own[0]]
            return f" None of those is also labelled {label} in “{factor.name}”, which may be why."
    return ""


def _telling_genes(strays: _Strays, party: np.ndarray, rows: np.ndarray) -> tuple[tuple[str, ...], str]:
    """The genes that differ most from the peers' median, and a sentence on them."""
    study, spacing = strays.study, strays.spacing
    shift = spacing.points(party[:MOST_REFERENCES]).mean(axis=0)
    shift -= np.median(spacing.points(_others(strays, party, rows)), axis=0)
    top = np.argsort(-np.abs(shift), kind="stable")[:GENES_NAMED]
    sides = {
        "higher": study.genes[top[shift[top] > 0]].tolist(),
        "lower": study.genes[top[shift[top] < 0]].tolist(),
    }
    clauses = [f"{side} in {joined(genes)}" for side, genes in sides.items() if genes]
    return (*sides["higher"], *sides["lower"]), f" Expression is {', and '.join(clauses)}." if clauses else ""


def _outlier(strays: _Strays, row: int, party: np.ndarray, rows: np.ndarray) -> Finding:
    study, ratio, error = strays.study, strays.spacing.ratio[row], strays.errors[row]
    title = strays.peers.titles[strays.peers.codes[row]] if len(rows) > 1 else "the other samples"
    message = f"{study.names[row]} lies {ratio:.1f} times as far from {title} as is usual"
    unpredicted = error >= UNPREDICTED and len(rows) > 1
    message += f", and is {error:.1f} times as hard to predict from the others." if unpredicted else "."
    cause = _shared_cause(study, party, rows)
    message += cause if len(rows) > 1 else " It is the only sample with its label."
    if len(party) > 1:
        message += f" It resembles {listing(study.names[party[party != row]])}."
    genes, sentence = _telling_genes(strays, np.array([row]), rows)
    severe = _is_unrelated(strays, row) if len(rows) < 3 or cause else _is_severe(strays, row)
    return Finding(
        "outlier", "fail" if severe else "warn", study.named([row]), message + sentence, genes=genes
    )


def _is_severe(strays: _Strays, row: int) -> bool:
    ratio = strays.spacing.ratio[row]
    return bool(ratio >= 2 * strays.limit or (ratio >= SEVERE and strays.errors[row] >= UNPREDICTED))


def _is_unrelated(strays: _Strays, row: int) -> bool:
    """Samples of any tissue agree on which genes are high. Scrambled or foreign values do not."""
    others = strays.study.expression[_others(strays, np.array([row]))]
    table = np.vstack([np.median(others, axis=0), strays.study.expression[row], others])
    table -= table.mean(axis=1, keepdims=True)
    agreement = table @ table[0] / np.maximum(np.linalg.norm(table, axis=1) * np.linalg.norm(table[0]), 1e-30)
    return bool(agreement[1] < np.median(agreement[2:]) / 2)


def _subgroup(strays: _Strays, party: np.ndarray, rows: np.ndarray) -> Finding:
    study, title = strays.study, strays.peers.titles[strays.peers.codes[party[0]]]
    genes, sentence = _telling_genes(strays, party, rows)
    cause = _shared_cause(study, party, rows) or " Look for a batch, site or subtype that they share."
    message = (
        f"{len(party):,} samples ({listing(study.names[party])}) resemble one another but lie "
        f"{np.median(strays.spacing.ratio[party]):.1f} times as far from {title} as is usual."
    )
    return Finding("subgroup", "warn", study.named(party), message + sentence + cause, genes=genes)
