"""The columns that `regress_out`, `preserve` and `batch_key` name, and the regression that they ask for."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import product

import numpy as np
import pandas as pd

from gpupca.blocks.design_matrix import DesignMatrix
from gpupca.errors import InputError
from gpupca.messages import count, joined, listing, quietly, say
from gpupca.pipeline.options import Options
from gpupca.preprocess.counts import Batches
from gpupca.preprocess.preparation import Residualize
from gpupca.quality.columns import read_column, read_labels, read_level_labels, read_numbers
from gpupca.solvers.centering import FittedCoefficients, Regression, rank

MOST_COLUMNS = 2000  # of a design, and the most batches; the work grows with their cube

_SCREENED_ROWS = 5000


@dataclass(frozen=True, eq=False)
class Covariate:
    """How a column enters a design: by its levels, or else as a number less `mean`, over `spread`."""

    name: str
    levels: tuple[str, ...] = ()
    mean: float = 0.0
    spread: float = 1.0

    @property
    def width(self) -> int:
        """The number of the design's columns that it takes: one for each level, or one for a number."""
        return len(self.levels) or 1


def check_columns(columns: Iterable[object], options: Options) -> None:
    """Raise InputError if an option names a column that is not among these."""
    known = [str(column) for column in columns]
    named = {
        option: getattr(options, option) for option in ("regress_out", "preserve", "categorical", "numeric")
    }
    for option, names in (named | {"batch_key": (options.batch_key,)}).items():
        if absent := [name for name in names if name is not None and name not in known]:
            there = f"The columns are {listing(known, 30)}" if known else "Give a sample_sheet"
            raise InputError(f"{option}: the samples have no column '{absent[0]}'. {there}")


def batches_of(samples: pd.DataFrame, name: str) -> Batches:
    """Read the column that `batch_key` names as each sample's batch."""
    labels = _refuse_missing(samples, name, "batch_key", read_level_labels(name, _column(samples, name)))
    refuse_many_levels(f"batch_key: '{name}' has", len(labels.categories))
    return Batches(labels.codes.astype(np.int32), tuple(labels.categories))


def read_covariate(
    samples: pd.DataFrame, name: str, option: str, options: Options
) -> tuple[Covariate, np.ndarray]:
    """Read a column as a term of the design, with each sample's level or number (n_samples,)."""
    if name in options.numeric:
        values = _complete_numbers(samples, name, option)
    else:
        values = read_column(name, _column(samples, name), categorical=name in options.categorical)
    if isinstance(values, np.ndarray):
        numbers = _refuse_missing(samples, name, option, values)
        spread = float(numbers.std()) if np.ptp(numbers) else np.inf
        return Covariate(name, mean=float(numbers.mean()), spread=spread), numbers
    labels = _refuse_missing(samples, name, option, values)
    if name not in options.categorical:
        _refuse_numbers_with_typos(labels.categories, name, option)
    return Covariate(name, tuple(labels.categories)), labels.codes


def read_as_fitted(covariate: Covariate, samples: pd.DataFrame, source: str) -> np.ndarray:
    """Read new samples' numbers, or their positions among the fitted levels, (n_samples,)."""
    name = covariate.name
    if name not in map(str, samples.columns):
        raise InputError(
            f"The model removes the effect of '{name}', and {source} has no such column. "
            "Give a sample_sheet that has it"
        )
    if not covariate.levels:
        return _complete_numbers(samples, name, "regress_out")
    column = _column(samples, name)
    labels = _refuse_missing(samples, name, "regress_out", read_labels(column))
    if column.dtype.kind in "iuf":
        level_of_label = _match_by_value(labels.categories, covariate, source)
    else:
        level_of_label = _match_labels(labels.categories, covariate.levels)
    if len(unseen := labels.categories[level_of_label < 0]):
        raise InputError(
            f"{source} has '{name}' {listing(unseen)}, whose effect the model cannot remove: it was "
            f"fitted on {listing(covariate.levels, 10)}. Fit old and new samples together, or "
            "without regress_out"
        )
    return level_of_label[labels.codes]


def _match_labels(labels: pd.Index, levels: tuple[str, ...]) -> np.ndarray:
    """Find each label's level, or -1.

    As in fitting, letter case matters only in labels of one or two letters.
    """

    def key(label: str) -> str:
        label = label.removesuffix(" 00:00:00")  # a date from a workbook, against one from a CSV file
        return label.casefold() if len(label) > 2 else label

    positions = {key(level): position for position, level in enumerate(levels)}
    positions |= {level: position for position, level in enumerate(levels)}
    return np.array([positions.get(label, positions.get(key(label), -1)) for label in labels])


def _match_by_value(labels: pd.Index, covariate: Covariate, source: str) -> np.ndarray:
    """Find each label's level, or -1, where the labels were read as numbers and have lost their spelling."""
    levels = pd.Index(covariate.levels)
    values = pd.to_numeric(levels, errors="coerce")
    positions = []
    for label in labels:
        alike = np.flatnonzero(values == float(label))
        if len(alike) > 1:
            raise InputError(
                f"{source} has '{covariate.name}' {label}, and the model tells {listing(levels[alike])} "
                "apart. Give a sample sheet as a DataFrame, with that column as text"
            )
        positions.append(alike[0] if len(alike) else -1)
    return np.array(positions)


def _refuse_numbers_with_typos(levels: pd.Index, name: str, option: str) -> None:
    """Raise InputError for a measurement with a few entries such as "<0.1" or "7,5".

    One such entry would give every value an effect of its own.
    """
    numbers = pd.to_numeric(levels, errors="coerce").to_numpy(float)
    words = levels[np.isnan(numbers)]
    if 0 < len(words) < len(levels) / 2 and (np.nan_to_num(numbers) % 1).any():
        raise InputError(
            f"{option}: '{name}' holds numbers and also {listing(map(repr, words))}. Mend those, or name the "
            "column in categorical"
        )


def _complete_numbers(samples: pd.DataFrame, name: str, option: str) -> np.ndarray:
    column = _column(samples, name)
    if (numbers := read_numbers(column)) is None:
        labels = read_labels(column).categories
        words = labels[pd.isna(pd.to_numeric(labels, errors="coerce"))]
        raise InputError(f"{option}: '{name}' should hold numbers, and has {listing(map(repr, words))}")
    return _refuse_missing(samples, name, option, numbers)


def _column(samples: pd.DataFrame, name: str) -> pd.Series:
    return samples.iloc[:, list(map(str, samples.columns)).index(name)]


def _refuse_missing[Column: (np.ndarray, pd.Categorical)](
    samples: pd.DataFrame, name: str, option: str, values: Column
) -> Column:
    """Give a column's values back, or raise InputError if a sample has none."""
    if len(missing := samples.index[pd.isna(values)]):
        raise InputError(
            f"{option}: '{name}' has no value for {listing(missing)}. Fill it in, or leave "
            f"{'them' if len(missing) > 1 else 'it'} out with exclude"
        )
    return values


def refuse_many_levels(subject: str, n_levels: int) -> None:
    """Raise InputError beyond `MOST_COLUMNS` levels. `subject` begins the message."""
    if n_levels > MOST_COLUMNS:
        raise InputError(f"{subject} {n_levels:,} levels, and at most {MOST_COLUMNS:,} are possible")


@dataclass(frozen=True, eq=False)
class CovariateModel:
    """The covariates whose effect is removed, and the regression that finds it."""

    covariates: tuple[Covariate, ...]  # their columns of the design follow the first, in this order
    regression: Regression
    dimensions: int  # how many fewer components the corrected samples have

    @property
    def design(self) -> DesignMatrix:
        """The regression's design without the preserved terms."""
        whole = self.regression.design
        terms = slice(1 + len(self.covariates))
        n_columns = 1 + sum(covariate.width for covariate in self.covariates)
        return DesignMatrix(whole.values[:, terms].copy(), whole.columns[:, terms].copy(), n_columns)

    def residualize(self, effects: FittedCoefficients) -> Residualize:
        """The step that subtracts these effects."""
        design = self.design
        return Residualize(effects.coefficients[:, : design.n_columns], design)


def check_regression(samples: pd.DataFrame, options: Options) -> CovariateModel | None:
    """Build the model that `regress_out` and `preserve` ask for, if any. It makes no pass."""
    if not options.regress_out:
        return None
    check_columns(samples.columns, options)
    terms = [
        read_covariate(samples, name, option, options)
        for option in ("regress_out", "preserve")
        for name in getattr(options, option)
    ]
    covariates = [covariate for covariate, _ in terms]
    n_removed = len(options.regress_out)
    removed = covariates[:n_removed]
    widest = max(covariates, key=lambda covariate: covariate.width)
    refuse_many_levels(
        f"regress_out: '{widest.name}' and the other columns have", sum(c.width for c in covariates)
    )
    design = _design(terms)
    dimensions = _removed_dimensions(design, covariates, n_removed)
    if dimensions >= len(samples) - 1:
        raise InputError(
            f"regress_out: {_quoted(removed)} can explain any difference between these "
            f"{len(samples):,} samples, so nothing would be left"
        )
    regression = Regression.from_design(design, _removed_coefficients(removed, design.n_columns))
    return CovariateModel(covariates=tuple(removed), regression=regression, dimensions=dimensions)


def _removed_coefficients(removed: list[Covariate], n_columns: int) -> np.ndarray:
    """The matrix (n_columns, n_columns) that takes the whole fit's coefficients to those that are removed."""
    selection = np.zeros((n_columns, n_columns))
    start = 1  # after the intercept
    for covariate in removed:
        stop = start + covariate.width
        block = np.eye(covariate.width)
        if covariate.levels:
            # As in limma, the levels' effects sum to 0, which keeps each gene at its usual level.
            block -= 1 / covariate.width
        selection[start:stop, start:stop] = block
        start = stop
    return selection


def describe(covariate_model: CovariateModel, preserve: Sequence[str]) -> str:
    """A sentence that tells how each column was read."""
    columns = []
    for covariate in covariate_model.covariates:
        read_as = count(len(covariate.levels), "level") if covariate.levels else "a number"
        columns.append(f"'{covariate.name}' ({read_as})")
    kept = ", keeping that of " + ", ".join(f"'{name}'" for name in preserve) if preserve else ""
    return f"Removing the effect of {', '.join(columns)}{kept}."


def say_if_confounded(covariate_model: CovariateModel, samples: pd.DataFrame, options: Options) -> None:
    """Name the other columns that a removed column's levels decide, since their effects go with it."""
    others = [name for name in samples if name not in (*options.regress_out, *options.preserve)]
    for term, covariate in enumerate(covariate_model.covariates, 1):
        levels = covariate_model.regression.design.columns[:, term]
        lost = [name for name in others if covariate.levels and _is_decided_by(samples[name], levels)]
        if lost:
            say(
                f"Each level of '{covariate.name}' holds a single value of {listing(map(repr, lost), 8)}. "
                "Removing its effect therefore removes all differences between those values too."
            )


def _is_decided_by(column: pd.Series, levels: np.ndarray) -> bool:
    """Whether a column varies, but never within a level. A few rows rule out most columns of an atlas."""
    for rows in (slice(None, None, len(levels) // _SCREENED_ROWS + 1), slice(None)):
        with quietly():
            labels = read_level_labels("", column.iloc[rows])
        known = labels.codes >= 0
        if (pd.Series(labels.codes[known]).groupby(levels[rows][known]).nunique() > 1).any():
            return False
    return 1 < len(labels.categories) < int(np.count_nonzero(known))


def design_for_new(covariates: Sequence[Covariate], samples: pd.DataFrame, source: str) -> DesignMatrix:
    """The rows that new samples have in a fitted design."""
    return _design([(covariate, read_as_fitted(covariate, samples, source)) for covariate in covariates])


def _design(terms: Sequence[tuple[Covariate, np.ndarray]]) -> DesignMatrix:
    """Build the design of an intercept and these covariates, each with its levels or numbers (n_samples,)."""
    shape = (len(terms[0][1]), 1 + len(terms))
    start = 1  # column 0 is the intercept
    values = np.ones(shape)
    columns = np.zeros(shape, np.int32)
    for term, (covariate, given) in enumerate(terms, 1):
        columns[:, term] = start
        if covariate.levels:
            columns[:, term] += given
        else:
            values[:, term] = (given - covariate.mean) / covariate.spread
        start += covariate.width
    return DesignMatrix(values, columns, n_columns=start)


def _removed_dimensions(design: DesignMatrix, covariates: list[Covariate], n_removed: int) -> int:
    """The rank of the removed terms, which must have no direction in common with the preserved ones."""
    # The covariate that each column of the design belongs to; -1 for the intercept.
    owners = np.repeat(np.arange(-1, len(covariates)), [1, *(c.width for c in covariates)])

    def dimensions(terms: Iterable[int]) -> int:
        is_chosen = np.isin(owners, [-1, *terms])
        return rank(design.cross_product[np.ix_(is_chosen, is_chosen)]) - 1

    def overlap(first: Sequence[int], second: Sequence[int]) -> bool:
        return dimensions([*first, *second]) < dimensions(first) + dimensions(second)

    removed = list(range(n_removed))
    preserved = list(range(n_removed, len(covariates)))
    if not preserved or not overlap(removed, preserved):
        return dimensions(removed)
    # The message names a single pair, if one is confounded by itself.
    pairs = (([one], [other]) for one, other in product(removed, preserved) if overlap([one], [other]))
    removed, preserved = next(pairs, (removed, preserved))
    raise InputError(
        f"regress_out {_quoted(covariates[term] for term in removed)} cannot be told from preserve "
        f"{_quoted(covariates[term] for term in preserved)}: they are confounded, so removing one effect "
        "would remove some of the other. Batches must share groups to be compared"
    )


def _quoted(covariates: Iterable[Covariate]) -> str:
    return joined(f"'{covariate.name}'" for covariate in covariates)
