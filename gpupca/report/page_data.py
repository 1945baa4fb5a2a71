"""The numbers behind the page's plots, cut to a size that opens quickly and fits in an email."""

import json
from typing import Any

import numpy as np
import pandas as pd

from gpupca.decomposition import Decomposition
from gpupca.quality.assessment import Assessment
from gpupca.report import display
from gpupca.report.content import Content
from gpupca.report.tables import sheet_names
from gpupca.report.wording import axis_titles, unit

_MOST_POINTS = 30_000
_MOST_SCORES = 400_000  # points x PCs
_MOST_PCS = 50
_MOST_GENES = 12  # at each end of a PC
_MOST_CHARACTERS = 200  # of a name
_NAME_BYTES = 2_000_000
_BYTES = 8_000_000  # with plotly.js and the text, under 15 MB


def page_data(content: Content) -> dict[str, Any]:
    pca, assessment = content.pca, content.assessment
    rows = _rows_that_fit(content)
    flagged = pd.Index(rows).get_indexer(display.flagged_rows(assessment))
    n_pcs = min(pca.scores.shape[1], _MOST_PCS, _MOST_SCORES // len(rows))
    data: dict[str, Any] = {
        "unit": unit(assessment),
        "total": len(pca.scores),
        "names": _texts(pca.samples.index[rows]),
        "flagged": flagged[flagged >= 0].tolist(),
        "status": None if assessment.cells else assessment.metrics["status"].iloc[rows].tolist(),
        "mostLabels": display.MOST_LABELS,
        "axes": axis_titles(pca)[:n_pcs],
        "scores": [_numbers(scores, digits=4) for scores in pca.scores[rows, :n_pcs].T],
        "varianceRatio": _numbers(pca.variance_ratio[:_MOST_PCS]),
        "informative": int(assessment.n_informative),
        "genes": _top_genes(pca, n_pcs),
        "associations": _associations(assessment),
        "distances": _distances(content),
    }
    data["columns"], data["columnsLeftOut"] = _columns_that_fit(content, rows, _BYTES - len(embed(data)))
    return data


def embed(data: Any) -> str:
    """JSON that cannot close the script element which holds it."""
    return json.dumps(data, separators=(",", ":"), allow_nan=False).replace("<", r"\u003c")


def _texts(values: Any) -> list[str]:
    return [str(value)[:_MOST_CHARACTERS] for value in values]


def _numbers(values: Any, digits: int = 6) -> list[Any]:
    """Rounded to significant digits, but never within the whole part; None where not finite."""
    values = np.asarray(values, dtype=float)
    with np.errstate(all="ignore"):
        factor = 10.0 ** np.clip(digits - 1 - np.floor(np.log10(np.abs(values))), 0, 300)
        return np.where(np.isfinite(values), np.round(values * factor) / factor, np.array(None)).tolist()


def _rows_that_fit(content: Content) -> np.ndarray:
    rows = display.shown_rows(content.assessment, _MOST_POINTS)
    excess = len(embed(_texts(content.pca.samples.index[rows]))) / _NAME_BYTES
    return rows if excess <= 1 else display.shown_rows(content.assessment, int(len(rows) / excess))


def _columns(content: Content) -> dict[str, pd.Series]:
    """What points can be coloured by and the table lists, the most wanted first.

    Columns that are no covariates, such as patients' names, stay out of a page that gets passed on.
    """
    assessment, names = content.assessment, sheet_names(content)
    covariates = {names[name]: column for name, column in assessment.covariates.items()}
    columns = {**assessment.metrics.drop(columns="status"), **covariates}
    columns["cluster"] = display.clusters(assessment)
    group, batch = ([names[name]] if name else [] for name in (assessment.group, assessment.batch))
    strongest = [names.get(name, name) for name in display.association_grid(assessment)[0].index]
    order = [*group, "cluster", *batch, *strongest, *columns]
    return {name: columns[name] for name in order if name in columns}


def _columns_that_fit(content: Content, rows: np.ndarray, room: int) -> tuple[list[dict[str, Any]], int]:
    """The columns, and how many more there are."""
    wanted = _columns(content)
    columns: list[dict[str, Any]] = []
    for name, values in wanted.items():
        column = {"name": name, **_column(values.iloc[rows])}
        room -= len(embed(column))
        if room < 0 and columns:
            break
        columns.append(column)
    return columns, len(wanted) - len(columns)


def _column(values: pd.Series) -> dict[str, Any]:
    if display.is_continuous(values):
        return {"values": _numbers(values.to_numpy(dtype=float, na_value=np.nan))}
    codes, levels = display.color_levels(values)
    column = {
        "codes": codes.tolist(),
        "levels": [(label[:_MOST_CHARACTERS], color) for label, color in levels],
    }
    if len(levels) > display.MOST_LEVELS:  # the table needs what the legend lumps together
        column["texts"] = _texts(values.astype("string").fillna(""))
    return column


def _top_genes(pca: Decomposition, n_pcs: int) -> dict[str, Any]:
    order = np.argsort(pca.loadings[:, :n_pcs], axis=0)
    genes = np.union1d(order[:_MOST_GENES], order[-_MOST_GENES:])
    return {
        "names": _texts(pca.gene_labels[genes]),
        "loadings": _numbers(pca.loadings[genes, :n_pcs].T, digits=4),
        "perSide": _MOST_GENES,
    }


def _associations(assessment: Assessment) -> dict[str, Any] | None:
    if not assessment.associations:
        return None
    r2, q = display.association_grid(assessment)
    return {
        "covariates": _texts(r2.index),
        "tested": len({pair.covariate for pair in assessment.associations}),
        "pcs": r2.columns.tolist(),
        "r2": _numbers(r2, digits=3),
        "q": _numbers(q, digits=3),
    }


def _distances(content: Content) -> dict[str, Any] | None:
    distances = content.assessment.distances
    if distances is None:
        return None
    leaves, positions, heights = display.dendrogram(distances)
    rows = distances.rows[leaves]
    label = display.main_label(content.assessment)
    codes, levels = display.color_levels(label)
    return {
        "names": _texts(content.pca.samples.index[rows]),
        "matrix": _numbers(distances.matrix[np.ix_(leaves, leaves)], digits=3),
        "positions": _numbers(positions),
        "heights": _numbers(heights, digits=4),
        "label": {"name": str(label.name), "codes": codes[rows].tolist(), "levels": levels},
    }
