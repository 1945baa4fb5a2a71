"""Samples that look like members of another group."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy import special

from gpupca.quality.assessment import Finding
from gpupca.quality.check_result import CheckResult, conclude, not_testable
from gpupca.quality.roles import Factor
from gpupca.quality.statistics import PRIOR_SAMPLES, level_means, members, squared_distances, subset
from gpupca.quality.study import Study

GENES = 500
LEAST_POSITION = 0.75  # of the way from its own group to the other
LEAST_SEPARATION = 3  # standard deviations between the two groups
LEAST_ACCURACY = 0.8
SMALL_DESIGN = 8  # samples; up to here a hidden factor easily mimics a swap
FEW_GENES = 20  # in a smaller panel one odd gene can carry a sample across
FEW_SAMPLES = 20  # in two groups; below this, their spread is too uncertain to go by alone
FITTING = 1.5  # times the distance between a group's own members
MOST_REFERENCES = 200


class _Ratios(NamedTuple):
    """How many times closer a suspect must be to the other group's samples than to its own."""

    across: float  # if it also lies most of the way to that group's centroid
    anywhere: float  # otherwise, because the centroid of a group with subtypes says little
    certain: float


_IF_SMALL = _Ratios(across=1.5, anywhere=2, certain=np.inf)
_IF_FEW = _Ratios(across=1.2, anywhere=2, certain=1.5)
_IF_MANY = _Ratios(across=1, anywhere=1.3, certain=1)


@dataclass(frozen=True, eq=False)
class _Fit:
    points: np.ndarray
    codes: np.ndarray  # -1 for a sample that is not judged
    trusted: np.ndarray  # the same, and -1 for a sample nearer another centroid than its own
    squares: np.ndarray  # distances to the centroids of the trusted, samples x levels
    seed: int

    @property
    def accuracy(self) -> float:
        return float((self.squares.argmin(axis=1) == self.codes)[self.codes >= 0].mean())

    def some(self, chosen: np.ndarray) -> np.ndarray:
        rows = np.flatnonzero(chosen)
        return rows[subset(len(rows), MOST_REFERENCES, self.seed)]

    def closer(self, rows: np.ndarray, home: np.ndarray, away: np.ndarray) -> np.ndarray:
        """How many times closer each row is to `away` than to `home`. Copies give a finite ratio."""
        to_home, to_away = self.reach(rows, home), self.reach(rows, away)
        least = 1e-3 * (to_home + to_away) + 1e-30
        return np.maximum(to_home, least) / np.maximum(to_away, least)

    def reach(self, rows: np.ndarray, chosen: np.ndarray) -> np.ndarray:
        """Each row's mean distance to the two nearest chosen samples, itself aside."""
        among = self.some(chosen)
        distances = np.sqrt(squared_distances(self.points[rows], self.points[among]))
        distances[rows[:, None] == among] = np.nan  # sorts last
        return np.nanmean(np.sort(distances, axis=1)[:, :2], axis=1)


@dataclass(frozen=True)
class _Move:
    row: int
    own: int
    other: int
    ratio: float  # distance to its nearest in its own group, over that in the other
    certain: bool


def check_mislabels(
    study: Study, group: Factor, rivals: list[Factor], seed: int
) -> tuple[CheckResult, Factor]:
    """The outcome, and the group as suggested. `rivals` explain as much variance as the group does."""
    points = study.variable[:, :GENES]
    codes = np.where(study.present, group.codes, -1)
    sizes = np.bincount(codes[codes >= 0], minlength=len(group.levels))
    if (sizes >= 2).sum() < 2 or sizes.max() < 3:
        return not_testable(
            "mislabel", f"It takes two levels of {group.name} with 3 and 2 samples or more."
        ), group
    fit = _fit(points, np.where(sizes[codes] >= 2, codes, -1), seed)
    moves, accuracy = _find_moves(fit), fit.accuracy
    if not moves and accuracy < LEAST_ACCURACY:
        reason = (
            f"The levels of {group.name} overlap too much to tell a wrong label: only {accuracy:.0%} of "
            "samples are nearest their own."
        )
        return not_testable("mislabel", reason), group
    suggested, labels = group.codes.copy(), np.full(len(codes), "", dtype=object)
    for move in moves:
        suggested[move.row], labels[move.row] = move.other, group.levels[move.other]
    findings = [_finding(party, study, group, rivals) for party in _pair_swaps(moves)]
    clear = f"No sample looks like another {group.name}; {accuracy:.0%} are nearest their own."
    return conclude("mislabel", findings, clear, suggested_label=labels), replace(group, codes=suggested)


def _fit(points: np.ndarray, codes: np.ndarray, seed: int) -> _Fit:
    trusted = np.where(_centroid_distances(points, codes).argmin(axis=1) == codes, codes, -1)
    return _Fit(points, codes, trusted, _centroid_distances(points, trusted), seed)


def _centroid_distances(points: np.ndarray, codes: np.ndarray) -> np.ndarray:
    """Squared, samples x levels. A sample is left out of its own level's centroid."""
    centres, sizes = level_means(points, codes)
    squares = squared_distances(points, centres).astype(float)
    rows = np.flatnonzero(codes >= 0)
    own, size = (rows, codes[rows]), sizes[codes[rows]]
    noise = squares[own].sum() / max(len(rows) - np.count_nonzero(sizes), 1)
    left_out = squares[own] * (size / np.maximum(size - 1, 1)) ** 2 - noise / np.maximum(size - 1, 1)
    squares -= noise / np.maximum(sizes, 1)  # or the centroid of few samples would seem far from all
    squares[own] = left_out
    squares[:, sizes == 0] = np.inf
    return squares


def _find_moves(fit: _Fit) -> list[_Move]:
    """Try each suspect in its two nearest groups: one of a subtype may be nearer a foreign centroid."""
    n_levels, moves = fit.squares.shape[1], []
    labelled, agreeing = (np.bincount(c[c >= 0], minlength=n_levels) for c in (fit.codes, fit.trusted))
    suspect = (fit.trusted < 0) & np.isin(fit.codes, fit.trusted[fit.trusted >= 0])
    for others in np.argsort(fit.squares, axis=1)[:, :2].T:
        pairs = np.where(suspect & (others != fit.codes), fit.codes * n_levels + others, -1)
        for pair, rows in members(pairs).items():
            both = list(divmod(pair, n_levels))
            if agreeing[both[1]] >= 2 and 3 * agreeing[both].sum() >= 2 * labelled[both].sum():
                moves += _judge(fit, rows, *both)
    return list({move.row: move for move in sorted(moves, key=lambda move: move.ratio)}.values())


def _judge(fit: _Fit, rows: np.ndarray, own: int, other: int) -> list[_Move]:
    """Which of these suspects lie among the other group, beyond what their own group's spread allows."""
    home, away = np.flatnonzero(fit.trusted == own), np.flatnonzero(fit.trusted == other)
    n, n_pair = np.count_nonzero(fit.codes >= 0), len(home) + len(away)
    axis = fit.squares[:, own] - fit.squares[:, other]
    axis -= axis[home].mean()
    pooled = (len(home) * axis[home].var() + len(away) * axis[away].var()) / (n_pair - 2)
    spread, length = np.sqrt(max(pooled, axis[home].var())), axis[away].mean()
    if length <= LEAST_SEPARATION * spread:
        return []
    likely, certain = -spread * special.stdtrit(n_pair + PRIOR_SAMPLES, np.array([0.01, 1e-4]) / n)
    small = n <= SMALL_DESIGN or np.count_nonzero(fit.trusted >= 0) < 0.7 * n
    ratios = _IF_SMALL if small else _IF_FEW if n_pair < FEW_SAMPLES else _IF_MANY
    ratio = _suspects_ratio(fit, rows, own, other)
    across = axis[rows] >= max(LEAST_POSITION * length, likely)
    keep = (ratio >= ratios.anywhere) | (across & (ratio > ratios.across))
    sure = (axis[rows] >= certain) & (ratio >= ratios.certain) & (fit.points.shape[1] >= FEW_GENES)
    return [_Move(int(rows[i]), own, other, float(ratio[i]), bool(sure[i])) for i in np.flatnonzero(keep)]


def _suspects_ratio(fit: _Fit, rows: np.ndarray, own: int, other: int) -> np.ndarray:
    """Suspects vouch for one another, as in a subgroup, unless they fit the other group well."""
    usual = np.median(fit.reach(fit.some(fit.trusted == other), fit.trusted == other))
    fitting = fit.reach(rows, fit.codes == other) <= FITTING * usual
    by_trusted, by_all = (
        fit.closer(rows, codes == own, fit.codes == other) for codes in (fit.trusted, fit.codes)
    )
    return np.where(fitting, np.maximum(by_trusted, by_all), by_all)


def _pair_swaps(moves: list[_Move]) -> list[list[_Move]]:
    """Opposite moves are one swap, when there is just one each way and so no doubt who swapped with whom."""
    between: dict[frozenset[int], list[_Move]] = {}
    for move in sorted(moves, key=lambda move: move.row):
        between.setdefault(frozenset((move.own, move.other)), []).append(move)
    parties = []
    for found in between.values():
        swap = len(found) == 2 and found[0].own == found[1].other
        parties += [found] if swap else [[move] for move in found]
    return parties


def _finding(party: list[_Move], study: Study, group: Factor, rivals: list[Factor]) -> Finding:
    names = study.named([move.row for move in party])
    rival = next((f for f in rivals if all(_could_explain(f, group, move) for move in party)), None)
    certain = any(move.certain for move in party) and rival is None
    evidence = "; ".join(
        f"{name} is labelled {group.levels[move.own]} but lies {move.ratio:.1f} times closer to the "
        f"{group.levels[move.other]} samples"
        for name, move in zip(names, party, strict=True)
    )
    if len(party) == 2:
        claim = f"{names[0]} and {names[1]} {'seem to' if certain else 'may'} have their {group.name} swapped"
    else:
        claim = f"{names[0]} {'seems to' if certain else 'may'} have the wrong {group.name}"
    message = f"{claim}: {evidence}." + (f" The {rival.name} could also explain this." if rival else "")
    severe = certain and not group.guessed
    suggested = tuple(group.levels[move.other] for move in party)
    return Finding("mislabel", "fail" if severe else "warn", names, message, suggested)


def _could_explain(rival: Factor, group: Factor, move: _Move) -> bool:
    """Whether the sample shares a label with most of the other group and with few of its own."""
    alike = rival.codes == rival.codes[move.row]
    return bool(alike[group.codes == move.other].mean() > 0.5 > alike[group.codes == move.own].mean())
