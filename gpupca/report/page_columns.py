"""The columns that the page colours points by and lists in its table."""

from typing import Any

import numpy as np
import pandas as pd

from gpupca.report import display
from gpupca.report.content import Content
from gpupca.report.names import LEGEND_LENGTH, short_names
from gpupca.report.page_json import embed, numbers, texts
from gpupca.report.tables import sheet_names
from gpupca.report.wording import overall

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
SHEET, METRIC, GENE = "Sample sheet", "Measured", "Genes"  # the kinds, as the menus title them
_MOST_IN_HOVER = 6
_Key = tuple[str, str]  # a column's kind and name


def page_columns(
    content: Content, rows: np.ndarray, reference_rows: np.ndarray, room: int
) -> tuple[dict[_Key, dict[str, Any]], int]:
    """The most wanted columns that fit in `room` bytes, and how many of the table's do not."""
    wanted, names = _wanted(content), sheet_names(content)
    metrics = ("cluster", "status") if content.assessment.cells else ("nearest_group",)
    in_hover = [(kind, name) for kind, name in wanted if kind == SHEET or name in metrics][:_MOST_IN_HOVER]
    in_group_colors = _in_group_colors(content, wanted, rows, reference_rows)
    columns: dict[_Key, dict[str, Any]] = {}
    for key, values in wanted.items():
        kind, name = key
        column = {
            "kind": kind,
            "name": names[name] if kind == SHEET else name,
            "meaning": _MEANINGS.get(name) if kind == METRIC else None,
            "inHover": key in in_hover,
            **(in_group_colors.get(key) or _column(values.iloc[rows], digits=3 if kind == GENE else 6)),
        }
        room -= len(embed(column))
        if room < 0 and columns:
            break
        columns[key] = column
    for column, label in zip(columns.values(), short_names(c["name"] for c in columns.values()), strict=True):
        column["label"] = label
    return columns, sum(key not in columns and key[0] != GENE for key in wanted)


def key_of(content: Content, name: str) -> _Key:
    """The covariate of that name, or else the metric."""
    return (SHEET if name in content.assessment.covariates else METRIC), name


def levels_of(column: pd.Series) -> dict[str, Any]:
    codes, levels = display.color_levels(column)
    names = [name for name, _ in levels]
    in_table = texts("" if name == display.MISSING else name for name in names)
    parts = zip(in_table, short_names(names, LEGEND_LENGTH), levels, strict=True)
    return {
        "codes": codes.tolist(),
        "levels": [{"name": name, "label": label, "color": color} for name, label, (_, color) in parts],
    }


def _wanted(content: Content) -> dict[_Key, pd.Series]:
    """Every column, the most wanted first, beginning with the one that the plots open with.

    Columns that are no covariates, such as patients' names, stay out of a page that gets passed on.
    """
    assessment = content.assessment
    metrics = assessment.metrics.assign(cluster=display.clusters(assessment))
    if overall(assessment) == "not_testable":  # "pass" would say that something was checked
        metrics = metrics.drop(columns="status")
    columns = {(METRIC, str(name)): column for name, column in metrics.items() if _has_values(column)}
    columns |= {(SHEET, str(name)): column for name, column in assessment.covariates.items()}
    if content.expression is not None:
        columns |= {(GENE, str(name)): column for name, column in content.expression.items()}
    main = (SHEET if assessment.group else METRIC, str(display.main_label(assessment).name))
    design = [(SHEET, name) for name in (*assessment.groups, assessment.subject, assessment.batch) if name]
    strongest = [key_of(content, name) for name in display.association_grid(assessment)[0].index]
    order = [main, (METRIC, "status"), *design, (METRIC, "cluster"), *strongest, *columns]
    return {key: columns[key] for key in order if key in columns}


def _has_values(column: pd.Series) -> bool:
    return bool((column.notna() & (column != "")).any())


def _column(values: pd.Series, digits: int) -> dict[str, Any]:
    if display.is_continuous(values):
        return {"values": numbers(values.to_numpy(dtype=float, na_value=np.nan), digits)}
    column = levels_of(values)
    return column | _lumped_texts(values, column)


def _lumped_texts(values: pd.Series, column: dict[str, Any]) -> dict[str, Any]:
    """The table needs the labels that a legend lumps together."""
    is_lumped = len(column["levels"]) > display.MOST_LEVELS
    return {"texts": texts(values.astype("string").fillna(""))} if is_lumped else {}


def _in_group_colors(
    content: Content, wanted: dict[_Key, pd.Series], rows: np.ndarray, reference_rows: np.ndarray
) -> dict[_Key, dict[str, Any]]:
    """The columns that hold the group's labels, with one set of levels that the reference shares."""
    found = {key: old for key, column in wanted.items() for old in display.reference_labels(content, column)}
    if not found:
        return {}
    parts = {key: wanted[key].iloc[rows] for key in found}
    shared = levels_of(display.joined([*parts.values(), next(iter(found.values())).iloc[reference_rows]]))
    codes, n = shared.pop("codes"), len(rows)
    shared["referenceCodes"] = codes[len(parts) * n :]
    return {
        key: {"codes": codes[i * n : (i + 1) * n], **shared, **_lumped_texts(part, shared)}
        for i, (key, part) in enumerate(parts.items())
    }
