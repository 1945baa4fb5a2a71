"""The input of every check: the samples' values, their design, and what follows from those."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import pandas as pd

from gpupca.decomposition import Decomposition
from gpupca.quality.clusters import find_clusters
from gpupca.quality.columns import (
    Design,
    Factor,
    Roles,
    categorical_names,
    choose_roles,
    factor_of,
    read_covariates,
)
from gpupca.quality.components import (
    associate,
    count_above_noise,
    count_dominant,
    drivers,
    variance_explained,
)
from gpupca.quality.results import Association

__all__ = ["VARIABLE_GENES", "Design", "Study"]

VARIABLE_GENES = 2000
# The number of components that are tested.
LEAST_TESTED = 10
MOST_TESTED = 20


def _no_genes() -> np.ndarray:
    return np.empty((0, 0), np.float32)


@dataclass(frozen=True, eq=False)
class Study:
    """The samples that the checks judge: their components, design, expression and depth.

    Arrays have a row for each row of `pca`, so `expression` is (n_samples, n_genes) and `depth` is
    (n_samples,). For cells, `expression` is empty.
    """

    pca: Decomposition
    design: Design = field(default_factory=Design)
    cells: bool = False
    expression: np.ndarray = field(default_factory=_no_genes)  # normalised; the most variable genes first
    genes: np.ndarray = field(default_factory=_no_genes)  # the names of those genes
    log_scale: bool = True  # `expression` is in log2-like units, not z-scores or unlogged values
    counts: np.ndarray | None = None  # raw, of some expressed genes; None unless the input is counts
    depth: np.ndarray | None = None  # total counts; None unless the input is counts
    detected: np.ndarray | None = None  # genes above zero; None for logged or scaled input
    sex_genes: Mapping[str, np.ndarray] = field(default_factory=dict)  # log2 levels of "XIST", "Y" and "W"
    # More values to test against the components, as depth is. They are no columns of the report's table.
    technical_values: Mapping[str, np.ndarray] = field(default_factory=dict)

    @cached_property
    def names(self) -> np.ndarray:
        """The samples' names as text, (n_samples,)."""
        return self.pca.samples.index.astype(str).to_numpy(dtype=object)

    def named(self, rows: np.ndarray | list[int]) -> tuple[str, ...]:
        """The names of the samples in these rows."""
        return tuple(self.names[rows])

    @cached_property
    def present(self) -> np.ndarray:
        """Which samples have any counts, (n_samples,). Only the depth check judges the others."""
        amounts = [amount > 0 for amount in (self.depth, self.detected) if amount is not None]
        return np.all([np.ones(len(self.pca.scores), dtype=bool), *amounts], axis=0)

    @property
    def variable(self) -> np.ndarray:
        """The expression of the most variable genes, (n_samples, at most VARIABLE_GENES)."""
        return self.expression[:, :VARIABLE_GENES]

    @cached_property
    def _columns(self) -> tuple[pd.DataFrame, dict[str, str]]:
        return read_covariates(self.pca.samples, self.design)

    @property
    def covariates(self) -> pd.DataFrame:
        """The usable columns of the sample table, each a pandas Categorical or float."""
        return self._columns[0]

    @property
    def skipped(self) -> dict[str, str]:
        """The columns of the sample table that cannot be used, each with the reason."""
        return self._columns[1]

    @cached_property
    def n_above_noise(self) -> int:
        """The number of leading components that stand above the noise."""
        return count_above_noise(self.pca)

    @cached_property
    def scores(self) -> np.ndarray:
        """The scores of the components that are tested, (n_samples, n_tested) in float64."""
        variance = self.pca.variance
        # Components of rounding error, as copied samples leave, would associate with anything.
        n_real = max(np.count_nonzero(variance > 1e-10 * variance[0]), 1)
        n_tested = np.clip(self.n_above_noise, LEAST_TESTED, MOST_TESTED)
        return self.pca.scores[:, : min(n_tested, n_real)].astype(float)

    @property
    def leading(self) -> np.ndarray:
        """The scores in which clusters are sought: of the dominant components, and at least two."""
        return self.pca.scores[:, : max(count_dominant(self.pca), 2)]

    @cached_property
    def associations(self) -> tuple[Association, ...]:
        """The tests of each component in `scores` against each covariate, log depth and technical value."""
        tested = self.covariates.copy(deep=False)
        depth = {} if self.depth is None else {"depth": np.log1p(self.depth, dtype=float)}
        for name, values in {**depth, **self.technical_values}.items():
            if np.ptp(values) > 0:
                tested[f"{name} of counts" if name in tested else name] = values
        return associate(self.scores, tested)

    @cached_property
    def explained(self) -> dict[str, float]:
        """The fraction of all variance that each covariate or measure explains."""
        return variance_explained(self.associations, self.pca.variance_ratio)

    @cached_property
    def roles(self) -> Roles:
        """The columns that serve as the groups, the subject and the batch, given or guessed."""
        return choose_roles(self.design, self.covariates, self.skipped, self.explained)

    @cached_property
    def influences(self) -> tuple[Factor, ...]:
        """The categorical columns that shape a component."""
        driving = {link.covariate for link in drivers(self.associations)}
        names = categorical_names(self.covariates)
        return tuple(factor_of(self.covariates[name]) for name in names if name in driving)

    @cached_property
    def clusters(self) -> np.ndarray:
        """Each row's cluster, counted from 0 and largest first, (n_samples,)."""
        if not count_dominant(self.pca):
            return np.zeros(len(self.pca.scores), dtype=np.intp)
        return find_clusters(self.leading, self.design.seed, self.cells)
