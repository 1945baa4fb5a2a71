"""Sections in MultiQC's custom-content format. MultiQC takes text as HTML, so it is escaped."""

import re
from collections import Counter
from collections.abc import Iterable
from html import escape
from typing import Any

import numpy as np
import pandas as pd

from gpupca.quality.results import Evaluation
from gpupca.quality.statistics import subset
from gpupca.report.display import color_levels, joined, main_label, shown_rows
from gpupca.report.wording import (
    STATUS_LABELS,
    Verdict,
    axis_titles,
    headline,
    overall,
    pc_names,
    tally,
    unit,
    verdicts,
)

SECTIONS = ("checks", "scores", "variance", "samples")
_MOST_POINTS = 2_000
_MOST_FINDINGS = 10
_MOST_PCS = 10
_PARENT = {"parent_id": "gpupca", "parent_name": "gpupca", "parent_description": "PCA and sample QC."}
_COLUMNS: dict[str, dict[str, Any]] = {
    "status": {"title": "PCA QC", "description": "The worst finding for this sample"},
    "cluster": {
        "title": "Cluster",
        "description": "Unsupervised cluster",
        "format": "{:.0f}",
        "scale": False,
    },
    "nearest_group": {"title": "Nearest group", "description": "The reference's group that it is most like"},
    "residual_ratio": {
        "title": "Residual",
        "description": "Distance off the reference's components, over that of a left-out reference sample",
    },
    "cells": {"title": "Cells", "format": "{:,.0f}"},
    "poor_fraction": {
        "title": "Poor cells",
        "description": "The fraction with a high mitochondrial fraction or few genes",
        "format": "{:.3f}",
    },
}
# What MultiQC may cut from a sample's name: folders, anything like a file's suffix, and some tools' endings.
_CLEANED = re.compile(
    r".*/|(\.[a-z]{2}|_(counts|fastqc|qual|star_aligned|tophat|trimmer|vep)).*"
    r"|(_(val|trimmed|mqc|summary|matrix)|\.r|\.h5|[-_.:])+$|^[-_.:]+",
    re.DOTALL,
)
_OTHER_SEPARATORS = str.maketrans("_./-:", " ·∕‐∶")  # noqa: RUF001


def sections(evaluation: Evaluation) -> dict[str, dict[str, Any]]:
    """The sections that apply to this evaluation, each under its name in SECTIONS."""
    made = {"checks": _checks_section(evaluation)}
    if evaluation.pca.variance.size:
        made["variance"] = _variance_section(evaluation)
    if evaluation.pca.scores.shape[1] > 1:
        made["scores"] = _scores_section(evaluation)
    table = evaluation.by_sample if evaluation.assessment.cells else evaluation.assessment.metrics
    if table is not None:
        if overall(evaluation.assessment) == "not_testable":
            table = table.assign(status="not checked")
        made["samples"] = _samples_section(table)
    return {name: {"id": f"gpupca_{name}", **_PARENT, **section} for name, section in made.items()}


def _escaped(text: object) -> str:
    return escape(str(text))


def _checks_section(evaluation: Evaluation) -> dict[str, Any]:
    assessment = evaluation.assessment
    rows = "".join(map(_verdict_row, verdicts(assessment)))
    return {
        "section_name": "Checks",
        "description": f"{headline(assessment)}. {tally(assessment)}.",
        "plot_type": "html",
        "data": f'<p>{_escaped(assessment.clustering.summary)}</p><table class="table">{rows}</table>',
    }


def _verdict_row(verdict: Verdict) -> str:
    lines = [finding.message for finding in verdict.findings[:_MOST_FINDINGS]] or [verdict.reason]
    if len(verdict.findings) > _MOST_FINDINGS:
        lines.append(f"{len(verdict.findings) - _MOST_FINDINGS:,} more are in gpupca's report.")
    cells = (STATUS_LABELS[verdict.status], verdict.title, "<br>".join(map(_escaped, lines)))
    return f"<tr><td>{'</td><td>'.join(cells)}</td></tr>"


def _scores_section(evaluation: Evaluation) -> dict[str, Any]:
    pca = evaluation.pca
    assessment = evaluation.assessment
    rows = shown_rows(assessment, _MOST_POINTS)
    titles = axis_titles(pca)
    labels = main_label(assessment).iloc[rows]
    names = pca.samples.index[rows]
    description = f"{len(rows):,} of {len(pca.scores):,} {unit(assessment)}s."
    if (reference := evaluation.reference) is None:
        points = _points(pca.scores[rows], labels, names)
    else:
        old = subset(len(reference.scores), _MOST_POINTS, seed=0)
        old_labels = (
            pd.Series(["reference"] * len(old)) if reference.labels is None else reference.labels.iloc[old]
        )
        new_labels = labels if assessment.group else pd.Series(["new"] * len(rows))
        # One table of both gives a label the same colour in each. The last points are drawn on top.
        points = _points(
            np.concatenate([reference.scores[old, :2], pca.scores[rows, :2]]),
            joined([old_labels, new_labels]),
            [*["reference"] * len(old), *names],
        )
        for _, point in points[: len(old)]:
            point.update(marker_size=5, marker_line_width=0, opacity=0.35)
        for _, point in points[len(old) :]:
            point.update(marker_size=12, marker_symbol="diamond")
        description = (
            f"{description[:-1]} (diamonds), over those of the reference {_escaped(reference.name)}."
        )
    data: dict[str, Any] = {}
    for name, point in points:
        data.setdefault(name, []).append(point)
    return {
        "section_name": "Principal components",
        "description": description,
        "plot_type": "scatter",
        "pconfig": {
            "id": "gpupca_scores_plot",
            "title": "gpupca: PCA",
            "xlab": titles[0],
            "ylab": titles[1],
            "xsuffix": "",  # or the titles' % would be put on the ticks
            "ysuffix": "",
            "showlegend": True,
        },
        "data": [data],  # MultiQC leaves the names in a list of data sets as they are
    }


def _points(scores: np.ndarray, labels: pd.Series, names: Iterable[str]) -> list[tuple[str, dict[str, Any]]]:
    """Each row's name, and its point on the first two components in the colour of its label."""
    codes, levels = color_levels(labels)
    return [
        (_escaped(name), {"x": x, "y": y, "color": levels[code][1], "group": _escaped(levels[code][0])})
        for name, (x, y), code in zip(names, scores[:, :2], codes, strict=True)
    ]


def _variance_section(evaluation: Evaluation) -> dict[str, Any]:
    percentages = 100 * evaluation.pca.variance_ratio[:_MOST_PCS]
    return {
        "section_name": "Variance explained",
        "plot_type": "bargraph",
        "pconfig": {
            "id": "gpupca_variance_plot",
            "title": "gpupca: Variance explained",
            "ylab": "% of variance",
            "cpswitch": False,
        },
        "data": {
            name: {"Variance": percentage}
            for name, percentage in zip(pc_names(len(percentages)), percentages, strict=True)
        },
    }


def _samples_section(table: pd.DataFrame) -> dict[str, Any]:
    """The section of general statistics, of samples or of each sample's cells."""
    headers = {name: header for name, header in _COLUMNS.items() if name in table}
    rows = table[list(headers)].to_dict("records")
    for row in rows:
        row.update({name: _escaped(value) for name, value in row.items() if isinstance(value, str)})
    return {
        "plot_type": "generalstats",
        "namespace": "gpupca",
        "headers": headers,
        "data": dict(zip(_kept_apart([_escaped(name) for name in table.index]), rows, strict=True)),
    }


def _kept_apart(names: list[str]) -> list[str]:
    """The names, with other separators in those that MultiQC could make equal.

    MultiQC cleans names to join the tools' rows.
    """
    stems = [_CLEANED.sub("", name) for name in names]
    uses = Counter(stems)
    return [
        name.translate(_OTHER_SEPARATORS) if uses[stem] > 1 and stem != name else name
        for name, stem in zip(names, stems, strict=True)
    ]
