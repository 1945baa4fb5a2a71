"""`gpupca.QCReport`."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from os import PathLike
from pathlib import Path

import pandas as pd

from gpupca import choices
from gpupca.api import record
from gpupca.api.outputs import CORRECTED_MODEL_FILE, MODEL_FILE, check_folder, outdated_files
from gpupca.api.result import PCAResult
from gpupca.choices import FigureFormat
from gpupca.errors import InputError
from gpupca.io.output.atomic import REPORT_RECEIPT, atomic_folder, write_receipt
from gpupca.io.output.h5ad import write_h5ad
from gpupca.pipeline.model import to_slots
from gpupca.quality.gene_sets import GeneSetScores
from gpupca.quality.results import Assessment, Check, Finding
from gpupca.report import page, terminal
from gpupca.report.content import Content
from gpupca.report.folder import write_folder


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
    content: Content
    corrected: PCAResult | None = None
    inputs: tuple[Path, ...] = ()  # the files that were read, which `write` never replaces
    numbered: tuple[str, ...] = ()  # the personal columns whose values were replaced by pseudonyms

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

    @property
    def gene_sets(self) -> GeneSetScores | None:
        return self.content.gene_sets

    @property
    def by_cluster(self) -> pd.DataFrame | None:
        return self.content.by_cluster

    @property
    def by_sample(self) -> pd.DataFrame | None:
        return self.content.by_sample

    def with_command(self, command: str) -> QCReport:
        """The same report, with this shell command in its methods. Files lose their folders."""
        shown = record.shell_command(command, hide_excluded=bool(self.numbered))
        return replace(self, content=replace(self.content, command=shown))

    def write(self, folder: str | PathLike[str], figures: FigureFormat | Sequence[FigureFormat] = ()) -> None:
        """Write the page, the tables and the model, all or none. `figures` are "png", "pdf" or "svg"."""
        formats = (figures,) if isinstance(figures, str) else tuple(figures)
        if unknown := set(formats) - set(choices.FIGURE_FORMATS):
            raise InputError(
                f"figures should be among {', '.join(choices.FIGURE_FORMATS)}, not {unknown.pop()!r}"
            )
        target = check_folder(folder, self.inputs, formats)
        with atomic_folder(target, partial(outdated_files, target)) as staged:
            write_folder(self.content, staged, formats)
            for name, result in ((MODEL_FILE, self.result), (CORRECTED_MODEL_FILE, self.corrected)):
                if result is not None:
                    write_h5ad(to_slots(result, result.model, result.metrics), staged / name)
            write_receipt(list(staged.iterdir()), staged / REPORT_RECEIPT)

    def __repr__(self) -> str:
        return terminal.summary(self.content)

    def _repr_html_(self) -> str:
        return page.notebook_view(self.content)
