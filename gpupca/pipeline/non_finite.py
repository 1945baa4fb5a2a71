"""Missing and infinite values. Passes only notice them; finding them costs a pass, paid when they exist."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from gpupca.backend.base import Backend
from gpupca.backend.block import Array, Block
from gpupca.blocks.matrix import NotFiniteError
from gpupca.blocks.passes import Sums
from gpupca.errors import InputError
from gpupca.io.dataset import Dataset
from gpupca.messages import count, listing, say
from gpupca.pipeline.engine import Engine


@contextmanager
def locating_non_finite(dataset: Dataset, engine: Engine) -> Iterator[None]:
    """Turn a pass's `NotFiniteError` into a message that names the sample and the gene."""
    try:
        yield
    except NotFiniteError:
        raise _first_non_finite(dataset, _count_non_finite(dataset, engine)[0]) from None


def finite_genes(dataset: Dataset, engine: Engine) -> np.ndarray:
    """The positions of the genes that have only finite values. It says that the others are set aside."""
    by_sample, affected = _count_non_finite(dataset, engine)
    if not affected.any():
        raise _first_non_finite(dataset, by_sample)
    if affected.mean() > 0.9:
        worst = dataset.samples.index[np.argsort(-by_sample, kind="stable")[: np.count_nonzero(by_sample)]]
        raise InputError(
            f"{dataset.name}: {affected.sum():,} of {len(affected):,} genes have missing values, "
            "most of them "
            f"in {listing(worst, 3)}. Fill them in, or leave such samples out with exclude"
        )
    say(
        f"Set aside {count(int(affected.sum()), 'gene')} with missing or infinite values: "
        f"{listing(dataset.genes.index[affected])}."
    )
    return np.flatnonzero(~affected)


def _count_non_finite(dataset: Dataset, engine: Engine) -> tuple[np.ndarray, np.ndarray]:
    raw = engine.open(dataset.matrix)
    outcome = raw.run("Finding missing values", _add_non_finite)
    return outcome.rows, raw.backend.to_host(outcome.sums["non-finite"]) > 0


def _add_non_finite(backend: Backend, block: Block, sums: Sums) -> Array:
    marked = backend.map_values(block, lambda values: backend.cast(~backend.xp.isfinite(values), np.float32))
    sums.add("non-finite", backend.column_moments(marked)[0])
    return backend.row_sums(marked)


def _first_non_finite(dataset: Dataset, by_sample: np.ndarray) -> InputError:
    if not by_sample.any():
        return InputError(
            f"{dataset.name} holds values too large to compute with. Were they meant to be logged?"
        )
    row = int(np.argmax(by_sample > 0))
    values = dataset.matrix.dense_row(row)
    column = int(np.argmin(np.isfinite(values)))
    what = "a missing value (NaN)" if np.isnan(values[column]) else "an infinite value (Inf)"
    others = f", and {by_sample.sum() - 1:,.0f} more such" if by_sample.sum() > 1 else ""
    return InputError(
        f"{dataset.name} has {what} in sample '{dataset.samples.index[row]}', gene "
        f"'{dataset.genes.index[column]}'{others}. Remove or fill them; qc sets such genes aside by itself"
    )
