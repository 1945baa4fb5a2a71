"""Columns whose titles run in a series: replicates, or hundreds of cells."""

import re
from collections import defaultdict
from collections.abc import Sequence

import numpy as np
import pandas as pd

from gpupca.io.columns.compare import are_proportions, evenly_spaced, fractional_part

_MOST_EXAMINED = 200  # columns, one by one
_SERIES = 50  # so many columns of one kind, with titles of one form, are judged together
_MOST_VALUES = 2**17


def find_series(titles: Sequence[str], values: np.ndarray, named: np.ndarray) -> list[np.ndarray]:
    """Large sets of like columns, such as cells, of which a few can stand for all."""
    if len(titles) <= _MOST_EXAMINED:
        return []
    some = values[evenly_spaced(len(values), max(100, _MOST_VALUES // len(titles)))]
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
