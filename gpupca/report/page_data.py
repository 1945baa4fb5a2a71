"""The numbers behind the page's plots, cut to a size that opens quickly and fits in an email."""

from collections import Counter
from typing import Any

import numpy as np
import pandas as pd

from gpupca.decomposition import Decomposition
from gpupca.quality.results import Assessment, Finding
from gpupca.report import display
from gpupca.report.content import Content
from gpupca.report.names import short_names
from gpupca.report.page_columns import METRIC, key_of, levels_of, page_columns
from gpupca.report.page_json import embed, numbers, texts
from gpupca.report.wording import STATUS_LABELS, axis_titles, unit

_MOST_POINTS, _MOST_BACKGROUND_POINTS = 30_000, 3_000
_MOST_SCORES = 400_000  # points x PCs
_MOST_PCS = 50
_MOST_GENES = 12  # at each end of a PC
MOST_FINDINGS = 100  # of each check
_MOST_CHARACTERS = 400  # of a finding, when hovering
_NAME_BYTES = 1_500_000
_BYTES, _SUMS_BYTES = 7_500_000, 500_000  # with plotly.js and the text, under 15 MB
# The metric that shows a kind of finding best.
_SHOWN_BY = {"poor_cells": "status", "low_depth": "depth", "sex_mismatch": "inferred_sex"}


def page_data(content: Content) -> dict[str, Any]:
    pca, assessment = content.pca, content.assessment
    rows, findings = _rows_that_fit(content), listed_findings(assessment)
    n_pcs = min(pca.scores.shape[1], _MOST_PCS, _MOST_SCORES // len(rows))
    data = {
        "mostLabels": display.MOST_LABELS,
        "varianceRatio": numbers(pca.variance_ratio[:_MOST_PCS]),
        "informative": display.informative(content)[:_MOST_PCS].tolist(),
        "genes": _top_genes(pca, n_pcs),
        "associations": _associations(assessment),
        "distances": _distances(content),
        "corrected": None,
        "sums": None,
    }
    if (corrected := content.corrected) is not None:
        data["corrected"] = _components(corrected.pca, rows, 2)
    if (sums := content.sums) is not None:
        shown = display.shown_rows(sums.assessment, _MOST_BACKGROUND_POINTS)
        # Only the sums' own copy of a finding says on which of their components it shows.
        own = {(finding.kind, finding.samples): finding for finding in sums.assessment.findings}
        in_sums = [own.get((finding.kind, finding.samples), finding) for finding in findings]
        data["sums"] = _points(sums, shown, min(sums.pca.scores.shape[1], 10), in_sums, _SUMS_BYTES)
    return data | _points(content, rows, n_pcs, findings, _BYTES - len(embed(data)))


def listed_findings(assessment: Assessment) -> list[Finding]:
    """The findings that the page lists, in the order of its data."""
    seen: Counter[str] = Counter()
    listed = []
    for finding in assessment.findings:
        seen[finding.kind] += 1
        if seen[finding.kind] <= MOST_FINDINGS:
            listed.append(finding)
    return listed


def _rows_that_fit(content: Content) -> np.ndarray:
    rows = display.shown_rows(content.assessment, _MOST_POINTS)
    excess = len(embed(texts(content.pca.samples.index[rows]))) / _NAME_BYTES
    return rows if excess <= 1 else display.shown_rows(content.assessment, int(len(rows) / excess))


def _points(
    content: Content, rows: np.ndarray, n_pcs: int, findings: list[Finding], room: int
) -> dict[str, Any]:
    """All that a scatter plot needs of these rows. The columns take what is left of `room` bytes."""
    pca, assessment, reference = content.pca, content.assessment, content.reference
    index, flagged = pca.samples.index[rows], pd.Index(rows).get_indexer(display.flagged_rows(assessment))
    names, labels = texts(index), short_names(index)
    n_old = 0 if reference is None else len(reference.scores)
    old_rows = np.sort(np.random.default_rng(0).permutation(n_old)[:_MOST_BACKGROUND_POINTS])
    subject = assessment.covariates.get(assessment.subject) if not assessment.cells else None
    points = {
        "unit": unit(assessment),
        "total": len(pca.scores),
        "names": names,
        "shortNames": None if labels == names else labels,
        "flagged": flagged[flagged >= 0].tolist(),
        "subjects": None if subject is None else pd.factorize(subject.iloc[rows])[0].tolist(),
        "reference": reference and {"scores": numbers(reference.scores[old_rows, :n_pcs].T, digits=4)},
        "findings": [_finding(finding, index, n_pcs, content) for finding in findings],
        **_components(pca, rows, n_pcs),
    }
    columns, n_left_out = page_columns(content, rows, old_rows, room - len(embed(points)))
    position = {key: number for number, key in enumerate(columns)}
    for entry in points["findings"]:
        entry["color"] = position.get(entry["color"])
    shape, removed = display.second_label(assessment), content.corrected and content.corrected.removed[0]
    return points | {
        "columns": list(columns.values()),
        "columnsLeftOut": n_left_out,
        "statusColumn": position.get((METRIC, "status")),
        "removedColumn": position.get(key_of(content, removed)) if removed else None,
        "opening": {
            "pcs": display.opening_pcs(assessment, n_pcs) if n_pcs else None,
            "color": 0,
            "shape": None if shape is None else position.get(key_of(content, str(shape.name))),
        },
    }


def _components(pca: Decomposition, rows: np.ndarray, n_pcs: int) -> dict[str, Any]:
    return {"axes": axis_titles(pca)[:n_pcs], "scores": numbers(pca.scores[rows, :n_pcs].T, digits=4)}


def _finding(finding: Finding, names: pd.Index, n_pcs: int, content: Content) -> dict[str, Any]:
    """Its text, and how to show it: which rows, on which components, coloured by which column."""
    assessment = content.assessment
    about_batch = assessment.batch if finding.kind in ("batch_effect", "confounding") else None
    column = finding.column or about_batch or _SHOWN_BY.get(finding.kind)
    pcs = finding.pcs or (() if finding.samples else _pcs_following(assessment, column))
    message = (
        finding.message
        if len(finding.message) <= _MOST_CHARACTERS
        else f"{finding.message[:_MOST_CHARACTERS]}…"
    )
    return {
        "text": f"{STATUS_LABELS[finding.severity]}: {message}",
        "rows": np.flatnonzero(names.isin(finding.samples)).tolist() if finding.samples else [],
        "pcs": display.pair_of_pcs(pcs, n_pcs) if pcs and n_pcs else None,
        "color": column and key_of(content, column),
    }


def _pcs_following(assessment: Assessment, column: str | None) -> tuple[int, ...]:
    links = [link for link in assessment.associations if link.covariate == column and link.q < 0.05]
    return tuple(link.pc for link in sorted(links, key=lambda link: -link.r2 / link.pc))


def _top_genes(pca: Decomposition, n_pcs: int) -> dict[str, Any]:
    order = np.argsort(pca.loadings[:, :n_pcs], axis=0)
    genes = np.union1d(order[:_MOST_GENES], order[-_MOST_GENES:])
    return {
        "names": short_names(pca.gene_labels[genes]),
        "loadings": numbers(pca.loadings[genes, :n_pcs].T, digits=4),
        "perSide": _MOST_GENES,
    }


def _associations(assessment: Assessment) -> dict[str, Any] | None:
    if not assessment.associations:
        return None
    r2, q = display.association_grid(assessment)
    return {
        "covariates": short_names(r2.index),
        "tested": len({pair.covariate for pair in assessment.associations}),
        "pcs": r2.columns.tolist(),
        "r2": numbers(r2, digits=3),
        "q": numbers(q, digits=3),
    }


def _distances(content: Content) -> dict[str, Any] | None:
    distances = content.assessment.distances
    if distances is None:
        return None
    leaves, positions, heights = display.dendrogram(distances)
    rows = distances.rows[leaves]
    names, label = content.pca.samples.index[rows], display.main_label(content.assessment)
    strip = levels_of(display.joined([label, *display.reference_labels(content, label)]))
    return {
        "names": texts(names),
        "shortNames": short_names(names),
        "matrix": numbers(distances.matrix[np.ix_(leaves, leaves)], digits=3),
        "positions": numbers(positions),
        "heights": numbers(heights, digits=4),
        "label": strip
        | {"label": short_names([label.name])[0], "codes": [strip["codes"][row] for row in rows]},
    }
