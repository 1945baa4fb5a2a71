"""A report's folder: which files it has, and `summary.json` among them."""

import json
import math
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from gpupca.choices import FIGURE_FORMATS
from gpupca.quality.results import Evaluation
from gpupca.report import multiqc, page, tables
from gpupca.report.methods import methods_paragraph
from gpupca.report.wording import headline, not_checked, overall

FIGURES = ("pca", "scree", "loadings", "associations", "distances")
FIGURE_FILES = {suffix: [f"gpupca_{figure}.{suffix}" for figure in FIGURES] for suffix in FIGURE_FORMATS}
MULTIQC_FILES = {section: f"gpupca_{section}_mqc.json" for section in multiqc.SECTIONS}
REPORT_FILES = ("report.html", "summary.json", "samples.tsv", "loadings.tsv", *MULTIQC_FILES.values())

FORMAT_VERSION = 1  # of summary.json
# The metrics that summary.json gives for each sample that was compared with a reference.
_REFERENCE_METRICS = (
    "status",
    "residual",
    "residual_ratio",
    "nearest_ratio",
    "deviation_ratio",
    "nearest_group",
)


def write_folder(evaluation: Evaluation, folder: Path, figures: Sequence[str] = ()) -> None:
    """Write the report and its companions into an existing folder. `figures` holds file formats."""
    _write(folder / "report.html", page.render(evaluation))
    _write(folder / "summary.json", strict_json(summary(evaluation), indent=2))
    for name, section in multiqc.sections(evaluation).items():
        _write(folder / MULTIQC_FILES[name], strict_json(section))
    tables.write_table(tables.samples_table(evaluation), folder / "samples.tsv")
    tables.write_table(tables.loadings_table(evaluation.pca), folder / "loadings.tsv")
    if figures:
        from gpupca.report.figures import save_figures

        save_figures(evaluation, folder, figures)


def _write(path: Path, text: str) -> None:
    # A title made from a file name may hold bytes that are not UTF-8.
    path.write_text(text, encoding="utf-8", errors="replace", newline="\n")


def summary(evaluation: Evaluation) -> dict[str, Any]:
    """The contents of `summary.json`, for `strict_json` to write."""
    pca = evaluation.pca
    assessment = evaluation.assessment
    return {
        "format_version": FORMAT_VERSION,
        "title": evaluation.title,
        "status": overall(assessment),
        "headline": headline(assessment),
        "not_checked": not_checked(assessment),
        "n_samples": len(pca.scores),
        "n_genes": len(pca.loadings),
        "cells": assessment.cells,
        **asdict(pca.method),
        "variance": pca.variance,
        "variance_ratio": pca.variance_ratio,
        "n_informative": assessment.n_informative,
        "group": assessment.group,
        "group_reason": assessment.group_reason,
        "groups": assessment.groups,
        "group_guessed": assessment.group_guessed,
        "subject": assessment.subject,
        "batch": assessment.batch,
        "batch_mixing": assessment.batch_mixing,
        "clustering": asdict(assessment.clustering),
        **{
            name: [vars(record) for record in getattr(assessment, name)]
            for name in ("checks", "findings", "components", "associations")
        },
        "gene_sets": evaluation.gene_sets and asdict(evaluation.gene_sets),
        "reference": _reference_summary(evaluation),
        "corrected": _corrected_summary(evaluation),
        "by_cluster": _records(evaluation.by_cluster, "cluster"),
        "by_sample": _records(evaluation.by_sample, "sample"),
        "sums": _sums_summary(evaluation),
        "skipped_columns": assessment.skipped,
        "steps": evaluation.steps,
        "notes": evaluation.notes,
        "methods": methods_paragraph(evaluation),
        "command": evaluation.command,
        "versions": evaluation.versions,
        "date": evaluation.date.isoformat(),
    }


def _reference_summary(evaluation: Evaluation) -> dict[str, Any] | None:
    if (reference := evaluation.reference) is None:
        return None
    return {
        "name": reference.name,
        "n_samples": len(reference.scores),
        "group": None if reference.labels is None else reference.labels.name,
        "samples": _records(evaluation.assessment.metrics.filter(_REFERENCE_METRICS), "sample"),
    }


def _corrected_summary(evaluation: Evaluation) -> dict[str, Any] | None:
    if (corrected := evaluation.corrected) is None:
        return None
    return {
        "removed": corrected.removed,
        "preserved": corrected.preserved,
        "summary": corrected.summary,
        "variance_ratio": corrected.pca.variance_ratio,
    }


def _sums_summary(evaluation: Evaluation) -> dict[str, Any] | None:
    """A short summary of the summed samples. Their checks and findings are among the cells'."""
    if evaluation.sums is None:
        return None
    whole = summary(evaluation.sums)
    return {key: whole[key] for key in ("n_samples", "group", "variance_ratio", "clustering", "components")}


def _records(table: pd.DataFrame | None, key: str) -> list[dict[str, Any]] | None:
    """A table as one dictionary a row, with the index under `key`."""
    return None if table is None else table.rename_axis(key).reset_index().to_dict("records")


def strict_json(value: Any, indent: int | None = None) -> str:
    """Give a value as JSON text that any parser reads: NaN and infinity become null."""
    return json.dumps(_builtin(value), indent=indent, allow_nan=False) + "\n"


def _builtin(value: Any) -> Any:
    """The value in Python's own types throughout, with None for numbers that are not finite."""
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, dict):
        return {str(key): _builtin(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_builtin(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
