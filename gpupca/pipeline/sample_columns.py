"""Reading the columns that `regress_out`, `preserve` and `batch_key` name, as labels or as numbers."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import pandas as pd

from gpupca.errors import InputError
from gpupca.messages import listing
from gpupca.pipeline.options import Options
from gpupca.preprocess.counts import Batches
from gpupca.quality.columns import read_column, read_labels, read_level_labels, read_numbers

MOST_COLUMNS = 2000  # of a design, and the most batches; the work grows with their cube


@dataclass(frozen=True, eq=False)
class Covariate:
    """How a column enters a design: by its levels, or else as a number less `mean`, over `spread`."""

    name: str
    levels: tuple[str, ...] = ()
    mean: float = 0.0
    spread: float = 1.0

    @property
    def width(self) -> int:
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
    labels = _complete(samples, name, "batch_key", read_level_labels(name, _column(samples, name)))
    refuse_many_levels(f"batch_key: '{name}' has", len(labels.categories))
    return Batches(labels.codes.astype(np.int32), tuple(labels.categories))


def read_covariate(
    samples: pd.DataFrame, name: str, option: str, options: Options
) -> tuple[Covariate, np.ndarray]:
    """The column as a term of the design, with each sample's level or number."""
    if name in options.numeric:
        values = _numbers(samples, name, option)
    else:
        values = read_column(name, _column(samples, name), categorical=name in options.categorical)
    if isinstance(values, np.ndarray):
        numbers = _complete(samples, name, option, values)
        spread = float(numbers.std()) if np.ptp(numbers) else np.inf
        return Covariate(name, mean=float(numbers.mean()), spread=spread), numbers
    labels = _complete(samples, name, option, values)
    if name not in options.categorical:
        _refuse_numbers_with_typos(labels.categories, name, option)
    return Covariate(name, tuple(labels.categories)), labels.codes


def read_as_fitted(covariate: Covariate, samples: pd.DataFrame, source: str) -> np.ndarray:
    """New samples' numbers, or their levels among the fitted ones."""
    name = covariate.name
    if name not in map(str, samples.columns):
        raise InputError(
            f"The model removes the effect of '{name}', and {source} has no such column. "
            "Give a sample_sheet that has it"
        )
    if not covariate.levels:
        return _numbers(samples, name, "regress_out")
    column = _column(samples, name)
    labels = _complete(samples, name, "regress_out", read_labels(column))
    if column.dtype.kind in "iuf":
        known = _matched_by_value(labels.categories, covariate, source)
    else:
        known = _matched(labels.categories, covariate.levels)
    if len(unseen := labels.categories[known < 0]):
        raise InputError(
            f"{source} has '{name}' {listing(unseen)}, whose effect the model cannot remove: it was "
            f"fitted on {listing(covariate.levels, 10)}. Fit old and new samples together, or "
            "without regress_out"
        )
    return known[labels.codes]


def _matched(labels: pd.Index, levels: tuple[str, ...]) -> np.ndarray:
    """Each label's level, or -1. As in fitting, letter case matters only in labels of one or two letters."""

    def key(label: str) -> str:
        label = label.removesuffix(" 00:00:00")  # a date from a workbook, against one from a CSV file
        return label.casefold() if len(label) > 2 else label

    positions = {key(level): position for position, level in enumerate(levels)}
    positions |= {level: position for position, level in enumerate(levels)}
    return np.array([positions.get(label, positions.get(key(label), -1)) for label in labels])


def _matched_by_value(labels: pd.Index, covariate: Covariate, source: str) -> np.ndarray:
    """Each label's level, or -1, where the labels were read as numbers and have lost their spelling."""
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
    """One entry such as "<0.1" or "7,5" would give every value of a measurement an effect of its own."""
    numbers = pd.to_numeric(levels, errors="coerce").to_numpy(float)
    words = levels[np.isnan(numbers)]
    if 0 < len(words) < len(levels) / 2 and (np.nan_to_num(numbers) % 1).any():
        raise InputError(
            f"{option}: '{name}' holds numbers and also {listing(map(repr, words))}. Mend those, or name the "
            "column in categorical"
        )


def _numbers(samples: pd.DataFrame, name: str, option: str) -> np.ndarray:
    column = _column(samples, name)
    if (numbers := read_numbers(column)) is None:
        labels = read_labels(column).categories
        words = labels[pd.isna(pd.to_numeric(labels, errors="coerce"))]
        raise InputError(f"{option}: '{name}' should hold numbers, and has {listing(map(repr, words))}")
    return _complete(samples, name, option, numbers)


def _column(samples: pd.DataFrame, name: str) -> pd.Series:
    return samples.iloc[:, list(map(str, samples.columns)).index(name)]


def _complete[Values: (np.ndarray, pd.Categorical)](
    samples: pd.DataFrame, name: str, option: str, values: Values
) -> Values:
    if len(missing := samples.index[pd.isna(values)]):
        raise InputError(
            f"{option}: '{name}' has no value for {listing(missing)}. Fill it in, or leave "
            f"{'them' if len(missing) > 1 else 'it'} out with exclude"
        )
    return values


def refuse_many_levels(subject: str, n_levels: int) -> None:
    if n_levels > MOST_COLUMNS:
        raise InputError(f"{subject} {n_levels:,} levels, and at most {MOST_COLUMNS:,} are possible")
