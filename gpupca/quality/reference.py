"""The checks against a reference: whether new samples resemble its own, and carry the right labels."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from gpupca.decomposition import Decomposition
from gpupca.messages import count, listing, say
from gpupca.quality.columns import Design, codes_of, read_labels
from gpupca.quality.components import describe_components
from gpupca.quality.results import (
    Assessment,
    CheckResult,
    Finding,
    Severity,
    conclude,
    not_testable,
)
from gpupca.quality.statistics import level_means, members, squared_distances
from gpupca.quality.study import Study

# Leaving reference samples out, which both checks do.
FEWEST_SAMPLES = 5  # with fewer, those left out say too little of how far a good sample may lie
_MOST_FOLDS = 50

# The check of likeness.
LIKENESS = "reference"
# Of a distance over the left-out samples' median. Healthy samples of real cohorts seldom reach twice it.
WARN_RATIO = 2.0
FAIL_RATIO = 2.5
# A diffuse kind of sample, such as tumours among normal tissues, raises the limit to stay clear of it.
# The quantile overlooks the few bad samples that a reference may hold.
LIMIT_QUANTILE = 0.9
LIMIT_FACTOR = 1.5
_MOST_LEFT_OUT = 2000
_DISTANCE_PHRASES = {
    "residual_ratio": "off the reference's components",
    "nearest_ratio": "from the nearest reference sample",
    "deviation_ratio": "from the reference's mean on the most expressed genes",
}

# The check of labels.
MISLABEL = "mislabel"
CHECKED = "label_checked"  # a metric
# How many times likelier another group must be. About one label in a hundred is wrong.
WARN_ODDS = 100
FAIL_ODDS = 1000
_UNCLEAR_ODDS = 10  # too low for a warning, and too high to say that the label is borne out
_FEWEST_MEMBERS = 2  # one is left when the other is left out
_GROUPS_TRIED = 5
_MOST_DF = 30  # real samples have longer tails than a normal distribution, however many there are

# For these checks the reference is the better yardstick, and a week's few samples are no study of their own.
_REPLACED_KINDS = ("outlier", "subgroup", "no_separation")


@dataclass(frozen=True, eq=False)
class Placed:
    """Samples on the reference's components: its own, or new ones."""

    scores: np.ndarray  # (n_samples, n_comps)
    residuals: np.ndarray  # (n_samples,): distances off the components
    deviations: np.ndarray | None = None  # on the most expressed genes; left out, for the reference's own

    def take(self, rows: np.ndarray) -> "Placed":
        """The scores and residuals of these rows, without their deviations."""
        return Placed(self.scores[rows], self.residuals[rows])


def folds(n: int, subjects: pd.Series | None) -> Iterator[np.ndarray]:
    """Yield masks, each (n,), of the samples to leave out together.

    A subject goes whole, as a new one would be unknown.
    """
    units = np.arange(n)
    if subjects is not None and subjects.nunique() >= FEWEST_SAMPLES:
        codes = pd.factorize(subjects)[0]
        units = pd.factorize(np.where(codes >= 0, codes, n + units))[0]
    # In a sheet's order, a fold could take all of a group.
    fold = np.random.default_rng(0).permutation(units.max() + 1)[units] % _MOST_FOLDS
    return (fold == number for number in range(fold.max() + 1))


def check_likeness(names: np.ndarray, new: Placed, old: Placed, subjects: pd.Series | None) -> CheckResult:
    """Judge each of a new sample's distances against the same distance of the left-out samples."""
    n = len(old.scores)
    if n < FEWEST_SAMPLES:
        return not_testable(LIKENESS, f"The reference has {n} samples, and {FEWEST_SAMPLES} are needed.")
    # Leaving a sample out changes the last components most, so only the first half are fitted again.
    n_comps = min(np.linalg.matrix_rank(old.scores), n - 1) // 2
    observed = _likeness_distances(old, new, n_comps)
    usual = _left_out_distances(old, subjects, n_comps)
    if new.deviations is not None and old.deviations is not None:
        observed["deviation_ratio"] = new.deviations
        usual["deviation_ratio"] = old.deviations
    ratios = {}
    limits = {}
    for name, distances in usual.items():
        distances = distances[distances > 0]
        if distances.size >= FEWEST_SAMPLES:
            median = np.median(distances)
            high = np.quantile(distances, LIMIT_QUANTILE, method="lower")
            ratios[name] = observed[name] / median
            limits[name] = max(WARN_RATIO, LIMIT_FACTOR * high / median)
    if not ratios:
        return not_testable(LIKENESS, "Too few of the reference's samples differ from one another.")

    table = pd.DataFrame(ratios)
    beyond = table.where(table > pd.Series(limits)).dropna(how="all")
    findings = []
    for row, name in beyond.idxmax(axis=1).items():
        ratio = ratios[name][row]
        severity: Severity = "fail" if ratio >= FAIL_RATIO else "warn"
        message = (
            f"{names[row]} is unlike the reference: it lies {ratio:.2f} times as far "
            f"{_DISTANCE_PHRASES[name]} as a left-out reference sample usually does. "
            f"The limit is {limits[name]:.2f}."
        )
        findings.append(Finding(kind=LIKENESS, severity=severity, samples=(names[row],), message=message))
    all_clear = f"No sample lies farther out than the reference's {n:,} samples do when left out."
    return conclude(LIKENESS, findings, all_clear, **ratios)


def _likeness_distances(fitted: Placed, placed: Placed, n_comps: int) -> dict[str, np.ndarray]:
    """Each placed sample's distance off the fitted ones' first components, and to the nearest of them."""
    centre = fitted.scores.mean(axis=0)
    old = fitted.scores - centre
    new = placed.scores - centre
    axes = np.linalg.eigh(old.T @ old)[1][:, ::-1]
    within, off = np.split(new @ axes, [n_comps], axis=1)
    squares = (off**2).sum(axis=1) + placed.residuals**2
    anchors = old @ axes[:, :n_comps]
    parts = np.array_split(within, len(within) // 256 + 1)
    nearest = np.concatenate([squared_distances(part, anchors).min(axis=1) for part in parts])
    return {"residual_ratio": np.sqrt(squares), "nearest_ratio": np.sqrt(squares + nearest)}


def _left_out_distances(old: Placed, subjects: pd.Series | None, n_comps: int) -> dict[str, np.ndarray]:
    """The same distances for the reference's own samples, each from those outside its fold."""
    n = len(old.scores)
    measured = np.random.default_rng(0).permutation(n) < _MOST_LEFT_OUT
    parts = [
        _likeness_distances(old.take(~out), old.take(out & measured), n_comps)
        for out in folds(n, subjects)
        if (out & measured).any()
    ]
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}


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
    """Compare the `judged` samples' labels, which may be missing, with their nearest reference groups.

    `scores` is (n_new, n_comps), and `judged` is a mask, (n_new,). `old_scores` is (n_reference, n_comps),
    and `old_labels` and `subjects` are the reference's too.
    """
    column = str(old_labels.name)
    levels = old_labels.cat.categories.to_numpy()
    codes = codes_of(old_labels)
    distances = _group_distances(old_scores, codes, scores, len(levels))
    nearest = distances.argmin(axis=1)
    # A sample that is unlike the whole reference has a nearest group too, but that says nothing of its label.
    given = np.where(judged, _level_codes(labels, levels), -1)
    margins = _Margins(scores=old_scores, codes=codes, subjects=subjects, n_groups=len(levels))

    findings = []
    checked = np.zeros(len(scores), bool)
    for row in np.flatnonzero(given >= 0):
        own = given[row]
        other = nearest[row]
        checked[row] = margins.could_tell(own)
        odds = 1.0 if other == own else margins.odds(own, other, distances[row])
        if odds < WARN_ODDS:
            checked[row] &= odds < _UNCLEAR_ODDS
            continue
        name = str(labels.index[row])
        checked[row] = True
        severity: Severity = "fail" if odds >= FAIL_ODDS and not guessed else "warn"
        message = (
            f"{name} is labelled “{levels[own]}” in the column “{column}”, but is like the reference's "
            f"“{levels[other]}” samples, by odds of {_odds_text(odds)} to 1."
        )
        findings.append(
            Finding(
                kind=MISLABEL,
                severity=severity,
                samples=(name,),
                message=message,
                suggested=(levels[other],),
                column=column,
            )
        )

    metrics = {"nearest_group": levels[nearest], CHECKED: checked}
    if findings or checked.any():
        all_clear = f"The reference bears out the “{column}” of {count(int(checked.sum()), 'sample')}."
        return conclude(MISLABEL, findings, all_clear, **metrics)
    if labels.isna().all():
        reason = f"No sample has a “{column}” to compare with the reference's. A sample sheet can give it."
    elif (given < 0).all():
        reason = (
            f"No sample is both like the reference and labelled with one of its groups ({listing(levels)})."
        )
    else:
        reason = f"The reference's “{column}” groups are too small or too alike to settle these labels."
    return not_testable(MISLABEL, reason, **metrics)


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
        variance = variance * (1 + 2 / (df + 2))  # the centres are estimates too
        df = min(df, _MOST_DF)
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
    """The squared distances to each group's mean, (n_placed, n_groups); infinite for an empty group.

    They are measured as in linear discriminant analysis of the `fitted` samples.
    """
    distances = np.full((len(placed), n_groups), np.inf)
    fitted = fitted[codes >= 0]
    codes = codes[codes >= 0]
    if not codes.size:
        return distances
    means, sizes = level_means(fitted, codes)
    within = fitted - means[codes]
    spreads, axes = np.linalg.eigh(within.T @ within / len(within))
    # The covariance is shrunk towards its mean variance, since few samples estimate it badly.
    whitening = axes / np.sqrt(np.maximum(spreads, 0) + (spreads.mean() or 1))
    distances[:, np.flatnonzero(sizes)] = squared_distances(placed @ whitening, means[sizes > 0] @ whitening)
    return distances


def _level_codes(labels: pd.Series, levels: np.ndarray) -> np.ndarray:
    """Each label's level, or -1. Last year's sheet may have had another letter case."""
    known = {level.casefold(): at for at, level in enumerate(levels)}
    known |= {level: at for at, level in enumerate(levels)}
    return np.array(
        [-1 if pd.isna(label) else known.get(label, known.get(label.casefold(), -1)) for label in labels]
    )


def _odds_text(odds: float) -> str:
    """The odds as text, to two significant digits."""
    return "over a million" if odds > 1e6 else f"{float(f'{odds:.2g}'):,.0f}"


@dataclass(frozen=True, eq=False)
class Reference:
    """An earlier run's samples, with the labels that new samples are compared with."""

    samples: Placed
    study: Study  # which has no expression, only scores and a table
    labels: list[pd.Series]  # the columns that new samples' labels are compared with, the main one first

    @classmethod
    def from_fit(
        cls, pca: Decomposition, samples: Placed, design: Design, new_columns: Collection[str]
    ) -> "Reference":
        """Make a reference of a fitted decomposition and its placed samples.

        Unless the design names the groups, they are those columns that the new samples have too.
        """
        table = pca.samples.set_axis(["a reference sample"] * len(pca.samples))
        study = Study(replace(pca, samples=table), design.within(table))
        usable = [group.name for group in study.roles.groups]
        if not design.groups:
            names = [name for name in usable if name in new_columns] or usable[:1]
        else:
            names = [name for name in design.groups if name in usable]
            if not names:
                wanted = design.groups[0]
                say(f"The reference has no groups in '{wanted}', so labels are not compared with it.")
        return cls(samples, study, [study.covariates[name] for name in names])

    @property
    def subjects(self) -> pd.Series | None:
        """Each reference sample's subject, or None without such a column."""
        return self.study.covariates.get(self.study.design.subject)


def against_reference(own: Assessment, table: pd.DataFrame, new: Placed, reference: Reference) -> Assessment:
    """Add the reference's verdicts to the samples' `own`, and describe the components as it has them."""
    old = reference.samples
    study = reference.study
    components = describe_components(study.pca, study.scores, study.associations, study.n_above_noise)
    own = replace(
        own, n_informative=study.n_above_noise, components=components, associations=study.associations
    )
    likeness = check_likeness(table.index.to_numpy(), new, old, reference.subjects)
    n_used = len(study.pca.genes)
    n_genes = study.pca.method.n_input_genes
    if likeness.check.status == "pass" and old.deviations is None and n_used < n_genes:
        reason = (
            f"No sample stands out, but the reference describes only the {n_used:,} genes that it used, on "
            "which even another tissue can look ordinary. Make the reference again with qc."
        )
        likeness = not_testable(likeness.check.kind, reason, **likeness.metrics)
    results = [replace(likeness, metrics={"residual": new.residuals, **likeness.metrics})]
    if reference.labels:
        given = [_labels_in(table, str(column.name)) for column in reference.labels]
        alike = ~table.index.isin([f.samples[0] for f in likeness.findings if f.severity == "fail"])
        results.append(_check_label_columns(given, alike, new, reference, own.result_of(MISLABEL)))
        own = _grouped_by(own, given[0], guessed=study.roles.guessed)
    elif own.group is None:
        results.append(
            not_testable(MISLABEL, "Neither the reference nor the new samples have groups to compare.")
        )
    if likeness.check.status == "not_testable":
        return own.with_results(results)
    # The likeness shows whether a low depth has done harm.
    results.append(_failures_only(own.result_of("low_depth")))
    n_alike = len(table) - len(likeness.findings)
    new_ones = count(len(table), "new one")
    summary = f"The reference's {len(old.scores):,} samples resemble {n_alike:,} of {new_ones}."
    own = replace(own, clustering=replace(own.clustering, summary=summary), pcs=())
    return own.with_results(results, _REPLACED_KINDS)


def _labels_in(table: pd.DataFrame, column: str) -> pd.Series:
    """That column of the table as labels, which are all missing if the table lacks it."""
    values = table[column] if column in table else pd.Series(np.nan, table.index)
    return pd.Series(read_labels(values), table.index, name=column)


def _check_label_columns(
    given: list[pd.Series], alike: np.ndarray, new: Placed, reference: Reference, own: CheckResult
) -> CheckResult:
    """One result for all the labels. The samples' `own` check adds what the reference has not found."""
    old_scores = reference.samples.scores
    subjects = reference.subjects
    guessed = reference.study.roles.guessed
    results = [
        check_labels(new.scores, labels, alike, old_scores, old_labels, subjects, guessed=guessed)
        for labels, old_labels in zip(given, reference.labels, strict=True)
    ]
    findings = [finding for result in results for finding in result.findings]
    settled = {finding.samples[0] for finding in findings}.union(given[0].index[~alike])
    findings += [finding for finding in own.findings if not settled.issuperset(finding.samples)]
    suggested = dict(pair for f in reversed(findings) for pair in zip(f.samples, f.suggested, strict=False))
    shown = results[:1] if guessed else results
    nearest = zip(*(result.metrics["nearest_group"] for result in shown), strict=True)
    # A guess may be no label at all, so then one column is enough.
    by_column = [result.metrics[CHECKED] for result in results]
    checked = np.any(by_column, axis=0) if guessed else np.all(by_column, axis=0)
    metrics = {
        **own.metrics,
        CHECKED: np.where(checked, "yes", "no").astype(object),
        "nearest_group": np.array([", ".join(groups) for groups in nearest], object),
        "suggested_label": np.array([suggested.get(name) for name in given[0].index], object),
    }
    passed = [result.check.reason for result in (*results, own) if result.check.status == "pass"]
    if not (findings or passed):
        return replace(results[0], metrics=metrics)
    return conclude(MISLABEL, findings, " ".join(passed), **metrics)


def _grouped_by(own: Assessment, labels: pd.Series, *, guessed: bool) -> Assessment:
    """Make the reference's main column the group, even if all the samples have the same label."""
    if labels.isna().all():
        return own
    name = str(labels.name)
    why = "a guess among the reference's columns" if guessed else "the group, here and in the reference"
    return replace(
        own,
        covariates=own.covariates.assign(**{name: labels}),
        skipped={column: reason for column, reason in own.skipped.items() if column != name},
        group=name,
        groups=tuple(dict.fromkeys([name, *own.groups])),
        group_reason=f"“{name}” is {why}.",
        group_guessed=guessed,
    )


def _failures_only(depth: CheckResult) -> CheckResult:
    """The depth check's result without its warnings."""
    if not depth.findings:
        return depth
    failures = [finding for finding in depth.findings if finding.severity == "fail"]
    return conclude(
        depth.check.kind, failures, "No sample is too shallow to be judged against the reference."
    )
