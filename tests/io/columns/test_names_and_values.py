"""Tables whose titles suggest one thing and whose values another."""

import numpy as np
import pandas as pd
import pytest

from gpupca.errors import InputError
from tests.io.columns.studies import as_fpkm, study
from tests.io.columns.test_results import CHANGE, COUNTS, FPKM, LOGS, RESULTS, P, opened
from tests.io.reading import assert_holds

RNG = np.random.default_rng(0)


@pytest.mark.parametrize("seed", range(5))
def test_limmas_table_alone_is_refused_whatever_its_values(seed):
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(RESULTS["limma"]).assign(
        AveExpr=rng.normal(2, 2, len(P)), B=rng.normal(-3, 2, len(P))
    )
    with pytest.raises(InputError, match="holds test results"):
        opened(table)


@pytest.mark.parametrize("title", ["FDR", "pvalue"])
def test_fold_changes_with_a_p_value_each_are_no_samples(title):
    table = pd.DataFrame({"mut1": CHANGE, f"mut1_{title}": P, "mut2": -CHANGE, f"mut2_{title}": P**2})
    with pytest.raises(InputError, match="holds test results"):
        opened(table)


def test_the_baselines_fold_change_is_no_empty_library():
    results = pd.DataFrame(
        {"ctrl": 0, "drug": CHANGE, "FDR": P, "AveExpr": LOGS.mean(axis=1) + RNG.normal(size=len(P))}
    )
    for samples in (COUNTS, LOGS):
        assert_holds(opened(results.join(samples)), samples)


def test_variances_beside_counts_are_measures():
    table = pd.DataFrame()
    for name, counts in COUNTS.items():
        table[f"{name}_count"] = counts * 1.01
        table[f"{name}_count_variance"] = counts**2 * RNG.uniform(0.05, 0.2, len(counts))
        table[f"{name}_count_uncertainty_var"] = 0
    assert_holds(opened(table), COUNTS * 1.01)


@pytest.mark.parametrize("groups", [("DMSO", "TPM"), ("1g", "RPM"), ("sciatic_nerve", "median_nerve")])
@pytest.mark.parametrize("values", [COUNTS, FPKM, LOGS], ids=["counts", "fpkm", "logs"])
def test_samples_named_like_a_measure_are_asked_about(groups, values):
    table = values.set_axis([f"{group}_{number}" for group in groups for number in (1, 2, 3)], axis=1)
    with pytest.raises(InputError, match=r"--samples"):
        opened(table)
    assert_holds(opened(table, samples="*"), table)
    assert_holds(opened(table, sample_sheet=pd.DataFrame({"sample": table.columns})), table)


def test_one_rescaled_sample_is_a_sample():
    table = COUNTS.assign(ctrl_1=COUNTS["ctrl_1"] * 0.739)
    assert_holds(opened(table), table)


@pytest.mark.parametrize("seed", range(5))
def test_a_second_tissue_is_samples_too(seed):
    rng = np.random.default_rng(seed)
    heads, wings = (as_fpkm(study(rng, samples=names)) for names in (["HM", "HF"], ["WM", "WF"]))
    assert_holds(opened(heads.join(wings)), heads.join(wings))


def test_a_cells_field_of_view_is_no_gene():
    genes = [f"{family}{number}" for family in ("CD", "KRT", "CXCL", "SOX") for number in range(1, 11)]
    cells = pd.DataFrame(RNG.poisson(1, (120, 40)), columns=genes)
    dataset = opened(cells.assign(fov=np.arange(120) // 20, CenterX_local_px=RNG.integers(4000, size=120)))
    assert list(dataset.genes.index) == genes


def test_hundreds_of_rows_beside_a_few_columns_that_agree_are_genes():
    table = study(RNG, 300).reset_index(drop=True).rename(index="m{}".format)
    assert_holds(opened(table), table)
    assert_holds(opened(table.T), table)


@pytest.mark.parametrize("seed", range(5))
def test_a_few_genes_of_hundreds_of_samples_are_not_taken_for_samples(seed):
    table = study(np.random.default_rng(seed), 8, [f"p{number}" for number in range(300)])
    with pytest.raises(InputError, match="`orientation`"):
        opened(table.reset_index(drop=True).rename(index="m{}".format).T)
