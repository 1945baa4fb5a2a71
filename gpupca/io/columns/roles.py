"""Whether each column of one measure is a sample or an annotation, going by its values and its title."""

from collections.abc import Sequence

import numpy as np

from gpupca.io import headers
from gpupca.io.columns.compare import UNLIKE, Comparison, evenly_spaced
from gpupca.io.columns.derived import derived_columns
from gpupca.io.columns.groups import agreement, are_rivals, are_second_set, largest_group
from gpupca.io.columns.series import find_series, form, replicates, stem
from gpupca.io.columns.values import Role, is_of_kind, is_rescaled, role_by_values

_FEWEST_GENES = 10  # for a column's values to show anything
_MOST_VALUES = 2**18  # that are compared
_FEW = 12  # columns
_SERIES_EXAMINED = 16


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
