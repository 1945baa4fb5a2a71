"""Poor cells: those with a high mitochondrial fraction or few genes, and where they gather."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from gpupca.decomposition import Decomposition
from gpupca.quality.assessment import Finding
from gpupca.quality.check_result import CheckResult, conclude
from gpupca.quality.roles import joined
from gpupca.quality.statistics import MAD_TO_SD

POOR_CELLS = "poor_cells"
MADS = 3  # scater's rule
# The rule is too strict where cells are alike, and blind where most are poor, so its limits are bounded.
MITO_LIMITS = 0.1, 0.25
GENE_LIMITS = 0.25, 0.5  # of the median
MANY_POOR = 0.2  # of all cells, or more of a sample's than of the best; a good library has a few percent
ISLAND = 0.01  # of all cells; fewer shape no analysis
_APART = 0.8  # the precision and recall at which the components tell poor cells from the rest


@dataclass(frozen=True, eq=False)
class PoorCells:
    causes: dict[str, np.ndarray]  # a mask of the cells for each phrase, such as "under 200 genes"
    mito_limit: float

    @classmethod
    def of(cls, metrics: pd.DataFrame) -> "PoorCells":
        causes, limit = {}, np.inf
        if "mito_fraction" in metrics:
            mito = metrics["mito_fraction"].to_numpy()
            limit = np.clip(np.median(mito) + _spread(mito), *MITO_LIMITS)
            causes[f"over {limit:.0%} mitochondrial counts"] = mito > limit
        detected = metrics["detected"].to_numpy()
        least = np.median(detected) * np.clip(np.exp(-_spread(np.log1p(detected))), *GENE_LIMITS)
        causes[f"under {np.ceil(least):,.0f} genes"] = detected < least
        return cls(causes, limit)

    @property
    def mask(self) -> np.ndarray:
        return np.logical_or.reduce(list(self.causes.values()))

    def clusters(self, table: pd.DataFrame) -> pd.Series:
        """Which clusters are mostly poor cells. A handful that only have few genes are often platelets."""
        dying = table.get("mito_fraction", 0) > self.mito_limit
        return (table["poor_fraction"] > 0.5) & (dying | (table["cells"] >= ISLAND * table["cells"].sum()))


def with_islands(clusters: np.ndarray, poor: PoorCells, pca: Decomposition) -> np.ndarray:
    """Give poor cells that lie apart a cluster of their own, which clustering a subset can miss."""
    for cause in poor.causes.values():
        is_poor = np.bincount(clusters, poor.mask) > np.bincount(clusters) / 2
        others = ~is_poor[clusters]
        if (strays := cause & others).sum() < max(ISLAND * len(clusters), 10):
            continue
        island = _nearer_to(strays, others & ~cause, pca) & others
        if (island & strays).sum() >= _APART * max(island.sum(), strays.sum()):
            clusters = np.where(island, clusters.max() + 1, clusters)
    return np.argsort(np.argsort(-np.bincount(clusters), kind="stable"))[clusters]


def tabulate(metrics: pd.DataFrame, poor: PoorCells, levels: pd.Series) -> pd.DataFrame:
    """For each level: its cells, their median metrics, and the fraction of them that is poor."""
    groups = metrics.assign(poor_fraction=poor.mask).groupby(levels, observed=True)
    medians = groups[list(metrics)].median()
    table = pd.concat([groups.size().rename("cells"), medians, groups["poor_fraction"].mean()], axis=1)
    return table.set_axis(pd.Index(table.index.tolist(), name=levels.name))


def check_poor_cells(
    metrics: pd.DataFrame,
    poor: PoorCells,
    codes: np.ndarray,
    by_cluster: pd.DataFrame,
    by_sample: pd.DataFrame | None,
) -> CheckResult:
    """It only warns: heart muscle is rich in mitochondria, and platelets and neutrophils have few genes."""
    rule, findings = " or ".join(poor.causes), []
    if len(clusters := by_cluster[poor.clusters(by_cluster)]):
        named = "Cluster {} is" if len(clusters) == 1 else "Clusters {} are"
        inside = metrics[np.isin(codes + 1, clusters.index)].median()
        message = (
            f"{named.format(joined(list(map(str, clusters.index))))} mostly poor cells. These "
            f"{clusters['cells'].sum():,} have a median of {_describe(inside)}, against "
            f"{_describe(metrics.median())} in all. Remove them, unless their cell type is like that."
        )
        findings.append(_warning(message))
    seen = f"{poor.mask.sum():,} of {len(metrics):,} cells ({poor.mask.mean():.1%}) have {rule}."
    if poor.mask.mean() > MANY_POOR:
        findings.append(_warning(seen))
    if by_sample is not None:
        # Where all samples are poor, that is one finding and not one each.
        fractions = by_sample["poor_fraction"]
        worst = fractions[fractions > fractions.min() + MANY_POOR]
        findings += [
            _warning(f"{value:.0%} of the cells of {name} have {rule}.", str(name))
            for name, value in worst.items()
        ]
    if "mito_fraction" not in metrics:
        seen += (
            " Dying cells may go unseen: no gene is known to be mitochondrial, as an annotation would tell."
        )
    return conclude(POOR_CELLS, findings, seen)


def _spread(values: np.ndarray) -> float:
    return float(MADS * MAD_TO_SD * np.median(np.abs(values - np.median(values))))


def _nearer_to(first: np.ndarray, second: np.ndarray, pca: Decomposition) -> np.ndarray:
    """The rows that Fisher's discriminant puts with the first mask. The scores' covariance is diagonal."""
    if not second.any():
        return first
    scores = pca.scores
    ends = [mask.astype(scores.dtype) @ scores / int(mask.sum()) for mask in (first, second)]
    weights = (ends[0] - ends[1]) / np.maximum(pca.variance, 1e-10 * pca.variance[0]).astype(scores.dtype)
    return scores @ weights > (ends[0] + ends[1]) @ weights / 2


def _describe(cell: pd.Series) -> str:
    genes = f"{cell['detected']:,.0f} genes"
    return (
        f"{genes} and {cell['mito_fraction']:.0%} mitochondrial counts" if "mito_fraction" in cell else genes
    )


def _warning(message: str, *samples: str) -> Finding:
    return Finding(POOR_CELLS, "warn", samples, message)
