"""Samples that hold RNA of another group.

A mixture adds on the unlogged scale, so the genes that mark the other group all rise by the same fraction
of their level there. That shows long before the sample is far from its peers.
"""

import numpy as np

from gpupca.quality.peers import Peers
from gpupca.quality.statistics import members, subset
from gpupca.quality.study import Study

MARKERS = 50
LEAST_RISE = 1.25  # standard deviations of its replicates, by which three quarters of the markers must rise
LEAST_FRACTION = 0.02  # a trace of a very different sample is common, and harmless
MOST_FRACTION = 2 / 3  # past this, it is a matter for the check of labels
# Biology can move a sample towards another group too, but seldom in genes that its own barely expresses,
# and not all by the same fraction.
EXCLUSIVE = 2.5  # log2 units between the groups
EVEN = 0.5  # the markers' lower quartile of fractions, over their upper quartile
MOST_REFERENCES = 50
MOST_PAIRS, LEAST_SOURCES = 2000, 4  # with hundreds of groups, only the largest are tried as the source


def find_mixtures(study: Study, peers: Peers) -> dict[int, str]:
    """For each row that looks mixed, the rest of a sentence about it."""
    points, sets = study.variable, members(np.where(peers.assumed, -1, peers.codes))
    if not study.log_scale or points.shape[1] < 4 * MARKERS:
        return {}
    profiles, variances = {}, {}
    for code, rows in sets.items():
        if len(rows) > 1:
            values = points[rows[subset(len(rows), MOST_REFERENCES, study.design.seed)]]
            profiles[code], variances[code] = np.median(values, axis=0), values.var(axis=0, ddof=1).sum()
    sources = sorted(profiles, key=lambda code: -len(sets[code]))
    found = [
        (rise, row, fraction, source)
        for code in profiles
        for source in sources[: max(MOST_PAIRS // len(sources), LEAST_SOURCES)]
        # Groups that lie no farther apart than replicates have no markers to speak of.
        if len(sets[code]) > 2
        and ((profiles[code] - profiles[source]) ** 2).sum() > variances[code] + variances[source]
        for rise, row, fraction in _mixed(points, sets[code], profiles[code], profiles[source])
    ]
    return {  # the clearest comes last, and stays
        int(row): f"may be a mixture: genes typical of {peers.titles[source]} have risen "
        f"{fraction:.0%} of the way to their level there."
        for _, row, fraction, source in sorted(found)
    }


def _mixed(
    points: np.ndarray, rows: np.ndarray, own: np.ndarray, other: np.ndarray
) -> list[tuple[float, int, float]]:
    """The rise, row and fraction of each sample in which the other group's markers have risen."""
    genes = np.argpartition(own - other, MARKERS)[:MARKERS]
    contrast, values, n = (other - own)[genes], points[np.ix_(rows, genes)].astype(float), len(rows)
    if contrast.min() <= 0:
        return []
    above = (values - values.mean(axis=0)) * n / (n - 1)  # the mean of the other replicates
    squares = np.maximum(n * values.var(axis=0) - above**2 * (n - 1) / n, 0)
    # Few replicates say little of a gene's spread, so the median marker counts as one more.
    variance = (squares + np.median(squares, axis=1, keepdims=True) / (n - 2)) / (n - 1)
    rise = np.quantile(above / (np.sqrt(variance * n / (n - 1)) + 1e-3), 0.25, axis=1)
    found = []
    for index in np.flatnonzero(rise > LEAST_RISE):
        gap = np.clip(other[genes] - values[index] + above[index], 1e-3, 50)
        fractions = (np.exp2(np.minimum(above[index], 50)) - 1) / (np.exp2(gap) - 1)
        low, middle, high = np.quantile(fractions, [0.25, 0.5, 0.75])
        if LEAST_FRACTION <= middle <= MOST_FRACTION and (
            np.median(contrast) >= EXCLUSIVE or low >= EVEN * high
        ):
            found.append((rise[index], rows[index], middle))
    return found
