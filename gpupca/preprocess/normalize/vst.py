"""DESeq2's variance-stabilising transformation, with its size factors and its trend of dispersions.

With q a count over its sample's size factor, it is the integral of 1 / sd(q), scaled to approach log2(q).
For dispersions a + b / q that is 2 log2(√q + √(q + (1 + b) / a)) - 2.

The estimators are those of Love, Huber and Anders (2014) for a design with an intercept alone.
"""

import math
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Self

import numpy as np

from gpupca.backend.arrays import Array, Block
from gpupca.backend.base import Backend
from gpupca.backend.block import take_columns, take_rows
from gpupca.blocks.passes import Matrix, Pass, Sums
from gpupca.errors import InputError
from gpupca.messages import say
from gpupca.preprocess.counts import CountStatistics
from gpupca.preprocess.normalize.base import Normalization, by_tiles, pick, replace_unless
from gpupca.threads import ordered_map

# Size factors
_ENOUGH_GENES = 100  # for a steady median; or a tenth of a small panel
_FALLBACK_GENES = 1000  # or half of a small panel

# Each gene's dispersion, alpha
_SMALLEST_DISPERSION = 1e-8
INFORMATIVE = 1e-6  # below this, a gene is Poisson as far as its counts can tell
_SMALLEST_EXPECTED_COUNT = 0.5
_HALVINGS = 15  # of the range of log(alpha), which leaves an error below 0.1%
_TILE_VALUES = 2**16

# The trend of dispersions
TREND_GENES = 1000
TREND_SAMPLES = 2000
_WELL_EXPRESSED_MEAN = 5
_FEWEST_FOR_TREND = 3
_FEWEST_FOR_CURVE = 20
_USUAL_DISPERSION = 0.01  # of genetically identical organisms: a biological variation of 10%
_NEIGHBOURS = 0.7  # the fraction of genes in each local regression

# The transformation's curve, where the trend is local
_INTEGRAL_START = 0.01  # 1 / sd has a pole at 0, and DESeq2's numerical integral begins about here
_CURVE_STEP = 0.025  # in asinh(√q)
_CURVE_POINTS = 512  # which reach counts of 3e10


@dataclass(frozen=True, eq=False)
class Vst(Normalization):
    """The fitted transformation: a reference for size factors, and a trend of dispersions.

    `reference` is the geometric mean of each gene that size factors use, and 0 for the others.
    """

    name = "vst"
    log_base = 2.0
    keeps_zeros = False

    asymptotic_dispersion: float = _USUAL_DISPERSION  # a
    extra_poisson: float = 0.0  # b
    curve: np.ndarray = field(default_factory=lambda: np.empty(0))  # if not empty, it replaces the formula

    @property
    def description(self) -> str:
        trend = f"one dispersion of {self.asymptotic_dispersion:.2g} for all genes"
        if self.curve.size or self.extra_poisson:
            trend = f"a {'local' if self.curve.size else 'parametric'} dispersion trend"
        return (
            "Counts were divided by size factors and variance-stabilised, blind to the design, with "
            f"gpupca's implementation of the method of DESeq2 (Love et al. 2014) and {trend}."
        )

    @classmethod
    def fit(cls, raw: Matrix, counts: CountStatistics) -> tuple[Self, np.ndarray]:
        reference, filled = fit_reference(raw)
        outcome = raw.run("Averaging genes", _add_normalized, rule=cls(reference))
        gene_means = raw.backend.to_host(outcome.sums["normalized"]) / filled.sum()
        trend_counts, trend_factors = _trend_counts(raw, gene_means, outcome.rows * filled)
        threads = raw.backend.profile.threads
        return cls._with_trend(reference, gene_means, trend_counts, trend_factors, threads), outcome.rows

    @classmethod
    def _with_trend(
        cls,
        reference: np.ndarray,
        gene_means: np.ndarray,
        counts: np.ndarray,
        factors: np.ndarray,
        threads: int,
    ) -> Self:
        """The rule with a parametric trend, or else a local one, or else one dispersion for all genes.

        It is fitted to `counts` (n_trend_samples, n_trend_genes), whose size factors are `factors`.
        """
        means = (counts / factors[:, None]).mean(axis=0)
        dispersions = gene_dispersions(counts, factors, threads) if len(counts) > 1 else np.zeros_like(means)
        informative = dispersions > INFORMATIVE
        means = means[informative]
        dispersions = dispersions[informative]
        coefficients = parametric_trend(means, dispersions) if len(means) >= _FEWEST_FOR_TREND else None
        if coefficients is not None:
            return cls(reference, asymptotic_dispersion=coefficients[0], extra_poisson=coefficients[1])
        if len(means) >= _FEWEST_FOR_CURVE:
            say("Dispersions do not follow a + b / mean, so vst uses a smooth local trend, as DESeq2 does.")
            return cls(reference, curve=_integrated_curve(means, dispersions, factors, gene_means))
        dispersion = float(dispersions.mean()) if len(means) >= _FEWEST_FOR_TREND else _USUAL_DISPERSION
        say(f"Too few genes vary enough to fit a trend, so vst gives all a dispersion of {dispersion:.2g}.")
        return cls(reference, asymptotic_dispersion=dispersion)

    def sample_factors(self, backend: Backend, block: Block) -> Array:
        """Each row's size factor, (n_rows,)."""
        assert self.reference is not None
        return size_factors(backend, block, self.reference)

    def apply(self, backend: Backend, block: Block, factors: Array | None) -> Block:
        assert factors is not None
        stabilize = self._by_curve if self.curve.size else self._by_formula

        def transform(tile: Array, sizes: Array) -> Array:
            return stabilize(backend, whole_counts(backend, tile) / sizes)

        return by_tiles(backend, block, transform, factors)

    def _by_formula(self, backend: Backend, normalized: Array) -> Array:
        knee = float((1 + self.extra_poisson) / self.asymptotic_dispersion)
        return backend.fused(_log_of_roots)(normalized, knee) * (2 / math.log(2)) - 2

    def _by_curve(self, backend: Backend, normalized: Array) -> Array:
        xp = backend.xp
        last = self.curve.size - 2.0
        position = xp.reshape(backend.fused(_log_of_roots)(normalized, 1.0) / _CURVE_STEP, (-1,))
        below = replace_unless(backend, position < last, xp.floor(position), last)
        index = backend.cast(below, np.int64)
        value = xp.take(backend.asarray(self.curve), index)
        slope = xp.take(backend.asarray(np.diff(self.curve)), index)
        return xp.reshape(value + slope * (position - below), normalized.shape)


def _log_of_roots(xp: Any, values: Array, knee: float) -> Array:
    """log(√values + √(values + knee)). With a knee of 1 this is asinh(√values), but quicker."""
    return xp.log(xp.sqrt(values) + xp.sqrt(values + knee))


def _trend_counts(raw: Matrix, gene_means: np.ndarray, factors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The counts that the trend is fitted to, and their size factors. A factor of 0 leaves a sample out."""
    samples = np.flatnonzero(factors)
    if len(samples) > TREND_SAMPLES:
        say(f"The dispersion trend of vst is fitted to {TREND_SAMPLES:,} of the {len(samples):,} samples.")
        samples = np.random.default_rng(0).choice(samples, TREND_SAMPLES, replace=False)
        factors = factors * np.isin(np.arange(len(factors)), samples)
    arguments = {"genes": tuple(_trend_genes(gene_means, len(samples)).tolist())}
    task = Pass("Fitting dispersions", _add_counts, arguments, per_row={"factors": factors})
    parts = raw.run_pass(task).sums
    counts = np.concatenate(parts["counts"], dtype=np.float64)
    return counts[:, counts.any(axis=0)], np.concatenate(parts["factors"])


def _trend_genes(means: np.ndarray, n_samples: int) -> np.ndarray:
    """The positions of the genes that the trend is fitted to.

    They are evenly spaced by rank among the well expressed genes. Where those are few, as many of all genes
    as is affordable are taken.
    """
    genes = np.flatnonzero(means > _WELL_EXPRESSED_MEAN)
    most = TREND_GENES
    if len(genes) < TREND_GENES:
        genes = np.flatnonzero(means > 0)
        most = TREND_GENES * TREND_SAMPLES // n_samples
    ranked = genes[np.argsort(means[genes], kind="stable")]
    ranks = np.linspace(1, len(ranked), min(most, len(ranked))).round().astype(np.intp)
    return np.sort(ranked[ranks - 1])


def _integrated_curve(
    means: np.ndarray, dispersions: np.ndarray, factors: np.ndarray, gene_means: np.ndarray
) -> np.ndarray:
    """The transformation on its grid, made to meet log2 at two high quantiles of the genes' means."""
    grid = np.arange(_CURVE_POINTS) * _CURVE_STEP
    middles = np.sinh(grid[1:] - _CURVE_STEP / 2) ** 2 + _INTEGRAL_START
    variances = local_trend(means, dispersions, middles) * middles**2 + middles * np.mean(1 / factors)
    integral = np.append(0, np.cumsum(np.diff(np.sinh(grid) ** 2) / np.sqrt(variances)))
    anchors = np.quantile(gene_means, [0.95, 0.999])
    if not 0 < anchors[0] < anchors[1]:
        anchors = means.max() * np.array([0.5, 1])
    low, high = np.interp(np.arcsinh(np.sqrt(anchors)), grid, integral)
    return np.log2(anchors[0]) + (integral - low) * np.log2(anchors[1] / anchors[0]) / (high - low)


def _add_normalized(backend: Backend, block: Block, sums: Sums, rule: Vst) -> Array:
    factors = rule.sample_factors(backend, block)
    sums.add("normalized", (1 / factors) @ backend.dense(whole_counts(backend, block), np.float64))
    return factors


def _add_counts(backend: Backend, block: Block, sums: Sums, genes: tuple[int, ...], factors: Array) -> None:
    factors = backend.to_host(factors)
    rows = np.flatnonzero(factors)
    if rows.size:
        counts = whole_counts(backend, take_columns(take_rows(block, rows), np.array(genes)))
        sums.add("counts", [backend.to_host(backend.dense(counts, np.float64))])
        sums.add("factors", [factors[rows]])


def whole_counts[BlockT: Block](backend: Backend, block: BlockT) -> BlockT:
    """Round estimated counts, as they are rounded on their way from tximport into DESeq2."""
    return backend.map_values(block, backend.xp.round)


def fit_reference(raw: Matrix) -> tuple[np.ndarray, np.ndarray]:
    """The reference of the size factors, (n_genes,), and whether each sample has any counts, (n_samples,).

    The reference is the geometric mean of each gene that ratios are taken over, and 0 for the others.
    """
    outcome = raw.run("Fitting size factors", _add_logs)
    log_sums, detected = (raw.backend.to_host(outcome.sums[name]) for name in ("logs", "detected"))
    filled = outcome.rows
    if not filled.any():
        raise InputError("vst needs counts, but every value rounds to 0. Choose another `normalize`.")
    used = _size_factor_genes(detected, int(filled.sum()))
    return np.where(used, np.exp(log_sums / detected.clip(min=1)), 0), filled


def size_factors(backend: Backend, block: Block, reference: np.ndarray) -> Array:
    """Each row's median ratio to `reference` (n_genes,), as (n_rows,).

    Zeros are left out of the median. A sample with nothing else gets 1.
    """
    xp = backend.xp
    used = np.flatnonzero(reference)
    if not used.size:
        return backend.zeros(block.shape[0]) + 1
    means = backend.asarray(reference[used])

    def median_ratio(tile: Array) -> Array:
        ratios = xp.sort(whole_counts(backend, tile) / means, axis=1, stable=False)
        middle = (backend.count_true(ratios <= 0) + used.size - 1) / 2
        # The median is that of the logarithms, so two middle ratios meet at their geometric mean.
        median = xp.sqrt(pick(backend, ratios, middle) * pick(backend, ratios, middle + 0.5))
        return replace_unless(backend, median != 0, median, 1)[:, 0]

    return by_tiles(backend, take_columns(block, used), median_ratio)


def _size_factor_genes(detected: np.ndarray, n_samples: int) -> np.ndarray:
    """A mask of the genes without a zero, or of the most often detected ones if those are too few."""
    complete = detected == n_samples
    n_expressed = np.count_nonzero(detected)
    if complete.sum() >= min(_ENOUGH_GENES, n_expressed / 10):
        return complete
    used = detected >= np.sort(detected)[-min(_FALLBACK_GENES, math.ceil(n_expressed / 2))]
    cause = f"All but {complete.sum()} of the genes have" if complete.any() else "Every gene has"
    say(
        f"{cause} a zero in some sample, so size factors come from the positive counts of the "
        f"{used.sum():,} most often detected genes."
    )
    return used


def _add_logs(backend: Backend, block: Block, sums: Sums) -> Array:
    """Add each gene's sum of log counts and its number of them. Gives whether each row has any counts."""
    xp = backend.xp
    one = backend.asarray(1, np.float64)

    def add_tile(tile: Array) -> Array:
        counts = whole_counts(backend, tile)
        present = counts > 0
        sums.add("logs", backend.row_sums(xp.log(xp.maximum(counts, one)).T))
        sums.add("detected", backend.count_true(present.T)[:, 0])
        return backend.count_true(present)[:, 0] > 0

    return by_tiles(backend, block, add_tile)


def gene_dispersions(counts: np.ndarray, factors: np.ndarray, threads: int = 1) -> np.ndarray:
    """Each gene's dispersion, (n_genes,): where its Cox-Reid adjusted likelihood peaks.

    `counts` is (n_samples, n_genes), and no column may be all zero. `factors` (n_samples,) are the size
    factors.
    """
    tiles = np.array_split(counts, counts.size // _TILE_VALUES + 1, axis=1)
    return np.concatenate(list(ordered_map(partial(_peak_dispersions, factors=factors), tiles, threads)))


def _peak_dispersions(counts: np.ndarray, factors: np.ndarray) -> np.ndarray:
    normalized = counts / factors[:, None]
    means = normalized.mean(axis=0)
    largest = max(10, len(counts))
    dispersions = _moment_estimates(normalized, factors).clip(_SMALLEST_DISPERSION, largest)
    # The likelihood is flat near zero, so a gene whose moments put it there stays there.
    free = dispersions > INFORMATIVE
    counts = counts[:, free]
    start = dispersions[free]
    expected = np.outer(factors, means[free]).clip(min=_SMALLEST_EXPECTED_COUNT)
    low = np.log(INFORMATIVE / 10)
    high = np.log(largest)
    peak = np.full_like(start, (low + high) / 2)
    step = (high - low) / 2
    for _ in range(_HALVINGS):
        step /= 2
        peak += step * np.sign(_likelihood_slope(counts, expected, np.exp(peak)))
    peak = np.exp(peak)
    before = _likelihood(counts, expected, start)
    after = _likelihood(counts, expected, peak)
    # DESeq2 keeps the moment estimate unless the gain is a millionth, and its trend depends on that.
    dispersions[free] = np.where(after - before < 1e-6 * np.abs(before), start, peak)
    return dispersions


def parametric_trend(means: np.ndarray, dispersions: np.ndarray) -> tuple[float, float] | None:
    """Positive a and b of alpha = a + b / mean, refitted without outliers until settled; or None.

    `means` and `dispersions` are (n_genes,).
    """
    design = np.column_stack([np.ones_like(means), 1 / means])
    coefficients = np.array([0.1, 1.0])
    for _ in range(11):
        ratios = dispersions / (design @ coefficients)
        typical = (ratios > 1e-4) & (ratios < 15)
        previous = coefficients
        coefficients = _gamma_fit(design[typical], dispersions[typical], coefficients)
        if not (coefficients > 0).all():
            return None
        if np.sum(np.log(coefficients / previous) ** 2) < 1e-6:
            return float(coefficients[0]), float(coefficients[1])
    return None


def local_trend(means: np.ndarray, dispersions: np.ndarray, at: np.ndarray) -> np.ndarray:
    """The dispersions at the means `at`, by local quadratic regression on genes' values (n_genes,).

    The regression is on log scales, weighted by the mean. Past the genes it runs straight on.
    """
    x = np.log(means)
    y = np.log(dispersions)
    knots = np.linspace(x.min(), x.max(), 64)
    fits = []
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
    """Each gene's dispersion by the method of moments, (n_genes,).

    It is the smaller of two estimates, which allow for shot noise with and without the size factors.
    """
    means = normalized.mean(axis=0)
    n = len(normalized)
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


def _likelihood_slope(counts: np.ndarray, expected: np.ndarray, alpha: np.ndarray) -> np.ndarray:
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


METHOD = Vst
