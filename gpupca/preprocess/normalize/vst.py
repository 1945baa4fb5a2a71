"""DESeq2's blind variance-stabilising transformation.

With q a count over its sample's size factor, it is the integral of 1 / sd(q), scaled to approach log2(q).
For dispersions a + b / q that is 2 log2(√q + √(q + (1 + b) / a)) - 2.
"""

import math
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np

from gpupca.backend.base import Backend
from gpupca.backend.block import Array, Block, take_columns, take_rows
from gpupca.blocks.passes import Matrix, Pass, Sums
from gpupca.messages import say
from gpupca.preprocess.count_statistics import CountStatistics
from gpupca.preprocess.normalize.base import Normalization
from gpupca.preprocess.normalize.dispersion import (
    INFORMATIVE,
    gene_dispersions,
    local_trend,
    parametric_trend,
)
from gpupca.preprocess.normalize.rowwise import by_tiles, replace_unless
from gpupca.preprocess.normalize.size_factors import fit_reference, size_factors, whole_counts

TREND_GENES, TREND_SAMPLES = 1000, 2000
_LOWEST_MEAN = 5
_FEWEST_GENES, _FEWEST_FOR_CURVE = 3, 20
_USUAL_DISPERSION = 0.01  # of genetically identical organisms: a biological variation of 10%
_INTEGRAL_START = 0.01  # 1 / sd has a pole at 0, and DESeq2's numerical integral begins about here
_CURVE_STEP, _CURVE_POINTS = 0.025, 512  # in asinh(√q), which reaches counts of 3e10


@dataclass(frozen=True, eq=False)
class Vst(Normalization):
    """`reference` is the geometric mean of each gene that size factors use, and 0 for the others."""

    name, keeps_zeros = "vst", False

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
        trend_counts = _trend_counts(raw, gene_means, outcome.rows * filled)
        return cls._with_trend(
            reference, gene_means, *trend_counts, raw.backend.profile.threads
        ), outcome.rows

    @classmethod
    def _with_trend(
        cls,
        reference: np.ndarray,
        gene_means: np.ndarray,
        counts: np.ndarray,
        factors: np.ndarray,
        threads: int,
    ) -> Self:
        means = (counts / factors[:, None]).mean(axis=0)
        dispersions = gene_dispersions(counts, factors, threads) if len(counts) > 1 else np.zeros_like(means)
        means, dispersions = (values[dispersions > INFORMATIVE] for values in (means, dispersions))
        if len(means) >= _FEWEST_GENES and (coefficients := parametric_trend(means, dispersions)):
            return cls(reference, *coefficients)
        if len(means) >= _FEWEST_FOR_CURVE:
            say("Dispersions do not follow a + b / mean, so vst uses a smooth local trend, as DESeq2 does.")
            return cls(reference, curve=_integrated_curve(means, dispersions, factors, gene_means))
        dispersion = float(dispersions.mean()) if len(means) >= _FEWEST_GENES else _USUAL_DISPERSION
        say(f"Too few genes vary enough to fit a trend, so vst gives all a dispersion of {dispersion:.2g}.")
        return cls(reference, dispersion)

    def sample_factors(self, backend: Backend, block: Block) -> Array:
        """The size factors."""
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
        xp, last = backend.xp, self.curve.size - 2.0
        position = xp.reshape(backend.fused(_log_of_roots)(normalized, 1.0) / _CURVE_STEP, (-1,))
        below = replace_unless(backend, position < last, xp.floor(position), last)
        index = backend.cast(below, np.int64)
        value, slope = (xp.take(backend.asarray(table), index) for table in (self.curve, np.diff(self.curve)))
        return xp.reshape(value + slope * (position - below), normalized.shape)


def _log_of_roots(xp: Any, values: Array, knee: float) -> Array:
    """With a knee of 1 this is asinh(√values), but quicker."""
    return xp.log(xp.sqrt(values) + xp.sqrt(values + knee))


def _trend_counts(raw: Matrix, gene_means: np.ndarray, factors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The counts that the trend is fitted to, and their size factors. A factor of 0 leaves a sample out."""
    samples = np.flatnonzero(factors)
    if len(samples) > TREND_SAMPLES:
        say(f"The dispersion trend of vst is fitted to {TREND_SAMPLES:,} of the {len(samples):,} samples.")
        samples = np.random.default_rng(0).choice(samples, TREND_SAMPLES, replace=False)
        factors = factors * np.isin(np.arange(len(factors)), samples)
    arguments = {"genes": tuple(_trend_genes(gene_means, len(samples)).tolist())}
    parts = raw.run_pass(Pass("Fitting dispersions", _add_counts, arguments, {"factors": factors})).sums
    counts = np.concatenate(parts["counts"], dtype=np.float64)
    return counts[:, counts.any(axis=0)], np.concatenate(parts["factors"])


def _trend_genes(means: np.ndarray, n_samples: int) -> np.ndarray:
    """Evenly spaced by rank among the well expressed genes. Where those are few, as many as is affordable."""
    genes, most = np.flatnonzero(means > _LOWEST_MEAN), TREND_GENES
    if len(genes) < TREND_GENES:
        genes, most = np.flatnonzero(means > 0), TREND_GENES * TREND_SAMPLES // n_samples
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
    if (rows := np.flatnonzero(factors)).size:
        counts = whole_counts(backend, take_columns(take_rows(block, rows), np.array(genes)))
        sums.add("counts", [backend.to_host(backend.dense(counts, np.float64))])
        sums.add("factors", [factors[rows]])


METHOD = Vst
