"""Whether each column of one measure is a sample or an annotation, going by its values and its title."""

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

_MOST_EXAMINED = 200  # columns, one by one
_SERIES = 50  # so many columns of one kind, with titles of one form, are judged together
_MOST_SERIES_VALUES = 2**17

_EVEN = 0.42  # a Gini coefficient between that of uniform numbers and that of counts

_FEWEST_GENES = 10  # for a column's values to show anything
_MOST_VALUES = 2**18  # that are compared
_FEW = 12  # columns
_SERIES_EXAMINED = 16


def find_series(titles: Sequence[str], values: np.ndarray, named: np.ndarray) -> list[np.ndarray]:
    """Large sets of like columns, such as cells, of which a few can stand for all."""
    if len(titles) <= _MOST_EXAMINED:
        return []
    some = values[evenly_spaced(len(values), max(100, _MOST_SERIES_VALUES // len(titles)))]
    kinds = (fractional_part(some) > 0.1) + 2 * are_proportions(some)
    forms = [form(title) for title in titles]
    sets: dict[tuple[str, int, bool], list[int]] = defaultdict(list)
    for column, key in enumerate(zip(forms, kinds.tolist(), named.tolist(), strict=True)):
        sets[key].append(column)
    series = [np.array(members) for members in sets.values() if len(members) >= _SERIES]
    # Annotations stand at the ends of a table, so those in the middle of very many are grouped by kind alone.
    single = sorted(column for members in sets.values() if len(members) < _SERIES for column in members)
    middle = np.array(single[_MOST_EXAMINED // 2 : -_MOST_EXAMINED // 2], int)
    keys = 2 * kinds[middle] + named[middle]
    return series + [middle[keys == key] for key in np.unique(keys)]


def replicates(titles: Sequence[str]) -> list[list[int]]:
    """The positions of each set of titles that have one stem."""
    groups = defaultdict(list)
    for column, title in enumerate(titles if len(titles) <= 2 * _MOST_EXAMINED else ()):
        groups[stem(title)].append(column)
    return list(groups.values())


def are_named_replicates(titles: Sequence[str], among: np.ndarray) -> np.ndarray:
    """A mask of the titles `among` that share their stem with another, or their form if they are numbered."""
    stems = pd.Series([stem(title) for title in titles])[among]
    forms = pd.Series([form(title) for title in titles])[among]
    shared = stems.duplicated(keep=False) | (forms.duplicated(keep=False) & forms.str.contains("0"))
    if (is_letter := stems == "*").sum() < 3:  # as of limma's `t` and `B`
        shared &= ~is_letter
    return np.isin(np.arange(len(titles)), shared.index[shared])


def stem(title: str) -> str:
    """What replicates have in common: the title without its numbers, a barcode or a last single letter."""
    without_numbers = re.sub(r"\d+", "#", re.sub("[ACGT]{6,}", "ACGT", title))
    return re.sub(r"(?<![^\W\d_])[^\W\d_]$", "*", without_numbers)


def form(title: str) -> str:
    """Where a title has letters, numbers and punctuation."""
    return re.sub(r"[^\W\d_]", "a", re.sub(r"\d+", "0", title))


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


def column_roles(titles: Sequence[str], values: np.ndarray, named: np.ndarray) -> np.ndarray:
    """A `Role` for each column. `named` is a mask of those that are known to be samples."""
    if named.all() or len(titles) == 1:
        return np.full(len(titles), Role.SAMPLE)
    if len(values) < _FEWEST_GENES:
        is_statistic = _are_statistics(titles) & ~named
        return np.where(is_statistic & ~is_statistic.all(), Role.ANNOTATION, Role.SAMPLE)
    series = find_series(titles, values, named)
    weights = np.ones(len(titles))  # how many columns each stands for
    for members in series:
        chosen = members[evenly_spaced(len(members), _SERIES_EXAMINED)]
        weights[members], weights[chosen] = 0, len(members) / len(chosen)
    examined = np.flatnonzero(weights)

    def for_all(found: np.ndarray) -> np.ndarray:
        """What was found of the examined columns. A series goes by the majority."""
        result = np.zeros(len(titles), found.dtype)
        result[examined] = found
        for members in series:
            result[members] = np.bincount(result[members[weights[members] > 0]]).argmax()
        return result

    rows = evenly_spaced(len(values), _MOST_VALUES // len(examined))
    comparison = Comparison(values[rows][:, examined].astype(float))
    if not comparison.n_present.any():
        return np.full(len(titles), Role.SAMPLE)
    alike = named[examined] if named.any() else largest_group(comparison, weights[examined])
    if not alike.any():
        return np.full(len(titles), Role.UNCLEAR)
    sources = alike | (comparison.of_kind & (comparison.resemblance > UNLIKE))[:, alike].any(axis=1)
    groups, suspects = replicates(titles), weights == 1
    if len(titles) > _FEW:  # then the search is slow, and the larger sets of replicates are spared it
        least = max(3, max(map(len, groups), default=0) / 2)
        suspects[[column for group in groups if len(group) >= least for column in group]] = False
    computed = derived_columns(values, for_all(sources), suspects, groups)[examined]
    chosen_titles = [titles[column] for column in examined.tolist()]
    return for_all(_judge(chosen_titles, comparison, alike, computed, named[examined], weights[examined]))


def _judge(
    titles: list[str],
    comparison: Comparison,
    alike: np.ndarray,
    computed: np.ndarray,
    named: np.ndarray,
    weights: np.ndarray,
) -> np.ndarray:
    """`alike` are the likeliest samples, `computed` those that summarise others, and `named` the sheet's."""
    stems = np.array([stem(title) for title in titles])
    is_statistic = _are_statistics(titles)
    is_p_value = headers.comparison_mask(titles) & comparison.is_proportion
    if is_p_value.sum() < max(3, (alike & ~is_statistic).sum()):  # else each sample has its own
        is_statistic |= comparison.are_test_statistics(is_p_value)
    # The title says "average", and the values are those of a sample and average no others.
    is_contested = alike & ~computed & np.array(list(map(headers.may_name_sample, titles)))
    if (alike & ~is_statistic).sum() > 1 or named.any() or is_p_value.any():  # else all are group means
        computed |= is_statistic
    computed &= ~named
    if (samples := alike & ~computed).sum() == 0:
        return np.full(len(titles), Role.UNCLEAR)
    agreeing = samples & agreement(comparison)[:, samples].any(axis=1)
    if not named.any() and 2 * agreeing.sum() >= samples.sum() and not comparison.is_centered[samples].all():
        samples = agreeing  # the others are merely distributed like them
    forms = np.array([form(title) for title in titles])
    named_alike = np.isin(stems, stems[samples]) | np.isin(forms, forms[samples & (weights > 1)])
    roles = np.full(len(titles), Role.SAMPLE)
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


def _are_statistics(titles: Sequence[str]) -> np.ndarray:
    """Beside samples, a title such as `TPM` is that of a summary too."""
    return headers.measure_mask(titles) | headers.word_mask(headers.STATISTIC, titles)
