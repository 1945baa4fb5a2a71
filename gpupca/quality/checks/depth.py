"""Samples with far fewer counts, or far fewer genes detected, than the others."""

import numpy as np

from gpupca.quality.replicates import Replicates
from gpupca.quality.results import CheckResult, Finding, Severity, conclude, not_testable
from gpupca.quality.statistics import bonferroni_cutoff, level_medians
from gpupca.quality.study import Study

# Fractions of the median depth.
WARN_DEPTH = 0.25
FAIL_DEPTH = 0.1

WARN_DETECTED = 0.67  # of the replicates' median, since tissues differ in how many genes they express

# Standard deviations of the logarithms.
USUAL_DEPTH_SD = 0.25
USUAL_DETECTED_SD = 0.05


def check_depth(study: Study, replicates: Replicates) -> CheckResult:
    """Flag samples with far fewer counts than the cohort, or far fewer genes than their replicates."""
    depth = study.depth
    detected = study.detected
    if depth is None and detected is None:
        return not_testable("low_depth", "The input is not counts, so it does not show sequencing depth.")
    found: dict[int, tuple[Severity, str]] = {}
    ranges = []
    if detected is not None:
        usual = level_medians(detected, replicates.codes)
        for row in _far_below(detected / usual, study.present, WARN_DETECTED, USUAL_DETECTED_SD):
            title = replicates.titles[replicates.codes[row]]
            found[row] = "warn", f"shows {detected[row]:,.0f} genes, against {usual[row]:,.0f} in {title}"
        ranges.append(f"{detected.min():,.0f} to {detected.max():,.0f} genes detected")
    if depth is not None and study.present.any():
        median = np.median(depth[study.present])
        for row in _far_below(depth / median, study.present, WARN_DEPTH, USUAL_DEPTH_SD):
            text = f"has {depth[row]:,.0f} counts, {depth[row] / median:.1%} of the median ({median:,.0f})"
            if row in found:
                text += f", and {found[row][1]}"
            level: Severity = "fail" if depth[row] <= FAIL_DEPTH * median else "warn"
            found[row] = level, text
        ranges.insert(0, f"{depth.min():,.0f} to {depth.max():,.0f} counts")
    for row in np.flatnonzero(~study.present).tolist():
        found[row] = "fail", "is zero for every gene. Exclude it and run again"
    findings = [
        Finding(
            kind="low_depth",
            severity=severity,
            samples=study.named([row]),
            message=f"{study.names[row]} {text}.",
        )
        for row, (severity, text) in sorted(found.items())
    ]
    return conclude("low_depth", findings, f"Samples have {' and '.join(ranges)}.")


def _far_below(ratio: np.ndarray, present: np.ndarray, limit: float, usual_sd: float) -> list[int]:
    """Rows below the limit, and lower than the cohort's own spread explains."""
    if not present.any():
        return []
    by_chance = np.exp(-bonferroni_cutoff(np.log(ratio[present]), usual_sd))
    # However widely depths vary, a fifth of the limit is too little.
    return np.flatnonzero(present & (ratio <= np.clip(by_chance, limit / 5, limit))).tolist()
