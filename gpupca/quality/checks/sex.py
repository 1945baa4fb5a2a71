"""Sex from XIST and the genes of the Y or W chromosome, against the sample sheet."""

import numpy as np
import pandas as pd

from gpupca.messages import count, joined
from gpupca.quality.columns import words_of
from gpupca.quality.results import CheckResult, Finding, conclude, not_testable
from gpupca.quality.study import Study

GENES_USED = 3  # of each kind; the others may be silent in this tissue
LEAST_GAP = 2  # log2 units between a marker's expressed and silent levels
UNAIDED_GAP = 3  # the same, where the sheet does not show the two levels
CLEAR = 0.6  # of the way from one level to the other
_EXPRESSED_IN = {"XIST": "female", "W": "female", "Y": "male"}
_MARKER_NAMES = {"XIST": "XIST", "W": "W genes", "Y": "Y genes"}
_SEXES = {"f": "female", "female": "female", "woman": "female", "m": "male", "male": "male", "man": "male"}


def check_sex(study: Study) -> CheckResult:
    """Flag samples whose sex genes contradict the sample sheet, or show both sexes."""
    if not study.sex_genes or not study.present.any():
        reason = "No gene is known as XIST or as a gene of the Y or W chromosome."
        unlogged = "The values are neither counts nor on a log scale, which the sex genes need."
        return not_testable("sex_mismatch", reason if study.log_scale else unlogged)
    levels = {kind: _marker_level(genes[study.present], genes) for kind, genes in study.sex_genes.items()}
    column, stated = _stated_sex(study.pca.samples)
    stated = np.where(study.present, stated, "")
    called, n_agreeing = _call_sex(levels, stated, study.present)
    both = called == "both"
    findings = []
    wrong = np.flatnonzero(~both & (called != "") & (stated != "") & (stated != called))
    swap = ""
    if sorted(stated[wrong]) == ["female", "male"]:
        swap = f" {joined(study.named(wrong))} may be swapped."
    for row in np.union1d(wrong, np.flatnonzero(both)).tolist():
        values = ", ".join(f"{_MARKER_NAMES[kind]} {level[row]:.1f}" for kind, level in levels.items())
        evidence = f"({values}, in log2 units)"
        if both[row]:
            text = f"expresses the genes of both sexes {evidence}, as a mixed or an XXY sample would."
        else:
            text = f"is {stated[row]} in column “{column}” but its genes look {called[row]} {evidence}.{swap}"
        severe = not both[row] and n_agreeing[row] > 1
        message = f"{study.names[row]} {text}"
        findings.append(
            Finding(
                kind="sex_mismatch",
                severity="fail" if severe else "warn",
                samples=study.named([row]),
                message=message,
            )
        )
    compared = int(np.sum((called != "") & (stated != "")))
    if findings or compared:
        markers = joined([_MARKER_NAMES[kind] for kind in levels])
        all_clear = f"The sex of {count(compared, 'sample')} in column “{column}” agrees with {markers}."
        return conclude("sex_mismatch", findings, all_clear, inferred_sex=called)
    tally = " and ".join(f"{np.count_nonzero(called == sex):,} {sex}" for sex in ("female", "male"))
    reason = f"No column gives these samples' sex as female and male, or F and M. Their genes give {tally}."
    unclear = "The sex genes in the input do not tell female from male here."
    return not_testable("sex_mismatch", reason if (called != "").any() else unclear, inferred_sex=called)


def _call_sex(
    levels: dict[str, np.ndarray], stated: np.ndarray, present: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Each sample's sex by its genes, and how many kinds of marker speak for its likelier sex.

    The sex is "female", "male", "both", or "" where it is unclear. All arrays are (n_samples,).
    """
    # For each sex, how many kinds of its markers are expressed, and how many are silent.
    expressed = {sex: np.zeros(len(stated), int) for sex in ("female", "male")}
    silent = {sex: np.zeros(len(stated), int) for sex in ("female", "male")}
    for kind, level in levels.items():
        if references := _silent_and_expressed(kind, levels, stated, present):
            low, high = references
            position = (level - low) / (high - low)
            expressed[_EXPRESSED_IN[kind]] += present & (position >= CLEAR)
            silent[_EXPRESSED_IN[kind]] += present & (position <= 1 - CLEAR)
    female = expressed["female"] + silent["male"]
    male = expressed["male"] + silent["female"]
    both = (expressed["female"] > 0) & (expressed["male"] > 0)
    called = np.select(
        [both, (female > 0) & (male == 0), (male > 0) & (female == 0)], ["both", "female", "male"], ""
    )
    return called, np.maximum(female, male)


def _marker_level(of_present: np.ndarray, genes: np.ndarray) -> np.ndarray:
    """Each sample's highest value among the genes that reach highest and range widest.

    `genes` is (n_samples, n_genes), and `of_present` holds its rows of the samples that have counts.
    """
    rank = np.argsort(of_present.min(axis=0) - 2 * of_present.max(axis=0), kind="stable")
    return genes[:, rank[: min(GENES_USED, (len(rank) + 1) // 2)]].max(axis=1).astype(float)


def _silent_and_expressed(
    kind: str, levels: dict[str, np.ndarray], stated: np.ndarray, present: np.ndarray
) -> tuple[float, float] | None:
    """A marker's silent and expressed levels: from the sheet's two sexes, the other marker, or a gap."""
    level = levels[kind]
    expressing = stated == _EXPRESSED_IN[kind]
    candidates = [(level[(stated != "") & ~expressing], level[expressing], LEAST_GAP)]
    if kind != "W" and {"XIST", "Y"} <= levels.keys():
        lower, higher = np.sort([levels["XIST"][present], levels["Y"][present]], axis=0)
        candidates.append((lower, higher, UNAIDED_GAP))
    else:
        ordered = np.sort(level[present])
        gaps = np.diff(ordered)
        if gaps.max(initial=0) >= UNAIDED_GAP:
            split = gaps.argmax() + 1
            candidates.append((ordered[:split], ordered[split:], UNAIDED_GAP))
    for low, high, least in candidates:
        if low.size and high.size and np.median(high) - np.median(low) >= least:
            return float(np.median(low)), float(np.median(high))
    return None


def _stated_sex(samples: pd.DataFrame) -> tuple[str | None, np.ndarray]:
    """The column that gives the sex, by its name or by holding only 'female' and 'male'."""
    for name, column in samples.items():
        codes, values = pd.factorize(column)
        texts = [str(value).strip().lower() for value in values] if column.dtype.kind not in "iuf" else []
        named = not words_of(str(name)).isdisjoint(("sex", "gender"))
        if (named or set(texts) <= {"female", "male"}) and any(text in _SEXES for text in texts):
            return str(name), np.array([_SEXES.get(text, "") for text in [*texts, ""]])[codes]
    return None, np.full(len(samples), "")
