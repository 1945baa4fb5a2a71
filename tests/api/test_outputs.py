"""No file that was read, and none that gpupca did not write as it is, is ever replaced."""

import shutil
from functools import partial
from pathlib import Path

import anndata
import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from scipy.io import mmwrite

import gpupca
from gpupca import InputError, simulate
from gpupca.cli.commands import commands
from tests.matrices import cell_counts, structured

THEIRS = {
    "samples.tsv": "sample\tgroup\ns1\ta\n",
    "loadings.tsv": "gene\tPC1\tPC2\ng1\t0.6\t0.8\n",
    "summary.json": '{"format_version": 1, "versions": {"salmon": "1.10"}}',
    "report.html": "<!doctype html><title>My notes on gpupca</title>",
    "pca.h5ad": "not HDF5",
    "gpupca_checks_mqc.json": "[1, 2]",
}


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def run(*arguments):
    return CliRunner().invoke(commands, list(map(str, arguments)), catch_exceptions=False)


@pytest.fixture(scope="module")
def counts():
    return simulate.clean_cohort(8, 0, n_genes=1200)[0]


@pytest.fixture(scope="module")
def report(counts):
    return gpupca.qc(counts)


@pytest.fixture(scope="module")
def written(report, tmp_path_factory):
    folder = tmp_path_factory.mktemp("written")
    report.write(folder, figures="svg")
    return folder


@pytest.fixture
def earlier(written, tmp_path):
    return Path(shutil.copytree(written, tmp_path / "qc"))


@pytest.fixture
def refused(tmp_path):
    def check(cause, call, *arguments):
        before = contents(tmp_path)
        with pytest.raises(InputError, match=cause):
            call(*arguments)
        assert contents(tmp_path) == before

    return check


@pytest.mark.parametrize("name", THEIRS)
def test_someone_elses_file_is_kept_with_or_without_a_report_beside_it(
    name, report, earlier, tmp_path, refused
):
    for folder in (tmp_path, earlier):
        (folder / name).write_text(THEIRS[name])
        refused(f"overwrite {name}, which gpupca did not write", report.write, folder)


@pytest.mark.parametrize("command", [["qc", "unread.csv"], ["demo"]])
def test_commands_refuse_before_any_work(command, tmp_path, monkeypatch, refused):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(gpupca, "qc", None, raising=False)
    Path("samples.tsv").write_text(THEIRS["samples.tsv"])
    refused("gpupca did not write", run, *command, "-o", ".")


def test_an_empty_name_is_not_the_current_folder(report, tmp_path, monkeypatch, refused):
    monkeypatch.chdir(tmp_path)
    refused("name is empty", run, "qc", "unread.csv", "-o", "")
    refused("name is empty", report.write, "")
    refused("name is empty", report.result.save, "")


@pytest.mark.parametrize("deleted", [(), ("report.html", "summary.json", "samples.tsv", "pca.h5ad")])
def test_an_earlier_report_is_replaced_even_if_parts_were_deleted(deleted, counts, earlier):
    for name in deleted:
        (earlier / name).unlink()
    gpupca.qc(counts, top_genes=77).write(earlier)
    assert len(pd.read_csv(earlier / "loadings.tsv", sep="\t")) == 77
    assert not list(earlier.glob("*.svg"))


def test_someone_elses_figure_is_neither_removed_nor_replaced(report, earlier, refused):
    (earlier / "gpupca_pca.svg").write_text("<svg>redrawn</svg>")
    refused("gpupca_pca.svg", report.write, earlier, "svg")
    report.write(earlier)
    assert [path.name for path in earlier.glob("*.svg")] == ["gpupca_pca.svg"]


def test_an_h5ad_that_is_no_result_is_kept(report, tmp_path, refused):
    path = tmp_path / "cells.h5ad"
    anndata.AnnData(structured(9, 7)).write_h5ad(path)
    refused("overwrite the input", gpupca.pca(path).save, path)
    refused("gpupca did not write it", gpupca.pca(anndata.read_h5ad(path)).save, path)
    with_matrix = report.result.to_anndata()
    with_matrix.X = np.ones(with_matrix.shape)
    with_matrix.write_h5ad(path)
    refused("gpupca did not write it", report.result.save, path)


def test_an_input_is_known_under_any_spelling(counts, earlier, tmp_path, monkeypatch, refused):
    for variable in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(variable, str(earlier))
    monkeypatch.chdir(earlier)
    counts.to_csv("counts.csv")
    refused("overwrite the input", run, "pca", "~/counts.csv", "-o", "counts.csv")
    refused("overwrite the input", run, "project", "pca.h5ad", "counts.csv", "-o", "~/pca.h5ad")
    refused("overwrite the input", run, "qc", "counts.csv", "--genes", "~/loadings.tsv", "-o", earlier)
    by_sheet, by_genes = (
        gpupca.qc(counts, sample_sheet="samples.tsv"),
        gpupca.qc(counts, genes="~/loadings.tsv"),
    )
    projected = gpupca.load("pca.h5ad").project(counts)
    monkeypatch.chdir(tmp_path)
    refused("overwrite the input", by_sheet.write, "qc")
    refused("overwrite the input", by_genes.write, "qc/../qc")
    refused("overwrite the input", projected.save, "qc/pca.h5ad")


@pytest.mark.parametrize("name", ["matrix.mtx", "barcodes.tsv", "genes.tsv"])
def test_the_files_of_a_10x_folder_are_kept(name, tmp_path, refused):
    mmwrite(tmp_path / "matrix.mtx", cell_counts(30, 200).T)
    (tmp_path / "barcodes.tsv").write_text("".join(f"c{i}\n" for i in range(30)))
    (tmp_path / "genes.tsv").write_text("".join(f"id{i}\tg{i}\n" for i in range(200)))
    refused(name, run, "pca", tmp_path, "--normalize", "lognorm", "-o", tmp_path / name)


@pytest.mark.parametrize(("name", "delimiter"), [("scores.tsv", "\t"), ("scores.CSV", ",")])
def test_the_suffix_asks_for_a_table_of_scores(name, delimiter, tmp_path):
    result = gpupca.pca(pd.DataFrame(structured(4, 9), index=["a,b", "c", "d\te", "f"]))
    for _ in range(2):
        result.save(tmp_path / name)
    table = pd.read_csv(tmp_path / name, sep=delimiter, index_col="sample")
    assert (list(table.index), list(table)) == (list(result.samples.index), ["PC1", "PC2", "PC3"])
    np.testing.assert_allclose(table, result.scores)


@pytest.mark.parametrize("name", ["scores.xlsx", "scores.txt", "scores.tsv.gz", "pca.zarr"])
def test_other_suffixes_are_refused(name, report, tmp_path, refused):
    refused(r"End the name in \.h5ad", report.result.save, tmp_path / name)


def test_an_earlier_result_and_an_empty_file_are_replaced(report, tmp_path):
    gpupca.pca(structured(9, 7)).save(tmp_path / "earlier.h5ad")
    (tmp_path / "empty.h5ad").touch()
    for path in list(tmp_path.glob("*.h5ad")):
        report.result.save(path)
        np.testing.assert_array_equal(gpupca.load(path).scores, report.result.scores)


def test_a_result_that_was_annotated_is_kept(report, tmp_path, refused):
    report.result.save(path := tmp_path / "pca.h5ad")
    annotated = anndata.read_h5ad(path)
    annotated.obs["my_label"] = "x"
    annotated.write_h5ad(path)
    refused("did not write it as it is now", report.result.save, path)


def test_someone_elses_scores_are_kept(report, tmp_path, refused):
    (tmp_path / "mine.csv").write_text('"sample","PC1","PC2"\n"from_R",1,2\n')
    refused("did not write it", report.result.save, tmp_path / "mine.csv")


def test_an_edit_that_keeps_the_size_is_noticed(counts, tmp_path, refused):
    gpupca.normalize(counts, path := tmp_path / "values.tsv")
    path.write_text(path.read_text().replace("s1", "t1", 1))
    refused("did not write it as it is now", gpupca.normalize, counts, path)


def test_a_column_added_to_the_reports_table_is_kept(report, earlier, refused):
    table = pd.read_csv(earlier / "samples.tsv", sep="\t").assign(my_notes="rerun")
    table.to_csv(earlier / "samples.tsv", sep="\t", index=False)
    refused("overwrite samples.tsv, which .* changed since", report.write, earlier)


def test_a_report_removes_only_the_files_of_an_earlier_report(report, tmp_path):
    report.result.save(tmp_path / "pca_corrected.h5ad")
    for _ in range(2):
        report.write(tmp_path)
    assert (tmp_path / "pca_corrected.h5ad").exists()


def test_a_report_and_a_result_replace_each_others_model(report, earlier):
    gpupca.pca(structured(9, 7)).save(earlier / "pca.h5ad")
    report.write(earlier)
    np.testing.assert_array_equal(gpupca.load(earlier / "pca.h5ad").scores, report.result.scores)


def test_a_backed_input_is_kept(counts, tmp_path, refused):
    gpupca.normalize(counts, path := tmp_path / "values.h5ad")
    backed = anndata.read_h5ad(path, backed="r")
    refused("overwrite the input", partial(gpupca.normalize, normalize="none", top_genes=10), backed, path)
    refused("overwrite the input", gpupca.pca(backed).save, path)


@pytest.mark.parametrize("receipt", ["", "[1, 2]", '{"../outside": 1}', "null"])
def test_a_damaged_receipt_proves_nothing(receipt, report, earlier, refused):
    (earlier / ".gpupca").write_text(receipt)
    refused("gpupca did not write", report.write, earlier)


@pytest.mark.parametrize("flag", ["--annotation", "--gene-sets", "--reference", "--exclude-genes"])
def test_every_file_that_a_flag_names_is_an_input(flag, earlier, refused):
    refused("overwrite the input", run, "qc", "counts.tsv", flag, earlier / "loadings.tsv", "-o", earlier)
