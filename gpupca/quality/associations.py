"""How much of each principal component each covariate explains."""

import numpy as np
import pandas as pd
from scipy import special

from gpupca.quality.assessment import Association
from gpupca.quality.covariates import codes_of
from gpupca.quality.statistics import benjamini_hochberg, fraction, level_means

SIGNIFICANT = 0.05
LEAST_R2 = 0.1  # among many samples, far weaker links are significant but drive nothing


def associate(scores: np.ndarray, covariates: pd.DataFrame) -> tuple[Association, ...]:
    """Adjusted R² and an F test for each pair, with false discovery rates over all pairs."""
    tests = []
    totals = squares_about_mean(scores)
    for name, column in covariates.items():
        known = column.notna().to_numpy()
        values, total = (scores, totals) if known.all() else (scores[known], None)
        explained, df = _explained(values, column[known])
        if 0 < df < len(values) - 1:
            r2 = fraction(explained, squares_about_mean(values) if total is None else total)
            adjusted, p = f_test(r2, df, len(values) - 1 - df)
            tests += [(str(name), pc + 1, float(adjusted[pc]), p[pc]) for pc in range(len(p))]
    rates = benjamini_hochberg(np.array([test[3] for test in tests]))
    return tuple(Association(*test[:3], float(q)) for test, q in zip(tests, rates, strict=True))


def drivers(associations: tuple[Association, ...]) -> list[Association]:
    """The associations that matter, strongest first."""
    return sorted((a for a in associations if a.q <= SIGNIFICANT and a.r2 >= LEAST_R2), key=lambda a: -a.r2)


def f_test(r2: np.ndarray, df: int, residual_df: int) -> tuple[np.ndarray, np.ndarray]:
    """Adjusted R², not below 0, and the p value."""
    left = np.clip(1 - r2, 0, 1)
    adjusted = np.maximum(1 - left * (df + residual_df) / residual_df, 0)
    return adjusted, special.betainc(residual_df / 2, df / 2, left)


def squares_about_mean(values: np.ndarray) -> np.ndarray:
    return len(values) * values.var(axis=0)


def squares_between(values: np.ndarray, codes: np.ndarray) -> np.ndarray:
    """Each column's sum of squares between the levels."""
    means, sizes = level_means(values, codes)
    return sizes @ (means - sizes @ means / sizes.sum()) ** 2


def variance_explained(associations: tuple[Association, ...], ratio: np.ndarray) -> dict[str, float]:
    """Each covariate's fraction of all variance, summed over the tested components."""
    fractions: dict[str, float] = {}
    for found in associations:
        fractions[found.covariate] = fractions.get(found.covariate, 0) + found.r2 * float(ratio[found.pc - 1])
    return fractions


def _explained(values: np.ndarray, column: pd.Series) -> tuple[np.ndarray, int]:
    """Sums of squares that the column explains, and its degrees of freedom."""
    if isinstance(column.dtype, pd.CategoricalDtype):
        return squares_between(values, codes_of(column)), column.nunique() - 1
    x = column.to_numpy() - column.mean()
    return fraction((x @ values) ** 2, x @ x), 1
