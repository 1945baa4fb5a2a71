"""`gpupca.qc`."""

from __future__ import annotations

import inspect
from collections.abc import Mapping
from dataclasses import fields, replace
from importlib.metadata import version
from os import PathLike
from pathlib import Path
from typing import Any

from gpupca.api import record
from gpupca.api.arguments import Cluster, Data, FilePath, Names, Selection, Sheet, suggesting_keywords
from gpupca.api.origin import Origin
from gpupca.api.outputs import input_files, input_paths
from gpupca.api.qc_report import QCReport
from gpupca.api.result import PCAResult, load
from gpupca.choices import GeneSelection, Missing, Normalize, Orientation, Precision, Solver
from gpupca.decomposition import Decomposition
from gpupca.errors import InputError
from gpupca.messages import count, listing, recording
from gpupca.pipeline.model import Model
from gpupca.pipeline.options import InputOptions, Options, named_column, named_columns
from gpupca.pipeline.privacy import Privacy
from gpupca.pipeline.qc.run import evaluate
from gpupca.pipeline.qc.samples import Run
from gpupca.quality.columns import Design
from gpupca.quality.results import Assessment, Evaluation
from gpupca.report.content import Content
from gpupca.report.wording import unit
from gpupca.version import __version__

_OWN_KEYWORDS = ("group", "subject", "batch", "reference", "gene_sets", "title")
_WITH_REFERENCE = {"group", "subject", "batch", "categorical", "numeric", "reference", "title", "seed"}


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
    missing: Missing | None = None,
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
        group: The column that samples should cluster by, or several for a factorial design. By default every
            column that could be a label is checked, and can only warn.
        subject: The column that pairs samples: a patient, donor or block. For cells, the column of their
            samples, whose sums are then checked too.
        batch: The column that samples should not cluster by.
        categorical: Columns to read as categories, whatever they look like.
        numeric: Columns to read as numbers.
        reference: An earlier run's result or its pca.h5ad. The samples, even a single one, are placed on its
            components and judged against its samples. It decides how they are normalised.
        gene_sets: A GMT file. The report lists the sets that lean on each leading component.
        title: Of the report. By default the input's name.
        regress_out: Columns to remove for `QCReport.corrected`; by default the batch, if it has an effect.
            The verdicts stay on the uncorrected data.
        preserve: Columns whose effect that removal keeps. By default the group.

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
    if not isinstance(title, str | None):
        raise InputError(f"title should be text, not {title!r}")
    given = {name: value for name, value in keywords.items() if name not in _OWN_KEYWORDS}
    given["normalize"] = normalize or "auto"
    options = Options(**given)
    subject = named_column("subject", subject)
    batch = named_column("batch", batch)
    groups = named_columns("group", group)
    design = Design(groups, subject, batch, options.categorical, options.numeric, options.seed)
    privacy = _privacy(design, options)
    options = replace(options, privacy=privacy, subject=subject)
    with recording() as notes:
        if reference is None:
            run = evaluate(data, options, design, gene_sets)
        else:
            run = _against(reference, data, options, design, keywords)

    inputs, assessment = input_files(data, keywords), run.evaluation.assessment
    rows = count(len(run.evaluation.pca.samples), unit(assessment))
    content = _content(
        run.evaluation,
        privacy,
        title=title or listing((path.name for path in input_paths(data)), 2) or rows,
        command=record.python_call(data, keywords, _DEFAULTS, hide_excluded=bool(privacy.numbered)),
        notes=record.without_folders(notes, inputs),
        versions={"gpupca": __version__} | {name: version(name) for name in ("numpy", "scipy")},
        seed=options.seed,
    )
    content = replace(content, steps=(*record.reading_steps(data, options), *content.steps))
    origin = Origin.of(data, options)
    result, corrected = (_result(fit, assessment, inputs, origin) for fit in (run.fit, run.corrected_fit))
    return QCReport(result, content, corrected, inputs, numbered=tuple(privacy.numbered))


_DEFAULTS = {name: parameter.default for name, parameter in inspect.signature(qc).parameters.items()}


def _against(
    reference: object, data: Data, options: Options, design: Design, keywords: Mapping[str, Any]
) -> Run:
    from gpupca.pipeline.qc.reference import evaluate_against

    allowed = _WITH_REFERENCE | {field.name for field in fields(InputOptions)} - {"missing"}
    if fitting := [name for name in record.given_keywords(keywords, _DEFAULTS) if name not in allowed]:
        raise InputError(
            f"{listing(fitting)} cannot be given with reference, because the samples are prepared as the "
            "reference's were, and placed on its components"
        )
    if isinstance(reference, PCAResult):
        return evaluate_against(data, options, design, reference, reference.model, "the earlier run")
    if not isinstance(reference, str | PathLike):
        raise InputError(
            f"reference should be a PCAResult or the path of one, and is a {type(reference).__name__}"
        )
    if (path := Path(reference)).is_dir():
        raise InputError(f"reference should be a file, such as {path / 'pca.h5ad'}, and {path} is a folder")
    old = load(path)
    return evaluate_against(data, options, design, old, old.model, path.name)


def _privacy(design: Design, options: Options) -> Privacy:
    labels = {name for names in design.roles.values() for name in names}
    labels.update(options.pseudobulk, filter(None, [options.batch_key]))
    return Privacy(
        kept=frozenset([*options.categorical, *options.numeric]),
        labels=frozenset(labels),
        covariates=frozenset([*options.regress_out, *options.preserve]),
    )


def _content(evaluation: Evaluation, privacy: Privacy, **about: Any) -> Content:
    parts = dict(vars(evaluation))
    left_out = dict.fromkeys(privacy.left_out, "it looks like a personal detail")
    parts["assessment"] = replace(evaluation.assessment, skipped=left_out | evaluation.assessment.skipped)
    parts["sums"] = evaluation.sums and _content(evaluation.sums, privacy, **about)
    return Content(**parts, **about)


def _result(
    fit: tuple[Decomposition, Model] | None, assessment: Assessment, inputs: tuple[Path, ...], origin: Origin
) -> PCAResult | None:
    if fit is None:
        return None
    pca, model = fit
    parts = {field.name: getattr(pca, field.name) for field in fields(Decomposition)}
    return PCAResult(**parts, model=model, inputs=inputs, metrics=assessment.metrics, origin=origin)
