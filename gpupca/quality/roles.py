"""Which columns are the groups, the subject and the batch."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from gpupca.messages import listing
from gpupca.personal import split_words
from gpupca.quality.covariates import BATCH_WORDS, categorical_names, codes_of
from gpupca.quality.design import Design

_GROUP_WORDS = {"group", "condition"}
# Columns like these are checked too, but a study is seldom about them.
_SIDE_WORDS = {
    "replicate",
    "rep",
    "donor",
    "patient",
    "subject",
    "individual",
    "block",
    "sex",
    "gender",
    "source",
}


@dataclass(frozen=True, eq=False)
class Factor:
    """A categorical column."""

    name: str
    codes: np.ndarray  # -1 where the label is missing
    levels: tuple[str, ...]
    guessed: bool = True  # the user did not name it

    def without(self, rows: np.ndarray) -> "Factor":
        """With no label where `rows` is true."""
        return replace(self, codes=np.where(rows, -1, self.codes))


@dataclass(frozen=True, eq=False)
class Roles:
    """Each reason is a sentence on why those columns were taken, or on why none was."""

    groups: tuple[Factor, ...]  # the main one first
    group_reason: str
    subject: Factor | None
    batch: Factor | None
    batch_reason: str

    @property
    def guessed(self) -> bool:
        return any(group.guessed for group in self.groups)

    @property
    def condition(self) -> Factor | None:
        """Each combination of the given groups' labels, or else the likeliest group."""
        return crossed(self.groups[:1] if self.guessed else self.groups) if self.groups else None


def choose_roles(
    design: Design, covariates: pd.DataFrame, skipped: dict[str, str], explained: dict[str, float]
) -> Roles:
    """`explained` is the fraction of the variance that each covariate explains."""
    given: dict[str, list[Factor]] = {"group": [], "subject": [], "batch": []}
    reasons = dict.fromkeys(given, "")
    for role, names in design.roles.items():
        given[role] = [factor_of(covariates[name], guessed=False) for name in names if name in covariates]
        sentences = [
            f"Column “{name}” cannot be the {role}: {skipped[name]}." for name in names if name in skipped
        ]
        if given[role]:
            verb = "was" if len(given[role]) == 1 else "were"
            sentences.insert(0, f"{quoted(given[role])} {verb} given as the {role}.")
        reasons[role] = " ".join(sentences)
    free = [
        name
        for name in categorical_names(covariates)
        if name not in (*design.groups, design.subject, design.batch)
    ]
    if not design.groups:
        given["group"], reasons["group"] = _guess_groups(covariates, free, explained)
    if design.batch is None:
        given["batch"], reasons["batch"] = _guess_batch(covariates, free)
    subject, batch = (next(iter(given[role]), None) for role in ("subject", "batch"))
    group_reason = reasons["group"] if subject else f"{reasons['group']} {reasons['subject']}".strip()
    return Roles(tuple(given["group"]), group_reason, subject, batch, reasons["batch"])


def _guess_groups(
    covariates: pd.DataFrame, free: list[str], explained: dict[str, float]
) -> tuple[list[Factor], str]:
    def rank(name: str) -> tuple[bool, bool, float]:
        return name.lower() not in _GROUP_WORDS, bool(words_of(name) & _SIDE_WORDS), -explained.get(name, 0)

    names = sorted((name for name in free if words_of(name).isdisjoint(BATCH_WORDS)), key=rank)
    groups = [factor_of(covariates[name]) for name in names]
    if not groups:
        return [], "No column sorts the samples into groups. A sample sheet can give one."
    others = f" The labels of {quoted(groups[1:])} were tried too." if groups[1:] else ""
    return groups, f"No group was given, so “{names[0]}” is a guess.{others} Name one with the group option."


def _guess_batch(covariates: pd.DataFrame, free: list[str]) -> tuple[list[Factor], str]:
    for word in BATCH_WORDS:
        for name in free:
            if word in words_of(name):
                return [factor_of(covariates[name])], f"Took “{name}” as the batch, because of its name."
    return [], "No column is named like a batch. Name one with the batch option."


def words_of(name: str) -> set[str]:
    return set(split_words(name))


def quoted(factors: Sequence[Factor]) -> str:
    """Their names, for a sentence: “a”, “b” and “c”."""
    return joined([f"“{factor.name}”" for factor in factors])


def joined(names: Sequence[str]) -> str:
    """'a, b and c', or 'a, b, c, d, e and 7 more'."""
    return f"{listing(names[:-1])} and {names[-1]}" if 1 < len(names) <= 5 else listing(names)


def factor_of(column: pd.Series, guessed: bool = True) -> Factor:
    return Factor(str(column.name), codes_of(column), tuple(column.cat.categories), guessed)


def crossed(factors: Sequence[Factor]) -> Factor:
    """One level for each combination of labels that occurs."""
    if len(factors) == 1:
        return factors[0]
    table = np.column_stack([factor.codes for factor in factors])
    known, codes = (table >= 0).all(axis=1), np.full(len(table), -1)
    combinations, inverse = np.unique(table[known], axis=0, return_inverse=True)
    codes[known] = inverse.ravel()
    levels = (", ".join(f.levels[code] for f, code in zip(factors, row, strict=True)) for row in combinations)
    return Factor(
        " \N{MULTIPLICATION SIGN} ".join(factor.name for factor in factors),
        codes,
        tuple(levels),
        factors[0].guessed,
    )
