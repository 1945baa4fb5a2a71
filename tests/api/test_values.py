"""What a job does with each kind of values, and when it asks."""

import anndata
import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import gpupca
from gpupca import InputError
from gpupca.messages import recording
from gpupca.preprocess.values.row_sample import RowSample
from tests.matrices import structured
from tests.preprocess.bulk import bulk_counts, mirna_counts, per_million

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


def named(values):
    return pd.DataFrame(values).rename(index="s{}".format, columns="g{}".format)


def fit(values, normalize="auto", **options):
    """The result, and all that was said."""
    with recording() as notes:
        return gpupca.pca(named(values), 3, normalize=normalize, **options), " ".join(notes)


@pytest.fixture
def counts():
    return bulk_counts(8, 3000)[0]


@pytest.fixture
def cpm(counts):
    return per_million(counts)


@pytest.fixture
def logs(cpm):
    return np.log2(cpm[:, :300] + 1)


@pytest.mark.parametrize("normalize", ["auto", "log2", "lognorm", "vst", "logcpm"])
@pytest.mark.parametrize("layout", [np.array, sparse.csr_array])
def test_a_few_negative_values_are_floored(cpm, normalize, layout, device):
    cpm[:, 7], cpm[2, 11] = -0.01, -3
    with recording() as notes:
        result = gpupca.pca(layout(cpm), 3, normalize=normalize, device=device)
    expected = gpupca.pca(layout(cpm.clip(min=0)), 3, normalize=normalize, device=device)
    assert "Set 9 negative values to 0 before normalising." in notes
    assert result.method.normalize == normalize.replace("auto", "log2")
    np.testing.assert_allclose(result.scores, expected.scores, atol=1e-8)
    np.testing.assert_allclose(result.transform(layout(cpm), device=device), result.scores, atol=1e-8)


def test_a_negative_value_outside_the_row_sample_is_floored():
    cpm = per_million(bulk_counts(400, 4000)[0])
    cpm[0, 5] = -2
    assert "Set 1 negative value to 0" in fit(cpm)[1]


def test_minus_infinity_is_not_floored(cpm):
    model = fit(cpm)[0]
    cpm[1, model.model.used[0]] = -np.inf
    with pytest.raises(InputError, match="infinite value"):
        model.transform(cpm)


def test_logs_that_reach_below_zero_are_not_floored(counts):
    with pytest.raises(InputError, match="negative values"):
        fit(np.log2(per_million(counts + 0.5)), "log2")


@pytest.mark.parametrize(
    ("place", "value"), [((3, 20), 500), ((slice(None), 20), np.arange(8) * 7 + 25), (([1, 4], 20), -1000)]
)
def test_a_gene_with_values_that_cannot_be_logs_is_set_aside(logs, place, value, device):
    logs[place] = value
    result, said = fit(logs, device=device)
    assert "Set aside 1 gene with values too far from the others to be logs" in said
    assert "g20" in said
    np.testing.assert_allclose(result.scores, gpupca.pca(np.delete(logs, 20, axis=1), 3).scores, atol=1e-9)


def test_a_floor_in_most_genes_is_not_taken_for_centring(logs):
    logs[np.random.default_rng(0).random(logs.shape) < 0.15] = -1000
    assert len(fit(logs)[0].genes) == (logs > -1000).all(axis=0).sum()
    logs[0] = -1000
    logs[0, 0] = 5
    with pytest.raises(InputError, match="such as -1000"):
        fit(logs)


def test_odd_values_in_a_file_are_kept_on_request(logs, tmp_path):
    logs[1, 20] = -1000
    anndata.AnnData(logs).write_h5ad(tmp_path / "logs.h5ad")
    assert len(gpupca.pca(tmp_path / "logs.h5ad").genes) == 299
    assert len(gpupca.pca(tmp_path / "logs.h5ad", normalize="none").genes) == 300


def test_an_unlogged_sample_among_logs_reaches_the_checks(logs):
    logs[2] = 2 ** logs[2]
    report = gpupca.qc(named(logs), orientation="samples-in-rows")
    assert any("s2. Were they left unlogged?" in note for note in report.evaluation.notes)
    assert [finding.samples for finding in report.findings if finding.kind == "outlier"] == [("s2",)]


def test_unlogged_values_that_are_not_counts_are_logged(cpm):
    rng = np.random.default_rng(0)
    fpkm = cpm / rng.lognormal(0.7, 0.6, cpm.shape[1])
    intensities = (cpm + 10) * 1e4 * rng.lognormal(0, 0.3, (8, 1))
    intensities[rng.random(cpm.shape) < 0.05] = 0
    tables = [cpm[:, :40], cpm[:, np.argsort(-cpm.mean(axis=0))[:500]], cpm.round(), fpkm * 30, fpkm * 1000]
    assert {fit(values)[0].method.normalize for values in (*tables, intensities, intensities.round())} == {
        "log2"
    }


def test_small_fractional_counts_are_not_taken_for_logs():
    counts = bulk_counts(8, 3000, level=0)[0].clip(max=25)
    assert fit(counts * np.where(np.arange(3000) % 2, 1, 0.9137))[0].method.normalize == "vst"


def test_titles_tell_abundances_from_fractional_counts(counts):
    corrected = named(counts * np.random.default_rng(0).uniform(0.9, 1.1, counts.shape))
    for title, normalize in {"{}_FPKM": "log2", "{}_lengthScaledTPM": "vst"}.items():
        assert (
            gpupca.pca(corrected.rename(index=title.format), normalize="auto").method.normalize == normalize
        )


def test_rounded_cpm_without_its_faint_genes_is_logged():
    rng = np.random.default_rng(0)
    values = rng.lognormal(3, 1.5, 3000) * rng.lognormal(0, 0.5, (6, 3000))
    cpm = (values / values.sum(axis=1, keepdims=True) * 1e6).round()
    assert fit(cpm[:, cpm.mean(axis=0) > 100])[0].method.normalize == "log2"


@pytest.mark.parametrize("factor", [1.01, 3.7])
def test_counts_times_one_factor_are_still_counts(counts, factor):
    assert fit(counts[:, :1000] * factor)[0].method.normalize == "vst"


def test_fpkm_of_cells_read_in_full_length_is_logged():
    rng = np.random.default_rng(0)
    reads = bulk_counts(150, 4000, level=5)[0] * (rng.random((150, 4000)) < 0.4)
    result, said = fit(per_million(reads) / rng.lognormal(0.7, 0.6, 4000))
    assert (result.method.normalize, "single-cell" in said) == ("log2", True)


def test_it_asks_where_two_readings_give_different_pictures(counts):
    bright = counts[:, counts.min(axis=0) > 100] * np.random.default_rng(0).uniform(0.9, 1.1, (8, 1))
    with pytest.raises(InputError, match=r"Set normalize .* 'log2' for unlogged .* 'vst' for raw counts"):
        fit(bright)
    assert [fit(bright, answer)[0].model.input_values.kind for answer in ("log2", "vst")] == [
        "abundance",
        "counts",
    ]


@pytest.mark.parametrize("n_genes", [12, 40, 3000])
def test_a_file_of_unlogged_values_needs_a_decision(cpm, n_genes, tmp_path):
    anndata.AnnData(cpm[:, :n_genes]).write_h5ad(tmp_path / "cpm.h5ad")
    with pytest.raises(InputError, match=r"cpm.h5ad holds .* Set normalize .*'none'"):
        gpupca.pca(tmp_path / "cpm.h5ad")
    assert gpupca.pca(tmp_path / "cpm.h5ad", normalize="none").method.normalize == "none"


OTHER_MEASUREMENTS = {
    "mixed units": lambda rng: rng.normal([3, 40, 180, 4000], [1, 5, 14, 600], (50, 4)),
    "offset": lambda rng: structured(60, 300) + 10_000,
    "offset and wide": lambda rng: structured(3, 300) + 10_000,
    "levels": lambda rng: rng.normal(rng.uniform(50, 150, 300), 5, (20, 300)),
    "uniform": lambda rng: rng.uniform(0, 1000, (20, 300)),
    "skewed": lambda rng: rng.exponential(1, (20, 3000)),
    "heavy tails": lambda rng: 8 + 3 * rng.standard_t(3, (200, 300)),
}


@pytest.mark.parametrize("name", OTHER_MEASUREMENTS)
def test_a_file_of_other_measurements_is_taken_whole_and_as_it_is(name, tmp_path):
    measured = OTHER_MEASUREMENTS[name](np.random.default_rng(0))
    anndata.AnnData(measured).write_h5ad(tmp_path / "measured.h5ad")
    result = gpupca.pca(tmp_path / "measured.h5ad", 2, scale=name == "mixed units")
    assert len(result.genes) == measured.shape[1]


@pytest.mark.parametrize("prior", [lambda x: per_million(x) + 1, lambda x: per_million(x + 0.5)])
def test_logged_bulk_samples_that_are_mostly_zeros_are_checked(prior):
    logs = np.log2(prior(mirna_counts(60)))
    logs[7] = np.random.default_rng(0).permutation(logs[7])
    assert gpupca.qc(logs).failed
    assert gpupca.qc(logs, cells=True).assessment.cells


def test_cells_of_a_few_bright_genes(tmp_path):
    counts = np.random.default_rng(0).poisson(np.linspace(3, 11, 50), (450, 50))
    fit(counts)[0].save(tmp_path / "pca.h5ad")
    result = gpupca.load(tmp_path / "pca.h5ad")
    assert (result.method.normalize, result.model.input_values.cells) == ("lognorm", True)
    assert fit(counts, cells=False)[0].method.normalize == "vst"
    with pytest.raises(InputError, match="Set cells to True"):
        fit(counts[:80])


@pytest.mark.parametrize("normalize", ["auto", "none", "log2", "lognorm", "vst", "logcpm"])
def test_denormal_values_are_as_good_as_zeros(cpm, normalize):
    cpm[:, :50:2], cpm[3, 1::2] = 0, 0
    traces = np.where(cpm == 0, 4e-320, cpm)
    np.testing.assert_allclose(fit(traces, normalize)[0].scores, fit(cpm, normalize)[0].scores, atol=1e-6)
    traces[5] = 4e-320
    assert np.isfinite(gpupca.qc(traces, normalize=normalize).result.scores).all()


def test_a_job_looks_at_its_values_once(cpm, monkeypatch):
    looks, original = [], RowSample.from_source
    monkeypatch.setattr(
        RowSample, "from_source", lambda source, **how: looks.append(source) or original(source, **how)
    )
    cpm[2, 9] = np.nan
    gpupca.qc(cpm)
    assert len(looks) == 1


@pytest.mark.parametrize(("pattern", "title"), [("ENSG{:011}", None), ("g{}", "gene")])
def test_a_data_frame_with_genes_in_rows_needs_its_orientation(counts, pattern, title):
    table = pd.DataFrame(counts[:6, :300].T).rename(index=pattern.format).rename_axis(title)
    with pytest.raises(InputError, match="Set orientation to 'genes-in-rows'"):
        gpupca.pca(table, normalize="vst")
    assert len(gpupca.pca(table, normalize="vst", orientation="genes-in-rows").samples) == 6
    assert len(gpupca.pca(table, orientation="samples-in-rows").samples) == 300


def test_intensities_less_their_background_are_asked_about_and_can_be_logged():
    rng = np.random.default_rng(0)
    values = (
        rng.lognormal(3.5, 1.7, 700) * rng.lognormal(0, 0.3, (12, 700)) + rng.normal(-30, 80, (12, 700))
    ).round(1)
    assert np.mean(values < 0) > 0.25
    with pytest.raises(InputError, match=r"less their background.*'log2'"):
        fit(values)
    expected = fit(np.log2(values.clip(0) + 1), "none")[0]
    np.testing.assert_allclose(fit(values, "log2")[0].scores, expected.scores, atol=1e-9)


def shallow(n_samples):
    rng = np.random.default_rng(0)
    return rng.poisson(rng.lognormal(-2.2, 1, 1500), (n_samples, 1500))


def test_shallow_libraries_are_not_taken_for_cells():
    assert fit(shallow(10))[0].method.normalize == "vst"
    barcodes = ["".join(np.random.default_rng(seed).choice(list("ACGT"), 16)) for seed in range(10)]
    assert gpupca.pca(named(shallow(10)).set_axis(barcodes), normalize="auto").method.normalize == "lognorm"
    with pytest.raises(InputError, match="--no-cells"):
        fit(shallow(96))


def test_a_microbiomes_samples_are_not_cells():
    table = named(shallow(250)).rename(columns=lambda name: name.replace("g", "OTU_"))
    assert gpupca.pca(table, 3, normalize="auto").method.normalize == "vst"


def test_pseudobulk_keeps_to_the_budget():
    obs = pd.DataFrame({"donor": np.arange(600) // 2}, np.arange(600).astype(str))
    cells = anndata.AnnData(sparse.csr_matrix(shallow(600)), obs)
    with pytest.raises(
        InputError, match="300 samples, whose counts need memory of 8MB, and the budget is 5MB"
    ):
        gpupca.pca(cells, pseudobulk="donor", normalize="logcpm", memory="5MB")
