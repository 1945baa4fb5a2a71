"""Batch effects, and whether the design lets them be told from the group's."""

import numpy as np

from gpupca.messages import listing
from gpupca.quality.columns import Factor
from gpupca.quality.components import SIGNIFICANT, f_test, squares_about_mean
from gpupca.quality.results import CheckResult, Finding, conclude, not_testable
from gpupca.quality.statistics import (
    benjamini_hochberg,
    cross_table,
    fraction,
    level_means,
    squared_distances,
    subset,
)
from gpupca.quality.study import Study

LEAST_VARIANCE = 0.01  # the fraction of all variance that makes a batch effect worth a warning
CONFOUNDED = 0.5  # Cramér's V
POORLY_MIXED = 0.75
MIXING_CELLS, NEIGHBOURS = 3000, 20


def check_batches(study: Study, doubted: np.ndarray) -> tuple[list[CheckResult], float | None]:
    """The batch effect and its confounding, and for cells how well the batches mix."""
    roles, batch = study.roles, study.roles.batch
    if batch is None:
        return [not_testable(kind, roles.batch_reason) for kind in ("batch_effect", "confounding")], None
    tried = [
        check_confounding(batch, group, study.cells) for group in roles.groups[: 1 if roles.guessed else None]
    ]
    order = ("fail", "warn", "pass", "not_testable")
    untried = not_testable("confounding", roles.group_reason), ""
    confounding, beside = min(tried, key=lambda pair: order.index(pair[0].check.status), default=untried)
    if study.cells:
        mixing = batch_mixing(study.leading, batch, study.design.seed)
        return [check_mixing(mixing, batch, beside), confounding], mixing
    group = roles.condition and roles.condition.without(doubted)
    return [
        check_batch_effect(study.scores, study.pca.variance_ratio, batch, group, beside),
        confounding,
    ], None


def check_confounding(batch: Factor, group: Factor, cells: bool) -> tuple[CheckResult, str]:
    """The outcome, and its first sentence, which stands beside the batch effect."""
    table = cross_table(batch.codes, group.codes)
    table = table[np.ix_(table.any(axis=1), table.any(axis=0))]
    if min(table.shape) < 2:
        return not_testable(
            "confounding", f"Too few samples have a label in both “{batch.name}” and “{group.name}”."
        ), ""
    complete, v = ((table > 0).sum(axis=1) == 1).all(), cramers_v(table)
    if complete:
        headline = f"Column “{batch.name}” is completely confounded with “{group.name}”."
        detail = "No batch holds two groups, so a difference between groups may be one between batches."
    else:
        verb = "is confounded" if v >= CONFOUNDED else "is not confounded"
        headline = f"Column “{batch.name}” {verb} with “{group.name}” (Cramér's V {v:.2f})."
        detail = "Groups are spread unevenly over batches, so removing the batch effect also removes biology."
    severe = complete and not (batch.guessed or group.guessed or cells)  # a donor's cells share its group
    finding = Finding("confounding", "fail" if severe else "warn", (), f"{headline} {detail}")
    return conclude("confounding", [finding] if complete or v >= CONFOUNDED else [], headline), headline


def cramers_v(table: np.ndarray) -> float:
    """With Bergsma's correction, without which small balanced designs look confounded."""
    n, shape = table.sum(), np.array(table.shape)
    phi2 = (table**2 / np.outer(table.sum(axis=1), table.sum(axis=0))).sum() - 1
    excess = np.maximum(phi2 - np.prod(shape - 1) / (n - 1), 0)
    return float(np.sqrt(fraction(excess, (shape - (shape - 1) ** 2 / (n - 1)).min() - 1)))


def check_batch_effect(
    scores: np.ndarray, ratio: np.ndarray, batch: Factor, group: Factor | None, beside: str
) -> CheckResult:
    """What the batch explains once the group is allowed for. `beside` tells of their confounding."""
    groups = np.zeros_like(batch.codes) if group is None else group.codes
    known = (batch.codes >= 0) & (groups >= 0)
    test = _beyond_group(scores[known], batch.codes[known], groups[known]) if known.any() else None
    if test is None:
        return not_testable(
            "batch_effect", f"No group has replicates in two levels of “{batch.name}”. {beside}".strip()
        )
    explained, p = test
    pcs = np.flatnonzero((benjamini_hochberg(p) <= SIGNIFICANT) & (explained >= 0.02))
    total = float(explained[pcs] @ ratio[pcs])
    allowing = f", allowing for “{group.name}”" if group else ""
    if total < LEAST_VARIANCE:
        return conclude(
            "batch_effect",
            [],
            f"Column “{batch.name}” shapes no leading component{allowing}. {beside}".strip(),
        )
    pcs = pcs[np.argsort(-explained[pcs] * ratio[pcs])]
    where = listing(f"PC{pc + 1}" for pc in pcs[:3])
    message = (
        f"There is a batch effect: “{batch.name}” explains {total:.1%} of the variance{allowing} "
        f"(most on {where}). {beside}"
    )
    return conclude(
        "batch_effect",
        [Finding("batch_effect", "warn", (), message.strip(), pcs=tuple((pcs[:2] + 1).tolist()))],
        "",
    )


def _beyond_group(
    scores: np.ndarray, batches: np.ndarray, groups: np.ndarray
) -> tuple[np.ndarray, np.ndarray] | None:
    """The batch's fraction of each component and its p value, in a two-way analysis of variance."""
    means, group_sizes = level_means(scores, groups)
    within = scores - means[groups]
    shifts, batch_sizes = level_means(within, batches)
    table = cross_table(batches, groups)
    # The normal equations of the batch terms need only the table of counts, however many rows there are.
    values, vectors = np.linalg.eigh(np.diag(batch_sizes) - fraction(table, group_sizes) @ table.T)
    estimable = values > 1e-6
    df = int(estimable.sum())
    residual_df = len(scores) - np.count_nonzero(group_sizes) - df
    if df == 0 or residual_df < 1:
        return None
    contrasts = vectors[:, estimable].T @ (shifts * batch_sizes[:, None])
    left = squares_about_mean(within)
    adjusted, p = f_test(fraction((1 / values[estimable]) @ contrasts**2, left), df, int(residual_df))
    return adjusted * fraction(left, squares_about_mean(scores)), p


def batch_mixing(scores: np.ndarray, batch: Factor, seed: int) -> float:
    """How often a cell's neighbours come from another batch, over how often they would by chance."""
    rows = np.flatnonzero(batch.codes >= 0)
    rows = rows[subset(len(rows), MIXING_CELLS, seed)]
    codes, squares = batch.codes[rows], squared_distances(scores[rows], scores[rows])
    np.fill_diagonal(squares, np.inf)
    k = min(NEIGHBOURS, len(rows) // 4 + 1)
    foreign = codes[np.argpartition(squares, k - 1, axis=1)[:, :k]] != codes[:, None]
    by_chance = (len(rows) - np.bincount(codes)[codes]) / (len(rows) - 1)
    return min(float(foreign.mean() / by_chance.mean()), 1.0) if by_chance.any() else 1.0


def check_mixing(mixing: float, batch: Factor, beside: str) -> CheckResult:
    seen = (
        f"a cell's neighbours come from another level of “{batch.name}” {mixing:.0%} as often as by chance."
    )
    evidence = f"{seen} {beside}".strip()
    findings = [Finding("batch_effect", "warn", (), f"There is a batch effect: {evidence}")]
    return conclude("batch_effect", findings if mixing < POORLY_MIXED else [], f"The batches mix: {evidence}")
