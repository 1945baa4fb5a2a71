"""`gpupca.qc`, its `QCReport`, and the record of the run that the report shows."""

from __future__ import annotations

import inspect
import os
import re
import shlex
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from functools import partial
from importlib.metadata import version
from os import PathLike
from pathlib import Path, PurePath
from typing import Any

import pandas as pd

from gpupca import choices
from gpupca.api.arguments import Cluster, Data, FilePath, Names, Selection, Sheet, suggesting_keywords
from gpupca.api.outputs import (
    CORRECTED_MODEL_FILE,
    MODEL_FILE,
    check_folder,
    input_files,
    input_paths,
    outdated_files,
)
from gpupca.api.result import Origin, PCAResult, load
from gpupca.choices import FigureFormat, GeneSelection, Missing, Normalize, Orientation, Precision, Solver
from gpupca.decomposition import Decomposition
from gpupca.errors import InputError
from gpupca.io.names import checked_patterns
from gpupca.io.output.atomic import REPORT_RECEIPT, atomic_folder, write_receipt
from gpupca.io.output.h5ad import write_h5ad
from gpupca.messages import count, listing, recording
from gpupca.pipeline.model import Model, to_slots
from gpupca.pipeline.options import InputOptions, Options, named_column, named_columns
from gpupca.pipeline.privacy import Privacy
from gpupca.pipeline.qc.run import evaluate
from gpupca.quality.columns import Design
from gpupca.quality.gene_sets import GeneSetScores
from gpupca.quality.results import Assessment, Check, Evaluation, Finding
from gpupca.report import page, terminal
from gpupca.report.folder import write_folder
from gpupca.report.wording import unit
from gpupca.version import __version__

_OWN_KEYWORDS = ("group", "subject", "batch", "reference", "gene_sets", "title")
_ALLOWED_WITH_REFERENCE = {
    "group",
    "subject",
    "batch",
    "categorical",
    "numeric",
    "reference",
    "title",
    "seed",
}

_PATH_FLAGS = ("-o", "--output")  # their folder may not exist yet
# A scheduler's address names a machine, so the record hides it.
_ADDRESS_KEYWORD = "client"
_ADDRESS_FLAG = "--scheduler"
_FOLDERS = re.compile(r"(?<![\w./:])(?:~|\.\.?)?/(?:[^\s/'\"]+/)+")


@dataclass(frozen=True, eq=False, repr=False)
class QCReport:
    """Verdicts on the samples. Print it for a summary; a notebook shows the whole page.

    Attributes:
        findings: Each with `kind`, `severity`, `samples`, `message` and `suggested` labels; failures first.
        checks: Each with `kind`, `status` and `reason`.
        failed: Whether any finding is a failure.
        assessment: All of that, with the clustering, the associations and each sample's metrics.
        result: The components that the verdicts rest on. With a reference, the samples on its components.
            None for a single sample without one.
        corrected: The components after removing a batch effect or `regress_out`; None if nothing was removed.
        gene_sets: The sets that lean on each leading component, if a file of them was given.
        by_cluster: For cells, a table of their counts, genes and gene fractions in each cluster.
        by_sample: The same for each level of `subject`.
    """

    result: PCAResult | None
    evaluation: Evaluation
    corrected: PCAResult | None = None
    inputs: tuple[Path, ...] = ()  # the files that were read, which `write` never replaces
    numbered: tuple[str, ...] = ()  # the personal columns whose values were replaced by pseudonyms

    @property
    def assessment(self) -> Assessment:
        """The checks' results, with the clustering, the associations and each sample's metrics."""
        return self.evaluation.assessment

    @property
    def findings(self) -> tuple[Finding, ...]:
        """What the checks found, failures first."""
        return self.assessment.findings

    @property
    def checks(self) -> tuple[Check, ...]:
        """Each check, with its status and the reason for it."""
        return self.assessment.checks

    @property
    def failed(self) -> bool:
        """Whether any finding is a failure."""
        return self.assessment.failed

    @property
    def gene_sets(self) -> GeneSetScores | None:
        """The sets that lean on each leading component, if a file of them was given."""
        return self.evaluation.gene_sets

    @property
    def by_cluster(self) -> pd.DataFrame | None:
        """For cells, a table of their counts, genes and gene fractions in each cluster."""
        return self.evaluation.by_cluster

    @property
    def by_sample(self) -> pd.DataFrame | None:
        """For cells, a table of their counts, genes and gene fractions in each level of `subject`."""
        return self.evaluation.by_sample

    def with_command(self, command: str) -> QCReport:
        """The same report, with this shell command in its methods. Files lose their folders."""
        shown = shell_command(command, hide_excluded=bool(self.numbered))
        return replace(self, evaluation=replace(self.evaluation, command=shown))

    def write(self, folder: str | PathLike[str], figures: FigureFormat | Sequence[FigureFormat] = ()) -> None:
        """Write the page, the tables and the model, all or none. `figures` are "png", "pdf" or "svg"."""
        formats = (figures,) if isinstance(figures, str) else tuple(figures)
        if unknown := set(formats) - set(choices.FIGURE_FORMATS):
            raise InputError(
                f"figures should be among {', '.join(choices.FIGURE_FORMATS)}, not {unknown.pop()!r}"
            )
        target = check_folder(folder, self.inputs, formats)
        with atomic_folder(target, partial(outdated_files, target)) as staged:
            write_folder(self.evaluation, staged, formats)
            for name, result in ((MODEL_FILE, self.result), (CORRECTED_MODEL_FILE, self.corrected)):
                if result is not None:
                    write_h5ad(to_slots(result, result.model, result.metrics), staged / name)
            write_receipt(list(staged.iterdir()), staged / REPORT_RECEIPT)

    def __repr__(self) -> str:
        return terminal.summary(self.evaluation)

    def _repr_html_(self) -> str:
        return page.notebook_view(self.evaluation)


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
    design = Design(
        groups=groups,
        subject=subject,
        batch=batch,
        categorical=options.categorical,
        numeric=options.numeric,
        seed=options.seed,
    )
    privacy = _privacy(design, options)
    options = replace(options, privacy=privacy, subject=subject)
    with recording() as notes:
        if reference is None:
            evaluation = evaluate(data, options, design, gene_sets)
        else:
            evaluation = _evaluate_with_reference(reference, data, options, design, keywords)

    inputs = input_files(data, keywords)
    assessment = evaluation.assessment
    rows = count(len(evaluation.pca.samples), unit(assessment))
    evaluation = _with_record(
        replace(evaluation, steps=(*reading_steps(data, options), *evaluation.steps)),
        privacy,
        title=title or listing((path.name for path in input_paths(data)), 2) or rows,
        command=python_call(data, keywords, _DEFAULTS, hide_excluded=bool(privacy.numbered)),
        notes=without_folders(notes, inputs),
        versions={"gpupca": __version__} | {name: version(name) for name in ("numpy", "scipy")},
        seed=options.seed,
    )
    origin = Origin.from_input(data, options)
    return QCReport(
        result=_result(evaluation.fit, assessment, inputs, origin),
        evaluation=evaluation,
        corrected=_result(evaluation.corrected_fit, assessment, inputs, origin),
        inputs=inputs,
        numbered=tuple(privacy.numbered),
    )


_DEFAULTS = {name: parameter.default for name, parameter in inspect.signature(qc).parameters.items()}


def _evaluate_with_reference(
    reference: object, data: Data, options: Options, design: Design, keywords: Mapping[str, Any]
) -> Evaluation:
    from gpupca.pipeline.qc.reference import evaluate_against

    input_keywords = {field.name for field in fields(InputOptions)} - {"missing"}
    allowed = _ALLOWED_WITH_REFERENCE | input_keywords
    if fitting := [name for name in given_keywords(keywords, _DEFAULTS) if name not in allowed]:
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


def _with_record(evaluation: Evaluation, privacy: Privacy, **record: Any) -> Evaluation:
    """The evaluation with the record of the run, and the personal columns among those that were skipped."""
    left_out = dict.fromkeys(privacy.left_out, "it looks like a personal detail")
    assessment = replace(evaluation.assessment, skipped=left_out | evaluation.assessment.skipped)
    sums = evaluation.sums and _with_record(evaluation.sums, privacy, **record)
    return replace(evaluation, assessment=assessment, sums=sums, **record)


def _result(
    fit: tuple[Decomposition, Model] | None, assessment: Assessment, inputs: tuple[Path, ...], origin: Origin
) -> PCAResult | None:
    if fit is None:
        return None
    pca, model = fit
    parts = {field.name: getattr(pca, field.name) for field in fields(Decomposition)}
    return PCAResult(**parts, model=model, inputs=inputs, metrics=assessment.metrics, origin=origin)


def given_keywords(keywords: Mapping[str, object], defaults: Mapping[str, object]) -> list[str]:
    """The names of the keywords that differ from their defaults."""
    return [name for name, value in keywords.items() if _shown(value) != _shown(defaults[name])]


def reading_steps(data: object, options: InputOptions) -> list[str]:
    """Sentences for the methods on which values were read."""
    steps = []
    if options.layer is not None:
        steps.append(f"Values were read from “{options.layer}”.")
    if len(paths := input_paths(data)) > 1:
        steps.append(f"{len(paths):,} inputs were joined on the genes that they share.")
    if patterns := checked_patterns(options.samples):
        steps.append(
            f"Only the samples that match {listing((f'“{text}”' for text in patterns), 20)} were read."
        )
    return steps


def python_call(
    data: object,
    keywords: Mapping[str, object],
    defaults: Mapping[str, object],
    *,
    hide_excluded: bool = False,
) -> str:
    """The call of `gpupca.qc`, with the keywords that differ from their defaults.

    `hide_excluded` is for a run whose subjects were numbered, and may have been excluded by their names.
    """
    hidden = {_ADDRESS_KEYWORD: "<cluster>"}
    if hide_excluded:
        hidden["exclude"] = "<names>"
    given = given_keywords(keywords, defaults)
    texts = [f"{name}={hidden.get(name) or _shown(keywords[name])}" for name in given]
    return f"gpupca.qc({', '.join([_shown(data), *texts])})"


def shell_command(command: str, *, hide_excluded: bool = False) -> str:
    """The command, with each file and folder by its own name alone."""
    words = []
    flag = ""
    for word in shlex.split(command):
        attached = re.match(r"--[\w-]+=|-o(?=.)", word)  # a flag and its value in one word
        prefix = attached[0] if attached else ""
        flag = prefix.rstrip("=") or flag
        value = word[len(prefix) :]
        if flag == _ADDRESS_FLAG:
            value = "CLUSTER"
        elif flag == "--exclude" and hide_excluded:
            value = "NAME"
        elif flag in _PATH_FLAGS or input_paths(value):
            value = _file_name(value)
        words.append(prefix + value)
        flag = "" if attached else word  # the next word may be its value
    return shlex.join(words)


def without_folders(notes: Iterable[str], files: Iterable[Path]) -> tuple[str, ...]:
    """The notes, with each file by its own name. A folder's name may hold spaces, so those read are known."""
    parents = {file.parent for file in files}
    spellings = {f"{text}{os.sep}" for folder in parents for text in (folder, os.path.relpath(folder))}
    known = "|".join(map(re.escape, sorted(spellings - {f"{os.sep}{os.sep}"}, key=len, reverse=True)))
    pattern = re.compile(rf"(?<![\w./])(?:{known})" if known else "$^")
    return tuple(_FOLDERS.sub("", pattern.sub("", note)) for note in notes)


def _shown(value: object) -> str:
    """An argument as the report shows it: a file by its name alone, and anything large by its type."""
    if isinstance(value, PathLike) or (isinstance(value, str) and input_paths(value)):
        return repr(_file_name(os.fspath(value)))
    if isinstance(value, list | tuple) and len(value) <= 10:
        return f"[{', '.join(map(_shown, value))}]"
    return repr(value) if isinstance(value, str | int | float | None) else f"<{type(value).__name__}>"


def _file_name(path: str) -> str:
    return PurePath(path).name or path
