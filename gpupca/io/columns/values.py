"""Whether one column is a sample, going by how its values compare with the samples'."""

from enum import IntEnum

import numpy as np

from gpupca.io.columns.compare import ALIKE, CORRELATED, UNLIKE, Comparison


class Role(IntEnum):
    SAMPLE = 0
    ANNOTATION = 1
    UNCLEAR = 2


def role_by_values(comparison: Comparison, column: int, samples: np.ndarray, *, has_sheet: bool) -> Role:
    """The role of a column that is not plainly one of the `samples`."""
    unclear = Role.ANNOTATION if has_sheet else Role.UNCLEAR  # a sheet that lacks it tips the balance
    if comparison.detected[column] == 0:
        if comparison.n_present[column] and comparison.lowest[column] == 0:
            return Role.SAMPLE  # an empty library
        return unclear if comparison.fractional[column] else Role.ANNOTATION  # which may have been logged
    correlation = comparison.correlation[column, samples].max()
    resemblance = comparison.resemblance[column, samples].max()
    are_logs = not comparison.is_unlogged[samples].any()
    if not is_of_kind(comparison, column, samples):
        may_be_log = are_logs and comparison.fractional[column] > 0 and resemblance > ALIKE
        is_close = correlation > CORRELATED and resemblance > UNLIKE
        return unclear if may_be_log or is_close else Role.ANNOTATION
    if _passes_among_unrelated(comparison, column, samples):
        return Role.SAMPLE
    # A ratio, a CV or a score says more of how the samples differ than of how high they are.
    excess = comparison.with_variation(column, samples) - max(correlation, 0)
    if excess > comparison.chance:
        return Role.ANNOTATION if excess > comparison.chance + 0.1 else unclear
    if comparison.detected[column] < 0.7 * np.median(comparison.detected[samples]):
        return _sparse_role(comparison, column, samples, unclear)
    # The better a column follows the samples, the less alike it need be.
    if resemblance + max(correlation - 0.1, 0) / 2 > ALIKE and resemblance > 0.8 * UNLIKE:
        if correlation > CORRELATED / 2:
            return Role.SAMPLE
        # Shuffling a sample's genes keeps its depth and its quartiles, and its row in the sheet.
        is_narrow = comparison.dispersion[column] < ALIKE * comparison.dispersion[samples].min()
        is_too_low = 10 * comparison.high[column] < comparison.high[samples].min()
        if is_narrow or is_too_low or _is_too_deep(comparison, column, samples):
            return unclear
        return Role.UNCLEAR if has_sheet else Role.SAMPLE
    is_alike = resemblance > UNLIKE * min(1, len(comparison.values) / 100)  # a few genes show little
    is_related = correlation > (
        CORRELATED / 2 if are_logs else max(CORRELATED, 0.75 * _usual(comparison, samples))
    )
    return unclear if is_alike or is_related else Role.ANNOTATION


def _usual(comparison: Comparison, samples: np.ndarray, quantile: float = 0.5) -> float:
    """The correlation between two samples."""
    pairs = comparison.correlation[np.ix_(samples, samples)][np.triu_indices(samples.sum(), 1)]
    return float(np.quantile(pairs, quantile)) if len(pairs) else 0.0


def _is_too_deep(comparison: Comparison, column: int, samples: np.ndarray) -> bool:
    return bool(comparison.high[column] > 4 * comparison.high[samples].max())


def _passes_among_unrelated(comparison: Comparison, column: int, samples: np.ndarray) -> bool:
    """Where the samples hardly agree with each other, a column need only be roughly like them."""
    resemblance = comparison.resemblance[column, samples].max()
    if comparison.is_centered[samples].all() and _usual(comparison, samples, 0) < CORRELATED / 3:  # z-scores
        return bool(comparison.is_centered[column] or resemblance > UNLIKE / 2)
    error = 2 / np.sqrt(len(comparison.values))  # of a correlation
    if _usual(comparison, samples) > CORRELATED / 3 + error:
        return False
    if np.median(comparison.detected[samples]) < 0.3:  # cells
        return bool(resemblance > UNLIKE / 2)
    is_odd = _is_too_deep(comparison, column, samples) or (_is_binary(comparison, column) and error < 0.3)
    resemblance = np.minimum(comparison.resemblance[column], comparison.resemblance[:, column])[samples].max()
    return bool(resemblance > UNLIKE * (1 - error) and not is_odd)


def _is_binary(comparison: Comparison, column: int) -> bool:
    values = comparison.values[:, column]
    return not ((values > comparison.lowest[column]) & (values < comparison.highest[column])).any()


def _sparse_role(comparison: Comparison, column: int, samples: np.ndarray, unclear: Role) -> Role:
    """A column that is at its lowest far more often than the samples are: few reads, or a flag."""
    if (
        comparison.fractional[column] == 0
        and comparison.lowest[column] > comparison.lowest[samples].max() >= 0
    ):
        return Role.ANNOTATION  # few reads would leave zeros, where this has a floor of its own
    if _is_binary(comparison, column):
        # Among more than a few genes with one read, some would have had a second.
        is_flag = comparison.detected[column] > max(0.1, 20 / len(comparison.values))
        return Role.ANNOTATION if is_flag else unclear
    return Role.SAMPLE if comparison.follows(column, samples) else unclear


def is_of_kind(comparison: Comparison, column: int, samples: np.ndarray) -> bool:
    # With few reads, none may be shared out among genes, and an empty library is whole in any unit.
    is_shallow = comparison.lowest[column] == 0 and comparison.detected[column] < 0.5
    is_whole = comparison.fractional[column] == 0
    return bool(comparison.of_kind[column, samples].any() or (is_shallow and is_whole))


def is_rescaled(comparison: Comparison, column: int, samples: np.ndarray) -> bool:
    """Whether a column is like an unlogged sample in all but its unit, which may make it fractional."""
    is_alike = (comparison.correlation[column] > CORRELATED) & (comparison.resemblance[column] > ALIKE)
    return bool(comparison.is_unlogged[column] and (is_alike & comparison.is_unlogged)[samples].any())
