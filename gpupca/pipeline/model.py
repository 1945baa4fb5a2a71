"""All that was fitted besides the loadings: what it takes to treat new samples as the training ones were."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property, partial

import numpy as np
import pandas as pd

from gpupca.missing import MissingValues
from gpupca.pipeline.baseline import Baseline
from gpupca.pipeline.sample_columns import Covariate
from gpupca.preprocess.preparation import Preparation
from gpupca.preprocess.values.scale import Scale
from gpupca.solvers.projection import Components


@dataclass(frozen=True, eq=False)
class InputValues:
    """What the fitted input held, which `project` compares new samples with."""

    kind: str = ""  # as `detect` names it; "" if it is not known
    cells: bool | None = None  # whether the rows were single cells, if that is known
    # Over "all" genes and the "used" ones: new data may have only the latter.
    scales: dict[str, Scale] = field(default_factory=dict)


@dataclass(frozen=True, eq=False)
class Model:
    input_genes: pd.DataFrame
    named_genes: bool  # otherwise new data is matched by position
    preparation: Preparation
    mean: np.ndarray  # of each used gene, as prepared
    shift: np.ndarray  # the mean, or zeros
    inverse_scale: np.ndarray
    pseudobulk: tuple[str, ...] = ()  # the columns by which cells were summed into the samples
    # Judging the values takes as long as a small PCA, so it waits until the model is saved or projects.
    describe_input: Callable[[], InputValues] = InputValues
    covariates: tuple[Covariate, ...] = ()  # whose effects `preparation.correction` subtracts
    excluded_genes: np.ndarray = field(default_factory=lambda: np.empty(0, np.intp))  # their input positions
    missing: MissingValues | None = None  # without it, a missing value in new samples is an error
    # What `qc` needs to judge new samples against these. The residuals are as `project` gives them.
    residuals: np.ndarray | None = None
    baseline: Baseline | None = None
    groups: tuple[str, ...] = ()
    subject: str | None = None

    @cached_property
    def input_values(self) -> InputValues:
        return self.describe_input()

    def __getstate__(self) -> dict[str, object]:
        """`describe_input` holds rows of the input, so a pickle gets its judgement instead."""
        return vars(self) | {"describe_input": partial(InputValues, **vars(self.input_values))}

    @property
    def used(self) -> np.ndarray:
        columns = self.preparation.columns
        return np.arange(len(self.input_genes)) if columns is None else columns

    def components(self, loadings: np.ndarray) -> Components:
        """A gene that was constant has no part in the scores, but counts, unscaled, in the residual."""
        varied = self.inverse_scale > 0
        inverse_scale = np.where(varied, self.inverse_scale, 1)
        return Components(self.mean, self.shift, inverse_scale, loadings * varied[:, None])

    def for_all_genes(self, values: np.ndarray) -> np.ndarray:
        """A row for each input gene, zero where unused, from a row for each used one."""
        spread = np.zeros((len(self.input_genes), *values.shape[1:]), values.dtype)
        spread[self.used] = values
        return spread
