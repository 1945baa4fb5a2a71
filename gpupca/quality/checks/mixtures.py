"""Samples that hold RNA of another group.

A mixture adds on the unlogged scale, so the genes that mark the other group all rise by the same fraction
of their level there. That shows long before the sample is far from its replicates.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np

from gpupca.quality.replicates import Replicates
from gpupca.quality.statistics import members, subset
from gpupca.quality.study import Study

MARKERS = 50  # three quarters of them must rise by a standard deviation of the replicates
LEAST_FRACTION = 0.02  # a trace of a very different sample is common, and harmless
MOST_FRACTION = 2 / 3  # past this, it is a matter for the check of labels
# Biology can move a sample towards another group too, but seldom in genes that its own barely expresses,
# and not all by the same fraction.
EXCLUSIVE = 2.5  # log2 units between the groups
EVEN = 0.5  # the markers' lower quartile of fractions, over their upper quartile
MOST_REFERENCES = 50
# With hundreds of groups, only the largest are tried as the source.
MOST_PAIRS = 2000
LEAST_SOURCES = 4
_MOST_LOG = 50  # keeps powers of 2 finite


@dataclass(frozen=True, eq=False)
class _Group:
    """A set of replicates, with its typical expression and its noise, each (n_genes,)."""

    rows: np.ndarray
    profile: np.ndarray  # each gene's median
    noise: np.ndarray  # of each gene; mostly the mean gene's, because replicates are few
    variance: float  # summed over the genes

    @classmethod
    def from_points(cls, points: np.ndarray, rows: np.ndarray, seed: int) -> Self:
        """Summarise these rows of `points`, (n_samples, n_genes), or a seeded subset of them."""
        values = points[rows[subset(len(rows), MOST_REFERENCES, seed)]]
        profile = np.median(values, axis=0)
        squares = np.median((values - profile) ** 2, axis=0)
        return cls(
            rows=rows,
            profile=profile,
            noise=np.sqrt(squares + 4 * squares.mean()) + 1e-6,
            variance=values.var(axis=0, ddof=1).sum(),
        )


def find_mixtures(study: Study, replicates: Replicates) -> dict[int, str]:
    """Find the samples that look mixed, and give for each one's row the rest of a sentence about it."""
    points = study.variable
    sets = members(np.where(replicates.assumed, -1, replicates.codes))
    if not study.log_scale or points.shape[1] < 4 * MARKERS:
        return {}
    groups = {
        code: _Group.from_points(points, rows, study.design.seed)
        for code, rows in sets.items()
        if len(rows) > 1
    }
    sources = sorted(groups, key=lambda code: -len(sets[code]))
    found = [
        (*mixed, source)
        for own in groups.values()
        for source in sources[: max(MOST_PAIRS // len(sources), LEAST_SOURCES)]
        for mixed in _mixed(points, own, groups[source])
    ]
    return {  # the clearest comes last, and stays
        row: f"may be a mixture: genes typical of {replicates.titles[source]} have risen "
        f"{fraction:.0%} of the way to their level there."
        for _, row, fraction, source in sorted(found)
    }


def _mixed(points: np.ndarray, own: _Group, other: _Group) -> Iterator[tuple[float, int, float]]:
    """The rise, row and fraction of each sample in which the other group's markers have risen."""
    contrast = np.minimum(other.profile - own.profile, _MOST_LOG)
    n = len(own.rows)
    if n < 3 or contrast @ contrast <= own.variance + other.variance:  # no farther apart than replicates
        return
    # The markers are the genes in which a tenth of the other group would show most.
    genes = np.argpartition(-np.log2(0.9 + 0.1 * np.exp2(contrast)) / own.noise, MARKERS)[:MARKERS]
    if contrast[genes].min() <= 0:
        return
    values = points[np.ix_(own.rows, genes)].astype(float)
    above = (values - values.mean(axis=0)) * n / (n - 1)  # the mean of the other replicates
    squares = np.maximum(n * values.var(axis=0) - above**2 * (n - 1) / n, 0)
    # Few replicates say little of a gene's spread, so the median marker counts as one more.
    variance = (squares + np.median(squares, axis=1, keepdims=True) / (n - 2)) / (n - 1)
    rise = np.quantile(above / (np.sqrt(variance * n / (n - 1)) + 1e-3), 0.25, axis=1)
    for index in np.flatnonzero(rise > 1):
        gap = np.clip(other.profile[genes] - values[index] + above[index], 1e-3, _MOST_LOG)
        fractions = (np.exp2(np.minimum(above[index], _MOST_LOG)) - 1) / (np.exp2(gap) - 1)
        low, middle, high = np.quantile(fractions, [0.25, 0.5, 0.75])
        telling = np.median(contrast[genes]) >= EXCLUSIVE or low >= EVEN * high
        if telling and LEAST_FRACTION <= middle <= MOST_FRACTION:
            yield rise[index], int(own.rows[index]), middle
