"""`regress_out` and `preserve` against least squares and an SVD, limma and scanpy."""

import shutil
import subprocess

import anndata
import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import gpupca
from gpupca import InputError
from gpupca.messages import recording
from gpupca.quality.columns import Design, read_covariates
from tests.contract import Reference, without_effects
from tests.matrices import batched_cells, cells_named, structured
from tests.shared_data import shared

SOLVERS = ["covariance", "gram", "randomized"]
DESIGNS = {
    "batch": (["batch"], []),
    "numbers": (["depth", "age"], []),
    "preserved": (["batch", "depth"], ["kind", "age"]),
    "many levels": (["well"], []),
}


def logged(container=sparse.csr_array, dtype=np.float64):
    cells = batched_cells(500, 260)
    return anndata.AnnData(container(np.log1p(cells.X.toarray()).astype(dtype)), cells.obs)


def reference(adata, removed, preserved=(), **standardization):
    return Reference(without_effects(adata.X, adata.obs, removed, preserved), **standardization)


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize("design", DESIGNS)
def test_small_problems_are_exact(design, solver, container, device):
    adata, (removed, preserved) = logged(container), DESIGNS[design]
    result = gpupca.pca(adata, 10, regress_out=removed, preserve=preserved, solver=solver, device=device)
    reference(adata, removed, preserved).check(result, exact=True)
    assert (result.method.regress_out, result.method.preserve) == (tuple(removed), tuple(preserved))


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"scale": True},
        {"scale": True, "max_value": 3},
        {"center": False},
        {"center": False, "scale": True},
    ],
    ids=str,
)
def test_large_problems_meet_the_contract(options, solver, container, device, as_if_large):
    adata, (removed, preserved) = logged(container, np.float32), DESIGNS["preserved"]
    design = {"regress_out": removed, "preserve": preserved}
    result = gpupca.pca(adata, 10, solver=solver, device=device, memory="40MB", **design, **options)
    reference(adata, removed, preserved, **options).check(result)


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize(("offset", "effect"), [(1e4, 1), (0, 1e3)])
def test_effects_and_means_that_dwarf_what_is_left(offset, effect, solver, device, as_if_large):
    samples = pd.DataFrame({"batch": list("abcd") * 100}, index=np.arange(400).astype(str))
    shifts = np.random.default_rng(5).normal(size=(4, 300))[np.arange(400) % 4]
    adata = anndata.AnnData((structured(400, 300) + offset + effect * shifts).astype(np.float32), samples)
    result = gpupca.pca(adata, 10, regress_out="batch", solver=solver, device=device)
    reference(adata, ["batch"]).check(result)


def test_a_gene_that_the_batch_explains_is_not_scaled_up():
    adata = logged(np.asarray)
    adata.X[:, 7] = 0.1 + 0.3 * (adata.obs["batch"] == "b1")
    result = gpupca.pca(adata, 5, regress_out="batch", scale=True)
    assert not result.loadings[7].any()
    expected = gpupca.pca(adata[:, np.arange(260) != 7], 5, regress_out="batch", scale=True)
    np.testing.assert_allclose(result.scores, expected.scores, atol=1e-9)


def test_constant_genes_stay_constant(device):
    adata = logged(np.asarray)
    adata.X[:, :100] = np.linspace(0.1, 900, 100)
    adata.obs["age"] += 300 * (adata.obs["kind"] == "k1")
    result = gpupca.pca(adata, 5, regress_out="age", preserve="kind", scale=True, device=device)
    assert not result.gene_variance[:100].any()


def test_a_column_within_another_adds_nothing():
    adata = logged()
    adata.obs["run"] = adata.obs["batch"].astype(str) + np.where(np.arange(500) % 2, "x", "y")
    adata.obs["twice"], adata.obs["same"] = 2 * adata.obs["depth"], 0.1
    result = gpupca.pca(adata, 8, regress_out=["batch", "run", "depth", "twice", "same"], preserve="kind")
    reference(adata, ["run", "depth"], ["kind"]).check(result, exact=True)


def test_by_default_only_components_with_variance_are_given():
    sheet = pd.DataFrame({"batch": list("aabbccabc")}, index=list("rstuvwxyz"))
    table = pd.DataFrame(structured(9, 200), sheet.index)
    result = gpupca.pca(table, sample_sheet=sheet, regress_out="batch")
    assert len(result.variance) == 6
    assert result.variance_ratio.sum() == pytest.approx(1)


def test_after_summing_normalising_and_choosing_genes():
    cells = batched_cells(500, 260)
    cells.obs["sample"] = cells.obs["batch"].astype(str) + cells.obs["kind"].astype(str)
    options = {"pseudobulk": "sample", "normalize": "logcpm", "top_genes": 100}
    plain = gpupca.pca(cells, **options)
    result = gpupca.pca(cells, 5, regress_out="batch", preserve="kind", **options)
    assert list(result.genes.index) == list(plain.genes.index)
    values = plain.scores @ plain.loadings.T
    Reference(without_effects(values, plain.samples, ["batch"], ["kind"])).check(result, exact=True)


@pytest.mark.parametrize(
    ("name", "values", "options", "reading"),
    [
        ("x", np.arange(500) % 5 * 10, {}, "5 levels"),
        ("x", np.arange(500) % 100 + 1, {}, "100 levels"),
        ("plate_id", np.arange(500) % 50 + 7000, {}, "50 levels"),
        ("seqBatch", np.arange(500) % 50 + 7000, {}, "50 levels"),
        ("library_size", np.arange(500) % 50 + 7000, {}, "a number"),
        ("mito_counts", np.arange(500.0) % 50, {}, "a number"),
        ("x", (np.arange(500) % 50 + 20).astype(str), {}, "50 levels"),
        ("years", np.arange(500) % 50 + 20, {}, "a number"),
        ("mouse", np.arange(500) % 14 + 101, {}, "14 levels"),
        ("sow", np.arange(500) % 14 + 101, {}, "14 levels"),
        ("x", (np.arange(500) % 50) ** 2, {}, "a number"),
        ("x", np.resize(["1.1", "1.10", "1.2"], 500), {}, "3 levels"),
        ("x", np.arange(500) % 50 + 20, {"categorical": "x"}, "50 levels"),
        ("x", np.arange(500) % 3, {"numeric": "x"}, "a number"),
        ("x", np.arange(500) % 2 == 0, {}, "2 levels"),
        ("x", ["Left", "left ", "right", "left"] * 125, {}, "2 levels"),
    ],
)
def test_how_a_column_is_read(name, values, options, reading):
    adata = logged()
    adata.obs[name] = values
    with recording() as notes:
        gpupca.pca(adata, 2, regress_out=name, **options)
    assert f"Removing the effect of '{name}' ({reading})." in notes
    design = Design(**{option: [column] for option, column in options.items()})
    in_qc = read_covariates(adata.obs, design)[0][name]
    assert reading == ("a number" if in_qc.dtype == float else f"{in_qc.nunique()} levels")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"regress_out": "bach"}, "regress_out: the samples have no column 'bach'. The columns are batch"),
        ({"regress_out": "batch", "preserve": "kin"}, "preserve: the samples have no column 'kin'"),
        (
            {"regress_out": ["depth", "inner"], "preserve": ["age", "kind"]},
            "'inner' cannot be told from .* 'kind':",
        ),
        (
            {"regress_out": "sum", "preserve": ["age", "depth"]},
            "'sum' cannot be told from .* 'age' and 'depth'",
        ),
        ({"regress_out": "gaps"}, "'gaps' has no value for cell3, cell4. Fill"),
        ({"regress_out": "batch", "preserve": "blank"}, "preserve: 'blank' has no value for cell0"),
        ({"regress_out": "barcode"}, "'barcode' can explain any difference"),
        ({"regress_out": "typo"}, "holds numbers and also '<0.1'"),
        ({"regress_out": "batch", "numeric": "batch"}, "should hold numbers, and has 'b"),
        ({"regress_out": "batch", "preserve": "batch"}, "both name 'batch'"),
        ({"preserve": "kind"}, "needs regress_out"),
        ({"regress_out": np.arange(500)}, "should name columns"),
    ],
    ids=str,
)
def test_bad_designs(options, message):
    adata = logged()
    obs, number = adata.obs, np.arange(500)
    obs["inner"] = obs["kind"].astype(str) + np.where(number % 2, "x", "y")
    obs["sum"], obs["barcode"] = obs["age"] + obs["depth"], obs.index
    obs["gaps"], obs["blank"] = obs["age"].mask(np.isin(number, (3, 4))), np.where(number, "a", "NA")
    obs["typo"] = np.where(number, obs["age"].astype(str), "<0.1")
    with pytest.raises(InputError, match=message):
        gpupca.pca(adata, 2, **options)


@pytest.mark.parametrize("options", [{}, {"center": False}, {"scale": True, "max_value": 2}], ids=str)
def test_a_saved_model_corrects_new_samples(options, device, tmp_path):
    cells = batched_cells(500, 260)
    design = {"regress_out": ["batch", "depth"], "preserve": "kind"}
    fitted = gpupca.pca(cells, 5, normalize="lognorm", top_genes=100, device=device, **design, **options)
    fitted.save(tmp_path / "pca.h5ad")
    result = gpupca.load(tmp_path / "pca.h5ad")
    assert result.method == fitted.method

    rows = np.flatnonzero(cells.obs["batch"] == "b2")[:3]
    new = cells[rows][:, np.arange(260)[::-1]].copy()
    new.obs = new.obs[["depth"]].assign(batch="b2")
    np.testing.assert_allclose(result.transform(new, device=device), fitted.scores[rows], atol=1e-9)
    new.obs["batch"] = ["b2", "b9", "b9"]
    with pytest.raises(InputError, match="has 'batch' b9, whose effect the model cannot remove"):
        result.project(new)
    del new.obs["batch"]
    with pytest.raises(InputError, match=r"removes the effect of 'batch', and .* has no such column"):
        result.project(new)


@pytest.fixture(scope="module")
def bladder_by_limma(tmp_path_factory):
    files = shared("bladder/bladder_rma.csv.gz"), shared("bladder/bladder_samples.csv")
    output = tmp_path_factory.mktemp("limma") / "corrected.bin"
    script = """f <- commandArgs(TRUE); x <- as.matrix(read.csv(f[1], row.names = 1, check.names = FALSE))
        s <- read.csv(f[2], row.names = 1)[colnames(x), ]
        writeBin(c(limma::removeBatchEffect(x, s$batch, design = model.matrix(~ s$cancer))), f[3])"""
    if not shutil.which("Rscript") or subprocess.run(["Rscript", "-e", script, *files, output]).returncode:
        pytest.skip("R with limma is not installed")
    return files, np.fromfile(output).reshape(57, -1)


@pytest.mark.parametrize("center", [True, False])
@pytest.mark.parametrize("solver", SOLVERS)
def test_limma_on_bladder(solver, center, bladder_by_limma, device):
    (table, sheet), corrected = bladder_by_limma
    genes = np.arange(corrected.shape[1]) % (20 if solver == "covariance" else 1) == 0
    design = {"sample_sheet": sheet, "regress_out": "batch", "preserve": "cancer"}
    result = gpupca.pca(table, 10, genes=genes, solver=solver, center=center, device=device, **design)
    Reference(corrected[:, genes], center=center).check(result)


@pytest.mark.parametrize("keys", [["total", "detected"], ["batch"]], ids=str)
@pytest.mark.parametrize("data", ["simulated", "kang", "pbmc3k"])
def test_scanpy(data, keys, device):
    sc = pytest.importorskip("scanpy")
    adata = cells_named(data)
    adata.obs["total"], adata.obs["detected"] = adata.X.sum(axis=1), (adata.X > 0).mean(axis=1)
    options = {"normalize": "lognorm", "top_genes": 120, "scale": True, "max_value": 10}
    result = gpupca.pca(adata, 10, regress_out=keys, device=device, **options)

    sc.pp.normalize_total(adata)
    sc.pp.log1p(adata)
    sc.pp.highly_variable_genes(adata, n_top_genes=120, subset=True)
    sc.pp.regress_out(adata, keys)
    sc.pp.scale(adata, max_value=10)
    Reference(adata.X).check(result)


def test_in_place_of_scanpys_two_calls():
    adata = logged()
    gpupca.pp.pca(adata, 5, regress_out="batch", preserve="kind")
    expected = reference(adata, ["batch"], ["kind"])
    np.testing.assert_allclose(adata.uns["pca"]["variance"], expected.variance[:5])
    np.testing.assert_allclose(adata.obsm["X_pca"], expected.values @ adata.varm["PCs"], atol=1e-5)
    assert adata.uns["pca"]["params"]["regress_out"] == ["batch"]
    with pytest.raises(InputError, match="needs an AnnData"):
        gpupca.pp.pca(adata.X, 5, regress_out="batch")


def test_a_date_matches_whether_it_was_read_as_text_or_not():
    adata = logged(np.asarray)
    adata.obs["day"] = pd.to_datetime(np.resize(["2024-03-01", "2024-04-02"], len(adata)))
    result = gpupca.pca(adata, 3, regress_out="day")
    adata.obs["day"] = adata.obs["day"].dt.strftime("%Y-%m-%d")
    np.testing.assert_allclose(result.project(adata).scores, result.scores, atol=1e-8)
