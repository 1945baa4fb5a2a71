"""Which gene sets lean on each leading component.

Each gene is scored by its correlation with the component. A set's lean is uncertain in two ways. Other
genes might have been drawn, which a rank-sum test measures. And other samples might have been drawn, which
matters when the set's genes rise and fall together, and which a regression of their mean on the component
measures. The two variances are added, and Satterthwaite's rule gives the degrees of freedom.
"""

from dataclasses import dataclass
from typing import Literal

import numpy as np
from scipy import sparse, special

from gpupca.quality.statistics import benjamini_hochberg

FEWEST_GENES = 5
LEAST_CORRELATION = 0.01  # that the genes of any set are taken to have, as in limma's camera
FALSE_DISCOVERY_RATE = 0.05
_SETS_LISTED, _GENES_LISTED = 10, 8


@dataclass(frozen=True)
class LeaningSet:
    pc: int  # counted from 1
    name: str
    end: Literal["positive", "negative"]  # of the component, at which its genes are higher
    n_genes: int  # that are expressed
    correlation: float  # the mean of its genes' with the scores
    t: float
    q: float
    genes: tuple[str, ...]  # the strongest


@dataclass(frozen=True)
class GeneSetScores:
    source: str  # the file's name
    n_sets: int  # that were tested
    n_genes: int  # that are expressed
    n_comps: int  # that were tested
    leaning: tuple[LeaningSet, ...]  # by component, and strongest first; at most 10 for each end
    method: str  # for the methods paragraph


@dataclass(frozen=True, eq=False)
class GeneProfiles:
    """Genes and components as centred vectors of length 1 over the samples.

    Many samples are dealt into random groups, and a vector is known by each group's sum over the root of
    its size. That keeps variances, and estimates them with one degree of freedom a group.
    """

    labels: np.ndarray
    correlations: np.ndarray  # genes x components, over all samples
    genes: np.ndarray  # genes x groups
    components: np.ndarray  # components x groups


def score_sets(
    source: str, names: np.ndarray, members: sparse.csr_array, profiles: GeneProfiles
) -> GeneSetScores:
    """`members` has a row of zeros and ones for each set, and a column for each gene of `profiles`."""
    n_genes, n_comps = profiles.correlations.shape
    sizes = np.diff(members.indptr)
    tested = np.flatnonzero((sizes >= FEWEST_GENES) & (sizes <= n_genes - FEWEST_GENES))
    names, members = names[tested], members[tested]
    t, p = enrichment(members, profiles)
    leaning = [
        found
        for pc in range(n_comps)
        for found in _strongest(pc, names, members, profiles, t[:, pc], benjamini_hochberg(p[:, pc]))
    ]
    method = (
        f"The {len(names):,} gene sets of {source} with at least {FEWEST_GENES} of the {n_genes:,} expressed "
        "genes were tested on those genes' correlations with each leading component, by a rank-sum test "
        "whose variance was widened by the set's own variation between samples, at a false discovery rate of "
        f"{FALSE_DISCOVERY_RATE:.0%} (Benjamini-Hochberg)."
    )
    return GeneSetScores(source, len(names), n_genes, n_comps, tuple(leaning), method)


def enrichment(members: sparse.csr_array, profiles: GeneProfiles) -> tuple[np.ndarray, np.ndarray]:
    """The t statistics and two-sided p-values, as sets x components."""
    by_genes, by_samples = rank_sums(members, profiles.correlations), _regressions(members, profiles)
    agree = by_genes * by_samples > 0
    squares = [np.where(agree, statistic**2, 1) for statistic in (by_genes, by_samples)]
    from_samples = squares[0] / (squares[0] + squares[1])  # that fraction of the whole variance
    t = np.where(agree, by_samples * np.sqrt(from_samples), 0)
    freedom = 1 / (from_samples**2 / (profiles.genes.shape[1] - 2) + 1 / max(len(profiles.genes), 1))
    return t, 2 * special.stdtr(freedom, -np.abs(t))


def rank_sums(members: sparse.csr_array, values: np.ndarray) -> np.ndarray:
    """Wilcoxon's z for each set against the other genes, with the variance of Wu and Smyth (2012)."""
    n, m = len(values), np.diff(members.indptr)[:, None].astype(float)
    ordered = np.sort(values, axis=0)
    ranks = [
        (np.searchsorted(known, column) + np.searchsorted(known, column, "right")) / 2
        for known, column in zip(ordered.T, values.T, strict=True)
    ]
    others, rho = n - m, LEAST_CORRELATION
    pairs = np.arcsin([1, 0.5, rho / 2, (rho + 1) / 2])
    variance = pairs[0] + pairs[1] * (others - 1) + (m - 1) * (pairs[2] * (others - 1) + pairs[3])
    return (members @ (np.transpose(ranks) - n / 2)) / np.sqrt(variance * m * others / (2 * np.pi))


def _regressions(members: sparse.csr_array, profiles: GeneProfiles) -> np.ndarray:
    """The t statistic of each set's sum of genes, less as many average genes, against each component."""
    slopes = members @ (profiles.correlations - profiles.correlations.mean(axis=0))
    sums, components = members @ (profiles.genes - profiles.genes.mean(axis=0)), profiles.components
    squares = np.einsum("ij,ij->i", sums, sums)[:, None]
    residual = squares - 2 * slopes * (sums @ components.T) + slopes**2 * (components**2).sum(axis=1)
    return slopes / np.sqrt(np.maximum(residual, 1e-12) / (sums.shape[1] - 2))


def _strongest(
    pc: int,
    names: np.ndarray,
    members: sparse.csr_array,
    profiles: GeneProfiles,
    t: np.ndarray,
    q: np.ndarray,
) -> list[LeaningSet]:
    order = np.argsort(-np.abs(t), kind="stable")
    order = order[q[order] < FALSE_DISCOVERY_RATE]
    listed = [*order[t[order] > 0][:_SETS_LISTED], *order[t[order] < 0][:_SETS_LISTED]]
    found = []
    for row in order[np.isin(order, listed)]:
        genes = members.indices[members.indptr[row] : members.indptr[row + 1]]
        correlations = profiles.correlations[genes, pc]
        labels = dict.fromkeys(profiles.labels[genes[np.argsort(-np.sign(t[row]) * correlations)]])
        figures = len(genes), float(correlations.mean()), float(t[row]), float(q[row])
        end: Literal["positive", "negative"] = "positive" if t[row] > 0 else "negative"
        found.append(LeaningSet(pc + 1, names[row], end, *figures, tuple(labels)[:_GENES_LISTED]))
    return found
