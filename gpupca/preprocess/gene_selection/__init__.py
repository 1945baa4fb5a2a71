"""Choosing the most variable genes, by their variance or by a module of this package."""

import numpy as np
import pandas as pd


def top_positions(scores: np.ndarray, count: int, *, with_ties: bool = False) -> np.ndarray:
    """Where the highest scores are, in rising position. NaN never counts."""
    order = np.argsort(-scores, kind="stable")[: min(count, np.count_nonzero(~np.isnan(scores)))]
    return np.flatnonzero(scores >= scores[order[-1]]) if with_ties and order.size else np.sort(order)


def top_over_batches(scores: list[np.ndarray], count: int, *, rank_first: bool = False) -> np.ndarray:
    """Combine the batches' rankings as scanpy does, from each gene's ranks where it is among the top.

    Genes go by the number of such batches and then by their median rank, or with `rank_first` the other way.
    """
    ranks = np.argsort(np.argsort(-np.stack(scores), axis=1, kind="stable"), axis=1)
    top = pd.DataFrame(np.where(ranks < count, ranks, np.nan))
    keys = [top.median().fillna(np.inf), -top.count()]
    return np.sort(np.lexsort(keys[::-1] if rank_first else keys)[:count])
