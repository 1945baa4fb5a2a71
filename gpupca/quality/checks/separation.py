"""Whether the groups differ along any leading component, by permutation."""

import numpy as np

from gpupca.quality.assessment import Finding
from gpupca.quality.associations import SIGNIFICANT, squares_about_mean, squares_between
from gpupca.quality.check_result import CheckResult, conclude, not_testable
from gpupca.quality.roles import Factor
from gpupca.quality.statistics import fraction, subset

PERMUTATIONS = 999
MOST_SAMPLES = 2000
LEAST_SAMPLES = 5


def check_separation(
    scores: np.ndarray, group: Factor, present: np.ndarray, mislabelled: np.ndarray, seed: int
) -> CheckResult:
    """The statistic is the best R² of any component, so a group need not lead PC1 to be found."""
    aside = f", leaving out {mislabelled.sum():,} with a doubtful label" if mislabelled.any() else ""
    rows = np.flatnonzero((group.codes >= 0) & present & ~mislabelled)
    rows = rows[subset(len(rows), MOST_SAMPLES, seed)]
    scores, codes = scores[rows], group.codes[rows]
    if len(rows) < LEAST_SAMPLES or len(np.unique(codes)) in (1, len(rows)):
        reason = (
            f"It takes {LEAST_SAMPLES} samples, with replicates, to test whether {group.name} separates them."
        )
        return not_testable("no_separation", reason)
    totals = squares_about_mean(scores)
    r2 = fraction(squares_between(scores, codes), totals)
    shuffled = _best_by_chance(scores, codes, totals, seed)
    best, tie = r2.max(), 1e-9
    p = (1 + np.sum(shuffled >= best - tie)) / (1 + PERMUTATIONS)
    pc = int(np.argmax(r2 >= 0.9 * best))  # of nearly equal components, the first is the one people plot
    evidence = f"PC{pc + 1} (R² {r2[pc]:.2f}, permutation p = {p:.3g})"
    if p <= SIGNIFICANT:
        verb = "separate" if best >= 0.5 else "overlap, but differ"
        return conclude("no_separation", [], f"Samples {verb} by {group.name} on {evidence}{aside}.")
    if best >= 0.5 and shuffled.max() <= best + tie:
        clear = f"Samples separate by {group.name} on {evidence}{aside}; so few samples allow no smaller p."
        return conclude("no_separation", [], clear)
    message = (
        f"Samples do not separate by {group.name} on the first {len(r2)} components: the best is {evidence}."
    )
    return conclude("no_separation", [Finding("no_separation", "warn", (), message)], "")


def _best_by_chance(scores: np.ndarray, codes: np.ndarray, totals: np.ndarray, seed: int) -> np.ndarray:
    orders = np.random.default_rng(seed).permuted(np.tile(np.arange(len(codes)), (PERMUTATIONS, 1)), axis=1)
    # Shuffled copies of the scores stand side by side, so that many are tested in one product.
    copies = (scores[some.T].reshape(len(codes), -1) for some in np.array_split(orders, 20))
    between = np.concatenate([squares_between(block, codes) for block in copies])
    return fraction(between.reshape(PERMUTATIONS, -1), totals).max(axis=1)
