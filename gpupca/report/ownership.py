"""Telling the files that gpupca wrote from other files of the same name, by their content."""

import csv
import json
import re
from pathlib import Path
from typing import Any

from gpupca.report.folder import FIGURE_FILES, MULTIQC_FILES

_HEAD_BYTES = 2**16
_PAGE_MARK = b'<p class="eyebrow">gpupca quality report</p>'
_SAMPLES_HEADER = re.compile(rb"sample(\tPC\d+)+\tcluster\tstatus[\t\n]")
_LOADINGS_HEADER = re.compile(rb"gene(\tgene_name)?(\tPC\d+)+\n")
_SCORES_HEADER = re.compile(rb"sample([\t,]PC\d+)+([\t,]residual)?\n")


def report_files_in(folder: Path) -> list[str]:
    """The names of the files there that `write_folder` made, in this or an earlier version."""
    summary = json_object(folder / "summary.json")
    has_summary = "format_version" in summary and "gpupca" in str(summary.get("versions"))
    own = {
        "summary.json": has_summary,
        "report.html": _PAGE_MARK in _head(folder / "report.html"),
        "samples.tsv": _has_header(folder / "samples.tsv", _SAMPLES_HEADER),
        **{name: json_object(folder / name).get("parent_id") == "gpupca" for name in MULTIQC_FILES.values()},
    }
    # Anyone's loadings and figures look alike, so they count only beside a report. Any part of one will
    # do, because a workflow manager deletes the outputs that it knows before it runs a step again.
    if any(own.values()):
        loadings = folder / "loadings.tsv"
        own[loadings.name] = _has_header(loadings, _LOADINGS_HEADER) and (
            not has_summary or _count_rows(loadings) == summary.get("n_genes")
        )
        figures = (folder / name for names in FIGURE_FILES.values() for name in names)
        own |= {path.name: path.is_file() and b"Matplotlib" in path.read_bytes() for path in figures}
    return [name for name, is_own in own.items() if is_own]


def is_scores_table(path: Path) -> bool:
    return _has_header(path, _SCORES_HEADER)


def _head(path: Path) -> bytes:
    if not path.is_file():
        return b""
    with path.open("rb") as file:
        return file.read(_HEAD_BYTES)


def _has_header(path: Path, header: re.Pattern[bytes]) -> bool:
    return header.match(_head(path).replace(b'"', b"")) is not None


def _count_rows(path: Path) -> int:
    with path.open(encoding="utf-8", errors="replace", newline="") as file:
        return sum(1 for _ in csv.reader(file, delimiter="\t")) - 1


def json_object(path: Path) -> dict[str, Any]:
    """Empty unless the file holds a JSON object."""
    try:
        return json.loads(path.read_bytes()) if _head(path).startswith(b"{") else {}
    except ValueError:
        return {}
