"""The reference group that each new sample is most like, and whether that is its label."""

import numpy as np
import pandas as pd

from gpupca.messages import count, listing
from gpupca.quality.assessment import Finding, Severity
from gpupca.quality.check_result import CheckResult, conclude, not_testable
from gpupca.quality.covariates import codes_of
from gpupca.quality.reference.cohort import folds
from gpupca.quality.statistics import level_means, members, squared_distances

KIND = "mislabel"
CHECKED = "label_checked"  # a metric
# How many times likelier another group must be. About one label in a hundred is wrong.
WARN_ODDS, FAIL_ODDS = 100, 1000
_UNCLEAR_ODDS = 10  # too low for a warning, and too high to say that the label is borne out
_FEWEST_MEMBERS = 2  # one is left when the other is left out
_GROUPS_TRIED = 5
_MOST_DF = 30  # real samples have longer tails than a normal distribution, however many there are


def check_labels(
    scores: np.ndarray,
    labels: pd.Series,
    judged: np.ndarray,
    old_scores: np.ndarray,
    old_labels: pd.Series,
    subjects: pd.Series | None,
    *,
    guessed: bool,
) -> CheckResult:
    """Compare the `judged` samples' labels, which may be missing, with their nearest reference groups."""
    column, levels, codes = str(old_labels.name), old_labels.cat.categories.to_numpy(), codes_of(old_labels)
    distances = _group_distances(old_scores, codes, scores, len(levels))
    nearest = distances.argmin(axis=1)
    # A sample that is unlike the whole reference has a nearest group too, but that says nothing of its label.
    given = np.where(judged, _positions(labels, levels), -1)
    margins = _Margins(old_scores, codes, subjects, len(levels))

    findings, checked = [], np.zeros(len(scores), bool)
    for row in np.flatnonzero(given >= 0):
        own, other = given[row], nearest[row]
        checked[row] = margins.could_tell(own)
        odds = 1.0 if other == own else margins.odds(own, other, distances[row])
        if odds < WARN_ODDS:
            checked[row] &= odds < _UNCLEAR_ODDS
            continue
        name, checked[row] = str(labels.index[row]), True
        severity: Severity = "fail" if odds >= FAIL_ODDS and not guessed else "warn"
        message = (
            f"{name} is labelled “{levels[own]}” in the column “{column}”, but is like the reference's "
            f"“{levels[other]}” samples, by odds of {_rounded(odds)} to 1."
        )
        findings.append(Finding(KIND, severity, (name,), message, (levels[other],), column=column))

    metrics = {"nearest_group": levels[nearest], CHECKED: checked}
    if findings or checked.any():
        all_clear = f"The reference bears out the “{column}” of {count(int(checked.sum()), 'sample')}."
        return conclude(KIND, findings, all_clear, **metrics)
    if labels.isna().all():
        reason = f"No sample has a “{column}” to compare with the reference's. A sample sheet can give it."
    elif (given < 0).all():
        reason = (
            f"No sample is both like the reference and labelled with one of its groups ({listing(levels)})."
        )
    else:
        reason = f"The reference's “{column}” groups are too small or too alike to settle these labels."
    return not_testable(KIND, reason, **metrics)


class _Margins:
    """How much nearer to one group than to another the reference's samples lie when they are left out."""

    def __init__(
        self, scores: np.ndarray, codes: np.ndarray, subjects: pd.Series | None, n_groups: int
    ) -> None:
        self.distances = np.empty((len(scores), n_groups), np.float32)
        for out in folds(len(scores), subjects):
            self.distances[out] = _group_distances(scores[~out], codes[~out], scores[out], n_groups)
        self.members = members(codes)
        self._could_tell: dict[int, bool] = {}

    def odds(self, own: int, other: int, distances: np.ndarray) -> float:
        """The likelihood ratio of `other` to `own` at those distances, from two t distributions."""
        with np.errstate(invalid="ignore"):  # a group that was left out whole is infinitely far
            margins = [
                self.distances[self.members[g], own] - self.distances[self.members[g], other]
                for g in (own, other)
            ]
        sides = [side[np.isfinite(side)] for side in margins]
        if min(map(len, sides)) < _FEWEST_MEMBERS:
            return 1.0
        centres = np.array([np.median(side) for side in sides])
        df = sum(map(len, sides)) - 2
        # From the mean absolute deviation, which one bad sample in the reference inflates less.
        deviation = sum(np.abs(side - centre).sum() for side, centre in zip(sides, centres, strict=True)) / df
        variance = np.pi / 2 * deviation**2
        if centres[1] <= centres[0] or variance == 0:
            return 1.0
        # Lying beyond a group is no evidence against it, as the long tails would have it.
        margin = np.clip(distances[own] - distances[other], *centres)
        variance, df = variance * (1 + 2 / (df + 2)), min(df, _MOST_DF)  # the centres are estimates too
        misfit = np.log1p((margin - centres) ** 2 / (df * variance))
        return float(np.exp(min((df + 1) / 2 * (misfit[0] - misfit[1]), 50)))

    def could_tell(self, own: int) -> bool:
        """Whether a typical sample of one of the farthest groups would be doubted under this label."""
        if own not in self._could_tell:
            farthest = np.argsort(-np.median(self.distances[self.members[own]], axis=0))
            others = [
                other for other in farthest if other != own and len(self.members[other]) >= _FEWEST_MEMBERS
            ]
            self._could_tell[own] = any(
                self.odds(own, other, np.median(self.distances[self.members[other]], axis=0)) >= WARN_ODDS
                for other in others[:_GROUPS_TRIED]
            )
        return self._could_tell[own]


def _group_distances(fitted: np.ndarray, codes: np.ndarray, placed: np.ndarray, n_groups: int) -> np.ndarray:
    """Squared distances to each group's mean, as in linear discriminant analysis. Infinite if it is empty."""
    distances = np.full((len(placed), n_groups), np.inf)
    fitted, codes = fitted[codes >= 0], codes[codes >= 0]
    if not codes.size:
        return distances
    means, sizes = level_means(fitted, codes)
    within = fitted - means[codes]
    spreads, axes = np.linalg.eigh(within.T @ within / len(within))
    # The covariance is shrunk towards its mean variance, since few samples estimate it badly.
    whitening = axes / np.sqrt(np.maximum(spreads, 0) + (spreads.mean() or 1))
    distances[:, np.flatnonzero(sizes)] = squared_distances(placed @ whitening, means[sizes > 0] @ whitening)
    return distances


def _positions(labels: pd.Series, levels: np.ndarray) -> np.ndarray:
    """Each label's level, or -1. Last year's sheet may have had another letter case."""
    known = {level.casefold(): at for at, level in enumerate(levels)} | {
        level: at for at, level in enumerate(levels)
    }
    return np.array(
        [-1 if pd.isna(label) else known.get(label, known.get(label.casefold(), -1)) for label in labels]
    )


def _rounded(odds: float) -> str:
    return "over a million" if odds > 1e6 else f"{float(f'{odds:.2g}'):,.0f}"
