"""What a row sample without negative values shows of how its values were made."""

import numpy as np
from scipy import special

from gpupca.preprocess.values.row_sample import RowSample

_ENOUGH = 20  # values or genes, for a pattern among them to be no accident
_EVEN_DEPTH = 0.1  # a standard deviation of log depths that leaves no mark on a PCA
_FEWEST_FOR_SPREAD = 5  # genes or samples, for a median, a slope or a variance over them

# Whole numbers among fractional ones
_TELLING_RANGE = (1.5, 100)  # of values; 1 may be a pseudocount or its log, and large ones may be rounded
_FRACTION_BINS = 1000  # into which the values' fractional parts are sorted
_MANY_WHOLE = 0.15  # of the values in that range
_RIVAL_FACTOR = 2  # whole numbers must be this many times as common as any other fractional part,
_RIVAL_MARGIN = 4  # and this many more
_WHOLE_VARIABLE_SAMPLES = 8  # a gene that is whole in fewer may be so by chance
_ROUNDED_WHOLE = 1000  # larger values are also whole when they were rounded to a few digits

# Values around one read, as ranges
_NEAR_ONE = (0.7, 1.3)
_BELOW_PEAK = (0.2, 0.6)
_ABOVE_PEAK_END = 1.6  # the range above the peak starts where `_NEAR_ONE` ends
_PEAK_OVER_BELOW = 3  # a peak holds this many times as many values as the range below it
_PEAK_OVER_ABOVE = 4
_FAR_BELOW_ONE = (0, 0.5)
_FADING = 0.5  # values far below one read, for each that is near it
_LOWEST_QUANTILE = 0.01  # stands for the smallest value, whatever a few strays are

# Multiples of a step
_ROUNDING_STEP = 0.9  # a smaller step that samples share is the last digit of rounded values
_MOST_MULTIPLES = 20  # of the step, that are examined
_SAME_AS_STEP = 1.001  # a multiple up to this is the step itself
_MULTIPLE_TOLERANCE = 0.005  # in steps
_MOSTLY_MULTIPLES = 0.9  # of the values that are examined

# Totals and depths
_PER_MILLION = 1e6  # the total of CPM and TPM
_EQUAL_TOTALS_TOLERANCE = 2e-3  # relative
_EQUAL_TOTALS_FRACTION = 0.75  # of the samples, that must be within it
_SIZE_FACTOR_GENES = 2000  # at most
_DEPTH_DISAGREEMENT = 0.7  # of the spread of log totals; size factors that leave less of it agree with them

# The dispersion test
_POISSON_SHORTFALL = 0.6  # of the mean; corrections of counts shrink their variance, but not below this
_FAINTEST_PARTS = (8, 4, 2, 1)  # the faintest eighth of the genes is tested, and so on: those show it best
_GENE_ALPHAS = (0.001, 0.03, 0.3)  # significance levels for one gene
_OVERALL_ALPHA = 1e-5  # for the number of genes that are significant
_EXCESS_OVER_CHANCE = 2  # that number must be this many times what chance gives,
_FEWEST_STEADY = 0.1  # and this fraction of the tested genes

# Tails and noise
_UPPER_QUARTILE = 0.75
_TAIL_QUANTILE = 0.99
_MOSTLY_PRESENT = 0.75  # of the samples, for a gene's noise to be measured
_FEWEST_BRIGHT_GENES = 8  # the brighter half is used, but no fewer than this
_SLOPE_ERRORS = 3  # standard errors on each side of the slope
_BRIGHTEST_GENES = 3
_ALIKE_VARIANCE = 2  # times what noise alone gives the variance of the genes' means


def is_whole(values: np.ndarray) -> np.ndarray:
    """Whether each value is a whole number, as a mask of the same shape."""
    return values == values.round()


def favours_whole_numbers(sample: RowSample) -> bool:
    """Whether many values are whole, as estimated counts are for genes without ambiguous reads.

    Rounding favours no last digit, and log2(x + 1) of counts gives log2(3) more often than 2.
    """
    low, high = _TELLING_RANGE
    values = sample.positive[(sample.positive > low) & (sample.positive < high)]
    bins = ((values - np.floor(values)) * _FRACTION_BINS).round().astype(np.intp)
    n_whole = int(np.count_nonzero(is_whole(values)))
    n_rival = int(np.bincount(bins, minlength=2)[1:].max())
    return bool(n_whole > max(_MANY_WHOLE * values.size, _RIVAL_FACTOR * n_rival + _RIVAL_MARGIN))


def has_whole_variables(sample: RowSample) -> bool:
    """Whether some genes are whole in all of many samples, as in a table of things measured in many units."""
    n_fractional = sample.per_gene(sample.values % 1 > 0)
    always_whole = (n_fractional == 0) & (sample.n_present >= _WHOLE_VARIABLE_SAMPLES)
    return bool((always_whole & (sample.means < _ROUNDED_WHOLE)).any())


def peaks_at_one_read(sample: RowSample) -> bool:
    """Whether values gather around 1, as counts still do after a mild correction."""
    below, _, near, above = np.histogram(sample.positive, [*_BELOW_PEAK, *_NEAR_ONE, _ABOVE_PEAK_END])[0]
    has_zeros = sample.zero_fraction(sample.n_known > 0) > 0  # otherwise the 1 is a pseudocount
    is_peak = near >= _ENOUGH and near > _PEAK_OVER_BELOW * below and near > _PEAK_OVER_ABOVE * above
    return bool(has_zeros and is_peak)


def fades_into_zero(sample: RowSample) -> bool:
    """Whether many values lie far below one read."""
    below, _, near = np.histogram(sample.positive, [*_FAR_BELOW_ONE, *_NEAR_ONE])[0]
    return bool(below >= _ENOUGH and below > _FADING * near)


def jumps_from_zero(sample: RowSample, gap: float, *, or_missing: bool) -> bool:
    """Whether genes that are absent from some samples exceed `gap` in the others, as counts do not.

    A gene is absent where it is 0, and with `or_missing` also where it is missing.
    """
    possible = sample.n_samples if or_missing else sample.n_known
    values = sample.values[(sample.n_present < possible)[sample.matrix.indices] & (sample.values > 0)]
    return bool(values.size >= _ENOUGH and np.quantile(values, _LOWEST_QUANTILE) > gap)


def has_one_step(sample: RowSample) -> bool:
    """Whether most samples share their smallest value, which normalising would have made their own."""
    n_samples = len(sample.by_sample)
    return len({row[0] for row in sample.by_sample}) <= max(min(n_samples, _ENOUGH) // 2, 1)


def value_of_one_read(sample: RowSample) -> float | None:
    """The geometric mean of the steps, if each sample holds whole multiples of one, as CPM do; or None."""
    steps = np.array([row[0] for row in sample.by_sample])
    if has_one_step(sample) and np.median(steps) < _ROUNDING_STEP:
        return None  # rounding makes such multiples too
    multiples = np.concatenate(
        [row[: np.searchsorted(row, _MOST_MULTIPLES * row[0])] / row[0] for row in sample.by_sample]
    )
    multiples = multiples[multiples > _SAME_AS_STEP]
    if multiples.size < _ENOUGH:
        return None
    errors = np.abs(multiples - multiples.round().clip(min=2))
    if np.mean(errors < _MULTIPLE_TOLERANCE) < _MOSTLY_MULTIPLES:
        return None
    return float(np.exp(np.log(steps).mean()))


def has_equal_totals(sample: RowSample) -> bool:
    """Whether most samples have the same total. A lone sample can only be compared with a million."""
    usual = np.median(sample.totals) if len(sample.totals) > 1 else _PER_MILLION
    deviations = np.abs(sample.totals / usual - 1)
    return bool(np.quantile(deviations, _EQUAL_TOTALS_FRACTION) < _EQUAL_TOTALS_TOLERANCE)


def varies_less_than_counts(sample: RowSample) -> bool:
    """Whether many genes have a variance well below their mean, which Poisson's dispersion test rejects."""
    genes = (sample.means > 0) & (sample.variances > 0) & (sample.n_known > 1)
    order = np.argsort(sample.means[genes])
    means = sample.means[genes][order]
    variances = sample.variances[genes][order]
    freedom = (sample.n_known - 1)[genes][order]
    statistics = freedom * variances / (_POISSON_SHORTFALL * means)
    degrees, degree_of_gene = np.unique(freedom, return_inverse=True)
    n_tested = np.maximum(len(means) // np.array(_FAINTEST_PARTS), 1)
    for alpha in _GENE_ALPHAS:
        is_steady = statistics < special.chdtri(degrees, 1 - alpha)[degree_of_gene]
        n_steady = np.append(0, np.cumsum(is_steady))[np.minimum(n_tested, len(means))]
        significant = special.bdtrc(n_steady - 1, n_tested, alpha) < _OVERALL_ALPHA
        are_many = n_steady > max(_EXCESS_OVER_CHANCE * alpha, _FEWEST_STEADY) * n_tested
        if (significant & are_many).any():
            return True
    return False


def depth_variation(sample: RowSample) -> tuple[bool, bool]:
    """Whether depths are even, and if not, whether totals and size factors agree on them, as in counts."""
    if sample.n_samples < 2:
        return False, False
    totals = np.log(sample.totals)
    complete = np.flatnonzero(sample.n_present == sample.n_samples)
    if len(complete) < _FEWEST_FOR_SPREAD:
        return bool(totals.std(ddof=1) < _EVEN_DEPTH), False
    logs = np.log(sample.matrix[:, complete[:: len(complete) // _SIZE_FACTOR_GENES + 1]].toarray())
    factors = np.median(logs - logs.mean(axis=0), axis=1)
    even = bool(min(totals.std(ddof=1), factors.std(ddof=1)) < _EVEN_DEPTH)
    return even, not even and bool((totals - factors).std() < _DEPTH_DISAGREEMENT * totals.std())


def tail_length(sample: RowSample) -> float:
    """A typical sample's largest value, or the 99th percentile if that is more, over the upper quartile."""
    quartile, percentile = np.quantile(sample.positive, [_UPPER_QUARTILE, _TAIL_QUANTILE])
    return float(max(np.median([row[-1] for row in sample.by_sample]), percentile) / quartile)


def noise_exponent(sample: RowSample) -> tuple[float, float]:
    """Bounds on p in sd ~ mean^p among the brighter genes. It is near 1 if unlogged, and 0 for logs."""
    genes = np.flatnonzero((sample.variances > 0) & (sample.n_present >= _MOSTLY_PRESENT * sample.n_samples))
    if len(genes) < _FEWEST_FOR_SPREAD:
        return -np.inf, np.inf
    genes = genes[np.argsort(-sample.means[genes])[: max(_FEWEST_BRIGHT_GENES, len(genes) // 2)]]
    log_means = np.log(sample.means[genes])
    log_deviations = np.log(sample.variances[genes]) / 2
    x = log_means - log_means.mean()
    y = log_deviations - log_deviations.mean()
    if not x.any():
        return -np.inf, np.inf
    slope = x @ y / (x @ x)
    margin = _SLOPE_ERRORS * np.sqrt(np.sum((y - slope * x) ** 2) / (len(x) - 2) / (x @ x))
    return slope - margin, slope + margin


def relative_noise(sample: RowSample) -> float:
    """The coefficient of variation of the three brightest genes. Unlogged, it is seldom under 10%."""
    genes = np.argsort(-sample.means)[:_BRIGHTEST_GENES]
    genes = genes[sample.means[genes] > 0]
    return float(np.median(np.sqrt(sample.variances[genes]) / sample.means[genes]))


def genes_are_alike(sample: RowSample) -> bool:
    """Whether the genes' means differ no more than noise makes them, which is never so in expression data."""
    if sample.n_samples < _FEWEST_FOR_SPREAD:
        return False
    return bool(sample.means.var() < _ALIKE_VARIANCE * sample.variances.mean() / sample.n_samples)
