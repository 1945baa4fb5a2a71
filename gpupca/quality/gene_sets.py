"""Which gene sets are enriched at an end of each leading component.

Each gene is scored by its correlation with the component. A set's enrichment is uncertain in two ways. Other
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
_SETS_LISTED = 10  # at each end of a component
_GENES_LISTED = 8  # of each set


@dataclass(frozen=True)
class LeaningSet:
    """A gene set that is enriched at one end of a component, with the evidence."""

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
    """The enriched sets of one file of gene sets, and what was tested."""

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
    """Test the gene sets against each component, and list those that are enriched.

    `members` is (n_sets, n_genes), of zeros and ones, with a column for each gene of `profiles`. `names` is
    (n_sets,).
    """
    n_genes, n_comps = profiles.correlations.shape
    sizes = np.diff(members.indptr)
    tested = np.flatnonzero((sizes >= FEWEST_GENES) & (sizes <= n_genes - FEWEST_GENES))
    names = names[tested]
    members = members[tested]
    t, p = enrichment(members, profiles)
    enriched = [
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
    return GeneSetScores(
        source=source,
        n_sets=len(names),
        n_genes=n_genes,
        n_comps=n_comps,
        leaning=tuple(enriched),
        method=method,
    )


def enrichment(members: sparse.csr_array, profiles: GeneProfiles) -> tuple[np.ndarray, np.ndarray]:
    """The t statistics of the sets' enrichment and their two-sided p-values, each (n_sets, n_comps)."""
    by_genes = rank_sums(members, profiles.correlations)
    by_samples = _regressions(members, profiles)
    agree = by_genes * by_samples > 0
    squares = [np.where(agree, statistic**2, 1) for statistic in (by_genes, by_samples)]
    from_samples = squares[0] / (squares[0] + squares[1])  # that fraction of the whole variance
    t = np.where(agree, by_samples * np.sqrt(from_samples), 0)
    freedom = 1 / (from_samples**2 / (profiles.genes.shape[1] - 2) + 1 / max(len(profiles.genes), 1))
    return t, 2 * special.stdtr(freedom, -np.abs(t))


def rank_sums(members: sparse.csr_array, values: np.ndarray) -> np.ndarray:
    """Wilcoxon's z for each set against the other genes, with the variance of Wu and Smyth (2012).

    `members` is (n_sets, n_genes), `values` is (n_genes, n_comps), and the result is (n_sets, n_comps).
    """
    n_genes = len(values)
    set_sizes = np.diff(members.indptr)[:, None].astype(float)
    ordered = np.sort(values, axis=0)
    ranks = [
        (np.searchsorted(known, column) + np.searchsorted(known, column, "right")) / 2
        for known, column in zip(ordered.T, values.T, strict=True)
    ]
    others = n_genes - set_sizes
    rho = LEAST_CORRELATION
    pairs = np.arcsin([1, 0.5, rho / 2, (rho + 1) / 2])
    variance = pairs[0] + pairs[1] * (others - 1) + (set_sizes - 1) * (pairs[2] * (others - 1) + pairs[3])
    return (members @ (np.transpose(ranks) - n_genes / 2)) / np.sqrt(
        variance * set_sizes * others / (2 * np.pi)
    )


def _regressions(members: sparse.csr_array, profiles: GeneProfiles) -> np.ndarray:
    """The t statistic of each set's sum of genes, less as many average genes, against each component."""
    slopes = members @ (profiles.correlations - profiles.correlations.mean(axis=0))
    sums = members @ (profiles.genes - profiles.genes.mean(axis=0))
    components = profiles.components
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
    """The most enriched sets at each end of component `pc`, counted from 0. `t` and `q` are (n_sets,)."""
    order = np.argsort(-np.abs(t), kind="stable")
    order = order[q[order] < FALSE_DISCOVERY_RATE]
    listed = [*order[t[order] > 0][:_SETS_LISTED], *order[t[order] < 0][:_SETS_LISTED]]
    found = []
    for row in order[np.isin(order, listed)]:
        genes = members.indices[members.indptr[row] : members.indptr[row + 1]]
        correlations = profiles.correlations[genes, pc]
        labels = dict.fromkeys(profiles.labels[genes[np.argsort(-np.sign(t[row]) * correlations)]])
        found.append(
            LeaningSet(
                pc=pc + 1,
                name=names[row],
                end="positive" if t[row] > 0 else "negative",
                n_genes=len(genes),
                correlation=float(correlations.mean()),
                t=float(t[row]),
                q=float(q[row]),
                genes=tuple(labels)[:_GENES_LISTED],
            )
        )
    return found
