"""The regression that `regress_out` and `preserve` ask for, and the designs that are refused."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import product

import numpy as np
import pandas as pd

from gpupca.blocks.design_matrix import DesignMatrix
from gpupca.errors import InputError
from gpupca.messages import listing, quietly, say
from gpupca.pipeline.options import Options
from gpupca.pipeline.sample_columns import (
    Covariate,
    check_columns,
    read_as_fitted,
    read_covariate,
    refuse_many_levels,
)
from gpupca.preprocess.preparation import Correction
from gpupca.quality.columns import read_level_labels
from gpupca.solvers.centering import Effects, Regression, rank

_SCREENED_ROWS = 5000


@dataclass(frozen=True, eq=False)
class Removal:
    """The covariates whose effect is removed, and the regression that finds it."""

    covariates: tuple[Covariate, ...]  # their columns of the design follow the first, in this order
    regression: Regression
    dimensions: int  # how many fewer components the corrected samples have

    @property
    def design(self) -> DesignMatrix:
        """Without the preserved terms."""
        whole, terms = self.regression.design, slice(1 + len(self.covariates))
        n_columns = 1 + sum(covariate.width for covariate in self.covariates)
        return DesignMatrix(whole.values[:, terms].copy(), whole.columns[:, terms].copy(), n_columns)

    def correction(self, effects: Effects) -> Correction:
        """The step that subtracts these effects."""
        design = self.design
        return Correction(effects.coefficients[:, : design.n_columns], design)


def check_regression(samples: pd.DataFrame, options: Options) -> Removal | None:
    """What `regress_out` and `preserve` ask for, if anything. It makes no pass."""
    if not options.regress_out:
        return None
    check_columns(samples.columns, options)
    terms = [
        read_covariate(samples, name, option, options)
        for option in ("regress_out", "preserve")
        for name in getattr(options, option)
    ]
    covariates, n_removed = [covariate for covariate, _ in terms], len(options.regress_out)
    widest = max(covariates, key=lambda covariate: covariate.width)
    refuse_many_levels(
        f"regress_out: '{widest.name}' and the other columns have", sum(c.width for c in covariates)
    )
    design = _design(terms)
    dimensions = _removed_dimensions(design, covariates, n_removed)
    if dimensions >= len(samples) - 1:
        raise InputError(
            f"regress_out: {_quoted(covariates[:n_removed])} can explain any difference between these "
            f"{len(samples):,} samples, so nothing would be left"
        )
    # As in limma, the effects of a column's levels sum to 0, which keeps each gene at its usual level.
    removal, start = np.zeros((design.n_columns, design.n_columns)), 1
    for covariate in covariates[:n_removed]:
        own = slice(start, start := start + covariate.width)
        removal[own, own] = np.eye(covariate.width) - bool(covariate.levels) / covariate.width
    return Removal(tuple(covariates[:n_removed]), Regression.of(design, removal), dimensions)


def describe(removal: Removal, preserve: Sequence[str]) -> str:
    """A sentence that tells how each column was read."""
    columns = ", ".join(
        f"'{c.name}' ({f'{len(c.levels):,} level' + 's' * (len(c.levels) > 1) if c.levels else 'a number'})"
        for c in removal.covariates
    )
    kept = ", keeping that of " + ", ".join(f"'{name}'" for name in preserve) if preserve else ""
    return f"Removing the effect of {columns}{kept}."


def say_if_confounded(removal: Removal, samples: pd.DataFrame, options: Options) -> None:
    """Name the other columns that a removed column's levels decide, since their effects go with it."""
    others = [name for name in samples if name not in (*options.regress_out, *options.preserve)]
    for term, covariate in enumerate(removal.covariates, 1):
        levels = removal.regression.design.columns[:, term]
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
    shape, start = (len(terms[0][1]), 1 + len(terms)), 1
    values, columns = np.ones(shape), np.zeros(shape, np.int32)
    for term, (covariate, given) in enumerate(terms, 1):
        columns[:, term] = start
        if covariate.levels:
            columns[:, term] += given
        else:
            values[:, term] = (given - covariate.mean) / covariate.spread
        start += covariate.width
    return DesignMatrix(values, columns, start)


def _removed_dimensions(design: DesignMatrix, covariates: list[Covariate], n_removed: int) -> int:
    """The rank of the removed terms, which must have no direction in common with the preserved ones."""
    owners = np.repeat(np.arange(-1, len(covariates)), [1, *(c.width for c in covariates)])

    def dimensions(terms: Iterable[int]) -> int:
        own = np.isin(owners, [-1, *terms])
        return rank(design.square[np.ix_(own, own)]) - 1

    def overlap(first: Sequence[int], second: Sequence[int]) -> bool:
        return dimensions([*first, *second]) < dimensions(first) + dimensions(second)

    removed, preserved = list(range(n_removed)), list(range(n_removed, len(covariates)))
    if not preserved or not overlap(removed, preserved):
        return dimensions(removed)
    pairs = (([one], [other]) for one, other in product(removed, preserved) if overlap([one], [other]))
    removed, preserved = next(pairs, (removed, preserved))
    raise InputError(
        f"regress_out {_quoted(covariates[term] for term in removed)} cannot be told from preserve "
        f"{_quoted(covariates[term] for term in preserved)}: they are confounded, so removing one effect "
        "would remove some of the other. Batches must share groups to be compared"
    )


def _quoted(covariates: Iterable[Covariate]) -> str:
    return " and ".join(f"'{covariate.name}'" for covariate in covariates)
