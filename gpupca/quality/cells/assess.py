"""Run the checks of single cells."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from gpupca.quality.assess import assess
from gpupca.quality.assessment import Assessment
from gpupca.quality.cells import poor, technical
from gpupca.quality.check_result import not_testable
from gpupca.quality.clusters import describe_clusters
from gpupca.quality.revision import revised
from gpupca.quality.study import Study

_NO_COUNTS = "The input is not raw counts. If the file holds them too, choose them with the layer option."


@dataclass(frozen=True, eq=False)
class CellVerdicts:
    assessment: Assessment
    by_cluster: pd.DataFrame | None = None
    by_sample: pd.DataFrame | None = None


def assess_cells(
    study: Study, fractions: Mapping[str, np.ndarray], samples: pd.Series | None
) -> CellVerdicts:
    """Judge the cells. `fractions` holds their mitochondrial and ribosomal fractions, where known."""
    study = replace(study, measures={technical.MEASURES[name]: values for name, values in fractions.items()})
    assessment = assess(study)
    if study.depth is None:
        return CellVerdicts(
            revised(
                assessment,
                [not_testable(kind, _NO_COUNTS) for kind in (poor.POOR_CELLS, technical.TECHNICAL_COMPONENT)],
            )
        )

    metrics = pd.DataFrame({"depth": study.depth, "detected": study.detected, **fractions})
    poor_cells = poor.PoorCells.of(metrics)
    clusters = poor.with_islands(study.clusters, poor_cells, study.pca)
    by_cluster = poor.tabulate(metrics, poor_cells, pd.Series(clusters + 1, name="cluster"))
    by_cluster["status"] = np.where(poor_cells.clusters(by_cluster), "warn", "pass")
    by_sample = None if samples is None else poor.tabulate(metrics, poor_cells, samples)
    # Poor cells are no cell type, so they join the largest cluster when components are compared within types.
    types = np.where(poor_cells.clusters(by_cluster).reindex(clusters + 1), 0, clusters)
    results = [
        poor.check_poor_cells(metrics, poor_cells, clusters, by_cluster, by_sample),
        technical.check_technical_components(study.scores, metrics, types),
    ]
    status = pd.Categorical.from_codes(poor_cells.mask.astype(np.int8), pd.Index(["pass", "warn"]))
    assessment = replace(
        assessment, metrics=assessment.metrics.assign(cluster=clusters + 1, status=status, **fractions)
    )
    if not np.array_equal(clusters, study.clusters):
        assessment = replace(assessment, clustering=describe_clusters(clusters, study.covariates, "cells"))
    return CellVerdicts(revised(assessment, results), by_cluster, by_sample)
