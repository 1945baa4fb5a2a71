"""The commands, as a shell runs them."""

import json
import os
import subprocess
import sys

import anndata
import numpy as np
import pandas as pd
import pytest

import gpupca
from gpupca import simulate
from tests.matrices import cell_counts


def run(*arguments, **environment):
    command = [sys.executable, "-m", "gpupca", *map(str, arguments)]
    return subprocess.run(
        command, capture_output=True, encoding="utf-8", errors="replace", env=os.environ | environment
    )


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    folder = tmp_path_factory.mktemp("study")
    counts, sheet = simulate.study()
    counts.to_csv(folder / "counts.csv")
    sheet.to_csv(folder / "sheet.csv", index=False)
    return folder


def test_qc_finds_the_planted_faults_and_strict_fails(study, tmp_path):
    done = run(
        "qc",
        study / "counts.csv",
        "--sample-sheet",
        study / "sheet.csv",
        "--group",
        "tissue",
        "--strict",
        "-o",
        tmp_path,
    )
    assert done.returncode == 3, done.stderr
    assert "Variance explained" in done.stdout
    assert "vst" in done.stderr
    assert {"report.html", "pca.h5ad", "samples.tsv", "loadings.tsv"} <= {
        path.name for path in tmp_path.iterdir()
    }
    summary = json.loads((tmp_path / "summary.json").read_text())
    failed = {
        name
        for finding in summary["findings"]
        if finding["severity"] == "fail"
        for name in finding["samples"]
    }
    assert failed == {*simulate.PLANTED["mislabel"], *simulate.PLANTED["outlier"]}
    assert len(gpupca.load(tmp_path / "pca.h5ad").genes) == 500


def test_qc_of_cells(tmp_path):
    anndata.AnnData(cell_counts(400, 2500)).write_h5ad(tmp_path / "cells.h5ad", compression="gzip")
    done = run("qc", tmp_path / "cells.h5ad", "-o", tmp_path / "out")
    assert done.returncode == 0, done.stderr
    summary = json.loads((tmp_path / "out" / "summary.json").read_text())
    assert (summary["normalize"], summary["clustering"]["n_clusters"]) == ("lognorm", 5)


def test_pca_then_project(study, tmp_path):
    model, projected = tmp_path / "pca.h5ad", tmp_path / "projected.h5ad"
    assert (
        run("pca", study / "counts.csv", "--normalize", "auto", "--n-comps", 4, "-o", model).returncode == 0
    )
    assert (
        run("project", model, study / "counts.csv", "--exclude", "kidney_01", "-o", projected).returncode == 0
    )
    np.testing.assert_allclose(gpupca.load(projected).scores, gpupca.load(model).scores[1:], atol=1e-8)


def test_samples_and_cells_reach_the_library(study, tmp_path):
    chosen = ["--samples", "liver_*", "--samples", "brain_01"]
    model, scores = tmp_path / "pca.h5ad", tmp_path / "scores.csv"
    done = run("pca", study / "counts.csv", *chosen, "--cells", "--normalize", "auto", "-o", model)
    assert done.returncode == 0, done.stderr
    assert (len(gpupca.load(model).samples), gpupca.load(model).method.normalize) == (13, "lognorm")
    assert run("project", model, study / "counts.csv", "--samples", "kidney_02", "-o", scores).returncode == 0
    assert list(pd.read_csv(scores)["sample"]) == ["kidney_02"]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["pca", "{}/counts.csv"], "--normalize auto"),
        (["pca", "{}/absent.csv"], "absent.csv does not exist"),
        (["pca", "{}/counts.csv", "--solver", "magic"], "--solver"),
        (["qc", "{}/counts.csv", "--sample-sheet", "{}/sheet.csv", "--group", "organ"], "tissue"),
        (
            ["qc", "{}/counts.csv", "--batch", "a", "--batch", "b"],
            "--batch can take one value, and got a and b",
        ),
        (["pca", "{}/counts.csv", "--center", "--no-center"], "--no-center can take one value"),
        (["project", "{}/counts.csv", "{}/counts.csv"], "not a gpupca result"),
    ],
)
def test_bad_input_exits_with_2_and_writes_nothing(arguments, cause, study, tmp_path):
    done = run(*(argument.format(study) for argument in arguments), "-o", tmp_path / "new" / "out")
    assert done.returncode == 2
    assert cause in done.stderr
    assert "Traceback" not in done.stderr
    assert not list(tmp_path.iterdir())


def test_an_input_is_never_the_output(study):
    before = (study / "counts.csv").read_bytes()
    assert run("pca", study / "counts.csv", "--normalize", "auto", "-o", study / "counts.csv").returncode == 2
    assert (study / "counts.csv").read_bytes() == before


def test_a_broken_cupy_is_explained(tmp_path):
    (tmp_path / "cupy.py").write_text("raise ImportError('\\n=====\\nlibcuda.so.1 is missing\\nand more')")
    pd.DataFrame(np.random.default_rng(0).normal(size=(1500, 6))).to_csv(tmp_path / "x.csv")
    broken = {"PYTHONPATH": str(tmp_path), "CUPY_CACHE_DIR": str(tmp_path / "x.csv" / "cache")}
    assert "libcuda.so.1 is missing" in run("info", **broken).stdout
    done = run("pca", tmp_path / "x.csv", "--device", "gpu", "-o", tmp_path / "pca.h5ad", **broken)
    assert done.returncode == 2
    assert "libcuda.so.1 is missing" in done.stderr

    script = (
        "from gpupca.backend.choose import *; import sys\n"
        "print(choose_backend(Resources(), cpu_seconds=0.1).profile.kind, "
        "'gpupca.backend.cuda.cupy_import' in sys.modules)\n"
        "print(choose_backend(Resources(), cpu_seconds=60).profile.kind)"
    )
    done = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, env=os.environ | broken
    )
    assert done.stdout.split() == ["cpu", "False", "cpu"]
    assert (
        done.stderr.splitlines()[-1]
        == "Using the CPU: CUDA does not work here (ImportError: libcuda.so.1 is missing)."
    )


def test_check_gpu_without_a_gpu_or_over_a_foreign_file(tmp_path):
    done = run("check-gpu", CUDA_VISIBLE_DEVICES="")
    assert done.returncode == 2
    assert done.stderr.splitlines()[-1].startswith("Error: There is no GPU to check: ")

    (tmp_path / "mine.json").write_text('{"passed": true}')
    done = run("check-gpu", "--json", tmp_path / "mine.json")
    assert done.returncode == 2
    assert "mine.json exists, and gpupca did not write it" in done.stderr
    assert (tmp_path / "mine.json").read_text() == '{"passed": true}'


def test_help_loads_no_heavy_library():
    script = "import sys, gpupca.cli; print(*{'numpy', 'pandas', 'scipy', 'h5py'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == ""


def test_names_that_the_terminal_cannot_encode(tmp_path):
    counts, sheet = simulate.study()
    sheet = sheet.replace("brain_07", "脳_07")
    counts.set_axis(sheet["sample"], axis=1).to_csv(tmp_path / "counts.csv")
    done = run("qc", tmp_path / "counts.csv", "-o", tmp_path / "out", PYTHONIOENCODING="cp1252")
    assert done.returncode == 0, done.stderr
    assert r"\u8133_07" in done.stdout


def test_a_single_sample_gets_a_report_with_or_without_a_reference(study, tmp_path):
    counts = pd.read_csv(study / "counts.csv", index_col=0)
    counts[["brain_07"]].to_csv(tmp_path / "one.csv")
    alone = run("qc", tmp_path / "one.csv", "--strict", "--figures", "png", "-o", tmp_path / "alone")
    assert alone.returncode == 0, alone.stderr
    assert "Labels and outliers not checked" in alone.stdout
    assert (tmp_path / "alone" / "report.html").exists()

    gpupca.qc(counts.drop(columns="brain_07")).write(tmp_path / "old")
    against = ("qc", tmp_path / "one.csv", "--reference", tmp_path / "old" / "pca.h5ad", "--strict", "-o")
    done = run(*against, tmp_path / "new")
    assert done.returncode == 3, done.stderr
    assert "brain_07 is unlike the reference" in done.stdout
    assert run(*against, tmp_path / "old").returncode == 2


def test_patterns_are_expanded_only_among_inputs(study, tmp_path, monkeypatch):
    monkeypatch.chdir(study)
    done = run("pca", "count?.csv", "--samples", "*", "--normalize", "vst", "-o", tmp_path / "scores.csv")
    assert done.returncode == 0, done.stderr
    assert len(pd.read_csv(tmp_path / "scores.csv")) == len(pd.read_csv(study / "sheet.csv"))
