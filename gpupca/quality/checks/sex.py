"""Sex from XIST and genes of the Y chromosome, against the sample sheet."""

import numpy as np
import pandas as pd

from gpupca.messages import count
from gpupca.quality.assessment import Finding
from gpupca.quality.check_result import CheckResult, conclude, not_testable
from gpupca.quality.roles import words_of
from gpupca.quality.study import Study

LEAST_LEAD = 2  # log2 units of XIST over the Y genes, or the reverse
LEAST_GAP = 3  # log2 units between a marker's expressed and silent levels
_SEXES = {"f": "female", "female": "female", "woman": "female", "m": "male", "male": "male", "man": "male"}


def check_sex(study: Study) -> CheckResult:
    if not study.sex_genes.keys() & {"XIST", "Y"}:
        return not_testable(
            "sex_mismatch", "No gene has the symbol or Ensembl id of XIST or a Y gene of human or mouse."
        )
    if not study.log_scale:
        return not_testable("sex_mismatch", "The values are not on a log scale, which the sex genes need.")
    xist = study.sex_genes["XIST"].mean(axis=1) if "XIST" in study.sex_genes else None
    y = _y_level(study.sex_genes.get("Y", np.empty(0)))
    called = np.where(study.present, _call(xist, y, study.present), "")
    column, stated = _stated_sex(study.pca.samples)
    wrong = np.isin(called, ("female", "male")) & (stated != "") & (stated != called)
    findings = []
    for row in np.flatnonzero(wrong | (called == "both")).tolist():
        levels = (f"{name} {v[row]:.1f}" for name, v in (("XIST", xist), ("Y genes", y)) if v is not None)
        evidence = f"({', '.join(levels)}, in log2 units)"
        if wrong[row]:
            text = f"is {stated[row]} in column {column} but its genes look {called[row]} {evidence}."
        else:
            text = f"expresses both XIST and Y genes {evidence}, as a mixed or an XXY sample would."
        severe = wrong[row] and xist is not None and y is not None
        message = f"{study.names[row]} {text}"
        findings.append(Finding("sex_mismatch", "fail" if severe else "warn", study.named([row]), message))
    compared = int(np.sum((called != "") & (stated != "")))
    if findings or compared:
        clear = f"XIST and Y genes agree with column {column} in {count(compared, 'sample')}."
        return conclude("sex_mismatch", findings, clear, inferred_sex=called)
    seen = ", ".join(f"{np.count_nonzero(called == sex):,} look {sex}" for sex in ("female", "male"))
    reason = f"No column gives these samples' sex as female and male, or F and M. By their genes, {seen}."
    unclear = "The sex genes in the input do not tell female from male here."
    return not_testable("sex_mismatch", reason if (called != "").any() else unclear, inferred_sex=called)


def _y_level(genes: np.ndarray) -> np.ndarray | None:
    """The mean of the higher half, because some Y genes are silent in some tissues or species."""
    return np.sort(genes, axis=1)[:, genes.shape[1] // 2 :].mean(axis=1) if genes.size else None


def _call(xist: np.ndarray | None, y: np.ndarray | None, present: np.ndarray) -> np.ndarray:
    """'female', 'male', 'both', or '' where the genes do not say."""
    if xist is None or y is None:
        return _split_at_gap(-xist if xist is not None else np.asarray(y), present)
    lower, higher = np.minimum(xist, y), np.maximum(xist, y)
    silent = np.median(lower)
    both = lower - silent >= max(LEAST_GAP, (np.median(higher) - silent) / 2)
    return np.select([both, xist - y >= LEAST_LEAD, y - xist >= LEAST_LEAD], ["both", "female", "male"], "")


def _split_at_gap(maleness: np.ndarray, present: np.ndarray) -> np.ndarray:
    """With one kind of marker there is nothing to compare it with but the other sex."""
    ordered = np.sort(maleness[present])
    gaps = np.diff(ordered)
    if gaps.max(initial=0) < LEAST_GAP:
        return np.full(len(maleness), "")
    return np.where(maleness > ordered[gaps.argmax()], "male", "female")


def _stated_sex(samples: pd.DataFrame) -> tuple[str | None, np.ndarray]:
    """The column that gives the sex, by its name or by holding only 'female' and 'male'."""
    for name, column in samples.items():
        codes, values = pd.factorize(column)
        texts = [str(value).strip().lower() for value in values] if column.dtype.kind not in "iuf" else []
        named = not words_of(str(name)).isdisjoint(("sex", "gender"))
        if (named or set(texts) <= {"female", "male"}) and any(text in _SEXES for text in texts):
            return str(name), np.array([_SEXES.get(text, "") for text in [*texts, ""]])[codes]
    return None, np.full(len(samples), "")
