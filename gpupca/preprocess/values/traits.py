"""What a row sample without negative values shows of how its values were made."""

import numpy as np
from scipy import special

from gpupca.preprocess.values.row_sample import RowSample

_ENOUGH = 20  # values or genes, for a pattern among them to be no accident
_EVEN_DEPTH = 0.1  # a standard deviation of log depths that leaves no mark on a PCA


def is_whole(values: np.ndarray) -> np.ndarray:
    return values == values.round()


def favours_whole_numbers(sample: RowSample) -> bool:
    """Whether many values are whole, as estimated counts are for genes without ambiguous reads.

    Rounding favours no last digit, and log2(x + 1) of counts gives log2(3) more often than 2.
    """
    values = sample.positive[(sample.positive > 1.5) & (sample.positive < 100)]
    fractions = np.bincount(((values - np.floor(values)) * 1000).round().astype(np.intp), minlength=2)
    n_whole = int(np.count_nonzero(is_whole(values)))
    n_rival = int(fractions[1:].max())
    return bool(n_whole > max(0.15 * values.size, 2 * n_rival + 4))


def has_whole_variables(sample: RowSample) -> bool:
    """Whether some genes are whole in all of many samples, as in a table of things measured in many units."""
    # Values above 1,000 are also whole when they were rounded to a few digits.
    fractional = sample.per_gene(sample.values % 1 > 0)
    return bool(((fractional == 0) & (sample.n_present >= 8) & (sample.means < 1000)).any())


def peaks_at_one_read(sample: RowSample) -> bool:
    """Whether values gather around 1, as counts still do after a mild correction."""
    below, _, near, above = np.histogram(sample.positive, [0.2, 0.6, 0.7, 1.3, 1.6])[0]
    has_zeros = sample.zero_fraction(sample.n_known > 0) > 0  # otherwise the 1 is a pseudocount
    return bool(has_zeros and near >= _ENOUGH and near > 3 * below and near > 4 * above)


def fades_into_zero(sample: RowSample) -> bool:
    """Whether many values lie far below one read."""
    below, _, near = np.histogram(sample.positive, [0, 0.5, 0.7, 1.3])[0]
    return bool(below >= _ENOUGH and below > near / 2)


def jumps_from_zero(sample: RowSample, gap: float, *, or_missing: bool) -> bool:
    """Whether genes that are absent from some samples exceed `gap` in the others, as counts do not."""
    possible = sample.n_samples if or_missing else sample.n_known
    values = sample.values[(sample.n_present < possible)[sample.matrix.indices] & (sample.values > 0)]
    return bool(values.size >= _ENOUGH and np.quantile(values, 0.01) > gap)


def has_one_step(sample: RowSample) -> bool:
    """Whether most samples share their smallest value, which normalising would have made their own."""
    n_samples = len(sample.by_sample)
    return len({row[0] for row in sample.by_sample}) <= max(min(n_samples, _ENOUGH) // 2, 1)


def value_of_one_read(sample: RowSample) -> float | None:
    """If each sample holds whole multiples of a step, as CPM do, the steps' geometric mean."""
    steps = np.array([row[0] for row in sample.by_sample])
    if has_one_step(sample) and np.median(steps) < 0.9:
        return None  # rounding makes such multiples too
    multiples = np.concatenate(
        [row[: np.searchsorted(row, 20 * row[0])] / row[0] for row in sample.by_sample]
    )
    multiples = multiples[multiples > 1.001]
    if multiples.size < _ENOUGH or np.mean(np.abs(multiples - multiples.round().clip(min=2)) < 0.005) < 0.9:
        return None
    return float(np.exp(np.log(steps).mean()))


def has_equal_totals(sample: RowSample) -> bool:
    """A lone sample can only be compared with a million."""
    usual = np.median(sample.totals) if len(sample.totals) > 1 else 1e6
    return bool(np.quantile(np.abs(sample.totals / usual - 1), 0.75) < 2e-3)


def varies_less_than_counts(sample: RowSample) -> bool:
    """Whether many genes have a variance well below their mean, which Poisson's dispersion test rejects."""
    genes = (sample.means > 0) & (sample.variances > 0) & (sample.n_known > 1)
    order = np.argsort(sample.means[genes])
    means, variances, freedom = (
        x[genes][order] for x in (sample.means, sample.variances, sample.n_known - 1)
    )
    # Corrections of counts shrink their noise a little, so only a larger shortfall counts.
    statistics = freedom * variances / (0.6 * means)
    degrees, which = np.unique(freedom, return_inverse=True)
    sizes = np.maximum(len(means) // np.array([8, 4, 2, 1]), 1)  # the faintest genes show it best
    for alpha in (0.001, 0.03, 0.3):
        n_low = np.append(0, np.cumsum(statistics < special.chdtri(degrees, 1 - alpha)[which]))
        n_low = n_low[np.minimum(sizes, len(means))]
        significant = special.bdtrc(n_low - 1, sizes, alpha) < 1e-5
        if (significant & (n_low > max(2 * alpha, 0.1) * sizes)).any():
            return True
    return False


def depth_variation(sample: RowSample) -> tuple[bool, bool]:
    """Whether depths are even, and if not, whether totals and size factors agree on them, as in counts."""
    if sample.n_samples < 2:
        return False, False
    totals = np.log(sample.totals)
    complete = np.flatnonzero(sample.n_present == sample.n_samples)
    if len(complete) < 5:
        return bool(totals.std(ddof=1) < _EVEN_DEPTH), False
    logs = np.log(sample.matrix[:, complete[:: len(complete) // 2000 + 1]].toarray())
    factors = np.median(logs - logs.mean(axis=0), axis=1)
    even = bool(min(totals.std(ddof=1), factors.std(ddof=1)) < _EVEN_DEPTH)
    return even, not even and bool((totals - factors).std() < 0.7 * totals.std())


def tail_length(sample: RowSample) -> float:
    """A typical sample's largest value, or the 99th percentile if that is more, over the upper quartile."""
    quartile, percentile = np.quantile(sample.positive, [0.75, 0.99])
    return float(max(np.median([row[-1] for row in sample.by_sample]), percentile) / quartile)


def noise_exponent(sample: RowSample) -> tuple[float, float]:
    """Bounds on p in sd ~ mean^p among the brighter genes. It is near 1 if unlogged, and 0 for logs."""
    genes = np.flatnonzero((sample.variances > 0) & (sample.n_present >= 0.75 * sample.n_samples))
    if len(genes) < 5:
        return -np.inf, np.inf
    genes = genes[np.argsort(-sample.means[genes])[: max(8, len(genes) // 2)]]
    x, y = np.log(sample.means[genes]), np.log(sample.variances[genes]) / 2
    x, y = x - x.mean(), y - y.mean()
    if not x.any():
        return -np.inf, np.inf
    slope = x @ y / (x @ x)
    margin = 3 * np.sqrt(np.sum((y - slope * x) ** 2) / (len(x) - 2) / (x @ x))
    return slope - margin, slope + margin


def relative_noise(sample: RowSample) -> float:
    """The coefficient of variation of the three brightest genes. Unlogged, it is seldom under 10%."""
    genes = np.argsort(-sample.means)[:3]
    genes = genes[sample.means[genes] > 0]
    return float(np.median(np.sqrt(sample.variances[genes]) / sample.means[genes]))


def genes_are_alike(sample: RowSample) -> bool:
    """Whether the genes' means differ no more than noise makes them, which is never so in expression data."""
    return sample.n_samples >= 5 and bool(sample.means.var() < 2 * sample.variances.mean() / sample.n_samples)
