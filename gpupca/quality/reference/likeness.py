"""Whether new samples lie as close to the reference as its own do when they are left out."""

import numpy as np
import pandas as pd

from gpupca.quality.assessment import Finding, Severity
from gpupca.quality.check_result import CheckResult, conclude, not_testable
from gpupca.quality.reference.cohort import FEWEST_SAMPLES, Placed, folds
from gpupca.quality.statistics import squared_distances

KIND = "reference"
# Of a distance over the left-out samples' median. Healthy samples of real cohorts seldom reach twice it.
WARN_RATIO, FAIL_RATIO = 2.0, 2.5
# A diffuse kind of sample, such as tumours among normal tissues, raises the limit to stay clear of it.
# The quantile overlooks the few bad samples that a reference may hold.
QUANTILE, MARGIN = 0.9, 1.5
_MOST_LEFT_OUT = 2000
_WORDS = {
    "residual_ratio": "off the reference's components",
    "nearest_ratio": "from the nearest reference sample",
    "deviation_ratio": "from the reference's mean on the most expressed genes",
}


def check_likeness(names: np.ndarray, new: Placed, old: Placed, subjects: pd.Series | None) -> CheckResult:
    """Judge each of a new sample's distances against the same distance of the left-out samples."""
    if (n := len(old.scores)) < FEWEST_SAMPLES:
        return not_testable(KIND, f"The reference has {n} samples, and {FEWEST_SAMPLES} are needed.")
    # Leaving a sample out changes the last components most, so only the first half are fitted again.
    n_comps = min(np.linalg.matrix_rank(old.scores), n - 1) // 2
    seen, usual = _distances(old, new, n_comps), _left_out_distances(old, subjects, n_comps)
    if new.deviations is not None and old.deviations is not None:
        seen["deviation_ratio"], usual["deviation_ratio"] = new.deviations, old.deviations
    ratios, limits = {}, {}
    for name, distances in usual.items():
        if (distances := distances[distances > 0]).size >= FEWEST_SAMPLES:
            median, high = np.median(distances), np.quantile(distances, QUANTILE, method="lower")
            ratios[name], limits[name] = seen[name] / median, max(WARN_RATIO, MARGIN * high / median)
    if not ratios:
        return not_testable(KIND, "Too few of the reference's samples differ from one another.")

    table = pd.DataFrame(ratios)
    beyond = table.where(table > pd.Series(limits)).dropna(how="all")
    findings = []
    for row, name in beyond.idxmax(axis=1).items():
        ratio = ratios[name][row]
        severity: Severity = "fail" if ratio >= FAIL_RATIO else "warn"
        message = (
            f"{names[row]} is unlike the reference: it lies {ratio:.2f} times as far {_WORDS[name]} as "
            f"a left-out reference sample usually does. The limit is {limits[name]:.2f}."
        )
        findings.append(Finding(KIND, severity, (names[row],), message))
    all_clear = f"No sample lies farther out than the reference's {n:,} samples do when left out."
    return conclude(KIND, findings, all_clear, **ratios)


def _distances(fitted: Placed, placed: Placed, n_comps: int) -> dict[str, np.ndarray]:
    """Each placed sample's distance off the fitted ones' first components, and to the nearest of them."""
    centre = fitted.scores.mean(axis=0)
    old, new = fitted.scores - centre, placed.scores - centre
    axes = np.linalg.eigh(old.T @ old)[1][:, ::-1]
    within, off = np.split(new @ axes, [n_comps], axis=1)
    squares = (off**2).sum(axis=1) + placed.residuals**2
    anchors = old @ axes[:, :n_comps]
    parts = np.array_split(within, len(within) // 256 + 1)
    nearest = np.concatenate([squared_distances(part, anchors).min(axis=1) for part in parts])
    return {"residual_ratio": np.sqrt(squares), "nearest_ratio": np.sqrt(squares + nearest)}


def _left_out_distances(old: Placed, subjects: pd.Series | None, n_comps: int) -> dict[str, np.ndarray]:
    n = len(old.scores)
    measured = np.random.default_rng(0).permutation(n) < _MOST_LEFT_OUT
    parts = [
        _distances(old.rows(~out), old.rows(out & measured), n_comps)
        for out in folds(n, subjects)
        if (out & measured).any()
    ]
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
