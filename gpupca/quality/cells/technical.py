"""Leading components of cells that follow depth, or the mitochondrial or ribosomal fraction."""

import numpy as np
import pandas as pd

from gpupca.quality.assessment import Finding
from gpupca.quality.associations import associate
from gpupca.quality.check_result import CheckResult, conclude
from gpupca.quality.roles import joined

TECHNICAL_COMPONENT = "technical_component"
MEASURES = {
    "depth": "depth",
    "mito_fraction": "mitochondrial fraction",
    "ribo_fraction": "ribosomal fraction",
}
LEADING = 5  # components
FOLLOWS = 0.5  # R²: most of the component


def check_technical_components(scores: np.ndarray, metrics: pd.DataFrame, types: np.ndarray) -> CheckResult:
    """Warn of a component that follows a measure, both over all cells and within their `types`."""
    scores = scores[:, :LEADING]
    measures = metrics.filter(list(MEASURES)).rename(columns=MEASURES)
    measures["depth"] = np.log1p(measures["depth"])
    # Cell types differ in all three measures. A technical effect also shows among the cells of one type.
    within = associate(_within(pd.DataFrame(scores), types).to_numpy(), _within(measures, types))
    within_r2 = {(link.covariate, link.pc): link.r2 for link in within}
    strongest = {
        link.pc: link
        for link in sorted(associate(scores, measures), key=lambda link: (link.pc, link.r2))
        if min(link.r2, within_r2.get((link.covariate, link.pc), 0)) >= FOLLOWS
    }
    columns = {phrase: name for name, phrase in MEASURES.items()}
    findings = []
    for pc, link in strongest.items():
        message = (
            f"PC{pc} follows the cells' {link.covariate} (R² {link.r2:.2f}), also within clusters, so it may "
            "be technical and not biological."
        )
        findings.append(
            Finding(TECHNICAL_COMPONENT, "warn", (), message, pcs=(pc,), column=columns[link.covariate])
        )
    all_clear = f"Within clusters, no leading component follows the cells' {joined(list(measures))}."
    return conclude(TECHNICAL_COMPONENT, findings, all_clear)


def _within(table: pd.DataFrame, codes: np.ndarray) -> pd.DataFrame:
    return table - table.groupby(codes).transform("mean")
