"""Which column is the biological group, and which the batch."""

import re
from dataclasses import dataclass

import numpy as np
import pandas as pd

from gpupca.quality.covariates import categorical_names, codes_of
from gpupca.quality.design import Design
from gpupca.quality.statistics import cross_table

_GROUP_NAMES = ("group", "condition")
_BATCH_WORDS = ("batch", "run", "flowcell", "plate", "lane", "chip", "date")  # the likeliest first


@dataclass(frozen=True, eq=False)
class Factor:
    """A categorical column that has a role."""

    name: str
    codes: np.ndarray  # -1 where the label is missing
    levels: tuple[str, ...]
    guessed: bool


def choose_batch(
    design: Design, covariates: pd.DataFrame, skipped: dict[str, str]
) -> tuple[Factor | None, str]:
    """The batch and a sentence on why, or on why there is none."""
    if design.batch is not None:
        return _given(design.batch, "batch", covariates, skipped)
    names = [name for name in categorical_names(covariates) if name != design.group]
    for word in _BATCH_WORDS:
        for name in names:
            if word in words_of(name):
                return factor_of(covariates[name]), f"Took {name} as the batch, because of its name."
    return None, "No column is named like a batch. Name one with the batch option."


def choose_group(
    design: Design, covariates: pd.DataFrame, skipped: dict[str, str], explained: dict[str, float]
) -> tuple[Factor | None, str]:
    """The group and a sentence on why, or on why there is none."""
    if design.group is not None:
        return _given(design.group, "group", covariates, skipped)
    names = [
        name
        for name in categorical_names(covariates)
        if name != design.batch and words_of(name).isdisjoint(_BATCH_WORDS)
    ]
    if not names:
        return None, "No column sorts the samples into groups. A sample sheet can give one."
    if named := [name for name in names if name.lower() in _GROUP_NAMES]:
        name, why = named[0], "of its name"
    elif len(names) == 1:
        name, why = names[0], "no other column could be"
    else:
        best = max(names, key=lambda name: explained.get(name, 0))
        name = _coarsest(best, names, covariates, explained)
        why = f"explains the most variance ({explained.get(best, 0):.0%}) of {len(names)} such columns"
        why = f"it {why}" if name == best else f"{best}, which subdivides it, {why}"
    reason = f"Took {name} as the group, because {why}. The group option chooses another."
    return factor_of(covariates[name]), reason


def _coarsest(best: str, names: list[str], covariates: pd.DataFrame, explained: dict[str, float]) -> str:
    """Donors within conditions always explain more than the conditions, yet the conditions are the group."""
    codes = codes_of(covariates[best])
    wider = [
        name
        for name in names
        if explained.get(name, 0) >= explained.get(best, 0) / 3
        and (cross_table(codes, codes_of(covariates[name])) > 0).sum(axis=1).max() == 1
    ]
    return min([best, *wider], key=lambda name: covariates[name].nunique())


def words_of(name: str) -> set[str]:
    """'SeqRun_2' holds 'seq' and 'run'."""
    return {word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name)}


def _given(
    name: str, role: str, covariates: pd.DataFrame, skipped: dict[str, str]
) -> tuple[Factor | None, str]:
    if name in skipped:
        return None, f"{name} cannot serve as the {role}: {skipped[name]}."
    return factor_of(covariates[name], guessed=False), f"{name} was given as the {role}."


def factor_of(column: pd.Series, guessed: bool = True) -> Factor:
    return Factor(str(column.name), codes_of(column), tuple(column.cat.categories), guessed)
