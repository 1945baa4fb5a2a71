"""`gpupca.normalize`: the values, the files, and what is never replaced."""

import shutil
import subprocess
import tracemalloc

import anndata
import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from scipy import sparse

import gpupca
from gpupca import InputError, simulate
from gpupca.cli.commands import commands
from tests.docs.pages import blocks
from tests.shared_data import shared


def lognorm(counts):
    return np.log1p(counts / counts.sum(axis=1, keepdims=True) * 100)


LOGNORM = {"normalize": "lognorm", "target_sum": 100, "cells": True}


@pytest.fixture(params=[np.array, sparse.csr_array])
def cells(request):
    counts = np.random.default_rng(0).poisson(0.7, (70, 40))
    obs = pd.DataFrame({"batch": list("ab") * 35}, index=[f"c{i}" for i in range(70)])
    var = pd.DataFrame({"symbol": [f"S{i}" for i in range(40)]}, index=[f"g{i}" for i in range(40)])
    return anndata.AnnData(request.param(counts), obs, var, uns={"dense": counts})


def peak_memory(*arguments, **options):
    tracemalloc.start()
    try:
        gpupca.normalize(*arguments, **options)
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def read_table(path, **options):
    return pd.read_csv(path, sep="\t" if path.suffix == ".tsv" else ",", index_col=0, **options)


@pytest.mark.parametrize("name", [None, "out.h5ad", "out.tsv", "out.csv"])
def test_every_output_holds_all_genes(cells, name, tmp_path, device, monkeypatch):
    monkeypatch.setattr("gpupca.pipeline.normalized._MOST_VALUES", 500)
    monkeypatch.setattr(
        "gpupca.pipeline.normalized.plan_row_ranges", lambda *_, **__: [(0, 9), (9, 40), (40, 70)]
    )
    written = gpupca.normalize(cells, name and tmp_path / name, device=device, **LOGNORM)
    if name in (None, "out.h5ad"):
        written = anndata.read_h5ad(tmp_path / name) if name else written
        assert list(written.obs["batch"]) == list(cells.obs["batch"])
        assert list(written.var["gene_name"]) == list(cells.var["symbol"])
        values = written.to_df()
    else:
        values = read_table(tmp_path / name).T
    assert (list(values.index), list(values)) == (list(cells.obs_names), list(cells.var_names))
    np.testing.assert_allclose(values, lognorm(cells.uns["dense"]), atol=1e-12)


def test_sparse_values_stay_sparse(cells, tmp_path):
    gpupca.normalize(cells, tmp_path / "out.h5ad", **LOGNORM)
    for written in (gpupca.normalize(cells, **LOGNORM), anndata.read_h5ad(tmp_path / "out.h5ad")):
        assert sparse.issparse(written.X) == sparse.issparse(cells.X)


def test_given_genes_count_in_the_totals_and_excluded_ones_do_not(cells):
    counts = cells.uns["dense"]
    kept = gpupca.normalize(cells, genes=["S1", "S5"], **LOGNORM).to_df()
    np.testing.assert_allclose(kept, lognorm(counts)[:, [1, 5]])
    rest = gpupca.normalize(cells, exclude_genes=["S0", "S1"], exclude="c0", **LOGNORM).to_df()
    np.testing.assert_allclose(rest, lognorm(counts[1:, 2:]))


def test_the_values_are_those_that_pca_decomposes(cells):
    options = {"normalize": "logcpm", "top_genes": 10}
    direct, again = gpupca.pca(cells, 3, **options), gpupca.pca(gpupca.normalize(cells, **options), 3)
    np.testing.assert_allclose(again.scores, direct.scores, atol=1e-9)


def test_on_dask(cells, tmp_path):
    distributed = pytest.importorskip("distributed")
    with distributed.Client(
        n_workers=2, threads_per_worker=1, processes=False, dashboard_address=None
    ) as client:
        gpupca.normalize(cells, tmp_path / "out.tsv", client=client, **LOGNORM)
    np.testing.assert_allclose(read_table(tmp_path / "out.tsv").T, lognorm(cells.uns["dense"]))


def test_edger_gives_the_same_table(tmp_path):
    gpupca.normalize(shared("pasilla/pasilla_gene_counts.tsv"), tmp_path / "out.csv", normalize="logcpm")
    expected = read_table(shared("reference/pasilla_logcpm_first200.csv"))
    np.testing.assert_allclose(read_table(tmp_path / "out.csv").loc[expected.index], expected, atol=1e-6)


@pytest.mark.parametrize("name", ["out.h5ad", "out.tsv"])
def test_a_matrix_larger_than_the_budget_is_streamed(name, tmp_path):
    counts = sparse.random_array((2000, 1500), density=0.02, format="csr", rng=0, dtype=np.float64).ceil()
    options = {"normalize": "logcpm", "memory": "8MB", "threads": 2, "device": "cpu"}
    gpupca.normalize(counts[:20], tmp_path / name, **options)  # loads the libraries
    assert peak_memory(counts, tmp_path / name, **options) < 2000 * 1500 * 8 / 2
    written = anndata.read_h5ad(tmp_path / name).X if name == "out.h5ad" else read_table(tmp_path / name).T
    np.testing.assert_allclose(written, gpupca.normalize(counts, normalize="logcpm", device="cpu").X)


def test_a_few_genes_of_a_wide_input_are_read_within_the_budget(tmp_path):
    values = np.random.default_rng(0).integers(0, 99, (8000, 2000), dtype=np.int8)
    options = {"normalize": "log2", "genes": [1, 7], "cells": False, "memory": "8MB", "device": "cpu"}
    gpupca.normalize(values[:20], tmp_path / "out.tsv", **options)
    assert peak_memory(values, tmp_path / "out.tsv", **options) < values.size * 4
    np.testing.assert_allclose(read_table(tmp_path / "out.tsv").T, np.log2(values[:, [1, 7]] + 1.0))


def test_names_stay_text_and_an_annotation_adds_symbols(tmp_path):
    genes, samples = ["=1+1", 'a,"b"', "007", "é\nx"], ["@s", "t,u", "01"]
    frame = pd.DataFrame(np.arange(12.0).reshape(3, 4), samples, genes)
    annotation = pd.DataFrame({"id": genes, "symbol": ["+A", "B", "", "D"]})
    options = {"orientation": "samples-in-rows", "normalize": "none", "annotation": annotation}
    gpupca.normalize(frame, tmp_path / "out.csv", **options)
    table = read_table(tmp_path / "out.csv", dtype=str, keep_default_na=False)
    assert list(table.index) == ["'=1+1", *genes[1:]]
    assert list(table) == ["gene_name", "'@s", "t,u", "01"]
    assert list(table["gene_name"]) == ["'+A", "B", "", "D"]


@pytest.mark.parametrize("name", ["out.tsv", "out.h5ad"])
def test_only_its_own_untouched_output_is_replaced(cells, name, tmp_path):
    path = tmp_path / name
    gpupca.normalize(cells, path, **LOGNORM)
    gpupca.normalize(cells, path, normalize="log2")
    np.testing.assert_allclose(
        gpupca.normalize(path, normalize="none").to_df(), np.log2(cells.uns["dense"] + 1)
    )
    with pytest.raises(InputError, match="overwrite the input"):
        gpupca.normalize(path, path, normalize="none")
    if name == "out.h5ad":
        anndata.read_h5ad(path).write_h5ad(path)
    else:
        path.write_text("gene\ta\tb\nTP53\t1\t2\n")
    theirs = path.read_bytes()
    with pytest.raises(InputError, match="did not write it as it is now"):
        gpupca.normalize(cells, path, **LOGNORM)
    assert path.read_bytes() == theirs


@pytest.mark.parametrize("name", ["out.tsv", "out.h5ad"])
def test_a_missing_value_is_named_and_leaves_nothing(name, tmp_path):
    values = np.random.default_rng(0).normal(size=(6, 5))
    values[4, 2] = np.nan
    with pytest.raises(InputError, match=r"missing value .* sample '4', gene '2'"):
        gpupca.normalize(values, tmp_path / name, normalize="none")
    assert list(tmp_path.iterdir()) == []


def test_the_command(cells, tmp_path):
    cells.write_h5ad(source := tmp_path / "cells.h5ad")
    (tmp_path / "list.txt").write_text("S0\n")
    flags = ["--normalize", "log2", "--exclude-genes", "S1,S2", "--exclude-genes", tmp_path / "list.txt"]

    def run(output):
        arguments = ["normalize", source, "-o", tmp_path / output, *flags]
        CliRunner().invoke(commands, list(map(str, arguments)), catch_exceptions=False)

    run("out.tsv")
    np.testing.assert_allclose(read_table(tmp_path / "out.tsv").T, np.log2(cells.uns["dense"][:, 3:] + 1))
    with pytest.raises(InputError, match=r"end the name in \.tsv"):
        run("out.xlsx")


def test_effects_are_removed_by_least_squares(cells, tmp_path, device):
    cells.obs["group"] = np.arange(70) % 5 < 2
    options = {"regress_out": "batch", "preserve": "group", "device": device, **LOGNORM}
    values, batch = lognorm(cells.uns["dense"]), np.where(cells.obs["batch"] == "a", 1, -1)
    slopes = np.linalg.lstsq(np.c_[batch, np.ones(70), cells.obs["group"]], values)[0][0]
    gpupca.normalize(cells, tmp_path / "out.tsv", **options)
    for found in (read_table(tmp_path / "out.tsv").T, gpupca.normalize(cells, **options).X):
        np.testing.assert_allclose(found, values - np.outer(batch, slopes), atol=1e-10)


@pytest.mark.skipif(not shutil.which("Rscript"), reason="needs R")
def test_r_reads_the_tables_as_the_manual_shows(tmp_path):
    counts, sheet = simulate.study()
    gpupca.qc(counts, sample_sheet=sheet).write(tmp_path / "qc")
    gpupca.normalize(counts, tmp_path / "normalized.tsv")
    (tmp_path / "read.R").write_text(dict(blocks("docs/exporting.md"))["r"])
    done = subprocess.run(["Rscript", "read.R"], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
