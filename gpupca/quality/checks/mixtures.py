"""Samples that hold RNA of another group.

A mixture adds on the unlogged scale, so genes that the sample's own group barely expresses all rise by
the same share of the other group's level. That shows long before the sample is far from its peers.
"""

import numpy as np

from gpupca.quality.peers import Peers
from gpupca.quality.statistics import extreme, members, subset
from gpupca.quality.study import Study

MARKERS = 30
LEAST_CONTRAST = 3  # log2 units by which each marker is higher in the other group
LEAST_SHARE, MOST_SHARE = 0.12, 0.9
USUAL_SD = 0.02  # of the share
MOST_SOURCES = 30
MOST_REFERENCES = 50


def find_mixtures(study: Study, peers: Peers, seed: int) -> dict[int, str]:
    """For each row that looks mixed, the rest of a sentence about it."""
    sets = {code: rows for code, rows in members(peers.codes).items() if len(rows) >= 3}
    if not study.log_scale or study.variable.shape[1] < MARKERS:
        return {}
    profiles = {
        code: np.median(study.variable[rows[subset(len(rows), MOST_REFERENCES, seed)]], axis=0)
        for code, rows in sets.items()
    }
    sources = sorted(sets, key=lambda code: -len(sets[code]))[:MOST_SOURCES]
    found = [
        (part, row, source)
        for code, rows in sets.items()
        for source in sources
        for part, row in _mixed(study.variable, rows, profiles[code], profiles[source])
    ]
    return {  # the largest share comes last, and stays
        int(row): f"may be a mixture: genes typical of {peers.titles[source]} reach "
        f"{part:.0%} of their level there."
        for part, row, source in sorted(found)
    }


def _mixed(
    expression: np.ndarray, rows: np.ndarray, own: np.ndarray, other: np.ndarray
) -> list[tuple[float, int]]:
    """How far the other group's markers have risen towards their level there, in the rows where it tells."""
    genes = np.argpartition(own - other, MARKERS - 1)[:MARKERS]
    if (other - own)[genes].min() < LEAST_CONTRAST:
        return []
    level = np.exp2(np.minimum(expression[np.ix_(rows, genes)] - other[genes], 1))
    base = np.exp2((own - other)[genes])
    shares = np.median((level - base) / (1 - base), axis=1)
    least = max(LEAST_SHARE, extreme(shares, USUAL_SD, 0.001))
    mixed = (shares >= least) & (shares < MOST_SHARE)
    return list(zip(shares[mixed], rows[mixed], strict=True))
