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
MIXING_CELLS = 3000  # the subset on which mixing is measured
NEIGHBOURS = 20


def check_batches(study: Study, doubted: np.ndarray) -> tuple[list[CheckResult], float | None]:
    """Check for a batch effect, and for its confounding with the groups.

    Returns the two results and, for cells, how well the batches mix. `doubted`, (n_samples,), marks the
    samples whose group is not used.
    """
    roles = study.roles
    batch = study.roles.batch
    if batch is None:
        return [not_testable(kind, roles.batch_reason) for kind in ("batch_effect", "confounding")], None
    groups = roles.groups[:1] if roles.guessed else roles.groups
    tried = [check_confounding(batch, group, study.cells) for group in groups]
    order = ("fail", "warn", "pass", "not_testable")
    untried = not_testable("confounding", roles.group_reason), ""
    confounding, confounding_note = min(
        tried, key=lambda pair: order.index(pair[0].check.status), default=untried
    )
    if study.cells:
        mixing = batch_mixing(study.leading, batch, study.design.seed)
        return [check_mixing(mixing, batch, confounding_note), confounding], mixing
    group = roles.condition and roles.condition.without(doubted)
    effect = check_batch_effect(study.scores, study.pca.variance_ratio, batch, group, confounding_note)
    return [effect, confounding], None


def check_confounding(batch: Factor, group: Factor, cells: bool) -> tuple[CheckResult, str]:
    """Check whether the batch and the group are confounded.

    Returns the result and its first sentence, which stands beside the batch effect.
    """
    table = cross_table(batch.codes, group.codes)
    table = table[np.ix_(table.any(axis=1), table.any(axis=0))]
    if min(table.shape) < 2:
        reason = f"Too few samples have a label in both “{batch.name}” and “{group.name}”."
        return not_testable("confounding", reason), ""
    complete = ((table > 0).sum(axis=1) == 1).all()
    v = cramers_v(table)
    if complete:
        headline = f"Column “{batch.name}” is completely confounded with “{group.name}”."
        detail = "No batch holds two groups, so a difference between groups may be one between batches."
    else:
        verb = "is confounded" if v >= CONFOUNDED else "is not confounded"
        headline = f"Column “{batch.name}” {verb} with “{group.name}” (Cramér's V {v:.2f})."
        detail = "Groups are spread unevenly over batches, so removing the batch effect also removes biology."
    severe = complete and not (batch.guessed or group.guessed or cells)  # a donor's cells share its group
    finding = Finding(
        kind="confounding", severity="fail" if severe else "warn", samples=(), message=f"{headline} {detail}"
    )
    return conclude("confounding", [finding] if complete or v >= CONFOUNDED else [], headline), headline


def cramers_v(table: np.ndarray) -> float:
    """Cramér's V of a table of counts, with Bergsma's correction.

    Without the correction, small balanced designs look confounded.
    """
    n = table.sum()
    shape = np.array(table.shape)
    phi2 = (table**2 / np.outer(table.sum(axis=1), table.sum(axis=0))).sum() - 1
    excess = np.maximum(phi2 - np.prod(shape - 1) / (n - 1), 0)
    return float(np.sqrt(fraction(excess, (shape - (shape - 1) ** 2 / (n - 1)).min() - 1)))


def check_batch_effect(
    scores: np.ndarray, variance_ratio: np.ndarray, batch: Factor, group: Factor | None, confounding_note: str
) -> CheckResult:
    """Warn if the batch explains variance once the group is allowed for.

    `scores` is (n_samples, n_comps), and `variance_ratio` has each component's fraction of the variance.
    `confounding_note` is a sentence on the confounding of batch and group.
    """
    groups = np.zeros_like(batch.codes) if group is None else group.codes
    known = (batch.codes >= 0) & (groups >= 0)
    test = _beyond_group(scores[known], batch.codes[known], groups[known]) if known.any() else None
    if test is None:
        return not_testable(
            "batch_effect",
            f"No group has replicates in two levels of “{batch.name}”. {confounding_note}".strip(),
        )
    explained, p = test
    pcs = np.flatnonzero((benjamini_hochberg(p) <= SIGNIFICANT) & (explained >= 0.02))
    total = float(explained[pcs] @ variance_ratio[pcs])
    allowing = f", allowing for “{group.name}”" if group else ""
    if total < LEAST_VARIANCE:
        all_clear = f"Column “{batch.name}” shapes no leading component{allowing}. {confounding_note}"
        return conclude("batch_effect", [], all_clear.strip())
    pcs = pcs[np.argsort(-explained[pcs] * variance_ratio[pcs])]
    where = listing(f"PC{pc + 1}" for pc in pcs[:3])
    message = (
        f"There is a batch effect: “{batch.name}” explains {total:.1%} of the variance{allowing} "
        f"(most on {where}). {confounding_note}"
    )
    finding = Finding(
        kind="batch_effect",
        severity="warn",
        samples=(),
        message=message.strip(),
        pcs=tuple((pcs[:2] + 1).tolist()),
    )
    return conclude("batch_effect", [finding], "")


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
    codes = batch.codes[rows]
    squares = squared_distances(scores[rows], scores[rows])
    np.fill_diagonal(squares, np.inf)
    k = min(NEIGHBOURS, len(rows) // 4 + 1)
    foreign = codes[np.argpartition(squares, k - 1, axis=1)[:, :k]] != codes[:, None]
    by_chance = (len(rows) - np.bincount(codes)[codes]) / (len(rows) - 1)
    return min(float(foreign.mean() / by_chance.mean()), 1.0) if by_chance.any() else 1.0


def check_mixing(mixing: float, batch: Factor, confounding_note: str) -> CheckResult:
    """Warn if the batches of cells mix poorly. `mixing` is as `batch_mixing` gives it."""
    observed = (
        f"a cell's neighbours come from another level of “{batch.name}” {mixing:.0%} as often as by chance."
    )
    evidence = f"{observed} {confounding_note}".strip()
    findings = [
        Finding(
            kind="batch_effect", severity="warn", samples=(), message=f"There is a batch effect: {evidence}"
        )
    ]
    return conclude("batch_effect", findings if mixing < POORLY_MIXED else [], f"The batches mix: {evidence}")
