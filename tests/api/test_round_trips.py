"""Projecting the input that was fitted gives the fitted scores, also after `save` and `load`."""

import anndata
import numpy as np
import pandas as pd
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from scipy import sparse

import gpupca
from gpupca import simulate

pytestmark = pytest.mark.filterwarnings("ignore:Variable names are not unique")
COUNTS = simulate.clean_cohort(12, 0, n_genes=300)[0].to_numpy(float).T
UNIQUE = ["MT-CO1", *(f"G{number}" for number in range(299))]
REPEATED = ["MT-CO1", *(f"G{number // 2}" for number in range(60)), *UNIQUE[61:]]
SAMPLES = [f"s{number}" for number in range(12)]


def in_form(form, values, genes, folder):
    if form == "array":
        return values
    frame = pd.DataFrame(values, SAMPLES, pd.Index(genes, name="gene"))
    if form == "table":
        frame.T.to_csv(folder / "counts.tsv", sep="\t")
        return folder / "counts.tsv"
    adata = anndata.AnnData(sparse.csr_matrix(values), frame[[]], pd.DataFrame(index=genes))
    if form == "h5ad":
        adata.write_h5ad(folder / "counts.h5ad")
        return folder / "counts.h5ad"
    return adata


@settings(max_examples=60, derandomize=True, deadline=None, suppress_health_check=list(HealthCheck))
@given(
    form=st.sampled_from(["array", "anndata", "table", "h5ad"]),
    genes=st.sampled_from([UNIQUE, REPEATED]),
    excluded=st.sets(st.integers(0, 70), max_size=3),
    missing=st.sets(st.integers(0, 70), max_size=2),
    rule=st.sampled_from([None, "drop", "zero", "mean"]),
    has_empty_sample=st.booleans(),
    normalize=st.sampled_from(["vst", "log2", "logcpm", "lognorm"]),
    top_genes=st.sampled_from([None, 100]),
    scale=st.booleans(),
)
def test_the_fitted_input_projects_onto_its_scores(
    form, genes, excluded, missing, rule, has_empty_sample, normalize, top_genes, scale, tmp_path
):
    values = COUNTS.copy()
    values[3, list(missing)] = np.nan
    if has_empty_sample:
        values[7] = np.nan
    data = in_form(form, values, genes, tmp_path)
    options = {"normalize": normalize, "top_genes": top_genes, "scale": scale, "n_comps": 3, "missing": rule}
    if excluded:
        options["exclude_genes"] = np.isin(np.arange(300), list(excluded))
    result = gpupca.qc(data, **options).result if rule is None else gpupca.pca(data, **options)
    result.save(tmp_path / "pca.h5ad")
    for model in (result, gpupca.load(tmp_path / "pca.h5ad")):
        np.testing.assert_allclose(model.transform(data), result.scores, atol=1e-7)


def test_a_model_that_set_a_gene_aside_takes_a_complete_array():
    values = COUNTS.copy()
    values[3, 5] = np.nan
    result = gpupca.qc(values, exclude_genes=[9]).result
    np.testing.assert_allclose(result.transform(COUNTS), result.scores, atol=1e-7)


def test_a_projected_result_keeps_its_residuals(tmp_path):
    projected = gpupca.pca(COUNTS[:8], 2, normalize="log2").project(COUNTS[8:])
    projected.save(tmp_path / "new.h5ad")
    gpupca.load(tmp_path / "new.h5ad").save(tmp_path / "new.csv")
    np.testing.assert_allclose(pd.read_csv(tmp_path / "new.csv")["residual"], projected.samples["residual"])
