"""Whether each column of one measure is a sample or an annotation, going by its values and its name.

`column_roles` is the way in. Unless a docstring says otherwise, `values` is (n_genes, n_columns), and masks
and `weights` (how many columns each stands for) are (n_columns,).
"""

import re
from collections import defaultdict
from collections.abc import Sequence
from enum import IntEnum

import numpy as np
import pandas as pd

from gpupca.io import headers
from gpupca.io.columns.compare import (
    ALIKE,
    CORRELATED,
    UNLIKE,
    Comparison,
    are_proportions,
    evenly_spaced,
    fractional_part,
)
from gpupca.io.columns.derived import derived_columns

_FEWEST_GENES = 10  # for a column's values to show anything
_MOST_VALUES = 2**18  # that are compared
_MOST_EXAMINED = 200  # columns, one by one
_FEW_COLUMNS = 12  # up to which replicates too are tested for being summaries of others
_EVEN_GINI = 0.42  # a Gini coefficient between that of uniform numbers and that of counts

# A series is a large set of columns of one kind, with names of one form, which are judged together.
_SHORTEST_SERIES = 50  # columns
_SERIES_EXAMINED = 16  # columns, which stand for a series
_MOST_SERIES_VALUES = 2**17  # from which the columns' kinds are told


class Role(IntEnum):
    """What a column of numbers is taken for."""

    SAMPLE = 0
    ANNOTATION = 1
    UNCLEAR = 2


def find_series(column_names: Sequence[str], values: np.ndarray, named: np.ndarray) -> list[np.ndarray]:
    """Gives the positions of each large set of like columns, such as cells, where a few stand for all."""
    if len(column_names) <= _MOST_EXAMINED:
        return []
    some = values[evenly_spaced(len(values), max(100, _MOST_SERIES_VALUES // len(column_names)))]
    # One bit of a column's kind is for fractions, and one for proportions.
    kinds = (fractional_part(some) > 0.1) + 2 * are_proportions(some)
    forms = [form(name) for name in column_names]
    sets: dict[tuple[str, int, bool], list[int]] = defaultdict(list)
    for column, key in enumerate(zip(forms, kinds.tolist(), named.tolist(), strict=True)):
        sets[key].append(column)
    series = [np.array(members) for members in sets.values() if len(members) >= _SHORTEST_SERIES]
    # Annotations stand at the ends of a table, so those in the middle of very many are grouped by kind alone.
    single = sorted(
        column for members in sets.values() if len(members) < _SHORTEST_SERIES for column in members
    )
    middle = np.array(single[_MOST_EXAMINED // 2 : -_MOST_EXAMINED // 2], int)
    keys = 2 * kinds[middle] + named[middle]  # one number for each pair of the two
    return series + [middle[keys == key] for key in np.unique(keys)]


def replicates(column_names: Sequence[str]) -> list[list[int]]:
    """Gives the positions of each set of column names with one stem; no sets if there are very many."""
    if len(column_names) > 2 * _MOST_EXAMINED:
        return []
    groups = defaultdict(list)
    for column, name in enumerate(column_names):
        groups[stem(name)].append(column)
    return list(groups.values())


def are_named_replicates(column_names: Sequence[str], among: np.ndarray) -> np.ndarray:
    """Gives a mask (n_columns,) of the names in the mask `among` that share their stem with another.

    Numbered names need only share their form.
    """
    stems = pd.Series([stem(name) for name in column_names])[among]
    forms = pd.Series([form(name) for name in column_names])[among]
    shared = stems.duplicated(keep=False) | (forms.duplicated(keep=False) & forms.str.contains("0"))
    is_letter = stems == "*"
    if is_letter.sum() < 3:  # as of limma's `t` and `B`
        shared &= ~is_letter
    return np.isin(np.arange(len(column_names)), shared.index[shared])


def stem(name: str) -> str:
    """Gives what replicates have in common: the name without numbers, a barcode or a last single letter."""
    without_numbers = re.sub(r"\d+", "#", re.sub("[ACGT]{6,}", "ACGT", name))
    return re.sub(r"(?<![^\W\d_])[^\W\d_]$", "*", without_numbers)


def form(name: str) -> str:
    """Gives the pattern of a name's letters, numbers and punctuation: `aa_0` for `WT_12`."""
    return re.sub(r"[^\W\d_]", "a", re.sub(r"\d+", "0", name))


def agreement(comparison: Comparison) -> np.ndarray:
    """Gives a mask (n_columns, n_columns) of the pairs of different columns that agree as samples do."""
    others = ~np.eye(len(comparison.high), dtype=bool)
    return _is_linked(comparison) & (comparison.correlation > CORRELATED) & others


def _is_linked(comparison: Comparison) -> np.ndarray:
    """Which pairs of columns are of one kind and distributed alike, or less so if they are correlated."""
    least = np.where(comparison.correlation > CORRELATED, (ALIKE + UNLIKE) / 2, ALIKE)
    least[np.outer(comparison.is_centered, comparison.is_centered)] = UNLIKE
    linked = comparison.of_kind & (comparison.resemblance > least) & (comparison.detected > 0)
    return linked & linked.T


def _linked_groups(linked: np.ndarray) -> list[np.ndarray]:
    """The masks of the sets of two or more columns that links connect."""
    reach = linked | np.eye(len(linked), dtype=bool)
    while ((wider := reach.astype(np.float32) @ reach > 0) != reach).any():
        reach = wider
    return [group for group in np.unique(reach, axis=0)[::-1] if group.sum() > 1]


def _support(comparison: Comparison, group: np.ndarray, weights: np.ndarray) -> float:
    """Gives a group's size. P-values, fold changes, ids and positions come in groups too, and count less."""
    agree = agreement(comparison)[np.ix_(group, group)].any(axis=1).all()
    are_changes = comparison.negative[group].mean() > 0.35 and not agree
    are_even = (comparison.is_unlogged & (comparison.gini < _EVEN_GINI))[group].mean() > 0.5
    is_usual_annotation = comparison.is_proportion[group].all() or are_changes or are_even
    return float(weights[group].sum()) / (4 if is_usual_annotation else 1)


def largest_group(comparison: Comparison, weights: np.ndarray) -> np.ndarray:
    """Gives a mask (n_columns,) of the likeliest samples: the best supported group of like columns.

    If there is no group, it holds the most detected column if all are of one kind, and else none.
    """
    groups = _linked_groups(_is_linked(comparison))
    varies = comparison.detected > 0
    if not groups and comparison.of_kind[np.ix_(varies, varies)].all():
        return np.arange(len(weights)) == comparison.detected.argmax()
    no_columns = np.zeros(len(weights), bool)
    return max(groups, key=lambda group: _support(comparison, group, weights), default=no_columns)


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
    for group in _linked_groups(_is_linked(comparison) & np.outer(aside, aside)):
        correlation = comparison.correlation[np.ix_(group, group)]
        # A gene's start and end agree better than any two samples do.
        are_replicates = ((correlation > CORRELATED) & (correlation < 0.999)).any(axis=1).all()
        is_large = _support(comparison, group, weights) >= _support(comparison, samples, weights)
        if is_large or (are_replicates and comparison.is_unlogged[group].all()):
            rivals |= group
    return rivals


def role_by_values(comparison: Comparison, column: int, samples: np.ndarray, *, has_sheet: bool) -> Role:
    """Gives the role of the column at position `column`, which is not plainly one of the `samples`."""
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
    cutoff = CORRELATED / 2 if are_logs else max(CORRELATED, 0.75 * _sample_correlation(comparison, samples))
    is_related = correlation > cutoff
    return unclear if is_alike or is_related else Role.ANNOTATION


def _sample_correlation(comparison: Comparison, samples: np.ndarray, quantile: float = 0.5) -> float:
    """Gives a quantile of the correlations between pairs of samples, or 0 if there is no pair."""
    pairs = comparison.correlation[np.ix_(samples, samples)][np.triu_indices(samples.sum(), 1)]
    return float(np.quantile(pairs, quantile)) if len(pairs) else 0.0


def _is_too_deep(comparison: Comparison, column: int, samples: np.ndarray) -> bool:
    return bool(comparison.high[column] > 4 * comparison.high[samples].max())


def _passes_among_unrelated(comparison: Comparison, column: int, samples: np.ndarray) -> bool:
    """Whether the samples hardly agree with each other, and the column is at least roughly like them."""
    resemblance = comparison.resemblance[column, samples].max()
    if (
        comparison.is_centered[samples].all() and _sample_correlation(comparison, samples, 0) < CORRELATED / 3
    ):  # z-scores
        return bool(comparison.is_centered[column] or resemblance > UNLIKE / 2)
    error = 2 / np.sqrt(len(comparison.values))  # of a correlation
    if _sample_correlation(comparison, samples) > CORRELATED / 3 + error:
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
    """Gives the role of a column that is at its lowest far more often than samples: few reads, or a flag."""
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
    """Whether a column holds the same kind of values as one of the `samples`, or is whole and shallow."""
    # With few reads, none may be shared out among genes, and an empty library is whole in any unit.
    is_shallow = comparison.lowest[column] == 0 and comparison.detected[column] < 0.5
    is_whole = comparison.fractional[column] == 0
    return bool(comparison.of_kind[column, samples].any() or (is_shallow and is_whole))


def is_rescaled(comparison: Comparison, column: int, samples: np.ndarray) -> bool:
    """Whether a column is like an unlogged sample in all but its unit, which may make it fractional."""
    is_alike = (comparison.correlation[column] > CORRELATED) & (comparison.resemblance[column] > ALIKE)
    return bool(comparison.is_unlogged[column] and (is_alike & comparison.is_unlogged)[samples].any())


def column_roles(column_names: Sequence[str], values: np.ndarray, named: np.ndarray) -> np.ndarray:
    """Gives the `Role` of each column (n_columns,) of `values` (n_genes, n_columns).

    `named` (n_columns,) is a mask of the columns that are known to be samples.
    """
    if named.all() or len(column_names) == 1:
        return np.full(len(column_names), Role.SAMPLE)
    if len(values) < _FEWEST_GENES:
        is_statistic = _are_statistics(column_names) & ~named
        if is_statistic.all():
            return np.full(len(column_names), Role.SAMPLE)
        return np.where(is_statistic, Role.ANNOTATION, Role.SAMPLE)
    series = find_series(column_names, values, named)
    weights = np.ones(len(column_names))  # how many columns each stands for
    for members in series:
        chosen = members[evenly_spaced(len(members), _SERIES_EXAMINED)]
        weights[members] = 0
        weights[chosen] = len(members) / len(chosen)
    examined = np.flatnonzero(weights)

    def for_all_columns(found: np.ndarray) -> np.ndarray:
        """Spreads findings (n_examined,) over all columns. A series goes by the majority."""
        result = np.zeros(len(column_names), found.dtype)
        result[examined] = found
        for members in series:
            result[members] = np.bincount(result[members[weights[members] > 0]]).argmax()
        return result

    rows = evenly_spaced(len(values), _MOST_VALUES // len(examined))
    comparison = Comparison(values[rows][:, examined].astype(float))
    if not comparison.n_present.any():
        return np.full(len(column_names), Role.SAMPLE)
    alike = named[examined] if named.any() else largest_group(comparison, weights[examined])
    if not alike.any():
        return np.full(len(column_names), Role.UNCLEAR)
    sources = alike | (comparison.of_kind & (comparison.resemblance > UNLIKE))[:, alike].any(axis=1)
    groups = replicates(column_names)
    suspects = weights == 1
    if (
        len(column_names) > _FEW_COLUMNS
    ):  # then the search is slow, and the larger sets of replicates are spared it
        least = max(3, max(map(len, groups), default=0) / 2)
        suspects[[column for group in groups if len(group) >= least for column in group]] = False
    computed = derived_columns(values, for_all_columns(sources), suspects, groups)[examined]
    examined_names = [column_names[column] for column in examined.tolist()]
    roles = _judge(
        examined_names,
        comparison,
        alike=alike,
        computed=computed,
        named=named[examined],
        weights=weights[examined],
    )
    return for_all_columns(roles)


def _judge(
    column_names: list[str],
    comparison: Comparison,
    *,
    alike: np.ndarray,
    computed: np.ndarray,
    named: np.ndarray,
    weights: np.ndarray,
) -> np.ndarray:
    """Gives the `Role` of each examined column (n_examined,).

    Of the masks, `alike` holds the likeliest samples, `computed` those that summarise others, and `named`
    those that are known to be samples.
    """
    stems = np.array([stem(name) for name in column_names])
    is_statistic = _are_statistics(column_names)
    is_p_value = headers.comparison_mask(column_names) & comparison.is_proportion
    if is_p_value.sum() < max(3, (alike & ~is_statistic).sum()):  # else each sample has its own
        is_statistic |= comparison.are_test_statistics(is_p_value)
    # The name says "average", and the values are those of a sample and average no others.
    is_contested = alike & ~computed & np.array(list(map(headers.may_name_sample, column_names)))
    if (alike & ~is_statistic).sum() > 1 or named.any() or is_p_value.any():  # else all are group means
        computed |= is_statistic
    computed &= ~named
    samples = alike & ~computed
    if not samples.any():
        return np.full(len(column_names), Role.UNCLEAR)
    agreeing = samples & agreement(comparison)[:, samples].any(axis=1)
    if not named.any() and 2 * agreeing.sum() >= samples.sum() and not comparison.is_centered[samples].all():
        samples = agreeing  # the others are merely distributed like them
    forms = np.array([form(name) for name in column_names])
    named_alike = np.isin(stems, stems[samples]) | np.isin(forms, forms[samples & (weights > 1)])
    roles = np.full(len(column_names), Role.SAMPLE)
    for column in np.flatnonzero(~samples).tolist():
        if named_alike[column]:
            fits = is_of_kind(comparison, column, samples) or is_rescaled(comparison, column, samples)
            roles[column] = Role.SAMPLE if fits else Role.UNCLEAR
        elif computed[column]:
            roles[column] = Role.UNCLEAR if is_contested[column] else Role.ANNOTATION
        else:
            roles[column] = role_by_values(comparison, column, samples, has_sheet=bool(named.any()))
    if not named.any():
        is_lone = (roles == Role.SAMPLE) & (weights == 1) & ((stems[:, None] == stems).sum(axis=1) == 1)
        roles[comparison.may_be_deviations(is_lone, roles == Role.SAMPLE)] = Role.UNCLEAR
        aside = (roles == Role.ANNOTATION) & ~computed
        roles[are_rivals(comparison, aside, samples, weights)] = Role.UNCLEAR
        roles[are_second_set(comparison, ~samples & ~computed, samples)] = Role.SAMPLE
    return roles


def _are_statistics(column_names: Sequence[str]) -> np.ndarray:
    """Gives a mask of the columns named as statistics. Beside samples, `TPM` names a summary too."""
    return headers.measure_mask(column_names) | headers.word_mask(headers.STATISTIC, column_names)
