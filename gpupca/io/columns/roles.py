"""Whether each column of one measure is a sample or an annotation, going by its values and its title."""

import re
from collections import defaultdict
from collections.abc import Sequence
from enum import IntEnum

import numpy as np

from gpupca.io import headers
from gpupca.io.columns.compare import CORRELATED, Comparison, are_proportions, evenly_spaced, fractional_part
from gpupca.io.columns.derived import derived_columns

_FEWEST_GENES = 10  # for a column's values to show anything
_MOST_VALUES = 2**19  # that are compared
_SERIES = 50  # so many columns of one kind, with titles of one form, are judged together
_SERIES_EXAMINED = 16
_MOST_EXAMINED = 200
# Of `Comparison.resemblance`. Different tissues mostly reach the first, and annotations seldom the second.
_ALIKE, _UNLIKE = 0.8, 0.55


class Role(IntEnum):
    SAMPLE = 0
    ANNOTATION = 1
    UNCLEAR = 2


def column_roles(titles: Sequence[str], values: np.ndarray, named: np.ndarray) -> np.ndarray:
    """A `Role` for each column. `named` is a mask of those that are known to be samples."""
    if named.all() or len(titles) == 1:
        return np.full(len(titles), Role.SAMPLE)
    if len(values) < _FEWEST_GENES:
        is_statistic = _are_statistics(titles) & ~named
        return np.where(is_statistic & ~is_statistic.all(), Role.ANNOTATION, Role.SAMPLE)
    series = _series(titles, values, named)
    weights = np.ones(len(titles))
    for members in series:
        chosen = members[evenly_spaced(len(members), _SERIES_EXAMINED)]
        weights[members], weights[chosen] = 0, len(members) / len(chosen)
    examined = np.flatnonzero(weights)
    rows = evenly_spaced(len(values), _MOST_VALUES // len(examined))
    comparison = Comparison(values[rows][:, examined].astype(float))
    roles = np.full(len(titles), Role.SAMPLE)
    roles[examined] = _judge(
        [titles[at] for at in examined.tolist()], comparison, named[examined], weights[examined]
    )
    for members in series:
        roles[members] = np.bincount(roles[members[weights[members] > 0]]).argmax()
    return roles


def _series(titles: Sequence[str], values: np.ndarray, named: np.ndarray) -> list[np.ndarray]:
    """Large sets of like columns, such as cells, of which a few can stand for all."""
    if len(titles) < _SERIES:
        return []
    some = values[evenly_spaced(len(values), max(100, _MOST_VALUES // 4 // len(titles)))]
    with np.errstate(invalid="ignore"):  # of infinite values
        kinds = (fractional_part(some) > 0.1) + 2 * are_proportions(some)
    forms = [_form(title) for title in titles]
    sets: dict[tuple[str, int, bool], list[int]] = defaultdict(list)
    for column, key in enumerate(zip(forms, kinds.tolist(), named.tolist(), strict=True)):
        sets[key].append(column)
    series = [np.array(members) for members in sets.values() if len(members) >= _SERIES]
    # Annotations stand at the ends of a table, so those in the middle of very many are grouped by kind alone.
    single = sorted(column for members in sets.values() if len(members) < _SERIES for column in members)
    middle = np.array(single[_MOST_EXAMINED // 2 : -_MOST_EXAMINED // 2], int)
    keys = 2 * kinds[middle] + named[middle]
    return series + [middle[keys == key] for key in np.unique(keys)]


def _judge(titles: list[str], comparison: Comparison, named: np.ndarray, weights: np.ndarray) -> np.ndarray:
    stems = np.array([_stem(title) for title in titles])
    alike = named if named.any() else _largest_group(comparison, weights)
    if not alike.any():
        return np.full(len(titles), Role.UNCLEAR)
    sources = alike | (comparison.of_kind & (comparison.resemblance > _UNLIKE))[:, alike].any(axis=1)
    computed = derived_columns(comparison.values, sources, (stems == stem for stem in set(stems[sources])))
    is_statistic = _are_statistics(titles)
    if (alike & ~is_statistic).sum() > 1 or named.any():  # else the table is one of group means
        computed |= is_statistic
    computed &= ~named
    if (samples := alike & ~computed).sum() == 0:
        return np.full(len(titles), Role.UNCLEAR)
    agreeing = samples & _agreement(comparison)[:, samples].any(axis=1)
    if not named.any() and 2 * agreeing.sum() >= samples.sum() and not comparison.is_centered[samples].all():
        samples = agreeing  # the others are merely distributed like them
    forms = np.array([_form(title) for title in titles])
    named_alike = np.isin(stems, stems[samples]) | np.isin(forms, forms[samples & (weights > 1)])
    roles = np.full(len(titles), Role.SAMPLE)
    for column in np.flatnonzero(~samples).tolist():
        if named_alike[column]:
            roles[column] = Role.SAMPLE if _is_of_kind(comparison, column, samples) else Role.UNCLEAR
        elif computed[column]:
            roles[column] = Role.ANNOTATION
        else:
            roles[column] = _by_values(comparison, column, samples, has_sheet=bool(named.any()))
    if not named.any():
        aside = (roles == Role.ANNOTATION) & ~computed
        roles[_are_rivals(comparison, aside, samples, weights)] = Role.UNCLEAR
    return roles


def _by_values(comparison: Comparison, column: int, samples: np.ndarray, *, has_sheet: bool) -> Role:
    """The role of a column that is not plainly one of the `samples`."""
    unclear = Role.ANNOTATION if has_sheet else Role.UNCLEAR  # a sheet that lacks it tips the balance
    if comparison.detected[column] == 0:
        if comparison.n_present[column] and comparison.lowest[column] == 0:
            return Role.SAMPLE  # an empty library
        return unclear if comparison.fractional[column] else Role.ANNOTATION  # which may have been logged
    correlation = comparison.correlation[column, samples].max()
    resemblance = comparison.resemblance[column, samples].max()
    if not _is_of_kind(comparison, column, samples):
        return unclear if correlation > CORRELATED and resemblance > _UNLIKE else Role.ANNOTATION
    pairs = comparison.correlation[np.ix_(samples, samples)][np.triu_indices(samples.sum(), 1)]
    usual = np.median(pairs) if len(pairs) else CORRELATED
    if usual < CORRELATED / 3:
        # Samples that do not agree with each other, such as z-scores, leave little to hold against it.
        return Role.SAMPLE if resemblance > _UNLIKE / 2 else unclear
    if comparison.detected[column] < 0.7 * np.median(comparison.detected[samples]):
        return _sparse_role(comparison, column, samples, unclear)
    if resemblance + max(correlation - 0.1, 0) / 2 > _ALIKE and resemblance > 0.8 * _UNLIKE:
        # Shuffled genes keep the depth. Nor would a sheet that lists the rest have left the sample out.
        is_doubtful = has_sheet or comparison.depth[column] > 4 * comparison.depth[samples].max()
        return Role.UNCLEAR if is_doubtful and correlation < CORRELATED / 2 else Role.SAMPLE
    return (
        unclear if resemblance > _UNLIKE or correlation > max(CORRELATED, 0.75 * usual) else Role.ANNOTATION
    )


def _sparse_role(comparison: Comparison, column: int, samples: np.ndarray, unclear: Role) -> Role:
    """A column that is at its lowest far more often than the samples are: few reads, or a flag."""
    values = comparison.values[:, column]
    if len(np.unique(values[values > comparison.lowest[column]])) == 1:
        # Among more than a few genes with one read, some would have had a second.
        is_flag = comparison.detected[column] > max(0.1, 20 / len(values))
        return Role.ANNOTATION if is_flag else unclear
    return Role.SAMPLE if comparison.follows(column, samples) else unclear


def _is_of_kind(comparison: Comparison, column: int, samples: np.ndarray) -> bool:
    # With few reads, none may be shared out among genes, and an empty library is whole in any unit.
    is_shallow = comparison.lowest[column] == 0 and comparison.detected[column] < 0.5
    is_whole = comparison.fractional[column] == 0
    return bool(comparison.of_kind[column, samples].any() or (is_shallow and is_whole))


def _agreement(comparison: Comparison) -> np.ndarray:
    """Which pairs of different columns agree as two samples of a study do."""
    others = ~np.eye(len(comparison.depth), dtype=bool)
    return _is_linked(comparison) & (comparison.correlation > CORRELATED) & others


def _is_linked(comparison: Comparison) -> np.ndarray:
    """Which pairs of columns are of one kind and distributed alike, or less so if they are correlated."""
    least = np.where(comparison.correlation > CORRELATED, (_ALIKE + _UNLIKE) / 2, _ALIKE)
    least[np.outer(comparison.is_centered, comparison.is_centered)] = _UNLIKE
    linked = comparison.of_kind & (comparison.resemblance > least) & (comparison.detected > 0)
    return linked & linked.T


def _groups(linked: np.ndarray) -> list[np.ndarray]:
    """The masks of the sets of two or more columns that links connect."""
    reach = linked | np.eye(len(linked), dtype=bool)
    while ((wider := reach.astype(np.float32) @ reach > 0) != reach).any():
        reach = wider
    return [group for group in np.unique(reach, axis=0)[::-1] if group.sum() > 1]


def _support(comparison: Comparison, group: np.ndarray, weights: np.ndarray) -> float:
    """A group's size. P-values and fold changes come in groups too, so their kinds count for less."""
    is_usual_statistic = comparison.is_proportion[group].all() or (
        comparison.negative[group].mean() > 0.35
        and not _agreement(comparison)[np.ix_(group, group)].any(axis=1).all()
    )
    return float(weights[group].sum()) / (3 if is_usual_statistic else 1)


def _largest_group(comparison: Comparison, weights: np.ndarray) -> np.ndarray:
    groups = _groups(_is_linked(comparison))
    varies = comparison.detected > 0
    if not groups and comparison.of_kind[np.ix_(varies, varies)].all():
        return np.arange(len(weights)) == comparison.detected.argmax()
    return max(groups, key=lambda group: _support(comparison, group, weights), default=weights < 0)


def _are_rivals(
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


def _are_statistics(titles: Sequence[str]) -> np.ndarray:
    return np.array([headers.has_word(headers.STATISTIC, title) for title in titles])


def _stem(title: str) -> str:
    """What replicates have in common: the title without its numbers, a barcode or a last single letter."""
    return re.sub(r"\d+|[ACGT]{6,}|(?<![^\W_])[^\W\d_]$", "#", title)


def _form(title: str) -> str:
    """Where a title has letters, digits and punctuation."""
    return re.sub(r"[^\W\d_]+", "a", re.sub(r"\d+", "0", title))
