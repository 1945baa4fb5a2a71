"""What missing and infinite values mean. Passes only notice them; finding them costs a pass of its own."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace

import numpy as np

from gpupca.backend.arrays import Array, Block
from gpupca.backend.base import Backend
from gpupca.blocks.passes import NotFiniteError, Sums
from gpupca.blocks.sources import Filled
from gpupca.errors import InputError
from gpupca.io.dataset import Dataset
from gpupca.messages import count, listing, say
from gpupca.missing import MissingValues
from gpupca.pipeline.engine import Engine

_FEW = 0.25  # of the genes, or of a sample's values: what may be dropped or filled in unasked
_ADVICE = (
    "Set missing (--missing) to 'zero' if they stand for no expression, to 'mean' to fill in each gene's "
    "mean, or to 'drop' to leave out the genes that have any"
)


@dataclass(frozen=True, eq=False)
class Gaps:
    """Where a dataset's values are missing or infinite."""

    by_sample: np.ndarray  # (n_samples,) how many are missing
    by_gene: np.ndarray  # (n_genes,) how many are missing
    is_infinite: np.ndarray  # (n_genes,) whether any is infinite
    means: np.ndarray  # (n_genes,) of the other values, or 0 if there are none

    def unusable_genes(self, rule: str) -> np.ndarray:
        """A mask (n_genes,) of the genes that the rule drops. No rule fills in an infinite value."""
        return self.is_infinite | (self.by_gene > 0) if rule == "drop" else self.is_infinite


def find_gaps(dataset: Dataset, engine: Engine, *, zeros: bool) -> tuple[Dataset, Gaps]:
    """The dataset without the samples that have no value at all, and its gaps. With `zeros`, 0 is one too."""
    n_genes = len(dataset.genes)
    source = Filled(dataset.matrix, np.full(n_genes, np.nan), zeros=True) if zeros else dataset.matrix
    raw = engine.open(source)
    outcome = raw.run("Finding missing values", _add_gaps)
    by_sample = outcome.rows[:, 0]
    by_gene = np.rint(raw.backend.to_host(outcome.sums["missing"]))
    n_infinite = np.rint(raw.backend.to_host(outcome.sums["infinite"]))
    totals = raw.backend.to_host(outcome.sums["totals"])
    means = totals / np.maximum(len(by_sample) - by_gene - n_infinite, 1)
    is_empty = by_sample == n_genes
    if is_empty.any():
        dataset = dataset.without_samples(is_empty, "that have no values", named=True)
    gaps = Gaps(
        by_sample=by_sample[~is_empty],
        by_gene=by_gene - is_empty.sum(),
        is_infinite=n_infinite > 0,
        means=means,
    )
    return dataset, gaps


def without_gaps(
    dataset: Dataset, engine: Engine, rule: str | None, *, are_intensities: bool
) -> tuple[Dataset, np.ndarray]:
    """The dataset with only finite values, and the positions of the genes that it keeps.

    `rule` is the option `missing`. Without one, few genes are dropped or few values filled in, or it asks.
    Among intensities, 0 means "not detected", and is missing too.
    """
    zeros = are_intensities and rule != "zero"
    dataset, gaps = find_gaps(dataset, engine, zeros=zeros)
    rule = rule or _harmless_rule(dataset, gaps, are_intensities)
    dropped = gaps.unusable_genes(rule)
    if dropped.all():
        raise InputError(
            f"Every gene of {dataset.name} has missing or infinite values{_worst_sample(dataset, gaps)}"
        )
    missing = MissingValues(rule=rule, zeros=zeros, means=gaps.means[~dropped] if rule == "mean" else None)
    if zeros and gaps.by_gene.any():
        say("Among intensities, a 0 means “not detected”, and counts as missing as an empty cell does.")
    if dropped.any():
        dataset = noting_dropped_genes(dataset, dropped).excluding_genes(np.flatnonzero(dropped))
    n_filled = int(gaps.by_gene[~dropped].sum())
    if rule != "drop" and n_filled:
        fill = "0" if rule == "zero" else "the mean of each gene"
        filling = f"{count(n_filled, 'missing value')} with {fill}"
        say(f"Filled in {filling}{_worst_sample(dataset, gaps)}.")
        dataset = filled(dataset, missing).with_step(f"The analysis filled in {filling}.")
    return replace(dataset, missing=missing), np.flatnonzero(~dropped)


def noting_dropped_genes(dataset: Dataset, dropped: np.ndarray) -> Dataset:
    """Say that the genes in the mask take no part, and add that to the dataset's steps."""
    genes = count(int(dropped.sum()), "gene")
    say(f"Set aside {genes} with missing or infinite values: {listing(dataset.genes.index[dropped])}.")
    return dataset.with_step(f"{genes} with missing values took no part.")


def filled(dataset: Dataset, missing: MissingValues) -> Dataset:
    """The dataset with `missing.means`, or else 0, in place of its missing values. Excluded genes get 0."""
    whole = dataset.with_all_genes()
    fill = np.zeros(len(whole.genes))
    if missing.means is not None:
        fill[np.delete(np.arange(len(fill)), dataset.excluded_genes)] = missing.means
    whole = replace(whole, matrix=Filled(whole.matrix, fill, zeros=missing.zeros))
    return whole.excluding_genes(dataset.excluded_genes)


def _harmless_rule(dataset: Dataset, gaps: Gaps, are_intensities: bool) -> str:
    """Choose a rule that changes little, or raise InputError to ask for one.

    Dropping few genes changes little. In many, the gaps may be the very signal, as below a cutoff.
    """
    n_genes = len(dataset.genes)
    n_affected = int(gaps.unusable_genes("drop").sum())
    if n_affected <= _FEW * n_genes:
        return "drop"
    # Mass spectrometry misses some of every sample, and a mean adds no difference between them.
    if are_intensities and gaps.by_sample.max() <= _FEW * n_genes and not gaps.is_infinite.any():
        return "mean"
    what = "missing values or zeros" if are_intensities else "missing or infinite values"
    raise InputError(
        f"{dataset.name}: {n_affected:,} of {n_genes:,} genes have {what}{_worst_sample(dataset, gaps)}. "
        f"{_ADVICE}. Or leave samples out with exclude"
    )


def _worst_sample(dataset: Dataset, gaps: Gaps) -> str:
    if not gaps.by_sample.any():
        return ""
    worst = int(gaps.by_sample.argmax())
    return f"; {dataset.samples.index[worst]} lacks the most, {gaps.by_sample[worst]:,.0f}"


def _add_gaps(backend: Backend, block: Block, sums: Sums) -> Array:
    """Add up each gene's gaps and finite values, and count each row's NaN and infinities, (n_rows, 2)."""
    xp = backend.xp
    missing = backend.map_values(block, lambda values: backend.cast(xp.isnan(values), np.float32))
    infinite = backend.map_values(block, lambda values: backend.cast(xp.isinf(values), np.float32))
    finite = backend.map_values(block, lambda values: xp.where(xp.isfinite(values), values, 0.0))
    for name, terms in {"missing": missing, "infinite": infinite, "totals": finite}.items():
        sums.add(name, backend.column_moments(terms)[0] * block.shape[0])
    return xp.stack([backend.row_sums(missing), backend.row_sums(infinite)], axis=1)


@contextmanager
def locating_non_finite(dataset: Dataset, engine: Engine, advice: str = _ADVICE) -> Iterator[None]:
    """Turn a pass's `NotFiniteError` into a message that names the sample and the gene."""
    try:
        yield
    except NotFiniteError:
        by_sample = engine.open(dataset.matrix).run("Finding missing values", _add_gaps).rows.sum(axis=1)
        raise _first_non_finite(dataset, by_sample, advice) from None


def _first_non_finite(dataset: Dataset, by_sample: np.ndarray, advice: str) -> InputError:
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
        f"'{dataset.genes.index[column]}'{others}. {advice}"
    )
