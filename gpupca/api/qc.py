"""`gpupca.qc` and its report."""

from __future__ import annotations

import inspect
from collections.abc import Sequence
from dataclasses import dataclass, replace
from importlib.metadata import version
from os import PathLike
from typing import Any

import pandas as pd

from gpupca import choices
from gpupca.api.arguments import Cluster, Data, FilePath, Names, Selection, Sheet, suggesting_keywords
from gpupca.api.outputs import MODEL_FILE, check_folder, files_read, input_paths
from gpupca.api.result import PCAResult
from gpupca.choices import FigureFormat, GeneSelection, Normalize, Orientation, Precision, Solver
from gpupca.errors import InputError
from gpupca.io.output.atomic import atomic_folder
from gpupca.messages import listing, recording
from gpupca.pipeline import saved
from gpupca.pipeline.load import read
from gpupca.pipeline.options import Options
from gpupca.pipeline.pseudobulk import columns_after_summing
from gpupca.pipeline.qc import fit_study
from gpupca.quality.assess import assess, check_design
from gpupca.quality.assessment import Assessment, Check, Finding
from gpupca.quality.study import Design
from gpupca.report import page, terminal
from gpupca.report.content import Content
from gpupca.report.folder import write_folder
from gpupca.version import __version__

_DESIGN_KEYWORDS = ("group", "subject", "batch", "categorical", "numeric", "reference", "gene_sets", "title")


@dataclass(frozen=True, eq=False, repr=False)
class QCReport:
    """Verdicts on the samples. Print it for a summary; a notebook shows the whole page.

    Attributes:
        findings: Each with `kind`, `severity`, `samples`, `message` and `suggested` labels; failures first.
        checks: Each with `kind`, `status` and `reason`.
        failed: Whether any finding is a failure.
        assessment: All of that, with the clustering, the associations and each sample's metrics.
        result: The components that the verdicts rest on.
    """

    result: PCAResult
    content: Content

    @property
    def assessment(self) -> Assessment:
        return self.content.assessment

    @property
    def findings(self) -> tuple[Finding, ...]:
        return self.assessment.findings

    @property
    def checks(self) -> tuple[Check, ...]:
        return self.assessment.checks

    @property
    def failed(self) -> bool:
        return self.assessment.failed

    def with_command(self, command: str) -> QCReport:
        """The same report, with `command` in its methods paragraph."""
        return replace(self, content=replace(self.content, command=command))

    def write(self, folder: str | PathLike[str], figures: FigureFormat | Sequence[FigureFormat] = ()) -> None:
        """Write the page, the tables and the model, all or none. `figures` are "png", "pdf" or "svg"."""
        formats = _as_tuple(figures)
        if unknown := set(formats) - set(choices.FIGURE_FORMATS):
            raise InputError(
                f"figures should be among {', '.join(choices.FIGURE_FORMATS)}, not {unknown.pop()!r}"
            )
        target, earlier = check_folder(folder, self.result.inputs, formats)
        with atomic_folder(target, stale=earlier) as staged:
            write_folder(self.content, staged, formats)
            saved.write(self.result.to_anndata(), staged / MODEL_FILE)

    def __repr__(self) -> str:
        return terminal.summary(self.content)

    def _repr_html_(self) -> str:
        return page.notebook_view(self.content)


@suggesting_keywords
def qc(
    data: Data,
    *,
    sample_sheet: Sheet | None = None,
    group: Names | None = None,
    subject: str | None = None,
    batch: str | None = None,
    categorical: Names = (),
    numeric: Names = (),
    reference: FilePath | PCAResult | None = None,
    gene_sets: FilePath | None = None,
    title: str | None = None,
    n_comps: int | None = None,
    layer: str | None = None,
    orientation: Orientation = "auto",
    samples: Names | None = None,
    cells: bool | None = None,
    annotation: Sheet | None = None,
    genes: Selection | None = None,
    exclude_genes: Selection | None = None,
    exclude: Selection | None = None,
    min_counts: float | None = None,
    pseudobulk: Names | None = None,
    normalize: Normalize | None = "auto",
    target_sum: float | None = None,
    top_genes: int | None = None,
    gene_selection: GeneSelection = "auto",
    batch_key: str | None = None,
    regress_out: Names | None = None,
    preserve: Names | None = None,
    center: bool = True,
    scale: bool = False,
    max_value: float | None = None,
    solver: Solver = "auto",
    precision: Precision = "auto",
    seed: int = 0,
    device: str = "auto",
    threads: int | None = None,
    memory: str | int | None = None,
    gpu_memory: str | int | None = None,
    client: Cluster | None = None,
    workers: int | None = None,
    gpus: str | int | None = None,
) -> QCReport:
    """Judge whether samples cluster as they should, and name those that do not.

    Args:
        data: As for `pca`, except that a DataFrame may have its genes in rows.
        sample_sheet: A table or path that describes the samples, matched by name.
        group: The column that samples should cluster by. By default it is guessed, and can only warn.
        batch: The column that they should not cluster by.
        categorical: Columns to read as categories, whatever they look like.
        numeric: Columns to read as numbers.

    The other keywords are those of `pca`. Normalisation and genes are chosen from the values unless given.

    Returns:
        The verdicts, which `QCReport.write` turns into a folder with the report.

    Example:
        >>> import gpupca
        >>> from gpupca import simulate
        >>> counts, sheet = simulate.study()
        >>> report = gpupca.qc(counts, sample_sheet=sheet, group="tissue")
        >>> report.failed, "mislabel" in {finding.kind for finding in report.findings}
        (True, True)
    """
    keywords = dict(locals())
    del keywords["data"]
    options = {name: value for name, value in keywords.items() if name not in _DESIGN_KEYWORDS}
    options["normalize"] = normalize or "auto"
    settings = Options(**options)
    design = Design(
        _as_tuple(group or ()), subject, batch, _as_tuple(categorical), _as_tuple(numeric), settings.seed
    )
    with recording() as notes:
        dataset = read(data, settings, orient_frames=True)
        if settings.pseudobulk is None:
            check_design(design, dataset.samples)
        else:
            check_design(design, pd.DataFrame(columns=columns_after_summing(dataset)))
        decomposition, model, study = fit_study(dataset, settings, design)
        assessment = assess(study)
    versions = {"gpupca": __version__} | {name: version(name) for name in ("numpy", "scipy")}
    paths, command = input_paths(data), _call(data, keywords)
    title = title or (
        listing((path.name for path in paths), 2)
        or f"{len(study.pca.samples):,} {'cells' if study.cells else 'samples'}"
    )
    content = Content(study.pca, assessment, title, command, tuple(notes), versions, settings.pseudobulk)
    if (normalization := model.preparation.normalization) is not None:
        content = replace(content, normalization=normalization.description)
    inputs = files_read(data, sample_sheet, settings.genes)
    return QCReport(PCAResult(**vars(decomposition), model=model, inputs=inputs), content)


def _as_tuple(names: str | Sequence[str]) -> tuple[str, ...]:
    return (names,) if isinstance(names, str) else tuple(names)


def _call(data: Any, keywords: dict[str, Any]) -> str:
    def shown(value: Any) -> str:
        if isinstance(value, PathLike):
            return repr(str(value))
        if isinstance(value, list | tuple) and len(value) <= 10:
            return f"[{', '.join(map(shown, value))}]"
        return repr(value) if isinstance(value, str | int | float) else f"<{type(value).__name__}>"

    defaults = {
        name: shown(parameter.default) for name, parameter in inspect.signature(qc).parameters.items()
    }
    texts = [f"{name}={shown(value)}" for name, value in keywords.items() if shown(value) != defaults[name]]
    return f"gpupca.qc({', '.join([shown(data), *texts])})"
