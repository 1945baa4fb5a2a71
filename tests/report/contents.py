"""Report contents made up directly, so that these tests do not depend on the solvers or the checks."""

from dataclasses import replace

import numpy as np
import pandas as pd
from scipy.cluster.hierarchy import linkage
from scipy.spatial.distance import pdist, squareform

from gpupca.decomposition import Decomposition, Method
from gpupca.quality.assessment import (
    Assessment,
    Association,
    Check,
    Clustering,
    Component,
    Distances,
    Finding,
)
from gpupca.report.content import Content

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
        group_reason=f"{group} was given.",
        batch=None,
        checks=(
            Check("outlier", "fail", "One lies far out."),
            Check("mislabel", "pass", f"All match {group}."),
            Check("sex_mismatch", "not_testable", "No sex column."),
        ),
        findings=(Finding("outlier", "fail", (outlier,), f"{outlier} lies far from its group."),),
        clustering=Clustering(2, {group: 1.0}, f"Two clusters follow {group}."),
        n_informative=1,
        components=(Component(1, f"PC1 follows {group}.", ("G1",), ("G2",)),),
        associations=(Association(group, 1, 0.96, 0.001), Association("age", 1, 0.1, np.nan)),
        covariates=pca.samples.iloc[:, :2].astype({group: "category"}),
        skipped={},
        metrics=pd.DataFrame(metrics, index=pca.samples.index),
        distances=None if cells else make_distances(pca),
    )
    return Content(
        pca, assessment, "Study", "gpupca qc counts.tsv", ("Chose vst.",), {"gpupca": "0.1.0", "numpy": "2.0"}
    )


def make_marked_up_content():
    """Markup in every place that holds users' text."""
    content = make_content(names=[MARKUP, LINK], group=MARKUP, levels=(MARKUP, LINK))
    pca = replace(content.pca, genes=content.pca.genes.assign(gene_name=[MARKUP, LINK] * 30))
    content = with_assessment(content, skipped={MARKUP: LINK})
    return replace(content, pca=pca, title=MARKUP, command=MARKUP, notes=(MARKUP, LINK))


def with_assessment(content, **changes):
    return replace(content, assessment=replace(content.assessment, **changes))
