"""Components of summed cells that only reflect which cell types each sample holds."""

import numpy as np
import pandas as pd

from gpupca.quality.assessment import Finding
from gpupca.quality.check_result import CheckResult, conclude
from gpupca.quality.roles import words_of
from gpupca.quality.statistics import cross_table, fraction

COMPOSITION = "composition"
LEADING = 3  # components
ONLY = 0.8  # of a component's variance
_SHARED = 0.9  # of the samples hold a cell type
_FEWEST_CELLS = 3  # of a type in a sample that holds it; one or two may be misassigned
_TYPE_WORDS = (
    "celltype",
    "type",
    "annotation",
    "cluster",
    "clusters",
    "leiden",
    "louvain",
)  # likeliest first
_MOST_TYPES = 200


def type_column(cells: pd.DataFrame, samples: pd.DataFrame) -> str | None:
    """The column that is named like cell types, and is not constant within each of the `samples`."""
    varying = cells.columns.difference(samples.columns, sort=False)
    named = (name for word in _TYPE_WORDS for name in varying if word in words_of(str(name)))
    return next((name for name in named if cells[name].nunique() <= _MOST_TYPES), None)


def shared_types(types: np.ndarray, samples: np.ndarray) -> np.ndarray:
    """New codes for the cells, with one for all the types that some samples lack.

    A treatment can move a type's cells into a cluster of their own, which is a change of expression.
    """
    types = np.where(types >= 0, types, types.max() + 1)
    shared = (cross_table(types, samples) >= _FEWEST_CELLS).mean(axis=1) >= _SHARED
    return np.unique(np.where(shared, np.arange(len(shared)), -1), return_inverse=True)[1][types]


def check_composition(scores: np.ndarray, expected: np.ndarray, cells: pd.DataFrame) -> CheckResult:
    """Compare the samples' scores with those `expected` if each type were the same in every sample.

    `cells` counts each sample's cells of each type.
    """
    scores, expected = (
        values[:, :LEADING] - values[:, :LEADING].mean(axis=0) for values in (scores, expected)
    )
    explained = 1 - fraction(((scores - expected) ** 2).sum(axis=0), (scores**2).sum(axis=0))
    fractions = cells.div(cells.sum(axis=1), axis=0)
    findings = []
    for pc in np.flatnonzero((explained >= ONLY) & scores.any(axis=0)).tolist():
        name = fractions.mul(scores[:, pc], axis=0).sum().abs().idxmax()
        message = (
            f"PC{pc + 1} of the summed samples is cell-type composition, which accounts for "
            f"{explained[pc]:.0%} of it: {name} makes up {fractions[name].min():.0%} to "
            f"{fractions[name].max():.0%} of a sample's cells. To compare expression, sum each type apart."
        )
        findings.append(Finding(COMPOSITION, "warn", (), message))
    most = max(explained.max(), 0)
    all_clear = (
        f"Cell-type composition accounts for at most {most:.0%} of a leading component of the summed samples."
    )
    return conclude(COMPOSITION, findings, all_clear)
