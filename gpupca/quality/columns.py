"""The sample table's columns: labels or numbers, and which are the groups, the subject and the batch."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import combinations

import numpy as np
import pandas as pd

from gpupca.errors import InputError
from gpupca.messages import joined, listing, say
from gpupca.missing import MISSING_LABEL
from gpupca.personal import MOSTLY_DISTINCT, split_words

# Telling labels from numbers.
MOST_INTEGER_LEVELS = 12
MOST_LEVELS = 1000
BATCH_WORDS = ("batch", "run", "flowcell", "plate", "lane", "chip", "date")  # the likeliest first
# The last word of a name whose numbers only tell things apart. So "library_size" is no label.
_LABEL_WORDS = {
    *BATCH_WORDS,
    *("library", "pool", "id", "replicate", "rep", "block", "cluster", "site"),
    *("donor", "patient", "subject", "individual", "participant", "animal", "mouse", "rat", "litter", "cage"),
}
_MEASURE_WORD = re.compile(
    r"age|(year|month|week|day|hour|minute|count|read|gene|umi)s?|time|dose|size|depth|weight|height|score"
)
_NEARLY_ALL = 0.8  # of the whole numbers in their range occur, if they number things in turn

# Guessing the group.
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


@dataclass(frozen=True)
class Design:
    """What the user said of the sample table's columns, by their names, and the seed of the checks."""

    groups: Sequence[str] = ()
    subject: str | None = None
    batch: str | None = None
    categorical: Sequence[str] = ()
    numeric: Sequence[str] = ()
    seed: int = 0

    @property
    def roles(self) -> dict[str, Sequence[str]]:
        """The columns that each option names, of the options that give a column a role."""
        single = {"subject": self.subject, "batch": self.batch}
        return {"group": self.groups} | {role: [name] for role, name in single.items() if name is not None}

    @property
    def categories(self) -> set[str]:
        """The columns that must be read as categories."""
        return set(self.categorical).union(*self.roles.values())

    def within(self, samples: pd.DataFrame) -> "Design":
        """A copy of the design without the columns that the table lacks."""
        there = set(map(str, samples.columns))
        groups, categorical, numeric = (
            tuple(name for name in names if name in there)
            for names in (self.groups, self.categorical, self.numeric)
        )
        subject, batch = (name if name in there else None for name in (self.subject, self.batch))
        return Design(
            groups=groups,
            subject=subject,
            batch=batch,
            categorical=categorical,
            numeric=numeric,
            seed=self.seed,
        )


def check_design(design: Design, samples: pd.DataFrame) -> None:
    """Raise InputError unless the design fits the sample table."""
    columns = _columns_by_name(samples)
    categories = {**design.roles, "categorical": design.categorical}
    for option, names in {**categories, "numeric": design.numeric}.items():
        for name in names:
            if name not in columns:
                there = f"The columns are {listing(columns, 30)}" if columns else "Give a sample_sheet"
                raise InputError(f"{option}: the samples have no column {name!r}. {there}.")
    named = [(role, name) for role, names in design.roles.items() for name in names]
    for (role, name), (other_role, other) in combinations(named, 2):
        if name == other and role == "group":  # a subject may well be a batch, as the donors of cells are
            raise InputError(f"{role} and {other_role} both name {name!r}. Give one of them another column.")
    for name in design.numeric:
        for option, names in categories.items():
            if name in names:
                raise InputError(f"{name!r} is given as numeric and as {option}, which needs categories.")
        words = _non_numbers(read_labels(columns[name]).categories)
        if len(words):
            raise InputError(f"numeric: column {name!r} holds {listing(map(repr, words))}, not numbers.")


def read_covariates(samples: pd.DataFrame, design: Design) -> tuple[pd.DataFrame, dict[str, str]]:
    """Read the sample table into its usable columns, and the reason why each other one is not."""
    usable: dict[str, pd.Categorical | np.ndarray] = {}
    skipped: dict[str, str] = {}
    for name, column in _columns_by_name(samples).items():
        if _holds_names(column):
            skipped[name] = f"it has over {MOST_LEVELS:,} labels"
            continue
        named = name in design.categories
        values = read_column(name, column, categorical=named, numeric=name in design.numeric)
        if reason := _why_unusable(values, named):
            skipped[name] = reason
        else:
            usable[name] = values
    return pd.DataFrame(usable, index=samples.index), skipped


def categorical_names(covariates: pd.DataFrame) -> list[str]:
    """The names of the covariates that hold labels."""
    return [name for name, dtype in covariates.dtypes.items() if isinstance(dtype, pd.CategoricalDtype)]


def codes_of(column: pd.Series) -> np.ndarray:
    """Each sample's level, counted from 0, or -1 where the label is missing: (n_samples,)."""
    return column.cat.codes.to_numpy(dtype=np.intp)


def _columns_by_name(samples: pd.DataFrame) -> dict[str, pd.Series]:
    return {str(name): column for name, column in samples.items()}


def _holds_names(column: pd.Series) -> bool:
    """Whether a column has over MOST_LEVELS labels that are not all numbers, as barcodes are.

    It is told from the first rows, because reading a million barcodes as labels takes seconds.
    """
    labels = read_labels(column.iloc[: 2 * MOST_LEVELS]).categories
    return len(labels) > MOST_LEVELS and len(_non_numbers(labels)) > 0


def _non_numbers(labels: pd.Index) -> pd.Index:
    """The labels that are not numbers."""
    return labels[pd.isna(pd.to_numeric(labels, errors="coerce"))]


def read_labels(column: pd.Series) -> pd.Categorical:
    """Read a column as text labels, with blanks and the usual words for 'missing' left out."""
    codes, values = pd.factorize(column, sort=not pd.api.types.is_string_dtype(column.dtype))
    texts = [f"{value:.15g}" if isinstance(value, float) else str(value).strip() for value in values]
    missing = MISSING_LABEL
    if "null" in map(str.lower, texts):  # a genotype among words, and a gap among numbers
        words = {word.lower() for word in _non_numbers(pd.Index(texts, dtype=object))}
        if words - missing == {"null"}:
            missing = missing | {"null"}
    return _rename_levels(codes, [None if text.lower() in missing else text for text in texts])


def _rename_levels(codes: np.ndarray, names: list[str | None]) -> pd.Categorical:
    """The levels of `codes` under new names. Those with the same name become one, and None is missing."""
    merged, levels = pd.factorize(np.array([*names, None], dtype=object))
    return pd.Categorical.from_codes(merged[codes], categories=levels)


def read_level_labels(name: str, column: pd.Series) -> pd.Categorical:
    """The column as labels, in one spelling each, so that 'Kidney' joins 'kidney'.

    Labels of one or two letters stay apart: 'Aa' and 'AA' are genotypes.
    """
    labels = read_labels(column)
    if len(labels.categories) > MOST_LEVELS:
        return labels
    commonest: dict[str, str] = {}
    renamed = {
        label: commonest.setdefault(label.casefold(), label) if len(label) > 2 else label
        for label in labels.value_counts().sort_values(ascending=False, kind="stable").index
    }
    if changes := [f"{old!r} as {new!r}" for old, new in renamed.items() if old != new]:
        say(f"Column {name!r} has labels that differ only by letter case. Read {listing(changes)}.")
    return _rename_levels(labels.codes, [renamed[label] for label in labels.categories])


def read_column(
    name: str, column: pd.Series, *, categorical: bool = False, numeric: bool = False
) -> pd.Categorical | np.ndarray:
    """The column as labels, or as floats with NaN where missing. The keywords overrule what it looks like.

    A column that holds words is labels in any case.
    """
    numbers = None if categorical else read_numbers(column)
    if numbers is not None and (numeric or not _are_labels(name, column, numbers)):
        return numbers
    return read_level_labels(name, column)


def read_numbers(column: pd.Series) -> np.ndarray | None:
    """The column as floats with NaN where missing, or None if it holds words."""
    if column.dtype.kind in "iufb":
        values = column.to_numpy(dtype=float, na_value=np.nan)
    else:
        labels = read_labels(column)
        try:
            values = np.append(labels.categories.astype(float), np.nan)[labels.codes]
        except ValueError:
            return None
    return np.where(np.isfinite(values), values, np.nan)


def _are_labels(name: str, column: pd.Series, numbers: np.ndarray) -> bool:
    """Whether a column's `numbers` only tell things apart, as those of batches do, and measure nothing."""
    if isinstance(column.dtype, pd.CategoricalDtype) or column.dtype.kind == "b":
        return True
    known = numbers[~np.isnan(numbers)]
    levels = pd.unique(known)
    if not levels.size:
        return False
    is_text = pd.api.types.infer_dtype(column) == "string"
    is_whole = not (levels % 1).any()
    # As numbers, the texts 1.1 and 1.10 would be one.
    would_merge = is_text and len(read_labels(column).categories) > len(levels)
    if not (is_whole or would_merge):
        return False
    words = split_words(name)
    if words and words[-1] in _LABEL_WORDS:
        return True
    if len(levels) <= min(MOST_INTEGER_LEVELS, len(numbers) / 2):
        return True
    if not is_whole or any(map(_MEASURE_WORD.fullmatch, words)):
        return False
    if is_text and len(known) == column.count():  # no word for "missing" explains why it is text
        return True
    # Things are numbered in turn, with few left out. Counts of things may do that too, but come as floats.
    is_numbering = _NEARLY_ALL * (np.ptp(levels) + 1) <= len(levels) <= MOST_LEVELS
    return column.dtype.kind != "f" and len(levels) <= MOSTLY_DISTINCT * len(known) and bool(is_numbering)


def _why_unusable(values: pd.Categorical | np.ndarray, named: bool) -> str | None:
    """Why a column cannot be a covariate, or None. One that the user `named` may have more labels."""
    known = values[pd.notna(values)]
    levels = len(pd.unique(known))
    if levels < 2:
        return "every sample has the same value" if levels else "it is empty"
    if isinstance(values, np.ndarray):
        return None
    if levels == len(known):
        return "every sample has a different label"
    if levels > MOST_LEVELS or (not named and levels > MOSTLY_DISTINCT * len(known)):
        return f"it has {levels:,} labels for {len(known):,} samples"
    return None


@dataclass(frozen=True, eq=False)
class Factor:
    """A categorical column: its name, each sample's code, and the labels of its levels."""

    name: str
    codes: np.ndarray  # -1 where the label is missing
    levels: tuple[str, ...]
    guessed: bool = True  # the user did not name it

    def without(self, rows: np.ndarray) -> "Factor":
        """A copy with no label where the mask `rows`, (n_samples,), is true."""
        return replace(self, codes=np.where(rows, -1, self.codes))


@dataclass(frozen=True, eq=False)
class Roles:
    """The columns that serve as the groups, the subject and the batch.

    Each reason is a sentence on why those columns were taken, or on why none was.
    """

    groups: tuple[Factor, ...]  # the main one first
    group_reason: str
    subject: Factor | None
    batch: Factor | None
    batch_reason: str

    @property
    def guessed(self) -> bool:
        """Whether the groups were guessed, and not named by the user."""
        return any(group.guessed for group in self.groups)

    @property
    def condition(self) -> Factor | None:
        """Each combination of the given groups' labels, or else the likeliest group."""
        if not self.groups:
            return None
        return crossed(self.groups[:1] if self.guessed else self.groups)


def choose_roles(
    design: Design, covariates: pd.DataFrame, skipped: dict[str, str], explained: dict[str, float]
) -> Roles:
    """Take the columns that the design names, and guess the groups or the batch if it names none.

    `explained` is the fraction of the variance that each covariate explains.
    """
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
    subject = next(iter(given["subject"]), None)
    batch = next(iter(given["batch"]), None)
    group_reason = reasons["group"] if subject else f"{reasons['group']} {reasons['subject']}".strip()
    return Roles(
        groups=tuple(given["group"]),
        group_reason=group_reason,
        subject=subject,
        batch=batch,
        batch_reason=reasons["batch"],
    )


def _guess_groups(
    covariates: pd.DataFrame, free: list[str], explained: dict[str, float]
) -> tuple[list[Factor], str]:
    """The `free` columns that could be the group, likeliest first, and a sentence on the guess."""

    def rank(name: str) -> tuple[bool, bool, float]:
        return name.lower() not in _GROUP_WORDS, bool(words_of(name) & _SIDE_WORDS), -explained.get(name, 0)

    names = sorted((name for name in free if words_of(name).isdisjoint(BATCH_WORDS)), key=rank)
    groups = [factor_of(covariates[name]) for name in names]
    if not groups:
        return [], "No column sorts the samples into groups. A sample sheet can give one."
    others = f" The labels of {quoted(groups[1:])} were tried too." if groups[1:] else ""
    return groups, f"No group was given, so “{names[0]}” is a guess.{others} Name one with the group option."


def _guess_batch(covariates: pd.DataFrame, free: list[str]) -> tuple[list[Factor], str]:
    """The `free` column that is named most like a batch, if any, and a sentence on the guess."""
    for word in BATCH_WORDS:
        for name in free:
            if word in words_of(name):
                return [factor_of(covariates[name])], f"Took “{name}” as the batch, because of its name."
    return [], "No column is named like a batch. Name one with the batch option."


def words_of(name: str) -> set[str]:
    """The set of words in a column's name."""
    return set(split_words(name))


def quoted(factors: Sequence[Factor]) -> str:
    """The factors' names, for a sentence: “a”, “b” and “c”."""
    return joined([f"“{factor.name}”" for factor in factors])


def factor_of(column: pd.Series, guessed: bool = True) -> Factor:
    """Make a Factor of a categorical column."""
    return Factor(
        name=str(column.name), codes=codes_of(column), levels=tuple(column.cat.categories), guessed=guessed
    )


def crossed(factors: Sequence[Factor]) -> Factor:
    """Combine factors into one, with a level for each combination of labels that occurs."""
    if len(factors) == 1:
        return factors[0]
    table = np.column_stack([factor.codes for factor in factors])
    known = (table >= 0).all(axis=1)
    codes = np.full(len(table), -1)
    occurring, inverse = np.unique(table[known], axis=0, return_inverse=True)
    codes[known] = inverse.ravel()
    levels = (", ".join(f.levels[code] for f, code in zip(factors, row, strict=True)) for row in occurring)
    return Factor(
        name=" \N{MULTIPLICATION SIGN} ".join(factor.name for factor in factors),
        codes=codes,
        levels=tuple(levels),
        guessed=factors[0].guessed,
    )
