"""What can be said of one sample, which has no others to be compared with."""

import numpy as np
import pandas as pd

from gpupca.quality.assess import SAMPLE_KINDS
from gpupca.quality.assessment import Assessment, Clustering, Finding
from gpupca.quality.check_result import conclude, not_testable
from gpupca.quality.design import Design
from gpupca.quality.revision import revised

_ALONE = "One sample has no others to be compared with. The reference option takes those of an earlier run."


def assess_lone_sample(
    samples: pd.DataFrame, values: np.ndarray, design: Design, reason: str = _ALONE
) -> Assessment:
    """No check can be made, for that `reason`, except that a sample without a single count fails."""
    name, metrics = samples.index[0], pd.DataFrame({"cluster": 1, "status": "pass"}, samples.index)
    summary = "A single sample has no components and no clusters."
    if ((values >= 0) & (values % 1 == 0)).all():
        metrics = metrics.assign(depth=values.sum(dtype=float), detected=np.count_nonzero(values))
        summary = f"{name} has {values.sum(dtype=float):,.0f} counts in {np.count_nonzero(values):,} genes."
    results = {kind: not_testable(kind, reason) for kind in SAMPLE_KINDS}
    if not values.any():
        empty = Finding("low_depth", "fail", (name,), f"{name} is zero for every gene.")
        results["low_depth"] = conclude("low_depth", [empty], "")
    blank = Assessment(
        cells=False,
        group=None,
        group_reason="One sample forms no groups.",
        batch=None,
        checks=(),
        findings=(),
        clustering=Clustering(1, {}, summary),
        n_informative=0,
        components=(),
        associations=(),
        covariates=samples.iloc[:, :0],
        skipped={},
        metrics=metrics,
        distances=None,
    )
    return revised(blank, list(results.values()))
