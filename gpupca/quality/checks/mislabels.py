"""Samples whose group or subject is likelier to be another than the sheet says."""

from dataclasses import dataclass

import numpy as np

from gpupca.messages import joined
from gpupca.quality.columns import Factor, quoted
from gpupca.quality.labels import FEW_GENES, LEAST_POWER, Change, search_labels
from gpupca.quality.results import CheckResult, Finding, conclude, not_testable
from gpupca.quality.statistics import MOST_TOGETHER
from gpupca.quality.study import Study

CERTAIN = 3  # log odds, 20 to 1
LEAST_POSITION = 2 / 3  # of the way to the other group; a sample halfway may be a mixture


@dataclass(frozen=True)
class _Tested:
    """A column whose labels were searched, and the fraction of swaps that would have been seen."""

    column: Factor
    power: float | None  # None if it has too few replicates to try


def check_mislabels(study: Study, duplicate_of: np.ndarray) -> tuple[CheckResult, np.ndarray]:
    """Flag samples whose group or subject label fits their expression worse than another.

    Returns the result, and a mask of the samples with a doubtful label, (n_samples,). `duplicate_of` is as
    `check_duplicates` gives it.
    """
    roles = study.roles
    doubted = np.zeros(len(study.names), bool)
    suggested = np.full(len(study.names), "", object)
    findings = []
    tested = []
    for column in [*roles.groups, *filter(None, [roles.subject])]:
        influential = column.name in {factor.name for factor in study.influences}
        if column.guessed and not influential and len(doubted) > MOST_TOGETHER:
            tested.append(_Tested(column, 0))  # among so many samples, no effect means nothing to find
            continue
        strata = roles.condition if column is roles.subject else roles.subject
        labels = column.without(doubted | ~study.present).codes
        changes, power = search_labels(
            study.expression, labels, strata.codes if strata else None, duplicate_of, study.design.seed
        )
        tested.append(_Tested(column, power))
        for change in changes:
            rival = _rival(study, column, change)
            # A column that shapes no component may hold arbitrary labels, such as replicate numbers.
            arbitrary = not influential and (column.guessed or column is roles.subject)
            if arbitrary and (rival or change.power < LEAST_POWER):
                continue
            lanes = [
                np.flatnonzero((duplicate_of == duplicate_of[row]) & (labels == labels[row]))
                for row in change.rows
            ]
            findings.append(_finding(study, column, change, rival, lanes))
            rows = np.concatenate(lanes)
            doubted[rows] = True
            suggested[rows] = findings[-1].suggested
    if not tested:
        return not_testable("mislabel", roles.group_reason), doubted
    # A given group is what the user asks about, so subjects alone cannot earn a pass.
    checked = any(_can_tell(test) for test in tested if test.column is not roles.subject or not roles.groups)
    if not findings and not checked:
        return not_testable("mislabel", _coverage(tested)), doubted
    return conclude("mislabel", findings, _coverage(tested), suggested_label=suggested), doubted


def _can_tell(test: _Tested) -> bool:
    """Whether enough swaps would have been seen for the column to count as checked."""
    return test.power is not None and test.power >= LEAST_POWER


def _coverage(tested: list[_Tested]) -> str:
    """What was looked for, and where nothing could have been found."""
    detectable = [
        f"{test.power:.0%} of the possible swaps in “{test.column.name}”"
        for test in tested
        if _can_tell(test)
    ]
    sentences = (
        [f"No label looks wrong. The check would have seen {joined(detectable)}."] if detectable else []
    )
    if weak := [test.column for test in tested if test.power is not None and not _can_tell(test)]:
        sentences.append(f"Samples differ too little by {quoted(weak)} for most swaps to show.")
    if few := [test.column for test in tested if test.power is None]:
        sentences.append(f"Testing {quoted(few)} takes 5 samples, and two labels with replicates.")
    return " ".join(sentences)


def _rival(study: Study, column: Factor, change: Change) -> Factor | None:
    """A column in which each moved sample is like most of its new group, and unlike most of its old."""
    staying = column.codes.copy()
    staying[change.rows] = -1

    def explains(factor: Factor, row: int, level: int) -> bool:
        alike = (factor.codes == factor.codes[row]) & (factor.codes >= 0)
        new = alike[staying == level]
        old = alike[staying == column.codes[row]]
        return 2 * new.sum() > len(new) and 2 * old.sum() < len(old)

    least = study.explained.get(column.name, 0) / 2  # a far weaker column could not mimic this one
    others = (f for f in study.influences if f.name != column.name and study.explained[f.name] >= least)
    moves = list(zip(change.rows, change.levels, strict=True))
    return next((factor for factor in others if all(explains(factor, *move) for move in moves)), None)


def _finding(
    study: Study, column: Factor, change: Change, rival: Factor | None, lanes: list[np.ndarray]
) -> Finding:
    """The finding for one move or swap, with its evidence and any other explanation.

    `lanes` has each changed sample together with its duplicates of the same label.
    """
    names = study.named(change.rows)
    suggested = tuple(column.levels[level] for level in change.levels)
    between = change.position < LEAST_POSITION
    certain = change.log_odds > CERTAIN and study.variable.shape[1] >= FEW_GENES
    certain = certain and not (between or rival or change.alternative)
    is_swap = len(names) > 1
    if not certain:
        verb = "may"
    elif is_swap:
        verb = "seem to"
    else:
        verb = "seems to"
    problem = "be swapped" if is_swap else "have the wrong label"
    claim = f"{joined(names)} {verb} {problem}"
    like = "more like" if between else "like"
    evidence = ", and ".join(
        f"{name} is labelled {column.levels[column.codes[row]]} but looks {like} {label}"
        for name, row, label in zip(names, change.rows, suggested, strict=True)
    )
    message = f"{claim} in “{column.name}”: {evidence} (log odds {change.log_odds:.1f})."
    if between:
        message += " Mixed RNA would look the same."
    if rival:
        message += f" Column “{rival.name}” could also explain this."
    if change.alternative:
        message += f" A swap of {joined(study.named(change.alternative))} would look the same."
    rows = np.concatenate(lanes)
    if len(rows) > len(names):
        message += " The same holds for the duplicates."
        names = study.named(rows)
        suggested = tuple(np.repeat(suggested, list(map(len, lanes))).tolist())
    severe = certain and not column.guessed
    return Finding(
        kind="mislabel",
        severity="fail" if severe else "warn",
        samples=names,
        message=message,
        suggested=suggested,
        column=column.name,
    )
