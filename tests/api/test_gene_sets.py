"""Planted gene sets lead their component, and random or merely correlated ones stay quiet."""

import numpy as np
import pandas as pd
import pytest
from scipy import sparse, stats

import gpupca
from gpupca import InputError
from gpupca.io.genes.lists import read_gmt
from gpupca.quality.gene_sets import rank_sums
from tests.shared_data import shared

GENES = np.array([f"Gene{number}" for number in range(2000)])


def write_gmt(folder, sets):
    path = folder / "sets.gmt"
    path.write_text("".join("\t".join([name, "na", *genes]) + "\n" for name, genes in sets.items()))
    return path


def random_sets(genes, n_sets=300):
    rng = np.random.default_rng(1)
    sizes = rng.choice([10, 30, 100, 300], n_sets)
    return {f"random{number}": rng.choice(genes, size, replace=False) for number, size in enumerate(sizes)}


def study(n_samples, level=5.0, effect=1.0):
    """Two crossed factors, and 20 sets whose genes vary together but follow neither."""
    rng = np.random.default_rng(n_samples)
    first, second = np.arange(n_samples)[:, None] % 2, np.arange(n_samples)[:, None] // 2 % 2
    logs = rng.normal(level, 1, len(GENES)) + rng.normal(0, 0.2, (n_samples, len(GENES)))
    logs[:, :40] += 2 * effect * first
    logs[:, 40:80] -= effect * first
    logs[:, 80:120] += 1.4 * effect * second
    sets = {"up": GENES[:40], "down": GENES[40:80], "second": GENES[80:120]}
    for start in range(200, 800, 30):
        logs[:, start : start + 30] += rng.normal(0, 0.15, (n_samples, 1))
        sets[f"module{start}"] = GENES[start : start + 30]
    counts = pd.DataFrame(rng.poisson(np.exp(logs)), [f"s{i}" for i in range(n_samples)], GENES)
    return counts, sets | random_sets(GENES[120:])


def scored(counts, path, **options):
    return gpupca.qc(counts, gene_sets=path, orientation="samples-in-rows", **options)


def on(report, pc):
    return {found.name: found for found in report.gene_sets.leaning if found.pc == pc}


@pytest.mark.parametrize("n_samples", [8, 24, 200])
def test_planted_sets_lead_their_components(n_samples, tmp_path):
    counts, sets = study(n_samples)
    report = scored(counts, write_gmt(tmp_path, sets))
    first = on(report, 1)
    assert set(first) == {"up", "down"}
    assert first["up"].end != first["down"].end
    assert (first["up"].end == "positive") == (report.result.scores[1, 0] > 0)
    assert list(on(report, 2))[:1] == ["second"]
    assert not any(found.name.startswith("random") for found in report.gene_sets.leaning if found.pc <= 2)


def test_correlations_are_over_genes_that_the_components_did_not_use(tmp_path, device):
    counts, sets = study(12)
    path = write_gmt(tmp_path, {"up": [gene.upper() for gene in [*sets["up"], "Gene0", "absent"]]})
    report = scored(counts, path, genes=GENES[40:], normalize="log2", device=device)
    (found,) = [found for found in report.gene_sets.leaning if abs(found.correlation) > 0.5]
    correlations = np.log2(counts.iloc[:, :40] + 1).corrwith(report.result.scores_frame()[f"PC{found.pc}"])
    assert (found.n_genes, report.gene_sets.n_genes) == (40, 2000)
    assert found.correlation == pytest.approx(correlations.mean())
    assert list(found.genes) == list(correlations.abs().nlargest(8).index)


@pytest.mark.parametrize("normalize", ["lognorm", "pearson"])
def test_cells(normalize, tmp_path, device):
    import anndata

    counts, sets = study(400, level=-1.5, effect=1.3)
    cells = anndata.AnnData(sparse.csr_array(counts.to_numpy()), var=pd.DataFrame(index=GENES))
    report = scored(cells, write_gmt(tmp_path, sets), cells=True, normalize=normalize, device=device)
    assert set(list(on(report, 1))[:2]) == {"up", "down"}
    assert list(on(report, 2))[:1] == ["second"]


def test_a_gene_counts_once_however_many_probes_it_has(tmp_path):
    counts, sets = study(12)
    symbols = pd.DataFrame({"id": GENES, "symbol": ["A"] * 30 + [f"S{gene}" for gene in GENES[30:]]})
    sets = {"one gene": ["A"], "eleven": ["A", *symbols["symbol"][30:40]]}
    found = scored(counts, write_gmt(tmp_path, sets), annotation=symbols).gene_sets
    assert (found.n_sets, found.leaning[0].n_genes) == (1, 11)


def test_too_few_samples_or_genes_give_no_sets(tmp_path):
    counts, sets = study(4)
    path = write_gmt(tmp_path, {"up": sets["up"]})
    assert scored(counts[:3], path).gene_sets is None
    assert scored(counts.iloc[:, :8], path, cells=False).gene_sets.n_sets == 0
    twice = pd.concat([counts, counts.add_prefix("again", axis=0)])
    assert {found.pc for found in scored(twice, path).gene_sets.leaning} <= {1, 2, 3}


def test_dask_gives_the_same(tmp_path):
    distributed = pytest.importorskip("distributed")
    counts, sets = study(140)
    path = write_gmt(tmp_path, sets)
    with distributed.Client(
        n_workers=2, threads_per_worker=1, processes=False, dashboard_address=None
    ) as client:
        there = on(scored(counts, path, client=client), 1)
    here = on(scored(counts, path), 1)
    assert {name: found.t for name, found in there.items()} == pytest.approx(
        {n: f.t for n, f in here.items()}
    )


@pytest.mark.parametrize("name", ["gtex", "spaceflight", "montpick", "gse5859"])
def test_random_sets_are_not_reported_on_real_studies(name, tmp_path):
    path = shared(f"studies/{name}.csv.gz")
    sets = random_sets(pd.read_csv(path, usecols=[0]).iloc[:, 0].to_numpy(str), 500)
    found = gpupca.qc(path, gene_sets=write_gmt(tmp_path, sets)).gene_sets
    assert found.n_sets == 500
    assert len({one.name for one in found.leaning}) < 5


def test_rank_sums_are_those_of_limma():
    values = np.sin(np.arange(1.0, 201)) + (np.arange(200) < 20)
    members = sparse.csr_array((np.arange(200) < 20)[None].astype(float))
    # limma 3.54: rankSumTestWithCorrelation(1:20, sin(1:200) + (1:200 <= 20), 0.01), less its half rank.
    assert rank_sums(members, values[:, None]).item() == pytest.approx(stats.norm.isf(4.7494e-06), abs=0.003)


@pytest.mark.parametrize(
    "text",
    [
        'A\t5" end\tX\tY\t\t\r\n\r\nA\t\tY,1.0\t Z\r\nempty\tna\r\n',
        '\ufeff# a note\n"A"\t"na"\t"X"\t"Y"\nA\tna\tY\tZ',
        'A,"one, two",X,Y,\nA,,Y,Z,\n',
    ],
)
def test_a_gmt_file_as_people_save_it(text, tmp_path):
    (tmp_path / "a.gmt").write_bytes(text.encode())
    sets = read_gmt(tmp_path / "a.gmt")
    assert list(sets.names) == ["A", "A-1"]
    assert [set(sets.genes[row > 0]) for row in sets.members.toarray()] == [{"X", "Y"}, {"Y", "Z"}]


@pytest.mark.parametrize(
    ("text", "message"),
    [("Gene1\nGene2\n", "is not a GMT file"), ("A\tna\t1\t2\t3\t4\t5\n", "It names 1, 2, 3")],
)
def test_a_wrong_file_is_refused(text, message, tmp_path):
    (tmp_path / "a.gmt").write_text(text)
    with pytest.raises(InputError, match=message):
        scored(study(8)[0], tmp_path / "a.gmt")
