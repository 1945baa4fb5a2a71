"""Per-sample designs reach the right rows on a cluster."""

import numpy as np
import pytest

import gpupca
from tests.cluster.test_results import SOLVERS, assert_agrees
from tests.contract import Reference, without_effects
from tests.matrices import batched_cells

DESIGN = {"regress_out": ["batch", "age"], "preserve": "kind"}


@pytest.mark.parametrize("solver", SOLVERS)
def test_regress_out_meets_the_contract(client, solver):
    cells = batched_cells(700, 260)
    result = gpupca.pca(cells, 4, solver=solver, client=client, **DESIGN)
    Reference(without_effects(cells.X, cells.obs, ["batch", "age"], ["kind"])).check(result, exact=True)


@pytest.mark.parametrize(
    "options",
    [
        {"normalize": "lognorm", "batch_key": "batch"},
        {"normalize": "lognorm", "batch_key": "batch", "gene_selection": "seurat_v3"},
        {"normalize": "pearson", "batch_key": "batch", "solver": "gram"},
        {"normalize": "pearson", "scale": True, "max_value": 3, **DESIGN},
    ],
    ids=str,
)
def test_fitting_and_projecting_are_as_on_one_machine(client, options, monkeypatch):
    if "gene_selection" in options:
        pytest.importorskip("skmisc")
    cells = batched_cells(700, 260)
    expected = gpupca.pca(cells, 4, top_genes=100, **options)
    monkeypatch.setattr("gpupca.pipeline.prepare.is_small", lambda shape: False)
    assert_agrees(result := gpupca.pca(cells, 4, top_genes=100, client=client, **options), expected)
    placed = result.project(cells, client=client)
    assert_agrees(placed, expected)
    np.testing.assert_allclose(placed.samples["residual"], expected.project(cells).samples["residual"])
