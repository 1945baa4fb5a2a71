"""Telling single cells from bulk samples."""

import numpy as np

from gpupca.preprocess.values.detect import Kind
from gpupca.preprocess.values.row_sample import RowSample

_MOST_GENES_IN_A_CELL, _MOST_UMIS = 12_000, 50_000
_FEW_CELLS, _MANY_CELLS = 48, 200
_LARGE_STUDY = 2000  # so many samples are more likely deeply read cells than shallow tissues


def are_cells(sample: RowSample, kind: Kind, n_samples: int, *, may_be_shallow: bool = False) -> bool | None:
    """None if the values fit both. Zeros alone prove nothing, because bulk miRNAs are mostly zeros too.

    With `may_be_shallow`, nothing but the values speaks for cells, and shallow libraries have such values.
    """
    if not sample.n_samples:
        return n_samples >= _MANY_CELLS
    if kind in ("scaled", "other"):  # centring turns a cell's many zeros into small negative values
        return n_samples >= _MANY_CELLS and bool(np.mean(sample.values < 0) > 0.7)
    sample = _from_floor(sample) if kind == "logged" else sample.replacing(sample.values < 0, 0)
    if not sample.by_sample or np.median([len(row) for row in sample.by_sample]) > _MOST_GENES_IN_A_CELL:
        return False
    zeros = sample.zero_fraction(sample.n_present > 0)
    if n_samples < _FEW_CELLS:
        if may_be_shallow:  # so few rows are seldom cells, and the checks of samples suit them anyway
            return False
        return zeros > 0.6 and sample.n_genes >= 100 and _single_molecules(sample) > 0.5
    many, singles, dropouts = n_samples >= _MANY_CELLS, _single_molecules(sample), _dropouts(sample)
    # Shallow bulk samples hold many single reads too, but they never lack a gene that is high in the others.
    if singles > 0.6:
        return None if may_be_shallow and not many else True
    if singles > 0.3 and dropouts > 0.025:
        return True
    # Full-length protocols read cells as deeply as tissues, yet miss such genes in many of them.
    if dropouts > 0.3 or (many and zeros > 0.85):
        return True
    if kind != "counts":
        return False
    total, usual = np.median(sample.totals), np.median(sample.positive)
    if many and usual <= 3:
        return bool(total < _MOST_UMIS * (3 if n_samples > _LARGE_STUDY else 1))
    # A targeted panel has few zeros, but no tissue is read to so few molecules.
    if total < 2000 and (many or usual <= 12):
        return True if many and usual <= 12 and total < 1000 else None
    return n_samples > _LARGE_STUDY and bool(total < _MOST_UMIS / 10)


def _from_floor(logs: RowSample) -> RowSample:
    """Logs with a prior count have no zeros. Each sample's smallest value stands for them, and becomes 0."""
    if logs.zero_fraction(logs.n_known > 0) > 0.01:
        return logs.replacing(logs.values < 0, 0)
    floors = np.fmin.reduceat(logs.values, logs.matrix.indptr[:-1])
    return logs.replacing(np.isfinite(logs.values), logs.values - floors[logs.rows])


def _single_molecules(sample: RowSample) -> float:
    """The fraction of values that are their sample's smallest, as one molecule is after any normalisation."""
    return float(np.median([np.searchsorted(row, row[0], "right") / len(row) for row in sample.by_sample]))


def _dropouts(sample: RowSample) -> float:
    """The fraction of zeros among the genes that are high wherever they are found."""
    high = sample.per_gene(sample.values > np.median(sample.positive))
    return sample.zero_fraction((high > 0.75 * sample.n_present) & (sample.n_present >= 3))
