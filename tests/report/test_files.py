import csv
import json
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from gpupca.report import tables
from gpupca.report.folder import FIGURE_FILES, REPORT_FILES, write_folder
from tests.report.contents import make_content, with_assessment


def cells(path):
    with path.open(encoding="utf-8", newline="") as file:
        return list(csv.reader(file, delimiter="\t"))


def read_summary(folder):
    return json.loads((folder / "summary.json").read_text(), parse_constant=pytest.fail)


def test_tables_hold_the_exact_numbers_and_the_sheet(tmp_path):
    content = make_content()
    write_folder(content, tmp_path)
    samples, loadings = (
        pd.read_csv(tmp_path / name, sep="\t", engine="pyarrow") for name in ("samples.tsv", "loadings.tsv")
    )
    pcs = ["PC1", "PC2", "PC3", "PC4"]
    assert list(samples) == ["sample", *pcs, "cluster", "status", "depth", "tissue", "age"]
    np.testing.assert_array_equal(samples[pcs], content.pca.scores)
    assert samples.iloc[0, [0, 5, 6, 8, 9]].tolist() == ["s0", 1, "fail", "liver", -2.5]
    assert list(loadings) == ["gene", "gene_name", *pcs]
    np.testing.assert_array_equal(loadings[pcs], content.pca.loadings)
    assert not {'"', "\r"} & set((tmp_path / "samples.tsv").read_bytes().decode())


def test_formulas_stay_text_in_tables_and_unchanged_in_json(tmp_path):
    formulas = ["=1+1", "+cmd", "-2+3", "@SUM(A1)", " =A1", "-1\n=A1"]
    harmless = ["-1.5e-3", "-", "a=b"]
    write_folder(make_content(names=formulas + harmless, group="=group", levels=("@x", "y")), tmp_path)
    header, *rows = cells(tmp_path / "samples.tsv")
    assert [row[0] for row in rows[:9]] == [f"'{name}" for name in formulas] + harmless
    assert (header[-2:], rows[0][-2:]) == (["'=group", "age"], ["'@x", "-2.5"])
    assert read_summary(tmp_path)["findings"][0]["samples"] == ["=1+1"]


@pytest.mark.parametrize("name", ["a\tb", 'say "x"', "two\nlines", "cr\rlf", "a,b", "肝臓 é", "007", "NA"])
def test_awkward_names_survive(tmp_path, name):
    write_folder(make_content(names=[name], group=name), tmp_path)
    header, *rows = cells(tmp_path / "samples.tsv")
    assert (rows[0][0], header[-2], len(rows)) == (name, name, 12)


def test_sheet_columns_yield_to_ours_without_loss(tmp_path):
    sheet = {"cluster": "a", "sheet_cluster": "b", "PC1": "c", "sample": "d", 7: "e"}
    write_folder(make_content(group="status", sheet=sheet), tmp_path)
    row = dict(zip(*cells(tmp_path / "samples.tsv")[:2], strict=True))
    assert list(row.items())[-5:] == [
        ("sheet_sheet_cluster", "a"),
        ("sheet_cluster", "b"),
        ("sheet_PC1", "c"),
        ("sheet_sample", "d"),
        ("7", "e"),
    ]
    assert (row["status"], row["sheet_status"], row["cluster"]) == ("fail", "liver", "1")


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        (pd.array([3, None], dtype="Int64"), ["3", ""]),
        (pd.array([True, None], dtype="boolean"), ["True", ""]),
        (pd.array(["x", None], dtype="string"), ["x", ""]),
        (pd.Categorical([2, None]), ["2", ""]),
        (np.array([0.5, np.nan], dtype="float16"), ["0.5", ""]),
        (np.array([1, "x"], dtype=object), ["1", "x"]),
        (np.array([None, None]), ["", ""]),
        (pd.to_datetime(["2024-03-01", None]), ["2024-03-01", ""]),
    ],
)
def test_every_kind_of_column_is_written(tmp_path, values, expected):
    tables.write_table({"row": np.arange(2), "value": pd.Series(values)}, tmp_path / "table.tsv")
    assert [row[1] for row in cells(tmp_path / "table.tsv")[1:]] == expected


def test_large_table_keeps_every_row_and_ten_components():
    table = tables.samples_table(make_content(tables.MANY_ROWS + 1, n_comps=12, cells=True))
    assert [name for name in table if name.startswith("PC")] == [f"PC{pc}" for pc in range(1, 11)]
    assert len(table["PC10"]) == tables.MANY_ROWS + 1


def test_summary_is_strict_json_in_the_documented_format(tmp_path):
    write_folder(make_content(), tmp_path)
    summary = read_summary(tmp_path)
    expected = {"format_version": 1, "n_samples": 12, "normalize": "vst", "device": "cpu", "status": "fail"}
    assert summary.items() >= expected.items()
    assert summary["variance_ratio"] == [0.5, 0.25, 0.125, 0.0625]
    assert summary["clustering"].items() >= {"n_clusters": 2, "ari": {"tissue": 1.0}}.items()
    assert summary["associations"][1] == {"covariate": "age", "pc": 1, "r2": 0.1, "q": None}
    assert summary["checks"][2] == {
        "kind": "sex_mismatch",
        "status": "not_testable",
        "reason": "No sex column.",
    }
    assert summary["findings"][0].items() >= {"kind": "outlier", "severity": "fail"}.items()


def test_outputs_names_exactly_what_can_be_written(tmp_path):
    write_folder(make_content(4), tmp_path, ["png", "pdf", "svg"])
    names = {path.name for path in tmp_path.iterdir()}
    assert names == set(REPORT_FILES).union(*FIGURE_FILES.values())
    for suffix, start in {"png": b"\x89PNG", "pdf": b"%PDF", "svg": b"<?xml"}.items():
        assert (tmp_path / f"gpupca_pca.{suffix}").read_bytes().startswith(start)


def test_smallest_study_without_labels(tmp_path):
    content = make_content(2, n_comps=1)
    content = with_assessment(content, group=None, associations=(), covariates=content.pca.samples[[]])
    content = replace(content, pca=replace(content.pca, samples=content.pca.samples[[]]))
    write_folder(content, tmp_path, ["svg"])
    assert cells(tmp_path / "samples.tsv")[0] == ["sample", "PC1", "cluster", "status", "depth"]
    assert not (tmp_path / "gpupca_associations.svg").exists()


def test_plotting_libraries_load_only_when_needed(tmp_path, pytestconfig):
    script = """
import pathlib, sys
from gpupca.report.folder import write_folder
from tests.report.contents import make_content
write_folder(make_content(), pathlib.Path(sys.argv[1]))
print({"matplotlib", "plotly"} & set(sys.modules))
import gpupca.report.figures
print({"matplotlib.pyplot"} & set(sys.modules))
"""
    output = subprocess.check_output([sys.executable, "-c", script, tmp_path], cwd=pytestconfig.rootpath)
    assert output.split() == [b"set()", b"set()"]
