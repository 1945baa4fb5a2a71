"""Whether new samples lie as close to the reference as its own do when they are left out."""

import numpy as np
import pandas as pd
from scipy import special

from gpupca.quality.assessment import Finding, Severity
from gpupca.quality.check_result import CheckResult, conclude, not_testable
from gpupca.quality.reference.cohort import FEWEST_SAMPLES, Placed, folds
from gpupca.quality.statistics import MAD_TO_SD, squared_distances

KIND = "reference"
FALSE_ALARMS = (
    0.001  # for each distance of a good sample, if their logarithms were normal; real tails are longer
)
FAIL_RATIO = 2  # a sample is then farther from the reference than two of its samples ever are by noise alone
# In real cohorts the logarithm of a distance has an SD of about 0.2. A small reference leans on that.
USUAL_SD, PRIOR_SAMPLES = 0.2, 10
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
            ratios[name], limits[name] = seen[name] / np.median(distances), _limit(distances)
    if not ratios:
        return not_testable(KIND, "Too few of the reference's samples differ from one another.")

    table = pd.DataFrame(ratios)
    beyond = table.where(table > pd.Series(limits)).dropna(how="all")
    findings = []
    for row, name in beyond.idxmax(axis=1).items():
        ratio = ratios[name][row]
        severity: Severity = "fail" if ratio >= FAIL_RATIO else "warn"
        message = (
            f"{names[row]} is unlike the reference: it lies {ratio:.1f} times as far {_WORDS[name]} as "
            f"a left-out reference sample usually does. The limit is {limits[name]:.1f}."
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


def _limit(distances: np.ndarray) -> float:
    """The upper prediction limit of a distance over their median. The median and MAD ignore bad samples."""
    n, logs = len(distances), np.log(distances / np.median(distances))
    seen = MAD_TO_SD * np.median(np.abs(logs))
    spread = np.sqrt((n * seen**2 + PRIOR_SAMPLES * USUAL_SD**2) / (n + PRIOR_SAMPLES))
    limit = -spread * special.stdtrit(n + PRIOR_SAMPLES, FALSE_ALARMS)
    # A diffuse kind of sample, such as tumours among normal tissues, is a long tail that the MAD overlooks.
    return float(np.exp(max(limit, np.quantile(logs, 0.95, method="lower"))))
