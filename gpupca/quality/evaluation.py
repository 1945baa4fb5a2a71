"""All that `qc` finds out about its input."""

from __future__ import annotations

from dataclasses import KW_ONLY, dataclass

import numpy as np
import pandas as pd

from gpupca.decomposition import Decomposition
from gpupca.quality.assessment import Assessment
from gpupca.quality.gene_sets import GeneSetScores


@dataclass(frozen=True, eq=False)
class ReferenceSamples:
    """The samples of an earlier run. They go unnamed, because a report may be sent to someone else."""

    name: str  # of the file, without its folder
    scores: np.ndarray
    labels: pd.Series | None  # categorical, and named after the reference's group column


@dataclass(frozen=True, eq=False)
class Corrected:
    """The components of the same rows and genes, after `regress_out`. No verdict rests on them."""

    pca: Decomposition
    removed: tuple[str, ...]
    preserved: tuple[str, ...]
    summary: str  # a sentence on what the removal changed


@dataclass(frozen=True, eq=False)
class Evaluation:
    # With a reference, the new samples on its components. A lone sample without one has no components.
    pca: Decomposition
    assessment: Assessment
    _: KW_ONLY
    steps: tuple[str, ...] = ()  # a sentence for each thing done to the data before it was normalised
    normalization: str = "Values were used as given, without normalisation."  # for the methods paragraph
    expression: pd.DataFrame | None = None  # rows x leading genes, normalised, the strongest first
    gene_sets: GeneSetScores | None = None
    reference: ReferenceSamples | None = None
    corrected: Corrected | None = None
    by_cluster: pd.DataFrame | None = None  # the cells' metrics in each cluster
    by_sample: pd.DataFrame | None = None  # and in each level of `subject`
    sums: Evaluation | None = None  # the cells summed by `subject`, whose verdicts `assessment` includes
