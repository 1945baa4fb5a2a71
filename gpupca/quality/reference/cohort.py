"""The samples on a reference's components, and how the reference's own are left out in turn."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd

FEWEST_SAMPLES = 5  # with fewer, those left out say too little of how far a good sample may lie
_MOST_FOLDS = 50


@dataclass(frozen=True, eq=False)
class Placed:
    """Samples on the reference's components: its own, or new ones."""

    scores: np.ndarray
    residuals: np.ndarray  # distances off the components
    deviations: np.ndarray | None = None  # on the most expressed genes; left out, for the reference's own

    def rows(self, rows: np.ndarray) -> "Placed":
        return Placed(self.scores[rows], self.residuals[rows])


def folds(n: int, subjects: pd.Series | None) -> Iterator[np.ndarray]:
    """Masks of the samples to leave out together. A subject goes whole, as a new one would be unknown."""
    units = np.arange(n)
    if subjects is not None and subjects.nunique() >= FEWEST_SAMPLES:
        codes = pd.factorize(subjects)[0]
        units = pd.factorize(np.where(codes >= 0, codes, n + units))[0]
    # In a sheet's order, a fold could take all of a group.
    fold = np.random.default_rng(0).permutation(units.max() + 1)[units] % _MOST_FOLDS
    return (fold == number for number in range(fold.max() + 1))
