"""The words that stand for a missing value, and what becomes of one in a matrix."""

from dataclasses import dataclass

import numpy as np

MISSING = ("", "NA", "N/A", "n/a", "#N/A", "NaN", "nan", "<NA>")
# Among words these may be labels, such as the genotype "null" or the treatment "None".
MISSING_NUMBER = (*MISSING, "na", "null", "Null", "NULL", "None")
# What people type in a sample sheet, in lower case.
MISSING_LABEL = frozenset({*map(str.lower, MISSING), "?"})


@dataclass(frozen=True, eq=False)
class MissingValues:
    """What was done with a matrix's missing values, so that new samples can be treated alike."""

    rule: str  # "drop" their genes, or fill in "zero" or each gene's "mean"
    zeros: bool = False  # a 0 is missing too, as among intensities
    means: np.ndarray | None = None  # (n_genes,) of the input's values, under "mean"
