"""Whole or cut to 40 genes, a study in any usual form is recognised or asked about, and never misjudged."""

import anndata
import numpy as np
import pytest

from gpupca import simulate
from gpupca.blocks.sources import DenseSource
from gpupca.preprocess.values.detect import are_cells, detect
from gpupca.preprocess.values.row_sample import RowSample
from tests.matrices import cell_counts
from tests.preprocess.bulk import STUDIES, bulk_counts, mirna_counts, per_million, table, z_scores
from tests.shared_data import shared

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")

DESIGNS = "cerebellum chicken fission gtex hormone_root hormone_shoot kang_pb montpick prostate spaceflight"
PUBLIC = STUDIES | {name: f"studies/{name}.csv.gz" for name in [*DESIGNS.split(), "t47d", "tgf", "zebrafish"]}
SIMULATED = {
    "tissues": lambda: simulate.study()[0].T,
    "pair": lambda: bulk_counts(2, 5000)[0],
    "deep": lambda: bulk_counts(10, 8000, level=6)[0],
    "shallow": lambda: bulk_counts(24, 5000, level=2)[0],
    "mirna": lambda: mirna_counts(60),
    **{f"cohort of {n}": lambda n=n: simulate.clean_cohort(n, 0)[0].T for n in (4, 6, 12, 30, 100)},
}
OF_OTHER_KINDS = {
    "tissues/human5_fpkm.csv.gz": "abundance",
    "tissues/encode_human_mouse_log2.csv.gz": "logged",
    "tissues/human7_microarray.csv.gz": "logged",
    "bladder/bladder_rma.csv.gz": "logged",
    "studies/gse5859.csv.gz": "logged",
}


def with_negatives(values, rng):
    return np.where(rng.random(values.shape) < 0.005, -rng.uniform(0.01, 1, values.shape), values)


def forms_of_counts(counts, rng):
    cpm = per_million(counts)
    fpkm = cpm / rng.lognormal(0.7, 0.7, counts.shape[1])
    return {
        "counts": ("counts", counts),
        "counts with negatives": ("counts", with_negatives(counts, rng)),
        "log-CPM": ("logged", np.log2((counts + 0.5) / (counts.sum(axis=1, keepdims=True) + 1) * 1e6)),
        "CPM": ("abundance", cpm),
        "rescaled FPKM": ("abundance", fpkm * 1000),
        **forms_of_abundances(fpkm, rng),
    }


def forms_of_abundances(fpkm, rng):
    return {
        "FPKM": ("abundance", fpkm.round(3)),
        "FPKM with negatives": ("abundance", with_negatives(fpkm, rng)),
        "log2": ("logged", np.log2(fpkm + 1)),
        "log10": ("logged", np.log10(fpkm + 1)),
        "z-scores": ("scaled", z_scores(np.log2(fpkm + 1))),
    }


def check(forms, rng, *, cells=False):
    n_genes = next(iter(forms.values()))[1].shape[1]
    cuts = [np.arange(40), *(rng.choice(n_genes, 40, replace=False) for _ in range(3))]
    for name, (kind, values) in forms.items():
        sample = RowSample.from_source(DenseSource(values))
        found = detect(sample)
        assert (found.kind, found.in_doubt) == (kind, False), name
        assert are_cells(sample, kind, len(values)) == cells, name
        for genes in cuts:
            found = detect(RowSample.from_source(DenseSource(values[:, genes])))
            assert found.in_doubt or found.kind == kind, f"{name}, genes {genes}"


@pytest.mark.parametrize("name", [*SIMULATED, *PUBLIC])
def test_bulk_counts(name):
    counts = np.asarray(SIMULATED[name](), float) if name in SIMULATED else table(PUBLIC[name])
    rng = np.random.default_rng(0)
    check(forms_of_counts(counts, rng), rng)


@pytest.mark.parametrize("name", OF_OTHER_KINDS)
def test_studies_published_without_counts(name):
    values, kind, rng = table(name), OF_OTHER_KINDS[name], np.random.default_rng(0)
    values = values.T if "human7" in name else values
    unlogged = values if kind == "abundance" else per_million(2**values)
    check({"as published": (kind, values), **forms_of_abundances(unlogged, rng)}, rng)


@pytest.mark.parametrize("name", ["simulated", "pbmc3k", "kang"])
def test_cells(name):
    counts = cell_counts(400, 4000)
    if name != "simulated":
        counts = anndata.read_h5ad(shared(f"singlecell/{name}_counts.h5ad")).X[::5]
        counts = counts[:, counts.getnnz(axis=0) >= 3]
    rng = np.random.default_rng(0)
    forms = forms_of_counts(counts.toarray().astype(float), rng)
    check(forms, rng, cells=True)
