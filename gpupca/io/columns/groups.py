"""Sets of columns that are alike. The samples are the largest, unless a sheet names them."""

import numpy as np

from gpupca.io.columns.compare import ALIKE, CORRELATED, UNLIKE, Comparison

_EVEN = 0.42  # a Gini coefficient between that of uniform numbers and that of counts


def agreement(comparison: Comparison) -> np.ndarray:
    """Which pairs of different columns agree as two samples of a study do."""
    others = ~np.eye(len(comparison.high), dtype=bool)
    return _is_linked(comparison) & (comparison.correlation > CORRELATED) & others


def _is_linked(comparison: Comparison) -> np.ndarray:
    """Which pairs of columns are of one kind and distributed alike, or less so if they are correlated."""
    least = np.where(comparison.correlation > CORRELATED, (ALIKE + UNLIKE) / 2, ALIKE)
    least[np.outer(comparison.is_centered, comparison.is_centered)] = UNLIKE
    linked = comparison.of_kind & (comparison.resemblance > least) & (comparison.detected > 0)
    return linked & linked.T


def _groups(linked: np.ndarray) -> list[np.ndarray]:
    """The masks of the sets of two or more columns that links connect."""
    reach = linked | np.eye(len(linked), dtype=bool)
    while ((wider := reach.astype(np.float32) @ reach > 0) != reach).any():
        reach = wider
    return [group for group in np.unique(reach, axis=0)[::-1] if group.sum() > 1]


def _support(comparison: Comparison, group: np.ndarray, weights: np.ndarray) -> float:
    """A group's size. P-values, fold changes, ids and positions come in groups too, and count for less."""
    agree = agreement(comparison)[np.ix_(group, group)].any(axis=1).all()
    are_changes = comparison.negative[group].mean() > 0.35 and not agree
    are_even = (comparison.is_unlogged & (comparison.gini < _EVEN))[group].mean() > 0.5
    is_usual_annotation = comparison.is_proportion[group].all() or are_changes or are_even
    return float(weights[group].sum()) / (4 if is_usual_annotation else 1)


def largest_group(comparison: Comparison, weights: np.ndarray) -> np.ndarray:
    groups = _groups(_is_linked(comparison))
    varies = comparison.detected > 0
    if not groups and comparison.of_kind[np.ix_(varies, varies)].all():
        return np.arange(len(weights)) == comparison.detected.argmax()
    return max(groups, key=lambda group: _support(comparison, group, weights), default=weights < 0)


def are_second_set(comparison: Comparison, others: np.ndarray, samples: np.ndarray) -> np.ndarray:
    """A mask of the `others` that agree among themselves and hold the samples' kind of unlogged values.

    Another tissue hardly correlates with the first. Lengths and positions are spread too evenly to pass.
    """
    is_alike = (comparison.of_kind & (comparison.resemblance > UNLIKE))[:, samples].any(axis=1)
    candidates = others & is_alike & comparison.is_unlogged & comparison.is_unlogged[samples].all()
    return candidates & agreement(comparison)[:, candidates].any(axis=1)


def are_rivals(
    comparison: Comparison, aside: np.ndarray, samples: np.ndarray, weights: np.ndarray
) -> np.ndarray:
    """A mask of the columns to be set aside that could as well be the samples, or a second set of them."""
    rivals = np.zeros(len(aside), bool)
    for group in _groups(_is_linked(comparison) & np.outer(aside, aside)):
        correlation = comparison.correlation[np.ix_(group, group)]
        # A gene's start and end agree better than any two samples do.
        are_replicates = ((correlation > CORRELATED) & (correlation < 0.999)).any(axis=1).all()
        is_large = _support(comparison, group, weights) >= _support(comparison, samples, weights)
        if is_large or (are_replicates and comparison.is_unlogged[group].all()):
            rivals |= group
    return rivals
