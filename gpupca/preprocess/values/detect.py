"""What a row sample holds: counts, abundances, logs or scaled values, and of cells or of bulk samples."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from gpupca.preprocess.values import traits
from gpupca.preprocess.values.row_sample import RowSample

# An abundance is unlogged and not a count. `other` does not look like expression.
Kind = Literal["counts", "abundance", "logged", "scaled", "other"]
UNLOGGED = ("counts", "abundance")
KIND_NAMES = {
    "counts": "raw counts",
    "abundance": "unlogged abundances, such as TPM or FPKM",
    "logged": "logged values",
    "scaled": "centred or scaled values",
    "other": "other measurements",
}

MOST_NEGATIVE = 0.05  # of the positive values' sum, for negative ones to be mere overshoot of a correction
FEW_GENES = 50  # a narrower table may hold measurements of any kind
MANY_GENES = 200  # enough to stand for a whole transcriptome
INTENSITY_GAP = 100  # a count this high in one sample is seldom 0 in another, but an intensity often is
_VERY_FEW_GENES = 20  # too few to show any pattern
_USUAL_LOG = 20  # log2 of a million
_LARGEST_LOG = 32  # log2 of more reads than any one gene gets
_LARGEST_LOG_INTENSITY = 50  # mass spectrometers reach further, but never come near zero
_FPKM_TOTALS = (1e5, 3e6)  # 1e9 over the mean length of a transcript
_ABUNDANCE_UNIT = re.compile(r"(?<![a-z])(fpkm|rpkm|tpm|cpm)(?![a-z0-9])", re.I)
_COUNT_UNIT = re.compile(r"(?<![a-z])counts?(?![a-z])", re.I)
_LONG_TAIL = 5  # logs stay under this `tail_length`, and mostly under half of it

_MOST_GENES_IN_A_CELL, _MOST_UMIS = 12_000, 50_000
_FEW_CELLS, _MANY_CELLS = 48, 200
_LARGE_STUDY = 2000  # so many samples are more likely deeply read cells than shallow tissues


@dataclass(frozen=True)
class ValueKind:
    """What a matrix holds."""

    kind: Kind  # the likeliest
    phrase: str  # with {} where "bulk" or "single-cell" goes
    alternatives: tuple[Kind, ...] = ()  # what else the values could be
    in_doubt: bool = False  # an alternative is about as likely, and would give another picture
    limit: float | None = None  # of logs: a value of larger magnitude is not a log

    @property
    def kinds(self) -> tuple[Kind, ...]:
        return self.kind, *self.alternatives

    def describe(self, cells: bool | None = None) -> str:
        return self.phrase.format({None: "", True: "single-cell ", False: "bulk "}[cells])


COUNTS = ValueKind("counts", "{}counts")
_FRACTIONAL = ValueKind("counts", "{}counts (fractional)")
_UNNORMALISED = replace(_FRACTIONAL, alternatives=("abundance",))  # depth needs correcting either way
EQUAL_TOTALS = ValueKind("abundance", "{}values scaled to equal totals, such as CPM or TPM")
_ABUNDANCE = ValueKind("abundance", "unlogged {}abundances, such as CPM, FPKM or intensities")
_ABUNDANCE_OR_COUNTS = replace(_ABUNDANCE, alternatives=("counts",))  # where both give the same picture
_LOGGED = ValueKind("logged", "{}values on a log scale")
_SIGNED_LOGS = replace(_LOGGED, alternatives=("scaled",))  # a few samples of centred values are not centred
_SCALED = ValueKind("scaled", "centred or scaled {}values")
_OTHER = ValueKind("other", "measurements other than counts or abundances")
_LOGGED_OR_NOT = ValueKind("abundance", "values that may or may not be logged", ("logged", "other"), True)
_INTENSITIES_OR_NOT = ValueKind(
    "abundance",
    "either unlogged intensities less their background or other values",
    ("logged", "scaled", "other"),
    True,
)
_GENES_OR_NOT = ValueKind(
    "abundance", "a few variables that may or may not be genes", ("counts", "other"), True
)
_NORMALISED_OR_NOT = ValueKind(
    "abundance", "either fractional counts or normalised abundances", ("counts",), True
)


def detect(sample: RowSample, titles: Sequence[str] = ()) -> ValueKind:
    """`titles` are the samples' names in the input. They tell only fractional counts from abundances."""
    found = _from_values(sample)
    if found in (_FRACTIONAL, _UNNORMALISED, _NORMALISED_OR_NOT) and titles:
        if all(map(_ABUNDANCE_UNIT.search, titles)):
            return _ABUNDANCE
        if found.in_doubt and all(map(_COUNT_UNIT.search, titles)):
            return _UNNORMALISED
    return found


def _from_values(sample: RowSample) -> ValueKind:
    if not sample.n_samples:
        return _OTHER
    limit = max(_LARGEST_LOG, 2 * sample.level)
    positive = sample.replacing(sample.values < 0, np.nan)
    # A stand-in for log(0), such as -1000, says nothing of the other values.
    signed = sample.replacing(sample.values < -limit, np.nan)
    if not positive.n_samples:  # logs of fractions are all negative
        return _SIGNED_LOGS if np.mean(signed.n_present > 0) > 0.9 else _OTHER
    is_unlogged = sample.level > _LARGEST_LOG and traits.tail_length(positive) > _LONG_TAIL
    if _is_centred(signed) and not is_unlogged:  # on an array, the many silent genes lie around 0 too
        return _SCALED
    if _has_few_negatives(signed):
        found = _of_positive_values(positive, limit)
        if found is _NORMALISED_OR_NOT and positive is not sample:
            found = _ABUNDANCE  # no way of counting gives negative values
    elif sample.level <= _LARGEST_LOG:
        found = _SIGNED_LOGS
    elif is_unlogged:
        found = _INTENSITIES_OR_NOT
    else:
        found = _OTHER
    return replace(found, limit=limit) if found.kind == "logged" and _ends_before(sample, limit) else found


def _ends_before(sample: RowSample, limit: float) -> bool:
    """Whether a gap lies below the limit in all samples but one. Otherwise larger values are just a tail."""
    magnitudes = np.abs(sample.values)
    within = sample.per_gene(magnitudes > limit) == 0
    near = (magnitudes > 0.8 * limit) & within[sample.matrix.indices]
    return len(np.unique(sample.rows[near])) <= 1


def _has_few_negatives(sample: RowSample) -> bool:
    """By weight, or else by number beside many zeros, which logs that reach below 0 do not have."""
    if not (negative := sample.values < 0).any():
        return True
    magnitudes = np.minimum(np.abs(sample.values), sample.level)
    if magnitudes[negative].sum() <= MOST_NEGATIVE * magnitudes[sample.values > 0].sum():
        return True
    return bool(np.mean(negative) < 0.25 and sample.zero_fraction(sample.n_known > 0) > 0.25)


def _is_centred(sample: RowSample) -> bool:
    if np.mean(sample.values < 0) < 0.25 or not (varying := sample.variances > 0).any():
        return False
    return bool(np.median(sample.means[varying] ** 2 / sample.variances[varying]) < 0.25)


def _of_positive_values(sample: RowSample, limit: float) -> ValueKind:
    if np.mean(traits.is_whole(sample.positive)) > 0.99:
        return _of_whole_numbers(sample)
    if sample.n_genes < FEW_GENES and traits.has_whole_variables(sample):
        if traits.varies_less_than_counts(sample) and sample.positive.max() > _LARGEST_LOG:
            return _OTHER
        if sample.n_genes < _VERY_FEW_GENES:
            return replace(_GENES_OR_NOT, kind="other", alternatives=("counts", "logged"))
    if traits.favours_whole_numbers(sample) and not traits.varies_less_than_counts(sample):
        return _FRACTIONAL
    if (step := traits.value_of_one_read(sample)) is not None:
        if traits.has_equal_totals(sample):
            return EQUAL_TOTALS
        if traits.has_one_step(sample) and sample.n_samples > 1:
            return _FRACTIONAL
        # Size factors, unlike millions, keep a read at about 1 and so keep the noise of counts.
        if not 0.9 < step < 1.1:
            return _ABUNDANCE
        return _FRACTIONAL if sample.totals.max() > 1e6 else _ABUNDANCE_OR_COUNTS
    return _as_logs(sample, limit) or _of_unlogged_fractions(sample)


def _of_whole_numbers(sample: RowSample) -> ValueKind:
    if sample.positive.max() == 1:
        return replace(COUNTS, alternatives=("abundance", "logged", "scaled"))
    # A pseudocount raises every mean and no variance.
    has_pseudocount = sample.positive.min() == 1 and sample.zero_fraction(sample.n_known > 0) == 0
    counts = sample.replacing(sample.values > 0, sample.values - 1) if has_pseudocount else sample
    steady = traits.varies_less_than_counts(counts)
    if steady and sample.level <= _LARGEST_LOG and traits.tail_length(sample) < _LONG_TAIL:
        return _LOGGED
    # Leaving out faint genes takes a little from each million. Few libraries could be that close by chance.
    least = 0.9e6 if len(sample.totals) > 3 else 0.99e6
    per_million = len(sample.totals) > 1 and least < sample.totals.min() and sample.totals.max() < 1.01e6
    if traits.jumps_from_zero(sample, INTENSITY_GAP, or_missing=False):
        return _ABUNDANCE
    if steady and traits.depth_variation(sample)[0]:
        return _ABUNDANCE
    return replace(EQUAL_TOTALS, alternatives=("counts",)) if per_million else COUNTS


def _as_logs(sample: RowSample, limit: float) -> ValueKind | None:
    """None unless they may be logs, which are small, have a short tail, and are no noisier when higher."""
    if sample.level > _LARGEST_LOG_INTENSITY:
        return None
    body = sample.replacing(sample.values > limit, np.nan)
    tail, body_tail = traits.tail_length(sample), traits.tail_length(body)
    if sample.level > _LARGEST_LOG:
        return _LOGGED if body_tail < 1.5 else None
    if traits.genes_are_alike(body):
        return replace(_LOGGED, alternatives=("scaled", "other")) if tail < _LONG_TAIL else _OTHER
    least, most = traits.noise_exponent(body)
    grows, is_flat = least > 0.3 and most > 0.8, most < 0.7
    n_expressed = np.count_nonzero(sample.n_present)
    looks_unlogged = (body_tail > _LONG_TAIL and not is_flat) or (tail > _LONG_TAIL and grows)
    if n_expressed >= MANY_GENES:
        if looks_unlogged:
            return None
        return _LOGGED if sample.level <= _USUAL_LOG or body_tail < _LONG_TAIL / 2 else _LOGGED_OR_NOT
    if looks_unlogged and sample.positive.max() > _USUAL_LOG:
        return None
    # A few genes can have a short tail unlogged, the more easily the higher they reach.
    is_low = body is sample and sample.level < _USUAL_LOG / 2
    short_tail = (
        _LONG_TAIL / 2 if is_low or (n_expressed >= FEW_GENES and sample.level <= _USUAL_LOG) else 1.7
    )
    fits = body_tail < short_tail or (is_flat and body_tail < _LONG_TAIL and sample.level <= _USUAL_LOG)
    # And log(x + 1) is close to x where most genes are faint or silent.
    is_faint = sample.zero_fraction(sample.n_known > 0) > 0.25 and (n_expressed < 25 or least > 0.3)
    return _LOGGED if fits and not (is_faint and traits.relative_noise(body) > 0.08) else _LOGGED_OR_NOT


def _of_unlogged_fractions(sample: RowSample) -> ValueKind:
    # Abundances have a long tail. Without one, they could only be a choice of equally bright genes.
    if (tail := traits.tail_length(sample)) < _LONG_TAIL and traits.genes_are_alike(sample):
        return _OTHER
    if tail < 1.5 and (traits.noise_exponent(sample)[1] < 0.7 or traits.relative_noise(sample) < 0.02):
        return _OTHER
    if traits.has_equal_totals(sample):
        return EQUAL_TOTALS
    if sample.n_genes < _VERY_FEW_GENES:
        return _GENES_OR_NOT
    (even, unnormalised), total = traits.depth_variation(sample), np.median(sample.totals)
    steady = traits.varies_less_than_counts(sample)
    if sample.n_genes >= FEW_GENES and traits.peaks_at_one_read(sample) and not steady:
        return _FRACTIONAL
    if traits.jumps_from_zero(sample, 5, or_missing=True):
        return _ABUNDANCE
    # Bright genes alone may rise and fall together for reasons other than depth.
    if unnormalised and total > _FPKM_TOTALS[1] and np.quantile(sample.positive, 0.01) < 30:
        return _UNNORMALISED
    if steady or traits.fades_into_zero(sample):
        return _ABUNDANCE
    if not even:
        return _NORMALISED_OR_NOT
    return _ABUNDANCE if _FPKM_TOTALS[0] < total < _FPKM_TOTALS[1] else _ABUNDANCE_OR_COUNTS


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
