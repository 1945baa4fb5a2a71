"""Negative binomial dispersions (variance = mean + alpha * mean²) and their trend over the mean.

The estimators are those of Love, Huber and Anders (2014) for a design with an intercept alone.
"""

from functools import partial

import numpy as np

from gpupca.threads import ordered_map

_SMALLEST = 1e-8
INFORMATIVE = 1e-6  # below this, a gene is Poisson as far as its counts can tell
_SMALLEST_MEAN = 0.5
_HALVINGS = 15  # of the range of log(alpha), which leaves an error below 0.1%
_TILE_VALUES = 2**16
_NEIGHBOURS = 0.7  # the fraction of genes in each local regression


def gene_dispersions(counts: np.ndarray, factors: np.ndarray, threads: int = 1) -> np.ndarray:
    """Where the Cox-Reid adjusted likelihood of each column peaks. No column may be all zero."""
    tiles = np.array_split(counts, counts.size // _TILE_VALUES + 1, axis=1)
    return np.concatenate(list(ordered_map(partial(_dispersions, factors=factors), tiles, threads)))


def _dispersions(counts: np.ndarray, factors: np.ndarray) -> np.ndarray:
    normalized = counts / factors[:, None]
    means, largest = normalized.mean(axis=0), max(10, len(counts))
    dispersions = _moment_estimates(normalized, factors).clip(_SMALLEST, largest)
    # The likelihood is flat near zero, so a gene whose moments put it there stays there.
    free = dispersions > INFORMATIVE
    counts, start = counts[:, free], dispersions[free]
    expected = np.outer(factors, means[free]).clip(min=_SMALLEST_MEAN)
    low, high = np.log(INFORMATIVE / 10), np.log(largest)
    peak, step = np.full_like(start, (low + high) / 2), (high - low) / 2
    for _ in range(_HALVINGS):
        step /= 2
        peak += step * np.sign(_slope(counts, expected, np.exp(peak)))
    peak = np.exp(peak)
    before, after = (_likelihood(counts, expected, alpha) for alpha in (start, peak))
    # DESeq2 keeps the moment estimate unless the gain is a millionth, and its trend depends on that.
    dispersions[free] = np.where(after - before < 1e-6 * np.abs(before), start, peak)
    return dispersions


def parametric_trend(means: np.ndarray, dispersions: np.ndarray) -> tuple[float, float] | None:
    """Positive a and b of alpha = a + b / mean, refitted without outliers until settled; or None."""
    design, coefficients = np.column_stack([np.ones_like(means), 1 / means]), np.array([0.1, 1.0])
    for _ in range(11):
        ratios = dispersions / (design @ coefficients)
        typical = (ratios > 1e-4) & (ratios < 15)
        previous, coefficients = coefficients, _gamma_fit(design[typical], dispersions[typical], coefficients)
        if not (coefficients > 0).all():
            return None
        if np.sum(np.log(coefficients / previous) ** 2) < 1e-6:
            return float(coefficients[0]), float(coefficients[1])
    return None


def local_trend(means: np.ndarray, dispersions: np.ndarray, at: np.ndarray) -> np.ndarray:
    """Local quadratic regression on log scales, weighted by the mean. Past the genes it runs straight on."""
    x, y = np.log(means), np.log(dispersions)
    knots, fits = np.linspace(x.min(), x.max(), 64), []
    for knot in knots:
        offsets = x - knot
        reach = np.quantile(np.abs(offsets), _NEIGHBOURS) * 1.0001 or 1.0
        root_weights = np.sqrt(means * (1 - np.abs(offsets / reach).clip(max=1) ** 3) ** 3)
        design = np.vander(offsets, 3) * root_weights[:, None]
        fits.append(np.linalg.lstsq(design, y * root_weights)[0])
    _, slopes, levels = np.transpose(fits)
    wanted = np.log(at)
    beyond = (wanted - wanted.clip(knots[0], knots[-1])) * np.interp(wanted, knots, slopes)
    return np.exp((np.interp(wanted, knots, levels) + beyond).clip(y.min(), y.max()))


def _moment_estimates(normalized: np.ndarray, factors: np.ndarray) -> np.ndarray:
    """The smaller of two, which allow for shot noise with and without the size factors."""
    means, n = normalized.mean(axis=0), len(normalized)
    with_factors = (normalized.var(axis=0, ddof=1) - means * np.mean(1 / factors)) / means**2
    floored = means.clip(min=1)
    without = ((normalized - floored) ** 2 - floored).sum(axis=0) / floored**2 / (n - 1)
    return np.minimum(with_factors, without)


def _likelihood(counts: np.ndarray, expected: np.ndarray, alpha: np.ndarray) -> np.ndarray:
    """The adjusted log-likelihood, less the terms in the counts and their means alone."""
    from scipy.special import gammaln

    size = 1 / alpha
    terms = gammaln(counts + size) - gammaln(size) - counts * np.log(expected + size)
    terms -= size * np.log1p(expected * alpha)
    return terms.sum(axis=0) - np.log((expected / (1 + expected * alpha)).sum(axis=0)) / 2


def _slope(counts: np.ndarray, expected: np.ndarray, alpha: np.ndarray) -> np.ndarray:
    """The derivative of `_likelihood` by alpha."""
    from scipy.special import digamma

    size = 1 / alpha
    terms = digamma(size) - digamma(counts + size) + np.log1p(expected * alpha)
    terms += (counts - expected) / (expected + size)
    weights = expected / (1 + expected * alpha)
    return terms.sum(axis=0) * size**2 + (weights**2).sum(axis=0) / weights.sum(axis=0) / 2


def _gamma_fit(design: np.ndarray, response: np.ndarray, coefficients: np.ndarray) -> np.ndarray:
    """Gamma regression with the identity link, by reweighted least squares."""
    for _ in range(100):
        fitted = design @ coefficients
        step = np.linalg.lstsq(design / fitted[:, None], response / fitted)[0] - coefficients
        while (design @ (coefficients + step) <= 0).any():
            step /= 2
        coefficients = coefficients + step
        if (np.abs(step) <= 1e-9 * np.abs(coefficients)).all():
            break
    return coefficients
