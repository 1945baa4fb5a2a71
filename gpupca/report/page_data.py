"""The data that the page's scripts draw, as JSON."""

import json
from collections import Counter
from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd

from gpupca.decomposition import Decomposition
from gpupca.quality.results import Assessment, Evaluation, Finding
from gpupca.report import display
from gpupca.report.tables import sheet_names
from gpupca.report.wording import LEGEND_LENGTH, STATUS_LABELS, axis_titles, overall, short_names, unit

# The columns that colour the plots and fill the table.
_MEANINGS = {
    "status": "The worst finding that names it: fail or warn; else pass",
    "cluster": "Its cluster, found without labels; 1 is the largest",
    "depth": "Total counts",
    "detected": "Genes above zero",
    "suggested_label": "The likely label of a sample whose own is in doubt",
    "distance_ratio": "Its distance from its peers, over the usual distance",
    "inferred_sex": "The sex that its genes show",
    "residual": "Its distance off the reference's components",
    "residual_ratio": "That residual, over the usual one of a left-out reference sample",
    "nearest_ratio": "Its distance from the nearest reference sample, over the usual one",
    "deviation_ratio": "Its deviation from the reference on the most expressed genes, over the usual one",
    "label_checked": "Whether the reference could check its label",
    "nearest_group": "The reference group that it is most like",
    "mito_fraction": "The fraction of counts in mitochondrial genes",
    "ribo_fraction": "The fraction of counts in ribosomal protein genes",
}
# The kinds of column, as the menus title them.
SHEET = "Sample sheet"
METRIC = "Measured"
GENE = "Genes"
_MOST_IN_HOVER = 6
_ColumnKey = tuple[str, str]  # a column's kind and name

# The limits that keep the page small.
_MOST_CHARACTERS = 200  # of a name or a label
_MOST_POINTS = 30_000
_MOST_BACKGROUND_POINTS = 3_000  # of a reference, or of summed samples
_MOST_SCORES = 400_000  # points x PCs
_MOST_PCS = 50
_MOST_GENES = 12  # at each end of a PC
MOST_FINDINGS = 100  # of each check
_MOST_FINDING_CHARACTERS = 400  # of a finding, when hovering
_NAME_BYTES = 1_500_000
_BYTES = 7_500_000  # with plotly.js and the text, under 15 MB
_SUMS_BYTES = 500_000

# The metric that shows a kind of finding best.
_SHOWN_BY = {"poor_cells": "status", "low_depth": "depth", "sex_mismatch": "inferred_sex"}


def embed(data: Any) -> str:
    """Give data as JSON that cannot close the script element which holds it."""
    return json.dumps(data, separators=(",", ":"), allow_nan=False).replace("<", r"\u003c")


def texts(values: Iterable[object]) -> list[str]:
    """The values as text, shortened only where they are very long."""
    return short_names(values, _MOST_CHARACTERS)


def numbers(values: Any, digits: int = 6) -> list[Any]:
    """An array as nested lists, with None where a value is not finite.

    Values are rounded to significant `digits`, but never within the whole part.
    """
    values = np.asarray(values, dtype=float)
    with np.errstate(all="ignore"):
        factor = 10.0 ** np.clip(digits - 1 - np.floor(np.log10(np.abs(values))), 0, 300)
        return np.where(np.isfinite(values), np.round(values * factor) / factor, np.array(None)).tolist()


def page_columns(
    evaluation: Evaluation, rows: np.ndarray, reference_rows: np.ndarray, room: int
) -> tuple[dict[_ColumnKey, dict[str, Any]], int]:
    """The most wanted columns that fit in `room` bytes, and how many of the table's do not."""
    wanted = _wanted_columns(evaluation)
    names = sheet_names(evaluation)
    metrics = ("cluster", "status") if evaluation.assessment.cells else ("nearest_group",)
    in_hover = [(kind, name) for kind, name in wanted if kind == SHEET or name in metrics][:_MOST_IN_HOVER]
    in_group_colors = _in_group_colors(evaluation, wanted, rows, reference_rows)
    columns: dict[_ColumnKey, dict[str, Any]] = {}
    for key, values in wanted.items():
        kind, name = key
        column = {
            "kind": kind,
            "name": names[name] if kind == SHEET else name,
            "meaning": _MEANINGS.get(name) if kind == METRIC else None,
            "inHover": key in in_hover,
            **(in_group_colors.get(key) or _column_data(values.iloc[rows], digits=3 if kind == GENE else 6)),
        }
        room -= len(embed(column))
        if room < 0 and columns:
            break
        columns[key] = column
    for column, label in zip(columns.values(), short_names(c["name"] for c in columns.values()), strict=True):
        column["label"] = label
    return columns, sum(key not in columns and key[0] != GENE for key in wanted)


def key_of(evaluation: Evaluation, name: str) -> _ColumnKey:
    """The key of the covariate of that name, or else of the metric."""
    return (SHEET if name in evaluation.assessment.covariates else METRIC), name


def levels_of(column: pd.Series) -> dict[str, Any]:
    """A column of labels for the page: each row's code, and each level's name, label and colour."""
    codes, levels = display.color_levels(column)
    names = [name for name, _ in levels]
    in_table = texts("" if name == display.MISSING else name for name in names)
    parts = zip(in_table, short_names(names, LEGEND_LENGTH), levels, strict=True)
    return {
        "codes": codes.tolist(),
        "levels": [{"name": name, "label": label, "color": color} for name, label, (_, color) in parts],
    }


def _wanted_columns(evaluation: Evaluation) -> dict[_ColumnKey, pd.Series]:
    """Every column, the most wanted first, beginning with the one that the plots open with.

    Columns that are no covariates, such as patients' names, stay out of a page that gets passed on.
    """
    assessment = evaluation.assessment
    metrics = assessment.metrics.assign(cluster=display.clusters(assessment))
    if overall(assessment) == "not_testable":  # "pass" would say that something was checked
        metrics = metrics.drop(columns="status")
    columns = {(METRIC, str(name)): column for name, column in metrics.items() if _has_values(column)}
    columns |= {(SHEET, str(name)): column for name, column in assessment.covariates.items()}
    if evaluation.expression is not None:
        columns |= {(GENE, str(name)): column for name, column in evaluation.expression.items()}
    main = (SHEET if assessment.group else METRIC, str(display.main_label(assessment).name))
    design = [(SHEET, name) for name in (*assessment.groups, assessment.subject, assessment.batch) if name]
    strongest = [key_of(evaluation, name) for name in display.association_grid(assessment)[0].index]
    order = [main, (METRIC, "status"), *design, (METRIC, "cluster"), *strongest, *columns]
    return {key: columns[key] for key in order if key in columns}


def _has_values(column: pd.Series) -> bool:
    return bool((column.notna() & (column != "")).any())


def _column_data(values: pd.Series, digits: int) -> dict[str, Any]:
    if display.is_continuous(values):
        return {"values": numbers(values.to_numpy(dtype=float, na_value=np.nan), digits)}
    column = levels_of(values)
    return column | _lumped_texts(values, column)


def _lumped_texts(values: pd.Series, column: dict[str, Any]) -> dict[str, Any]:
    """Each row's own label, if the legend lumps some together, because the table needs them."""
    is_lumped = len(column["levels"]) > display.MOST_LEVELS
    return {"texts": texts(values.astype("string").fillna(""))} if is_lumped else {}


def _in_group_colors(
    evaluation: Evaluation, wanted: dict[_ColumnKey, pd.Series], rows: np.ndarray, reference_rows: np.ndarray
) -> dict[_ColumnKey, dict[str, Any]]:
    """The columns that hold the group's labels, with one set of levels that the reference shares."""
    found = {
        key: old for key, column in wanted.items() for old in display.reference_labels(evaluation, column)
    }
    if not found:
        return {}
    parts = {key: wanted[key].iloc[rows] for key in found}
    reference_labels = next(iter(found.values())).iloc[reference_rows]
    shared = levels_of(display.joined([*parts.values(), reference_labels]))
    codes = shared.pop("codes")
    n = len(rows)
    shared["referenceCodes"] = codes[len(parts) * n :]
    return {
        key: {"codes": codes[i * n : (i + 1) * n], **shared, **_lumped_texts(part, shared)}
        for i, (key, part) in enumerate(parts.items())
    }


def page_data(evaluation: Evaluation) -> dict[str, Any]:
    """All the data that the page's scripts draw, cut down to fit the page's size."""
    pca = evaluation.pca
    assessment = evaluation.assessment
    rows = _rows_that_fit(evaluation)
    findings = listed_findings(assessment)
    n_pcs = min(pca.scores.shape[1], _MOST_PCS, _MOST_SCORES // len(rows))
    data = {
        "mostLabels": display.MOST_LABELS,
        "varianceRatio": numbers(pca.variance_ratio[:_MOST_PCS]),
        "informative": display.informative(evaluation)[:_MOST_PCS].tolist(),
        "genes": _top_genes(pca, n_pcs),
        "associations": _associations_data(assessment),
        "distances": _distances_data(evaluation),
        "corrected": None,
        "sums": None,
    }
    if (corrected := evaluation.corrected) is not None:
        data["corrected"] = _scores_data(corrected.pca, rows, 2)
    if (sums := evaluation.sums) is not None:
        shown = display.shown_rows(sums.assessment, _MOST_BACKGROUND_POINTS)
        # Only the sums' own copy of a finding says on which of their components it shows.
        own = {(finding.kind, finding.samples): finding for finding in sums.assessment.findings}
        in_sums = [own.get((finding.kind, finding.samples), finding) for finding in findings]
        data["sums"] = _scatter_data(sums, shown, min(sums.pca.scores.shape[1], 10), in_sums, _SUMS_BYTES)
    return data | _scatter_data(evaluation, rows, n_pcs, findings, _BYTES - len(embed(data)))


def listed_findings(assessment: Assessment) -> list[Finding]:
    """The findings that the page lists, in the order of its data."""
    n_of_kind: Counter[str] = Counter()
    listed = []
    for finding in assessment.findings:
        n_of_kind[finding.kind] += 1
        if n_of_kind[finding.kind] <= MOST_FINDINGS:
            listed.append(finding)
    return listed


def _rows_that_fit(evaluation: Evaluation) -> np.ndarray:
    """The rows to draw: fewer than usual if their names would take too many bytes."""
    rows = display.shown_rows(evaluation.assessment, _MOST_POINTS)
    excess = len(embed(texts(evaluation.pca.samples.index[rows]))) / _NAME_BYTES
    return rows if excess <= 1 else display.shown_rows(evaluation.assessment, int(len(rows) / excess))


def _scatter_data(
    evaluation: Evaluation, rows: np.ndarray, n_pcs: int, findings: list[Finding], room: int
) -> dict[str, Any]:
    """All that a scatter plot needs of these rows. The columns take what is left of `room` bytes."""
    pca = evaluation.pca
    assessment = evaluation.assessment
    reference = evaluation.reference
    index = pca.samples.index[rows]
    flagged = pd.Index(rows).get_indexer(display.flagged_rows(assessment))
    names = texts(index)
    labels = short_names(index)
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
        "findings": [_finding_data(finding, index, n_pcs, evaluation) for finding in findings],
        **_scores_data(pca, rows, n_pcs),
    }
    columns, n_left_out = page_columns(evaluation, rows, old_rows, room - len(embed(points)))
    position = {key: number for number, key in enumerate(columns)}
    for entry in points["findings"]:
        entry["color"] = position.get(entry["color"])
    shape = display.second_label(assessment)
    removed = evaluation.corrected and evaluation.corrected.removed[0]
    return points | {
        "columns": list(columns.values()),
        "columnsLeftOut": n_left_out,
        "statusColumn": position.get((METRIC, "status")),
        "removedColumn": position.get(key_of(evaluation, removed)) if removed else None,
        "opening": {
            "pcs": display.opening_pcs(assessment, n_pcs) if n_pcs else None,
            "color": 0,
            "shape": None if shape is None else position.get(key_of(evaluation, str(shape.name))),
        },
    }


def _scores_data(pca: Decomposition, rows: np.ndarray, n_pcs: int) -> dict[str, Any]:
    """The axis titles and the scores of these rows, (n_pcs, n_rows)."""
    return {"axes": axis_titles(pca)[:n_pcs], "scores": numbers(pca.scores[rows, :n_pcs].T, digits=4)}


def _finding_data(finding: Finding, names: pd.Index, n_pcs: int, evaluation: Evaluation) -> dict[str, Any]:
    """A finding's text, and how to show it: which rows, on which components, coloured by which column."""
    assessment = evaluation.assessment
    about_batch = assessment.batch if finding.kind in ("batch_effect", "confounding") else None
    column = finding.column or about_batch or _SHOWN_BY.get(finding.kind)
    pcs = finding.pcs or (() if finding.samples else _pcs_following(assessment, column))
    message = finding.message
    if len(message) > _MOST_FINDING_CHARACTERS:
        message = f"{message[:_MOST_FINDING_CHARACTERS]}…"
    return {
        "text": f"{STATUS_LABELS[finding.severity]}: {message}",
        "rows": np.flatnonzero(names.isin(finding.samples)).tolist() if finding.samples else [],
        "pcs": display.pair_of_pcs(pcs, n_pcs) if pcs and n_pcs else None,
        "color": column and key_of(evaluation, column),
    }


def _pcs_following(assessment: Assessment, column: str | None) -> tuple[int, ...]:
    """The components that follow a column significantly, the strong and leading ones first."""
    links = [link for link in assessment.associations if link.covariate == column and link.q < 0.05]
    return tuple(link.pc for link in sorted(links, key=lambda link: -link.r2 / link.pc))


def _top_genes(pca: Decomposition, n_pcs: int) -> dict[str, Any]:
    """The genes at either end of any of the first `n_pcs` components, with their loadings."""
    order = np.argsort(pca.loadings[:, :n_pcs], axis=0)
    genes = np.union1d(order[:_MOST_GENES], order[-_MOST_GENES:])
    return {
        "names": short_names(pca.gene_labels[genes]),
        "loadings": numbers(pca.loadings[genes, :n_pcs].T, digits=4),
        "perSide": _MOST_GENES,
    }


def _associations_data(assessment: Assessment) -> dict[str, Any] | None:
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


def _distances_data(evaluation: Evaluation) -> dict[str, Any] | None:
    """The heatmap of distances in the dendrogram's order, with the tree and a strip of labels."""
    distances = evaluation.assessment.distances
    if distances is None:
        return None
    leaves, positions, heights = display.dendrogram(distances)
    rows = distances.rows[leaves]
    names = evaluation.pca.samples.index[rows]
    label = display.main_label(evaluation.assessment)
    strip = levels_of(display.joined([label, *display.reference_labels(evaluation, label)]))
    return {
        "names": texts(names),
        "shortNames": short_names(names),
        "matrix": numbers(distances.matrix[np.ix_(leaves, leaves)], digits=3),
        "positions": numbers(positions),
        "heights": numbers(heights, digits=4),
        "label": strip
        | {"label": short_names([label.name])[0], "codes": [strip["codes"][row] for row in rows]},
    }
