"""What a row sample holds: counts, abundances, logs or scaled values, and of cells or of bulk samples.

`detect` tells the kind of values and `are_cells` tells cells from bulk samples. Both weigh the evidence that
`traits` measures. A "level" is how high a sample's values reach: see `RowSample.levels`.
"""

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
_FEW_EXPRESSED = 25  # genes; too few for their noise to tell logs from faint abundances
_MANY_ZEROS = 0.25  # of the known values
_ABUNDANCE_UNIT = re.compile(r"(?<![a-z])(fpkm|rpkm|tpm|cpm)(?![a-z0-9])", re.I)
_COUNT_UNIT = re.compile(r"(?<![a-z])counts?(?![a-z])", re.I)

# Negative values
_MANY_NEGATIVES = 0.25  # of the values that are not zero
_CENTRED_MEAN = 0.25  # a typical centred gene's squared mean is under this fraction of its variance
_NEARLY_ALL_GENES = 0.9  # that have values in the range of logs, where all values are negative

# Logs
_USUAL_LOG = 20  # log2 of a million
_LARGEST_LOG = 32  # log2 of more reads than any one gene gets
_LARGEST_LOG_INTENSITY = 50  # mass spectrometers reach further, but never come near zero
_LOW_LEVEL = _USUAL_LOG / 2
_LIMIT_OVER_LEVEL = 2  # a log may be this many times the level, even past `_LARGEST_LOG`
_NEAR_LIMIT = 0.8  # of the limit; the gap below it starts here
_LONG_TAIL = 5  # logs stay under this `tail_length`
_USUAL_LOG_TAIL = _LONG_TAIL / 2  # and mostly under this
_FEW_GENES_TAIL = 1.7  # a few bright genes pass for logs only under this
_NO_TAIL = 1.5  # as in log intensities, which lie close together

# Noise, as bounds from `noise_exponent` and as `relative_noise`
_RISING_NOISE = 0.3  # a lower bound above this shows that noise rises with the mean
_PROPORTIONAL_NOISE = 0.8  # an upper bound above this allows the exponent of unlogged values
_FLAT_NOISE = 0.7  # an upper bound below this rules that exponent out
_UNLOGGED_NOISE = 0.08  # bright genes that vary by more may well be unlogged
_SLIGHT_NOISE = 0.02  # no abundances vary by less

# Counts and abundances
_NEARLY_ALL_WHOLE = 0.99  # of the positive values
_ABOUT_ONE_READ = (0.9, 1.1)
_PER_MILLION = 1e6  # the total of CPM and TPM
_MILLION_RANGE = (0.9e6, 1.01e6)  # leaving out faint genes takes a little from each million
_NARROW_MILLION_RANGE = (0.99e6, 1.01e6)  # for a few libraries, which could be in the wider one by chance
_FEW_LIBRARIES = 3
_FPKM_TOTALS = (1e5, 3e6)  # 1e9 over the mean length of a transcript
_FRACTIONAL_GAP = 5  # fractional counts of a gene that some samples lack reach down to this
_FAINT_QUANTILE = 0.01  # of the positive values
_FAINT_COUNT = 30  # a table in which that quantile is higher holds bright genes alone

# Cells or bulk samples. "Singles" are the fraction that `_single_molecules` gives.
_FEW_CELLS = 48
_MANY_CELLS = 200
_LARGE_STUDY = 2000  # so many samples are more likely deeply read cells than shallow tissues
_MOST_GENES_IN_A_CELL = 12_000
_MOST_UMIS = 50_000  # of a typical cell
_MOST_UMIS_IN_LARGE_STUDY = 3 * _MOST_UMIS
_FEW_UMIS = _MOST_UMIS / 10
_CELL_COUNT = 3  # a cell's median positive count is no higher
_PANEL_COUNT = 12  # the same, for a targeted panel
_PANEL_TOTAL = 2000  # smaller totals may be those of cells on such a panel
_SURE_PANEL_TOTAL = 1000
_CENTRED_CELL_NEGATIVES = 0.7  # of the values that are not zero
_FEW_CELLS_GENES = 100  # a few rows are cells only with this many genes,
_FEW_CELLS_ZEROS = 0.6  # more zeros than this,
_FEW_CELLS_SINGLES = 0.5  # and more singles than this
_MOSTLY_SINGLES = 0.6
_MANY_SINGLES = 0.3
_SOME_DROPOUTS = 0.025
_MANY_DROPOUTS = 0.3
_NEARLY_ALL_ZEROS = 0.85
_HIGH_GENE_FRACTION = 0.75  # a high gene is above the median in more than this fraction of its values,
_HIGH_GENE_SAMPLES = 3  # and has at least this many
_STRAY_ZEROS = 0.01  # logs with no more zeros than this have a prior count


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
        """Every kind that the values could be, the likeliest first."""
        return self.kind, *self.alternatives

    def describe(self, cells: bool | None = None) -> str:
        """The values in words, such as "bulk counts". `cells` is None to name neither cells nor bulk."""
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
_LOGGED_OR_NOT = ValueKind(
    "abundance", "values that may or may not be logged", alternatives=("logged", "other"), in_doubt=True
)
_INTENSITIES_OR_NOT = ValueKind(
    "abundance",
    "either unlogged intensities less their background or other values",
    alternatives=("logged", "scaled", "other"),
    in_doubt=True,
)
_GENES_OR_NOT = ValueKind(
    "abundance",
    "a few variables that may or may not be genes",
    alternatives=("counts", "other"),
    in_doubt=True,
)
_NORMALISED_OR_NOT = ValueKind(
    "abundance", "either fractional counts or normalised abundances", alternatives=("counts",), in_doubt=True
)


def detect(sample: RowSample, titles: Sequence[str] = ()) -> ValueKind:
    """The kind of values that a matrix holds, judged from a sample of its rows.

    `titles` are the samples' names in the input. They tell only fractional counts from abundances.
    """
    found = _from_values(sample)
    if found in (_FRACTIONAL, _UNNORMALISED, _NORMALISED_OR_NOT) and titles:
        if all(map(_ABUNDANCE_UNIT.search, titles)):
            return _ABUNDANCE
        if found.in_doubt and all(map(_COUNT_UNIT.search, titles)):
            return _UNNORMALISED
    return found


def _from_values(sample: RowSample) -> ValueKind:
    """The kind that the values alone show, starting from their signs."""
    if not sample.n_samples:
        return _OTHER
    limit = max(_LARGEST_LOG, _LIMIT_OVER_LEVEL * sample.level)
    positive = sample.replacing(sample.values < 0, np.nan)
    # A stand-in for log(0), such as -1000, says nothing of the other values.
    signed = sample.replacing(sample.values < -limit, np.nan)
    if not positive.n_samples:  # logs of fractions are all negative
        return _SIGNED_LOGS if np.mean(signed.n_present > 0) > _NEARLY_ALL_GENES else _OTHER
    is_unlogged = sample.level > _LARGEST_LOG and traits.tail_length(positive) > _LONG_TAIL
    if _is_centred(signed) and not is_unlogged:  # on an array, the many silent genes lie around 0 too
        return _SCALED
    if _has_few_negatives(signed):
        found = _kind_of_positive_values(positive, limit)
        if found is _NORMALISED_OR_NOT and positive is not sample:
            found = _ABUNDANCE  # no way of counting gives negative values
    elif sample.level <= _LARGEST_LOG:
        found = _SIGNED_LOGS
    elif is_unlogged:
        found = _INTENSITIES_OR_NOT
    else:
        found = _OTHER
    return replace(found, limit=limit) if found.kind == "logged" and _has_gap_below(sample, limit) else found


def _has_gap_below(sample: RowSample, limit: float) -> bool:
    """Whether a gap lies below the limit in all samples but one. Otherwise larger values are just a tail."""
    magnitudes = np.abs(sample.values)
    within = sample.per_gene(magnitudes > limit) == 0
    near = (magnitudes > _NEAR_LIMIT * limit) & within[sample.matrix.indices]
    return len(np.unique(sample.rows[near])) <= 1


def _has_few_negatives(sample: RowSample) -> bool:
    """Whether negative values are few enough to be the overshoot of a correction.

    They may be few by weight, or by number beside many zeros, which logs that reach below 0 do not have.
    """
    negative = sample.values < 0
    if not negative.any():
        return True
    magnitudes = np.minimum(np.abs(sample.values), sample.level)
    if magnitudes[negative].sum() <= MOST_NEGATIVE * magnitudes[sample.values > 0].sum():
        return True
    return bool(np.mean(negative) < _MANY_NEGATIVES and _has_many_zeros(sample))


def _has_many_zeros(sample: RowSample) -> bool:
    return sample.zero_fraction(sample.n_known > 0) > _MANY_ZEROS


def _is_centred(sample: RowSample) -> bool:
    """Whether many values are negative, and a typical gene's mean is small beside its spread."""
    if np.mean(sample.values < 0) < _MANY_NEGATIVES:
        return False
    varying = sample.variances > 0
    if not varying.any():
        return False
    return bool(np.median(sample.means[varying] ** 2 / sample.variances[varying]) < _CENTRED_MEAN)


def _kind_of_positive_values(sample: RowSample, limit: float) -> ValueKind:
    """The kind of a sample without negative values. A value above `limit` is not a log."""
    if np.mean(traits.is_whole(sample.positive)) > _NEARLY_ALL_WHOLE:
        return _kind_of_whole_numbers(sample)
    if sample.n_genes < FEW_GENES and traits.has_whole_variables(sample):
        if traits.varies_less_than_counts(sample) and sample.positive.max() > _LARGEST_LOG:
            return _OTHER
        if sample.n_genes < _VERY_FEW_GENES:
            return replace(_GENES_OR_NOT, kind="other", alternatives=("counts", "logged"))
    if traits.favours_whole_numbers(sample) and not traits.varies_less_than_counts(sample):
        return _FRACTIONAL
    one_read = traits.value_of_one_read(sample)
    if one_read is not None:
        return _kind_of_rescaled_counts(sample, one_read)
    return _as_logs(sample, limit) or _kind_of_unlogged_fractions(sample)


def _kind_of_rescaled_counts(sample: RowSample, one_read: float) -> ValueKind:
    """The kind of samples that each hold multiples of a step, which is typically `one_read`."""
    if traits.has_equal_totals(sample):
        return EQUAL_TOTALS
    if traits.has_one_step(sample) and sample.n_samples > 1:
        return _FRACTIONAL
    # Size factors, unlike millions, keep a read at about 1 and so keep the noise of counts.
    if not _ABOUT_ONE_READ[0] < one_read < _ABOUT_ONE_READ[1]:
        return _ABUNDANCE
    return _FRACTIONAL if sample.totals.max() > _PER_MILLION else _ABUNDANCE_OR_COUNTS


def _kind_of_whole_numbers(sample: RowSample) -> ValueKind:
    """Counts, unless the whole numbers look like rounded logs or rounded abundances."""
    if sample.positive.max() == 1:
        return replace(COUNTS, alternatives=("abundance", "logged", "scaled"))
    # A pseudocount raises every mean and no variance.
    has_pseudocount = sample.positive.min() == 1 and sample.zero_fraction(sample.n_known > 0) == 0
    counts = sample.replacing(sample.values > 0, sample.values - 1) if has_pseudocount else sample
    steady = traits.varies_less_than_counts(counts)
    if steady and sample.level <= _LARGEST_LOG and traits.tail_length(sample) < _LONG_TAIL:
        return _LOGGED
    if traits.jumps_from_zero(sample, INTENSITY_GAP, or_missing=False):
        return _ABUNDANCE
    if steady:
        has_even_depths, _ = traits.depth_variation(sample)
        if has_even_depths:
            return _ABUNDANCE
    return replace(EQUAL_TOTALS, alternatives=("counts",)) if _totals_are_a_million(sample) else COUNTS


def _totals_are_a_million(sample: RowSample) -> bool:
    """Whether there are several samples and each sums to about a million, as rounded CPM do."""
    totals = sample.totals
    least, most = _MILLION_RANGE if len(totals) > _FEW_LIBRARIES else _NARROW_MILLION_RANGE
    return bool(len(totals) > 1 and least < totals.min() and totals.max() < most)


def _as_logs(sample: RowSample, limit: float) -> ValueKind | None:
    """The kind of values that may be logs, or None if they cannot be.

    Logs are small, have a short tail, and are no noisier when higher. The body is the values up to `limit`.
    """
    if sample.level > _LARGEST_LOG_INTENSITY:
        return None
    body = sample.replacing(sample.values > limit, np.nan)
    tail = traits.tail_length(sample)
    body_tail = traits.tail_length(body)
    if sample.level > _LARGEST_LOG:
        return _LOGGED if body_tail < _NO_TAIL else None
    if traits.genes_are_alike(body):
        return replace(_LOGGED, alternatives=("scaled", "other")) if tail < _LONG_TAIL else _OTHER

    least_exponent, most_exponent = traits.noise_exponent(body)
    noise_grows = least_exponent > _RISING_NOISE and most_exponent > _PROPORTIONAL_NOISE
    noise_is_flat = most_exponent < _FLAT_NOISE
    looks_unlogged = (body_tail > _LONG_TAIL and not noise_is_flat) or (tail > _LONG_TAIL and noise_grows)
    if np.count_nonzero(sample.n_present) >= MANY_GENES:
        if looks_unlogged:
            return None
        return _LOGGED if sample.level <= _USUAL_LOG or body_tail < _USUAL_LOG_TAIL else _LOGGED_OR_NOT

    if looks_unlogged and sample.positive.max() > _USUAL_LOG:
        return None
    if not _few_genes_fit_logs(sample, body, body_tail, noise_is_flat):
        return _LOGGED_OR_NOT
    return _LOGGED_OR_NOT if _may_be_faint_abundances(sample, body, least_exponent) else _LOGGED


def _few_genes_fit_logs(sample: RowSample, body: RowSample, body_tail: float, noise_is_flat: bool) -> bool:
    """Whether the tail of a few genes is short enough for logs.

    A few genes can have a short tail unlogged, the more easily the higher they reach.
    """
    has_usual_level = sample.level <= _USUAL_LOG
    if noise_is_flat and has_usual_level and body_tail < _LONG_TAIL:
        return True
    is_low = body is sample and sample.level < _LOW_LEVEL
    if is_low or (has_usual_level and np.count_nonzero(sample.n_present) >= FEW_GENES):
        return body_tail < _USUAL_LOG_TAIL
    return body_tail < _FEW_GENES_TAIL


def _may_be_faint_abundances(sample: RowSample, body: RowSample, least_exponent: float) -> bool:
    """Whether a few genes are so faint or silent that log(x + 1) is close to x, and as noisy as x is."""
    if not _has_many_zeros(sample):
        return False
    noise_may_rise = np.count_nonzero(sample.n_present) < _FEW_EXPRESSED or least_exponent > _RISING_NOISE
    return bool(noise_may_rise and traits.relative_noise(body) > _UNLOGGED_NOISE)


def _kind_of_unlogged_fractions(sample: RowSample) -> ValueKind:
    """The kind of values that are neither whole numbers, multiples of a step, nor logs."""
    if _is_unlike_abundances(sample):
        return _OTHER
    if traits.has_equal_totals(sample):
        return EQUAL_TOTALS
    if sample.n_genes < _VERY_FEW_GENES:
        return _GENES_OR_NOT
    has_even_depths, unnormalised = traits.depth_variation(sample)
    total = np.median(sample.totals)
    steady = traits.varies_less_than_counts(sample)
    if sample.n_genes >= FEW_GENES and traits.peaks_at_one_read(sample) and not steady:
        return _FRACTIONAL
    if traits.jumps_from_zero(sample, _FRACTIONAL_GAP, or_missing=True):
        return _ABUNDANCE
    # Bright genes alone may rise and fall together for reasons other than depth.
    if (
        unnormalised
        and total > _FPKM_TOTALS[1]
        and np.quantile(sample.positive, _FAINT_QUANTILE) < _FAINT_COUNT
    ):
        return _UNNORMALISED
    if steady or traits.fades_into_zero(sample):
        return _ABUNDANCE
    if not has_even_depths:
        return _NORMALISED_OR_NOT
    return _ABUNDANCE if _FPKM_TOTALS[0] < total < _FPKM_TOTALS[1] else _ABUNDANCE_OR_COUNTS


def _is_unlike_abundances(sample: RowSample) -> bool:
    """Whether the values lack a long tail, and are no choice of equally bright genes either."""
    tail = traits.tail_length(sample)
    if tail < _LONG_TAIL and traits.genes_are_alike(sample):
        return True
    if tail < _NO_TAIL:
        _, most_exponent = traits.noise_exponent(sample)
        return most_exponent < _FLAT_NOISE or traits.relative_noise(sample) < _SLIGHT_NOISE
    return False


def are_cells(sample: RowSample, kind: Kind, n_samples: int, *, may_be_shallow: bool = False) -> bool | None:
    """Whether a matrix's `n_samples` rows are cells, not bulk samples. None if the values fit both.

    Zeros alone prove nothing, because bulk miRNAs are mostly zeros too. With `may_be_shallow`, nothing but
    the values speaks for cells, and shallow libraries have such values.
    """
    many = n_samples >= _MANY_CELLS
    if not sample.n_samples:
        return many
    if kind in ("scaled", "other"):  # centring turns a cell's many zeros into small negative values
        return many and bool(np.mean(sample.values < 0) > _CENTRED_CELL_NEGATIVES)
    sample = _with_zeros_restored(sample) if kind == "logged" else sample.replacing(sample.values < 0, 0)
    if not sample.by_sample or np.median([len(row) for row in sample.by_sample]) > _MOST_GENES_IN_A_CELL:
        return False
    zeros = sample.zero_fraction(sample.n_present > 0)
    singles = _single_molecules(sample)
    if n_samples < _FEW_CELLS:
        if may_be_shallow:  # so few rows are seldom cells, and the checks of samples suit them anyway
            return False
        return (
            zeros > _FEW_CELLS_ZEROS and sample.n_genes >= _FEW_CELLS_GENES and singles > _FEW_CELLS_SINGLES
        )
    dropouts = _dropouts(sample)
    # Shallow bulk samples hold many single reads too, but they never lack a gene that is high in the others.
    if singles > _MOSTLY_SINGLES:
        return None if may_be_shallow and not many else True
    if singles > _MANY_SINGLES and dropouts > _SOME_DROPOUTS:
        return True
    # Full-length protocols read cells as deeply as tissues, yet miss such genes in many of them.
    if dropouts > _MANY_DROPOUTS or (many and zeros > _NEARLY_ALL_ZEROS):
        return True
    return _has_depth_of_cells(sample, n_samples) if kind == "counts" else False


def _has_depth_of_cells(counts: RowSample, n_samples: int) -> bool | None:
    """Whether the rows hold as few molecules as cells do. None if shallow bulk samples could too."""
    many = n_samples >= _MANY_CELLS
    total = np.median(counts.totals)
    usual_count = np.median(counts.positive)
    if many and usual_count <= _CELL_COUNT:
        return bool(total < (_MOST_UMIS_IN_LARGE_STUDY if n_samples > _LARGE_STUDY else _MOST_UMIS))
    # A targeted panel has few zeros, but no tissue is read to so few molecules.
    if total < _PANEL_TOTAL and (many or usual_count <= _PANEL_COUNT):
        return True if many and usual_count <= _PANEL_COUNT and total < _SURE_PANEL_TOTAL else None
    return n_samples > _LARGE_STUDY and bool(total < _FEW_UMIS)


def _with_zeros_restored(logs: RowSample) -> RowSample:
    """The logs with 0 for a gene that was not detected.

    Logs with a prior count have no zeros. Each sample's smallest value stands for them, and becomes 0.
    """
    if logs.zero_fraction(logs.n_known > 0) > _STRAY_ZEROS:
        return logs.replacing(logs.values < 0, 0)
    floors = np.fmin.reduceat(logs.values, logs.matrix.indptr[:-1])
    return logs.replacing(np.isfinite(logs.values), logs.values - floors[logs.rows])


def _single_molecules(sample: RowSample) -> float:
    """The fraction of values that are their sample's smallest, as one molecule is after any normalisation."""
    return float(np.median([np.searchsorted(row, row[0], "right") / len(row) for row in sample.by_sample]))


def _dropouts(sample: RowSample) -> float:
    """The fraction of zeros among the genes that are high wherever they are found."""
    n_high = sample.per_gene(sample.values > np.median(sample.positive))
    is_high = (n_high > _HIGH_GENE_FRACTION * sample.n_present) & (sample.n_present >= _HIGH_GENE_SAMPLES)
    return sample.zero_fraction(is_high)
