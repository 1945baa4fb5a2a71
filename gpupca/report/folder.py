"""The files of the `qc` folder."""

from collections.abc import Sequence
from pathlib import Path

from gpupca.choices import FIGURE_FORMATS
from gpupca.report import multiqc, page, tables
from gpupca.report.content import Content
from gpupca.report.summary import strict_json, summary

FIGURES = ("pca", "scree", "loadings", "associations", "distances")
FIGURE_FILES = {suffix: [f"gpupca_{figure}.{suffix}" for figure in FIGURES] for suffix in FIGURE_FORMATS}
MULTIQC_FILES = {section: f"gpupca_{section}_mqc.json" for section in multiqc.SECTIONS}
REPORT_FILES = ("report.html", "summary.json", "samples.tsv", "loadings.tsv", *MULTIQC_FILES.values())


def write_folder(content: Content, folder: Path, figures: Sequence[str] = ()) -> None:
    """Write the report and its companions into an existing folder. `figures` holds file formats."""
    _write(folder / "report.html", page.render(content))
    _write(folder / "summary.json", strict_json(summary(content), indent=2))
    for name, section in multiqc.sections(content).items():
        _write(folder / MULTIQC_FILES[name], strict_json(section))
    tables.write_table(tables.samples_table(content), folder / "samples.tsv")
    tables.write_table(tables.loadings_table(content.pca), folder / "loadings.tsv")
    if figures:
        from gpupca.report.figures import save_figures

        save_figures(content, folder, figures)


def _write(path: Path, text: str) -> None:
    # A title made from a file name may hold bytes that are not UTF-8.
    path.write_text(text, encoding="utf-8", errors="replace", newline="\n")
