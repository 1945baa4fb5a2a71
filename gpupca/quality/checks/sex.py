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
_TITLES = {"XIST": "XIST", "W": "W genes", "Y": "Y genes"}
_SEXES = {"f": "female", "female": "female", "woman": "female", "m": "male", "male": "male", "man": "male"}


def check_sex(study: Study) -> CheckResult:
    if not study.sex_genes or not study.present.any():
        reason = "No gene is known as XIST or as a gene of the Y or W chromosome."
        unlogged = "The values are neither counts nor on a log scale, which the sex genes need."
        return not_testable("sex_mismatch", reason if study.log_scale else unlogged)
    levels = {kind: _level(genes[study.present], genes) for kind, genes in study.sex_genes.items()}
    column, stated = _stated_sex(study.pca.samples)
    stated = np.where(study.present, stated, "")
    # The number of kinds of marker that speak for each sex, by being expressed or by being silent.
    expressed, silent = ({sex: np.zeros(len(stated), int) for sex in ("female", "male")} for _ in range(2))
    for kind, level in levels.items():
        if references := _references(kind, levels, stated, study.present):
            position = (level - references[0]) / (references[1] - references[0])
            expressed[_EXPRESSED_IN[kind]] += study.present & (position >= CLEAR)
            silent[_EXPRESSED_IN[kind]] += study.present & (position <= 1 - CLEAR)
    female, male = expressed["female"] + silent["male"], expressed["male"] + silent["female"]
    both = (expressed["female"] > 0) & (expressed["male"] > 0)
    called = np.select(
        [both, (female > 0) & (male == 0), (male > 0) & (female == 0)], ["both", "female", "male"], ""
    )
    findings = []
    wrong = np.flatnonzero(~both & (called != "") & (stated != "") & (stated != called))
    swap = (
        f" {joined(study.named(wrong))} may be swapped."
        if sorted(stated[wrong]) == ["female", "male"]
        else ""
    )
    for row in np.union1d(wrong, np.flatnonzero(both)).tolist():
        values = ", ".join(f"{_TITLES[kind]} {level[row]:.1f}" for kind, level in levels.items())
        evidence = f"({values}, in log2 units)"
        if both[row]:
            text = f"expresses the genes of both sexes {evidence}, as a mixed or an XXY sample would."
        else:
            text = f"is {stated[row]} in column “{column}” but its genes look {called[row]} {evidence}.{swap}"
        severe = not both[row] and max(female[row], male[row]) > 1
        message = f"{study.names[row]} {text}"
        findings.append(Finding("sex_mismatch", "fail" if severe else "warn", study.named([row]), message))
    compared = int(np.sum((called != "") & (stated != "")))
    if findings or compared:
        markers = joined([_TITLES[kind] for kind in levels])
        clear = f"The sex of {count(compared, 'sample')} in column “{column}” agrees with {markers}."
        return conclude("sex_mismatch", findings, clear, inferred_sex=called)
    seen = " and ".join(f"{np.count_nonzero(called == sex):,} {sex}" for sex in ("female", "male"))
    reason = f"No column gives these samples' sex as female and male, or F and M. Their genes give {seen}."
    unclear = "The sex genes in the input do not tell female from male here."
    return not_testable("sex_mismatch", reason if (called != "").any() else unclear, inferred_sex=called)


def _level(present: np.ndarray, genes: np.ndarray) -> np.ndarray:
    """Each sample's highest value among the genes that reach highest and range widest."""
    rank = np.argsort(present.min(axis=0) - 2 * present.max(axis=0), kind="stable")
    return genes[:, rank[: min(GENES_USED, (len(rank) + 1) // 2)]].max(axis=1).astype(float)


def _references(
    kind: str, levels: dict[str, np.ndarray], stated: np.ndarray, present: np.ndarray
) -> tuple[float, float] | None:
    """A marker's silent and expressed levels: from the sheet's two sexes, the other marker, or a gap."""
    level, expressing = levels[kind], stated == _EXPRESSED_IN[kind]
    candidates = [(level[(stated != "") & ~expressing], level[expressing], LEAST_GAP)]
    if kind != "W" and {"XIST", "Y"} <= levels.keys():
        lower, higher = np.sort([levels["XIST"][present], levels["Y"][present]], axis=0)
        candidates.append((lower, higher, UNAIDED_GAP))
    elif (gaps := np.diff(ordered := np.sort(level[present]))).max(initial=0) >= UNAIDED_GAP:
        candidates.append((ordered[: gaps.argmax() + 1], ordered[gaps.argmax() + 1 :], UNAIDED_GAP))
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
