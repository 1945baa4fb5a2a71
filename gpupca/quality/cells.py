"""The checks of single cells: poor cells, technical components, and the composition of summed samples."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from gpupca.decomposition import Decomposition
from gpupca.messages import joined
from gpupca.quality.assess import assess
from gpupca.quality.clusters import describe_clusters
from gpupca.quality.columns import words_of
from gpupca.quality.components import associate
from gpupca.quality.results import Assessment, CheckResult, Finding, conclude, not_testable
from gpupca.quality.statistics import MAD_TO_SD, cross_table, fraction
from gpupca.quality.study import Study

# The check of poor cells.
POOR_CELLS = "poor_cells"
MADS = 3  # scater's rule
# The rule is too strict where cells are alike, and blind where most are poor, so its limits are bounded.
MITO_LIMITS = 0.1, 0.25
GENE_LIMITS = 0.25, 0.5  # of the median
MANY_POOR = 0.2  # of all cells, or more of a sample's than of the best; a good library has a few percent
LEAST_ISLAND = 0.01  # of all cells; fewer shape no analysis
_ISLAND_ACCURACY = 0.8  # the precision and recall at which the components tell poor cells from the rest

# The check of technical components.
TECHNICAL_COMPONENT = "technical_component"
MEASURES = {
    "depth": "depth",
    "mito_fraction": "mitochondrial fraction",
    "ribo_fraction": "ribosomal fraction",
}
_TECHNICAL_COMPONENTS = 5  # the leading ones that are tested
TECHNICAL_R2 = 0.5  # most of the component

# The check of composition.
COMPOSITION = "composition"
_COMPOSITION_COMPONENTS = 3  # the leading ones that are tested
COMPOSITION_FRACTION = 0.8  # of a component's variance
_SHARED_FRACTION = 0.9  # of the samples hold a cell type
_FEWEST_CELLS = 3  # of a type in a sample that holds it; one or two may be misassigned
# In the name of a column of cell types, the likeliest first.
_TYPE_WORDS = ("celltype", "type", "annotation", "cluster", "clusters", "leiden", "louvain")
_MOST_TYPES = 200

_NO_COUNTS = "The input is not raw counts. If the file holds them too, choose them with the layer option."


@dataclass(frozen=True, eq=False)
class PoorCells:
    """The cells of poor quality, by cause, and the mitochondrial fraction above which a cell is poor."""

    causes: dict[str, np.ndarray]  # a mask of the cells for each phrase, such as "under 200 genes"
    mito_limit: float

    @classmethod
    def from_metrics(cls, metrics: pd.DataFrame) -> "PoorCells":
        """Find the poor cells in a table with `detected`, and perhaps `mito_fraction`, a row a cell."""
        causes = {}
        limit = np.inf
        if "mito_fraction" in metrics:
            mito = metrics["mito_fraction"].to_numpy()
            limit = np.clip(np.median(mito) + _outlier_margin(mito), *MITO_LIMITS)
            causes[f"over {limit:.0%} mitochondrial counts"] = mito > limit
        detected = metrics["detected"].to_numpy()
        least = np.median(detected) * np.clip(np.exp(-_outlier_margin(np.log1p(detected))), *GENE_LIMITS)
        causes[f"under {np.ceil(least):,.0f} genes"] = detected < least
        return cls(causes, limit)

    @property
    def mask(self) -> np.ndarray:
        """Which cells are poor for any cause, (n_cells,)."""
        return np.logical_or.reduce(list(self.causes.values()))

    def clusters(self, table: pd.DataFrame) -> pd.Series:
        """Which clusters of a table from `tabulate` are mostly poor cells.

        A handful that only have few genes are often platelets, and do not count.
        """
        dying = table.get("mito_fraction", 0) > self.mito_limit
        return (table["poor_fraction"] > 0.5) & (
            dying | (table["cells"] >= LEAST_ISLAND * table["cells"].sum())
        )


def with_islands(clusters: np.ndarray, poor: PoorCells, pca: Decomposition) -> np.ndarray:
    """Give poor cells that lie apart a cluster of their own, which clustering a subset can miss.

    `clusters` and the result are (n_cells,), counted from 0 and largest first.
    """
    for cause in poor.causes.values():
        is_poor = np.bincount(clusters, poor.mask) > np.bincount(clusters) / 2
        others = ~is_poor[clusters]
        candidates = cause & others
        if candidates.sum() < max(LEAST_ISLAND * len(clusters), 10):
            continue
        island = _nearer_to(candidates, others & ~cause, pca) & others
        if (island & candidates).sum() >= _ISLAND_ACCURACY * max(island.sum(), candidates.sum()):
            clusters = np.where(island, clusters.max() + 1, clusters)
    return np.argsort(np.argsort(-np.bincount(clusters), kind="stable"))[clusters]


def tabulate(metrics: pd.DataFrame, poor: PoorCells, levels: pd.Series) -> pd.DataFrame:
    """A table with a row a level: its cells, their median metrics, and the fraction that is poor."""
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
    """Warn of clusters, samples or a whole input with many poor cells.

    `codes` is each cell's cluster, counted from 0, (n_cells,). The check only warns: heart muscle is rich in
    mitochondria, and platelets and neutrophils have few genes.
    """
    rule = " or ".join(poor.causes)
    findings = []
    clusters = by_cluster[poor.clusters(by_cluster)]
    if len(clusters):
        named = "Cluster {} is" if len(clusters) == 1 else "Clusters {} are"
        inside = metrics[np.isin(codes + 1, clusters.index)].median()
        message = (
            f"{named.format(joined(list(map(str, clusters.index))))} mostly poor cells. These "
            f"{clusters['cells'].sum():,} have a median of {_describe_quality(inside)}, against "
            f"{_describe_quality(metrics.median())} in all. Remove them, unless their cell type is like that."
        )
        findings.append(_poor_cells_warning(message))
    summary = f"{poor.mask.sum():,} of {len(metrics):,} cells ({poor.mask.mean():.1%}) have {rule}."
    if poor.mask.mean() > MANY_POOR:
        findings.append(_poor_cells_warning(summary))
    if by_sample is not None:
        # Where all samples are poor, that is one finding and not one each.
        fractions = by_sample["poor_fraction"]
        worst = fractions[fractions > fractions.min() + MANY_POOR]
        findings += [
            _poor_cells_warning(f"{value:.0%} of the cells of {name} have {rule}.", str(name))
            for name, value in worst.items()
        ]
    if "mito_fraction" not in metrics:
        summary += (
            " Dying cells may go unseen: no gene is known to be mitochondrial, as an annotation would tell."
        )
    return conclude(POOR_CELLS, findings, summary)


def _outlier_margin(values: np.ndarray) -> float:
    """How far from the median a value is an outlier: MADS scaled median absolute deviations."""
    return float(MADS * MAD_TO_SD * np.median(np.abs(values - np.median(values))))


def _nearer_to(first: np.ndarray, second: np.ndarray, pca: Decomposition) -> np.ndarray:
    """The rows that Fisher's discriminant puts with the first mask. The scores' covariance is diagonal."""
    if not second.any():
        return first
    scores = pca.scores
    ends = [mask.astype(scores.dtype) @ scores / int(mask.sum()) for mask in (first, second)]
    weights = (ends[0] - ends[1]) / np.maximum(pca.variance, 1e-10 * pca.variance[0]).astype(scores.dtype)
    return scores @ weights > (ends[0] + ends[1]) @ weights / 2


def _describe_quality(cell: pd.Series) -> str:
    genes = f"{cell['detected']:,.0f} genes"
    if "mito_fraction" not in cell:
        return genes
    return f"{genes} and {cell['mito_fraction']:.0%} mitochondrial counts"


def _poor_cells_warning(message: str, *samples: str) -> Finding:
    return Finding(kind=POOR_CELLS, severity="warn", samples=samples, message=message)


def check_technical_components(scores: np.ndarray, metrics: pd.DataFrame, types: np.ndarray) -> CheckResult:
    """Warn of a component that follows a measure, both over all cells and within their `types`.

    `scores` is (n_cells, n_comps), and `types` is (n_cells,).
    """
    scores = scores[:, :_TECHNICAL_COMPONENTS]
    measures = metrics.filter(list(MEASURES)).rename(columns=MEASURES)
    measures["depth"] = np.log1p(measures["depth"])
    # Cell types differ in all three measures. A technical effect also shows among the cells of one type.
    within = associate(
        _centred_within(pd.DataFrame(scores), types).to_numpy(), _centred_within(measures, types)
    )
    within_r2 = {(link.covariate, link.pc): link.r2 for link in within}
    strongest = {
        link.pc: link
        for link in sorted(associate(scores, measures), key=lambda link: (link.pc, link.r2))
        if min(link.r2, within_r2.get((link.covariate, link.pc), 0)) >= TECHNICAL_R2
    }
    columns = {phrase: name for name, phrase in MEASURES.items()}
    findings = []
    for pc, link in strongest.items():
        message = (
            f"PC{pc} follows the cells' {link.covariate} (R² {link.r2:.2f}), also within clusters, so it may "
            "be technical and not biological."
        )
        findings.append(
            Finding(
                kind=TECHNICAL_COMPONENT,
                severity="warn",
                samples=(),
                message=message,
                pcs=(pc,),
                column=columns[link.covariate],
            )
        )
    all_clear = f"Within clusters, no leading component follows the cells' {joined(list(measures))}."
    return conclude(TECHNICAL_COMPONENT, findings, all_clear)


def _centred_within(table: pd.DataFrame, codes: np.ndarray) -> pd.DataFrame:
    return table - table.groupby(codes).transform("mean")


def type_column(cells: pd.DataFrame, samples: pd.DataFrame) -> str | None:
    """The column that is named like cell types, and is not constant within each of the `samples`."""
    varying = cells.columns.difference(samples.columns, sort=False)
    named = (name for word in _TYPE_WORDS for name in varying if word in words_of(str(name)))
    return next((name for name in named if cells[name].nunique() <= _MOST_TYPES), None)


def shared_types(types: np.ndarray, samples: np.ndarray) -> np.ndarray:
    """New codes for the cells' types, (n_cells,), with one for all the types that some samples lack.

    A treatment can move a type's cells into a cluster of their own, which is a change of expression.
    """
    types = np.where(types >= 0, types, types.max() + 1)
    shared = (cross_table(types, samples) >= _FEWEST_CELLS).mean(axis=1) >= _SHARED_FRACTION
    return np.unique(np.where(shared, np.arange(len(shared)), -1), return_inverse=True)[1][types]


def check_composition(scores: np.ndarray, expected: np.ndarray, cells: pd.DataFrame) -> CheckResult:
    """Compare the samples' scores with those `expected` if each type were the same in every sample.

    Both are (n_samples, n_comps). `cells` counts each sample's cells of each type, (n_samples, n_types).
    """
    scores = scores[:, :_COMPOSITION_COMPONENTS]
    scores = scores - scores.mean(axis=0)
    expected = expected[:, :_COMPOSITION_COMPONENTS]
    expected = expected - expected.mean(axis=0)
    explained = 1 - fraction(((scores - expected) ** 2).sum(axis=0), (scores**2).sum(axis=0))
    fractions = cells.div(cells.sum(axis=1), axis=0)
    findings = []
    for pc in np.flatnonzero((explained >= COMPOSITION_FRACTION) & scores.any(axis=0)).tolist():
        name = fractions.mul(scores[:, pc], axis=0).sum().abs().idxmax()
        message = (
            f"PC{pc + 1} of the summed samples is cell-type composition, which accounts for "
            f"{explained[pc]:.0%} of it: {name} makes up {fractions[name].min():.0%} to "
            f"{fractions[name].max():.0%} of a sample's cells. To compare expression, sum each type apart."
        )
        findings.append(Finding(kind=COMPOSITION, severity="warn", samples=(), message=message))
    most = max(explained.max(), 0)
    all_clear = (
        f"Cell-type composition accounts for at most {most:.0%} of a leading component of the summed samples."
    )
    return conclude(COMPOSITION, findings, all_clear)


def assess_cells(
    study: Study, fractions: Mapping[str, np.ndarray], samples: pd.Series | None
) -> tuple[Assessment, pd.DataFrame | None, pd.DataFrame | None]:
    """The cells' assessment, and if they hold counts, tables of their quality by cluster and by sample.

    `fractions` holds their mitochondrial and ribosomal fractions, each (n_cells,), where those are known.
    """
    study = replace(study, technical_values={MEASURES[name]: values for name, values in fractions.items()})
    assessment = assess(study)
    if study.depth is None:
        untested = [not_testable(kind, _NO_COUNTS) for kind in (POOR_CELLS, TECHNICAL_COMPONENT)]
        return assessment.with_results(untested), None, None

    metrics = pd.DataFrame({"depth": study.depth, "detected": study.detected, **fractions})
    poor_cells = PoorCells.from_metrics(metrics)
    clusters = with_islands(study.clusters, poor_cells, study.pca)
    by_cluster = tabulate(metrics, poor_cells, pd.Series(clusters + 1, name="cluster"))
    by_cluster["status"] = np.where(poor_cells.clusters(by_cluster), "warn", "pass")
    by_sample = None if samples is None else tabulate(metrics, poor_cells, samples)
    # Poor cells are no cell type, so they join the largest cluster when components are compared within types.
    types = np.where(poor_cells.clusters(by_cluster).reindex(clusters + 1), 0, clusters)
    results = [
        check_poor_cells(metrics, poor_cells, clusters, by_cluster, by_sample),
        check_technical_components(study.scores, metrics, types),
    ]
    status = pd.Categorical.from_codes(poor_cells.mask.astype(np.int8), pd.Index(["pass", "warn"]))
    measures = assessment.measures.assign(cluster=clusters + 1, **fractions)
    measures.insert(1, "status", status)
    clustering = assessment.clustering
    if not np.array_equal(clusters, study.clusters):
        clustering = describe_clusters(clusters, study.covariates, "cells")
    assessment = replace(assessment, measures=measures, clustering=clustering)
    return assessment.with_results(results), by_cluster, by_sample
