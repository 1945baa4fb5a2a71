"""Choosing the most variable genes, by their variance or by a module of this package."""

import numpy as np


def top_positions(scores: np.ndarray, count: int, *, with_ties: bool = False) -> np.ndarray:
    """Where the highest scores are, in rising position. NaN never counts."""
    order = np.argsort(-scores, kind="stable")[: min(count, np.count_nonzero(~np.isnan(scores)))]
    return np.flatnonzero(scores >= scores[order[-1]]) if with_ties and order.size else np.sort(order)
