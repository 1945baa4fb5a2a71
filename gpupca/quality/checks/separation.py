"""Whether the groups differ, by PERMANOVA (Anderson 2001) on the variable genes.

The distances are whitened, so that a large difference by donor or batch does not drown a small one by group.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from itertools import islice

import numpy as np

from gpupca.quality.columns import Factor, crossed, quoted
from gpupca.quality.components import SIGNIFICANT, squares_about_mean, squares_between
from gpupca.quality.results import CheckResult, Finding, conclude, not_testable
from gpupca.quality.statistics import MOST_TOGETHER, cross_table, fraction, level_means, ridge_kernel
from gpupca.quality.study import Study

LEAST_SAMPLES = 5
LEAST_PERMUTATIONS = 99
MOST_PERMUTATIONS = 999
MOST_PAIRS = 20_000_000  # of samples, over all permutations
LEAST_F = 2  # where too few arrangements exist for a small p: groups differ twice as much as replicates
MOST_GUESSES = 3  # of many columns, one would pass by chance
CLEAR = 0.5  # of a component's variance: the groups lie apart in a plot


@dataclass(frozen=True)
class _Test:
    """The outcome of PERMANOVA for one group column."""

    group: str
    sentence: str
    pcs: tuple[int, ...]  # on which its levels differ most; none if they do not separate


@dataclass(frozen=True)
class Separation:
    """The result of the separation check, and the components on which the groups differ."""

    result: CheckResult
    pcs: tuple[int, ...] = ()  # the two components that show the groups best
    groups_by_pc: Mapping[int, str] = field(default_factory=dict)  # the best component of each group


def check_separation(study: Study, doubted: np.ndarray, repeats: np.ndarray) -> Separation:
    """Check that the groups differ.

    Every given group should separate the samples. Of guessed ones, it is enough that one does. `doubted` and
    `repeats` are masks of the samples to leave out, (n_samples,).
    """
    roles = study.roles
    if not roles.groups:
        return Separation(not_testable("no_separation", roles.group_reason))
    left_out = doubted | ~study.present | repeats
    tested = (test for group in roles.groups if (test := _permanova(study, group.without(left_out))))
    tests = list(islice(tested, MOST_GUESSES if roles.guessed else None))
    if not tests:
        needs = f"{LEAST_SAMPLES} samples, and two labels with replicates"
        return Separation(not_testable("no_separation", f"Testing {quoted(roles.groups)} takes {needs}."))
    passed = [test for test in tests if test.pcs]
    if roles.guessed:
        tests = passed or tests[:1]
    findings = [
        Finding(kind="no_separation", severity="warn", samples=(), message=test.sentence)
        for test in tests
        if not test.pcs
    ]
    aside = f" This leaves out {doubted.sum():,} with a doubtful label." if doubted.any() else ""
    pcs = dict.fromkeys([test.pcs[0] for test in passed] + [pc for test in passed for pc in test.pcs])
    result = conclude("no_separation", findings, " ".join(test.sentence for test in tests) + aside)
    return Separation(result, tuple(pcs)[:2], {test.pcs[0]: test.group for test in reversed(passed)})


def _permanova(study: Study, group: Factor) -> _Test | None:
    """Test one group column by permuting its labels, or give None if it has too few replicates."""
    rng = np.random.default_rng(study.design.seed)
    blocks = _blocks(study, group)
    strata = crossed(blocks).codes if blocks else np.zeros_like(group.codes)
    rows = _choose_rows(study, (group.codes >= 0) & (strata >= 0), blocks, rng)
    codes, strata = (np.unique(labels[rows], return_inverse=True)[1] for labels in (group.codes, strata))
    if len(rows) < LEAST_SAMPLES or np.count_nonzero(np.bincount(codes) > 1) < 2:
        return None
    points = _centred_within(study.variable[rows], strata)
    scores = _centred_within(study.scores[rows], strata)
    whitened = -np.linalg.inv(ridge_kernel(points))  # K (K + λI)⁻¹, but for terms that no permutation changes
    between = _squares_between_groups(whitened, codes[None])[0]
    shuffled = _squares_between_groups(whitened, _shuffles(codes, strata, rng))
    tie = 1e-3 * np.ptp(shuffled) + 1e-9 * abs(between)  # rounding error
    explained = float(fraction(squares_between(points, codes).sum(), squares_about_mean(points).sum()))
    p = (1 + np.count_nonzero(shuffled >= between - tie)) / (1 + len(shuffled))
    df = codes.max()
    residual_df = len(rows) - strata.max() - 1 - codes.max()
    unbeaten = shuffled.max() <= between + tie and explained * residual_df > LEAST_F * (1 - explained) * df
    within = f" within each level of {quoted(blocks)}" if blocks else ""
    evidence = f"“{group.name}” explains {explained:.0%} of the variance{within} (PERMANOVA p = {p:.2g}"
    if p > SIGNIFICANT and not unbeaten:
        return _Test(group.name, f"Samples do not separate by “{group.name}”: {evidence}).", ())
    along = squares_between(scores, codes)
    pcs = np.argsort(-along, kind="stable")[:2]
    verb = "separate" if (along >= CLEAR * squares_about_mean(scores))[pcs].any() else "overlap, but differ"
    least = "" if p <= SIGNIFICANT else ", the least that so few samples allow"
    sentence = f"Samples {verb} by “{group.name}”, most on PC{pcs[0] + 1}; {evidence}{least})."
    return _Test(group.name, sentence, tuple((pcs + 1).tolist()))


def _centred_within(values: np.ndarray, strata: np.ndarray) -> np.ndarray:
    return values - level_means(values, strata)[0][strata]


def _blocks(study: Study, group: Factor) -> list[Factor]:
    """The subject and the other given groups, as far as `group` still varies within their combinations."""
    roles = study.roles
    blocks = list[Factor]()
    for factor in filter(None, [roles.subject, *([] if roles.guessed else roles.groups)]):
        table = cross_table(crossed([*blocks, factor]).codes, group.codes)
        if 2 * table[np.count_nonzero(table, axis=1) > 1].sum() > table.sum():
            blocks.append(factor)
    return blocks


def _choose_rows(
    study: Study, usable: np.ndarray, blocks: list[Factor], rng: np.random.Generator
) -> np.ndarray:
    """A subset that is quick to permute, of whole subjects, or of one sample each if they are not paired."""
    rows = rng.permutation(np.flatnonzero(usable))
    subject = study.roles.subject
    if subject is not None:
        subjects = np.where(subject.codes[rows] < 0, -1 - rows, subject.codes[rows])
        _, first, inverse = np.unique(subjects, return_index=True, return_inverse=True)
        order = np.argsort(first[inverse], kind="stable") if subject in blocks else np.sort(first)
        rows = rows[order]
    return rows[:MOST_TOGETHER]


def _shuffles(codes: np.ndarray, strata: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """The labels, permuted within the strata; a row for each permutation."""
    n_permutations = np.clip(MOST_PAIRS // len(codes) ** 2, LEAST_PERMUTATIONS, MOST_PERMUTATIONS)
    shuffled = np.empty((n_permutations, len(codes)), np.int16)
    shuffled[:, np.argsort(strata)] = codes[np.argsort(strata + rng.random(shuffled.shape), axis=1)]
    return shuffled


def _squares_between_groups(gram: np.ndarray, labellings: np.ndarray) -> np.ndarray:
    """The sum of squares between the groups of each labelling, from the Gram matrix of centred values."""
    weights = 1 / np.bincount(labellings[0])[labellings]
    step = max(MOST_PAIRS // 20 // gram.size, 1)
    sums = [
        np.einsum("pij,ij->pi", some[:, :, None] == some[:, None, :], gram)
        for some in np.split(labellings, range(step, len(labellings), step))
    ]
    return (np.concatenate(sums) * weights).sum(axis=1)
