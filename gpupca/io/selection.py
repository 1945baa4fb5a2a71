"""The samples that the caller names in `samples`."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import replace
from fnmatch import translate

import numpy as np
import pandas as pd

from gpupca.blocks.sources import Rows
from gpupca.errors import InputError
from gpupca.io.annotations import INPUT_NAME
from gpupca.io.dataset import Dataset
from gpupca.messages import listing, say


def checked_patterns(samples: object) -> tuple[str, ...] | None:
    if samples is None:
        return None
    given = list(samples) if isinstance(samples, Iterable) and not isinstance(samples, str) else [samples]
    for pattern in given:
        if isinstance(pattern, bool) or not isinstance(pattern, str | int | np.integer):
            raise InputError(f"`samples` should be names or patterns such as 'WT_*', not {pattern!r}")
    return tuple(map(str, given)) or None


def matching(names: pd.Index, patterns: Sequence[str] | None) -> np.ndarray:
    """A mask of the names that are among `patterns`, or fit one as a file name would."""
    if patterns is None:
        return np.zeros(len(names), bool)
    names = names.astype(str)
    mask = names.isin(patterns)
    # A name may hold brackets, so what is a name is not also a pattern.
    if wild := [translate(pattern) for pattern in patterns if is_wild(pattern) and pattern not in names]:
        fits = re.compile("|".join(wild)).match
        mask |= np.array([fits(name) is not None for name in names], bool)
    return mask


def is_wild(pattern: str) -> bool:
    return any(character in pattern for character in "*?[")


def with_chosen_samples(dataset: Dataset, patterns: Sequence[str]) -> Dataset:
    """Samples go by their names, or by those that they had in the input. Each pattern must match."""
    samples = dataset.samples
    known = [samples.index, *([pd.Index(samples[INPUT_NAME])] if INPUT_NAME in samples else [])]
    names = known[0].append(known[1:]).astype(str)
    unmatched = [p for p in patterns if p not in names and not (is_wild(p) and matching(names, [p]).any())]
    if unmatched:
        raise InputError(
            f"`samples`: nothing in {dataset.name} matches {listing(map(repr, unmatched))}. "
            f"The samples read are {listing(samples.index)}"
        )
    chosen = np.logical_or.reduce(matching(names, patterns).reshape(len(known), -1))
    if chosen.all():
        return dataset
    say(f"Kept the {chosen.sum():,} of {len(chosen):,} samples that `samples` names.")
    return replace(dataset, matrix=Rows(dataset.matrix, chosen), samples=samples[chosen])
