"""Report contents made up directly, so that these tests do not depend on the solvers or the checks."""

from dataclasses import replace

import numpy as np
import pandas as pd
from scipy.cluster.hierarchy import linkage
from scipy.spatial.distance import pdist, squareform

from gpupca.decomposition import Decomposition, Method
from gpupca.quality.results import (
    Assessment,
    Association,
    Check,
    CheckResult,
    Clustering,
    Component,
    CorrectedComponents,
    Distances,
    Evaluation,
    Finding,
    ReferenceSamples,
)

MARKUP = "</script><img src=x onerror=alert(1)>"
LINK = '<a href="x">%{x} &amp; $a_$</a><!--<script>'
METHOD = Method("vst", "variance", 1000, True, False, None, "gram", "cpu", "2 CPU threads", "float64", 2)


def make_pca(n=12, *, names=(), n_comps=4, sheet=None, group="tissue", levels=("liver", "lung")):
    rng = np.random.default_rng(0)
    index = pd.Index([*names, *(f"s{row}" for row in range(len(names), n))])
    scores = rng.normal(size=(n, n_comps))
    scores[:, 0] += np.where(np.arange(n) % 2, 5, -5)
    columns = {group: np.resize(np.array(levels, dtype=object), n), "age": np.arange(n) - 2.5}
    return Decomposition(
        scores=scores,
        loadings=np.linalg.qr(rng.normal(size=(60, n_comps)))[0],
        variance=30 / 2.0 ** np.arange(n_comps),
        gene_variance=np.ones(60),
        samples=pd.DataFrame({**columns, **(sheet or {})}, index=index),
        genes=pd.DataFrame({"gene_name": [f"G{i}" for i in range(60)]}, index=[f"id{i}" for i in range(60)]),
        method=METHOD,
    )


def make_distances(pca):
    rows = np.arange(len(pca.scores))[-100:]
    condensed = pdist(pca.scores[rows])
    return Distances(rows, squareform(condensed), linkage(condensed, "average"))


def make_content(n=12, *, cells=False, **options):
    """Two groups apart on PC1. The first sample fails as an outlier."""
    pca = make_pca(n, **options)
    group, outlier = pca.samples.columns[0], pca.samples.index[0]
    metrics = {
        "cluster": np.arange(n) % 2 + 1,
        "status": pd.Categorical.from_codes(np.minimum(np.arange(n), 1), ["fail", "pass"]),
        "depth": 1000.0 + (np.arange(n) * 7) % 12,
    }
    assessment = Assessment(
        cells=cells,
        group=group,
        groups=(group,),
        group_reason=f"{group} was given.",
        batch=None,
        results=(
            CheckResult(
                Check("outlier", "fail", "One lies far out."),
                (Finding("outlier", "fail", (outlier,), f"{outlier} lies far from its group."),),
            ),
            CheckResult(Check("mislabel", "pass", f"All match {group}.")),
            CheckResult(Check("sex_mismatch", "not_testable", "No sex column.")),
        ),
        clustering=Clustering(2, {group: 1.0}, f"Two clusters follow {group}."),
        n_informative=1,
        components=(Component(1, f"PC1 follows {group}.", ("G1",), ("G2",)),),
        associations=(Association(group, 1, 0.96, 0.001), Association("age", 1, 0.1, np.nan)),
        covariates=pca.samples.iloc[:, :2].astype({group: "category"}),
        skipped={},
        measures=pd.DataFrame(metrics, index=pca.samples.index),
        distances=None if cells else make_distances(pca),
    )
    return Evaluation(
        pca,
        assessment,
        title="Study",
        command="gpupca qc counts.tsv",
        notes=("Chose vst.",),
        versions={"gpupca": "0.1.0", "numpy": "2.0"},
    )


def make_marked_up_content():
    """Markup in every place that holds users' text."""
    content = make_content(names=[MARKUP, LINK], group=MARKUP, levels=(MARKUP, LINK))
    pca = replace(content.pca, genes=content.pca.genes.assign(gene_name=[MARKUP, LINK] * 30))
    content = with_assessment(content, skipped={MARKUP: LINK})
    return replace(content, pca=pca, title=MARKUP, command=MARKUP, notes=(MARKUP, LINK))


def with_assessment(content, *, checks=None, findings=None, metrics=None, **changes):
    """The first check gets all the findings, since a report never asks which check a finding came from."""
    old = content.assessment
    first, *others = old.checks if checks is None else checks
    found = old.findings if findings is None else tuple(findings)
    changes["results"] = (CheckResult(first, found), *map(CheckResult, others))
    changes["measures"] = old.measures if metrics is None else metrics
    return replace(content, assessment=replace(content.assessment, **changes))


def make_paired_content(n=30):
    """Pairs, a second group, genes to colour by, and a verdict that cites PC3. The outlier is far on PC4."""
    rows = np.arange(n)
    sheet = {
        "day": np.array(["day 10", "day 2", "day 1"])[rows % 3],
        "donor": [f"d{row // 2}" for row in rows],
    }
    content = make_content(n, sheet=sheet)
    content.pca.scores[[0, 17], [3, 1]] = 9, -8
    content = with_assessment(
        content,
        covariates=content.pca.samples.astype(dict.fromkeys(["tissue", "day", "donor"], "category")),
        findings=(replace(content.assessment.findings[0], pcs=(4, 2)),),
        groups=("tissue", "day"),
        subject="donor",
        pcs=(3,),
    )
    return replace(content, expression=pd.DataFrame({"G7": rows / 4, "G9": -rows}, dtype=np.float32))


def make_reference_content(n=1):
    """The reference has a group that the new samples lack, and that sorts first."""
    content = make_content(12)
    pca = replace(content.pca, scores=content.pca.scores[:n], samples=content.pca.samples[:n])
    metrics = content.assessment.metrics[:n].assign(nearest_group="lung", residual=3.0)
    content = with_assessment(
        content, metrics=metrics, covariates=content.assessment.covariates[:n], distances=None
    )
    labels = pd.Series(["heart", "liver", "lung"] * 10, dtype="category", name="tissue")
    return replace(content, pca=pca, reference=ReferenceSamples("old.h5ad", make_pca(30).scores, labels))


def make_corrected_content():
    content = make_paired_content()
    after = replace(content.pca, scores=content.pca.scores[:, ::-1], variance=content.pca.variance / 2)
    return replace(content, corrected=CorrectedComponents(after, ("day",), ("tissue",), "The days now mix."))


def make_cell_content():
    """Cells with a poor cluster, and their sums, of which the first is an outlier."""
    content, sums = make_content(400, cells=True, names=[f"cell{row}" for row in range(400)]), make_content(6)
    table = pd.DataFrame(
        {
            "cells": [300, 100],
            "depth": [2500.0, 400.0],
            "mito_fraction": [0.02, 0.315],
            "status": ["pass", "warn"],
        },
        index=pd.Index([1, 2], name="cluster"),
    )
    is_poor = np.arange(400) >= 300
    content.pca.scores[is_poor, 3] += 9
    content = with_assessment(
        content,
        metrics=content.assessment.metrics.assign(status=np.where(is_poor, "warn", "pass")),
        checks=(*sums.assessment.checks, Check("poor_cells", "warn", "")),
        findings=(*sums.assessment.findings, Finding("poor_cells", "warn", (), "Cluster 2 is poor.")),
        subject="donor",
    )
    return replace(content, by_cluster=table, by_sample=table.rename_axis("donor"), sums=sums)


def make_lone_content():
    """One sample, and so no components."""
    content = make_reference_content()
    nothing = {"scores": np.empty((1, 0)), "loadings": np.empty((0, 0)), "variance": np.empty(0)}
    pca = replace(content.pca, **nothing, genes=content.pca.genes[:0], method=replace(METHOD, solver="none"))
    checks = (Check("outlier", "not_testable", "It is alone."),)
    content = with_assessment(
        content, checks=checks, findings=(), components=(), associations=(), n_informative=0
    )
    return replace(content, pca=pca, reference=None)
